"""The triggers of faults whose limits the graph states."""

import contextlib
import dataclasses

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.shapes.conditions import TRUE, all_of, any_of, at_most
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import TooComplexError, variable
from shapefuzz.core.faults import Fault, Trigger
from shapefuzz.core.rules import Limit, Rule, joined, limits_of, parts_of
from shapefuzz.search.proof import Proof
from shapefuzz.search.runlog import showing
from shapefuzz.triage.grouping import Group, broken_parts
from shapefuzz.triage.inquiry import Inquiry
from shapefuzz.triage.offering import trigger_with_offer
from shapefuzz.triage.padded_limits import padding_allowance

# A headline with more comparisons than this is hard to take in.
_MOST_COMPARISONS = 4


def predicted_trigger(inquiry: Inquiry, group: Group, fault: Fault) -> Trigger:
    """Return the trigger of a fault at sizes that break limits which the graph states. Those are its rule."""
    proof = inquiry.oracle.proof
    rule = read_rule(proof, _in_reading_order(_with_twins(group.limits, proof), proof))
    if fault.warning:
        rule = _rule_of_a_warning(proof, group, fault, rule)
    trigger = trigger_with_offer(inquiry, rule, fault)
    guard = proof.predict(fault.failing).guard
    if guard and guard.assumes_values:
        trigger = dataclasses.replace(trigger, padding_allowance=padding_allowance(inquiry.oracle, fault.failing, rule))
    if _runs_if_optimised(inquiry, rule):
        trigger = dataclasses.replace(trigger, may_run_if_optimised=True)
    if fault.symptom.kind == "crash":
        own = _rule_of_a_crash(inquiry, group, rule)
        is_long = own is not None and _is_long(own) and not _is_long(rule)
        return dataclasses.replace(trigger, rule=own, broken_rule=rule if is_long else None, fixes_an_area=False)
    return trigger


def _is_long(rule: Rule) -> bool:
    return len(rule.condition.comparisons) > _MOST_COMPARISONS


def _rule_of_a_warning(proof: Proof, group: Group, fault: Fault, rule: Rule) -> Rule:
    """Return what a warning's own nodes demand, where that is less than the limit which its input breaks.

    A Conv may refuse only a tiny picture, though a later node fixes the area. The rest of that limit is no warning.
    """
    nodes = {candidate.symptom.node for candidate in group.candidates}
    guards = [guard for guard in proof.analysis.guards if guard.node in nodes]
    with contextlib.suppress(TooComplexError):
        demand = proof.space.free_condition(all_of(~guard.path | guard.condition for guard in guards))
        if not demand.variables <= proof.least.keys() or demand.holds(proof.space.point(fault.failing)):
            return rule
        is_less = is_impossible(~demand, rule.condition & proof.runs, proof.least)
        if is_less and proof.space.nearest(fault.failing, demand & ~rule.condition, proof.space.least):
            return Rule(tuple(limits_of(simplify(demand, TRUE, proof.least))), rule.basis)
    return rule


def _rule_of_a_crash(inquiry: Inquiry, group: Group, rule: Rule) -> Rule | None:
    """Return the part of a rule that keeps clear of a crash, or None if that part cannot be told.

    A dim may crash the process below its range, and only raise an error above it.
    """
    space, proof = inquiry.oracle.space, inquiry.oracle.proof
    # The sizes that break the group's limits, and yet only raised an error.
    only_raising = []
    for recipe, result in inquiry.results.items():
        raises = any(symptom.kind == "error" for symptom in result.symptoms)
        broken = broken_parts(proof, recipe) if raises else []
        if broken and group.limits.issuperset(broken):
            only_raising.append(space.point(recipe))
    if not only_raising:
        return rule
    nodes = {candidate.symptom.node for candidate in group.candidates}
    guards = [guard for guard in proof.analysis.guards if guard.kind == "crash" and guard.node in nodes]
    with contextlib.suppress(TooComplexError):
        crashes = space.free_condition(any_of(map(proof.analysis.fails_at, guards)))
        clear = simplify(~crashes, TRUE, proof.least)
        if clear.variables and clear.variables <= proof.least.keys() and all(map(clear.holds, only_raising)):
            return Rule(tuple(limits_of(clear)), rule.basis)
    return None


