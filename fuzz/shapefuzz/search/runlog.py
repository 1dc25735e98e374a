"""What came of the cases of one search: a result for each, and a candidate for each fault."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from shapefuzz.core.coverage import LimitFlag
from shapefuzz.core.faults import Fault, FaultKey
from shapefuzz.core.symptoms import RAISED_KINDS, Identity, Misdeclared, Symptom
from shapefuzz.core.verdicts import Pass, Verdicts
from shapefuzz.core.warning_reasons import WarningReason

# Keeps a long run's memory flat; the envelope needs only the early, systematic cases.
_MOST_REMEMBERED = 20_000
# A dim with its size, or an input with its pattern.
Feature = tuple[str, int | str]


class Result(NamedTuple):
    """What came of running one recipe and judging it."""

    status: Literal["passed", "failed", "skipped"]
    symptoms: tuple[Symptom, ...] = ()
    # The model returned its outputs.
    ran: bool = False
    # Those of the checks that were asked.
    verdicts: Verdicts = MappingProxyType({})
    # The costly checks were asked too.
    with_costly_checks: bool = False
    # What it was skipped for.
    limit: LimitFlag | None = None
    # The worker died, or had to be killed.
    is_deadly: bool = False

    def shows(self, identity: Identity) -> Symptom | None:
        return next((symptom for symptom in self.symptoms if symptom.identity == identity), None)

    def clears(self, kind: str) -> bool:
        """Whether a check was made and passed. One that could not judge the case does not clear it."""
        return self.ran if kind in RAISED_KINDS else isinstance(self.verdicts.get(kind), Pass)

    def joined(self, newer: "Result") -> "Result":
        """All that two runs of one recipe have shown."""
        symptoms = {symptom.identity: symptom for symptom in (*newer.symptoms, *self.symptoms)}
        cleared = {kind: verdict for kind, verdict in self.verdicts.items() if isinstance(verdict, Pass)}
        return Result(
            "failed" if self.status == "failed" else newer.status,
            tuple(symptoms.values()),
            newer.ran,
            {**self.verdicts, **newer.verdicts, **cleared},
            self.with_costly_checks or newer.with_costly_checks,
        )


Results = Mapping[Recipe, Result]


def showing(results: Results, identity: Identity) -> list[Recipe]:
    """Return the recipes whose results show this fault."""
    return [recipe for recipe, result in results.items() if result.shows(identity)]


def features(recipe: Recipe) -> Iterator[Feature]:
    """Yield each dim with its size, and each input with its pattern of values."""
    yield from recipe.sizes.items()
    yield from recipe.patterns.items()


class RunLog:
    """The results, the counts and the candidate faults of one search."""

    def __init__(self, space: Space, started: float | None = None) -> None:
        self.space = space
        self.started = started or time.monotonic()
        self.results: dict[Recipe, Result] = {}
        self.cases = self.passed = 0
        self.skipped: Counter[LimitFlag] = Counter()
        self.passed_features: Counter[Feature] = Counter()
        self._deadly_features: Counter[Feature] = Counter()
        self._candidates: dict[FaultKey, Fault] = {}
        # Faults that are findings, but make no case count as failed.
        self.excused: set[Identity] = set()
        self._takes_new_faults = True

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The time spent in the block does not count as the search's."""
        before = time.monotonic()
        try:
            yield
        finally:
            self.started += time.monotonic() - before

    @property
    def candidates(self) -> list[Fault]:
        """Each fault as the search met it. A warning gives way to a failure at the same node."""
        failures = self.failures
        return [each for each in self._candidates.values() if not each.warning or each.symptom.identity not in failures]

    @property
    def failures(self) -> set[Identity]:
        return {identity for identity, is_failure in self._candidates if is_failure}

    def record(self, recipe: Recipe, result: Result) -> Result:
        """Count a case of the search, in place of an earlier run of the same recipe."""
        result = self._with_fair_status(result)
        known = self.results.get(recipe)
        if known:
            self._count(known, -1)
        self._count(result, 1)
        if known or len(self.results) < _MOST_REMEMBERED:
            self.results[recipe] = result
            if result.status == "passed":
                for feature in features(recipe):
                    self.passed_features[feature] += 1
        if result.is_deadly and len(self._deadly_features) < _MOST_REMEMBERED:
            self._deadly_features.update(features(recipe))
        return result

    def _count(self, result: Result, sign: int) -> None:
        """Add a result to the counts with a sign of 1, or take it off them with -1."""
        if result.status != "skipped":
            self.cases += sign
        if result.status == "passed":
            self.passed += sign
        if result.limit:
            self.skipped[result.limit] += sign

    def add_counts(self, cases: int, passed: int, skipped: Counter[LimitFlag]) -> None:
        """Count cases that ran elsewhere, as those of the workers of `fuzz` do."""
        self.cases += cases
        self.passed += passed
        self.skipped += skipped

    def remember(self, recipe: Recipe, result: Result) -> None:
        """Keep the result of a run that is no case of the search, such as one that triage made."""
        result, known = self._with_fair_status(result), self.results.get(recipe)
        if result.status != "skipped" and (known or len(self.results) < _MOST_REMEMBERED):
            self.results[recipe] = known.joined(result) if known else result

    def excuse_misdeclared_outputs(self) -> None:
        """Count as passed the cases whose only failure is a declared shape that every input breaks.

        That is a finding, but it says nothing about any size.
        """
        full = [result for recipe, result in self.results.items() if result.ran and not self.space.empty_dims(recipe)]
        if not full:
            return
        misdeclared = [symptom.identity for symptom in full[0].symptoms if isinstance(symptom, Misdeclared)]
        self.excused = set()
        self.excuse({identity for identity in misdeclared if all(result.shows(identity) for result in full)})

    def excuse(self, faults: set[Identity]) -> None:
        """Count as passed the cases that have no other failures than these, which say nothing about any size."""
        self.excused |= faults
        if faults:
            for recipe, result in list(self.results.items()):
                if result.ran:
                    self.record(recipe, result)

    def _with_fair_status(self, result: Result) -> Result:
        """Return a result with the status that it has once the excused declared shapes are left aside."""
        if not self.excused or not result.ran:
            return result
        has_failure = any(not each.warning and each.identity not in self.excused for each in result.symptoms)
        return result._replace(status="failed" if has_failure else "passed")

    def take_no_new_faults(self) -> None:
        """From now on only smaller inputs for the faults that are there already are kept."""
        self._takes_new_faults = False

    def is_news(self, recipe: Recipe, symptom: Symptom) -> bool:
        """Whether a symptom is worth keeping: it is not known as a failure, or only on a larger input.

        After `take_no_new_faults`, one that is no candidate yet never is.
        """
        if not self._takes_new_faults and all(identity != symptom.identity for identity, _ in self._candidates):
            return False
        failure = self._candidates.get((symptom.identity, True))
        return failure is None or self.space.elements(recipe) < self.space.elements(failure.failing)

    def add_candidate(self, recipe: Recipe, symptom: Symptom, warning: WarningReason | None) -> None:
        """Keep the smallest recipe of each fault."""
        rival = self._candidates.get((symptom.identity, warning is None))
        if rival is None or self._size(recipe) < self._size(rival.failing):
            candidate = Fault(symptom, recipe, warning, rival.found_after if rival else self.seconds)
            self._candidates[candidate.key] = candidate

    def _size(self, recipe: Recipe) -> tuple[int, int]:
        """Return the key by which the smallest recipe of a fault is chosen.

        An input with fewer empty dims comes first, since it is the more ordinary one.
        """
        return len(self.space.empty_dims(recipe)), math.prod(max(1, size) for size in recipe.sizes.values())

    def discard(self, candidate: Fault) -> None:
        """Forget a fault that did not show again. The cases that showed it say nothing, so they go too."""
        self._candidates.pop(candidate.key, None)
        for recipe in showing(self.results, candidate.symptom.identity):
            del self.results[recipe]

    def is_deadly(self, recipe: Recipe) -> bool:
        """Whether it has a size or a pattern that has mostly killed workers, which are slow to start again."""
        deaths = self._deadly_features
        return bool(deaths) and any(deaths[feature] > 1 + self.passed_features[feature] for feature in features(recipe))
