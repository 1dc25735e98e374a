"""The Python API. pytest imports this module at every start, so the engine is imported only when it is used."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from shapefuzz.core.repairs import FixReport
from shapefuzz.core.results import ModelReport
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.settings import Settings

_AnyPath = str | os.PathLike[str]

# Hypothesis has one home for the whole process, so calls from several threads take turns.
_moving_home = threading.Lock()


def check(model: _AnyPath | Sequence[_AnyPath], *, config: _AnyPath | bool = True, **settings: object) -> ModelReport:
    """Test one model as `shapefuzz run` does, and return the report. Nothing is printed.

    The model is a file, or a pipeline: a folder that holds nothing else, or the list of its files.

    The settings are the keys of shapefuzz.toml, with _ for -, and outrank the file. `config` names that file; True
    means the nearest, and False none. A malformed setting raises ValueError. A model that cannot be tested with
    these settings does not raise: its report's status is "untested". `compare` may also be a function or a
    torch.nn.Module, which is called in this process.
    """
    from shapefuzz.commands.many import run_trials
    from shapefuzz.commands.smoke import smoke_search

    plan = _plan_call(list(model) if isinstance(model, list | tuple) else [model], config, settings, "check")
    with _hypothesis_elsewhere():
        return run_trials([plan], smoke_search, lambda event: None, threading.Event(), note_stale=True)[0]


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

    path, chosen = _plan_call([model], config, settings, "fix")
    with _hypothesis_elsewhere():
        return fix_model(path, Path(output), chosen, lambda event: None, threading.Event())


def _plan_call(
    models: Sequence[object], config: _AnyPath | bool, settings: dict[str, object], caller: str
) -> tuple[Path, Settings]:
    """Check the arguments of `check` or `fix`, and return the model's path with its settings from them and the config.

    `caller` is that function's name, for error messages.
    """
    from hypothesis_onnx.errors import InputError
    from shapefuzz.config.document import Config, find_config, read_config
    from shapefuzz.config.keys import read_layer
    from shapefuzz.config.pipelines import plan_one_pipeline
    from shapefuzz.config.project import Project
    from shapefuzz.core.targets import Target

    paths = []
    for model in models:
        if not isinstance(model, str | os.PathLike):
            raise TypeError(f"{caller}() takes the path of a model, not a {type(model).__name__}. Save it first.")
        paths.append(Path(model))
    is_one_file = len(paths) == 1 and not paths[0].is_dir()
    source = settings.get("compare")
    if not paths:
        raise InputError(f"{caller}() was given no file. Name a model, a folder, or the files of a pipeline.")
    if not is_one_file and (caller != "check" or callable(source)):
        raise InputError(f"{paths[0]} is a folder or one of several files. Call {caller}() for each model.")
    if callable(source):
        if settings.get("compare_python"):
            raise InputError("a function runs in this process, so compare_python has no use. Leave it out.")
        settings = settings | {"compare": None}

    found = Config()
    if config is True:
        found = find_config()
    elif config:
        found = read_config(Path(config))
    table = {name.replace("_", "-"): value for name, value in settings.items() if value is not None}
    flags = read_layer(table, f"shapefuzz.{caller}()", Path())
    if not is_one_file:
        folder = paths[0] if paths[0].is_dir() else paths[0].parent
        return plan_one_pipeline(Project(found, flags, folder_of_links=folder), paths)
    ((path, chosen),) = Project(found, flags).plan(paths)
    if callable(source):
        chosen = dataclasses.replace(chosen, compare=Target("python", function=source))
    return path, chosen


@contextlib.contextmanager
def _hypothesis_elsewhere() -> Iterator[None]:
    """Point Hypothesis at a scratch folder for the length of the block.

    Hypothesis would leave a .hypothesis folder in the caller's project.
    """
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
