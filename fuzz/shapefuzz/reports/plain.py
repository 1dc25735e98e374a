"""Results as plain text, for the reports that are not the terminal."""

import sys
from textwrap import indent

from shapefuzz.core.results import Finding, ModelReport, Replayed
from shapefuzz.core.severity import fails
from shapefuzz.core.text import first_of, printable
from shapefuzz.reports import checks, phrases


def standing(finding: Finding) -> str:
    return "known" if finding.known else finding.severity


def details(finding: Finding, others: list[Finding], most_places: int = sys.maxsize) -> list[tuple[str, str]]:
    """What there is to say after the headline and the symptom, each with its label."""
    diagnosis = finding.diagnosis
    rows = [
        ("reason", finding.known_reason),
        ("inside", finding.branch),
        ("cause", diagnosis.cause),
        ("source", diagnosis.source),
        ("also at", first_of(phrases.other_places(finding, others), most_places)),
        ("note", diagnosis.caveat),
        ("versus", diagnosis.reference),
        ("works", diagnosis.works),
        ("fix", diagnosis.fix),
        *(("then", blocker) for blocker in diagnosis.then),
        ("repair", diagnosis.fix_command),
        ("accept", None if finding.known else diagnosis.accept),
        ("id", finding.id),
        ("replay", finding.case and phrases.replay_command(finding)),
    ]
    return [(label, printable(text)) for label, text in rows if text]


def finding_text(finding: Finding, others: list[Finding]) -> str:
    rows = [f"{label}: {text}" for label, text in details(finding, others)]
    return "\n".join([printable(finding.diagnosis.symptom), *rows])


def notes(report: ModelReport) -> list[str]:
    return [*report.notes, *phrases.skipped_text(report)]


def check_lines(report: ModelReport) -> list[str]:
    """How far each check went."""
    lines = [f"{claim}: {standing}" for claim, standing in checks.check_rows(report)]
    return [*lines, *filter(None, [checks.not_applicable_text(report)])]


def envelope_lines(report: ModelReport) -> list[str]:
    envelope = report.envelope
    return [f"runs when {envelope.summary}; {phrases.basis_text(envelope)}"] if envelope and envelope.summary else []


def dim_rows(report: ModelReport) -> list[tuple[str, str, str]]:
    """Each free dim, with the sizes that passed and those that failed."""
    return [(label, *phrases.dim_texts(dim)) for label, dim in report.dims.items() if dim.tied_to is None]


def replay_lines(replayed: Replayed) -> list[str]:
    was = replayed.headline if replayed.outcome == "reproduced" else replayed.headline and f"was: {replayed.headline}"
    now = f"now: {replayed.detail}" if replayed.outcome == "changed" else replayed.detail
    return [printable(text) for text in (was, now) if text]


def verdict_text(report: ModelReport) -> str:
    """Why a model did not pass."""
    blocks = [printable(report.error or f"{report.model}: {phrases.summary(report)}")]
    for finding, others in phrases.causes(report):
        if fails(finding, report.strict):
            headline = printable(finding.diagnosis.headline)
            blocks.append(f"{finding.severity.upper()}  {headline}\n{indent(finding_text(finding, others), '  ')}")
    return "\n\n".join(blocks)
