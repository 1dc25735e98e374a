"""The order of a bounded search. Estimated work chooses its cases, and the clock only ends it."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.checks import batch_mixing
from shapefuzz.core.budget import Budget
from shapefuzz.core.stopping import OutOfTime
from shapefuzz.search import deciding
from shapefuzz.search.boundaries import batched, boundaries, essentials, long_lines
from shapefuzz.search.random_cases import random_recipes
from shapefuzz.search.reference_sizes import reference_recipes
from shapefuzz.search.runlog import Result, Skip
from shapefuzz.search.searching import Search

DEFAULT_SECONDS = 30.0
DEFAULT_RANDOM_CASES = 100
# With no flags: the estimated seconds of the largest case that need not be run, and of each phase's cases together.
_DEFAULT_CASE, _DEFAULT_BOUNDARIES, _DEFAULT_COSTLY_CHECKS, _DEFAULT_RANDOM = 0.5, 0.35, 0.5, 0.25
# The end of a range, an edge and a batch of 32 may cost this many times as much as other cases.
_WORTH_OF_AN_END = 4
# Under --time, one case may take this share of it.
_CASE_SHARE = 0.25
# The costly checks run the model about this many times.
_THOROUGH_RUNS = 6
_THOROUGH_EVERY = 4
# With two rows, a fault that spares the first pair would not show.
_TELLING_BATCH = 3
# Ends a search whose space is so small that it has been run whole.
_MOST_REPEATS = 2000
Announce = Callable[[str], None]


class Gap(NamedTuple):
    """A case that the verdict needs, and that was neither run nor proved."""

    recipe: Recipe
    limit: Skip
    is_predicted_to_fail: bool


def map_model(search: Search, first: Iterable[Recipe], whole: Budget, part: Budget, announce: Announce) -> Gap | None:
    """All that no seed changes. The deciding cases may take the whole budget, and the boundaries a part of it."""
    announce("deciding cases")
    gap = _decide(search, list(first), whole)
    announce("boundaries")
    with contextlib.suppress(OutOfTime):
        _run_boundaries(search, part)
        search.log.is_complete = True
    search.excuse_misdeclared_outputs()
    return gap


def _is_default(search: Search) -> bool:
    return not (search.settings.time or search.settings.max_cases)


def is_affordable(search: Search, recipe: Recipe, runs: float = 1) -> bool:
    """A case is never too large while it costs little more than the smallest."""
    settings = search.settings
    most = min(settings.timeout / 2, max(_DEFAULT_CASE, (settings.time or 0) * _CASE_SHARE) / runs)
    smallest = min(search.workload(base).seconds for base in search.log.bases) if search.log.bases else 0
    return search.workload(recipe).seconds <= max(most, 2 * smallest / max(1, runs))


def _by_cost(search: Search, recipes: Iterable[Recipe]) -> list[Recipe]:
    return sorted(dict.fromkeys(recipes), key=lambda recipe: search.workload(recipe).seconds)


def _decide(search: Search, saved: list[Recipe], budget: Budget) -> Gap | None:
    proof, space, bases = search.proof, search.space, search.log.bases
    gaps: list[Gap] = []

    def run(recipe: Recipe, thorough: bool, is_needed: bool, only: str | None = None) -> None:
        try:
            limit = search.attempt(recipe, budget, thorough, only).limit
        except OutOfTime:
            limit = "--time" if budget.left <= 0 else "--max-cases"
        if limit and is_needed:
            gaps.append(Gap(recipe, limit, bool(proof.broken_by(recipe))))

    for recipe in _by_cost(search, deciding.counter_examples(proof, bases)):
        run(recipe, False, not space.oddity(recipe) or search.settings.strict)
    batches = [batched(proof, base, _TELLING_BATCH) for base in bases]
    is_heavy = search.workload(batches[0]).seconds > _DEFAULT_CASE
    run(bases[0], is_heavy, True)
    # With too few cases the verdict is the same on any machine. With too little time it would not be.
    for recipe in dict.fromkeys([*space.sample_recipes, *(bases if is_heavy else batches)]):
        run(recipe, True, budget.most_cases > search.log.cases)
    for base in bases if is_heavy else ():  # one row is enough for all the checks but this
        run(batched(proof, base), False, budget.most_cases > search.log.cases, batch_mixing.CHECK.kind)
    ends = _by_cost(search, [*deciding.stated_ends(proof, bases), *deciding.edges(proof, bases)])
    for recipe in ends:
        is_needed = not (proof.broken_by(recipe) or proof.covers_target or space.empty_dims(recipe))
        has_failed = search.log.failures and not search.settings.known
        if (is_needed and not has_failed) or is_affordable(search, recipe, 1 / _WORTH_OF_AN_END):
            run(recipe, is_affordable(search, recipe, 4 * _THOROUGH_RUNS), is_needed)
        elif recipe not in search.log.results:
            _skip(search, recipe)
            gaps += [Gap(recipe, _what_stops(search, recipe), False)] * is_needed  # the failure may not show again
    with contextlib.suppress(OutOfTime):
        for recipe in (*saved, *search.log.refused):
            search.attempt(recipe, budget, thorough=True)
        for recipe in _by_cost(search, reference_recipes(search.variant, space, bases[0])):
            inside = proof.nearest(recipe) if proof.broken_by(recipe) else None
            for each in filter(None, (recipe, inside)):
                _try(search, each, budget, False)
        for recipe in _by_cost(search, deciding.leads(proof, bases, search.variant.outputs)):
            _try(search, recipe, budget, is_affordable(search, recipe, _THOROUGH_RUNS))
    return gaps[0] if gaps else None


def _skip(search: Search, recipe: Recipe) -> None:
    """For a case that a reader may take to have been run."""
    if recipe not in search.log.results and not search.proof.broken_by(recipe):
        search.log.record(recipe, Result("skipped", limit=_what_stops(search, recipe)))


def _what_stops(search: Search, recipe: Recipe) -> Skip:
    work, settings = search.workload(recipe), search.settings
    return (
        "--memory"
        if work.memory > settings.memory
        else "--timeout"
        if work.seconds > settings.timeout / 2
        else "--time"
    )


def _try(search: Search, recipe: Recipe, budget: Budget, thorough: bool, worth: float = 1) -> None:
    is_safe = not search.log.is_deadly(recipe) and not search.costs.is_too_slow(recipe, budget.left)
    if is_safe and is_affordable(search, recipe, 1 / worth):
        search.attempt(recipe, budget, thorough)


def _within(search: Search, recipes: list[Recipe], seconds: float) -> list[Recipe]:
    """As many as this much estimated work allows."""
    totals = itertools.accumulate(search.workload(recipe).seconds for recipe in recipes)
    return [recipe for recipe, total in zip(recipes, totals, strict=True) if total <= seconds]


def _lightened(search: Search, recipe: Recipe) -> Recipe:
    """If it is too large, with every dim that it is not about as small as it can be."""
    base, space = search.log.base_for(recipe), search.space
    if base is None or is_affordable(search, recipe) or search.proof.broken_by(recipe):
        return recipe
    moved = recipe.sizes_unlike(base)
    return search.proof.nearest(recipe.resized(space.least | moved), keep=moved) or recipe


def _run_boundaries(search: Search, budget: Budget) -> None:
    proof, bases = search.proof, search.log.bases
    first = _by_cost(search, (_lightened(search, recipe) for recipe in essentials(proof, bases)))
    sized = {recipe for recipe in first if any(recipe.patterns == base.patterns for base in bases)}
    rest = _by_cost(search, (recipe for recipe in boundaries(proof, bases) if recipe not in search.log.results))
    # Where the graph is not proved, a large size may fail for a reason that only running shows.
    scale = (1 if proof.covers_target else 3) if _is_default(search) else search.settings.time or DEFAULT_SECONDS
    rest = _within(search, rest, _DEFAULT_BOUNDARIES * scale) if _is_default(search) else rest
    # The costly checks see a spread of sizes before they see every variation of the smallest.
    inside = [recipe for recipe in dict.fromkeys([*first, *rest]) if not proof.broken_by(recipe)]
    inside.sort(key=lambda r: min(len(r.sizes_unlike(base)) + 2 * len(r.patterns_unlike(base)) for base in bases))
    light = [recipe for recipe in inside if is_affordable(search, recipe, 4 * _THOROUGH_RUNS)]
    thorough = set(_within(search, light, _DEFAULT_COSTLY_CHECKS * scale / _THOROUGH_RUNS))
    for recipe in first:
        _try(search, recipe, budget, recipe in thorough, _WORTH_OF_AN_END if recipe in sized else 1)
    for line in long_lines(proof, bases[0]):
        for recipe in [recipe for recipe in line if is_affordable(search, recipe, _THOROUGH_RUNS)][-1:]:
            _try(search, recipe, budget, True)
    for recipe in rest:
        _try(search, recipe, budget, recipe in thorough)
    for recipe in first:
        if not search.log.is_deadly(recipe):
            _skip(search, recipe)


def search_randomly(search: Search, budget: Budget, announce: Announce) -> None:
    is_default = _is_default(search)
    work_left = _DEFAULT_RANDOM if is_default else math.inf
    recipes = itertools.islice(random_recipes(search), DEFAULT_RANDOM_CASES if is_default else None)
    with contextlib.suppress(OutOfTime):
        budget.check(search.log.cases)
        announce("random")
        repeats = 0
        for index, recipe in enumerate(recipes):
            cases, thorough = search.log.cases, index % _THOROUGH_EVERY == _THOROUGH_EVERY - 1
            work = search.workload(recipe).seconds * (_THOROUGH_RUNS if thorough else 1)
            budget.check(cases)
            if work <= work_left:
                work_left -= work
                _try(search, recipe, budget, thorough)
            repeats = repeats + 1 if search.log.cases == cases else 0
            if repeats > _MOST_REPEATS:
                break
