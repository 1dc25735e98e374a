"""Restates a condition whose variables have few possible values, by trying every combination of them.

Nothing is sampled. The condition's own parts rule out each value that is not tried, so the result is exact.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hypothesis_onnx.shapes.conditions import FALSE, Condition, all_of, one_of
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.sizes import Division, Extreme, Variable, variable

# Enough for two sides that each have two blocks of 32 sizes. So many combinations take a few milliseconds.
MOST_COMBINATIONS = 4096
# The values of a variable are looked for one by one, so they must lie within this distance of each other.
WIDEST_SPREAD = 4096


def without_unused_values(condition: Condition, facts: Facts) -> Condition:
    """Drop the values of a variable that no solution has, and then the parts that follow from the values left.

    In `h in (1, 6) and w in (1, 10) and h * w == 60`, no solution has a 1. That leaves `h == 6 and w == 10`.
    """
    groups = {part.variables for part in condition.conjuncts if len(part.variables) > 1}
    for names in sorted(groups, key=sorted):
        on_group = all_of(part for part in condition.conjuncts if part.variables <= names)
        others = [part for part in condition.conjuncts if not part.variables <= names]
        condition = all_of([_narrowed(on_group, facts), *others])
    return condition


def _narrowed(condition: Condition, facts: Facts) -> Condition:
    """Restate a condition as the values that its solutions have, and the parts that still rule out a combination."""
    if len(condition.variables) < 2 or not _is_plain_arithmetic(condition):
        return condition
    candidates = {}
    for name in sorted(condition.variables):
        values = _few_values(name, condition, facts)
        if values is None:
            return condition
        candidates[name] = values
    if not 0 < math.prod(map(len, candidates.values())) <= MOST_COMBINATIONS:
        return condition

    solutions = np.nonzero(_table(condition, candidates))
    used = {}
    for (name, values), indices in zip(candidates.items(), solutions, strict=True):
        used[name] = [values[index] for index in np.unique(indices)]
    if not all(used.values()):
        return FALSE
    needed = [part for part in condition.conjuncts if not _table(part, used).all()]
    if used == candidates and all(part in needed for part in condition.conjuncts if len(part.variables) > 1):
        return condition
    return all_of([*(one_of(variable(name), values) for name, values in used.items()), *needed])


def _is_plain_arithmetic(condition: Condition) -> bool:
    """Whether it has no float and no integer that wraps. Those are not computed exactly in Python's own integers."""
    atoms = [atom for comparison in condition.comparisons for atom in comparison.size.atoms]
    return all(isinstance(atom, Variable | Division | Extreme) for atom in atoms)


def _few_values(name: str, condition: Condition, facts: Facts) -> list[int] | None:
    """List every value that the facts and the parts on this variable alone allow. None if there may be many."""
    alone = frozenset([name])
    own_parts = [part for part in condition.conjuncts if part.variables == alone]
    if not own_parts:
        return None
    members = size_set(all_of([*own_parts, facts.known_about(alone)]), 0)
    if members is None or members.end is None:
        return None
    first = members.ranges[0][0] if members.ranges else members.start
    if members.end - first > WIDEST_SPREAD:
        return None
    return [value for value in range(first, members.end + 1) if value in members]


def _table(condition: Condition, values: dict[str, list[int]]) -> NDArray[np.bool_]:
    """Evaluate the condition at each combination of the values, with one axis for each variable."""
    # Python's own integers cannot overflow.
    axes = np.meshgrid(*(np.array(each, object) for each in values.values()), indexing="ij", sparse=True)
    holds = condition.evaluate(dict(zip(values, axes, strict=True)))
    return np.broadcast_to(holds, [len(each) for each in values.values()]).astype(bool)
