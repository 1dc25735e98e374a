"""A dynamically quantised model with its activations left as floats, so that no scale is shared among them."""

from copy import deepcopy
from typing import Any

import onnx
from onnx import TensorProto, helper

from hypothesis_onnx.model.graph import Graph, graphs_in
from shapefuzz.model import surgery

_ON_FLOATS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}


def with_float_activations(index: Graph) -> onnx.ModelProto:
    """Nodes keep their names. It does not load if another operator reads the integers."""
    plain = deepcopy(index.model)
    for graph in reversed(list(graphs_in(plain.graph))):
        surgery.refill(graph.node, [made for node in graph.node for made in _on_floats(node, index)])
        del graph.value_info[:]
    return plain


def _on_floats(node: onnx.NodeProto, index: Graph) -> list[onnx.NodeProto]:
    made: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{node.name}/float_{len(made)}"
        made.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    if node.op_type == "DynamicQuantizeLinear":
        for name, value in zip(node.output[1:], (1.0, 0.0), strict=True):  # the scale and the zero point
            tensor = helper.make_tensor(name, TensorProto.FLOAT, [], [value])
            made.append(helper.make_node("Constant", [], [name], f"{node.name}/{name}", value=tensor))
        return [*made, helper.make_node("Identity", node.input, node.output[:1], node.name)]
    # The checks allow any graph with such a node a whole step of rounding.
    is_scaling = node.op_type == "DequantizeLinear" and index.scalar(node.input[1]) is not None
    if node.op_type not in _ON_FLOATS and not is_scaling:
        return [node]
    floats = [name and add("Cast", name, to=TensorProto.FLOAT) for name in (*node.input, "", "")]
    if is_scaling:
        steps = add("Sub", floats[0], floats[2]) if floats[2] else floats[0]
        return [*made, helper.make_node("Mul", [steps, floats[1]], node.output, node.name)]
    operands = [
        add("Sub", values, zero) if zero else values for values, zero in zip(floats[:2], floats[2:4], strict=True)
    ]
    product = helper.make_node(_ON_FLOATS[node.op_type], operands, node.output, node.name)
    product.attribute.extend(node.attribute)
    return [*made, product]
