"""`shapefuzz inspect`: what a search would feed a model, and why."""

import threading
from pathlib import Path

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.landmarks import sizes_to_try
from hypothesis_onnx.inputs.space import Space
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.core.budget import Budget
from shapefuzz.core.results import Inspection
from shapefuzz.core.settings import Settings
from shapefuzz.model import surgery
from shapefuzz.model.variant import open_variant
from shapefuzz.runtime import messages
from shapefuzz.search.phases import DEFAULT_SECONDS
from shapefuzz.search.probe import probe, read_space


def inspect_model(path: Path, settings: Settings, stop: threading.Event) -> Inspection:
    """The probe runs too, since running confirms what the graph suggests, and adds to it."""
    with open_variant(path, settings, stop) as variant:
        overrides = overrides_of(variant, settings)
        if (loaded := variant.runner.load(variant.program())).ok:
            probed = probe(variant, overrides, settings.memory, Budget.of(DEFAULT_SECONDS))
            space = probed.space
            passing = space.shapes(probed.bases[0]) if probed.bases else None
            note = None if probed.bases else "No generated input passed. Give a real one with --sample FILE."
        else:
            space, passing = read_space(variant, overrides), None
            note = f"The model does not load, so nothing was confirmed by running: {messages.essence(loaded.message)}"
        return Inspection(
            model=str(path),
            nodes=surgery.node_count(variant.model),
            inputs={
                port.name: (str(port), str(space.roles[port.name]), space.roles[port.name].reason)
                for port in space.inputs
            },
            outputs={port.name: str(port) for port in variant.outputs},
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
