"""Sizes that pass through floating point, as in ceil(height / 2) or a Resize by a scale.

A whole number in a float is taken to be exact, which float32 is up to 16,777,216. overflows.py looks beyond that.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import FALSE, Condition, at_least, choose, equal
from hypothesis_onnx.shapes.intervals import INFINITY, UNBOUNDED, Bounds
from hypothesis_onnx.shapes.sizes import NO_NAMES, Atom, Expr, Names, Size, Symbolic, TooComplexError, Values

Number: TypeAlias = "Size | float | Real"

LARGEST_EXACT = 2**24
# A product with a constant such as 0.5 or 1.25 is exact. One with more binary digits than this may be rounded.
FINEST_FRACTION = 256
# In characters of its key. A detector's resizing of its picture takes 300.
LONGEST_ROUNDED = 3000
_MOST_REMEMBERED = 4096
# A rounded float is clipped to this. It is beyond any real size, and leaves an int64 room for further arithmetic.
_LARGEST_RESULT = 2.0**40

# Each is monotonic in each operand, while no operand changes its sign.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "sqrt": np.sqrt,
    "log": np.log,
    "exp": np.exp,
    "cast": np.positive,
    # Like a cast, but never taken for exact (see capacities.py).
    "held": np.positive,
}
ROUNDINGS = {"floor": np.floor, "ceil": np.ceil, "int": np.trunc, "round": np.rint}


class Real(Symbolic):
    """A float that is computed from sizes, by one of the FUNCTIONS in one type."""

    def __init__(self, function: str, dtype: str, *operands: Number) -> None:
        keys = (operand.key if isinstance(operand, Symbolic) else repr(operand) for operand in operands)
        super().__init__(f"{function}:{dtype}({','.join(keys)})", (op for op in operands if isinstance(op, Symbolic)))
        if self.weight > sizes.HEAVIEST_SIZE:
            raise TooComplexError("the formula is too complex")
        self.function, self.dtype, self.operands = function, dtype, operands

    @property
    def sizes(self) -> list[Expr]:
        """The sizes that it is computed from, at any depth."""
        found = [operand for operand in self.operands if isinstance(operand, Expr)]
        for operand in self.operands:
            if isinstance(operand, Real):
                found += operand.sizes
        return found

    def evaluate(self, values: Values) -> Any:
        return _calculate(self.function, self.dtype, *(_value(operand, values) for operand in self.operands))

    def mapped(self, change: Callable[[Size], Size]) -> Number:
        return real(self.function, self.dtype, *(map_number(operand, change) for operand in self.operands))

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        """Return the least and the greatest result at the operands' ends, or no bounds if it may be undefined."""
        ends = [_bounds(operand, bounds_of) for operand in self.operands]
        (first_low, _), (last_low, last_high) = ends[0], ends[-1]
        is_undefined = self.function in ("pow", "sqrt", "log") and first_low < 0
        may_divide_by_zero = self.function == "div" and last_low <= 0 <= last_high
        if is_undefined or may_divide_by_zero:
            return UNBOUNDED
        corners = _calculate(self.function, self.dtype, *np.meshgrid(*(np.array(pair, float) for pair in ends)))
        return UNBOUNDED if np.isnan(corners).any() else (float(corners.min()), float(corners.max()))

    def text(self, names: Names = NO_NAMES) -> str:
        words = (operand.text(names) if isinstance(operand, Symbolic) else f"{operand:g}" for operand in self.operands)
        return f"{self.function}({', '.join(words)})"


class Rounded(Atom):
    """A float as an integer, where integer arithmetic cannot say the same. No reasoning looks inside it."""

    def __init__(self, rounding: str, number: Real) -> None:
        super().__init__(f"{rounding}[{number.key}]", *map(sizes.variable, sorted(number.variables)))
        if len(self.key) > LONGEST_ROUNDED:
            raise TooComplexError("the formula is too complex")
        self.rounding, self.number = rounding, number

    def evaluate(self, values: Values) -> Any:
        """Compute it as `compute` does, with a cache for single sizes."""
        point = tuple((name, values[name]) for name in self.variables)
        if all(isinstance(size, int) for _, size in point):
            return _value_at(self, point)
        return self.compute(values)

    def compute(self, values: Values) -> Any:
        """Compute the float and round it. A NaN gives 0, and a huge result is clipped so that it fits an int64."""
        number = np.asarray(self.number.evaluate(values), float)
        whole = np.clip(np.nan_to_num(ROUNDINGS[self.rounding](number)), -_LARGEST_RESULT, _LARGEST_RESULT)
        return whole.astype(np.int64) if np.ndim(whole) else int(whole)

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        found = rounded(self.rounding, self.number.mapped(change))
        return 0 if found is None else found

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        low, high = (float(ROUNDINGS[self.rounding](end)) for end in self.number.bounds(bounds_of))
        return int(low) if math.isfinite(low) else -INFINITY, int(high) if math.isfinite(high) else INFINITY

    def text(self, names: Names = NO_NAMES) -> str:
        return f"{self.rounding}({self.number.text(names)})"


@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def _value_at(atom: Rounded, point: tuple[tuple[str, int], ...]) -> Any:
    """Compute a rounded float at one point, and remember it.

    Every size behind a detector's resizing holds the same few atoms, and NumPy is slow on single numbers.
    """
    return atom.compute(dict(point))


