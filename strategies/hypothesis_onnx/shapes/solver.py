"""Finds sizes that meet a condition. An answer is always right; None means that the bounded search found none."""

import math
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, Within, all_of, at_least
from hypothesis_onnx.shapes.facts import least_values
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
# What the wide search of a pair costs, counted in such searches.
WIDE_SEARCH_COST = 4
# Of a condition's numbers, only the largest few are followed. The small ones are among the nearby sizes anyway.
MOST_NUMBERS = 16
MOST_NUMBERS_TO_DIVIDE = 4


def solve(
    condition: Condition, near: Mapping[str, int] = MappingProxyType({}), least: int | Mapping[str, int] = 1
) -> Point | None:
    """Find sizes of `least` or more that meet the condition, as close to `near` as the search can get.

    Variables that `near` leaves out are kept small. A mapping for `least` gives 1 to those that it leaves out.
    """
    lows = least_values(condition.variables, least)
    try:
        found = _Search(near, lows).solve(condition)
    except (TooComplexError, OverflowError):
        return None
    # The search computes in 64 bits, which may overflow. So its answer is checked with Python's integers.
    if found is None or not condition.holds(found):
        return None
    return found


class _Search:
    """One call of the solver. It removes variables by equalities, and then searches each independent group."""

    def __init__(self, near: Mapping[str, int], lows: Point) -> None:
        self.near, self.lows = near, lows
        self.wanted = {name: min(max(int(near.get(name, low)), low), LARGEST) for name, low in lows.items()}
        self.searches_left = MOST_SEARCHES + 2 * len(lows)

    def solve(self, condition: Condition) -> Point | None:
        """Return sizes for the condition's variables that meet it, or None. The wanted sizes are tried first."""
        point = {name: self.wanted[name] for name in sorted(condition.variables)}
        if condition.holds(point):
            return point
        rest, definitions = self._eliminate(condition)
        if rest == FALSE:
            return None
        for group in _independent_groups(rest):
            found = self._solve_group(group)
            if found is None:
                return None
            point |= found
        for name, size in reversed(definitions):
            point[name] = int(sizes.evaluate(size, point))
        return point

    def _eliminate(self, condition: Condition) -> tuple[Condition, list[tuple[str, Size]]]:
        """Substitute each variable that an equality defines. Return what is left, and the definitions in order."""
        definitions = []
        while definition := self._first_definition(condition):
            name, size = definition
            definitions.append(definition)
            condition = all_of(part.substitute({name: size}) for part in condition.conjuncts)
            condition &= at_least(size, self.lows[name])
        return condition, definitions

    def _first_definition(self, condition: Condition) -> tuple[str, Size] | None:
        """Return a variable and the size that it equals, from the first equality that defines one, or None."""

        def cost(definition: tuple[str, Size]) -> tuple[bool, bool]:
            """Keep a variable free if the caller wants a size for it. Then prefer a sum, which is never too small."""
            name, size = definition
            return name in self.near, sizes.bounds(size)[0] < 0

        for part in condition.conjuncts:
            if options := _definitions_in(part):
                return min(options, key=cost)
        return None

    def _solve_group(self, group: Condition) -> Point | None:
        """Solve conditions that share variables: one variable by a list, two on a grid, and more by splitting."""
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
        return self._solve_pair(group, names, *options)

    def _branch(self, group: Condition, names: list[str]) -> Point | None:
        """Split a group with too many variables for a grid: by the cases of an `or`, or by one variable's values."""
        broken = [part for part in group.conjuncts if not part.holds(self.wanted)]
        for part in broken:
            if len(part.disjuncts) > 1:
                return self._best_case(group, part, names)
        # The variable that has the least part in the broken relations can most likely stay near its wanted size.
        relations = [part for part in broken if len(part.variables) > 1]
        fixed = min(names, key=lambda name: sum(name in part.variables for part in relations))
        for value in self._values_to_fix(group, fixed):
            found = self.solve(group.substitute({fixed: value}))
            if found is not None:
                return self._completed(found, names) | {fixed: value}
        return None

    def _values_to_fix(self, group: Condition, name: str) -> list[int]:
        """Return a few values for one variable: some nearby, then the condition's own numbers, and far ones last."""
        candidates = self._candidates(group, name)
        sample = _thinned(candidates, ratio=2)
        nearby = sample[np.abs(sample - self.wanted[name]) < NEARBY]
        numbers = candidates[np.isin(candidates, _telling_numbers(group))][:MOST_NUMBERS]
        return list(dict.fromkeys(np.concatenate([nearby, numbers, sample]).tolist()))

    def _best_case(self, group: Condition, disjunction: Condition, names: list[str]) -> Point | None:
        """Solve the group for each case of one of its parts, and return the nearest answer."""
        others = all_of(part for part in group.conjuncts if part != disjunction)
        answers = []
        for case in disjunction.disjuncts:
            found = self.solve(others & case)
            if found is not None:
                answers.append(self._completed(found, names))
                if self.searches_left < MOST_SEARCHES // 2:
                    break  # other groups need searches too
        return min(answers, key=self._cost, default=None)

    def _completed(self, point: Point, names: list[str]) -> Point:
        """Give its wanted size to each of these variables that the point leaves open."""
        return {name: point.get(name, self.wanted[name]) for name in names}

    def _candidates(self, group: Condition, name: str) -> Candidates:
        """Return sizes that meet all that is asked of this variable alone, with the nearest first."""
        alone = all_of(part for part in group.conjuncts if part.variables == {name})
        wanted = self.wanted[name]
        low = self.lows[name]
        # Far sizes are tried only around landmarks: the condition's own numbers, and the powers of 2 from NEARBY on.
        landmarks = [*_telling_numbers(group), *(2**power for power in range(12, 31))]
        if alone != TRUE and (members := size_set(alone, low)):
            # A long period may have no member nearby.
            periods_below = max(wanted - members.start, 0) // members.period
            landmarks += [members.start + (periods_below + step) * members.period for step in range(3)]
        around_landmarks = np.add.outer([mark for mark in landmarks if mark <= LARGEST], np.arange(-2, 3)).ravel()
        nearby = np.arange(max(wanted - NEARBY, low), wanted + NEARBY)
        is_far = (around_landmarks < wanted - NEARBY) | (around_landmarks >= wanted + NEARBY)
        far = _distinct(around_landmarks[is_far & (around_landmarks >= low)])
        values = np.sort(np.concatenate([nearby, far]), kind="stable")
        is_allowed = np.broadcast_to(alone.evaluate({name: values}), values.shape)
        return _nearest_first(values[is_allowed], wanted)

    def _solve_pair(self, group: Condition, names: list[str], first: Candidates, second: Candidates) -> Point | None:
        """Search two variables together: on growing squares around the wanted point, and then far and wide."""
        best: Point | None = None

        def search(rows: Candidates, columns: Candidates) -> None:
            nonlocal best
            found = self._nearest_on_grid(group, names, rows, columns)
            if found is not None and (best is None or self._cost(found) < self._cost(best)):
                best = found

        for side in GRID_SIDES:
            search(first[:side], second[:side])
            if best is not None and self._distance(best) < side:
                return best  # every point outside the square is further away
        self.searches_left -= WIDE_SEARCH_COST
        search(_thinned(first, ratio=1.5), second)
        search(first, _thinned(second, ratio=1.5))
        numbers = _telling_numbers(group)
        search(first[np.isin(first, numbers)], second[np.isin(second, numbers)])
        if best is not None:
            # A better answer may lie between the lines that were tried.
            side = GRID_SIDES[-1]
            search(_nearest_first(first, best[names[0]])[:side], _nearest_first(second, best[names[1]])[:side])
        return best

    def _nearest_on_grid(
        self, group: Condition, names: list[str], rows: Candidates, columns: Candidates
    ) -> Point | None:
        """Try every row with every column at once, and return the solution with the lowest `_cost`."""
        grid = dict(zip(names, np.ix_(rows, columns), strict=True))
        holds = np.broadcast_to(group.evaluate(grid), (rows.size, columns.size))
        if not holds.any():
            return None
        row_indices, column_indices = np.divmod(np.flatnonzero(holds), columns.size)  # np.nonzero is slow on a grid
        first_name, second_name = names
        firsts = rows[row_indices]
        seconds = columns[column_indices]
        distances = np.abs(firsts - self.wanted[first_name]) + np.abs(seconds - self.wanted[second_name])
        nearest = np.flatnonzero(distances == distances.min())
        pick = nearest[np.argmin(firsts[nearest] * seconds[nearest])]
        return {first_name: int(firsts[pick]), second_name: int(seconds[pick])}

    def _distance(self, point: Point) -> int:
        return sum(abs(size - self.wanted[name]) for name, size in point.items())

    def _cost(self, point: Point) -> tuple[int, int]:
        """Rank answers: the nearest first, so that 224 x 224 beats 16 x 3136, and then the one with fewest elements."""
        return self._distance(point), math.prod(point.values())


