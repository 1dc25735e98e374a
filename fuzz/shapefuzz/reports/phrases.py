"""Phrases that the terminal and the report files share."""

import math
from collections.abc import Mapping

from shapefuzz.core.results import DimReport, EnvelopeReport, Finding, ModelReport, Ranges
from shapefuzz.core.text import byte_size, count, first_of, shell_word, shortened

_MOST_RANGES = 6


def ranges_text(ranges: Ranges) -> str:
    parts = [str(low) if low == high else f"{low}..{high}" for low, high in ranges]
    if len(parts) > _MOST_RANGES:
        parts[_MOST_RANGES - 2 : -1] = ["..."]
    return ", ".join(parts) or "-"


def dim_texts(dim: DimReport) -> tuple[str, str]:
    """The sizes that passed and those that failed."""
    return ranges_text(dim.passed), ranges_text(dim.failed)


def proved_text(dim: DimReport, report: ModelReport) -> str:
    is_proved = report.envelope and report.envelope.basis == "proved" and not report.envelope.remark
    return dim.proved or "by the formula" if is_proved else ""


def basis_text(envelope: EnvelopeReport) -> str:
    if envelope.basis == "observed":
        return f"observed, and not proved: {envelope.remark}"
    confirmed = f", and confirmed on {count(envelope.confirmed, 'run')}" * bool(envelope.confirmed)
    return f"proved from the graph{confirmed}" + (f"; {envelope.remark}" if envelope.remark else "")


def skipped_text(report: ModelReport) -> list[str]:
    """For each limit, the largest case that it kept from running."""
    notes = []
    for limit in dict.fromkeys(case.limit for case in report.skipped_cases):
        cases = [case for case in report.skipped_cases if case.limit == limit]
        largest = max(cases, key=lambda case: math.prod(case.sizes.values()))
        sizes = ", ".join(f"{shortened(name)} {size}" for name, size in list(largest.sizes.items())[:_MOST_RANGES])
        sizes = " and ".join(filter(None, [sizes, "other values" * bool(largest.inputs)]))
        which = f"{count(len(cases), 'case')}, the largest" if cases[1:] else "the case"
        if limit == "--time":
            notes.append(f"Not run, to keep the search short: {which} with {sizes}. A long --time runs more.")
        else:
            notes.append(f"Not run, as too large for {limit}: {which} with {sizes}.")
    return notes


def causes(report: ModelReport) -> list[tuple[Finding, list[Finding]]]:
    """Each cause once: its first finding, and the others that share it."""
    leaders = [finding for finding in report.findings if finding.same_cause_as is None]
    return [(leader, [other for other in report.findings if other.same_cause_as == leader.id]) for leader in leaders]


def place(finding: Finding) -> str:
    return f"{finding.op} {shortened(finding.node)!r}" if finding.node else "the model"


def other_places(finding: Finding, others: list[Finding]) -> list[str]:
    """Names repeat across branches, so a namesake is given with its own."""
    own = place(finding)
    places = (
        f"{own} in {other.branch or 'the main graph'}" if place(other) == own else place(other) for other in others
    )
    return list(dict.fromkeys(places))


def case_size(finding: Finding, report: ModelReport) -> str:
    if finding.case_nodes is None or finding.case_bytes is None:
        return ""
    doubt = "" if finding.minimal else ", perhaps not minimal"
    return f"{finding.case_nodes:,} of {count(report.nodes, 'node')}, {byte_size(finding.case_bytes)}{doubt}"


def replay_command(finding: Finding) -> str:
    return " ".join(map(shell_word, ["shapefuzz", "replay", finding.case or "", *finding.replay_flags]))


def inputs_text(inputs: Mapping[str, str], most: int = 3) -> str:
    return first_of([f"{shortened(name)}: {shortened(declared)}" for name, declared in inputs.items()], most)


def summary(report: ModelReport) -> str:
    leaders = [leader for leader, _ in causes(report)]
    failures = sum(finding.severity == "failure" and not finding.known for finding in leaders)
    warnings = sum(finding.severity == "warning" and not finding.known for finding in leaders)
    known = sum(finding.known for finding in leaders)
    parts = [count(failures, "failure") if failures else "no failure"]
    parts += [count(warnings, "warning")] * bool(warnings) + [f"{known} known"] * bool(known)
    skipped = f" ({report.skipped:,} more skipped)" if report.skipped else ""
    searched = (
        f" in {count(report.cases, 'case')}{skipped}, {report.seconds:.1f} s, seed {report.seed}"
        if report.cases
        else ""
    )
    return ", ".join(parts) + searched + (", interrupted" if report.interrupted else "")
