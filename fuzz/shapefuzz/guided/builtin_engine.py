"""Drives a worker where there is no atheris. Like libFuzzer, it favours the recipes whose features are rare."""

from collections import Counter
from collections.abc import Callable
from typing import NoReturn

from shapefuzz.guided.feedback import Feature
from shapefuzz.guided.rounds import Entry
from shapefuzz.guided.worker import FuzzWorker

NAME = "builtin"
# A parent is the rarest of so many entries that are drawn at random.
_CONTENDERS = 3


def drive(worker: FuzzWorker, end: Callable[[BaseException], NoReturn]) -> NoReturn:
    """Fuzz until an exception ends the run, and give that to `end`."""
    corpus: list[Entry] = []
    hits: Counter[Feature] = Counter()

    def commonness(entry: Entry) -> int:
        return min(hits[feature] for feature in entry.features)

    try:
        while True:
            parent = None
            if corpus:
                contenders = worker.chance.choices(corpus, k=_CONTENDERS)
                parent = min(contenders, key=commonness).recipe
            recipe, features = worker.step(parent)
            new = frozenset(feature for feature in features if feature not in hits)
            if new:
                corpus.append(Entry(recipe, new))
            hits.update(features)
    except Exception as error:
        end(error)
