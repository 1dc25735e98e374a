"""Makes a finding of each suspect, and orders the findings by how likely they are to bite."""

import dataclasses
import math
from collections.abc import Iterable

from hypothesis_onnx.inputs.space import has_empty_input, shapes_of
from shapefuzz.commands.draft import Draft
from shapefuzz.commands.saving import with_case
from shapefuzz.core.events import Found
from shapefuzz.core.faults import severity_of
from shapefuzz.core.results import Finding, Severity
from shapefuzz.core.settings import Settings
from shapefuzz.core.verdicts import RAISED_KINDS, Symptom
from shapefuzz.model.working import WorkingModel
from shapefuzz.reports.diagnosis import diagnose
from shapefuzz.reports.statements import say
from shapefuzz.search.searching import Search
from shapefuzz.store.naming import cause_keys, finding_id
from shapefuzz.triage.investigation import Fault, investigate

# Shrinking the input decides what the finding says, so it gets this long even when --reduce-time is shorter.
_LEAST_SHRINK_SECONDS = 5


def identify(working: WorkingModel, symptom: Symptom, severity: Severity) -> str:
    node = symptom.node
    return finding_id(symptom.kind, severity, node and working.user_name(node), node and working.branch_of(node))


def settle(search: Search, settings: Settings, draft: Draft) -> None:
    """Look into every suspect that has no finding yet, the failures first."""
    for suspect in sorted(search.log.suspects, key=lambda suspect: bool(suspect.caveat)):
        if suspect.key in draft.settled:
            continue
        draft.settled.add(suspect.key)
        where = suspect.symptom.node and f" at {search.variant.working.describe(suspect.symptom.node)}"
        draft.announce(f"reducing the {suspect.symptom.kind.replace('_', ' ')}{where or ''}")
        fault = investigate(search, suspect, max(_LEAST_SHRINK_SECONDS, settings.reduce_time / 2))
        finding = _finding(fault, suspect.found_after, settings)
        if finding.id in draft.findings:
            continue
        try:
            finding = with_case(finding, fault, tuple(cause_keys(finding)), search, settings, draft.targets)
        except OSError as error:
            draft.note(f"Cases cannot be saved in {settings.crashes}: {error.strerror}. Use --crashes DIR.")
        draft.findings[finding.id] = finding
        draft.listener(Found(draft.model, finding))


def _finding(fault: Fault, found_after: float, settings: Settings) -> Finding:
    symptom, working = fault.pair.symptom, fault.evidence.variant.working
    node, origin = symptom.node, fault.cause.node if fault.cause else symptom.origin
    severity = severity_of(fault.pair.caveat)
    identifier = identify(working, symptom, severity)
    return Finding(
        id=identifier,
        kind=symptom.kind,
        severity=severity,
        node=node and working.user_name(node),
        op=node and working.graph.nodes[node].op_type,
        origin=working.user_name(origin) if origin and origin != node else None,
        message=say(symptom),
        shapes=shapes_of(fault.evidence.failing),
        empty_input=has_empty_input(fault.evidence.failing),
        diagnosis=diagnose(fault),
        branch=node and working.branch_of(node),
        known=identifier in settings.known,
        known_reason=settings.known.get(identifier),
        found_after_seconds=round(found_after, 3),
        dims=tuple(fault.pair.dims),
        sets_limit=fault.sets_limit,
        flaky=fault.flaky,
    )


def _likelihood(finding: Finding) -> tuple[object, ...]:
    """Ordinary inputs before empty ones, silent faults before loud ones, and small inputs before large ones."""
    elements = sum(map(math.prod, finding.shapes.values()))
    loud = finding.kind in RAISED_KINDS
    beyond_a_limit = bool(finding.dims) and not finding.sets_limit
    return finding.severity != "failure", finding.known, finding.empty_input, loud, beyond_a_limit, elements, finding.id


def ordered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """A warning gives way to a failure at the same node."""
    findings = list(findings)
    failed = {(f.kind, f.node, f.branch) for f in findings if f.severity == "failure"}
    findings = [f for f in findings if f.severity == "failure" or (f.kind, f.node, f.branch) not in failed]
    leaders: dict[tuple[str, bool], str] = {}
    linked = []
    for finding in sorted(findings, key=_likelihood):
        keys = [(key, finding.known) for key in cause_keys(finding)]
        leader = next((leaders[key] for key in keys if key in leaders), finding.id)
        for key in keys:
            leaders.setdefault(key, leader)
        linked.append(dataclasses.replace(finding, same_cause_as=None if leader == finding.id else leader))
    return tuple(linked)
