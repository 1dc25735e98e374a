"""Finds ties between the dims of different inputs that lie behind a blind spot of the analysis.

A dim that cannot move alone is stuck. A tie is believed when moving other dims along with it gets it unstuck.
"""

import itertools
from collections.abc import Iterator

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space, Tie
from hypothesis_onnx.shapes.sizes import Size, variable
from shapefuzz.search.calibration import Run
from shapefuzz.search.proof import Proof

_MOST_PARTNERS = 8
# A dim that gets through so many moves alone is not stuck.
_TELLING_MOVES = 2
Sizes = dict[str, int]


def discover(proof: Proof, base: Recipe, run: Run) -> Space:
    """Return the proof's space, with the ties that running shows around a base, which is an input that runs.

    Each dim is made larger alone. If the model refuses that, ties are tried until one lets it grow.
    """
    space = proof.space
    if len({axis.input for axis in space.labels}) < 2:
        return space

    def runs(within: Space, sizes: Sizes) -> bool:
        return run(within, Recipe(within.recipe(sizes).sizes, base.patterns)).ok

    # Broadcasting hides a tie at size 1, so such dims are raised first: all together, and then each alone.
    sizes = dict(base.sizes)
    ones = [label for label, size in sizes.items() if size < 2]
    for group in [ones, *([label] for label in ones)]:
        raised = sizes | dict.fromkeys(group, 2)
        if runs(space, raised):
            sizes = raised

    for label in proof.space.dims:
        if label not in space.dims:  # it has been tied meanwhile
            continue
        moves = _moves(proof, base, sizes, label)
        if all(runs(space, move) for move in moves[:_TELLING_MOVES]):
            continue
        for ties in _candidates(space, sizes, label):
            tied = _tied(space, ties)
            if all(runs(tied, move) for move in moves):
                space = tied
                break
    return space


def _moves(proof: Proof, base: Recipe, sizes: Sizes, label: str) -> list[Sizes]:
    """Return the sizes with one dim made larger, where no constraint and no known limit forbids that.

    Nothing that is known stands against these, so a model that refuses them may have a hidden tie.
    """
    size = sizes[label]
    moves = []
    for larger in (size + 1, size + 2, 2 * size + 2):
        move = sizes | {label: larger}
        recipe = proof.space.resized(base, move)
        if proof.space.admits(recipe) and not proof.broken_by(recipe):
            moves.append(move)
    return moves


def _tied(space: Space, ties: dict[str, Size]) -> Space:
    for label, size in ties.items():
        space = space.tie(label, Tie(size, Basis.OBSERVED))
    return space


def _candidates(space: Space, sizes: Sizes, label: str) -> Iterator[dict[str, Size]]:
    """Yield the ties that may get a dim unstuck, the likeliest first."""
    own_inputs, size = space.inputs_of(label), variable(label)
    with_axes = [other for other in space.dims if space.inputs_of(other)]
    partners = [other for other in with_axes if own_inputs.isdisjoint(space.inputs_of(other))]

    # One dim of the same size, all of those that stand at the same place, or all of them.
    same_size = [other for other in partners if sizes[other] == sizes[label]]
    for other in same_size[:_MOST_PARTNERS]:
        yield {other: size}
    positions = {axis.position for axis in space.axes_of(label)}
    yield {other: size for other in same_size if space.axes_of(other)[0].position in positions}
    yield dict.fromkeys(same_size, size)

    # At a size of 1 it may have run by broadcasting, beside a partner of any size.
    if sizes[label] == 1:
        for other in partners[:_MOST_PARTNERS]:
            if space.axes_of(other)[0].position in positions:
                yield {other: size}

    # A sum of this dim and another.
    for total, other in itertools.permutations(list(space.dims)[:_MOST_PARTNERS], 2):
        if total in partners and other != label and sizes[total] == sizes[label] + sizes[other]:
            yield {total: size + variable(other)}

    # A multiple of it, or it with an offset.
    for other in partners[:_MOST_PARTNERS]:
        yield {other: size * (sizes[other] // max(1, sizes[label]))}
        yield {other: size + sizes[other] - sizes[label]}
