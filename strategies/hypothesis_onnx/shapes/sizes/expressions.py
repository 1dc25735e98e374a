"""The atoms and the polynomials of which sizes are made, and the arithmetic that keeps them in the normal form."""

import functools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hypothesis_onnx.shapes.intervals import INFINITY, UNBOUNDED, Bounds, floor_of, overlap, times
from hypothesis_onnx.shapes.sizes.symbolic import NO_NAMES, Names, Symbolic, TooComplexError, Values, remembered

Size: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"
# No export needs a tenth as many operations for one size. A graph that squares its sizes again and again does.
HEAVIEST_SIZE = 600


class Atom(Symbolic):
    """An operand of a polynomial: a variable, or an operation that is neither a sum nor a product."""

    def __init__(self, label: str, *operands: Size) -> None:
        super().__init__(f"{label}({','.join(map(key_of, operands))})", operands)
        self.operands = operands

    @cached_property
    def size(self) -> "Expr":
        """The size that is this atom alone."""
        return Expr((((self,), 1),))

    def evaluate(self, values: Values) -> Any:
        raise NotImplementedError

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        """Return the same operation on changed operands."""
        return self.size

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        """Return the least and the greatest value, given a way to bound the operands."""
        raise NotImplementedError


class Variable(Atom):
    """A size that the inputs decide, such as the length of an axis."""

    def __init__(self, name: str) -> None:
        super().__init__(repr(name))
        self.name = name
        self.variables = frozenset([name])

    def evaluate(self, values: Values) -> Any:
        return values[self.name]

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        return 0, INFINITY

    def text(self, names: Names = NO_NAMES) -> str:
        name = names.get(self.name, self.name)
        return f"({name})" if set(name) & set(" +-*/%") else name


class Division(Atom):
    """A quotient, or a remainder by a divisor that varies. A remainder by a constant is kept as x - k * (x // k)."""

    def __init__(self, sign: str, numerator: Size, divisor: Size) -> None:
        super().__init__(sign, numerator, divisor)
        self.sign, self.numerator, self.divisor = sign, numerator, divisor

    def evaluate(self, values: Values) -> Any:
        numerator = evaluate(self.numerator, values)
        divisor = evaluate(self.divisor, values)
        divisor = divisor + (divisor == 0)  # turns 0 into 1, in an array too
        return numerator // divisor if self.sign == "//" else numerator % divisor

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        operation = quotient if self.sign == "//" else remainder
        return operation(change(self.numerator), change(self.divisor))

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        low, high = bounds_of(self.numerator)
        least_divisor, greatest_divisor = bounds_of(self.divisor)
        if least_divisor < 0:
            return UNBOUNDED
        least_divisor = max(least_divisor, 1)
        greatest_divisor = max(greatest_divisor, 1)
        if self.sign == "%":
            if low >= 0:
                return 0, min(greatest_divisor - 1, high)
            return 0, greatest_divisor - 1
        lowest = min(_bound_of_quotient(low, least_divisor), _bound_of_quotient(low, greatest_divisor))
        highest = max(_bound_of_quotient(high, least_divisor), _bound_of_quotient(high, greatest_divisor))
        return lowest, highest

    def text(self, names: Names = NO_NAMES) -> str:
        from hypothesis_onnx.shapes.printing import operand_text  # which builds on this module

        return f"{operand_text(self.numerator, names)} {self.sign} {operand_text(self.divisor, names)}"


def _bound_of_quotient(end: float, divisor: float) -> float:
    """Divide one bound by another. As a divisor grows without end, the quotient settles at 0 or -1."""
    if divisor == INFINITY:
        return -1 if end < 0 else 0
    return floor_of(end, int(divisor))


class Extreme(Atom):
    """The "min" or the "max" of two sizes, where it is not known which one that is."""

    def __init__(self, function: str, first: Size, second: Size) -> None:
        super().__init__(function, first, second)
        self.function = function

    def evaluate(self, values: Values) -> Any:
        first, second = (evaluate(operand, values) for operand in self.operands)
        if isinstance(first, int) and isinstance(second, int):
            return min(first, second) if self.function == "min" else max(first, second)
        return np.minimum(first, second) if self.function == "min" else np.maximum(first, second)

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        return _extreme(self.function, *map(change, self.operands))

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        first, second = map(bounds_of, self.operands)
        pick = min if self.function == "min" else max
        return pick(first[0], second[0]), pick(first[1], second[1])

    def text(self, names: Names = NO_NAMES) -> str:
        return f"{self.function}({', '.join(text(operand, names) for operand in self.operands)})"


