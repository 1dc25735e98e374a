"""Chooses what to measure inside a graph."""

import itertools
from collections import deque
from typing import Literal, NamedTuple

import onnx

from hypothesis_onnx.model.graph import SHAPE_READERS, Graph, attribute
from hypothesis_onnx.ops import has_any_trait, has_trait, names_with, operator_of
from shapefuzz.model.variant import Variant

# An If node, and the attribute that holds one of its two graphs.
Branch = tuple[str, str]
SIDES = ("then_branch", "else_branch")
Kind = Literal[
    "then_branch",
    "else_branch",
    "trips",  # the last turn of a Loop
    "gap",  # left minus right, in a comparison
    "nearest",  # how near any pair of elements comes to being equal
    "overrun",  # how far an index or a slice reaches past the end of its table
    "divisor",  # one that follows from shapes alone
    "size",  # the elements of a tensor
    "broadcast",  # how many more elements the left operand has than the right
]
# The probes whose values are distances from an edge, which lies at zero.
DISTANCES = ("gap", "nearest", "overrun", "divisor")

# Each probe adds a few nodes to every run, and a deep network repeats the same ones in each layer.
_MOST_OF_A_KIND = 24
_MOST_DECISIVE = 96
# The outcomes of so many comparisons behind one decision are told apart in every combination.
_MOST_GUARDS = 5
# The nodes out of whose inner graphs instrument.py can carry a value.
_CARRIERS = names_with("runs subgraph")
# The operand of a Slice that lists its axes.
_SLICE_AXES = 3


class Probe(NamedTuple):
    kind: Kind
    node: str


def _watchable(graph: Graph) -> list[onnx.NodeProto]:
    """The standard nodes that have an input and an output, and from where a value can be carried to the main graph."""
    nodes = []
    for name, node in graph.nodes.items():
        is_usable = node.domain in ("", "ai.onnx") and node.input and node.output and node.output[0]
        if is_usable and all(graph.nodes[holder].op_type in _CARRIERS for holder, _ in graph.scope[name]):
            nodes.append(node)
    return nodes


def branches(graph: Graph) -> list[Branch]:
    """Every branch of which it can be told whether a run took it."""
    ifs = [node.name for node in _watchable(graph) if node.op_type == "If"]
    return list(itertools.product(ifs, SIDES))


def branches_around(graph: Graph, node: str | None) -> set[Branch]:
    """The branches that a run took if it got as far as this node."""
    return {(holder, held) for holder, held in graph.scope.get(node or "", ()) if held in SIDES}


def decisions(graph: Graph) -> dict[str, list[str]]:
    """The comparisons behind each If, and behind each And, Or or Xor, which may steer a Where."""
    nodes = _watchable(graph)
    ifs = [node for node in nodes if node.op_type == "If"]
    joins = [node for node in nodes if has_trait(node, "logical") and len(node.input) > 1]
    return {node.name: _guards(graph, node) for node in (*ifs, *_spread(joins, _MOST_OF_A_KIND))}


def _guards(graph: Graph, decision: onnx.NodeProto) -> list[str]:
    """The nearest comparisons that a decision is computed from.

    How far their operands are apart tells the fuzzer how near an input is to deciding otherwise.
    """
    guards: list[str] = []
    seen = {decision.name}
    pending = deque(decision.input)
    while pending and len(guards) < _MOST_GUARDS:
        node = graph.producer.get(pending.popleft())
        if node is None or node.name in seen or node.op_type in SHAPE_READERS:
            continue
        seen.add(node.name)
        if has_trait(node, "compares"):
            guards.append(node.name)
        else:
            pending += node.input
    return guards


