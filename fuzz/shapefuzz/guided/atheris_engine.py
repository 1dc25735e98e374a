"""Drives a worker with libFuzzer. This is the only module that imports atheris.

libFuzzer sees coverage only in instrumented Python, so each feature is given an instrumented function of its own.
"""

import functools
import json
import os
import tempfile
from collections.abc import Callable
from typing import Any, NoReturn

import atheris

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.guided.feedback import Feature
from shapefuzz.guided.rarity import CONTENDERS, Rarity
from shapefuzz.guided.worker import FuzzWorker

NAME = "atheris"
# The functions are made as they are needed, since thousands take a noticeable time. libFuzzer registers each batch
# as a module, and has room for only 4,096 of those. Beyond the most functions, features share them.
_COUNTERS_AT_ONCE = 128
_MOST_COUNTERS = 2**15
# libFuzzer starts with this input, and takes no empty one from a mutator.
_NO_RECIPE = b"\n"
_FLAGS = {
    "max_len": 2**20,
    "len_control": 0,
    # Each mutant comes straight from a recipe of the corpus, and a shorter text is no simpler recipe.
    "mutate_depth": 1,
    "cross_over": 0,
    "reduce_inputs": 0,
    # The worker's supervisor keeps the limits, and a worker may wait for long between rounds.
    "timeout": 2**30,  # atheris takes 0 for no time at all
    "rss_limit_mb": 0,
    "report_slow_units": 2**30,
    "handle_int": 0,
    "handle_term": 0,
    "detect_leaks": 0,
    "verbosity": 0,
}


class _Counters:
    """An empty function for each feature, whose call libFuzzer sees as a piece of coverage."""

    def __init__(self) -> None:
        self._made: list[Callable[[], None]] = []
        self._assigned: dict[Feature, Callable[[], None]] = {}

    def of(self, feature: Feature) -> Callable[[], None]:
        """Return a feature's function. libFuzzer learns of a new one only when it begins its next test."""
        if feature not in self._assigned:
            place = len(self._assigned) % _MOST_COUNTERS
            if place == len(self._made):
                self._made += _instrumented_functions(_COUNTERS_AT_ONCE)
            self._assigned[feature] = self._made[place]
        return self._assigned[feature]


def _instrumented_functions(count: int) -> list[Callable[[], None]]:
    """Each is compiled from a line of its own, since closures would share their code, and so their counter."""
    made: dict[str, Any] = {}
    exec("".join(f"def feature_{index}(): pass\n" for index in range(count)), made)
    return [atheris.instrument_func(made[f"feature_{index}"]) for index in range(count)]


@functools.cache
def _recipe_of(data: bytes) -> Recipe:
    """libFuzzer offers only the texts of its corpus, so the cache stays as small as that."""
    return Recipe.from_json(json.loads(data))


class _Callbacks:
    """libFuzzer calls `mutate` with a recipe of its corpus, and then `cover` with the result.

    The case is run in the first. The second only shows libFuzzer its features, by which it decides whether to keep it.
    """

    def __init__(self, worker: FuzzWorker, end: Callable[[BaseException], NoReturn]) -> None:
        self._worker = worker
        self._end = end
        self._rarity = Rarity()
        self._contenders: list[Recipe] = []
        self._counters = _Counters()
        # libFuzzer gives up on a start without any coverage.
        self._always = self._counters.of(("start", "", 0))
        self._to_show: list[Callable[[], None]] = []

    def mutate(self, data: bytes, most_bytes: int, seed: int) -> bytes:
        """Maybe run a case, and return its recipe as libFuzzer's mutant.

        It is _NO_RECIPE if there is no feature to show.
        """
        self._to_show = []
        try:
            text = self._offer(data)
        except Exception as error:
            self._end(error)
        return text if self._to_show and len(text) <= most_bytes else _NO_RECIPE

    def _offer(self, data: bytes) -> bytes:
        """Take a recipe as a contender. Once there are enough, run a mutant of the rarest, and return its text.

        libFuzzer rates a recipe by what its mutants show. But the worker often runs something else, such as a recipe
        of the frontier, so those ratings do not tell which recipes are rare.
        """
        parent = None
        if data.strip():
            self._contenders.append(_recipe_of(data))
            if len(self._contenders) < CONTENDERS:
                return _NO_RECIPE
            parent = self._rarity.rarest(self._contenders)
            self._contenders.clear()
        recipe, features = self._worker.step(parent)
        self._rarity.note(recipe, features)
        self._to_show = [self._counters.of(feature) for feature in features]
        return json.dumps(recipe.to_json()).encode()

    def cover(self, data: bytes) -> None:
        """Call the counter of each feature of the case that `mutate` has just run."""
        self._always()
        for counter in self._to_show:
            counter()


def drive(worker: FuzzWorker, end: Callable[[BaseException], NoReturn]) -> NoReturn:
    """Fuzz until an exception ends the run. None can pass through libFuzzer, so `end` gets it, and ends the process."""
    callbacks = _Callbacks(worker, end)
    flags = {**_FLAGS, "seed": worker.chance.randrange(1, 2**31), "artifact_prefix": tempfile.gettempdir() + os.sep}
    arguments = [f"-{name}={value}" for name, value in flags.items()]
    atheris.Setup(["shapefuzz", *arguments], callbacks.cover, custom_mutator=callbacks.mutate)
    atheris.Fuzz()
    end(RuntimeError("libFuzzer stopped"))
