"""`shapefuzz inspect`: what a search would feed a model, and why."""

import threading
from pathlib import Path

from hypothesis_onnx import formulas
from hypothesis_onnx.landmarks import sizes_to_try
from hypothesis_onnx.space import Space
from shapefuzz.engine.trial import overrides_of
from shapefuzz.graphs import surgery
from shapefuzz.graphs.subject import open_subject
from shapefuzz.results import Inspection
from shapefuzz.runtime import messages
from shapefuzz.search.budget import Budget
from shapefuzz.search.phases import DEFAULT_SECONDS
from shapefuzz.search.probe import probe, read_space
from shapefuzz.settings import Settings


def inspect_model(path: Path, settings: Settings, stop: threading.Event) -> Inspection:
    """The probe runs too, since running confirms what the graph suggests, and adds to it."""
    with open_subject(path, settings, stop) as subject:
        overrides = overrides_of(subject)
        if (loaded := subject.runner.load(subject.program())).ok:
            probed = probe(subject, overrides, Budget(subject.lab, DEFAULT_SECONDS), lambda: None)
            space = probed.space
            passing = space.shapes(probed.bases[0]) if probed.bases else None
            note = None if probed.bases else "No generated input passed. Give a real one with --sample FILE."
        else:
            space, passing = read_space(subject, overrides), None
            note = f"The model does not load, so nothing was confirmed by running: {messages.essence(loaded.message)}"
        return Inspection(
            model=str(path),
            nodes=surgery.node_count(subject.model),
            inputs={
                port.name: (str(port), str(space.roles[port.name]), space.roles[port.name].reason)
                for port in space.inputs
            },
            outputs={port.name: str(port) for port in subject.outputs},
            ties=_ties(space),
            sizes={label: sizes_to_try(space, label) for label in space.dims},
            batch=space.batch,
            passing=passing,
            note=note,
        )


def _ties(space: Space) -> list[tuple[str, str]]:
    ties = [(f"{label} = {formulas.show(tie.formula)}", tie.reason) for label, tie in space.ties.items()]
    for label in dict.fromkeys(space.labels.values()):
        if len(axes := [str(axis) for axis, other in space.labels.items() if other == label]) > 1:
            listed = ", ".join(axes[:3]) + (f" and {len(axes) - 3} more" if len(axes) > 3 else "")
            ties.append((f"{label} is shared by {listed}", "they have the same name"))
    return ties
