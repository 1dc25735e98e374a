"""Finds what brings a fault on. The graph says so where it can, and otherwise running does."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, any_of, at_least, at_most, equal
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import TooComplexError, variable
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault, Trigger, Withheld
from shapefuzz.core.rules import Accept, Limit, Rule, joined, limits_of, parts_of
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.core.verdicts import DoesNotApply, NotChecked, SkipReason, Verdict
from shapefuzz.search.accepting import accept_for, only_broadcasts, without_stretching
from shapefuzz.search.accidents import is_one_area, traded_dims
from shapefuzz.search.proof import Proof
from shapefuzz.triage.baked_grids import traced_row_length
from shapefuzz.triage.empty_dims import blame_empty_dims
from shapefuzz.triage.grouping import Group, broken_parts
from shapefuzz.triage.inquiry import Inquiry
from shapefuzz.triage.observing import observe, witness_of_values
from shapefuzz.triage.padded_limits import runs_if_padded
from shapefuzz.triage.value_limits import find_escapes, find_id_limit, find_rough_limit, find_sparing_step

_MOST_EXAMPLES = 3
# People mostly feed sizes that are multiples of this.
_ROUND_SIZE = 8
# Dims that make up for each other are looked for around this many of the inputs that ran.
_MOST_STARTS = 3
_TOO_LARGE = (SkipReason.TOO_LARGE, SkipReason.REFERENCE_TOO_SLOW)


def find_trigger(inquiry: Inquiry, group: Group, fault: Fault, budget: Budget) -> Trigger:
    """Return what brings a fault on: an empty dim, a limit that the graph states, or what running shows.

    The fault has been shrunk. Its `group` holds the other nodes at which the search met it.
    """
    space, proof = inquiry.oracle.space, inquiry.oracle.proof
    if space.empty_dims(fault.failing):
        return _of_empty_dims(inquiry, group, fault, budget)
    if group.limits:
        return _as_predicted(inquiry, group, fault)
    broken = proof.broken_by(fault.failing)
    if broken and fault.symptom.kind not in RAISED_KINDS:  # it runs only because the optimiser removed a guard
        return Trigger(accept=_accept(inquiry, broken))
    if fault.symptom.kind == "ignored_input":
        return _of_cutoffs(inquiry, fault)
    rows = proof.rows
    if rows and fault.symptom.kind == "batch_mixing" and any(each.node == fault.symptom.node for each in rows.pairings):
        # Whatever the values, every batch of several samples gets the extra axis.
        return _of_rule(inquiry, _read_rule(proof, (Limit(at_most(variable(rows.dim), 1)),)), fault)
    if fault.passing is None:  # no rule can be found
        return Trigger(is_occasional=_is_occasional(inquiry, fault))
    if fault.warning:  # no rule on the sizes is worth seeking
        trigger = Trigger(is_occasional=_is_occasional(inquiry, fault))
        with contextlib.suppress(OutOfTime, Interrupted):
            trigger = dataclasses.replace(trigger, value_limit=find_id_limit(inquiry, fault, budget))
        return trigger
    trigger = _by_running(inquiry, fault, budget)
    if rows and fault.symptom.kind == "batch_mixing" and proof.works_along_every_batch(fault.symptom.node):
        return _of_any_batch(inquiry, trigger, rows.dim)
    return trigger


def _of_any_batch(inquiry: Inquiry, observed: Trigger, batch: str) -> Trigger:
    """Return the trigger of mixing at a node that works along every batch of several samples.

    Runs show only where the mixing is large enough to be seen, or is not hidden by an earlier node's. That is no limit.
    So the one rule that is kept is a batch of 1, which is offered in any case.
    """
    single = Limit(at_most(variable(batch), 1))
    if observed.when is not None and observed.when.variables == {batch}:
        spares_no_batch = is_impossible(~observed.when & ~single.demand, inquiry.oracle.proof.runs)
        if spares_no_batch:
            return observed
    return Trigger(follows_values=observed.follows_values, accept=_accept(inquiry, [single]))


def _as_predicted(inquiry: Inquiry, group: Group, fault: Fault) -> Trigger:
    """Return the trigger of a fault at sizes that break limits which the graph states. Those are its rule."""
    proof = inquiry.oracle.proof
    rule = _read_rule(proof, _in_reading_order(group.limits, proof))
    if fault.warning:
        rule = _rule_of_a_warning(proof, group, fault, rule)
    trigger = _of_rule(inquiry, rule, fault)
    guard = proof.predict(fault.failing).guard
    if guard and guard.assumes_values and runs_if_padded(inquiry.oracle, fault.failing, rule):
        trigger = dataclasses.replace(trigger, assumes_no_padding=True)
    if _runs_if_optimised(inquiry, rule):
        trigger = dataclasses.replace(trigger, may_run_if_optimised=True)
    if fault.symptom.kind == "crash":
        return dataclasses.replace(trigger, rule=_rule_of_a_crash(inquiry, group, rule))
    return trigger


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
        is_less = is_impossible(~demand, rule.condition, proof.least)
        if is_less and proof.space.nearest(fault.failing, demand & ~rule.condition, proof.space.least):
            return Rule(tuple(limits_of(simplify(demand, TRUE, proof.least))), rule.basis)
    return rule


def _runs_if_optimised(inquiry: Inquiry, rule: Rule) -> bool:
    """Whether some input that breaks the rule has run, and then raised with optimisation off."""
    space = inquiry.oracle.space
    for recipe, result in inquiry.results.items():
        raises_unoptimised = result.ran and any(symptom.STOPS_A_TRACE for symptom in result.symptoms)
        if raises_unoptimised and not rule.condition.holds(space.point(recipe)):
            return True
    return False


def _of_cutoffs(inquiry: Inquiry, fault: Fault) -> Trigger:
    """Return the trigger of an input whose end is left out. The graph says from which size on it is."""
    proof = inquiry.oracle.proof
    cutoffs = [cutoff for cutoff in proof.cutoffs if cutoff.node == fault.symptom.node]
    limits = tuple(Limit(at_most(variable(cutoff.dim), cutoff.longest)) for cutoff in cutoffs)
    shortest = {cutoff.dim: cutoff.shortest for cutoff in cutoffs if cutoff.shortest}
    return dataclasses.replace(_of_rule(inquiry, _read_rule(proof, limits), fault), shortest=shortest)


def _read_rule(proof: Proof, limits: tuple[Limit, ...]) -> Rule:
    """Return the rule for limits that were read from the graph. It is proved as far as the analysis is."""
    return Rule(limits, Basis.PROVED if proof.stands else Basis.OBSERVED)


def _in_reading_order(parts: frozenset[Limit], proof: Proof) -> tuple[Limit, ...]:
    """Order the parts as the graph's limits are. Where all parts of a limit are there, it takes their place."""
    limits = []
    for limit in proof.limits:
        own = [part for part in limit.parts if part in parts]
        limits += [limit] if len(own) == len(limit.parts) else own
    others = parts.difference(parts_of(proof.limits))
    return (*sorted(others, key=lambda limit: limit.condition.key), *limits)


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


