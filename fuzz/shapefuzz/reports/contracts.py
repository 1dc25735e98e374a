"""The words of `shapefuzz init`: the comments in the contract, and what the terminal shows of it."""

from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Declaration, Space
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.results import Clause, Contract, Finding
from shapefuzz.core.text import listed, printable
from shapefuzz.reports.conditions import running_text
from shapefuzz.reports.declared import declaration_text, declarer
from shapefuzz.reports.screen import Screen, table

REGROUPED_ELSEWHERE = "at other sizes a Reshape regroups the samples"
WRONG_ELSEWHERE = "at other sizes the graph seems to give wrong numbers"


def pinned(label: str, sizes: SizeSet, space: Space) -> str:
    runs = f"The model runs only when {running_text(sizes.condition(variable(label)), space)}."
    return f"{runs} That dim is declared dynamic, so export again, or accept this with the next line."


def less_than_declared(declaration: Declaration, space: Space) -> str:
    declared = f"{declaration_text(declaration, space)}, which {declarer(declaration)} declares"
    return f"The graph cannot run all of {declared}. Export again, or accept less with the next line."


def declared_by(declaration: Declaration) -> str:
    return f"declared by {declarer(declaration)}"


def range_comment(headlines: Sequence[str], is_cut: bool, is_proved: bool, needs_where: bool, is_declared: bool) -> str:
    """Say what sets the ends of a range, and how it is known to work."""
    parts = list(dict.fromkeys(headlines))
    if is_declared:
        parts.insert(0, "declared by the exporter")
    if is_cut:
        parts.append("as far as it was run")
    elif not headlines:
        basis = "proved to run" if is_proved else "run to its end"
        parts.append(f"{basis}, within `where`" if needs_where else basis)
    return "; ".join(parts)


def known_clause(finding: Finding, is_limit: bool, is_pinned: bool, is_stated: bool) -> Clause:
    """Return the line of a contract that lists a finding as known.

    Only a plain limit on sizes is accepted outright. Any other is commented out, with the reason to think twice.
    """
    diagnosis = finding.diagnosis
    if not is_limit:
        doubt = "This is a fault, and no limit on sizes."
    elif is_pinned:
        doubt = "This may come from a pinned dim."
    elif is_stated:
        doubt = f"The ranges that you stated include it; {diagnosis.accept} would not."
    else:
        return Clause(finding.id, diagnosis.cause or "a limit that no range can say", diagnosis.headline)
    comment = f"{diagnosis.headline}. {doubt} Repair the model, or accept it with the next line."
    return Clause(finding.id, diagnosis.cause or "still to be repaired", comment, accepted=False)


def unknown_shape_clause(finding: Finding, dims: Sequence[str]) -> Clause:
    """Return the line for a limit that several shapes meet, of which only the exported one is known to be right."""
    diagnosis = finding.diagnosis
    doubt = "Several shapes run, and all but the exported one may give wrong numbers."
    advice = f"Give its {listed(dims)} under `dims`, or accept the failure with the next line."
    reason = diagnosis.cause or "a limit that no range can say"
    return Clause(finding.id, reason, f"{diagnosis.headline}. {doubt} {advice}", accepted=False)


def _has_open_clause(contract: Contract) -> bool:
    return not all(clause.accepted for clause in (*contract.dims, *contract.where, *contract.known))


def show_contracts(screen: Screen, path: Path, contracts: Sequence[Contract], changed: bool) -> None:
    """Show what `shapefuzz init` wrote for each model, and what to do next."""
    lines = [Text(), Text(printable(f"Wrote {path}" if changed else f"{path} needs no change"), "bold")]
    rows = []
    for contract in contracts:
        added = [(clause, f"{clause.name} = {clause.value}") for clause in contract.dims]
        added += [(clause, f"where {clause.value}") for clause in contract.where]
        added += [(clause, f"known {clause.name}") for clause in contract.known]
        for index, (clause, text) in enumerate(added):
            rows.append(("" if index else contract.report.model, text if clause.accepted else f"# {text}"))
    if rows and changed:
        lines += table([("model", "contract"), *rows])
    if any(map(_has_open_clause, contracts)):
        advice = f"A failure remains. Repair the model, or accept it by taking the # off its line in {path}."
    elif any(contract.report.status == "failed" for contract in contracts):
        advice = "A failure remains, and no contract can accept it. Repair the model."
    else:
        advice = "Commit it, and `shapefuzz run` fails only for what is new."
    screen.show([*lines, Text(), *screen.field("", advice)])
