"""Drives a worker with libFuzzer. This is the only module that imports atheris.

libFuzzer sees coverage only in instrumented Python, so each feature is given an instrumented function of its own.
"""

import json
import os
import tempfile
from collections.abc import Callable, Collection
from typing import Any, NoReturn

import atheris

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.guided.feedback import Feature
from shapefuzz.guided.worker import FuzzWorker

NAME = "atheris"
# They must all exist before libFuzzer starts. Beyond so many features, some share a function.
_COUNTERS = 2048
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


def _counters() -> list[Callable[[], None]]:
    """Empty functions, each of which libFuzzer sees as a piece of coverage."""
    made: dict[str, Any] = {}
    exec("".join(f"def feature_{index}(): pass\n" for index in range(_COUNTERS)), made)
    return [atheris.instrument_func(made[f"feature_{index}"]) for index in range(_COUNTERS)]


def drive(worker: FuzzWorker, end: Callable[[BaseException], NoReturn]) -> NoReturn:
    """Fuzz until an exception ends the run. None can pass through libFuzzer, so `end` gets it, and ends the process.

    libFuzzer calls `mutate` and then `cover` for each case. The case is run in the first, and the second only shows
    libFuzzer its features, by which it decides whether to keep the recipe.
    """
    counters = _counters()
    assigned: dict[Feature, Callable[[], None]] = {}
    shown: Collection[Feature] = ()

    def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
        nonlocal shown
        try:
            # libFuzzer starts with a line break of its own making.
            parent = Recipe.from_json(json.loads(data)) if data.strip() else None
            recipe, shown = worker.step(parent)
            text = json.dumps(recipe.to_json()).encode()
        except Exception as error:
            end(error)
        return text if shown and len(text) <= most_bytes else b"\n"

    def cover(data: bytes) -> None:
        counters[0]()  # libFuzzer gives up on a start without any coverage
        for feature in shown:
            if feature not in assigned:
                assigned[feature] = counters[1 + len(assigned) % (_COUNTERS - 1)]
            assigned[feature]()

    flags = {**_FLAGS, "seed": worker.chance.randrange(1, 2**31), "artifact_prefix": tempfile.gettempdir() + os.sep}
    atheris.Setup(["shapefuzz", *(f"-{name}={value}" for name, value in flags.items())], cover, custom_mutator=mutate)
    atheris.Fuzz()
    end(RuntimeError("libFuzzer stopped"))