def _accept(inquiry: Inquiry, limits: Iterable[Limit]) -> Accept | None:
    """Return the flags that keep to these limits, unless they would rule out sizes that are known to be right."""
    limits = list(limits)
    accept = accept_for(inquiry.oracle.proof, limits)
    return None if accept and _rules_out_right_sizes(inquiry, accept, limits) else accept


def _rules_out_right_sizes(inquiry: Inquiry, accept: Accept, limits: list[Limit]) -> bool:
    """Return whether the flags leave out an input that was found right, because its samples seem to be regrouped.

    The sizes at which the samples stay whole are only the likeliest reading of a Reshape, so a run can refute them.
    That takes the user's own sample, or a batch that did not mix. A single generated sample may run and be wrong.
    """
    oracle, space = inquiry.oracle, inquiry.oracle.space
    rows = oracle.proof.rows
    if rows is None or oracle.proof.whole_rows == TRUE:
        return False
    plain = [base.patterns for base in oracle.bases]
    for recipe, result in inquiry.results.items():
        if result.status != "passed" or recipe.patterns not in plain or space.unusual_input(recipe):
            continue
        point = space.point(recipe)
        keeps_samples_apart = point[rows.dim] > 1 and result.clears("batch_mixing")
        seems_regrouped = joined(limits).holds(point) and not oracle.proof.whole_rows.holds(point)
        if (keeps_samples_apart or recipe.uses_sample) and seems_regrouped and not accept.admits(point):
            return True
    return False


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
    return Trigger(follows_values=witness is not None, is_occasional=_is_occasional(inquiry, witness or fault))


