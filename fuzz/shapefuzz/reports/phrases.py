"""Phrases that the terminal and the report files share."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from shapefuzz.core.results import Diagnosis, DimReport, EnvelopeReport, Finding, ModelReport, Ranges
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.core.text import byte_size, count, first_of, listed, shell_word, shortened
from shapefuzz.reports.rules import sizes_text

_MOST_RANGES = 6
_MOST_NAMED = 6
# "Passed" would read as "right", but at most sizes only some of the checks are made.
DIM_HEADINGS = ("dim", "no failure seen", "failed at", "declared by the exporter")
NO_TABLE = "There is no table of sizes, since the model runs but no size was shown to be clear of the failures above."
# What an empty input makes the model do, by the kind of the finding.
_EFFECTS = {
    "error": "fail",
    "nonfinite": "return NaN or infinity",
    "output_shape": "return another shape than it declares",
    "out_of_memory": "run out of memory",
    "nondeterministic": "give results that vary from run to run",
}


class Entry(NamedTuple):
    """One item of a report: a finding, and the others that it stands for."""

    finding: Finding
    others: list[Finding]


def causes(report: ModelReport) -> list[Entry]:
    """Return one entry for each cause, with the findings that share it.

    Nearly every export has warnings about a size of 0, so those share the last entry.
    """
    entries, about_zero = [], []
    for finding in report.findings:
        if finding.same_cause_as is not None:
            continue
        entry = Entry(finding, [other for other in report.findings if other.same_cause_as == finding.id])
        is_mild = finding.severity == "warning" and not finding.known and not report.strict
        if is_mild and finding.empty_dims:
            about_zero.append(entry)
        else:
            entries.append(entry)
    if len(about_zero) > 1:
        about_zero = [_merged(about_zero)]
    return entries + about_zero


def _merged(entries: list[Entry]) -> Entry:
    """Return one entry for several warnings about a size of 0, under a headline that covers them all."""
    first, *others = [finding for entry in entries for finding in (entry.finding, *entry.others)]
    # Each effect keeps its own dims, since one dim may raise an error where another only changes a shape.
    by_effect: dict[str, list[Finding]] = {}
    for entry in entries:
        by_effect.setdefault(_EFFECTS.get(entry.finding.kind, "give doubtful results"), []).append(entry.finding)
    clauses = []
    for effect, findings in by_effect.items():
        when = "when" if any(finding.sets_limit for finding in findings) else "on some inputs where"
        clauses.append(f"can {effect} {when} {_which_are_empty(findings)}")
    headline = f"the model {', and '.join(clauses)}"
    # The first finding's flags would not keep clear of the others.
    diagnosis = dataclasses.replace(first.diagnosis, headline=headline, accept=None)
    return Entry(dataclasses.replace(first, diagnosis=diagnosis), others)


def _which_are_empty(findings: list[Finding]) -> str:
    """Name the dims that bring these findings on by being 0: each alone, or several at once."""
    alone = dict.fromkeys(label for each in findings if not each.needs_all_empty for label in each.empty_dims)
    together = dict.fromkeys(each.empty_dims for each in findings if alone.keys().isdisjoint(each.empty_dims))
    clauses = [f"{listed(map(shortened, alone), 'or')} is 0"] if alone else []
    clauses += [f"{listed(map(shortened, dims))} are 0 together" for dims in together]
    return ", or ".join(clauses)


def is_wrong_at_all_sizes(report: ModelReport) -> bool:
    """Return whether wrong results left no size but 0 to pass. A table would then hide where the model runs."""
    free = [dim for dim in report.dims.values() if dim.tied_to is None]
    if not free or any(high > 0 for dim in free for _, high in dim.passed):
        return False
    return any(finding.severity == "failure" and finding.kind not in RAISED_KINDS for finding in report.findings)


def ranges_text(ranges: Ranges, failed: Ranges = ()) -> str:
    """Write ranges as "1, 4 to 8". The middle of a long list is left out.

    Its start must not suggest a series that goes on to one of the `failed` sizes.
    """
    parts = [str(low) if low == high else f"{low} to {high}" for low, high in ranges]
    if len(parts) > _MOST_RANGES:
        shown = _regular_start(ranges[: _MOST_RANGES - 2])
        (before_last, _), (last, _) = ranges[shown - 2 : shown]
        expected_next = last + (last - before_last)
        if any(low <= expected_next <= high for low, high in failed):
            shown = min(shown + 2, len(parts) - 2)
        parts[shown:-1] = ["..."]
    return ", ".join(parts) or "-"


def _regular_start(ranges: Ranges) -> int:
    """Return how many of these to show. A list of multiples ends before the first that was merely not tried."""
    step, _ = ranges[0]
    if step < 2 or any(low != high or low % step for low, high in ranges):
        return len(ranges)
    consecutive = sum(low == step * place for place, (low, _) in enumerate(ranges, 1))
    return consecutive if consecutive > 1 else len(ranges)


def failed_text(dim: DimReport) -> str:
    """The sizes of a dim that failed, and the other dims that decide about the rest."""
    if not dim.depends_on:
        return ranges_text(dim.failed)
    by_other_dims = f"depending on {listed(map(shortened, dim.depends_on))}"
    return f"{ranges_text(dim.failed)}; others, {by_other_dims}" if dim.failed else f"some, {by_other_dims}"


def declared_text(dim: DimReport) -> str:
    """The range that the exporter declared, or nothing."""
    if dim.declared is None:
        return ""
    low, high = dim.declared
    # PyTorch writes a lower end of 0 where none was asked for, so that is no promise.
    if high is None:
        return f"{low} or more" if low else "no limit"
    return ranges_text(((low, high),)) if low else f"up to {high}"


def basis_text(envelope: EnvelopeReport) -> str:
    """Say whether the formula of where a model runs is proved or only observed."""
    if envelope.basis == "observed":
        return f"observed, and not proved: {envelope.remark}"
    text = "proved from the graph"
    if envelope.confirmed:
        text += f", and confirmed on {count(envelope.confirmed, 'run')}"
    if envelope.remark:
        text += f"; {envelope.remark}"
    return text


def wrong_results_texts(report: ModelReport) -> list[str]:
    """Beside a failure that raises no error, say that to run is not to be right."""
    is_silently_wrong = any(finding.kind not in RAISED_KINDS for finding in report.failures)
    return ["a size that runs can still give the wrong results above"] if is_silently_wrong else []


def set_by_texts(envelope: EnvelopeReport) -> list[str]:
    """For a pipeline, the files that each limit comes from."""
    return [f"{limit} is set by {listed(files)}" for limit, files in envelope.set_by.items() if files]


def skipped_text(report: ModelReport) -> list[str]:
    """For each limit, the largest case that it kept from running."""
    notes = []
    for limit in dict.fromkeys(case.limit for case in report.skipped_cases):
        cases = [case for case in report.skipped_cases if case.limit == limit]
        largest = max(cases, key=lambda case: math.prod(case.sizes.values()))
        features = []
        if largest.sizes:
            features.append(sizes_text(dict(list(largest.sizes.items())[:_MOST_NAMED])))
        if largest.inputs:
            features.append("other values")
        which = f"{count(len(cases), 'case')}, the largest" if len(cases) > 1 else "the case"
        if features:
            which += f" with {' and '.join(features)}"
        if limit == "--time":
            notes.append(f"Not run, to keep the search short: {which}. A long --time runs more.")
        else:
            notes.append(f"Skipped, since it may be too large for {limit}: {which}.")
    return notes


def place(finding: Finding) -> str:
    """Say where a finding shows, as in "Reshape 'flatten'", with the file if the model is a pipeline."""
    if finding.node is None:
        return finding.file or "the model"
    node = f"{finding.op} {shortened(finding.node)!r}"
    return f"{node} in {finding.file}" if finding.file else node


def other_places(finding: Finding, others: list[Finding]) -> list[str]:
    """Where else it shows. Names repeat across branches, so a namesake is given with its branch."""
    places = []
    for other in others:
        if place(other) != place(finding):
            places.append(place(other))
        elif other.branch != finding.branch:
            places.append(f"{place(other)} in {other.branch or 'the main graph'}")
    return list(dict.fromkeys(places))


def case_size(finding: Finding, report: ModelReport) -> str:
    """Say how large a saved case is, as in "cut to 2 of 6 nodes, 1 kB". It is empty if that is not known."""
    if finding.case_nodes is None or finding.case_bytes is None:
        return ""
    doubt = "" if finding.minimal else ", perhaps not minimal"
    # The report of an untested model does not know how many nodes that has.
    nodes = (
        f"cut to {finding.case_nodes:,} of {count(report.nodes, 'node')}"
        if report.nodes
        else count(finding.case_nodes, "node")
    )
    return f"{nodes}, {byte_size(finding.case_bytes)}{doubt}"


def accept_text(diagnosis: Diagnosis) -> str | None:
    """Return the flags to paste, with a shell comment if they let in shapes that are in doubt."""
    if diagnosis.accept and diagnosis.accepts_any_shape:
        return f"{diagnosis.accept}   # lets in shapes that may be wrong; to be safe, give the exported one with --dim"
    return diagnosis.accept


def replay_command(finding: Finding) -> str:
    return " ".join(map(shell_word, ["shapefuzz", "replay", finding.case or "", *finding.replay_flags]))


def inputs_text(inputs: Mapping[str, str], most: int = 3) -> str:
    return first_of([f"{shortened(name)}: {shortened(declared)}" for name, declared in inputs.items()], most)


def pipeline_text(report: ModelReport) -> str:
    """What follows a pipeline's folder in a heading. It is empty for a single model."""
    if not report.files:
        return ""
    names = [PurePath(file).name for file in report.files]
    return f"the pipeline of {listed(names)}"


