"""Applies the axis rules along one path through the graph, and holds each result against its symbolic shape.

A row is all that belongs to one index along the followed axis, usually one sample of the batch. A value's place is the
axis that holds the rows, and its cause is the reason why it is not proved.
"""

from collections.abc import Mapping, Sequence

import onnx

from hypothesis_onnx.axes import patterns
from hypothesis_onnx.axes.arithmetic import Arithmetic
from hypothesis_onnx.axes.flow import How, Place
from hypothesis_onnx.axes.rules import RULES
from hypothesis_onnx.axes.step import Step
from hypothesis_onnx.axes.table import Entry
from hypothesis_onnx.axes.values import FREE, SIZED, UNPLACED, Cause, Kind, Value, rows_at
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.shapes.conditions import TRUE, Condition
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.sizes import has_unknown, variables
from hypothesis_onnx.shapes.tensors import Shape, Tensor, UnknownError

# In steps of reasoning (see Effort). Running out only loses the axis.
EFFORT_FOR_GRAPH = 200_000
EFFORT_FOR_EACH_NODE = 50
MOST_EFFORT_AT_ONE_NODE = 20_000
# A loop's body is walked a few times, and so is each loop within it. This keeps the work linear all the same.
MOST_VISITS_OF_EACH_NODE = 30
# What a rule raises where a rank or an axis is unknown, a formula is too complex, or the node is malformed.
GIVING_UP = (UnknownError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)


