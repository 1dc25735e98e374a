"""Tries recipes, and keeps what came of them: a result for each, and a suspect for each fault."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import EMPTY, Space
from shapefuzz.checks.examiner import COMPARING_KINDS, COSTLY_KINDS, Examiner
from shapefuzz.checks.symptom import Identity, Symptom
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search import severity
from shapefuzz.search.budget import Budget
from shapefuzz.search.costs import Costs

# Keeps a long run's memory flat; the envelope needs only the early, systematic cases.
_MOST_REMEMBERED = 20_000
_DEADLY = ("crash", "hang", "out_of_memory")
Feature = tuple[str, int | str]


class Result(NamedTuple):
    status: Literal["passed", "failed", "skipped"]
    symptoms: tuple[Symptom, ...] = ()
    # The costly checks were asked too.
    thorough: bool = False
    # The model returned its outputs.
    ran: bool = False

    def shows(self, identity: Identity) -> Symptom | None:
        return next((symptom for symptom in self.symptoms if symptom.identity == identity), None)


@dataclass(frozen=True)
class Suspect:
    """A fault as the search met it, before it is shrunk and explained."""

    recipe: Recipe
    symptom: Symptom
    # Why it is only a warning.
    caveat: str | None
    found_after: float


def features(recipe: Recipe) -> Iterator[Feature]:
    yield from recipe.sizes.items()
    yield from recipe.patterns.items()


class Explorer:
    def __init__(self, variant: Variant, space: Space, bases: list[Recipe], budget: Budget) -> None:
        self.variant = variant
        self.space = space
        # A small recipe that runs, for each setting of the inputs that select branches.
        self.bases = bases
        self.budget = budget
        self.examiner = Examiner(variant, variant.lab.settings.checks)
        self.costs = Costs(space, variant.lab.settings, bases)
        self.results: dict[Recipe, Result] = {}
        self.passed = self.skipped = 0
        self.passed_features: Counter[Feature] = Counter()
        self.on_case: Callable[[], None] = lambda: None
        self._suspects: dict[tuple[Identity, bool], Suspect] = {}
        self._excused: set[Identity] = set()
        self._deaths: Counter[Feature] = Counter()

    @property
    def suspects(self) -> list[Suspect]:
        """One for each fault. A warning gives way to a failure at the same node."""
        return [
            suspect
            for (identity, is_failure), suspect in self._suspects.items()
            if is_failure or (identity, True) not in self._suspects
        ]

    @property
    def has_failures(self) -> bool:
        return any(is_failure for _, is_failure in self._suspects)

    def attempt(self, recipe: Recipe, thorough: bool = False) -> Result:
        """Run a recipe as a case of the search. Raises OutOfTime when the budget is spent."""
        known = self.results.get(recipe)
        if known and (known.thorough or not thorough or not known.ran):
            return known
        if not self.space.admits(recipe):
            return Result("skipped")
        self.budget.spend()
        kinds = self.examiner.kinds - {"interface"} - (frozenset() if thorough else COSTLY_KINDS)
        result = self.examine(recipe, kinds, patience=self.costs.patience(recipe, self.budget.left))
        result = result._replace(thorough=thorough)
        self.passed += (result.status == "passed") - bool(known and known.status == "passed")
        self.budget.cases -= known is not None
        self.skipped += result.status == "skipped"
        if known or len(self.results) < _MOST_REMEMBERED:
            self.results[recipe] = result
            if result.status == "passed":
                self.passed_features.update(features(recipe))
        for symptom in result.symptoms:
            self.suspect(recipe, symptom)
        self.on_case()
        return result

    def examine(self, recipe: Recipe, kinds: Collection[str], exact: bool = False, patience: float = 0) -> Result:
        """Run a recipe and judge it. With `exact`, nodes are found afresh and not taken from similar cases."""
        if self.costs.too_large(recipe):
            return Result("skipped")
        feed = self.space.feed(recipe)
        oddity = self.space.oddity(recipe)
        if oddity or self.space.empty_dims(recipe):  # noise grows with the values, so compare only ordinary ones
            kinds = set(kinds) - (COSTLY_KINDS if oddity in (None, EMPTY) else COMPARING_KINDS)
        outcome = self.examiner.run(feed, kinds, self.costs.timeout(recipe), patience)
        situation = None if exact else (oddity, self.branch(recipe), tuple(self.space.empty_dims(recipe)))
        if outcome.ok:
            self.costs.note(recipe, outcome.seconds)
            symptoms = tuple(self.examiner.silent(feed, outcome, kinds, situation))
            return Result(self._status(symptoms), symptoms, ran=True)
        if outcome.status in _DEADLY and len(self._deaths) < _MOST_REMEMBERED:
            self._deaths.update(features(recipe))
        if self._is_merely_big(recipe, outcome):
            return Result("skipped")
        if outcome.status not in self.variant.lab.settings.checks:
            return Result("failed")
        self.costs.hangs |= outcome.status == "hang"
        return Result("failed", (self.examiner.raised(feed, outcome, situation, self.costs.timeout(recipe)),))

    def _status(self, symptoms: tuple[Symptom, ...]) -> Literal["passed", "failed"]:
        return (
            "failed" if any(not seen.caveat and seen.identity not in self._excused for seen in symptoms) else "passed"
        )

    def excuse_misdeclared_outputs(self) -> None:
        """An output that breaks its declared shape on every input is a finding, but says nothing about any size."""
        ran = {recipe: result for recipe, result in self.results.items() if result.ran}
        full = [result for recipe, result in ran.items() if not self.space.empty_dims(recipe)]
        seen = {
            symptom.identity for result in full[:1] for symptom in result.symptoms if symptom.kind == "output_shape"
        }
        self._excused = {identity for identity in seen if all(result.shows(identity) for result in full)}
        for recipe, result in ran.items() if self._excused else ():
            self.results[recipe] = result._replace(status=self._status(result.symptoms))
            self.passed += result.status != self.results[recipe].status

    def _is_merely_big(self, recipe: Recipe, outcome: Outcome) -> bool:
        over_a_limit = outcome.status in ("hang", "out_of_memory")
        return outcome.status == "abandoned" or (over_a_limit and self.costs.explains(recipe, outcome))

    def suspect(self, recipe: Recipe, symptom: Symptom) -> None:
        """Keep the smallest recipe of each fault."""
        failure = self._suspects.get((symptom.identity, True))
        if failure and self.space.elements(failure.recipe) <= self.space.elements(recipe):
            return
        caveat = severity.caveat(self, recipe, symptom)
        rival = self._suspects.get((symptom.identity, caveat is None))
        if rival is None or self._rank(recipe) < self._rank(rival.recipe):
            found_after = rival.found_after if rival else self.budget.elapsed
            self._suspects[symptom.identity, caveat is None] = Suspect(recipe, symptom, caveat, found_after)

    def _rank(self, recipe: Recipe) -> tuple[int, int]:
        return len(self.space.empty_dims(recipe)), math.prod(max(1, size) for size in recipe.sizes.values())

    def branch(self, recipe: Recipe) -> tuple[str, ...]:
        """The patterns of the inputs that select branches."""
        return tuple(recipe.patterns[name] for name, role in self.space.roles.items() if role.branches)

    def base_for(self, recipe: Recipe) -> Recipe | None:
        same_branch = (base for base in self.bases if self.branch(base) == self.branch(recipe))
        return next(same_branch, self.bases[0] if self.bases else None)

    def is_deadly(self, recipe: Recipe) -> bool:
        """Whether it has a size or a pattern that has mostly killed workers, which are slow to start again."""
        return bool(self._deaths) and any(
            self._deaths[feature] > 1 + self.passed_features[feature] for feature in features(recipe)
        )
