"""Runs the size rules on one input, whose sizes are all numbers.

That gives the shape of every value and the reason why a node refuses, without loading the model in a runtime. A run can
be repeated with an edit, which shows whether that edit would cure the input.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import onnx
from onnx import numpy_helper

from hypothesis_onnx.model.graph import Graph, reads
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.shapes.conditions import FALSE, TRUE
from hypothesis_onnx.shapes.guards import Reason
from hypothesis_onnx.shapes.interpreter import MOST_EFFORT_AT_ONE_NODE, Program, RouteWalk, SizeRules, Start
from hypothesis_onnx.shapes.node import AlwaysFailsError
from hypothesis_onnx.shapes.refusals import Refusal
from hypothesis_onnx.shapes.tensors import Tensor, stored

# All reruns together may evaluate this many nodes, and a few times those of the graph. Most end within a few nodes.
_RERUN_NODES = 5000
_RERUNS_OF_WHOLE_GRAPH = 3
# Passing over a node that an edit does not affect takes a little time too.
_SKIPS_FOR_ONE_EVALUATION = 100


@dataclass(frozen=True)
class Edit:
    """A change to the graph, told by its effect on one input."""

    # What a node gets in place of an operand, by the node's name and the operand's position.
    operands: Mapping[tuple[str, int], Tensor] = field(default_factory=dict)
    # What a node of the main graph gives in place of a result, by the result's name.
    results: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class ShapeRun:
    """What the rules say of one input."""

    # A value is missing if its node refuses, or comes after one that does.
    tensors: Mapping[str, Tensor]
    # The nodes that refuse their operands, each with the reason if its rule gives one.
    refusals: Mapping[str, Refusal | None]
    # The nodes that may fail for all that their rules can tell.
    doubts: frozenset[str]

    def knows(self, value: str) -> bool:
        """Whether the value is reached, and all its sizes are known."""
        return value in self.tensors and _is_sized(self.tensors[value])

    def shape(self, value: str) -> tuple[int, ...] | None:
        """Return the shape of a value, or None unless it is a tensor whose sizes are all known."""
        tensor = self.tensors.get(value)
        if tensor is None or not tensor.is_fixed or tensor.length is not None:
            return None
        return cast(tuple[int, ...], tensor.shape)


def input_tensors(ports: tuple[Port, ...], feed: Mapping[str, Any]) -> dict[str, Tensor]:
    return {port.name: _input_tensor(port, feed.get(port.name)) for port in ports}


def _input_tensor(port: Port, given: Any) -> Tensor:
    """Return an input as the size rules take it.

    Integers and truths keep their contents, as they can become sizes and indices.
    """
    if isinstance(given, np.ndarray):
        is_discrete = given.dtype.kind in "biu"
        return stored(numpy_helper.from_array(given)) if is_discrete else Tensor(given.shape, port.element_type)
    if port.container == "sequence" and given is not None:
        items = tuple(_input_tensor(port, item) for item in given)
        return Tensor(None, port.element_type, length=len(items), items=items)
    if given is None and port.optional:
        return Tensor(None, port.element_type, is_present=FALSE)
    return Tensor(None, port.element_type)


class ShapeRunner:
    """Evaluates the part of a graph that computes some values."""

    def __init__(self, graph: Graph, rules: SizeRules, ends: Iterable[str]) -> None:
        self._graph = graph
        self._program = Program(graph, rules, Start({}, TRUE, TRUE))
        needed = graph.ancestors(ends)
        ordered = self._program.order(graph.model.graph)
        self.nodes = [node for node in ordered if not needed.isdisjoint(node.output)]
        self._reads = {node.name: frozenset(reads(node)) for node in self.nodes}
        self._rerun_nodes_left = _RERUN_NODES + _RERUNS_OF_WHOLE_GRAPH * len(self.nodes)

    def run(self, inputs: Mapping[str, Tensor], observed: Mapping[str, Tensor] | None = None) -> ShapeRun:
        """Evaluate every node that these inputs reach, going on past a refusal with the nodes that do not depend on it.

        `observed` has values as a runtime gave them. They are believed before the rules.
        """
        observed = observed or {}
        walk = _ConcreteWalk(self._program, self._program.constants | dict(inputs), Edit())
        unreached: set[str] = set()
        for node in self.nodes:
            results = walk.step(node) if unreached.isdisjoint(self._reads[node.name]) else {}
            for name in filter(None, node.output):
                if name in observed:
                    walk.tensors[name] = _better_known(results.get(name), observed[name])
                elif name in results:
                    walk.tensors[name] = results[name]
                else:
                    unreached.add(name)
        return walk.conclusion()

    def rerun(self, run: ShapeRun, edit: Edit) -> ShapeRun | None:
        """Repeat a run with an edit. Return None as soon as a node that the edit affects refuses, or is not followed.

        Only those nodes are evaluated again, so the refusals and doubts of the result are theirs alone. The work is
        bounded, so after very many reruns the answer is always None.
        """
        self._rerun_nodes_left -= len(self.nodes) // _SKIPS_FOR_ONE_EVALUATION
        if self._rerun_nodes_left <= 0:
            return None
        walk = _ConcreteWalk(self._program, {**run.tensors, **edit.results}, edit)
        edited = {self._graph.outermost(name).name for name, _ in edit.operands}
        changed = set(edit.results)
        for node in self.nodes:
            if node.name not in edited and changed.isdisjoint(self._reads[node.name]):
                continue
            if self._rerun_nodes_left <= 0:
                return None
            self._rerun_nodes_left -= 1
            results = walk.step(node)
            if walk.refusals or not results or not all(map(_is_sized, results.values())):
                return None
            # An edited result stands, even behind another one.
            results = {name: edit.results.get(name, tensor) for name, tensor in results.items()}
            changed.update(name for name, tensor in results.items() if tensor != run.tensors.get(name))
            walk.tensors.update(results)
        return walk.conclusion()


class _ConcreteWalk(RouteWalk):
    """Visits nodes one at a time. With numbers for sizes, each demand is simply met or broken."""

    def __init__(self, program: Program, tensors: dict[str, Tensor], edit: Edit) -> None:
        super().__init__(program, ())
        self.tensors, self._edit = tensors, edit
        self.refusals: dict[str, Refusal | None] = {}
        self._doubts: set[str] = set()

    def step(self, node: onnx.NodeProto) -> dict[str, Tensor]:
        """Return the results of a node of the main graph. There are none if it fails, or nothing is predicted."""
        self.facts, self.checks, self.blind_spots, self.explained = self.program.facts, [], [], set()
        self.facts.effort.left = MOST_EFFORT_AT_ONE_NODE
        self.program.effort_left = max(self.program.effort_left, MOST_EFFORT_AT_ONE_NODE)
        try:
            results = self._visit(node)
        except AlwaysFailsError:
            results = ()
        for guard in self.checks:
            if guard.condition == FALSE and guard.kind != "unsure":
                self.refusals[guard.node] = guard.refusal_at({})
        self._doubts.update(spot.node for spot in self.blind_spots)
        return {name: tensor for name, tensor in zip(node.output, results, strict=False) if name}

    def conclusion(self) -> ShapeRun:
        return ShapeRun(self.tensors, self.refusals, frozenset(self._doubts))

    def _operands(self, node: onnx.NodeProto) -> tuple[Tensor | None, ...]:
        given = super()._operands(node)
        return tuple(self._edit.operands.get((node.name, place), tensor) for place, tensor in enumerate(given))

    def _go_blind(self, node: onnx.NodeProto, reason: Reason, error: str = "") -> list[Tensor]:
        """Note a doubt, and return unknown results. The shapes that the file states may be the very fault."""
        self._doubts.add(node.name)
        return [Tensor() for _ in node.output]


def _is_sized(tensor: Tensor) -> bool:
    """Whether all sizes of a tensor, or the length and all items' sizes of a sequence, are numbers."""
    if tensor.length is None:
        return tensor.is_fixed
    items: Sequence[Tensor] = (tensor,) if tensor.items is None else tensor.items
    return isinstance(tensor.length, int) and all(item.is_fixed for item in items)


def _better_known(computed: Tensor | None, observed: Tensor) -> Tensor:
    """Return the observed tensor, or the computed one if it has the same shape and the runtime gave no elements.

    A runtime reports the elements only of the smallest tensors, while a rule may have a formula for those of a large
    one.
    """
    if computed is None or computed.shape != observed.shape or observed.contents:
        return observed
    return dataclasses.replace(computed, element_type=observed.element_type)
