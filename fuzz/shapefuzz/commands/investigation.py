"""From a suspect to a finding: shrink it, confirm it, explain it, reduce it and save it."""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path

from hypothesis_onnx.errors import InputError
from shapefuzz.checks.empty_output import has_empty_input
from shapefuzz.checks.evidence import Evidence
from shapefuzz.checks.symptom import WHATEVER_THE_INPUT, Symptom
from shapefuzz.core.results import Finding, Severity
from shapefuzz.core.stopping import Interrupted
from shapefuzz.model.variant import Lab
from shapefuzz.reduce.reducer import reduce
from shapefuzz.search.budget import Budget
from shapefuzz.search.envelope import Envelope
from shapefuzz.search.explorer import Explorer, Suspect
from shapefuzz.store import naming
from shapefuzz.store.record import Case, NewerFormat, read_case
from shapefuzz.store.writer import Contents, save_case
from shapefuzz.triage.blockers import later_blockers
from shapefuzz.triage.causes import find_cause
from shapefuzz.triage.contrast import Cause
from shapefuzz.triage.patterns import find_pattern, other_refusals
from shapefuzz.triage.shrinking import Pair, shrink
from shapefuzz.triage.wording import diagnose, shapes_of

_CONFIRMATIONS = 3
# Shrinking the input decides what the finding says, so it gets this long even when --reduce-time is shorter.
_LEAST_SHRINK_SECONDS = 5


@dataclass(frozen=True)
class Explained:
    finding: Finding
    explorer: Explorer
    pair: Pair
    evidence: Evidence
    cause: Cause | None


def identify(lab: Lab, symptom: Symptom, severity: Severity) -> str:
    node = symptom.node
    return naming.finding_id(
        symptom.kind, severity, node and lab.working.user_name(node), node and lab.working.branch_of(node)
    )


def model_cases(lab: Lab) -> Path:
    return lab.settings.crashes / naming.model_folder(lab.working.path, lab.settings.project)


def explain(explorer: Explorer, suspect: Suspect) -> Explained:
    variant, space = explorer.variant, explorer.space
    lab, working = variant.lab, variant.lab.working
    seconds = max(_LEAST_SHRINK_SECONDS, lab.settings.reduce_time / 2)
    lab.main.expect_restart()
    lab.side.start()
    working.start_digest()
    pair = shrink(explorer, suspect, Budget(lab, seconds))
    cause, flaky, blockers = None, False, []
    with contextlib.suppress(Interrupted):
        flaky = not _confirm(explorer, pair)
    if not explorer.bases:  # where nothing passes, no input is known to be valid
        pair.caveat = suspect.caveat
    if pair.symptom.kind == "nonfinite" and pair.passing is None and pair.finished:
        pair.caveat = pair.caveat or "no generated input gives finite results; try --sample"
    envelope = Envelope(explorer)
    is_periodic = any(envelope.overall(label).period for label in pair.dims)
    evidence = dataclasses.replace(_evidence(explorer, pair), is_periodic=is_periodic)
    with contextlib.suppress(Interrupted):
        cause = find_cause(evidence)
        blockers = later_blockers(evidence, cause, Budget(lab, seconds)) if cause and not pair.caveat else []
    pattern = find_pattern(space, envelope, pair, bool(cause and cause.found_nothing))
    blockers += other_refusals(space, envelope, pair)
    symptom, node = pair.symptom, pair.symptom.node
    origin = cause.node if cause else symptom.origin
    severity: Severity = "warning" if pair.caveat else "failure"
    identifier = identify(lab, symptom, severity)
    finding = Finding(
        id=identifier,
        kind=symptom.kind,
        severity=severity,
        node=node and working.user_name(node),
        op=node and working.graph.nodes[node].op_type,
        origin=working.user_name(origin) if origin and origin != node else None,
        message=symptom.message,
        shapes=shapes_of(evidence.failing),
        empty_input=has_empty_input(evidence.failing),
        diagnosis=diagnose(evidence, pattern, cause, pair.caveat, blockers),
        branch=node and working.branch_of(node),
        known=identifier in lab.settings.known,
        known_reason=lab.settings.known.get(identifier),
        found_after_seconds=round(suspect.found_after, 3),
        dims=tuple(pair.dims),
        sets_limit=envelope.is_at_an_edge(symptom.identity),
        flaky=flaky,
    )
    return Explained(finding, explorer, pair, evidence, cause)


