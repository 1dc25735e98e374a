"""Drives a worker where there is no atheris. It draws evenly from its corpus, and favours rare features."""

from collections.abc import Callable
from typing import NoReturn

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.guided.rarity import CONTENDERS, Rarity
from shapefuzz.guided.worker import FuzzWorker

NAME = "builtin"


def drive(worker: FuzzWorker, end: Callable[[BaseException], NoReturn]) -> NoReturn:
    """Fuzz until an exception ends the run, and give that to `end`."""
    corpus: list[Recipe] = []
    rarity = Rarity()
    try:
        while True:
            parent = rarity.rarest(worker.chance.choices(corpus, k=CONTENDERS)) if corpus else None
            recipe, features = worker.step(parent)
            is_new = rarity.note(recipe, features)
            if is_new:
                corpus.append(recipe)
    except Exception as error:
        end(error)
