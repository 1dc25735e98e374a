"""The cases that every run tries, whatever the seed: edges, customary sizes, and each value pattern."""

import itertools
from collections.abc import Iterator

from hypothesis_onnx.inputs.landmarks import graph_sizes, sizes_to_try
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space

_GRID_SIZES = (1, 2, 3, 5, 8, 16, 32)
_MOST_PAIRS = 15
# Sides so unequal that scaling the long one to a customary size leaves nothing of the short one.
_SLIVERS = (200, 2048)
# Beyond this many inputs of one role, they take each pattern only together.
_FEW_INPUTS = 4
# A limit that stands in the graph is worth this many times its cost.
_LIMIT_WORTH = 16


def boundaries(space: Space, bases: list[Recipe]) -> list[Recipe]:
    """Cheapest first."""
    samples = [space.sample_recipe(index) for index in range(len(space.samples))]
    recipes = [recipe for base in bases for recipe in (*_sizes(space, base), *_patterns(space, base))]
    for name, role in space.roles.items():  # a branch in which the probe found nothing that runs
        for pattern in role.branches if bases else ():
            if not any(base.patterns[name] == pattern for base in bases):
                recipes += _sizes(space, bases[0].refilled({name: pattern}))
    limits = {(label, size) for label in space.dims for size in graph_sizes(space, label)}

    def cost(recipe: Recipe) -> float:
        return space.elements(recipe) / (_LIMIT_WORTH if limits & recipe.sizes.items() else 1)

    ordered = [*_likeliest(space, bases[0]), *sorted(dict.fromkeys(recipes), key=cost)]
    return [*samples, *bases, *filter(space.admits, dict.fromkeys(ordered))]


def _likeliest(space: Space, base: Recipe) -> Iterator[Recipe]:
    """What even the smallest budget should see. A size of 0 or one past a table mostly fails at once."""
    for label, dim in space.dims.items():
        limits = graph_sizes(space, label)[2:3] if dim.kind in ("length", "cache") else []
        yield from (resized(space, base, {label: size}) for size in (base.sizes[label] + 1, 0, *limits))


def resized(space: Space, recipe: Recipe, sizes: dict[str, int]) -> Recipe:
    return recipe.resized({name: space.dims[name].sizes.nearest(size) for name, size in sizes.items()})


def _batched(space: Space, base: Recipe) -> Recipe:
    return resized(space, base, {name: 2 for name, dim in space.dims.items() if dim.kind == "batch"})


def grid_dims(space: Space) -> list[str]:
    """The two dims that say most together."""
    return (space.sides if len(space.sides) > 1 else list(space.dims))[:2]


def _sizes(space: Space, base: Recipe) -> Iterator[Recipe]:
    for label in space.dims:
        yield from (base.resized({label: size}) for size in sizes_to_try(space, label))
        yield from (resized(space, _batched(space, base), {label: size}) for size in (1, 3, 5))
    for size in (0, 1, 2, 3):
        yield resized(space, base, dict.fromkeys(space.dims, size))
    for first, second in itertools.islice(itertools.combinations(space.dims, 2), _MOST_PAIRS):
        for sizes in ((2, 2), (5, 5), (2, 3), (3, 2), (0, 1), (1, 0)):
            yield resized(space, base, dict(zip((first, second), sizes, strict=True)))
    if len(pair := grid_dims(space)) == 2:
        for cell in itertools.product(_GRID_SIZES, repeat=2):
            yield resized(space, base, dict(zip(pair, cell, strict=True)))
    if len(space.sides) > 1:
        for size in sizes_to_try(space, space.sides[0]):
            yield resized(space, base, dict.fromkeys(space.sides, size))
        yield resized(space, base, dict(zip(space.sides[-2:], (480, 640), strict=True)))
        for side, size in itertools.product(space.sides, _SLIVERS):
            yield resized(space, base, dict.fromkeys(space.sides, 1) | {side: size})


def _patterns(space: Space, base: Recipe) -> Iterator[Recipe]:
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, role in space.roles.items():
        alike.setdefault(role.patterns, []).append(name)
    for patterns, names in alike.items():
        for group in [names, *([name] for name in names[:_FEW_INPUTS])]:
            for start, pattern in itertools.product((base, _batched(space, base)), patterns):
                yield start.refilled(dict.fromkeys(group, pattern))
