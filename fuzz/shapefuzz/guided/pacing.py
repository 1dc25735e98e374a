"""Decides which mutants are worth their time: not too many large ones, and few that will only repeat a fault."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from hypothesis_onnx.recipe import Recipe
from hypothesis_onnx.roles import split
from hypothesis_onnx.space import Space
from shapefuzz.guided.feedback import size_class

# A feed of more elements than this takes longer to make than most models take to run.
_MOST_ELEMENTS = 2**22
# Inputs may grow until a case is likely to take this long.
_LONGEST_SECONDS = 1.0
# Keeps the memory of a long run flat.
_MOST_REMEMBERED = 10_000


class Pacer:
    def __init__(self, space: Space, bases: list[Recipe], chance: random.Random) -> None:
        self._space = space
        self._chance = chance
        self._ceiling = 4.0 * max(1, *map(space.elements, bases))
        self._highest_ceiling = max(_MOST_ELEMENTS, self._ceiling)
        # Seconds spent on each tier of sizes; one tier's inputs are four times as large as the last one's.
        self._spent: dict[int, float] = defaultdict(float)
        self._cases = 0
        self._proven: set[tuple[str, int]] = set()
        self._ran: Counter[Hashable] = Counter()
        # In units of an average case, so that a crash or a hang counts for what it costs.
        self._wasted: dict[Hashable, float] = {}

    def allows(self, recipe: Recipe, parent: Recipe, is_aimed: bool = False) -> bool:
        elements = self._space.elements(recipe)
        if elements > min(self._ceiling * (4 if is_aimed else 1), self._highest_ceiling):
            return False
        if self._spent.get(tier := _tier(elements), 0) > self._fair_share(tier) * (3 if is_aimed else 1.5):
            return False
        return self._chance.random() < min(map(self._promise, self._traits(recipe, parent)))

    def _fair_share(self, tier: int) -> float:
        """The larger the tier, the less of the time is its due."""
        weights = {other: 1 / rank for rank, other in enumerate(sorted({*self._spent, tier}), 1)}
        return sum(self._spent.values()) * weights[tier] / sum(weights.values())

    def note(self, recipe: Recipe, parent: Recipe, ran: bool, seconds: float) -> None:
        elements = self._space.elements(recipe)
        self._spent[_tier(elements)] += seconds
        self._cases += 1
        for remembered in (self._proven, self._wasted):
            if len(remembered) > _MOST_REMEMBERED:
                remembered.clear()
        whole, *changes = self._traits(recipe, parent)
        if ran:
            self._ran.update(changes)
            self._proven.update(recipe.sizes.items())
            room = math.sqrt(_LONGEST_SECONDS / seconds)  # attention grows with the square of a length
            self._ceiling = min(max(self._ceiling, elements * room), self._highest_ceiling)
        else:
            cost = max(1.0, seconds * self._cases / sum(self._spent.values()))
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
    return elements.bit_length() // 2