def real(function: str, dtype: str, *operands: Number) -> Number:
    """Apply a function in floating point. The result is a plain size if it is whole and the type holds it exactly."""
    if not any(isinstance(operand, Symbolic) for operand in operands):
        return float(_calculate(function, dtype, *operands))
    wholes = [size for size in map(whole, operands) if size is not None]
    if len(wholes) == len(operands) and function in WHOLE_FUNCTIONS:
        size = WHOLE_FUNCTIONS[function](*wholes)
        if _is_exact(size, dtype):
            return size
    return Real(function, dtype, *operands)


def _is_exact(size: Size, dtype: str) -> bool:
    """Whether the type has enough digits for the size at everyday lengths. A factor of 2 takes no digit."""
    common = math.gcd(*(factor for _, factor in sizes.terms_of(size))) or 1
    limit = LARGEST_EXACT if dtype == "float32" else 2**53
    power_of_two = common & -common
    return dtype != "float16" and not sizes.outgrows(size, limit * power_of_two + 1)


WHOLE_FUNCTIONS: dict[str, Callable[..., Size]] = {
    "add": lambda first, second: first + second,
    "sub": lambda first, second: first - second,
    "mul": lambda first, second: first * second,
    "min": sizes.minimum,
    "max": sizes.maximum,
    "cast": lambda size: size,
}


def whole(number: Number) -> "Size | None":
    """Return the number as a size if it is known to be whole and exact, as 3.0 is, or else None."""
    if isinstance(number, float):
        return int(number) if number.is_integer() and abs(number) <= LARGEST_EXACT else None
    return None if isinstance(number, Real) else number


def rounded(rounding: str, number: Number) -> "Size | None":
    """Return the number as an integer, or None for an infinity or a NaN.

    `rounding` is a key of ROUNDINGS. An exact fraction becomes integer arithmetic, so ceil(h / 2) is (h + 1) // 2. Any
    other formula becomes a `Rounded` atom.
    """
    if isinstance(number, float):
        return int(ROUNDINGS[rounding](number)) if math.isfinite(number) else None
    if not isinstance(number, Real):
        return number
    exact = None if rounding == "round" else ratio(number, may_round=True)
    if exact is None:
        return Rounded(rounding, number).size
    numerator, divisor = exact
    down, up = numerator // divisor, -(-numerator // divisor)
    if rounding == "int":
        return choose(at_least(numerator, 0), down, up)
    return down if rounding == "floor" else up


def vanishes(number: Number) -> Condition:
    """Return where a fraction is 0. For any other number it is FALSE, as `rounded` claims nothing of those."""
    exact = ratio(number)
    return FALSE if exact is None else equal(exact[0], 0)


def map_number(number: Number, change: Callable[[Size], Size]) -> Number:
    if isinstance(number, Real):
        return number.mapped(change)
    return change(number) if isinstance(number, Expr) else number


def ratio(number: Number, may_round: bool = False) -> tuple[Size, Size] | None:
    """Return the number as a numerator and a divisor, or None if a float would not hold it exactly.

    With `may_round`, the last division may be inexact. It never rounds onto a whole number, so its floor is right.
    """
    if isinstance(number, float):
        if not abs(number) <= LARGEST_EXACT:
            return None
        fraction = Fraction(number)
        return fraction.as_integer_ratio() if fraction.denominator <= FINEST_FRACTION else None
    if not isinstance(number, Real):
        return number, 1
    parts = [ratio(operand) for operand in number.operands]
    first, last = parts[0], parts[-1]
    if first is None or last is None:
        return None
    found = _combined(number.function, first, last, may_round)
    return found if found and _is_exact(found[0], number.dtype) else None


def _combined(
    function: str, first: tuple[Size, Size], second: tuple[Size, Size], may_round: bool
) -> tuple[Size, Size] | None:
    """Apply a function to two fractions, each a numerator and a divisor. None if the result may be no exact fraction.

    A division needs a divisor that is not negative, and one that is a power of two unless `may_round` is set.
    """
    (top, bottom), (other_top, other_bottom) = first, second
    if function == "cast":
        return first
    if function == "add":
        return top * other_bottom + other_top * bottom, bottom * other_bottom
    if function == "sub":
        return top * other_bottom - other_top * bottom, bottom * other_bottom
    if function == "mul":
        return top * other_top, bottom * other_bottom
    if function != "div" or other_top == 0 or sizes.bounds(other_top)[0] < 0:
        return None
    is_power_of_two = isinstance(other_top, int) and other_top.bit_count() == 1
    return (top * other_bottom, bottom * other_top) if is_power_of_two or may_round else None


def _calculate(function: str, dtype: str, *operands: Any) -> Any:
    with np.errstate(all="ignore"):
        return FUNCTIONS[function](*(np.asarray(operand, float).astype(dtype) for operand in operands))


def _value(number: Number, values: Values) -> Any:
    if isinstance(number, Real):
        return number.evaluate(values)
    return number if isinstance(number, float) else sizes.evaluate(number, values)


def _bounds(number: Number, bounds_of: Callable[[Size], Bounds]) -> Bounds:
    if isinstance(number, Real):
        return number.bounds(bounds_of)
    return (number, number) if isinstance(number, float) else bounds_of(number)
