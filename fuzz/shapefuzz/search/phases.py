"""The order of a bounded search. Estimated work chooses its cases. The clock ends it, and drops a case that drags."""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.budget import Budget
from shapefuzz.core.coverage import Gap, LimitFlag
from shapefuzz.core.severity import counts
from shapefuzz.core.stopping import OutOfTime
from shapefuzz.search import deciding, value_edges
from shapefuzz.search.boundaries import batched, boundaries, essentials, long_lines, usual_input
from shapefuzz.search.downgrade import is_huge
from shapefuzz.search.lookahead import CASES_AHEAD
from shapefuzz.search.random_cases import random_recipes
from shapefuzz.search.reference_sizes import reference_recipes
from shapefuzz.search.runlog import Result
from shapefuzz.search.searching import Search
from shapefuzz.search.size_changes import lost_inputs
from shapefuzz.search.workload import DEFAULT_CASE_SECONDS, DEFAULT_SECONDS, feed_bytes

DEFAULT_RANDOM_CASES = 100
# With no flags: the estimated seconds of the boundaries together, of their costly checks, and of the random cases.
_DEFAULT_BOUNDARIES, _DEFAULT_COSTLY_CHECKS, _DEFAULT_RANDOM = 0.35, 0.5, 0.25
# The end of a range, an edge and a batch of 32 may cost this many times as much as other cases.
_WORTH_OF_AN_END = 4
# A cache is checked after a past whose tokens take this many estimated seconds, or this share of --time.
_LONG_PAST_SECONDS, _LONG_PAST_SHARE = 8, 0.25
# With no flags, a larger input is run only if the verdict needs it. The case of a mere warning would have to hold it.
_MOST_OPTIONAL_BYTES = 128 * 2**20
# Without a proof, a large size may fail for a reason that only running shows, so the boundaries get this much more.
_UNPROVED_SHARE = 3
# The costly checks run the model about this many times.
_COSTLY_RUNS = 6
# A planned case mostly gets the costly checks only if those take no more than this share of what one case may.
_LIGHT_SHARE = 1 / 4
# One random case in so many gets the costly checks.
_COSTLY_EVERY = 4
# With two rows, a fault that spares the first pair would not show.
_TELLING_BATCH = 3
# Ends a search whose space is so small that it has been run whole.
_MOST_REPEATS = 2000
Announce = Callable[[str], None]


class Mapped(NamedTuple):
    gap: Gap | None
    # Every planned boundary has had its turn.
    is_complete: bool


def map_model(search: Search, first: Iterable[Recipe], whole: Budget, part: Budget, announce: Announce) -> Mapped:
    """Run all that no seed changes. The deciding cases may take the whole budget, and the boundaries a part of it."""
    announce("trying the limits that the graph shows")
    deciding_cases = _DecidingCases(search, whole)
    deciding_cases.run(list(first))
    announce("trying small and large sizes")
    is_complete = False
    with contextlib.suppress(OutOfTime):
        _Boundaries(search, part).run()
        _LongPasts(search, part).run_longest()  # it is the slowest case of all, so it must not crowd out the others
        is_complete = True
    search.log.excuse_misdeclared_outputs()
    return Mapped(next(iter(deciding_cases.gaps), None), is_complete)


def search_randomly(search: Search, budget: Budget, announce: Announce) -> None:
    with contextlib.suppress(OutOfTime):
        budget.check(search.log.cases)
        announce("trying random inputs")
        _RandomCases(search, budget).run()


class _Case(NamedTuple):
    """A case that is planned."""

    recipe: Recipe
    with_costly_checks: bool = False
    # It may cost this many times as much as other cases.
    worth: float = 1
    # Single costly checks to ask of it, where it does not get them all.
    also: Collection[str] = ()


