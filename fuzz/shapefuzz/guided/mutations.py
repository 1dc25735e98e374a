"""Small changes to a recipe. Each stays inside the sizes and the values that the space allows."""

import math
import random
from collections.abc import Callable, Sequence

from hypothesis_onnx.inputs.landmarks import sizes_to_try
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import number, split
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph

_MOST_CONSTANTS = 256
_LARGEST_CONSTANT = 2**24
# Constants up to here are mostly axes, and the small steps cover them anyway.
_MOST_AXES = 4
_WHOLE_KINDS = ("index", "position", "count", "selector")
_STEPS = (1, 1, 1, 2, 2, 3, 4, 8, 16, 32)
# Empty inputs and unusual values mostly give warnings, so they get this share of the draws.
_ODD_SHARE = 0.04
# These mutants get fresh values too. The others keep theirs, so that a reading shows the effect of the change alone.
_RESEED_SHARE = 0.3


def graph_constants(graph: Graph) -> list[float]:
    found = (graph.constant(name) for name in graph.tensors)
    numbers = dict.fromkeys(value for values in found if values is not None for value in values.tolist())
    usable = [value for value in numbers if abs(value) <= _LARGEST_CONSTANT]
    return sorted(usable, key=lambda value: not isinstance(value, int))[:_MOST_CONSTANTS]


def argument(pattern: str) -> float | None:
    """The number in `fill=N` or `spike=N`."""
    name, text = split(pattern)
    try:
        return number(text) if name in ("fill", "spike") else None
    except ValueError:
        return None


def with_sizes(space: Space, recipe: Recipe, sizes: dict[str, float]) -> Recipe:
    return space.resized(recipe, {name: round(size) for name, size in sizes.items()})


def with_number(space: Space, recipe: Recipe, name: str, style: str, value: float) -> Recipe:
    """The input filled or spiked with the nearest number that it may hold, if it may hold any."""
    role = space.roles[name]
    is_float = space.ports[name].is_float
    value = min(max(value, role.low), role.high)
    value = round(value, 6) if is_float and role.kind not in _WHOLE_KINDS else round(value)
    pattern = f"{style}={int(value) if value == int(value) else value}"
    return recipe.refilled({name: pattern}) if role.accepts(pattern) else recipe


