"""What each dim stands for: the batch, a side of an image, a cache, audio samples or a length."""

import dataclasses
import re

from hypothesis_onnx.inputs.space import DimKind, Space
from hypothesis_onnx.model.graph import Graph, int_attribute
from hypothesis_onnx.model.signature import ITEMS, Axis, Port
from hypothesis_onnx.ops import names_with, operator_of
from hypothesis_onnx.ops.values import Shapes, dim_of

_BATCH = re.compile(r"(?!.*(\*|\+| x )).*batch.*|n|b|bs|bsz", re.IGNORECASE)
_SIDE = re.compile(r".*(height|width).*|h|w|rows|cols", re.IGNORECASE)
_TIME = re.compile(r".*(seq|len|time|frame|step|token|samples).*|t|l", re.IGNORECASE)
# The cache of cross-attention holds the encoder's output, so it is never empty.
_CACHE = re.compile(r"(?!.*(encoder|(?<![a-z])enc|cross|\+|plus|total)).*(past|cache).*", re.IGNORECASE)
# PyTorch names a dim after its input when the user gave it no name.
_MADE_UP = re.compile(r".*_dynamic_axes_\d+")
_SPATIAL_OPS, _RESAMPLING_OPS = set(names_with("spatial")), set(names_with("resamples"))
# Graph networks pass messages between rows, so their first axis counts nodes and is no batch.
_MESSAGE_PASSING_OPS = set(names_with("scatters"))


def names_an_extent(label: str) -> bool:
    """Whether a name promises a size that varies, which no weight should fix."""
    meant = ":" not in label and not _MADE_UP.fullmatch(label)
    return meant and any(pattern.fullmatch(label) for pattern in (_BATCH, _SIDE, _TIME))


def classify_dims(space: Space, graph: Graph, shapes: Shapes) -> Space:
    batch = _find_batch(space, graph, shapes)
    caches = _caches(space, graph)
    dims = {}
    for label, dim in space.dims.items():
        kind: DimKind = "length"
        axes = space.axes_of(label)
        if label == batch:
            kind = "batch"
        elif label in caches:
            kind = "cache"
        elif axes:
            kind = _kind_by_place(space, axes[0], space.ports[axes[0].input], graph, batch)
        dims[label] = dataclasses.replace(dim, kind=kind)
    return dataclasses.replace(space, dims=dims, batch=batch)


def _names(space: Space, label: str) -> list[str]:
    """The names that the signature gives a dim; a label made from an input's name says nothing."""
    return [space.labels[axis] for axis in space.axes_of(label) if _is_named(space, axis)]


def _is_named(space: Space, axis: Axis) -> bool:
    return space.labels[axis] != str(axis) and not _MADE_UP.fullmatch(space.labels[axis])


def _find_batch(space: Space, graph: Graph, shapes: Shapes) -> str | None:
    by_operator: dict[object, None] = {}
    times = set()
    for node in graph.nodes.values():
        traits, (first, *_, state) = operator_of(node).traits, [*node.input, *[""] * 6][:6]
        if "recurrent" in traits:
            batch_axis = 0 if int_attribute(node, "layout") else 1
            by_operator.update(dict.fromkeys([dim_of(shapes, first, batch_axis), dim_of(shapes, state, batch_axis)]))
            times.add(dim_of(shapes, first, 1 - batch_axis))
        elif "spatial" in traits or ("row-wise" in traits and not graph.ops & _MESSAGE_PASSING_OPS):
            by_operator[dim_of(shapes, first, 0)] = None
    # A dim that one input has twice counts things that are related to each other, such as the nodes of a graph.
    labels = [label for label in space.dims if len(space.axes_of(label)) == len(space.inputs_of(label))]
    named = [label for label in labels if any(map(_BATCH.fullmatch, _names(space, label)))]
    if spelt_out := [label for label in named if any(len(name) > 1 for name in _names(space, label))]:
        return spelt_out[0]
    # N also counts points, boxes and nodes, so a single letter must lead every input that has it.
    for label in sorted(named, key=str.lower):
        leads = label in by_operator or any(axis.position == 0 for axis in space.axes_of(label))
        if leads and label not in times and (label in by_operator or not graph.ops & _MESSAGE_PASSING_OPS):
            return label
    for label in labels:
        if label in by_operator and label not in times and not any(map(_TIME.fullmatch, _names(space, label))):
            return label
    return None


def _caches(space: Space, graph: Graph) -> set[object]:
    """Dims of a cache that the model appends to, which is empty on the first call."""
    caches: set[object] = {label for label in space.dims if any(map(_CACHE.fullmatch, _names(space, label)))}
    returned = {output.name for output in graph.model.graph.output}
    for port in space.inputs:
        for node, position in graph.consumers.get(port.name, ()):
            if node.op_type == "Concat" and position == 0 and port.is_float and len(port.shape or ()) > 2:
                axis = Axis(port.name, int_attribute(node, "axis") % len(port.shape or ()))
                if axis in space.labels and returned & set(node.output):
                    caches.add(space.formula(space.labels[axis]))
    return caches


def _kind_by_place(space: Space, axis: Axis, port: Port, graph: Graph, batch: str | None) -> DimKind:
    if axis.position == ITEMS:
        return "items"
    label, shape = space.labels[axis], port.shape or ()
    named = _is_named(space, axis)
    if named and len(label) > 1 and _BATCH.fullmatch(label):
        return "batch"  # a second one, as in a model of texts and images
    if named and _SIDE.fullmatch(label):
        return "side"
    if batch is None and axis.position == 0 and len(shape) > 1 and not (named and _TIME.fullmatch(label)):
        return "batch"  # good enough to choose sizes by, though not to judge mixing by
    free = [
        other.position
        for other, name in space.labels.items()
        if other.input == port.name and other.position > 0 and space.formula(name) in set(space.dims) - {batch}
    ]
    is_signal = port.is_float or port.dtype.itemsize <= 2
    if is_signal and len(shape) > 2 and len(free) > 1 and graph.ops & (_SPATIAL_OPS | _RESAMPLING_OPS):
        return "side"
    narrow = all(not isinstance(size, int) or size <= 2 for size in shape)
    return "samples" if is_signal and narrow and len(shape) <= 3 and axis.position == len(shape) - 1 else "length"
