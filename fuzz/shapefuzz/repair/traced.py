"""The sizes at which a model works, and which of them are to be freed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import Condition
from hypothesis_onnx.shapes.sizes import Size

# Each dim is multiplied by another of these, so that sizes which are equal by chance come apart.
PRIMES = (5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43)
# A guard that lets a dim be free lets some size up to this many times the traced one pass.
_REACH = 8
_LONGEST_SIDE, _MOST_POINTS = 1025, 5


@dataclass(frozen=True, eq=False)
class Traced:
    point: Mapping[str, int]
    freed: frozenset[str]
    # The freed dim along which samples are independent.
    batch: str | None
    # What each dim is called in the repaired model.
    names: Mapping[str, str]

    @cached_property
    def sides(self) -> frozenset[str]:
        """The freed dims of which the file cannot say what was meant: all but the batch."""
        return self.freed - {self.batch}

    @cached_property
    def elsewhere(self) -> dict[str, int]:
        return {name: size * PRIMES[index % len(PRIMES)] for index, (name, size) in enumerate(self.point.items())}

    def at(self, size: Size) -> int:
        return int(sizes.evaluate(size, self.point))

    def key(self, size: Size) -> tuple[int, int]:
        """Equal for sizes that grow alike, however they are written."""
        return self.at(size), int(sizes.evaluate(size, self.elsewhere))

    def is_known(self, size: Size) -> bool:
        return sizes.variables(size) <= self.point.keys()

    def is_free(self, size: Size) -> bool:
        return not self.freed.isdisjoint(sizes.variables(size))

    def is_side(self, size: Size) -> bool:
        return not self.sides.isdisjoint(sizes.variables(size))

    def has_batch(self, size: Size) -> bool:
        return self.batch in sizes.variables(size)

    def text(self, shape: Iterable[Size]) -> str:
        return f"[{', '.join(sizes.text(size, self.names) for size in shape)}]"

    def pinned_by(self, condition: Condition, allows_limit: bool) -> str | None:
        """A freed dim that the condition holds to its traced size. Of the batch, no condition may ask anything."""
        for dim in sorted(self.freed & condition.variables) if condition.variables <= self.point.keys() else ():
            passing = passing_sizes(condition, dim, self.point, most := _REACH * self.point[dim])
            is_bounded = passing.max(initial=0) < 2 * self.point[dim]
            if len(passing) < most if dim == self.batch else is_pinned(passing, most) if allows_limit else is_bounded:
                return dim
        return None


def passing_sizes(condition: Condition, dim: str, point: Mapping[str, int], most: int) -> Array:
    tried = np.arange(1, most + 1)
    passing: Array = tried[np.broadcast_to(condition.evaluate({**point, dim: tried}), tried.shape)]
    return passing


def largest_points(
    condition: Condition, point: Mapping[str, int], one: str, other: str, batch: str | None
) -> list[dict[str, int]]:
    """A few points that pass, and at which neither dim can grow by one. A small batch comes first, or else a square."""
    if not condition.variables <= point.keys():
        return []
    tried = np.arange(1, _LONGEST_SIDE + 1)
    passes = np.broadcast_to(condition.evaluate({**point, one: tried[:, None], other: tried}), (len(tried),) * 2)
    corners = (np.argwhere(passes[:-1, :-1] & ~passes[1:, :-1] & ~passes[:-1, 1:]) + 1).tolist()
    found = [{one: first, other: second} for first, second in corners]
    found.sort(key=lambda sizes: (sizes.get(batch or "", 0), max(sizes.values()) / min(sizes.values())))
    return [{**point, **sizes} for sizes in found[:_MOST_POINTS]]


def is_pinned(passing: Array, most: int) -> bool:
    """The sizes end in a short run. A stride lets a few neighbours pass as well, and broadcasting the smallest."""
    first = int(passing[np.diff(passing, prepend=-1) > 1].max(initial=0))
    last = int(passing.max(initial=0))
    return last < 2 * max(first, 2) and 2 * last <= most
