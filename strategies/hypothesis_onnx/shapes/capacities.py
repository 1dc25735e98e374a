"""How large a number that is computed from sizes may grow before its type wraps it around or rounds it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hypothesis_onnx.shapes import reals, sizes
from hypothesis_onnx.shapes.elements import Element
from hypothesis_onnx.shapes.intervals import UNBOUNDED, Bounds
from hypothesis_onnx.shapes.reals import Real
from hypothesis_onnx.shapes.sizes import NO_NAMES, Atom, Expr, Names, Size, Values

# Some kernels compute with int64 by way of a double, and so keep only its 53 binary digits.
INT_VIA_DOUBLE = "int64 via float64"
_LARGEST_INTEGERS = {"int32": 2**31 - 1, "int64": 2**63 - 1, INT_VIA_DOUBLE: 2**53}
_LARGEST_WHOLE_FLOATS = {"float32": 2**24, "float64": 2**53}


@dataclass(frozen=True)
class Capacity:
    """A result is exact as long as the magnitude of `size`, which may be a pattern, is at most `limit`."""

    size: Expr
    limit: int
    type_name: str


class Wrapped(Atom):
    """An integer as its type really holds it. It can be evaluated, but no reasoning looks inside it."""

    def __init__(self, exact: Expr, type_name: str) -> None:
        super().__init__(f"wrapped:{type_name}", exact)
        self.exact, self.type_name = exact, type_name

    def evaluate(self, values: Values) -> Any:
        return _wrap(sizes.evaluate(self.exact, values), self.type_name)

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        return wrapped(change(self.exact), self.type_name)

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        return UNBOUNDED

    def text(self, names: Names = NO_NAMES) -> str:
        return f"{self.type_name.split()[-1]}({self.exact.text(names)})"


class WrappedQuotient(Atom):
    """An integer division as C has it, of numbers that may have wrapped. Splitting it by their signs would not end."""

    def __init__(self, numerator: Size, divisor: Size) -> None:
        super().__init__("wrapped:div", numerator, divisor)

    def evaluate(self, values: Values) -> Any:
        numerator, divisor = (sizes.evaluate(operand, values) for operand in self.operands)
        magnitude = abs(numerator) // (abs(divisor) + (divisor == 0))
        is_negative = (numerator < 0) != (divisor < 0)
        return magnitude * (1 - 2 * is_negative)

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        changed = WrappedQuotient(*map(change, self.operands))
        return changed.size if changed.variables else int(changed.evaluate({}))

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        return UNBOUNDED

    def text(self, names: Names = NO_NAMES) -> str:
        numerator, divisor = (sizes.text(operand, names) for operand in self.operands)
        return f"int(({numerator}) / ({divisor}))"


def may_have_wrapped(size: Size) -> bool:
    return any(isinstance(atom, Wrapped) for atom in sizes.atoms(size))


def wrapped(size: Size, type_name: str) -> Size:
    """Return the size as an integer type holds it: computed at once for a number, and otherwise as a `Wrapped` atom."""
    return int(_wrap(size, type_name)) if isinstance(size, int) else Wrapped(size, type_name).size


def _wrap(number: Any, type_name: str) -> Any:
    """Wrap an int, or an array of int64, which NumPy has already wrapped at 64 bits."""
    is_array = isinstance(number, np.ndarray)
    if type_name == INT_VIA_DOUBLE:
        with np.errstate(invalid="ignore"):
            return number.astype(float).astype(np.int64) if is_array else int(float(number))
    if type_name == "int64" and is_array:
        return number
    half = _LARGEST_INTEGERS[type_name] + 1
    return (number + half) % (2 * half) - half


def capacity_of(element: Element, type_name: str) -> Capacity | None:
    """Return the limit up to which the type holds this result exactly, or None if there is no such limit to watch.

    There is none for a constant, or for a float that the analysis never takes for exact.
    """
    if type_name in _LARGEST_INTEGERS:
        return Capacity(element, _LARGEST_INTEGERS[type_name], type_name) if isinstance(element, Expr) else None
    if type_name not in _LARGEST_WHOLE_FLOATS or not isinstance(element, Expr | Real):
        return None
    exact = reals.ratio(element)
    numerator, divisor = exact or reals.ratio(element, may_round=True) or (0, 1)
    if not isinstance(numerator, Expr):
        return None
    common = math.gcd(*(factor for _, factor in numerator.terms))
    # A factor of 2 takes no digit of a float. In a quotient that may be rounded, only what cancels is free.
    power_of_two = common & -common
    free = power_of_two if exact else math.gcd(common, *(factor for _, factor in sizes.terms_of(divisor)))
    return Capacity(numerator, _LARGEST_WHOLE_FLOATS[type_name] * free, type_name)


def as_held(element: Element, type_name: str) -> Element:
    """Return the result in a form that wraps around or rounds as its type does."""
    if type_name in _LARGEST_INTEGERS and isinstance(element, Expr):
        return wrapped(element, type_name)
    return Real("held", type_name, element) if isinstance(element, Expr | Real) else element