class Mutator:
    def __init__(self, space: Space, constants: Sequence[float], chance: random.Random) -> None:
        self._space = space
        self._chance = chance
        self._constants = list(constants) or [1]
        self._whole = [int(value) for value in constants if value > _MOST_AXES and value == int(value)] or [2]
        self._dims = list(space.dims)
        self._planned = {name: sizes_to_try(space, name) for name in space.dims}
        self._inputs = list(space.roles)
        self._numeric = [name for name, role in space.roles.items() if role.takes_numbers]
        # Dozens of cache tensors must not crowd out the one input that holds ids or a setting.
        self._numeric += [name for name in self._numeric if space.roles[name].kind != "real"] * 4
        self._changes: list[Callable[[Recipe], Recipe]] = [self._reseed]
        self._changes += [self._step, self._step, self._scale, self._jump] * bool(self._dims)
        self._changes += [self._to_constant, self._step_by_constant] * bool(self._dims)
        self._changes += [self._match, self._step_two, self._factorise] * (len(self._dims) > 1)
        self._changes += [self._repattern] * 2 * bool(self._inputs)
        self._changes += [self._set_number, self._step_number] * bool(self._numeric)

    def mutate(self, recipe: Recipe, others: Sequence[Recipe]) -> Recipe:
        """Mostly one change, so that its effect on each reading can be followed up."""
        chance = self._chance
        if others and chance.random() < 0.1:
            return self._cross(recipe, chance.choice(others))
        for _ in range(chance.choice((1, 1, 1, 1, 2, 3))):
            recipe = chance.choice(self._changes)(recipe)
        return self._reseed(recipe) if chance.random() < _RESEED_SHARE else recipe

    def _resize(self, recipe: Recipe, sizes: dict[str, float]) -> Recipe:
        """Up to twice the largest planned size. Only a reading leads further, as cost can grow with the square."""
        least = int(self._chance.random() > _ODD_SHARE)
        for name, size in sizes.items():
            most = max(2 * self._planned[name][-1], recipe.sizes[name] + _STEPS[-1])
            sizes[name] = min(max(size, 0 if self._space.dims[name].kind == "cache" else least), most)
        return with_sizes(self._space, recipe, sizes)

    def _two_dims(self) -> list[str]:
        sides = self._space.sides
        return self._chance.sample(sides if len(sides) > 1 and self._chance.random() < 0.7 else self._dims, 2)

    def _signed_step(self) -> int:
        return self._chance.choice(_STEPS) * self._chance.choice((1, -1))

    def _reseed(self, recipe: Recipe) -> Recipe:
        return recipe.reseeded(self._chance.getrandbits(16))

    def _step(self, recipe: Recipe) -> Recipe:
        name = self._chance.choice(self._dims)
        return self._resize(recipe, {name: recipe.sizes[name] + self._signed_step()})

    def _scale(self, recipe: Recipe) -> Recipe:
        name = self._chance.choice(self._dims)
        return self._resize(recipe, {name: recipe.sizes[name] * self._chance.choice((0, 0.25, 0.5, 0.5, 1.5, 2, 2, 3))})

    def _jump(self, recipe: Recipe) -> Recipe:
        chance = self._chance
        name = chance.choice(self._dims)
        anywhere = (2 * self._planned[name][-1]) ** chance.random()
        period = chance.choice((8, 32, chance.choice(self._whole)))
        sizes = (anywhere, anywhere, period * math.ceil(anywhere / period), chance.choice(self._planned[name]))
        return self._resize(recipe, {name: chance.choice(sizes)})

    def _to_constant(self, recipe: Recipe) -> Recipe:
        chance = self._chance
        first, second = chance.choice(self._whole), chance.choice(self._whole)
        size = chance.choice((first, first, first // 2, 2 * first, first * second, first + second, first // second))
        return self._resize(recipe, {chance.choice(self._dims): size + chance.choice((0, 0, 1, -1))})

    def _step_by_constant(self, recipe: Recipe) -> Recipe:
        """Keeps a remainder, which a condition may need."""
        name = self._chance.choice(self._dims)
        step = self._chance.choice(self._whole) * self._signed_step()
        return self._resize(recipe, {name: recipe.sizes[name] + step}) if recipe.sizes[name] + step > 0 else recipe

    def _match(self, recipe: Recipe) -> Recipe:
        name, other = self._chance.sample(self._dims, 2)
        return self._resize(recipe, {name: recipe.sizes[other] * self._chance.choice((1, 1, 1, 2, 0.5))})

    def _step_two(self, recipe: Recipe) -> Recipe:
        """Keeps the sum or the difference of two dims, which a condition may need."""
        first, second = self._two_dims()
        step, sign = self._signed_step(), self._chance.choice((1, -1))
        return self._resize(recipe, {first: recipe.sizes[first] + step, second: recipe.sizes[second] + sign * step})

    def _factorise(self, recipe: Recipe) -> Recipe:
        """Two dims whose product is a constant of the graph, or the product that they have now."""
        first, second = self._two_dims()
        area = self._chance.choice((self._chance.choice(self._whole), recipe.sizes[first] * recipe.sizes[second] or 1))
        side = self._chance.choice([side for side in range(1, math.isqrt(area) + 1) if area % side == 0])
        return self._resize(recipe, {first: side, second: area // side})

    def _repattern(self, recipe: Recipe) -> Recipe:
        chance, roles = self._chance, self._space.roles
        name = chance.choice(self._inputs)
        pattern = chance.choice(roles[name].patterns if chance.random() < 4 * _ODD_SHARE else roles[name].usual)
        alike = [other for other in self._inputs if roles[other].patterns == roles[name].patterns]
        return recipe.refilled(dict.fromkeys(alike if chance.random() < 0.3 else [name], pattern))

    def _set_number(self, recipe: Recipe) -> Recipe:
        chance = self._chance
        name = chance.choice(self._numeric)
        role = self._space.roles[name]
        value = chance.choice(self._constants) + chance.choice((0, 0, 1, -1))
        if chance.random() < 0.5 or not role.allows(value):
            value = chance.uniform(role.low, role.high)
        return with_number(self._space, recipe, name, chance.choice(("fill", "spike")), value)

    def _step_number(self, recipe: Recipe) -> Recipe:
        name = self._chance.choice(self._numeric)
        role, pattern = self._space.roles[name], recipe.patterns[name]
        if (value := argument(pattern)) is None:
            return self._set_number(recipe)
        unit = 1 if isinstance(role.high, int) else (role.high - role.low) / 100
        return with_number(self._space, recipe, name, split(pattern)[0], value + unit * self._signed_step())

    def _cross(self, recipe: Recipe, other: Recipe) -> Recipe:
        sizes = {name: size for name, size in other.sizes.items() if self._chance.random() < 0.5}
        patterns = {name: pattern for name, pattern in other.patterns.items() if self._chance.random() < 0.5}
        return recipe.resized(sizes).refilled(patterns)
