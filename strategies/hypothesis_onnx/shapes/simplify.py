"""Finds the form of a condition that a person would write. It never changes where the condition holds."""

import contextlib
import itertools
from collections.abc import Callable, Mapping

from hypothesis_onnx.shapes.conditions import TRUE, AnyOf, Condition, Junction, Within, all_of, at_least, at_most, equal
from hypothesis_onnx.shapes.divisions import (
    with_common_factors_cancelled,
    with_divisors_multiplied_out,
    with_exact_divisions_multiplied_out,
    with_settled_quotients,
    without_parts_that_each_divisor_meets,
)
from hypothesis_onnx.shapes.enumerating import without_unused_values
from hypothesis_onnx.shapes.facts import Effort, Facts, least_values, lower_limits
from hypothesis_onnx.shapes.intervals import INFINITY, Intervals
from hypothesis_onnx.shapes.multiples import (
    scaled_by_given_multiples,
    with_exact_quotients_scaled_away,
    with_exact_quotients_undone,
    with_ranges_kept_to_multiples,
    without_implied_multiples,
)
from hypothesis_onnx.shapes.narrowing import (
    with_products_compared_by_factor,
    with_whole_blocks_cancelled,
    without_impossible_values,
)
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.printing import count_quotients
from hypothesis_onnx.shapes.restating import (
    counted_in_strides,
    with_far_ends_as_limits,
    with_floors_joined,
    without_implied_products,
    without_impossible_cases,
)
from hypothesis_onnx.shapes.separating import with_pairs_separated
from hypothesis_onnx.shapes.shortening import shorten
from hypothesis_onnx.shapes.sizes import Division, TooComplexError, atoms, variable
from hypothesis_onnx.shapes.tabulating import with_pairs_tabulated

# About a second of reasoning.
MOST_EFFORT = 400_000
# How many characters a division is worth when two ways to say a thing are compared.
QUOTIENT_LENGTH = 12
# Remainders that form more runs than this are never the shorter form, and are slow to write out.
MOST_RUNS = 256
# Near the least sizes, so many points are tried, each this far above the least size of each variable.
_MOST_SMALL_POINTS = 256
_SMALL_STEPS = (0, 1, 3, 15)

Restatement = Callable[[Condition, Facts], Condition]
# Each may prepare the ground for the next: a case that is dropped can leave a stride, as in `h % 4 == 0`.
RESTATEMENTS: tuple[Restatement, ...] = (
    with_far_ends_as_limits,
    with_floors_joined,
    with_common_factors_cancelled,
    with_exact_quotients_undone,
    with_exact_quotients_scaled_away,
    with_ranges_kept_to_multiples,
    with_pairs_separated,
    with_pairs_tabulated,
    without_impossible_cases,
    without_implied_products,
    without_parts_that_each_divisor_meets,
    with_divisors_multiplied_out,
    with_exact_divisions_multiplied_out,
    with_settled_quotients,
    without_implied_multiples,
    counted_in_strides,
    with_whole_blocks_cancelled,
    without_impossible_values,
    with_products_compared_by_factor,
    without_unused_values,
)


def simplify(condition: Condition, given: Condition = TRUE, least: int | Mapping[str, int] = 1) -> Condition:
    """Return a short condition that agrees with this one wherever `given` holds and each variable is `least` or more.

    Pass `least=0` to keep what it says about empty sizes, or a mapping for some variables; the others get 1.
    """
    best = condition
    # If the effort runs out, the best form so far is still right.
    with contextlib.suppress(TooComplexError):
        facts = _facts(condition, given, least)
        best = _tabulated_if_clearer(_shortened(best, facts), facts)
        if given != TRUE:
            joined = with_floors_joined(condition, facts)
            scaled = scaled_by_given_multiples(joined, given, facts)
            if scaled != joined:
                best = min(best, _tabulated_if_clearer(_shortened(scaled, facts), facts), key=_reading_cost)
        for restatement in RESTATEMENTS:
            restated = _restated(best, facts, restatement)
            if restated != best:
                candidate = _tabulated_if_clearer(_shortened(_with_divisors_kept(best, restated, facts), facts), facts)
                best = min(best, candidate, key=_reading_cost)
    return best


def is_impossible(condition: Condition, given: Condition = TRUE, least: int | Mapping[str, int] = 1) -> bool:
    """Return True if it is proved that no sizes meet both conditions. False means only that no proof was found."""
    try:
        return _facts(condition, given, least).refutes(condition)
    except TooComplexError:
        return False


def _facts(condition: Condition, given: Condition, least: int | Mapping[str, int]) -> Facts:
    """Return the facts that `given` holds and that no variable is below its least value, with a limit on effort."""
    lows = least_values(condition.variables | given.variables, least)
    return Facts(Effort(MOST_EFFORT)).given(lower_limits(lows)).given(given)


