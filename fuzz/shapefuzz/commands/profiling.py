"""`shapefuzz profile`: time and memory by size, the largest sizes that fit, and the shapes for a server."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.commands.opening import with_usable_targets
from shapefuzz.commands.ranges import notes_on_declarations
from shapefuzz.commands.starting import oracle_for
from shapefuzz.commands.targeting import load_on_targets, target_notes, targets_title
from shapefuzz.core.budget import Budget
from shapefuzz.core.profiles import Cost, Profile
from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import NOTHING, Target
from shapefuzz.model.variant import open_variant
from shapefuzz.profiling.cliffs import find_cliff
from shapefuzz.profiling.corners import find_corners, usual_input, varying_dims
from shapefuzz.profiling.measuring import Meter
from shapefuzz.profiling.retention import idle_memory, memory_per_shape
from shapefuzz.profiling.serving import plan_serving
from shapefuzz.profiling.sweeping import DimSweep
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.probe import probe, read_proof
from shapefuzz.search.workload import DEFAULT_SECONDS

# Enough for a few runs near --timeout in each dim.
_PROFILE_SECONDS = 180
# Each stage may take this share of the time that is left when it starts. The sweeps of the dims get the rest.
_CORNERS_SHARE = 0.4
_CLIFFS_SHARE = 0.2
_RETENTION_SHARE = 0.6


@contextlib.contextmanager
def open_oracle(path: Path, settings: Settings, stop: threading.Event, notes: list[str]) -> Iterator[Oracle]:
    """Open a model, and find an input that runs.

    The config's choice of checks is ignored, since the advice on batching always needs the check for mixed rows.
    """
    if settings.target.file:
        raise InputError(f"{settings.target} is no ONNX model, so it has no symbolic shapes. Name another --target.")
    settings = with_usable_targets(dataclasses.replace(settings, compare=Target(NOTHING), checks=None))
    with open_variant(path, settings, stop) as variant:
        overrides = overrides_of(variant, settings, notes.append)
        loaded = load_on_targets(variant, None)
        if not loaded.ok:
            said = loaded.said.rstrip(".")
            raise InputError(f"{path} does not load: {said}. `shapefuzz run` shows why.")
        notes += target_notes(variant, None)
        probed = probe(variant, read_proof(variant, overrides), overrides, settings.memory, Budget.of(DEFAULT_SECONDS))
        if not probed.bases:
            raise InputError(
                f"{path}: no generated input ran within the limits, so nothing can be measured. "
                "Raise --memory or --timeout, state sizes with --dim, or give a real input with --sample FILE."
            )
        notes += notes_on_declarations(probed.proof.space)
        yield oracle_for(variant, probed, settings, None)


def profile_model(
    path: Path, settings: Settings, callers: int, stop: threading.Event, announce: Callable[[str], None]
) -> Profile:
    """Measure a model with so many threads calling one session at once. `announce` hears what is being done."""
    if callers > 1 and settings.target.runtime != "onnxruntime":
        raise InputError(
            f"--callers {callers} needs ONNX Runtime, whose sessions take several calls at once. "
            f"Leave it out, or name another --target than {settings.target}."
        )
    notes: list[str] = []
    with open_oracle(path, settings, stop, notes) as oracle:
        meter = Meter(oracle, callers, announce)
        budget = Budget.of(settings.time or _PROFILE_SECONDS)
        usual = usual_input(meter, budget)
        _require_fit(path, meter, usual, budget)
        corners = find_corners(meter, usual, _part_of(budget, _CORNERS_SHARE))
        serving = plan_serving(meter, corners)

        labels = varying_dims(meter)
        for_cliffs = _part_of(budget, _CLIFFS_SHARE)
        cliffs = {label: find_cliff(meter, corners, label, for_cliffs) for label in labels}
        for_retention = _part_of(budget, _RETENTION_SHARE)
        per_shape = memory_per_shape(meter, corners, for_retention)
        idle = idle_memory(meter, corners, for_retention)
        dims = {}
        for done, label in enumerate(labels):
            for_this_dim = _part_of(budget, 1 / (len(labels) - done))
            dims[label] = DimSweep(meter, usual, label).profile(cliffs[label], for_this_dim)

        if not oracle.proof.analysis.is_proved:
            notes.append("The graph's shapes are known only in part, so predictions are rough.")
        oracle.variant.working.require_unchanged()
        at_usual = meter.measured[usual]
        return Profile(
            model=str(path),
            target=targets_title(oracle.variant, None),
            callers=callers,
            at=dict(usual.sizes),
            cost=Cost(0, at_usual.seconds, at_usual.memory, measured=True),
            memory_limit=settings.memory,
            loaded_memory=meter.loaded_memory,
            memory_is_measured=meter.measures_memory,
            dims=dims,
            idle_memory=idle,
            memory_per_shape=per_shape,
            serving=serving,
            notes=tuple(notes),
        )


def _part_of(budget: Budget, share: float) -> Budget:
    return budget.within(share * budget.left)


def _require_fit(path: Path, meter: Meter, recipe: Recipe, budget: Budget) -> None:
    """Raise InputError unless the input from which all measuring starts runs within the limits."""
    obstacle = meter.obstacle(recipe, budget)
    if obstacle is None:
        return
    shapes = ", ".join(f"{name}{list(shape)}" for name, shape in meter.oracle.space.shapes(recipe).items())
    if meter.callers > 1:
        shapes += f" with {meter.callers} callers"
    if obstacle == "error":
        problem = "fails when it is run again. See `shapefuzz run`"
    else:
        flag = "--memory" if obstacle == "memory" else "--timeout"
        problem = f"does not fit {flag}. Raise that"
    raise InputError(f"{path}: even {shapes} {problem}, or choose smaller sizes with --dim.")
