"""Several models in one call."""

import dataclasses
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from shapefuzz.commands.exploring import Explore
from shapefuzz.commands.known import may_show, with_stale_notes
from shapefuzz.commands.pipelines import as_pipeline_report
from shapefuzz.commands.reporting import untested_report
from shapefuzz.commands.testing import examine_model
from shapefuzz.core.events import Finished, Listener
from shapefuzz.core.results import ModelReport
from shapefuzz.core.settings import Settings
from shapefuzz.core.severity import Hindrance, Untested

Result = TypeVar("Result")


def run_trials(
    plans: Sequence[tuple[Path, Settings]],
    explore: Explore,
    listener: Listener,
    stop: threading.Event,
    note_stale: bool = False,
) -> list[ModelReport]:
    """Test each planned model, and return the reports in the same order. The listener hears of each as it ends.

    With `note_stale`, a report also names the known ids that no longer occur.
    """
    # An id that several models list is stale once the last of them has ended without it.
    waiting = Counter(name for _, settings in plans for name in settings.known)
    shown: set[str] = set()
    lock = threading.Lock()

    def run(path: Path, settings: Settings) -> ModelReport:
        """Test one model, unless the user has stopped the command, and tell the listener of its report."""
        if stop.is_set():
            report = untested_report(str(path), settings, Untested(Hindrance.NOT_REACHED), interrupted=True)
            return as_pipeline_report(report, settings)
        report = examine_model(path, settings, explore, listener, stop).report
        with lock:
            waiting.subtract(list(settings.known))
            shown.update(may_show(report, settings))
            if note_stale:
                stale = [name for name in settings.known if not waiting[name] and name not in shown]
                report = with_stale_notes(report, stale, settings)
            listener(Finished(report))
        return report

    return share_jobs(plans, run)


def share_jobs(plans: Sequence[tuple[Path, Settings]], work: Callable[[Path, Settings], Result]) -> list[Result]:
    """Call `work` for each plan, as many at once as --jobs allows, and return the results in order.

    Each model has its own workers, so threads are enough here.
    """
    jobs = min(len(plans), max(settings.jobs for _, settings in plans))
    paths = [path for path, _ in plans]
    shared = [dataclasses.replace(settings, jobs=jobs) for _, settings in plans]
    if jobs == 1:
        return list(map(work, paths, shared))
    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(work, paths, shared))
