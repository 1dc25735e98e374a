"""Drops the parts of a condition that the facts, or its other parts, make needless. It is used at every node."""

from hypothesis_onnx.shapes.conditions import FALSE, TRUE, All, Condition, Junction, all_of, any_of, split_extremes
from hypothesis_onnx.shapes.facts import Effort, Facts

# How many parts one call may look at. What is left after that stays as it is.
MOST_STEPS = 600
# A shorter part may let another be shortened in turn, but seldom more than twice.
MOST_ROUNDS = 4


def shorten(condition: Condition, facts: Facts, keeps_wording: bool = False) -> Condition:
    """Return a condition that means the same wherever the facts hold, and has no more operations.

    With `keeps_wording`, a comparison is dropped or kept, but not restated in the terms of the facts.
    """
    steps_left = Effort(MOST_STEPS)
    simplified = facts.simplify(condition)
    current = split_extremes(simplified)
    for _ in range(MOST_ROUNDS):
        previous = current
        current = _in_context(current, facts, steps_left, keeps_wording)
        if current == previous:
            break
    # Splitting the minima and maxima may have made it longer than it was.
    return min(current, condition if keeps_wording else simplified, key=_weight)


def _weight(condition: Condition) -> int:
    return condition.weight


def _in_context(condition: Condition, facts: Facts, steps_left: Effort, keeps_wording: bool) -> Condition:
    """Shorten each part: one of an `and` may take the others as true, and one of an `or` may take them as false."""
    if not isinstance(condition, Junction):
        if not steps_left.take_one():
            return condition
        if facts.refutes(condition):
            return FALSE
        if facts.implies(condition):
            return TRUE
        return condition if keeps_wording else min(facts.simplify(condition), condition, key=_weight)
    parts = list(condition.parts)
    # Of two parts that imply each other, the one that is looked at first is dropped. So start with the heaviest.
    for index in sorted(range(len(parts)), key=lambda index: -parts[index].weight):
        if not steps_left.take_one():
            break
        others = _related(parts[index], parts[:index] + parts[index + 1 :])
        context = all_of(others) if isinstance(condition, All) else ~any_of(others)
        parts[index] = _in_context(parts[index], facts.given(context), steps_left, keeps_wording)
    return _factored(condition.join(parts))


def _related(part: Condition, others: list[Condition]) -> list[Condition]:
    """Return the others that share a variable with the part, or with one that does.

    Only these are assumed while the part is shortened. The rest would take effort, and seldom bear on it.
    """
    near = set(part.variables)
    for other in others:
        if other.variables & part.variables:
            near |= other.variables
    return [other for other in others if other.variables & near]


def _factored(condition: Condition) -> Condition:
    """Restate (a and b) or (a and c) as a and (b or c), and likewise with the two words swapped."""
    if not isinstance(condition, Junction) or not condition.parts:
        return condition
    if isinstance(condition, All):
        join_inner = any_of
        groups = [part.disjuncts for part in condition.parts]
        # A reader takes conjuncts one by one, so they are merged only if the member is in all of them.
        fewest_sharing = len(groups)
    else:
        join_inner = all_of
        groups = [part.conjuncts for part in condition.parts]
        fewest_sharing = 2
    members = [member for group in groups for member in group]
    shared = max(members, key=members.count)
    sharing = [group for group in groups if shared in group]
    if len(sharing) < fewest_sharing:
        return condition
    rests = []
    for group in sharing:
        rests.append(join_inner(member for member in group if member != shared))
    merged = join_inner([shared, _factored(condition.join(rests))])
    untouched = [join_inner(group) for group in groups if shared not in group]
    return condition.join([merged, *untouched])