class PathWalk:
    """Visits the nodes of one path in order, and keeps in `values` how each value depends on the rows."""

    def __init__(
        self,
        graph: Graph,
        tensors: Mapping[str, Tensor],
        sizes: Arithmetic,
        unsure: frozenset[str],
        branches_on_dim: bool,
        selected_by: Condition = TRUE,
    ) -> None:
        self.graph, self.tensors, self.sizes = graph, tensors, sizes
        self.values: dict[str, Value] = {}
        # The nodes whose results may not have the shapes that the analysis gives them.
        self._unsure = unsure
        # Whether other paths are taken for other numbers of rows, and the sizes and flags that select this one.
        self._branches_on_dim = branches_on_dim
        self._selected = Facts(sizes.facts.effort).given(selected_by)
        self._opsets = {_domain(entry.domain): entry.version for entry in graph.model.opset_import}
        self._input_places: set[Place] = set()
        self._effort_left: float = EFFORT_FOR_GRAPH
        self._visits_left = MOST_VISITS_OF_EACH_NODE * len(graph.nodes)

    def start(self, axes: Mapping[str, int]) -> list[Value]:
        """Walk the whole graph, and return its outputs."""
        top = self.graph.model.graph
        self.sizes.has_namesake = any(self._has_namesake(name, axis) for name, axis in axes.items())
        inputs = [self._input(port.name, axes.get(port.name)) for port in top.input]
        self._input_places = {value.place for value in inputs if value.place}
        return self.run(top, inputs)

    def _has_namesake(self, name: str, axis: int) -> bool:
        """Return whether another axis of this input also has the number of rows in its size, as in [n, n].

        A size alone then no longer tells which axis of a later value holds the rows.
        """
        shape = self.sizes.shape(self.tensors[name].dims)
        return any(self.sizes.has_dim(size) for other, size in enumerate(shape) if other != axis)

    def _input(self, name: str, axis: int | None) -> Value:
        """Return how an input depends on the rows, which it holds along `axis`, or not at all if that is None.

        Where its shape leaves that in doubt, the proof ends at the nodes that read it.
        """
        tensor = self.tensors.get(name, Tensor())
        readers = [Cause(unfollowed=node.name) for node, _ in self.graph.consumers.get(name, ())]
        doubts = readers or [Cause(unfollowed=name)]
        if axis is None:  # it is free of the rows, unless its shape has their number all the same
            sizes = self.sizes.shape((*(tensor.shape or ()), tensor.length or 0))
            return UNPLACED.caused_by(*doubts) if any(map(self.sizes.has_dim, sizes)) else FREE
        if axis < 0 or not self._fits(Place(axis), tensor):
            return UNPLACED.caused_by(*doubts)
        rows = rows_at(Place(axis))
        return rows.caused_by(*doubts) if self.sizes.has_namesake else rows

    def turn(self, test: Condition) -> bool | None:
        if self._selected.implies(test):
            return True
        return False if self._selected.refutes(test) else None

    def branches_on_rows(self, test: Condition) -> bool:
        return self._branches_on_dim and self.sizes.names_dim(test)

    def value(self, name: str) -> Value:
        """Return how a value depends on the rows. A weight is free of them, and an unknown name ends the proof."""
        if name in self.values:
            return self.values[name]
        if not name or name in self.graph.tensors:
            return FREE
        return UNPLACED.caused_by(Cause(unfollowed=name))

    def run(self, body: onnx.GraphProto, inputs: Sequence[Value]) -> list[Value]:
        """Walk a graph or a subgraph from these values of its inputs, and return those of its outputs."""
        if self._visits_left < 0:
            raise UnknownError
        self._visits_left -= len(body.node)
        self.values.update(zip((port.name for port in body.input), inputs, strict=True))
        effort = self.sizes.facts.effort
        for node in body.node:
            if node.output and node.output[0] in self.graph.tensors:
                continue
            # Each node adds a little to the graph's allowance of effort, and is charged for what it uses.
            self._effort_left += EFFORT_FOR_EACH_NODE
            allowed = effort.left = min(self._effort_left, MOST_EFFORT_AT_ONE_NODE)
            results = self._visit(node)
            self._effort_left = max(self._effort_left - allowed + max(effort.left, 0), 0)
            effort.left = allowed
            self.values.update((name, value) for name, value in zip(node.output, results, strict=True) if name)
        return [self.value(port.name) for port in body.output]

    def _visit(self, node: onnx.NodeProto) -> list[Value]:
        """Return how each of a node's results depends on the rows: what its rule says, plus its operands' causes."""
        domain = _domain(node.domain)
        operands = [self.value(name) for name in node.input]
        entry = RULES.get((domain, node.op_type))
        is_unsure = node.name in self._unsure
        is_always_asked = entry is not None and entry.is_always_asked
        if not is_unsure and not is_always_asked and all(operand.kind is Kind.FREE for operand in operands):
            self._note_unrelated(node)
            return [FREE] * len(node.output)

        step = Step(node, self._opsets.get(domain, 1), operands, self)
        inherited = _inherited(step, entry.shape_operands if entry else ())
        try:
            results = self._apply(entry, step)
            if entry and entry.picks_causes:
                inherited = []
        except GIVING_UP:
            # A subgraph may read the rows, though none of the node's operands does.
            results = [step.unproved(FREE) if is_always_asked else step.lost()] * len(node.output)
        if is_unsure:
            results = [step.unproved(result) for result in results]
        results = [result.caused_by(*inherited) for result in results]
        return [self._settle(step, name, result) for name, result in zip(node.output, results, strict=True)]

    def _note_unrelated(self, node: onnx.NodeProto) -> None:
        """For a node whose operands are free of the rows, note that the unknown sizes of its results are too."""
        for name in node.output:
            for size in self.tensors.get(name, Tensor()).shape or ():
                if has_unknown(size):
                    self.sizes.unrelated |= variables(size)

    def _apply(self, entry: Entry | None, step: Step) -> list[Value]:
        """Run a node's rule, and return a value for each output.

        With no rule the rows are lost. The results are doubted if the rule passed over an operand that holds the rows
        or depends on their number.
        """
        count = len(step.node.output)
        if entry is None:
            return [step.lost()] * count
        found = entry.rule(step)
        results = [found] * count if isinstance(found, Value) else list(found)
        if len(results) != count:
            raise UnknownError
        for slot, operand in enumerate(step.operands):
            is_shape = slot in entry.shape_operands and operand.kind is Kind.SIZED
            if operand.kind in (Kind.SIZED, Kind.PLACED) and slot not in step.taken and not is_shape:
                return [step.doubted(result) for result in results]
        return results

    def _settle(self, step: Step, name: str, value: Value) -> Value:
        """Keep what a rule says of a result only as far as its shape agrees."""
        if not name:
            return value
        try:
            return self._checked(step, self.tensors.get(name, Tensor()), value)
        except GIVING_UP:
            return step.doubted(FREE.caused_by(value.cause))

    def _checked(self, step: Step, tensor: Tensor, value: Value) -> Value:
        """Return a rule's value for a result, corrected by what the size analysis knows of that tensor.

        A claim that the shape contradicts is dropped. A vague one is made more exact where the shape or the elements
        allow.
        """
        if value.place and not self._fits(value.place, tensor):
            value = FREE.caused_by(value.cause) if value.cause else step.doubted(FREE)
        if value.kind is Kind.FREE and not self._has_unrelated_shape(tensor):
            value = step.doubted(FREE)
        if value.kind is Kind.UNPLACED:
            return self._placed_by_size(value, tensor)
        if value.kind is not Kind.FREE and not value.reads_rows:
            value = patterns.refined(value, tensor, self.sizes)
        if value.by_place and not value.counts:
            return self._without_count(step, value)
        if value.mover and value.place in self._input_places:
            return value._replace(mover=None)
        return value

    def _without_count(self, step: Step, value: Value) -> Value:
        """Judge a value that differs with the row's place, but not as `stride * row + offset`.

        It can no longer be shown to index the row's own elements. So if it is computed from the rows' values too, the
        proof ends here, as where a table of positions is added along the batch.
        """
        assert value.place is not None
        if not value.reads_rows:
            # A count of more than rows may have been made into positions within each, as by a remainder.
            has_lost_count = any(operand.counts for operand in step.operands)
            return SIZED if has_lost_count and not value.place.is_own_axis else value
        if any(len(operand.counts) > 1 for operand in step.operands):
            return step.unproved(value)  # the node may take only the columns that do not count
        return step.suspected(value, How.BY_PLACE, value)

    def _placed_by_size(self, value: Value, tensor: Tensor) -> Value:
        """Give a value that has lost the rows a place again, if one axis has just their number as its size.

        It keeps its cause, so nothing is proved of it, but such an axis is worth following.
        """
        if tensor.shape is None or tensor.length is not None:
            return value
        place = self.sizes.leading_place(self.sizes.shape(tensor.shape))
        return rows_at(place).caused_by(value.cause) if place and place.is_own_axis else value

    def _fits(self, place: Place, tensor: Tensor) -> bool:
        return all(self.sizes.fits(place, shape) for shape in self._shapes(tensor))

    def _has_unrelated_shape(self, tensor: Tensor) -> bool:
        return not any(self.sizes.is_related(size) for shape in self._shapes(tensor) for size in shape)

    def _shapes(self, tensor: Tensor) -> list[Shape]:
        """The shape of a tensor, or those of the tensors in a sequence, or the length of a sequence of maps."""
        if tensor.items is not None:
            return [self.sizes.shape(item.dims) for item in tensor.items]
        if tensor.length is None:
            return [self.sizes.shape(tensor.dims)]
        length = self.sizes.normal(tensor.length)
        if not tensor.shape:
            return [(length,)]
        if self.sizes.is_related(length):
            raise UnknownError
        return [self.sizes.shape(tensor.shape)]


def _inherited(step: Step, shape_operands: Sequence[int]) -> list[Cause | None]:
    """Return the causes that a node's results take over from its operands.

    A size that is taken from all rows, as their longest length, is no suspect. So for an operand that gives only a
    shape, mixing becomes "not followed".
    """
    causes = [operand.cause for operand in step.operands]
    for slot in shape_operands:
        if step.has(slot) and step.operands[slot].is_mixed:
            causes[slot] = Cause(unfollowed=step.node.name)
    return causes


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
