"""Simple things that can be said of a demand on sizes which is too tangled to read."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, at_least, at_most, between, equal
from hypothesis_onnx.shapes.edges import LARGE_SIZE
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import TooComplexError, text, variable

# A formula with more operations than this takes over a line of words.
_HEAVIEST_READABLE = 36
# Even a single comparison is too much once it has more characters than this.
_LONGEST_COMPARISON = 120
# A formula with no more comparisons than this is worth stating exactly.
_FEW_COMPARISONS = 2
# The usual sides of windows and strides.
_STEPS = (2, 3, 4, 7, 8, 14, 16, 28, 32, 56, 64)
# No common network needs a longer side than this before every size works.
_LARGEST_START = 512
# A demand on one or two dims is evaluated at every size up to this one.
_SURVEYED = 512
# A demand that is met at a smaller share of those sizes is broken at nearly all.
_RARE = 0.05
# A range that is worth naming ends at least this many times as high as it starts.
_LEAST_SPREAD = 4


def is_tangled(demand: Condition) -> bool:
    """Whether it is too long for a reader to take in."""
    if len(demand.comparisons) > 2 and demand.weight > _HEAVIEST_READABLE:
        return True
    names = dict.fromkeys(demand.variables, "size")
    return any(len(text(comparison.size, names)) > _LONGEST_COMPARISON for comparison in demand.comparisons)


class SafeStep(NamedTuple):
    """A demand is met wherever each of these dims is a multiple of the step, and lies from `start` to `end`."""

    labels: list[str]
    step: int
    start: int
    end: int | None = None

    @property
    def condition(self) -> Condition:
        dims = [variable(label) for label in self.labels]
        if self.end is not None:
            return all_of(between(dim, self.start, self.end) for dim in dims)
        if self.step == 1:
            return all_of(at_least(dim, self.start) for dim in dims)
        return all_of(equal(dim % self.step, 0) for dim in dims)


def safe_step(demand: Condition, space: Space) -> SafeStep | None:
    """Return simple sizes that are all proved to meet a demand that is too tangled to read, or None.

    A U-Net's demand on its sides may fill a page, while "multiples of 32 work" is all that a user needs. If every size
    from some size on works, the step is 1, since multiples would then send the user the wrong way.
    """
    labels = _sample_dims(demand, space)
    if not labels or not is_tangled(demand):
        return None
    least = space.least | dict.fromkeys(labels, 1) | dict.fromkeys(space.flags, 0)
    if not demand.variables <= least.keys():
        return None
    # Plain numbers rule out most of the candidates, and far sooner than an attempt at a proof.
    equal_sides = np.arange(1, 2 * _LARGEST_START)
    meets = np.broadcast_to(demand.evaluate(least | dict.fromkeys(labels, equal_sides)), equal_sides.shape)
    start = int(equal_sides[~meets].max(initial=0)) + 1
    if 1 < start <= _LARGEST_START and is_impossible(~demand, TRUE, least | dict.fromkeys(labels, start)):
        return SafeStep(labels, 1, start)
    for step in _STEPS:
        if meets[step - 1] and holds_on_multiples(demand, dict.fromkeys(labels, step), least):
            return SafeStep(labels, step, step)
    return _safe_range(demand, space)


def holds_on_multiples(demand: Condition, steps: Mapping[str, int], least: Mapping[str, int]) -> bool:
    """Whether a demand is proved to be met wherever each of these dims is a multiple of its step."""
    least = {**least, **dict.fromkeys(steps, 1)}
    # The proof is of axes up to this size, and a 64-bit overflow lies far beyond it.
    within_reach = all_of(at_most(variable(label), LARGE_SIZE) for label in demand.variables)
    try:
        on_multiples = demand.substitute({label: step * variable(label) for label, step in steps.items()})
        return is_impossible(~simplify(on_multiples, TRUE, least), within_reach, least)
    except TooComplexError:
        return False


def without_islands(demand: Condition, space: Space) -> Condition | None:
    """Return a demand as it is for large batches, if smaller ones add only a few sizes that lie far from the rest.

    A traced pool may give 16 windows for 16 channels at time=800, and that happens to fit at a batch of 1.
    """
    batch = space.batch
    if batch not in demand.variables or len(demand.comparisons) <= _FEW_COMPARISONS:
        return None
    on_the_batch = [each for each in demand.comparisons if batch in each.variables]
    if batch is None or any(each.size != variable(batch) for each in on_the_batch):
        return None
    usual = simplify(demand.substitute({batch: LARGE_SIZE}), TRUE, space.least)
    if not usual.variables or not is_impossible(~demand, usual, space.least):
        return None
    # Each small batch has a set of its own, so all are tried up to the last that the demand names.
    last = max(end for each in on_the_batch for end in each.allowed.ends)
    for size in range(1, min(last, _SURVEYED) + 2):
        islands = demand.substitute({batch: size}) & ~usual
        if is_impossible(islands, TRUE, space.least):
            continue
        if not is_rarely_met(islands, space) or _touches(islands, usual, space):
            return None
    return usual


def _touches(one: Condition, other: Condition, space: Space) -> bool:
    """Whether some size that meets one condition may lie right beside one that meets the other."""
    for label, step in itertools.product(sorted(other.variables), (-1, 1)):
        if not is_impossible(one, other.substitute({label: variable(label) + step}), space.least):
            return True
    return False


def is_rarely_met(demand: Condition, space: Space) -> bool:
    """Whether a demand on one or two dims is broken at nearly all their usual sizes."""
    meets = _survey(demand, space)
    return meets is not None and bool(meets.mean() < _RARE)


def smallest_square(demand: Condition, space: Space) -> Condition | None:
    """Return the smallest size at which all dims of a demand are equal and meet it, as a condition on them."""
    meets = _survey(demand, space)
    if meets is None or not (squares := _squares(meets)):
        return None
    return all_of(equal(variable(label), squares[0]) for label in sorted(demand.variables))


def _safe_range(demand: Condition, space: Space) -> SafeStep | None:
    """Return the one range in which a demand is met, as below the end of a table. Each size in it is evaluated."""
    meets = _survey(demand, space)
    if meets is None or not (squares := _squares(meets)):
        return None
    start, end = squares[0], squares[-1]
    inside = meets[(slice(start - 1, end),) * meets.ndim]
    if not _LEAST_SPREAD * start <= end < _SURVEYED or not inside.all():
        return None
    return SafeStep(_sample_dims(demand, space), 1, start, end)


def _sample_dims(demand: Condition, space: Space) -> list[str]:
    return [label for label in space.dims if label in demand.variables and label != space.batch]


def _survey(demand: Condition, space: Space) -> NDArray[np.bool_] | None:
    """Evaluate a demand at all sizes from 1 on, with an axis for each dim. It must have one or two, and no batch."""
    labels = _sample_dims(demand, space)
    if len(labels) not in (1, 2) or demand.variables != set(labels):
        return None
    sizes = np.arange(1, _SURVEYED + 1)
    grid: dict[str, Any] = dict(zip(labels, np.ix_(*[sizes] * len(labels)), strict=True))
    return np.broadcast_to(demand.evaluate(grid), (_SURVEYED,) * len(labels)).astype(bool)


def _squares(meets: NDArray[np.bool_]) -> list[int]:
    """Return the sizes at which a survey's demand is met with all its dims equal."""
    diagonal = meets if meets.ndim == 1 else meets.diagonal()
    return [int(index) + 1 for index in np.flatnonzero(diagonal)]
