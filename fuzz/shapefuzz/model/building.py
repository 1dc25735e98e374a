"""Adds nodes and constants to a model, under names that it does not use yet."""

from collections import Counter
from collections.abc import MutableSequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from hypothesis_onnx.model.graph import Array, graphs_in


class NodeBuilder:
    """Builds onto one model. Each new name starts with `prefix`, which may be changed between calls."""

    def __init__(self, model: onnx.ModelProto, prefix: str = "") -> None:
        self.prefix = prefix
        self._model = model
        self._taken = _names_in(model)
        self._uses: Counter[str] = Counter()

    def add(self, nodes: MutableSequence[onnx.NodeProto], op: str, *inputs: str, **attributes: Any) -> str:
        """Append a node with one output to a list, or to a graph's `node`. Returns the name of that output."""
        name = self.fresh_name(op)
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, array: Array) -> str:
        """Add an initializer to the main graph, where subgraphs can read it too. Returns its name."""
        name = self.fresh_name("numbers")
        self._model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def fresh_name(self, word: str) -> str:
        """Return the prefix and the word, with a number after them if that name is taken."""
        stem = name = self.prefix + word
        while name in self._taken:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._taken.add(name)
        return name


def _names_in(model: onnx.ModelProto) -> set[str]:
    """Return the names of all nodes and values, those in subgraphs too, so that a new name can avoid them."""
    names: set[str] = set()
    for graph in graphs_in(model.graph):
        names.update(value.name for value in graph.input)
        names.update(tensor.name for tensor in graph.initializer)
        names.update(tensor.values.name for tensor in graph.sparse_initializer)
        for node in graph.node:
            names.update((node.name, *node.output))
    return names
