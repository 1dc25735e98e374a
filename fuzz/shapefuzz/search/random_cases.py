"""An endless, seeded stream of recipes. Hypothesis draws some, and each is then crossed with others."""

import itertools
import random
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.inputs.strategies import MOST_ELEMENTS, recipes, within
from shapefuzz.search.searching import Search

_DRAWS = 20
# More than one recipe ever takes.
_BYTES_PER_DRAW = 4096
# A draw costs many times what a small model takes to run; a cross costs next to nothing.
_CROSSES_PER_DRAW = 9
_MOST_ROUNDS_KEPT = 10
# Most cases are at most this many times the base's size, and one in so many may be as large as it was drawn.
_USUAL_GROWTH = 32
_ONE_LARGE_IN = 16
# A known fault hides whatever lies behind it, so this share of the cases keeps clear of it.
_STEERED_SHARE = 0.85
# So many of the sizes that have never passed are set back to those of the base. The others still explore.
_SET_BACK_SHARE = 0.7


def random_recipes(search: Search) -> Iterator[Recipe]:
    """Yield random recipes without end. Most are kept small so that many can run, and now and then one may be large."""
    space, bases = search.oracle.space, search.oracle.bases
    chance = random.Random(search.oracle.settings.seed)
    base = space.elements(bases[0])
    usual_elements = max(2 * base, min(_USUAL_GROWTH * base, MOST_ELEMENTS // 4))
    most_elements = max(4 * base, MOST_ELEMENTS)
    for number, recipe in enumerate(_drawn_and_crossed(space, bases, chance), 1):
        may_be_large = number % _ONE_LARGE_IN == 0
        recipe = within(space, recipe, most_elements if may_be_large else usual_elements)
        yield _steer(search, recipe, chance) if chance.random() < _STEERED_SHARE else recipe


def _drawn_and_crossed(space: Space, bases: list[Recipe], chance: random.Random) -> Iterator[Recipe]:
    """In each round a few recipes are drawn. The more there are to cross them with, the more often that is done."""
    with ThreadPoolExecutor(1) as apart:  # Hypothesis refuses a @given inside the caller's own
        draw = apart.submit(_drawer, space).result()
    earlier: deque[Recipe] = deque(maxlen=_MOST_ROUNDS_KEPT * _DRAWS)
    for round_number in itertools.count(1):
        drawn = [recipe for _ in range(_DRAWS) for recipe in draw(chance.randbytes(_BYTES_PER_DRAW))] or bases
        earlier.extend(drawn)
        yield from drawn
        for _ in range(_CROSSES_PER_DRAW * min(round_number, _MOST_ROUNDS_KEPT)):
            yield from [_cross(recipe, chance.choice(earlier), chance) for recipe in drawn]


def _drawer(space: Space) -> Callable[[bytes], list[Recipe]]:
    """Hypothesis makes a recipe from bytes. Its own generator would draw numbers from whatever code is imported."""
    import hypothesis  # slow to import, and a run that ends in its boundaries never needs it

    drawn: list[Recipe] = []

    @hypothesis.settings(database=None, deadline=None, verbosity=hypothesis.Verbosity.quiet)
    @hypothesis.given(recipes(space))
    def collect(recipe: Recipe) -> None:
        drawn.append(recipe)

    def draw(source: bytes) -> list[Recipe]:
        drawn.clear()
        collect.hypothesis.fuzz_one_input(source)  # type: ignore[attr-defined]
        return list(drawn)

    return draw


def _cross(first: Recipe, second: Recipe, chance: random.Random) -> Recipe:
    sizes = {name: size if chance.random() < 0.6 else second.sizes[name] for name, size in first.sizes.items()}
    return Recipe(sizes, first.patterns if chance.random() < 0.5 else second.patterns, chance.getrandbits(16))


def _steer(search: Search, recipe: Recipe, chance: random.Random) -> Recipe:
    """Move a random recipe to sizes that should run, since one that raises tells nothing about the numbers.

    It goes into the formula. If there are failures and the proof does not stand, most sizes that have never passed are
    also set back to the base's.
    """
    log, proof = search.log, search.oracle.proof
    if log.failures and not proof.stands:
        base = search.oracle.base_for(recipe) or recipe
        unproven = [name for name, size in recipe.sizes.items() if (name, size) not in log.passed_features]
        recipe = recipe.resized({name: base.sizes[name] for name in unproven if chance.random() < _SET_BACK_SHARE})
    return proof.nearest(recipe) or recipe
