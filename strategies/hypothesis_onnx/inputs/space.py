"""Everything that a model may be fed: its free dims, the ties between dims, and a role for each input."""

import dataclasses
import keyword
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.arrays import fit, make_array
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import LEFT_PADDED, Role, split
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.model.signature import ITEMS, Axis, Port
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, any_of, at_least, at_most, equal, in_range
from hypothesis_onnx.shapes.sizes import Expr, Size, TooComplexError, Variable, evaluate, minimum, substitute, variable
from hypothesis_onnx.shapes.solver import solve

Feed = dict[str, Any]
DimKind = Literal["batch", "side", "cache", "samples", "length", "items"]
# The pattern of positions that count on from the cache, as in generation.
ONWARD = "onward"

# An image that is narrower than this is no picture that anyone takes.
MOST_ASPECT_RATIO = 50
# A limit that only a larger sample reaches, as most overflows are, bites in no ordinary use.
MOST_SAMPLE_ELEMENTS = 4_000_000


@dataclass(frozen=True)
class UnusualInput:
    """What puts an input outside ordinary use."""

    kind: Literal["empty", "values", "left padding", "part", "sliver", "generation"]
    input: str | None = None
    # What its role calls the unusual values.
    values: str | None = None

    @property
    def is_empty(self) -> bool:
        return self.kind == "empty"

    @property
    def is_left_padding(self) -> bool:
        return self.kind == "left padding"


EMPTY = UnusualInput("empty")


@dataclass(frozen=True)
class Dim:
    sizes: SizeSet
    kind: DimKind = "length"
    # The user stated these sizes, so a 0 among them is ordinary.
    stated: bool = False


@dataclass(frozen=True)
class Tie:
    size: Size
    basis: Basis
    # The node that demands it.
    node: str | None = None


@dataclass(frozen=True)
class Constraint:
    """What every case obeys, where no tie can say it."""

    condition: Condition
    basis: Basis
    node: str | None = None


class Generation(NamedTuple):
    """An input of positions, the dims of the cache and of the new tokens, and the rows of the positions' table."""

    input: str
    past: str
    new: str
    rows: int

    @property
    def limit(self) -> Condition:
        return at_most(variable(self.past) + variable(self.new), self.rows)


