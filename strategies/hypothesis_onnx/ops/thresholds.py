"""Ways for a rule to note the numbers at which its node starts to behave otherwise (see shapes/edges.py)."""

from collections.abc import Callable

from onnx import TensorProto

from hypothesis_onnx.shapes import reals
from hypothesis_onnx.shapes.conditions import Condition
from hypothesis_onnx.shapes.elements import Element, varies
from hypothesis_onnx.shapes.node import Node
from hypothesis_onnx.shapes.sizes import Expr, Size, Symbolic

# Each type holds every whole number up to this one exactly.
LARGEST_WHOLE: dict[int, int] = {
    TensorProto.INT8: 2**7 - 1,
    TensorProto.UINT8: 2**8 - 1,
    TensorProto.INT16: 2**15 - 1,
    TensorProto.UINT16: 2**16 - 1,
    TensorProto.INT32: 2**31 - 1,
    TensorProto.UINT32: 2**32 - 1,
    TensorProto.BFLOAT16: 2**8,
    TensorProto.FLOAT16: 2**11,
    TensorProto.FLOAT: 2**24,
}


def _as_size(element: Element) -> "Size | None":
    """Return a number rounded down to a size, or None for a truth, an unknown element or one that is not finite."""
    if element is None or isinstance(element, Condition):
        return None
    return reals.rounded("floor", element)


def note_crossing(node: Node, first: Element, second: Element, margins: tuple[int, int] = (0, 0)) -> None:
    """Note where the first number overtakes the second, and where the second overtakes the first.

    With a margin of 1 for either of the two, it is enough that the numbers become equal.
    """
    if not isinstance(first, Symbolic) and not isinstance(second, Symbolic):
        return
    left, right = _as_size(first), _as_size(second)
    if left is not None and right is not None:
        node.changes_past(left + margins[0], right)
        node.changes_past(right + margins[1], left)


def noting_crossings(node: Node, pick: Callable[..., Element]) -> Callable[..., Element]:
    """Wrap a minimum or a maximum, so that it notes where it starts to pick its other operand."""

    def noting(first: Element, second: Element) -> Element:
        note_crossing(node, first, second)
        return pick(first, second)

    return noting


def note_period(node: Node, numerator: Element, divisor: Element) -> None:
    """Note where a number reaches a constant divisor: its remainder starts again, and its quotient leaves 0."""
    size, period = _as_size(numerator), _as_size(divisor)
    if size is not None and isinstance(period, int):
        node.changes_past(size, period - 1)


def noting_blocks(node: Node, divide: Callable[..., Element]) -> Callable[..., Element]:
    """Wrap a division of integers, so that it notes where positions reach their second block."""

    def noting(numerator: Element, divisor: Element) -> Element:
        if varies(numerator):
            note_period(node, numerator, divisor)
        return divide(numerator, divisor)

    return noting


def note_capacity(node: Node, element: Element, element_type: int) -> None:
    """Note where a whole number becomes too large for the type to hold it exactly."""
    if element_type in LARGEST_WHOLE and isinstance(element, Expr):
        node.changes_past(element, LARGEST_WHOLE[element_type])
        node.changes_past(-element, LARGEST_WHOLE[element_type] + 1)


def note_window(node: Node, attribute: str, distance: Size) -> None:
    """Note where the greatest distance between two positions outgrows the window that an attribute sets."""
    window = node.get(attribute, -1)
    if window >= 0:
        node.changes_past(distance, window)
