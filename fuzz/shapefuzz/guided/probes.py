"""Chooses what to measure inside a graph."""

from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

import onnx

from hypothesis_onnx.model.graph import SHAPE_READERS, Graph, attribute
from hypothesis_onnx.ops import BROADCASTING, COMPARISONS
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
# Readings that mean most at zero.
DISTANCES = ("gap", "nearest", "overrun", "divisor")

# Each probe adds a few nodes to every run, and a deep network repeats the same ones in each layer.
_MOST_OF_A_KIND = 24
_MOST_DECISIVE = 96
# The outcomes of so many comparisons behind one decision are told apart in every combination.
_MOST_GUARDS = 5
_SIZED_BY_VALUES = ("NonZero", "Compress", "NonMaxSuppression", "Unique", "TopK")
_RESIZING = ("Slice", "Range", "Pad", "Resize", "Conv", "ConvTranspose", "MaxPool", "AveragePool", "Split", "Tile")


class Probe(NamedTuple):
    kind: Kind
    node: str


def _watchable(graph: Graph) -> list[onnx.NodeProto]:
    """A reading can be carried out of an If, a Loop or a Scan, and out of nothing else."""
    return [
        node
        for name, node in graph.nodes.items()
        if node.domain in ("", "ai.onnx") and node.input and node.output and node.output[0]
        if all(graph.nodes[holder].op_type in ("If", "Loop", "Scan") for holder, _ in graph.scope[name])
    ]


def branches(graph: Graph) -> list[Branch]:
    return [(node.name, side) for node in _watchable(graph) if node.op_type == "If" for side in SIDES]


def branches_around(graph: Graph, node: str | None) -> set[Branch]:
    """The branches that a run took if it got as far as this node."""
    return {(holder, held) for holder, held in graph.scope.get(node or "", ()) if held in SIDES}


def decisions(graph: Graph) -> dict[str, list[str]]:
    """The comparisons behind each If, and behind each And or Or, which may steer a Where."""
    nodes = _watchable(graph)
    ifs = [node for node in nodes if node.op_type == "If"]
    joins = _spread([node for node in nodes if node.op_type in ("And", "Or")], _MOST_OF_A_KIND)
    return {node.name: _guards(graph, node) for node in (*ifs, *joins)}


def _guards(graph: Graph, decision: onnx.NodeProto) -> list[str]:
    guards: list[str] = []
    seen = {decision.name}
    pending = deque(decision.input)
    while pending and len(guards) < _MOST_GUARDS:
        node = graph.producer.get(pending.popleft())
        if node is None or node.name in seen or node.op_type in SHAPE_READERS:
            continue
        seen.add(node.name)
        if node.op_type in COMPARISONS:
            guards.append(node.name)
        else:
            pending += node.input
    return guards


def choose_probes(variant: Variant) -> set[Probe]:
    graph, fed = variant.graph, variant.fed_values
    nodes = _watchable(graph)
    # Inside a Loop a value may follow the turn, and so the input, without being computed from it.
    varying = [node for node in nodes if graph.scope[node.name] or not fed.isdisjoint(node.input)]

    def some(*ops: str) -> list[onnx.NodeProto]:
        return [node for node in varying if node.op_type in ops]

    has_text = onnx.TensorProto.STRING in variant.working.element_types
    compared = [node for node in some(*COMPARISONS) if not (has_text and node.op_type == "Equal")]
    guards = {name for names in decisions(graph).values() for name in names}
    compared = [
        *_spread([node for node in compared if node.name in guards], _MOST_DECISIVE),
        *_spread([node for node in compared if node.name not in guards], _MOST_OF_A_KIND),
    ]
    lookups = [node for node in some("Gather", "GatherElements", "Slice") if _may_overrun(graph, node)]
    pairs = [node for node in some(*BROADCASTING) if len(node.input) == 2 and fed.issuperset(node.input)]
    of_values = graph.descendants((port.name for port in variant.inputs), by_value=True)
    divisions = [node for node in some("Div", "Mod") if node.input[-1] in fed and node.input[-1] not in of_values]
    chosen: dict[Kind, Sequence[onnx.NodeProto]] = {
        "then_branch": (ifs := [node for node in nodes if node.op_type == "If"]),
        "else_branch": ifs,
        "trips": [node for node in nodes if node.op_type == "Loop"],
        "gap": compared,
        "nearest": [node for node in compared if node.op_type == "Equal"],
        "overrun": _spread(lookups, _MOST_OF_A_KIND),
        "divisor": _spread(divisions, _MOST_OF_A_KIND),
        "size": [*_spread(some(*_SIZED_BY_VALUES), _MOST_OF_A_KIND), *_spread(some(*_RESIZING), _MOST_OF_A_KIND)],
        "broadcast": _spread(pairs, _MOST_OF_A_KIND),
    }
    return {Probe(kind, node.name) for kind, watched in chosen.items() for node in watched}


def table_axis(graph: Graph, node: onnx.NodeProto) -> int | None:
    """The one axis along which a Gather or a Slice reads."""
    if node.op_type != "Slice":
        return int(attribute(node, "axis", 0))
    axis = graph.scalar(node.input[3]) if len(node.input) > 3 and node.input[3] else 0
    return None if axis is None else int(axis)


def _may_overrun(graph: Graph, node: onnx.NodeProto) -> bool:
    position = 2 if node.op_type == "Slice" else 1
    if len(node.input) <= position or table_axis(graph, node) is None:
        return False
    return graph.constant(node.input[position]) is None


def _spread(nodes: list[onnx.NodeProto], most: int) -> list[onnx.NodeProto]:
    """At most so many, from all along the graph."""
    return nodes if len(nodes) <= most else [nodes[index * len(nodes) // most] for index in range(most)]