class Relaxed(NamedTuple):
    """A size with its divisions by constants made exact, which shows how fast it grows.

    The size is the sum of the terms, plus something in low..high. So x // 4 is x / 4, plus something in -3/4..0.
    """

    terms: dict[Monomial, Fraction]
    low: Fraction
    high: Fraction


class Expr(Symbolic):
    """A polynomial with at least one atom. Build one with the operators, from `variable`.

    Terms of higher degree come first, and the constant last.
    """

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        key = "+".join(f"{''.join(atom.key for atom in monomial)}*{factor}" for monomial, factor in terms)
        super().__init__(key, (atom for monomial, _ in terms for atom in monomial))
        if self.weight > HEAVIEST_SIZE:
            raise TooComplexError("the formula is too complex")
        self.terms = terms
        # The most atoms that one term multiplies.
        self.degree = len(terms[0][0])
        last_monomial, last_factor = terms[-1]
        self.constant = 0 if last_monomial else last_factor

    def __add__(self, other: Size) -> Size:
        return _add(self, other)

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return remainder(other, self)

    @cached_property
    def atom(self) -> Atom | None:
        """The atom that is the whole of this size, or None if the size is more than one atom."""
        monomial, factor = self.terms[0]
        if len(self.terms) == 1 and len(monomial) == 1 and factor == 1:
            return monomial[0]
        return None

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """The atoms at any depth, with the outer ones first."""
        outer = [atom for monomial, _ in self.terms for atom in monomial]
        inner: list[Atom] = []
        for atom in outer:
            for operand in atom.operands:
                inner += atoms(operand)
        return tuple(dict.fromkeys(outer + inner))

    @cached_property
    def bounds(self) -> Bounds:
        return self.bounds_from(lambda atom: atom.bounds(bounds))

    def bounds_from(self, bounds_of: Callable[[Atom], Bounds]) -> Bounds:
        """Return the bounds that follow from those of the outermost atoms."""
        term_by_term = _bounds_of_sum(self.terms, (0, 0), bounds_of)
        if len(self.terms) == 1 or not any(constant_division(monomial) for monomial, _ in self.terms):
            return term_by_term
        # Term by term, x - 4 * (x // 4) has no bounds. With the division made exact, x cancels and leaves 0..3.
        terms, low, high = self.relaxed
        return overlap(term_by_term, _bounds_of_sum(terms.items(), (low, high), bounds_of))

    @cached_property
    def relaxed(self) -> Relaxed:
        """This size as exact fractions plus a bounded rest: x // 4 is x / 4, plus something from -3/4 to 0.

        Terms can then cancel, which gives tighter bounds, and their factors show how fast the size grows.
        """
        terms: dict[Monomial, Fraction] = {}
        low = high = Fraction(0)
        for monomial, factor in self.terms:
            if division := constant_division(monomial):
                numerator, divisor = division
                inner = numerator.relaxed
                scale = Fraction(factor, divisor)
                for part, share in inner.terms.items():
                    terms[part] = terms.get(part, 0) + share * scale
                # Rounding down takes up to divisor - 1 from the numerator. A negative scale swaps the ends.
                least, most = sorted(((inner.low - divisor + 1) * scale, inner.high * scale))
                low += least
                high += most
            elif monomial:
                terms[monomial] = terms.get(monomial, 0) + Fraction(factor)
            else:
                low += factor
                high += factor
        return Relaxed({monomial: share for monomial, share in terms.items() if share}, low, high)

    @property
    def slope(self) -> Fraction:
        """How much a size of one variable grows on average when that variable grows by 1, if it has no product."""
        return sum(self.relaxed.terms.values(), Fraction(0))

    def text(self, names: Names = NO_NAMES) -> str:
        from hypothesis_onnx.shapes.printing import size_text  # which builds on this module

        return size_text(self, names)