def _of_sizes(inquiry: Inquiry, fault: Fault, budget: Budget) -> Trigger | None:
    """Return the trigger of a fault in which the values are not known to have a say. None if no rule fits."""
    shows = observe(inquiry, fault, budget) if inquiry.oracle.space.dims else None
    shows = _with_faint_mixing(inquiry.oracle.proof, fault, shows)
    if shows == TRUE:
        return Trigger(at_any_size=True)
    if shows is None or shows == FALSE:
        return _of_rough_limit(inquiry, fault, budget)
    space, deciding = inquiry.oracle.space, _deciding_inputs(inquiry, fault, budget)
    if not deciding:
        rule = _observed_rule(inquiry, shows)
        escapes = find_escapes(inquiry, fault, rule, budget)
        return dataclasses.replace(_of_rule(inquiry, rule, fault), escapes=escapes)
    if set(deciding) <= set(space.flags.values()):
        return _of_rule(inquiry, _observed_rule(inquiry, shows, _setting_of(space, fault.failing)), fault)
    return Trigger(_observed_rule(inquiry, shows), follows_values=True, branch_inputs=deciding)


def _with_faint_mixing(proof: Proof, fault: Fault, shows: Condition | None) -> Condition | None:
    """Return where a fault shows, with every larger batch added if its node works along the batch at all sizes.

    A Softmax over more samples moves each of them less. That it passes under the tolerance there is no limit.
    """
    rows, symptom = proof.rows, fault.symptom
    if rows is None or shows is None or shows.variables != {rows.dim}:
        return shows
    if symptom.kind == "batch_mixing" and proof.works_along_every_batch(symptom.node):
        return at_least(variable(rows.dim), fault.failing.sizes[rows.dim])  # that input has been shrunk
    return shows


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
        return Trigger(follows_values=True, at_any_size=True)
    # Only a plain rule that covers the finding's own input is more than chance.
    if shows is None or len(shows.variables) != 1 or not shows.holds(fault.failing.sizes):
        spared = find_sparing_step(inquiry, fault, budget)
        if spared is None:
            return None
        rule = Rule(tuple(limits_of(spared)), Basis.OBSERVED)
        return Trigger(rule, follows_values=True, accept=_accept(inquiry, rule.limits))
    deciding = _deciding_inputs(inquiry, witness, budget)
    return Trigger(_observed_rule(inquiry, shows), follows_values=True, branch_inputs=deciding)


def _of_rough_limit(inquiry: Inquiry, fault: Fault, budget: Budget) -> Trigger | None:
    limit = find_rough_limit(inquiry, fault, budget)
    return Trigger(follows_values=True, value_limit=limit) if limit else None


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
    """Return a limit as "not this size", if only one size both breaks it and lets the graph run.

    The report then names that one size, and not a range of which the rest could never run.
    """
    if limit.dim is None:
        return limit
    sizes = size_set(~limit.demand & proof.demand_on(limit.dim))
    if sizes and sizes.only is not None:
        return Limit(~equal(variable(limit.dim), sizes.only))
    return limit


