"""Fuzzes one model, round after round. An engine drives it: it picks the parents, and is told the features."""

import functools
import random
import time
from collections import deque
from collections.abc import Callable, Collection

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.checks import COSTLY_KINDS
from shapefuzz.guided.aiming import Aimer, Line, Pursuit
from shapefuzz.guided.feedback import Feature, Feedback, Readings
from shapefuzz.guided.frontier import Frontier
from shapefuzz.guided.mutations import Mutator, graph_constants
from shapefuzz.guided.pacing import Pacer
from shapefuzz.guided.probes import Branch, branches_around
from shapefuzz.guided.rounds import Entry, Fault, FuzzJob, Lead, Round, RoundResult
from shapefuzz.model.variant import Variant
from shapefuzz.search.runlog import Result, RunLog
from shapefuzz.search.searching import Search

# Hands in the last round's result, if there was a round, and waits for the next order.
Exchange = Callable[[RoundResult | None], Round]

# The costly checks see every case with a new feature, and one in so many of the others.
_THOROUGH_EVERY = 6
# So many parents come from the frontier, since an engine takes all features for equally promising.
_FRONTIER_SHARE = 0.4
_TRIES_PER_PARENT = 4
_MOST_REFUSALS = 200
_MOST_CACHED_READINGS = 512


