"""Adds to the report on a joined graph what it says about the files."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping

from hypothesis_onnx.analysis import Guard, analyse
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import TooComplexError, variable
from shapefuzz.commands.known import with_known
from shapefuzz.core.pipelines import Pipeline
from shapefuzz.core.results import Finding, ModelReport
from shapefuzz.core.settings import Settings
from shapefuzz.core.severity import conclude
from shapefuzz.model import surgery
from shapefuzz.model.working import WorkingModel
from shapefuzz.pipelines.layout import joined_name, split_name
from shapefuzz.pipelines.working import JoinedModel
from shapefuzz.reports import pipelines as words
from shapefuzz.reports.conditions import formula_text
from shapefuzz.search.proof import Proof
from shapefuzz.store.naming import finding_id


def as_pipeline_report(
    report: ModelReport, settings: Settings, working: WorkingModel | None = None, proof: Proof | None = None
) -> ModelReport:
    """Return the report on a joined graph in terms of its files. That on a single model comes back as it is.

    Each finding gets its file, and is known if it is known in that file alone, which may turn the status to passed.
    """
    pipeline = settings.pipeline
    if pipeline is None:
        return report
    findings = [_with_file(finding, pipeline) for finding in report.findings]
    if isinstance(working, JoinedModel):
        findings = [_in_the_callers_words(finding, working) for finding in findings]
        if proof and report.envelope:
            envelope = dataclasses.replace(report.envelope, set_by=files_by_limit(proof, working))
            report = dataclasses.replace(report, envelope=envelope)
    marked = with_known(findings, _with_ids_of_the_files(findings, settings.known))
    status = report.status
    if status == "failed" and report.passed:  # its failures may all have turned out to be known
        status = conclude(marked, settings.strict, []).status
    return dataclasses.replace(
        report,
        status=status,
        error=words.with_way_around(report.error) if report.error and not report.interrupted else report.error,
        findings=marked,
        files=tuple(map(str, pipeline.paths)),
    )


def _with_file(finding: Finding, pipeline: Pipeline) -> Finding:
    """Fill in a finding's file from its branch, and drop its `fix` command, which repairs only single files."""
    branch = f"{finding.branch}/"
    file = next((file for file in pipeline.files if branch.startswith(f"{file}/")), None)
    return dataclasses.replace(finding, file=file, diagnosis=dataclasses.replace(finding.diagnosis, fix_command=None))


def _in_the_callers_words(finding: Finding, working: JoinedModel) -> Finding:
    """Reword an error in a node that we added for the caller, as the misfit that it stands for.

    Where a node fails that only stands for the caller, neither its operator nor the runtime's message matters.
    """
    for name, node in working.layout.caller_nodes.items():
        if (split_name(name).own, working.file_of(name)) != (finding.node, finding.file) or not finding.file:
            continue
        if finding.kind == "error" and (fault := words.caller_fault(node, finding.file)):
            message, cause = fault
            symptom = finding.diagnosis.symptom.replace(finding.message, message)
            diagnosis = dataclasses.replace(finding.diagnosis, symptom=symptom, cause=cause, fix=None, then=())
            return dataclasses.replace(finding, message=message, diagnosis=diagnosis, origin=None)
    return finding


def _with_ids_of_the_files(findings: list[Finding], known: Mapping[str, str]) -> dict[str, str]:
    """Return the known ids, with the pipeline's id of each finding that is listed under its file's id.

    A finding that is known in a file alone is known in its pipeline too, where it has another id.
    """
    extended = dict(known)
    for finding in findings:
        inside = (finding.branch or "").removeprefix(finding.file or "").removeprefix("/")
        own_id = finding_id(finding.kind, finding.severity, finding.node, inside or None)
        if own_id in known:
            extended.setdefault(finding.id, known[own_id])
    return extended


def files_by_limit(proof: Proof, working: JoinedModel) -> dict[str, tuple[str, ...]]:
    """Return, for the text of each limit under `runs when`, the files whose own nodes demand it."""
    limits = [part for limit in proof.limits for part in limit.demand.conjuncts]
    if not limits:
        return {}
    demands = _demands_by_file(proof, working)
    found = {}
    for limit in limits:
        # A limit that no file demands by itself is put down to all that demand something of its dims.
        concerned, sufficient = [], []
        for file, own in demands.items():
            if about_it := [demand for demand in own if demand.variables <= limit.variables]:
                concerned.append(file)
                if _implies(about_it, limit, proof):
                    sufficient.append(file)
        found[formula_text(limit, proof.space)] = tuple(sufficient or concerned)
    return found


def _demands_by_file(proof: Proof, working: JoinedModel) -> dict[str, list[Condition]]:
    """Return what the nodes of each file demand of the caller's dims, leaving out guards in which values have a say.

    With these the report can say which file each limit of the pipeline comes from.
    """
    demands: dict[str, list[Condition]] = {file: [] for file in working.parts}
    for guard in _guards(proof, working):
        file = working.file_of(guard.node)
        if file and not guard.depends_on_data:
            with contextlib.suppress(TooComplexError):
                demands[file] += simplify(proof.space.free_condition(guard.condition), TRUE, proof.least).conjuncts
    return demands


def _guards(proof: Proof, working: JoinedModel) -> Iterator[Guard]:
    """Yield the guards of the joined graph, some of them more than once.

    The analysis drops a guard that an earlier one implies, so the decoders of a loop are also read one by one.
    """
    yield from proof.analysis.guards
    sizes = {axis: variable(label) for axis, label in proof.space.labels.items()}
    for generation in working.layout.generations:
        for label in (generation.whole, generation.steps[-1]):
            results = [joined_name(label, name) for name in generation.results]
            part = surgery.with_outputs(working.graph.model, results)
            yield from analyse(Graph(part), proof.space.inputs, sizes).guards


def _implies(demands: list[Condition], limit: Condition, proof: Proof) -> bool:
    """Whether all sizes that meet these demands are proved to keep to the limit."""
    try:
        return is_impossible(~limit, all_of(demands), proof.least)
    except TooComplexError:
        return False
