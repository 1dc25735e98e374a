"""How the cost follows one dim, and how far that dim can go."""

import bisect
from collections.abc import Callable
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import at_least, at_most
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.profiles import Bound, Cost, DimProfile
from shapefuzz.profiling.measuring import Meter
from shapefuzz.search.workload import feed_bytes

# No size beyond these is looked at, since this process has to make the feed.
_MOST_SIZE, _MOST_FED_BYTES = 2**20, 256 * 2**20
# Sizes are measured at this ratio from each other.
_STEP = 4
# The largest size that fits is found to within this ratio.
_CLOSE_ENOUGH = 1.1
_MOST_RUNS = 12
# Predictions go on for so many doublings past the last run.
_DOUBLINGS_BEYOND = 3


class Reach(NamedTuple):
    largest: Recipe
    too_large: int | None
    bound: Bound


class Line:
    """The inputs inside the envelope that differ from one recipe in the size of one dim."""

    def __init__(self, meter: Meter, start: Recipe, label: str, most: int = _MOST_SIZE) -> None:
        self._meter, self._start, self._label, self._most = meter, start, label, most

    def size(self, recipe: Recipe) -> int:
        return recipe.sizes[self._label]

    def _nearest(self, size: int, upwards: bool) -> Recipe | None:
        space, label = self._meter.space, self._label
        side = (at_least if upwards else at_most)(variable(label), size)
        others = [other for other in space.dims if other != label]
        return self._meter.proof.nearest(self._start.resized({label: size}), side, others)

    def up_to(self, size: int) -> Recipe | None:
        return self._nearest(size, upwards=False)

    def from_(self, size: int) -> Recipe | None:
        return self._nearest(size, upwards=True)

    def _is_in_sight(self, recipe: Recipe) -> bool:
        return self.size(recipe) <= self._most and feed_bytes(self._meter.space, recipe) <= _MOST_FED_BYTES

    def last_where(self, holds: Callable[[Recipe], bool], low: int, high: int) -> Recipe | None:
        """By bisection over the sizes between the two, with no run."""
        sizes = range(low, min(high, self._most) + 1)
        past = bisect.bisect_left(
            sizes, True, key=lambda size: (found := self.up_to(size)) is not None and not holds(found)
        )
        return self.up_to(sizes[past - 1]) if past else None

    def should_fit(self, recipe: Recipe) -> bool:
        return self._is_in_sight(recipe) and self._meter.predict(recipe).memory <= self._meter.room

    def reach(self) -> Reach:
        """From the start, which fits: up in steps to where memory should end, and then closer from both sides."""
        meter, fits = self._meter, self._start
        too_large: int | None = None
        for _ in range(_MOST_RUNS + _MOST_SIZE.bit_length()):
            size = self.size(fits)
            if (above := self.from_(size + 1)) is None:
                allowed = meter.space.dims[self._label].sizes
                return Reach(fits, None, "range" if allowed.high is not None and size >= allowed.high else "graph")
            if too_large and too_large <= max(self.size(above), size * _CLOSE_ENOUGH):
                break
            ceiling = (size + too_large) // 2 if too_large else max(1, size) * _STEP
            guess = self.last_where(self.should_fit, size, ceiling) or fits
            if self.size(guess) < size * _CLOSE_ENOUGH and not too_large:  # the edge is here, so try past it
                guess = self.up_to(int(size * _CLOSE_ENOUGH)) or fits
            elif self.size(guess) < size * _CLOSE_ENOUGH:
                guess = self.up_to(ceiling) or fits
            guess = guess if self.size(guess) > size else above
            if not self._is_in_sight(guess):
                return Reach(fits, None, "search")
            if (obstacle := meter.obstacle(guess)) == "time":
                return Reach(fits, too_large, "time")
            if obstacle:
                too_large, bound = self.size(guess), obstacle
            else:
                fits = guess
        return Reach(fits, too_large, bound if too_large else "search")

    def profile(self) -> DimProfile:
        meter, size = self._meter, self.size(self._start)
        for smaller in filter(None, (self.from_(1), self.up_to(size // _STEP), self.up_to(size // _STEP**2))):
            meter.obstacle(smaller)
        largest, too_large, bound = self.reach()
        doublings = range(self.size(largest).bit_length() + _DOUBLINGS_BEYOND)
        ran = [recipe for recipe in meter.spent if recipe.resized({self._label: size}) == self._start]
        costs = {
            self.size(recipe): Cost(self.size(recipe), *meter.predict(recipe), measured=recipe in meter.spent)
            for recipe in filter(None, [*ran, *(self.up_to(2**power) for power in doublings)])
        }
        predicted = None
        if bound == "time" and (last := self.last_where(self.should_fit, self.size(largest), _MOST_SIZE)):
            predicted = self.size(last) if last != largest else None
        growth = meter.footprint.growth(largest, self._label)
        return DimProfile(
            tuple(map(costs.__getitem__, sorted(costs))), self.size(largest), too_large, bound, predicted, growth
        )
