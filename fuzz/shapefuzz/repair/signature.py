"""Makes a mended model declare what it now does."""

from collections.abc import Iterator

import onnx

from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.signature import port_of
from hypothesis_onnx.shapes import sizes
from shapefuzz.core.repairs import Doubt, Edit, Remark
from shapefuzz.model.variant import Variant
from shapefuzz.repair import reshapes, rows
from shapefuzz.repair.walk import Plan


def names_of(variant: Variant, space: Space, batch: str | None) -> dict[str, str]:
    """A name for each dim that --relax made. The others keep theirs."""
    names = {label: label for label in space.labels.values()}
    for label in variant.working.relaxed:
        axis = space.axes_of(label)[0]
        rank = len(space.ports[axis.input].shape or ())
        sides = [other for other in variant.working.relaxed if other != batch]
        kind = space.dims[label].kind if label in space.dims else None
        by_place = {2: "height", 3: "width"} if rank == 4 and f"{axis.input}:1" not in sides and kind == "side" else {}
        other = "past" if kind == "cache" else "length" if len(sides) == 1 else ""
        name = "batch" if label == batch else by_place.get(axis.position, other)
        names[label] = name if name and name not in names.values() else f"{axis.input}_{axis.position}"
    return names


def declare(model: onnx.ModelProto, plan: Plan) -> list[Remark]:
    """In place. A name that an output has stays, since it may be the graph that is wrong."""
    traced, remarks = plan.traced, []
    for value in (*model.graph.input, *model.graph.output):
        was, dims = port_of(value), value.type.tensor_type.shape.dim
        shape = plan.tensors[value.name].shape if value.name in plan.tensors else None
        if value in model.graph.input or shape is None or was.container != "tensor":
            shape = None
        elif was.shape is not None and len(dims) != len(shape):
            del dims[:]
            dims.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
        for axis, dim in enumerate(dims):
            if dim.dim_param:
                dim.dim_param = traced.names.get(dim.dim_param, dim.dim_param)
            elif shape is None:
                continue
            elif isinstance(size := shape[axis], int):
                dim.dim_value = size
            elif dim.dim_value > 0 or traced.is_free(size):
                is_plain = size.atom and traced.is_known(size) and isinstance(size.atom, sizes.Variable)
                dim.dim_param = sizes.text(size, traced.names) if is_plain else f"{value.name}_{axis}"
        now = port_of(value)
        if now != was and (traced.freed or any(isinstance(size, int) for size in _changed(was.shape, now.shape))):
            remarks.append(Remark(Edit.DECLARES, None, (value.name, str(now))))
    return remarks


def _changed(old: tuple[object, ...] | None, new: tuple[object, ...] | None) -> list[object]:
    return [was for was, now in zip(old or (), new or (), strict=False) if was != now]


def doubts_of_outputs(variant: Variant, plan: Plan) -> Iterator[Remark]:
    """From batch 1, rows can be verified, but not always the axis on which the caller expects them."""
    traced, graph = plan.traced, variant.graph
    if not traced.batch or traced.point[traced.batch] > 1:
        return
    taken = [plan.tensors[port.name].shape for port in variant.inputs]
    for port in variant.outputs:
        if (place := rows.rows_of(plan.layouts.get(port.name, ()), traced)) is None:
            continue
        shape, behind = plan.tensors[port.name].dims, graph.ancestors([port.name])
        if place.is_own_axis:
            is_state = port.name in graph.producer and graph.producer[port.name].op_type in rows.RECURRENT
            is_open = 1 in shape[: place.axis] and shape not in taken and not is_state
        else:
            nodes = [node for node in graph.nodes.values() if node.output[0] in behind]
            last = [node.name for node in nodes if node.op_type in reshapes.RESHAPING or node.name in plan.sites][-1:]
            is_open = place.outer != 1 or any(name in plan.sites for name in last)
        if is_open:
            yield Remark(Doubt.BATCH_AXIS, None, (port.name, traced.text(shape)))
