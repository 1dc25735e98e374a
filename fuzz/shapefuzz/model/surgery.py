"""Edits of a model whose names are unique. A function that returns a model leaves the one that it was given alone."""

import functools
from collections.abc import Container, Iterable, Mapping, MutableSequence, Sequence
from copy import deepcopy
from types import MappingProxyType
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hypothesis_onnx.model.graph import Array, attribute, graphs_in, reads, subgraphs

# A Loop and its body both take a count and a condition before their states.
_FIRST_LOOP_STATE = 2


def refill(field: MutableSequence[Any], items: Iterable[Any]) -> None:
    """Replace what a repeated field holds. The new items may come from the field itself."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def _keep_only(field: MutableSequence[Any], items: Sequence[Any]) -> None:
    """Like `refill` with some of the field's own items. It copies nothing if they are all of them."""
    if len(items) < len(field):
        refill(field, items)


def store(tensor: onnx.TensorProto, array: Array) -> None:
    """Give a tensor other contents, in place."""
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def forget_shapes(graph: onnx.GraphProto, names: Container[str]) -> None:
    """Drop the stored shapes of these values, in place."""
    _keep_only(graph.value_info, [value for value in graph.value_info if value.name not in names])


def node_count(model: onnx.ModelProto) -> int:
    """The nodes of all graphs. A Constant does not count, since it might as well be an initializer."""
    return sum(node.op_type != "Constant" for graph in graphs_in(model.graph) for node in graph.node)


def input_for(name: str, array: Array, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    """Declare an input of this array's type."""
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """Return the part of a model that computes these values, with them as its outputs."""
    cut = deepcopy(model)
    declared = {value.name: value for value in (*model.graph.value_info, *model.graph.output)}
    del cut.graph.output[:]
    for name in dict.fromkeys(names):
        if name in declared:
            cut.graph.output.append(declared[name])
        else:
            cut.graph.output.add(name=name)
    prune(cut)
    return cut


def with_inputs(
    model: onnx.ModelProto,
    inputs: Iterable[onnx.ValueInfoProto],
    constants: Mapping[str, Array] = MappingProxyType({}),
) -> onnx.ModelProto:
    """Return the model with some values of its main graph fed or constant, and without what only they needed."""
    cut = deepcopy(model)
    cut.graph.input.extend(inputs)
    cut.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    given = {value.name for value in cut.graph.input}.union(constants)
    for node in cut.graph.node:
        if not given.isdisjoint(node.output):
            node.output[:] = [f"{name}/unused" if name in given else name for name in node.output]
    prune(cut)
    return cut


def prune(model: onnx.ModelProto) -> None:
    """Drop whatever no output needs, in place."""
    needed = _prune_graph(model.graph)
    _keep_only(model.graph.input, [value for value in model.graph.input if value.name in needed])


def _prune_graph(graph: onnx.GraphProto) -> set[str]:
    """Drop what a graph's outputs do not need, in place. Return the values that it still reads, outer ones too."""
    needed = {value.name for value in graph.output}
    made: set[str] = set()
    live = []
    for node in reversed(graph.node):
        results = node.output[:]
        if needed.isdisjoint(results):
            continue
        live.append(node)
        made.update(results)
        needed.update(filter(None, node.input[:]))
        if node.attribute:
            for _, inner in subgraphs(node):
                needed |= _prune_graph(inner)
    _keep_only(graph.node, live[::-1])
    _keep_only(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in needed])
    _keep_only(graph.sparse_initializer, [held for held in graph.sparse_initializer if held.values.name in needed])
    _keep_only(graph.value_info, [value for value in graph.value_info if value.name in made])
    return needed


def prefix(model: onnx.ModelProto, count: int) -> onnx.ModelProto:
    """Return the first nodes of the main graph. Each result that none of them reads is an output, so all still run."""
    return with_nodes(model, model.graph.node[:count])


def up_to(model: onnx.ModelProto, last: str) -> onnx.ModelProto:
    """Return the prefix that ends with this node of the main graph."""
    names = [node.name for node in model.graph.node]
    return prefix(model, names.index(last) + 1)


