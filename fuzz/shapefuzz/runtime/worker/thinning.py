"""Cuts large results down to evenly spaced entries, so that they can be sent back and compared."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Thinning(NamedTuple):
    """How many entries are kept along an axis. The first and the last are always among them."""

    # For some outputs: one axis, and the number of its entries.
    outputs: dict[str, tuple[int, int]]
    # Unless it is 0, this many are kept along every axis of every output.
    every_axis: int = 0

    def apply(self, name: str, array: Any) -> Any:
        """Return the output of this name with only the entries that are kept."""
        if name in self.outputs:
            array = _thinned(array, *self.outputs[name])
        if self.every_axis:
            for axis in range(array.ndim):
                array = _thinned(array, axis, self.every_axis)
        return array


def _thinned(array: Any, axis: int, kept: int) -> Any:
    """Return `kept` evenly spaced entries along an axis, or the whole array if it has no more than that."""
    if axis >= array.ndim or array.shape[axis] <= kept:
        return array
    places = np.linspace(0, array.shape[axis] - 1, kept).round().astype(np.int64)
    return array.take(places, axis)
