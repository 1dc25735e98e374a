"""Operators that read shapes, or move, repeat, join and cut elements without computing new ones.

The axis that holds the rows has the size `outer * rows * inner`, so it is `outer` blocks that each have every row. A
count describes integers of the form `stride * row + offset`. A value may have one for all its elements, or one for each
column.
"""

import itertools
from collections.abc import Sequence

from hypothesis_onnx.axes.flow import How, Place
from hypothesis_onnx.axes.patterns import MOST_COLUMNS
from hypothesis_onnx.axes.rules.elementwise import along
from hypothesis_onnx.axes.step import ALONG, Step, from_end
from hypothesis_onnx.axes.table import axis_rule
from hypothesis_onnx.axes.values import FREE, SIZED, Count, Kind, Value, same_at
from hypothesis_onnx.ops.table import MICROSOFT
from hypothesis_onnx.shapes.conditions import at_least, at_most
from hypothesis_onnx.shapes.sizes import Expr, Size, has_unknown
from hypothesis_onnx.shapes.tensors import UnknownError


@axis_rule("Shape Size SequenceLength", picks_causes=True)
def measure(step: Step) -> Value:
    """A shape may depend on the number of rows. Its formulas say how, whatever was done to the values."""
    step.take(0)
    return SIZED


@axis_rule("ConstantOfShape", shapes=(0,))
@axis_rule("Range", shapes=(0, 1, 2))
def make(step: Step) -> Value:
    """The result may depend on the number of rows. `patterns.refined` then reads the rest from its elements."""
    return SIZED


@axis_rule("Transpose")
def transpose(step: Step) -> Value:
    """The rows move with their axis. The node is noted if it moves them, since a later suspect may be its fault."""
    data = step.take(0)
    if data.place is None:
        return data
    rank = step.rank(0)
    order = list(step.get("perm") or reversed(range(rank)))
    axis = order.index(data.place.axis)
    keeps_columns = len(data.counts) == 1 or order[-1] == rank - 1
    mover = data.mover if axis == data.place.axis else step.node.name
    return data.along(axis)._replace(counts=data.counts if keeps_columns else (), mover=mover)


@axis_rule("Expand Tile", shapes=(1,))
def repeat(step: Step) -> Value:
    """Copies of the rows add to the outer factor. A constant that is repeated for each row is the same in each."""
    data, sizes = step.take(0), step.sizes
    if data.kind in (Kind.SIZED, Kind.UNPLACED):
        return data
    new = step.result_shape()
    added = len(new) - step.rank(0)
    old = (*[1] * added, *step.shape(0))
    if data.place is None:
        place = sizes.leading_place(new)
        if place is None:
            return FREE
        if sizes.are_equal(old[place.axis], 1):
            return same_at(place, is_flat=True)
        is_whole_in_each_row = sizes.quotient(place.inner, old[place.axis]) is not None
        return same_at(place, is_flat=False) if is_whole_in_each_row else SIZED

    axis = data.place.axis + added
    if any(sizes.has_dim(size) for other, size in enumerate(new) if other != axis):
        return step.suspected(FREE, How.PAIRS_ROWS, data)
    copies = sizes.quotient(new[axis], old[axis])
    if copies is None:
        return step.lost()
    keeps_columns = len(data.counts) == 1 or old[-1] == new[-1]
    place = Place(axis, copies * data.place.outer, data.place.inner)
    return data._replace(place=place, counts=data.counts if keeps_columns else ())


@axis_rule("Concat")
def concat(step: Step) -> Value:
    return _joined(step, step.slots)


@axis_rule("QLinearConcat", MICROSOFT)
def concat_quantized(step: Step) -> Value:
    parts = step.slots[2::3]  # the result's scale and zero point come first, and each part is followed by its own
    return _joined(step, parts)._replace(counts=())


def _joined(step: Step, slots: Sequence[int]) -> Value:
    """Return the result of a Concat of these operands, along the rows or along another axis."""
    rank = step.result().rank
    axis = step.get("axis") % rank
    parts = [step.take(slot) for slot in slots]
    if all(part.axis == axis for part in parts) and (stacked := _stacked(step, parts, axis)):
        return stacked
    labels = from_end(rank, [axis])
    result = step.carry(dict.fromkeys(slots, labels), labels, broadcasts=False)
    if result.by_place and axis == rank - 1:
        return result._replace(counts=_columns(step, slots))
    return result


