"""Chooses the failing input that a finding is told by.

The search meets each node at the smallest input that fails there. That input may fail for a reason of its own, such
as an axis of 1 that is broadcast, and its cause would then not explain the limit in the headline. So it is kept only if
it is ordinary, and fails in the same way as an input right at the limit's edge.
"""

import contextlib
import dataclasses
import re

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import all_of
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.sizes import evaluate, variables
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault
from shapefuzz.core.rules import joined
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.core.symptoms import Raised
from shapefuzz.search.downgrade import downgrade
from shapefuzz.search.oracle import Oracle
from shapefuzz.triage.grouping import Group, broken_parts
from shapefuzz.triage.inquiry import Inquiry

_NUMBERS = re.compile(r"-?\d+")
# Two periods of the usual largest stride, which is 32.
_LONGEST_WALK = 64


def with_telling_example(inquiry: Inquiry, group: Group, seconds: float) -> Group:
    """Return the group, led by an input whose failure explains its limits. It keeps the same nodes."""
    leader = group.leader
    if not group.limits or leader.symptom.kind != "error" or leader.warning or leader.failing.uses_sample:
        return group
    oracle, budget = inquiry.oracle, Budget.of(seconds)
    with contextlib.suppress(OutOfTime, Interrupted):
        leader = _failure_on(inquiry, group, _made_ordinary(oracle, group), budget) or leader
        edge = _a_period_later(oracle, group, leader.failing) or _edge_beside(oracle, group, leader.failing)
        at_edge = _failure_on(inquiry, group, edge, budget)
        if at_edge and _tells_more(oracle, at_edge, leader):
            leader = at_edge
    others = [candidate for candidate in group.candidates if candidate.key != leader.key]
    return dataclasses.replace(group, candidates=[leader, *others])


def _tells_more(oracle: Oracle, at_edge: Fault, smallest: Fault) -> bool:
    """Whether the input at the edge explains the limit better than the smallest one does."""
    if fail_alike(oracle, smallest, at_edge):
        return _fills_windows(oracle, at_edge.failing) and not _fills_windows(oracle, smallest.failing)
    return not _take_turns(oracle, smallest, at_edge)


def _fills_windows(oracle: Oracle, recipe: Recipe) -> bool:
    """Whether each pool gets a whole window. With less it gives one all the same, so later sizes make little sense."""
    return all(size >= oracle.proof.least_for_windows(label) for label, size in recipe.sizes.items())


def fail_alike(oracle: Oracle, one: Fault, other: Fault) -> bool:
    """Whether two errors come from the same operator with the same complaint, whatever the numbers in it."""
    return _complaint(oracle, one) == _complaint(oracle, other)


def one_step_from(oracle: Oracle, passing: Recipe, failing: Recipe, label: str) -> Recipe:
    """Return the passing recipe with one dim moved a single step towards the failing one."""
    step = 1 if failing.sizes[label] > passing.sizes[label] else -1
    return oracle.space.resized(passing, {label: passing.sizes[label] + step})


def _complaint(oracle: Oracle, fault: Fault) -> tuple[str, str, bool]:
    """Return the operator, its message without the numbers, and whether it was given nothing to work on."""
    symptom = fault.symptom
    message = _NUMBERS.sub("", symptom.message) if isinstance(symptom, Raised) else ""
    if symptom.node is None:
        return "", message, False
    node = oracle.variant.graph.nodes[symptom.node]
    return node.op_type, message, bool(node.input) and _is_empty(oracle, node.input[0], fault.failing)


def _is_empty(oracle: Oracle, value: str, recipe: Recipe) -> bool:
    """Whether the analysis gives a value no elements under an input."""
    point = oracle.space.point(recipe)
    for path in oracle.proof.analysis.paths:
        tensor = path.tensors.get(value)
        if tensor and path.condition.variables <= point.keys() and path.condition.holds(point):
            known = [size for size in tensor.shape or () if variables(size) <= point.keys()]
            return any(evaluate(size, point) == 0 for size in known)
    return False


