"""What the commands that test models have in common."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shapefuzz.cli.options import settings_from
from shapefuzz.engine.many import find_models, run_trials
from shapefuzz.engine.trial import Search
from shapefuzz.reports import files
from shapefuzz.reports.terminal import TerminalReport
from shapefuzz.results import ModelReport, exit_status
from shapefuzz.settings import Settings
from shapefuzz.stopping import stop_on_signals


def plan_models(models: Sequence[Path], flags: Mapping[str, Any]) -> list[tuple[Path, Settings]]:
    return [(path, settings_from(flags)) for path in find_models(models)]


def test_models(models: Sequence[Path], flags: Mapping[str, Any], search: Search) -> int:
    plans = plan_models(models, flags)
    terminal = TerminalReport()
    reports: list[ModelReport] = []
    try:
        with stop_on_signals() as stop:
            reports = run_trials(plans, search, terminal, stop)
    finally:
        terminal.close(reports)
    write_reports(reports, flags)
    return exit_status(reports)


def write_reports(reports: list[ModelReport], flags: Mapping[str, Any]) -> None:
    if path := flags.get("report_json"):
        files.write_report(path, files.json_text(reports))
