"""Known findings: what a listed id covers, and which listed ids no longer occur."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping

from shapefuzz.checks import KINDS
from shapefuzz.commands.findings import ordered
from shapefuzz.core.results import Finding, ModelReport
from shapefuzz.core.settings import Settings


def with_known(findings: Iterable[Finding], known: Mapping[str, str]) -> tuple[Finding, ...]:
    """In their order. Reports show a cause under one id, so a listed id covers every finding with that cause."""
    linked = ordered(dataclasses.replace(finding, known=False) for finding in findings)
    reasons = {finding.same_cause_as or finding.id: known[finding.id] for finding in linked if finding.id in known}
    covered = []
    for finding in linked:
        reason = known.get(finding.id, reasons.get(finding.same_cause_as or finding.id))
        covered.append(dataclasses.replace(finding, known=reason is not None, known_reason=reason))
    return ordered(covered)


def may_show(report: ModelReport, settings: Settings) -> set[str]:
    """The listed ids that occurred, and those about which this test says nothing."""
    if report.status == "untested" or report.interrupted or not report.cases:
        return set(settings.known)
    unasked = tuple(f"{kind}-" for kind in KINDS if not settings.wants(kind) or kind in report.skipped_checks)
    # An id ends in a hash that differs between a failure and a warning at one node.
    places = tuple(finding.id.rpartition("-")[0] + "-" for finding in report.warnings)
    unknown = {name for name in settings.known if name.startswith(unasked) or name.rpartition("-")[0] + "-" in places}
    return {finding.id for finding in report.findings} | unknown


def with_stale_notes(report: ModelReport, stale: Collection[str], settings: Settings) -> ModelReport:
    gone = "no longer occurs" + " within the stated ranges" * bool(settings.dims or settings.where or settings.values)
    notes = [f"The known finding {name} {gone}. If it is fixed, take it off the list." for name in stale]
    return dataclasses.replace(report, notes=(*report.notes, *notes))
