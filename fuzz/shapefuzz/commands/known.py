"""The order of the findings, and the known ones: what a listed id covers, and which listed ids no longer occur."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Mapping

from shapefuzz.checks import KINDS
from shapefuzz.core.results import Finding, ModelReport
from shapefuzz.core.settings import Settings
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.reports import notes
from shapefuzz.store.naming import id_prefix


def with_known(findings: Iterable[Finding], known: Mapping[str, str]) -> tuple[Finding, ...]:
    """Return the findings in the report's order, each marked as known or not, and with the first of its cause.

    Reports show a cause under one id, so a listed id covers all findings with that cause.
    """
    findings = _without_outranked_warnings(list(findings))
    leaders: dict[str, str] = {}
    reasons: dict[str, str] = {}
    # The first of a cause is the one whose case was saved. An error leads the wrong results that its limit explains.
    for finding in sorted(findings, key=lambda each: each.kind not in RAISED_KINDS):
        leaders.setdefault(_cause(finding), finding.id)
        if finding.id in known:
            reasons[_cause(finding)] = known[finding.id]
    marked = []
    for finding in findings:
        leader, reason = leaders[_cause(finding)], known.get(finding.id, reasons.get(_cause(finding)))
        same_cause_as = None if leader == finding.id else leader
        marked.append(
            dataclasses.replace(finding, same_cause_as=same_cause_as, known=reason is not None, known_reason=reason)
        )
    return tuple(sorted(marked, key=_place_in_report))


def _cause(finding: Finding) -> str:
    return finding.cause_key or finding.id


def _without_outranked_warnings(findings: list[Finding]) -> list[Finding]:
    """Drop each warning that has a failure of the same kind at the same node.

    An empty output is no valid result where its shape is a failure, so that warning goes too.
    """
    failed = {(each.kind, each.node, each.branch) for each in findings if each.severity == "failure"}
    failed |= {("empty_output", node, branch) for kind, node, branch in failed if kind == "output_shape"}
    return [
        each for each in findings if each.severity == "failure" or (each.kind, each.node, each.branch) not in failed
    ]


def _place_in_report(finding: Finding) -> tuple[object, ...]:
    """Return the key by which findings are sorted.

    What is likeliest to bite comes first: ordinary inputs before empty ones, and silent faults before loud ones.
    """
    return (
        finding.same_cause_as is not None,
        finding.severity != "failure",
        finding.known,
        finding.empty_input,
        finding.kind in RAISED_KINDS,
        not finding.sets_limit,
        sum(map(math.prod, finding.shapes.values())),
        finding.id,
    )


def may_show(report: ModelReport, settings: Settings) -> set[str]:
    """Return the ids that this report gives no reason to call stale.

    Those are the ids of its findings, and each known id that it could not have shown, as when that check was off.
    """
    if report.status == "untested" or report.interrupted or not report.cases:
        return set(settings.known)
    prefixes = [id_prefix(kind) for kind in KINDS if not settings.wants(kind) or kind in report.skipped_checks]
    # A failure that was listed may now show only as a warning, whose id ends in another hash.
    prefixes += [id_prefix(warning.kind, warning.node or "") for warning in report.warnings]
    undecided = {name for name in settings.known if name.startswith(tuple(prefixes))}
    return {finding.id for finding in report.findings} | undecided


def with_stale_notes(report: ModelReport, stale: Collection[str], settings: Settings) -> ModelReport:
    """Add a note for each known id that no longer occurs."""
    has_ranges = bool(settings.dims or settings.where or settings.values)
    return dataclasses.replace(report, notes=(*report.notes, *(notes.stale_known(name, has_ranges) for name in stale)))
