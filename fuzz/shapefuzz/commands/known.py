"""Known findings: what a listed id covers, and which listed ids no longer occur."""

import dataclasses
from collections.abc import Collection, Mapping

from shapefuzz.checks import KINDS
from shapefuzz.commands.findings import ordered
from shapefuzz.core.results import ModelReport
from shapefuzz.core.settings import Settings


def with_known(report: ModelReport, known: Mapping[str, str]) -> ModelReport:
    """Reports show a cause under one id, so any id that is listed covers every finding with that cause."""
    if not any(finding.id in known for finding in report.findings):
        return report
    linked = ordered(dataclasses.replace(finding, known=False) for finding in report.findings)
    reasons = {finding.same_cause_as or finding.id: known[finding.id] for finding in linked if finding.id in known}
    covered = []
    for finding in linked:
        reason = known.get(finding.id, reasons.get(finding.same_cause_as or finding.id))
        covered.append(dataclasses.replace(finding, known=reason is not None, known_reason=reason))
    report = dataclasses.replace(report, findings=ordered(covered))
    if report.status == "failed" and not report.failures and not (report.strict and report.warnings):
        return dataclasses.replace(report, status="passed")
    return report


def may_show(report: ModelReport, settings: Settings) -> set[str]:
    """The listed ids that occurred, and those about which this test says nothing."""
    if report.status == "untested" or report.interrupted:
        return set(settings.known)
    unasked = tuple(f"{kind}-" for kind in KINDS if not settings.wants(kind) or kind in report.skipped_checks)
    return {finding.id for finding in report.findings} | {name for name in settings.known if name.startswith(unasked)}


def with_stale_notes(report: ModelReport, stale: Collection[str]) -> ModelReport:
    notes = [f"The known finding {name} no longer occurs. If it is fixed, take it off the list." for name in stale]
    return dataclasses.replace(report, notes=(*report.notes, *notes))
