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


def discover(proof: Proof, base: Recipe, run: Run) -> Space:
    space = proof.space
    if len({axis.input for axis in space.labels}) < 2:
        return space

    def runs(within: Space, sizes: dict[str, int]) -> bool:
        return run(within, Recipe(within.recipe(sizes).sizes, base.patterns)).ok

    sizes = dict(base.sizes)
    ones = [label for label, size in sizes.items() if size < 2]
    for group in (ones, *zip(ones)):  # broadcasting hides a tie at size 1
        wider = sizes | dict.fromkeys(group, 2)
        sizes = wider if runs(space, wider) else sizes
    for label in list(space.dims):
        if label not in space.dims:
            continue
        steps = ({**sizes, label: size} for size in (sizes[label] + 1, sizes[label] + 2, 2 * sizes[label] + 2))
        moves = [move for move in steps if not proof.broken_by(proof.space.resized(base, move))]
        if not all(runs(space, move) for move in moves[:2]):
            tied = (_tied(space, ties) for ties in _candidates(space, sizes, label))
            space = next((other for other in tied if all(runs(other, move) for move in moves)), space)
    return space


def _tied(space: Space, ties: dict[str, Size]) -> Space:
    for label, size in ties.items():
        space = space.tie(label, Tie(size, Basis.OBSERVED))
    return space


def _candidates(space: Space, sizes: dict[str, int], label: str) -> Iterator[dict[str, Size]]:
    """What may have to follow a dim: one that is equal, all that are, a sum, a multiple, or one at an offset."""
    own, size = space.inputs_of(label), variable(label)
    partners = [other for other in space.dims if space.inputs_of(other) and own.isdisjoint(space.inputs_of(other))]
    equal = [other for other in partners if sizes[other] == sizes[label]]
    place = {axis.position for axis in space.axes_of(label)}
    alike = [other for other in equal if space.axes_of(other)[0].position in place]
    for group in (*zip(equal[:_MOST_PARTNERS]), alike, equal):
        yield dict.fromkeys(group, size)
    for total, other in itertools.permutations(list(space.dims)[:_MOST_PARTNERS], 2):
        if total in partners and other != label and sizes[total] == sizes[label] + sizes[other]:
            yield {total: size + variable(other)}
    for other in partners[:_MOST_PARTNERS]:
        yield {other: size * (sizes[other] // max(1, sizes[label]))}
        yield {other: size + sizes[other] - sizes[label]}
