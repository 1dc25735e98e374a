"""Operators that make shapes, or move elements without computing new ones.

The elements of a small tensor are followed one by one, as its `contents`. Those of a larger one are followed as its
pattern, which is one formula for them all in terms of their position, such as `position(-1) + 3` for Range(3, n).
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from hypothesis_onnx.ops.elementwise import broadcast, stretched
from hypothesis_onnx.ops.ranges import require_within
from hypothesis_onnx.ops.table import MICROSOFT, rule
from hypothesis_onnx.ops.thresholds import note_crossing
from hypothesis_onnx.ops.values import AXES, SIZE, Clue, Context, Use, moves, picks, up_to
from hypothesis_onnx.shapes import reals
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
    truth,
)
from hypothesis_onnx.shapes.elements import (
    TRIP,
    Element,
    counts_trips,
    extent,
    loosened,
    moved,
    position,
    spread,
    varies,
)
from hypothesis_onnx.shapes.guards import Reason
from hypothesis_onnx.shapes.node import Node, same_shape
from hypothesis_onnx.shapes.products import Comparison
from hypothesis_onnx.shapes.refusals import (
    NegativeSize,
    NotDivisible,
    PartsMisfit,
    ReflectsTooMuch,
    SidesDiffer,
    SqueezesLongAxis,
    WrongCount,
)
from hypothesis_onnx.shapes.sizes import Expr, Size, atoms, has_unknown, maximum, minimum, outgrows, product
from hypothesis_onnx.shapes.tensors import Tensor, integers, mixed_origin, replaced, stored

# Exporters write "to the end" as the largest int64 or int32, or as this.
FAR_END = 10**9
# A Concat of more parts than this is not followed element by element.
MOST_PATTERN_PARTS = 6


@rule("Shape")
def shape(node: Node, data: Tensor) -> Tensor:
    return integers(data.dims[node.get("start") : node.get("end")])


@rule("Size")
def size(node: Node, data: Tensor) -> Tensor:
    return integers(data.count)


@rule("Constant")
def constant(node: Node) -> Tensor:
    """Give the shape of a text or sparse Constant. The interpreter reads all others as weights."""
    if sparse := node.get("sparse_value"):
        return Tensor(tuple(sparse.dims), sparse.values.data_type)
    return Tensor(np.shape(node.get("value_strings", "")), TensorProto.STRING)


@rule("ConstantOfShape", traits=("fills", "takes settings", "takes shape"), takes={0: SIZE}, size_operand=0)
def constant_of_shape(node: Node, sizes: Tensor) -> Tensor:
    value = stored(node.get("value")) if node.get("value") else Tensor((), TensorProto.FLOAT, (0.0,))
    return value.following(node.new_shape(sizes), value.general)


@rule("Range", traits=("fills", "takes settings", "takes sizes"), takes={0: SIZE, 1: SIZE, 2: SIZE}, size_operand=1)
def count_up(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """Give a vector of ceil((limit - start) / delta) elements, or of none if that is negative. Delta must not be 0."""
    numbers = [node.elements(tensor)[0] for tensor in (start, limit, delta)]
    first, last, step = (None if item is None or isinstance(item, Condition) else reals.whole(item) for item in numbers)
    if all(isinstance(number, int | float) for number in numbers) and None in (first, last, step):
        # Constants that are not all whole give a fixed count, with elements that are not followed.
        low, high, stride = (node.constants(tensor)[0] for tensor in (start, limit, delta))
        return start.like([max(int(np.ceil((high - low) / stride)), 0)])
    if first is None or last is None or step is None:
        stated_step = numbers[2]
        node.may_fail(truth(not isinstance(stated_step, int | float) or stated_step == 0))
        return start.like([node.unknown()])
    node.require(~equal(step, 0))
    # Negating twice makes // round up.
    count = -((first - last) // step) if node.decide(at_least(step, 0)) else -((last - first) // -step)
    return start.like().following([maximum(count, 0)], first + step * position(-1))


def rearranged(node: Node, data: Tensor, shape: Sequence[Size]) -> Tensor:
    """Return the same elements, in the same order, in another shape."""
    result = data.following(shape, None)
    if data.contents and result.is_small:
        return dataclasses.replace(result, contents=data.contents)
    pattern = data.general
    if not varies(pattern):
        return data.following(shape, pattern)
    # If only axes of size 1 come or go, each position keeps its meaning.
    old = [axis for axis in range(-data.rank, 0) if data.dims[axis] != 1]
    new = [axis for axis in range(-len(shape), 0) if shape[axis] != 1]
    if node.knows(same_shape((data.dims[axis] for axis in old), (shape[axis] for axis in new))):
        return data.following(shape, moved(pattern, dict(zip(old, map(position, new), strict=True))))
    return data.following(shape, shuffled(node, data))


def shuffled(node: Node, data: Tensor) -> Element:
    """Return a pattern that holds for the same elements in any order: their one value, or else only their range."""
    pattern = data.general
    if not varies(pattern):
        return pattern
    if isinstance(pattern, Expr) and (ends := extent(pattern, data.dims, node.facts)):
        return spread(*ends, tag=TRIP if counts_trips(pattern) else "")
    return None


@rule(
    "Reshape",
    since=5,
    traits=("rearranges", "reshapes", "resizes", "takes shape", "takes target", "takes sizes"),
    takes={1: SIZE},
    passes=moves(0),
    size_operand=1,
)
def reshape(node: Node, data: Tensor, target: Tensor) -> Tensor:
    """Give the data the target's shape, which must hold just as many elements.

    In the target, one -1 stands for whatever size is left. A 0 copies the data's size unless `allowzero` is set. A
    computed size may turn out to be 0 or -1 too, so each of those cases is followed.
    """
    node.require(target.rank == 1)
    if data.shape is None or None in node.elements(target):
        node.may_fail()
        guessed = [size if isinstance(size, int) and size > 0 else node.unknown() for size in node.elements(target)]
        return data.following(guessed, None)
    sizes = node.sizes(target)
    why = WrongCount(data.dims, tuple(sizes))
    if not node.get("allowzero"):
        # A 0 stands for the size that the data has on that axis.
        for axis, size in enumerate(sizes):
            is_own = axis < data.rank and size == data.dims[axis]
            if not is_own and node.decide(equal(size, 0)):
                node.require(axis < data.rank, why=why)
                sizes[axis] = data.dims[axis]
    node.require(all_of(at_least(size, -1) for size in sizes if size not in data.dims), why=why)
    inferred = [axis for axis, size in enumerate(sizes) if size not in data.dims and node.decide(equal(size, -1))]
    node.require(len(inferred) <= 1, why=why)
    if inferred:
        sizes[inferred[0]] = _inferred_size(node, data, replaced(sizes, inferred[0]), why)
    else:
        node.require(Comparison(data.dims, sizes, node.facts).is_equal, why=why)
    return rearranged(node, data, sizes)


def _inferred_size(node: Node, data: Tensor, others: Sequence[Size], why: WrongCount) -> Size:
    """Return the size that a -1 stands for. The product of the other sizes must divide the count, and not be 0."""
    has_zero = any_of(equal(size, 0) for size in others)
    if node.get("allowzero"):
        node.unsure_if(has_zero & data.is_empty)
    node.require(~has_zero, why=why)
    count, divisor = Comparison(data.dims, others, node.facts).reduced
    node.require(equal(count % divisor, 0), why=why)
    return count // divisor


@rule("Flatten", traits=("rearranges", "reshapes"), passes=moves(0))
def flatten(node: Node, data: Tensor) -> Tensor:
    axis = node.get("axis", 1)
    node.require(-data.rank <= axis <= data.rank)
    return rearranged(node, data, [product(data.dims[:axis]), product(data.dims[axis:])])


@rule("Squeeze", traits=("rearranges", "reshapes"), takes={1: SIZE}, passes=moves(0))
def squeeze(node: Node, data: Tensor, axes: Tensor | None = None) -> Tensor:
    """Drop the named axes, which must have size 1. If none is named, drop all of size 1, so sizes decide the rank."""
    dropped = node.axes(data, axes)
    node.require(all_of(equal(data.dims[axis], 1) for axis in dropped), why=SqueezesLongAxis(data.dims, tuple(dropped)))
    dropped = dropped or [axis for axis, size in enumerate(data.dims) if node.decide(equal(size, 1))]
    # With a plain 1 for each dropped size, `rearranged` sees that the other axes keep their elements.
    ones = tuple(1 if axis in dropped else size for axis, size in enumerate(data.dims))
    with_ones = dataclasses.replace(data, shape=ones) if data.contents else data.following(ones, data.pattern)
    return rearranged(node, with_ones, [size for axis, size in enumerate(data.dims) if axis not in dropped])


@rule("Unsqueeze", traits=("rearranges", "reshapes"), takes={1: AXES}, passes=moves(0))
def unsqueeze(node: Node, data: Tensor, axes: Tensor | None = None) -> Tensor:
    """Insert axes of size 1. They are numbered as in the result, and none may be named twice."""
    wanted = node.constants(axes, "axes")
    rank = data.rank + len(wanted)
    added = {node.axis(axis, rank) for axis in wanted}
    node.require(len(added) == len(wanted))
    sizes = iter(data.dims)
    return rearranged(node, data, [1 if axis in added else next(sizes) for axis in range(rank)])


@rule("Transpose", traits=("rearranges",), passes=moves(0))
def transpose(node: Node, data: Tensor) -> Tensor:
    order = node.get("perm") or range(data.rank)[::-1]
    sizes, rank = node.shape_of(data, len(order)), len(order)
    if data.contents:
        return data.holding(data.array.transpose(order))
    positions = {old - rank: position(new - rank) for new, old in enumerate(order)}
    return data.following((sizes[axis] for axis in order), moved(data.pattern, positions))


@rule(
    "Expand",
    traits=("pairs", "fills", "resizes", "places", "takes shape", "takes target", "takes sizes"),
    takes={1: SIZE},
    passes=moves(0),
    size_operand=1,
)
def expand(node: Node, data: Tensor, target: Tensor) -> Tensor:
    """Broadcast the data with the target. That works both ways, so a 1 in the target keeps the data's size."""
    result = data.like(broadcast(node, data.dims, node.new_shape(target)))
    if data.contents and result.is_small:
        return data.holding(np.broadcast_to(data.array, result.array.shape))
    return data.following(result.dims, stretched(node, data, result.dims))


