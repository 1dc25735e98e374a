"""Finds what brings a fault on. The graph says so where it can, and otherwise running does."""

import contextlib
import dataclasses

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, at_least, at_most, between, equal
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.checks.step_mismatch import Drifted
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault, Trigger
from shapefuzz.core.rules import Limit, Rule, joined, limits_of
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.core.tangled import is_tangled
from shapefuzz.search.proof import Proof
from shapefuzz.search.runlog import showing
from shapefuzz.search.runs_when import is_steered_by_values
from shapefuzz.triage.empty_dims import blame_empty_dims
from shapefuzz.triage.grouping import Group
from shapefuzz.triage.inquiry import Inquiry
from shapefuzz.triage.observing import observe, witness_of_values
from shapefuzz.triage.offering import safe_accept, trigger_with_offer
from shapefuzz.triage.padded_limits import padding_allowance
from shapefuzz.triage.predicted import cutoff_trigger, predicted_trigger, read_rule, rule_of_empty_output
from shapefuzz.triage.value_limits import (
    find_escapes,
    find_id_limit,
    find_rough_limit,
    find_sparing_step,
    ordinary_failures,
)


def find_trigger(inquiry: Inquiry, group: Group, fault: Fault, budget: Budget) -> Trigger:
    """Return what brings a fault on: an empty dim, a limit that the graph states, or what running shows.

    The fault has been shrunk. Its `group` holds the other nodes at which the search met it.
    """
    space, proof = inquiry.oracle.space, inquiry.oracle.proof
    if space.empty_dims(fault.failing):
        return _of_empty_dims(inquiry, group, fault, budget)
    if group.limits:
        return predicted_trigger(inquiry, group, fault)
    broken = proof.broken_by(fault.failing)
    # A result comes back only because the optimiser removed a guard. A crash comes before the guard is reached.
    if broken and (fault.symptom.kind not in RAISED_KINDS or _crashes_only_past(inquiry, fault, broken)):
        is_readable = not any(is_tangled(limit.demand) for limit in broken)
        rule = read_rule(proof, tuple(broken)) if is_readable else None
        return Trigger(accept=safe_accept(inquiry, [*broken, *_filled_dims(inquiry, fault)]), broken_rule=rule)
    if fault.symptom.kind == "ignored_input":
        return cutoff_trigger(inquiry, fault)
    if fault.symptom.kind == "empty_output" and (rule := rule_of_empty_output(inquiry, fault)):
        return Trigger(rule)
    rows = proof.rows
    if rows and fault.symptom.kind == "batch_mixing" and any(each.node == fault.symptom.node for each in rows.pairings):
        # Whatever the values, every batch of several samples gets the extra axis.
        return trigger_with_offer(inquiry, read_rule(proof, (_single_sample(rows.dim),)), fault)
    if fault.passing is None:  # no rule can be found
        return Trigger(is_occasional=_is_occasional(inquiry, fault, budget))
    if fault.warning:  # no rule on the sizes is worth seeking
        trigger = Trigger(
            is_occasional=_is_occasional(inquiry, fault, budget), short_piece=_short_piece(inquiry, fault)
        )
        with contextlib.suppress(OutOfTime, Interrupted):
            trigger = dataclasses.replace(trigger, value_limit=find_id_limit(inquiry, fault, budget))
        return trigger
    trigger = _by_running(inquiry, fault, budget)
    return _of_mixing(inquiry, fault, trigger, rows.dim) if rows and fault.symptom.kind == "batch_mixing" else trigger


def _short_piece(inquiry: Inquiry, fault: Fault) -> int | None:
    """If a stream went wrong only on short inputs, return the length of piece that each of those had, or less."""
    symptom, space = fault.symptom, inquiry.oracle.space
    if not isinstance(symptom, Drifted) or symptom.params.state.is_decoder:
        return None
    name, axis = next(iter(symptom.params.state.cut.items()))
    seen = [result.shows(symptom.identity) for result in inquiry.results.values()]
    drifts = [each.pieces for each in (symptom, *seen) if isinstance(each, Drifted)]
    longest_wrong = max(map(sum, drifts))
    for recipe, result in inquiry.results.items():
        is_longer = space.shapes(recipe)[name][axis] > longest_wrong and not space.empty_dims(recipe)
        if is_longer and recipe.patterns == fault.failing.patterns and result.clears(symptom.kind):
            return max(map(min, drifts))
    return None


def _single_sample(batch: str) -> Limit:
    return Limit(at_most(variable(batch), 1))


