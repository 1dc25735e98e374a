"""Applies a plan to a model: changes each rewritten node, and adds the nodes that compute its new operands."""

import functools
from collections.abc import Hashable, Mapping
from copy import deepcopy

import numpy as np
import onnx

from hypothesis_onnx.model.graph import Graph, graphs_in, reads
from hypothesis_onnx.model.signature import Axis
from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.sizes import Atom, Division, Expr, Extreme, Size, Variable
from shapefuzz.core.repairs import NoRepairError, Note, Obstacle
from shapefuzz.model import surgery
from shapefuzz.model.building import NodeBuilder
from shapefuzz.repair.plans import Plan
from shapefuzz.repair.rewrites import NodeRewrite
from shapefuzz.repair.terms import Call, Term, call

# Before this opset, there is no Mod.
_MOD_OPSET = 10
# Before this opset, Min and Max take no integers.
_INTEGER_EXTREMES_OPSET = 12


def apply_plan(graph: Graph, plan: Plan, labels: Mapping[Axis, str]) -> onnx.ModelProto:
    """Return the edited copy. `labels` names the dim on each dynamic axis of the inputs."""
    model = deepcopy(graph.model)
    builder = NodeBuilder(model)
    # At run time, each dim is read from the first input that has it.
    sources: dict[str, Axis] = {}
    for axis, label in labels.items():
        sources.setdefault(label, axis)

    # Inner graphs come first, since refilling a graph copies the nodes that hold them.
    for inner in reversed(list(graphs_in(model.graph))):
        editor = _GraphEditor(builder, sources)
        for node in inner.node:
            editor.append(node, plan.rewrites.get(node.name))
        if len(editor.nodes) > len(inner.node):
            surgery.refill(inner.node, editor.nodes)
        del inner.value_info[:]
    _drop_newly_unused(model, graph)
    return model


def _drop_newly_unused(model: onnx.ModelProto, original: Graph) -> None:
    """Drop the nodes and weights that the edits left without a use. Nodes that had no use before, and inputs, stay."""
    graph = model.graph
    was_read = {name for node in original.model.graph.node for name in reads(node)}
    made = [name for node in graph.node for name in node.output]
    never_read = [name for name in made if name in original.producer and name not in was_read]
    inputs = list(graph.input)

    # Pruning keeps whatever an output needs, so these values are outputs for a moment.
    output_count = len(graph.output)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in never_read)
    surgery.prune(model)
    del graph.output[output_count:]

    dropped_weights = original.tensors.keys() - {tensor.name for tensor in graph.initializer}
    surgery.refill(graph.input, [value for value in inputs if value.name not in dropped_weights])


class _GraphEditor:
    """Collects the nodes of one graph, with the new ones in front of the first node that needs them."""

    def __init__(self, builder: NodeBuilder, sources: Mapping[str, Axis]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._builder = builder
        self._sources = sources
        # The values that were added to this graph, so that each is computed once.
        self._added: dict[Hashable, str] = {}

    def append(self, node: onnx.NodeProto, rewrite: NodeRewrite | None) -> None:
        """Append a node, and change it in place if its rewrite has an edit."""
        if rewrite and rewrite.is_edited:
            self._rewrite = rewrite
            self._builder.prefix = f"{node.name}/fix/"
            node.op_type = rewrite.op
            if rewrite.proto.attribute != node.attribute:
                surgery.refill(node.attribute, rewrite.proto.attribute)
            node.input[:] = [self._value(operand.term) if operand else "" for operand in rewrite.operands]
        self.nodes.append(node)

    def _value(self, term: Term) -> str:
        """Return the name of a value that holds the term, and add whatever computes it."""
        if isinstance(term, str):
            return term
        if isinstance(term, Call):
            return self._node(term)
        if isinstance(term, Expr):
            scalar_shape = np.zeros(0, np.int64)
            return self._node(call("Reshape", self._size_as_vector(term), scalar_shape))
        if isinstance(term, tuple) and not all(isinstance(size, int) for size in term):
            parts = [self._size_as_vector(size) for size in term]
            return self._value(parts[0] if len(parts) == 1 else call("Concat", *parts, axis=0))

        array = np.asarray(term, np.int64)
        key = (array.shape, array.tobytes())
        if key not in self._added:
            self._added[key] = self._builder.constant(array)
        return self._added[key]

    def _node(self, term: Call) -> str:
        """Add the node of a call, unless an equal one is there already, and return the name of its result."""
        inputs = tuple(self._value(argument) for argument in term.arguments)
        key = (term.op, inputs, repr(term.attributes))
        if key not in self._added:
            self._added[key] = self._builder.add(self.nodes, term.op, *inputs, **term.attributes)
        return self._added[key]

    def _size_as_vector(self, size: Size) -> Term:
        """Return a term that computes a size as a tensor of shape [1].

        A formula is a sum of products. In `2 * batch * (height // 4)`, 2 is the coefficient and the others are atoms.
        """
        if isinstance(size, int):
            return (size,)
        products = []
        for atoms, coefficient in size.terms:
            factors = [self._atom_as_vector(atom) for atom in atoms]
            if coefficient != 1 or not factors:
                factors.append((coefficient,))
            products.append(_chained("Mul", factors))
        return _chained("Add", products)

    def _atom_as_vector(self, atom: Atom) -> Term:
        """Return a term that computes one factor of a formula, as a tensor of shape [1].

        Such an atom is a dim, a quotient, a remainder, a minimum or a maximum. Raises NoRepairError if no input has
        the dim, or if the model's opset lacks an operator that is needed.
        """
        opset = self._rewrite.context.opset
        if isinstance(atom, Variable) and atom.name in self._sources:
            axis = self._sources[atom.name]
            return call("Gather", call("Shape", axis.input), (axis.position,))
        if isinstance(atom, Division):
            numerator, divisor = map(self._size_as_vector, atom.operands)
            # A formula rounds down, and Div rounds towards zero. The two agree where nothing is negative.
            is_never_negative = all(sizes.bounds(operand)[0] >= 0 for operand in atom.operands)
            if atom.sign == "//" and is_never_negative:
                return call("Div", numerator, divisor)
            if opset >= _MOD_OPSET:
                # Mod gives the divisor's sign, as a formula does. Without that remainder, Div has nothing to round.
                remainder = call("Mod", numerator, divisor)
                return remainder if atom.sign == "%" else call("Div", call("Sub", numerator, remainder), divisor)
        if isinstance(atom, Extreme) and opset >= _INTEGER_EXTREMES_OPSET:
            return call(atom.function.title(), *map(self._size_as_vector, atom.operands))
        raise NoRepairError(Note(Obstacle.NOT_COMPUTABLE, self._rewrite.proto.name))


def _chained(op: str, terms: list[Term]) -> Term:
    """Join terms by an operator of two inputs: "Add" and [a, b, c] give Add(Add(a, b), c)."""
    return functools.reduce(lambda left, right: call(op, left, right), terms)