def _reading_cost(condition: Condition) -> int:
    """Rank the forms of one condition by the length of their text, whatever the variables are called.

    A division costs extra, since a reader takes in a list of numbers more easily than an equation between quotients.
    """
    text = condition.text(dict.fromkeys(condition.variables, "size"))
    quotients = sum(count_quotients(comparison.size) for comparison in condition.comparisons)
    return len(text) + QUOTIENT_LENGTH * quotients


def _restated(condition: Condition, facts: Facts, restatement: Restatement) -> Condition:
    """Apply a restatement. They all work on an `and`, so one for an `or` goes through its negation."""
    if not isinstance(condition, AnyOf):
        return restatement(condition, facts)
    through_negation = ~restatement(~condition, facts)
    return restatement(through_negation, facts)


def _with_divisors_kept(condition: Condition, restated: Condition, facts: Facts) -> Condition:
    """Return a restatement that still refuses the sizes at which a divisor of the condition is 0.

    `(16 * n) // n == 16` is false where n is 0, and may be all that is left to say so. Cancelling n would lose that.
    If it cannot be told whether the condition holds at such sizes, the condition comes back as it is.
    """
    divisors = {
        atom.divisor
        for comparison in condition.comparisons
        for atom in atoms(comparison.size)
        if isinstance(atom, Division) and not isinstance(atom.divisor, int)
    }
    for divisor in sorted(divisors):
        is_zero = equal(divisor, 0)
        if facts.refutes(is_zero & restated):
            continue
        if facts.refutes(is_zero & condition):
            restated &= ~is_zero
        elif _differ_at_small_sizes(condition, restated, facts):
            return condition
    return restated


def _differ_at_small_sizes(first: Condition, second: Condition, facts: Facts) -> bool:
    """Whether two conditions disagree near the least sizes that the facts allow, which is where a quotient is 0."""
    known = facts.known_about(first.variables)
    names = sorted(first.variables | second.variables | known.variables)
    lows = [int(max(0, facts.bounds(variable(name))[0])) for name in names]
    for steps in itertools.islice(itertools.product(_SMALL_STEPS, repeat=len(names)), _MOST_SMALL_POINTS):
        point = {name: low + step for name, low, step in zip(names, lows, steps, strict=True)}
        if known.holds(point) and first.holds(point) != second.holds(point):
            return True
    return False


def _shortened(condition: Condition, facts: Facts) -> Condition:
    return all_of(_without_needless_low(part, facts) for part in shorten(condition, facts).conjuncts)


def _without_needless_low(part: Condition, facts: Facts) -> Condition:
    """Restate 1 <= past + new <= 128 as past + new <= 128, where new is 1 or more."""
    if not isinstance(part, Within) or part.allowed.count in (1, INFINITY) or len(part.allowed.spans) > 1:
        return part
    low, high = map(int, part.allowed.hull)
    return at_most(part.size, high) if facts.implies(at_least(part.size, low)) else part


def _tabulated_if_clearer(condition: Condition, facts: Facts) -> Condition:
    """Return the condition restated by limits and remainders, unless it reads better as it is."""
    tabulated = shorten(_tabulated(condition, facts), facts, keeps_wording=True)
    # The table wins a draw, since its limits are members: x <= 67 and x % 4 == 0 becomes x <= 64 and x % 4 == 0.
    return min(tabulated, condition, key=_reading_cost)


def _tabulated(condition: Condition, facts: Facts) -> Condition:
    """Restate all that concerns one variable alone as its set of sizes: by limits and remainders."""
    if len(condition.variables) == 1:
        (name,) = condition.variables
        least = int(facts.bounds(variable(name))[0])
        members = size_set(condition, least)
        if members is None or _count_runs(members.residues) > MOST_RUNS:
            return condition
        return min(*members.conditions(name, least), condition, key=_reading_cost)
    if not isinstance(condition, Junction):
        return condition
    # The parts on one and the same variable are tabulated together, and any other part by itself.
    groups: dict[frozenset[str] | Condition, list[Condition]] = {}
    for part in condition.parts:
        subject = part.variables if len(part.variables) == 1 else part
        groups.setdefault(subject, []).append(part)
    return condition.join(_tabulated(condition.join(group), facts) for group in groups.values())


def _count_runs(numbers: tuple[int, ...]) -> int:
    """Count the stretches of consecutive numbers: 1, 2, 3, 7 has two.

    A set of remainders with many stretches would read worse than the condition that it came from.
    """
    return len(Intervals.of((number, number) for number in numbers).spans)
