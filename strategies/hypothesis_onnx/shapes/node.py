"""A node as its operator's rule sees it: attributes to read, and ways to state what the kernel demands."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, cast

import onnx

from hypothesis_onnx.model.graph import attribute
from hypothesis_onnx.shapes.capacities import Capacity, as_held, capacity_of
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, any_of, at_least, at_most, equal, truth
from hypothesis_onnx.shapes.elements import Element, varies
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.guards import Explanation, Kind, Reason
from hypothesis_onnx.shapes.reals import Number, rounded
from hypothesis_onnx.shapes.refusals import EmptyOperand, NegativeSize, Refusal, WrongRank, WrongShape, WrongWidth
from hypothesis_onnx.shapes.sizes import UNKNOWN, Expr, Size, variable
from hypothesis_onnx.shapes.tensors import Origin, Shape, Tensor, UnknownError

# Called with the node and a tensor for each input, or None for one that is left out.
SizeRule = Callable[..., Tensor | Sequence[Tensor]]


class AlwaysFailsError(Exception):
    """No size gets past this point."""


class UnsupportedError(Exception):
    """The node has a form that its rule does not cover. The message says which."""


class Marks(NamedTuple):
    """The properties of the guard that a demand becomes. `Guard` explains them."""

    kind: Kind = "error"
    is_channel_count: bool = False
    assumes_values: bool = False
    needs_optimiser: bool = False


_PLAIN = Marks()


class Walk(Protocol):
    """What rules ask of the interpreter, chiefly those of If, Loop and Scan."""

    def is_unusual(self, condition: Condition) -> bool:
        """Whether the condition holds only for an empty input, or for data that leave some tensor empty."""

    def is_exact(self, capacity: Capacity) -> bool:
        """Whether this walk takes the result to stay within its capacity."""

    def neighbours(self, node: onnx.NodeProto) -> tuple[onnx.NodeProto | None, list[onnx.NodeProto]]:
        """The node that makes this node's first operand, and those that read its first result."""

    def constant(self, name: str) -> Tensor | None:
        """A weight of the graph, which need not be an operand of the node."""

    def branch(self, condition: Condition) -> bool | None:
        """Which way this path goes; another path goes the other way. None if both must be taken at once."""

    def run(self, graph: onnx.GraphProto, inputs: Sequence[Tensor], where: Condition = TRUE) -> list[Tensor] | None:
        """The outputs of a subgraph that runs where the condition holds. None if it always fails there."""

    def dry_run(self, graph: onnx.GraphProto, inputs: Sequence[Tensor], where: Condition) -> list[Tensor] | None:
        """Like `run`, but no guard is kept."""


