"""Small changes to a recipe. Each stays inside the sizes and the values that the space allows."""

import math
import random
from collections.abc import Callable, Sequence

from hypothesis_onnx.inputs.landmarks import sizes_to_try
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import number, split
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph

SEED_BITS = 16
_MOST_CONSTANTS = 256
_LARGEST_CONSTANT = 2**24
# Constants up to here are mostly axes, and the small steps cover them anyway.
_MOST_AXES = 4
_WHOLE_KINDS = ("index", "position", "count", "selector")
_DECIMALS = 6
# Dozens of cache tensors must not crowd out the one input that holds ids or a setting, so that counts so many times.
_WEIGHT_OF_SETTING = 5

# One of each of these is drawn evenly, so a value that is repeated is likelier.
_CHANGES_AT_ONCE = (1, 1, 1, 1, 2, 3)
_STEPS = (1, 1, 1, 2, 2, 3, 4, 8, 16, 32)
_SCALES = (0, 0.25, 0.5, 0.5, 1.5, 2, 2, 3)
_RATIOS = (1, 1, 1, 2, 0.5)
_OFFSETS = (0, 0, 1, -1)

_CROSSOVER_SHARE = 0.1
# Empty inputs mostly give warnings, and so do unusual values and undeclared sizes. They get only these shares.
_EMPTY_SHARE = 0.04
_UNUSUAL_SHARE = 0.16
# These mutants get fresh values too. The others keep theirs, so that a probe shows the effect of the change alone.
_RESEED_SHARE = 0.3
# A change of two dims is mostly made to the sides of a picture, where there is one.
_SIDES_SHARE = 0.7
# So many new patterns go to all inputs of the same sort, such as every cache tensor.
_ALIKE_SHARE = 0.3
# A real number is stepped in this many parts of its range.
_PARTS_OF_RANGE = 100


def graph_constants(graph: Graph) -> list[float]:
    """The numbers in a graph's small constants, the whole ones first. Conditions are often made of them."""
    numbers: list[float] = []
    for name in graph.tensors:
        values = graph.constant(name)
        if values is not None:
            numbers += values.tolist()
    usable = [value for value in dict.fromkeys(numbers) if abs(value) <= _LARGEST_CONSTANT]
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
    takes_fractions = space.ports[name].is_float and role.kind not in _WHOLE_KINDS
    value = min(max(value, role.low), role.high)
    value = round(value, _DECIMALS) if takes_fractions else round(value)
    if value == int(value):
        value = int(value)
    pattern = f"{style}={value}"
    return recipe.refilled({name: pattern}) if role.accepts(pattern) else recipe


