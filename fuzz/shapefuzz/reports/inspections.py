"""An inspection as the terminal shows it."""

from collections.abc import Collection

from rich.text import Text

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.space import Constraint, Space, Tie
from hypothesis_onnx.shapes.conditions import TRUE
from hypothesis_onnx.shapes.sizes import text
from shapefuzz.core.results import Inspection
from shapefuzz.core.text import count, first_of, printable
from shapefuzz.reports.declared import declaration_text, declarer
from shapefuzz.reports.filling import Describe
from shapefuzz.reports.phrases import inputs_text
from shapefuzz.reports.rules import formula_text
from shapefuzz.reports.screen import Screen, table
from shapefuzz.reports.terminal import runs_when

_MOST_AXES_NAMED = 3
# Why a tie between dims holds, where no node demands it.
BECAUSE = {
    Basis.STATED: "you said so",
    Basis.NAMED: "its name says so",
    Basis.OBSERVED: "running showed it",
    Basis.GUESSED: "a mask is as large as the ids",
}


def constraint_rows(space: Space, describe: Describe, loose: Collection[str] = ()) -> list[tuple[str, str]]:
    """List each tie, constraint and declared range with its reason. The graph also runs off the `loose` ties."""

    def because(rule: Tie | Constraint) -> str:
        return f"{describe(rule.node)} demands it" if rule.node else BECAUSE[rule.basis]

    rows = []
    for label, tie in space.ties.items():
        reason = because(tie)
        if tie.node and label in loose:
            reason = f"it is the usual way through {describe(tie.node)}, which takes others too"
        rows.append((f"{label} = {text(tie.size, space.reading_order)}", reason))
    for when, label, tie in space.branch_ties:
        rows.append((f"{label} = {text(tie.size, space.reading_order)} when {formula_text(when, space)}", because(tie)))
    rows += [(formula_text(constraint.condition, space), because(constraint)) for constraint in space.constraints]
    for label in dict.fromkeys(space.labels.values()):
        axes = [str(axis) for axis, other in space.labels.items() if other == label]
        if len(axes) > 1:
            rows.append((f"{label} is shared by {first_of(axes, _MOST_AXES_NAMED)}", "they have the same name"))
    for declaration in space.declarations:
        if declaration.condition != TRUE:
            overridden = ", but you said otherwise" if declaration.is_overridden else ""
            rows.append((declaration_text(declaration, space), f"{declarer(declaration)} declared it{overridden}"))
    return rows


def show_inspection(screen: Screen, inspection: Inspection) -> None:
    """Show what `shapefuzz inspect` found: the ports, the constraints, the formula and the first sizes."""
    blocks = [
        table([("input", "type", "values", "because"), *((name, *about) for name, about in inspection.inputs.items())]),
        table([("output", "type"), *inspection.outputs.items()]),
    ]
    if inspection.ties:
        blocks.append(table([("constraint", "because"), *inspection.ties]))
    if formula := runs_when(screen, inspection.envelope):
        blocks.append(formula)
    if inspection.sizes:
        rows = []
        for label, sizes in inspection.sizes.items():
            is_unnamed_batch = label == inspection.batch and label != "batch"
            rows.append((f"{label} (the batch)" if is_unnamed_batch else label, ", ".join(map(str, sizes))))
        blocks.append(table([("dim", "sizes tried first"), *rows]))
    if inspection.passing:
        shapes = {name: str(list(shape)) for name, shape in inspection.passing.items()}
        blocks.append(screen.field("  starts at  ", inputs_text(shapes, most=6), "dim"))
    if inspection.note:
        blocks.append(screen.field("  note  ", inspection.note, "dim"))
    title = Text.assemble((printable(inspection.model), "bold"), (f"   {count(inspection.nodes, 'node')}", "dim"))
    screen.show([title, *(line for block in blocks for line in (Text(), *block))])
