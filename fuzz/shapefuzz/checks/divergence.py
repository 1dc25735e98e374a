"""Where does a model part from a reference that has another graph? Values are paired by their contents and names."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, Graph, reads
from shapefuzz.checks.agreement import Line
from shapefuzz.model import surgery
from shapefuzz.model.references import computed_values, whole_program
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value

# Each format has its own huge number for a masked position.
_HUGE = 1e4
# Two values are taken to be the same one only if they are this much closer than the line asks.
_CLOSER = 4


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
    closer = line._replace(absolute=line.absolute / _CLOSER, relative=line.relative / _CLOSER)
    by_count = defaultdict(list)
    for value in theirs.values():
        by_count[math.prod(value.shape or ())].append(value.data)

    def has_an_equal(value: Value) -> bool:
        return any(_agree(closer, other, value.data) for other in by_count[math.prod(value.shape or ())])

    # What leads to a value that is right is right itself, unless that value could hardly be wrong.
    right: set[str] = set()
    for name in reversed([name for name in names if name in ours and name != output]):
        if name not in right and has_an_equal(value := ours[name]):
            is_telling = value.is_float and np.ptp(value.data) > 0
            right |= _sources(variant.graph, name) if is_telling else {name}
    suspects = [name for name in names if name in ours and name not in right]
    paired = [name for name in suspects if name in theirs and name != output]
    namesakes = tuple(name for name in paired if not _agree(line, theirs[name].data, ours[name].data))
    # A value that merely drifts is not to blame where a later one is wrong outright.
    unpaired = [name for name in suspects if name not in paired]
    first = next(iter(namesakes or unpaired), output)
    # A position that is off by one goes unseen until something magnifies it.
    sources = _sources(variant.graph, first)
    counts = [name for name in names if name in sources and name in ours and name in theirs and name != output]
    first = next((name for name in counts if _miscounts(theirs[name].data, ours[name].data)), first)
    return Divergence(variant.graph.producer[first].name, namesakes)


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


def _sources(graph: Graph, value: str) -> set[str]:
    """A value and those whose elements go into it."""
    seen, pending = set(), [value]
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            if (node := graph.producer.get(name)) and node.op_type not in ("Shape", "Size"):
                pending += reads(node)
    return seen