def verdict(report: ModelReport) -> str:
    """The first word of the last line. A search that was stopped early has not passed."""
    if report.interrupted and report.status != "failed":
        return "INTERRUPTED"
    return report.status.upper()


def verdict_on_all(reports: list[ModelReport]) -> tuple[str, str]:
    """Return the verdict on several models, and a count of each verdict.

    The worst verdict leads, as it decides the exit status.
    """
    verdicts = Counter(verdict(report) for report in reports)
    met = [word for word in ("INTERRUPTED", "UNTESTED", "FAILED", "PASSED") if verdicts[word]]
    pipelines = sum(bool(report.files) for report in reports)
    numbers = {"model": len(reports) - pipelines, "pipeline": pipelines}
    tested = " and ".join(count(number, noun) for noun, number in numbers.items() if number)
    tally = ", ".join(f"{verdicts[word]} {word.lower()}" for word in met)
    return met[0], f"{tally}, of {tested}"


def summary(report: ModelReport) -> str:
    """What was found, in how long a search, and what was asked for and left out."""
    text = _counts(report)
    if report.cases:
        skipped = f" ({report.skipped:,} more skipped)" if report.skipped else ""
        text += f" in {count(report.cases, 'case')}{skipped}, {report.seconds:.1f} s of search, seed {report.seed}"
    if report.interrupted:
        text += "; the search was interrupted"
    if report.comparison and report.comparison.summary:
        text += f"; {report.comparison.summary}"
    if report.not_run:
        text += f"; not run: {first_of(report.not_run, _MOST_NAMED)}"
    return text


