"""The cases that a run tries whatever the seed: small and customary sizes, and each value pattern.

Each is made from a base, which is a small input that runs. A pattern is one way to fill an input, such as `blank`.
"""

import itertools
from collections.abc import Iterable, Iterator

from hypothesis_onnx.inputs.landmarks import ESSENTIAL_SIZES, sizes_to_try
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import DimKind, Space
from hypothesis_onnx.shapes.conditions import all_of, at_most
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.search.deciding import starts
from shapefuzz.search.proof import Proof

# New sizes for some of the dims.
Move = dict[str, int]

_GRID_SIZES = (1, 2, 3, 5, 8, 16, 32)
_MOST_PAIRS = 10
# Two dims that are equal, one apart in both directions, and empty beside 1.
_PAIR_SIZES = ((2, 2), (5, 5), (2, 3), (3, 2), (0, 1), (1, 0))
# Just past the sizes at which kernels and exported windows change their ways.
_LONG_SIZES = (65, 129, 257, 513)
# What people mostly feed: a classifier's picture, a paragraph, and a second of sound.
_USUAL_SIZES: dict[DimKind, int] = {"side": 224, "length": 128, "samples": 16000}
_MOST_LONG_DIMS = 3
# Beyond this many dims the others move only together, so that the number of cases does not grow with the inputs.
_MOST_DIMS = 8
_CAMERA_FRAME = (480, 640)
# Sides so unequal that scaling the long one to a customary size leaves nothing of the short one.
_SLIVERS = (200, 2048)
# Beyond this many inputs of one role, they take each pattern only together.
_FEW_INPUTS = 4


def essentials(proof: Proof, bases: list[Recipe]) -> list[Recipe]:
    """Return every dim at 0, 1, 2 and 32, even outside its declared range, and every value pattern."""
    space = proof.space
    recipes: list[Recipe] = []
    for base, label, size in itertools.product(bases, _leading(space), ESSENTIAL_SIZES):
        recipes += _moved(proof, _read_to_its_end(proof, base), {label: size})
    for base in bases:
        recipes += refilled(space, base, each_alone=False)
    return _admitted(space, recipes)


def boundaries(proof: Proof, bases: list[Recipe]) -> list[Recipe]:
    """Return the rest of the planned cases. They keep to the declared ranges, but for those with an empty dim."""
    space = proof.space
    recipes: list[Recipe] = []
    moves = [_into_declared(space, move) for move in _moves(space)]
    sound_starts = [_read_to_its_end(proof, start) for start in starts(space, bases)]
    for start, move in itertools.product(sound_starts, moves):
        recipes += _moved(proof, start, move)
    pair = grid_dims(space)
    if len(pair) == 2:
        for cell in itertools.product(_GRID_SIZES, repeat=2):
            recipes.append(space.resized(bases[0], _into_declared(space, dict(zip(pair, cell, strict=True)))))
    for base in bases:
        for start in (base, batched(proof, base)):
            recipes += refilled(space, start, each_alone=True)
    return _admitted(space, recipes)


def long_lines(proof: Proof, base: Recipe) -> Iterator[list[Recipe]]:
    """Yield ever longer inputs that should run: for the sides together, and for each other dim but the batch."""
    space, base = proof.space, _read_to_its_end(proof, base)
    lengths = [label for label in _leading(space) if space.dims[label].kind not in ("batch", "side")]
    groups = [[label] for label in lengths[:_MOST_LONG_DIMS]]
    if space.sides:
        groups.insert(0, space.sides)
    for labels in groups:
        line = [proof.nearest_intended(space.resized(base, dict.fromkeys(labels, size))) for size in _LONG_SIZES]
        yield [recipe for recipe in line if recipe]


def usual_input(proof: Proof, base: Recipe) -> Recipe | None:
    """Return the input that should run and is most like one that people really feed."""
    space = proof.space
    sizes = {label: _USUAL_SIZES[dim.kind] for label, dim in space.dims.items() if dim.kind in _USUAL_SIZES}
    return proof.nearest_intended(space.resized(base, sizes))


