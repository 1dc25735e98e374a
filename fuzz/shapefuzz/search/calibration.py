"""Corrects the roles of inputs by what running shows."""

import dataclasses
from collections.abc import Callable

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import Role, fill
from hypothesis_onnx.inputs.space import Space
from shapefuzz.runtime.outcome import Outcome

Run = Callable[[Space, Recipe], Outcome]
_BY_RUNNING = "found by running"
_UNBOUNDED = 2**31 - 1


def calibrate(space: Space, base: Recipe, run: Run) -> tuple[Space, Recipe]:
    """An input that the model refuses even at the base's sizes was misjudged, and is no fault of the model."""
    finite = _is_finite(run(space, base))
    cured = not finite and next((r for r in _cures(space, base) if _is_finite(run(space, r))), None)
    base = cured or base
    for name, role in space.roles.items():
        pattern = base.patterns[name]
        if pattern == role.usual[0] or role.branches or role.basis is Basis.STATED:
            continue
        usual = base.refilled({name: role.usual[0]})
        outcome = run(space, usual)
        if outcome.ok and (_is_finite(outcome) or not cured):
            base = usual
        elif role.kind != "real" or outcome.ok or pattern not in role.usual:
            space = space.with_role(name, _corrected(role, pattern, base, outcome.ok))
            base = base.refilled({name: space.roles[name].usual[0]})
    for name, role in space.roles.items():  # a sample may hold an id that the model needs, and that others lack
        if role.samples and role.kind == "index" and role.landmarks and not role.trusted:
            generated = role.usual[len(role.samples) :]
            if not run(space, base.refilled({name: generated[0]})).ok:
                passing = [pattern for pattern in generated if run(space, base.refilled({name: pattern})).ok]
                space = space.with_role(name, dataclasses.replace(role, trusted=(*passing[:1], role.usual[0])))
    return space, base


def _is_finite(outcome: Outcome) -> bool:
    return outcome.ok and not any(value.has_nan or value.has_inf for value in outcome.outputs.values())


def _cures(space: Space, base: Recipe) -> list[Recipe]:
    """Every input is changed in the end to as little as is needed, so the broad cures can come first."""
    floats = [name for name, role in space.roles.items() if role.kind == "real" and not role.samples]
    cures = [base.refilled(dict.fromkeys(floats, pattern)) for pattern in ("image", "small", "fill=1") if floats]
    for name, role in space.roles.items():
        if not role.samples and (role.is_guess or role.kind in ("mask", "padding", "scalar parameter")):
            cures += [base.refilled({name: pattern}) for pattern in ("fill=0", "fill=1", "fill=2", "fill=0.5")]
    masks = [name for name, role in space.roles.items() if role.kind == "mask"]
    return [*cures, base.refilled(dict.fromkeys(masks, "fill=0"))]


def _corrected(role: Role, pattern: str, base: Recipe, gave_nan: bool) -> Role:
    renamed = dataclasses.replace(role, reason=_BY_RUNNING, basis=Basis.OBSERVED)
    if role.kind == "real" and gave_nan and pattern == "image":
        return dataclasses.replace(renamed, kind="positive")
    if role.kind == "real":
        return dataclasses.replace(renamed, trusted=(pattern,) if gave_nan else (pattern, "blank"))
    if (role.kind, pattern) in (("mask", "fill=0"), ("padding", "fill=1")):
        return dataclasses.replace(renamed, kind="padding" if role.kind == "mask" else "mask")
    measured = [label for label, size in base.sizes.items() if size > 2 and fill(size) == pattern]
    if role.is_guess and measured:
        return dataclasses.replace(
            renamed, kind="length", low=1, high=_UNBOUNDED, dim=measured[0], trusted=("highest",)
        )
    return dataclasses.replace(renamed, trusted=(pattern,))
