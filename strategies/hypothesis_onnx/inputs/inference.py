"""From a graph and the user's say to the space of its valid inputs."""

import dataclasses

import numpy as np

from hypothesis_onnx.inputs.dim_kinds import classify_dims
from hypothesis_onnx.inputs.flow import uses_of
from hypothesis_onnx.inputs.landmarks import find_landmarks
from hypothesis_onnx.inputs.overrides import Overrides, apply_dims, apply_samples, apply_values, require_some_size
from hypothesis_onnx.inputs.role_inference import infer_roles
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.inputs.ties import space_from_names, tie_by_graph, tie_totals
from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.model.signature import Port, read_inputs

_USUAL_RANK = 2


def infer_space(graph: Graph, overrides: Overrides, title: str) -> Space:
    inputs = tuple(_with_rank(port, graph, overrides) for port in read_inputs(graph.model, title))
    space = apply_dims(space_from_names(inputs, overrides.min_dim), overrides.dims, title)
    space, shapes = tie_by_graph(space, graph)
    space = infer_roles(tie_totals(classify_dims(space, graph, shapes)), graph, shapes)
    space = dataclasses.replace(space, landmarks=find_landmarks(space, graph, shapes))
    space = apply_samples(apply_values(space, overrides.values, title), overrides.samples, overrides.min_dim)
    if overrides.dims:
        require_some_size(space)
    return space


def _with_rank(port: Port, graph: Graph, overrides: Overrides) -> Port:
    if port.shape is not None:
        return port
    given = [sample[port.name] for sample in overrides.samples if sample.get(port.name) is not None]
    arrays = [array for value in given for array in (value if isinstance(value, list) else [value])]
    rank = np.ndim(arrays[0]) if arrays else overrides.ranks.get(port.name, _rank_from_uses(port, graph))
    return dataclasses.replace(port, shape=(None,) * rank)


def _rank_from_uses(port: Port, graph: Graph) -> int:
    for use in uses_of(port.name, graph):
        node = use.node
        if node.op_type in ("Reshape", "Squeeze", "Unsqueeze", "Flatten"):
            break
        if node.op_type == "Transpose" and (order := attribute(node, "perm")):
            return len(order)
        if node.op_type in ("Conv", "ConvTranspose") and use.other in graph.tensors:
            return len(graph.tensors[use.other].dims)
        if node.op_type in ("If", "LSTM", "GRU", "RNN"):
            return 0 if node.op_type == "If" else 3
    return _USUAL_RANK