def _runs_if_optimised(inquiry: Inquiry, rule: Rule) -> bool:
    """Whether some input that breaks the rule has run, and then raised with optimisation off."""
    space = inquiry.oracle.space
    for recipe, result in inquiry.results.items():
        raises_unoptimised = result.ran and any(symptom.STOPS_A_TRACE for symptom in result.symptoms)
        if raises_unoptimised and not rule.condition.holds(space.point(recipe)):
            return True
    return False


def cutoff_trigger(inquiry: Inquiry, fault: Fault) -> Trigger:
    """Return the trigger of an input whose end is left out. The graph says from which size on it is."""
    proof = inquiry.oracle.proof
    cutoffs = [cutoff for cutoff in proof.cutoffs if cutoff.node == fault.symptom.node]
    limits = tuple(Limit(at_most(variable(cutoff.dim), cutoff.longest)) for cutoff in cutoffs)
    shortest = {cutoff.dim: cutoff.shortest for cutoff in cutoffs if cutoff.shortest}
    starts_later = all(fault.failing.sizes.get(cutoff.dim) != cutoff.longest + 1 for cutoff in cutoffs)
    trigger = trigger_with_offer(inquiry, read_rule(proof, limits), fault)
    if any(cutoff.resumes for cutoff in cutoffs):
        return dataclasses.replace(trigger, rule=None, broken_rule=trigger.rule, shortest=shortest)
    return dataclasses.replace(trigger, shortest=shortest, starts_later=starts_later)


def rule_of_empty_output(inquiry: Inquiry, fault: Fault) -> Rule | None:
    """Return the sizes at which an output is not empty, if the graph states them briefly and every run agrees."""
    oracle, proof, space = inquiry.oracle, inquiry.oracle.proof, inquiry.oracle.space
    port = next(port for port in oracle.variant.outputs if port.name == fault.symptom.output)
    filled = proof.fills(port)
    # At a size that raises there is no output at all, so the headline must not name it.
    runs = joined(limit for limit in proof.limits if limit.condition.variables <= filled.variables)
    filled = ~simplify(~filled & runs, TRUE, proof.least)
    if not filled.variables or not filled.variables <= proof.least.keys():
        return None
    emptied = [fault.failing, *showing(inquiry.results, fault.symptom.identity)]
    if any(filled.holds(space.point(recipe)) for recipe in emptied):
        return None
    rule = read_rule(proof, tuple(limits_of(filled)))
    return None if _is_long(rule) else rule


def read_rule(proof: Proof, limits: tuple[Limit, ...]) -> Rule:
    """Return the rule for limits that were read from the graph. It is proved as far as the analysis is."""
    return Rule(limits, Basis.PROVED if proof.stands else Basis.OBSERVED)


def _with_twins(parts: frozenset[Limit], proof: Proof) -> frozenset[Limit]:
    """Where one side of an area has a limit of its own, add the same limit on the other side.

    The area makes one of the two needless, but a headline with only one reads as if the other side had no limit.
    """
    coupled = joined(limit for limit in parts if limit.dim is None and limit.setting == TRUE).variables

    def form(limit: Limit) -> str:
        return limit.demand.text(dict.fromkeys(limit.demand.variables, "size"))

    forms = {form(limit) for limit in parts if limit.dim in coupled}
    return parts | {limit for limit in parts_of(proof.limits) if limit.dim in coupled and form(limit) in forms}


def _in_reading_order(parts: frozenset[Limit], proof: Proof) -> tuple[Limit, ...]:
    """Order the parts as the graph's limits are. Where all parts of a limit are there, it takes their place."""
    limits = []
    for limit in proof.limits:
        own = [part for part in limit.parts if part in parts]
        limits += [limit] if len(own) == len(limit.parts) else own
    others = parts.difference(parts_of(proof.limits))
    return (*sorted(others, key=lambda limit: limit.condition.key), *limits)
