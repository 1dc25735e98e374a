"""Reads how a value depends on the rows from the elements that the size analysis knows.

Only values that are not computed from the rows are read so. What the analysis says of the others may hold for ordinary
inputs alone, such as a mask of ones.

A pattern is a formula for every element of a tensor in terms of its index: Range(3, n) has `index + 3`. A spread in it
stands for an element of which only the bounds are known. A count is a pattern of the form `stride * row + offset`,
which can show that indices stay within their own row.
"""

from onnx import numpy_helper

from hypothesis_onnx.axes.arithmetic import Arithmetic
from hypothesis_onnx.axes.flow import Place
from hypothesis_onnx.axes.values import FREE, SIZED, Count, Kind, Value, same_at
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.weights import is_external
from hypothesis_onnx.shapes.elements import Element, extent, has_spread, moved, position, varies
from hypothesis_onnx.shapes.sizes import UNKNOWN, Expr, Size, Symbolic, substitute, variable, variables
from hypothesis_onnx.shapes.tensors import Origin, Shape, Tensor, replaced

_ROW = f"{UNKNOWN}row"
# An index has a column for each axis of the tensor that it reads, and no runtime takes more axes than this.
MOST_COLUMNS = 8


def refined(value: Value, tensor: Tensor, sizes: Arithmetic) -> Value:
    """Return a more exact account of how a value depends on the rows, from the formula of its elements.

    The rules for Shape, Range and ConstantOfShape say only that the result depends on the number of rows (SIZED), which
    would end the proof. The elements tell more. With the batch as the rows, a width that is read from a shape is free
    of them, zeros of [batch, 8] are the same in each row, and Range(batch) counts them. Where the elements tell
    nothing, the value is returned as it came.
    """
    is_sequence = tensor.length is not None
    if tensor.shape is None or is_sequence or tensor.origin is Origin.ASSUMED:
        return value
    shape = sizes.shape(tensor.shape)
    if value.kind is Kind.SIZED and not any(map(sizes.is_related, shape)):
        # No axis grows with the rows. It is free of them if every element is known and none has their number.
        elements = [sizes.element(element) for element in tensor.contents or (tensor.pattern,)]
        is_known = all(element is not None and not has_spread(element) for element in elements)
        return FREE if is_known and not any(map(sizes.is_related, elements)) else value

    place = value.place or sizes.leading_place(shape)
    pattern = sizes.element(tensor.pattern)
    if place is None or pattern is None or has_spread(pattern):
        return value  # there is no axis for the rows, or no exact formula for the elements
    if not _changes_along(pattern, place.axis - len(shape)):
        # Each row gets the same elements, though those may still depend on the number of rows.
        return SIZED if sizes.is_related(pattern) else same_at(place, is_flat=True)
    if value.place and (value.counts or not value.by_place):
        return value  # the operator's rule has already said as much as the pattern could
    if counts := _counts(pattern, place, shape, sizes):
        return Value(Kind.PLACED, place, by_place=any(count.stride != 0 for count in counts), counts=counts)
    return Value(Kind.PLACED, place, by_place=True)


def _changes_along(pattern: Element, axis_from_end: int) -> bool:
    """Return whether a pattern has the index along this axis in it. The last axis is -1."""
    return isinstance(pattern, Symbolic) and variables(position(axis_from_end)) <= pattern.variables


def _counts(pattern: Element, place: Place, shape: Shape, sizes: Arithmetic) -> tuple[Count, ...]:
    """Return one count for all elements, or else one for each index along the last axis. Empty if neither fits.

    A count says how an integer steps from row to row, which shows whether an index stays within its own row.
    """
    if place.outer != 1:
        return ()
    if count := _count(pattern, place, shape, sizes):
        return (count,)
    # No one count fits all elements. Each column may have its own, as in the coordinates for a GatherND.
    width = shape[-1]
    if place.axis == len(shape) - 1 or not isinstance(width, int) or width > MOST_COLUMNS:
        return ()
    columns = [_count(moved(pattern, {-1: column}), place, shape, sizes) for column in range(width)]
    known = tuple(count for count in columns if count)
    return known if len(known) == width else ()


def _count(pattern: Element, place: Place, shape: Shape, sizes: Arithmetic) -> Count | None:
    """Write a pattern as `stride * row + offset`, or return None if it has no such form.

    Neither part may depend on the rows or on their number. Range(batch) * 10 has a stride of 10 and an offset of 0.
    """
    axis = place.axis - len(shape)
    # Write the index along the axis as row * inner + the index within that row.
    by_row = moved(pattern, {axis: variable(_ROW) * place.inner + position(axis)})
    if not isinstance(by_row, int | Expr):
        return None
    offset = substitute(by_row, {_ROW: 0})
    stride = substitute(by_row, {_ROW: 1}) - offset
    if by_row != offset + stride * variable(_ROW) or varies(stride):
        return None
    if sizes.is_related(offset) or sizes.is_related(stride):
        return None
    return Count(stride, _least_and_greatest(offset, replaced(shape, place.axis, place.inner), sizes))


def _least_and_greatest(pattern: Size, shape: Shape, sizes: Arithmetic) -> tuple[Size, Size] | None:
    """Return bounds on the elements of a tensor with this pattern and shape, or None if none are known."""
    ends = extent(pattern, shape, sizes.facts)
    return (sizes.normal(ends.low), sizes.normal(ends.high)) if ends else None


def element_range(tensor: Tensor, sizes: Arithmetic) -> tuple[Size, Size] | None:
    """The least and the greatest element of an integer tensor."""
    if tensor.shape is None or tensor.origin is not Origin.COMPUTED:
        return None
    pattern = sizes.element(tensor.general)
    return _least_and_greatest(pattern, sizes.shape(tensor.shape), sizes) if isinstance(pattern, int | Expr) else None


def is_same_along(graph: Graph, name: str, tensor: Tensor, axis: int) -> bool | None:
    """Whether a value that is free of the rows repeats along an axis. None if its elements are not known."""
    pattern = tensor.general
    if pattern is not None and not has_spread(pattern) and tensor.origin is Origin.COMPUTED:
        return not _changes_along(pattern, axis - tensor.rank)
    stored = graph.tensors.get(name)
    if stored is None or is_external(stored):
        return None
    array = numpy_helper.to_array(stored)
    return bool((array == array.take([0], axis)).all())
