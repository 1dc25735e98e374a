"""Restates a long condition on two variables as one condition on each, where a finite table shows that to be exact.

The features of a traced network are a sum of products of its sides, and only one block of sizes may give the number
that its weights need. No rewriting finds that block, but a table does. The table speaks for all sizes once every
comparison is shown to repeat beyond its edge, or to move away for good from the numbers that it is compared with.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hypothesis_onnx.shapes.conditions import Condition, Within, all_of
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.periodic import Cycle, even_growth, from_repeating_table, size_set
from hypothesis_onnx.shapes.sizes import bounds_up_to, evaluate, remembered, variable

# A condition with fewer operations than this can be read as it is.
LIGHTEST_SEPARATED = 16
# A table reaches this far, and then two periods further. The short one mostly does, and is far quicker.
REACHES = (128, 640)
# A table of so many cells takes some hundredths of a second for each comparison.
MOST_CELLS = 1 << 21

Numbers = NDArray[np.int64]


def with_pairs_separated(condition: Condition, facts: Facts) -> Condition:
    """Restate all that concerns one pair of variables, for each pair that is tied by long parts."""
    pairs = {part.variables for part in condition.conjuncts if len(part.variables) == 2}
    for pair in sorted(pairs, key=sorted):
        if all_of(part for part in condition.conjuncts if part.variables == pair).weight < LIGHTEST_SEPARATED:
            continue
        on_pair = all_of(part for part in condition.conjuncts if part.variables <= pair)
        others = [part for part in condition.conjuncts if not part.variables <= pair]
        first, second = [(name, int(facts.bounds(variable(name))[0])) for name in sorted(pair)]
        condition = all_of([_separated(on_pair, first, second), *others])
    return condition


@remembered
def _separated(condition: Condition, *variables: tuple[str, int]) -> Condition:
    """Return a condition on each of two variables, or the condition as it is. Each comes with its least value."""
    least = dict(variables)
    growth = {name: _growth_along(condition, name) for name in least}
    lowest = {name: _lowest(condition, name, least[name]) for name in least}
    for reach in REACHES:
        cycles = {}
        for name, grows in growth.items():
            if grows is None:
                return condition
            cycles[name] = Cycle(max(grows.start, lowest[name] + reach), grows.period)
        sizes = [np.arange(lowest[name], cycle.start + 2 * cycle.period) for name, cycle in cycles.items()]
        if math.prod(map(len, sizes)) > MOST_CELLS:
            break
        grid = dict(zip(cycles, np.meshgrid(*sizes, indexing="ij", sparse=True), strict=True))
        shape = tuple(map(len, sizes))
        holds = np.broadcast_to(condition.evaluate(grid), shape)
        along = holds.any(axis=1), holds.any(axis=0)
        if not np.array_equal(holds, np.outer(*along)):
            break
        periods = [cycle.period for cycle in cycles.values()]
        if all(_has_settled(comparison, grid, shape, periods) for comparison in condition.comparisons):
            parts = []
            for (name, cycle), column in zip(cycles.items(), along, strict=True):
                table = np.concatenate([np.zeros(lowest[name], bool), column])
                parts.append(from_repeating_table(table, cycle).condition(name, least[name]))
            return all_of(parts)
    return condition


def _lowest(condition: Condition, name: str, least: int) -> int:
    """Return a size below which the parts on this variable alone are never met."""
    members = size_set(all_of(part for part in condition.conjuncts if part.variables == {name}), least)
    if not members:
        return least
    return members.ranges[0][0] if members.ranges else members.start


def _growth_along(condition: Condition, name: str) -> Cycle | None:
    """Return from where on each compared size grows by a steady amount with each period of one variable.

    That amount may depend on the other variable. It is None unless each term has at most one factor with this variable,
    and that factor has no other.
    """
    start, period = 0, 1
    for comparison in condition.comparisons:
        for monomial, _ in comparison.size.terms:
            factors = [atom for atom in monomial if name in atom.variables]
            if not factors:
                continue
            own = even_growth(factors[0].size) if factors[0].variables == {name} else None
            if own is None or len(factors) > 1:
                return None
            start, period = max(start, own.start), math.lcm(period, own.period)
    return Cycle(start, period)


def _has_settled(comparison: Within, grid: dict[str, Numbers], shape: tuple[int, ...], periods: list[int]) -> bool:
    """Whether a comparison has the same truth a period further on, from the table's last two periods outwards."""
    if _may_overflow(comparison, grid):
        return False
    values = np.broadcast_to(evaluate(comparison.size, grid), shape)
    ends = comparison.allowed.ends
    down, across = periods
    return _has_settled_downwards(values, down, across, ends) and _has_settled_downwards(values.T, across, down, ends)


def _may_overflow(comparison: Within, grid: dict[str, Numbers]) -> bool:
    """Whether some term may be too large for the table's integers."""
    for monomial, factor in comparison.size.terms:
        largest: float = abs(factor)
        for atom in monomial:
            (name,) = atom.variables
            largest *= max(map(abs, bounds_up_to(atom.size, name, int(grid[name].max()))))
        if largest >= 2**50:
            return True
    return False


def _has_settled_downwards(values: Numbers, down: int, across: int, ends: list[int]) -> bool:
    """Whether the truth repeats below the last rows, in every column of the table and in all those beyond it.

    `down` and `across` are the periods of the rows and of the columns.
    """
    last = values[-2 * down : -down]
    step = values[-down:] - last
    # Beyond the last columns, the values and their steps both change by a steady amount with each period.
    corner = np.s_[:, -2 * across : -across]
    last_change = last[:, -across:] - last[corner]
    step_change = step[:, -across:] - step[corner]

    stays = step == 0
    rises = (step >= 0) & (last > max(ends))
    falls = (step <= 0) & (last < min(ends))
    stays_beyond = stays[corner] & (step_change == 0)
    rises_beyond = rises[corner] & (step_change >= 0) & (last_change >= 0)
    falls_beyond = falls[corner] & (step_change <= 0) & (last_change <= 0)
    return bool((stays | rises | falls).all() and (stays_beyond | rises_beyond | falls_beyond).all())