def _bounds_of_sum(
    terms: Iterable[tuple[Monomial, Any]], start: tuple[Any, Any], bounds_of: Callable[[Atom], Bounds]
) -> Bounds:
    """Add the bounds of each term to `start`. The factors may be fractions, but the sum is known to be whole."""
    low, high = start
    for monomial, factor in terms:
        least, most = functools.reduce(times, map(bounds_of, monomial), (factor, factor))
        low += least
        high += most
    if low != -INFINITY:
        low = math.ceil(low)
    if high != INFINITY:
        high = math.floor(high)
    return low, high


def variable(name: str) -> Expr:
    return Variable(name).size


def variables(size: Size) -> frozenset[str]:
    return size.variables if isinstance(size, Expr) else frozenset()


def atoms(size: Size) -> tuple[Atom, ...]:
    return size.atoms if isinstance(size, Expr) else ()


def bounds(size: Size) -> Bounds:
    """Return the least and the greatest value, knowing only that each variable is 0 or more."""
    return size.bounds if isinstance(size, Expr) else (size, size)


def key_of(size: Size) -> str:
    return size.key if isinstance(size, Expr) else str(size)


def text(size: Size, names: Names = NO_NAMES) -> str:
    return size.text(names) if isinstance(size, Expr) else str(size)


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    """Return the monomials with their factors. A number is one term with no atoms, and 0 has no term."""
    if isinstance(size, Expr):
        return size.terms
    return (((), size),) if size else ()


def evaluate(size: Size, values: Values) -> Any:
    """Compute the size from an int for each variable, or from arrays of them."""
    if not isinstance(size, Expr):
        return size
    # No array is multiplied by 1 or added to 0, since the solver's grids are large.
    total: Any = None
    for monomial, factor in size.terms:
        term: Any = None if factor == 1 and monomial else factor
        for atom in monomial:
            value = atom.evaluate(values)
            term = value if term is None else term * value
        total = term if total is None else total + term
    return total


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def minimum(first: Size, *others: Size) -> Size:
    return functools.reduce(functools.partial(_extreme, "min"), others, first)


def maximum(first: Size, *others: Size) -> Size:
    return functools.reduce(functools.partial(_extreme, "max"), others, first)


def polynomial(terms: Iterable[tuple[Monomial, int]]) -> Size:
    """Add up terms into the normal form: like terms are joined, and a sum with no atom left is an int."""
    collected: dict[Monomial, int] = {}
    for monomial, factor in terms:
        collected[monomial] = collected.get(monomial, 0) + factor
    kept = [(monomial, factor) for monomial, factor in collected.items() if factor]
    kept.sort(key=lambda term: (-len(term[0]), term[0]))
    has_atoms = bool(kept and kept[0][0])
    return Expr(tuple(kept)) if has_atoms else collected.get((), 0)


@remembered
def _add(first: Expr, second: Size) -> Size:
    return polynomial(first.terms + terms_of(second))


@remembered
def _multiply(first: Expr, second: Size) -> Size:
    """Multiply out term by term. Raises TooComplexError if that would give too many terms to reason with."""
    if len(first.terms) * len(terms_of(second)) > HEAVIEST_SIZE:
        raise TooComplexError("the formula is too complex")
    terms = []
    for left, left_factor in first.terms:
        for right, right_factor in terms_of(second):
            terms.append((tuple(sorted(left + right)), left_factor * right_factor))
    return polynomial(terms)


def _extreme(function: str, first: Size, second: Size) -> Size:
    """Return the "min" or the "max" of two sizes: one of them if their bounds tell which, and otherwise a new atom."""
    winner = decided_extreme(function, first, second, bounds(first - second))
    if winner is not None:
        return winner
    # One order for the operands, with a number last, makes min(a, b) equal to min(b, a).
    operands = sorted((first, second), key=lambda size: (isinstance(size, int), key_of(size)))
    return Extreme(function, *operands).size


def decided_extreme(function: str, first: Size, second: Size, difference: Bounds) -> "Size | None":
    """Return the "min" or "max" of two sizes, if the bounds of first - second show which one it is."""
    low, high = difference
    if high <= 0:
        return first if function == "min" else second
    if low >= 0:
        return second if function == "min" else first
    return None


