"""The formats of report files. Their flags, and the guard against overwriting, are made from this one list."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# What a command reports: a list of ModelReport, a list of Replayed, a FixReport or a Profile.
Subject = Literal["models", "replays", "repair", "profile"]


@dataclass(frozen=True)
class ReportFormat:
    """One kind of report file, such as JSON. `name` gives its flag, and `help` is that flag's help text."""

    name: str
    help: str
    suffix: str
    # How such a file begins, in lower case, so that one report may replace another under any name.
    beginning: bytes
    # For each subject that it can show, the MODULE:FUNCTION of this package that returns the text. A module is imported
    # only when its report is asked for, so that --help does not wait for it.
    writers: Mapping[Subject, str]

    @property
    def flag(self) -> str:
        return f"--report-{self.name}"

    @property
    def argument(self) -> str:
        """The name under which a command gets the flag's value."""
        return f"report_{self.name}"

    def text(self, subject: Subject, content: object) -> str:
        writer = pkgutil.resolve_name(f"{__package__}.{self.writers[subject]}")
        return str(writer(content))


FORMATS = (
    ReportFormat(
        name="json",
        help="Write a JSON report.",
        suffix=".json",
        beginning=b'{\n "format"',
        writers={
            "models": "files:models_json",
            "replays": "files:replays_json",
            "repair": "files:repair_json",
            "profile": "profiles:json_text",
        },
    ),
    ReportFormat(
        name="junit",
        help="Write a JUnit XML report.",
        suffix=".xml",
        beginning=b"<?xml",
        writers={"models": "junit:models_xml", "replays": "junit:replays_xml"},
    ),
    ReportFormat(
        name="html",
        help="Write a report as one HTML page.",
        suffix=".html",
        beginning=b"<!doctype html",
        writers={"models": "html.page:html_page", "profile": "html.page:profile_page"},
    ),
)
