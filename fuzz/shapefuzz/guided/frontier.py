"""The recipes that stand at a decision of the graph, from which the next one is nearest."""

import random
from collections import Counter
from collections.abc import Iterable

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from shapefuzz.guided.feedback import Feature
from shapefuzz.guided.probes import DISTANCES, SIDES

# A pick is the rarest of so many features that are drawn at random.
_CONTENDERS = 4
# How readily a recipe gives way to another with the same feature.
_DRIFT = 0.1
# A recipe that takes over may be so many times as large as the first, so that the drift is not towards slow cases.
_MOST_GROWTH = 4


class Frontier:
    """One recipe for each branch, each combination of outcomes and each distance of zero.

    A corpus keeps only the first recipe with a feature. Here it drifts, and so explores what lies inside a branch.
    """

    def __init__(self, space: Space, chance: random.Random) -> None:
        self._space = space
        self._chance = chance
        self._recipes: dict[Feature, Recipe] = {}
        self._first_elements: dict[Feature, int] = {}
        self._hits: Counter[Feature] = Counter()

    def note(self, recipe: Recipe, features: Iterable[Feature]) -> None:
        """Count a case's decisive features.

        Its recipe is kept for a new one, and now and then replaces an older recipe.
        """
        elements = self._space.elements(recipe)
        for feature in filter(_is_decisive, features):
            self._hits[feature] += 1
            most = _MOST_GROWTH * self._first_elements.setdefault(feature, elements)
            if feature not in self._recipes or (elements <= most and self._chance.random() < _DRIFT):
                self._recipes[feature] = recipe

    def pick(self) -> Recipe | None:
        """Draw a recipe. The rarer a feature is, the likelier is its recipe."""
        if not self._recipes:
            return None
        contenders = self._chance.choices(list(self._recipes), k=_CONTENDERS)
        rarest = min(contenders, key=lambda feature: self._hits[feature])
        return self._recipes[rarest]


def _is_decisive(feature: Feature) -> bool:
    """Whether a feature is a branch taken, a combination of outcomes, or a distance of zero.

    A recipe with such a feature stands at a decision of the graph, and is worth keeping as a parent.
    """
    kind, _, result = feature
    return kind in SIDES or kind == "outcomes" or (kind in DISTANCES and result == 0)
