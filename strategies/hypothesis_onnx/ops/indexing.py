"""Operators that read or write at indices, and those that find indices.

A tensor's pattern is one formula for all its elements in terms of their position (see shapes/elements.py). Rules keep
it where they can, so that computed indices can be held against the table that they read.
"""

import dataclasses
import math

import numpy as np
from onnx import TensorProto

from hypothesis_onnx.ops.layout import shuffled
from hypothesis_onnx.ops.ranges import require_index, require_within
from hypothesis_onnx.ops.slicing import sliced
from hypothesis_onnx.ops.table import MICROSOFT, rule
from hypothesis_onnx.ops.values import (
    SIZE,
    Clue,
    Context,
    Use,
    index_below,
    index_into,
    means,
    moves,
    picks,
    sum_of,
    up_to,
)
from hypothesis_onnx.shapes.conditions import FALSE, all_of, at_least, at_most, choose, equal
from hypothesis_onnx.shapes.elements import Extent, extent, loosened, moved, position, spread, varies
from hypothesis_onnx.shapes.node import Node, same_shape
from hypothesis_onnx.shapes.refusals import FewerThanK, WrongShape
from hypothesis_onnx.shapes.sizes import Expr, Size, maximum, minimum
from hypothesis_onnx.shapes.tensors import Origin, Shape, Tensor, mixed_origin, replaced


def indices_below(size: Size, shape: Shape) -> Tensor:
    """Return an int64 tensor of this shape, of whose elements it is known only that they lie in 0..size - 1."""
    return Tensor(element_type=TensorProto.INT64).following(shape, spread(0, size - 1))


def _picked(node: Node, data: Tensor, shape: Shape) -> Tensor:
    """Return a tensor of this shape that has some of the data's elements."""
    return data.following(shape, loosened(shuffled(node, data)))


def gathered_columns(use: Use, width: int) -> list[list[int]] | None:
    """Return the columns of a table that constant indices pick, as a list for the node's one output, or else None."""
    columns = use.graph.constant(use.operand(1))
    # ArrayFeatureExtractor has no axis, and always picks columns.
    is_across = use.get("axis", int(use.node.op_type != "Gather")) in (1, -1)
    return [columns.astype(int).tolist()] if columns is not None and is_across else None


@rule(
    "Gather",
    traits=("gathers", "picks positions", "indexes one axis", "indexes slices"),
    takes={1: index_into(0, 0, "axis")},
    passes=picks(gathered_columns),
    reach_operand=1,
)
def gather(node: Node, data: Tensor, indices: Tensor) -> Tensor:
    """Put the indices' shape in place of one axis of the data. Each index must lie within that axis.

    The elements are followed where they are known, as when Gather reads one size from a Shape.
    """
    axis = node.axis(node.get("axis", 0), data.rank)
    size, shape = data.dims[axis], replaced(data.dims, axis, *indices.dims)
    require_index(node, indices, size)
    is_fixed = indices.origin is Origin.COMPUTED and _are_numbers(indices)
    if data.contents and is_fixed:
        return data.holding(np.take(data.array, indices.array.astype(np.int64), axis))
    index = indices.general
    if not varies(data.general) or not isinstance(index, int | Expr):
        return _picked(node, data, shape)
    if node.knows(at_most(index, -1)):
        index += size
    elif not node.knows(at_least(index, 0)):
        return _picked(node, data, shape)
    # The pattern of the result is that of the data, with the index in place of the position along the axis.
    after = data.rank - axis - 1
    shifted = moved(loosened(index, tag="i"), {place: position(place - after) for place in range(-indices.rank, 0)})
    assert isinstance(shifted, int | Expr)
    # Positions count back from the last axis, so those before the gathered one are renumbered for the new rank.
    positions: dict[int, Size] = {old - data.rank: position(old - len(shape)) for old in range(axis)}
    positions[axis - data.rank] = shifted
    result = dataclasses.replace(data, origin=mixed_origin([data, indices]))
    return result.following(shape, moved(loosened(data.general), positions))


