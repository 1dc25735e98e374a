"""Exact fractions of sizes, and the functions on them that exporters write in the names of dims.

A name such as `floor(h/2 - 1/2) + 1` is a whole number, but its parts are not. Whatever cannot be computed exactly
raises ValueError, since a formula that is nearly right would blame a healthy model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import at_least, choose
from hypothesis_onnx.shapes.reals import FINEST_FRACTION
from hypothesis_onnx.shapes.sizes import Size, TooComplexError

# A power of a power soon has more digits than there is memory. No size needs more than these.
HIGHEST_POWER = 8
LARGEST_NUMBER = 2**63


@dataclass(frozen=True)
class Ratio:
    """A fraction of two sizes, which is not cancelled."""

    numerator: Size
    denominator: Size = 1
    # It is a quotient of floats, as t / 3. Rounding it gives the right whole number, but 3 * (t / 3) may not be t.
    is_inexact: bool = False

    def __neg__(self) -> "Ratio":
        return Ratio(-self.numerator, self.denominator, self.is_inexact)

    def __add__(self, other: "Ratio") -> "Ratio":
        ours, theirs, denominator = _over_one_denominator(self, other)
        return Ratio(ours + theirs, denominator)

    def __sub__(self, other: "Ratio") -> "Ratio":
        return self + -other

    def __mul__(self, other: "Ratio") -> "Ratio":
        _require_exact(self, other)
        return Ratio(self.numerator * other.numerator, self.denominator * other.denominator)

    def __truediv__(self, other: "Ratio") -> "Ratio":
        _require_divisor(other)
        ours, theirs, _ = _over_one_denominator(self, other)
        return Ratio(ours, theirs)

    def __floordiv__(self, other: "Ratio") -> "Ratio":
        return _floor(self / other)

    def __mod__(self, other: "Ratio") -> "Ratio":
        _require_divisor(other)
        ours, theirs, denominator = _over_one_denominator(self, other)
        return Ratio(ours % theirs, denominator)

    def __pow__(self, other: "Ratio") -> "Ratio":
        """Raise to a small whole power. Anything larger is refused, since a dim's name can be any text."""
        exponent = other.numerator
        if other.denominator != 1 or not isinstance(exponent, int) or not 0 <= exponent <= HIGHEST_POWER:
            raise ValueError("the exponent is not a small whole number")
        power = Ratio(1)
        for _ in range(exponent):
            power *= self
        terms = sizes.terms_of(power.numerator) + sizes.terms_of(power.denominator)
        if any(abs(factor) > LARGEST_NUMBER for _, factor in terms):
            raise TooComplexError("the formula is too complex")
        return power

    def rounded_down(self) -> Size:
        return self.numerator if self.denominator == 1 else self.numerator // self.denominator


def decimal(text: str) -> Ratio:
    """Read a number such as 0.25. One such as 0.7 is refused: no float equals it, and int(0.7 * 90) is 62."""
    fraction = Fraction(text)
    if not _is_power_of_two(fraction.denominator) or fraction.denominator > FINEST_FRACTION:
        raise ValueError(f"no float is exactly {text}")
    return Ratio(fraction.numerator, fraction.denominator)


def call(function: str, operands: list[Ratio]) -> Ratio:
    """Apply a function by its name, in capitals or not."""
    name = function.lower()
    if name in _OF_ONE and len(operands) == 1:
        return _OF_ONE[name](operands[0])
    if name in _OF_TWO and len(operands) == 2:
        return _OF_TWO[name](operands[0], operands[1])
    if name in _OF_MANY and len(operands) >= 2:
        return _extreme(_OF_MANY[name], operands)
    if name == "modularindexing" and len(operands) == 3:
        return operands[0] // operands[1] % operands[2]
    raise ValueError(f"there is no function {function!r} of {len(operands)} operands")


def _over_one_denominator(first: Ratio, second: Ratio) -> tuple[Size, Size, Size]:
    """Return the two numerators, and the denominator that they then share."""
    _require_exact(first, second)
    return (
        first.numerator * second.denominator,
        second.numerator * first.denominator,
        first.denominator * second.denominator,
    )


def _require_exact(*operands: Ratio) -> None:
    if any(operand.is_inexact for operand in operands):
        raise ValueError("it computes with a rounded float")


def _require_divisor(divisor: Ratio) -> None:
    if divisor.numerator == 0:
        raise ValueError("it divides by zero. Use a divisor of 1 or more.")


def _require_positive(denominator: Size) -> None:
    """Refuse a denominator that may be negative, since comparing numerators would then turn the order round."""
    if sizes.bounds(denominator)[0] < 0:
        raise ValueError("the sign of a divisor is not known")


def _is_power_of_two(size: Size) -> bool:
    return isinstance(size, int) and size.bit_count() == 1


def _floor(number: Ratio) -> Ratio:
    return Ratio(number.rounded_down())


def _ceiling(number: Ratio) -> Ratio:
    return -_floor(-number)


def _truncated(number: Ratio) -> Ratio:
    """Round towards zero."""
    _require_positive(number.denominator)
    down = number.rounded_down()
    up = _ceiling(number).numerator
    return Ratio(choose(at_least(number.numerator, 0), down, up))


def _float_quotient(dividend: Ratio, divisor: Ratio) -> Ratio:
    """Divide as floats do. The result is exact only if its denominator is a power of two."""
    exact = dividend / divisor
    return Ratio(exact.numerator, exact.denominator, is_inexact=not _is_power_of_two(exact.denominator))


def _extreme(pick: Callable[[Size, Size], Size], operands: list[Ratio]) -> Ratio:
    """Return the minimum or the maximum of fractions, by picking among their numerators over one denominator."""
    found = operands[0]
    for operand in operands[1:]:
        first, second, denominator = _over_one_denominator(found, operand)
        _require_positive(denominator)
        found = Ratio(pick(first, second), denominator)
    return found


# SymPy's names, which ONNX Runtime's shape inference writes too, and those that PyTorch adds.
_OF_ONE: dict[str, Callable[[Ratio], Ratio]] = {
    "floor": _floor,
    "floortoint": _floor,
    "ceil": _ceiling,
    "ceiling": _ceiling,
    "ceiltoint": _ceiling,
    "trunctoint": _truncated,
    "trunctofloat": _truncated,
    "tofloat": lambda number: number,
    "identity": lambda number: number,
    "abs": lambda number: _extreme(sizes.maximum, [number, -number]),
}
_OF_TWO: dict[str, Callable[[Ratio, Ratio], Ratio]] = {
    "mod": Ratio.__mod__,
    "pythonmod": Ratio.__mod__,
    "floordiv": Ratio.__floordiv__,
    "cleandiv": Ratio.__floordiv__,
    "ceildiv": lambda dividend, divisor: _ceiling(dividend / divisor),
    "inttruediv": _float_quotient,
    "floattruediv": _float_quotient,
    "powbynatural": Ratio.__pow__,
}
_OF_MANY: dict[str, Callable[[Size, Size], Size]] = {"min": sizes.minimum, "max": sizes.maximum}