def _made_ordinary(oracle: Oracle, group: Group) -> Recipe | None:
    """Return the leader's input inside the declared ranges, with the dims that no broken limit names at their least.

    It is None if that is the input as it is.
    """
    space, failing, kept = oracle.space, group.leader.failing, joined(group.limits)
    bystanders = {label: least for label, least in space.least.items() if label not in kept.variables}
    other_limits = joined(limit for limit in oracle.proof.limits if limit.demand.variables.isdisjoint(kept.variables))
    # The report shows the ranges as they were written, though a size of 1 is tested below them.
    declared = [each for each in space.declarations_in_force if variables(space.free(each.size)) <= kept.variables]
    as_written = all_of(each.written.condition(each.size) for each in declared)
    start, fails = failing.resized(bystanders), ~kept & other_limits
    # A side that passes only by being broadcast would make the shapes in the cause hard to follow.
    spared = [limit for limit in group.limits if limit.dim and limit.condition.holds(space.point(failing))]
    unstretched = all_of(limit.condition & oracle.proof.unstretched(limit.demand.variables) for limit in spared)
    wishes = (fails & as_written & unstretched, fails & as_written, fails)
    ordinary = next(filter(None, (space.nearest_intended(start, wish) for wish in wishes)), None)
    return None if ordinary == failing else ordinary


def _a_period_later(oracle: Oracle, group: Group, failing: Recipe) -> Recipe | None:
    """Return the input a period later, if the same guard breaks there. Such limits have no single edge."""
    later = {}
    for limit in group.limits:
        sizes = size_set(limit.demand)
        if limit.dim and limit.dim in failing.sizes and sizes and sizes.period > 1:
            later[limit.dim] = failing.sizes[limit.dim] + sizes.period
    guard = oracle.proof.predict(failing).guard
    recurs = bool(later) and guard is not None and oracle.proof.predict(failing.resized(later)).guard == guard
    return failing.resized(later) if recurs else None


def _take_turns(oracle: Oracle, leader: Fault, at_edge: Fault) -> bool:
    """Whether the two nodes refuse the sizes beyond the edge by turns.

    The node at the edge then only wants a multiple of some stride. It is the leader that makes the limit so narrow.
    """
    passing = oracle.proof.nearest_intended(at_edge.failing)
    if passing is None or leader.symptom.node == at_edge.symptom.node:
        return False
    for label, size in at_edge.failing.sizes_unlike(passing).items():
        step = 1 if size > passing.sizes[label] else -1
        has_met_the_leader = False
        for further in range(size, max(size + step * _LONGEST_WALK, 0), step):
            guard = oracle.proof.predict(at_edge.failing.resized({label: further})).guard
            node = guard.node if guard else None
            if has_met_the_leader and node == at_edge.symptom.node:
                return True
            has_met_the_leader |= node == leader.symptom.node
    return False


def _edge_beside(oracle: Oracle, group: Group, failing: Recipe) -> Recipe | None:
    """Return an input that breaks only the group's limits, and is one step from the nearest input that runs.

    It is None if the failing input is such a one already.
    """
    passing = oracle.proof.nearest_intended(failing)
    if passing is None:
        return None
    for label in failing.sizes_unlike(passing):
        edge = one_step_from(oracle, passing, failing, label)
        broken = broken_parts(oracle.proof, edge)
        if broken and group.limits.issuperset(broken):
            return None if edge == failing else edge
    return None


def _failure_on(inquiry: Inquiry, group: Group, recipe: Recipe | None, budget: Budget) -> Fault | None:
    """Return the group's candidate at whose node a recipe fails, with that recipe. None if it fails at no such node."""
    oracle = inquiry.oracle
    if recipe is None or not oracle.workload.is_affordable(recipe, oracle.settings):
        return None
    # An input that fails elsewhere could not be used, so it is not worth a run.
    guard = oracle.proof.predict(recipe).guard
    if guard and all(candidate.symptom.node != guard.node for candidate in group.candidates):
        return None
    result = inquiry.ask(recipe, "error", budget)
    for candidate in group.candidates:
        symptom = result.shows(candidate.symptom.identity)
        if symptom and not downgrade(oracle, recipe, symptom):
            return dataclasses.replace(candidate, failing=recipe, symptom=symptom)
    return None
