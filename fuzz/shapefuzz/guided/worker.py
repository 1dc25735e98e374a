"""Fuzzes one model, round after round. An engine drives it: it picks the parents, and is told the features."""

import dataclasses
import functools
import random
import time
from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.checks import COSTLY_KINDS
from shapefuzz.compare.references import Reference
from shapefuzz.core.faults import FaultKey
from shapefuzz.guided.branch_distance import BranchDistanceSearch, RecipeLine, SecantSteps
from shapefuzz.guided.case_memory import case_memory
from shapefuzz.guided.feedback import Feature, Feedback, ProbeValues
from shapefuzz.guided.frontier import Frontier
from shapefuzz.guided.mutations import SEED_BITS, Mutator, graph_constants
from shapefuzz.guided.power_schedule import PowerSchedule
from shapefuzz.guided.probes import Branch, branches_around
from shapefuzz.guided.rounds import Entry, FuzzJob, Lead, Round, RoundResult
from shapefuzz.model.variant import Variant
from shapefuzz.search.downgrade import downgrade
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Result

# Hands in the last round's result, if there was a round, and waits for the next round.
Exchange = Callable[[RoundResult | None], Round]
# A recipe that was tried, with its features. One without features is of no use as a parent.
Tried = tuple[Recipe, Collection[Feature]]

# The costly checks see every case with a new feature, and one in so many of the others.
_COSTLY_CHECKS_EVERY = 6
# So many parents come from the frontier, since an engine takes all features for equally promising.
_FRONTIER_SHARE = 0.4
# Features favour plain values, such as one id repeated, and mutants inherit them. But a fault that no feature points
# to shows only on values that are new. So the longer no feature has been found, the more parents get new values: half
# of the most share after so many cases.
_MOST_REDRAWN_SHARE = 0.5
_CASES_TO_STALL = 500
_TRIES_PER_PARENT = 4
# After so many parents in a row without an allowed mutant, a base with new values is run, so that the search goes on.
_MOST_REFUSALS = 200
_MOST_CACHED_PARENTS = 512


class _PendingStep(NamedTuple):
    """The next step of a branch distance search that is under way."""

    steps: SecantSteps
    recipe: Recipe
    previous: Recipe


