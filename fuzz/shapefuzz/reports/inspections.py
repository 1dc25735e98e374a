"""An inspection as the terminal shows it."""

from rich.text import Text

from shapefuzz.core.results import Inspection
from shapefuzz.core.text import count, printable
from shapefuzz.reports.phrases import inputs_text
from shapefuzz.reports.screen import Screen, table
from shapefuzz.reports.terminal import runs_when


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
