"""Puts a model in the form that analysis needs: sorted, free of functions, and with every name used once."""

import graphlib
import re
from collections import ChainMap
from collections.abc import Iterator, MutableMapping

import onnx
import onnx.inliner

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.graph import bodies_in, graphs_in, reads, subgraphs

# The inliner numbers each call, and the user's file knows no such name.
_CALL_NUMBER = re.compile(r"(.*)__\d+(?:_\d+)?", re.DOTALL)
# How many nodes of a cycle an error names.
_MOST_NODES_SHOWN = 6
_FUNCTION_MARK = "hypothesis_onnx.function"


def normalise(model: onnx.ModelProto, title: str) -> dict[str, str]:
    """Inline a model's functions, sort its nodes and make its names unique, all in place.

    Returns the user's name for each node whose name had to be made unique.
    """
    _require_text_names(model, title)
    if model.functions:
        _inline_functions(model, title)
    _sort(model.graph, title)
    renamer = _Renamer(model)
    renamer.rename(model.graph, {})
    return renamer.user_names


def mark_function_nodes(model: onnx.ModelProto) -> None:
    """Note on each node of a local function which function that is. The note survives `normalise`."""
    for function in model.functions:
        for node in _nodes_of(function):
            node.metadata_props.add(key=_FUNCTION_MARK, value=function.name)


def take_function_marks(model: onnx.ModelProto) -> dict[str, str]:
    """Remove the notes of `mark_function_nodes`, and return the function of each node that was inlined."""
    functions = {}
    for node in _nodes_in(model.graph):
        if name := _take_mark(node):
            functions[node.name] = name
    for function in model.functions:
        for node in _nodes_of(function):
            _take_mark(node)
    return functions


def _take_mark(node: onnx.NodeProto) -> str | None:
    notes = node.metadata_props
    return str(notes.pop().value) if notes and notes[-1].key == _FUNCTION_MARK else None


