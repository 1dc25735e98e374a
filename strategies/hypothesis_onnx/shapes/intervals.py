"""Sets of integers, kept as closed intervals whose ends may be infinite."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

INFINITY = math.inf
# The least and the greatest value. Finite ends are ints.
Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-INFINITY, INFINITY)


def floor_of(end: float, divisor: int) -> float:
    """Divide by a positive number and round down. An infinite end stays as it is."""
    return end if abs(end) == INFINITY else end // divisor


def ceiling_of(end: float, divisor: int) -> float:
    return -floor_of(-end, divisor)


def times(first: Bounds, second: Bounds) -> Bounds:
    """Return the bounds of a product. Zero times an infinite end counts as zero."""
    corners = [one * other if one and other else 0 for one in first for other in second]
    return min(corners), max(corners)


def overlap(first: Bounds, second: Bounds) -> Bounds:
    """Return the bounds of a value that lies within both."""
    return max(first[0], second[0]), min(first[1], second[1])


@dataclass(frozen=True)
class Intervals:
    """The values that a comparison allows. They may be negative, and the complement is again such a set.

    The spans are in order, and neither overlap nor touch.
    """

    spans: tuple[Bounds, ...]

    @staticmethod
    def of(spans: Iterable[Bounds]) -> "Intervals":
        """Make a set from spans in any order, which may be empty or overlap."""
        joined: list[Bounds] = []
        for low, high in sorted(span for span in spans if span[0] <= span[1]):
            if joined and low <= joined[-1][1] + 1:
                joined[-1] = (joined[-1][0], max(joined[-1][1], high))
            elif low != INFINITY and high != -INFINITY:
                joined.append((low, high))
        return Intervals(tuple(joined))

    @staticmethod
    def between(low: float, high: float) -> "Intervals":
        is_empty = low > high or low == INFINITY or high == -INFINITY
        return Intervals(()) if is_empty else Intervals(((low, high),))

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals.of(self.spans + other.spans)

    def __and__(self, other: "Intervals") -> "Intervals":
        common = [overlap(one, another) for one in self.spans for another in other.spans]
        return Intervals(tuple([span for span in common if span[0] <= span[1]]))

    def __invert__(self) -> "Intervals":
        lows = [-INFINITY, *(high + 1 for _, high in self.spans)]
        highs = [*(low - 1 for low, _ in self.spans), INFINITY]
        return Intervals.of(zip(lows, highs, strict=True))

    def contains(self, value: Any) -> Any:
        """Return whether a number is a member, or that answer for each number of an array."""
        if isinstance(value, int):
            return any(low <= value <= high for low, high in self.spans)
        found: Any = False
        for low, high in self.spans:
            found = found | _lies_between(value, low, high)
        return found

    @property
    def hull(self) -> Bounds:
        """The least and the greatest member of a set that is not empty."""
        return self.spans[0][0], self.spans[-1][1]

    @property
    def count(self) -> float:
        return sum(high - low + 1 for low, high in self.spans)

    @property
    def only(self) -> int | None:
        """The one member, or None if there are none or several."""
        return int(self.spans[0][0]) if self.count == 1 else None

    @property
    def ends(self) -> list[int]:
        """The finite ends of the spans."""
        return [int(end) for span in self.spans for end in span if abs(end) != INFINITY]

    def members(self) -> list[int]:
        """List the members of a finite set."""
        return [value for low, high in self.spans for value in range(int(low), int(high) + 1)]

    def solved(self, factor: int, offset: int) -> "Intervals":
        """Return every x for which factor * x + offset is in this set."""
        if factor < 0:
            return Intervals.of((-high, -low) for low, high in self.spans).solved(-factor, -offset)
        spans = ((ceiling_of(low - offset, factor), floor_of(high - offset, factor)) for low, high in self.spans)
        return Intervals.of(spans)

    def opened(self, bounds: Bounds) -> "Intervals":
        """Drop the ends that these bounds make needless: within 0.., the set 0..8 becomes ..8.

        The result agrees with this set inside the bounds, and two sets that agree there get the same result.
        """
        least, greatest = bounds
        spans = []
        for low, high in (self & Intervals.between(least, greatest)).spans:
            spans.append((-INFINITY if low == least else low, INFINITY if high == greatest else high))
        return Intervals.of(spans)


EVERYTHING = Intervals((UNBOUNDED,))


def _lies_between(values: Any, low: float, high: float) -> Any:
    """Return whether each number of an array lies in low..high.

    An infinite end is not compared with, since that would copy an array of integers into floats.
    """
    if low == high:
        return values == low
    if high == INFINITY:
        return values >= low
    if low == -INFINITY:
        return values <= high
    return (values >= low) & (values <= high)