@rule(
    "Tile", since=6, traits=("pairs", "fills", "resizes", "extends"), takes={1: SIZE}, passes=moves(0), size_operand=1
)
def tile(node: Node, data: Tensor, repeats: Tensor) -> Tensor:
    """Multiply each size by its count of repeats. There must be one count for each axis."""
    counts = node.new_shape(repeats)
    node.require(repeats.rank == 1 and len(counts) == data.rank)
    result = data.like(size * count for size, count in zip(data.dims, counts, strict=True))
    if data.contents and result.is_small:
        return data.holding(np.tile(data.array, node.constants(repeats)))
    keeps_places = all(1 in pair for pair in zip(data.dims, counts, strict=True))
    return data.following(result.dims, data.general if keeps_places else shuffled(node, data))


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


@rule("DepthToSpace", traits=("resizes",))
def depth_to_space(node: Node, data: Tensor) -> Tensor:
    (batch, channels, height, width), block = node.shape_of(data, 4), node.get("blocksize")
    node.require(equal(channels % block**2, 0), why=NotDivisible(channels, block**2))
    return data.like([batch, channels // block**2, height * block, width * block])


@rule("SpaceToDepth")
def space_to_depth(node: Node, data: Tensor) -> Tensor:
    (batch, channels, height, width), block = node.shape_of(data, 4), node.get("blocksize")
    for side in (height, width):
        node.require(equal(side % block, 0), why=NotDivisible(side, block))
    return data.like([batch, channels * block**2, height // block, width // block])


@rule("Trilu")
@rule("Trilu", MICROSOFT, attributes="upper")
def triangle(node: Node, data: Tensor, diagonal: Tensor | None = None) -> Tensor:
    """Keep the shape, which needs two axes or more. The offset of the diagonal must be one number."""
    node.require(data.rank >= 2)
    if diagonal:
        node.require(truth(diagonal.rank <= 1) & equal(diagonal.count, 1))
        # The triangle starts to cut once some element lies beyond the diagonal, as in the mask of a sliding window.
        margins = (1, 0) if node.get("upper", 1) else (0, 1)
        note_crossing(node, position(-1) - position(-2), diagonal.general, margins)
    return data.like()


@rule("EyeLike", traits=("fills",))
def eye_like(node: Node, data: Tensor) -> Tensor:
    return data.like(node.shape_of(data, 2), node.get("dtype"))


@rule("ReverseSequence", takes={1: up_to("length", 0, 0, "time_axis")})
def reverse_sequence(node: Node, data: Tensor, lengths: Tensor) -> Tensor:
    """Keep the shape. There must be one length for each sample, and none may exceed the time axis."""
    node.require_shape(lengths, data.dims[node.get("batch_axis", 1)])
    node.unsure_if_empty(data)
    require_within(node, lengths, 0, data.dims[node.get("time_axis", 0)])
    return data.like()
