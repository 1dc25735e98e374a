"""Turns a recipe into a judged case."""

from collections.abc import Callable, Collection
from typing import Literal

from hypothesis_onnx.analysis import Guard
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import EMPTY
from shapefuzz.checks import (
    COMPARING_KINDS,
    COSTLY_KINDS,
    KINDS,
    REFERENCE_KINDS,
    WHATEVER_THE_INPUT,
    optimizer_mismatch,
    target_mismatch,
)
from shapefuzz.checks.check import StatedTolerance
from shapefuzz.checks.examiner import Examiner, symptoms_of
from shapefuzz.checks.output_shape import Misdeclared
from shapefuzz.core.budget import Budget
from shapefuzz.core.settings import Settings
from shapefuzz.core.verdicts import Caveat, Fail, Identity, NotChecked, Pass, Raised, Statement, Symptom, Verdict
from shapefuzz.model import surgery
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search.costs import Costs
from shapefuzz.search.doubts import Doubts
from shapefuzz.search.proof import Proof
from shapefuzz.search.runlog import Result, RunLog, Skip, Suspect
from shapefuzz.search.workload import Workloads, feed_bytes

# From this much work on, loading a part of the graph costs less than running all of it.
_LONG_SECONDS = 5
# The checks of a case that runs this long are asked one by one, so that the time can end between them.
_SLOW_SECONDS = 0.2
_ENDLESS = Budget()
_NEVER_ASKED = NotChecked("no suitable case ran")


def _as_predicted(outcome: Outcome, guard: Guard | None) -> Raised | None:
    """Where the runtime and the graph name the same node, no second run is needed to find it."""
    if guard and outcome.status == "error" and guard.node in outcome.nodes[:1]:
        return Raised(kind="error", message=outcome.said, node=guard.node)
    return None


def _rounds(kinds: Collection[str]) -> list[Collection[str]]:
    return [set(kinds) - COSTLY_KINDS, *([kind] for kind in KINDS if kind in COSTLY_KINDS and kind in kinds)]