class Mutator:
    """Makes mutants of recipes, with the graph's constants as its dictionary."""

    def __init__(self, space: Space, constants: Sequence[float], chance: random.Random) -> None:
        self._space = space
        self._chance = chance
        self._constants = list(constants) or [1]
        # The constants that may be sizes. Smaller ones are mostly axes.
        self._whole = [int(value) for value in constants if value > _MOST_AXES and value == int(value)] or [2]
        self._dims = list(space.dims)
        self._planned = {name: sizes_to_try(space, name) for name in space.dims}
        self._inputs = list(space.roles)
        self._numeric = [name for name, role in space.roles.items() if role.takes_numbers]
        # An input that is no real data, such as a flag or a count, is listed several times to be picked more often.
        settings = [name for name in self._numeric if space.roles[name].kind != "real"]
        self._numeric += settings * (_WEIGHT_OF_SETTING - 1)
        self._changes = self._possible_changes()

    def _possible_changes(self) -> list[Callable[[Recipe], Recipe]]:
        """The changes that this space has room for. One that is listed twice is drawn twice as often."""
        changes: list[Callable[[Recipe], Recipe]] = [self._reseed]
        if self._dims:
            changes += [self._step, self._step, self._scale, self._jump, self._to_constant, self._step_by_constant]
        if len(self._dims) > 1:
            changes += [self._match, self._step_two, self._factorise]
        if self._inputs:
            changes += [self._repattern, self._repattern]
        if self._numeric:
            changes += [self._set_number, self._step_number]
        return changes

    def mutate(self, recipe: Recipe, others: Sequence[Recipe]) -> Recipe:
        """A mutant, or a cross with one of the others. Most have one change, so that its effect can be followed up."""
        chance = self._chance
        if others and chance.random() < _CROSSOVER_SHARE:
            return self._cross(recipe, chance.choice(others))
        for _ in range(chance.choice(_CHANGES_AT_ONCE)):
            change = chance.choice(self._changes)
            recipe = change(recipe)
        return self._reseed(recipe) if chance.random() < _RESEED_SHARE else recipe

    def redraw(self, recipe: Recipe) -> Recipe:
        """The same sizes and the same branch, with ordinary values that are drawn anew."""
        roles = self._space.roles
        patterns = {name: pattern for name, pattern in self._space.generated.items() if not roles[name].branches}
        return self._reseed(recipe.refilled(patterns))

    def _resize(self, recipe: Recipe, sizes: dict[str, float]) -> Recipe:
        """Set sizes, up to twice the largest planned one, or a small step beyond the present one.

        Only the branch distance search jumps further, since the cost of a case can grow with the square of a size.
        """
        may_be_empty = self._chance.random() <= _EMPTY_SHARE
        bounded = {}
        for name, size in sizes.items():
            least = 0 if may_be_empty or self._space.dims[name].kind == "cache" else 1
            most = max(2 * self._planned[name][-1], recipe.sizes[name] + _STEPS[-1])
            bounded[name] = min(max(size, least), most)
        if self._space.declarations_in_force and self._chance.random() >= _UNUSUAL_SHARE:
            bounded = {name: self._space.intended_sizes[name].nearest(round(size)) for name, size in bounded.items()}
        return with_sizes(self._space, recipe, bounded)

    def _two_dims(self) -> list[str]:
        """Draw two dims to change together. The sides of a picture are preferred, where there are such."""
        sides = self._space.sides
        takes_sides = len(sides) > 1 and self._chance.random() < _SIDES_SHARE
        return self._chance.sample(sides if takes_sides else self._dims, 2)

    def _signed_step(self) -> int:
        return self._chance.choice(_STEPS) * self._chance.choice((1, -1))

    def _toss(self) -> bool:
        return self._chance.random() < 0.5

    def _reseed(self, recipe: Recipe) -> Recipe:
        return recipe.reseeded(self._chance.getrandbits(SEED_BITS))

    def _step(self, recipe: Recipe) -> Recipe:
        name = self._chance.choice(self._dims)
        return self._resize(recipe, {name: recipe.sizes[name] + self._signed_step()})

    def _scale(self, recipe: Recipe) -> Recipe:
        name = self._chance.choice(self._dims)
        return self._resize(recipe, {name: recipe.sizes[name] * self._chance.choice(_SCALES)})

    def _jump(self, recipe: Recipe) -> Recipe:
        """Move a dim to any size, to a multiple of a likely period, or to a planned size."""
        chance = self._chance
        name = chance.choice(self._dims)
        anywhere = (2 * self._planned[name][-1]) ** chance.random()  # each order of magnitude is as likely
        period = chance.choice((8, 32, chance.choice(self._whole)))
        multiple = period * math.ceil(anywhere / period)
        planned = chance.choice(self._planned[name])
        return self._resize(recipe, {name: chance.choice((anywhere, anywhere, multiple, planned))})

    def _to_constant(self, recipe: Recipe) -> Recipe:
        """Move a dim to, or next to, a size that one or two of the graph's constants give."""
        chance = self._chance
        first, second = chance.choice(self._whole), chance.choice(self._whole)
        size = chance.choice((first, first, first // 2, 2 * first, first * second, first + second, first // second))
        return self._resize(recipe, {chance.choice(self._dims): size + chance.choice(_OFFSETS)})

    def _step_by_constant(self, recipe: Recipe) -> Recipe:
        """Step a dim by a multiple of a constant. That keeps a remainder, which a condition may need."""
        name = self._chance.choice(self._dims)
        size = recipe.sizes[name] + self._chance.choice(self._whole) * self._signed_step()
        return self._resize(recipe, {name: size}) if size > 0 else recipe

    def _match(self, recipe: Recipe) -> Recipe:
        """Make one dim equal to another, or twice or half as large.

        A branch may need such a ratio, and chance seldom gives it.
        """
        name, other = self._chance.sample(self._dims, 2)
        return self._resize(recipe, {name: recipe.sizes[other] * self._chance.choice(_RATIOS)})

    def _step_two(self, recipe: Recipe) -> Recipe:
        """Step two dims so as to keep their sum or their difference, which a condition may need."""
        first, second = self._two_dims()
        step = self._signed_step()
        sign = self._chance.choice((1, -1))
        return self._resize(recipe, {first: recipe.sizes[first] + step, second: recipe.sizes[second] + sign * step})

    def _factorise(self, recipe: Recipe) -> Recipe:
        """Give two dims sizes whose product is a constant of the graph, or the product that they have now.

        A Reshape that demands a fixed area takes only such pairs, which changing one dim at a time would not find.
        """
        first, second = self._two_dims()
        present_area = max(1, recipe.sizes[first] * recipe.sizes[second])
        area = self._chance.choice((self._chance.choice(self._whole), present_area))
        divisors = [side for side in range(1, math.isqrt(area) + 1) if area % side == 0]
        side = self._chance.choice(divisors)
        return self._resize(recipe, {first: side, second: area // side})

    def _repattern(self, recipe: Recipe) -> Recipe:
        """Give an input another pattern of values."""
        chance, roles = self._chance, self._space.roles
        name = chance.choice(self._inputs)
        may_be_unusual = chance.random() < _UNUSUAL_SHARE
        pattern = chance.choice(roles[name].patterns if may_be_unusual else roles[name].usual)
        names = [name]
        if chance.random() < _ALIKE_SHARE:
            names = [other for other in self._inputs if roles[other].patterns == roles[name].patterns]
        return recipe.refilled(dict.fromkeys(names, pattern))

    def _set_number(self, recipe: Recipe) -> Recipe:
        """Fill or spike an input with a number near a constant of the graph, or with any that it may hold."""
        chance = self._chance
        name = chance.choice(self._numeric)
        role = self._space.roles[name]
        value = chance.choice(self._constants) + chance.choice(_OFFSETS)
        if self._toss() or not role.allows(value):
            value = chance.uniform(role.low, role.high)
        return with_number(self._space, recipe, name, chance.choice(("fill", "spike")), value)

    def _step_number(self, recipe: Recipe) -> Recipe:
        """Move the number in an input's `fill=N` or `spike=N` by a few steps. Without one, an input is given one."""
        name = self._chance.choice(self._numeric)
        role, pattern = self._space.roles[name], recipe.patterns[name]
        value = argument(pattern)
        if value is None:
            return self._set_number(recipe)
        unit = 1 if isinstance(role.high, int) else (role.high - role.low) / _PARTS_OF_RANGE
        style, _ = split(pattern)
        return with_number(self._space, recipe, name, style, value + unit * self._signed_step())

    def _cross(self, recipe: Recipe, other: Recipe) -> Recipe:
        """Take each size and each pattern from either recipe. The seed stays, so what is kept has the same values."""
        sizes = {name: size for name, size in other.sizes.items() if self._toss()}
        patterns = {name: pattern for name, pattern in other.patterns.items() if self._toss()}
        return recipe.resized(sizes).refilled(patterns)
