"""Everything that a model may be fed: its free dims, the ties between dims, and a role for each input."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.dims import Constraint, Declaration, Dim, DimKind, Generation, Tie
from hypothesis_onnx.inputs.feeds import Feed, axis_size, has_empty_input, measure, shapes_of
from hypothesis_onnx.inputs.filling import make_value
from hypothesis_onnx.inputs.identifiers import fresh_identifier, is_plain_name
from hypothesis_onnx.inputs.recipe import PerRecipe, Recipe
from hypothesis_onnx.inputs.roles import ONWARD, Role, split
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.unusual import EMPTY, MOST_ASPECT_RATIO, MOST_SAMPLE_ELEMENTS, UnusualInput, find_unusual
from hypothesis_onnx.model.signature import Axis, Port
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, at_least, equal
from hypothesis_onnx.shapes.sizes import Expr, Size, TooComplexError, Variable, evaluate, minimum, substitute, variable
from hypothesis_onnx.shapes.solver import solve

# The space, and the values that its methods take and return.
__all__ = [
    "EMPTY",
    "MOST_ASPECT_RATIO",
    "MOST_SAMPLE_ELEMENTS",
    "ONWARD",
    "Constraint",
    "Declaration",
    "Dim",
    "DimKind",
    "Feed",
    "Generation",
    "Space",
    "Tie",
    "UnusualInput",
    "axis_size",
    "has_empty_input",
    "is_plain_name",
    "measure",
    "shapes_of",
]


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
    declarations: tuple[Declaration, ...] = ()

    # Labels, and their sizes in terms of the free dims.

    @cached_property
    def ports(self) -> dict[str, Port]:
        return {port.name: port for port in self.inputs}

    @cached_property
    def places(self) -> dict[str, int]:
        """The place of each input in the signature."""
        return {port.name: place for place, port in enumerate(self.inputs)}

    def size(self, label: str) -> Size:
        return self.ties[label].size if label in self.ties else variable(label)

    @cached_property
    def least_with_flags(self) -> dict[str, int]:
        """The smallest ordinary value of each free dim and each flag."""
        return self.least | dict.fromkeys(self.flags, 0)

    def formula(self, label: str) -> "str | Size":
        """Return the free dim that a label equals, or else its size."""
        if label not in self.ties:
            return label
        size = self.ties[label].size
        if isinstance(size, Expr) and isinstance(size.atom, Variable):
            return size.atom.name
        return size

    def free(self, size: Size) -> Size:
        """Rewrite a size in terms of the free dims."""
        return substitute(size, self._tied)

    def free_condition(self, condition: Condition) -> Condition:
        return condition.substitute(self._tied)

    @cached_property
    def _tied(self) -> dict[str, Size]:
        return {label: tie.size for label, tie in self.ties.items()}

    def axes_of(self, label: str) -> list[Axis]:
        """Return the axes that always have this label's size."""
        return self._axes.get(self.formula(label), [])

    @cached_property
    def _axes(self) -> "dict[str | Size, list[Axis]]":
        """The inputs' axes, grouped by the free dim or the formula that gives their size."""
        axes: dict[str | Size, list[Axis]] = {}
        for axis, label in self.labels.items():
            axes.setdefault(self.formula(label), []).append(axis)
        return axes

    def inputs_of(self, label: str) -> set[str]:
        return {axis.input for axis in self.axes_of(label)}

    @cached_property
    def least(self) -> dict[str, int]:
        """The smallest ordinary size of each dim."""
        return {label: 0 if dim.kind == "cache" or dim.sizes.high == 0 else 1 for label, dim in self.dims.items()}

    @cached_property
    def sides(self) -> list[str]:
        return [label for label, dim in self.dims.items() if dim.kind == "side"]

    @cached_property
    def batch_axes(self) -> dict[str, int]:
        return self.sample_axes(self.batch) if self.batch else {}

    def sample_axes(self, label: str) -> dict[str, int]:
        """Return the axis of each input that has this dim. Rows that an index picks among are no samples."""
        axes = {axis.input: axis.position for axis in self.axes_of(label)}
        indices = [role for name, role in self.roles.items() if name in axes and role.kind == "index"]
        if any(role.dim and self.formula(role.dim) == label for role in indices):
            return {}
        return axes

    @cached_property
    def generation(self) -> Generation | None:
        """How far a decoder can generate before its positions run past their table. None for any other model.

        It needs one cache, and an input of positions whose last axis counts the new tokens.
        """
        caches = [label for label, dim in self.dims.items() if dim.kind == "cache"]
        if len(caches) != 1:
            return None
        for port in self.inputs:
            role = self.roles[port.name]
            last_label = self.labels.get(Axis(port.name, len(port.shape or ()) - 1))
            if role.kind != "position" or role.is_guess or role.dim or not last_label:
                continue
            new = self.formula(last_label)
            if isinstance(new, str) and new != caches[0]:
                return Generation(port.name, caches[0], new, int(role.high) + 1)
        return None

    # Names in formulas.

    def identifiers(self) -> dict[Axis, str]:
        """Return one axis for each label, with a name that Python takes: the label itself, or else INPUT_AXIS."""
        first_axes: dict[str, Axis] = {}
        for axis, label in self.labels.items():
            first_axes.setdefault(label, axis)
        taken = {*first_axes, *self.flags}
        names = {}
        for label, axis in first_axes.items():
            names[axis] = label if is_plain_name(label) else fresh_identifier(str(axis), taken)
        return names

    @cached_property
    def plain_names(self) -> dict[str, str]:
        """For each label and flag, its name in a formula that Python reads."""
        by_label = {self.labels[axis]: name for axis, name in self.identifiers().items()}
        names = {label: by_label[label] for label in self.reading_order if label in by_label}
        taken = set(names.values())
        for flag in self.flags:
            names[flag] = flag if is_plain_name(flag) else fresh_identifier(flag, taken)
        return names

    @cached_property
    def reading_order(self) -> dict[str, str]:
        """The labels in the order in which a sum names them: a cache comes before what is added to it."""
        labels = dict.fromkeys([*self.labels.values(), *self.dims])
        caches = {label for label, dim in self.dims.items() if dim.kind == "cache"}
        return {label: label for label in sorted(labels, key=lambda label: label not in caches)}

    # Changed copies.

    def tie(self, label: str, tie: Tie) -> "Space":
        """Return the space in which a label follows a formula of the free dims, and so is no longer free itself.

        Earlier ties are rewritten without it. A range that the user stated for it still holds, as a limit.
        """
        size = self.free(tie.size)
        ties = {}
        for other, earlier in self.ties.items():
            ties[other] = dataclasses.replace(earlier, size=substitute(earlier.size, {label: size}))
        ties[label] = dataclasses.replace(tie, size=size)
        formula = dataclasses.replace(self, ties=ties).formula(label)
        root = formula if isinstance(formula, str) else None

        dims, limits = dict(self.dims), dict(self.limits)
        dim = dims.pop(label, None)
        if dim and root is not None:
            dims[root] = _merged(dims[root], dim)
        if dim and dim.stated:
            limits[label] = dim.sizes
        batch = root if self.batch == label else self.batch
        return dataclasses.replace(self, dims=dims, limits=limits, ties=ties, batch=batch)

    def untie(self, label: str) -> "Space":
        """Return the space with a tied label free again. If it equalled one dim, it gets the sizes of that dim."""
        root = self.formula(label)
        if isinstance(root, str):
            dim = self.dims[root]
        else:
            dim = Dim(self.limits.get(label, SizeSet.of(0)), stated=label in self.limits)
        ties = {other: tie for other, tie in self.ties.items() if other != label}
        return dataclasses.replace(self, dims={**self.dims, label: dim}, ties=ties)

    def detach(self, axis: Axis, sizes: SizeSet) -> "Space":
        """Make one axis a free dim of its own, whatever its name says."""
        label = self.labels[axis]
        if list(self.labels.values()).count(label) > 1:
            label = str(axis)
        ties = {other: tie for other, tie in self.ties.items() if other != label}
        dims = {**self.dims, label: Dim(sizes)}
        return dataclasses.replace(self, labels={**self.labels, axis: label}, dims=dims, ties=ties)

    def constrained(self, constraint: Constraint) -> "Space":
        return dataclasses.replace(self, constraints=(*self.constraints, constraint))

    def with_role(self, name: str, role: Role) -> "Space":
        return dataclasses.replace(self, roles={**self.roles, name: role})

    # The sizes that cases may have, and those that the model is meant for.

    @cached_property
    def allowed(self) -> Condition:
        """What the user's ranges and the constraints allow, over all labels and flags."""
        parts = [dim.sizes.condition(variable(label)) for label, dim in self.dims.items()]
        parts += [sizes.condition(variable(label)) for label, sizes in self.limits.items()]
        parts += [at_least(tie.size, 0) for tie in self.ties.values()]
        parts += [constraint.condition for constraint in self.constraints]
        return all_of(parts)

    def admits(self, recipe: Recipe) -> bool:
        return self._admissions.of(recipe)

    @cached_property
    def _admissions(self) -> PerRecipe[bool]:
        return PerRecipe(self._is_allowed, follows_seed=bool(self.flags))

    def _is_allowed(self, recipe: Recipe) -> bool:
        values = self.point(recipe) if self.constraints else self.all_sizes(recipe)
        return self.allowed.holds(values)

    @cached_property
    def declarations_in_force(self) -> list[Declaration]:
        return [declaration for declaration in self.declarations if not declaration.is_overridden]

    @cached_property
    def intended(self) -> Condition:
        """What the exporter declared and the user has not overridden, over all labels."""
        return all_of(declaration.condition for declaration in self.declarations_in_force)

    @cached_property
    def intended_sizes(self) -> dict[str, SizeSet]:
        """For each free dim, the user's range if there is one, and otherwise the exporter's."""
        ranges = {label: dim.sizes for label, dim in self.dims.items()}
        for label, sizes in ranges.items():
            for declaration in self.declarations_in_force:
                if self.free(declaration.size) == variable(label):
                    sizes = sizes.intersection(declaration.ordinary) or sizes
            ranges[label] = sizes
        return ranges

    def declared_range(self, label: str) -> SizeSet | None:
        """Return the range that the exporter wrote for a label, or for another that always has the same size."""
        size = self.size(label)
        common = None
        for declaration in self.declarations:
            if self.free(declaration.size) == size:
                common = common.intersection(declaration.written) if common else declaration.written
        return common

    # Recipes.

    def recipe(self, sizes: Mapping[str, int], patterns: Mapping[str, str] | None = None, seed: int = 0) -> Recipe:
        """Return the nearest recipe of this space, with defaults for whatever is missing or does not apply."""
        nearest_sizes = {label: dim.sizes.nearest(sizes.get(label, 1)) for label, dim in self.dims.items()}
        chosen = {name: role.usual[0] for name, role in self.roles.items()}
        for name, pattern in (patterns or {}).items():
            if name in self.roles and self._accepts(name, pattern):
                chosen[name] = pattern
        return Recipe(nearest_sizes, chosen, seed)

    def _accepts(self, name: str, pattern: str) -> bool:
        is_onward = pattern == ONWARD and self.generation is not None and self.generation.input == name
        return is_onward or self.roles[name].accepts(pattern)

    def resized(self, recipe: Recipe, sizes: Mapping[str, int]) -> Recipe:
        """Return the recipe with the nearest sizes to these that the dims allow."""
        return recipe.resized({label: self.dims[label].sizes.nearest(size) for label, size in sizes.items()})

    def nearest(
        self,
        recipe: Recipe,
        condition: Condition = TRUE,
        least: int | Mapping[str, int] = 0,
        keep: Collection[str] = (),
    ) -> Recipe | None:
        """Return the admitted recipe that meets a condition and is most like this one. The dims in `keep` stay."""
        lows = {label: least if isinstance(least, int) else least[label] for label in self.dims}
        wanted = recipe.resized({label: max(size, lows[label]) for label, size in recipe.sizes.items()})
        if condition.holds(self.point(wanted)) and self.admits(wanted):
            return wanted
        kept = {label: recipe.sizes[label] for label in keep}
        try:
            demand = self.local(condition & self.allowed, recipe).substitute(kept)
            sizes = solve(demand, recipe.sizes, lows)
        except TooComplexError:
            return None
        return None if sizes is None else wanted.resized(sizes)

    def nearest_intended(self, recipe: Recipe, condition: Condition = TRUE) -> Recipe | None:
        """Like `nearest`, with no empty dim, and inside the declared ranges if any such recipe is."""
        inside = self.nearest(recipe, condition & self.intended, self.least) if self.declarations_in_force else None
        return inside or self.nearest(recipe, condition, self.least)

    @cached_property
    def generated(self) -> dict[str, str]:
        """For each input, the default pattern that is no sample, if it has one."""
        patterns = {}
        for name, role in self.roles.items():
            own = [pattern for pattern in role.usual if split(pattern)[0] != "sample"]
            patterns[name] = (own or role.usual)[0]
        return patterns

    def sample_recipe(self, index: int) -> Recipe:
        """Return the recipe that gives a sample just as it is."""
        sample = self.samples[index]
        sizes = measure(self.labels, sample)
        if self.dims.keys() - sizes.keys():  # a dim that is only part of a name, as h is of 2*h
            solved = solve(all_of(equal(self.size(label), size) for label, size in sizes.items()))
            sizes = (solved or {}) | sizes
        patterns = {name: "absent" if value is None else f"sample={index}" for name, value in sample.items()}
        return self.recipe(sizes, patterns).resized({label: sizes[label] for label in self.dims if label in sizes})

    @cached_property
    def sample_recipes(self) -> list[Recipe]:
        return [self.sample_recipe(index) for index in range(len(self.samples))]

    def is_sample(self, recipe: Recipe) -> bool:
        return recipe.uses_sample and recipe in self.sample_recipes

    # What a recipe stands for.

    def branch(self, recipe: Recipe) -> tuple[str, ...]:
        """Return the patterns of the inputs that select branches."""
        return tuple([recipe.patterns[name] for name in self._selectors])

    @cached_property
    def _selectors(self) -> list[str]:
        return [name for name, role in self.roles.items() if role.branches]

    def all_sizes(self, recipe: Recipe) -> dict[str, int]:
        """Return the size of every label, free or tied."""
        sizes = dict(recipe.sizes)
        if not self.ties and not self.branch_ties:
            return sizes
        for label, size in self.ties_in_branch(recipe).items():
            sizes[label] = int(evaluate(size, sizes))
        return sizes | {label: int(evaluate(size, sizes)) for label, size in self._tied.items()}

    def ties_in_branch(self, recipe: Recipe) -> dict[str, Size]:
        """Return the formula of each dim that is tied only in the branch which this recipe's flags select."""
        if not self.branch_ties:
            return {}
        flags = self._flag_values(recipe, recipe.sizes)
        return {label: self.free(tie.size) for when, label, tie in self.branch_ties if when.holds(flags)}

    def point(self, recipe: Recipe) -> dict[str, int]:
        """Return a value for every variable: each label, and each flag."""
        sizes = self.all_sizes(recipe)
        return sizes | self._flag_values(recipe, sizes) if self.flags else sizes

    def _flag_values(self, recipe: Recipe, sizes: Mapping[str, int]) -> dict[str, int]:
        """Return the number that a recipe feeds each flag, which is an input of one value that formulas may name."""
        values = {}
        for flag, name in self.flags.items():
            port = self.ports[name]
            # The ties of a branch depend on the flags, so the tied sizes may not be known yet.
            known_sizes = {**dict.fromkeys(self.ties, 1), **sizes}
            value = make_value(self, port, recipe, (1,) * len(port.shape or ()), known_sizes)
            values[flag] = 0 if value is None else int(value.item())
        return values

    def local(self, condition: Condition, recipe: Recipe) -> Condition:
        """Rewrite a condition in terms of the free dims alone, for the branch and the values of a recipe."""
        flags: dict[str, Size] = dict(self._flag_values(recipe, self.all_sizes(recipe)))
        for flag, name in self.flags.items():
            role = self.roles[name]
            if role.dim and recipe.patterns[name] == "highest":  # its value follows that dim
                flags[flag] = minimum(int(role.high), variable(role.dim) + role.dim_offset)
        return self.free_condition(condition.substitute(flags)).substitute(self.ties_in_branch(recipe))

    @cached_property
    def _layouts(self) -> dict[str, list[int | str]]:
        """For each input, the fixed size or the label of each axis."""
        layouts = {}
        for port in self.inputs:
            axes = enumerate(port.shape or ())
            layouts[port.name] = [
                size if isinstance(size, int) else self.labels[Axis(port.name, position)] for position, size in axes
            ]
        return layouts

    def shapes(self, recipe: Recipe) -> dict[str, tuple[int, ...]]:
        """Return each input's shape under a recipe. A tied size that would be negative is 0."""
        sizes = self.all_sizes(recipe)
        shapes = {}
        for name, layout in self._layouts.items():
            shapes[name] = tuple([size if isinstance(size, int) else max(0, sizes[size]) for size in layout])
        return shapes

    def elements(self, recipe: Recipe) -> int:
        return sum(map(math.prod, self.shapes(recipe).values()))

    def feed(self, recipe: Recipe, only: Collection[str] | None = None) -> Feed:
        sizes, shapes = self.all_sizes(recipe), self.shapes(recipe)
        ports = [port for port in self.inputs if only is None or port.name in only]
        return {port.name: make_value(self, port, recipe, shapes[port.name], sizes) for port in ports}

    # How a recipe stands to ordinary use.

    def empty_dims(self, recipe: Recipe) -> list[str]:
        """Return the dims that are 0. An empty cache does not count, since every first call has one."""
        if all(recipe.sizes.values()):
            return []
        return [label for label, size in recipe.sizes.items() if size == 0 and self.dims[label].kind != "cache"]

    def runs_past_its_positions(self, recipe: Recipe) -> bool:
        steps = self.generation
        return steps is not None and recipe.patterns[steps.input] == ONWARD and not steps.limit.holds(recipe.sizes)

    def unusual_input(self, recipe: Recipe) -> UnusualInput | None:
        """Return what puts a recipe outside ordinary use, if anything does. Declared ranges have no say in that."""
        return self._unusual_inputs.of(recipe)

    @cached_property
    def _unusual_inputs(self) -> PerRecipe[UnusualInput | None]:
        return PerRecipe(partial(find_unusual, self))

    def outside_declared(self, recipe: Recipe) -> list[Declaration]:
        """Return the declared ranges that a recipe lies outside, but for those that the user has overridden."""
        if not self.declarations_in_force:
            return []
        sizes = self.all_sizes(recipe)
        broken = [each for each in self.declarations_in_force if not each.condition.holds(sizes)]
        # A dim that is too small may just have been shrunk, so one that is too large says more.
        exceeded = [each for each in broken if evaluate(each.size, sizes) > each.ordinary.low]
        return exceeded or broken


def _merged(kept: Dim, tied: Dim) -> Dim:
    """Return the dim that two equal dims become. The user's range wins, and so does the more telling kind."""
    stricter = tied if tied.stated and not kept.stated else kept
    kinds = (kept.kind, tied.kind)
    kind = kept.kind
    if "batch" in kinds:
        kind = "batch"
    elif "cache" in kinds:
        kind = "cache"
    return Dim(stricter.sizes, kind, stricter.stated)
