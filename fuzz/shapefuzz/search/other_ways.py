"""The sizes off a tie that the graph takes too: a side of 1 in a broadcast, a longer mask, a cache with room to spare.

The search keeps to the tie, since its checks need inputs that belong together. But the formula has each way, so each
is run once to hold the proof against it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.sizes import variables
from shapefuzz.search.proof import Proof


class OtherWay(NamedTuple):
    label: str
    # The space in which that label is a free dim, and an input of it.
    space: Space
    recipe: Recipe


def other_ways(proof: Proof, base: Recipe) -> Iterator[OtherWay]:
    """Yield small inputs that break one tie, and that the graph says will run."""
    space = proof.space
    anchors: dict[tuple[frozenset[str], int], Recipe | None] = {}
    for label, tie in space.ties.items():
        dims = frozenset(variables(tie.size))
        if tie.basis is not Basis.PROVED or not dims:
            continue
        for size in (2, 1):
            if (dims, size) not in anchors:
                anchors[dims, size] = proof.nearest(base.resized(dict.fromkeys(dims, size)), keep=dims)
            anchor = anchors[dims, size]
            if anchor:
                yield from _off_the_tie(proof, label, anchor)


def _off_the_tie(proof: Proof, label: str, anchor: Recipe) -> Iterator[OtherWay]:
    """Yield the anchor with a tied dim at 1, 2 and one over its tied size, wherever the graph says that runs.

    Ordinary cases always keep to the tie, so only these test what the formula claims of the other sizes.
    """
    point = proof.space.point(anchor)
    tied_size = point[label]
    for size in sorted({1, 2, tied_size + 1} - {tied_size}):
        moved = point | {label: size}
        # The formula is short, and rules nearly all of these out. A prediction goes through every guard.
        if proof.analysis.formula.holds(moved) and proof.analysis.predict(moved).outcome == "runs":
            untied, recipe = proof.space.untie(label), anchor.resized({label: size})
            if untied.admits(recipe):
                yield OtherWay(label, untied, recipe)