class _Phase:
    """What the phases share: ways to weigh a case, and to run it if it is worth that."""

    def __init__(self, search: Search, budget: Budget) -> None:
        self.search, self.budget, self.log = search, budget, search.log
        self.oracle = oracle = search.oracle
        self.space, self.proof, self.bases, self.settings = oracle.space, oracle.proof, oracle.bases, oracle.settings
        self.has_default_budget = not (self.settings.time or self.settings.max_cases)

    def seconds(self, recipe: Recipe) -> float:
        return self.oracle.workload(recipe).seconds

    def by_cost(self, recipes: Iterable[Recipe]) -> list[Recipe]:
        return sorted(dict.fromkeys(recipes), key=self.seconds)

    def is_affordable(self, recipe: Recipe, runs: float = 1) -> bool:
        """Whether so many runs of a case take no more than one case may."""
        return self.oracle.workload.is_affordable(recipe, self.settings, runs)

    def affords_costly_checks(self, recipe: Recipe, share: float = 1) -> bool:
        """Whether the costly checks take no more than this share of what one case may."""
        return self.is_affordable(self.as_checked(recipe), _COSTLY_RUNS / share)

    def as_checked(self, recipe: Recipe) -> Recipe:
        """The largest input that the costly checks make of a case."""
        return value_edges.as_one_call(self.oracle, recipe)

    def try_cases(self, cases: Iterable[_Case]) -> None:
        """Run each case in turn, unless it is too large or likely to kill the worker. Raises OutOfTime."""
        affordable = (case for case in cases if self.is_affordable(case.recipe, 1 / case.worth))
        for case in self.preparing(affordable):
            if self._is_safe(case.recipe):
                self.search.attempt(case.recipe, self.budget, case.with_costly_checks, case.also)

    def preparing(self, cases: Iterable[_Case]) -> Iterator[_Case]:
        """Yield the cases, and have the next few run ahead meanwhile.

        They wait here even if nothing can run them ahead, so that the random cases are steered by the same results on
        any machine.
        """
        waiting: deque[_Case] = deque()
        try:
            for case in cases:
                if self.search.background.is_available and self._is_safe(case.recipe):
                    self.search.prepare(case.recipe, case.with_costly_checks, case.also)
                waiting.append(case)
                if len(waiting) > CASES_AHEAD:
                    yield waiting.popleft()
            yield from waiting
        finally:
            self.search.lookahead.forget()

    def _is_safe(self, recipe: Recipe) -> bool:
        """Whether the cases so far suggest that it will neither kill the worker nor take much of the time left."""
        return not self.log.is_deadly(recipe) and not self.oracle.costs.is_too_slow(recipe, self.budget.left)

    def record_skipped(self, recipe: Recipe) -> None:
        """Put a case that was left out into the report, since a reader would expect it to have been run."""
        if recipe not in self.log.results and not self.proof.broken_by(recipe):
            self.log.record(recipe, Result("skipped", limit=self.limit_for(recipe)))

    def limit_for(self, recipe: Recipe) -> LimitFlag:
        """The flag to raise so that a case is run."""
        work = self.oracle.workload(recipe)
        if work.memory > self.settings.memory:
            return "--memory"
        return "--timeout" if work.seconds > self.settings.timeout / 2 or self._may_time_out(recipe) else "--time"

    def _may_time_out(self, recipe: Recipe) -> bool:
        """Whether the runs so far suggest it. The estimate of work is blind where the values decide a size."""
        return not self.proof.broken_by(recipe) and self.oracle.costs.exceeds(recipe, self.settings.timeout)


