"""Finds sizes that meet a condition. An answer is always right; None means that the bounded search found none."""

import math
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, Within, all_of, at_least
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, Variable

Point = dict[str, int]
Candidates = NDArray[np.int64]

# Every size this close to the wanted one is tried. Further ones are taken from the condition's own numbers.
NEARBY = 4096
# No tensor has a longer axis, and products of two such sizes still fit in 64 bits.
LARGEST = 2**31
# The sides of the square grids on which two variables are tried together.
GRID_SIDES = (16, 128, 512)
# Searches of one or two variables in one call, each of a few milliseconds at most.
MOST_SEARCHES = 150


def solve(
    condition: Condition, near: Mapping[str, int] = MappingProxyType({}), least: int | Mapping[str, int] = 1
) -> Point | None:
    """Sizes of `least` or more, as close to `near` as can be found. Variables that it leaves out are kept small.

    A mapping for `least` gives 1 to the variables that it leaves out.
    """
    names = sorted(condition.variables)
    lows = {name: least if isinstance(least, int) else least.get(name, 1) for name in names}
    try:
        found = _Search(near, lows).solve(condition)
    except (TooComplexError, OverflowError):
        return None
    return found if found is not None and condition.holds(found) else None


class _Search:
    def __init__(self, near: Mapping[str, int], lows: Point) -> None:
        self.near, self.lows = near, lows
        self.wanted = {name: min(max(int(near.get(name, low)), low), LARGEST) for name, low in lows.items()}
        self.searches_left = MOST_SEARCHES + 2 * len(lows)

    def solve(self, condition: Condition) -> Point | None:
        point = {name: self.wanted[name] for name in sorted(condition.variables)}
        if condition.holds(point):
            return point
        rest, definitions = self._eliminate(condition)
        if rest == FALSE:
            return None
        for group in _independent(rest):
            if (found := self._solve_group(group)) is None:
                return None
            point |= found
        for name, size in reversed(definitions):
            point[name] = int(sizes.evaluate(size, point))
        return point

    def _eliminate(self, condition: Condition) -> tuple[Condition, list[tuple[str, Size]]]:
        """Use each equality that gives a variable in terms of the others."""
        definitions = []
        while found := next(filter(None, map(self._definition, condition.conjuncts)), None):
            name, size = found
            definitions.append(found)
            condition = all_of(part.substitute({name: size}) for part in condition.conjuncts)
            condition &= at_least(size, self.lows[name])
        return condition, definitions

    def _definition(self, part: Condition) -> tuple[str, Size] | None:
        if not isinstance(part, Within) or (value := part.possible.only) is None:
            return None
        options = []
        for monomial, factor in part.size.terms:
            if len(monomial) == 1 and isinstance(atom := monomial[0], Variable) and abs(factor) == 1:
                size = atom.size - (part.size - value) * factor
                if atom.name not in sizes.variables(size):
                    options.append((atom.name, size))
        return min(options, key=lambda option: (option[0] in self.near, sizes.bounds(option[1])[0] < 0), default=None)

    def _solve_group(self, group: Condition) -> Point | None:
        names = sorted(group.variables)
        if group.holds(self.wanted):
            return {name: self.wanted[name] for name in names}
        self.searches_left -= 1
        if self.searches_left < 0:
            return None
        if len(names) > 2:
            return self._branch(group, names)
        options = [self._candidates(group, name) for name in names]
        if not all(option.size for option in options):
            return None
        if len(names) == 1:
            return {names[0]: int(options[0][0])}
        return self._pair(group, names, *options)

    def _branch(self, group: Condition, names: list[str]) -> Point | None:
        """Take an `or` apart, or else fix one variable and solve for the others."""
        broken = [part for part in group.conjuncts if not part.holds(self.wanted)]
        if choice := [part for part in broken if len(part.disjuncts) > 1]:
            others = all_of(part for part in group.conjuncts if part != choice[0])
            answers = []
            for option in choice[0].disjuncts:
                if (found := self.solve(others & option)) is not None:
                    answers.append({name: found.get(name, self.wanted[name]) for name in names})
                    if self.searches_left < MOST_SEARCHES // 2:
                        break
            return min(answers, key=self._cost, default=None)
        name = min(names, key=lambda name: sum(name in part.variables for part in broken if len(part.variables) > 1))
        options = self._candidates(group, name)
        for value in _spread(options, 2).tolist():
            if (found := self.solve(group.substitute({name: value}))) is not None:
                return {other: found.get(other, self.wanted[other]) for other in names} | {name: value}
        return None

    def _candidates(self, group: Condition, name: str) -> Candidates:
        """The sizes that meet all that is asked of this variable alone, the nearest first."""
        alone = all_of(part for part in group.conjuncts if part.variables == {name})
        wanted, low = self.wanted[name], self.lows[name]
        marks = [*_numbers(group), *(2**power for power in range(12, 31))]
        if alone != TRUE and (members := size_set(alone, low)):
            whole_periods = max(wanted - members.start, 0) // members.period * members.period
            marks += [members.start + whole_periods + step * members.period for step in range(3)]
        around = np.add.outer([mark for mark in marks if mark <= LARGEST], np.arange(-2, 3)).ravel()
        values = np.union1d(np.arange(max(wanted - NEARBY, low), wanted + NEARBY), around[around >= low])
        values = values[np.broadcast_to(alone.evaluate({name: values}), values.shape)]
        return _nearest_first(values, wanted)

    def _pair(self, group: Condition, names: list[str], first: Candidates, second: Candidates) -> Point | None:
        best: Point | None = None

        def search(rows: Candidates, columns: Candidates) -> None:
            nonlocal best
            grid = dict(zip(names, np.ix_(rows, columns), strict=True))
            row, column = np.nonzero(np.broadcast_to(group.evaluate(grid), (rows.size, columns.size)))
            if row.size:
                points = dict(zip(names, (rows[row], columns[column]), strict=True))
                distance = sum(np.abs(values - self.wanted[name]) for name, values in points.items())
                nearest = np.flatnonzero(distance == np.min(distance))
                pick = nearest[np.argmin(rows[row[nearest]] * columns[column[nearest]])]
                found = {name: int(values[pick]) for name, values in points.items()}
                best = min(best or found, found, key=self._cost)

        for side in GRID_SIDES:
            search(first[:side], second[:side])
            if best is not None and self._cost(best)[0] < side:
                return best
        self.searches_left -= 4
        search(_spread(first, 1.5), second)
        search(first, _spread(second, 1.5))
        numbers = _numbers(group)
        search(first[np.isin(first, numbers)], second[np.isin(second, numbers)])
        if best is not None:
            # The answer may lie between the lines that were tried.
            search(_nearest_first(first, best[names[0]])[:side], _nearest_first(second, best[names[1]])[:side])
        return best

    def _cost(self, point: Point) -> tuple[int, int]:
        """Nearest first, so that 224 x 224 beats 16 x 3136; then the fewest elements."""
        return sum(abs(size - self.wanted[name]) for name, size in point.items()), math.prod(point.values())