def _is_occasional(inquiry: Inquiry, fault: Fault) -> bool:
    """Whether some other input with the patterns that are to blame is clear of the fault.

    The report must then not say that such values always bring it on.
    """
    blamed = {name: fault.failing.patterns[name] for name in fault.inputs}
    for recipe, result in inquiry.results.items():
        has_those_patterns = blamed.items() <= recipe.patterns.items()
        if has_those_patterns and result.clears(fault.symptom.kind) and not inquiry.oracle.space.empty_dims(recipe):
            return True
    return False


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
        accept=_accept(inquiry, limits),
    )


def _of_rule(inquiry: Inquiry, rule: Rule, fault: Fault) -> Trigger:
    """Return the trigger for a rule, with examples of sizes that work and the flags that keep to it."""
    oracle, symptom = inquiry.oracle, fault.symptom
    labels = [label for label in oracle.space.dims if any(label in limit.demand.variables for limit in rule.limits)]
    sound, traded = rule, _traded_dims(inquiry, rule)
    grid = traced_row_length(oracle) if traded else None
    if grid:
        sound = Rule((*rule.limits, grid), rule.basis)
        traded = _traded_dims(inquiry, sound)
    if traded and not is_one_area(sound.condition & oracle.proof.runs, traded, oracle.variant.graph):
        return Trigger(rule, withheld=Withheld.SEVERAL_SHAPES, traded_dims=traded)
    examples = sorted(_sizes_that_work(inquiry, sound, symptom.kind, labels), key=_roundness)[:_MOST_EXAMPLES]
    accept = _accept(inquiry, sound.limits)
    withheld = None
    if accept is None:
        withheld = Withheld.REGROUPED if without_stretching(oracle.proof, sound.limits) else Withheld.STRETCHED
    elif _lets_in_unjudged_sizes(inquiry, accept, symptom.kind):
        accept, withheld = None, Withheld.UNJUDGED
    kept_at_one = [label for label in labels if not is_impossible(equal(variable(label), 1), rule.condition)]
    smallest_first = sorted(examples, key=lambda sizes: max(sizes.values(), default=0))
    return Trigger(
        rule,
        broadcasts=tuple(label for label in kept_at_one if _runs_by_broadcasting(inquiry, label)),
        works=tuple(smallest_first),
        fixes_an_area=bool(traded),
        has_baked_grid=grid is not None,
        accept=accept,
        withheld=withheld,
    )


def _runs_by_broadcasting(inquiry: Inquiry, label: str) -> bool:
    """Whether some input with this dim at 1 runs, and does so only because that axis is stretched.

    The dim's own limit may allow 1 where a limit on several dims does not, so it takes a run or the whole formula.
    """
    oracle, space, proof = inquiry.oracle, inquiry.oracle.space, inquiry.oracle.proof
    if not only_broadcasts(proof, label):
        return False
    for recipe, result in inquiry.results.items():
        if result.ran and recipe.sizes[label] == 1 and not space.empty_dims(recipe):
            return True
    at_one = equal(variable(label), 1)
    return proof.covers_target and any(proof.nearest(base, at_one) for base in oracle.bases)


