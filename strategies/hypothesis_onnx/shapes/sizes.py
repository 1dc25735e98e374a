"""A size is an int, or a polynomial over atoms: variables, quotients, remainders, minima and maxima.

Every variable is 0 or more. Sizes are kept in a normal form, so that most equal sizes compare equal.
What a division by zero gives is left open; it never raises.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hypothesis_onnx.shapes.intervals import INFINITY, UNBOUNDED, Bounds, floor_of, overlap, times

Size: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"
Names = Mapping[str, str]
# An int for each variable, or arrays of them that broadcast together.
Values = Mapping[str, Any]

NO_NAMES: Names = MappingProxyType({})
# No export needs a tenth as many operations for one size. A graph that squares its sizes again and again does.
HEAVIEST_SIZE = 600
# Every count of elements outgrows int32 at some sizes. A number that does so by this one is not followed.
EVERYDAY_LENGTH = 1024
# What the name of a variable starts with when no input's size tells its value. No dim's name is printed like it.
UNKNOWN = "\N{INVERTED QUESTION MARK}"


class TooComplexError(ValueError):
    """A formula has outgrown the limits that keep the work bounded."""


class Symbolic:
    """An immutable value that is known by its key. Its weight is about the number of operations in it."""

    def __init__(self, key: str, parts: Iterable["Symbolic | int"]) -> None:
        inner = [part for part in parts if isinstance(part, Symbolic)]
        self.key = key
        self.weight: int = 1 + sum(part.weight for part in inner)
        self.variables: frozenset[str] = frozenset().union(*(part.variables for part in inner))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __lt__(self, other: "Symbolic") -> bool:
        return self.key < other.key

    def __repr__(self) -> str:
        return self.text()

    def text(self, names: Names = NO_NAMES) -> str:
        raise NotImplementedError


class Atom(Symbolic):
    """What a polynomial cannot see into."""

    def __init__(self, label: str, *operands: Size) -> None:
        super().__init__(f"{label}({','.join(map(key_of, operands))})", operands)
        self.operands = operands

    @cached_property
    def size(self) -> "Expr":
        return Expr((((self,), 1),))

    def evaluate(self, values: Values) -> Any:
        raise NotImplementedError

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        """The same operation on changed operands."""
        return self.size

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        raise NotImplementedError


class Variable(Atom):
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
    """`//`, or `%` by what is no constant. A remainder by a constant is kept as x - k * (x // k)."""

    def __init__(self, sign: str, numerator: Size, divisor: Size) -> None:
        super().__init__(sign, numerator, divisor)
        self.sign, self.numerator, self.divisor = sign, numerator, divisor

    def evaluate(self, values: Values) -> Any:
        numerator, divisor = evaluate(self.numerator, values), evaluate(self.divisor, values)
        divisor = divisor + (divisor == 0)
        return numerator // divisor if self.sign == "//" else numerator % divisor

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        return (quotient if self.sign == "//" else remainder)(change(self.numerator), change(self.divisor))

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        (low, high), (least, most) = bounds_of(self.numerator), bounds_of(self.divisor)
        if least < 0:
            return UNBOUNDED
        least, most = max(least, 1), max(most, 1)
        if self.sign == "%":
            return 0, min(most - 1, high if low >= 0 else INFINITY)
        # By an ever larger divisor, a quotient ends at 0 or -1.
        far = [-(end < 0) if most == INFINITY else floor_of(end, int(most)) for end in (low, high)]
        return min(floor_of(low, int(least)), far[0]), max(floor_of(high, int(least)), far[1])

    def text(self, names: Names = NO_NAMES) -> str:
        return f"{_operand(self.numerator, names)} {self.sign} {_operand(self.divisor, names)}"


class Extreme(Atom):
    def __init__(self, function: str, first: Size, second: Size) -> None:
        super().__init__(function, first, second)
        self.function = function

    def evaluate(self, values: Values) -> Any:
        first, second = (evaluate(operand, values) for operand in self.operands)
        if isinstance(first, int) and isinstance(second, int):
            return min(first, second) if self.function == "min" else max(first, second)
        return (np.minimum if self.function == "min" else np.maximum)(first, second)

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        return _extreme(self.function, *map(change, self.operands))

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        first, second = map(bounds_of, self.operands)
        pick = min if self.function == "min" else max
        return pick(first[0], second[0]), pick(first[1], second[1])

    def text(self, names: Names = NO_NAMES) -> str:
        return f"{self.function}({', '.join(text(operand, names) for operand in self.operands)})"


class Relaxed(NamedTuple):
    """A size with its divisions by constants made exact. The size is these terms plus something in low..high."""

    terms: dict[Monomial, Fraction]
    low: Fraction
    high: Fraction


class Expr(Symbolic):
    """Terms of higher degree come first, and the constant last."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        key = "+".join(f"{''.join(atom.key for atom in monomial)}*{factor}" for monomial, factor in terms)
        super().__init__(key, (atom for monomial, _ in terms for atom in monomial))
        if self.weight > HEAVIEST_SIZE:
            raise TooComplexError("the formula is too complex")
        self.terms = terms
        self.constant = 0 if terms[-1][0] else terms[-1][1]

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
        """The atom that is the whole of this size, if one is."""
        (monomial, factor), *others = self.terms
        return monomial[0] if len(monomial) == 1 and factor == 1 and not others else None

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """At any depth, outer ones first."""
        outer = [atom for monomial, _ in self.terms for atom in monomial]
        inner = [nested for atom in outer for operand in atom.operands for nested in atoms(operand)]
        return tuple(dict.fromkeys(outer + inner))

    @cached_property
    def bounds(self) -> Bounds:
        return self.bounds_from(lambda atom: atom.bounds(bounds))

    def bounds_from(self, bounds_of: Callable[[Atom], Bounds]) -> Bounds:
        def total(terms: Iterable[tuple[Monomial, Any]], low: Any, high: Any) -> Bounds:
            for monomial, factor in terms:
                least, most = functools.reduce(times, map(bounds_of, monomial), (factor, factor))
                low, high = low + least, high + most
            return low if low == -INFINITY else math.ceil(low), high if high == INFINITY else math.floor(high)

        plain = total(self.terms, 0, 0)
        if len(self.terms) == 1 or not any(constant_division(monomial) for monomial, _ in self.terms):
            return plain
        return overlap(plain, total(self.relaxed.terms.items(), self.relaxed.low, self.relaxed.high))

    @cached_property
    def relaxed(self) -> Relaxed:
        terms: dict[Monomial, Fraction] = {}
        low = high = Fraction(0)
        for monomial, factor in self.terms:
            if division := constant_division(monomial):
                numerator, divisor = division
                inner, scale = numerator.relaxed, Fraction(factor, divisor)
                for part, share in inner.terms.items():
                    terms[part] = terms.get(part, 0) + share * scale
                least, most = sorted(((inner.low - divisor + 1) * scale, inner.high * scale))
                low, high = low + least, high + most
            elif monomial:
                terms[monomial] = terms.get(monomial, 0) + Fraction(factor)
            else:
                low, high = low + factor, high + factor
        return Relaxed({monomial: share for monomial, share in terms.items() if share}, low, high)

    def text(self, names: Names = NO_NAMES) -> str:
        shown = with_remainders(_with_constant_inside(self))
        if len(shown.terms) > 2 and len((split := factorise(shown))[1]) > 1:
            factors: list[Size] = [split[0], *split[1]]
            return " * ".join(_operand(part, names) for part in factors if part != 1)
        words: list[str] = []
        places = {name: place for place, name in enumerate(names)}

        def order(term: tuple[Monomial, int]) -> tuple[bool, int, int]:
            own = (places.get(name, len(places)) for atom in term[0] for name in atom.variables)
            return term[1] < 0, -len(term[0]), min(own, default=0)

        for monomial, factor in sorted(shown.terms, key=order):
            parts = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            stands_alone = len(parts) + len(monomial) == 1 and (factor > 0 or bool(words))
            parts += [atom.text(names) if stands_alone else _operand(atom.size, names) for atom in monomial]
            words += ["+" if factor > 0 else "-", " * ".join(parts)]
        return ("-" if words[0] == "-" else "") + " ".join(words[1:])


def variable(name: str) -> Expr:
    return Variable(name).size


def variables(size: Size) -> frozenset[str]:
    return size.variables if isinstance(size, Expr) else frozenset()


def has_unknown(size: "Symbolic | int") -> bool:
    return isinstance(size, Symbolic) and any(name.startswith(UNKNOWN) for name in size.variables)


def atoms(size: Size) -> tuple[Atom, ...]:
    return size.atoms if isinstance(size, Expr) else ()


def bounds(size: Size) -> Bounds:
    return size.bounds if isinstance(size, Expr) else (size, size)


def bounds_up_to(size: Size, name: str, most: int) -> Bounds:
    """While this variable is at most so large, and the others are at most 1."""

    def of_atom(atom: Atom) -> Bounds:
        if isinstance(atom, Variable):
            return 0, most if atom.name == name else 1
        return atom.bounds(lambda inner: bounds_up_to(inner, name, most))

    return size.bounds_from(of_atom) if isinstance(size, Expr) else (size, size)


def outgrows(size: Size, limit: int) -> bool:
    """Whether it may leave -limit..limit - 1 with one axis of an everyday length."""
    ends = (end for name in variables(size) or [""] for end in bounds_up_to(size, name, EVERYDAY_LENGTH))
    return any(abs(end) != INFINITY and not -limit <= end < limit for end in ends)


def key_of(size: Size) -> str:
    return size.key if isinstance(size, Expr) else str(size)


def text(size: Size, names: Names = NO_NAMES) -> str:
    return size.text(names) if isinstance(size, Expr) else str(size)


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Expr):
        return size.terms
    return (((), size),) if size else ()


def evaluate(size: Size, values: Values) -> Any:
    total = 0
    for monomial, factor in terms_of(size):
        for atom in monomial:
            factor = factor * atom.evaluate(values)
        total = total + factor
    return total


def map_atoms(size: Size, change: Callable[[Atom], Size]) -> Size:
    """Replace each outermost atom."""
    changed = {atom: change(atom) for monomial, _ in terms_of(size) for atom in monomial}
    if all(new == atom.size for atom, new in changed.items()):
        return size
    return sum(product([factor, *(changed[atom] for atom in monomial)]) for monomial, factor in terms_of(size))


def replace(size: Size, replacements: Mapping[Atom, Size]) -> Size:
    """Replace these atoms at any depth."""

    def change(atom: Atom) -> Size:
        return replacements[atom] if atom in replacements else atom.mapped(lambda inner: replace(inner, replacements))

    return map_atoms(size, change) if any(atom in replacements for atom in atoms(size)) else size


def substitute(size: Size, sizes: Mapping[str, Size]) -> Size:
    return replace(size, {Variable(name): sizes[name] for name in variables(size) if name in sizes})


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
    collected: dict[Monomial, int] = {}
    for monomial, factor in terms:
        collected[monomial] = collected.get(monomial, 0) + factor
    kept = sorted((term for term in collected.items() if term[1]), key=lambda term: (-len(term[0]), term[0]))
    return Expr(tuple(kept)) if kept and kept[0][0] else collected.get((), 0)


# A graph asks for the same few sums and products in every layer.
remembered = functools.lru_cache(maxsize=1 << 14)


@remembered
def _add(first: Expr, second: Size) -> Size:
    return polynomial(first.terms + terms_of(second))


@remembered
def _multiply(first: Expr, second: Size) -> Size:
    if len(first.terms) * len(terms_of(second)) > HEAVIEST_SIZE:
        raise TooComplexError("the formula is too complex")
    return polynomial(
        (tuple(sorted(left + right)), one * other) for left, one in first.terms for right, other in terms_of(second)
    )


def _extreme(function: str, first: Size, second: Size) -> Size:
    low, high = bounds(first - second)
    if high <= 0 or low >= 0:
        return first if (high <= 0) == (function == "min") else second
    return Extreme(function, *sorted((first, second), key=lambda size: (isinstance(size, int), key_of(size)))).size


def constant_division(monomial: Monomial) -> tuple[Expr, int] | None:
    """The numerator and divisor of a monomial that is one division by a constant."""
    if len(monomial) == 1 and isinstance(atom := monomial[0], Division) and atom.sign == "//":
        numerator, divisor = atom.numerator, atom.divisor
        if isinstance(numerator, Expr) and isinstance(divisor, int):
            return numerator, divisor
    return None


@remembered
def quotient(numerator: Size, divisor: Size) -> Size:
    if isinstance(divisor, Expr):
        whole, rest = long_division(numerator, divisor)
        if rest == 0:
            return whole
        common = math.gcd(*(factor for _, factor in terms_of(numerator) + divisor.terms))
        return Division("//", numerator // common, divisor // common).size
    if isinstance(numerator, int) or divisor == 0:
        return numerator // divisor if divisor else numerator
    if divisor < 0:
        return quotient(-numerator, -divisor)
    if numerator.terms[0][1] < 0:
        return -((divisor - 1 - numerator) // divisor)
    # Whole multiples: (8 * x + 5) // 4 is 2 * x + 1.
    whole = polynomial((monomial, factor // divisor) for monomial, factor in numerator.terms)
    rest = numerator - whole * divisor
    if isinstance(rest, int):
        return whole
    # A common factor: (2 * x + 1) // 4 is x // 2.
    common = math.gcd(divisor, *(factor for monomial, factor in rest.terms if monomial))
    if common > 1:
        return whole + polynomial((monomial, factor // common) for monomial, factor in rest.terms) // (
            divisor // common
        )
    # Nested divisions: (x // 2 + 1) // 2 is (x + 2) // 4.
    for monomial, factor in rest.terms:
        if factor == 1 and (inner := constant_division(monomial)):
            return whole + (inner[0] + (rest - monomial[0].size) * inner[1]) // (inner[1] * divisor)
    # The smaller factor: 3 * x // 4 is x - (x + 3) // 4.
    if 2 * rest.terms[0][1] > divisor:
        leading = polynomial([(rest.terms[0][0], 1)])
        return whole + leading + (rest - leading * divisor) // divisor
    return whole + Division("//", rest, divisor).size


def remainder(numerator: Size, divisor: Size) -> Size:
    if isinstance(divisor, int):
        return numerator - numerator // divisor * divisor if divisor else 0
    return 0 if long_division(numerator, divisor)[1] == 0 else Division("%", numerator, divisor).size


def without(monomial: Monomial, part: Monomial) -> "Monomial | None":
    """The monomial divided by a part of it, or None if it is no part."""
    left = list(monomial)
    for atom in part:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def long_division(numerator: Size, divisor: Expr) -> tuple[Size, Size]:
    whole: Size = 0
    leading, scale = divisor.terms[0]
    while isinstance(numerator, Expr):
        monomial, factor = numerator.terms[0]
        if (left := without(monomial, leading)) is None or factor % scale:
            break
        step = polynomial([(left, factor // scale)])
        whole, numerator = whole + step, numerator - step * divisor
    return whole, numerator


def primitive(size: Expr) -> tuple[int, Expr]:
    """A constant, and the size divided by it: the first factor is positive, and the factors have no common divisor."""
    common = math.gcd(*(factor for _, factor in size.terms)) * (1 if size.terms[0][1] > 0 else -1)
    return common, size if common == 1 else Expr(tuple((monomial, factor // common) for monomial, factor in size.terms))


def likely_factors(size: Expr) -> Iterator[Expr]:
    """Each atom of the first term, and the sum that multiplies the other atoms there, as in (h - 1) * w."""
    leading = size.terms[0][0]
    for atom in leading if len(leading) > 1 else ():
        yield atom.size
        others = without(leading, (atom,)) or ()
        terms = [(without(monomial, others), factor) for monomial, factor in size.terms]
        candidate = polynomial((left, factor) for left, factor in terms if left is not None)
        if isinstance(candidate, Expr):
            yield primitive(candidate)[1]


@remembered
def factorise(size: Size) -> tuple[int, tuple[Expr, ...]]:
    """A constant and factors whose product is the size. Some factors may have factors of their own."""
    if isinstance(size, int):
        return size, ()
    constant, size = primitive(size)
    for candidate in likely_factors(size):
        whole, rest = long_division(size, candidate)
        if rest == 0 and isinstance(whole, Expr):
            (one, first), (other, second) = factorise(candidate), factorise(whole)
            return constant * one * other, tuple(sorted(first + second))
    return constant, (size,)


def with_remainders(size: Expr) -> Expr:
    """For printing only: x - 4 * (x // 4) as x % 4."""
    for monomial, factor in size.terms:
        if (division := constant_division(monomial)) and factor % division[1] == 0:
            numerator, divisor = division
            as_remainder = numerator - Division("%", numerator, divisor).size - divisor * monomial[0].size
            shorter = size + as_remainder * (factor // divisor)
            if isinstance(shorter, Expr) and shorter.weight < size.weight:
                return with_remainders(shorter)
    return size


def _with_constant_inside(size: Expr) -> Expr:
    """For printing only: max(x - 1, 0) + 1 as max(x, 1)."""
    rest = size - size.constant
    if size.constant and isinstance(rest, Expr) and isinstance(rest.atom, Extreme):
        return Extreme(rest.atom.function, *(operand + size.constant for operand in rest.atom.operands)).size
    return size


def _operand(size: Size, names: Names) -> str:
    size = size if isinstance(size, int) else _with_constant_inside(size)
    is_plain = size >= 0 if isinstance(size, int) else size.atom is not None and not isinstance(size.atom, Division)
    return text(size, names) if is_plain else f"({text(size, names)})"
