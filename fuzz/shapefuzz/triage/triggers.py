"""Finds what brings a fault on. The graph says so where it can, and otherwise running does."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, at_least, equal
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import simplify
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Pair, Trigger
from shapefuzz.core.rules import Accept, Limit, Rule, limits_of
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.search.accepting import accept_for, only_broadcasts
from shapefuzz.search.proof import Proof
from shapefuzz.triage.grouping import Group
from shapefuzz.triage.inquiry import Inquiry
from shapefuzz.triage.observing import observe, witness_of_values

_MOST_EXAMPLES = 3
# People mostly feed sizes that are multiples of this.
_ROUND_SIZE = 8


def find_trigger(inquiry: Inquiry, group: Group, pair: Pair, budget: Budget) -> Trigger:
    space, proof = inquiry.oracle.space, inquiry.oracle.proof
    if space.empty_dims(pair.failing):
        return _of_empty_dims(inquiry, group, pair)
    if group.limits:  # the graph predicted it
        order = {limit: place for place, limit in enumerate(proof.limits)}
        limits = tuple(sorted(group.limits, key=lambda limit: order.get(limit, 0)))
        return _of_rule(inquiry, Rule(limits, Basis.PROVED if proof.stands else Basis.OBSERVED), pair)
    if pair.symptom.kind not in RAISED_KINDS and (broken := proof.broken_by(pair.failing)):
        return Trigger(accept=_accept(inquiry, broken))  # it runs only because the optimiser removed a guard
    if pair.warning or pair.passing is None:  # no rule is worth seeking, or none can be found
        return Trigger(is_occasional=_is_occasional(inquiry, pair))
    return _by_running(inquiry, pair, budget)


def _accept(inquiry: Inquiry, limits: Iterable[Limit]) -> Accept | None:
    return accept_for(inquiry.oracle.proof, inquiry.oracle.variant.outputs, limits)


def _by_running(inquiry: Inquiry, pair: Pair, budget: Budget) -> Trigger:
    """First tell whether values or sizes decide, and then look for a rule on the sizes."""
    reported = pair.failing
    follows_values = bool(pair.inputs and not pair.dims)
    with contextlib.suppress(OutOfTime, Interrupted):
        budget.check()
        if not follows_values and (witness := witness_of_values(inquiry, pair, budget)):
            follows_values, pair = True, dataclasses.replace(pair, failing=witness)
        # A sample is cut or repeated to fit other sizes, so a rule would only say where its bad value stands.
        if follows_values and any(split(pair.failing.patterns[name])[0] == "sample" for name in pair.inputs):
            return Trigger(follows_values=True)
        when = observe(inquiry, pair, budget) if inquiry.oracle.space.dims else None
        if when == TRUE:
            return Trigger(follows_values=follows_values, at_any_size=True)
        # Where the values have a say, only a plain rule that covers the finding's own input is more than chance.
        if when is not None and follows_values and (len(when.variables) > 1 or not when.holds(reported.sizes)):
            when = None
        if when is not None and when != FALSE and (rule := _observed_rule(inquiry, pair, when, budget)):
            return Trigger(rule, follows_values=True) if follows_values else _of_rule(inquiry, rule, pair)
    return Trigger(follows_values=follows_values, is_occasional=_is_occasional(inquiry, pair))


def _observed_rule(inquiry: Inquiry, pair: Pair, when: Condition, budget: Budget) -> Rule | None:
    """Turn the sizes at which a fault shows into limits that avoid it. None if it needs a branch with no formula."""
    proof = inquiry.oracle.proof
    setting = _needed_flags(inquiry, pair, budget)
    if setting is None:
        return None
    limits = limits_of(simplify(~when, proof.runs, proof.least), setting)
    return Rule(tuple(_narrowed(limit, proof) for limit in limits), Basis.OBSERVED)


def _needed_flags(inquiry: Inquiry, pair: Pair, budget: Budget) -> Condition | None:
    """TRUE if the fault shows in every branch, and None if it needs one that no flag selects."""
    space, symptom = inquiry.oracle.space, pair.symptom
    others = [base for base in inquiry.oracle.bases if space.branch(base) != space.branch(pair.failing)]
    elsewhere = (inquiry.ask(base.resized(pair.failing.sizes), symptom.kind, budget) for base in others)
    if all(result.shows(symptom.identity) for result in elsewhere):
        return TRUE
    point = space.point(pair.failing)
    return all_of(equal(variable(flag), point[flag]) for flag in space.flags) if space.flags else None


def _narrowed(limit: Limit, proof: Proof) -> Limit:
    """A fault shows only where the graph runs. If that leaves it one size, the rule names that size."""
    if limit.dim is None:
        return limit
    sizes = size_set(~limit.demand & proof.demand_on(limit.dim))
    if sizes and not sizes.ranges and sizes.start == sizes.end:
        return Limit(~equal(variable(limit.dim), sizes.start))
    return limit


def _is_occasional(inquiry: Inquiry, pair: Pair) -> bool:
    """Whether some other input with the patterns that are to blame is clear of the fault."""
    blamed = {name: pair.failing.patterns[name] for name in pair.inputs}
    for recipe, result in inquiry.results.items():
        has_those_patterns = blamed.items() <= recipe.patterns.items()
        if has_those_patterns and result.clears(pair.symptom.kind) and not inquiry.oracle.space.empty_dims(recipe):
            return True
    return False


def _of_empty_dims(inquiry: Inquiry, group: Group, pair: Pair) -> Trigger:
    """Find which dims bring it on by being empty, and whether they always do."""
    space = inquiry.oracle.space
    identities = [candidate.symptom.identity for candidate in group.candidates]
    # The dims that showed it when they alone were empty, and the sets of empty dims that were clear of it.
    enough: set[str] = set()
    clear = []
    for recipe, result in inquiry.results.items():
        empty = space.empty_dims(recipe)
        if len(empty) == 1 and any(map(result.shows, identities)):
            enough.update(empty)
        if all(result.clears(kind) for kind, _ in identities):
            clear.append(empty)

    blamed = [label for label in space.dims if label in enough]
    own = space.empty_dims(pair.failing)
    needed = [label for label in own if label in pair.dims] or own
    limits = [Limit(at_least(variable(label), 1)) for label in blamed or needed[:1]]
    is_exact = bool(blamed) and all(enough.isdisjoint(empty) for empty in clear)
    return Trigger(
        rule=Rule(tuple(limits), Basis.OBSERVED) if is_exact else None,
        needs_empty_input=True,
        empty=tuple(label for label in blamed if [label] not in clear),
        accept=_accept(inquiry, limits),
    )


def _of_rule(inquiry: Inquiry, rule: Rule, pair: Pair) -> Trigger:
    """Add to a rule what the runs have shown inside it."""
    oracle, results = inquiry.oracle, inquiry.results
    space, proof = oracle.space, oracle.proof
    labels = [label for label in space.dims if any(label in limit.demand.variables for limit in rule.limits)]
    sound = rule.condition & proof.whole_rows
    clear = {}
    for recipe, result in results.items():
        if result.clears(pair.symptom.kind) and not space.unusual_input(recipe) and sound.holds(space.point(recipe)):
            sizes = {label: recipe.sizes[label] for label in labels}
            clear[tuple(sizes.values())] = sizes
    examples = sorted(clear.values(), key=_roundness)[:_MOST_EXAMPLES]

    runs_at_one = [label for label in labels if {label: 1} in clear.values()]
    return Trigger(
        rule,
        broadcasts=tuple(label for label in runs_at_one if only_broadcasts(proof, oracle.variant.outputs, label)),
        works=tuple(sorted(examples, key=lambda sizes: max(sizes.values(), default=0))),
        accept=_accept(inquiry, rule.limits),
    )


def _roundness(sizes: Mapping[str, int]) -> tuple[bool, bool, int]:
    """Sorts first what people feed: round sizes, then square pictures, then small ones."""
    is_odd = any(size % _ROUND_SIZE for size in sizes.values())
    is_oblong = len(set(sizes.values())) > 1
    return is_odd, is_oblong, sum(sizes.values())
