"""What `shapefuzz init` wrote, as the terminal shows it."""

from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from shapefuzz.core.results import Contract
from shapefuzz.core.text import printable
from shapefuzz.reports.screen import Screen, table


def show_contracts(screen: Screen, path: Path, contracts: Sequence[Contract], changed: bool) -> None:
    lines = [Text(), Text(printable(f"Wrote {path}" if changed else f"{path} needs no change"), "bold")]
    rows = []
    for contract in contracts:
        added = [(clause, f"{clause.name} = {clause.value}") for clause in contract.dims]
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
