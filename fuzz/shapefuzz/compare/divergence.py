"""Finds where a model parts from a reference that has another graph. Values are paired by name and by content."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, Graph
from shapefuzz.compare.references import Reference
from shapefuzz.compare.references.other_models import computed_values, whole_program
from shapefuzz.compare.tolerance import Tolerance
from shapefuzz.model import surgery
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value

# Each format has its own huge number for a masked position, so all are clipped to this one.
_HUGE = 1e4
# Two values of different names are taken for the same one only if they are this much closer than the tolerance.
_CLOSER = 4
# Under a looser tolerance than this, unrelated values pass for equal.
_TIGHT = 1e-2

# A sample of each value, flat and as float64.
Samples = Mapping[str, Value]


class Divergence(NamedTuple):
    node: str
    # The values, in their order, that have a namesake in the reference and differ from it.
    namesakes: tuple[str, ...]


def find_divergence(
    variant: Variant, reference: Reference, feed: Feed, output: str, tolerance: Tolerance
) -> Divergence | None:
    """Return the first node on the way to an output whose result the reference does not have.

    That is the first value which differs from its namesake there, or else the first which has no equal under any name.
    Return None if either side cannot be traced.
    """
    theirs = _samples(reference.trace(variant, feed))
    ours = _trace(variant, feed, output) if theirs else {}
    if not ours:
        return None
    graph, inner = variant.graph, {name: value for name, value in ours.items() if name != output}
    paired = [name for name in inner if name in theirs]
    differing = [name for name in paired if tolerance.differ(theirs[name].data, ours[name].data)]
    # A conversion to coarser numbers keeps the names, and its loose tolerance would match values by chance.
    trusts_names = bool(differing) and tolerance.relative > _TIGHT
    right = set() if trusts_names else _known_to_be_right(graph, inner, theirs, tolerance)
    differing = [name for name in differing if name not in right]
    first = differing[0] if differing else _first_unmatched(graph, inner, theirs, right) or output

    # A position that is off by one goes unseen until something magnifies it.
    sources = graph.ancestors([first], by_value=True)
    miscounted = [name for name in paired if name in sources and _is_miscounted(theirs[name].data, ours[name].data)]
    if miscounted:
        first = miscounted[0]
    return Divergence(graph.producer[first].name, tuple(differing))


def _trace(variant: Variant, feed: Feed, output: str) -> Samples:
    """Return a sample of each value that the model computes on the way to an output."""
    upstream = variant.graph.ancestors([output])
    names = [name for name in computed_values(variant.graph) if name in upstream]
    if not names:
        return {}
    traced = variant.edited(surgery.with_outputs(variant.model, names))
    program = whole_program(variant.working, traced.model, traces=True)
    return _samples(traced.runner.run(program, traced.own_inputs(feed), data=True).outputs)


def _samples(trace: Mapping[str, Value]) -> Samples:
    """Return the numeric values of a trace as flat floats, clipped so that different formats can be compared."""
    samples = {}
    for name, value in trace.items():
        if isinstance(value.data, np.ndarray) and value.data.size and value.data.dtype.kind not in "OSUc":
            numbers = np.nan_to_num(value.data.astype(float), nan=_HUGE).clip(-_HUGE, _HUGE)
            samples[name] = value._replace(data=numbers.ravel())
    return samples


def _known_to_be_right(graph: Graph, ours: Samples, theirs: Samples, tolerance: Tolerance) -> set[str]:
    """Our values that have an equal under any name. If one could not match by chance, what leads to it is right too.

    These are passed over in the search for the first wrong node.
    """
    closer = tolerance._replace(absolute=tolerance.absolute / _CLOSER, relative=tolerance.relative / _CLOSER)
    by_count = defaultdict(list)
    for value in theirs.values():
        by_count[math.prod(value.shape or ())].append(value.data)
    stacks = {count: np.stack(arrays) for count, arrays in by_count.items()}
    right: set[str] = set()
    for name, value in reversed(list(ours.items())):
        others = stacks.get(math.prod(value.shape or ()))
        if name in right or others is None:
            continue
        nearest = others[abs(others - value.data).max(1).argmin()]
        if not closer.differ(nearest, value.data):
            is_telling = value.is_float and np.ptp(value.data) > 0
            right |= graph.ancestors([name], by_value=True) if is_telling else {name}
    return right


def _first_unmatched(graph: Graph, ours: Samples, theirs: Samples, right: set[str]) -> str | None:
    """Return the first of our values that has neither a namesake nor an equal in the reference.

    Most values lack an equal merely since the reference does not show them. What follows a right one tells more.
    """
    unmatched = [name for name in ours if name not in right and name not in theirs]
    right_floats = {name for name in right if name in ours and ours[name].is_float}
    after_right = [name for name in unmatched if not right_floats.isdisjoint(graph.operands(name, by_value=True))]
    floats = [name for name in unmatched if ours[name].is_float]
    return next(iter(after_right or floats or unmatched), None)


def _is_miscounted(expected: Array, got: Array) -> bool:
    """Whether both hold whole numbers, which differ by little beside their range.

    Positions that are off by one look so. The tolerance may let them pass, though they are where the fault starts.
    """
    are_whole = all(np.array_equal(side, np.round(side)) for side in (expected, got))
    return are_whole and expected.shape == got.shape and 0 < abs(expected - got).max() < np.ptp(expected) / _CLOSER
