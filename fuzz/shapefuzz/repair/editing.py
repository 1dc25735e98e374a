"""Turns a plan into a model: the nodes for each term, and a signature that says what the graph now does."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hypothesis_onnx.model.graph import Graph, graphs_in, reads
from hypothesis_onnx.model.signature import Axis
from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.sizes import Atom, Division, Expr, Extreme, Size, Variable
from shapefuzz.core.repairs import NoRepairError, Obstacle, Remark
from shapefuzz.model import surgery
from shapefuzz.repair.sites import Call, Site, Term, call
from shapefuzz.repair.walk import Plan


def edited(graph: Graph, plan: Plan, sources: dict[str, Axis]) -> onnx.ModelProto:
    """`sources` has an input's axis for each dim, from whose shape new sizes are computed."""
    model = deepcopy(graph.model)
    builder = _Builder(model, {*graph.nodes, *graph.producer, *graph.tensors, *graph.consumers}, sources)
    for inner in reversed(list(graphs_in(model.graph))):
        builder.made = {}  # a subgraph's values are not seen outside it
        nodes: list[onnx.NodeProto] = []
        for node in inner.node:
            if (site := plan.sites.get(node.name)) and site.is_edited:
                nodes += builder.mend(node, site)
            nodes.append(node)
        if len(nodes) > len(inner.node):
            surgery.refill(inner.node, nodes)
        del inner.value_info[:]
    _drop_unused(model, graph)
    return model


def _drop_unused(model: onnx.ModelProto, before: Graph) -> None:
    """Only what the edits left without a use. An input stays, unless it is a weight that has gone."""
    graph = model.graph
    used = {name for node in before.model.graph.node for name in reads(node)}
    idle = [name for node in graph.node for name in node.output if name in before.producer and name not in used]
    count, inputs = len(graph.output), list(graph.input)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in idle if name)
    surgery.prune(model)
    del graph.output[count:]
    weights = {tensor.name for tensor in graph.initializer}
    surgery.refill(
        graph.input, [value for value in inputs if value.name in weights or value.name not in before.tensors]
    )


class _Builder:
    def __init__(self, model: onnx.ModelProto, taken: set[str], sources: dict[str, Axis]) -> None:
        self.model, self.taken, self.sources = model, taken, sources
        self.made: dict[object, str] = {}
        self._nodes: list[onnx.NodeProto] = []

    def mend(self, node: onnx.NodeProto, site: Site) -> Sequence[onnx.NodeProto]:
        """Change the node in place. Returns the nodes that must come before it."""
        self._nodes, self._site = [], site
        node.op_type = site.op
        if site.proto.attribute != node.attribute:
            surgery.refill(node.attribute, site.proto.attribute)
        node.input[:] = [self._value(operand.term) if operand else "" for operand in site.operands]
        return self._nodes

    def _value(self, term: Term) -> str:
        if isinstance(term, str):
            return term
        if isinstance(term, Call):
            inputs = tuple(map(self._value, term.arguments))
            if (key := (term.op, inputs, repr(term.attributes))) not in self.made:
                name = self.made[key] = self._fresh(term.op)
                self._nodes.append(helper.make_node(term.op, inputs, [name], name, **term.attributes))
            return self.made[key]
        if isinstance(term, Expr):
            return self._value(call("Reshape", self._size(term), np.zeros(0, np.int64)))
        if isinstance(term, tuple) and not all(isinstance(size, int) for size in term):
            return self._value(call("Concat", *map(self._size, term), axis=0) if term[1:] else self._size(term[0]))
        array = np.asarray(term, np.int64)
        if (numbers := (array.shape, array.tobytes())) not in self.made:
            name = self.made[numbers] = self._fresh("numbers")
            self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return self.made[numbers]

    def _fresh(self, kind: str) -> str:
        names: Iterator[str] = (f"{self._site.proto.name}/fix/{kind}{f'_{n}' * (n > 0)}" for n in range(2**31))
        self.taken.add(name := next(name for name in names if name not in self.taken))
        return name

    def _size(self, size: Size) -> Term:
        """As a list of one."""
        if isinstance(size, int):
            return (size,)
        total: Term | None = None
        for monomial, factor in size.terms:
            parts: list[Term] = [*map(self._atom, monomial), *[(factor,)] * (factor != 1 or not monomial)]
            term = parts[0]
            for part in parts[1:]:
                term = call("Mul", term, part)
            total = term if total is None else call("Add", total, term)
        assert total is not None
        return total

    def _atom(self, atom: Atom) -> Term:
        if isinstance(atom, Variable) and atom.name in self.sources:
            axis = self.sources[atom.name]
            return call("Gather", call("Shape", axis.input), (axis.position,))
        # Div rounds towards zero, which is down only where nothing is negative.
        if isinstance(atom, Division) and (isinstance(atom.divisor, Expr) or sizes.bounds(atom.numerator)[0] >= 0):
            return call("Div" if atom.sign == "//" else "Mod", *map(self._size, atom.operands))
        if isinstance(atom, Extreme) and self._site.context.opset >= 12:
            return call(atom.function.title(), *map(self._size, atom.operands))
        raise NoRepairError(Remark(Obstacle.NOT_COMPUTABLE, self._site.proto.name))
