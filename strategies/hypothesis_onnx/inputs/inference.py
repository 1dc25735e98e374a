"""From a graph and the user's say to the space of its valid inputs."""

import dataclasses
import functools

import numpy as np
import onnx

from hypothesis_onnx.analysis import Analysis, Reason, analyse
from hypothesis_onnx.inputs import caches
from hypothesis_onnx.inputs import overrides as stating
from hypothesis_onnx.inputs.declarations import declare_context, declare_ranges
from hypothesis_onnx.inputs.graph_ties import tie_batches, tie_by_graph
from hypothesis_onnx.inputs.landmarks import find_landmarks
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.roles import Role
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.inputs.ties import space_from_names, tie_totals, tie_unread_masks
from hypothesis_onnx.model.graph import Graph, attribute, int_attribute
from hypothesis_onnx.model.signature import Axis, Declared, Port, port_of, read_inputs
from hypothesis_onnx.ops import has_trait, operator_of
from hypothesis_onnx.semantics.dim_kinds import classify_dims
from hypothesis_onnx.semantics.flow import uses_of
from hypothesis_onnx.semantics.role_inference import infer_roles
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, has_unknown, text, variable

_USUAL_RANK = 2


def infer_space(graph: Graph, overrides: Overrides, title: str) -> Space:
    return read_graph(graph, overrides, title)[0]


def read_graph(graph: Graph, overrides: Overrides, title: str) -> tuple[Space, Analysis]:
    """Return the space of a model's inputs, and the analysis of its graph, whose variables are the space's labels."""
    inputs = tuple(_with_rank(port, graph, overrides) for port in read_inputs(graph.model, title))
    space = space_from_names(inputs, overrides.min_dim)
    space = stating.apply_dims(space, overrides.dims, title)
    space = stating.part_namesakes(space, overrides)
    analysis = _analysed(graph, inputs, tuple(space.labels.items()))
    space = dataclasses.replace(space, flags=analysis.flags)

    space = _with_ties_and_kinds(space, graph, analysis, overrides, title)
    space = _with_roles(space, graph, analysis, overrides, title)
    space = stating.apply_samples(space, overrides.samples)
    space = stating.apply_where(space, overrides, title)
    space = declare_ranges(space, overrides.declared)
    return declare_context(space, overrides.config.context, graph, analysis), analysis


# A model's space is read more than once, and most of that time is the analysis.
@functools.lru_cache(maxsize=2)
def _analysed(graph: Graph, inputs: tuple[Port, ...], labels: tuple[tuple[Axis, str], ...]) -> Analysis:
    return analyse(graph, inputs, {axis: variable(label) for axis, label in labels})


def _with_ties_and_kinds(space: Space, graph: Graph, analysis: Analysis, overrides: Overrides, title: str) -> Space:
    """Tie the dims that the graph or their names relate, and give each dim its kind, such as batch or cache."""
    cache = caches.find_fused_cache(space, graph, analysis)
    is_preallocated = cache is not None and caches.is_preallocated(space, cache)
    if cache and is_preallocated:
        space = caches.constrain_preallocated(space, cache)
    space = tie_by_graph(space, graph, analysis)
    space = tie_batches(space, graph, analysis)

    space = stating.apply_batch_dim(space, overrides.batch_dim, title)
    space = classify_dims(space, graph, _labelled_shapes(space, graph, analysis))
    # These go by the kinds of the dims.
    if not is_preallocated:
        space = tie_totals(space)
    return tie_unread_masks(space, graph, overrides.masks)


def _with_roles(space: Space, graph: Graph, analysis: Analysis, overrides: Overrides, title: str) -> Space:
    """Give each input its role, which says what values it takes, and note the graph's sizes that are worth trying.

    The user's masks and values come last, and so outrank what was inferred.
    """
    shapes = _labelled_shapes(space, graph, analysis)
    space = infer_roles(space, graph, shapes)
    space = _with_conditioning(space, graph, analysis)
    space = _with_declared_targets(space, graph)
    landmarks = (*overrides.config.hints, *find_landmarks(space, graph, shapes))
    space = dataclasses.replace(space, landmarks=landmarks)
    space = stating.apply_masks(space, overrides.masks, title)
    return stating.apply_values(space, overrides.values, title)


def _with_conditioning(space: Space, graph: Graph, analysis: Analysis) -> Space:
    """Give small values to float inputs that decide an output's size, beside an input of tokens.

    In a text-to-speech model, ordinary random numbers as the voice make a word last for minutes.
    """
    if not _has_output_of_unknown_size(graph, analysis):
        return space
    growing = {axis.input for axis, label in space.labels.items() if space.formula(label) != space.batch}
    if not any(space.roles[name].kind == "index" for name in growing):  # it takes no tokens
        return space
    operands: list[str] = []
    for spot in analysis.blind_spots:
        if spot.reason is Reason.DEPENDS_ON_DATA:
            operands += graph.nodes[spot.node].input
    deciding = graph.ancestors(operands) - growing
    for port in space.inputs:
        if port.name in deciding and space.roles[port.name].kind == "real" and len(port.shape or ()) <= 2:
            space = space.with_role(port.name, Role("conditioning", "they decide a size"))
    return space


