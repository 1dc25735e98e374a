"""Passes that make weights and inputs small, and replace the user's numbers by made-up ones."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hypothesis_onnx.inputs.space import Feed, shapes_of
from hypothesis_onnx.model.graph import SMALL_CONSTANT, Array, Graph, attribute, graphs_in
from hypothesis_onnx.model.weights import byte_size, extent_of, is_external, set_extent
from shapefuzz.model import surgery
from shapefuzz.reduce.reduction import Reduction
from shapefuzz.reduce.reproducer import BYTES_PER_NODE, Reproducer, learnt_attributes, sparse_values

Filler = Callable[[tuple[int, ...], np.dtype[Any]], Array]
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_KERNEL_OPS = {"Conv", "ConvTranspose", "ConvInteger", "QLinearConv"}
# The input of each operator that lists sizes.
_SIZE_INPUTS = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0, "Resize": 3, "Split": 1, "Concat": None}
# The main process holds a candidate's weights, and should stay small.
_MOST_BYTES = 64 * 2**20
_FIRST_WITH_CONSTANT_OF_SHAPE = 9
# A table of positions is lighter, and its end may be the very fault.
_HEAVY_TABLE = 8 * 2**20
_FEW_ROWS = 16


def _noise(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    random = np.random.default_rng(shape)
    return np.asarray(
        random.integers(0, 2, shape) if dtype.kind in "biu" else random.normal(size=shape).round(1), dtype
    )


_FILLERS: tuple[Filler, ...] = (np.zeros, np.ones, _noise)


def _store(tensor: onnx.TensorProto, array: Array) -> None:
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def blank_weights(reduction: Reduction) -> None:
    def edit(filler: Filler, reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
        model = deepcopy(reproducer.model)
        graph = Graph(model)
        attributes, tensors = learnt_attributes(graph), graph.tensors | sparse_values(graph)
        for name in names:
            if (held := attributes.get(name)) and held.floats:
                held.floats[:] = filler((len(held.floats),), np.dtype(np.float32)).tolist()
                continue
            tensor = held.t if held else tensors[name]
            _store(tensor, filler(tuple(tensor.dims), np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type))))
        return dataclasses.replace(reproducer, model=model, blanked=reproducer.blanked.union(names))

    if reduction.best.size <= _MOST_BYTES:
        _blank(reduction, lambda: list(reduction.best.original_weights), edit)


def blank_inputs(reduction: Reduction) -> None:
    def edit(filler: Filler, reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
        blank = reproducer.with_feeds(lambda feed: feed | {n: filler(feed[n].shape, feed[n].dtype) for n in names})
        return dataclasses.replace(blank, private_inputs=reproducer.private_inputs.difference(names))

    def numeric() -> list[str]:
        feeds = [feed for feed in (reduction.best.failing, reduction.best.passing) if feed]
        names = sorted(reduction.best.private_inputs)
        return [
            name for name in names if all(isinstance(f[name], np.ndarray) and f[name].dtype != object for f in feeds)
        ]

    _blank(reduction, numeric, edit)


def _blank(
    reduction: Reduction, left: Callable[[], list[str]], edit: Callable[[Filler, Reproducer, Sequence[str]], Reproducer]
) -> None:
    if left() and not any(reduction.accept(edit(filler, reduction.best, left())) for filler in _FILLERS):
        for filler in reversed(_FILLERS):
            reduction.accept_most(left(), functools.partial(edit, filler))


def shorten_tables(reduction: Reduction) -> None:
    """Keep the first rows of a heavy embedding table, and fold the ids into them. No weight is read for it."""
    best = reduction.best
    model, ids = deepcopy(best.model), set()
    for tensor in filter(is_external, model.graph.initializer):
        readers = best.graph.consumers.get(tensor.name, ())
        is_table = all((node.op_type, place, attribute(node, "axis", 0)) == ("Gather", 0, 0) for node, place in readers)
        if is_table and byte_size(tensor) > _HEAVY_TABLE and tensor.dims[0] > _FEW_ROWS:
            sources = best.graph.ancestors(node.input[1] for node, _ in readers)
            fed = [(name, feed[name]) for feed in (best.failing, best.passing or {}) for name in sources & feed.keys()]
            ids |= {name for name, value in fed if isinstance(value, np.ndarray) and value.dtype.kind in "iu"}
            set_extent(tensor, extent_of(tensor)._replace(length=byte_size(tensor) // tensor.dims[0] * _FEW_ROWS))
            tensor.dims[0] = _FEW_ROWS
            surgery.refill(model.graph.value_info, [v for v in model.graph.value_info if v.name != tensor.name])
    folded = best.with_feeds(lambda feed: feed | {name: np.asarray(feed[name] % _FEW_ROWS) for name in ids})
    if ids and reduction.node not in {node.name for node in best.graph.nodes.values() if node.op_type == "Gather"}:
        reduction.accept(dataclasses.replace(folded, model=model))


def shrink_fixed_sizes(reduction: Reduction) -> None:
    """Make a width such as 384 into 1 or 2, wherever it stands."""
    sizes = _fixed_sizes(reduction.best) if reduction.symptom.kind != "interface" else []
    if not sizes or reduction.best.size > _MOST_BYTES:
        return
    with contextlib.suppress(ValueError):  # a damaged weight, which may be the very fault
        if not reduction.accept(_shrunk(reduction, dict.fromkeys(sizes, 1))) and not reduction.is_quick:
            for size in sizes:
                any(reduction.accept(_shrunk(reduction, {size: small})) for small in (1, 2) if small < size)


def _width_axes(graph: Graph, name: str) -> range:
    """A kernel's extent is no width, and neither is the length of a list of sizes."""
    tensor = graph.tensors[name]
    readers = [node.op_type for node, _ in graph.consumers.get(name, ())]
    if tensor.data_type == onnx.TensorProto.INT64 and math.prod(tensor.dims) <= SMALL_CONSTANT:
        return range(0)
    if not {"Resize", "Upsample"}.isdisjoint(readers):
        return range(0)
    return range(min(len(tensor.dims), 2) if not _KERNEL_OPS.isdisjoint(readers) else len(tensor.dims))


