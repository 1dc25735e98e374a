"""Follows up a mutation that moved a branch distance, along the same line, to where that distance is zero.

A branch distance says how far a condition in the graph is from flipping. libFuzzer can only wait for a lucky mutation.
But most conditions are nearly linear in the sizes and the values, so a few steps of the secant method land on them.
"""

import math
import random
from collections import Counter
from collections.abc import Collection, Generator
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from shapefuzz.guided.feedback import Feature, Feedback, ProbeValues
from shapefuzz.guided.mutations import argument, with_number, with_sizes
from shapefuzz.guided.probes import DISTANCES, SIDES, Branch

# Yields the recipes to try, and is sent the probe values of each.
SecantSteps = Generator[Recipe, ProbeValues, None]

_MOST_STEPS = 6
# After so many searches for one distance, the next is begun half as readily.
_HALF_LIFE = 4
_HALF_LIFE_WHILE_UNREACHED = 200
# Even the most promising distance is followed up only this often, which leaves time for other mutations.
_MOST_LIKELY = 0.5
# The distances to aim for: mostly the edge itself, and sometimes the first step to either side of it.
_TARGETS = (0, 0, 1, -1)
_FARTHEST = 2**31


class _MovingNumber(NamedTuple):
    """The number in an input's pattern, such as `fill=3`."""

    style: str
    at_end: float
    change: float


class RecipeLine:
    """The recipes on the line through two that differ only in sizes and numbers: the first is at 0, the second at 1."""

    def __init__(self, space: Space, start: Recipe, end: Recipe) -> None:
        self._space = space
        self._end = end
        self._size_changes = {name: size - start.sizes[name] for name, size in end.sizes_unlike(start).items()}
        self._numbers: dict[str, _MovingNumber] = {}
        changed_patterns = end.patterns_unlike(start)
        for name, pattern in changed_patterns.items():
            old_pattern = start.patterns[name]
            style, old_style = split(pattern)[0], split(old_pattern)[0]
            number, old_number = argument(pattern), argument(old_pattern)
            if style == old_style and number is not None and old_number is not None:
                self._numbers[name] = _MovingNumber(style, number, number - old_number)
        changes = [*self._size_changes.values(), *(number.change for number in self._numbers.values())]
        only_numbers_differ = len(self._numbers) == len(changed_patterns) and start.seed == end.seed
        self.exists = bool(changes) and only_numbers_differ
        # The least move along the line that changes a whole number.
        self.step = 1 / max([1, *map(abs, changes)])

    def at(self, position: float) -> Recipe:
        """Return the recipe at a position on the line, where 0 is its start and 1 its end. No size goes under 1."""
        beyond_end = position - 1
        sizes = {
            name: max(1, self._end.sizes[name] + beyond_end * change) for name, change in self._size_changes.items()
        }
        recipe = with_sizes(self._space, self._end, sizes)
        for name, number in self._numbers.items():
            recipe = with_number(self._space, recipe, name, number.style, number.at_end + beyond_end * number.change)
        return recipe


class BranchDistanceSearch:
    """Decides which of the distances that a mutation has moved is worth following to zero."""

    def __init__(self, feedback: Feedback, chance: random.Random) -> None:
        self._feedback = feedback
        self._chance = chance
        self._distances = [index for index, probe in enumerate(feedback.probes) if probe.kind in DISTANCES]
        # How often each probe's distance has been searched.
        self._searches: Counter[int] = Counter()

    def begin(
        self,
        line: RecipeLine,
        before: ProbeValues,
        after: ProbeValues,
        features: Collection[Feature],
        reached: Collection[Branch],
    ) -> SecantSteps | None:
        """Maybe begin a search for one distance that moved between the two ends of a line.

        Distances that guard a branch not yet reached, or that have never been zero, are preferred, but not for ever.
        """
        moved = []
        for index in self._distances:
            change = after[index] - before[index]
            if change and math.isfinite(change):
                moved.append(index)
        if not moved:
            return None
        guarding = self._guarding_unreached(reached)
        weights = []
        for index in moved:
            kind, node = self._feedback.probes[index]
            is_new = index in guarding or (kind, node, 0) not in features
            half_life = _HALF_LIFE_WHILE_UNREACHED if is_new else _HALF_LIFE
            weights.append(half_life / (half_life + self._searches[index]))
        if self._chance.random() > max(weights) * _MOST_LIKELY:
            return None
        (index,) = self._chance.choices(moved, weights)
        self._searches[index] += 1
        return secant(line, index, before[index], after[index], self._chance.choice(_TARGETS))

    def _guarding_unreached(self, reached: Collection[Branch]) -> set[int]:
        """The probes behind each If of which only one side has been taken.

        Searches prefer these, since bringing one to zero may open the other branch.
        """
        guarding: set[int] = set()
        for decision, indices in self._feedback.guards.items():
            sides_taken = sum((decision, side) in reached for side in SIDES)
            if sides_taken == 1:
                guarding.update(indices)
        return guarding


def secant(line: RecipeLine, index: int, before: float, after: float, target: int) -> SecantSteps:
    """Move along a line until the probe at this index has the target value. It has `before` at 0 and `after` at 1."""
    previous, current = 0.0, 1.0
    for _ in range(_MOST_STEPS):
        if after in (target, before) or not math.isfinite(after):
            return
        following = current + (target - after) * (current - previous) / (after - before)
        if math.isnan(following) or abs(following) >= _FARTHEST:
            return
        if line.at(following) == line.at(current):  # rounding has undone the move, so make the least that counts
            following = current + math.copysign(line.step, following - current)
        if line.at(following) == line.at(current):
            return
        values = yield line.at(following)
        if not values:
            return
        previous, current = current, following
        before, after = after, values[index]
