"""What the commands that test models have in common."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError
from shapefuzz.commands.exploring import Explore
from shapefuzz.commands.many import run_trials
from shapefuzz.config.document import Config, find_config, read_config
from shapefuzz.config.keys import Layer
from shapefuzz.config.pipelines import plan_with_pipelines
from shapefuzz.config.project import Project
from shapefuzz.core.results import ModelReport, exit_status
from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import stop_on_signals
from shapefuzz.reports import files, github
from shapefuzz.reports.formats import FORMATS, Subject
from shapefuzz.reports.terminal import TerminalReport

_NO_SETTINGS = ("config", "no_config", *(each.argument for each in FORMATS))


def flag_layer(flags: Mapping[str, Any]) -> Layer:
    """Return the settings among the flags that were given, as the layer that outranks the config."""
    return Layer("", {name: value for name, value in flags.items() if value is not None and name not in _NO_SETTINGS})


def open_project(flags: Mapping[str, Any]) -> Project:
    """Return the flags together with the config that they choose: a named one, none, or else the nearest."""
    path, ignored = flags.get("config"), flags.get("no_config")
    if path and ignored:
        raise InputError("--config names a file to read, and --no-config says to read none. Keep one.")
    if ignored:
        return Project(Config(), flag_layer(flags))
    return Project(read_config(path) if path else find_config(), flag_layer(flags))


def plan_models(models: Sequence[Path], flags: Mapping[str, Any]) -> list[tuple[Path, Settings]]:
    """Return each model with its settings, and join no pipelines. No models mean those that the config lists."""
    return open_project(flags).plan(models)


def test_models(models: Sequence[Path], flags: Mapping[str, Any], search: Explore, note_stale: bool = False) -> int:
    """Test the models, show and write their reports, and return the exit status.

    A command that has the flag --pipelines tests the files that feed each other as one model.
    """
    project = open_project(flags)
    plans = plan_with_pipelines(project, models) if "pipelines" in flags else project.plan(models)
    terminal = TerminalReport()
    reports: list[ModelReport] = []
    with github.commands_off():
        try:
            with stop_on_signals() as stop:
                reports = run_trials(plans, search, terminal, stop, note_stale)
        finally:
            terminal.close(reports)
    publish(reports, flags)
    return exit_status(reports)


def publish(reports: list[ModelReport], flags: Mapping[str, Any]) -> None:
    """Publish the reports to GitHub Actions, if this runs there, and write the files that the flags ask for."""
    github.publish_models(reports)
    write_reports("models", reports, flags)


def write_reports(subject: Subject, content: object, flags: Mapping[str, Any]) -> None:
    """Write the content in each format whose flag names a path.

    A report that cannot be written does not cost the others: InputError is raised only at the end.
    """
    problems = []
    for report_format in FORMATS:
        try:
            if path := flags.get(report_format.argument):
                files.write_report(path, report_format.text(subject, content))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(" ".join(problems))
