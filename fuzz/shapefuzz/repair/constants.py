"""Makes a constant that was folded for the traced size follow the operand beside it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.ops import has_trait, operator_of
from hypothesis_onnx.shapes.sizes import Size, product, variable
from hypothesis_onnx.shapes.tensors import Shape, replaced
from shapefuzz.core.repairs import Doubt, Edit
from shapefuzz.repair.layouts import Factors, with_factors
from shapefuzz.repair.rewrites import NodeRewrite, Operand
from shapefuzz.repair.row_indices import row_offsets
from shapefuzz.repair.terms import Term, call
from shapefuzz.repair.traced import TracedSizes

# Half precision rounds a coordinate by less than this.
_COORDINATE_ERROR = 1e-3

# The input of a recurrent layer that has the length of each row.
_SEQUENCE_LENGTHS = 4


class BakedAxis(NamedTuple):
    """An axis of an operand that still has the traced size, where the node needs the freed size."""

    slot: int
    axis: int
    # The factors of the freed size.
    factors: Factors


class _AxisPair(NamedTuple):
    """An axis of one operand, and the axis of another operand that it must match."""

    slot: int
    axis: int
    peer_slot: int
    peer_axis: int


class _Blocks(NamedTuple):
    """A baked axis as `outer * rows * inner`, of which only `rows` varies."""

    outer: int
    rows: Size
    inner: int

    @property
    def is_whole_axis(self) -> bool:
        return self.outer == self.inner == 1


def baked_axes(rewrite: NodeRewrite) -> list[BakedAxis]:
    """Return the axes of the node's operands that have the traced size, where they must match a freed size."""
    if rewrite.op == "Expand":
        return _baked_axes_of_expand(rewrite)
    traced = rewrite.traced
    if rewrite.op == "Gather" and _has_one_index_for_each_row(rewrite):
        return [BakedAxis(slot=1, axis=0, factors=(traced.batch_size,))]

    found = {}
    for pair in _axes_that_must_match(rewrite):
        operand, peer = rewrite.inputs.get(pair.slot), rewrite.inputs.get(pair.peer_slot)
        if not (operand and peer and _has_axis(operand, pair.axis) and _has_axis(peer, pair.peer_axis)):
            continue
        size = peer.dims[pair.peer_axis]
        if not traced.has_freed_dim(size) or operand.dims[pair.axis] != traced.value(size):
            continue
        if _is_axis_of_weights(rewrite, pair):
            continue
        if traced.has_batch(size) and any(map(traced.has_batch, operand.dims)):
            continue  # the operand has its batch on another axis
        axis = pair.axis % len(operand.dims)
        found[pair.slot, axis] = BakedAxis(pair.slot, axis, peer.layout[pair.peer_axis])
    return list(found.values())


def _is_axis_of_weights(rewrite: NodeRewrite, pair: _AxisPair) -> bool:
    """Whether it is one of the two axes of a matrix in a product. To repeat weights there would invent a layer."""
    return has_trait(rewrite.proto, "multiplies matrices") and pair.slot < 2 and pair.axis in (-1, -2)


def _has_axis(operand: Operand, axis: int) -> bool:
    return -len(operand.dims) <= axis < len(operand.dims) and bool(operand.layout)


def _baked_axes_of_expand(rewrite: NodeRewrite) -> list[BakedAxis]:
    """Return the axes on which an Expand's input still has the traced size, while its target has the freed one."""
    traced, dims = rewrite.traced, rewrite.data.dims
    target = rewrite.numbers(1) or []
    found = []
    for back in range(1, min(len(dims), len(target)) + 1):
        size = target[-back]
        if traced.has_freed_dim(size) and dims[-back] == traced.value(size) != 1:
            found.append(BakedAxis(slot=0, axis=len(dims) - back, factors=(size,)))
    return found


def _has_one_index_for_each_row(gather: NodeRewrite) -> bool:
    """Whether a Gather reads a flattened batch with indices that have one entry for each traced row.

    Only its data may hold the batch, as one factor of the axis that is indexed.
    """
    places = gather.batch_places()
    if places.keys() != {0} or places[0].is_own_axis or places[0].axis != gather.attribute("axis", 0):
        return False
    traced_batch = gather.traced.value(gather.traced.batch_size)
    return traced_batch != 1 and gather.inputs[1].dims[:1] == (traced_batch,)


