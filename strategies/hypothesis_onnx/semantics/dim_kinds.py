"""What each dim stands for: the batch, a side of an image, a cache, audio samples or a length.

A label is the name under which the space knows a dynamic axis: its declared name, or else `INPUT:AXIS`.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.space import DimKind, Space
from hypothesis_onnx.model.graph import Graph, int_attribute
from hypothesis_onnx.model.signature import ITEMS, Axis, Port
from hypothesis_onnx.ops import has_trait, nodes_with, operator_of
from hypothesis_onnx.ops.values import Shapes, dim_of
from hypothesis_onnx.semantics import names
from hypothesis_onnx.semantics.flow import uses_of

# Mono or stereo.
_MOST_AUDIO_CHANNELS = 2


class _OperatorViews(NamedTuple):
    """The dims that some operator takes for its batch, and those that one steps along."""

    batches: set[object]
    times: set[object]


def classify_dims(space: Space, graph: Graph, shapes: Shapes) -> Space:
    """Give each dim its kind. The batch is looked for unless the user has said which it is."""
    views = _operator_views(graph, shapes)
    if space.batch_basis is not Basis.STATED:
        batch, basis = _find_batch(space, graph, views)
        space = dataclasses.replace(space, batch=batch, batch_basis=basis)
    caches = _cache_dims(space, graph)
    dims = {}
    for label, dim in space.dims.items():
        axes = space.axes_of(label)
        kind: DimKind = "length"
        if label == space.batch:
            kind = "batch"
        elif label in caches:
            kind = "cache"
        elif axes:
            kind = _kind_by_place(space, axes[0], graph, is_time=label in views.times)
        dims[label] = dataclasses.replace(dim, kind=kind)
    return dataclasses.replace(space, dims=dims)


def passes_messages(graph: Graph) -> bool:
    """Return whether the model looks like a graph network, whose first axis counts nodes and is no batch."""
    scatters = nodes_with(graph, "scatters")
    if not scatters:
        return False
    # An assignment to a slice is exported as a scatter too, but its indices come from the shapes alone.
    from_values = graph.descendants((value.name for value in graph.model.graph.input), by_value=True)
    return any(not from_values.isdisjoint(node.input[1:2]) for node in scatters)


def is_once_per_input(space: Space, label: str) -> bool:
    """Return whether no input has this dim on two axes, which would rule it out as the batch.

    A dim that one input has twice counts things that are related to each other, such as the nodes of a graph.
    """
    return len(space.axes_of(label)) == len(space.inputs_of(label))


def _given_name(space: Space, axis: Axis) -> str:
    """The name that a person gave an axis. It is empty if the exporter made one up, or gave none."""
    label = space.labels[axis]
    return "" if label == str(axis) or names.is_made_up(label) else label


def _is_called(space: Space, label: str, suggests: Callable[[str], bool]) -> bool:
    """Return whether any axis of this dim has a name that passes the test."""
    return any(suggests(_given_name(space, axis)) for axis in space.axes_of(label))


def _spells_out_batch(name: str) -> bool:
    """Return whether a name suggests the batch by more than a single letter."""
    return len(name) > 1 and names.suggests_batch(name)


def _operator_views(graph: Graph, shapes: Shapes) -> _OperatorViews:
    """Collect the dims that operators take for their batch, and those that recurrent layers take for time."""
    views = _OperatorViews(set(), set())
    has_independent_rows = not passes_messages(graph)
    for node in graph.nodes.values():
        if not node.input:
            continue
        if has_trait(node, "recurrent"):
            batch_axis = 0 if int_attribute(node, "layout") else 1
            states = [node.input[position] for position in operator_of(node).state if position < len(node.input)]
            views.batches.update(dim_of(shapes, name, batch_axis) for name in (node.input[0], *states))
            views.times.add(dim_of(shapes, node.input[0], 1 - batch_axis))
        elif has_trait(node, "spatial") or (has_trait(node, "row-wise") and has_independent_rows):
            views.batches.add(dim_of(shapes, node.input[0], 0))
    return views


def _find_batch(space: Space, graph: Graph, views: _OperatorViews) -> tuple[str | None, Basis]:
    """Return the dim that is the batch, or None, and how that is known.

    A name such as `batch_size` counts most, then a letter such as `N` in the right place, then an operator's use.
    """
    labels = [label for label in space.dims if is_once_per_input(space, label)]
    for label in labels:
        if _is_called(space, label, _spells_out_batch):
            return label, Basis.NAMED
    labels = [label for label in labels if label not in views.times]
    # A single letter needs more than its name, since N also counts points, boxes and nodes.
    for label in sorted(labels, key=str.lower):
        leads = any(axis.position == 0 for axis in space.axes_of(label)) and not passes_messages(graph)
        if _is_called(space, label, names.suggests_batch) and (leads or label in views.batches):
            return label, Basis.NAMED
    for label in labels:
        if label in views.batches and not _is_called(space, label, names.suggests_time):
            return label, Basis.PROVED
    return None, Basis.GUESSED


def _cache_dims(space: Space, graph: Graph) -> set[object]:
    """Return the dims of the caches that the model appends to, which are empty on the first call."""
    caches: set[object] = set()
    for port in space.inputs:
        # A cache grows along one axis. A later one with such a name, as in `kv_cache_dim`, is the size of a head.
        named = [axis for axis, _ in port.dynamic_axes() if names.suggests_past(_given_name(space, axis))]
        dims = [space.formula(space.labels[axis]) for axis in named]
        candidates = [dim for dim in dims if dim != space.batch]
        if candidates:
            caches.add(candidates[0])
    # Whatever its dims are called, an input is a cache if a node extends it and the model returns the result.
    returned = {output.name for output in graph.model.graph.output}
    for port in space.inputs:
        rank = len(port.shape or ())
        if not port.is_float or rank < 3:
            continue
        for use in uses_of(port.name, graph):
            node = use.node
            if use.operand(use.position) != port.name or returned.isdisjoint(node.output):
                continue
            if node.op_type == "Concat" and use.position == 0:
                axis = Axis(port.name, int_attribute(node, "axis") % rank)
            elif has_trait(node, "attends") and use.position in operator_of(node).state:
                axis = Axis(port.name, rank - 2)  # each fused attention has the head size last
            else:
                continue
            if axis in space.labels:
                caches.add(space.formula(space.labels[axis]))
    return caches


def _kind_by_place(space: Space, axis: Axis, graph: Graph, is_time: bool) -> DimKind:
    """The kind of a dim that is neither the batch nor a cache, going by the first axis that has it."""
    if axis.position == ITEMS:
        return "items"
    port, name = space.ports[axis.input], _given_name(space, axis)
    rank = len(port.shape or ())
    if _spells_out_batch(name) and (space.batch or space.batch_basis is not Basis.STATED):
        return "batch"  # a second one, as in a model of texts and images
    if names.suggests_side(name):
        return "side"
    is_batch_open = space.batch is None and space.batch_basis is not Basis.STATED
    if is_batch_open and axis.position == 0 and rank > 1 and not (is_time or names.suggests_time(name)):
        return "batch"  # only a guess, so `space.batch` stays None
    is_signal = port.is_float or port.dtype.itemsize <= 2
    is_filtered = bool(nodes_with(graph, "spatial") or nodes_with(graph, "resamples"))
    has_a_free_neighbour = any(abs(other.position - axis.position) == 1 for other in _free_inner_axes(space, port))
    if is_signal and is_filtered and axis.position > 0 and has_a_free_neighbour:
        return "side"
    is_narrow = all(size <= _MOST_AUDIO_CHANNELS for size in port.shape or () if isinstance(size, int))
    if is_signal and is_narrow and rank <= 3 and axis.position == rank - 1:
        return "samples"
    return "length"


def _free_inner_axes(space: Space, port: Port) -> list[Axis]:
    """The axes behind the first whose size is a free dim other than the batch."""
    free = space.dims.keys() - {space.batch}
    return [axis for axis, _ in port.dynamic_axes() if axis.position > 0 and space.formula(space.labels[axis]) in free]
