"""Is a symptom on this input a failure, or only a warning?"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import EMPTY, Space
from shapefuzz.checks.symptom import Symptom

if TYPE_CHECKING:
    from shapefuzz.search.explorer import Explorer

_NEEDS = "it needs "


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
    for name, doubt in itertools.product(space.roles, _DOUBTS.get(symptom.kind, ())):
        if why := doubt(explorer, recipe, symptom, name):
            return why
    if symptom.kind == "nonfinite" and _follows_magnitudes(explorer, recipe, symptom):
        return "it goes away with smaller values"
    return None


def is_sample(space: Space, recipe: Recipe) -> bool:
    return any(recipe == space.sample_recipe(index) for index in range(len(space.samples)))


def _runs(explorer: Explorer, recipe: Recipe) -> bool:
    return explorer.space.admits(recipe) and explorer.variant.run(explorer.space.feed(recipe)).ok


def _shows(explorer: Explorer, recipe: Recipe, symptom: Symptom) -> bool:
    return bool(explorer.examine(recipe, [symptom.kind]).shows(symptom.identity))


def _only_a_guess(name: str) -> str:
    return f"the values of {name!r} are only a guess; state them with --values or --sample"


def _guessed_values(explorer: Explorer, recipe: Recipe, symptom: Symptom, name: str) -> str | None:
    """The error is at a node that takes an input's values, or goes away with other values."""
    role = explorer.space.roles[name]
    if not role.is_guess or role.samples:
        return None
    others = (recipe.refilled({name: pattern}) for pattern in ("fill=0", "fill=1") if pattern != recipe.patterns[name])
    return _only_a_guess(name) if symptom.node in role.users or any(_runs(explorer, r) for r in others) else None


def _sizes_of_a_sample(explorer: Explorer, recipe: Recipe, symptom: Symptom, name: str) -> str | None:
    """A sample's list of sizes may describe its other inputs, which have since been cropped or tiled."""
    space, graph = explorer.space, explorer.variant.graph
    pattern, index = split(recipe.patterns[name])
    if space.roles[name].kind != "size" or pattern != "sample" or symptom.node is None:
        return None
    is_resized = recipe.sizes != space.sample_recipe(int(index)).sizes
    if is_resized and name in graph.ancestors(graph.nodes[symptom.node].input):
        return f"the sizes in your sample's {name!r} need not fit inputs of other shapes"
    return None


def _counted_id(explorer: Explorer, recipe: Recipe, symptom: Symptom, name: str) -> str | None:
    """Another input has one row for each placeholder id, and the error goes away once the two agree."""
    space, role = explorer.space, explorer.space.roles[name]
    others = [label for label in space.dims if space.inputs_of(label) and name not in space.inputs_of(label)]
    if role.kind != "index" or not role.landmarks or not others:
        return None
    ids = np.asarray(space.feed(recipe)[name])
    counts = {int(np.count_nonzero(ids == mark)) for mark in role.landmarks} - {0}
    for label, count in itertools.product(others, sorted(counts)):
        if _runs(explorer, recipe.resized({label: count})) and _runs(explorer, recipe.refilled({name: "random"})):
            return f"a special id must stand in {name!r} as many times as {label} is long"
    return None


def _guessed_knob(explorer: Explorer, recipe: Recipe, symptom: Symptom, name: str) -> str | None:
    """That a small float input takes any value near 1 is a guess: a share or a probability stops there."""
    role = explorer.space.roles[name]
    if role.kind != "knob" or recipe.patterns[name] in (role.usual[0], *role.branches):
        return None
    return None if _shows(explorer, recipe.refilled({name: role.usual[0]}), symptom) else _only_a_guess(name)


def _all_padding(explorer: Explorer, recipe: Recipe, symptom: Symptom, name: str) -> str | None:
    """A row that holds only an id which the graph looks for is as degenerate as an all-zero mask."""
    role = explorer.space.roles[name]
    if role.kind != "index" or not role.landmarks or (ids := np.asarray(explorer.space.feed(recipe)[name])).ndim < 2:
        return None
    is_padding = any((ids == mark).all(axis=-1).any() for mark in role.landmarks)
    if is_padding and not _shows(explorer, recipe.refilled({name: "random"}), symptom):
        return f"{_NEEDS}nothing but one special id, such as padding, in a row of {name!r}"
    return None


# For each kind, the reasons to think that the values of one input were not valid.
_DOUBTS: dict[str, tuple[Callable[[Explorer, Recipe, Symptom, str], str | None], ...]] = {
    "error": (_guessed_values, _sizes_of_a_sample, _counted_id),
    "nonfinite": (_guessed_knob, _all_padding),
}


def _follows_magnitudes(explorer: Explorer, recipe: Recipe, symptom: Symptom) -> bool:
    """Whether a NaN follows neither the shape nor a blank input, and goes away with smaller values."""
    floats = [name for name, role in explorer.space.roles.items() if role.kind == "real"]
    varied = [name for name in floats if split(recipe.patterns[name])[0] not in ("blank", "fill", "absent")]
    if not varied or _shows(explorer, recipe.refilled(dict.fromkeys(varied, "small")), symptom):
        return False
    base = explorer.base_for(recipe)
    by_chance = not all(_shows(explorer, recipe.reseeded(recipe.seed + step), symptom) for step in (1, 2, 3))
    if by_chance or base is None:
        return True
    return _shows(explorer, recipe.resized(base.sizes), symptom) or recipe.patterns != base.patterns
