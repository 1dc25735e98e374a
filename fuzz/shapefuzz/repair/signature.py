"""Makes the inputs and outputs of a repaired model declare what it now takes and gives."""

import onnx

from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.signature import Port, port_of
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.shapes.sizes import Variable
from hypothesis_onnx.shapes.tensors import Shape
from shapefuzz.core.repairs import Doubt, Edit, NoRepairError, Note, Obstacle
from shapefuzz.model.variant import Variant
from shapefuzz.repair.plans import Plan
from shapefuzz.repair.traced import TracedSizes

# The names of the last two axes of a picture that has its channels first.
_PICTURE_AXES = {2: "height", 3: "width"}


def dim_names(variant: Variant, space: Space, batch: str | None) -> dict[str, str]:
    """Return what each dim is called in the repaired model. Only the dims that --relax made get a new name."""
    names = {label: label for label in space.labels.values()}
    sides = [label for label in variant.working.relaxed if label != batch]
    for label in variant.working.relaxed:
        name = "batch" if label == batch else _usual_name(label, space, sides)
        if name is None or name in names.values():
            axis = space.axes_of(label)[0]
            name = f"{axis.input}_{axis.position}"
        names[label] = name
    return names


def _usual_name(label: str, space: Space, sides: list[str]) -> str | None:
    """Return "height", "width", "past" or "length" for a relaxed dim, or None if none of them clearly fits.

    `sides` are all the relaxed dims other than the batch.
    """
    axis = space.axes_of(label)[0]
    rank = len(space.ports[axis.input].shape or ())
    kind = space.dims[label].kind if label in space.dims else None
    # If the second axis is relaxed too, the picture has its channels last.
    has_channels_first = rank == 4 and f"{axis.input}:1" not in sides
    if kind == "side" and has_channels_first and axis.position in _PICTURE_AXES:
        return _PICTURE_AXES[axis.position]
    if kind == "cache":
        return "past"
    return "length" if len(sides) == 1 else None


def declare(model: onnx.ModelProto, plan: Plan) -> list[Note]:
    """Update the declared shapes of the inputs and outputs in place. Returns a note for each that changed."""
    notes = []
    input_count = len(model.graph.input)
    for index, value in enumerate((*model.graph.input, *model.graph.output)):
        old = port_of(value)
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = plan.traced.names.get(dim.dim_param, dim.dim_param)
        tensor = plan.tensors.get(value.name)
        is_tensor_output = index >= input_count and old.container == "tensor"
        if is_tensor_output and old.shape is not None and tensor and tensor.shape is not None:
            _declare_shape(value, tensor.shape, plan.traced)
        new = port_of(value)
        if new != old and (plan.traced.freed or _changes_a_fixed_size(old, new)):
            notes.append(Note(Edit.DECLARES, None, (value.name, str(new)), pattern=str(new)))
    return notes


def _declare_shape(output: onnx.ValueInfoProto, shape: Shape, traced: TracedSizes) -> None:
    """Declare an output's shape. An axis that has a name keeps it, since the name may be right and the graph wrong."""
    dims = output.type.tensor_type.shape.dim
    if len(dims) != len(shape):
        del dims[:]
        dims.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
    for axis, (dim, size) in enumerate(zip(dims, shape, strict=True)):
        if dim.dim_param:
            continue
        if isinstance(size, int):
            dim.dim_value = size
        elif dim.dim_value > 0 or traced.has_freed_dim(size):
            is_one_dim = isinstance(size.atom, Variable) and traced.is_known(size)
            dim.dim_param = traced.size_text(size) if is_one_dim else f"{output.name}_{axis}"


def _changes_a_fixed_size(old: Port, new: Port) -> bool:
    pairs = zip(old.shape or (), new.shape or (), strict=False)
    return any(isinstance(before, int) and before != after for before, after in pairs)


def batch_axis_doubts(variant: Variant, plan: Plan) -> list[Note]:
    """Return a doubt for each output whose batch the caller may expect on another axis.

    A model that was traced at batch 1 shows what each row must hold, but not always on which axis the rows lie.
    """
    if not plan.traced.is_batch_one:
        return []
    return [
        Note(Doubt.BATCH_AXIS, None, (port.name, plan.traced.text(plan.tensors[port.name].dims)))
        for port in variant.outputs
        if _is_batch_axis_unsure(port.name, variant, plan)
    ]


def require_batch_where_declared(variant: Variant, plan: Plan) -> None:
    """Raise NoRepairError if the plan moves the batch away from the axis on which an output declares it.

    Without such a move the declaration itself may be wrong, and the fresh search reports that.
    """
    traced, graph = plan.traced, variant.graph
    movers = [note.node for note in plan.notes if note.what is Edit.MOVES_BATCH and note.node]
    behind_a_move = graph.descendants(name for node in movers for name in graph.nodes[node].output)
    for port in variant.outputs:
        place = plan.batch_place(port.name)
        declared = port.shape or ()
        if place is None or port.name not in behind_a_move or traced.batch not in declared:
            continue
        if declared.index(traced.batch) != place.axis and _is_batch_axis_unsure(port.name, variant, plan):
            shape = traced.text(plan.tensors[port.name].dims)
            raise NoRepairError(Note(Obstacle.MISPLACES_BATCH, None, (port.name, str(port), shape)))


def _is_batch_axis_unsure(output: str, variant: Variant, plan: Plan) -> bool:
    """Whether the plan may have put an output's batch on another axis than the model's author meant."""
    place = plan.batch_place(output)
    if place is None:
        return False
    graph = variant.graph
    if place.is_own_axis:
        # An earlier axis of size 1 could be the batch too, unless the output is a state that is fed back.
        shape = plan.tensors[output].dims
        is_like_an_input = any(plan.tensors[port.name].shape == shape for port in variant.inputs)
        is_state = output in graph.producer and has_trait(graph.producer[output], "recurrent")
        return 1 in shape[: place.axis] and not is_like_an_input and not is_state
    if place.outer != 1:
        return True
    # The batch shares an axis. That is meant if the exporter's own reshape merged it, and a guess if an edit did.
    ancestors = graph.ancestors([output])
    for node in reversed(graph.nodes.values()):
        if node.output[0] in ancestors and (has_trait(node, "reshapes") or node.name in plan.rewrites):
            return node.name in plan.rewrites
    return False