class _DecidingCases(_Phase):
    """The cases on which the verdict rests. Each that is needed and cannot be run is a gap."""

    def __init__(self, search: Search, budget: Budget) -> None:
        super().__init__(search, budget)
        self.gaps: list[Gap] = []

    def run(self, saved: list[Recipe]) -> None:
        """In order: what should fail, ordinary inputs, the ends of ranges, saved cases, and the graph's hints."""
        for recipe in self.by_cost(deciding.counter_examples(self.proof, self.bases)):
            is_ordinary = not (self.space.unusual_input(recipe) or self._has_unusual_sizes(recipe))
            is_needed = counts("failure" if is_ordinary else "warning", self.settings.strict)
            self._run(recipe, with_costly_checks=False, is_needed=is_needed)
        self._run_ordinary_inputs()
        self._run_ends()
        with contextlib.suppress(OutOfTime):
            for recipe in (*saved, *self.search.refused):
                self.search.attempt(recipe, self.budget, with_costly_checks=True)
            self._run_reference_sizes()
            leads = self.by_cost(deciding.leads(self.proof, self.bases, self.oracle.variant.outputs))
            self.try_cases(_Case(recipe, self.affords_costly_checks(recipe)) for recipe in leads)
            self.try_cases(self._value_edges())
            _LongPasts(self.search, self.budget).run_shortest()

    def _has_unusual_sizes(self, recipe: Recipe) -> bool:
        """Whether a fault at these sizes would be only a warning."""
        return is_huge(self.oracle, recipe) or bool(self.space.outside_declared(recipe))

    def _run(self, recipe: Recipe, with_costly_checks: bool, is_needed: bool, also: Collection[str] = ()) -> None:
        """Run a case however long it takes. If the verdict needs it and a limit stops it, that is a gap."""
        is_too_large = self.has_default_budget and feed_bytes(self.space, recipe) > _MOST_OPTIONAL_BYTES
        if is_too_large and not is_needed:
            if recipe not in self.log.results:
                self.log.record(recipe, Result("skipped", limit=self.limit_for(recipe)))
            return
        try:
            limit = self.search.attempt(recipe, self.budget, with_costly_checks, also).limit
        except OutOfTime:
            limit = "--time" if self.budget.left <= 0 else "--max-cases"
        if limit and is_needed:
            self.gaps.append(Gap(recipe, limit, bool(self.proof.broken_by(recipe))))

    def _run_ordinary_inputs(self) -> None:
        """Every check sees the user's samples, and one small batch in each branch."""
        batches = [batched(self.proof, base, _TELLING_BATCH) for base in self.bases]
        is_heavy = self.seconds(batches[0]) > DEFAULT_CASE_SECONDS
        self._run(self.bases[0], with_costly_checks=is_heavy, is_needed=True)
        # With too few cases the verdict is the same on any machine. With too little time it would not be.
        for recipe in dict.fromkeys([*self.space.sample_recipes, *(self.bases if is_heavy else batches)]):
            self._run(recipe, with_costly_checks=True, is_needed=self.budget.most_cases > self.log.cases)
        if is_heavy:  # one row was enough for all the checks but mixing
            for base in self.bases:
                is_needed = self.budget.most_cases > self.log.cases
                self._run(batched(self.proof, base), False, is_needed, also=["batch_mixing"])

    def _run_ends(self) -> None:
        """The ends of the user's ranges and of the declared ones, and both sides of each limit of the graph."""
        proof = self.proof
        required = [*deciding.stated_ends(proof, self.bases), *deciding.edges(proof, self.bases)]
        # The user never asked for a declared end, so one that is too large is named, and leaves no gap.
        ends = self.by_cost([*required, *deciding.declared_ends(proof, self.bases)])
        cases = (_Case(recipe, self.affords_costly_checks(recipe, _LIGHT_SHARE)) for recipe in ends)
        for case in self.preparing(cases):
            recipe = case.recipe
            is_settled = proof.broken_by(recipe) or proof.covers_target or self.space.empty_dims(recipe)
            is_needed = recipe in required and not (is_settled or self._has_unusual_sizes(recipe))
            has_failed = self.log.failures and not self.settings.known
            is_quick = self.is_affordable(recipe, 1 / _WORTH_OF_AN_END) and not self._may_time_out(recipe)
            if (is_needed and not has_failed) or is_quick:
                self._run(recipe, case.with_costly_checks, is_needed)
            elif recipe not in self.log.results:
                self.record_skipped(recipe)
                if is_needed:  # the failure may not show again, and then this case is missing
                    self.gaps.append(Gap(recipe, self.limit_for(recipe), False))

    def _run_reference_sizes(self) -> None:
        """Run the sizes that the compared model takes, among them one that this model has lost."""
        reference = self.oracle.checks.criteria.reference
        if reference is None:
            return
        recipes = reference_recipes(self.oracle.variant, reference, self.space, self.bases[0])
        for recipe in self.by_cost([*recipes, *lost_inputs(self.oracle)]):
            self.try_cases([_Case(recipe)])
            if self.proof.broken_by(recipe) and (inside := self.proof.nearest(recipe)):
                self.try_cases([_Case(inside)])

    def _value_edges(self) -> Iterator[_Case]:
        """Where the graph changes its ways without raising, only the checks of values can tell whether it should."""
        for recipe, kinds in value_edges.at_edges(self.oracle):
            if self.affords_costly_checks(recipe):
                yield _Case(recipe, with_costly_checks=True)
            elif self.affords_costly_checks(recipe, _WORTH_OF_AN_END * _COSTLY_RUNS / 2):
                yield _Case(recipe, worth=_WORTH_OF_AN_END, also=kinds)
            else:
                self.record_skipped(recipe)


class _LongPasts(_Phase):
    """One step of a decoder after a past of real tokens. Raises OutOfTime."""

    def run_shortest(self) -> None:
        """A fault is located much faster here than after a long past."""
        self._run(self._affordable()[:1])

    def run_longest(self) -> None:
        self._run(self._affordable()[-1:])

    def _affordable(self) -> list[Recipe]:
        """Return the long pasts that there is time for, the shortest first."""
        allowed = max(_LONG_PAST_SECONDS, (self.settings.time or 0) * _LONG_PAST_SHARE)
        recipes = self.by_cost(value_edges.long_pasts(self.oracle))
        return [recipe for recipe in recipes if self.seconds(self.as_checked(recipe)) <= allowed]

    def _run(self, recipes: list[Recipe]) -> None:
        """Check the steps on the first of these recipes, unless that check has found a failure already."""
        has_failed = any(kind == "step_mismatch" for kind, _ in self.log.failures)
        if recipes and not has_failed:
            self.search.attempt(recipes[0], self.budget, also=["step_mismatch"])


