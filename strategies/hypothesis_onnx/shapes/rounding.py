"""Finds the first size at which a float rounds wrongly. No formula states it, but every size can be tried."""

import numpy as np

from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of
from hypothesis_onnx.shapes.facts import lower_limits

# So many sizes of one dim are tried in some hundredths of a second.
MOST_SIZES_TRIED = 2**20
# Several dims are only tried at equal sizes, and no input has two axes that are longer than this.
MOST_EQUAL_SIZES = 2**16
# The solver tries every size up to this one itself.
SIZES_IN_REACH = 4096
_SIZES_AT_ONCE = 2**16


def first_size(condition: Condition, most: int) -> int | None:
    """Return the least size from 1 to `most` that meets a condition when every variable has that size."""
    for start in range(1, most + 1, _SIZES_AT_ONCE):
        left = np.arange(start, min(start + _SIZES_AT_ONCE, most + 1))
        for part in condition.conjuncts:
            is_met = part.evaluate(dict.fromkeys(part.variables, left))
            left = left[np.broadcast_to(is_met, left.shape)]
        if left.size:
            return int(left[0])
    return None


def from_first_far_size(condition: Condition, names: frozenset[str]) -> Condition:
    """Return lower limits that start the solver at the first solution, if that lies beyond the sizes it tries itself.

    The solution is sought with all these variables equal. If it is near, or none is found, the result is TRUE.
    """
    own = all_of(part for part in condition.conjuncts if part.variables <= names)
    first = first_size(own, MOST_SIZES_TRIED if len(names) == 1 else MOST_EQUAL_SIZES)
    if first is None or first <= SIZES_IN_REACH:
        return TRUE
    return lower_limits(dict.fromkeys(sorted(names), first))
