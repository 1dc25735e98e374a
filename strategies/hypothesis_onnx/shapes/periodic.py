"""The sizes that meet a condition on one variable. Past some point they repeat, so a finite table tells all."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from hypothesis_onnx.shapes.conditions import FALSE, Condition, Within, all_of, at_most, between, one_of, within
from hypothesis_onnx.shapes.intervals import INFINITY, Bounds, Intervals
from hypothesis_onnx.shapes.sizes import (
    Expr,
    Extreme,
    Size,
    Variable,
    atoms,
    bounds_up_to,
    constant_division,
    evaluate,
    remembered,
    replace,
    variable,
)

# A table of this many sizes takes about a millisecond for each operation.
LONGEST_TABLE = 1 << 18
# Four stages of windows of 7 on patches of 4 repeat after 224.
LONGEST_CYCLE = 1024
# A finite set is said to have a period only if more than this many runs follow it. Fewer are clearer as a list.
FEWEST_REPEATS = 3


@dataclass(frozen=True)
class PeriodicSet:
    """The solutions of a condition on one variable, in a form that shows their limits and their period.

    They are the sizes in `ranges`, and those from `start` to `end` whose remainder by `period` is among `residues`.
    The ranges are closed and lie below `start`, which is itself a member, as is `end`. With no residues there are
    only the ranges. Every size from 32 on is start 32, period 1 and residues (0,); 5..9 is that with an end.
    """

    ranges: tuple[tuple[int, int], ...] = ()
    start: int = 0
    period: int = 1
    residues: tuple[int, ...] = ()
    end: int | None = None

    def __contains__(self, size: int) -> bool:
        if any(low <= size <= high for low, high in self.ranges):
            return True
        if size < self.start or (self.end is not None and size > self.end):
            return False
        return size % self.period in self.residues

    def __bool__(self) -> bool:
        return bool(self.ranges or self.residues)

    @property
    def only(self) -> int | None:
        """The one member, or None if there are none or several."""
        return self.start if self.residues and not self.ranges and self.start == self.end else None

    @property
    def stride(self) -> int:
        """The greatest number that divides every distance between members. It is 0 for fewer than two members."""
        distances = []
        for low, high in self.ranges:
            distances += [low - self.start, min(high - low, 1)]
        if self.residues and self.end != self.start:
            distances += [self.period, *(residue - self.start for residue in self.residues)]
        return math.gcd(*distances)

    def conditions(self, name: str, least: int = 0) -> list[Condition]:
        """Return `condition`, and a second way to say it if the ranges have a period of their own.

        So 12, 24, 36, 48 and all from 50 on are also the multiples of 12 up to 48, and all from 50 on.
        """
        forms = [self.condition(name, least)]
        listed = list(self.ranges)
        rest = PeriodicSet((), self.start, self.period, self.residues, self.end)
        if self.period == 1 and self.end is not None:
            listed.append((self.start, self.end))
            rest = PeriodicSet()
        if len(listed) > FEWEST_REPEATS and listed[-1][1] < LONGEST_TABLE:
            table = np.zeros(listed[-1][1] + 1, bool)
            for low, high in listed:
                table[low : high + 1] = True
            forms.append(_from_finite_table(table).condition(name, least) | rest.condition(name, least))
        return forms

    def condition(self, name: str, least: int = 0) -> Condition:
        """Return a condition on this variable that holds for just the members, among sizes of `least` and more."""
        size = variable(name)
        in_ranges = within(size, Intervals.of(self.ranges).opened((least, INFINITY)))
        if not self.residues:
            return in_ranges
        # The start goes without saying if no smaller size has one of the residues.
        just_below = range(max(least, self.start - self.period), self.start)
        needs_start = any(value % self.period in self.residues for value in just_below)
        low = self.start if needs_start else 0
        high = INFINITY if self.end is None else self.end
        return in_ranges | (between(size, low, high) & one_of(size % self.period, self.residues))


class Cycle(NamedTuple):
    """From `start` on, a condition has the same truth at sizes that lie `period` apart."""

    start: int
    period: int


@remembered
def size_set(condition: Condition, least: int = 1) -> PeriodicSet | None:
    """Return exactly the sizes of `least` and more at which a condition on one variable holds.

    Return None if it has several variables, or if it neither repeats nor ends within a table of bearable length.
    """
    if len(condition.variables) > 1:
        return None
    name = min(condition.variables, default="")
    condition &= between(variable(name), least, INFINITY)
    if condition == FALSE:
        return PeriodicSet()
    if _is_range(condition):
        *ranges, (start, end) = condition.possible.spans
        listed = tuple((int(low), int(high)) for low, high in ranges)
        return PeriodicSet(listed, int(start), 1, (0,), None if end == INFINITY else int(end))

    # An upper limit is set aside and applied afterwards, so that the table need not reach it.
    first, last = 0.0, INFINITY
    unlimited_parts = []
    for part in condition.conjuncts:
        if _is_range(part):
            first, last = part.possible.hull
            if last < INFINITY:
                part = part | ~at_most(variable(name), int(last))
        unlimited_parts.append(part)
    unlimited = all_of(unlimited_parts)

    cycle = _cycle_of(unlimited)
    if cycle is not None:
        length = cycle.start + 2 * cycle.period
        if length <= min(LONGEST_TABLE, last):
            return _cut_off(from_repeating_table(_table(unlimited, name, length), cycle), last)
    if last >= LONGEST_TABLE:
        return None
    if first > last:
        return PeriodicSet()
    return _from_finite_table(_table(condition, name, int(last) + 1))


def _is_range(condition: Condition) -> TypeGuard[Within]:
    """Return whether the condition compares a bare variable with numbers."""
    return isinstance(condition, Within) and isinstance(condition.size.atom, Variable)


@remembered
def exact_bounds(size: Expr, given: Condition) -> Bounds | None:
    """Return the least and the greatest value of a size of one variable, where `given` holds. None if it is unknown.

    The size grows by the same amount in each cycle. So within a stretch of members, it has its extremes in the first
    cycle or in the last.
    """
    period = _period(size)
    members = size_set(given, 0)
    if period is None or not members:
        return None
    cycle = math.lcm(period, members.period)
    if cycle > LONGEST_CYCLE:
        return None
    stretches = list(members.ranges)
    if members.residues:
        stretches.append((members.start, members.start + cycle if members.end is None else members.end))
    first_and_last_cycles = []
    for low, high in stretches:
        first_and_last_cycles += [(low, low + cycle), (high - cycle, high)]
    tried = [value for value in Intervals.of(first_and_last_cycles).members() if value in members]
    (name,) = size.variables
    values = evaluate(size, {name: np.array(tried, object)})
    is_endless = bool(members.residues) and members.end is None
    least = -INFINITY if is_endless and size.slope < 0 else min(values)
    greatest = INFINITY if is_endless and size.slope > 0 else max(values)
    return least, greatest


@remembered
def as_one_quotient(size: Expr) -> Size:
    """Restate a size of one variable as a single quotient, if it rises in even steps: x - x // 2 is (x + 1) // 2."""
    period = _period(size)
    if period is None or period > LONGEST_CYCLE:
        return size
    (name,) = size.variables
    values = evaluate(size, {name: np.arange(2 * period + 1, dtype=object)})
    rises = np.diff(values)
    steps_at = np.flatnonzero(rises).tolist()
    heights = set(rises[steps_at])
    widths = set(np.diff(steps_at).tolist())
    if len(heights) != 1 or len(widths) != 1:
        return size
    (height,) = heights
    (width,) = widths
    if width * len(steps_at) != 2 * period:
        return size
    stairs: Size = values[0] + height * ((variable(name) + width - 1 - steps_at[0]) // width)
    return stairs


def _table(condition: Condition, name: str, length: int) -> NDArray[np.bool_]:
    """Evaluate the condition at each size below `length`."""
    ends: list[float] = []
    for comparison in condition.comparisons:
        ends += bounds_up_to(comparison.size, name, length)
    # Python's own integers are slow, and only a product of large numbers needs them.
    may_overflow = any(abs(end) >= 2**62 for end in ends)
    values = np.arange(length, dtype=object if may_overflow else np.int64)
    return np.broadcast_to(condition.evaluate({name: values}), length).astype(bool)


def _cycle_of(condition: Condition) -> Cycle | None:
    """Return from where on the condition repeats, and how often. None if one of its comparisons may never do so."""
    start, period = 0, 1
    for comparison in condition.comparisons:
        even = _without_extremes(comparison.size)
        if even is None:
            return None
        size, own_start = even
        start = max(start, own_start)
        if isinstance(size, int):
            continue
        own_period = _period(size)
        if own_period is None:
            passed = _start_above(size, max(comparison.allowed.ends))
            if passed is None:
                return None
            start = max(start, passed)
        elif size.slope == 0:
            period = math.lcm(period, own_period)
        else:
            start = max(start, _start_beyond(size, comparison.allowed.ends))
    return Cycle(start, period)


def _start_beyond(size: Expr, ends: list[int]) -> int:
    """Return from where on a size that keeps growing or falling has passed each of these numbers."""
    start = 0
    for end in ends:
        for rounding in (size.relaxed.low, size.relaxed.high):
            start = max(start, math.floor((end - rounding) / size.slope) + 1)
    return start


def _start_above(size: Expr, end: int) -> int | None:
    """Return from where on a product such as `(h // 16) * (h // 16)` stays over a number. None if it may fall again."""
    if not _never_falls(size):
        return None
    (name,) = size.variables
    powers = (2**exponent for exponent in range(LONGEST_TABLE.bit_length()))
    return next((power for power in powers if evaluate(size, {name: power}) > end), None)


def _never_falls(size: Expr) -> bool:
    """Whether a size only adds up products of its variable, and of quotients that are never negative and never fall."""
    for monomial, factor in size.terms:
        if monomial and factor < 0:
            return False
        for atom in monomial:
            division = constant_division((atom,))
            rises = isinstance(atom, Variable) or (division is not None and _never_falls(division[0]))
            if not rises or atom.size.bounds[0] < 0:
                return False
    return True


def _without_extremes(size: Size) -> tuple[Size, int] | None:
    """Return what a size of one variable is once each minimum and maximum has picked a side, and from where on.

    So `max(x // 2, 1)` is `x // 2` from 4 on, if not sooner. It is None if one of them may never pick a side.
    """
    start = 0
    while extremes := [atom for atom in atoms(size) if isinstance(atom, Extreme)]:
        innermost = min(extremes, key=lambda atom: atom.weight)
        first, second = innermost.operands
        lead = first - second
        if isinstance(lead, int) or _period(lead) is None or lead.slope == 0:
            return None
        start = max(start, _start_beyond(lead, [0]))
        first_wins = (lead.slope > 0) == (innermost.function == "max")
        size = replace(size, {innermost: first if first_wins else second})
    return size, start


def even_growth(size: Expr) -> Cycle | None:
    """Return from where on a size of one variable grows by the same amount in each period, if it ever does."""
    even = _without_extremes(size)
    if even is None:
        return None
    later, start = even
    period = 1 if isinstance(later, int) else _period(later)
    return None if period is None else Cycle(start, period)


def grows_evenly(size: Expr) -> bool:
    """Whether a size of one variable grows by the same positive amount in each period."""
    return _period(size) is not None and size.slope > 0


def _period(size: Expr) -> int | None:
    """Return a step of the variable over which the size always grows by the same amount, if there is one."""
    period = 1
    for monomial, _ in size.terms:
        if not monomial or (len(monomial) == 1 and isinstance(monomial[0], Variable)):
            continue
        division = constant_division(monomial)
        if division is None:
            return None
        numerator, divisor = division
        inner_period = _period(numerator)
        if inner_period is None:
            return None
        # The quotient repeats once the numerator has grown by a multiple of the divisor.
        growth = int(numerator.slope * inner_period)
        period = math.lcm(period, inner_period * divisor // math.gcd(growth, divisor))
    return period


def _runs(table: NDArray[np.bool_]) -> tuple[tuple[int, int], ...]:
    """Return the first and the last index of each stretch of True."""
    edges = np.flatnonzero(np.diff(table, prepend=False, append=False)).tolist()
    return tuple((low, high - 1) for low, high in zip(edges[::2], edges[1::2], strict=True))


def from_repeating_table(table: NDArray[np.bool_], cycle: Cycle) -> PeriodicSet:
    """Read the set from a table that holds at least one whole cycle, with its shortest period and earliest start."""
    pattern = table[cycle.start : cycle.start + cycle.period]
    if not pattern.any():
        return _from_finite_table(table)
    divisors = np.flatnonzero(cycle.period % np.arange(1, cycle.period + 1) == 0) + 1
    period = next(int(step) for step in divisors if (pattern == np.roll(pattern, step)).all())
    irregular = np.flatnonzero(table[: cycle.start] != table[period : cycle.start + period])
    regular_from = int(irregular[-1]) + 1 if irregular.size else 0
    members = np.flatnonzero(table[regular_from : regular_from + period]) + regular_from
    residues = tuple(sorted((members % period).tolist()))
    return PeriodicSet(_runs(table[:regular_from]), int(members[0]), period, residues)


def _from_finite_table(table: NDArray[np.bool_]) -> PeriodicSet:
    """Read the set from a table that holds all its members, with a period if its last runs have one."""
    runs = _runs(table)
    if not runs:
        return PeriodicSet()
    last_start, end = runs[-1]
    if len(runs) > FEWEST_REPEATS:
        # The last runs may still have a period, as the multiples of 32 up to 512 do. The very last may be cut short.
        period = runs[-2][0] - runs[-3][0]
        repeating = from_repeating_table(table[: end + 1], Cycle(end + 1 - period, period))
        if len(runs) - len(repeating.ranges) > FEWEST_REPEATS:
            return _cut_off(repeating, end)
    return PeriodicSet(runs[:-1], last_start, 1, (0,), end)


def _cut_off(members: PeriodicSet, last: float) -> PeriodicSet:
    """End an endless set at its greatest member that is at most `last`."""
    if last == INFINITY or members.end is not None or not members.residues:
        return members
    end = max(int(last) - (int(last) - residue) % members.period for residue in members.residues)
    return PeriodicSet(members.ranges, members.start, members.period, members.residues, end)