def batched(proof: Proof, base: Recipe, rows: int = 2) -> Recipe:
    """Return the input that should run and is nearest to a batch of so many rows."""
    several = proof.space.resized(base, dict.fromkeys(_batches(proof.space), rows))
    return proof.nearest_intended(several) or base


def grid_dims(space: Space) -> list[str]:
    """Return the two dims that say most together."""
    return space.sides[:2] if len(space.sides) > 1 else list(space.dims)[:2]


def _read_to_its_end(proof: Proof, base: Recipe) -> Recipe:
    """Return the nearest input that no traced loop or pool cuts off. Beside a longer one, every size would fail."""
    if not proof.cutoffs:
        return base
    return proof.nearest(base, all_of(at_most(variable(each.dim), each.longest) for each in proof.cutoffs)) or base


def _batches(space: Space) -> list[str]:
    return [label for label, dim in space.dims.items() if dim.kind == "batch"]


def _leading(space: Space) -> list[str]:
    """Return the first few dims, which are the ones that get sizes of their own."""
    return list(space.dims)[:_MOST_DIMS]


def _admitted(space: Space, recipes: Iterable[Recipe]) -> list[Recipe]:
    return [recipe for recipe in dict.fromkeys(recipes) if space.admits(recipe)]


def _into_declared(space: Space, move: Move) -> Move:
    """Return a move with each size at the nearest that the declared ranges allow. A size of 0 stays."""
    return {label: space.intended_sizes[label].nearest(size) if size else 0 for label, size in move.items()}


def _moved(proof: Proof, base: Recipe, move: Move) -> list[Recipe]:
    """Return the input after a move, and where that leaves the formula, the nearest one that does not."""
    space = proof.space
    recipe = space.resized(base, move)
    should_fail = bool(proof.broken_by(recipe))
    recipes = []
    # One dim outside the formula shows where the limit is. Several at once would show nothing more.
    if len(move) == 1 or not should_fail:
        recipes.append(recipe)
    if len(move) <= 2 and not space.empty_dims(recipe) and (should_fail or not space.admits(recipe)):
        nearest = proof.nearest(recipe, keep=move) or proof.nearest(recipe)
        if nearest:
            recipes.append(nearest)
    return recipes


def _moves(space: Space) -> Iterator[Move]:
    """Yield the sizes to try: for each dim alone and in a batch of two, for all dims, for pairs, and for pictures."""
    labels = _leading(space)
    two_rows = dict.fromkeys(_batches(space), 2)
    for label in labels:
        for size in sizes_to_try(space, label):
            yield {label: size}
        for size in (1, 3, 5):
            yield two_rows | {label: size}
    for size in (0, 1, 2, 3):
        yield dict.fromkeys(space.dims, size)
    for pair in itertools.islice(itertools.combinations(labels, 2), _MOST_PAIRS):
        for sizes in _PAIR_SIZES:
            yield dict(zip(pair, sizes, strict=True))
    if len(space.sides) > 1:
        yield from _moves_of_sides(space)


def _moves_of_sides(space: Space) -> Iterator[Move]:
    """Yield squares, a camera's frame and slivers."""
    for size in sizes_to_try(space, space.sides[0]):
        yield dict.fromkeys(space.sides, size)
    yield dict(zip(space.sides[-2:], _CAMERA_FRAME, strict=True))
    for side, size in itertools.product(space.sides, _SLIVERS):
        yield dict.fromkeys(space.sides, 1) | {side: size}


def refilled(space: Space, base: Recipe, each_alone: bool) -> Iterator[Recipe]:
    """Yield the base with each value pattern. Inputs that have the same patterns take them together.

    With `each_alone`, the first few of those inputs also take them one at a time, and branches are switched too.
    """
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, role in space.roles.items():
        if each_alone or not role.branches:
            alike.setdefault(role.patterns, []).append(name)
    for patterns, names in alike.items():
        groups = [names]
        if each_alone:
            groups += [[name] for name in names[:_FEW_INPUTS]]
        for group, pattern in itertools.product(groups, patterns):
            yield base.refilled(dict.fromkeys(group, pattern))
