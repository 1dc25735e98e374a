"""`shapefuzz profile`: time and memory by size, the largest sizes that fit, and the shapes for a server."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.shapes.conditions import TRUE, all_of
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.commands.opening import with_usable_targets
from shapefuzz.commands.starting import oracle_for
from shapefuzz.commands.targeting import load_on_targets, target_notes, targets_title
from shapefuzz.core.budget import Budget
from shapefuzz.core.profiles import Cost, Profile
from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import NOTHING, Target
from shapefuzz.model.variant import open_variant
from shapefuzz.profiling.limits import Line
from shapefuzz.profiling.measuring import Meter
from shapefuzz.profiling.serving import serving, usual_input
from shapefuzz.reports.rules import formula_text
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.probe import probe, read_proof
from shapefuzz.search.workload import DEFAULT_SECONDS

# Enough for a few runs near --timeout in each dim.
_PROFILE_SECONDS = 180


@contextlib.contextmanager
def open_oracle(path: Path, settings: Settings, stop: threading.Event, notes: list[str]) -> Iterator[Oracle]:
    """The model with an input that runs. Nothing is compared, and rows that mix count whatever the checks are."""
    if settings.target.file:
        raise InputError(f"{settings.target} is no ONNX model, so it has no symbolic shapes. Name another --target.")
    settings = with_usable_targets(dataclasses.replace(settings, compare=Target(NOTHING), checks=None))
    with open_variant(path, settings, stop) as variant:
        overrides = overrides_of(variant, settings, notes.append)
        if not (loaded := load_on_targets(variant, None)).ok:
            said = loaded.said.rstrip(".")
            raise InputError(f"{path} does not load: {said}. `shapefuzz run` shows why.")
        notes += target_notes(variant, None)
        probed = probe(variant, read_proof(variant, overrides), overrides, settings.memory, Budget.of(DEFAULT_SECONDS))
        if not probed.bases:
            raise InputError(
                f"{path}: no generated input ran within the limits, so nothing can be measured. "
                "Raise --memory or --timeout, state sizes with --dim, or give a real input with --sample FILE."
            )
        yield oracle_for(variant, probed, settings, None)


def profile_model(path: Path, settings: Settings, stop: threading.Event, announce: Callable[[str], None]) -> Profile:
    notes: list[str] = []
    with open_oracle(path, settings, stop, notes) as oracle:
        space, meter = oracle.space, Meter(oracle, Budget.of(settings.time or _PROFILE_SECONDS), announce)
        usual = usual_input(oracle, meter)
        if obstacle := meter.obstacle(usual):
            shapes = ", ".join(f"{name}{list(shape)}" for name, shape in space.shapes(usual).items())
            flag = {"memory": "--memory", "time": "--timeout"}.get(obstacle)
            said = f"does not fit {flag}. Raise that" if flag else "fails when it is run again. See `shapefuzz run`"
            raise InputError(f"{path}: even {shapes} {said}, or choose smaller sizes with --dim.")
        plan = serving(oracle, meter, usual)
        lines = {
            label: Line(meter, usual, label) for label, dim in space.dims.items() if dim.sizes.low != dim.sizes.high
        }
        dims = {label: line.profile() for label, line in lines.items()}
        if not oracle.proof.analysis.is_proved:
            notes.append("The graph's shapes are known only in part, so predictions are rough.")
        oracle.variant.working.require_unchanged()
        between = oracle.proof.runs & all_of(constraint.condition for constraint in space.constraints)
        return Profile(
            str(path),
            targets_title(oracle.variant, None),
            dict(usual.sizes),
            Cost(0, *meter.spent[usual], measured=True),
            settings.memory,
            meter.loaded_memory,
            meter.measures_memory,
            dims,
            dataclasses.replace(plan, condition=None if between == TRUE else formula_text(between, space)),
            tuple(notes),
        )
