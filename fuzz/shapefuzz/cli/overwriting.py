"""Keeps a report from replacing a file of the user's, as `--report-html *.onnx` would."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

_REPORTS = {"report_json": ".json", "report_junit": ".xml", "report_html": ".html"}
# How the reports begin, so that one can replace another under any name.
_BEGINNINGS = (b'{\n "format"', b"<?xml", b"<!doctype html")


def guarded(command: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(command)
    def run(**given: Any) -> int:
        for name, suffix in _REPORTS.items():
            if (path := given.get(name)) and (problem := _problem(path, {**given, name: None})):
                flag = "--" + name.replace("_", "-")
                raise click.UsageError(f"{flag} {path} {problem}. Give the report a name such as report{suffix}.")
        return command(**given)

    return run


def _problem(report: Path, others: Mapping[str, Any]) -> str | None:
    if str(report) == "-":
        return "is no file, and the standard output carries the terminal's report"
    if report.exists() and not report.is_file():  # a pipe takes any number of reports
        return None
    named = [each for value in others.values() for each in (value if isinstance(value, tuple) else [value])]
    if os.path.realpath(report) in [os.path.realpath(path) for path in named if isinstance(path, Path)]:
        return "is a file that this command needs for something else"
    if report.exists() and report.stat().st_size and report.suffix.lower() not in _REPORTS.values():
        with report.open("rb") as file:
            if not file.read(max(map(len, _BEGINNINGS))).lower().startswith(_BEGINNINGS):
                return "would overwrite a file that is no report"
    return None
