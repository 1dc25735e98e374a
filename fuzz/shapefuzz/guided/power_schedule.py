"""Decides which mutants are worth their time: not too many large ones, and few that will only repeat a fault."""

import math
import random
from collections import Counter
from collections.abc import Hashable

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from shapefuzz.guided.feedback import size_class

# A feed of more elements than this takes longer to make than most models take to run.
_MOST_ELEMENTS = 2**22
# At first, inputs may be this many times as large as the largest that is known to run.
_FIRST_GROWTH = 4.0
# After that they may grow until a case is likely to take this long.
_LONGEST_SECONDS = 1.0
# Cases that cost up to so many times the cheapest are always taken.
_FREE_COST = 2
# A step of the branch distance search is likelier to pay, so it may cost more, and be larger.
_FREE_COST_OF_STEP = 16
_GROWTH_OF_STEP = 4
# The weight of the newest case in the running cost of its tier.
_NEWEST_WEIGHT = 0.2
# Keeps the memory of a long run flat.
_MOST_REMEMBERED = 10_000


class PowerSchedule:
    """Learns what cases cost and which changes fail, and accepts a mutant with a probability to match."""

    def __init__(self, space: Space, bases: list[Recipe], chance: random.Random) -> None:
        self._space = space
        self._chance = chance
        self._most_elements = _FIRST_GROWTH * max(1, *map(space.elements, bases))
        self._most_elements_ever = max(_MOST_ELEMENTS, self._most_elements)
        self._seconds_by_tier: dict[int, float] = {}
        self._sizes_that_ran: set[tuple[str, int]] = set()
        # For each trait of a mutant, how many such mutants ran, and what those that did not run have cost.
        # The unit of cost is a cheap case, so that a crash or a hang counts for the time that it takes.
        self._ran: Counter[Hashable] = Counter()
        self._wasted: dict[Hashable, float] = {}

    def allows(self, recipe: Recipe, parent: Recipe, is_search_step: bool = False) -> bool:
        """Draw whether to run a mutant, or a step of the branch distance search."""
        growth, free_cost = (_GROWTH_OF_STEP, _FREE_COST_OF_STEP) if is_search_step else (1, _FREE_COST)
        elements = self._space.elements(recipe)
        if elements > min(self._most_elements * growth, self._most_elements_ever):
            return False
        # A case that costs ten times as much is taken a tenth as often, so no size takes all the time.
        free_seconds = self._cheapest_seconds * free_cost
        expected_seconds = self._seconds_by_tier.get(_tier(elements), free_seconds)
        affordable = min(1, free_seconds / expected_seconds)
        likely_to_run = min(self._likelihood_of_running(trait) for trait in self._traits(recipe, parent))
        return self._chance.random() < affordable * likely_to_run

    def note(self, recipe: Recipe, parent: Recipe, ran: bool, seconds: float) -> None:
        """Learn from a mutant that was tried."""
        for remembered in (self._sizes_that_ran, self._wasted):
            if len(remembered) > _MOST_REMEMBERED:
                remembered.clear()
        whole, *changes = self._traits(recipe, parent)
        if ran:
            self._ran.update(changes)
            self._sizes_that_ran.update(recipe.sizes.items())
            self._note_cost(self._space.elements(recipe), seconds)
        else:
            cost = max(1.0, seconds / self._cheapest_seconds / _FREE_COST)
            for trait in (whole, *changes):
                self._wasted[trait] = self._wasted.get(trait, 0) + cost

    def _note_cost(self, elements: int, seconds: float) -> None:
        """Update the running cost of a case's tier, and let inputs grow as far as its time suggests is affordable."""
        tier = _tier(elements)
        average = (1 - _NEWEST_WEIGHT) * self._seconds_by_tier.get(tier, seconds) + _NEWEST_WEIGHT * seconds
        # The cost falls at once and rises slowly, since a case may have paid for loading a model or finding a node.
        self._seconds_by_tier[tier] = min(seconds, average)
        growth = math.sqrt(_LONGEST_SECONDS / seconds)  # attention grows with the square of a length
        affordable_elements = max(self._most_elements, elements * growth)
        self._most_elements = min(affordable_elements, self._most_elements_ever)

    @property
    def _cheapest_seconds(self) -> float:
        """The cost of the cheapest tier, apart from that of empty inputs."""
        costs = [seconds for tier, seconds in self._seconds_by_tier.items() if tier > 0]
        return min(costs, default=_LONGEST_SECONDS)

    def _likelihood_of_running(self, trait: Hashable) -> float:
        """Return 1 for a trait that has never failed, and less the more time its failures have wasted."""
        ran = self._ran[trait] + 1
        return ran / (ran + self._wasted.get(trait, 0))

    def _traits(self, recipe: Recipe, parent: Recipe) -> list[Hashable]:
        """What may be to blame if a mutant fails: first the whole of it, then each change from its parent."""
        traits: list[Hashable] = [hash(recipe.reseeded(0))]
        for name, size in recipe.sizes_unlike(parent).items():
            has_run = (name, size) in self._sizes_that_ran
            traits.append((name, size_class(size), has_run))
        for name, pattern in recipe.patterns_unlike(parent).items():
            # Patterns with a number of the mutator's choosing, such as fill=7, count as one.
            is_listed = pattern in self._space.roles[name].patterns
            traits.append((name, pattern if is_listed else split(pattern)[0]))
        return traits


def _tier(elements: int) -> int:
    """Each tier's inputs are four times as large as the last one's. Tier 0 is for empty inputs."""
    return (elements.bit_length() + 1) // 2
