"""Several models in one call."""

import dataclasses
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.loading import TEXT_SUFFIXES
from shapefuzz.cases.record import RECORD
from shapefuzz.engine.trial import Search, run_trial
from shapefuzz.events import Listener
from shapefuzz.results import ModelReport
from shapefuzz.settings import Settings

_NOT_MODELS = {"site-packages", "node_modules"}


def find_models(paths: Iterable[Path]) -> list[Path]:
    """A folder means the models in it, apart from saved cases and whatever is hidden or installed."""
    models = []
    for path in paths:
        if not path.is_dir():
            models.append(path)
            continue
        inside = [
            file
            for file in sorted(path.rglob("*.onnx*"))
            if file.suffix in (".onnx", *TEXT_SUFFIXES) and not file.is_dir() and not file.with_name(RECORD).exists()
            if not any(part.startswith(".") or part in _NOT_MODELS for part in file.relative_to(path).parts)
        ]
        if not inside:
            raise InputError(f"{path} holds no .onnx file. Name a model, or a folder of them.")
        models += inside
    return list(dict.fromkeys(models))


def run_trials(
    plans: Sequence[tuple[Path, Settings]], search: Search, listener: Listener, stop: threading.Event
) -> list[ModelReport]:
    """The models share the jobs. Each has its own workers, so threads are enough here."""
    jobs = min(len(plans), max(settings.jobs for _, settings in plans))

    def run(plan: tuple[Path, Settings]) -> ModelReport:
        if stop.is_set():
            return ModelReport(str(plan[0]), "untested", error=f"{plan[0]} was not reached.", interrupted=True)
        return run_trial(plan[0], dataclasses.replace(plan[1], jobs=jobs), search, listener, stop)

    if jobs == 1:
        return list(map(run, plans))
    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(run, plans))
