"""The control for quantisation: a copy of a quantised model in which no activation is ever rounded.

Its weights keep their quantised values, and its nodes keep their names. A difference that is still there in this
copy is not quantisation's doing.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import onnx
from onnx import TensorProto, helper

from hypothesis_onnx.model.graph import Graph, attribute, graphs_in, int_attribute
from hypothesis_onnx.ops import has_trait
from shapefuzz.model import surgery


def is_quantised(graph: Graph) -> bool:
    return any(has_trait(node, "quantised") for node in graph.nodes.values())


def float_copy(graph: Graph) -> onnx.ModelProto | None:
    """Return the model with each node that rounds activations replaced by its float form.

    Return None if it rounds them in an operator that has no float form here.
    """
    for node in graph.nodes.values():
        rounds = has_trait(node, "quantises dynamically") or has_trait(node, "rounds activations")
        if rounds and node.op_type not in _FLOAT_FORMS:
            return None
    copy = deepcopy(graph.model)
    for inner in reversed(list(graphs_in(copy.graph))):
        surgery.refill(inner.node, [made for node in inner.node for made in _on_floats(node, graph)])
        del inner.value_info[:]
    return copy


def _on_floats(node: onnx.NodeProto, graph: Graph) -> list[onnx.NodeProto]:
    """Return the nodes that take this one's place in the float copy. Most nodes stay as they are."""
    if node.op_type not in _FLOAT_FORMS:
        return [node]
    rewrite = _Rewrite(node, graph)
    _FLOAT_FORMS[node.op_type](rewrite)
    return rewrite.nodes


class _Rewrite:
    """Collects the nodes that take the place of one quantised node."""

    def __init__(self, node: onnx.NodeProto, graph: Graph) -> None:
        self.node, self.graph = node, graph
        self.nodes: list[onnx.NodeProto] = []

    def operand(self, position: int) -> str:
        return self.node.input[position] if position < len(self.node.input) else ""

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output, and return that output's name."""
        name = f"{self.node.name}/float_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, kind: int, shape: list[int], values: list[float]) -> str:
        return self.add("Constant", value=helper.make_tensor("", kind, shape, values))

    def finish(self, op: str, *inputs: str, domain: str = "", **attributes: Any) -> None:
        """Add the node that has the old one's name, and as many of its outputs as the operator gives."""
        outputs = self.node.output[:1] if op == "Identity" else self.node.output
        self.nodes.append(helper.make_node(op, inputs, outputs, self.node.name, domain=domain, **attributes))

    def attributes(self) -> dict[str, Any]:
        return {held.name: helper.get_attribute_value(held) for held in self.node.attribute}

    def as_float(self, value: str) -> str:
        return self.add("Cast", value, to=TensorProto.FLOAT)

    def centred(self, value: str, zero_point: str) -> str:
        """Add nodes that turn a quantised value into floats and take its zero point off. Return their result."""
        floats = self.as_float(value)
        return self.add("Sub", floats, self.as_float(zero_point)) if zero_point else floats

    def dequantised(self, value: str, scale: str, zero_point: str) -> str:
        """Add nodes that give the real numbers of a value. The scale is one number, or one for each column."""
        return self.add("Mul", self.centred(value, zero_point), self.as_float(scale))

    def is_activation(self, position: int) -> bool:
        return self.operand(position) not in self.graph.tensors

    def is_single(self, position: int) -> bool:
        """Whether a scale is one number. One that the model computes always is."""
        return self.is_activation(position) or self.graph.scalar(self.operand(position)) is not None


def _dynamic_quantize(rewrite: _Rewrite) -> None:
    """Replace a DynamicQuantizeLinear. The values pass as they are, with a scale of 1 and a zero point of 0."""
    for name, value in zip(rewrite.node.output[1:], (1.0, 0.0), strict=True):
        tensor = helper.make_tensor(name, TensorProto.FLOAT, [], [value])
        rewrite.nodes.append(helper.make_node("Constant", [], [name], f"{rewrite.node.name}/{name}", value=tensor))
    rewrite.finish("Identity", rewrite.operand(0))


def _quantize(rewrite: _Rewrite) -> None:
    """Replace the QuantizeLinear of an activation. The values are scaled and shifted, but not rounded or clipped."""
    if not rewrite.is_activation(0) or not rewrite.is_single(1):
        rewrite.nodes.append(rewrite.node)
        return
    steps = rewrite.add("Div", rewrite.as_float(rewrite.operand(0)), rewrite.as_float(rewrite.operand(1)))
    if rewrite.operand(2):
        steps = rewrite.add("Add", steps, rewrite.as_float(rewrite.operand(2)))
    rewrite.finish("Identity", steps)


