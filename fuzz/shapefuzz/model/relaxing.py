"""Makes fixed axes of a model's inputs dynamic, on the working copy."""

from collections.abc import Iterable

import onnx

from hypothesis_onnx.errors import InputError, listing, suggestion
from hypothesis_onnx.inputs.overrides import find_axis
from hypothesis_onnx.model.graph import graphs_in
from hypothesis_onnx.model.signature import read_inputs


def relax(model: onnx.ModelProto, axes: Iterable[str], title: str) -> dict[str, int]:
    """Change the model in place. Returns the size that each new dim had."""
    ports = {port.name: port for port in read_inputs(model, title)}
    values = {value.name: value for value in model.graph.input}
    # The same axis of several inputs, at the same size, is one dim.
    names: dict[tuple[int, int], str] = {}
    for written in axes:
        axis = find_axis(written, tuple(ports.values()))
        if axis is None or ports[axis.input].container != "tensor" or ports[axis.input].optional:
            have = [f"{name}:{position}" for name, port in ports.items() for position in range(len(port.shape or ()))]
            raise InputError(
                f"{title} has no axis {written!r} to relax; it has {listing(have)}.{suggestion(written, have)}"
            )
        if isinstance(size := (ports[axis.input].shape or ())[axis.position], int):
            name = names.setdefault((axis.position, size), str(axis))
            values[axis.input].type.tensor_type.shape.dim[axis.position].dim_param = name
    for graph in graphs_in(model.graph) if names else ():
        del graph.value_info[:]
        for value in (*graph.output, *(() if graph is model.graph else graph.input)):
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("dim_value")
    return {name: size for (_, size), name in names.items()}