class FuzzWorker:
    """The state of one fuzzing process: it mutates recipes, runs them on `variant`, and keeps those that are new.

    `reference` is what the results are compared with, and `job` holds the settings, the proof and the bases. `engine`
    is the name of the engine that drives it. `exchange` hands in a round's result, and waits for the next round.
    """

    def __init__(
        self, variant: Variant, reference: Reference | None, job: FuzzJob, engine: str, exchange: Exchange
    ) -> None:
        space = job.proof.space
        settings = dataclasses.replace(job.settings, memory=case_memory(variant, job))
        for runner in (variant.executor.main, variant.executor.side):
            runner.case_memory = settings.memory
        self.chance = random.Random()
        self._space = space
        self._bases = job.bases
        self._engine = engine
        self._exchange = exchange
        self._oracle = Oracle(variant, job.proof, job.bases, settings, reference)
        self._feedback = Feedback(variant, space)
        self._values_of_parent = functools.lru_cache(_MOST_CACHED_PARENTS)(self._feedback.read)
        self._mutator = Mutator(space, graph_constants(variant.graph), self.chance)
        self._distance_search = BranchDistanceSearch(self._feedback, self.chance)
        self._schedule = PowerSchedule(space, job.bases, self.chance)
        self._frontier = Frontier(space, self.chance)
        self._features: set[Feature] = set()
        self._reached: set[Branch] = set()
        self._known: set[FaultKey] = set()
        self._corpus: list[Recipe] = []
        # Entries from other processes, which the engine has yet to hear of.
        self._imported: deque[Entry] = deque()
        self._pending_step: _PendingStep | None = None
        self._refusals = 0
        self._cases_since_new_feature = 0
        self._begin_round(exchange(None))
        for base in job.bases:  # their times tell a hang from a case that is merely big
            self._oracle.examine(base, ())

    def step(self, parent: Recipe | None) -> Tried:
        """Try one recipe, and return it with the features that it reached. A finished round is first handed in.

        Recipes that other workers found come first, then those that this round was given, then a step towards an
        unreached branch. Otherwise it is a mutant of `parent`, which the fuzzing engine chose.
        """
        if self._is_round_over():
            self._round_result.reached = self._reached
            self._begin_round(self._exchange(self._round_result))
        if self._imported:
            return self._imported.popleft()
        if self._round_result.untried:
            recipe, is_checked = self._round_result.untried.pop()
            features, _ = self._try(recipe, recipe, is_checked)
            return recipe, features
        if self._pending_step:
            return self._try_step(self._pending_step)
        if self.chance.random() < _FRONTIER_SHARE:
            parent = self._frontier.pick() or parent
        parent = parent or self.chance.choice(self._bases)
        if self.chance.random() < self._redrawn_share():
            parent = self._mutator.redraw(parent)
        return self._try_mutant(parent)

    def _redrawn_share(self) -> float:
        """Return the share of parents that get new values. It rises the longer no new feature has been found."""
        stalled_for = self._cases_since_new_feature
        return _MOST_REDRAWN_SHARE * stalled_for / (stalled_for + _CASES_TO_STALL)

    def _is_round_over(self) -> bool:
        """Whether the round has used up its cases or its time, or has met a fault.

        A fault ends a round early, so that it is saved at once.
        """
        return (
            bool(self._round_result.leads)
            or self._round_result.cases >= self._most_cases
            or time.monotonic() > self._deadline
        )

    def _begin_round(self, order: Round) -> None:
        """Start a round with an empty result, and take in what other workers have found since the last."""
        self.chance.seed(order.seed)
        self._round_result = RoundResult(self._engine, self._feedback.problem, untried=list(reversed(order.seeds)))
        self._deadline = time.monotonic() + order.seconds
        self._most_cases = order.most_cases
        self._known = set(order.known)
        self._reached = self._reached | order.reached
        self._oracle.costs.hangs |= any(kind == "hang" for (kind, _), _ in order.known)
        for entry in order.corpus:
            if not entry.features <= self._features:
                self._keep(entry)
                self._frontier.note(entry.recipe, entry.features)
                self._imported.append(entry)

    def _keep(self, entry: Entry) -> None:
        """Add an entry to the corpus, and count its features as seen."""
        self._cases_since_new_feature = 0
        self._features |= entry.features
        self._corpus.append(entry.recipe)

    def _try_mutant(self, parent: Recipe) -> Tried:
        """Try a mutant of a parent, and maybe follow it up. If none is allowed, return the parent without features."""
        recipe = self._allowed_mutant(parent)
        if recipe is None:
            self._refusals += 1
            return parent, ()
        self._refusals = 0
        features, values = self._try(recipe, parent)
        if values:
            self._follow_up(parent, recipe, values)
        return recipe, features

    def _allowed_mutant(self, parent: Recipe) -> Recipe | None:
        """Return a mutant that the space admits and the schedule takes, or None if a few tries give none."""
        if self._refusals > _MOST_REFUSALS:
            return self.chance.choice(self._bases).reseeded(self.chance.getrandbits(SEED_BITS))
        for _ in range(_TRIES_PER_PARENT):
            recipe = self._mutator.mutate(parent, self._corpus)
            if recipe != parent and self._space.admits(recipe) and self._schedule.allows(recipe, parent):
                return recipe
        return None

    def _follow_up(self, parent: Recipe, recipe: Recipe, values: ProbeValues) -> None:
        """Maybe begin a branch distance search in the direction of this mutation."""
        line = RecipeLine(self._space, parent, recipe)
        if not line.exists:
            return
        parent_values = self._values_of_parent(parent)
        if not parent_values:
            return
        steps = self._distance_search.begin(line, parent_values, values, self._features, self._reached)
        if steps and (first := next(steps, None)):
            self._pending_step = _PendingStep(steps, first, recipe)

    def _try_step(self, step: _PendingStep) -> Tried:
        """Try the next recipe of a branch distance search, and send it the probe values to get the one after."""
        features: Collection[Feature] = ()
        values: ProbeValues = ()
        if self._space.admits(step.recipe) and self._schedule.allows(step.recipe, step.previous, is_search_step=True):
            features, values = self._try(step.recipe, step.previous)
        try:
            self._pending_step = _PendingStep(step.steps, step.steps.send(values), step.recipe)
        except StopIteration:
            self._pending_step = None
        return step.recipe, features

    def _try(self, recipe: Recipe, parent: Recipe, is_checked: bool = False) -> tuple[set[Feature], ProbeValues]:
        """Return a recipe's features and probe values, and keep it if a feature is new.

        Check a recipe on the model, unless that has been done, and read its probes on the instrumented copy.
        """
        if is_checked:
            values = self._read_probes(recipe)
            features = self._features_of(recipe, values)
            self._keep_if_new(recipe, features)
            return features, values
        self._cases_since_new_feature += 1
        started = time.perf_counter()
        all_kinds = self._oracle.kinds(with_costly_checks=True)
        with_costly_checks = self.chance.randrange(_COSTLY_CHECKS_EVERY) == 0
        result = self._oracle.examine(recipe, all_kinds if with_costly_checks else all_kinds - COSTLY_KINDS)
        # The copy has fewer nodes, so it may get through where the model raises. What kills one would kill both.
        is_safe = result.ran or any(symptom.kind == "error" for symptom in result.symptoms)
        values = self._read_probes(recipe) if is_safe else ()
        self._schedule.note(recipe, parent, result.ran, time.perf_counter() - started)
        features = self._features_of(recipe, values) if result.ran else set()
        is_new = self._keep_if_new(recipe, features)
        if is_new and not with_costly_checks and self._oracle.checks.kinds & COSTLY_KINDS:
            result = self._oracle.examine(recipe, all_kinds)
        self._record(recipe, parent, result)
        return features, values

    def _read_probes(self, recipe: Recipe) -> ProbeValues:
        """Return the probes' values for a recipe, and note the branches that it took."""
        values = self._feedback.read(recipe)
        self._reached |= self._feedback.taken(values)
        return values

    def _features_of(self, recipe: Recipe, values: ProbeValues) -> set[Feature]:
        """Return the features of a case. An unusual input has none, so that it never becomes a parent."""
        # The mutants of an unusual input would be unusual too, and could only give warnings.
        if self._space.unusual_input(recipe):
            return set()
        return self._feedback.features(recipe, values)

    def _keep_if_new(self, recipe: Recipe, features: set[Feature]) -> bool:
        """Add a recipe to the corpus if it is the first to show a feature, and return whether it is."""
        self._frontier.note(recipe, features)
        new = features - self._features
        if new:
            entry = Entry(recipe, frozenset(new))
            self._keep(entry)
            self._round_result.entries.append(entry)
        return bool(new)

    def _record(self, recipe: Recipe, parent: Recipe, result: Result) -> None:
        """Add a case to the round's result."""
        done = self._round_result
        done.cases += 1
        if result.status == "passed":
            done.passed += 1
        if result.limit:
            done.skipped[result.limit] += 1
        if result.ran and not done.disputed and self._oracle.proof.disagrees(recipe, ran=True):
            done.disputed.append(recipe)
        for symptom in result.symptoms:
            if not result.ran:
                self._reached |= branches_around(self._oracle.variant.graph, symptom.node)
            if (symptom.identity, True) in self._known:  # a known failure covers a warning too
                continue
            is_failure = downgrade(self._oracle, recipe, symptom) is None
            fault = (symptom.identity, is_failure)
            if fault not in self._known:
                done.leads.append(Lead(fault, recipe, parent))
