"""An endless, seeded stream of recipes. Hypothesis draws some, and each is then crossed with others."""

import contextlib
import itertools
import random
import threading
from collections.abc import Iterator

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.strategies import MOST_ELEMENTS, recipes, within
from shapefuzz.search.searching import Search

_DRAWS = 40
# A draw costs many times what a small model takes to run; a cross costs next to nothing.
_CROSSES_PER_DRAW = 9
# Most cases are at most this many times the base's size, and one in so many may be as large as it was drawn.
_USUAL_GROWTH = 32
_ONE_LARGE_IN = 16
_drawing = threading.Lock()


def random_recipes(search: Search, seed: int) -> Iterator[Recipe]:
    space = search.space
    chance = random.Random(seed)
    base = space.elements(search.log.bases[0])
    usual_elements = max(2 * base, min(_USUAL_GROWTH * base, MOST_ELEMENTS // 4))
    most_elements = max(4 * base, MOST_ELEMENTS)
    counter = itertools.count(1)
    while True:
        drawn = _draw(search, chance.getrandbits(64)) or search.log.bases
        for _ in range(_CROSSES_PER_DRAW + 1):
            for recipe in drawn:
                recipe = _steer(search, recipe, chance)
                yield within(space, recipe, usual_elements if next(counter) % _ONE_LARGE_IN else most_elements)
            drawn = [_cross(recipe, chance.choice(drawn), chance) for recipe in drawn]


def _draw(search: Search, seed: int) -> list[Recipe]:
    import hypothesis  # slow to import, and a run that ends in its boundaries never needs it

    drawn: list[Recipe] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=_DRAWS,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(recipes(search.space))
    def collect(recipe: Recipe) -> None:
        drawn.append(recipe)

    with _drawing, _without_local_constants():
        try:
            collect()
        except hypothesis.errors.Unsatisfiable:  # the user's limits on tied dims leave little room
            return []
    return drawn


@contextlib.contextmanager
def _without_local_constants() -> Iterator[None]:
    """Hypothesis parses every module outside site-packages for numbers to draw.

    That takes up to a second, and makes a seed's cases depend on what is imported. No setting turns it off.
    """
    from hypothesis.internal.conjecture import providers

    names = vars(providers)
    # In a release that has moved either name, this changes nothing.
    kept = {name: names[name] for name in ["_get_local_constants"] if name in names and "Constants" in names}
    names.update(dict.fromkeys(kept, names.get("Constants")))
    try:
        yield
    finally:
        names.update(kept)


def _cross(first: Recipe, second: Recipe, chance: random.Random) -> Recipe:
    sizes = {name: size if chance.random() < 0.6 else second.sizes[name] for name, size in first.sizes.items()}
    return Recipe(sizes, first.patterns if chance.random() < 0.5 else second.patterns, chance.getrandbits(16))


def _steer(search: Search, recipe: Recipe, chance: random.Random) -> Recipe:
    """Mostly keep to sizes that have passed, since a known fault hides whatever lies behind it."""
    if not search.log.failures:
        return recipe
    base = search.log.base_for(recipe) or recipe
    unproven = [name for name, size in recipe.sizes.items() if (name, size) not in search.log.passed_features]
    return recipe.resized({name: base.sizes[name] for name in unproven if chance.random() < 0.7})