def constant_division(monomial: Monomial) -> tuple[Expr, int] | None:
    """Return the numerator and the divisor, if the monomial is a single quotient by a constant."""
    if len(monomial) != 1:
        return None
    atom = monomial[0]
    if not isinstance(atom, Division) or atom.sign != "//":
        return None
    if isinstance(atom.numerator, Expr) and isinstance(atom.divisor, int):
        return atom.numerator, atom.divisor
    return None


@remembered
def quotient(numerator: Size, divisor: Size) -> Size:
    """Return numerator // divisor in the normal form, rounded down as in Python."""
    if isinstance(divisor, Expr):
        whole, rest = long_division(numerator, divisor)
        if rest == 0:
            return whole
        common = math.gcd(*(factor for _, factor in terms_of(numerator) + divisor.terms))
        return Division("//", numerator // common, divisor // common).size
    if divisor == 0:
        return numerator
    if isinstance(numerator, int):
        return numerator // divisor
    if divisor < 0:
        return quotient(-numerator, -divisor)
    # A positive first term: -x // 4 is -((x + 3) // 4).
    if numerator.terms[0][1] < 0:
        return -((divisor - 1 - numerator) // divisor)
    # Whole multiples: (8 * x + 5) // 4 is 2 * x + 1.
    whole = _each_factor_divided(numerator, divisor)
    rest = numerator - whole * divisor
    if isinstance(rest, int):
        return whole
    return whole + _proper_quotient(rest, divisor)


def _proper_quotient(numerator: Expr, divisor: int) -> Size:
    """Return numerator // divisor in the normal form, for a numerator whose factors all lie in 1..divisor - 1."""
    # A common factor: (2 * x + 1) // 4 is x // 2.
    common = math.gcd(divisor, *(factor for monomial, factor in numerator.terms if monomial))
    if common > 1:
        return _each_factor_divided(numerator, common) // (divisor // common)
    # Nested divisions: (x // 2 + 1) // 2 is (x + 2) // 4.
    for monomial, factor in numerator.terms:
        if factor == 1 and (inner := constant_division(monomial)):
            inner_numerator, inner_divisor = inner
            other_terms = numerator - monomial[0].size
            return (inner_numerator + other_terms * inner_divisor) // (inner_divisor * divisor)
    # The smaller factor: 3 * x // 4 is x - (x + 3) // 4.
    first_monomial, first_factor = numerator.terms[0]
    if 2 * first_factor > divisor:
        leading = polynomial([(first_monomial, 1)])
        return leading + (numerator - leading * divisor) // divisor
    return Division("//", numerator, divisor).size


def _each_factor_divided(size: Expr, divisor: int) -> Size:
    return polynomial((monomial, factor // divisor) for monomial, factor in size.terms)


def remainder(numerator: Size, divisor: Size) -> Size:
    """Return numerator % divisor in the normal form. It has the divisor's sign, as in Python."""
    if divisor == 0:
        return 0
    if isinstance(divisor, int):
        return numerator - numerator // divisor * divisor
    _, rest = long_division(numerator, divisor)
    return 0 if rest == 0 else Division("%", numerator, divisor).size


def without(monomial: Monomial, part: Monomial) -> "Monomial | None":
    """Return the monomial divided by a part of it, or None if that is not a part of it."""
    left = list(monomial)
    for atom in part:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def long_division(numerator: Size, divisor: Expr) -> tuple[Size, Size]:
    """Divide polynomials for as long as the first terms divide, and return the whole part and the rest.

    The numerator equals whole * divisor + rest. So h * w + 3 by w gives h and 3.
    """
    whole: Size = 0
    rest = numerator
    divisor_monomial, divisor_factor = divisor.terms[0]
    while isinstance(rest, Expr):
        monomial, factor = rest.terms[0]
        other_atoms = without(monomial, divisor_monomial)
        if other_atoms is None or factor % divisor_factor:
            break
        step = polynomial([(other_atoms, factor // divisor_factor)])
        whole = whole + step
        rest = rest - step * divisor
    return whole, rest