class FuzzWorker:
    def __init__(self, variant: Variant, job: FuzzJob, engine: str, exchange: Exchange) -> None:
        self._space = space = job.proof.space
        self._engine = engine
        self._exchange = exchange
        self.chance = random.Random()
        self._search = Search(variant, job.proof, RunLog(space, job.bases), job.settings)
        self._feedback = Feedback(variant, space)
        self._parent_readings = functools.lru_cache(_MOST_CACHED_READINGS)(self._feedback.read)
        self._mutator = Mutator(space, graph_constants(variant.graph), self.chance)
        self._aimer = Aimer(self._feedback, self.chance)
        self._pacer = Pacer(space, job.bases, self.chance)
        self._frontier = Frontier(space, self.chance)
        self._features: set[Feature] = set()
        self._reached: set[Branch] = set()
        self._known: set[Fault] = set()
        self._corpus: list[Recipe] = []
        # Entries from other workers, which the engine has yet to hear of.
        self._news: deque[Entry] = deque()
        # The pursuit under way, with its next recipe and the one before.
        self._pursuit: tuple[Pursuit, Recipe, Recipe] | None = None
        self._refusals = 0
        self._begin(exchange(None))
        for base in job.bases:  # they tell a hang from a case that is merely big
            self._search.examine(base, ())

    def step(self, parent: Recipe | None) -> tuple[Recipe, Collection[Feature]]:
        """Try the next recipe, which is mostly a mutant of the parent.

        A recipe that comes back with no features is of no use as a parent.
        """
        done = self._done
        if done.leads or done.cases >= self._most_cases or time.monotonic() > self._deadline:
            done.reached = self._reached
            self._begin(self._exchange(done))
        if self._news:
            return self._news.popleft()
        if self._done.untried:
            recipe, is_checked = self._done.untried.pop()
            return recipe, self._try(recipe, recipe, is_checked)[0]
        if self._pursuit:
            pursuit, recipe, last = self._pursuit
            allowed = self._space.admits(recipe) and self._pacer.allows(recipe, last, is_aimed=True)
            features, readings = self._try(recipe, last) if allowed else ((), ())
            self._advance(pursuit, recipe, readings)
            return recipe, features
        if self.chance.random() < _FRONTIER_SHARE:
            parent = self._frontier.pick() or parent
        return self._try_mutant(parent or self.chance.choice(self._search.log.bases))

    def _begin(self, order: Round) -> None:
        self.chance.seed(order.seed)
        self._done = RoundResult(self._engine, self._feedback.problem, list(reversed(order.seeds)))
        self._deadline = time.monotonic() + order.seconds
        self._most_cases = order.most_cases
        self._known = set(order.known)
        self._reached = self._reached | order.reached
        self._search.costs.hangs |= any(kind == "hang" for (kind, _), _ in order.known)
        for entry in order.corpus:
            if not entry.features <= self._features:
                self._keep(entry)
                self._frontier.note(*entry)
                self._news.append(entry)

    def _keep(self, entry: Entry) -> None:
        self._features |= entry.features
        self._corpus.append(entry.recipe)

    def _try_mutant(self, parent: Recipe) -> tuple[Recipe, Collection[Feature]]:
        # The limits may leave so little room that refusing everything would stall the search.
        is_stalled = self._refusals > _MOST_REFUSALS
        for _ in range(_TRIES_PER_PARENT):
            recipe = self._mutator.mutate(parent, self._corpus)
            if is_stalled:
                recipe = self.chance.choice(self._search.log.bases).reseeded(self.chance.getrandbits(16))
            if is_stalled or (recipe != parent and self._space.admits(recipe) and self._pacer.allows(recipe, parent)):
                break
        else:
            self._refusals += 1
            return parent, ()
        self._refusals = 0
        features, readings = self._try(recipe, parent)
        if readings and (line := Line(self._space, parent, recipe)).exists:
            before = self._parent_readings(parent)
            if before and (pursuit := self._aimer.pursue(line, before, readings, self._features, self._reached)):
                self._advance(pursuit, recipe, None)
        return recipe, features

    def _advance(self, pursuit: Pursuit, last: Recipe, readings: Readings | None) -> None:
        try:
            self._pursuit = (pursuit, next(pursuit) if readings is None else pursuit.send(readings), last)
        except StopIteration:
            self._pursuit = None

    def _try(self, recipe: Recipe, parent: Recipe, is_checked: bool = False) -> tuple[Collection[Feature], Readings]:
        started, done = time.perf_counter(), self._done
        kinds = self._search.kinds(thorough=True)
        thorough = is_checked or self.chance.randrange(_THOROUGH_EVERY) == 0
        if is_checked:
            result = Result("passed", ran=True)
        else:
            result = self._search.examine(recipe, kinds if thorough else kinds - COSTLY_KINDS)
        # The copy has fewer nodes, so it may get through where the model raises. What kills one would kill both.
        is_safe = result.ran or any(symptom.kind == "error" for symptom in result.symptoms)
        readings = self._feedback.read(recipe) if is_safe else ()
        self._reached |= self._feedback.taken(readings)
        if not is_checked:  # the copy alone says little about what a case costs
            self._pacer.note(recipe, parent, result.ran, time.perf_counter() - started)
        # The mutants of an odd recipe would be odd too, and could only give warnings.
        is_fertile = result.ran and not self._space.oddity(recipe)
        features = self._feedback.features(recipe, readings) if is_fertile else set()
        self._frontier.note(recipe, features)
        if new := features - self._features:
            self._keep(entry := Entry(recipe, frozenset(new)))
            done.entries.append(entry)
            if not thorough and self._search.examiner.kinds & COSTLY_KINDS:
                result = self._search.examine(recipe, kinds)
        if not is_checked:
            self._count(recipe, parent, result)
        return features, readings

    def _count(self, recipe: Recipe, parent: Recipe, result: Result) -> None:
        done = self._done
        done.cases += 1
        done.passed += result.status == "passed"
        done.skipped.update(filter(None, [result.limit]))
        if result.ran and not done.disputed and self._search.proof.disagrees(recipe, ran=True):
            done.disputed.append(recipe)
        for symptom in result.symptoms:
            if not result.ran:
                self._reached |= branches_around(self._search.variant.graph, symptom.node)
            if (symptom.identity, True) not in self._known:
                fault = (symptom.identity, self._search.caveat(recipe, symptom) is None)
                if fault not in self._known:
                    done.leads.append(Lead(fault, recipe, parent))