def with_nodes(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> onnx.ModelProto:
    """Return the part of a model in which these nodes of its main graph run, with what they need."""
    used = {name for node in nodes for name in reads(node)}
    last_nodes = [node for node in nodes if node.op_type != "Constant" and used.isdisjoint(node.output)]
    return with_outputs(model, [name for node in last_nodes for name in node.output if name])


def rename_values(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Rename values wherever they are made or read, in place."""
    for inner in graphs_in(graph):
        for node in inner.node:
            for field in (node.input, node.output):
                for index, name in enumerate(field):
                    if name in names:
                        field[index] = names[name]
        for value in (*inner.output, *inner.value_info):
            value.name = names.get(value.name, value.name)


def inline_branches(model: onnx.ModelProto, taken: Mapping[str, str], end_at: str | None = None) -> onnx.ModelProto:
    """Replace If nodes of the main graph by one branch each, which is given by its attribute's name.

    With `end_at`, the results of that node become the outputs.
    """
    inlined = deepcopy(model)
    graph = inlined.graph
    nodes = []
    for node in graph.node:
        if node.name not in taken:
            nodes.append(node)
            continue
        branch = attribute(node, taken[node.name])
        _give_results_their_outer_names(branch, node)
        nodes += branch.node
        graph.initializer.extend(branch.initializer)
        graph.value_info.extend(branch.value_info)
    refill(graph.node, nodes)
    if end_at:
        return with_outputs(inlined, [name for node in nodes if node.name == end_at for name in node.output if name])
    prune(inlined)
    return inlined


def _give_results_their_outer_names(branch: onnx.GraphProto, holder: onnx.NodeProto) -> None:
    """Rename a branch's results to the outputs of its If, in place, so that later nodes can read them directly.

    A value can have only one name. So one that the branch returns twice, or does not make itself, gets an Identity.
    """
    made = {name for node in branch.node for name in node.output}
    names: dict[str, str] = {}
    for inner, outer in zip(branch.output, holder.output, strict=False):
        if not outer:
            continue
        if inner.name in made and inner.name not in names:
            names[inner.name] = outer
        else:
            branch.node.append(helper.make_node("Identity", [inner.name], [outer], f"{holder.name}/{outer}"))
    forget_shapes(branch, names)
    rename_values(branch, names)


def lift_body(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """Return the model up to a Loop or a Scan of its main graph, followed by the first turn of the body."""
    lifted = deepcopy(model)
    graph = lifted.graph
    place = [node.name for node in graph.node].index(name)
    holder = graph.node[place]
    body = attribute(holder, "body")
    opening: list[onnx.NodeProto] = []
    if holder.op_type == "Loop":
        _start_loop(graph, holder, body)
    else:
        opening = _start_scan(graph, holder, body)
    refill(graph.node, [*graph.node[:place], *opening, *body.node])
    graph.initializer.extend(body.initializer)
    graph.value_info.extend(body.value_info)
    made = {value for node in body.node for value in node.output}
    return with_outputs(lifted, [value.name for value in body.output if value.name in made])


def _start_loop(graph: onnx.GraphProto, loop: onnx.NodeProto, body: onnx.GraphProto) -> None:
    """Give a Loop's body the inputs of its first turn, in place, so that its nodes can stand in `graph`.

    The turn's number and the condition become the constants 0 and true. Each state is read from the value that the
    Loop starts it with.
    """
    names = [value.name for value in body.input]
    number_and_condition, states = names[:_FIRST_LOOP_STATE], names[_FIRST_LOOP_STATE:]
    first_turn, goes_on = np.array(0, np.int64), np.array(True)
    # Neither zip is strict, since a wrong number of inputs may be the very fault that is being reduced.
    for name, value in zip(number_and_condition, (first_turn, goes_on), strict=False):
        graph.initializer.append(numpy_helper.from_array(value, name))
    rename_values(body, dict(zip(states, loop.input[_FIRST_LOOP_STATE:], strict=False)))


def _start_scan(graph: onnx.GraphProto, scan: onnx.NodeProto, body: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Make a Scan's body read the initial states, and return the nodes that take the first item of each sequence.

    With those in front, the body's nodes can run in the main graph as the Scan's first turn.
    """
    names = [value.name for value in body.input]
    # A Scan and its body both take the states first, and then the sequences or one item of each.
    state_count = len(names) - attribute(scan, "num_scan_inputs", 0)
    rename_values(body, dict(zip(names[:state_count], scan.input[:state_count], strict=False)))
    first = f"{scan.name}/first"
    graph.initializer.append(numpy_helper.from_array(np.array(0, np.int64), first))
    axes = attribute(scan, "scan_input_axes", [0] * len(names))
    return [
        helper.make_node("Gather", [sequence, first], [item], f"{scan.name}/{item}", axis=axis)
        for sequence, item, axis in zip(scan.input[state_count:], names[state_count:], axes, strict=False)
    ]


@functools.cache
def element_type(dtype: str) -> int:
    """The TensorProto type of a NumPy or ml_dtypes name."""
    types = {np.dtype(helper.tensor_dtype_to_np_dtype(kind)).name: kind for kind in helper.get_all_tensor_dtypes()}
    return int(types["object" if dtype == "string" else dtype])
