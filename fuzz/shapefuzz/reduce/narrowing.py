"""Passes that make weights and inputs small: fewer rows in a table, and a width of 1 or 2 in place of 384."""

import dataclasses
import math
from collections.abc import Mapping
from copy import deepcopy
from functools import partial

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed, shapes_of
from hypothesis_onnx.model.graph import SMALL_CONSTANT, Graph, attribute, graphs_in
from hypothesis_onnx.model.weights import byte_size, extent_of, is_external, set_extent
from hypothesis_onnx.ops import has_any_trait, has_trait, operator_of
from shapefuzz.model import surgery
from shapefuzz.model.variant import Variant
from shapefuzz.reduce.reduction import Reduction
from shapefuzz.reduce.reproducer import MOST_HELD_BYTES, Reproducer

# A table of positions is lighter, and its end may be the very fault.
_HEAVY_TABLE = 8 * 2**20
_FEW_ROWS = 16
_SMALL_WIDTHS = (1, 2)
# The axes of a kernel that count channels.
_CHANNEL_AXES = 2

# The new size for each old one.
Widths = Mapping[int, int]


def shorten_tables(reduction: Reduction) -> None:
    """Keep the first rows of each heavy embedding table, and fold the ids into them. No weight is read for it."""
    best = reduction.best
    tables = {tensor.name for tensor in best.model.graph.initializer if _is_heavy_table(tensor, best.graph)}
    ids = _inputs_that_index(best, tables)
    is_about_a_lookup = reduction.node is not None and best.graph.nodes[reduction.node].op_type == "Gather"
    if not ids or is_about_a_lookup:
        return
    model = deepcopy(best.model)
    for tensor in model.graph.initializer:
        if tensor.name in tables:
            row_bytes = byte_size(tensor) // tensor.dims[0]
            set_extent(tensor, extent_of(tensor)._replace(length=row_bytes * _FEW_ROWS))
            tensor.dims[0] = _FEW_ROWS
    surgery.forget_shapes(model.graph, tables)
    folded = best.with_feeds(lambda feed: feed | {name: np.asarray(feed[name] % _FEW_ROWS) for name in ids})
    reduction.accept(dataclasses.replace(folded, model=model))


def _is_heavy_table(tensor: onnx.TensorProto, graph: Graph) -> bool:
    """Whether a weight is large, is kept on disk, and is only ever read by Gathers of its rows.

    Such an embedding table can be cut to its first rows without being loaded.
    """
    if not is_external(tensor) or byte_size(tensor) <= _HEAVY_TABLE or tensor.dims[0] <= _FEW_ROWS:
        return False
    readers = graph.consumers.get(tensor.name, ())
    return all(node.op_type == "Gather" and place == 0 and attribute(node, "axis", 0) == 0 for node, place in readers)


def _inputs_that_index(reproducer: Reproducer, tables: set[str]) -> set[str]:
    """The inputs of whole numbers from which the indices into these tables are computed.

    When the tables are cut short, these ids must be folded into the rows that are left.
    """
    graph = reproducer.graph
    indices = [node.input[1] for table in tables for node, _ in graph.consumers.get(table, ())]
    sources = graph.ancestors(indices)
    arrays = {name: value for name, value in reproducer.failing.items() if isinstance(value, np.ndarray)}
    return {name for name, array in arrays.items() if name in sources and array.dtype.kind in "iu"}


def narrow_all_widths(reduction: Reduction) -> None:
    """Try to make every fixed size of the weights and the inputs 1 at once, such as the 384 of a hidden layer."""
    widths = _fixed_widths(reduction)
    if widths:
        reduction.attempt(("narrow", *widths), partial(_narrowed, reduction, dict.fromkeys(widths, 1)))


def narrow_each_width(reduction: Reduction) -> None:
    """Make one fixed width after the other 1 or 2, wherever it stands."""
    for width in _fixed_widths(reduction):
        for small in _SMALL_WIDTHS:
            if reduction.attempt(("narrow to", width, small), partial(_narrowed, reduction, {width: small})):
                break


def _fixed_widths(reduction: Reduction) -> list[int]:
    """The sizes of the weights and the inputs that could be smaller, the largest first."""
    best = reduction.best
    if reduction.symptom.kind == "interface" or best.size > MOST_HELD_BYTES:
        return []
    sizes: set[int] = set()
    for name, tensor in best.graph.tensors.items():
        sizes.update(tensor.dims[axis] for axis in _width_axes(best.graph, name))
    for value in best.model.graph.input:
        sizes.update(dim.dim_value for dim in value.type.tensor_type.shape.dim)
    return sorted((size for size in sizes if size > max(_SMALL_WIDTHS)), reverse=True)


