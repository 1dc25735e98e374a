"""Chooses the min, opt and max inputs of a server. Each of them is run, so it is known to fit."""

from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import DimKind
from hypothesis_onnx.shapes.conditions import all_of, at_most
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.budget import Budget
from shapefuzz.core.profiles import DimLimit
from shapefuzz.profiling.measuring import Meter
from shapefuzz.profiling.sweeping import DimSweep
from shapefuzz.search.probe import valid_input

_USUAL_SIZES: dict[DimKind, int] = {"batch": 1, "items": 2, "side": 224, "cache": 128, "length": 128, "samples": 16000}
# Where no range is stated or declared, the max has at most this many times a dim's usual size, and at most this batch.
_MOST_TIMES_USUAL = 4
MOST_BATCH = 256


class Corners(NamedTuple):
    least: Recipe
    usual: Recipe
    greatest: Recipe
    # For each dim that can vary, why it is not larger in `greatest`.
    limits: dict[str, DimLimit]


def usual_input(meter: Meter, budget: Budget) -> Recipe:
    """Return the input with the sizes that people mostly use. If that does not fit, return a small one that runs."""
    oracle = meter.oracle
    space, small = oracle.space, oracle.bases[0]
    wanted = space.resized(small, {label: _USUAL_SIZES[dim.kind] for label, dim in space.dims.items()})
    is_accepted = oracle.proof.nearest_intended(wanted) == wanted
    usual = wanted if is_accepted else valid_input(oracle.proof, wanted, oracle.variant)
    if usual is None or meter.estimated_memory(usual) > oracle.settings.memory:
        return small
    return usual if meter.fits(usual, budget) else small


def varying_dims(meter: Meter) -> list[str]:
    """The dims that no range has fixed to one size."""
    return [label for label, sizes in meter.oracle.space.intended_sizes.items() if sizes.low != sizes.high]


def find_corners(meter: Meter, usual: Recipe, budget: Budget) -> Corners:
    """Each dim grows in turn, as far as it fits. The batch comes last, and takes the memory that is left."""
    least = _least_input(meter, usual, budget)
    batch = meter.oracle.space.batch
    greatest = usual
    limits = {}
    for label in sorted(varying_dims(meter), key=lambda label: label == batch):
        limits[label] = _limit_of(meter, greatest, label, budget)
        greatest = greatest.resized({label: limits[label].largest})
    return Corners(least, usual, greatest, limits)


def _least_input(meter: Meter, usual: Recipe, budget: Budget) -> Recipe:
    """Return the smallest input that runs. It has an empty cache if the model takes one."""
    space = meter.oracle.space
    below_usual = all_of(at_most(variable(label), size) for label, size in usual.sizes.items())
    with_empty_cache = {label: 0 if dim.kind == "cache" else 1 for label, dim in space.dims.items()}
    all_ones = dict.fromkeys(space.dims, 1)
    for lows in (with_empty_cache, all_ones):
        least = space.nearest(usual.resized(lows), meter.oracle.proof.runs & space.intended & below_usual, lows)
        if least and meter.fits(least, budget):
            return least
    return usual


def _limit_of(meter: Meter, start: Recipe, label: str, budget: Budget) -> DimLimit:
    """Find how far one dim can grow from an input that fits, up to the end of its range."""
    space, size = meter.oracle.space, start.sizes[label]
    is_batch = label == space.batch
    without_range = max(size, MOST_BATCH) if is_batch else _MOST_TIMES_USUAL * size
    most = space.intended_sizes[label].high or without_range
    if not is_batch:
        # With a small batch the end of the range mostly fits, and one run there saves all the steps up to it.
        leap = DimSweep(meter, start, label, most).largest_predicted(size, most)
        if leap and meter.fits(leap, budget):
            start = leap
    return DimSweep(meter, start, label, most).find_limit(budget)
