"""Moves the batch of an operand to another axis.

At batch 1, a Transpose that only moves the batch changes nothing, so simplifiers drop it or make it a Reshape.
Once the batch is freed, it has to be moved again.
"""

from collections.abc import Iterator

from hypothesis_onnx.axes.flow import pairing_places
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.shapes.sizes import Size, product
from hypothesis_onnx.shapes.tensors import replaced
from shapefuzz.core.repairs import Edit
from shapefuzz.repair.layouts import Layout, all_factors, batch_place, shape_of, with_batch, without_batch
from shapefuzz.repair.rewrites import NodeRewrite, Operand
from shapefuzz.repair.terms import call
from shapefuzz.repair.traced import TracedSizes


def with_batch_moved(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Yield the node with its operands' batch moved to each axis in turn, the likeliest first.

    At a batch of 1 a simplifier may drop a Transpose that only moves the batch, so the node expects it on another axis.
    On an axis that it shares, the batch is tried as the outer factor first, and then as the inner.
    """
    traced = rewrite.traced
    places = rewrite.batch_places()
    if not places or not traced.is_batch_one:
        return
    first_slot = next(iter(places))
    dims = rewrite.inputs[first_slot].dims
    has_own_axis = places[first_slot].is_own_axis
    if has_own_axis and has_trait(rewrite.proto, "spans axis"):
        # The node is meant to mix the rows or to pick among them. A move would only hide that.
        return
    if _pairs_the_samples(rewrite):
        # This is attention along the batch. After a move, each position would attend to nothing but itself.
        return

    # Axes are counted from the end, as broadcasting lines them up. Those on which an operand has the batch already
    # come first, and then those of size 1.
    ranks = {slot: len(rewrite.inputs[slot].dims) for slot in places}
    present_axes = [place.axis - ranks[slot] for slot, place in places.items()]
    other_axes = sorted(range(-len(dims), 0), key=lambda axis: traced.value(dims[axis]) != 1)
    axes = [axis for axis in dict.fromkeys([*present_axes, *other_axes]) if -axis <= min(ranks.values())]
    if rewrite.op == "Gather" and has_own_axis:
        # An index along the batch's own axis picks one sample. It is not meant to pick from each sample.
        axes = [axis for axis in axes if traced.value(dims[axis]) <= 1]

    for is_innermost in (False, True):
        for axis in axes:
            moved = rewrite
            for slot in places:
                moved = _with_batch_on_axis(moved, slot, axis, is_innermost)
            yield moved


def _pairs_the_samples(rewrite: NodeRewrite) -> bool:
    """Whether a product of matrices has the samples as the rows of one operand and the columns of the other."""
    if rewrite.op != "MatMul":
        return False
    left_rank, right_rank = (len(rewrite.inputs[slot].dims) for slot in (0, 1))
    return rewrite.batch_places() == dict(enumerate(pairing_places(left_rank, right_rank)))


def _with_batch_on_axis(rewrite: NodeRewrite, slot: int, axis: int, is_innermost: bool) -> NodeRewrite:
    """Return the node with one operand's batch moved to an axis, as that axis's last factor or its first."""
    traced, operand = rewrite.traced, rewrite.inputs[slot]
    layout = with_batch(without_batch(operand.layout, traced), axis % len(operand.dims), traced, is_innermost)
    if batch_place(layout, traced) == batch_place(operand.layout, traced):
        return rewrite
    shape = shape_of(layout)
    term = call("Reshape", reordered(operand, layout, traced).term, replaced(shape, axis, -1))
    rewrite = rewrite.with_operand(slot, Operand(term, operand.tensor.like(shape), layout))
    return rewrite.with_shapes_note(Edit.MOVES_BATCH, operand.dims, shape)


def reordered(operand: Operand, layout: Layout, traced: TracedSizes) -> Operand:
    """Put an operand's elements in the order of a layout that differs from its own only in the batch's place.

    The result still has to be reshaped to that layout.
    """
    old = _count_before_batch(operand.layout, traced)
    new = _count_before_batch(layout, traced)
    if old % new == 0 or new % old == 0:
        return _swapped(operand, old, new, traced)
    # No one block of elements lies between the two places, so the batch goes by way of the front.
    in_front = _swapped(operand, old, 1, traced)
    return _swapped(in_front, 1, new, traced)


def _swapped(operand: Operand, old: Size, new: Size, traced: TracedSizes) -> Operand:
    """Return the operand transposed, so that the batch changes places with the block of elements beside it.

    `old` and `new` are the products of the factors in front of the batch, before and after. From [4, batch, 8] to
    [batch, 4, 8] they are 4 and 1.
    """
    if traced.grow_alike(old, new):
        return Operand(operand.term, operand.tensor.like())
    if new % old == 0:
        front, left, right = old, traced.batch_size, new // old
    else:
        front, left, right = new, old // new, traced.batch_size
    blocks = call("Reshape", operand.term, (front, left, right, -1))
    term = call("Transpose", blocks, perm=[0, 2, 1, 3])
    rest = operand.tensor.count // (front * left * right)
    return Operand(term, operand.tensor.like((front, right, left, rest)))


def _count_before_batch(layout: Layout, traced: TracedSizes) -> Size:
    """Return the product of the factors that come before the batch, in row-major order.

    Two layouts of the same elements differ in this number by the block that the batch must be moved past.
    """
    factors = all_factors(layout)
    return product(factors[: factors.index(traced.batch_size)])