def _traded_dims(inquiry: Inquiry, rule: Rule) -> tuple[str, ...]:
    """Return two dims that make up for each other among the sizes that would be offered, if the rule is about either.

    Only one of those shapes was traced, and a constant that was made for it merely happens to fit the others.
    """
    oracle, space, proof = inquiry.oracle, inquiry.oracle.space, inquiry.oracle.proof
    offered = rule.condition & proof.runs & proof.sound_sizes
    labels = rule.condition.variables
    coupled = [part for part in offered.comparisons if len(part.variables) > 1 and part.variables & labels]
    if not coupled:
        return ()
    offered &= space.free_condition(space.allowed)
    ran = [recipe for recipe, result in inquiry.results.items() if result.ran and not space.empty_dims(recipe)]
    points = [space.point(recipe) for recipe in sorted(ran, key=space.elements)]
    # A size at which an output breaks its declaration is a failure of its own, and is not offered either.
    for _, _, promise in proof.promises(oracle.variant.outputs):
        if promise.variables <= proof.least.keys() and any(map((offered & promise).holds, points)):
            offered &= promise
    starts = [point for point in points if offered.holds(point)]
    for point in starts[:_MOST_STARTS]:
        traded = traded_dims(offered, point, space)
        if not labels.isdisjoint(traded):
            return traded
    return ()


def _sizes_that_work(inquiry: Inquiry, rule: Rule, kind: str, labels: list[str]) -> list[dict[str, int]]:
    """Return the sizes of these dims in each ordinary run that kept to the rule and had no failure of any kind."""
    space = inquiry.oracle.space
    sound = rule.condition & inquiry.oracle.proof.sound_sizes
    found = {}
    for recipe, result in inquiry.results.items():
        is_clear = result.status == "passed" and result.clears(kind)
        if is_clear and not space.unusual_input(recipe) and sound.holds(space.point(recipe)):
            sizes = {label: recipe.sizes[label] for label in labels}
            found[tuple(sizes.values())] = sizes
    return list(found.values())


def _lets_in_unjudged_sizes(inquiry: Inquiry, accept: Accept, kind: str) -> bool:
    """Whether the flags admit sizes at which a check was asked, and could never tell. Those may be just as wrong.

    It is the fault's own check that counts. For flags that choose the batch of a graph that may mix it, the check of
    mixing counts too. Rows that are put into groups, as frames into clips, are no samples for that check to judge.
    """
    if _has_unjudged_sizes(inquiry, accept, kind):
        return True
    rows = inquiry.oracle.proof.rows
    if rows is None or rows.dim not in accept.labels or rows.basis is Basis.GUESSED:
        return False
    may_mix = rows.flow.suspects and not rows.flow.groups_rows and not rows.pairings
    can_be_asked = "batch_mixing" in inquiry.oracle.checks.kinds
    return bool(may_mix) and can_be_asked and _has_unjudged_sizes(inquiry, accept, "batch_mixing")


def _has_unjudged_sizes(inquiry: Inquiry, accept: Accept, kind: str) -> bool:
    """Whether one check was asked at some sizes that the flags admit, and never cleared them.

    Those sizes may be just as wrong, so the flags cannot be said to avoid the fault.
    """
    oracle = inquiry.oracle
    plain = [base.patterns for base in oracle.bases]
    cleared, unjudged = set(), set()
    for recipe, result in inquiry.results.items():
        if oracle.space.empty_dims(recipe) or not accept.admits(oracle.space.point(recipe)):
            continue
        sizes = tuple(recipe.sizes[label] for label in sorted(accept.labels & recipe.sizes.keys()))
        verdict = result.verdicts.get(kind)
        if result.clears(kind):
            cleared.add(sizes)
        elif recipe.patterns in plain and _could_not_tell(verdict):
            unjudged.add(sizes)
    return not unjudged <= cleared


def _could_not_tell(verdict: Verdict | None) -> bool:
    """Whether a check applied to an input, and yet could not judge it.

    An input that is merely too large does not count, since every open range has some.
    """
    if not isinstance(verdict, NotChecked) or isinstance(verdict, DoesNotApply):
        return False
    return verdict.reason not in _TOO_LARGE


def _roundness(sizes: Mapping[str, int]) -> tuple[bool, bool, int]:
    """Sorts first what people feed: round sizes, then square pictures, then small ones."""
    is_odd = any(size % _ROUND_SIZE for size in sizes.values())
    is_oblong = len(set(sizes.values())) > 1
    return is_odd, is_oblong, sum(sizes.values())
