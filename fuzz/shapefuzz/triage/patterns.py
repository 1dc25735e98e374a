"""When does a fault show? The graph says so where it can, and otherwise running does."""

import contextlib
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, at_least, equal
from hypothesis_onnx.shapes.simplify import simplify, size_set
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.budget import Budget
from shapefuzz.core.rules import Limit, Rule, limits_of
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.core.verdicts import RAISED_KINDS
from shapefuzz.search import deciding
from shapefuzz.search.proof import Proof
from shapefuzz.search.searching import Search
from shapefuzz.search.specs import Stated, only_broadcasts, stated
from shapefuzz.triage.grouping import Group
from shapefuzz.triage.observing import observe, witness_of_values
from shapefuzz.triage.shrinking import Pair

_MOST_EXAMPLES = 3


@dataclass(frozen=True)
class Pattern:
    space: Space
    # The sizes that avoid it. If it follows the values, they do so under the failing input's values.
    rule: Rule | None = None
    follows_values: bool = False
    # With those values it showed at every size that was tried.
    at_any_size: bool = False
    # Other inputs with such values are clear of it.
    is_occasional: bool = False
    needs_empty_input: bool = False
    # Each of these dims brings it on by being empty.
    empty: tuple[str, ...] = ()
    # Whether the model is known to work right up to the rule's edges.
    reaches_edges: bool = False
    # The rule lets a size of 1 pass, but the outputs then have another size.
    broadcasts: bool = False
    works: tuple[Mapping[str, int], ...] = ()
    accept: Stated | None = None

    @property
    def when(self) -> Condition | None:
        return ~self.rule.condition if self.rule and not self.follows_values else None


def find_pattern(search: Search, group: Group, pair: Pair, budget: Budget) -> Pattern:
    space, proof = search.space, search.proof
    if empty := space.empty_dims(pair.failing):
        return _of_empty_dims(search, group, [label for label in empty if label in pair.dims] or empty)
    if group.limits:
        order = {limit: place for place, limit in enumerate(proof.limits)}
        limits = tuple(sorted(group.limits, key=lambda limit: order.get(limit, 0)))
        return _of_rule(search, Rule(limits, "proved" if proof.stands else "observed"), pair)
    if pair.symptom.kind not in RAISED_KINDS and (broken := proof.broken_by(pair.failing)):
        return Pattern(space, accept=stated(proof, search.variant.outputs, broken))
    if pair.caveat or pair.passing is None:
        return Pattern(space, is_occasional=_is_occasional(search, pair))
    by_values = bool(pair.inputs and not pair.dims)
    with contextlib.suppress(OutOfTime, Interrupted):
        budget.check()
        shown = pair.failing
        if witness := None if by_values else witness_of_values(search, pair, budget):
            by_values, pair = True, dataclasses.replace(pair, failing=witness)
        # A sample is cut or repeated to fit other sizes, so a rule would only say where its bad value stands.
        if by_values and any(split(pair.failing.patterns[name])[0] == "sample" for name in pair.inputs):
            return Pattern(space, follows_values=True)
        when = observe(search, pair, budget) if space.dims else None
        # Where the values have a say, only a plain rule that covers the finding's own input is more than chance.
        if when is not None and by_values and (len(when.variables) > 1 or not when.holds(shown.sizes)):
            when = None
        if when is not None and when not in (TRUE, FALSE) and (setting := _setting(search, pair, budget)) is not None:
            limits = tuple(limits_of(simplify(~when, proof.runs, proof.least), setting))
            rule = Rule(tuple(_narrowed(limit, proof) for limit in limits), "observed")
            return Pattern(space, rule, follows_values=True) if by_values else _of_rule(search, rule, pair)
        if when == TRUE:
            return Pattern(space, follows_values=by_values, at_any_size=True)
    return Pattern(space, follows_values=by_values, is_occasional=_is_occasional(search, pair))


def _is_occasional(search: Search, pair: Pair) -> bool:
    wanted = {name: pair.failing.patterns[name] for name in pair.inputs}.items()
    alike = (recipe for recipe in search.log.results if wanted <= recipe.patterns.items())
    return any(search.log.results[r].clears(pair.symptom.kind) and not search.space.empty_dims(r) for r in alike)


def _narrowed(limit: Limit, proof: Proof) -> Limit:
    """A fault shows only where the graph runs. If that leaves it one size, the rule names that size."""
    if limit.dim is None:
        return limit
    showing = size_set(~limit.demand & proof.demand_on(limit.dim))
    is_single = showing and not showing.ranges and showing.start == showing.end
    return Limit(~equal(variable(limit.dim), showing.start)) if showing and is_single else limit


def _of_empty_dims(search: Search, group: Group, needed: list[str]) -> Pattern:
    space, identities = search.space, [suspect.symptom.identity for suspect in group.suspects]
    results = [(space.empty_dims(recipe), result) for recipe, result in search.log.results.items()]
    showing = {empty[0] for empty, result in results if len(empty) == 1 and any(map(result.shows, identities))}
    alone = [label for label in space.dims if label in showing]
    limits = [Limit(at_least(variable(label), 1)) for label in alone or needed[:1]]
    kinds = {kind for kind, _ in identities}
    clear = [empty for empty, result in results if all(map(result.clears, kinds))]
    rule = Rule(tuple(limits), "observed") if alone and all(showing.isdisjoint(empty) for empty in clear) else None
    always = tuple(label for label in alone if [label] not in clear)
    return Pattern(
        space, rule, needs_empty_input=True, empty=always, accept=stated(search.proof, search.variant.outputs, limits)
    )


def _setting(search: Search, pair: Pair, budget: Budget) -> Condition | None:
    """The flags that the fault needs. None if it needs a branch that no formula can name."""
    space, symptom = search.space, pair.symptom
    others = [base for base in search.log.bases if space.branch(base) != space.branch(pair.failing)]
    elsewhere = (search.ask(base.resized(pair.failing.sizes), symptom.kind, budget) for base in others)
    if all(result.shows(symptom.identity) for result in elsewhere):
        return TRUE
    point = space.point(pair.failing)
    return all_of(equal(variable(flag), point[flag]) for flag in space.flags) if space.flags else None


def _of_rule(search: Search, rule: Rule, pair: Pair) -> Pattern:
    space, results = search.space, search.log.results
    labels = [label for label in space.dims if any(label in limit.demand.variables for limit in rule.limits)]
    inside = [
        {label: recipe.sizes[label] for label in labels}
        for recipe, result in results.items()
        if result.clears(pair.symptom.kind) and not space.oddity(recipe) and rule.condition.holds(space.point(recipe))
    ]
    works = sorted({tuple(sizes.values()): sizes for sizes in inside}.values(), key=_roundness)
    edges = [recipe for recipe in deciding.edges(search.proof, search.log.bases) if not search.proof.broken_by(recipe)]
    are_run = all(recipe in results and results[recipe].ran for recipe in edges)
    return Pattern(
        space,
        rule,
        reaches_edges=search.proof.covers_target or are_run,
        broadcasts=any({n: 1} in inside and only_broadcasts(search.proof, search.variant.outputs, n) for n in labels),
        works=tuple(sorted(works[:_MOST_EXAMPLES], key=lambda sizes: max(sizes.values(), default=0))),
        accept=stated(search.proof, search.variant.outputs, rule.limits),
    )


def _roundness(sizes: Mapping[str, int]) -> tuple[bool, bool, int]:
    """Square pictures, and multiples of 8, are what people feed."""
    return any(size % 8 for size in sizes.values()), len(set(sizes.values())) > 1, sum(sizes.values())
