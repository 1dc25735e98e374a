"""Sequences and optionals."""

import dataclasses
import itertools
from collections.abc import Sequence

from onnx import TensorProto

from hypothesis_onnx.ops.ranges import require_index, require_within
from hypothesis_onnx.ops.slicing import concatenated, lengths_of_parts, sliced
from hypothesis_onnx.ops.table import rule
from hypothesis_onnx.ops.values import SIZE, moves
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, all_of, at_least, equal
from hypothesis_onnx.shapes.node import Node, same_shape
from hypothesis_onnx.shapes.refusals import PartsMisfit, SqueezesLongAxis
from hypothesis_onnx.shapes.sizes import Size, minimum
from hypothesis_onnx.shapes.tensors import MOST_CONTENTS, Tensor, UnknownError, integers, replaced


def _listed(items: Sequence[Tensor], element_type: int) -> Tensor:
    """Return a sequence of these tensors. It has a shape only if they all have the same one."""
    shapes = {item.shape for item in items}
    return Tensor(shapes.pop() if len(shapes) == 1 else None, element_type, length=len(items), items=tuple(items))


def _length(sequence: Tensor) -> Size:
    if sequence.length is None:
        raise UnknownError
    return sequence.length


def _fixed(node: Node, place: Tensor | None, default: int) -> int | None:
    """Return a place in a sequence as a number, or None if it is not a constant. `default` stands for one left out."""
    index = node.elements(place)[0] if place else default
    return index if isinstance(index, int) else None


@rule("SequenceConstruct SequenceEmpty")
def construct(node: Node, *items: Tensor) -> Tensor:
    return _listed(items, items[0].element_type if items else node.get("dtype", TensorProto.FLOAT))


@rule("SequenceLength")
def length(node: Node, sequence: Tensor) -> Tensor:
    return integers(_length(sequence))


@rule("SequenceAt", passes=moves(0))
def at(node: Node, sequence: Tensor, place: Tensor) -> Tensor:
    """Give one item, whose place must exist. If it is not known which, give the shape that all items share."""
    require_index(node, place, _length(sequence))
    index = _fixed(node, place, 0)
    return sequence.items[index] if sequence.items and index is not None else sequence.like()


@rule("SequenceInsert")
def insert(node: Node, sequence: Tensor, item: Tensor, place: Tensor | None = None) -> Tensor:
    """Add an item, by default at the end. Its place may be from -length to length."""
    count = _length(sequence)
    if place:
        require_within(node, place, -count, count)
    if sequence.items is not None and (index := _fixed(node, place, len(sequence.items))) is not None:
        return _listed([*sequence.items[:index], item, *sequence.items[index:]], item.element_type)
    is_alike = count == 0 or sequence.shape == item.shape
    return Tensor(item.shape if is_alike else None, item.element_type, length=count + 1)


@rule("SequenceErase")
def erase(node: Node, sequence: Tensor, place: Tensor | None = None) -> Tensor:
    """Remove an item, by default the last. Its place must exist."""
    count = _length(sequence)
    node.unsure_if(equal(count, 0))
    if place:
        require_index(node, place, count)
    if sequence.items and (index := _fixed(node, place, -1)) is not None:
        index %= len(sequence.items)
        return _listed(sequence.items[:index] + sequence.items[index + 1 :], sequence.element_type)
    return dataclasses.replace(sequence.like(), length=count - 1)


@rule("SplitToSequence", takes={1: (SIZE, lengths_of_parts)}, passes=moves(0))
def split_to_sequence(node: Node, data: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Cut one axis into a sequence of parts.

    Without `lengths` each part has length 1. A vector lists the lengths, which must add up to the axis. A scalar is the
    length of every part but the last, which may be shorter.
    """
    axis = node.axis(node.get("axis", 0), data.rank)
    size = data.dims[axis]
    if lengths is None:
        kept_axis = [1] * node.get("keepdims", 1)
        return Tensor(replaced(data.dims, axis, *kept_axis), data.element_type, length=size)
    if lengths.rank:
        sizes = list(node.new_shape(lengths))
        node.require(equal(sum(sizes), size), why=PartsMisfit(tuple(sizes), axis, data.dims))
    else:
        each = node.size(lengths)
        node.require(at_least(each, 1))
        if not node.get("keepdims", 1):
            # The specification says to ignore `keepdims` here, but the kernel drops the axis of each part.
            node.unsure_if_empty(data)
            node.require(
                equal(each, 1) | equal(size, 1), why=SqueezesLongAxis(replaced(data.dims, axis, each), (axis,))
            )
            return Tensor(replaced(data.dims, axis), data.element_type, length=size)
        count = node.reduce((size + each - 1) // each)
        if not isinstance(count, int) or count > MOST_CONTENTS:
            shape = replaced(data.dims, axis, each) if node.knows(equal(size % each, 0)) else None
            return Tensor(shape, data.element_type, length=count)
        sizes = [minimum(each, size - index * each) for index in range(count)]
    starts = itertools.accumulate(sizes, initial=0)
    parts = [sliced(data, axis, start, part_size) for start, part_size in zip(starts, sizes, strict=False)]
    return _listed(parts, data.element_type)


@rule("ConcatFromSequence", passes=moves(0))
def concat_from_sequence(node: Node, sequence: Tensor) -> Tensor:
    """Join the items along an axis, or stack them along a new one. The sequence must not be empty."""
    count, is_stacked = _length(sequence), node.get("new_axis", 0)
    node.require(at_least(count, 1))
    first = sequence.items[0] if sequence.items else sequence
    axis = node.axis(node.get("axis"), first.rank + is_stacked)
    if is_stacked:
        node.unsure_if_empty(first, *sequence.items or ())
        node.require(all_of(same_shape(item.dims, first.dims) for item in sequence.items or ()))
        return first.like([*first.dims[:axis], count, *first.dims[axis:]])
    if sequence.items:
        return concatenated(node, sequence.items, axis)
    return first.with_size(axis, count * first.dims[axis])


@rule("Optional")
def optional(node: Node, value: Tensor | None = None) -> Tensor:
    return value or Tensor(is_present=FALSE)


@rule("OptionalHasElement")
def has_element(node: Node, value: Tensor | None = None) -> Tensor:
    return Tensor((), TensorProto.BOOL, (value.is_present if value else FALSE,))


@rule("OptionalGetElement", passes=moves(0))
def get_element(node: Node, value: Tensor) -> Tensor:
    node.require(value.is_present)
    return dataclasses.replace(value, is_present=TRUE)
