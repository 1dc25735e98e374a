"""The order of a bounded search, and the share of its budget that each phase gets."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.checks.output_shape import Misdeclared
from shapefuzz.core.budget import Budget
from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import OutOfTime
from shapefuzz.search.boundaries import boundaries
from shapefuzz.search.random_cases import random_recipes
from shapefuzz.search.searching import Search
from shapefuzz.search.sweeps import sweep

# With no flags the search ends after so many random cases, or at the latest after so many seconds.
DEFAULT_RANDOM_CASES = 200
DEFAULT_SECONDS = 26.0
# Boundaries give way to the envelope after this share of the time, and get what the envelope leaves.
_BOUNDARIES_SHARE = 0.65
_RANDOM_SHARE_BY_DEFAULT = 0.4
# The costly checks see every so-manieth random case, and the boundaries up to so many times the base's size.
_THOROUGH_EVERY = 4
_THOROUGH_GROWTH = 16
# They also see any boundary that is light work: its elements times the model's nodes and pages of weights.
_LIGHT_WORK = 2_000_000
_BYTES_PER_STEP = 4096
# Ends a search whose space is so small that it has been run whole.
_MOST_REPEATS = 2000


def map_model(search: Search, first: Iterable[Recipe], budget: Budget, announce: Callable[[str], None]) -> int:
    """The part of a search that no seed changes. Returns how many boundaries were not reached."""
    space = search.space
    working = search.variant.working
    work_per_element = len(working.graph.nodes) + working.weight_bytes // _BYTES_PER_STEP
    small = max(_THOROUGH_GROWTH * max(1, space.elements(search.log.bases[0])), _LIGHT_WORK // max(1, work_per_element))
    pending = deque((recipe, True) for recipe in (*first, *search.log.leads))
    pending += [(recipe, space.elements(recipe) <= small) for recipe in boundaries(space, search.log.bases)]

    def run_boundaries(budget: Budget) -> None:
        announce("boundaries")
        while pending:
            search.attempt(pending[0][0], budget, pending[0][1])
            pending.popleft()

    with contextlib.suppress(OutOfTime):
        run_boundaries(budget.within(budget.left * _BOUNDARIES_SHARE))
    with contextlib.suppress(OutOfTime):
        _try_the_returned_sizes(search, budget)
    search.excuse_misdeclared_outputs()
    with contextlib.suppress(OutOfTime):
        announce("envelope")
        sweep(search, budget)
        run_boundaries(budget)
    return len(pending)


def _try_the_returned_sizes(search: Search, budget: Budget) -> None:
    """An output with a traced size baked in keeps its declared shape at just that size."""
    space = search.space
    for recipe in search.log.bases:
        for _ in space.dims:
            seen = [s for s in search.attempt(recipe, budget, thorough=True).symptoms if isinstance(s, Misdeclared)]
            sizes = {space.formula(s.dim): s.shape[s.axis or 0] for s in seen if isinstance(s.dim, str)}
            if not (free := {name: size for name in space.dims if (size := sizes.get(name))}):
                break
            recipe = recipe.resized(free)
        search.attempt(recipe, budget, thorough=True)


def search_randomly(search: Search, settings: Settings, budget: Budget, announce: Callable[[str], None]) -> None:
    recipes: Iterable[Recipe] = random_recipes(search, settings.seed)
    share = 0.95
    if not (settings.time or settings.max_cases):
        recipes, share = itertools.islice(recipes, DEFAULT_RANDOM_CASES), _RANDOM_SHARE_BY_DEFAULT
    known = len(search.log.suspects)
    part = budget.within(budget.left * share)
    with contextlib.suppress(OutOfTime):
        announce("random")
        repeats = 0
        for index, recipe in enumerate(recipes if budget.left > 0 else ()):
            cases = search.log.cases
            if not search.log.is_deadly(recipe):
                search.attempt(recipe, part, index % _THOROUGH_EVERY == 0)
            repeats = repeats + 1 if search.log.cases == cases else 0
            if repeats > _MOST_REPEATS:
                break
    with contextlib.suppress(OutOfTime):
        if len(search.log.suspects) > known:
            sweep(search, budget)
