"""Was the input really an ordinary one? Other inputs are run to tell."""

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph
from shapefuzz.core import faults
from shapefuzz.core.verdicts import Caveat, Symptom
from shapefuzz.search.runlog import Result


@dataclass(frozen=True)
class Doubts:
    space: Space
    graph: Graph
    examine: Callable[[Recipe, Collection[str]], Result]
    recipe: Recipe
    symptom: Symptom

    def caveat(self, base: Recipe | None) -> Caveat | None:
        if self.space.is_sample(self.recipe):
            return self.symptom.caveat
        oddity = self.space.oddity(self.recipe)
        if (caveat := faults.caveat_of(self.symptom, oddity)) or oddity:
            return caveat
        doubts = {
            "error": (self._guessed_values, self._sizes_of_a_sample, self._counted_id),
            "nonfinite": (self._guessed_knob, self._all_padding),
            "step_mismatch": (self._special_id,),
        }
        for name, doubt in itertools.product(self.space.roles, doubts.get(self.symptom.kind, ())):
            if caveat := doubt(name):
                return caveat
        return faults.FollowsMagnitudes() if self.symptom.kind == "nonfinite" and self._needs_large(base) else None

    def _runs(self, recipe: Recipe) -> bool:
        return self.space.admits(recipe) and self.examine(recipe, ()).ran

    def _shows(self, recipe: Recipe) -> bool:
        return bool(self.examine(recipe, [self.symptom.kind]).shows(self.symptom.identity))

    def _guessed_values(self, name: str) -> Caveat | None:
        """The error is at a node that takes an input's values, or goes away with other values."""
        role, recipe = self.space.roles[name], self.recipe
        if not role.is_guess or role.samples:
            return None
        others = (recipe.refilled({name: other}) for other in ("fill=0", "fill=1") if other != recipe.patterns[name])
        return faults.GuessedValues(name) if self.symptom.node in role.users or any(map(self._runs, others)) else None

    def _sizes_of_a_sample(self, name: str) -> Caveat | None:
        """A sample's list of sizes may describe its other inputs, which have since been cropped or tiled."""
        pattern, index = split(self.recipe.patterns[name])
        if self.space.roles[name].kind != "size" or pattern != "sample" or self.symptom.node is None:
            return None
        is_resized = self.recipe.sizes != self.space.sample_recipe(int(index)).sizes
        is_read = name in self.graph.ancestors(self.graph.nodes[self.symptom.node].input)
        return faults.SizesOfASample(name) if is_resized and is_read else None

    def _counted_id(self, name: str) -> Caveat | None:
        """Another input has one row for each placeholder id, and the error goes away once the two agree."""
        space, role, recipe = self.space, self.space.roles[name], self.recipe
        if role.kind != "index" or not role.landmarks:
            return None
        others = [label for label in space.dims if space.inputs_of(label) and name not in space.inputs_of(label)]
        ids = np.asarray(space.feed(recipe)[name])
        counts = {int(np.count_nonzero(ids == mark)) for mark in role.landmarks} - {0}
        for label, count in itertools.product(others, sorted(counts)):
            if self._runs(recipe.resized({label: count})) and self._runs(recipe.refilled({name: "random"})):
                return faults.CountedId(name, label)
        return None

    def _guessed_knob(self, name: str) -> Caveat | None:
        """That a small float input takes any value near 1 is a guess: a share or a probability stops there."""
        role = self.space.roles[name]
        if role.kind != "knob" or self.recipe.patterns[name] in (role.usual[0], *role.branches):
            return None
        return None if self._shows(self.recipe.refilled({name: role.usual[0]})) else faults.GuessedValues(name)

    def _all_padding(self, name: str) -> Caveat | None:
        """A row that shows only an id which the graph looks for is as degenerate as an all-zero mask."""
        role = self.space.roles[name]
        if role.kind != "index" or not role.landmarks or np.ndim((feed := self.space.feed(self.recipe))[name]) < 2:
            return None
        ids, masks = np.asarray(feed[name]), [n for n, other in self.space.roles.items() if other.kind == "mask"]
        hidden = [np.asarray(feed[mask]) == 0 for mask in masks if np.shape(feed[mask]) == ids.shape]
        is_padding = any(np.any([ids == mark, *hidden], axis=0).all(axis=-1).any() for mark in role.landmarks)
        return (
            faults.AllPadding(name) if is_padding and not self._shows(self.recipe.refilled({name: "random"})) else None
        )

    def _special_id(self, name: str) -> Caveat | None:
        """Some models count positions by the ids that are no padding, and a cache does not keep that count."""
        role = self.space.roles[name]
        if role.kind != "index" or not np.isin(self.space.feed(self.recipe)[name], role.landmarks).any():
            return None
        return None if self._shows(self.recipe.refilled({name: "random"})) else faults.SpecialId(name)

    def _needs_large(self, base: Recipe | None) -> bool:
        """Whether a NaN follows neither the shape nor a blank input, and goes away with smaller values."""
        recipe = self.recipe
        floats = [name for name, role in self.space.roles.items() if role.kind == "real"]
        varied = [name for name in floats if split(recipe.patterns[name])[0] not in ("blank", "fill", "absent")]
        if not varied or self._shows(recipe.refilled(dict.fromkeys(varied, "small"))):
            return False
        by_chance = not all(self._shows(recipe.reseeded(recipe.seed + step)) for step in (1, 2, 3))
        if by_chance or base is None:
            return True
        return self._shows(recipe.resized(base.sizes)) or recipe.patterns != base.patterns
