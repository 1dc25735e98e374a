"""Puts a model in the form that analysis needs: sorted, free of functions, and with every name used once."""

import graphlib
import re
from collections import ChainMap
from collections.abc import MutableMapping

import onnx
import onnx.inliner

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.graph import bodies_in, graphs_in, reads, subgraphs

# The inliner numbers each call, and the user's file knows no such name.
_CALL_NUMBER = re.compile(r"(.*)__\d+(?:_\d+)?", re.DOTALL)


def normalise(model: onnx.ModelProto, title: str) -> dict[str, str]:
    """Change the model in place. Returns the user's name for each node whose name had to be made unique."""
    _require_text_names(model, title)
    if model.functions:
        _inline_functions(model, title)
    _sort(model.graph, title)
    renamer = _Renamer(model)
    renamer.rename(model.graph, {})
    return renamer.user_names


def _require_text_names(model: onnx.ModelProto, title: str) -> None:
    # Protobuf hands back bytes for a string field that is not UTF-8.
    for graph in graphs_in(model.graph):
        names: list[object] = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
        for value in (*graph.input, *graph.output):
            names += [dim.dim_param for dim in value.type.tensor_type.shape.dim]
        for node in graph.node:
            names += [node.name, node.op_type, *node.input, *node.output]
        if damaged := [name for name in names if not isinstance(name, str)]:
            raise InputError(f"{title} is damaged: the name {damaged[0]!r} is not UTF-8. Export it again.")


def _default_name(node: onnx.NodeProto) -> str:
    return f"{node.op_type}_{next(filter(None, node.output), '')}"


def _inline_functions(model: onnx.ModelProto, title: str) -> None:
    calls = {
        (function.domain, function.name): {(node.domain, node.op_type) for node in function.node}
        for function in model.functions
    }
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        raise InputError(f"{title}: its function {error.args[1][0][1]!r} calls itself. Export it again.") from None
    if not _spell_out_defaults(model):
        return  # the calls stay whole, and are blamed whole
    inner = [node for function in model.functions for node in function.node]
    inner += [
        child for node in inner for _, held in subgraphs(node) for graph in graphs_in(held) for child in graph.node
    ]
    for node in inner:
        node.name = node.name or _default_name(node)
    written = {node.name for node in inner}
    outer = {node.name for graph in graphs_in(model.graph) for node in graph.node}
    try:
        model.CopyFrom(onnx.inliner.inline_local_functions(model))
    except (RuntimeError, ValueError, onnx.checker.ValidationError):
        return
    for node in (node for graph in graphs_in(model.graph) for node in graph.node if node.name not in outer):
        name = node.name
        while name not in written and (numbered := _CALL_NUMBER.fullmatch(name)):
            name = numbered[1]
        node.name = name


def _spell_out_defaults(model: onnx.ModelProto) -> bool:
    """Give each call its function's default attributes, which the inliner drops. False if some would still be lost."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    left_out: set[str] = set()
    passed_on: set[str | None] = set()
    for node in (node for body in bodies_in(model) for node in body.node):
        if function := functions.get((node.domain, node.op_type, node.overload)):
            given = {held.name: held.ref_attr_name for held in node.attribute}
            node.attribute.extend(default for default in function.attribute_proto if default.name not in given)
            left_out.update(name for name in function.attribute if name not in given)
            passed_on.update(given.get(default.name) for default in function.attribute_proto)
    # Where a function passes on an attribute that its own caller left out, the inner default holds.
    return not left_out & passed_on


def _sort(graph: onnx.GraphProto, title: str) -> None:
    nodes = list(graph.node)
    made_at = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {}
    for index, node in enumerate(nodes):
        inner = [nested for _, held in subgraphs(node) for nested in graphs_in(held)]
        local = {name for nested in inner for child in nested.node for name in child.output}
        local |= {value.name for nested in inner for value in (*nested.input, *nested.initializer)}
        used = {*node.input, *(name for name in reads(node) if name not in local)}
        needs[index] = sorted({made_at[name] for name in used if name in made_at})
        for _, held in subgraphs(node):
            _sort(held, title)
    if all(needed < index for index, earlier in needs.items() for needed in earlier):
        return
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        ring = " -> ".join(repr(nodes[index].name or _default_name(nodes[index])) for index in error.args[1][:6])
        raise InputError(f"{title} has a cycle ({ring}), so it is no valid graph. Export it again.") from None
    ordered = onnx.GraphProto(node=[nodes[index] for index in order])
    del graph.node[:]
    graph.node.extend(ordered.node)


class _Renamer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.user_names: dict[str, str] = {}
        self._nodes: dict[str, int] = {}
        graph = model.graph
        # Values of the main graph keep their names; a subgraph's give way.
        outer = [value.name for value in (*graph.input, *graph.initializer)]
        self._values = dict.fromkeys([*outer, *(name for node in graph.node for name in node.output)], 1)

    @staticmethod
    def _fresh(name: str, taken: dict[str, int]) -> str:
        candidate = name
        while candidate in taken:
            taken[name] += 1
            candidate = f"{name}~{taken[name]}"
        taken[candidate] = 1
        return candidate

    def rename(self, graph: onnx.GraphProto, renamed: MutableMapping[str, str]) -> None:
        for node in graph.node:
            wanted = node.name or _default_name(node)
            node.name = self._fresh(wanted, self._nodes)
            if node.name != wanted:
                self.user_names[node.name] = wanted
            if renamed:
                node.input[:] = [renamed.get(name, name) for name in node.input]
                node.output[:] = [renamed.get(name, name) for name in node.output]
            for _, inner in subgraphs(node):
                defined = [value.name for value in (*inner.input, *inner.initializer)]
                defined += [name for child in inner.node for name in child.output if name]
                local = {name: self._fresh(name, self._values) for name in dict.fromkeys(defined)}
                self.rename(inner, ChainMap(local, renamed))
        if renamed:
            for value in (*graph.input, *graph.output, *graph.value_info):
                value.name = renamed.get(value.name, value.name)
            for tensor in graph.initializer:
                tensor.name = renamed.get(tensor.name, tensor.name)