def _definitions_in(part: Condition) -> list[tuple[str, Size]]:
    """If the part is an equality, solve it for each variable that stands in it once and alone."""
    if not isinstance(part, Within) or part.possible.only is None:
        return []
    zero = part.size - part.possible.only
    definitions = []
    for monomial, factor in part.size.terms:
        atom = monomial[0]
        if len(monomial) == 1 and isinstance(atom, Variable) and abs(factor) == 1:
            size = atom.size - zero * factor
            if atom.name not in sizes.variables(size):
                definitions.append((atom.name, size))
    return definitions


def _thinned(values: Candidates, ratio: float) -> Candidates:
    """Return a sample that is dense at the start: with a ratio of 2, the 1st, 2nd, 4th, 8th and so on, and the last.

    The values come with the nearest first, so a few tries look closely nearby and still reach far.
    """
    if not values.size:
        return values
    powers = ratio ** np.arange(math.log(values.size, ratio) + 2)
    places = _distinct(np.minimum(powers, values.size).astype(int))
    kept: Candidates = values[places - 1]
    return kept


def _distinct(values: Candidates) -> Candidates:
    """Return a few values in order, and each once. np.unique would import numpy.ma, which is slow."""
    return np.array(sorted(set(values.tolist())), np.int64)


def _nearest_first(values: Candidates, to: int) -> Candidates:
    return values[np.argsort(np.abs(values - to), kind="stable")]


