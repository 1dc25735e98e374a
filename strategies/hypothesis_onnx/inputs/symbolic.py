"""Shapes along the graph, in terms of the inputs' dims.

This uses onnx's native inference, which takes milliseconds and gives up where it is unsure. What it cannot see,
running the model finds.
"""

import math
from collections.abc import Mapping

import onnx

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph, graphs_in
from hypothesis_onnx.model.signature import Axis, Declared, declared_shape

Shapes = dict[str, tuple[Declared, ...]]

_LARGEST_COPIED_CONSTANT = 256


class SymbolicShapes:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._skeleton = _skeleton(graph.model)

    def infer(self, space: Space, given: Mapping[str, int] | None = None) -> Shapes:
        """A dim is a number, a label of the space, or a made-up name that is the same wherever the size is.

        With a size given for each free dim, the inputs have those sizes.
        """
        ports = {port.name: port for port in space.inputs}
        for value in self._skeleton.graph.input:
            if (port := ports.get(value.name)) and value.type.HasField("tensor_type"):
                sizes = [
                    size if isinstance(size, int) else _symbol(space, Axis(port.name, position), given)
                    for position, size in enumerate(port.shape or ())
                ]
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(port.element_type, sizes))
        try:
            inferred = onnx.shape_inference.infer_shapes(self._skeleton, data_prop=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
            inferred = self._skeleton  # the runtime will say what is wrong with it
        shapes: Shapes = {name: tuple(tensor.dims) for name, tensor in self._graph.tensors.items()}
        for graph in graphs_in(inferred.graph):
            for value in (*graph.input, *graph.value_info, *graph.output):
                if (shape := declared_shape(value.type.tensor_type)) is not None:
                    shapes[value.name] = shape
        return shapes


def _symbol(space: Space, axis: Axis, given: Mapping[str, int] | None) -> int | str:
    formula = space.formula(space.labels[axis])
    if given is not None and (size := formulas.evaluate(formula, given)) < 2**62:
        return max(0, size)
    return space.labels[axis] if isinstance(formula, tuple) else formula


def _skeleton(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model without its weights, and without stored shapes, which may be stale."""
    skeleton = onnx.ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import)
    graph = skeleton.graph
    weights = {tensor.name for tensor in model.graph.initializer}
    graph.input.extend(value for value in model.graph.input if value.name not in weights)
    graph.node.extend(model.graph.node)
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= _LARGEST_COPIED_CONSTANT and not tensor.external_data:
            graph.initializer.append(tensor)
        else:
            graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    for inner in list(graphs_in(graph))[1:]:
        del inner.value_info[:]
        for value in inner.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    return skeleton
