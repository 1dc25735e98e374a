"""Results as plain text, for the reports that are not the terminal."""

import sys
from textwrap import indent

from shapefuzz.core.results import Finding, ModelReport, Replayed
from shapefuzz.core.severity import fails
from shapefuzz.core.text import first_of, printable, shortened
from shapefuzz.reports import checks, phrases
from shapefuzz.reports.notes import ABOUT_THE_TABLE


def title(report: ModelReport) -> str:
    """A model's path. A pipeline has its folder and its files, since one folder may hold several."""
    return f"{report.model} ({phrases.pipeline_text(report)})" if report.files else report.model


def standing(finding: Finding) -> str:
    """Return the word for a finding: "known", "failure" or "warning"."""
    return "known" if finding.known else finding.severity


def details(finding: Finding, others: list[Finding], most_places: int = sys.maxsize) -> list[tuple[str, str]]:
    """What there is to say after the headline and the symptom, each with its label."""
    diagnosis = finding.diagnosis
    of_its_kind = [other for other in others if other.kind == finding.kind]
    # The node that is the cause has been named already.
    elsewhere = [other for other in of_its_kind if other.node != finding.origin or finding.origin is None]
    other_effects = dict.fromkeys(other.diagnosis.headline for other in others if other.kind != finding.kind)
    rows = [
        ("reason", finding.known_reason),
        ("inside", finding.branch if finding.branch != finding.file else None),
        ("cause", diagnosis.cause),
        ("source", diagnosis.source),
        ("also at", first_of(phrases.other_places(finding, elsewhere), most_places)),
        *(("also", effect) for effect in other_effects),
        ("note", diagnosis.caveat),
        ("compare", diagnosis.reference),
        ("works", diagnosis.works),
        ("fix", diagnosis.fix),
        *(("then", blocker) for blocker in diagnosis.then),
        ("repair", diagnosis.fix_command),
        ("avoid", diagnosis.avoid and f"{diagnosis.avoid}   # avoids this failure, but another fault remains"),
        ("accept", None if finding.known else phrases.accept_text(diagnosis)),
        ("id", finding.id),
        ("replay", finding.case and phrases.replay_command(finding)),
    ]
    return [(label, printable(text)) for label, text in rows if text]


def finding_text(finding: Finding, others: list[Finding]) -> str:
    """Return all that follows a finding's headline. `others` are the findings that share its cause."""
    rows = [f"{label}: {text}" for label, text in details(finding, others)]
    return "\n".join([printable(finding.diagnosis.symptom), *rows])


def notes(report: ModelReport) -> list[str]:
    """Return the notes that end a model's report."""
    said = list(report.notes)
    if phrases.is_wrong_at_all_sizes(report):
        said = [phrases.NO_TABLE, *(note for note in said if note not in ABOUT_THE_TABLE)]
    return [*said, *phrases.skipped_text(report)]


def check_lines(report: ModelReport) -> list[str]:
    """How far each check went."""
    return [f"{row.label} {row.text}" for row in checks.check_rows(report)]


def envelope_lines(report: ModelReport) -> list[str]:
    """Return the lines that say where the model runs, and how that is known."""
    envelope = report.envelope
    if envelope is None or not envelope.summary:
        return []
    return [f"runs when {envelope.summary}; {phrases.basis_text(envelope)}", *phrases.set_by_texts(envelope)]


def dim_table(report: ModelReport) -> list[tuple[str, ...]]:
    """Return the headings, and a row for each free dim. Where branches differ, each gets a row under its dim."""
    rows: list[tuple[str, ...]] = [phrases.DIM_HEADINGS]
    if phrases.is_wrong_at_all_sizes(report):
        return rows
    for label, dim in report.dims.items():
        if dim.tied_to is not None:
            continue
        passed, failed = phrases.ranges_text(dim.passed, dim.failed), phrases.failed_text(dim)
        rows.append((shortened(label), passed, failed, phrases.declared_text(dim)))
        for setting, sizes in dim.branches.items():
            rows.append((f"  with {setting}", phrases.ranges_text(sizes), "", ""))
    has_declared_ranges = any(row[-1] for row in rows[1:])
    return rows if has_declared_ranges else [row[:-1] for row in rows]


def dim_lines(report: ModelReport) -> list[str]:
    """The table as one line for each row."""
    heading, *rows = dim_table(report)
    lines = []
    for label, *cells in rows:
        parts = [f"{title}: {cell}" for title, cell in zip(heading[1:], cells, strict=True) if cell]
        lines.append(f"{label}: {'; '.join(parts)}")
    return lines


def ending_lines(report: ModelReport) -> list[str]:
    """What fuzzing found, if it was a fuzz run, and the verdict."""
    verdict = f"{phrases.verdict(report)}  {phrases.summary(report)}"
    fuzzed = phrases.fuzzing_text(report)
    return [fuzzed, verdict] if fuzzed else [verdict]


def replay_lines(replayed: Replayed) -> list[str]:
    """Return the lines under a replayed case: what it was saved for, and what it shows now."""
    was, now = replayed.headline, replayed.detail
    if was and replayed.outcome != "reproduced":
        was = f"was: {was}"
    if replayed.outcome == "changed":
        now = f"now: {now}"
    return [printable(text) for text in (was, now) if text]


def verdict_text(report: ModelReport) -> str:
    """Why a model did not pass."""
    blocks = [printable(report.error or f"{title(report)}: {phrases.summary(report)}")]
    for finding, others in phrases.causes(report):
        if fails(finding, report.strict):
            headline = printable(finding.diagnosis.headline)
            blocks.append(f"{finding.severity.upper()}  {headline}\n{indent(finding_text(finding, others), '  ')}")
    return "\n\n".join(blocks)
