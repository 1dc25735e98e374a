"""Decides whether a node keeps the rows of the batch apart."""

from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.shapes.sizes import Size
from shapefuzz.repair.layouts import Factors
from shapefuzz.repair.rewrites import NodeRewrite

# The default axis of the operators that work along one, and of those that work along all from one on.
_ALONG_ONE = {"Softmax": -1, "LogSoftmax": -1, "Hardmax": -1, "LpNormalization": -1, "TopK": -1}
_ALONG_ONE |= {"Gather": 0, "GatherElements": 0, "ScatterElements": 0}
_ALONG_THE_REST = {"LayerNormalization": -1, "RMSNormalization": -1, "SimplifiedLayerNormalization": -1, "Trilu": -2}
_ALONG_THE_REST |= dict.fromkeys(("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool"), 1)
_ALONG_THE_REST |= dict.fromkeys(("InstanceNormalization", "GroupNormalization", "LRN", "GridSample"), 1)
_ALONG_THE_REST |= dict.fromkeys(("DepthToSpace", "SpaceToDepth"), 1)
# These can change how many whole batches an axis holds, as when two views of each sample are stacked.
_CUTS_AND_JOINS = {"Concat", "Split", "Slice", "Tile"}


def result_factors(rewrite: NodeRewrite, size: Size) -> Factors | None:
    """Return the factors of the result's axis that holds the batch, given its size. None if the rows are mixed."""
    traced = rewrite.traced
    per_row = traced.per_row(size)
    if per_row * traced.batch_size != size:
        return None
    positions = rewrite.batch_positions()
    if not positions:
        return traced.batch_size, per_row
    if rewrite.op in ("Gather", "GatherND") and 1 in positions:
        # The result is laid out like the indices, which say which row of the data they mean.
        positions = {1: positions[1]}

    inner = next(iter(positions.values())).inner
    if not all(traced.grow_alike(position.inner, inner) for position in positions.values()):
        return None
    for slot, position in positions.items():
        operand = rewrite.inputs[slot]
        if traced.grow_alike(operand.dims[position.axis], size):
            return operand.layout[position.axis]
    if rewrite.op in _CUTS_AND_JOINS and per_row % inner == 0:
        return per_row // inner, traced.batch_size, inner
    return None


def works_across_rows(rewrite: NodeRewrite) -> bool:
    """Whether the node works along the axis that holds the batch. The shape of its result does not show that."""
    positions = rewrite.batch_positions()
    if 0 not in positions:
        return False
    axis, rank, op = positions[0].axis, len(rewrite.data.dims), rewrite.op
    if has_trait(rewrite.proto, "recurrent"):
        return axis != (0 if rewrite.attribute("layout") else 1)
    if op == "CumSum":
        return axis in [summed % rank for summed in rewrite.numbers(1) or ()]
    if op.endswith("max") and rewrite.context.opset < 13:
        return bool(axis >= rewrite.attribute("axis", 1) % rank)
    if op in _ALONG_ONE:
        return bool(axis == rewrite.attribute("axis", _ALONG_ONE[op]) % rank) and 1 not in positions
    return op in _ALONG_THE_REST and bool(axis >= rewrite.attribute("axis", _ALONG_THE_REST[op]) % rank)
