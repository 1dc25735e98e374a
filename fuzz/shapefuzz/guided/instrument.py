"""Builds the copy of a model whose only output is a vector with one value for each probe."""

import math
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from hypothesis_onnx.model.graph import Graph, attribute, graphs_in
from hypothesis_onnx.ops import has_trait
from shapefuzz.guided.probes import Kind, Probe, table_axis
from shapefuzz.model import surgery
from shapefuzz.model.building import NodeBuilder

# The value of a probe that did not run. Every real value is greater, which Max relies on below.
MISSING = -math.inf
_DOUBLE = onnx.TensorProto.DOUBLE
_PREFIX = "shapefuzz/probe/"


class _Vector(NamedTuple):
    """A value of the graph, and the probe behind each of its elements."""

    name: str
    probes: list[Probe]


def instrument(graph: Graph, probes: set[Probe]) -> tuple[onnx.ModelProto, list[Probe]]:
    """The copy, and the probes in the order of its output."""
    model = deepcopy(graph.model)
    for inner in graphs_in(model.graph):
        del inner.value_info[:]  # a stale shape is the original's fault to show
    vector = _Instrumenter(graph, model, probes).watch(model.graph)
    model.graph.output.append(_declared(vector.name))
    return surgery.with_outputs(model, [vector.name]), vector.probes


def _declared(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _DOUBLE, [None])


class _Instrumenter:
    """Adds nodes to a graph, in place, that measure each probe and gather the values into one vector."""

    def __init__(self, index: Graph, model: onnx.ModelProto, probes: set[Probe]) -> None:
        self._index = index
        self._builder = NodeBuilder(model, _PREFIX)
        self._kinds: dict[str, list[Kind]] = {}
        for kind, node in sorted(probes):
            self._kinds.setdefault(node, []).append(kind)
        # The If, Loop and Scan nodes that have a probe somewhere inside them.
        self._holders: set[str] = set()
        for probe in probes:
            self._holders.update(holder for holder, _ in index.scope[probe.node])
        self._flat = self._constant([-1], np.int64)
        self._missing = self._constant([MISSING])
        self._one = self._constant([1])

    def watch(self, graph: onnx.GraphProto, *first: _Vector) -> _Vector:
        """Add nodes that measure the probes of a graph and of the graphs inside it, and return their joined values.

        All measurements leave a graph as one vector, which starts with `first`. That of a branch or a loop's body
        becomes a part of the vector of the graph around it.
        """
        parts = list(first)
        for node in list(graph.node):
            kinds = self._kinds.get(node.name, [])
            if node.op_type == "If" and kinds:
                parts.append(self._out_of_branches(node))
            elif has_trait(node, "loops") and (kinds or node.name in self._holders):
                parts.append(self._out_of_body(node))
            else:
                parts += [_Vector(self._measure(graph, kind, node), [Probe(kind, node.name)]) for kind in kinds]
        joined = self._add(graph, "Concat", *(part.name for part in parts), axis=0)
        probes: list[Probe] = []
        for part in parts:
            probes += part.probes
        return _Vector(joined, probes)

    def _out_of_branches(self, node: onnx.NodeProto) -> _Vector:
        """Give an If one more output, with the probes of both its branches, and return it.

        Each branch returns its own values, and blanks in place of the other's.
        """
        then_graph, else_graph = attribute(node, "then_branch"), attribute(node, "else_branch")
        then = self.watch(then_graph, _Vector(self._one, [Probe("then_branch", node.name)]))
        other = self.watch(else_graph, _Vector(self._one, [Probe("else_branch", node.name)]))
        from_then = self._add(then_graph, "Concat", then.name, self._blanks(other), axis=0)
        from_else = self._add(else_graph, "Concat", self._blanks(then), other.name, axis=0)
        then_graph.output.append(_declared(from_then))
        else_graph.output.append(_declared(from_else))
        result = self._builder.fresh_name("probes")
        node.output.append(result)
        return _Vector(result, then.probes + other.probes)

    def _out_of_body(self, node: onnx.NodeProto) -> _Vector:
        """Give a Loop or a Scan one more state, after its own, which keeps the greatest value of each probe.

        A value inside a body cannot be an output of the model, so this state carries the measurements out.
        """
        body = attribute(node, "body")
        if node.op_type == "Loop":
            turn = self._greatest(body, self._double(body, body.input[0].name))
            inner = self.watch(body, _Vector(turn, [Probe("trips", node.name)]))
            # Before its states, a Loop takes a trip count and a condition, and its body returns a condition.
            node.input.extend([""] * (2 - len(node.input)))
            input_place = len(body.input)
            body_output_place = input_place - 1
            output_place = input_place - 2
        else:
            inner = self.watch(body)
            states = len(body.input) - attribute(node, "num_scan_inputs")
            input_place = body_output_place = output_place = states
        node.input.insert(input_place, self._blanks(inner))
        carried = self._builder.fresh_name("probes")
        body.input.insert(input_place, _declared(carried))
        greatest = self._add(body, "Max", carried, inner.name)
        body.output.insert(body_output_place, _declared(greatest))
        result = self._builder.fresh_name("probes")
        node.output.insert(output_place, result)
        return _Vector(result, inner.probes)

    def _measure(self, graph: onnx.GraphProto, kind: Kind, node: onnx.NodeProto) -> str:
        """Add the nodes that compute one probe, and return the name of its value."""
        if kind == "size":
            value = self._double(graph, self._add(graph, "Size", node.output[0]))
        elif kind == "divisor":
            value = self._double(graph, node.input[1])
        elif kind == "broadcast":
            left, right = (self._add(graph, "Size", operand) for operand in node.input)
            value = self._minus(graph, left, right)
        elif kind == "overrun":
            value = self._overrun(graph, node)
        elif kind == "nearest":  # negated, so that the greatest is the nearest
            distance = self._add(graph, "Abs", self._minus(graph, *node.input))
            value = self._add(graph, "Neg", distance)
        else:
            value = self._minus(graph, *node.input)
        return self._greatest(graph, value)

    def _overrun(self, graph: onnx.GraphProto, node: onnx.NodeProto) -> str:
        """How many rows past the end of its table a lookup reads. It is 0 at the last row."""
        axis = self._constant([table_axis(self._index, node)], np.int64)
        rows = self._add(graph, "Gather", self._add(graph, "Shape", node.input[0]), axis)
        if node.op_type == "Slice":
            return self._minus(graph, node.input[2], rows)
        return self._add(graph, "Add", self._minus(graph, node.input[1], rows), self._one)

    def _minus(self, graph: onnx.GraphProto, left: str, right: str) -> str:
        return self._add(graph, "Sub", self._double(graph, left), self._double(graph, right))

    def _greatest(self, graph: onnx.GraphProto, value: str) -> str:
        """The greatest element of any tensor, in shape [1]. An added element keeps an empty tensor from raising."""
        flat = self._add(graph, "Reshape", value, self._flat)
        return self._add(graph, "ReduceMax", self._add(graph, "Concat", flat, self._missing, axis=0), keepdims=1)

    def _double(self, graph: onnx.GraphProto, value: str) -> str:
        return self._add(graph, "Cast", value, to=_DOUBLE)

    def _blanks(self, vector: _Vector) -> str:
        return self._constant([MISSING] * len(vector.probes))

    def _constant(self, values: list[Any], dtype: type = np.float64) -> str:
        return self._builder.constant(np.array(values, dtype))

    def _add(self, graph: onnx.GraphProto, op: str, *inputs: str, **attributes: Any) -> str:
        return self._builder.add(graph.node, op, *inputs, **attributes)