class Node:
    """One try of a rule. A rule that calls `decide` is tried again for each other answer.

    A rule states what the kernel demands with `require`, and what it cannot tell with `unsure_if` and `may_fail`. The
    node only collects these, and the interpreter makes them into guards and blind spots.
    """

    def __init__(self, proto: onnx.NodeProto, opset: int, facts: Facts, walk: Walk, answers: Sequence[bool]) -> None:
        self.proto, self.opset, self.facts, self.walk = proto, opset, facts, walk
        self.answers = list(answers)
        # The conditions that were decided, each as it was answered.
        self.decisions: list[Condition] = []
        self.demands: list[tuple[Marks, Condition]] = []
        self.explanations: list[Explanation] = []
        # Where the node may fail in ways that the demands do not state.
        self.blind_where: list[tuple[Reason, Condition]] = []
        # What is known of the sizes that this node made up.
        self.unknowns: list[Condition] = []
        # From `changes_past`: the node behaves otherwise where one of these is positive.
        self.excesses: list[Expr] = []
        self.capacities: list[Capacity] = []
        # Whether the rule looked at other nodes, so that it may say otherwise of a node with the same operands.
        self.has_looked_around = False

    def get(self, name: str, default: Any = None) -> Any:
        """Return an attribute's value, with a single string decoded."""
        value = attribute(self.proto, name, default)
        return value.decode() if isinstance(value, bytes) else value

    def knows(self, condition: Condition) -> bool:
        """Whether the condition is proved here. False does not mean that its opposite holds."""
        return condition == TRUE or (condition != FALSE and self.facts.implies(condition))

    def neighbours(self) -> tuple[onnx.NodeProto | None, list[onnx.NodeProto]]:
        """Return the node that makes the first operand, and those that read the first result."""
        self.has_looked_around = True
        return self.walk.neighbours(self.proto)

    def decide(self, condition: Condition) -> bool:
        """Stand in for an `if` on sizes. If both answers are possible, this try gets one and a later try the other."""
        if self.knows(~condition):
            return False
        if self.knows(condition):
            return True
        if len(self.decisions) == len(self.answers):
            self.answers.append(False)
        answer = self.answers[len(self.decisions)]
        self.decisions.append(condition if answer else ~condition)
        self.facts = self.facts.given(self.decisions[-1])
        return answer

    def require(self, condition: Condition | bool, marks: Marks = _PLAIN, why: Refusal | None = None) -> None:
        """State that the kernel raises unless this holds.

        The rest of the rule may take the condition for granted. If it can never hold, this try of the rule ends with
        AlwaysFailsError. `why` is the reason from which a finding's cause is told.
        """
        condition = truth(condition) if isinstance(condition, bool) else condition
        if self.knows(condition):
            return
        if self.knows(~condition):
            condition = FALSE
        # The demand holds only for this try, so it says nothing where a question has another answer.
        demand = ~all_of(self.decisions) | condition
        self.demands.append((marks, demand))
        self.explanations.append(Explanation(demand, why))
        if condition == FALSE:
            raise AlwaysFailsError
        self.facts = self.facts.given(condition)

    def require_shape(self, tensor: Tensor | None, *shape: Size) -> None:
        """Require exactly this shape of an operand, unless the operand is left out."""
        if tensor is not None:
            self.require(same_shape(tensor.dims, shape), why=WrongShape(tensor.dims, shape))

    def require_channels(self, size: Size, fixed: Size) -> None:
        """Require the number of channels or columns that a weight fixes."""
        self.require(equal(size, fixed), Marks(is_channel_count=isinstance(fixed, int)), WrongWidth(size, fixed))

    def require_cache(self, cache: Tensor | None, *shape: Size) -> None:
        """Require a shape that ends in heads, steps and head size. Weights fix the first and the last of these."""
        if cache is not None and cache.rank == len(shape):
            self.require_channels(cache.dims[-3], shape[-3])
            self.require_channels(cache.dims[-1], shape[-1])
        self.require_shape(cache, *shape)

    def require_filled(self, *tensors: Tensor) -> None:
        """Require that none of the tensors is empty."""
        for tensor in tensors:
            self.require(~tensor.is_empty, why=EmptyOperand(tensor.dims))

    def require_unset(self, *names: str) -> None:
        """Give up on a node that switches on one of these attributes, whose effect the rule does not follow."""
        for name in names:
            if self.get(name) not in (None, 0, "NONE"):
                raise UnsupportedError(f"it sets {name}")

    def has_output(self, position: int) -> bool:
        return position < len(self.proto.output) and bool(self.proto.output[position])

    def crashes_if(self, condition: Condition) -> None:
        """State that the kernel takes the process down where this holds, and does not merely raise."""
        self.require(~condition, Marks("crash"))

    def unsure_if(self, condition: Condition) -> None:
        """State that nothing is predicted where this holds, here or later."""
        self.require(~condition, Marks("unsure"))

    def unsure_if_empty(self, *tensors: Tensor | None) -> None:
        self.unsure_if(any_of(tensor.is_empty for tensor in tensors if tensor))

    def may_fail(self, where: Condition = TRUE, reason: Reason = Reason.DEPENDS_ON_DATA) -> None:
        """State that the kernel raises for some values, and otherwise gives what the rule returns."""
        if not self.knows(~where):
            self.blind_where.append((reason, all_of([*self.decisions, where])))

    def changes_past(self, value: Size, limit: Size) -> None:
        """Note that the node behaves otherwise, without raising, once the value is greater than the limit.

        Either may depend on the position of an element in the node's first result. The search tries both sides of such
        an edge.
        """
        excess = value - limit
        if isinstance(excess, Expr):
            self.excesses.append(excess)

    def computed_in(self, type_name: str, element: Element) -> Element:
        """Note that the kernel computes this element in a type that may overflow, and return what to go on with.

        That is the exact element, except in the second reading of overflows.py, which may want it wrapped or rounded.
        """
        capacity = capacity_of(element, type_name)
        if capacity is None:
            return element
        self.capacities.append(capacity)
        return element if self.walk.is_exact(capacity) else as_held(element, type_name)

    def require_countable(self, count: Size, limit: int, marks: Marks = _PLAIN) -> None:
        """State that the kernel raises if it has to add up more elements than this. It is treated as an overflow."""
        if isinstance(count, Expr):
            capacity = Capacity(count, limit, "int32")
            self.capacities.append(capacity)
            if self.walk.is_exact(capacity):
                return
        self.require(at_most(count, limit), marks)

    def unknown(self, most: "Size | None" = None) -> Expr:
        """Return a new size that the values decide."""
        size = variable(f"{UNKNOWN}{self.proto.name}#{len(self.unknowns)}")
        self.unknowns.append(TRUE if most is None else at_most(size, most))
        self.facts = self.facts.given(self.unknowns[-1])
        return size

    def unknown_integer(self) -> Size:
        """Return a number that the values decide. Unlike a size, it may be negative."""
        return self.unknown() - self.unknown()

    def reduce(self, size: Size) -> Size:
        """Return the size in the simplest terms that the facts allow."""
        return self.facts.reduce(size)

    def axis(self, axis: int, rank: int) -> int:
        """Require that the axis exists at this rank, and return it counted from 0."""
        self.require(-rank <= axis < rank)
        return operator.index(axis) % rank  # a malformed node may give a float

    def axes(self, data: Tensor, axes: Tensor | None = None, default: Iterable[int] = ()) -> list[int]:
        """Return the data's axes that the operand names, or else the attribute `axes`, each counted from 0."""
        return [self.axis(axis, data.rank) for axis in self.constants(axes, "axes", default)]

    def shape_of(self, tensor: Tensor, rank: int) -> Shape:
        """Require this rank, and return the shape. A tensor of which nothing was known has a rank from here on."""
        if tensor.shape is None:
            self.may_fail()
            return tuple(self.unknown() for _ in range(rank))
        self.require(tensor.rank == rank, why=WrongRank(tensor.shape, rank))
        return tensor.shape

    def elements(self, tensor: Tensor) -> tuple[Element, ...]:
        """Return the elements of a small tensor, with None for each that is not certain."""
        if not tensor.is_small:
            raise UnknownError
        known = tensor.contents if tensor.origin is not Origin.ASSUMED else None
        return tuple(None if varies(element) else element for element in known or tensor.array.flat)

    def sizes(self, tensor: Tensor) -> list[Size]:
        """Return the elements as sizes. One that is not known may be any integer."""
        found: list[Size | None] = []
        for element in self.elements(tensor):
            is_number = element is not None and not isinstance(element, Condition)
            found.append(rounded("int", cast(Number, element)) if is_number else None)
        if None in found:
            self.may_fail()
        return [self.unknown_integer() if size is None else size for size in found]

    def size(self, tensor: Tensor) -> Size:
        """Require a tensor of one element, and return that element as a size."""
        self.require(equal(tensor.count, 1))
        return self.sizes(tensor)[0]

    def new_shape(self, tensor: Tensor) -> Shape:
        """Return the elements as the sizes of a new tensor, and require that none is negative."""
        known = self.elements(tensor)
        if None in known:
            self.may_fail()
        shape = tuple(size if isinstance(size, int | Expr) else self.unknown() for size in known)
        self.require(all_of(at_least(size, 0) for size in shape), why=NegativeSize(shape))
        return shape

    def constants(self, tensor: Tensor | None, name: str = "", default: Any = None) -> Any:
        """Return the numbers in an input, or in the attribute that older opsets have instead."""
        if tensor is None:
            return self.get(name, default)
        if not all(isinstance(element, int | float) for element in self.elements(tensor)):
            raise UnknownError
        return list(self.elements(tensor))


def same_shape(first: Iterable[Size], second: Iterable[Size]) -> Condition:
    """Return the condition that two shapes have the same rank and equal sizes."""
    first, second = tuple(first), tuple(second)
    return all_of(map(equal, first, second)) if len(first) == len(second) else FALSE