def _dequantize(rewrite: _Rewrite) -> None:
    """Replace the DequantizeLinear of an activation, which now gets floats. That of a weight stays."""
    value, scale, zero_point = map(rewrite.operand, range(3))
    if rewrite.is_activation(0) and rewrite.is_single(1):
        stored_scale = rewrite.graph.tensors.get(scale)
        kind = stored_scale.data_type if stored_scale else TensorProto.FLOAT
        rewrite.finish("Cast", rewrite.dequantised(value, scale, zero_point), to=kind)
        return
    # The optimiser would fuse quantised weights with their MatMul, into a kernel that rounds the activations too.
    # Two Negs in between change no value, and prevent that.
    weights = deepcopy(rewrite.node)
    weights.name = weights.output[0] = f"{rewrite.node.name}/weights"
    rewrite.nodes.append(weights)
    rewrite.finish("Neg", rewrite.add("Neg", weights.output[0]))


def _integer_product(rewrite: _Rewrite) -> None:
    """Replace a MatMulInteger or a ConvInteger by a MatMul or a Conv of floats."""
    left, right, left_zero, right_zero = map(rewrite.operand, range(4))
    left, right = rewrite.centred(left, left_zero), rewrite.centred(right, right_zero)
    rewrite.finish(rewrite.node.op_type.removesuffix("Integer"), left, right, **rewrite.attributes())


def _product_with_bias(rewrite: _Rewrite, left: str, right: str, bias: str) -> None:
    if bias:
        rewrite.finish("Add", rewrite.add("MatMul", left, right), bias)
    else:
        rewrite.finish("MatMul", left, right)


def _dynamic_quantize_matmul(rewrite: _Rewrite) -> None:
    data, weights, scale, zero_point, bias = map(rewrite.operand, range(5))
    _product_with_bias(rewrite, data, rewrite.dequantised(weights, scale, zero_point), bias)


def _matmul_integer_to_float(rewrite: _Rewrite) -> None:
    left, right, left_scale, right_scale, left_zero, right_zero, bias = map(rewrite.operand, range(7))
    left = rewrite.dequantised(left, left_scale, left_zero)
    _product_with_bias(rewrite, left, rewrite.dequantised(right, right_scale, right_zero), bias)


def _matmul_n_bits(rewrite: _Rewrite) -> None:
    """Keep a MatMulNBits, but not at an accuracy level that lets the kernel round the activations."""
    attributes = rewrite.attributes() | {"accuracy_level": min(1, int_attribute(rewrite.node, "accuracy_level"))}
    rewrite.finish(rewrite.node.op_type, *rewrite.node.input, domain=rewrite.node.domain, **attributes)


def _attention(rewrite: _Rewrite) -> None:
    """Replace a QAttention by an Attention of floats."""
    data, weights, bias, scale, weight_scale, mask, zero_point, weight_zero, past = map(rewrite.operand, range(9))
    data = rewrite.dequantised(data, scale, zero_point)
    weights = rewrite.dequantised(weights, weight_scale, weight_zero)
    rewrite.finish("Attention", data, weights, bias, mask, past, domain=rewrite.node.domain, **rewrite.attributes())


def _lstm(rewrite: _Rewrite) -> None:
    """Replace a DynamicQuantizeLSTM by an LSTM of floats.

    Its weights are transposed, and have one scale for each direction, or for each column of each.
    """
    directions = 2 if attribute(rewrite.node, "direction") == b"bidirectional" else 1
    per_column = rewrite.constant(TensorProto.INT64, [3], [directions, 1, -1])

    def weights(position: int, scale_position: int) -> str:
        scale = rewrite.add("Reshape", rewrite.operand(scale_position), per_column)
        zero_point = rewrite.add("Reshape", rewrite.operand(scale_position + 1), per_column)
        floats = rewrite.dequantised(rewrite.operand(position), scale, zero_point)
        return rewrite.add("Transpose", floats, perm=[0, 2, 1])

    of_input, of_state = weights(1, scale_position=8), weights(2, scale_position=10)
    unquantised = map(rewrite.operand, range(3, 8))  # the bias, the lengths, both initial states and the peepholes
    rewrite.finish("LSTM", rewrite.operand(0), of_input, of_state, *unquantised, **rewrite.attributes())


_FLOAT_FORMS: dict[str, Callable[[_Rewrite], None]] = {
    "DynamicQuantizeLinear": _dynamic_quantize,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "MatMulInteger": _integer_product,
    "ConvInteger": _integer_product,
    "DynamicQuantizeMatMul": _dynamic_quantize_matmul,
    "MatMulIntegerToFloat": _matmul_integer_to_float,
    "MatMulNBits": _matmul_n_bits,
    "QAttention": _attention,
    "DynamicQuantizeLSTM": _lstm,
}
