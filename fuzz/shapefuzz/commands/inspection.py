"""`shapefuzz inspect`: what the graph says about its inputs. Nothing is run."""

import threading
from pathlib import Path

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.landmarks import sizes_to_try
from hypothesis_onnx.inputs.space import Constraint, Space, Tie
from hypothesis_onnx.shapes.sizes import text
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.core.results import Inspection
from shapefuzz.core.settings import Settings
from shapefuzz.core.text import first_of
from shapefuzz.model import surgery
from shapefuzz.model.variant import open_variant
from shapefuzz.model.working import WorkingModel
from shapefuzz.reports.envelopes import envelope_report
from shapefuzz.reports.inspections import BECAUSE
from shapefuzz.reports.rules import formula_text
from shapefuzz.search.probe import openings, read_proof, valid_input
from shapefuzz.search.runs_when import runs_when

_MOST_AXES_NAMED = 3


def inspect_model(path: Path, settings: Settings, stop: threading.Event) -> Inspection:
    with open_variant(path, settings, stop) as variant:
        proof = read_proof(variant, overrides_of(variant, settings))
        space = proof.space
        first = valid_input(proof, openings(space)[0], variant)
        return Inspection(
            model=str(path),
            nodes=surgery.node_count(variant.model),
            inputs={
                port.name: (str(port), str(space.roles[port.name]), space.roles[port.name].reason)
                for port in space.inputs
            },
            outputs={port.name: str(port) for port in variant.outputs},
            ties=_ties(space, variant.working),
            sizes={label: sizes_to_try(space, label) for label in space.dims},
            batch=proof.rows.dim if proof.rows and proof.rows.basis is not Basis.GUESSED else space.batch,
            passing=space.shapes(first) if first else None,
            note=None if first else "No sizes inside the ranges were found that satisfy the graph.",
            envelope=envelope_report(runs_when(proof, variant.graph), space, variant.working.describe),
        )


def _ties(space: Space, working: WorkingModel) -> list[tuple[str, str]]:
    def because(rule: Tie | Constraint) -> str:
        return f"{working.describe(rule.node)} demands it" if rule.node else BECAUSE[rule.basis]

    ties = [(f"{label} = {text(tie.size, space.reading_order)}", because(tie)) for label, tie in space.ties.items()]
    ties += [
        (f"{n} = {text(tie.size, space.reading_order)} when {formula_text(when, space)}", because(tie))
        for when, n, tie in space.branch_ties
    ]
    ties += [(formula_text(constraint.condition, space), because(constraint)) for constraint in space.constraints]
    for label in dict.fromkeys(space.labels.values()):
        if len(axes := [str(axis) for axis, other in space.labels.items() if other == label]) > 1:
            ties.append((f"{label} is shared by {first_of(axes, _MOST_AXES_NAMED)}", "they have the same name"))
    return ties
