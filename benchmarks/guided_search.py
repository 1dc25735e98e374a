"""Guided against unguided search, at equal time: how often and how soon each finds a model's one failure.

    python benchmarks/guided_search.py [--time 20] [--seeds 3] [MODEL...]

With no MODEL it takes those of deep_models.py. The unguided search is that of `shapefuzz run`. Each search starts with
no corpus and no saved case, and is stopped at its first failure.
"""

import argparse
import statistics
import tempfile
import threading
from pathlib import Path

from shapefuzz.commands.draft import Draft

from deep_models import write_models
from shapefuzz.commands.fuzzing import FuzzSearch
from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import Explore, run_model
from shapefuzz.core.settings import Settings
from shapefuzz.search.searching import Search

SEARCHES: dict[str, Explore] = {
    "unguided": smoke_search,
    "atheris": FuzzSearch(engine="atheris"),
    "builtin": FuzzSearch(engine="builtin"),
}


def seconds_to_failure(model: Path, explore: Explore, seconds: float, seed: int) -> float | None:
    stop = threading.Event()

    def until_failure(search: Search, settings: Settings, draft: Draft) -> None:
        search.on_case = lambda: stop.set() if search.log.failures else None
        explore(search, settings, draft)

    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(time=seconds, seed=seed, min_dim=1, crashes=Path(folder), project=Path(folder))
        report = run_model(model, settings, until_failure, lambda event: None, stop)
    return min((finding.found_after_seconds for finding in report.failures), default=None)


def cell(times: list[float | None]) -> str:
    found = [seconds for seconds in times if seconds is not None]
    return f"{len(found)}/{len(times)}" + (f", {statistics.median(found):.1f} s" if found else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--time", type=float, default=20, help="seconds for each search")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    options = parser.parse_args()
    print("| model |", " | ".join(options.searches), "|\n|---|" + "---|" * len(options.searches))
    with tempfile.TemporaryDirectory() as folder:
        for model in options.models or write_models(Path(folder)):
            cells = [
                cell([seconds_to_failure(model, SEARCHES[name], options.time, seed) for seed in range(options.seeds)])
                for name in options.searches
            ]
            print(f"| {model.stem} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
