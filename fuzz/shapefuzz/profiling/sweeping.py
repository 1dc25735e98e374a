"""Varies one dim, to see how time and memory follow it and how far it can go."""

import bisect

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import Condition, at_least, at_most
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.budget import Budget
from shapefuzz.core.profiles import Bound, Cliff, Cost, DimLimit, DimProfile
from shapefuzz.profiling.measuring import Meter
from shapefuzz.search.workload import feed_bytes

# Nothing larger is looked at, since this process has to make the feed.
_MOST_SIZE = 2**20
_MOST_FEED_BYTES = 256 * 2**20
# Sizes are measured at this ratio from each other.
_STEP = 4
# The largest size that fits is found to within this ratio.
_CLOSE_ENOUGH = 1.1
# That is enough to step up to the largest size, and then to halve the gap to its edge many times.
_MOST_GUESSES = 32
# Predictions go on for so many doublings past the largest size that ran.
_DOUBLINGS_BEYOND = 3


class DimSweep:
    """The inputs that differ from `start` only in the size of one dim.

    They are those that the graph accepts, inside the user's ranges or else the exporter's. No size above `most` is run.
    """

    def __init__(self, meter: Meter, start: Recipe, label: str, most: int = _MOST_SIZE) -> None:
        self._meter = meter
        self._space = meter.oracle.space
        self._start = start
        self._label = label
        self._most = most

    def size(self, recipe: Recipe) -> int:
        return recipe.sizes[self._label]

    def at_most(self, size: int) -> Recipe | None:
        """Return the input with this size, or else with the next smaller one that the model accepts."""
        return self._nearest(size, at_most(variable(self._label), size) & self._space.intended)

    def at_least(self, size: int) -> Recipe | None:
        """Return the input with this size, or else with the next larger one that the model accepts."""
        return self._nearest(size, at_least(variable(self._label), size) & self._space.intended)

    def _nearest(self, size: int, wanted: Condition) -> Recipe | None:
        other_dims = [label for label in self._space.dims if label != self._label]
        return self._meter.oracle.proof.nearest(self._start.resized({self._label: size}), wanted, keep=other_dims)

    def _may_be_run(self, recipe: Recipe) -> bool:
        return self.size(recipe) <= self._most and feed_bytes(self._space, recipe) <= _MOST_FEED_BYTES

    def largest_predicted(self, low: int, high: int) -> Recipe | None:
        """Return the largest input between two sizes that is predicted to fit the memory. Nothing is run."""

        def is_too_large(size: int) -> bool:
            recipe = self.at_most(size)
            if recipe is None:
                return False
            return not self._may_be_run(recipe) or self._meter.predict(recipe).memory > self._meter.room

        sizes = range(low, min(high, self._most) + 1)
        fitting = bisect.bisect_left(sizes, True, key=is_too_large)
        return self.at_most(sizes[fitting - 1]) if fitting else None

    def find_limit(self, budget: Budget) -> DimLimit:
        """Run ever larger sizes until one does not fit, and then narrow the gap. The start must be known to fit."""
        largest = self.size(self._start)
        too_large: int | None = None
        bound: Bound = "search"
        for _ in range(_MOST_GUESSES):
            next_larger = self.at_least(largest + 1)
            if next_larger is None:
                return DimLimit(largest, None, self._why_none_is_larger(largest))
            if too_large is not None and too_large <= max(self.size(next_larger), largest * _CLOSE_ENOUGH):
                break
            guess = self._next_guess(largest, too_large)
            if guess is None or self.size(guess) <= largest:
                guess = next_larger
            if not self._may_be_run(guess):
                break
            obstacle = self._meter.obstacle(guess, budget)
            if obstacle == "time":
                return DimLimit(largest, too_large, "time")
            if obstacle:
                too_large, bound = self.size(guess), obstacle
            else:
                largest = self.size(guess)
        return DimLimit(largest, too_large, bound)

    def _why_none_is_larger(self, size: int) -> Bound:
        """Return what ends the dim at this size: the user's range, the exporter's, or the graph."""
        end_of_range = self._space.dims[self._label].sizes.high
        if end_of_range is not None and size >= end_of_range:
            return "range"
        undeclared = self._nearest(size + 1, at_least(variable(self._label), size + 1))
        return "declared" if undeclared else "graph"

    def _next_guess(self, largest: int, too_large: int | None) -> Recipe | None:
        """Go one step up, or half way to a size that is too large, but no further than is predicted to fit."""
        ceiling = max(1, largest) * _STEP if too_large is None else (largest + too_large) // 2
        predicted = self.largest_predicted(largest, ceiling)
        if predicted and self.size(predicted) >= largest * _CLOSE_ENOUGH:
            return predicted
        # The prediction says that the limit is right here. Only a run beyond it can show that.
        if too_large is None:
            return self.at_most(min(int(largest * _CLOSE_ENOUGH), self._most))
        return self.at_most(ceiling)

    def profile(self, cliff: Cliff | None, budget: Budget) -> DimProfile:
        """Measure the dim from its least size up to its limit. Both sides of its cliff are among the sizes."""
        for recipe in self._first_inputs(cliff):
            self._meter.obstacle(recipe, budget)
        limit = self.find_limit(budget)
        at_limit = self._start.resized({self._label: limit.largest})
        return DimProfile(
            largest=limit.largest,
            too_large=limit.too_large,
            bound=limit.bound,
            costs=self._costs(limit.largest),
            predicted=self._predicted_limit(limit.largest) if limit.bound == "time" else None,
            growth=self._meter.footprint.growth(at_limit, self._label),
            cliff=cliff,
        )

    def _first_inputs(self, cliff: Cliff | None) -> list[Recipe]:
        """The sizes that are measured apart from those on the way up to the limit."""
        usual = self.size(self._start)
        recipes = [self.at_least(1), self.at_most(usual // _STEP**2), self.at_most(usual // _STEP)]
        # Usual sizes tend to be powers of two, and kernels favour those. So a size just off it is measured too.
        recipes.append(self.at_least(max(usual, 2) + 1))
        if cliff:
            recipes += [self.at_least(cliff.fast_size), self.at_least(cliff.slow_size)]
        return [recipe for recipe in recipes if recipe and self._may_be_run(recipe)]

    def _costs(self, largest: int) -> tuple[Cost, ...]:
        """The costs at all sizes that were measured, and predictions for the powers of two."""
        measured = self._meter.measured
        usual_size = {self._label: self.size(self._start)}
        recipes = {recipe for recipe in measured if recipe.resized(usual_size) == self._start}
        for power in range(largest.bit_length() + _DOUBLINGS_BEYOND):
            if recipe := self.at_most(2**power):
                recipes.add(recipe)
        costs = []
        for recipe in sorted(recipes, key=self.size):
            usage = self._meter.predict(recipe)
            costs.append(Cost(self.size(recipe), usage.seconds, usage.memory, measured=recipe in measured))
        return tuple(costs)

    def _predicted_limit(self, largest: int) -> int | None:
        """Return the largest size that is predicted to fit, if it exceeds the largest that ran."""
        recipe = self.largest_predicted(largest, self._most)
        return self.size(recipe) if recipe and self.size(recipe) > largest else None