def _of_mixing(inquiry: Inquiry, fault: Fault, observed: Trigger, batch: str) -> Trigger:
    """Return the trigger of samples that mix. If runs have found no rule, a batch of 1 is offered where it may help."""
    proof, single = inquiry.oracle.proof, _single_sample(batch)
    if proof.works_along_every_batch(fault.symptom.node):
        return _of_any_batch(inquiry, fault, observed, batch)
    if observed.rule or observed.follows_values:
        return observed
    if _spares_larger_samples(inquiry, fault, batch):
        return dataclasses.replace(observed, spares_other_sizes=True)
    if proof.nearest(fault.failing, single.condition) is None:
        return observed
    return dataclasses.replace(observed, accept=safe_accept(inquiry, [single]))


def _crashes_only_past(inquiry: Inquiry, fault: Fault, limits: list[Limit]) -> bool:
    """Whether the fault is a crash, and each ordinary input that has shown it breaks one of these limits."""
    points = map(inquiry.oracle.space.point, ordinary_failures(inquiry, fault))
    return fault.symptom.kind == "crash" and not any(map(joined(limits).holds, points))


def _filled_dims(inquiry: Inquiry, fault: Fault) -> list[Limit]:
    """Return limits that keep each dim from 0 whose being empty has shown the same crash."""
    oracle = inquiry.oracle
    recipes = showing(inquiry.results, fault.symptom.identity) if fault.symptom.kind == "crash" else []
    empty = [oracle.space.empty_dims(each) for each in recipes if not oracle.proof.fails_beside_empty_dims(each)]
    return [Limit(at_least(variable(labels[0]), 1)) for labels in empty if labels]


def _spares_larger_samples(inquiry: Inquiry, fault: Fault, batch: str) -> bool:
    """Whether the failing batch is clear of mixing with larger samples.

    Smaller ones may only hide it. So may an axis of 1, since a Relu may then blank all that differs.
    """
    failing = fault.failing
    for recipe, result in inquiry.results.items():
        is_like_it = recipe.patterns == failing.patterns and recipe.sizes[batch] == failing.sizes[batch]
        is_larger = recipe.sizes != failing.sizes and all(recipe.sizes[dim] >= n for dim, n in failing.sizes.items())
        is_roomy = all(size > 1 for dim, size in recipe.sizes.items() if dim != batch)
        if is_like_it and is_larger and is_roomy and result.clears("batch_mixing"):
            return True
    return False


def _of_any_batch(inquiry: Inquiry, fault: Fault, observed: Trigger, batch: str) -> Trigger:
    """Return the trigger of mixing at a node that works along every batch of several samples.

    Runs show only where the mixing is large enough to be seen, or is not hidden by an earlier node's. That is no limit.
    So the one rule that is stated is a batch of 1, and that batch is offered even if there is no rule.
    """
    single = _single_sample(batch)
    follows_the_batch_alone = observed.when is not None and observed.when.variables == {batch}
    if follows_the_batch_alone and fault.failing.sizes[batch] == 2:  # that input has been shrunk
        return trigger_with_offer(inquiry, Rule((single,), Basis.OBSERVED), fault)
    return Trigger(follows_values=observed.follows_values, accept=safe_accept(inquiry, [single]))


def _by_running(inquiry: Inquiry, fault: Fault, budget: Budget) -> Trigger:
    """Return the trigger of a fault that the graph did not predict.

    First tell whether values or sizes decide, and then look for a rule on the sizes. A witness is the fault with a
    failing input that shows that the values matter.
    """
    witness = fault if fault.inputs and not fault.dims else None
    with contextlib.suppress(OutOfTime, Interrupted):
        budget.check()
        if witness is None and (failing := witness_of_values(inquiry, fault, budget)):
            witness = dataclasses.replace(fault, failing=failing)
        trigger = _of_values(inquiry, fault, witness, budget) if witness else _of_sizes(inquiry, fault, budget)
        if trigger:
            return trigger
    return Trigger(follows_values=witness is not None, is_occasional=_is_occasional(inquiry, witness or fault, budget))


