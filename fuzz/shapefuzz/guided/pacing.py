"""Decides which mutants are worth their time: not too many large ones, and few that will only repeat a fault."""

import math
import random
from collections import Counter
from collections.abc import Hashable, Iterator

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from shapefuzz.guided.feedback import size_class

# A feed of more elements than this takes longer to make than most models take to run.
_MOST_ELEMENTS = 2**22
# Inputs may grow until a case is likely to take this long.
_LONGEST_SECONDS = 1.0
# Cases that cost up to so many times the cheapest are always taken.
_WORTH = 2
_AIMED_WORTH = 16
# Keeps the memory of a long run flat.
_MOST_REMEMBERED = 10_000


class Pacer:
    def __init__(self, space: Space, bases: list[Recipe], chance: random.Random) -> None:
        self._space = space
        self._chance = chance
        self._ceiling = 4.0 * max(1, *map(space.elements, bases))
        self._highest_ceiling = max(_MOST_ELEMENTS, self._ceiling)
        # What a case costs in each tier of sizes; one tier's inputs are four times as large as the last one's.
        self._costs: dict[int, float] = {}
        self._proven: set[tuple[str, int]] = set()
        self._ran: Counter[Hashable] = Counter()
        # In units of a cheap case, so that a crash or a hang counts for what it costs.
        self._wasted: dict[Hashable, float] = {}

    def allows(self, recipe: Recipe, parent: Recipe, is_aimed: bool = False) -> bool:
        elements = self._space.elements(recipe)
        if elements > min(self._ceiling * (4 if is_aimed else 1), self._highest_ceiling):
            return False
        # A case that costs ten times as much is taken a tenth as often, so no size takes all the time.
        worth = self._cheapest * (_AIMED_WORTH if is_aimed else _WORTH)
        thrift = min(1, worth / self._costs.get(_tier(elements), worth))
        return self._chance.random() < thrift * min(map(self._promise, self._traits(recipe, parent)))

    @property
    def _cheapest(self) -> float:
        return min((cost for tier, cost in self._costs.items() if tier), default=_LONGEST_SECONDS)

    def note(self, recipe: Recipe, parent: Recipe, ran: bool, seconds: float) -> None:
        for remembered in (self._proven, self._wasted):
            if len(remembered) > _MOST_REMEMBERED:
                remembered.clear()
        whole, *changes = self._traits(recipe, parent)
        if ran:
            tier = _tier(elements := self._space.elements(recipe))
            # It falls at once and rises slowly, since a case may have paid for loading a model or finding a node.
            self._costs[tier] = min(seconds, 0.8 * self._costs.get(tier, seconds) + 0.2 * seconds)
            self._ran.update(changes)
            self._proven.update(recipe.sizes.items())
            room = math.sqrt(_LONGEST_SECONDS / seconds)  # attention grows with the square of a length
            self._ceiling = min(max(self._ceiling, elements * room), self._highest_ceiling)
        else:
            cost = max(1.0, seconds / self._cheapest / _WORTH)
            for trait in (whole, *changes):
                self._wasted[trait] = self._wasted.get(trait, 0) + cost

    def _promise(self, trait: Hashable) -> float:
        ran = self._ran[trait] + 1
        return ran / (ran + self._wasted.get(trait, 0))

    def _traits(self, recipe: Recipe, parent: Recipe) -> Iterator[Hashable]:
        """What may be to blame if it fails: the whole recipe, then each way in which it differs from its parent."""
        yield hash(recipe.reseeded(0))
        for name, size in recipe.sizes_unlike(parent).items():
            yield name, size_class(size), (name, size) in self._proven
        for name, pattern in recipe.patterns_unlike(parent).items():
            yield name, pattern if pattern in self._space.roles[name].patterns else split(pattern)[0]


def _tier(elements: int) -> int:
    """Tier 0 is for empty inputs."""
    return (elements.bit_length() + 1) // 2
