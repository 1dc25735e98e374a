"""`shapefuzz inspect`: what the graph says about its inputs. Nothing is run."""

import dataclasses
import threading
from pathlib import Path

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.landmarks import sizes_to_try
from hypothesis_onnx.inputs.space import Constraint, Space, Tie
from hypothesis_onnx.shapes.sizes import text
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.commands.opening import open_model_or_pipeline
from shapefuzz.commands.pipelines import files_by_limit
from shapefuzz.core.results import Inspection
from shapefuzz.core.settings import Settings
from shapefuzz.core.text import first_of
from shapefuzz.model import surgery
from shapefuzz.model.working import WorkingModel
from shapefuzz.pipelines.working import JoinedModel, outputs_for_checks
from shapefuzz.reports.envelopes import envelope_report
from shapefuzz.reports.inspections import BECAUSE
from shapefuzz.reports.pipelines import link_rows, misfit_notes
from shapefuzz.reports.rules import formula_text
from shapefuzz.search.probe import openings, read_proof, valid_input
from shapefuzz.search.runs_when import runs_when

_MOST_AXES_NAMED = 3


def inspect_model(path: Path, settings: Settings, stop: threading.Event) -> Inspection:
    with open_model_or_pipeline(path, settings, stop) as variant:
        proof = read_proof(variant, overrides_of(variant, settings))
        space, working = proof.space, variant.working
        first = valid_input(proof, openings(space)[0], variant)
        ties = _ties(space, working) + _shared_dims(space)
        said = list(settings.notes)
        if first is None:
            said.append("No sizes inside the ranges were found that satisfy the graph.")
        envelope = envelope_report(runs_when(proof, variant.graph), space, working.describe)
        if settings.pipeline and isinstance(working, JoinedModel):
            ties = link_rows(settings.pipeline) + ties
            said += misfit_notes(settings.pipeline)
            envelope = dataclasses.replace(envelope, set_by=files_by_limit(proof, working))
        # Some outputs of a pipeline's graph are there only for its checks.
        for_checks = outputs_for_checks(variant)
        has_known_batch = proof.rows is not None and proof.rows.basis is not Basis.GUESSED
        return Inspection(
            model=str(path),
            nodes=surgery.node_count(variant.model),
            inputs={
                port.name: (str(port), str(space.roles[port.name]), space.roles[port.name].reason)
                for port in space.inputs
            },
            outputs={port.name: str(port) for port in variant.outputs if port.name not in for_checks},
            ties=ties,
            sizes={label: sizes_to_try(space, label) for label in space.dims},
            batch=proof.rows.dim if proof.rows and has_known_batch else space.batch,
            passing=space.shapes(first) if first else None,
            note=" ".join(said) or None,
            envelope=envelope,
        )


def _ties(space: Space, working: WorkingModel) -> list[tuple[str, str]]:
    """Each relation between dims, with its reason."""

    def because(rule: Tie | Constraint) -> str:
        return f"{working.describe(rule.node)} demands it" if rule.node else BECAUSE[rule.basis]

    ties = []
    for label, tie in space.ties.items():
        ties.append((f"{label} = {text(tie.size, space.reading_order)}", because(tie)))
    for when, label, tie in space.branch_ties:
        ties.append((f"{label} = {text(tie.size, space.reading_order)} when {formula_text(when, space)}", because(tie)))
    for constraint in space.constraints:
        ties.append((formula_text(constraint.condition, space), because(constraint)))
    return ties


def _shared_dims(space: Space) -> list[tuple[str, str]]:
    shared = []
    for label in dict.fromkeys(space.labels.values()):
        axes = [str(axis) for axis, other in space.labels.items() if other == label]
        if len(axes) > 1:
            shared.append((f"{label} is shared by {first_of(axes, _MOST_AXES_NAMED)}", "they have the same name"))
    return shared
