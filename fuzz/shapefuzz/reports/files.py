"""Writes the report files."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path, PurePath

from hypothesis_onnx.errors import InputError
from shapefuzz.core import json_schema
from shapefuzz.core.repairs import FixReport
from shapefuzz.core.results import REPORT_FORMAT, ModelReport, Replayed
from shapefuzz.core.scratch import write_whole
from shapefuzz.core.severity import Hindrance, Untested, conclude
from shapefuzz.reports.pipelines import part_of
from shapefuzz.version import __version__


def write_report(path: Path, text: str) -> None:
    try:
        write_whole(path, text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"the report {path} cannot be written: {error.strerror}. Name another place.") from None


def json_text(key: str, content: object) -> str:
    """A JSON report. The content may hold dataclasses."""
    return _document({key: content})


def replays_json(results: Sequence[Replayed]) -> str:
    return json_text("cases", results)


def repair_json(report: FixReport) -> str:
    return json_text("repair", report)


def _document(sections: dict[str, object]) -> str:
    document = {"format": REPORT_FORMAT, "shapefuzz": __version__, **sections}
    return json.dumps(document, indent=1, default=json_schema.entry) + "\n"


def models_json(reports: Sequence[ModelReport]) -> str:
    """Every file has an entry in `models`, so that a program which reads only those misses no failure."""
    pipelines = [report for report in reports if report.files]
    models = {report.model: report for report in reports if not report.files}
    for pipeline in pipelines:
        for file in pipeline.files:
            share = _share_of(pipeline, file)
            models[file] = _with_share(models[file], share) if file in models else share
    return _document({"models": list(models.values()), "pipelines": pipelines})


def _share_of(pipeline: ModelReport, file: str) -> ModelReport:
    """Return what a pipeline's report says of one of its files, as that file's entry in the JSON report's `models`.

    A finding that is in no file counts for the last.
    """
    findings = []
    for finding in pipeline.findings:
        holder = PurePath(pipeline.model, finding.file) if finding.file else PurePath(pipeline.files[-1])
        if holder == PurePath(file):
            findings.append(finding)
    status = pipeline.status
    if status == "failed":  # perhaps only in other files
        # A pipeline whose files do not fit each other was never searched, so it clears none of them.
        some_case_passed = pipeline.passed > 0
        hindrances = [] if some_case_passed else [Untested(Hindrance.NOTHING_RAN)]
        status = conclude(findings, pipeline.strict, hindrances).status
    return ModelReport(
        model=file,
        status=status,
        cases=pipeline.cases,
        passed=pipeline.passed,
        findings=tuple(findings),
        target=pipeline.target,
        seed=pipeline.seed,
        notes=(part_of(pipeline.model),),
        error=pipeline.error,
        interrupted=pipeline.interrupted,
        strict=pipeline.strict,
    )


def _with_share(report: ModelReport, share: ModelReport) -> ModelReport:
    """Add a pipeline's findings to the report of a file that was also tested alone, or in another pipeline."""
    fails_only_there = report.status == "passed" and share.status == "failed"
    ids = {finding.id for finding in report.findings}
    return dataclasses.replace(
        report,
        status=share.status if fails_only_there else report.status,
        findings=(*report.findings, *(finding for finding in share.findings if finding.id not in ids)),
    )
