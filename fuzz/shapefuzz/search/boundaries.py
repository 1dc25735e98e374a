"""The cases that a run tries whatever the seed: small and customary sizes, and each value pattern."""

import itertools
from collections.abc import Iterable, Iterator

from hypothesis_onnx.inputs.landmarks import sizes_to_try
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from shapefuzz.search.deciding import starts
from shapefuzz.search.proof import Proof

_GRID_SIZES = (1, 2, 3, 5, 8, 16, 32)
_MOST_PAIRS = 10
# Just past the sizes at which kernels and exported windows change their ways.
_LONG_SIZES = (65, 129, 257, 513)
_MOST_LONG_DIMS = 3
# Beyond this many dims the others move only together, so that the number of cases does not grow with the inputs.
_MOST_DIMS = 8
# Sides so unequal that scaling the long one to a customary size leaves nothing of the short one.
_SLIVERS = (200, 2048)
# Beyond this many inputs of one role, they take each pattern only together.
_FEW_INPUTS = 4


def essentials(proof: Proof, bases: list[Recipe]) -> list[Recipe]:
    """Every dim at 0, 1, 2 and 32, and every value pattern."""
    space = proof.space
    moved = [(base, {label: size}) for base in bases for label in _leading(space) for size in (1, 2, 0, 32)]
    refilled = [recipe for base in bases for recipe in _patterns(space, base, alone=False)]
    return _admitted(space, [*_inside(proof, moved), *refilled])


def boundaries(proof: Proof, bases: list[Recipe]) -> list[Recipe]:
    space = proof.space
    moved = [(base, sizes) for base in starts(space, bases) for sizes in _moves(space)]
    both = [start for base in bases for start in (base, batched(proof, base))]
    refilled = [recipe for start in both for recipe in _patterns(space, start, alone=True)]
    pair = grid_dims(space)
    cells = itertools.product(_GRID_SIZES, repeat=2) if len(pair) == 2 else ()
    grid = [space.resized(bases[0], dict(zip(pair, cell, strict=True))) for cell in cells]
    return _admitted(space, [*_inside(proof, moved), *grid, *refilled])


def long_lines(proof: Proof, base: Recipe) -> Iterator[list[Recipe]]:
    """Ever longer inputs inside the formula, for the sides together and for each other dim but the batch."""
    space = proof.space
    alone = [[label] for label in _leading(space) if space.dims[label].kind not in ("batch", "side")]
    for labels in filter(None, [space.sides, *alone[:_MOST_LONG_DIMS]]):
        moved = (space.resized(base, dict.fromkeys(labels, size)) for size in _LONG_SIZES)
        yield [*filter(None, (proof.nearest(recipe) for recipe in moved))]


def batched(proof: Proof, base: Recipe, rows: int = 2) -> Recipe:
    several = proof.space.resized(base, dict.fromkeys(_batches(proof.space), rows))
    return proof.nearest(several) or base


def grid_dims(space: Space) -> list[str]:
    """The two dims that say most together."""
    return (space.sides if len(space.sides) > 1 else list(space.dims))[:2]


def _batches(space: Space) -> list[str]:
    return [name for name, dim in space.dims.items() if dim.kind == "batch"]


def _leading(space: Space) -> list[str]:
    return list(space.dims)[:_MOST_DIMS]


def _admitted(space: Space, recipes: Iterable[Recipe]) -> list[Recipe]:
    return list(filter(space.admits, dict.fromkeys(recipes)))


def _inside(proof: Proof, moves: Iterable[tuple[Recipe, dict[str, int]]]) -> Iterator[Recipe]:
    """Each move as it is, and where that leaves the formula, the nearest input that does not."""
    space = proof.space
    for base, sizes in moves:
        recipe = space.resized(base, sizes)
        if len(sizes) == 1 or not proof.broken_by(recipe):
            yield recipe
        if len(sizes) <= 2 and not space.empty_dims(recipe) and (proof.broken_by(recipe) or not space.admits(recipe)):
            yield from filter(None, [proof.nearest(recipe, keep=sizes) or proof.nearest(recipe)])


def _moves(space: Space) -> Iterator[dict[str, int]]:
    labels, twice = _leading(space), dict.fromkeys(_batches(space), 2)
    for label in labels:
        yield from ({label: size} for size in sizes_to_try(space, label))
        yield from (twice | {label: size} for size in (1, 3, 5))
    yield from (dict.fromkeys(space.dims, size) for size in (0, 1, 2, 3))
    for pair in itertools.islice(itertools.combinations(labels, 2), _MOST_PAIRS):
        yield from (dict(zip(pair, sizes, strict=True)) for sizes in ((2, 2), (5, 5), (2, 3), (3, 2), (0, 1), (1, 0)))
    if len(space.sides) > 1:
        yield from (dict.fromkeys(space.sides, size) for size in sizes_to_try(space, space.sides[0]))
        yield dict(zip(space.sides[-2:], (480, 640), strict=True))
        for side, size in itertools.product(space.sides, _SLIVERS):
            yield dict.fromkeys(space.sides, 1) | {side: size}


def _patterns(space: Space, base: Recipe, alone: bool) -> Iterator[Recipe]:
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, role in space.roles.items():
        if not role.branches or alone:
            alike.setdefault(role.patterns, []).append(name)
    for patterns, names in alike.items():
        for group in [names, *zip(names[: _FEW_INPUTS * alone])]:
            yield from (base.refilled(dict.fromkeys(group, pattern)) for pattern in patterns)
