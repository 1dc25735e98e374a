"""Makes indices count the rows of the batch.

`x[arange(batch), index]` picks one item of each row. Traced at batch 1, the `arange` is folded to 0, and often
dropped. Nothing in the file then says that the second row needs an offset.
"""

from onnx import TensorProto

from hypothesis_onnx.axes import Place
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.shapes.tensors import INDEX_TYPES, Tensor
from shapefuzz.core.repairs import Edit
from shapefuzz.repair.layouts import with_batch
from shapefuzz.repair.rewrites import NodeRewrite, Operand
from shapefuzz.repair.terms import Term, call

# The positions of these among the inputs of a gather or a scatter.
_DATA, _INDICES = 0, 1


def with_row_offsets(rewrite: NodeRewrite) -> NodeRewrite | None:
    """Return a gather or a scatter with each row's offset added to its indices. None unless they index along the batch.

    At a batch of 1, an exporter folds away the offset of the only row, which is 0. In a larger batch every row would
    then index into the first. With 5 items in a row, the index 2 must become 2, 7, 12 and so on.
    """
    traced = rewrite.traced
    places = rewrite.batch_places()
    if _DATA not in places or not traced.is_batch_one or not has_trait(rewrite.proto, "indexes slices"):
        return None
    indices = rewrite.inputs[_INDICES]
    if rewrite.proto.input[_INDICES] in rewrite.context.row_counters:  # they have their offsets already
        return None
    step = _step_to_next_row(rewrite, places)
    if step is None or places[_DATA].outer != 1 or indices.tensor.element_type != TensorProto.INT64 or not indices.dims:
        return None

    if _INDICES in places:
        place, layout = places[_INDICES], indices.layout
    elif indices.dims[0] == 1:
        place, layout = Place(0), with_batch(indices.layout, 0, traced)
    else:
        return None
    size = place.outer * traced.batch_size * place.inner
    row_numbers = call("Range", 0, size, 1)
    if not place.is_own_axis:
        row_numbers = call("Mod", call("Div", row_numbers, place.inner), traced.batch_size)
    term = call("Add", indices.term, row_offsets(row_numbers, step, len(indices.dims) - place.axis))
    counted = Operand(term, indices.tensor.with_size(place.axis, size), layout)
    return rewrite.with_operand(_INDICES, counted).with_note(Edit.COUNTS_ROWS)


def counts_rows(rewrite: NodeRewrite, result: Tensor) -> bool:
    """Whether a node's result is computed from a Range over the batch, as in an export with a dynamic batch."""
    if result.element_type not in INDEX_TYPES or not any(map(rewrite.traced.has_batch, result.shape or ())):
        return False
    if rewrite.op == "Range":
        return True
    # What is read with such indices does not count the rows itself.
    sources = rewrite.proto.input[:1] if has_trait(rewrite.proto, "gathers") else rewrite.proto.input
    return not rewrite.context.row_counters.isdisjoint(sources)


def row_offsets(row_numbers: Term, step: Term, rank: int) -> Term:
    """Multiply each row's number by the step. The rows lie along the first axis of a tensor of this rank."""
    shape = (-1,) + (1,) * (rank - 1)
    return call("Mul", call("Reshape", row_numbers, shape), step)


def _step_to_next_row(rewrite: NodeRewrite, places: dict[int, Place]) -> "Term | None":
    """Return what an index must add to reach the same item of the next row. None if it does not index the batch."""
    data = places[_DATA]
    if rewrite.op == "Gather":
        is_along_batch = data.axis == rewrite.attribute("axis", 0) % len(rewrite.data.dims)
        # A constant index along the batch's own axis picks one sample, and is meant to.
        picks_a_sample = _INDICES not in places and data.inner == 1
        return data.inner if is_along_batch and not picks_a_sample else None
    # GatherND and ScatterND take a coordinate for each leading axis, of which only that of the batch moves.
    depth = rewrite.traced.value(rewrite.inputs[_INDICES].dims[-1])
    if data.axis >= depth or rewrite.attribute("batch_dims"):
        return None
    return tuple(data.inner if axis == data.axis else 0 for axis in range(depth))
