"""Operators that compare numbers, combine truths, or choose by them."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

from onnx import TensorProto

from hypothesis_onnx.ops.elementwise import combine
from hypothesis_onnx.ops.table import Trait, rule
from hypothesis_onnx.ops.thresholds import note_crossing
from hypothesis_onnx.ops.values import Clue, Context, Use, moves
from hypothesis_onnx.shapes import reals
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, at_least, at_most, cases, choose, equal
from hypothesis_onnx.shapes.elements import Element
from hypothesis_onnx.shapes.node import Node
from hypothesis_onnx.shapes.tensors import Origin, Tensor

_COMPARISONS: dict[str, Callable[[Any, Any], Condition]] = {
    "Equal": equal,
    "LessOrEqual": at_most,
    "GreaterOrEqual": at_least,
    "Less": lambda left, right: ~at_least(left, right),
    "Greater": lambda left, right: ~at_most(left, right),
}
# Whether the result changes as soon as the operands are equal: when the first grows, and when the second does.
_MARGINS = {"Equal": (1, 1), "Less": (1, 0), "GreaterOrEqual": (1, 0), "Greater": (0, 1), "LessOrEqual": (0, 1)}


def _with_numbers(use: Use, context: Context) -> Clue | None:
    """Suggest the constants that an input is compared with as values for it, since the result changes at them."""
    values = use.graph.constant(use.other)
    marks = [] if values is None else [use.undo(value) for value in values.astype(float).tolist() if abs(value) < 2**53]
    return Clue("selector", landmarks=tuple(marks)) if marks else None


def _with_positions(use: Use, context: Context) -> Clue | None:
    """Recognise lengths by their comparison with a Range, as in `arange(n) < lengths`, and limit them to that n."""
    name = use.other
    while (node := use.graph.producer.get(name)) and node.input:
        if node.op_type == "Range":
            is_per_row = len(context.port.shape or ()) <= 1 or (context.port.shape or (0,))[-1] == 1
            size = context.dim(name, 0)
            return Clue("length", dim=size if isinstance(size, str) else None) if is_per_row else None
        if node.op_type not in ("Unsqueeze", "Cast", "Expand", "Reshape", "Tile", "Identity"):
            break
        name = node.input[0]
    return None


_COMPARES: tuple[Trait, ...] = ("broadcasts", "compares", "joins", "discontinuous")
_ORDERS: tuple[Trait, ...] = (*_COMPARES, "orders")
_ORDERED = dict.fromkeys((0, 1), (_with_numbers, _with_positions))


@rule("Equal", since=7, traits=_COMPARES, takes=dict.fromkeys((0, 1), _with_numbers), comparison=operator.eq)
@rule("Less", since=7, traits=_ORDERS, takes=_ORDERED, comparison=operator.lt)
@rule("LessOrEqual", since=7, traits=_ORDERS, takes=_ORDERED, comparison=operator.le)
@rule("Greater", since=7, traits=_ORDERS, takes=_ORDERED, comparison=operator.gt)
@rule("GreaterOrEqual", since=7, traits=_ORDERS, takes=_ORDERED, comparison=operator.ge)
def compare(node: Node, first: Tensor, second: Tensor) -> Tensor:
    """Broadcast the operands, and give a condition on sizes for each pair of elements that is known."""

    def function(left: Any, right: Any) -> Element:
        """Return the condition under which the comparison of two elements is true, or None if that is not known."""
        if isinstance(left, Condition):
            return cases(left, right, ~right)  # only Equal takes bools
        if isinstance(left, int | float) and isinstance(right, int | float):
            is_ordered = left <= right or left > right  # a NaN is not
            # The comparisons take only sizes, so a 0 or a 1 in the same order stands for each number.
            return _COMPARISONS[node.proto.op_type](int(left > right), int(left < right)) if is_ordered else FALSE
        note_crossing(node, left, right, _MARGINS[node.proto.op_type])
        left, right = reals.whole(left), reals.whole(right)
        return None if left is None or right is None else _COMPARISONS[node.proto.op_type](left, right)

    result = combine(node, function, TensorProto.BOOL, first, second)
    # Ids are compared with one number to find the padding, and ordinary ids have none.
    finds_padding = first.origin is Origin.GIVEN and not first.is_small and second.count == 1 and second.is_constant
    if node.proto.op_type == "Equal" and finds_padding:
        return dataclasses.replace(result, pattern=FALSE, origin=Origin.ASSUMED)
    return result


@rule("And", since=7, traits=("broadcasts", "joins", "logical", "applies tables"))
@rule("Or Xor", since=7, traits=("broadcasts", "joins", "logical"))
@rule("Not", traits=("logical",))
def logic(node: Node, *operands: Tensor) -> Tensor:
    """And, Or, Xor and Not broadcast their operands, and join the conditions that are known for their elements."""
    functions: dict[str, Callable[..., Element]] = {
        "And": Condition.__and__,
        "Or": Condition.__or__,
        "Xor": lambda left, right: cases(left, ~right, right),
        "Not": Condition.__invert__,
    }
    return combine(node, functions[node.proto.op_type], TensorProto.BOOL, *operands)


def _where(test: Any, then: Any, otherwise: Any) -> Element:
    """Return the element that Where picks, or None if it is not known."""
    if isinstance(test, Condition) and test in (TRUE, FALSE):
        chosen: Element = then if test == TRUE else otherwise  # the other one need not be known
        return chosen
    if test is None or then is None or otherwise is None:
        return None
    if isinstance(then, Condition):
        return cases(test, then, otherwise)
    then, otherwise = reals.whole(then), reals.whole(otherwise)
    return None if then is None or otherwise is None else choose(test, then, otherwise)


@rule("Where", traits=("broadcasts", "joins", "places", "applies tables"), passes=moves(1, 2))
def where(node: Node, test: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return combine(node, _where, then.element_type, test, then, otherwise, takes_unknowns=True)
