"""What a kernel demands of the values of an index, as a guard on sizes where sizes decide those values."""

import contextlib

from hypothesis_onnx.shapes.conditions import FALSE, Choice, Condition, all_of, at_least, at_most
from hypothesis_onnx.shapes.elements import extent, position
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.guards import Kind
from hypothesis_onnx.shapes.node import Marks, Node
from hypothesis_onnx.shapes.refusals import IndexOutside
from hypothesis_onnx.shapes.sizes import Expr, Size, TooComplexError, atoms, replace
from hypothesis_onnx.shapes.tensors import Origin, Tensor


def require_index(node: Node, indices: Tensor, size: Size, unless: Condition = FALSE, kind: Kind = "error") -> None:
    """Require valid indices into an axis of this size. Negative ones count from the end."""
    require_within(node, indices, -size, size - 1, unless, kind)


def require_within(
    node: Node, values: Tensor, low: Size, high: Size, unless: Condition = FALSE, kind: Kind = "error"
) -> None:
    """State that the kernel raises if any element is outside low..high, unless a condition holds."""
    unless |= values.is_empty
    why = IndexOutside(low, high)
    if values.origin is Origin.GIVEN:
        # The caller's own indices are taken to be valid, if any index is.
        node.require(unless | at_most(low, high), why=why)
        return
    marks = Marks(kind, assumes_values=values.origin is Origin.ASSUMED)
    listed = [element for element in values.contents or () if isinstance(element, int | Expr)]
    if listed and len(listed) == values.count:
        node.require(unless | all_of(at_least(size, low) & at_most(size, high) for size in listed), marks, why)
        return
    pattern = values.pattern
    if not isinstance(pattern, int | Expr):
        node.may_fail(~unless)
        return
    ends = extent(pattern, values.dims, node.facts.given(~unless))
    is_safe = unless | (at_least(ends.low, low) & at_most(ends.high, high)) if ends else unless
    if ends and ends.is_reached:
        node.require(is_safe, marks, why)
        return
    # The ends are only bounds, so an end outside the range need not mean that any element is.
    inside = all_of(at_most(position(axis), values.dims[axis] - 1) for axis in range(-values.rank, 0))
    with contextlib.suppress(TooComplexError):
        if node.knows(is_safe) or _is_always_within(node.facts.given(inside), pattern, low, high):
            return
    node.may_fail(~is_safe)


def _is_always_within(facts: Facts, pattern: Size, low: Size, high: Size) -> bool:
    """Return whether a formula for the elements is proved to stay in low..high, taking each choice in it case by case.

    That shows, for example, that a bucket of relative positions is small whichever way it was computed.
    """
    choice = next((atom for atom in atoms(pattern) if isinstance(atom, Choice)), None)
    if choice is None:
        return facts.implies(at_least(pattern, low) & at_most(pattern, high))
    sides = (choice.test, choice.then), (~choice.test, choice.otherwise)
    return all(
        _is_always_within(facts.given(test), replace(pattern, {choice: size}), low, high) for test, size in sides
    )
