"""Keeps a report from replacing a file of the user's, as `--report-html *.onnx` would."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from shapefuzz.reports.formats import FORMATS

_SUFFIXES = tuple(each.suffix for each in FORMATS)
_BEGINNINGS = tuple(each.beginning for each in FORMATS)


def guarded(command: Callable[..., int]) -> Callable[..., int]:
    """Make a command refuse, before it does any work, a report's path that would do harm."""

    @functools.wraps(command)
    def run(**given: Any) -> int:
        """Refuse any report path that would replace a file of the user's, and otherwise run the command."""
        for report_format in FORMATS:
            name, flag, suffix = report_format.argument, report_format.flag, report_format.suffix
            path = given.get(name)
            if not path:
                continue
            others = {other: value for other, value in given.items() if other != name}
            if problem := _problem(path, others):
                raise click.UsageError(f"{flag} {path} {problem}. Give the report a name such as report{suffix}.")
        return command(**given)

    return run


def _problem(report: Path, others: Mapping[str, Any]) -> str | None:
    """Return why a report must not be written to this path, or None. `others` are the command's other arguments."""
    if str(report) == "-":
        return "is no file, and the standard output carries the terminal's report"
    if report.exists() and not report.is_file():  # a pipe takes any number of reports
        return None
    if os.path.realpath(report) in _real_paths(others):
        return "is a file that this command needs for something else"
    if report.exists() and not _may_be_replaced(report):
        return "would overwrite a file that is no report"
    return None


def _real_paths(arguments: Mapping[str, Any]) -> set[str]:
    paths: set[str] = set()
    for value in arguments.values():
        items = value if isinstance(value, tuple) else (value,)
        paths.update(os.path.realpath(item) for item in items if isinstance(item, Path))
    return paths


def _may_be_replaced(file: Path) -> bool:
    """Whether a file is empty, is named like a report, or begins like one."""
    if not file.stat().st_size or file.suffix.lower() in _SUFFIXES:
        return True
    with file.open("rb") as opened:
        beginning = opened.read(max(map(len, _BEGINNINGS)))
    return beginning.lower().startswith(_BEGINNINGS)
