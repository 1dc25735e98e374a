"""What a fuzz run knows between rounds: it writes their orders, and merges their results."""

import random
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.faults import FaultKey
from shapefuzz.core.paths import relative
from shapefuzz.guided.feedback import Feature
from shapefuzz.guided.probes import SIDES, Branch, branches, branches_around
from shapefuzz.guided.rounds import Entry, Lead, Round, RoundResult, Seed
from shapefuzz.reports import notes as words
from shapefuzz.search.boundaries import boundaries
from shapefuzz.search.searching import Search
from shapefuzz.store.corpus import Corpus

_SEEDS_PER_ROUND = 400
# A fault that the run cannot confirm so many times is no longer reported by the workers.
_CONFIRMATIONS = 3
_MOST_NAMED_BRANCHES = 5


class Coordinator:
    """Holds the corpus, the features and the branches reached, so that a worker needs to remember nothing."""

    def __init__(self, search: Search) -> None:
        self._search, settings = search, search.oracle.settings
        self._working = search.oracle.variant.working
        self._chance = random.Random(settings.seed)
        self._corpus = Corpus(self._working.path, settings, search.oracle.space)
        self._corpus.drop_damaged()
        resumed = self._corpus.recipes()
        self._resumed = len(resumed)
        self._seeds = deque(self._as_seeds([*search.oracle.bases, *resumed, *self._planned()]))
        self._entries: list[Entry] = []
        self._leads: Counter[FaultKey] = Counter()
        self._unconfirmed: dict[FaultKey, Recipe] = {}
        self._problem: str | None = None
        self.features: set[Feature] = set()
        self.branches = branches(self._working.graph)
        self.reached: set[Branch] = set()
        self.engine: str | None = None
        self.rounds = self.lost_rounds = 0
        self.last_new_at = search.log.seconds

    def _planned(self) -> list[Recipe]:
        """Return the recipes that the planned search ran, and the boundaries that it had no time for."""
        return [*self._search.log.results, *boundaries(self._search.oracle.proof, self._search.oracle.bases)]

    def _as_seeds(self, recipes: Iterable[Recipe]) -> Iterable[Seed]:
        """Yield each recipe once as a seed for the workers, but for those that are known not to run."""
        for recipe in dict.fromkeys(recipes):
            result = self._search.log.results.get(recipe)
            if result is None or result.ran:
                yield Seed(recipe, is_checked=result is not None)

    def order(self, seconds: float, most_cases: float) -> Round:
        """Return the next round, with as many of the waiting seeds as one round takes."""
        seeds = tuple(self._seeds.popleft() for _ in range(min(_SEEDS_PER_ROUND, len(self._seeds))))
        seed = self._chance.getrandbits(32)
        return Round(
            seed=seed,
            seconds=seconds,
            most_cases=most_cases,
            seeds=seeds,
            corpus=tuple(self._entries),
            reached=frozenset(self.reached),
            known=self._known(),
        )

    def _known(self) -> frozenset[FaultKey]:
        """Return the faults that workers need not report: those in the log, and those that were tried often enough."""
        candidates = [candidate.key for candidate in self._search.log.candidates]
        return frozenset([*candidates, *(fault for fault, times in self._leads.items() if times >= _CONFIRMATIONS)])

    def take_back(self, order: Round) -> None:
        """Count a round as lost, and queue its seeds again."""
        self.lost_rounds += 1
        self._seeds.extend(order.seeds)

    def merge(self, done: RoundResult) -> None:
        """Take in a round's result, but for its leads. A recipe joins the corpus if some feature of it is still new."""
        self.rounds += 1
        self.engine, self._problem = done.engine, done.problem
        self._search.log.add_counts(done.cases, done.passed, done.skipped)
        self._seeds.extendleft(done.untried)
        self.reached |= done.reached
        for recipe in done.disputed:
            self._search.confirm(recipe)
        for recipe, features in done.entries:
            if new := features - self.features:
                self.features |= new
                self._entries.append(Entry(recipe, new))
                self._corpus.add(recipe, opens_branch=any(kind in SIDES for kind, _, _ in new))
                self.last_new_at = self._search.log.seconds

    def confirm(self, lead: Lead) -> None:
        """Run a fault that a worker met again here, on the untouched model, so that the log holds it.

        Its parent gives the shrinker a near input that passes, and its sizes one at a time go into the envelope.
        """
        if lead.fault in self._known():
            return
        search = self._search
        self._leads[lead.fault] += 1
        base = search.oracle.base_for(lead.recipe) or lead.parent
        search.confirm(lead.parent)
        for name, size in lead.recipe.sizes.items():
            search.confirm(base.resized({name: size}))
        result = search.confirm(lead.recipe)
        if result.ran and not result.symptoms:
            self._unconfirmed[lead.fault] = lead.recipe

    def count_failing_branches(self) -> None:
        """Count the branches around each faulty node as reached. One that always raises returns no probe value."""
        for candidate in self._search.log.candidates:
            self.reached |= branches_around(self._working.graph, candidate.symptom.node)

    def _unreached(self) -> list[Branch]:
        return [branch for branch in self.branches if branch not in self.reached]

    def _path(self, node: str, side: str) -> str:
        """Return the name of a branch, as a finding's `branch` is written."""
        return "/".join(filter(None, [self._working.branch_of(node), self._working.user_name(node), side]))

    def _never_reached_note(self, unreached: list[Branch]) -> str:
        """Return the note that names the branches which no case took.

        Branches inside one that was never reached go without saying.
        """
        graph = self._working.graph
        outermost = [(node, side) for node, side in unreached if branches_around(graph, node) <= self.reached]
        named = [(side, self._working.describe(node)) for node, side in outermost[:_MOST_NAMED_BRANCHES]]
        return words.never_reached(named, more=len(unreached) - len(named))

    def coverage(self) -> dict[str, Any]:
        """The `coverage` field of the JSON report."""
        return {
            "engine": self.engine,
            "features": len(self.features),
            "branches": len(self.branches),
            "branches_reached": len(self.reached),
            "never_reached": [self._path(*branch) for branch in self._unreached()],
            "last_new_feature_seconds": round(self.last_new_at, 3),
            "corpus": relative(self._corpus.folder),
            "corpus_recipes": len(self._corpus),
            "resumed_recipes": self._resumed,
            "rounds": self.rounds,
            "lost_rounds": self.lost_rounds,
        }

    def notes(self) -> list[str]:
        """Return the report's notes on the run: what it reached, what it lost or could not confirm, and its corpus."""
        if self.engine is None:  # no round was finished
            return self._corpus.notes()
        notes = [words.fuzzed(self.engine, len(self.reached), len(self.branches))]
        if self._problem:
            notes.append(words.unguided(self._problem))
        elif unreached := self._unreached():
            notes.append(self._never_reached_note(unreached))
        if self.lost_rounds:
            notes.append(words.lost_rounds(self.lost_rounds))
        found = {candidate.symptom.identity for candidate in self._search.log.candidates}
        for ((kind, node), _), recipe in self._unconfirmed.items():
            if (kind, node) not in found:
                notes.append(words.not_again(kind, recipe.sizes))
        notes.append(words.corpus_kept(relative(self._corpus.folder), len(self._corpus), self._resumed))
        return notes + self._corpus.notes()
