"""Restates a long condition on two variables by listing where it holds.

A crop or a clamp splits a condition into many cases, most of which no size meets. If the condition cannot hold where
both variables are large, then one of them has few values. At each of those, the other one's sizes are an exact set.
"""

from collections import defaultdict

from hypothesis_onnx.shapes.conditions import FALSE, Condition, all_of, any_of, at_least, one_of
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.periodic import PeriodicSet, size_set
from hypothesis_onnx.shapes.shortening import shorten
from hypothesis_onnx.shapes.sizes import Variable, remembered, variable

# A condition with fewer operations than this can be read as it is.
LIGHTEST_TABULATED = 40
# Each value takes a few milliseconds.
MOST_VALUES = 256
# With more sets than this, the list is no clearer than the formula.
MOST_SETS = 6


def with_pairs_tabulated(condition: Condition, facts: Facts) -> Condition:
    """Restate all that concerns one pair of variables, for each pair whose parts are long."""
    pairs = {part.variables for part in condition.conjuncts if len(part.variables) == 2}
    for pair in sorted(pairs, key=sorted):
        on_pair = all_of(part for part in condition.conjuncts if part.variables <= pair)
        others = [part for part in condition.conjuncts if not part.variables <= pair]
        if on_pair.weight >= LIGHTEST_TABULATED:
            first, second = [(name, int(facts.bounds(variable(name))[0])) for name in sorted(pair)]
            condition = all_of([_tabulated(on_pair, first, second), *others])
    return condition


@remembered
def _tabulated(condition: Condition, first: tuple[str, int], second: tuple[str, int]) -> Condition:
    """Restate a condition on two variables as a list of cases, or return it as it is if it has no short list.

    `first` and `second` are each a variable's name and its least value.
    """
    (first_name, first_least), (second_name, second_least) = first, second
    last = _largest_limit(condition)
    if last > MOST_VALUES:
        return condition
    both_are_large = at_least(variable(first_name), last + 1) & at_least(variable(second_name), last + 1)
    if shorten(condition, Facts().given(both_are_large)) != FALSE:
        return condition
    first_is_small = _by_value(condition, first_name, range(first_least, last + 1), second_name, second_least)
    if first_is_small is None:
        return condition
    only_second_is_small = _by_value(condition, second_name, range(second_least, last + 1), first_name, last + 1)
    if only_second_is_small is None:
        return condition
    return first_is_small | only_second_is_small


def _largest_limit(condition: Condition) -> int:
    """Return the largest number that a bare variable is compared with.

    The values of a variable are listed one by one up to this number.
    """
    limits = [0]
    for comparison in condition.comparisons:
        if isinstance(comparison.size.atom, Variable):
            limits += comparison.allowed.ends
    return max(limits)


def _by_value(condition: Condition, name: str, values: range, other: str, other_least: int) -> Condition | None:
    """Return where the condition holds while one variable has these values, and the other is at least its least.

    Values that leave the other variable the same set of sizes share one case. Return None if some set cannot be found,
    or there are too many.
    """
    values_with: dict[PeriodicSet, list[int]] = defaultdict(list)
    for value in values:
        members = size_set(condition.substitute({name: value}), other_least)
        if members is None:
            return None
        if members:
            values_with[members].append(value)
        if len(values_with) > MOST_SETS:
            return None
    return any_of(one_of(variable(name), alike) & members.condition(other) for members, alike in values_with.items())
