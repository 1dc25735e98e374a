"""Turns a recipe into a judged case."""

from collections.abc import Callable, Collection
from typing import Literal

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import EMPTY
from shapefuzz.checks import COMPARING_KINDS, COSTLY_KINDS, KINDS, WHATEVER_THE_INPUT
from shapefuzz.checks.check import StatedTolerance
from shapefuzz.checks.examiner import Examiner, symptoms_of
from shapefuzz.checks.output_shape import Misdeclared
from shapefuzz.core.budget import Budget
from shapefuzz.core.settings import Settings
from shapefuzz.core.verdicts import Caveat, Identity, Pass, Symptom
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search.costs import Costs
from shapefuzz.search.doubts import Doubts
from shapefuzz.search.runlog import Limit, Result, RunLog


class Search:
    def __init__(
        self, variant: Variant, log: RunLog, settings: Settings, on_case: Callable[[], None] = lambda: None
    ) -> None:
        self.variant = variant.with_batch_axes(log.space.batch_axes)
        self.space = log.space
        self.log = log
        self._wanted = frozenset(filter(settings.wants, KINDS))
        self.examiner = Examiner(self.variant, self._wanted, StatedTolerance(settings.atol, settings.rtol))
        self.costs = Costs(log.space, settings)
        self._on_case = on_case
        self._excused: set[Identity] = set()

    def kinds(self, thorough: bool) -> frozenset[str]:
        """What is asked of a case."""
        return self._wanted - WHATEVER_THE_INPUT - (frozenset() if thorough else COSTLY_KINDS)

    def attempt(self, recipe: Recipe, budget: Budget, thorough: bool = False) -> Result:
        """Run a recipe as a case of the search, and log it. Raises OutOfTime when the budget is spent."""
        known = self.log.results.get(recipe)
        if known and (known.thorough or not thorough or not known.ran):
            return known
        if not self.space.admits(recipe):
            return Result("skipped")
        budget.check(self.log.cases)
        result = self.examine(recipe, self.kinds(thorough), patience=self.costs.patience(recipe, budget.left))
        return self.enter(recipe, result._replace(thorough=thorough))

    def enter(self, recipe: Recipe, result: Result) -> Result:
        self.log.record(recipe, result)
        for symptom in result.symptoms:
            self.suspect(recipe, symptom)
        self._on_case()
        return result

    def suspect(self, recipe: Recipe, symptom: Symptom) -> None:
        if self.log.is_news(recipe, symptom):
            self.log.suspect(recipe, symptom, self.caveat(recipe, symptom))

    def caveat(self, recipe: Recipe, symptom: Symptom) -> Caveat | None:
        """Why a symptom on this input is only a warning; None for a failure."""
        return Doubts(self.space, self.variant.graph, self.examine, recipe, symptom).caveat(self.log.base_for(recipe))

    def examine(self, recipe: Recipe, kinds: Collection[str], exact: bool = False, patience: float = 0) -> Result:
        """Run a recipe and judge it. With `exact`, nodes are found afresh and not taken from similar cases."""
        if self.costs.too_large(recipe):
            return Result("skipped", limit="--memory")
        feed = self.space.feed(recipe)
        oddity, empty = self.space.oddity(recipe), self.space.empty_dims(recipe)
        if oddity or empty:  # noise grows with the values, so compare only ordinary ones
            kinds = set(kinds) - (COSTLY_KINDS if oddity in (None, EMPTY) else COMPARING_KINDS)
        outcome = self.examiner.run(feed, kinds, self.costs.timeout(recipe), patience)
        situation = None if exact else (oddity, self.space.branch(recipe), tuple(empty))
        if outcome.ok:
            self.costs.note(recipe, outcome.seconds)
            verdicts = self.examiner.judge(feed, outcome, kinds, situation)
            cleared = frozenset(kind for kind, verdict in verdicts.items() if isinstance(verdict, Pass))
            symptoms = symptoms_of(verdicts)
            return Result(self._status(symptoms), symptoms, True, cleared)
        if outcome.status in ("crash", "hang", "out_of_memory"):
            self.log.note_death(recipe)
        if limit := self._limit_reached(recipe, outcome):
            return Result("skipped", limit=limit)
        if outcome.status not in self._wanted:
            return Result("failed")
        self.costs.hangs |= outcome.status == "hang"
        return Result("failed", (self.examiner.raised(feed, outcome, situation, self.costs.timeout(recipe)),))

    def _limit_reached(self, recipe: Recipe, outcome: Outcome) -> Limit | None:
        """For a case that is merely too big."""
        if outcome.status == "abandoned":
            return "--time"
        if outcome.status in ("hang", "out_of_memory") and self.costs.explains(recipe, outcome):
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