def choose_probes(variant: Variant) -> set[Probe]:
    """Return what to measure inside the graph: each branch and loop, and a sample of the nodes that follow the input.

    A probe is one number that is read at one node on each run, such as how far a comparison was from going the other
    way.
    """
    graph, fed = variant.graph, variant.fed_values
    nodes = _watchable(graph)
    # Inside a Loop a value may follow the turn, and so the input, without being computed from it.
    varying = [node for node in nodes if graph.scope[node.name] or not fed.isdisjoint(node.input)]
    ifs = [node for node in nodes if node.op_type == "If"]
    comparisons = _comparisons(variant, varying)
    lookups = [node for node in varying if _may_overrun(graph, node)]
    binary = [node for node in varying if has_trait(node, "broadcasts") and len(node.input) == 2]
    broadcasts = [node for node in binary if fed.issuperset(node.input)]
    selections = [node for node in varying if _is_sized_by_values(node)]
    resizings = [node for node in varying if _is_resized(node)]
    chosen: dict[Kind, list[onnx.NodeProto]] = {
        "then_branch": ifs,
        "else_branch": ifs,
        "trips": [node for node in nodes if node.op_type == "Loop"],
        "gap": comparisons,
        "nearest": [node for node in comparisons if not has_trait(node, "orders")],
        "overrun": _spread(lookups, _MOST_OF_A_KIND),
        "divisor": _spread(_divisions_by_a_size(variant, varying), _MOST_OF_A_KIND),
        "size": _spread(selections, _MOST_OF_A_KIND) + _spread(resizings, _MOST_OF_A_KIND),
        "broadcast": _spread(broadcasts, _MOST_OF_A_KIND),
    }
    probes: set[Probe] = set()
    for kind, watched in chosen.items():
        probes.update(Probe(kind, node.name) for node in watched)
    return probes


def _comparisons(variant: Variant, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The comparisons to watch, of which those behind a decision get the larger share."""
    # Equal also takes strings, which cannot be subtracted.
    has_text = onnx.TensorProto.STRING in variant.working.element_types
    comparisons = [node for node in nodes if has_trait(node, "orders" if has_text else "compares")]
    guards = set(itertools.chain.from_iterable(decisions(variant.graph).values()))
    decisive = [node for node in comparisons if node.name in guards]
    others = [node for node in comparisons if node.name not in guards]
    return _spread(decisive, _MOST_DECISIVE) + _spread(others, _MOST_OF_A_KIND)


def _divisions_by_a_size(variant: Variant, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The divisions whose divisor follows the input's shape, and not its values.

    Such a divisor is watched, so that the search can steer the sizes until it is 0.
    """
    from_values = variant.graph.descendants((port.name for port in variant.inputs), by_value=True)
    from_shapes = variant.fed_values - from_values
    return [node for node in nodes if has_trait(node, "takes divisor") and node.input[-1] in from_shapes]


def _is_sized_by_values(node: onnx.NodeProto) -> bool:
    return has_trait(node, "selects") or node.op_type == "TopK"


def _is_resized(node: onnx.NodeProto) -> bool:
    """Whether a node computes how many elements it gives, which can then dwindle to none, or jump."""
    if has_trait(node, "reshapes"):  # it keeps the number of elements
        return False
    return has_any_trait(node, "resizes", "slides window", "cuts") or node.op_type == "Range"


def table_axis(graph: Graph, node: onnx.NodeProto) -> int | None:
    """The axis along which a Gather or a Slice reads. None if a Slice names several, or computes them."""
    if node.op_type != "Slice":
        return int(attribute(node, "axis", 0))
    if len(node.input) <= _SLICE_AXES or not node.input[_SLICE_AXES]:
        return 0
    axis = graph.scalar(node.input[_SLICE_AXES])
    return None if axis is None else int(axis)


def _may_overrun(graph: Graph, node: onnx.NodeProto) -> bool:
    """Whether a node is a lookup whose reach is computed."""
    position = operator_of(node).reach_operand
    if position is None or len(node.input) <= position or table_axis(graph, node) is None:
        return False
    return graph.constant(node.input[position]) is None


def _spread(nodes: list[onnx.NodeProto], most: int) -> list[onnx.NodeProto]:
    """At most so many of the nodes, taken evenly from all along the graph."""
    if len(nodes) <= most:
        return nodes
    return [nodes[index * len(nodes) // most] for index in range(most)]