def _counts(report: ModelReport) -> str:
    """Count a report's findings, as in "1 failure, 2 warnings". Those with one cause count once."""
    shown = [entry.finding for entry in causes(report)]
    known = sum(finding.known for finding in shown)
    failures = sum(finding.severity == "failure" and not finding.known for finding in shown)
    warnings = len(shown) - known - failures
    none = "no new failure" if known else "no failure"
    parts = [count(failures, "failure") if failures else none]
    if warnings:
        parts.append(count(warnings, "warning") + (" (which --strict counts)" if report.strict else ""))
    if known:
        parts.append(f"{known} known")
    return ", ".join(parts)


def fuzzing_text(report: ModelReport) -> str | None:
    """What a fuzz run found beyond the planned cases, with which `run` starts too."""
    if report.coverage is None:
        return None
    planned = report.coverage["planned_cases"]
    start = f"After the {count(planned, 'case')} that `run` also starts with, fuzzing"
    if report.cases <= planned:
        return f"{start} had no time for any other. Raise --time or --max-cases."
    new = [entry.finding.id for entry in causes(report) if entry.finding.id in report.coverage["found_by_fuzzing"]]
    found = first_of(new, _MOST_NAMED) if new else "nothing new"
    return f"{start} ran {report.cases - planned:,} more, and found {found}."