def _of_sizes(inquiry: Inquiry, fault: Fault, budget: Budget) -> Trigger | None:
    """Return the trigger of a fault in which the values are not known to have a say. None if no rule fits."""
    shows = observe(inquiry, fault, budget) if inquiry.oracle.space.dims else None
    if shows == TRUE:
        return Trigger(at_any_size=True)
    if shows is None or shows == FALSE:
        return _of_rough_limit(inquiry, fault, budget) if _may_follow_values(inquiry, fault) else None
    space, deciding = inquiry.oracle.space, _deciding_inputs(inquiry, fault, budget)
    if not deciding:
        rule = _observed_rule(inquiry, shows)
        escapes = find_escapes(inquiry, fault, rule, budget)
        is_a_ceiling = fault.symptom.kind == "error" and all(limit == limit.ceiling for limit in rule.limits)
        allowance = padding_allowance(inquiry.oracle, fault.failing, rule) if is_a_ceiling else None
        trigger = trigger_with_offer(inquiry, rule, fault)
        may_raise = fault.symptom.kind == "output_shape" and _overlaps_errors(rule, inquiry.oracle.proof)
        return dataclasses.replace(trigger, escapes=escapes, padding_allowance=allowance, may_raise_first=may_raise)
    if set(deciding) <= set(space.flags.values()):
        return trigger_with_offer(inquiry, _observed_rule(inquiry, shows, _setting_of(space, fault.failing)), fault)
    return Trigger(_observed_rule(inquiry, shows), follows_values=True, branch_inputs=deciding)


def _overlaps_errors(rule: Rule, proof: Proof) -> bool:
    """Whether errors are strewn among the sizes that break a rule. A mere least or greatest size does not count."""
    for limit in proof.limits:
        sizes = size_set(limit.demand) if limit.dim else None
        is_one_range = sizes is not None and sizes.period == 1 and not sizes.ranges
        is_related = not limit.demand.variables.isdisjoint(rule.condition.variables)
        if is_related and not is_one_range and not is_impossible(~limit.condition, ~rule.condition, proof.least):
            return True
    return False


def _of_values(inquiry: Inquiry, fault: Fault, witness: Fault, budget: Budget) -> Trigger | None:
    """Return the trigger of a fault that the witness shows at sizes where other values are clear of it.

    None if nothing more can be said than that it follows the values.
    """
    # A sample is cut or repeated to fit other sizes, so a rule would only say where its bad value stands.
    if _blames_a_sample(witness):
        return Trigger(follows_values=True)
    if rough := _of_rough_limit(inquiry, fault, budget):
        return rough
    shows = observe(inquiry, witness, budget) if inquiry.oracle.space.dims else None
    if shows == TRUE:
        return Trigger(follows_values=True, at_any_size=True, blank_inputs=_blank_inputs(inquiry, witness))
    # Only a plain rule that covers every failing input is more than chance.
    seen = [fault.failing, *ordinary_failures(inquiry, fault)]
    if shows is None or len(shows.variables) != 1 or not all(shows.holds(recipe.sizes) for recipe in seen):
        spared = find_sparing_step(inquiry, fault, budget)
        if spared is None:
            return None
        rule = Rule(tuple(limits_of(spared)), Basis.OBSERVED)
        return Trigger(rule, follows_values=True, accept=safe_accept(inquiry, rule.limits))
    deciding = _deciding_inputs(inquiry, witness, budget)
    return Trigger(_observed_rule(inquiry, shows), follows_values=True, branch_inputs=deciding)


def _may_follow_values(inquiry: Inquiry, fault: Fault) -> bool:
    """Whether values may decide if a fault shows. They cannot for an error if they steer no node on the way to it."""
    graph, node = inquiry.oracle.variant.graph, fault.symptom.node
    if fault.symptom.kind != "error" or node not in graph.nodes:
        return True
    upstream = graph.ancestors(graph.nodes[node].input)
    spots = {spot.node for spot in inquiry.oracle.proof.analysis.blind_spots}
    on_the_way = [name for name in spots if name == node or not upstream.isdisjoint(graph.nodes[name].output)]
    return not on_the_way or any(is_steered_by_values(graph, name, inquiry.oracle.space) for name in on_the_way)


def _of_rough_limit(inquiry: Inquiry, fault: Fault, budget: Budget) -> Trigger | None:
    limit = find_rough_limit(inquiry, fault, budget)
    return Trigger(follows_values=True, value_limit=limit) if limit else None


def _blank_inputs(inquiry: Inquiry, witness: Fault) -> tuple[str, ...]:
    """Return the inputs that are blank in a witness, if its values differ from the usual ones in no other way."""
    base = inquiry.oracle.base_for(witness.failing)
    unusual = witness.failing.patterns_unlike(base) if base else {}
    return tuple(unusual) if set(unusual.values()) == {"blank"} else ()


def _blames_a_sample(fault: Fault) -> bool:
    return any(split(fault.failing.patterns[name])[0] == "sample" for name in fault.inputs)