@sizes.remembered
def _telling_numbers(condition: Condition) -> list[int]:
    """Return far sizes that the condition's own numbers suggest.

    For (h // 16) * (w // 16) == 196 they are 196, its divisors and its root, each also times 16.
    """
    limits: set[int] = set()
    strides = {1}
    for comparison in condition.comparisons:
        for end in comparison.allowed.ends:
            limits.add(abs(end))
            limits.update(abs(end // factor) for _, factor in comparison.size.terms)
        for atom in comparison.size.atoms:
            if division := sizes.constant_division((atom,)):
                strides.add(division[1])
    largest = sorted(limit for limit in limits if limit <= LARGEST)[-MOST_NUMBERS:]
    numbers = {1, *largest}
    for limit in largest[-MOST_NUMBERS_TO_DIVIDE:]:
        root = math.isqrt(limit)
        tried = np.arange(1, root + 1)
        divisors = tried[limit % tried == 0].tolist()[-MOST_NUMBERS:]
        numbers.update([root, *divisors, *(limit // divisor for divisor in divisors)])
    products = {number * stride for number in numbers for stride in strides}
    return sorted(product for product in products if product <= LARGEST)


def _independent_groups(condition: Condition) -> list[Condition]:
    """Split an `and` into groups that share no variable, so that each can be solved by itself."""
    groups: dict[frozenset[str], list[Condition]] = {}
    for part in condition.conjuncts:
        names = part.variables
        members = [part]
        for other_names in list(groups):
            if other_names & part.variables:
                names |= other_names
                members += groups.pop(other_names)
        groups[names] = members
    return [all_of(members) for members in groups.values()]
