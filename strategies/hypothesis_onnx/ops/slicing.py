"""Operators that change the length of an axis: they join, cut, split or pad it.

What is known of the elements is carried along, as layout.py describes.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from hypothesis_onnx.ops.layout import shuffled
from hypothesis_onnx.ops.table import rule
from hypothesis_onnx.ops.thresholds import note_crossing
from hypothesis_onnx.ops.values import AXES, SIZE, Clue, Context, Use, moves, picks
from hypothesis_onnx.shapes.conditions import (
    Choice,
    Condition,
    all_of,
    any_of,
    at_least,
    at_most,
    choose,
    equal,
    one_of,
)
from hypothesis_onnx.shapes.elements import (
    Element,
    loosened,
    moved,
    position,
    varies,
)
from hypothesis_onnx.shapes.guards import Reason
from hypothesis_onnx.shapes.node import Node, same_shape
from hypothesis_onnx.shapes.refusals import (
    NegativeSize,
    NotDivisible,
    PartsMisfit,
    ReflectsTooMuch,
    SidesDiffer,
)
from hypothesis_onnx.shapes.sizes import Expr, Size, atoms, has_unknown, maximum, minimum, outgrows
from hypothesis_onnx.shapes.tensors import Tensor, mixed_origin, replaced

# Exporters write "to the end" as the largest int64 or int32, or as this.
FAR_END = 10**9
# A Concat of more parts than this is not followed element by element.
MOST_PATTERN_PARTS = 6


@rule("Concat", since=4, traits=("extends", "joins", "places", "takes sizes"), passes=moves())
def concat(node: Node, *parts: Tensor) -> Tensor:
    axis = node.axis(node.get("axis"), parts[0].rank)
    node.require(all(part.rank == parts[0].rank for part in parts))
    return concatenated(node, parts, axis)


def concatenated(node: Node, parts: Sequence[Tensor], axis: int) -> Tensor:
    """Return the parts joined along an axis, and require that their sides, which are all other axes, agree."""
    sides = [replaced(part.dims, axis) for part in parts]
    length = sum(part.dims[axis] for part in parts)
    if not all(node.knows(same_shape(side, sides[0])) for side in sides):
        leading = _require_same_sides(node, parts, axis)
        return Tensor(replaced(leading.dims, axis, length), leading.element_type, origin=mixed_origin(parts))
    result = Tensor(replaced(parts[0].dims, axis, length), parts[0].element_type, origin=mixed_origin(parts))
    if result.is_small and all(part.is_small for part in parts):
        return result.holding(np.concatenate([part.array for part in parts], axis))
    return result.following(result.dims, _joined_pattern(parts, axis - result.rank))


def _require_same_sides(node: Node, parts: Sequence[Tensor], axis: int) -> Tensor:
    """Require that the parts agree off the axis. Return the one whose sides the result has.

    The kernel does not look at empty parts, and leaves their share of the result as it finds it.
    """

    def have_same_sides(some: Sequence[Tensor]) -> Condition:
        return all_of(same_shape(replaced(part.dims, axis), replaced(some[0].dims, axis)) for part in some)

    some_empty = any_of(part.is_empty for part in parts)
    # From four slices of a picture, some releases make a SpaceToDepth, which does look at empty parts.
    may_be_fused = (len(parts), parts[0].rank, axis) == (4, 4, 1)
    if node.walk.is_unusual(some_empty) or may_be_fused:
        # Following these cases would add alternatives for every cache of a decoder.
        node.unsure_if(some_empty & ~have_same_sides(parts))
        filled = list(parts)
    else:
        filled = [part for part in parts if not node.decide(part.is_empty)]
    node.require(have_same_sides(filled), why=SidesDiffer(tuple(part.dims for part in parts), axis))
    return filled[0] if filled else parts[0]


def _joined_pattern(parts: Sequence[Tensor], axis: int) -> Element:
    """Return the pattern of a concatenation, which chooses among those of its parts by the position along the axis."""
    patterns = [part.general for part in parts]
    if len(set(patterns)) == 1 and not varies(patterns[0]):
        return patterns[0]
    if len(parts) > MOST_PATTERN_PARTS:
        return None
    joined: Size = 0
    start: Size = 0
    for index, part in enumerate(parts):
        pattern = moved(loosened(patterns[index], str(index)), {axis: position(axis) - start})
        if not isinstance(pattern, int | Expr):
            return None
        joined = choose(at_least(position(axis), start), pattern, joined) if index else pattern
        start += part.dims[axis]
    return joined


def sliced(data: Tensor, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
    """Return `count` elements along an axis, from `start` on and `step` apart, with what is known of their values.

    Nothing is clamped or checked, so the caller must pass places that lie inside the axis. `axis` counts from 0.
    """
    if data.contents and isinstance(start, int) and isinstance(count, int):
        return data.holding(np.take(data.array, np.arange(count) * step + start, axis))
    # Element i of the result is element start + step * i of the data. The slice may miss the data's extremes.
    axis_from_end = axis - data.rank
    old_position = start + step * position(axis_from_end)
    pattern = moved(loosened(data.general), {axis_from_end: old_position})
    return data.following(replaced(data.dims, axis, count), pattern)


def _sliced_columns(use: Use, width: int) -> list[list[int]] | None:
    """Return the columns of a table that a Slice keeps, as a list for its one output. None unless it is constant."""
    given = [use.graph.constant(name) for name in use.node.input[1:]]
    numbers = [values.tolist() for values in given if values is not None]
    if not 3 <= len(numbers) == len(given):
        return None  # starts, ends and axes must all be given, and every operand must be a constant
    columns = list(range(width))
    for start, end, axis, *step in zip(*numbers, strict=False):
        if axis % 2 == 1 and all(step):  # a table has its columns on axis 1, or -1
            return [columns[slice(start, end, *step)]]
    return [columns]


@rule(
    "Slice",
    traits=("trims", "resizes", "picks positions", "cuts", "takes sizes"),
    takes={1: SIZE, 2: SIZE, 3: AXES, 4: SIZE},
    passes=picks(_sliced_columns),
    reach_operand=2,
)
def slice_(
    node: Node,
    data: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    """Cut each named axis as a Python slice does. Starts and ends are clamped, so no size makes the kernel raise."""
    node.require(data.rank > 0 and all(given.rank == 1 for given in (starts, ends, axes, steps) if given))
    firsts = node.elements(starts) if starts else node.get("starts")
    lasts = node.elements(ends) if ends else node.get("ends")
    places = node.axes(data, axes, range(len(firsts)))
    strides = node.constants(steps, default=[1] * len(firsts))
    node.require(len(firsts) == len(lasts) == len(set(places)) == len(places) == len(strides) and 0 not in strides)
    for axis, first, last, step in zip(places, firsts, lasts, strides, strict=True):
        size = data.dims[axis]
        if not isinstance(first, int | Expr) or not isinstance(last, int | Expr):
            # The values decide where it cuts, so all that is known is that the axis does not grow.
            data = data.following(replaced(data.dims, axis, node.unknown(size)), loosened(shuffled(node, data)))
            continue
        if step > 0:
            start = _place(node, first, size, lowest=0, highest=size)
            end = _place(node, last, size, lowest=0, highest=size)
            count = (end - start + step - 1) // step
        else:
            end = _end_of_reversal(node, last, size)
            start = _place(node, first, size, lowest=0, highest=size - 1)
            count = (start - end - step - 1) // -step
        data = sliced(data, axis, start, node.reduce(maximum(count, 0)), step)
    return data


def _end_of_reversal(node: Node, last: Size, size: Size) -> Size:
    """Return the place before which a Slice with a negative step stops."""
    # The kernel reads the largest int as "to the end" in either direction.
    is_endless = outgrows(last, FAR_END) and node.decide(one_of(last, (2**31 - 1, 2**63 - 1)))
    if not is_endless:
        return _place(node, last, size, lowest=-1, highest=size - 1)
    if isinstance(size, int):
        node.may_fail(reason=Reason.UNPREDICTABLE)  # the runtime's own inference says 0, and is trusted
    return -1


def _place(node: Node, index: Size, size: Size, lowest: Size, highest: Size) -> Size:
    """Return the place on an axis of this size that a start or an end of a Slice stands for.

    A negative index counts back from the end, and the result is clamped to lowest..highest.
    """
    if isinstance(index, int) and abs(index) >= FAR_END:
        return highest if index > 0 else minimum(lowest, highest)
    # A centre crop halves a margin that may be negative. Taken case by case, its length stays simple.
    for atom in atoms(index):
        if isinstance(atom, Choice) and not has_unknown(atom):
            node.decide(atom.test)
    index = node.reduce(index)
    counts_back = node.decide(at_most(index, -1))
    note_crossing(node, size, -index if counts_back else index)
    index = index + size if counts_back else index
    return node.reduce(minimum(node.reduce(maximum(index, lowest)), highest))


def lengths_of_parts(use: Use, context: Context) -> Clue | None:
    """Say that an input which lists the lengths of a split must add up to the dim that is split."""
    whole = context.dim(use.operand(0), use.get("axis"))
    is_list = len(context.port.shape or ()) == 1 and use.is_plain
    return Clue("parts", dim=whole) if is_list and isinstance(whole, str) else None


def _split_columns(use: Use, width: int) -> list[list[int]] | None:
    """Return the column that goes to each output, if a Split cuts a table into single columns, or else None."""
    is_one_each = use.get("axis") in (1, -1) and len(use.node.output) == width
    return [[column] for column in range(width)] if is_one_each else None


@rule(
    "Split",
    since=2,
    traits=("cuts", "takes sizes"),
    takes={1: (SIZE, lengths_of_parts)},
    passes=picks(_split_columns),
    size_operand=1,
)
def split(node: Node, data: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
    """Cut one axis into a part for each output.

    Given lengths must add up to the axis. With `num_outputs` the last part may be shorter than the others. With
    neither, the parts must be equal.
    """
    axis, pieces = node.axis(node.get("axis", 0), data.rank), len(node.proto.output)
    size = data.dims[axis]
    sizes = node.new_shape(lengths) if lengths else node.get("split")
    if sizes:
        node.require(len(sizes) == pieces)
        node.require(equal(sum(sizes), size), why=PartsMisfit(tuple(sizes), axis, data.dims))
    elif node.get("num_outputs"):
        each = (size + pieces - 1) // pieces
        sizes = [*[each] * (pieces - 1), size - each * (pieces - 1)]
        node.require(at_least(sizes[-1], 0), why=NotDivisible(size, pieces))
    else:
        node.require(equal(size % pieces, 0), why=NotDivisible(size, pieces))
        sizes = [size // pieces] * pieces
    starts = itertools.accumulate(sizes, initial=0)
    return [sliced(data, axis, start, count) for start, count in zip(starts, sizes, strict=False)]


@rule(
    "Pad",
    since=2,
    traits=("trims", "extends", "resizes", "places", "takes settings", "adapts"),
    takes={1: SIZE, 3: AXES},
    passes=moves(0),
)
def pad(
    node: Node, data: Tensor, pads: Tensor | None = None, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    """Grow each axis by its two amounts, of which a negative one crops. No size may fall below 0.

    Every mode but "constant" copies from the data, and so cannot pad an empty axis. "reflect" also needs more elements
    than it adds on either side.
    """
    amounts = node.sizes(pads) if pads else node.get("pads")
    places = node.axes(data, axes, range(data.rank))
    node.require(data.rank > 0 and len(amounts) == 2 * len(places))
    if value:
        node.require(equal(value.count, 1))
    sizes, mode = list(data.dims), node.get("mode", "constant")
    if mode == "wrap":
        node.unsure_if_empty(data)
    for axis, before, after in zip(places, amounts, amounts[len(places) :], strict=False):
        kept = sizes[axis] + minimum(before, 0) + minimum(after, 0)  # what cropping leaves
        sizes[axis] += before + after
        node.changes_past(0, before + after)  # padding to a fixed length turns into cropping
        node.require(at_least(sizes[axis], 0), why=NegativeSize(tuple(sizes)))
        if mode != "constant":
            node.require(at_least(data.dims[axis], 1) | equal(sizes[axis], 0))
        node.unsure_if(at_most(kept, -1) if mode == "constant" else at_most(kept, 0) & ~data.is_empty)
        if mode == "reflect":
            is_long_enough = at_most(before, kept - 1) & at_most(after, kept - 1)
            node.require(data.is_empty | is_long_enough, why=ReflectsTooMuch(data.dims, tuple(amounts)))
    return data.like(sizes)


@rule("CenterCropPad", takes={1: SIZE})
def crop_or_pad(node: Node, data: Tensor, target: Tensor) -> Tensor:
    wanted = dict(zip(node.axes(data, default=range(data.rank)), node.new_shape(target), strict=True))
    return data.like(wanted.get(axis, size) for axis, size in enumerate(data.dims))