@dataclass(frozen=True)
class Space:
    """Each dynamic axis has a label. A label is either a free dim, or tied to a formula over free dims."""

    inputs: tuple[Port, ...]
    labels: Mapping[Axis, str]
    dims: Mapping[str, Dim]
    ties: Mapping[str, Tie] = field(default_factory=dict)
    # Ties of free dims that hold only under a setting of the flags.
    branch_ties: tuple[tuple[Condition, str, Tie], ...] = ()
    constraints: tuple[Constraint, ...] = ()
    # The variable for each one-element input whose value decides a branch or a size.
    flags: Mapping[str, str] = field(default_factory=dict)
    roles: Mapping[str, Role] = field(default_factory=dict)
    # Sizes that the user allows for labels that are tied.
    limits: Mapping[str, SizeSet] = field(default_factory=dict)
    samples: tuple[Feed, ...] = ()
    # The label that the user, a name or an operator shows to be the batch, if one does.
    batch: str | None = None
    # If it is STATED and there is no batch, the user has said that there is none.
    batch_basis: Basis = Basis.GUESSED
    # Sizes that stand in the graph, the likeliest limits first.
    landmarks: tuple[int, ...] = ()

    @cached_property
    def ports(self) -> dict[str, Port]:
        return {port.name: port for port in self.inputs}

    def size(self, label: str) -> Size:
        return self.ties[label].size if label in self.ties else variable(label)

    def formula(self, label: str) -> "str | Size":
        """The free dim that a label equals, or else its size."""
        size = self.ties[label].size if label in self.ties else label
        return size.atom.name if isinstance(size, Expr) and isinstance(size.atom, Variable) else size

    def free(self, size: Size) -> Size:
        """In terms of the free dims."""
        return substitute(size, self._tied)

    def free_condition(self, condition: Condition) -> Condition:
        return condition.substitute(self._tied)

    @cached_property
    def _tied(self) -> dict[str, Size]:
        return {label: tie.size for label, tie in self.ties.items()}

    def axes_of(self, label: str) -> list[Axis]:
        """The axes that always have this label's size."""
        return self._axes.get(self.formula(label), [])

    @cached_property
    def _axes(self) -> "dict[str | Size, list[Axis]]":
        axes: dict[str | Size, list[Axis]] = {}
        for axis, label in self.labels.items():
            axes.setdefault(self.formula(label), []).append(axis)
        return axes

    def identifiers(self) -> dict[Axis, str]:
        """One axis for each label, with a name for it that Python takes: the label itself, or else INPUT_AXIS."""
        first = {label: axis for axis, label in reversed(list(self.labels.items()))}
        taken = {*self.labels.values(), *self.flags}
        return {
            axis: label if is_plain_name(label) else fresh_identifier(str(axis), taken)
            for axis, label in self.labels.items()
            if first[label] == axis
        }

    @cached_property
    def plain_names(self) -> dict[str, str]:
        """For each label and flag, its name in a formula that Python reads."""
        found = {self.labels[axis]: name for axis, name in self.identifiers().items()}
        names = {label: found[label] for label in self.reading_order if label in found}
        taken = set(names.values())
        return names | {flag: flag if is_plain_name(flag) else fresh_identifier(flag, taken) for flag in self.flags}

    @cached_property
    def reading_order(self) -> dict[str, str]:
        """The labels as a sum names them: a cache comes before what is added to it."""
        labels = dict.fromkeys([*self.labels.values(), *self.dims])
        is_cache = {label for label, dim in self.dims.items() if dim.kind == "cache"}
        return {label: label for label in sorted(labels, key=lambda label: label not in is_cache)}

    @cached_property
    def generated(self) -> dict[str, str]:
        """For each input, the default pattern that is no sample, if it has one."""
        return {
            name: next((pattern for pattern in role.usual if split(pattern)[0] != "sample"), role.usual[0])
            for name, role in self.roles.items()
        }

    def resized(self, recipe: Recipe, sizes: Mapping[str, int]) -> Recipe:
        """With the nearest sizes that the dims allow."""
        return recipe.resized({name: self.dims[name].sizes.nearest(size) for name, size in sizes.items()})

    def inputs_of(self, label: str) -> set[str]:
        return {axis.input for axis in self.axes_of(label)}

    def tie(self, label: str, tie: Tie) -> "Space":
        size = self.free(tie.size)
        ties = {
            name: dataclasses.replace(other, size=substitute(other.size, {label: size}))
            for name, other in self.ties.items()
        }
        ties[label] = dataclasses.replace(tie, size=size)
        formula = dataclasses.replace(self, ties=ties).formula(label)
        dims, limits = dict(self.dims), dict(self.limits)
        if (was := dims.pop(label, None)) and isinstance(formula, str):
            kept = dims[formula]
            stricter = was if was.stated and not kept.stated else kept
            kinds = (was.kind, kept.kind)
            kind: DimKind = "batch" if "batch" in kinds else "cache" if "cache" in kinds else kept.kind
            dims[formula] = Dim(stricter.sizes, kind, stricter.stated)
        if was and was.stated:
            limits[label] = was.sizes
        batch = self.batch if self.batch != label else formula if isinstance(formula, str) else None
        return dataclasses.replace(self, dims=dims, limits=limits, ties=ties, batch=batch)

    def untie(self, label: str) -> "Space":
        root = self.formula(label)
        dim = Dim(self.limits.get(label, SizeSet.of(0)), stated=label in self.limits)
        ties = {name: tie for name, tie in self.ties.items() if name != label}
        dims = {**self.dims, label: self.dims[root] if isinstance(root, str) else dim}
        return dataclasses.replace(self, dims=dims, ties=ties)

    def detach(self, axis: Axis, sizes: SizeSet) -> "Space":
        """Make one axis a free dim of its own, whatever its name says."""
        label = self.labels[axis]
        own = str(axis) if sum(other == label for other in self.labels.values()) > 1 else label
        ties = {name: tie for name, tie in self.ties.items() if name != own}
        return dataclasses.replace(
            self, labels={**self.labels, axis: own}, dims={**self.dims, own: Dim(sizes)}, ties=ties
        )

    def constrained(self, constraint: Constraint) -> "Space":
        return dataclasses.replace(self, constraints=(*self.constraints, constraint))

    def with_role(self, name: str, role: Role) -> "Space":
        return dataclasses.replace(self, roles={**self.roles, name: role})

    def recipe(self, sizes: Mapping[str, int], patterns: Mapping[str, str] | None = None, seed: int = 0) -> Recipe:
        """The nearest recipe of this space, with defaults for whatever is missing or does not apply."""
        given = patterns or {}
        return Recipe(
            {name: dim.sizes.nearest(sizes.get(name, 1)) for name, dim in self.dims.items()},
            {
                name: given[name] if name in given and self._accepts(name, given[name]) else role.usual[0]
                for name, role in self.roles.items()
            },
            seed,
        )

    def _accepts(self, name: str, pattern: str) -> bool:
        is_onward = pattern == ONWARD and self.generation is not None and self.generation.input == name
        return is_onward or self.roles[name].accepts(pattern)

    def sample_recipe(self, index: int) -> Recipe:
        """The recipe that gives a sample just as it is."""
        sample = self.samples[index]
        sizes = measure(self.labels, sample)
        if self.dims.keys() - sizes.keys():  # a dim that is only part of a name, as h is of 2*h
            sizes = (solve(all_of(equal(self.size(label), size) for label, size in sizes.items())) or {}) | sizes
        patterns = {name: "absent" if value is None else f"sample={index}" for name, value in sample.items()}
        return self.recipe(sizes, patterns).resized({name: sizes[name] for name in self.dims if name in sizes})

    @cached_property
    def sample_recipes(self) -> list[Recipe]:
        return list(map(self.sample_recipe, range(len(self.samples))))

    def is_sample(self, recipe: Recipe) -> bool:
        return recipe.uses_sample and recipe in self.sample_recipes

    def branch(self, recipe: Recipe) -> tuple[str, ...]:
        """The patterns of the inputs that select branches."""
        return tuple(recipe.patterns[name] for name, role in self.roles.items() if role.branches)

    def all_sizes(self, recipe: Recipe) -> dict[str, int]:
        sizes = dict(recipe.sizes)
        for label, size in self.ties_in_branch(recipe).items():
            sizes[label] = int(evaluate(size, sizes))
        return sizes | {label: int(evaluate(size, sizes)) for label, size in self._tied.items()}

    def ties_in_branch(self, recipe: Recipe) -> dict[str, Size]:
        flags = self._flag_values(recipe, recipe.sizes) if self.branch_ties else {}
        return {label: self.free(tie.size) for when, label, tie in self.branch_ties if when.holds(flags)}

    def point(self, recipe: Recipe) -> dict[str, int]:
        """A value for every variable: each label, and each flag."""
        sizes = self.all_sizes(recipe)
        return sizes | self._flag_values(recipe, sizes)

    def _flag_values(self, recipe: Recipe, sizes: Mapping[str, int]) -> dict[str, int]:
        places = {port.name: place for place, port in enumerate(self.inputs)}
        values = {}
        for flag, name in self.flags.items():
            port, sizes = self.inputs[places[name]], {**dict.fromkeys(self.ties, 1), **sizes}
            value = self._value(port, recipe, (1,) * len(port.shape or ()), sizes, places[name])
            values[flag] = 0 if value is None else int(value.item())
        return values

    def admits(self, recipe: Recipe) -> bool:
        return self.allowed.holds(self.point(recipe) if self.constraints else self.all_sizes(recipe))

    @cached_property
    def allowed(self) -> Condition:
        """What the ranges and the constraints allow, over all labels and flags."""
        ranges = [*((label, dim.sizes) for label, dim in self.dims.items()), *self.limits.items()]
        return all_of(
            [
                *(any_of(in_range(variable(label), *span) for span in sizes.spans) for label, sizes in ranges),
                *(at_least(tie.size, 0) for tie in self.ties.values()),
                *(constraint.condition for constraint in self.constraints),
            ]
        )

    def local(self, condition: Condition, recipe: Recipe) -> Condition:
        """In terms of the free dims alone, for the branch and the values of a recipe."""
        flags: dict[str, Size] = dict(self._flag_values(recipe, self.all_sizes(recipe)))
        for flag, name in self.flags.items():
            if (role := self.roles[name]).dim and recipe.patterns[name] == "highest":
                flags[flag] = minimum(int(role.high), variable(role.dim) + role.dim_offset)
        return self.free_condition(condition.substitute(flags)).substitute(self.ties_in_branch(recipe))

    @cached_property
    def least(self) -> dict[str, int]:
        """The smallest ordinary size of each dim."""
        return {label: int(dim.kind != "cache" and dim.sizes.high != 0) for label, dim in self.dims.items()}

    def nearest(
        self,
        recipe: Recipe,
        condition: Condition = TRUE,
        least: int | Mapping[str, int] = 0,
        keep: Collection[str] = (),
    ) -> Recipe | None:
        """The admitted recipe that meets a condition and is most like this one, with the sizes of some dims kept."""
        lows = {label: least if isinstance(least, int) else least[label] for label in self.dims}
        wanted = recipe.resized({label: max(size, lows[label]) for label, size in recipe.sizes.items()})
        if condition.holds(self.point(wanted)) and self.admits(wanted):
            return wanted
        try:
            kept = {label: recipe.sizes[label] for label in keep}
            sizes = solve(self.local(condition & self.allowed, recipe).substitute(kept), recipe.sizes, lows)
        except TooComplexError:
            return None
        return None if sizes is None else wanted.resized(sizes)

    @cached_property
    def generation(self) -> Generation | None:
        caches = [label for label, dim in self.dims.items() if dim.kind == "cache"]
        for port in self.inputs if len(caches) == 1 else ():
            role, last = self.roles[port.name], self.labels.get(Axis(port.name, len(port.shape or ()) - 1))
            is_bounded = role.kind == "position" and not role.is_guess and not role.dim
            if is_bounded and last and isinstance(new := self.formula(last), str) and new != caches[0]:
                return Generation(port.name, caches[0], new, int(role.high) + 1)
        return None

    def runs_past_its_positions(self, recipe: Recipe) -> bool:
        steps = self.generation
        return steps is not None and recipe.patterns[steps.input] == ONWARD and not steps.limit.holds(recipe.sizes)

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
        return self.sample_axes(self.batch) if self.batch else {}

    def sample_axes(self, label: str) -> dict[str, int]:
        """The axis of each input that has this dim. Nothing if an index picks among its rows: they are no samples."""
        axes = {axis.input: axis.position for axis in self.axes_of(label)}
        indices = [role for name, role in self.roles.items() if name in axes and role.kind == "index"]
        if any(role.dim and self.formula(role.dim) == label for role in indices):
            return {}
        return axes

    @cached_property
    def sides(self) -> list[str]:
        return [name for name, dim in self.dims.items() if dim.kind == "side"]

    def empty_dims(self, recipe: Recipe) -> list[str]:
        return [name for name, size in recipe.sizes.items() if size == 0 and self.dims[name].kind != "cache"]

    def unusual_input(self, recipe: Recipe) -> UnusualInput | None:
        """What puts a recipe outside ordinary use, if anything does."""
        if any(not self.dims[name].stated for name in self.empty_dims(recipe)):
            return EMPTY
        if self.generation and self.runs_past_its_positions(recipe) and not self._is_generation_promised(recipe):
            return UnusualInput("generation", self.generation.input)
        left_padded = None
        for name, pattern in recipe.patterns.items():
            if pattern == LEFT_PADDED:  # it is the mildest, so anything else that is unusual outranks it
                left_padded = left_padded or UnusualInput("left padding", name)
            elif why := self.roles[name].unusual.get(pattern):
                return UnusualInput("values", name, why)
            elif self._has_empty_part(recipe, name):
                return UnusualInput("part", name)
        sides = [recipe.sizes[name] for name in self.sides if recipe.sizes[name]]
        if sides and max(sides) > MOST_ASPECT_RATIO * min(sides):
            return UnusualInput("sliver")
        return left_padded

    def _is_generation_promised(self, recipe: Recipe) -> bool:
        """Whether the user's own ranges or conditions let generation go as far as this recipe does."""
        steps = self.generation
        assert steps
        promised = {
            label: size if self.dims[label].stated else self.least[label] for label, size in recipe.sizes.items()
        }
        total = variable(steps.past) + variable(steps.new)
        has_stated_total = any(self.size(label) == total for label in self.limits)
        stated = [each.condition for each in self.constraints if each.basis is Basis.STATED]
        has_condition = any(steps.past in condition.variables for condition in stated)
        return not steps.limit.holds(promised) or has_stated_total or has_condition

    def _has_empty_part(self, recipe: Recipe, name: str) -> bool:
        """Whether an input cuts another into more parts than that has rows."""
        role = self.roles[name]
        if role.kind not in ("parts", "offsets") or not role.dim:
            return False
        parts = self.shapes(recipe)[name][0]
        if recipe.patterns[name] == "bounds":
            parts -= 1
        return not 0 < parts <= self.all_sizes(recipe)[role.dim]

    def feed(self, recipe: Recipe, only: Collection[str] | None = None) -> Feed:
        sizes, shapes = self.all_sizes(recipe), self.shapes(recipe)
        return {
            port.name: self._value(port, recipe, shapes[port.name], sizes, index)
            for index, port in enumerate(self.inputs)
            if only is None or port.name in only
        }

    def _value(self, port: Port, recipe: Recipe, shape: tuple[int, ...], sizes: Mapping[str, int], place: int) -> Any:
        pattern = recipe.patterns[port.name]
        if pattern == ONWARD and self.generation:
            return np.broadcast_to(np.arange(shape[-1]) + sizes[self.generation.past], shape).astype(
                port.dtype, order="C"
            )
        name, argument = split(pattern)
        if name == "absent":
            return None
        items = sizes[self.labels[Axis(port.name, ITEMS)]] if port.container == "sequence" else 1
        role = self.roles[port.name]
        high = max(0, min(role.high, sizes[role.dim] + evaluate(role.dim_offset, sizes))) if role.dim else role.high
        if name == "sample":
            return _fit_sample(self.samples[int(argument)][port.name], shape, items, role, high)
        random = np.random.default_rng((recipe.seed, place))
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


def is_plain_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name not in ("min", "max")


def fresh_identifier(text: str, taken: set[str]) -> str:
    """It is added to the names that are taken."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    name = name if is_plain_name(name) else f"_{name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name