def _width_axes(graph: Graph, name: str) -> range:
    """Return the axes of a constant that may be made smaller, such as those that count channels or features.

    A kernel's height and width may not, and neither may the length of a list of sizes or of scales.
    """
    tensor = graph.tensors[name]
    if tensor.data_type == onnx.TensorProto.INT64 and math.prod(tensor.dims) <= SMALL_CONSTANT:
        return range(0)
    readers = [node for node, _ in graph.consumers.get(name, ())]
    if any(has_trait(node, "resamples") for node in readers):  # it lists a scale for each axis
        return range(0)
    if any(has_trait(node, "convolves") for node in readers):
        return range(min(len(tensor.dims), _CHANNEL_AXES))
    return range(len(tensor.dims))


def _narrowed(reduction: Reduction, widths: Widths) -> Reproducer | None:
    """Return the best reproducer with these sizes replaced in its attributes, its constants, its shapes and feeds."""
    model = deepcopy(reduction.best.model)
    graph = Graph(model)
    for node in graph.nodes.values():
        for held in node.attribute:
            if held.name in ("hidden_size", "group"):
                held.i = widths.get(held.i, held.i)
    try:
        _narrow_constants(graph, widths, reduction.variant)
    except ValueError:  # a damaged weight, which may be the very fault
        return None
    crops = _narrow_declared_shapes(model, widths)

    def cropped(feed: Feed) -> Feed:
        return feed | {name: feed[name][crops[name]] for name, shape in shapes_of(feed).items() if shape}

    return dataclasses.replace(reduction.best.with_feeds(cropped), model=model)


def _narrow_constants(graph: Graph, widths: Widths, source: Variant) -> None:
    """Crop the weights, which are read from `source`, and change the numbers in the lists of sizes."""
    gate_rows = _rows_of_recurrent_weights(graph)
    for name, tensor in graph.tensors.items():
        axes = _width_axes(graph, name)
        shape = [widths.get(size, size) if axis in axes else size for axis, size in enumerate(tensor.dims)]
        if name in gate_rows and len(shape) > 1:
            shape[1] = gate_rows[name]
        if shape != list(tensor.dims):
            surgery.store(tensor, source.weight(name)[tuple(map(slice, shape))])
            continue
        listed = graph.constant(name) if not axes and _lists_sizes(graph, name) else None
        if listed is not None:
            sizes = [widths.get(size, size) for size in listed.tolist()]
            surgery.store(tensor, np.array(sizes, listed.dtype).reshape(shape))


def _rows_of_recurrent_weights(graph: Graph) -> dict[str, int]:
    """The size that the second axis of each weight of a recurrent layer must have, for the layer's hidden size.

    That axis stacks the gates, and so is a multiple of the hidden size. It must shrink when the hidden size does.
    """
    rows: dict[str, int] = {}
    for node in graph.nodes.values():
        gates = operator_of(node).gates
        hidden = attribute(node, "hidden_size") if gates else None
        if gates and hidden:
            gate_rows = hidden * gates
            weights_and_bias = node.input[1:4]  # W, R and B, of which the last is optional
            rows.update(zip(weights_and_bias, (gate_rows, gate_rows, 2 * gate_rows), strict=False))
    return rows


def _lists_sizes(graph: Graph, name: str) -> bool:
    """Whether a constant is used as a list of sizes, as a Reshape's target is, or may be joined into one.

    When a width is narrowed, the numbers in such a list must change with it.
    """
    if graph.tensors[name].data_type != onnx.TensorProto.INT64:
        return False
    for node, place in graph.consumers.get(name, ()):
        is_list = place == operator_of(node).size_operand and has_any_trait(node, "takes shape", "cuts")
        if is_list or node.op_type == "Concat":
            return True
    return False


def _narrow_declared_shapes(model: onnx.ModelProto, widths: Widths) -> dict[str, tuple[slice, ...]]:
    """Change the declared and the stored shapes. Returns the part of each value that fits its new shape."""
    crops = {}
    for graph in graphs_in(model.graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            dims = value.type.tensor_type.shape.dim
            crops[value.name] = tuple(slice(widths.get(dim.dim_value)) for dim in dims)
            for dim in dims:
                if dim.dim_value in widths:
                    dim.dim_value = widths[dim.dim_value]
    return crops
