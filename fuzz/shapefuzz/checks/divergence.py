"""Where does a model part from a reference that has another graph? Values are paired by their contents and names."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, Graph
from shapefuzz.checks.agreement import Line
from shapefuzz.model import surgery
from shapefuzz.model.references import computed_values, whole_program
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value

# Each format has its own huge number for a masked position.
_HUGE = 1e4
# Two values are taken to be the same one only if they are this much closer than the line asks.
_CLOSER = 4
_TIGHT = 1e-2


class Divergence(NamedTuple):
    node: str
    # The values, in their order, that have a namesake in the reference and differ from it.
    namesakes: tuple[str, ...]


def divergence(variant: Variant, feed: Feed, output: str, line: Line) -> Divergence | None:
    reference = variant.executor.reference
    if reference is None or not (theirs := _numbers(reference.trace(variant.working.graph, feed))):
        return None
    upstream = variant.graph.ancestors([output])
    names = [name for name in computed_values(variant.graph) if name in upstream]
    if not names:
        return None
    traced = variant.edited(surgery.with_outputs(variant.model, names))
    program = whole_program(variant.working, traced.model, traces=True)
    given = {port.name: feed.get(port.name) for port in traced.inputs}
    if not (ours := _numbers(traced.runner.run(program, given, data=True).outputs)):
        return None
    inner = {name: value for name, value in ours.items() if name != output}
    paired = [name for name in inner if name in theirs]
    namesakes = [name for name in paired if not _agree(line, theirs[name].data, ours[name].data)]
    # Under a loose line unrelated values pass for equal, and a conversion to coarser numbers keeps the names.
    right = set() if namesakes and line.relative > _TIGHT else _right(variant.graph, inner, theirs, line)
    namesakes = [name for name in namesakes if name not in right]
    unpaired = [name for name in inner if name not in right and name not in theirs]
    # Most values have no equal merely since the reference does not show them. What follows a right one tells more.
    computed = {name for name in right if name in inner and inner[name].is_float}
    edge = [name for name in unpaired if not computed.isdisjoint(variant.graph.operands(name, by_value=True))]
    first = next(iter(namesakes or edge or [name for name in unpaired if inner[name].is_float] or unpaired), output)
    # A position that is off by one goes unseen until something magnifies it.
    sources = variant.graph.ancestors([first], by_value=True)
    counts = [name for name in paired if name in sources]
    first = next((name for name in counts if _miscounts(theirs[name].data, ours[name].data)), first)
    return Divergence(variant.graph.producer[first].name, tuple(namesakes))


def _right(graph: Graph, ours: Mapping[str, Value], theirs: Mapping[str, Value], line: Line) -> set[str]:
    """Our values that have an equal under any name, and what leads to those, unless they could hardly be wrong."""
    closer = line._replace(absolute=line.absolute / _CLOSER, relative=line.relative / _CLOSER)
    alike = defaultdict(list)
    for value in theirs.values():
        alike[math.prod(value.shape or ())].append(value.data)
    stacks = {count: np.stack(arrays) for count, arrays in alike.items()}
    right: set[str] = set()
    for name, value in reversed(list(ours.items())):
        if name not in right and (others := stacks.get(math.prod(value.shape or ()))) is not None:
            nearest = others[abs(others - value.data).max(1).argmin()]
            if _agree(closer, nearest, value.data):
                right |= graph.ancestors([name], by_value=True) if value.is_float and np.ptp(value.data) > 0 else {name}
    return right


def _numbers(trace: Mapping[str, Value]) -> dict[str, Value]:
    return {
        name: value._replace(data=np.nan_to_num(value.data.astype(float), nan=_HUGE).clip(-_HUGE, _HUGE).ravel())
        for name, value in trace.items()
        if isinstance(value.data, np.ndarray) and value.data.size and value.data.dtype.kind not in "OSUc"
    }


def _agree(line: Line, expected: Array, got: Array) -> bool:
    return expected.shape == got.shape and not line.is_crossed(expected, got)


def _miscounts(expected: Array, got: Array) -> bool:
    are_whole = all(np.array_equal(side, np.round(side)) for side in (expected, got))
    return are_whole and expected.shape == got.shape and 0 < abs(expected - got).max() < np.ptp(expected) / _CLOSER
