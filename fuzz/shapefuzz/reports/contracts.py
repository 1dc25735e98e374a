"""The words of `shapefuzz init`: the comments in the contract, and what the terminal shows of it."""

from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from hypothesis_onnx.inputs.sizes import SizeSet
from shapefuzz.core.results import Clause, Contract, Finding
from shapefuzz.core.text import printable
from shapefuzz.reports.screen import Screen, table

REGROUPED_ELSEWHERE = "at other sizes a Reshape regroups the samples"


def pinned(label: str, sizes: SizeSet) -> str:
    return f"{label} works only at {sizes}. It is declared dynamic, so export again, or accept that with the next line."


def range_comment(headlines: Sequence[str], is_cut: bool, is_proved: bool, needs_where: bool) -> str:
    basis = ("proved to run" if is_proved else "run to its end") + ", within `where`" * needs_where
    ending = "as far as it was run" if is_cut else "" if headlines else basis
    return "; ".join(filter(None, [*dict.fromkeys(headlines), ending]))


def known_clause(finding: Finding, is_limit: bool, is_pinned: bool, is_stated: bool) -> Clause:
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


def show_contracts(screen: Screen, path: Path, contracts: Sequence[Contract], changed: bool) -> None:
    lines = [Text(), Text(printable(f"Wrote {path}" if changed else f"{path} needs no change"), "bold")]
    rows = []
    for contract in contracts:
        added = [(clause, f"{clause.name} = {clause.value}") for clause in contract.dims]
        added += [(clause, f"where {clause.value}") for clause in contract.where]
        added += [(clause, f"known {clause.name}") for clause in contract.known]
        for index, (clause, text) in enumerate(added):
            rows.append(("" if index else contract.report.model, text if clause.accepted else f"# {text}"))
    lines += table([("model", "contract"), *rows]) if rows and changed else []
    if any(not clause.accepted for contract in contracts for clause in (*contract.dims, *contract.known)):
        advice = f"A failure remains. Repair the model, or accept it by taking the # off its line in {path}."
    elif any(contract.report.status == "failed" for contract in contracts):
        advice = "A failure remains, and no contract can accept it. Repair the model."
    else:
        advice = "Commit it, and `shapefuzz run` fails only for what is new."
    screen.show([*lines, Text(), *screen.field("", advice)])
