"""The constant positions at which a node reads an axis."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import onnx
from onnx import numpy_helper

from hypothesis_onnx.model.graph import Graph, attribute, int_attribute
from hypothesis_onnx.shapes.tensors import INDEX_TYPES

# Exporters write "to the end" as a huge number, and no loop that was traced has this many steps.
_MOST_POSITIONS = 1 << 20
# Larger tables of indices take too long to look through.
_LARGEST_TABLE = 1 << 16
# Any two picks are evenly spaced, so it takes three to show a stride.
_LEAST_STRIDED = 3


class FixedRead(NamedTuple):
    """A node gives the entries at these positions of an axis, however long that axis is."""

    node: onnx.NodeProto
    axis: int
    spans: tuple[range, ...]
    # The node that takes the value itself. It is another where the value is first split into a sequence.
    reader: str
    is_in_a_loop: bool = False


def may_read_fixed_places(node: onnx.NodeProto) -> bool:
    """Whether `fixed_reads` knows this operator."""
    return node.op_type in _READERS and bool(node.output)


def fixed_reads(graph: Graph, node: onnx.NodeProto, rank: int) -> Iterator[FixedRead]:
    """Yield what a Gather, a Slice or a SplitToSequence reads of its first operand, if constants say so."""
    for read in _READERS[node.op_type](graph, node):
        if -rank <= read.axis < rank:
            yield read._replace(axis=read.axis % rank)


def reach_of(reads: list[FixedRead]) -> int | None:
    """Return the length of the longest axis that these reads cover, or None unless they are a series from its start.

    Picks at 0, 4 and 8 cover 12 entries, since a loop with that stride would pick nothing more from those.
    """
    spans = sorted({span for read in reads for span in read.spans}, key=lambda span: (span.start, span.stop))
    if len(spans) < 2:
        return None
    end = max(span.stop for span in spans)
    strides = {later.start - earlier.start for earlier, later in itertools.pairwise(spans)}
    if len(spans) >= _LEAST_STRIDED and len(strides) == 1 and len({len(span) for span in spans}) == 1:
        stride = strides.pop()
        if spans[0].start <= stride:
            return end if stride == len(spans[0]) else end + stride - 1
    covered = 1  # a loop over differences starts at the second entry
    for span in spans:
        if span.start > covered:
            return None
        covered = max(covered, span.stop)
    return end


def _integers(graph: Graph, name: str) -> list[int] | None:
    """Return the elements of a constant of whole numbers."""
    values = graph.constant(name)
    table = graph.tensors.get(name)
    if values is None and table is not None and table.data_type in INDEX_TYPES and not table.external_data:
        if math.prod(table.dims) > _LARGEST_TABLE:
            return None
        try:
            values = numpy_helper.to_array(table).ravel()
        except ValueError:
            return None
    if values is None or values.dtype.kind not in "iu":
        return None
    return [int(value) for value in values]


def _of_gather(graph: Graph, node: onnx.NodeProto) -> Iterator[FixedRead]:
    """Yield what a Gather reads, if its indices are constants from 0 up or count the trips of a fixed Loop."""
    if len(node.input) < 2:
        return
    axis = int_attribute(node, "axis")
    if trips := _constant_trips(graph, node):
        yield FixedRead(node, axis, tuple(range(trip, trip + 1) for trip in range(trips)), node.name, is_in_a_loop=True)
        return
    indices = _integers(graph, node.input[1])
    if indices and min(indices) >= 0 and not graph.scope[node.name]:
        yield FixedRead(node, axis, tuple(range(index, index + 1) for index in set(indices)), node.name)


def _constant_trips(graph: Graph, gather: onnx.NodeProto) -> int | None:
    """Return the trip count, if a Gather's index counts the trips of a Loop and nothing but a constant ends those."""
    scope = graph.scope[gather.name]
    loop = graph.nodes[scope[0][0]] if len(scope) == 1 else None
    if loop is None or loop.op_type != "Loop" or not loop.input:
        return None
    body = attribute(loop, "body")
    if len(body.input) < 2 or not body.output or body.input[0].name != gather.input[1]:
        return None
    if gather.input[0] in graph.ancestors([body.output[0].name], by_value=True):  # what it reads may end the loop
        return None
    trips = _integers(graph, loop.input[0]) or []
    return trips[0] if len(trips) == 1 and 0 < trips[0] <= _LARGEST_TABLE else None


def _of_slice(graph: Graph, node: onnx.NodeProto) -> Iterator[FixedRead]:
    """Yield what a Slice of the main graph reads on each axis, if its bounds are constants counted from the front."""
    if graph.scope[node.name]:
        return
    if len(node.input) == 1:  # before opset 10 these are attributes
        given = {name: attribute(node, name) for name in ("starts", "ends", "axes") if attribute(node, name)}
    else:
        operands = zip(("starts", "ends", "axes", "steps"), node.input[1:], strict=False)
        given = {name: _integers(graph, operand) for name, operand in operands if operand}
    if not all(isinstance(numbers, list) for numbers in given.values()):
        return
    starts, ends = given.get("starts", []), given.get("ends", [])
    axes, steps = given.get("axes", range(len(starts))), given.get("steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=False):
        if step == 1 and 0 <= start < end <= _MOST_POSITIONS:
            yield FixedRead(node, axis, (range(start, end),), node.name)


def _of_sequence(graph: Graph, split: onnx.NodeProto) -> Iterator[FixedRead]:
    """Yield a read for each part that is taken from the sequence, if all are taken at constant positions."""
    has_length = len(split.input) > 1 and split.input[1]
    lengths = _integers(graph, split.input[1]) if has_length else [1]
    if graph.scope[split.name] or not lengths or len(lengths) != 1 or lengths[0] < 1:
        return
    reads = []
    for user, _ in graph.consumers.get(split.output[0], ()):
        places = _integers(graph, user.input[-1]) if user.op_type == "SequenceAt" else None
        if not places or places[0] < 0:
            return
        span = range(places[0] * lengths[0], (places[0] + 1) * lengths[0])
        reads.append(FixedRead(user, int_attribute(split, "axis"), (span,), split.name))
    yield from reads


_READERS = {"Gather": _of_gather, "Slice": _of_slice, "SplitToSequence": _of_sequence}
