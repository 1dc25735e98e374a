"""Drives a worker where there is no atheris. Like libFuzzer, it favours the recipes whose features are rare."""

from collections import Counter
from collections.abc import Callable
from typing import NoReturn

from shapefuzz.guided.feedback import Feature
from shapefuzz.guided.rounds import Entry
from shapefuzz.guided.worker import FuzzWorker

NAME = "builtin"
_CONTENDERS = 3


def drive(worker: FuzzWorker, end: Callable[[BaseException], NoReturn]) -> NoReturn:
    corpus: list[Entry] = []
    hits: Counter[Feature] = Counter()

    def commonness(entry: Entry) -> int:
        return min(hits[feature] for feature in entry.features)

    try:
        while True:
            parent = min(worker.chance.choices(corpus, k=_CONTENDERS), key=commonness).recipe if corpus else None
            recipe, features = worker.step(parent)
            if new := frozenset(feature for feature in features if feature not in hits):
                corpus.append(Entry(recipe, new))
            hits.update(features)
    except Exception as error:
        end(error)
