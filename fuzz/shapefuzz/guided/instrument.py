"""Builds the copy of a model whose only output is a vector with one reading for each probe."""

import itertools
import math
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hypothesis_onnx.model.graph import Graph, attribute, graphs_in
from shapefuzz.guided.probes import Kind, Probe, table_axis
from shapefuzz.model import surgery

# The reading of a probe that did not run. Every real reading is greater, which Max relies on below.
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
    vector = _Instrumenter(graph, model.graph, probes).watch(model.graph)
    model.graph.output.append(_declared(vector.name))
    return surgery.with_outputs(model, [vector.name]), vector.probes


def _declared(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _DOUBLE, [None])


class _Instrumenter:
    def __init__(self, index: Graph, main: onnx.GraphProto, probes: set[Probe]) -> None:
        self._index = index
        self._main = main
        self._kinds: dict[str, list[Kind]] = {}
        for kind, node in sorted(probes):
            self._kinds.setdefault(node, []).append(kind)
        self._holders = {holder for _, node in probes for holder, _ in index.scope[node]}
        self._numbers = itertools.count()
        self._flat = self._constant([-1], np.int64)
        self._missing = self._constant([MISSING])
        self._one = self._constant([1])

    def watch(self, graph: onnx.GraphProto, *first: _Vector) -> _Vector:
        """Add the probes of a graph and of the graphs inside it."""
        parts = list(first)
        for node in list(graph.node):
            kinds = self._kinds.get(node.name, [])
            if node.op_type == "If" and kinds:
                parts.append(self._out_of_branches(node))
            elif node.op_type in ("Loop", "Scan") and (kinds or node.name in self._holders):
                parts.append(self._out_of_body(node))
            else:
                parts += [_Vector(self._reading(graph, kind, node), [Probe(kind, node.name)]) for kind in kinds]
        joined = self._add(graph, "Concat", *(part.name for part in parts), axis=0)
        return _Vector(joined, [probe for part in parts for probe in part.probes])

    def _out_of_branches(self, node: onnx.NodeProto) -> _Vector:
        """Each branch returns its own readings, and blanks in place of the other's."""
        then_graph, else_graph = attribute(node, "then_branch"), attribute(node, "else_branch")
        then = self.watch(then_graph, _Vector(self._one, [Probe("then_branch", node.name)]))
        other = self.watch(else_graph, _Vector(self._one, [Probe("else_branch", node.name)]))
        then_graph.output.append(_declared(self._add(then_graph, "Concat", then.name, self._blanks(other), axis=0)))
        else_graph.output.append(_declared(self._add(else_graph, "Concat", self._blanks(then), other.name, axis=0)))
        node.output.append(result := self._fresh())
        return _Vector(result, then.probes + other.probes)

    def _out_of_body(self, node: onnx.NodeProto) -> _Vector:
        """One more value is carried from turn to turn, and holds the greatest of each reading."""
        body = attribute(node, "body")
        if node.op_type == "Loop":
            turn = self._greatest(body, self._double(body, body.input[0].name))
            inner = self.watch(body, _Vector(turn, [Probe("trips", node.name)]))
            node.input.extend([""] * (2 - len(node.input)))
            place = len(body.input)
            outer_place, inner_place = place - 2, place - 1
        else:
            inner = self.watch(body)
            place = outer_place = inner_place = len(body.input) - attribute(node, "num_scan_inputs")
        node.input.insert(place, self._blanks(inner))
        body.input.insert(place, _declared(carried := self._fresh()))
        body.output.insert(inner_place, _declared(self._add(body, "Max", carried, inner.name)))
        node.output.insert(outer_place, result := self._fresh())
        return _Vector(result, inner.probes)

    def _reading(self, graph: onnx.GraphProto, kind: Kind, node: onnx.NodeProto) -> str:
        def minus(left: str, right: str) -> str:
            return self._add(graph, "Sub", self._double(graph, left), self._double(graph, right))

        if kind == "size":
            value = self._double(graph, self._add(graph, "Size", node.output[0]))
        elif kind == "divisor":
            value = self._double(graph, node.input[1])
        elif kind == "broadcast":
            value = minus(*(self._add(graph, "Size", operand) for operand in node.input))
        elif kind == "overrun":
            axis = self._constant([table_axis(self._index, node)], np.int64)
            rows = self._add(graph, "Gather", self._add(graph, "Shape", node.input[0]), axis)
            is_slice = node.op_type == "Slice"
            value = minus(node.input[2 if is_slice else 1], rows)
            value = value if is_slice else self._add(graph, "Add", value, self._one)
        elif kind == "nearest":
            value = self._add(graph, "Neg", self._add(graph, "Abs", minus(*node.input)))
        else:
            value = minus(*node.input)
        return self._greatest(graph, value)

    def _greatest(self, graph: onnx.GraphProto, value: str) -> str:
        """Of shape [1], for a tensor of any shape. The added element keeps an empty one from raising."""
        flat = self._add(graph, "Reshape", value, self._flat)
        return self._add(graph, "ReduceMax", self._add(graph, "Concat", flat, self._missing, axis=0), keepdims=1)

    def _double(self, graph: onnx.GraphProto, value: str) -> str:
        return self._add(graph, "Cast", value, to=_DOUBLE)

    def _blanks(self, vector: _Vector) -> str:
        return self._constant([MISSING] * len(vector.probes))

    def _constant(self, values: list[Any], dtype: type = np.float64) -> str:
        self._main.initializer.append(numpy_helper.from_array(np.array(values, dtype), name := self._fresh()))
        return name

    def _add(self, graph: onnx.GraphProto, op: str, *inputs: str, **attributes: Any) -> str:
        graph.node.append(helper.make_node(op, inputs, [name := self._fresh()], name, **attributes))
        return name

    def _fresh(self) -> str:
        return f"{_PREFIX}{next(self._numbers)}"