def _axes_that_must_match(rewrite: NodeRewrite) -> list[_AxisPair]:
    """Return the pairs of axes, among a node's operands, that the operator needs to have the same size.

    Where one of a pair is freed and the other still has the traced size, the other was baked.
    """
    if has_trait(rewrite.proto, "recurrent"):
        # The data and the states have their batch on the second axis.
        states = [_AxisPair(slot, axis=1, peer_slot=0, peer_axis=1) for slot in operator_of(rewrite.proto).state]
        return [_AxisPair(_SEQUENCE_LENGTHS, axis=0, peer_slot=0, peer_axis=1), *states]
    if has_trait(rewrite.proto, "takes coordinates"):
        return _matching_axes_of_nd(rewrite)

    # Any other operator is taken to broadcast its operands, which lines their axes up from the end.
    pairs = []
    for peer_slot, peer in rewrite.inputs.items():
        rank = len(peer.dims)
        for axis in range(-1, -rank - 1, -1):
            is_joined_axis = rewrite.op == "Concat" and rewrite.attribute("axis") % rank == axis % rank
            if not is_joined_axis:
                pairs += [_AxisPair(slot, axis, peer_slot, axis) for slot in rewrite.inputs]
    return pairs


def _matching_axes_of_nd(rewrite: NodeRewrite) -> list[_AxisPair]:
    """Return the pairs of axes that must have the same size in a ScatterND or a GatherND.

    The updates start with the axes of the indices, and end with the axes of the data that no index names.
    """
    data, indices, updates = range(3)
    *leading, depth = rewrite.inputs[indices].dims
    trailing_count = len(rewrite.data.dims) - rewrite.traced.value(depth)
    pairs = []
    for slot, peer_slot in ((indices, updates), (updates, indices), (data, updates)):
        pairs += [_AxisPair(slot, axis, peer_slot, axis) for axis in range(len(leading))]
    for slot, peer_slot in ((data, updates), (updates, data)):
        pairs += [_AxisPair(slot, -back, peer_slot, -back) for back in range(1, trailing_count + 1)]
    if rewrite.op == "GatherND":
        pairs.append(_AxisPair(indices, axis=0, peer_slot=data, peer_axis=0))
    return pairs