def _spread(values: Candidates, ratio: float) -> Candidates:
    """The first few, then ever fewer, and the last."""
    places = np.unique(
        np.minimum(ratio ** np.arange(math.log(max(values.size, 1), ratio) + 2), values.size).astype(int)
    )
    return values[places - 1] if values.size else values


def _nearest_first(values: Candidates, to: int) -> Candidates:
    return values[np.argsort(np.abs(values - to), kind="stable")]


@sizes.remembered
def _numbers(condition: Condition) -> list[int]:
    """Where a variable may have to be: at the condition's numbers, their divisors and roots, times its divisors."""
    ends, steps = set(), {1}
    for comparison in condition.comparisons:
        ends |= {abs(end) for end in comparison.allowed.ends if abs(end) <= LARGEST}
        ends |= {abs(end // factor) for end in comparison.allowed.ends for _, factor in comparison.size.terms}
        steps |= {found[1] for atom in comparison.size.atoms if (found := sizes.constant_division((atom,)))}
    ends = set(sorted(end for end in ends if end <= LARGEST)[-16:])
    for end in sorted(ends)[-4:]:
        tried = np.arange(1, math.isqrt(end) + 1)
        divisors = tried[end % tried == 0].tolist()[-16:]
        ends |= {math.isqrt(end), *divisors, *(end // divisor for divisor in divisors)}
    return sorted({end * step for end in (1, *ends) for step in steps if end * step <= LARGEST})


def _independent(condition: Condition) -> list[Condition]:
    groups: list[tuple[frozenset[str], list[Condition]]] = []
    for part in condition.conjuncts:
        touched = [group for group in groups if group[0] & part.variables]
        groups = [group for group in groups if not group[0] & part.variables]
        names = part.variables.union(*(names for names, _ in touched))
        groups.append((names, [part, *(member for _, members in touched for member in members)]))
    return [all_of(members) for _, members in groups]