@rule(
    "GatherBlockQuantized",
    MICROSOFT,
    traits=("quantised",),
    takes={1: index_into(0, 0, "gather_axis")},
    dynamic=(1,),
    attributes="bits block_size gather_axis quantize_axis",
)
def gather_quantized(node: Node, data: Tensor, indices: Tensor, scales: Tensor, zeros: Tensor | None = None) -> Tensor:
    """Gather from a quantised table. A uint8 packs several numbers, so the last axis grows when it is unpacked."""
    axis = node.axis(node.get("gather_axis", 0), data.rank)
    require_index(node, indices, data.dims[axis], kind="unsure")  # only older kernels raise
    *shape, packed = replaced(data.dims, axis, *indices.dims)
    per_element = 8 // node.get("bits", 4) if data.element_type == TensorProto.UINT8 else 1
    return scales.like([*shape, packed * per_element])


def _require_elements(node: Node, data: Tensor, indices: Tensor) -> int:
    """State what GatherElements and ScatterElements demand, and return their axis.

    The indices must have the data's rank, be no longer than the data along the other axes, and point inside the axis.
    """
    axis = node.axis(node.get("axis", 0), data.rank)
    node.require(indices.rank == data.rank)
    is_inside = all_of(map(at_most, replaced(indices.dims, axis), replaced(data.dims, axis)))
    node.require(is_inside, why=WrongShape(indices.dims, replaced(data.dims, axis, indices.dims[axis])))
    require_index(node, indices, data.dims[axis])
    return axis


@rule("GatherElements", traits=("gathers",), takes={1: index_into(0, 0, "axis")}, passes=moves(0), reach_operand=1)
def gather_elements(node: Node, data: Tensor, indices: Tensor) -> Tensor:
    _require_elements(node, data, indices)
    return _picked(node, data, indices.dims)


