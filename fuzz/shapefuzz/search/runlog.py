"""What came of the cases of one search: a result for each, and a suspect for each fault."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from shapefuzz.core.verdicts import RAISED_KINDS, Caveat, Identity, Symptom

# Keeps a long run's memory flat; the envelope needs only the early, systematic cases.
_MOST_REMEMBERED = 20_000
Feature = tuple[str, int | str]
# The flag whose limit a case was skipped for. No flag raises a device's own memory.
Skip = Literal["--memory", "--timeout", "--time", "--max-cases", "the device"]


class Result(NamedTuple):
    status: Literal["passed", "failed", "skipped"]
    symptoms: tuple[Symptom, ...] = ()
    # The model returned its outputs.
    ran: bool = False
    # The checks that were made and passed. One that is not here may simply not have been asked.
    cleared: frozenset[str] = frozenset()
    # The costly checks were asked too.
    thorough: bool = False
    # What it was skipped for.
    limit: Skip | None = None

    def shows(self, identity: Identity) -> Symptom | None:
        return next((symptom for symptom in self.symptoms if symptom.identity == identity), None)

    def clears(self, kind: str) -> bool:
        return self.ran if kind in RAISED_KINDS else kind in self.cleared


@dataclass(frozen=True)
class Suspect:
    """A fault as the search met it, before it is shrunk and explained."""

    recipe: Recipe
    symptom: Symptom
    caveat: Caveat | None
    found_after: float

    @property
    def key(self) -> tuple[Identity, bool]:
        """A warning never stands in for a failure at the same node."""
        return self.symptom.identity, self.caveat is None


def features(recipe: Recipe) -> Iterator[Feature]:
    yield from recipe.sizes.items()
    yield from recipe.patterns.items()


class RunLog:
    def __init__(self, space: Space, bases: list[Recipe], started: float | None = None) -> None:
        self.space = space
        # A small recipe that runs, for each setting of the inputs that select branches.
        self.bases = bases
        self.started = started or time.monotonic()
        self.results: dict[Recipe, Result] = {}
        # What failed on the way to the bases, so that even the shortest search knows of it.
        self.refused: tuple[Recipe, ...] = ()
        self.cases = self.passed = 0
        # Every planned boundary has had its turn.
        self.is_complete = False
        # A fault that shows only from now on is none of the command's business.
        self.is_closed = False
        self.skipped: Counter[Skip] = Counter()
        self.passed_features: Counter[Feature] = Counter()
        self._deaths: Counter[Feature] = Counter()
        self._suspects: dict[tuple[Identity, bool], Suspect] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def suspects(self) -> list[Suspect]:
        """One for each fault. A warning gives way to a failure at the same node."""
        return [s for (identity, fails), s in self._suspects.items() if fails or (identity, True) not in self._suspects]

    @property
    def failures(self) -> set[Identity]:
        return {identity for identity, is_failure in self._suspects if is_failure}

    def record(self, recipe: Recipe, result: Result) -> None:
        known = self.results.get(recipe)
        self.cases += (result.status != "skipped") - bool(known and known.status != "skipped")
        self.passed += (result.status == "passed") - bool(known and known.status == "passed")
        self.skipped.update(filter(None, [result.limit]))
        self.skipped -= Counter(filter(None, [known and known.limit]))
        if known or len(self.results) < _MOST_REMEMBERED:
            self.results[recipe] = result
            if result.status == "passed":
                self.passed_features.update(features(recipe))

    def remember(self, recipe: Recipe, result: Result) -> None:
        """Keep what triage learnt, which is no case of the search."""
        if known := self.results.get(recipe):
            symptoms = {seen.identity: seen for seen in (*result.symptoms, *known.symptoms)}
            status = "failed" if known.status == "failed" else result.status
            cleared, thorough = known.cleared | result.cleared, known.thorough
            result = Result(status, tuple(symptoms.values()), result.ran, cleared, thorough)
        if result.status != "skipped" and len(self.results) < _MOST_REMEMBERED:
            self.results[recipe] = result

    def is_news(self, recipe: Recipe, symptom: Symptom) -> bool:
        """Whether it could tell more than the failure that is suspected there already."""
        failure = self._suspects.get((symptom.identity, True))
        if self.is_closed and all(identity != symptom.identity for identity, _ in self._suspects):
            return False
        return failure is None or self.space.elements(recipe) < self.space.elements(failure.recipe)

    def suspect(self, recipe: Recipe, symptom: Symptom, caveat: Caveat | None) -> None:
        """Keep the smallest recipe of each fault."""
        rival = self._suspects.get((symptom.identity, caveat is None))
        if rival is None or self._rank(recipe) < self._rank(rival.recipe):
            suspect = Suspect(recipe, symptom, caveat, rival.found_after if rival else self.seconds)
            self._suspects[suspect.key] = suspect

    def acquit(self, suspect: Suspect) -> None:
        """It did not show again, so its cases say nothing."""
        self._suspects.pop(suspect.key, None)
        self.results = {r: result for r, result in self.results.items() if not result.shows(suspect.symptom.identity)}

    def _rank(self, recipe: Recipe) -> tuple[int, int]:
        return len(self.space.empty_dims(recipe)), math.prod(max(1, size) for size in recipe.sizes.values())

    def showing(self, identity: Identity) -> list[Recipe]:
        return [recipe for recipe, result in self.results.items() if result.shows(identity)]

    def base_for(self, recipe: Recipe) -> Recipe | None:
        same_branch = (base for base in self.bases if self.space.branch(base) == self.space.branch(recipe))
        return next(same_branch, self.bases[0] if self.bases else None)

    def note_death(self, recipe: Recipe) -> None:
        if len(self._deaths) < _MOST_REMEMBERED:
            self._deaths.update(features(recipe))

    def is_deadly(self, recipe: Recipe) -> bool:
        """Whether it has a size or a pattern that has mostly killed workers, which are slow to start again."""
        return bool(self._deaths) and any(
            self._deaths[feature] > 1 + self.passed_features[feature] for feature in features(recipe)
        )
