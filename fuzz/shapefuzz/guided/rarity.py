"""Tells which recipes of a corpus stand for something that the search has seldom seen."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.guided.feedback import Feature

# A parent is the rarest of so many recipes that an engine has drawn.
CONTENDERS = 3


class Rarity:
    """Counts how often each feature has shown, and remembers the recipe that showed it first."""

    def __init__(self) -> None:
        self._hits: Counter[Feature] = Counter()
        self._first_shown_by: dict[Recipe, set[Feature]] = {}

    def note(self, recipe: Recipe, features: Collection[Feature]) -> bool:
        """Count the features of a recipe that was tried, and return whether any of them is new."""
        new = {feature for feature in features if feature not in self._hits}
        if new:
            self._first_shown_by.setdefault(recipe, set()).update(new)
        self._hits.update(features)
        return bool(new)

    def rarest(self, recipes: Sequence[Recipe]) -> Recipe:
        """Return the recipe that was first to show the feature with the fewest hits."""
        return min(recipes, key=self._fewest_hits)

    def _fewest_hits(self, recipe: Recipe) -> float:
        return min((self._hits[feature] for feature in self._first_shown_by.get(recipe, ())), default=math.inf)
