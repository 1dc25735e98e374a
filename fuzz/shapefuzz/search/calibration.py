"""Corrects the roles of inputs by what running shows.

A role says what an input's values mean, such as a mask or a length. A pattern is one way to fill it, such as `fill=1`.
"""

import dataclasses
from collections.abc import Callable, Iterator

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import Role, fill
from hypothesis_onnx.inputs.space import Space
from shapefuzz.runtime.outcome import Outcome

Run = Callable[[Space, Recipe], Outcome]
_BY_RUNNING = "found by running"
_UNBOUNDED = 2**31 - 1


def calibrate(space: Space, base: Recipe, run: Run) -> tuple[Space, Recipe]:
    """Return the space with corrected roles, and the base with default values wherever those run.

    The base is the first input that was found to run. If the model refuses an input's default values even at the base's
    sizes, we misjudged that input.
    """
    cured = None
    if not _is_finite(run(space, base)):
        cured = next((cure for cure in _cures(space, base) if _is_finite(run(space, cure))), None)
    base = cured or base

    for name, role in space.roles.items():
        pattern = base.patterns[name]
        if pattern == role.usual[0] or role.branches or role.basis is Basis.STATED:
            continue  # it has its default already, or is not ours to correct
        with_default = base.refilled({name: role.usual[0]})
        outcome = run(space, with_default)
        if outcome.ok and (_is_finite(outcome) or not cured):
            base = with_default
            continue
        # An error on some ordinary floats, and not on others, is a fault of the model.
        is_fault = role.kind == "real" and not outcome.ok and pattern in role.usual
        if not is_fault:
            space = space.with_role(name, _corrected(role, pattern, base, gave_nan=outcome.ok))
            base = base.refilled({name: space.roles[name].usual[0]})
    return _with_needed_ids(space, base, run), base


def _is_finite(outcome: Outcome) -> bool:
    return outcome.ok and not any(value.has_nan or value.has_inf for value in outcome.outputs.values())


def _cures(space: Space, base: Recipe) -> Iterator[Recipe]:
    """Yield other values that may give finite results. The broad cures come first, as needless changes are undone."""
    floats = [name for name, role in space.roles.items() if role.kind == "real" and not role.samples]
    if floats:
        for pattern in ("image", "small", "fill=1"):
            yield base.refilled(dict.fromkeys(floats, pattern))
    for name, role in space.roles.items():
        if not role.samples and (role.is_guess or role.kind in ("mask", "padding", "scalar parameter")):
            for pattern in ("fill=0", "fill=1", "fill=2", "fill=0.5"):
                yield base.refilled({name: pattern})
    masks = [name for name, role in space.roles.items() if role.kind == "mask"]
    yield base.refilled(dict.fromkeys(masks, "fill=0"))


def _corrected(role: Role, pattern: str, base: Recipe, gave_nan: bool) -> Role:
    """Return the role of an input that works with this pattern, and not with its default one."""
    observed = dataclasses.replace(role, reason=_BY_RUNNING, basis=Basis.OBSERVED)
    if role.kind == "real" and gave_nan and pattern == "image":
        return dataclasses.replace(observed, kind="positive")
    if role.kind == "real":
        return dataclasses.replace(observed, trusted=(pattern,) if gave_nan else (pattern, "blank"))
    if role.kind == "mask" and pattern == "fill=0":
        return dataclasses.replace(observed, kind="padding")
    if role.kind == "padding" and pattern == "fill=1":
        return dataclasses.replace(observed, kind="mask")
    # A value that equals the size of a dim is taken for its length, unless it is so small that this may be chance.
    measured = [label for label, size in base.sizes.items() if size > 2 and fill(size) == pattern]
    if role.is_guess and measured:
        length = dataclasses.replace(observed, kind="length", low=1, high=_UNBOUNDED, dim=measured[0])
        return dataclasses.replace(length, trusted=("highest",))
    return dataclasses.replace(observed, trusted=(pattern,))


def _with_needed_ids(space: Space, base: Recipe, run: Run) -> Space:
    """Trust only ids like those of the user's sample, where that holds one which the model needs and others lack."""
    for name, role in space.roles.items():
        if not role.samples or role.kind != "index" or not role.landmarks or role.trusted:
            continue
        generated = role.usual[len(role.samples) :]
        if not run(space, base.refilled({name: generated[0]})).ok:
            passing = [pattern for pattern in generated if run(space, base.refilled({name: pattern})).ok]
            space = space.with_role(name, dataclasses.replace(role, trusted=(*passing[:1], role.usual[0])))
    return space
