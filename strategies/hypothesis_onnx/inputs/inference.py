"""From a graph and the user's say to the space of its valid inputs."""

import dataclasses
import functools

import numpy as np

from hypothesis_onnx.analysis import Analysis, Reason, analyse
from hypothesis_onnx.inputs import overrides as stating
from hypothesis_onnx.inputs.landmarks import find_landmarks
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.roles import Role
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.inputs.ties import space_from_names, tie_by_graph, tie_totals, tie_unread_masks
from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.model.signature import Axis, Declared, Port, read_inputs
from hypothesis_onnx.semantics.dim_kinds import classify_dims
from hypothesis_onnx.semantics.flow import uses_of
from hypothesis_onnx.semantics.role_inference import infer_roles
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, has_unknown, text, variable

_USUAL_RANK = 2


def infer_space(graph: Graph, overrides: Overrides, title: str) -> Space:
    return read_graph(graph, overrides, title)[0]


def read_graph(graph: Graph, overrides: Overrides, title: str) -> tuple[Space, Analysis]:
    """The variables of the analysis are the labels of the space."""
    inputs = tuple(_with_rank(port, graph, overrides) for port in read_inputs(graph.model, title))
    space = stating.apply_dims(space_from_names(inputs, overrides.min_dim), overrides.dims, title)
    space = stating.part_namesakes(space, overrides)
    analysis = _analysed(graph, inputs, tuple(space.labels.items()))
    space = tie_by_graph(dataclasses.replace(space, flags=analysis.flags), graph, analysis)
    space = stating.apply_batch_dim(space, overrides.batch_dim, title)
    space = classify_dims(space, graph, _shapes(space, graph, analysis))
    space = tie_unread_masks(tie_totals(space), graph, overrides.masks)
    shapes = _shapes(space, graph, analysis)
    space = _with_conditioning(infer_roles(space, graph, shapes), graph, analysis)
    space = dataclasses.replace(space, landmarks=(*overrides.hints, *find_landmarks(space, graph, shapes)))
    space = stating.apply_masks(space, overrides.masks, title)
    space = stating.apply_values(space, overrides.values, title)
    space = stating.apply_samples(space, overrides.samples)
    return stating.apply_where(space, overrides, title), analysis


# A model's space is read more than once, and most of that time is the analysis.
@functools.lru_cache(maxsize=2)
def _analysed(graph: Graph, inputs: tuple[Port, ...], labels: tuple[tuple[Axis, str], ...]) -> Analysis:
    return analyse(graph, inputs, {axis: variable(label) for axis, label in labels})


def _with_conditioning(space: Space, graph: Graph, analysis: Analysis) -> Space:
    """Random numbers in a speech model's voice make a word last for minutes."""
    tensors = (path.tensors.get(value.name) for path in analysis.paths for value in graph.model.graph.output)
    if not any(tensor and (tensor.shape is None or any(map(has_unknown, tensor.shape))) for tensor in tensors):
        return space
    spots = (spot.node for spot in analysis.blind_spots if spot.reason is Reason.DEPENDS_ON_DATA)
    deciding = graph.ancestors(name for node in spots for name in graph.nodes[node].input)
    growing = {axis.input for axis, label in space.labels.items() if space.formula(label) != space.batch}
    has_tokens = any(space.roles[name].kind == "index" for name in growing)
    for port in space.inputs if has_tokens else ():
        if space.roles[port.name].kind == "real" and len(port.shape or ()) <= 2 and port.name in deciding - growing:
            space = space.with_role(port.name, Role("conditioning", "they decide a size"))
    return space


def _shapes(space: Space, graph: Graph, analysis: Analysis) -> dict[str, tuple[Declared, ...]]:
    """Each size as a number, a label of the space, or else its formula in words."""
    labels = {space.size(label): label for label in (*space.ties, *space.dims)}

    @functools.cache
    def declared(size: "Size | None") -> Declared:
        try:
            size = None if size is None else space.free(size)
        except TooComplexError:
            return None
        return size if size is None or isinstance(size, int) else labels.get(size) or text(size)

    shapes = {
        name: tuple(map(declared, tensor.shape))
        for path in reversed(analysis.paths)
        for name, tensor in path.tensors.items()
        if tensor.shape is not None
    }
    return shapes | {name: tuple(tensor.dims) for name, tensor in graph.tensors.items()}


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
        if node.op_type == "Transpose" and isinstance(order := attribute(node, "perm"), list):
            return len(order)
        if node.op_type in ("Conv", "ConvTranspose") and use.other in graph.tensors:
            return len(graph.tensors[use.other].dims)
        if node.op_type in ("If", "LSTM", "GRU", "RNN"):
            return 0 if node.op_type == "If" else 3
    return _USUAL_RANK