class Search:
    def __init__(
        self,
        variant: Variant,
        proof: Proof,
        log: RunLog,
        settings: Settings,
        on_case: Callable[[], None] = lambda: None,
    ) -> None:
        self.variant = variant.with_space(log.space, proof.analysis)
        self.space = log.space
        self.proof = proof
        self.log = log
        self.settings = settings
        self.workload = Workloads(log.space, proof.analysis, variant.graph, variant.working.weight_bytes, log.bases)
        self._wanted = frozenset(filter(settings.wants, KINDS))
        self.examiner = Examiner(self.variant, self._wanted, StatedTolerance(settings.atol, settings.rtol))
        self.costs = Costs(log.space, settings)
        self.on_case = on_case
        self._excused: set[Identity] = set()
        self._reasons: dict[str, NotChecked] = {}
        self._answered: set[str] = set()
        self._parts: dict[str, Variant] = {}

    def kinds(self, thorough: bool) -> frozenset[str]:
        """What is asked of a case."""
        return self._wanted - WHATEVER_THE_INPUT - (frozenset() if thorough else COSTLY_KINDS)

    def attempt(self, recipe: Recipe, budget: Budget, thorough: bool = False, only: str | None = None) -> Result:
        """Run a recipe as a case of the search, and log it. Raises OutOfTime when the budget is spent.

        `only` names the one costly check to ask of a case that is not thorough.
        """
        known = self.log.results.get(recipe)
        if known and (known.thorough or not (thorough or only) or not known.ran):
            return known
        if not self.space.admits(recipe):
            return Result("skipped")
        budget.check(self.log.cases)
        result = self.examine(recipe, self.kinds(thorough) | self._wanted & {only}, budget=budget)
        self.log.record(recipe, result := result._replace(thorough=thorough and not result.limit))
        self._learn(recipe, result, is_new=known is None)
        self.on_case()
        return result

    def ask_once(self, recipe: Recipe) -> tuple[Symptom, ...]:
        """The checks in which the feed plays no part."""
        if kinds := self.examiner.kinds & WHATEVER_THE_INPUT:
            return self.examine(recipe, kinds, exact=True).symptoms
        return ()

    def unchecked(self) -> dict[str, str]:
        """Each check that was wanted and never gave a verdict, with the reason."""
        results = self.log.results.values()
        judged = {kind for result in results for kind in (*result.cleared, *(seen.kind for seen in result.symptoms))}
        judged -= self._reasons.keys() - self._answered
        missing = sorted(self.examiner.kinds - WHATEVER_THE_INPUT - judged)
        ruled_out = self.examiner.ruled_out(were_named=not self._wanted >= set(KINDS) - REFERENCE_KINDS)
        reasons = {kind: self._reasons.get(kind, _NEVER_ASKED) for kind in missing} | ruled_out
        return {kind: verdict.reason for kind, verdict in reasons.items()}

    def ask(self, recipe: Recipe, kind: str, budget: Budget) -> Result:
        """Whether a recipe shows a fault of one kind. What the log knows is not run again."""
        known = self.log.results.get(recipe)
        if known and known.status != "skipped" and self._answers(known, kind):
            return known
        if not self.space.admits(recipe) or self.costs.is_too_slow(recipe, budget.left):
            return Result("skipped")
        budget.check()
        kinds = self.kinds(thorough=False) | {kind}
        result = self.examine(recipe, kinds, budget=budget)
        if self.log.bases:  # where nothing passes, no input is known to be valid
            self.log.remember(recipe, result)
            self._learn(recipe, result, is_new=known is None)
        return result

    def _answers(self, result: Result, kind: str) -> bool:
        was_asked = result.thorough or kind in result.cleared or any(seen.kind == kind for seen in result.symptoms)
        return was_asked or not result.ran or kind not in COSTLY_KINDS

    def _learn(self, recipe: Recipe, result: Result, is_new: bool) -> None:
        for symptom in result.symptoms:
            self.suspect(recipe, symptom)
        runs_as_written = not any(isinstance(seen, optimizer_mismatch.RaisesUnoptimised) for seen in result.symptoms)
        if is_new and result.status != "skipped" and self.proof.disagrees(recipe, result.ran, runs_as_written):
            # The formula holds for indices inside their tables, and the user may have stated others.
            stated = (self.space.roles[name].users for name in self.settings.values)
            tables = {node for users in stated for node in users}
            is_excused = any(
                seen.node in tables or self.caveat(recipe, seen) for seen in result.symptoms if not result.ran
            )
            self.proof.disputed += [recipe] * (not is_excused)

    def acquit(self, suspect: Suspect) -> None:
        self.log.acquit(suspect)
        self.proof.disputed = [recipe for recipe in self.proof.disputed if recipe in self.log.results]

    def suspect(self, recipe: Recipe, symptom: Symptom) -> None:
        if self.log.is_news(recipe, symptom):
            self.log.suspect(recipe, symptom, self.caveat(recipe, symptom))

    def caveat(self, recipe: Recipe, symptom: Symptom) -> Caveat | None:
        """Why a symptom on this input is only a warning; None for a failure."""
        doubts = Doubts(self.space, self.variant.graph, self.examine, recipe, symptom)
        if (caveat := doubts.caveat(self.log.base_for(recipe))) or symptom.kind != "error":
            return caveat
        opinion = self.second_opinion(recipe)
        return opinion if isinstance(opinion, Caveat) and not self._is_promised(recipe, symptom) else None

    def _is_promised(self, recipe: Recipe, symptom: Symptom) -> bool:
        """Whether the user's own sample, or sizes from the user's own ranges, are enough to bring on an error."""
        if (base := self.log.base_for(recipe)) is None or self.space.is_sample(recipe):
            return self.space.is_sample(recipe)
        stated = base.resized({name: size for name, size in recipe.sizes.items() if self.space.dims[name].stated})
        return stated != base and bool(self.examine(stated, ()).shows(symptom.identity))

    def second_opinion(self, recipe: Recipe) -> Statement | None:
        """What the reference does with an input on which the model raised."""
        if self.variant.executor.other is None or feed_bytes(self.space, recipe) > self.settings.memory:
            return None
        return target_mismatch.second_opinion(self.variant, self.space.feed(recipe))

    def examine(self, recipe: Recipe, kinds: Collection[str], exact: bool = False, budget: Budget = _ENDLESS) -> Result:
        """Run a recipe and judge it. With `exact`, nodes are found afresh and not taken from similar cases."""
        guard = self.proof.predict(recipe).guard
        if guard and (in_part := self._fails_in_part(recipe, guard)):
            return in_part
        if (feed_bytes(self.space, recipe) if guard else self.workload(recipe).memory) > self.settings.memory:
            return Result("skipped", limit="--memory")
        feed = self.space.feed(recipe)
        oddity, empty = self.space.oddity(recipe), self.space.empty_dims(recipe)
        if oddity or empty:  # noise grows with the values, so compare only ordinary ones
            kinds = set(kinds) - (COSTLY_KINDS if oddity in (None, EMPTY) else COMPARING_KINDS)
        if guard and self.proof.is_of_target and self.proof.broken_by(recipe):
            # Should it run after all, the one question is whether the optimiser has rewritten the node.
            kinds = set(kinds) - COSTLY_KINDS | self._wanted & {optimizer_mismatch.CHECK.kind}
        outcome = self.examiner.run(feed, kinds, self.costs.timeout(recipe), self.costs.patience(budget.left))
        situation = None if exact else (oddity, self.space.branch(recipe), tuple(empty))
        if outcome.ok:
            self.costs.note(recipe, outcome.seconds)
            verdicts: dict[str, Verdict] = {}
            rounds = _rounds(kinds) if outcome.seconds > _SLOW_SECONDS else [kinds]
            while rounds and (not verdicts or budget.left > 0):
                verdicts |= self.examiner.judge(feed, outcome, rounds.pop(0), situation)
            cleared = frozenset(kind for kind, verdict in verdicts.items() if isinstance(verdict, Pass))
            self._reasons |= {kind: verdict for kind, verdict in verdicts.items() if isinstance(verdict, NotChecked)}
            self._answered |= {kind for kind, said in verdicts.items() if said == Pass() or isinstance(said, Fail)}
            symptoms = symptoms_of(verdicts)
            return Result(self._status(symptoms), symptoms, True, cleared, limit="--time" if rounds else None)
        if outcome.status in ("crash", "hang", "out_of_memory"):
            self.log.note_death(recipe)
        if limit := self._limit_reached(recipe, outcome):
            return Result("skipped", limit=limit)
        if outcome.status not in self._wanted:
            return Result("failed")
        self.costs.hangs |= outcome.status == "hang"
        raised = _as_predicted(outcome, guard)
        return Result("failed", (raised or self.examiner.raised(feed, outcome, situation, self.costs.timeout(recipe)),))

    def _fails_in_part(self, recipe: Recipe, guard: Guard) -> Result | None:
        """A large case that should fail runs only the nodes that lead to its guard, and only their inputs are made."""
        work, graph = self.workload(recipe), self.variant.graph
        if "error" not in self._wanted or (work.seconds < _LONG_SECONDS and work.memory <= self.settings.memory):
            return None
        if guard.node not in self._parts:
            ends = [name for name in graph.outermost(guard.node).output if name]
            self._parts[guard.node] = self.variant.edited(surgery.with_outputs(self.variant.model, ends))
        part = self._parts[guard.node]
        names = {port.name for port in part.inputs}
        if feed_bytes(self.space, recipe, names) > self.settings.memory:
            return None
        raised = _as_predicted(part.run(self.space.feed(recipe, names), optimise=False), guard)
        return Result("failed", (raised,)) if raised else None

    def _limit_reached(self, recipe: Recipe, outcome: Outcome) -> Skip | None:
        """For a case that is merely too big."""
        if outcome.status == "abandoned":
            return "--time"
        if outcome.status in ("hang", "out_of_memory") and self.costs.explains(recipe, outcome):
            if self.settings.target.is_accelerated and messages.is_out_of_memory(outcome.message):
                return "the device"
            return "--timeout" if outcome.status == "hang" else "--memory"
        return None

    def _status(self, symptoms: tuple[Symptom, ...]) -> Literal["passed", "failed"]:
        fails = any(not seen.caveat and seen.identity not in self._excused for seen in symptoms)
        return "failed" if fails else "passed"

    def excuse_misdeclared_outputs(self) -> None:
        """An output that breaks its declared shape on every input is a finding, but says nothing about any size."""
        ran = {recipe: result for recipe, result in self.log.results.items() if result.ran}
        full = [result for recipe, result in ran.items() if not self.space.empty_dims(recipe)]
        seen = {s.identity for result in full[:1] for s in result.symptoms if isinstance(s, Misdeclared)}
        self._excused = {identity for identity in seen if all(result.shows(identity) for result in full)}
        for recipe, result in ran.items() if self._excused else ():
            self.log.record(recipe, result._replace(status=self._status(result.symptoms)))