def _stacked(step: Step, parts: Sequence[Value], axis: int) -> Value | None:
    """Return the result of joining tensors along the rows, or None if they hold the rows in unlike blocks.

    The outer factors add up: two pictures of [batch, ...] that are joined for one encoder give an outer factor of 2.
    """
    leader = min(parts, key=lambda part: part.is_flat)
    assert leader.place is not None
    inner = leader.place.inner
    outer: Size = 0
    for part in parts:
        assert part.place is not None
        blocks = step.sizes.quotient(part.place.outer * part.place.inner, inner)
        if blocks is None or not (part.is_flat or step.sizes.are_equal(part.place.inner, inner)):
            return None
        outer += blocks
    reads_rows, by_place = any(part.reads_rows for part in parts), any(part.by_place for part in parts)
    return Value(Kind.PLACED, Place(axis, outer, inner), reads_rows, by_place, mover=leader.mover)


def _columns(step: Step, slots: Sequence[int]) -> tuple[Count, ...]:
    """Return a count for each column of an index that is joined from coordinates. Empty if any is not known.

    With them a later GatherND or ScatterND can be shown to keep to each row's own data.
    """
    columns: list[Count] = []
    for slot in slots:
        counts, width = step.counts(slot), step.shape(slot)[-1]
        if not counts or not isinstance(width, int) or len(columns) + width > MOST_COLUMNS:
            return ()
        columns += counts * width if len(counts) == 1 else counts
    return tuple(columns)


def _piece(step: Step, data: Value, start: Size, length: Size) -> Value:
    """Return the value for a stretch that is cut from the axis that holds the rows.

    It has every row if it is made of whole blocks, as one half of two joined batches is. Otherwise it picks some rows.
    """
    assert data.place is not None
    sizes = step.sizes
    block = sizes.dim * data.place.inner
    blocks = sizes.quotient(length, block)
    if blocks is not None and (data.is_flat or sizes.quotient(start, block) is not None):
        return data._replace(place=data.place._replace(outer=blocks))
    if has_unknown(length):
        return step.lost()
    return step.suspected(FREE, How.PICKS_ROWS, data)


@axis_rule("Split", shapes=(1,))
def split(step: Step) -> Value | list[Value]:
    """A Split along another axis leaves the rows in place. Along theirs, each result must be whole blocks of them."""
    data = step.take(0)
    if data.kind in (Kind.SIZED, Kind.UNPLACED):
        return data
    axis = step.get("axis", 0) % step.rank(0)
    lengths = [step.result_shape(index)[axis] for index in range(len(step.node.output))]
    if data.axis == axis:
        starts = itertools.accumulate(lengths, initial=0)
        return [_piece(step, data, start, length) for start, length in zip(starts, lengths, strict=False)]
    if any(map(step.sizes.is_related, lengths)):
        return step.lost()
    return data if len(data.counts) == 1 else data._replace(counts=())


@axis_rule("Slice", shapes=(1, 2))
def slice_(step: Step) -> Value:
    """A Slice of other axes leaves the rows in place, unless it starts at an index that depends on them.

    Along their own axis it must take whole blocks of them, with a stride of 1.
    """
    data, sizes = step.take(0), step.sizes
    if data.kind in (Kind.SIZED, Kind.UNPLACED):
        return data
    starts = step.elements(1) if step.has(1) else step.get("starts")
    axes = [axis % step.rank(0) for axis in step.constants(3, "axes", range(len(starts)))]
    strides = step.constants(4, default=[1] * len(starts))
    old, new = step.shape(0), step.result_shape()
    result = data if len(data.counts) == 1 else data._replace(counts=())
    for axis, start, stride in zip(axes, starts, strides, strict=True):
        if data.place and axis == data.axis and stride != 1:
            return step.suspected(FREE, How.PICKS_ROWS, data) if data.place.is_own_axis else step.lost()
        if axis == data.axis:
            result = _piece(step, result, _first_index(step, start, old[axis], new[axis]), new[axis])
        elif sizes.is_related(start) or (start is None and step.operands[1].kind is not Kind.FREE):
            return step.doubted(result)
    return _from_table(step, new) if data.kind is Kind.FREE else result


