"""A node as its axis rule sees it: operands to ask about, and ways to say where the rows go.

A row is all that belongs to one index along the followed axis, usually one sample of the batch. A slot is the position
of an operand. A cause is a reason why a value is not proved: a suspect node, which may mix rows, or a node that is not
followed.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import onnx

from hypothesis_onnx.axes import patterns
from hypothesis_onnx.axes.arithmetic import Arithmetic
from hypothesis_onnx.axes.flow import How, Suspect
from hypothesis_onnx.axes.values import FREE, SIZED, UNPLACED, Cause, Count, Kind, Value
from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.shapes.conditions import Condition, at_least
from hypothesis_onnx.shapes.elements import Element
from hypothesis_onnx.shapes.tensors import Origin, Shape, Tensor, UnknownError

# A label for each axis of an operand or a result, as in an Einsum. Axes with the same label run side by side.
Labels = Sequence[int | str]
# The label of an axis that the node works along. Axes beyond the last label have it too.
ALONG = "."


class Walk(Protocol):
    """What a rule may ask of the walk through the graph."""

    graph: Graph
    sizes: Arithmetic
    tensors: Mapping[str, Tensor]

    def value(self, name: str) -> Value: ...

    def turn(self, test: Condition) -> bool | None:
        """Which branch of an If this path takes. None if it may take either."""

    def branches_on_rows(self, test: Condition) -> bool:
        """Whether another path takes the other branch, for another number of rows."""

    def run(self, body: onnx.GraphProto, inputs: Sequence[Value]) -> list[Value]:
        """The outputs of a subgraph."""


def from_end(rank: int, along: Iterable[int] = ()) -> list[int | str]:
    """Labels that line axes up as broadcasting does, but for those that the node works along.

    from_end(3) is [-3, -2, -1], and from_end(3, [1]) is [-3, ALONG, -1].
    """
    worked = {axis % rank for axis in along}
    return [ALONG if axis in worked else axis - rank for axis in range(rank)]


class Step:
    """One visit to a node. Its methods raise where something is not known, and the walk then gives the node up."""

    def __init__(self, node: onnx.NodeProto, opset: int, operands: Sequence[Value], walk: Walk) -> None:
        self.node, self.opset, self.operands, self.walk = node, opset, operands, walk
        self.sizes = walk.sizes
        # The operands that the rule has accounted for. The proof ends at any other that is not free of the rows.
        self.taken: set[int] = set()

    def get(self, name: str, default: Any = None) -> Any:
        value = attribute(self.node, name, default)
        return value.decode() if isinstance(value, bytes) else value

    def has(self, slot: int) -> bool:
        return slot < len(self.node.input) and bool(self.node.input[slot])

    @property
    def slots(self) -> list[int]:
        return [slot for slot, name in enumerate(self.node.input) if name]

    def take(self, slot: int) -> Value:
        """Return an operand, and note that the rule answers for all the ways in which the result depends on it."""
        self.taken.add(slot)
        return self.operands[slot] if self.has(slot) else FREE

    def tensor(self, slot: int) -> Tensor:
        return self.walk.tensors[self.node.input[slot]]

    def shape(self, slot: int) -> Shape:
        return self.sizes.shape(self.tensor(slot).dims)

    def rank(self, slot: int) -> int:
        return self.tensor(slot).rank

    def result(self, index: int = 0) -> Tensor:
        return self.walk.tensors[self.node.output[index]]

    def result_shape(self, index: int = 0) -> Shape:
        return self.sizes.shape(self.result(index).dims)

    def elements(self, slot: int) -> list[Element]:
        """The elements of a small operand that is not computed from the rows, with None for each that is unknown."""
        tensor = self.tensor(slot)
        if self.operands[slot].reads_rows or not tensor.is_small or tensor.origin is Origin.ASSUMED:
            raise UnknownError
        return [self.sizes.element(element) for element in tensor.array.flat]

    def constants(self, slot: int, name: str = "", default: Any = None) -> Any:
        """The numbers in an operand, or in the attribute that older opsets have instead."""
        if not self.has(slot):
            return self.get(name, default)
        elements = self.elements(slot)
        if not all(isinstance(element, int | float) for element in elements):
            raise UnknownError
        return elements

    def counts(self, slot: int) -> tuple[Count, ...]:
        """How an operand's integers follow the row's place. Empty if that is not known."""
        value = self.operands[slot]
        if value.counts or value.by_place or value.kind in (Kind.SIZED, Kind.UNPLACED):
            return value.counts
        return (Count(0, None if value.reads_rows else patterns.element_range(self.tensor(slot), self.sizes)),)

    def is_same_along(self, slot: int, axis: int) -> bool | None:
        return patterns.is_same_along(self.walk.graph, self.node.input[slot], self.tensor(slot), axis)

    def doubted(self, result: Value) -> Value:
        """Mark a result as depending on the rows, or on their number, in a way that is not followed.

        If no row's values are involved it is only SIZED, and its elements may yet clear it. Otherwise the proof ends
        here.
        """
        if not result.reads_rows and not any(operand.reads_rows for operand in self.operands):
            return SIZED
        return self.unproved(result)

    def unproved(self, result: Value) -> Value:
        """The result, with this node named as one at which the proof ends."""
        return result._replace(by_place=False, counts=()).caused_by(Cause(unfollowed=self.node.name))

    def lost(self) -> Value:
        """A result of which nothing is known. The node is named, unless an earlier one has lost the rows already."""
        if any(operand.kind is Kind.UNPLACED and operand.is_doubted for operand in self.operands):
            return UNPLACED
        return self.doubted(SIZED)

    def suspected(self, result: Value, how: How, *culprits: Value, when: Condition | None = None) -> Value:
        """Mark a result with this node as a suspect, which may mix the rows of the `culprits` among its operands.

        `when` gives the sizes at which it may, by default from two rows on. If a culprit is not computed from the rows'
        values, the result is only doubted.
        """
        if not all(culprit.reads_rows for culprit in culprits):
            return self.doubted(result)
        result = result._replace(by_place=False, counts=())
        if any(culprit.is_mixed for culprit in culprits):  # only the first suspect on a way is named
            return result.caused_by(*(culprit.cause for culprit in culprits))
        when = at_least(self.sizes.named_dim, 2) if when is None else when
        if self.sizes.knows(~when.mapped(self.sizes.normal)):  # the path runs at no size at which it would mix
            return self.unproved(result)
        origin = next((culprit.mover for culprit in culprits if culprit.mover), None)
        return result.caused_by(Cause(suspect=Suspect(self.node.name, how, origin, when)))

    def carry(self, operands: Mapping[int, Labels], result: Labels, index: int = 0, broadcasts: bool = True) -> Value:
        """Return how one result depends on the rows, from a label for each axis of the operands and the result.

        Axes with the same label run side by side: the node treats each index alike, and apart from the others. It works
        along each axis whose label the result lacks, and is a suspect if the rows are there. A product of matrices
        takes "m." and ".n" to "mn". `index` says which result is meant, and `broadcasts` whether an axis of size 1 is
        stretched.
        """
        values = {slot: self.take(slot) for slot in operands if self.has(slot)}
        # The operands that hold the rows: those whose rows pass to an axis of the result, with its label, and the rest.
        passing: dict[int, int | str] = {}
        worked_along: list[int] = []
        for slot, value in values.items():
            if value.place is None:
                continue
            labels = list(operands[slot])
            label = labels[value.place.axis] if value.place.axis < len(labels) else ALONG
            if label != ALONG and label in list(result) and labels.count(label) == 1:
                passing[slot] = label
            else:
                worked_along.append(slot)

        if passing:
            carried = self._side_by_side(passing, operands, list(result), broadcasts)
        else:
            carried = self._without_place(worked_along, index)
        for slot in worked_along:
            carried = self.suspected(carried, How.WORKS_ALONG, values[slot])
        if any(value.kind is Kind.SIZED for value in values.values()):
            return self.doubted(carried)
        return carried

    def carry_each(self, operands: Mapping[int, Labels], *results: Labels) -> list[Value]:
        """Apply `carry` to each output that the node has, with the labels for each in turn."""
        wanted = results[: len(self.node.output)]
        return [self.carry(operands, labels, index) for index, labels in enumerate(wanted)]

    def _without_place(self, worked_along: Sequence[int], index: int) -> Value:
        """Return the value to start from where no operand's rows pass to the result. `carry` adds the causes.

        A result of an operand's very shape, as that of a Softmax, still has the rows where they were.
        """
        for slot in worked_along:
            if self.node.output[index] and self.shape(slot) == self.result_shape(index):
                return self.operands[slot]._replace(cause=None)
        return FREE

    def _side_by_side(
        self, passing: Mapping[int, int | str], operands: Mapping[int, Labels], result: Labels, broadcasts: bool
    ) -> Value:
        """Return the result for operands that each hold the rows on an axis that the result has too.

        They must all hold them under the same label and in the same order, or else one row meets another.
        """
        values = {slot: self.operands[slot] for slot in passing}
        # The result takes its place from one operand, at best one that is computed from the rows.
        leading = min(values, key=lambda slot: (not values[slot].reads_rows, values[slot].is_flat))
        leader, label = values[leading], passing[leading]
        assert leader.place is not None
        carried = Value(
            Kind.PLACED,
            leader.place._replace(axis=result.index(label)),
            reads_rows=leader.reads_rows,
            by_place=any(value.by_place for value in values.values()),
            is_flat=all(value.is_flat for value in values.values()),
            mover=leader.mover,
        )
        for slot, value in values.items():
            if passing[slot] != label or not self._lines_up(value, leader):
                return self.suspected(FREE, How.PAIRS_ROWS, leader, value)
        for slot, labels in operands.items():
            if self.has(slot) and self.operands[slot].kind is Kind.FREE and label in list(labels):
                carried = self._beside_free(carried, leader, slot, list(labels).index(label), broadcasts)
        return carried

    def _lines_up(self, value: Value, leader: Value) -> bool:
        """Return whether each index along the two values' axes belongs to the same row in both."""
        assert value.place is not None and leader.place is not None
        if value.is_flat:
            return self.sizes.are_equal(self.sizes.size_at(value.place), self.sizes.size_at(leader.place))
        return self.sizes.are_alike(value.place, leader.place)

    def _beside_free(self, carried: Value, leader: Value, slot: int, axis: int, broadcasts: bool) -> Value:
        """Return the result, where an axis of an operand that is free of the rows runs beside them.

        That is harmless if every row gets the same entries, as from a bias that is broadcast. A table with an entry for
        each row treats the rows by their place.
        """
        assert leader.place is not None
        size = self.shape(slot)[axis]
        if self.sizes.dim == 1 or (broadcasts and self.sizes.are_equal(size, 1)):
            return carried
        is_same = self.is_same_along(slot, axis)
        if is_same and self.sizes.are_equal(size, self.sizes.size_at(leader.place)):
            return carried
        # An axis of another dynamic size may be these rows under another name.
        if not isinstance(size, int):
            return self.doubted(carried)
        # A constant may have been made for a pinned number of rows, with the same entries for each.
        if self.sizes.is_disguised and (is_same is None or not leader.place.is_own_axis):
            return self.doubted(carried)
        return self.suspected(carried, How.BY_PLACE, leader)
