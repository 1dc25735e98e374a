"""Restates a condition that passes through floating point in integers, as far as a table of it goes."""

import numpy as np

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, within
from hypothesis_onnx.shapes.intervals import INFINITY, Intervals
from hypothesis_onnx.shapes.reals import Rounded
from hypothesis_onnx.shapes.sizes import Size, TooComplexError

# Enough for the square root of the patches in a picture of 2048 x 2048.
TABLE = 128 * 128
# A longer list is cut off, to stay readable. The squares up to here cover 37 x 37 patches, as DINOv2 has.
MOST_SPANS = 40
_BASE = f"{sizes.UNKNOWN}base"


@sizes.remembered
def in_integers(condition: Condition) -> Condition:
    """The same condition if no float is in it. Otherwise a likeness, which leaves out what it cannot tabulate."""
    groups: dict[frozenset[sizes.Expr], list[Condition]] = {}
    for part in condition.conjuncts:
        atoms = [atom for comparison in part.comparisons for atom in comparison.size.atoms if isinstance(atom, Rounded)]
        groups.setdefault(frozenset(size for atom in atoms for size in atom.number.sizes), []).append(part)
    plain = groups.pop(frozenset(), [])
    return all_of([*plain, *(_tabulated(parts, *bases) for bases, parts in groups.items() if len(bases) == 1)])


def _tabulated(parts: list[Condition], base: sizes.Expr) -> Condition:
    def in_base(size: Size) -> Size:
        rest = sizes.map_atoms(size, lambda atom: atom.mapped(in_base))
        restated: Size = 0
        while isinstance(rest, sizes.Expr):
            whole, rest = sizes.long_division(rest, base)
            leading = sizes.polynomial(sizes.terms_of(rest)[:1])
            restated, rest = restated + whole * sizes.variable(_BASE) + leading, rest - leading
        return restated + rest

    try:
        restated = [part.mapped(in_base) for part in parts]
    except TooComplexError:
        return TRUE
    table = all_of(part for part in restated if part.variables == {_BASE}).evaluate({_BASE: np.arange(TABLE + 1)})
    members = np.flatnonzero(np.broadcast_to(table, TABLE + 1)).tolist()
    allowed = Intervals.of((member, member) for member in members)
    if allowed and allowed.spans[-1][0] < TABLE // 2 and allowed.spans[-1][1] == TABLE:
        allowed |= Intervals.between(TABLE, INFINITY)
    return within(base, Intervals(allowed.spans[:MOST_SPANS]))
