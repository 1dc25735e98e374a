"""The Python API. pytest imports this module at every start, so the engine is imported only when it is used."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from shapefuzz.core.repairs import FixReport
from shapefuzz.core.results import ModelReport
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.settings import Settings

# Hypothesis has one home for the whole process, so calls from several threads take turns.
_moving_home = threading.Lock()


def check(
    model: str | os.PathLike[str], *, config: str | os.PathLike[str] | bool = True, **settings: object
) -> ModelReport:
    """Test one model as `shapefuzz run` does, and return the report. Nothing is printed.

    The settings are the keys of shapefuzz.toml, with _ for -, and outrank the file. `config` names that file; True
    means the nearest, and False none. A malformed setting raises ValueError. A model that cannot be tested with
    these settings does not raise: its report's status is "untested". `compare` may also be a function or a
    torch.nn.Module, which is called in this process.
    """
    from shapefuzz.commands.many import run_trials
    from shapefuzz.commands.smoke import smoke_search

    plans = _plan_call(model, config, settings, "check")
    with _hypothesis_elsewhere():
        return run_trials(plans, smoke_search, lambda event: None, threading.Event(), note_stale=True)[0]


def fix(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | bool = True,
    **settings: object,
) -> FixReport:
    """Write a repaired copy of a model as `shapefuzz fix` does, and return the report. Nothing is printed.

    The settings are those of `check`, such as relax=["image:0"]. A malformed setting, or a file that cannot be used,
    raises ValueError. A model that cannot be repaired does not raise: its report's status is "refused".
    """
    from shapefuzz.commands.fixing import fix_model

    ((path, chosen),) = _plan_call(model, config, settings, "fix")
    with _hypothesis_elsewhere():
        return fix_model(path, Path(output), chosen, lambda event: None, threading.Event())


def _plan_call(
    model: str | os.PathLike[str], config: str | os.PathLike[str] | bool, settings: dict[str, object], caller: str
) -> list[tuple[Path, Settings]]:
    """The one model of a call to a public function, whose name is `caller`, with its settings."""
    from hypothesis_onnx.errors import InputError
    from shapefuzz.config.document import Config, find_config, read_config
    from shapefuzz.config.keys import read_layer
    from shapefuzz.config.project import Project
    from shapefuzz.core.targets import Target

    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"{caller}() takes the path of a model, not a {type(model).__name__}. Save it first.")
    if os.path.isdir(model):
        raise InputError(f"{model} is a folder. Call {caller}() for each model in it.")
    source = settings.get("compare")
    if callable(source):
        if settings.get("compare_python"):
            raise InputError("a function runs in this process, so compare_python has no use. Leave it out.")
        settings = settings | {"compare": None}
    table = {name.replace("_", "-"): value for name, value in settings.items() if value is not None}
    found = find_config() if config is True else read_config(Path(config)) if config else Config()
    plans = Project(found, read_layer(table, f"shapefuzz.{caller}()", Path())).plan([Path(model)])
    if not callable(source):
        return plans
    return [(path, dataclasses.replace(chosen, compare=Target("python", function=source))) for path, chosen in plans]


@contextlib.contextmanager
def _hypothesis_elsewhere() -> Iterator[None]:
    """Hypothesis would leave a .hypothesis folder in the caller's project."""
    from hypothesis.configuration import set_hypothesis_home_dir, storage_directory

    with _moving_home, scratch_folder() as scratch:
        home = storage_directory(intent_to_write=False)
        set_hypothesis_home_dir(scratch)
        try:
            yield
        finally:
            set_hypothesis_home_dir(home if isinstance(home, Path) else home.path)  # older releases give a Path


def assert_passed(report: ModelReport) -> None:
    """Raise AssertionError, with each finding in full, unless `shapefuzz run` would exit 0 on this report."""
    __tracebackhide__ = True
    if not isinstance(report, ModelReport):
        raise TypeError("assert_passed() takes what check() returns. A repair has a status of its own.")
    if report.status != "passed":
        from shapefuzz.reports.plain import verdict_text

        raise AssertionError(verdict_text(report))
