"""Edits of a model whose names are unique. Each returns a new model."""

from collections.abc import Iterable, Mapping, MutableSequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hypothesis_onnx.model.graph import attribute, graphs_in, reads, subgraphs


def refill(field: MutableSequence[Any], items: Iterable[Any]) -> None:
    """Replace what a repeated field holds; the new items may come from the field itself."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def node_count(model: onnx.ModelProto) -> int:
    return sum(node.op_type != "Constant" for graph in graphs_in(model.graph) for node in graph.node)


def with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """The part of a model that computes these values, with them as its outputs."""
    cut = deepcopy(model)
    declared = {value.name: value for value in (*model.graph.value_info, *model.graph.output)}
    refill(cut.graph.output, [declared.get(name) or onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)])
    prune(cut)
    return cut


def with_inputs(model: onnx.ModelProto, inputs: Iterable[onnx.ValueInfoProto]) -> onnx.ModelProto:
    """The model with some computed values of its main graph fed instead, and without what only they needed."""
    cut = deepcopy(model)
    cut.graph.input.extend(inputs)
    fed = {value.name for value in cut.graph.input}
    for node in cut.graph.node:
        node.output[:] = [f"{name}/unused" if name in fed else name for name in node.output]
    prune(cut)
    return cut


def prune(model: onnx.ModelProto) -> None:
    """Drop, in place, whatever no output needs."""
    needed = _prune_graph(model.graph)
    refill(model.graph.input, [value for value in model.graph.input if value.name in needed])


def _prune_graph(graph: onnx.GraphProto) -> set[str]:
    needed = {value.name for value in graph.output}
    live = []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            for _, inner in subgraphs(node):
                _prune_graph(inner)
            needed.update(reads(node))
            live.append(node)
    if len(live) < len(graph.node):
        refill(graph.node, reversed(live))
    made = {name for node in graph.node for name in node.output}
    refill(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in needed])
    refill(graph.sparse_initializer, [held for held in graph.sparse_initializer if held.values.name in needed])
    refill(graph.value_info, [value for value in graph.value_info if value.name in made])
    return needed


def prefix(model: onnx.ModelProto, count: int) -> onnx.ModelProto:
    """The first nodes of the main graph, all of which still run."""
    nodes = model.graph.node[:count]
    used = {name for node in nodes for name in reads(node)}
    ends = [node for node in nodes if node.op_type != "Constant" and used.isdisjoint(node.output)]
    return with_outputs(model, [name for node in ends for name in node.output if name])


def rename_values(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """In place, wherever they are made or read."""
    for inner in graphs_in(graph):
        for node in inner.node:
            for field in (node.input, node.output):
                for index, name in enumerate(field):
                    if name in names:
                        field[index] = names[name]
        for value in (*inner.output, *inner.value_info):
            value.name = names.get(value.name, value.name)


def inline_branches(model: onnx.ModelProto, taken: Mapping[str, str], end_at: str | None = None) -> onnx.ModelProto:
    """Replace If nodes of the main graph by one branch each, given by its attribute's name; perhaps end at a node."""
    inlined = deepcopy(model)
    graph = inlined.graph
    nodes = []
    for node in graph.node:
        if node.name not in taken:
            nodes.append(node)
            continue
        branch = attribute(node, taken[node.name])
        made = {name for child in branch.node for name in child.output}
        names: dict[str, str] = {}
        copies = []
        for inner, outer in zip(branch.output, node.output, strict=False):
            if inner.name in made and inner.name not in names and outer:
                names[inner.name] = outer
            elif outer:
                copies.append(helper.make_node("Identity", [inner.name], [outer], f"{node.name}/{outer}"))
        branch.node.extend(copies)
        refill(branch.value_info, [value for value in branch.value_info if value.name not in names])
        rename_values(branch, names)
        nodes += branch.node
        graph.initializer.extend(branch.initializer)
        graph.value_info.extend(branch.value_info)
    refill(graph.node, nodes)
    if end_at:
        return with_outputs(inlined, [name for node in nodes if node.name == end_at for name in node.output if name])
    prune(inlined)
    return inlined


def lift_body(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """The model up to a Loop or Scan of its main graph, followed by the first turn of the body."""
    lifted = deepcopy(model)
    graph = lifted.graph
    place = next(index for index, node in enumerate(graph.node) if node.name == name)
    holder = graph.node[place]
    body = attribute(holder, "body")
    inner = [value.name for value in body.input]
    nodes = list(graph.node[:place])
    if holder.op_type == "Loop":
        starts = zip(inner, (np.array(0, np.int64), np.array(True)), strict=False)
        graph.initializer.extend(numpy_helper.from_array(value, start) for start, value in starts)
        carried = dict(zip(inner[2:], holder.input[2:], strict=False))
    else:
        states = len(inner) - attribute(holder, "num_scan_inputs", 0)
        carried = dict(zip(inner[:states], holder.input, strict=False))
        graph.initializer.append(numpy_helper.from_array(np.array(0, np.int64), first := f"{name}/first"))
        axes = attribute(holder, "scan_input_axes", [0] * len(inner))
        for whole, item, axis in zip(holder.input[states:], inner[states:], axes, strict=False):
            nodes.append(helper.make_node("Gather", [whole, first], [item], f"{name}/{item}", axis=axis))
    rename_values(body, carried)
    refill(graph.node, [*nodes, *body.node])
    graph.initializer.extend(body.initializer)
    graph.value_info.extend(body.value_info)
    made = {value for node in body.node for value in node.output}
    return with_outputs(lifted, [value.name for value in body.output if value.name in made])


def element_type(dtype: str) -> int:
    """The TensorProto type of a NumPy or ml_dtypes name."""
    types = {np.dtype(helper.tensor_dtype_to_np_dtype(kind)).name: kind for kind in helper.get_all_tensor_dtypes()}
    return int(types["object" if dtype == "string" else dtype])
