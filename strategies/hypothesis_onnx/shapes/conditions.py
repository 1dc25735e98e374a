"""A condition is "this size is in that set of integers", or several such joined by `and` and `or`."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.factoring import factorise, primitive
from hypothesis_onnx.shapes.intervals import EVERYTHING, INFINITY, Bounds, Intervals
from hypothesis_onnx.shapes.printing import comparison_texts
from hypothesis_onnx.shapes.sizes import NO_NAMES, Atom, Expr, Extreme, Names, Size, Symbolic, TooComplexError, Values

# Far beyond what anyone could read, and still quick to evaluate.
HEAVIEST_CONDITION = 20_000
# Each choice in a size doubles the cases of a condition on it.
MOST_CHOICES = 8
# So does each minimum or maximum that is split. A comparison with more of them is left whole.
MOST_EXTREMES = 4


class Condition(Symbolic):
    """A statement about sizes. Join conditions with `&` and `|`, and negate one with `~`."""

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
        """The parts that must all hold. Anything but an `and` is its own only part."""
        return self.parts if isinstance(self, All) else (self,)

    @property
    def disjuncts(self) -> tuple["Condition", ...]:
        """The parts of which one must hold. Anything but an `or` is its own only part."""
        return self.parts if isinstance(self, AnyOf) else (self,)

    @property
    def comparisons(self) -> tuple["Within", ...]:
        """The comparisons in it, at any depth."""
        raise NotImplementedError

    def holds(self, values: Values) -> bool:
        return bool(self.evaluate(values))

    def evaluate(self, values: Values) -> Any:
        """Compute where it holds, from an int for each variable or from arrays of them."""
        raise NotImplementedError

    def mapped(self, change: Callable[[Size], Size]) -> "Condition":
        """Return the same condition on changed sizes."""
        raise NotImplementedError

    def substitute(self, replacements: Mapping[str, Size]) -> "Condition":
        if self.variables.isdisjoint(replacements):
            return self
        return self.mapped(lambda size: sizes.substitute(size, replacements))


class Within(Condition):
    """One comparison. Make it with `within`, which leaves its size no constant term and no common factor."""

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
        """Write it as comparisons of which one must hold. A set with gaps may need several."""
        return comparison_texts(self.size, self.allowed, names)


class Junction(Condition):
    """Several conditions joined by one word. Make it with `all_of` or `any_of`."""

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
        return self.join(part.mapped(change) for part in self.parts)

    def join(self, parts: Iterable[Condition]) -> Condition:
        """Join other parts with the same word as this one has."""
        return _join(type(self), parts)


class All(Junction):
    """The `and` of its parts. With no parts it is true."""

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
    """The `or` of its parts. With no parts it is false."""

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
        then = sizes.evaluate(self.then, values)
        otherwise = sizes.evaluate(self.otherwise, values)
        if np.ndim(test):
            return np.where(test, then, otherwise)
        return then if test else otherwise

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        return choose(self.test.mapped(change), change(self.then), change(self.otherwise))

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        ends = (*bounds_of(self.then), *bounds_of(self.otherwise))
        return min(ends), max(ends)

    def text(self, names: Names = NO_NAMES) -> str:
        return f"({sizes.text(self.then, names)} if {self.test.text(names)} else {sizes.text(self.otherwise, names)})"


def choose(test: Condition, then: Size, otherwise: Size) -> Size:
    """Return the size that is `then` where the test holds, and `otherwise` elsewhere."""
    if test == TRUE or then == otherwise:
        return then
    if test == FALSE:
        return otherwise
    return Choice(test, then, otherwise).size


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
    """Return the condition that the size is low, low + step and so on, up to and including high if there is one."""
    return between(size, low, INFINITY if high is None else high) & equal(size % step, low % step)


def all_of(conditions: Iterable[Condition]) -> Condition:
    return _join(All, conditions)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _join(AnyOf, conditions)


def cases(test: Condition, then: Condition, otherwise: Condition) -> Condition:
    """Return the condition that is `then` where the test holds, and `otherwise` elsewhere."""
    if then == otherwise:
        return then
    if then == TRUE:
        return test | otherwise
    if otherwise == TRUE:
        return ~test | then
    return (test & then) | (~test & otherwise)


@sizes.remembered
def within(size: Size, allowed: Intervals) -> Condition:
    """Return the condition that the size is among the allowed values. Every comparison gets its normal form here."""
    if isinstance(size, int):
        return truth(allowed.contains(size))
    # The constant and the common factor move into the set: 2 * x + 1 <= 8 is x <= 3.
    varying_terms = tuple((monomial, factor) for monomial, factor in size.terms if monomial)
    scale, core = primitive(Expr(varying_terms))
    allowed = allowed.solved(scale, size.constant).opened(core.bounds)
    if not allowed or allowed == EVERYTHING:
        return truth(allowed)
    choices = [atom for atom in core.atoms if isinstance(atom, Choice)]
    if len(choices) > MOST_CHOICES:
        raise TooComplexError("the formula is too complex")
    if choices:
        choice = choices[0]
        then = within(sizes.replace(core, {choice: choice.then}), allowed)
        otherwise = within(sizes.replace(core, {choice: choice.otherwise}), allowed)
        return cases(choice.test, then, otherwise)
    # So does a division: x // 4 <= 2 is x <= 11.
    if core.atom and (division := sizes.constant_division((core.atom,))):
        numerator, divisor = division
        spans = [(low * divisor, (high + 1) * divisor - 1) for low, high in allowed.spans]
        return within(numerator, Intervals.of(spans))
    return _split_by_factors(Within(core, allowed))


def _split_by_factors(comparison: Within) -> Condition:
    """Split an equality, or its negation, if it says that a product is 0: a * b == a * c is a == 0 or b == c."""
    size = comparison.size
    failing = ~comparison.allowed & Intervals.between(*size.bounds)
    for value, is_negated in ((comparison.possible.only, False), (failing.only, True)):
        if value is None:
            continue
        _, factors = factorise(size - value)
        if len(factors) > 1:
            one_is_zero = any_of(equal(factor, 0) for factor in factors)
            return ~one_is_zero if is_negated else one_is_zero
    return comparison


@sizes.remembered
def split_extremes(condition: Condition) -> Condition:
    """Open each minimum and maximum into its two cases: min(a, 8) == a becomes a <= 8."""
    if isinstance(condition, Junction):
        return condition.join(map(split_extremes, condition.parts))
    assert isinstance(condition, Within)
    extremes = [atom for atom in condition.size.atoms if isinstance(atom, Extreme)]
    if not extremes or len(extremes) > MOST_EXTREMES:
        return condition
    innermost = extremes[-1]
    first, second = innermost.operands
    with_first = within(sizes.replace(condition.size, {innermost: first}), condition.allowed)
    with_second = within(sizes.replace(condition.size, {innermost: second}), condition.allowed)
    first_wins = at_most(first, second) if innermost.function == "min" else at_least(first, second)
    return split_extremes(cases(first_wins, with_first, with_second))


def _join(kind: type[Junction], conditions: Iterable[Condition]) -> Condition:
    """Join conditions in the normal form: flat, sorted, and with one comparison for each size."""
    neutral, decisive = (TRUE, FALSE) if kind is All else (FALSE, TRUE)
    by_subject: dict[Symbolic, Condition] = {}
    for condition in conditions:
        parts = condition.parts if isinstance(condition, kind) else (condition,)
        for part in parts:
            subject = part.size if isinstance(part, Within) else part
            earlier = by_subject.get(subject)
            if isinstance(part, Within) and isinstance(earlier, Within):
                part = _merged(kind, earlier, part)
            if part == decisive:
                return decisive
            by_subject[subject] = part
    if len(by_subject) <= 1:
        return next(iter(by_subject.values()), neutral)
    return kind(tuple(sorted(by_subject.values(), key=_reading_order)))


def _merged(kind: type[Junction], first: Within, second: Within) -> Condition:
    """Join two comparisons of the same size into one."""
    allowed = first.allowed & second.allowed if kind is All else first.allowed | second.allowed
    if not allowed or allowed == EVERYTHING:
        return truth(allowed)
    return Within(first.size, allowed)


def _reading_order(part: Condition) -> tuple[int, list[str], int, str]:
    """Order the parts variable by variable, with the simple ones first.

    What keeps a divisor from zero then comes before the division, so Python can evaluate the printed formula.
    """
    return len(part.variables), sorted(part.variables), part.weight, part.key