class _Boundaries(_Phase):
    """Small and customary sizes, and each value pattern. Raises OutOfTime."""

    def run(self) -> None:
        """Run the essential cases, one long input along each dim, and as many of the rest as the budget allows."""
        proof, bases = self.proof, self.bases
        first = self.by_cost(map(self._lightened, essentials(proof, bases)))
        rest = self.by_cost(recipe for recipe in boundaries(proof, bases) if recipe not in self.log.results)
        if self.has_default_budget:
            rest = self._as_many_as_fit(rest, _DEFAULT_BOUNDARIES * self._scale, self.seconds)
        checked = self._for_costly_checks([*first, *rest])

        cases = []
        for recipe in first:
            has_plain_values = any(recipe.patterns == base.patterns for base in bases)
            cases.append(_Case(recipe, recipe in checked, worth=_WORTH_OF_AN_END if has_plain_values else 1))
        for line in long_lines(proof, bases[0]):
            # Even a large model gets the checks of values on more than a few tokens or pixels.
            affordable = [recipe for recipe in line if self.affords_costly_checks(recipe)]
            affordable = affordable or [each for each in line[:1] if self.affords_costly_checks(each, _WORTH_OF_AN_END)]
            cases += [_Case(recipe, with_costly_checks=True) for recipe in affordable[-1:]]
        if usual := usual_input(proof, bases[0]):
            cases.append(_Case(usual, self.affords_costly_checks(usual, _WORTH_OF_AN_END), worth=_WORTH_OF_AN_END))
        cases += [_Case(recipe, recipe in checked) for recipe in rest]
        self.try_cases(cases)
        for recipe in first:
            if not self.log.is_deadly(recipe):
                self.record_skipped(recipe)

    @property
    def _scale(self) -> float:
        """How many times the default amount of work the boundaries may take."""
        if not self.has_default_budget:
            return self.settings.time or DEFAULT_SECONDS
        return 1 if self.proof.covers_target else _UNPROVED_SHARE

    def _for_costly_checks(self, recipes: list[Recipe]) -> set[Recipe]:
        """Return the recipes that also get the costly checks: the light ones that should run, as many as fit.

        Those that differ from a base in the fewest ways come first, and other values count as two other sizes. So the
        checks see a spread of sizes before they see every variation of the smallest.
        """

        def distance_from_a_base(recipe: Recipe) -> int:
            return min(len(recipe.sizes_unlike(base)) + 2 * len(recipe.patterns_unlike(base)) for base in self.bases)

        should_run = [recipe for recipe in dict.fromkeys(recipes) if not self.proof.broken_by(recipe)]
        light = [recipe for recipe in should_run if self.affords_costly_checks(recipe, _LIGHT_SHARE)]
        light.sort(key=distance_from_a_base)
        seconds = _DEFAULT_COSTLY_CHECKS * self._scale / _COSTLY_RUNS
        return set(self._as_many_as_fit(light, seconds, lambda recipe: self.seconds(self.as_checked(recipe))))

    def _as_many_as_fit(self, recipes: list[Recipe], seconds: float, cost: Callable[[Recipe], float]) -> list[Recipe]:
        """Return the first recipes whose costs add up to no more than these seconds."""
        totals = itertools.accumulate(map(cost, recipes))
        return [recipe for recipe, total in zip(recipes, totals, strict=True) if total <= seconds]

    def _lightened(self, recipe: Recipe) -> Recipe:
        """A case that is too large, with every dim that it is not about as small as it can be."""
        base = self.oracle.base_for(recipe)
        if base is None or self.is_affordable(recipe) or self.proof.broken_by(recipe):
            return recipe
        moved = recipe.sizes_unlike(base)
        return self.proof.nearest(recipe.resized(self.space.least | moved), keep=moved) or recipe


class _RandomCases(_Phase):
    """Random recipes, until the budget is spent. Some of them get the costly checks. Raises OutOfTime."""

    def run(self) -> None:
        self.try_cases(self._cases())

    def _cases(self) -> Iterator[_Case]:
        """Yield random cases until the default work is done, the budget is spent, or no new one comes any more."""
        recipes, work_left = random_recipes(self.search), math.inf
        if self.has_default_budget:
            recipes, work_left = itertools.islice(recipes, DEFAULT_RANDOM_CASES), _DEFAULT_RANDOM
        repeats = 0
        for number, recipe in enumerate(recipes, 1):
            cases = self.log.cases
            self.budget.check(cases)
            with_costly_checks = number % _COSTLY_EVERY == 0
            work = _COSTLY_RUNS * self.seconds(self.as_checked(recipe)) if with_costly_checks else self.seconds(recipe)
            if work <= work_left:
                work_left -= work
                yield _Case(recipe, with_costly_checks and self.is_affordable(self.as_checked(recipe)))
            # An earlier case has had its turn meanwhile. If the count stands still, that one was not new.
            repeats = repeats + 1 if self.log.cases == cases else 0
            if repeats > _MOST_REPEATS:
                break