def _first_index(step: Step, start: object, size: Size, length: Size) -> Size:
    """Return where a slice starts, counted from the front. Raises UnknownError if that cannot be told.

    A slice along the rows' own axis needs it, to tell whether it takes whole blocks of them.
    """
    if step.sizes.are_equal(length, size):
        return 0
    if isinstance(start, int | Expr) and step.sizes.knows(at_least(start, 0)):
        return start
    if isinstance(start, int | Expr) and step.sizes.knows(at_most(start, -1) & at_least(start + size, 0)):
        return start + size
    raise UnknownError


def _from_table(step: Step, shape: Sequence[Size]) -> Value:
    """Return the value for a slice of a table that is itself free of the rows.

    One that is cut to the number of rows gives each row an entry by its place, unless all entries are the same.
    """
    place = step.sizes.leading_place(tuple(shape))
    if place is None:
        return FREE
    if step.is_same_along(0, place.axis):
        return same_at(place, is_flat=True)
    return Value(Kind.PLACED, place, by_place=True)


@axis_rule("Pad")
def pad(step: Step) -> Value:
    """It works along each axis that it may pad or crop."""
    amounts = step.elements(1) if step.has(1) else step.get("pads")
    axes = step.constants(3, default=range(step.rank(0)))
    pairs = zip(axes, amounts, amounts[len(axes) :], strict=False)
    return along(step, [axis for axis, before, after in pairs if (before, after) != (0, 0)])


@axis_rule("CenterCropPad", shapes=(1,))
def crop_or_pad(step: Step) -> Value:
    pairs = enumerate(zip(step.shape(0), step.result_shape(), strict=True))
    return along(step, [axis for axis, (old, new) in pairs if old != new])


@axis_rule("Trilu")
@axis_rule("Trilu Inverse", MICROSOFT)
def each_matrix(step: Step) -> Value:
    return along(step, (-2, -1))


@axis_rule("ReverseSequence")
def reverse_sequence(step: Step) -> Value:
    labels = from_end(step.rank(0), [step.get("time_axis", 0)])
    return step.carry({0: labels, 1: [labels[step.get("batch_axis", 1)]]}, labels, broadcasts=False)


@axis_rule("SplitToSequence")
def split_to_sequence(step: Step) -> Value:
    """The tensors of a sequence share one place for the rows, which is lost if they are split along that axis."""
    labels = from_end(step.rank(0), [step.get("axis", 0)])
    if step.operands[0].axis == labels.index(ALONG):
        return step.lost()  # rows are taken apart so in order to treat each alone
    keeps_axis = step.has(1) or step.get("keepdims", 1)
    return step.carry({0: labels}, labels if keeps_axis else [label for label in labels if label != ALONG])


@axis_rule("SequenceAt SequenceErase")
def part_of_sequence(step: Step) -> Value:
    return step.take(0)


@axis_rule("SequenceConstruct SequenceInsert")
def collect(step: Step) -> Value:
    """A sequence has a place for the rows only if all its tensors have the same."""
    slots = step.slots
    if step.node.op_type == "SequenceInsert":
        slots = [1] if step.tensor(0).length == 0 else [0, 1]
    items = [step.take(slot) for slot in slots]
    if len({(item.kind, item.place) for item in items}) > 1:
        return step.lost()
    reads_rows, by_place = any(item.reads_rows for item in items), any(item.by_place for item in items)
    return Value(items[0].kind, items[0].place, reads_rows, by_place)


@axis_rule("ConcatFromSequence")
def concat_from_sequence(step: Step) -> Value:
    """The rows stay in place, or move back for a new axis. Joining along their own axis is not followed."""
    data = step.take(0)._replace(counts=())
    if data.place is None:
        return data
    axis = step.get("axis") % step.result().rank
    if step.get("new_axis"):
        return data.along(data.place.axis + 1) if axis <= data.place.axis else data
    return step.lost() if axis == data.place.axis else data