@rule("ScatterElements Scatter", traits=("scatters", "places"), takes={1: index_into(0, 0, "axis")})
def scatter_elements(node: Node, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    node.require_shape(updates, *indices.dims)
    _require_elements(node, data, indices)
    return _overwritten(node, data, updates)


def _overwritten(node: Node, data: Tensor, updates: Tensor) -> Tensor:
    """Return a scatter's result: the data's shape, with elements in the joint range of the data and the updates."""
    if node.get("reduction", "none") != "none":
        return data.like()
    old, new = _extent_of(node, data), _extent_of(node, updates)
    if old is None or new is None:
        return data.like()
    pattern = spread(minimum(old.low, new.low), maximum(old.high, new.high))
    return Tensor(None, data.element_type, origin=mixed_origin([data, updates])).following(data.dims, pattern)


def _extent_of(node: Node, tensor: Tensor) -> Extent | None:
    """Return bounds on the least and the greatest element of a tensor of integers, or None if none are known."""
    pattern = tensor.general
    return extent(pattern, tensor.dims, node.facts) if isinstance(pattern, int | Expr) else None


def _are_numbers(indices: Tensor) -> bool:
    """Whether each index is known and depends on no size, so that NumPy can apply them to known elements."""
    return bool(indices.contents) and all(type(index) is int for index in indices.contents or ())


def _require_coordinates(node: Node, data: Tensor, indices: Tensor, first_axis: int) -> Shape:
    """Require that the coordinates of a GatherND or ScatterND lie inside the data, and return the shape they pick.

    The last axis of the indices holds one coordinate for each of some axes of the data, from `first_axis` on. So
    indices of [n, 2] into [a, b, c] pick [n, c].
    """
    # This gives up on the node unless the last size is a number.
    (depth,) = node.constants(Tensor((1,), contents=indices.dims[-1:]))
    node.require(first_axis + depth <= data.rank)
    picked = data.like([*indices.dims[:-1], *data.dims[first_axis + depth :]])
    unless = picked.is_empty if node.proto.op_type == "GatherND" else FALSE
    for column in range(depth):
        coordinates = indices
        if depth != 1:
            coordinates = sliced(indices, indices.rank - 1, start=column, count=1).mapped(node.reduce)
        require_index(node, coordinates, data.dims[first_axis + column], unless)
    return picked.dims


def _coordinates(use: Use, context: Context) -> Clue:
    """Limit an input of coordinates to the axis that they index. Where each has several parts, only 0 is safe."""
    is_one = context.dim(use.operand(1), -1) == 1
    return index_below(use, context.dim(use.operand(0), use.get("batch_dims")) if is_one else None)


@rule("GatherND", traits=("gathers", "indexes slices", "takes coordinates"), takes={1: _coordinates}, passes=moves(0))
def gather_nd(node: Node, data: Tensor, indices: Tensor) -> Tensor:
    """Pick the parts of the data that the coordinates name. Nothing is predicted if their batch axes differ."""
    batch_rank = node.get("batch_dims", 0)
    node.unsure_if(~same_shape(data.dims[:batch_rank], indices.dims[:batch_rank]))
    return _picked(node, data, _require_coordinates(node, data, indices, batch_rank))


@rule("ScatterND", traits=("scatters", "places", "indexes slices", "takes coordinates"), takes={1: _coordinates})
def scatter_nd(node: Node, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Keep the data's shape. The updates must have the shape that the coordinates pick."""
    node.require_shape(updates, *_require_coordinates(node, data, indices, 0))
    is_plain = (
        node.get("reduction", "none") == "none"
        and updates.is_small
        and mixed_origin([data, indices, updates]) is Origin.COMPUTED
    )
    if is_plain and data.contents and _are_numbers(indices):
        array = data.array
        array[tuple(np.moveaxis(indices.array.astype(np.int64), -1, 0))] = updates.array[()]
        return data.holding(array)
    return _overwritten(node, data, updates)


def _write_start(use: Use, context: Context) -> Clue | None:
    """Limit an input that says where to write in a cache, so that the update ends inside the cache."""
    cache, update = (context.dim(use.operand(position), use.get("axis", -2)) for position in (0, 1))
    return sum_of("index", 0, (cache, 1), (update, -1)) or Clue("index", 0, 0)


@rule("TensorScatter", takes={2: _write_start})
def tensor_scatter(node: Node, cache: Tensor, update: Tensor, starts: Tensor | None = None) -> Tensor:
    """Write an update into a cache, whose shape stays. The update must fit along the axis, and agree off it."""
    axis = node.axis(node.get("axis", -2), cache.rank)
    node.require(same_shape(replaced(cache.dims, axis), replaced(update.dims, axis)))
    node.require(at_most(update.dims[axis], cache.dims[axis]))
    node.require_shape(starts, cache.dims[0])
    node.unsure_if_empty(cache, update)
    if starts and node.get("mode", "linear") == "linear":
        require_within(node, starts, 0, cache.dims[axis] - update.dims[axis])
    return cache.like()


def _class(use: Use, context: Context) -> Clue | None:
    """Limit an input that OneHot encodes to its number of classes, if that is a constant."""
    depth = use.graph.scalar(use.operand(1))
    return index_below(use, int(depth)) if depth and math.isfinite(depth) else None


@rule("OneHot", traits=("takes settings",), takes={0: _class, 1: SIZE})
def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    """Insert an axis of `depth` classes, which must be 1 or more. An index past the last class does not raise."""
    axis, classes = node.axis(node.get("axis", -1), indices.rank + 1), node.size(depth)
    node.require(at_least(classes, 1) & equal(values.count, 2))
    result = values.like([*indices.dims[:axis], classes, *indices.dims[axis:]])
    ends = _extent_of(node, indices)
    if ends:
        node.changes_past(ends.high, classes - 1)  # a larger index gives a row in which nothing is hot
    if result.is_small and values.contents and _are_numbers(indices):
        # Older exporters build the counts of a Tile so.
        places = indices.array.astype(np.int64)[..., None]
        count = result.array.shape[axis]
        is_hot = np.arange(count) == np.where(places < 0, places + count, places)
        hot = values.holding(values.array.ravel()[np.moveaxis(is_hot, -1, axis).astype(int)])
        return dataclasses.replace(hot, origin=mixed_origin([indices, values]))
    return result


@rule(
    "TopK",
    traits=("discontinuous", "spans axis", "limits", "ranks"),
    takes={1: up_to("count", 0, -1, "axis")},
    size_operand=1,
)
def top_k(node: Node, data: Tensor, k: Tensor | None = None) -> list[Tensor]:
    """Shorten one axis to k, for the values and for their indices. The kernel refuses a k that exceeds the axis."""
    axis = node.axis(node.get("axis", -1), data.rank)
    node.require_shape(k, 1)
    count = node.new_shape(k)[0] if k else node.get("k")
    node.require(at_most(count, data.dims[axis]), why=FewerThanK(count, data.dims[axis]))
    shape = replaced(data.dims, axis, count)
    return [_picked(node, data, shape), indices_below(data.dims[axis], shape)]


@rule("NonZero", traits=("discontinuous", "selects"))
def non_zero(node: Node, data: Tensor) -> Tensor:
    """Give [rank, count] coordinates. The values decide the count, and row i holds indices into axis i."""
    rank, pattern = max(data.rank, 1), data.general
    # Older exporters write arange(n) as the places of n ones.
    if data.rank == 1 and data.origin is Origin.COMPUTED and isinstance(pattern, int | float) and pattern:
        return Tensor(element_type=TensorProto.INT64).following((1, data.count), position(-1))
    coordinate: Size = 0
    for axis, size in enumerate(data.dims):
        coordinate = choose(at_least(position(-2), axis), spread(0, size - 1, tag=str(axis)), coordinate)
    return Tensor(element_type=TensorProto.INT64).following((rank, node.unknown(data.count)), coordinate)


@rule("Compress", traits=("discontinuous", "selects"), passes=moves(0))
def compress(node: Node, data: Tensor, keep: Tensor) -> Tensor:
    """Shorten one axis, or the flattened data, to a length that the values of `keep` decide."""
    if node.get("axis") is None:
        return data.like([node.unknown(data.count)])
    axis = node.axis(node.get("axis"), data.rank)
    return data.with_size(axis, node.unknown(data.dims[axis]))


@rule("Unique", traits=("discontinuous", "selects"))
def unique(node: Node, data: Tensor) -> list[Tensor]:
    """Give the distinct items, their first places, each item's index among them, and their counts.

    The values decide how many there are, from 1 to all.
    """
    node.unsure_if_empty(data)
    shape = (data.count,) if node.get("axis") is None else data.dims
    axis = node.axis(node.get("axis", 0), len(shape))
    count = node.unknown(shape[axis] - 1) + 1
    places, inverse = indices_below(shape[axis], (count,)), indices_below(count, (shape[axis],))
    return [data.like(replaced(shape, axis, count)), places, inverse, places.like()]


@rule(
    "NonMaxSuppression",
    traits=("takes settings", "discontinuous", "selects"),
    takes={2: means("count"), 3: means("range", 0, 1), 4: means("range", 0, 1)},
    dynamic=(0, 1),
    size_operand=2,
)
def non_max_suppression(node: Node, boxes: Tensor, scores: Tensor, *limits: Tensor | None) -> Tensor:
    """Give a row of (sample, class, box) for each box that is kept. The values decide how many there are.

    Scores of [batch, classes, count] need boxes of [batch, count, 4].
    """
    batch, classes, count = node.shape_of(scores, 3)
    node.require(same_shape(node.shape_of(boxes, 3), (batch, count, 4)))
    columns = [spread(0, size - 1, tag=str(column)) for column, size in enumerate((batch, classes, count))]
    sample_index, class_index, box_index = columns
    first_two = choose(at_least(position(-1), 1), class_index, sample_index)
    pattern = choose(at_least(position(-1), 2), box_index, first_two)
    return Tensor(element_type=TensorProto.INT64).following((node.unknown(batch * classes * count), 3), pattern)
