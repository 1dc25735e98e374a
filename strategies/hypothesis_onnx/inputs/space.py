"""Everything that a model may be fed: its free dims, the ties between dims, and a role for each input."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import onnx

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.arrays import fit, make_array
from hypothesis_onnx.inputs.formulas import Formula
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import Role, split
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.model.signature import ITEMS, Axis, Port

Feed = dict[str, Any]
DimKind = Literal["batch", "side", "cache", "samples", "length", "items"]

# An image that is narrower than this is no picture that anyone takes.
MOST_ASPECT_RATIO = 50


@dataclass(frozen=True)
class Oddity:
    """What puts an input outside ordinary use."""

    kind: Literal["empty", "values", "part", "sliver", "generation"]
    input: str | None = None
    # What its role calls the unusual values.
    values: str | None = None

    @property
    def is_empty(self) -> bool:
        return self.kind == "empty"


EMPTY = Oddity("empty")


@dataclass(frozen=True)
class Dim:
    sizes: SizeSet
    kind: DimKind = "length"
    # The user stated these sizes, so a 0 among them is ordinary.
    stated: bool = False
    # Sizes that the graph expects of this very dim.
    hints: tuple[int, ...] = ()


@dataclass(frozen=True)
class Tie:
    formula: Formula
    reason: str
    stated: bool = False


@dataclass(frozen=True)
class Space:
    """Each dynamic axis has a label. A label is either a free dim, or tied to a formula over free dims."""

    inputs: tuple[Port, ...]
    labels: Mapping[Axis, str]
    dims: Mapping[str, Dim]
    ties: Mapping[str, Tie] = field(default_factory=dict)
    roles: Mapping[str, Role] = field(default_factory=dict)
    # Sizes that the user allows for labels that are tied.
    limits: Mapping[str, SizeSet] = field(default_factory=dict)
    samples: tuple[Feed, ...] = ()
    # The label that names or operators show to be the batch, if they show one.
    batch: str | None = None
    # Sizes that stand in the graph, the likeliest limits first.
    landmarks: tuple[int, ...] = ()

    def formula(self, label: str) -> Formula:
        return self.ties[label].formula if label in self.ties else label

    def axes_of(self, label: str) -> list[Axis]:
        """The axes that always have this label's size."""
        return [axis for axis, other in self.labels.items() if self.formula(other) == self.formula(label)]

    def inputs_of(self, label: str) -> set[str]:
        return {axis.input for axis in self.axes_of(label)}

    def tie(self, label: str, formula: Formula, reason: str, stated: bool = False) -> "Space":
        formula = formulas.substitute(formula, {name: tie.formula for name, tie in self.ties.items()})
        ties = {
            name: dataclasses.replace(tie, formula=formulas.substitute(tie.formula, {label: formula}))
            for name, tie in self.ties.items()
        }
        dims, limits = dict(self.dims), dict(self.limits)
        if (was := dims.pop(label, None)) and isinstance(formula, str):
            kept = dims[formula]
            stricter = was if was.stated and not kept.stated else kept
            kinds = (was.kind, kept.kind)
            kind: DimKind = "batch" if "batch" in kinds else "cache" if "cache" in kinds else kept.kind
            dims[formula] = Dim(stricter.sizes, kind, stricter.stated, (*kept.hints, *was.hints))
        if was and was.stated:
            limits[label] = was.sizes
        batch = self.batch if self.batch != label else formula if isinstance(formula, str) else None
        ties[label] = Tie(formula, reason, stated)
        return dataclasses.replace(self, dims=dims, limits=limits, ties=ties, batch=batch)

    def detach(self, axis: Axis, sizes: SizeSet) -> "Space":
        """Make one axis a free dim of its own, whatever its name says."""
        label = self.labels[axis]
        shared = sum(other == label for other in self.labels.values()) > 1
        own = str(axis) if shared else label
        root = self.formula(label)
        kind = self.dims[root].kind if isinstance(root, str) else "length"
        ties = {name: tie for name, tie in self.ties.items() if name != own}
        dims = {**self.dims, own: Dim(sizes, kind)}
        return dataclasses.replace(self, labels={**self.labels, axis: own}, dims=dims, ties=ties)

    def with_role(self, name: str, role: Role) -> "Space":
        return dataclasses.replace(self, roles={**self.roles, name: role})

    def recipe(self, sizes: Mapping[str, int], patterns: Mapping[str, str] | None = None, seed: int = 0) -> Recipe:
        """The nearest recipe of this space, with defaults for whatever is missing or does not apply."""
        given = patterns or {}
        return Recipe(
            {name: dim.sizes.nearest(sizes.get(name, 1)) for name, dim in self.dims.items()},
            {
                name: given[name] if name in given and role.accepts(given[name]) else role.usual[0]
                for name, role in self.roles.items()
            },
            seed,
        )

    def sample_recipe(self, index: int) -> Recipe:
        """The recipe that gives a sample just as it is."""
        sample = self.samples[index]
        sizes = measure(self.labels, sample)
        for label, size in list(sizes.items()):
            root = self.formula(label)
            if len(names := formulas.variables(root)) == 1 and names[0] not in sizes:
                fitting = (guess for guess in range(2 * size + 2) if formulas.evaluate(root, {names[0]: guess}) == size)
                sizes[names[0]] = next(fitting, 1)
        patterns = {name: "absent" if value is None else f"sample={index}" for name, value in sample.items()}
        return self.recipe(sizes, patterns).resized({name: sizes[name] for name in self.dims if name in sizes})

    def is_sample(self, recipe: Recipe) -> bool:
        return recipe.uses_sample and recipe in map(self.sample_recipe, range(len(self.samples)))

    def branch(self, recipe: Recipe) -> tuple[str, ...]:
        """The patterns of the inputs that select branches."""
        return tuple(recipe.patterns[name] for name, role in self.roles.items() if role.branches)

    def all_sizes(self, recipe: Recipe) -> Mapping[str, int]:
        tied = {label: formulas.evaluate(tie.formula, recipe.sizes) for label, tie in self.ties.items()}
        return {**recipe.sizes, **tied}

    def admits(self, recipe: Recipe) -> bool:
        sizes = self.all_sizes(recipe)
        return (
            all(sizes[name] in dim.sizes for name, dim in self.dims.items())
            and all(sizes[label] >= 0 for label in self.ties)
            and all(sizes[label] in allowed for label, allowed in self.limits.items())
        )

    @cached_property
    def _layouts(self) -> dict[str, tuple[int | str, ...]]:
        return {
            port.name: tuple(
                size if isinstance(size, int) else self.labels[Axis(port.name, position)]
                for position, size in enumerate(port.shape or ())
            )
            for port in self.inputs
        }

    def shapes(self, recipe: Recipe) -> dict[str, tuple[int, ...]]:
        sizes = self.all_sizes(recipe)
        return {
            name: tuple([size if isinstance(size, int) else max(0, sizes[size]) for size in layout])
            for name, layout in self._layouts.items()
        }

    def elements(self, recipe: Recipe) -> int:
        return sum(map(math.prod, self.shapes(recipe).values()))

    @cached_property
    def batch_axes(self) -> dict[str, int]:
        """Where each input has its independent samples. They are not independent if an index picks among them."""
        axes = {axis.input: axis.position for axis in self.axes_of(self.batch)} if self.batch else {}
        roles = [role for name, role in self.roles.items() if name in axes and role.kind == "index"]
        return {} if any(role.dim and self.formula(role.dim) == self.batch for role in roles) else axes

    @cached_property
    def sides(self) -> list[str]:
        return [name for name, dim in self.dims.items() if dim.kind == "side"]

    def empty_dims(self, recipe: Recipe) -> list[str]:
        return [name for name, size in recipe.sizes.items() if size == 0 and self.dims[name].kind != "cache"]

    def oddity(self, recipe: Recipe) -> Oddity | None:
        """What puts a recipe outside ordinary use, if anything does."""
        if any(not self.dims[name].stated for name in self.empty_dims(recipe)):
            return EMPTY
        for name, pattern in recipe.patterns.items():
            if why := self.roles[name].unusual.get(pattern):
                return Oddity("values", name, why)
            if (role := self.roles[name]).kind in ("parts", "offsets") and role.dim:
                parts = self.shapes(recipe)[name][0] - (pattern == "bounds")
                if not 0 < parts <= self.all_sizes(recipe)[role.dim]:
                    return Oddity("part", name)
        sides = [recipe.sizes[name] for name in self.sides if recipe.sizes[name]]
        if sides and max(sides) > MOST_ASPECT_RATIO * min(sides):
            return Oddity("sliver")
        return None

    def feed(self, recipe: Recipe) -> Feed:
        sizes, shapes = self.all_sizes(recipe), self.shapes(recipe)
        return {
            port.name: self._value(port, recipe.patterns[port.name], shapes[port.name], sizes, (recipe.seed, index))
            for index, port in enumerate(self.inputs)
        }

    def _value(
        self, port: Port, pattern: str, shape: tuple[int, ...], sizes: Mapping[str, int], seed: tuple[int, int]
    ) -> Any:
        name, argument = split(pattern)
        if name == "absent":
            return None
        items = sizes[self.labels[Axis(port.name, ITEMS)]] if port.container == "sequence" else 1
        role = self.roles[port.name]
        high = max(0, min(role.high, sizes[role.dim] + role.dim_offset)) if role.dim else role.high
        if name == "sample":
            return _fit_sample(self.samples[int(argument)][port.name], shape, items, role, high)
        random = np.random.default_rng(seed)
        if port.container == "map":
            keys = role.landmarks or (("a", "b") if port.key_type == onnx.TensorProto.STRING else (0, 1))
            values = make_array(port, role, pattern, (len(keys),), random, high)
            return dict(zip(keys, values.tolist(), strict=True))
        batch_axis = self.batch_axes.get(port.name, 0)
        arrays = [make_array(port, role, pattern, shape, random, high, batch_axis) for _ in range(items)]
        return arrays if port.container == "sequence" else arrays[0]