def _fixed_sizes(reproducer: Reproducer) -> list[int]:
    graph = reproducer.graph
    sizes = {tensor.dims[axis] for name, tensor in graph.tensors.items() for axis in _width_axes(graph, name)}
    sizes |= {dim.dim_value for value in reproducer.model.graph.input for dim in value.type.tensor_type.shape.dim}
    return sorted((size for size in sizes if size > 2), reverse=True)


def _shrunk(reduction: Reduction, sizes: Mapping[int, int]) -> Reproducer:
    best = reduction.best
    model = deepcopy(best.model)
    graph, variant = Graph(model), reduction.variant(best)
    gated: dict[str, int] = {}
    for node in graph.nodes.values():
        for held in node.attribute:
            if held.name in ("hidden_size", "group"):
                held.i = sizes.get(held.i, held.i)
        if node.op_type in _GATES and (hidden := attribute(node, "hidden_size")):
            gated |= {
                name: hidden * _GATES[node.op_type] * times
                for name, times in zip(node.input[1:], (1, 1, 2), strict=False)
            }
    for name, tensor in graph.tensors.items():
        axes = _width_axes(graph, name)
        shape = [sizes.get(size, size) if axis in axes else size for axis, size in enumerate(tensor.dims)]
        if name in gated and len(shape) > 1:
            shape[1] = gated[name]
        if shape != list(tensor.dims):
            _store(tensor, variant.weight(name)[tuple(map(slice, shape))])
        elif not axes and _lists_sizes(graph, name) and (listed := graph.constant(name)) is not None:
            _store(tensor, np.array([sizes.get(size, size) for size in listed.tolist()], listed.dtype).reshape(shape))
    crops: dict[str, tuple[slice, ...]] = {}
    for inner in graphs_in(model.graph):
        for value in (*inner.input, *inner.value_info, *inner.output):
            dims = value.type.tensor_type.shape.dim
            crops[value.name] = tuple(slice(sizes.get(dim.dim_value)) for dim in dims)
            for dim in dims:
                if dim.dim_value in sizes:
                    dim.dim_value = sizes[dim.dim_value]

    def cropped(feed: Feed) -> Feed:
        return feed | {name: feed[name][crops[name]] for name, shape in shapes_of(feed).items() if shape}

    return dataclasses.replace(best.with_feeds(cropped), model=model)


def _lists_sizes(graph: Graph, name: str) -> bool:
    readers = graph.consumers.get(name, ())
    is_whole = graph.tensors[name].data_type == onnx.TensorProto.INT64
    return is_whole and any(_SIZE_INPUTS.get(node.op_type, -1) in (None, place) for node, place in readers)


def generate_large_weights(reduction: Reduction) -> None:
    """A weight that would not shrink is made at load time, from its shape alone."""

    def edit(reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
        model = deepcopy(reproducer.model)
        graph = model.graph
        for tensor in [tensor for tensor in graph.initializer if tensor.name in names]:
            name, shape = tensor.name, f"{tensor.name}/shape"
            zero = numpy_helper.from_array(np.zeros(1, helper.tensor_dtype_to_np_dtype(tensor.data_type)))
            graph.node.insert(0, helper.make_node("ConstantOfShape", [shape], [name], f"{name}/blank", value=zero))
            tensor.CopyFrom(numpy_helper.from_array(np.array(tensor.dims, np.int64), shape))
        surgery.refill(graph.input, [value for value in graph.input if value.name not in names])
        return reproducer.with_model(model)

    model = reduction.best.model
    if any(
        opset.version >= _FIRST_WITH_CONSTANT_OF_SHAPE
        for opset in model.opset_import
        if opset.domain in ("", "ai.onnx")
    ):
        reduction.accept_most([t.name for t in model.graph.initializer if byte_size(t) > 2 * BYTES_PER_NODE], edit)
