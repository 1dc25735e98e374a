"""Under GitHub Actions: an annotation for each finding, and a job summary. Elsewhere these do nothing."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.text import Text

from shapefuzz.core.paths import relative
from shapefuzz.core.results import ModelReport, Replayed
from shapefuzz.core.severity import fails
from shapefuzz.core.text import printable
from shapefuzz.reports import phrases, plain
from shapefuzz.reports.screen import Screen

# GitHub drops a step's summary whole when it is over 1 MiB.
_MOST_SUMMARY_BYTES = 900_000
# GitHub shows this many errors of a step, and as many warnings, and drops the rest without a word.
_MOST_ANNOTATIONS = 10
_MARKS = {"passed": ":white_check_mark:", "failed": ":x:", "untested": ":warning:"}


def _is_active() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _say(lines: Sequence[str]) -> None:
    if lines:
        Screen().show(map(Text, lines))


@contextlib.contextmanager
def commands_off() -> Iterator[None]:
    """Keep GitHub's runner from obeying anything that is printed in the block.

    The runner obeys commands in the log, and names from a model could spell one.
    """
    tokens = [secrets.token_hex(16)] if _is_active() else []
    _say([f"::stop-commands::{token}" for token in tokens])
    try:
        yield
    finally:
        _say([f"::{token}::" for token in tokens])


def publish_models(reports: list[ModelReport]) -> None:
    """Annotate each model's new findings and errors, and add its report to the job summary."""
    if not _is_active():
        return
    lines: dict[str, list[str]] = {"error": [], "warning": []}
    for report in reports:
        if report.error:
            lines["error"].append(_annotation("error", report.model, "the model is untested", printable(report.error)))
        for finding, others in phrases.causes(report):
            if not finding.known:
                level = "error" if fails(finding, report.strict) else "warning"
                text = plain.finding_text(finding, others)
                lines[level].append(_annotation(level, report.model, finding.diagnosis.headline, text))
    for level, annotations in lines.items():
        _annotate(level, annotations)
    _add_to_summary(["## shapefuzz", *(block for report in reports for block in _model_blocks(report))])


def publish_replays(results: list[Replayed]) -> None:
    """Annotate each replayed case that fails or is unusable, and add a table of all to the job summary."""
    if not (_is_active() and results):
        return
    annotations, rows = [], []
    for replayed in results:
        lines = plain.replay_lines(replayed)
        if replayed.fails or replayed.outcome == "unusable":
            title = f"{replayed.outcome}: {replayed.case}"
            annotations.append(_annotation("error", replayed.model, title, "\n".join(lines)))
        outcome = f"{replayed.outcome} (known)" if replayed.known else replayed.outcome
        rows.append((outcome, replayed.case, "; ".join(lines)))
    _annotate("error", annotations)
    _add_to_summary(["## shapefuzz replay", _table(("outcome", "case", "finding"), rows)])


def _annotate(level: str, annotations: list[str]) -> None:
    """Print annotations of one level. If GitHub would drop some, the last says how many more there are."""
    if len(annotations) > _MOST_ANNOTATIONS:
        shown = annotations[: _MOST_ANNOTATIONS - 1]
        title = f"{len(annotations) - len(shown)} more {level}s"
        annotations = [*shown, _annotation(level, None, title, "They are in the job summary and in the log.")]
    _say(annotations)


def _annotation(level: str, file: str | None, title: str, message: str) -> str:
    """Return the workflow command for one annotation, as in "::error title=...,file=...::message"."""
    properties = {"title": title}
    if file:
        properties["file"] = relative(Path(file), Path(os.environ.get("GITHUB_WORKSPACE", "")))
    listed = ",".join(f"{name}={_escaped(printable(text), ':,')}" for name, text in properties.items())
    return f"::{level} {listed}::{_escaped(message, '')}"


def _escaped(text: str, more: str) -> str:
    """Percent-encode what would end a workflow command, and the characters in `more`."""
    return re.sub(f"[%\r\n{more}]", lambda match: f"%{ord(match[0]):02X}", text)


def _code(text: str) -> str:
    """Return a text as a Markdown code span.

    Only inside a code span does GitHub make no link, mention or picture of a text.
    """
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}"


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading)]
    for row in rows:
        lines.append([_code(cell).replace("|", "\\|") if cell else "" for cell in row])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _model_blocks(report: ModelReport) -> Iterator[str]:
    """Yield one model's part of the job summary, as blocks of Markdown."""
    yield f"### {_MARKS[report.status]} {_code(plain.title(report))}"
    if report.error:
        yield _code(report.error)
    else:
        yield from map(_code, plain.ending_lines(report))
    for finding, others in phrases.causes(report):
        yield f"**{plain.standing(finding).capitalize()}** {_code(finding.diagnosis.headline)}"
        if fails(finding, report.strict):
            text = plain.finding_text(finding, others)
            yield "\n".join(f"    {line}" for line in text.split("\n"))
    heading, *rows = plain.dim_table(report)
    if rows:
        yield _table(heading, rows)
    yield from map(_code, plain.envelope_lines(report))
    if checked := plain.check_lines(report):
        yield "\n".join(f"- {_code(line)}" for line in checked)
    yield from (f"Note: {_code(note)}" for note in plain.notes(report))


def _add_to_summary(blocks: Iterable[str]) -> None:
    """Append blocks to the job summary, as far as they fit.

    The verdict does not depend on it, so a summary that cannot be written is no error.
    """
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with contextlib.suppress(OSError), open(path, "ab") as file:
            for block in blocks:
                content = f"{block}\n\n".encode()
                if file.tell() + len(content) > _MOST_SUMMARY_BYTES:
                    file.write(b"The rest is in the log.\n\n")
                    break
                file.write(content)