def _fit_sample(sample: Any, shape: tuple[int, ...], items: int, role: Role, high: float) -> Any:
    if isinstance(sample, dict):
        return sample
    if isinstance(sample, list):
        as_given = not sample or (len(sample), sample[0].shape) == (items, shape)
        return sample if as_given else [fit(sample[index % len(sample)], shape) for index in range(items)]
    array = fit(sample, shape)
    if role.kind == "index" and role.landmarks and array.size and sample.ndim and sample.shape[-1] > 1:
        # Each row of ids keeps its last one, which may end the text, and has it only once.
        array = np.concatenate([fit(sample[..., :-1], shape)[..., :-1], fit(sample[..., -1:], (*shape[:-1], 1))], -1)
    if role.dim and array.size and array.dtype.kind in "iu" and array.max() > high:
        return np.asarray(np.minimum(array, int(high)), array.dtype)  # a length follows its cropped dim
    return array


def axis_size(axis: Axis, feed: Feed) -> int | None:
    value = feed.get(axis.input)
    if isinstance(value, list):
        if axis.position == ITEMS:
            return len(value)
        value = value[0] if value else None
    return value.shape[axis.position] if isinstance(value, np.ndarray) and axis.position < value.ndim else None


def measure(labels: Mapping[Axis, str], feed: Feed) -> dict[str, int]:
    """The size that a feed gives each label."""
    return {label: size for axis, label in labels.items() if (size := axis_size(axis, feed)) is not None}


def shapes_of(feed: Feed) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feed.items() if isinstance(value, np.ndarray)}


def has_empty_input(feed: Feed) -> bool:
    def is_empty(value: object) -> bool:
        if isinstance(value, list):
            return not value or any(map(is_empty, value))
        return getattr(value, "size", None) == 0

    return any(map(is_empty, feed.values()))
