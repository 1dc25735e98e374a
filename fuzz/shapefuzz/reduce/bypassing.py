"""Passes that skip nodes: whoever read a node's result reads one of its operands instead."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.model.graph import SHAPE_READERS, graphs_in
from shapefuzz.model import surgery
from shapefuzz.reduce.reduction import FEW_NODES, Reduction, Traces
from shapefuzz.reduce.reproducer import Reproducer

# A node is skipped by way of one of its first operands, if at all.
_MOST_OPERANDS_TRIED = 2


class Bypass(NamedTuple):
    node: str
    # The position of the operand that takes the place of its first result.
    operand: int


def bypass_idle_nodes(reduction: Reduction) -> None:
    """Skip the nodes whose result has the shape and the type of an operand, unless they compute a size or an index."""
    idle = [bypass for bypass in _of_same_shape(reduction) if not _changes_a_count(reduction, bypass)]
    reduction.accept_most("bypass", idle, bypassed)


def bypass_arithmetic(reduction: Reduction) -> None:
    """Skip the nodes that keep an operand's shape but compute a size or an index from it.

    Most of them are needed, so this pass comes after the quicker ones have made the graph small.
    """
    counting = [bypass for bypass in _of_same_shape(reduction) if _changes_a_count(reduction, bypass)]
    reduction.accept_most("bypass", counting, bypassed)


def _of_same_shape(reduction: Reduction) -> list[Bypass]:
    """Return a bypass for each unprotected node whose result has the shape and type of an operand that inputs affect.

    The latest come first, since skipping a node can drop all that feeds its other operands.
    """
    traces, fed = reduction.traces(), reduction.variant.fed_values
    bypasses = []
    for node in reversed(reduction.best.model.graph.node):
        if node.name in reduction.protected:
            continue
        for position, operand in enumerate(node.input):
            if operand in fed and _are_alike(traces, operand, node.output[0]):
                bypasses.append(Bypass(node.name, position))
                break
    return bypasses


def _are_alike(traces: Traces, first: str, second: str) -> bool:
    """Whether two values have the same shape and type under both feeds, so that one can stand in for the other."""
    for trace in traces:
        if first not in trace or second not in trace:
            return False
        if trace[first].shape != trace[second].shape or trace[first].dtype != trace[second].dtype:
            return False
    return True


def _changes_a_count(reduction: Reduction, bypass: Bypass) -> bool:
    """Whether a node's result is a size or holds no floats, and is not known to equal its operand.

    Skipping such a node mostly breaks a later one.
    """
    node = reduction.best.graph.nodes[bypass.node]
    operand, result = node.input[bypass.operand], node.output[0]
    for trace in reduction.traces():
        is_count = result not in reduction.variant.data_values or not trace[result].is_float
        is_unchanged = trace[result].data is not None and np.array_equal(trace[result].data, trace[operand].data)
        if is_count and not is_unchanged:
            return True
    return False


def bypass_any_node(reduction: Reduction) -> None:
    """In a small graph, try to skip each node, inside subgraphs too."""
    if reduction.best.nodes > FEW_NODES:
        return
    for name, node in reversed(reduction.best.graph.nodes.items()):
        is_gone = name not in reduction.best.graph.nodes
        # No operand can stand for the result of a node that only measures it, or that takes it as a condition.
        is_unlike_operands = node.op_type in SHAPE_READERS or node.op_type == "If"
        if is_gone or name in reduction.protected or is_unlike_operands:
            continue
        fed = reduction.variant.fed_values
        positions = [position for position, operand in enumerate(node.input) if operand in fed or position == 0]
        for position in positions[:_MOST_OPERANDS_TRIED]:
            bypass = Bypass(name, position)
            if reduction.attempt(("bypass", bypass), partial(bypassed, reduction.best, [bypass])):
                break


def bypassed(reproducer: Reproducer, bypasses: Sequence[Bypass]) -> Reproducer:
    """Return a copy in which the readers of these nodes read an operand instead, without what is then unused."""
    model = deepcopy(reproducer.model)
    positions = dict(bypasses)
    # What is read in place of each skipped result. Subgraphs come after the graph whose values they read.
    replacements: dict[str, str] = {}
    for graph in graphs_in(model.graph):
        outputs = {value.name for value in graph.output}
        for node in graph.node:
            if not replacements.keys().isdisjoint(node.input):
                node.input[:] = [replacements.get(name, name) for name in node.input]
            operand = node.input[positions[node.name]] if node.name in positions else ""
            if not operand:
                continue
            if node.output[0] not in outputs:
                replacements[node.output[0]] = operand
            elif operand not in outputs:
                _hand_output_to_operand(graph, node, operand, replacements)
    surgery.prune(model)
    return reproducer.with_model(model)


def _hand_output_to_operand(
    graph: onnx.GraphProto, node: onnx.NodeProto, operand: str, replacements: dict[str, str]
) -> None:
    """Skip a node that makes an output of its graph, in place, by having the operand's producer make that output.

    The output so keeps its name and its declared shape. Nothing is done if no node of this graph makes the operand.
    """
    if not any(operand in other.output for other in graph.node):
        return
    output = node.output[0]
    node.output[0] = f"{output}/unused"
    surgery.forget_shapes(graph, {operand})
    surgery.rename_values(graph, {operand: output})
    for name, replacement in replacements.items():
        if replacement == operand:
            replacements[name] = output
