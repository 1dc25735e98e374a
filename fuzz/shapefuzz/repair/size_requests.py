"""Lets a later node ask an earlier one for a size.

A Resize of a pooled `[1, 64, 1, 1]` to `[1, 64, 16, 16]` runs for any picture, so nothing there shows that 16 was the
height. Only the Concat that joins its result to `[1, 64, height, width]` shows it. The Concat then requests these sizes
from the Resize, and the walk starts again.
"""

from collections.abc import Mapping

import onnx

from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.ops import has_any_trait, operator_of
from hypothesis_onnx.shapes.sizes import Size, product
from hypothesis_onnx.shapes.tensors import Tensor
from shapefuzz.repair.baked_numbers import with_guessed_numbers
from shapefuzz.repair.constants import baked_axes
from shapefuzz.repair.rewrites import NodeRewrite

# Each request costs one more walk through the graph. A decoder with a Resize at each level needs a handful.
_MOST_NODES = 64


class SizeRequests:
    """The sizes that nodes must give to their results. Axes are counted from the end."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sizes: dict[str, dict[int, Size]] = {}

    def add_for(self, rewrite: NodeRewrite, tensors: Mapping[str, Tensor]) -> bool:
        """Request the freed size for each baked axis of a node's operands. Returns whether any request is new."""
        if len(self._sizes) >= _MOST_NODES:
            return False
        is_new = False
        for baked in baked_axes(rewrite):
            operand = rewrite.inputs[baked.slot]
            if not isinstance(operand.term, str):
                continue
            source = self._source_of_size(operand.term, baked.axis - len(operand.dims), tensors)
            if source is None:
                continue
            node, axis = source
            requested = self._sizes.setdefault(node, {})
            if axis not in requested:
                requested[axis] = product(baked.factors)
                is_new = True
        return is_new

    def apply(self, rewrite: NodeRewrite) -> NodeRewrite:
        """Return the node with the sizes that were requested from it, if there are any."""
        if rewrite.proto.name not in self._sizes:
            return rewrite
        slot = _slot_of_sizes(rewrite.proto)
        assert slot is not None  # sizes are requested only from such nodes
        old = rewrite.numbers(slot)
        if old is None:
            return rewrite
        new = list(old)
        for axis, size in self._sizes[rewrite.proto.name].items():
            if -axis <= len(new):
                new[axis] = size // rewrite.data.dims[axis] if rewrite.op == "Tile" else size
        if rewrite.op == "Resize":
            return with_guessed_numbers(rewrite, slot, new)
        return rewrite.with_numbers(slot, new)

    def _source_of_size(self, value: str, axis: int, tensors: Mapping[str, Tensor]) -> tuple[str, int] | None:
        """Follow an axis back to the node that was told its size. Return that node and the axis of its result, or None.

        Axes are counted from the end. Each step goes to an operand's axis of the same size, in the same place if there
        is one.
        """
        while value in self._graph.producer and value in tensors:
            node = self._graph.producer[value]
            size = tensors[value].dims[axis]
            shapes = [(name, tensors[name].shape or ()) for name in node.input if name in tensors]
            if _slot_of_sizes(node) is not None:
                shapes = shapes[:1]
                # The slice is the size at `axis`, in a form that does not raise for a shape of a lower rank.
                is_passed_through = any(shape[axis:][:1] == (size,) for _, shape in shapes)
                if not is_passed_through:
                    return node.name, axis

            same_size = []
            for name, shape in shapes:
                same_size += [(name, other) for other in range(-len(shape), 0) if shape[other] == size]
            if not same_size:
                return None
            same_axis = [(name, other) for name, other in same_size if other == axis]
            value, axis = (same_axis or same_size)[0]
        return None


def _slot_of_sizes(node: onnx.NodeProto) -> int | None:
    """Return the input that tells a node its result's sizes, if it can make a result of any size. A Reshape cannot."""
    return operator_of(node).size_operand if has_any_trait(node, "fills", "resamples") else None