def _evidence(explorer: Explorer, pair: Pair) -> Evidence:
    feed, base = explorer.space.feed, explorer.base_for(pair.failing)
    if pair.passing is None or base is None:
        return Evidence(explorer.variant, pair.symptom, feed(pair.failing), None)
    roomy = pair.passing.resized({name: size for name, size in base.sizes.items() if name not in pair.dims})
    roomy = roomy if explorer.space.admits(roomy) else pair.passing
    return Evidence(explorer.variant, pair.symptom, feed(pair.failing), feed(pair.passing), feed(roomy))


def _confirm(explorer: Explorer, pair: Pair) -> bool:
    """Whether the shrunk input shows the fault in a fresh worker. Its node is found afresh, for this very input."""
    kind = pair.symptom.kind
    for _ in range(_CONFIRMATIONS):
        explorer.variant.runner.restart()
        result = explorer.examine(pair.failing, [kind], exact=True)
        alike = [symptom for symptom in result.symptoms if symptom.kind == kind]
        if alike:
            pair.symptom = result.shows(pair.symptom.identity) or alike[0]
            return True
    return False


def preserve(explained: Explained, targets: str) -> Finding:
    """The finding with its case. Raises OSError when the case cannot be written."""
    finding, evidence = explained.finding, explained.evidence
    lab = evidence.variant.lab
    folder = model_cases(lab) / finding.id
    saved: Case | None = None
    try:
        saved = read_case(folder)
    except NewerFormat:
        return dataclasses.replace(finding, case=naming.relative(folder))
    except InputError:
        pass
    same_model = saved is not None and saved.model_hash == lab.working.digest
    same_input = saved is not None and saved.shapes == {name: list(shape) for name, shape in finding.shapes.items()}
    is_outdated = saved is None or not _still_shows(explained, saved, same_model)
    if is_outdated or not (saved and saved.minimal and same_model and same_input):
        cause = explained.cause.node if explained.cause else None
        recipe = explained.pair.failing
        reduced = reduce(evidence, cause, recipe.uses_sample, Budget(lab, lab.settings.reduce_time))
        if (
            saved is None
            or is_outdated
            or (*reduced.reproducer.complexity, not reduced.minimal) < (*saved.complexity, not saved.minimal)
        ):
            save_case(folder, Contents(finding, evidence, recipe, reduced, targets))
            best = reduced.reproducer
            return _with_case(finding, folder, best.nodes, best.size, reduced.minimal)
    assert saved
    return _with_case(finding, folder, saved.nodes, saved.size, saved.minimal)


def _still_shows(explained: Explained, saved: Case, same_model: bool) -> bool:
    """Whether replaying a case would show the fault, with today's model, target and ranges."""
    explorer, symptom = explained.explorer, explained.pair.symptom
    settings = explorer.variant.lab.settings
    targets = [(saved.target, settings.target), (saved.compare, saved.compare and settings.compare)]
    if not saved.model.exists() or any((old and old.to_json()) != (new and new.to_json()) for old, new in targets):
        return False
    recipe = explorer.space.recipe(saved.recipe.sizes, saved.recipe.patterns, saved.recipe.seed)
    if recipe != saved.recipe or not explorer.space.admits(recipe):
        return same_model and recipe.sizes == saved.recipe.sizes and saved.recipe.uses_sample
    if same_model or saved.recipe.uses_sample or symptom.kind in WHATEVER_THE_INPUT:
        return same_model
    with contextlib.suppress(Interrupted):
        return bool(explorer.examine(recipe, [symptom.kind]).shows(symptom.identity))
    return True


def _with_case(finding: Finding, folder: Path, nodes: int, size: int, minimal: bool) -> Finding:
    return dataclasses.replace(
        finding, case=naming.relative(folder), case_nodes=nodes, case_bytes=size, minimal=minimal
    )
