"""The order of a bounded search, and the share of its budget that each phase gets."""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import OutOfTime
from shapefuzz.search.boundaries import boundaries
from shapefuzz.search.explorer import Explorer
from shapefuzz.search.random_cases import random_recipes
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


def search_seconds(settings: Settings) -> float:
    return settings.time or (math.inf if settings.max_cases else DEFAULT_SECONDS)


@contextlib.contextmanager
def _until(explorer: Explorer, seconds: float) -> Iterator[None]:
    explorer.budget.seconds = seconds
    with contextlib.suppress(OutOfTime):
        yield


def map_model(explorer: Explorer, first: Iterable[Recipe], seconds: float, announce: Callable[[str], None]) -> int:
    """The part of a search that no seed changes. Returns how many boundaries were not reached."""
    space = explorer.space
    working = explorer.variant.lab.working
    work_per_element = len(working.graph.nodes) + working.weight_bytes // _BYTES_PER_STEP
    small = max(_THOROUGH_GROWTH * max(1, space.elements(explorer.bases[0])), _LIGHT_WORK // max(1, work_per_element))
    pending = deque((recipe, True) for recipe in first)
    pending += [(recipe, space.elements(recipe) <= small) for recipe in boundaries(space, explorer.bases)]

    def run_boundaries() -> None:
        announce("boundaries")
        while pending:
            explorer.attempt(*pending[0])
            pending.popleft()

    with _until(explorer, max(seconds * _BOUNDARIES_SHARE, explorer.budget.elapsed + seconds / 4)):
        run_boundaries()
    with _until(explorer, seconds):
        _try_the_returned_sizes(explorer)
    explorer.excuse_misdeclared_outputs()
    with _until(explorer, seconds):
        announce("envelope")
        sweep(explorer)
        run_boundaries()
    return len(pending)


def _try_the_returned_sizes(explorer: Explorer) -> None:
    """An output with a traced size baked in keeps its declared shape at just that size."""
    space = explorer.space
    for recipe in explorer.bases:
        for _ in space.dims:
            seen = [symptom.detail for symptom in explorer.attempt(recipe, thorough=True).symptoms]
            sizes = {space.formula(d["dim"]): d["size"] for d in seen if "size" in d and isinstance(d["dim"], str)}
            if not (free := {name: size for name in space.dims if (size := sizes.get(name))}):
                break
            recipe = recipe.resized(free)
        explorer.attempt(recipe, thorough=True)


def search_randomly(explorer: Explorer, seconds: float, announce: Callable[[str], None]) -> None:
    settings = explorer.variant.lab.settings
    recipes: Iterable[Recipe] = random_recipes(explorer, settings.seed)
    share = 0.95
    if not (settings.time or settings.max_cases):
        recipes, share = itertools.islice(recipes, DEFAULT_RANDOM_CASES), _RANDOM_SHARE_BY_DEFAULT
    known = len(explorer.suspects)
    with _until(explorer, min(seconds * 0.95, explorer.budget.elapsed + seconds * share)):
        announce("random")
        repeats = 0
        for index, recipe in enumerate(recipes if explorer.budget.left > 0 else ()):
            cases = explorer.budget.cases
            if not explorer.is_deadly(recipe):
                explorer.attempt(recipe, index % _THOROUGH_EVERY == 0)
            repeats = repeats + 1 if explorer.budget.cases == cases else 0
            if repeats > _MOST_REPEATS:
                break
    with _until(explorer, seconds):
        if len(explorer.suspects) > known:
            sweep(explorer)
