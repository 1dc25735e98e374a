"""The sizes that meet a condition on one variable. Past some point they repeat, so a finite table tells all."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from hypothesis_onnx.shapes.conditions import FALSE, Condition, Within, all_of, at_most, between, one_of, within
from hypothesis_onnx.shapes.intervals import INFINITY, Bounds, Intervals
from hypothesis_onnx.shapes.sizes import (
    Division,
    Expr,
    Size,
    Variable,
    bounds_up_to,
    evaluate,
    remembered,
    terms_of,
    variable,
)

# A table of this many sizes takes about a millisecond for each operation.
LONGEST_TABLE = 1 << 18
# Four stages of windows of 7 on patches of 4 repeat after 224.
LONGEST_CYCLE = 1024


@dataclass(frozen=True)
class SizeSet:
    """The sizes in `ranges`, and those from `start` to `end` whose remainder by `period` is among `residues`.

    The ranges are closed and lie below `start`, which is itself a member, as is `end`. With no residues there are
    only the ranges. Every size from 32 on is start 32, period 1 and residues (0,); 5..9 is that with an end.
    """

    ranges: tuple[tuple[int, int], ...] = ()
    start: int = 0
    period: int = 1
    residues: tuple[int, ...] = ()
    end: int | None = None

    def __contains__(self, size: int) -> bool:
        repeats = self.start <= size <= (size if self.end is None else self.end) and size % self.period in self.residues
        return repeats or any(low <= size <= high for low, high in self.ranges)

    def __bool__(self) -> bool:
        return bool(self.ranges or self.residues)

    def condition(self, name: str, least: int = 0) -> Condition:
        """True for the members, among sizes of `least` and more."""
        size = variable(name)
        listed = Intervals.of(self.ranges).opened((least, INFINITY))
        if not self.residues:
            return within(size, listed)
        earlier = range(self.start - 1, max(least, self.start - self.period) - 1, -1)
        needs_start = any(value % self.period in self.residues for value in earlier)
        span = between(size, self.start if needs_start else 0, INFINITY if self.end is None else self.end)
        return within(size, listed) | (span & one_of(size % self.period, self.residues))


@remembered
def size_set(condition: Condition, least: int = 1) -> SizeSet | None:
    """None if there are several variables, or the set is not known to repeat."""
    if len(condition.variables) > 1:
        return None
    name = min(condition.variables, default="")
    condition &= between(variable(name), least, INFINITY)
    if condition == FALSE:
        return SizeSet()
    if isinstance(condition, Within) and isinstance(condition.size.atom, Variable):
        *ranges, (start, end) = condition.possible.spans
        listed = tuple((int(low), int(high)) for low, high in ranges)
        return SizeSet(listed, int(start), 1, (0,), None if end == INFINITY else int(end))
    first, last = _reach(condition, name)
    # A far end is set aside, so that the table need not reach it.
    endless = all_of(_without_end(part, name, last) for part in condition.conjuncts)
    rhythms = [_rhythm(comparison) for comparison in endless.comparisons]
    known = [rhythm for rhythm in rhythms if rhythm]
    settled, period = max((start for start, _ in known), default=0), math.lcm(*(period for _, period in known))
    if len(known) == len(rhythms) and settled + 2 * period <= min(LONGEST_TABLE, last):
        table = _table(endless, name, settled + 2 * period)
        return _ended(_repeating(table, settled, period), last)
    if last < LONGEST_TABLE:
        return _finite(_table(condition, name, int(last) + 1)) if first <= last else SizeSet()
    return None


@remembered
def exact_bounds(size: Expr, given: Condition) -> Bounds | None:
    """Of a size of one variable. It grows evenly from cycle to cycle, so the first and last cycles tell."""
    period, members = _period(size), size_set(given, 0)
    if period is None or not members or (cycle := math.lcm(period, members.period)) > LONGEST_CYCLE:
        return None
    is_endless = bool(members.residues) and members.end is None
    tail = [(members.start, members.start + cycle if members.end is None else members.end)] * bool(members.residues)
    ends = (span for low, high in (*members.ranges, *tail) for span in ((low, low + cycle), (high - cycle, high)))
    tried = [value for value in Intervals.of(ends).members() if value in members]
    values = evaluate(size, dict.fromkeys(size.variables, np.array(tried, object)))
    slope = sum(size.relaxed.terms.values()) if is_endless else 0
    return -INFINITY if slope < 0 else min(values), INFINITY if slope > 0 else max(values)


@remembered
def as_one_quotient(size: Expr) -> Size:
    """A size of one variable that rises in even steps is one quotient: x - x // 2 is (x + 1) // 2."""
    if (period := _period(size)) is None or period > LONGEST_CYCLE:
        return size
    (name,) = size.variables
    values = evaluate(size, {name: np.arange(2 * period + 1, dtype=object)})
    places = np.flatnonzero(rises := np.diff(values)).tolist()
    if len(set(rises[places])) != 1 or len(widths := set(np.diff(places).tolist())) != 1:
        return size
    (width,) = widths
    stairs: Size = values[0] + rises[places[0]] * ((variable(name) + width - 1 - places[0]) // width)
    return stairs if width * len(places) == 2 * period else size


def _reach(condition: Condition, name: str) -> tuple[float, float]:
    plain = [part for part in condition.conjuncts if isinstance(part, Within) and part.size == variable(name)]
    return plain[0].possible.hull if plain else (0, INFINITY)


def _without_end(part: Condition, name: str, last: float) -> Condition:
    is_plain = isinstance(part, Within) and part.size == variable(name)
    return part | ~at_most(variable(name), int(last)) if is_plain and last < INFINITY else part


def _table(condition: Condition, name: str, length: int) -> NDArray[np.bool_]:
    # Python's own integers are slow, and only a product of large numbers needs them.
    ends = (end for found in condition.comparisons for end in bounds_up_to(found.size, name, length))
    may_overflow = any(abs(end) >= 2**62 for end in ends)
    values = np.arange(length, dtype=object if may_overflow else np.int64)
    return np.broadcast_to(condition.evaluate({name: values}), length).astype(bool)


def _rhythm(comparison: Within) -> tuple[int, int] | None:
    """From where on the comparison repeats, and with what period."""
    period = _period(comparison.size)
    if period is None:
        return None
    relaxed = comparison.size.relaxed
    slope = sum(relaxed.terms.values())
    if not slope:
        return 0, period
    crossings = [(end - error) / slope for end in comparison.allowed.ends for error in (relaxed.low, relaxed.high)]
    return max(0, math.floor(max(crossings)) + 1), 1


def _period(size: Size) -> int | None:
    """A step of the variable over which the size always grows by the same amount."""
    period = 1
    for monomial, _ in terms_of(size):
        match monomial:
            case () | (Variable(),):
                pass
            case (Division(sign="//", divisor=int(divisor)) as atom,) if inner := _period(atom.numerator):
                growth = int(sum(cast(Expr, atom.numerator).relaxed.terms.values()) * inner)
                period = math.lcm(period, inner * divisor // math.gcd(growth, divisor))
            case _:
                return None
    return period


def _runs(table: NDArray[np.bool_]) -> tuple[tuple[int, int], ...]:
    edges = np.flatnonzero(np.diff(table, prepend=False, append=False)).tolist()
    return tuple((low, high - 1) for low, high in zip(edges[::2], edges[1::2], strict=True))


def _repeating(table: NDArray[np.bool_], settled: int, period: int) -> SizeSet:
    """The table repeats from `settled` on, and holds at least one period from there."""
    cycle = table[settled : settled + period]
    if not cycle.any():
        return _finite(table)
    steps = np.flatnonzero(period % np.arange(1, period + 1) == 0) + 1
    period = next(int(step) for step in steps if (cycle == np.roll(cycle, step)).all())
    irregular = np.flatnonzero(table[:settled] != table[period : settled + period])
    regular_from = int(irregular[-1]) + 1 if irregular.size else 0
    members = np.flatnonzero(table[regular_from : regular_from + period]) + regular_from
    return SizeSet(_runs(table[:regular_from]), int(members[0]), period, tuple(sorted((members % period).tolist())))


def _finite(table: NDArray[np.bool_]) -> SizeSet:
    runs = _runs(table)
    if len(runs) > 3:
        # The last runs may still have a period, as the multiples of 32 up to 512 do.
        end, period = runs[-1][1], runs[-2][0] - runs[-3][0]
        tail = _repeating(table[: end + 1], end + 1 - period, period)
        if len(tail.ranges) < len(runs) - 3:
            return _ended(tail, end)
    return SizeSet(runs[:-1], runs[-1][0], 1, (0,), runs[-1][1]) if runs else SizeSet()


def _ended(found: SizeSet, last: float) -> SizeSet:
    if last == INFINITY or found.end is not None or not found.residues:
        return found
    end = max(int(last) - (int(last) - residue) % found.period for residue in found.residues)
    return SizeSet(found.ranges, found.start, found.period, found.residues, end)
