"""Is a symptom on this input a failure, or only a warning?"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np

from hypothesis_onnx.recipe import Recipe
from hypothesis_onnx.roles import split
from hypothesis_onnx.space import EMPTY, Space
from shapefuzz.checks.symptom import Symptom

if TYPE_CHECKING:
    from shapefuzz.search.explorer import Explorer

_NEEDS = "it needs "
NEEDS_EMPTY = _NEEDS + EMPTY


def caveat(explorer: Explorer, recipe: Recipe, symptom: Symptom) -> str | None:
    """Why it is only a warning; None for a failure."""
    space = explorer.space
    if symptom.caveat or symptom.kind == "crash" or is_sample(space, recipe):
        return symptom.caveat
    oddity = space.oddity(recipe)
    if oddity == EMPTY and symptom.kind == "hang":
        return None
    if oddity:
        return _NEEDS + oddity
    for name, role in space.roles.items():
        is_guess = role.is_guess and _follows_a_guess(explorer, recipe, symptom, name) if not role.samples else False
        if is_guess or (role.kind == "knob" and _follows_a_knob(explorer, recipe, symptom, name)):
            return f"the values of {name!r} are only a guess; state them with --values or --sample"
        if role.kind == "index" and symptom.kind == "error" and (label := _counted_by(explorer, recipe, name)):
            return f"a special id must stand in {name!r} as many times as {label} is long"
    if symptom.kind == "nonfinite" and _follows_magnitudes(explorer, recipe, symptom):
        return "it goes away with smaller values"
    return None


def is_sample(space: Space, recipe: Recipe) -> bool:
    return any(recipe == space.sample_recipe(index) for index in range(len(space.samples)))


def _follows_a_guess(explorer: Explorer, recipe: Recipe, symptom: Symptom, name: str) -> bool:
    """Whether an error is at a node that takes an input's values, or goes away with other values."""
    if symptom.kind != "error" or symptom.node in explorer.space.roles[name].users:
        return symptom.kind == "error"
    others = (recipe.refilled({name: pattern}) for pattern in ("fill=0", "fill=1") if pattern != recipe.patterns[name])
    return any(explorer.subject.run(explorer.space.feed(other)).ok for other in others)


def _follows_a_knob(explorer: Explorer, recipe: Recipe, symptom: Symptom, name: str) -> bool:
    """That a small float input takes any value near 1 is a guess: a share or a probability stops there."""
    role = explorer.space.roles[name]
    if symptom.kind != "nonfinite" or recipe.patterns[name] in (role.usual[0], *role.branches):
        return False
    return not explorer.examine(recipe.refilled({name: role.usual[0]}), [symptom.kind]).shows(symptom.identity)


def _counted_by(explorer: Explorer, recipe: Recipe, name: str) -> str | None:
    """The dim of another input that has one row for each placeholder id, if an error goes away once it does."""
    space = explorer.space
    others = [label for label in space.dims if space.inputs_of(label) and name not in space.inputs_of(label)]
    if not others or not space.roles[name].landmarks or not isinstance(ids := space.feed(recipe)[name], np.ndarray):
        return None
    counts = {int(np.count_nonzero(ids == mark)) for mark in space.roles[name].landmarks} - {0}
    for label, count in itertools.product(others, sorted(counts)):
        matched = recipe.resized({label: count})
        if matched != recipe and space.admits(matched) and explorer.subject.run(space.feed(matched)).ok:
            plain = recipe.refilled({name: "random"})
            return label if plain != recipe and explorer.subject.run(space.feed(plain)).ok else None
    return None


def _follows_magnitudes(explorer: Explorer, recipe: Recipe, symptom: Symptom) -> bool:
    """Whether a NaN follows neither the shape nor a blank input, and goes away with smaller values."""

    def shows(other: Recipe) -> bool:
        return bool(explorer.examine(other, [symptom.kind]).shows(symptom.identity))

    floats = [name for name, role in explorer.space.roles.items() if role.kind == "real"]
    varied = [name for name in floats if split(recipe.patterns[name])[0] not in ("blank", "fill", "absent")]
    if not varied or shows(recipe.refilled(dict.fromkeys(varied, "small"))):
        return False
    base = explorer.base_for(recipe)
    by_chance = not all(shows(recipe.reseeded(recipe.seed + step)) for step in (1, 2, 3))
    return by_chance or base is None or shows(recipe.resized(base.sizes)) or recipe.patterns != base.patterns