def with_constants_resized(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Yield the node with each baked axis resized: first to one row that is broadcast, and then to repeated rows.

    Broadcasting costs nothing when the model runs, but not every operator does it.
    """
    baked = baked_axes(rewrite)
    for may_broadcast in (True, False):
        resized: NodeRewrite | None = rewrite
        for each in baked:
            if resized is not None:
                resized = _resize_axis(resized, rewrite.inputs[each.slot], each, may_broadcast)
        if resized is not None and resized is not rewrite:
            yield resized


def _resize_axis(rewrite: NodeRewrite, original: Operand, baked: BakedAxis, may_broadcast: bool) -> NodeRewrite | None:
    """Resize one baked axis, or return None if the operand's numbers do not say what other sizes should hold.

    `original` is the operand before any of its axes was resized.
    """
    traced, operand, axis = rewrite.traced, rewrite.inputs[baked.slot], baked.axis
    blocks = _blocks_of(baked.factors, traced)
    traced_rows = traced.value(blocks.rows)
    is_broadcast = may_broadcast and blocks.is_whole_axis
    if traced_rows == 1 and is_broadcast:
        return rewrite
    if traced_rows == 1 and not traced.has_batch(blocks.rows):
        return None  # one position shows nothing of what others would hold, as behind a map that was flattened at 1 x 1

    first_row = operand.term
    if traced_rows > 1:
        array = rewrite.context.constant_array(original)
        if array is None:
            return None
        # The indices along the axis, with one column for each row.
        indices = np.arange(array.shape[axis]).reshape(blocks.outer, traced_rows, blocks.inner)
        first_row = call("Gather", operand.term, indices[:, 0].ravel(), axis=axis)
        rows = array.take(indices, axis)
        if not (rows == rows.take([0], axis + 1)).all():
            step = None
            if blocks.is_whole_axis and traced.has_batch(blocks.rows):
                step = _step_between_rows(array, axis)
            if step is None:
                return None if _has_scaled_coordinates(array, axis) else _cut_table(rewrite, baked)
            offsets = row_offsets(call("Range", 0, blocks.rows, 1), step, len(operand.dims) - axis)
            return _with_resized_operand(rewrite, baked, call("Add", first_row, offsets))

    edit = Edit.SHARES_ROWS if traced_rows > 1 else Edit.REPEATS_CONSTANT
    if is_broadcast:
        return _with_resized_operand(rewrite, baked._replace(factors=()), first_row, edit)
    return _with_resized_operand(rewrite, baked, _repeated(first_row, operand.dims, axis, blocks), edit)


def _blocks_of(factors: Factors, traced: TracedSizes) -> _Blocks:
    """Split an axis's factors into the constant ones in front, those that hold freed dims, and the constants behind.

    Only the middle block grows with the freed dims, so a constant is repeated along that one alone.
    """
    freed = [index for index, factor in enumerate(factors) if traced.has_freed_dim(factor)]
    start, end = freed[0], freed[-1] + 1
    outer = traced.value(product(factors[:start]))
    inner = traced.value(product(factors[end:]))
    return _Blocks(outer, product(factors[start:end]), inner)


def _repeated(row: Term, dims: Shape, axis: int, blocks: _Blocks) -> Term:
    """Return a term that repeats one row along an axis, as often as the freed size needs. `dims` is the old shape."""
    once = [1] * len(dims)
    if blocks.outer == 1:
        return call("Tile", row, replaced(once, axis, blocks.rows))
    # Each of the outer blocks is repeated on its own.
    split = call("Reshape", row, replaced(dims, axis, blocks.outer, blocks.inner))
    tiled = call("Tile", split, replaced(once, axis, 1, blocks.rows))
    return call("Reshape", tiled, replaced(dims, axis, -1))


def _step_between_rows(array: Array, axis: int) -> Array | None:
    """Return what each row of indices adds to the row before, if that is constant, as in a folded `arange(batch)`."""
    if array.dtype != np.int64:
        return None
    steps = np.diff(array, axis=axis)
    first: Array = steps.take([0], axis)
    return first if (steps == first).all() else None


def _has_scaled_coordinates(array: Array, axis: int) -> bool:
    """Whether some line along an axis runs evenly from -1 or 0 to 1. Another length would change its entries."""
    if array.dtype.kind != "f" or array.shape[axis] < 3:
        return False
    lines = np.moveaxis(array.astype(np.float64), axis, -1).reshape(-1, array.shape[axis])
    first, last = lines[:, 0], lines[:, -1]
    even = np.linspace(first, last, lines.shape[1], axis=-1)
    is_even = np.isclose(lines, even, rtol=0, atol=_COORDINATE_ERROR).all(axis=-1)
    is_centred = np.isclose(first + last, [[0], [1]], rtol=0, atol=_COORDINATE_ERROR).any(axis=0)
    spans_the_range = (abs(last - first) > 0.5) & (np.maximum(abs(first), abs(last)) < 1 + _COORDINATE_ERROR)
    return bool((is_even & is_centred & spans_the_range).any())


def _cut_table(rewrite: NodeRewrite, baked: BakedAxis) -> NodeRewrite | None:
    """Return the node with a constant table cut to the freed length, or None if it is not used as such a table.

    For positions and causal masks, the first entries are right for any input that is shorter than the traced one.
    """
    traced, size = rewrite.traced, product(baked.factors)
    dim = next((dim for dim in traced.sides if variable(dim) == size), None)
    slice_takes_inputs = rewrite.context.opset >= 10
    if dim is None or not has_trait(rewrite.proto, "applies tables") or not slice_takes_inputs:
        return None
    term = call("Slice", rewrite.inputs[baked.slot].term, (0,), (size,), (baked.axis,))
    rewrite = rewrite.with_note(Doubt.CUT_TABLE, traced.names[dim], traced.value(size))
    return _with_resized_operand(rewrite, baked._replace(factors=(size,)), term, Edit.CUTS_TABLE)


def _with_resized_operand(
    rewrite: NodeRewrite, resized: BakedAxis, term: Term, edit: Edit = Edit.REPEATS_CONSTANT
) -> NodeRewrite:
    """Return the node with `term` in place of a constant operand, whose axis now has the factors in `resized`."""
    old = rewrite.inputs[resized.slot]
    tensor = old.tensor.with_size(resized.axis, product(resized.factors))
    layout = with_factors(old.layout, resized.axis, resized.factors)
    rewrite = rewrite.with_operand(resized.slot, Operand(term, tensor, layout))
    return rewrite.with_shapes_note(edit, old.dims, tensor.dims)
