"""Operators that make shapes, or move elements without computing new ones.

The elements of a small tensor are followed one by one, as its `contents`. Those of a larger one are followed as its
pattern, which is one formula for them all in terms of their position, such as `position(-1) + 3` for Range(3, n).
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from hypothesis_onnx.ops.elementwise import broadcast, stretched
from hypothesis_onnx.ops.ranges import require_within
from hypothesis_onnx.ops.table import MICROSOFT, rule
from hypothesis_onnx.ops.thresholds import note_crossing
from hypothesis_onnx.ops.values import AXES, SIZE, moves, up_to
from hypothesis_onnx.shapes import reals
from hypothesis_onnx.shapes.conditions import (
    Condition,
    all_of,
    any_of,
    at_least,
    equal,
    truth,
)
from hypothesis_onnx.shapes.elements import (
    TRIP,
    Element,
    counts_trips,
    extent,
    moved,
    position,
    spread,
    varies,
)
from hypothesis_onnx.shapes.node import Node, same_shape
from hypothesis_onnx.shapes.products import Comparison
from hypothesis_onnx.shapes.refusals import (
    NotDivisible,
    SqueezesLongAxis,
    WrongCount,
)
from hypothesis_onnx.shapes.sizes import Expr, Size, maximum, product
from hypothesis_onnx.shapes.tensors import Tensor, integers, replaced, stored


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
