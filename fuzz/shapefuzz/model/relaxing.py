"""Makes fixed axes of a model's inputs dynamic, on the working copy."""

from collections.abc import Iterable

import onnx

from hypothesis_onnx.errors import InputError, listing, suggestion
from hypothesis_onnx.inputs.overrides import find_axis
from hypothesis_onnx.model.graph import Graph, graphs_in
from hypothesis_onnx.model.signature import Axis, Port, read_inputs
from hypothesis_onnx.ops import has_any_trait, has_trait, operator_of
from hypothesis_onnx.semantics import names


def relax(model: onnx.ModelProto, axes: Iterable[str], title: str) -> dict[str, int]:
    """Make these axes, written as INPUT:AXIS, dynamic in place, and return the size that each new dim had.

    `title` names the model in an error.
    """
    ports = {port.name: port for port in read_inputs(model, title)}
    # The same axis of several inputs, at the same size, is one dim.
    dims: dict[tuple[int, int], list[Axis]] = {}
    for written in axes:
        axis = _find(written, ports, title)
        size = (ports[axis.input].shape or ())[axis.position]
        if isinstance(size, int):
            dims.setdefault((axis.position, size), []).append(axis)
    if not dims:
        return {}

    graph, values = Graph(model), {value.name: value for value in model.graph.input}
    sizes = {}
    for (position, size), named in dims.items():
        name = str(named[0])
        sizes[name] = size
        # One input's batch stands for them all.
        if len(named) == 1 and _batch_axis(ports[named[0].input], size, graph) == position:
            places = {other: _batch_axis(port, size, graph) for other, port in ports.items()}
            named += [Axis(other, place) for other, place in places.items() if place is not None]
        for axis in named:
            values[axis.input].type.tensor_type.shape.dim[axis.position].dim_param = name
    _forget_computed_sizes(model)
    return sizes


def _find(written: str, ports: dict[str, Port], title: str) -> Axis:
    """Return the axis that INPUT:AXIS names. Raises InputError unless it is one of a required tensor."""
    axis = find_axis(written, tuple(ports.values()))
    if axis is None or ports[axis.input].container != "tensor" or ports[axis.input].optional:
        have = [f"{name}:{position}" for name, port in ports.items() for position in range(len(port.shape or ()))]
        raise InputError(
            f"{title} has no axis {written!r} to relax; it has {listing(have)}.{suggestion(written, have)}"
        )
    return axis


def _forget_computed_sizes(model: onnx.ModelProto) -> None:
    """Drop the stored shapes of inner values, and the fixed sizes of outputs.

    The sizes that the file stores for inner values and outputs hold only for the old input sizes.
    """
    for graph in graphs_in(model.graph):
        del graph.value_info[:]
        computed = [*graph.output] if graph is model.graph else [*graph.output, *graph.input]
        for value in computed:
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("dim_value")


def _batch_axis(port: Port, size: int, graph: Graph) -> int | None:
    """Return the axis on which an input has a batch of this size: 0, or 1 for the state of a recurrent node.

    A single number is taken for a setting, which has no batch, unless it is named like a length.
    """
    shape = port.shape if port.container == "tensor" and not port.optional else None
    if not shape or (shape == (1,) and not names.mentions_length(port.name)):
        return None
    place = 1 if len(shape) == 3 and _is_state(port.name, graph) else 0
    return place if shape[place] == size else None


def _is_state(value: str, graph: Graph) -> bool:
    """Whether a value, or one layer's part of it, is the state of a recurrent node.

    Such a state has its batch on the second axis, and not on the first.
    """
    for node, position in graph.consumers.get(value, ()):
        if has_trait(node, "recurrent") and position in operator_of(node).state:
            return True
        hands_it_on = position == 0 and has_any_trait(node, "cuts", "copies", "casts")
        if hands_it_on and any(_is_state(name, graph) for name in node.output):
            return True
    return False
