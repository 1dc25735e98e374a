"""Restates a condition that passes through floating point in integers, as far as a table of it goes."""

import numpy as np

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, within
from hypothesis_onnx.shapes.intervals import INFINITY, Intervals
from hypothesis_onnx.shapes.reals import Rounded
from hypothesis_onnx.shapes.sizes import Expr, Size, TooComplexError

# Enough for the square root of the patches in a picture of 2048 x 2048.
TABLE = 128 * 128
# A longer list is cut off, to stay readable. The squares up to here cover 37 x 37 patches, as DINOv2 has.
MOST_SPANS = 40
_BASE = f"{sizes.UNKNOWN}base"


@sizes.remembered
def in_integers(condition: Condition) -> Condition:
    """Return the condition without floats, so that it can be printed and reasoned about.

    A condition that has none comes back as it is. Any other result is an approximation, and never part of a proof:
    the parts whose floats come from one size are tabulated, and the other parts with floats are left out.
    """
    by_sources: dict[frozenset[Expr], list[Condition]] = {}
    for part in condition.conjuncts:
        by_sources.setdefault(_sources_of_floats(part), []).append(part)
    kept = by_sources.pop(frozenset(), [])
    for sources, parts in by_sources.items():
        if len(sources) == 1:
            (base,) = sources
            kept.append(_tabulated(parts, base))
    return all_of(kept)


def _sources_of_floats(condition: Condition) -> frozenset[Expr]:
    """Return the sizes from which the condition's floats are computed.

    If there is just one, the condition can be restated by trying each of its values.
    """
    sources: set[Expr] = set()
    for comparison in condition.comparisons:
        for atom in comparison.size.atoms:
            if isinstance(atom, Rounded):
                sources.update(atom.number.sizes)
    return frozenset(sources)


def _tabulated(parts: list[Condition], base: Expr) -> Condition:
    """Try each value of the base, and return the condition that it is one of those at which the parts hold."""
    try:
        restated = [part.mapped(lambda size: _in_terms_of(base, size)) for part in parts]
    except TooComplexError:
        return TRUE
    on_base_alone = all_of(part for part in restated if part.variables == {_BASE})
    table = on_base_alone.evaluate({_BASE: np.arange(TABLE + 1)})
    members = np.flatnonzero(np.broadcast_to(table, TABLE + 1)).tolist()
    allowed = Intervals.of((member, member) for member in members)
    if allowed:
        # What holds for the whole upper half of the table is taken to hold beyond it.
        low, high = allowed.spans[-1]
        if low < TABLE // 2 and high == TABLE:
            allowed |= Intervals.between(TABLE, INFINITY)
    return within(base, Intervals(allowed.spans[:MOST_SPANS]))


def _in_terms_of(base: Expr, size: Size) -> Size:
    """Replace each multiple of the base, at any depth, by that multiple of one variable.

    A condition on a base such as `height * width` can then be tabulated over that one variable.
    """
    rest = sizes.map_atoms(size, lambda atom: atom.mapped(lambda operand: _in_terms_of(base, operand)))
    restated: Size = 0
    while isinstance(rest, Expr):
        multiple, rest = sizes.long_division(rest, base)
        # The division stopped at a term that the base does not divide. Set it aside, and go on with the others.
        undivided = sizes.polynomial(sizes.terms_of(rest)[:1])
        restated = restated + multiple * sizes.variable(_BASE) + undivided
        rest = rest - undivided
    return restated + rest
