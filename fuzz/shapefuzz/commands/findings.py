"""Makes a finding of each suspect, and orders the findings by how likely they are to bite."""

import dataclasses
import math
from collections.abc import Iterable

from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import has_empty_input, shapes_of
from hypothesis_onnx.shapes.conditions import any_of
from shapefuzz.checks import KINDS_OF_VALUES, UNSTEADY
from shapefuzz.commands.draft import Draft
from shapefuzz.commands.saving import with_case
from shapefuzz.commands.targeting import replay_flags
from shapefuzz.core.events import Found
from shapefuzz.core.faults import NeverFinite, severity_of
from shapefuzz.core.results import Diagnosis, Finding, Severity
from shapefuzz.core.settings import Settings
from shapefuzz.core.verdicts import RAISED_KINDS, Symptom
from shapefuzz.model.working import WorkingModel
from shapefuzz.reports import notes
from shapefuzz.reports.diagnosis import Shapes, diagnose, symptom_text
from shapefuzz.reports.rules import accept_flags
from shapefuzz.reports.statements import say
from shapefuzz.search.searching import Search
from shapefuzz.store.naming import finding_id, origin_key, rule_key
from shapefuzz.triage.grouping import Group, groups_of
from shapefuzz.triage.investigation import Fault, investigate

# Shrinking the input decides what the finding says, so it gets this long even when --reduce-time is shorter.
_LEAST_SHRINK_SECONDS = 5
# Nearly every export has a warning, and few people open its case.
_WARNING_SECONDS = 1.5


def identify(working: WorkingModel, symptom: Symptom, severity: Severity) -> str:
    node = symptom.node
    return finding_id(symptom.kind, severity, node and working.user_name(node), node and working.branch_of(node))


def settle(search: Search, settings: Settings, draft: Draft) -> None:
    """Look into every suspect that has no finding yet, the failures first. Doing so may turn up more."""
    while groups := groups_of(search, [suspect for suspect in search.log.suspects if suspect.key not in draft.settled]):
        group = groups[0]
        draft.settled.update(suspect.key for suspect in group.suspects)
        symptom, working = group.suspects[0].symptom, search.variant.working
        if _shows_only_where_unsteady(search, symptom, draft):
            continue
        working.require_unchanged()
        where = f" at {working.describe(symptom.node)}" if symptom.node else ""
        draft.announce(f"reducing the {symptom.kind.replace('_', ' ')}{where}")
        if fault := investigate(search, group, max(_LEAST_SHRINK_SECONDS, settings.reduce_time / 2)):
            _enter(search, group, fault, settings, draft)
            continue
        search.acquit(group.suspects[0])
        draft.settled.difference_update(suspect.key for suspect in group.suspects[1:])
        draft.note(notes.not_again(symptom.kind, group.suspects[0].recipe.sizes))
    _agree_on_ranges(draft)


def _shows_only_where_unsteady(search: Search, symptom: Symptom, draft: Draft) -> bool:
    """Memory that nothing wrote can hold the same numbers a few times by chance, and then passes for another fault."""
    found = [pattern for name, pattern in draft.patterns.items() if draft.findings[name].kind == UNSTEADY]
    where = any_of(pattern.when for pattern in found if pattern.when is not None)
    showing = search.log.showing(symptom.identity) if symptom.kind in KINDS_OF_VALUES else []
    return bool(showing) and all(where.holds(search.space.point(recipe)) for recipe in showing)


def _agree_on_ranges(draft: Draft) -> None:
    """A dim takes one --dim, so each failure offers the sizes that avoid them all."""
    offers = {
        name: pattern.accept
        for name, pattern in draft.patterns.items()
        if pattern.accept and draft.findings[name].severity == "failure"
    }
    shared: dict[str, SizeSet] = {}
    for label, sizes in (entry for offer in offers.values() for entry in offer.dims.items()):
        if shared.setdefault(label, sizes) != sizes:
            shared[label] = shared[label].intersection(sizes) or sizes
    for name, offer in offers.items():
        flags = accept_flags(offer._replace(dims={label: shared[label] for label in offer.dims}))
        finding = draft.findings[name]
        draft.findings[name] = dataclasses.replace(
            finding, diagnosis=dataclasses.replace(finding.diagnosis, accept=flags)
        )


