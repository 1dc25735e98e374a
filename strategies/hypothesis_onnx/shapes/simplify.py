"""Shortens a condition without changing where it holds."""

from collections.abc import Iterator, Mapping

from hypothesis_onnx.shapes.conditions import (
    FALSE,
    TRUE,
    All,
    Condition,
    Junction,
    Within,
    all_of,
    any_of,
    at_least,
    at_most,
    split_extremes,
)
from hypothesis_onnx.shapes.facts import Effort, Facts, lower_limits
from hypothesis_onnx.shapes.intervals import INFINITY
from hypothesis_onnx.shapes.periodic import SizeSet, size_set
from hypothesis_onnx.shapes.sizes import TooComplexError, variable

__all__ = ["SizeSet", "is_impossible", "shorten", "simplify", "size_set"]

# The comparisons that one call may look at. What is left after that stays as it is.
MOST_STEPS = 600
# How many characters a division is worth when two ways to say a thing are compared.
QUOTIENT_LENGTH = 12
MOST_ROUNDS = 4
MOST_RESIDUES = 256
# About a second of reasoning.
MOST_EFFORT = 400_000


def simplify(condition: Condition, given: Condition = TRUE, least: int | Mapping[str, int] = 1) -> Condition:
    """A short condition that agrees with this one wherever `given` holds and each variable is `least` or more.

    Pass `least=0` to keep what it says about empty sizes, or a mapping for some variables; the others get 1.
    """
    try:
        facts = _facts(condition, given, least)
        condition = all_of(_opened_below(part, facts) for part in shorten(condition, facts).conjuncts)
        return min(condition, shorten(_tabulated(condition, facts), facts, keeps_tables=True), key=_rank)
    except TooComplexError:
        return condition


def _opened_below(part: Condition, facts: Facts) -> Condition:
    """1 <= past + new <= 128 is past + new <= 128, where new is 1 or more."""
    if not isinstance(part, Within) or part.allowed.count in (1, INFINITY) or len(part.allowed.spans) > 1:
        return part
    low, high = map(int, part.allowed.hull)
    return at_most(part.size, high) if facts.implies(at_least(part.size, low)) else part


def is_impossible(condition: Condition, given: Condition = TRUE, least: int | Mapping[str, int] = 1) -> bool:
    """True only if that is proved."""
    try:
        return _facts(condition, given, least).refutes(condition)
    except TooComplexError:
        return False


def _facts(condition: Condition, given: Condition, least: int | Mapping[str, int]) -> Facts:
    names = sorted(condition.variables | given.variables)
    lows = {name: least if isinstance(least, int) else least.get(name, 1) for name in names}
    return Facts(Effort(MOST_EFFORT)).given(lower_limits(lows)).given(given)


def shorten(condition: Condition, facts: Facts, keeps_tables: bool = False) -> Condition:
    allowance = iter(range(MOST_STEPS))
    best = facts.simplify(condition)
    current = split_extremes(best)
    for _ in range(MOST_ROUNDS):
        previous, current = current, _in_context(current, facts, allowance, keeps_tables)
        if current == previous:
            break
    return min(current, condition if keeps_tables else best, key=lambda found: found.weight)


def _rank(condition: Condition) -> int:
    """A reader takes in a list of numbers more easily than an equation between quotients."""
    text = condition.text(dict.fromkeys(condition.variables, "size"))
    return len(text) + QUOTIENT_LENGTH * text.count("//")


def _in_context(condition: Condition, facts: Facts, allowance: Iterator[int], keeps_tables: bool) -> Condition:
    """Each part of an `and` may take the others as true, and each part of an `or` may take them as false."""
    if not isinstance(condition, Junction):
        if next(allowance, None) is None:
            return condition
        if facts.refutes(condition):
            return FALSE
        if facts.implies(condition):
            return TRUE
        return condition if keeps_tables else min(facts.simplify(condition), condition, key=lambda found: found.weight)
    is_all = isinstance(condition, All)
    parts = list(condition.parts)
    for index in sorted(range(len(parts)), key=lambda index: -parts[index].weight):
        if next(allowance, None) is None:
            break
        others = _related(parts[index], parts[:index] + parts[index + 1 :])
        context = facts.given(all_of(others) if is_all else ~any_of(others))
        parts[index] = _in_context(parts[index], context, allowance, keeps_tables)
    return _factored(all_of(parts) if is_all else any_of(parts))


def _related(part: Condition, others: list[Condition]) -> list[Condition]:
    """Those that share a variable with the part, or with one that does."""
    near = part.variables.union(*(other.variables for other in others if other.variables & part.variables))
    return [other for other in others if other.variables & near]


def _factored(condition: Condition) -> Condition:
    """(a and b) or (a and c) is a and (b or c), and likewise with the two words swapped."""
    if not isinstance(condition, Junction) or not condition.parts:
        return condition
    outer, inner = (all_of, any_of) if isinstance(condition, All) else (any_of, all_of)
    groups = [part.disjuncts if isinstance(condition, All) else part.conjuncts for part in condition.parts]
    members = [member for group in groups for member in group]
    shared = max(members, key=members.count)
    sharing = [group for group in groups if shared in group]
    # Conjuncts are read one by one, so they are only merged when they are all that there is.
    if len(sharing) < (len(groups) if isinstance(condition, All) else 2):
        return condition
    rests = _factored(outer(inner(member for member in group if member != shared) for group in sharing))
    return outer([inner([shared, rests]), *(inner(group) for group in groups if shared not in group)])


def _tabulated(condition: Condition, facts: Facts) -> Condition:
    """Say all that concerns one variable alone as its set of sizes."""
    if len(condition.variables) == 1:
        (name,) = condition.variables
        least = int(facts.bounds(variable(name))[0])
        found = size_set(condition, least)
        if found is None or len(found.residues) > MOST_RESIDUES:
            return condition
        return min(found.condition(name, least), condition, key=_rank)
    if not isinstance(condition, Junction):
        return condition
    join = all_of if isinstance(condition, All) else any_of
    groups: dict[object, list[Condition]] = {}
    for part in condition.parts:
        groups.setdefault(part.variables if len(part.variables) == 1 else part, []).append(part)
    return join(_tabulated(join(group), facts) for group in groups.values())
