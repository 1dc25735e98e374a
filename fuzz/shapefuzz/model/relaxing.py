"""Makes fixed axes of a model's inputs dynamic, on the working copy."""

from collections.abc import Iterable

import onnx

from hypothesis_onnx.errors import InputError, listing, suggestion
from hypothesis_onnx.inputs.overrides import find_axis
from hypothesis_onnx.model.graph import Graph, graphs_in
from hypothesis_onnx.model.signature import Axis, Port, read_inputs

# What lies between an input and the state of one recurrent layer.
_PICKS_A_LAYER = ("Slice", "Split", "Identity", "Cast")


def relax(model: onnx.ModelProto, axes: Iterable[str], title: str) -> dict[str, int]:
    """Change the model in place. Returns the size that each new dim had. One input's batch stands for them all."""
    ports = {port.name: port for port in read_inputs(model, title)}
    values = {value.name: value for value in model.graph.input}
    # The same axis of several inputs, at the same size, is one dim.
    names: dict[tuple[int, int], str] = {}
    found = []
    for written in axes:
        axis = find_axis(written, tuple(ports.values()))
        if axis is None or ports[axis.input].container != "tensor" or ports[axis.input].optional:
            have = [f"{name}:{position}" for name, port in ports.items() for position in range(len(port.shape or ()))]
            raise InputError(
                f"{title} has no axis {written!r} to relax; it has {listing(have)}.{suggestion(written, have)}"
            )
        if isinstance(size := (ports[axis.input].shape or ())[axis.position], int):
            found.append((axis, names.setdefault((axis.position, size), str(axis))))
    graph = Graph(model)
    for (position, size), name in names.items():
        named = [axis for axis, other in found if other == name]
        if len(named) == 1 and _batch_axis(ports[named[0].input], size, graph) == position:
            places = {other: _batch_axis(port, size, graph) for other, port in ports.items()}
            named += [Axis(other, place) for other, place in places.items() if place is not None]
        for axis in named:
            values[axis.input].type.tensor_type.shape.dim[axis.position].dim_param = name
    for inner in graphs_in(model.graph) if names else ():
        del inner.value_info[:]
        for value in (*inner.output, *(() if inner is model.graph else inner.input)):
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("dim_value")
    return {name: size for (_, size), name in names.items()}


def _batch_axis(port: Port, size: int, graph: Graph) -> int | None:
    """Where an input has a batch of this size. A single number is rather a setting, unless it is a length."""
    shape = port.shape if port.container == "tensor" and not port.optional else None
    if not shape or (shape == (1,) and "len" not in port.name.lower()):
        return None
    place = int(len(shape) == 3 and _is_state(port.name, graph))
    return place if shape[place] == size else None


def _is_state(value: str, graph: Graph) -> bool:
    return any(
        slot >= 5
        if node.op_type in ("LSTM", "GRU", "RNN")
        else node.op_type in _PICKS_A_LAYER and any(_is_state(name, graph) for name in node.output)
        for node, slot in graph.consumers.get(value, ())
    )