def _enter(search: Search, group: Group, fault: Fault, settings: Settings, draft: Draft) -> None:
    """The other nodes of a group are findings too, under the leader's rule and with its case."""
    finding = _finding(fault, group.suspects[0].found_after, settings)
    if finding.id in draft.findings:
        return
    rule, working = fault.pattern.rule, search.variant.working
    finding = dataclasses.replace(finding, cause_key=rule_key(finding, rule) if rule else origin_key(finding))
    others = [identify(working, suspect.symptom, finding.severity) for suspect in group.suspects[1:]]
    if finding.severity == "warning":
        settings = dataclasses.replace(settings, reduce_time=min(settings.reduce_time, _WARNING_SECONDS))
    try:
        causes = tuple(dict.fromkeys([origin_key(finding), finding.cause_key, *others]))
        finding = with_case(finding, fault, causes, search, settings, draft.targets)
    except OSError as error:
        draft.note(f"Cases cannot be saved in {settings.crashes}: {error.strerror}. Use --crashes DIR.")
    draft.findings[finding.id], draft.patterns[finding.id] = finding, fault.pattern
    if fault.pair.caveat == NeverFinite():
        draft.never_finite.add(finding.id)
    passes_at_its_sizes = fault.pair.passing and not fault.pair.dims
    if fault.pattern.follows_values or passes_at_its_sizes or (fault.cause and fault.cause.found_nothing):
        draft.of_values.add(fault.pair.symptom.identity)
    for suspect in group.suspects[1:]:
        other = _placed(finding, suspect.symptom, working, search.space.shapes(suspect.recipe), settings)
        said, led = symptom_text(suspect.symptom, working, other.shapes, {}), finding.diagnosis
        diagnosis = Diagnosis(led.headline, said, accept=led.accept, caveat=led.caveat)
        other = dataclasses.replace(other, diagnosis=diagnosis, origin=None, sets_limit=False)
        draft.findings.setdefault(other.id, other)
    draft.listener(Found(draft.model, finding))


def _placed(finding: Finding, symptom: Symptom, working: WorkingModel, shapes: Shapes, settings: Settings) -> Finding:
    node, identifier = symptom.node, identify(working, symptom, finding.severity)
    return dataclasses.replace(
        finding,
        id=identifier,
        node=node and working.user_name(node),
        op=node and working.graph.nodes[node].op_type,
        message=say(symptom),
        shapes=shapes,
        branch=node and working.branch_of(node),
        known=identifier in settings.known,
        known_reason=settings.known.get(identifier),
    )


def _finding(fault: Fault, found_after: float, settings: Settings) -> Finding:
    symptom, working, pattern = fault.pair.symptom, fault.evidence.variant.working, fault.pattern
    origin = fault.cause.node if fault.cause else symptom.origin
    names = pattern.space.plain_names
    when = pattern.when if pattern.when is not None and pattern.when.variables <= names.keys() else None
    finding = Finding(
        id="",
        kind=symptom.kind,
        severity=severity_of(fault.pair.caveat),
        node=None,
        op=None,
        origin=working.user_name(origin) if origin and origin != symptom.node else None,
        message="",
        shapes={},
        empty_input=has_empty_input(fault.evidence.failing),
        diagnosis=diagnose(fault),
        found_after_seconds=round(found_after, 3),
        dims=tuple(fault.pair.dims),
        sets_limit=pattern.when is not None,
        flaky=fault.comes_and_goes is not None,
        replay_flags=(*replay_flags(fault.evidence.variant, symptom.kind), *_stated_empty(fault)),
        when=None if when is None else when.text(names),
        basis=pattern.rule.basis if pattern.rule and when is not None else None,
    )
    return _placed(finding, symptom, working, shapes_of(fault.evidence.failing), settings)


def _stated_empty(fault: Fault) -> list[str]:
    """The ranges that make a failure of an empty input. Without them, a replay would call it a warning."""
    space = fault.pattern.space
    empty = [label for label in space.empty_dims(fault.pair.failing) if space.dims[label].stated]
    return [word for label in empty for word in ("--dim", f"{label}={space.dims[label].sizes}")]


def _likelihood(finding: Finding) -> tuple[object, ...]:
    """Ordinary inputs before empty ones, silent faults before loud ones, and small inputs before large ones."""
    elements = sum(map(math.prod, finding.shapes.values()))
    loud = finding.kind in RAISED_KINDS
    standing = finding.severity != "failure", finding.known, finding.empty_input
    return *standing, loud, not finding.sets_limit, elements, finding.id


def ordered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """A warning gives way to a failure at the same node."""
    findings = list(findings)
    failed = {(f.kind, f.node, f.branch) for f in findings if f.severity == "failure"}
    findings = [f for f in findings if f.severity == "failure" or (f.kind, f.node, f.branch) not in failed]
    # The first of a cause leads it, since that is the one whose case was saved.
    leaders = {(finding.cause_key or finding.id, finding.known): finding.id for finding in reversed(findings)}
    linked = [
        dataclasses.replace(finding, same_cause_as=None if leader == finding.id else leader)
        for finding in findings
        for leader in [leaders[finding.cause_key or finding.id, finding.known]]
    ]
    return tuple(sorted(linked, key=lambda finding: (finding.same_cause_as is not None, _likelihood(finding))))