def _has_output_of_unknown_size(graph: Graph, analysis: Analysis) -> bool:
    """Whether the analysis lacks a formula for some axis of an output, on any path through the graph.

    That is a sign that the values of an input, and not only its shape, decide how large the output gets.
    """
    for path in analysis.paths:
        for output in graph.model.graph.output:
            tensor = path.tensors.get(output.name)
            if tensor and (tensor.shape is None or any(map(has_unknown, tensor.shape))):
                return True
    return False


def _with_declared_targets(space: Space, graph: Graph) -> Space:
    """Where an input is the shape of a node's result, and the file declares that shape, feed it that shape."""
    for port in space.inputs:
        role = space.roles[port.name]
        if role.kind != "size":
            continue
        for node, position in graph.consumers.get(port.name, ()):
            is_shape = has_trait(node, "takes shape") and position == operator_of(node).size_operand
            target = _declared_target(graph, node) if is_shape else None
            if target and port.shape == (len(target),):
                reason = f"the declared shape of {node.output[0]!r}"
                columns = tuple((size, size) for size in target)
                space = space.with_role(port.name, dataclasses.replace(role, reason=reason, columns=columns))
                break
    return space


def _declared_target(graph: Graph, node: onnx.NodeProto) -> list[int] | None:
    """Return the operand under which a node's result has the shape that the file declares for it."""
    main = graph.model.graph
    values = {value.name: value for value in (*main.value_info, *main.input, *main.output)}
    if not node.output or node.output[0] not in values:
        return None
    shape = port_of(values[node.output[0]]).shape or ()
    target = [size if isinstance(size, int) else -1 for size in shape]
    if node.op_type != "Reshape":
        return None if -1 in target else target

    # A Reshape copies the size of its data for a 0, and works one size out for a -1.
    if node.input[0] in values and not int_attribute(node, "allowzero"):
        data_shape = port_of(values[node.input[0]]).shape or ()
        for position, (ours, theirs) in enumerate(zip(shape, data_shape, strict=False)):
            if isinstance(ours, str) and ours == theirs:
                target[position] = 0
    return target if target.count(-1) <= 1 else None


def _labelled_shapes(space: Space, graph: Graph, analysis: Analysis) -> dict[str, tuple[Declared, ...]]:
    """Return the shape of each value, with each size as a number, a label of the space, or else a formula's text.

    The kinds of dims and the roles of inputs are inferred from these, by where each input's labels turn up.
    """
    labels = {space.size(label): label for label in (*space.ties, *space.dims)}

    @functools.cache
    def written(size: Size) -> Declared:
        """Return a size as a declaration would have it: a number, a name or a formula. None if it is too complex."""
        try:
            size = space.free(size)
        except TooComplexError:
            return None
        if isinstance(size, int):
            return size
        return labels.get(size) or text(size)

    shapes = {}
    for path in reversed(analysis.paths):  # so that the first path has the last word
        for name, tensor in path.tensors.items():
            if tensor.shape is not None:
                shapes[name] = tuple(map(written, tensor.shape))
    return shapes | {name: tuple(weight.dims) for name, weight in graph.tensors.items()}


def _with_rank(port: Port, graph: Graph, overrides: Overrides) -> Port:
    """Give a rank to an input that declares none: that of a sample, or else one that suits its first use."""
    if port.shape is not None:
        return port
    arrays = []
    for sample in overrides.samples:
        value = sample.get(port.name)
        if isinstance(value, list):
            arrays += value
        elif value is not None:
            arrays.append(value)
    rank = np.ndim(arrays[0]) if arrays else overrides.ranks.get(port.name, _rank_from_uses(port, graph))
    return dataclasses.replace(port, shape=(None,) * rank)


def _rank_from_uses(port: Port, graph: Graph) -> int:
    """Guess an input's rank from the nearest operator that shows one, such as a Transpose or a Conv."""
    for use in uses_of(port.name, graph):
        node = use.node
        if has_trait(node, "reshapes"):  # later uses show the new rank, and not the input's
            break
        order = attribute(node, "perm") if node.op_type == "Transpose" else None
        if isinstance(order, list):
            return len(order)
        if has_trait(node, "convolves") and not has_trait(node, "quantised") and use.other in graph.tensors:
            return len(graph.tensors[use.other].dims)
        if node.op_type == "If":
            return 0  # a condition is a scalar
        if has_trait(node, "recurrent"):
            return 3  # time, batch and features
    return _USUAL_RANK
