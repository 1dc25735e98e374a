"""`shapefuzz inspect`: what the graph says about its inputs. Nothing is run."""

import dataclasses
import threading
from pathlib import Path

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.landmarks import sizes_to_try
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.commands.opening import open_model_or_pipeline
from shapefuzz.commands.pipelines import files_by_limit
from shapefuzz.commands.ranges import notes_on_declarations
from shapefuzz.commands.targeting import release_notes
from shapefuzz.core.results import Inspection
from shapefuzz.core.settings import Settings
from shapefuzz.model import surgery
from shapefuzz.pipelines.working import JoinedModel, outputs_for_checks
from shapefuzz.reports.envelopes import envelope_report
from shapefuzz.reports.inspections import constraint_rows
from shapefuzz.reports.pipelines import link_rows, misfit_notes
from shapefuzz.search.other_ways import other_ways
from shapefuzz.search.probe import openings, read_proof, valid_input
from shapefuzz.search.runs_when import runs_when


def inspect_model(path: Path, settings: Settings, stop: threading.Event) -> Inspection:
    """Return what a search would feed a model or a pipeline, and where its graph says that it runs."""
    with open_model_or_pipeline(path, settings, stop) as variant:
        said = list(settings.notes)
        proof = read_proof(variant, overrides_of(variant, settings, said.append))
        space, working = proof.space, variant.working
        first = valid_input(proof, openings(space)[0], variant)
        loose_ties = {way.label for way in other_ways(proof, first)} if first else set()
        ties = constraint_rows(space, working.describe, loose_ties)
        said += notes_on_declarations(space)
        if proof.covers_target:
            said += release_notes(variant)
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