def _observed_rule(inquiry: Inquiry, shows: Condition, setting: Condition = TRUE) -> Rule:
    """Turn the sizes at which a fault shows into limits that avoid it."""
    proof = inquiry.oracle.proof
    limits = limits_of(simplify(~shows, proof.runs, proof.least), setting)
    return Rule(tuple(_narrowed(limit, proof) for limit in limits), Basis.OBSERVED)


def _deciding_inputs(inquiry: Inquiry, fault: Fault, budget: Budget) -> tuple[str, ...]:
    """Return the inputs that select the branch which a fault needs. There are none if it shows in every branch."""
    space, symptom, failing = inquiry.oracle.space, fault.symptom, fault.failing
    deciding: dict[str, None] = {}
    for base in inquiry.oracle.bases:
        if space.branch(base) == space.branch(failing):
            continue
        if not inquiry.ask(base.resized(failing.sizes), symptom.kind, budget).shows(symptom.identity):
            deciding |= dict.fromkeys(name for name in failing.patterns_unlike(base) if space.roles[name].branches)
    return tuple(deciding)


def _setting_of(space: Space, recipe: Recipe) -> Condition:
    """Return the condition that each flag is as in this recipe."""
    point = space.point(recipe)
    return all_of(equal(variable(flag), point[flag]) for flag in space.flags)


def _narrowed(limit: Limit, proof: Proof) -> Limit:
    """Return a limit as "not these sizes", if only one short range both breaks it and lets the graph run.

    The report then names that range, and not others at which the graph could never run.
    """
    if limit.dim is None:
        return limit
    sizes = size_set(~limit.demand & proof.demand_on(limit.dim))
    if not sizes or sizes.ranges or sizes.period > 1 or sizes.end is None:
        return limit
    runs_beyond = size_set(proof.demand_on(limit.dim) & at_least(variable(limit.dim), sizes.end + 1))
    if sizes.only is None and not runs_beyond:
        return limit  # the range ends only because the graph's sizes do
    return Limit(simplify(~between(variable(limit.dim), sizes.start, sizes.end), TRUE, proof.least))


def _is_occasional(inquiry: Inquiry, fault: Fault, budget: Budget) -> bool:
    """Whether some other input with the patterns that are to blame is clear of the fault.

    The report must then not say that such values always bring it on.
    """
    blamed = {name: fault.failing.patterns[name] for name in fault.inputs}
    if blamed:
        _try_a_larger_input(inquiry, fault, budget)
    for recipe, result in inquiry.results.items():
        has_those_patterns = blamed.items() <= recipe.patterns.items()
        if has_those_patterns and result.clears(fault.symptom.kind) and not inquiry.oracle.space.empty_dims(recipe):
            return True
    return False


def _try_a_larger_input(inquiry: Inquiry, fault: Fault, budget: Budget) -> None:
    """Run the failing values at about twice the sizes. The search may have tried them only on the smallest input."""
    oracle, failing = inquiry.oracle, fault.failing
    doubled = oracle.space.resized(failing, {label: 2 * size + 1 for label, size in failing.sizes.items()})
    larger = oracle.proof.nearest_intended(doubled)
    if larger and oracle.workload.is_affordable(larger, oracle.settings):
        with contextlib.suppress(OutOfTime, Interrupted):
            inquiry.ask(larger, fault.symptom.kind, budget)


def _of_empty_dims(inquiry: Inquiry, group: Group, fault: Fault, budget: Budget) -> Trigger:
    """Return the trigger of a fault on an empty input: which dims bring it on by being 0.

    It has a rule only if they always do.
    """
    blame = blame_empty_dims(inquiry, group, fault, budget)
    own = inquiry.oracle.space.empty_dims(fault.failing)
    kept_from_zero = list(blame.enough)
    if set(own).isdisjoint(blame.enough):  # if it takes several empty dims at once, keeping one from 0 avoids it
        kept_from_zero.append(own[0])
    limits = [Limit(at_least(variable(label), 1)) for label in kept_from_zero]
    is_exact = blame.is_exact and len(kept_from_zero) == len(blame.enough)
    return Trigger(
        rule=Rule(tuple(limits), Basis.OBSERVED) if is_exact else None,
        needs_empty_input=True,
        empty=blame.always,
        sometimes_empty=tuple(label for label in blame.enough if label not in blame.always),
        harmless_together=blame.harmless_together,
        accept=safe_accept(inquiry, limits),
    )
