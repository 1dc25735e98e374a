"""Follows up a mutation that moved a distance, along the same line, to where that distance is zero.

libFuzzer can only wait for a lucky mutation. Most conditions in a graph are nearly linear in the sizes and the values,
so a few steps of the secant method land on them.
"""

import math
import random
from collections import Counter
from collections.abc import Collection, Generator

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from shapefuzz.guided.feedback import Feature, Feedback, Readings
from shapefuzz.guided.mutations import argument, with_number, with_sizes
from shapefuzz.guided.probes import DISTANCES, SIDES, Branch

# Yields recipes, and is sent the readings of each.
Pursuit = Generator[Recipe, Readings, None]

_MOST_STEPS = 6
# After so many pursuits of one distance, the next is taken up half as readily.
_PATIENCE = 4
_PATIENCE_WHILE_UNREACHED = 200
_FARTHEST = 2**31


class Line:
    """The recipes through two that differ only in sizes and numbers: the first is at 0, the second at 1."""

    def __init__(self, space: Space, start: Recipe, end: Recipe) -> None:
        self._space = space
        self._end = end
        self._sizes = {name: size - start.sizes[name] for name, size in end.sizes_unlike(start).items()}
        self._numbers: dict[str, tuple[str, float, float]] = {}
        changed = end.patterns_unlike(start)
        for name, pattern in changed.items():
            style, was, now = split(pattern)[0], argument(start.patterns[name]), argument(pattern)
            if was is not None and now is not None and style == split(start.patterns[name])[0]:
                self._numbers[name] = (style, now, now - was)
        self.exists = bool(self._sizes or changed) and len(self._numbers) == len(changed) and start.seed == end.seed
        # The least move along the line that changes a whole number.
        self.step = 1 / max([1, *map(abs, self._sizes.values()), *(abs(by) for _, _, by in self._numbers.values())])

    def at(self, place: float) -> Recipe:
        sizes = {name: max(1, self._end.sizes[name] + (place - 1) * by) for name, by in self._sizes.items()}
        recipe = with_sizes(self._space, self._end, sizes)
        for name, (style, value, by) in self._numbers.items():
            recipe = with_number(self._space, recipe, name, style, value + (place - 1) * by)
        return recipe


class Aimer:
    def __init__(self, feedback: Feedback, chance: random.Random) -> None:
        self._feedback = feedback
        self._chance = chance
        self._places = [place for place, probe in enumerate(feedback.probes) if probe.kind in DISTANCES]
        self._pursuits: Counter[int] = Counter()

    def pursue(
        self, line: Line, before: Readings, after: Readings, features: Collection[Feature], reached: Collection[Branch]
    ) -> Pursuit | None:
        """Pick one of the distances that moved. Those that guard something new come first, but not for ever."""
        moved = [place for place in self._places if math.isfinite(change := after[place] - before[place]) and change]
        if not moved:
            return None
        locked = {
            place
            for decision, places in self._feedback.guards.items()
            if sum((decision, side) in reached for side in SIDES) == 1
            for place in places
        }

        def readiness(place: int) -> float:
            is_new = place in locked or (*self._feedback.probes[place], 0) not in features
            patience = _PATIENCE_WHILE_UNREACHED if is_new else _PATIENCE
            return patience / (patience + self._pursuits[place])

        weights = list(map(readiness, moved))
        if self._chance.random() > max(weights) / 2:
            return None
        (place,) = self._chance.choices(moved, weights)
        self._pursuits[place] += 1
        return secant(line, place, before[place], after[place], self._chance.choice((0, 0, 1, -1)))


def secant(line: Line, place: int, before: float, after: float, target: int) -> Pursuit:
    """A target of 1 or -1 is the first step past an edge."""
    last, here = 0.0, 1.0
    for _ in range(_MOST_STEPS):
        if after in (target, before) or not math.isfinite(after):
            return
        there = here + (target - after) * (here - last) / (after - before)
        if not abs(there) < _FARTHEST:
            return
        if line.at(there) == line.at(here):
            there = here + math.copysign(line.step, there - here)
        if line.at(there) == line.at(here) or not (readings := (yield line.at(there))):
            return
        last, here, before, after = here, there, after, readings[place]
