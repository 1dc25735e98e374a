"""Several models in one call."""

import dataclasses
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.loading import TEXT_SUFFIXES
from shapefuzz.commands.known import may_show, with_stale_notes
from shapefuzz.commands.testing import Explore, run_model
from shapefuzz.core.events import Finished, Listener
from shapefuzz.core.results import ModelReport
from shapefuzz.core.settings import Settings
from shapefuzz.store.record import RECORD

Result = TypeVar("Result")
_NOT_MODELS = {"site-packages", "node_modules"}


def _is_foreign(name: str) -> bool:
    return name.startswith(".") or name in _NOT_MODELS


def is_own_model(file: Path, folder: Path) -> bool:
    """Whether a file under a folder is a model, and neither a saved case nor hidden nor installed."""
    return (
        file.suffix.lower() in (".onnx", *TEXT_SUFFIXES)
        and not (os.path.isdir(file) or os.path.exists(file.with_name(RECORD)))
        and not any(map(_is_foreign, file.relative_to(folder).parts))
    )


def models_in(root: Path) -> list[Path]:
    """Links to folders are followed last, so that a folder is searched once, and under its own name if it has one."""
    seen = set(Path(os.path.realpath(root)).parents)
    models, pending = [], deque([root])
    while pending:
        folder = pending.popleft()
        if (real := Path(os.path.realpath(folder))) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(entry for entry in folder.iterdir() if not _is_foreign(entry.name))
        except OSError as error:
            raise InputError(
                f"{folder} cannot be searched for models: {error.strerror}. Check its permissions, or name the models."
            ) from None
        for entry in filter(os.path.isdir, entries):
            (pending.append if entry.is_symlink() else pending.appendleft)(entry)
        models += [entry for entry in entries if is_own_model(entry, root)]
    return sorted(models)


def find_models(paths: Iterable[Path]) -> list[Path]:
    """A folder means the models in it."""
    models = []
    for path in paths:
        if not path.is_dir():
            models.append(path)
            continue
        if not (inside := models_in(path)):
            raise InputError(f"{path} holds no .onnx file. Name a model, or a folder of them.")
        models += inside
    return list(dict.fromkeys(models))


def run_trials(
    plans: Sequence[tuple[Path, Settings]],
    explore: Explore,
    listener: Listener,
    stop: threading.Event,
    note_stale: bool = False,
) -> list[ModelReport]:
    # An id that several models list is stale once the last of them has ended without it.
    waiting = Counter(name for _, settings in plans for name in settings.known)
    shown: set[str] = set()
    lock = threading.Lock()

    def run(path: Path, settings: Settings) -> ModelReport:
        if stop.is_set():
            return ModelReport(str(path), "untested", error=f"{path} was not reached.", interrupted=True)
        report = run_model(path, settings, explore, until_finished(listener), stop)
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
    """Each model has its own workers, so threads are enough here."""
    jobs = min(len(plans), max(settings.jobs for _, settings in plans))
    paths = [path for path, _ in plans]
    shared = [dataclasses.replace(settings, jobs=jobs) for _, settings in plans]
    if jobs == 1:
        return list(map(work, paths, shared))
    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(work, paths, shared))


def until_finished(listener: Listener) -> Listener:
    """Passes on every event but the last, for a caller that has more to say about the report."""
    return lambda event: None if isinstance(event, Finished) else listener(event)
