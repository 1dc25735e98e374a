"""An inspection as the terminal shows it."""

from rich.text import Text

from hypothesis_onnx.basis import Basis
from shapefuzz.core.results import Inspection
from shapefuzz.core.text import count, printable
from shapefuzz.reports.phrases import inputs_text
from shapefuzz.reports.screen import Screen, table
from shapefuzz.reports.terminal import runs_when

# Why a tie between dims holds, where no node demands it.
BECAUSE = {
    Basis.STATED: "you said so",
    Basis.DECLARED: "the exporter declared it",
    Basis.NAMED: "its name says so",
    Basis.OBSERVED: "running showed it",
    Basis.GUESSED: "a mask is as large as the ids",
}


def show_inspection(screen: Screen, inspection: Inspection) -> None:
    blocks = [
        table([("input", "type", "values", "because"), *((name, *about) for name, about in inspection.inputs.items())]),
        table([("output", "type"), *inspection.outputs.items()]),
    ]
    if inspection.ties:
        blocks.append(table([("constraint", "because"), *inspection.ties]))
    if formula := runs_when(screen, inspection.envelope):
        blocks.append(formula)
    if inspection.sizes:
        rows = [
            (label + " (the batch)" * (label == inspection.batch and label != "batch"), ", ".join(map(str, sizes)))
            for label, sizes in inspection.sizes.items()
        ]
        blocks.append(table([("dim", "sizes tried first"), *rows]))
    if inspection.passing:
        shapes = {name: str(list(shape)) for name, shape in inspection.passing.items()}
        blocks.append(screen.field("  starts at  ", inputs_text(shapes, most=6), "dim"))
    if inspection.note:
        blocks.append(screen.field("  note  ", inspection.note, "dim"))
    title = Text.assemble((printable(inspection.model), "bold"), (f"   {count(inspection.nodes, 'node')}", "dim"))
    screen.show([title, *(line for block in blocks for line in (Text(), *block))])