def _nodes_of(function: onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Yield the nodes of a function and of its subgraphs, at any depth."""
    for node in function.node:
        yield node
        for _, subgraph in subgraphs(node):
            yield from _nodes_in(subgraph)


def _require_text_names(model: onnx.ModelProto, title: str) -> None:
    """Raise InputError for a name that is not UTF-8, for which protobuf hands back bytes."""
    for graph in graphs_in(model.graph):
        names: list[object] = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
        for value in (*graph.input, *graph.output):
            names += [dim.dim_param for dim in value.type.tensor_type.shape.dim]
        for node in graph.node:
            names += [node.name, node.op_type, *node.input, *node.output]
        for name in names:
            if not isinstance(name, str):
                raise InputError(f"{title} is damaged: the name {name!r} is not UTF-8. Export it again.")


def _default_name(node: onnx.NodeProto) -> str:
    first_output = next((name for name in node.output if name), "")
    return f"{node.op_type}_{first_output}"


def _nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Yield the nodes of a graph and of its subgraphs, at any depth."""
    for inner in graphs_in(graph):
        yield from inner.node


def _inline_functions(model: onnx.ModelProto, title: str) -> None:
    """Replace each call by its function's nodes. Where that cannot be done, the calls stay, and are blamed whole."""
    _refuse_recursion(model, title)
    if not _spell_out_defaults(model):
        return
    function_nodes = [node for function in model.functions for node in _nodes_of(function)]
    for node in function_nodes:
        node.name = node.name or _default_name(node)
    names_in_functions = {node.name for node in function_nodes}
    names_outside = {node.name for node in _nodes_in(model.graph)}
    try:
        model.CopyFrom(onnx.inliner.inline_local_functions(model))
    except (RuntimeError, ValueError, onnx.checker.ValidationError):
        return
    for node in _nodes_in(model.graph):
        if node.name not in names_outside:
            node.name = _without_call_numbers(node.name, names_in_functions)


def _refuse_recursion(model: onnx.ModelProto, title: str) -> None:
    """Raise InputError if a function calls itself, directly or through others, since it cannot be inlined."""
    calls = {}
    for function in model.functions:
        calls[function.domain, function.name] = {(node.domain, node.op_type) for node in function.node}
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        _, name = error.args[1][0]
        raise InputError(f"{title}: its function {name!r} calls itself. Export it again.") from None


def _without_call_numbers(name: str, written: set[str]) -> str:
    """Strip what the inliner appended, once for each level of calls, until the name is one that the file has."""
    while name not in written and (numbered := _CALL_NUMBER.fullmatch(name)):
        name = numbered[1]
    return name


def _spell_out_defaults(model: onnx.ModelProto) -> bool:
    """Give each call its function's default attributes, which the inliner drops. Return False if one is still lost.

    That happens where a function passes on an attribute that its own caller left out: the inner default then holds.
    """
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    left_out: set[str] = set()
    passed_on: set[str] = set()
    for body in bodies_in(model):
        for node in body.node:
            function = functions.get((node.domain, node.op_type, node.overload))
            if function is None:
                continue
            # For each attribute of the call, the caller's own attribute that it refers to, or "".
            references = {attribute.name: attribute.ref_attr_name for attribute in node.attribute}
            left_out.update(name for name in function.attribute if name not in references)
            for default in function.attribute_proto:
                if default.name in references:
                    passed_on.add(references[default.name])
                else:
                    node.attribute.append(default)
    return left_out.isdisjoint(passed_on)


def _sort(graph: onnx.GraphProto, title: str) -> None:
    """Put each node after those whose outputs it reads, here and in the subgraphs. A valid order is kept."""
    nodes = list(graph.node)
    made_at = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {}
    for index, node in enumerate(nodes):
        needs[index] = sorted({made_at[name] for name in _outer_values_read(node) if name in made_at})
        for _, subgraph in subgraphs(node):
            _sort(subgraph, title)
    if all(max(needed, default=-1) < index for index, needed in needs.items()):
        return
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        _require_distinct_names(graph, title)
        cycle = [nodes[index] for index in error.args[1][:_MOST_NODES_SHOWN]]
        shown = " -> ".join(repr(node.name or _default_name(node)) for node in cycle)
        raise InputError(f"{title} has a cycle ({shown}), so it is no valid graph. Export it again.") from None
    ordered = onnx.GraphProto(node=[nodes[index] for index in order])
    del graph.node[:]
    graph.node.extend(ordered.node)


def _require_distinct_names(graph: onnx.GraphProto, title: str) -> None:
    """Raise InputError if two values have one name, which makes a graph seem cyclic.

    PyTorch writes such a file where the name that is given for an input or an output is one of its own.
    """
    inputs = {value.name for value in graph.input}
    outputs = {value.name for value in graph.output}
    owners = dict.fromkeys(inputs, "an input")
    for node in graph.node:
        result = f"the result of {node.op_type} {node.name or _default_name(node)!r}"
        for name in filter(None, node.output):
            if name in owners:
                which = "the input" if name in inputs else "the output" if name in outputs else "one of them"
                raise InputError(
                    f"{title} has the name {name!r} both for {owners[name]} and for {result}. "
                    f"Export it again with another name for {which}."
                )
            owners[name] = result


def _outer_values_read(node: onnx.NodeProto) -> set[str]:
    """Return a node's inputs, and the values that its subgraphs read without defining them.

    The nodes that make these must come before it.
    """
    local: set[str] = set()
    for _, subgraph in subgraphs(node):
        for inner in graphs_in(subgraph):
            local.update(_values_defined_in(inner))
    return set(node.input) | (set(reads(node)) - local)


def _values_defined_in(graph: onnx.GraphProto) -> list[str]:
    names = [value.name for value in (*graph.input, *graph.initializer)]
    for node in graph.node:
        names += [name for name in node.output if name]
    return list(dict.fromkeys(names))


class _Renamer:
    """Makes the names of nodes and values unique across all subgraphs, by adding ~2, ~3 and so on."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.user_names: dict[str, str] = {}
        # Each name that is taken, with the last number that was tried after it.
        self._nodes: dict[str, int] = {}
        # Values of the main graph keep their names; a subgraph's give way.
        self._values = dict.fromkeys(_values_defined_in(model.graph), 1)

    @staticmethod
    def _fresh(name: str, taken: dict[str, int]) -> str:
        """Return the name, with the next free number after it if it is taken, and mark the result as taken."""
        candidate = name
        while candidate in taken:
            taken[name] += 1
            candidate = f"{name}~{taken[name]}"
        taken[candidate] = 1
        return candidate

    def rename(self, graph: onnx.GraphProto, renamed: MutableMapping[str, str]) -> None:
        """Give each node of a graph a unique name, and each value that its subgraphs define one too.

        `renamed` has the new names of the values that are in scope. A node's old name is kept in `user_names`.
        """
        for node in graph.node:
            wanted = node.name or _default_name(node)
            node.name = self._fresh(wanted, self._nodes)
            if node.name != wanted:
                self.user_names[node.name] = wanted
            if renamed:
                node.input[:] = [renamed.get(name, name) for name in node.input]
                node.output[:] = [renamed.get(name, name) for name in node.output]
            for _, subgraph in subgraphs(node):
                local = {name: self._fresh(name, self._values) for name in _values_defined_in(subgraph)}
                self.rename(subgraph, ChainMap(local, renamed))
        if renamed:
            for value in (*graph.input, *graph.output, *graph.value_info):
                value.name = renamed.get(value.name, value.name)
            for tensor in graph.initializer:
                tensor.name = renamed.get(tensor.name, tensor.name)
