"""Makes a model load whose Reshape has two -1s in its target.

Such a target comes from a script that freed the batch by overwriting the first number with -1. So the first -1 is
set back to 1, and the ordinary repair then frees the batch.
"""

from collections.abc import Mapping
from copy import deepcopy

import numpy as np
import onnx

from hypothesis_onnx.analysis import analyse
from hypothesis_onnx.model.graph import Graph, graphs_in
from hypothesis_onnx.shapes.conditions import FALSE
from shapefuzz.core.repairs import Doubt, Edit, Note
from shapefuzz.model.building import NodeBuilder
from shapefuzz.model.variant import Variant

# Ruling out one other size costs one analysis. A node whose sizes were not all tried stays in doubt.
_MOST_ANALYSES = 48

# The target of each Reshape, by the node's name.
Targets = Mapping[str, list[int]]


def with_one_wildcard(variant: Variant) -> tuple[Variant, list[Note]]:
    """Return the model with the first of any two -1s set to 1, and the notes on that."""
    old_targets = _targets_with_two_wildcards(variant.graph)
    if not old_targets:
        return variant, []
    new_targets = {name: _with_first_wildcard_as(1, target) for name, target in old_targets.items()}
    edited = variant.edited(_with_targets(variant.model, new_targets))
    notes = [Note(Edit.NUMBERS, name, (str(old_targets[name]), str(new_targets[name]))) for name in old_targets]
    for name in _nodes_that_allow_another_size(edited, old_targets):
        notes.append(Note(Doubt.WILDCARDS, name, (str(old_targets[name]),)))
    return edited, notes


def _targets_with_two_wildcards(graph: Graph) -> Targets:
    """Return, by node, each constant target of a Reshape that holds -1 twice, which ONNX does not allow."""
    targets = {}
    for node in graph.nodes.values():
        if node.op_type == "Reshape" and len(node.input) > 1:
            target = graph.constant(node.input[1])
            if target is not None and np.count_nonzero(target == -1) == 2:
                targets[node.name] = target.tolist()
    return targets


def _with_first_wildcard_as(size: int, target: list[int]) -> list[int]:
    new = list(target)
    new[target.index(-1)] = size
    return new


def _nodes_that_allow_another_size(edited: Variant, old_targets: Targets) -> list[str]:
    """Return the nodes whose first -1 could also be a size above 1, as far as the later nodes' guards show.

    For these the 1 that the repair wrote is only a guess, and is reported as a doubt.
    """
    batch_of_one = {axis: 1 for port in edited.inputs for axis, _ in port.dynamic_axes() if axis.position == 0}
    tensors = analyse(edited.graph, edited.inputs, batch_of_one).paths[0].tensors
    analyses_left = _MOST_ANALYSES

    def may_run(name: str, size: int) -> bool:
        """Whether the graph could run with this size for the node's first -1. Once the analyses are spent, it may."""
        nonlocal analyses_left
        if analyses_left == 0:
            return True
        analyses_left -= 1
        model = _with_targets(edited.model, {name: _with_first_wildcard_as(size, old_targets[name])})
        return analyse(Graph(model), edited.inputs, batch_of_one).formula != FALSE

    open_nodes = []
    for name, target in old_targets.items():
        result = tensors.get(edited.graph.nodes[name].output[0])
        second_wildcard = _with_first_wildcard_as(1, target).index(-1)
        # The two -1s share this size between them, so the first could be any of its divisors.
        shared = result.shape[second_wildcard] if result and result.shape else None
        if not isinstance(shared, int):
            open_nodes.append(name)
            continue
        divisors = (size for size in range(2, shared + 1) if shared % size == 0)
        if any(may_run(name, size) for size in divisors):
            open_nodes.append(name)
    return open_nodes


def _with_targets(original: onnx.ModelProto, targets: Targets) -> onnx.ModelProto:
    """Return a copy of the model in which each of these Reshapes has a new constant target."""
    model = deepcopy(original)
    builder = NodeBuilder(model)
    for graph in graphs_in(model.graph):
        for node in graph.node:
            if node.name in targets:
                builder.prefix = f"{node.name}/wildcard/"
                node.input[1] = builder.constant(np.array(targets[node.name], np.int64))
    return model
