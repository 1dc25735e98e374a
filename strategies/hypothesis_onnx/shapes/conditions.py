"""A condition is "this size is in that set of integers", or several such joined by `and` and `or`."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.intervals import EVERYTHING, INFINITY, Bounds, Intervals
from hypothesis_onnx.shapes.sizes import NO_NAMES, Atom, Expr, Names, Size, Symbolic, TooComplexError, Values

# Far beyond what anyone could read, and still quick to evaluate.
HEAVIEST_CONDITION = 20_000
# Each choice in a size doubles the cases of a condition on it.
MOST_CHOICES = 8
# Up to this many numbers are listed in a tuple where ranges would say the same.
LONGEST_LIST = 8


class Condition(Symbolic):
    def __and__(self, other: "Condition") -> "Condition":
        return all_of([self, other])

    def __or__(self, other: "Condition") -> "Condition":
        return any_of([self, other])

    def __invert__(self) -> "Condition":
        return self.negation

    def __bool__(self) -> bool:
        raise TypeError("a condition has no truth of its own; use holds(), or compare it with TRUE or FALSE")

    @cached_property
    def negation(self) -> "Condition":
        raise NotImplementedError

    @property
    def conjuncts(self) -> tuple["Condition", ...]:
        return self.parts if isinstance(self, All) else (self,)

    @property
    def disjuncts(self) -> tuple["Condition", ...]:
        return self.parts if isinstance(self, AnyOf) else (self,)

    @property
    def comparisons(self) -> tuple["Within", ...]:
        raise NotImplementedError

    def holds(self, values: Values) -> bool:
        return bool(self.evaluate(values))

    def evaluate(self, values: Values) -> Any:
        """Like `holds`, for arrays of values too."""
        raise NotImplementedError

    def mapped(self, change: Callable[[Size], Size]) -> "Condition":
        raise NotImplementedError

    def substitute(self, replacements: Mapping[str, Size]) -> "Condition":
        if self.variables.isdisjoint(replacements):
            return self
        return self.mapped(lambda size: sizes.substitute(size, replacements))


class Within(Condition):
    """Made by `within`, which leaves the size no constant term and no common factor."""

    def __init__(self, size: Expr, allowed: Intervals) -> None:
        super().__init__(f"{size.key} in {allowed.spans}", [size])
        self.size, self.allowed = size, allowed

    @cached_property
    def negation(self) -> Condition:
        return Within(self.size, ~self.allowed)

    @cached_property
    def possible(self) -> Intervals:
        """The allowed values that the size can take."""
        return self.allowed & Intervals.between(*self.size.bounds)

    @property
    def comparisons(self) -> tuple["Within", ...]:
        return (self,)

    def evaluate(self, values: Values) -> Any:
        return self.allowed.contains(sizes.evaluate(self.size, values))

    def mapped(self, change: Callable[[Size], Size]) -> Condition:
        return within(change(self.size), self.allowed)

    def text(self, names: Names = NO_NAMES) -> str:
        return " or ".join(self.alternatives(names))

    def alternatives(self, names: Names) -> list[str]:
        shown = sizes.with_remainders(self.size)
        scale, shown, offset = _as_shown(shown)
        allowed = self.allowed.solved(scale, offset)
        reach = Intervals.between(*self.size.bounds).solved(scale, offset)
        inside, outside = allowed & reach, ~allowed & reach
        if inside.only is not None:
            return [_comparison(shown, "==", inside.only, names)]
        if outside.only is not None and (len(allowed.spans) > 1 or reach.count < INFINITY):
            return [_comparison(shown, "!=", outside.only, names)]
        for word, listed in sorted((("in", inside), ("not in", outside)), key=lambda pair: pair[1].count):
            if len(allowed.spans) > 1 and listed.count <= max(LONGEST_LIST, 2 * len(listed.spans)):
                return [f"{shown.text(names)} {word} {tuple(listed.members())}"]
        singles = [int(low) for low, high in allowed.spans if low == high]
        if len(singles) > 2:
            longer = [_span_text(shown, span, names) for span in allowed.spans if span[0] != span[1]]
            return [f"{shown.text(names)} in {tuple(singles)}", *longer]
        return [_span_text(shown, span, names) for span in allowed.spans]


class Junction(Condition):
    word: str

    def __init__(self, parts: tuple[Condition, ...]) -> None:
        super().__init__(f"{self.word}({','.join(part.key for part in parts)})", parts)
        if self.weight > HEAVIEST_CONDITION:
            raise TooComplexError("the formula is too complex")
        self.parts = parts

    @property
    def comparisons(self) -> tuple[Within, ...]:
        return tuple(dict.fromkeys(found for part in self.parts for found in part.comparisons))

    def mapped(self, change: Callable[[Size], Size]) -> Condition:
        return _join(type(self), (part.mapped(change) for part in self.parts))


class All(Junction):
    word = "and"

    @cached_property
    def negation(self) -> Condition:
        return any_of(~part for part in self.parts)

    def evaluate(self, values: Values) -> Any:
        return functools.reduce(operator.and_, (part.evaluate(values) for part in self.parts), True)

    def text(self, names: Names = NO_NAMES) -> str:
        def bracketed(part: Condition) -> str:
            is_one = isinstance(part, Within) and len(part.alternatives(names)) == 1
            return part.text(names) if is_one else f"({part.text(names)})"

        return " and ".join(map(bracketed, self.parts)) or "True"


class AnyOf(Junction):
    word = "or"

    @cached_property
    def negation(self) -> Condition:
        return all_of(~part for part in self.parts)

    def evaluate(self, values: Values) -> Any:
        return functools.reduce(operator.or_, (part.evaluate(values) for part in self.parts), False)

    def text(self, names: Names = NO_NAMES) -> str:
        words = [f"({part.text(names)})" if isinstance(part, All) else part.text(names) for part in self.parts]
        return " or ".join(words) or "False"


TRUE: Condition = All(())
FALSE: Condition = AnyOf(())


class Choice(Atom):
    """One size where a condition holds, and another elsewhere. A condition on it is split into those cases."""

    def __init__(self, test: Condition, then: Size, otherwise: Size) -> None:
        super().__init__(f"if[{test.key}]", then, otherwise, *(found.size for found in test.comparisons))
        self.test, self.then, self.otherwise = test, then, otherwise

    def evaluate(self, values: Values) -> Any:
        test = self.test.evaluate(values)
        then, otherwise = sizes.evaluate(self.then, values), sizes.evaluate(self.otherwise, values)
        return np.where(test, then, otherwise) if np.ndim(test) else then if test else otherwise

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        return choose(self.test.mapped(change), change(self.then), change(self.otherwise))

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        ends = (*bounds_of(self.then), *bounds_of(self.otherwise))
        return min(ends), max(ends)

    def text(self, names: Names = NO_NAMES) -> str:
        return f"({sizes.text(self.then, names)} if {self.test.text(names)} else {sizes.text(self.otherwise, names)})"


def choose(test: Condition, then: Size, otherwise: Size) -> Size:
    if test == TRUE or then == otherwise:
        return then
    return otherwise if test == FALSE else Choice(test, then, otherwise).size


def truth(value: object) -> Condition:
    return TRUE if value else FALSE


def equal(first: Size, second: Size) -> Condition:
    return between(first - second, 0, 0)


def at_most(size: Size, limit: Size) -> Condition:
    return between(size - limit, -INFINITY, 0)


def at_least(size: Size, limit: Size) -> Condition:
    return between(size - limit, 0, INFINITY)


def between(size: Size, low: float, high: float) -> Condition:
    return truth(low <= size <= high) if isinstance(size, int) else within(size, Intervals(((low, high),)))


def one_of(size: Size, choices: Iterable[int]) -> Condition:
    return within(size, Intervals.of((choice, choice) for choice in choices))


def in_range(size: Size, low: int, high: int | None = None, step: int = 1) -> Condition:
    """low, low + step and so on, up to and with high if there is one."""
    return between(size, low, INFINITY if high is None else high) & equal(size % step, low % step)


def all_of(conditions: Iterable[Condition]) -> Condition:
    return _join(All, conditions)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _join(AnyOf, conditions)


def cases(test: Condition, then: Condition, otherwise: Condition) -> Condition:
    if then == otherwise:
        return then
    if TRUE in (then, otherwise):
        return test | otherwise if then == TRUE else ~test | then
    return (test & then) | (~test & otherwise)


@sizes.remembered
def within(size: Size, allowed: Intervals) -> Condition:
    if isinstance(size, int):
        return truth(allowed.contains(size))
    scale, core = sizes.primitive(Expr(tuple(term for term in size.terms if term[0])))
    allowed = allowed.solved(scale, size.constant).opened(core.bounds)
    if not allowed or allowed == EVERYTHING:
        return truth(allowed)
    if choices := [atom for atom in core.atoms if isinstance(atom, Choice)]:
        if len(choices) > MOST_CHOICES:
            raise TooComplexError("the formula is too complex")
        first = choices[0]
        then, otherwise = (sizes.replace(core, {first: branch}) for branch in (first.then, first.otherwise))
        return cases(first.test, within(then, allowed), within(otherwise, allowed))
    # x // 4 <= 2 is x <= 11.
    if core.atom and (division := sizes.constant_division((core.atom,))):
        numerator, divisor = division
        return within(numerator, Intervals.of((low * divisor, (high + 1) * divisor - 1) for low, high in allowed.spans))
    found = Within(core, allowed)
    if (split := _zero_product(core, found.possible.only)) is not None:
        return split
    if (split := _zero_product(core, (~allowed & Intervals.between(*core.bounds)).only)) is not None:
        return ~split
    return found


def _zero_product(size: Expr, value: int | None) -> Condition | None:
    """The condition that the size has this value, where it factorises: a * b == a * c is a == 0 or b == c."""
    factors = () if value is None else sizes.factorise(size - value)[1]
    return any_of(equal(factor, 0) for factor in factors) if len(factors) > 1 else None


def _join(kind: type[Junction], conditions: Iterable[Condition]) -> Condition:
    neutral, decisive = (TRUE, FALSE) if kind is All else (FALSE, TRUE)
    parts: dict[Symbolic, Condition] = {}
    for condition in conditions:
        for part in condition.parts if isinstance(condition, kind) else (condition,):
            subject = part.size if isinstance(part, Within) else part
            if isinstance(part, Within) and isinstance(earlier := parts.get(subject), Within):
                allowed = earlier.allowed & part.allowed if kind is All else earlier.allowed | part.allowed
                part = Within(part.size, allowed) if allowed and allowed != EVERYTHING else truth(allowed)
            if part == decisive:
                return decisive
            parts[subject] = part
    if len(parts) <= 1:
        return next(iter(parts.values()), neutral)
    return kind(tuple(sorted(parts.values(), key=_reading_order)))


def _reading_order(part: Condition) -> tuple[int, list[str], int, str]:
    """Variable by variable, simple things first. So what keeps a divisor from zero comes before the division."""
    return len(part.variables), sorted(part.variables), part.weight, part.key


def _as_shown(size: Expr) -> tuple[int, Expr, int]:
    """The size as scale * shown + offset, with `shown` a product if it can be, and else with few added terms."""
    for candidate in sizes.likely_factors(size):
        whole, rest = sizes.long_division(size, candidate)
        if isinstance(rest, int) and isinstance(whole, Expr) and isinstance(shown := size - rest, Expr):
            return 1, shown, rest
    terms = tuple(term for term in size.terms if term[0])
    added = sum(factor > 0 for _, factor in terms)
    scale = -1 if added == 0 or added > len(terms) - added > 0 else 1
    return scale, Expr(tuple((monomial, factor * scale) for monomial, factor in terms)), size.constant


def _comparison(size: Expr, sign: str, value: int, names: Names) -> str:
    if len(sizes.factorise(size)[1]) > 1:
        return f"{size.text(names)} {sign} {value}"
    left = sizes.polynomial(term for term in size.terms if term[1] > 0)
    if left != size and (sign, value) in ((">=", 1), ("<=", -1)):
        sign, value = sign[0], 0
    return f"{sizes.text(left, names)} {sign} {sizes.text(left - size + value, names)}"


def _span_text(size: Expr, span: Bounds, names: Names) -> str:
    low, high = span
    if low == -INFINITY:
        return _comparison(size, "==" if high == size.bounds[0] else "<=", int(high), names)
    if high in (low, INFINITY):
        return _comparison(size, "==" if high == low else ">=", int(low), names)
    return f"{low} <= {size.text(names)} <= {high}"
