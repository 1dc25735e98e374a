"""Compares the searches at an equal number of cases: how often and how soon each finds a model's one failure.

    python benchmarks/guided_search.py [--cases 40000] [--seeds 10] [--searches NAME...] [MODEL...]

A MODEL is a file, or the name of one in deep_models.py. With none, all of those are taken. The unguided search is that
of `shapefuzz run`. Each search starts with no corpus and no saved case, and is stopped at its first failure. A cell
says how often the failure was found, and gives the medians of the cases and of the CPU time, start-up included.
"""

import argparse
import os
import statistics
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from common import use_one_core
from deep_models import write_models
from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.commands.exploring import Exploration, Explore
from shapefuzz.commands.findings import FindingBook
from shapefuzz.commands.fuzzing import FuzzSearch
from shapefuzz.commands.progress import ProgressReporter
from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import run_model
from shapefuzz.core.settings import Settings
from shapefuzz.core.symptoms import Symptom
from shapefuzz.search.searching import Search

SEARCHES: dict[str, Explore] = {
    "unguided": smoke_search,
    "atheris": FuzzSearch(engine="atheris"),
    "builtin": FuzzSearch(engine="builtin"),
}
# The deep faults raise or give NaN. The other checks would only make each case slower.
CHECKS = frozenset({"error", "crash", "nonfinite"})


class Trial(NamedTuple):
    is_found: bool
    cases: int
    cpu_seconds: float


def cpu_seconds() -> float:
    """The CPU time of this process, and of all its children that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def run_trial(model: Path, explore: Explore, most_cases: int, seed: int) -> Trial:
    stop = threading.Event()
    cases_at_failure = []

    def until_failure(search: Search, findings: FindingBook, progress: ProgressReporter) -> Exploration:
        consider = search.consider

        def consider_and_stop(recipe: Recipe, symptom: Symptom) -> None:
            consider(recipe, symptom)
            if search.log.failures:
                cases_at_failure.append(search.log.cases)
                stop.set()

        search.consider = consider_and_stop
        return explore(search, findings, progress)

    started = cpu_seconds()
    with tempfile.TemporaryDirectory() as folder:
        here = Path(folder)
        settings = Settings(max_cases=most_cases, seed=seed, min_dim=1, checks=CHECKS, crashes=here, project=here)
        report = run_model(model, settings, until_failure, lambda event: None, stop)
    if not cases_at_failure and report.error:
        raise SystemExit(f"{model}: {report.error}")
    cases = cases_at_failure[0] if cases_at_failure else report.cases
    return Trial(bool(cases_at_failure), cases, cpu_seconds() - started)


def cell(trials: list[Trial]) -> str:
    found = sum(trial.is_found for trial in trials)
    cases = statistics.median(trial.cases for trial in trials)
    seconds = statistics.median(trial.cpu_seconds for trial in trials)
    return f"{found}/{len(trials)}, {cases:,.0f} cases, {seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--cases", type=int, default=40_000, help="the most cases of each search")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    parser.add_argument("--each", action="store_true", help="print each trial too")
    options = parser.parse_args()
    use_one_core()
    print("| model |", " | ".join(options.searches), "|\n|---|" + "---|" * len(options.searches))
    with tempfile.TemporaryDirectory() as folder:
        deep = {path.stem: path for path in write_models(Path(folder))}
        for name in options.models or deep:
            model, cells = deep.get(name, Path(name)), []
            for search in options.searches:
                trials = [run_trial(model, SEARCHES[search], options.cases, seed) for seed in range(options.seeds)]
                cells.append(cell(trials))
                if options.each:
                    print(search, *(f"{trial.cases}/{trial.cpu_seconds:.1f}s" for trial in trials), flush=True)
            print(f"| {model.stem} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
