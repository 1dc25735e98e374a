"""What keeps a search on new ground: rare parents, and values that are drawn anew."""

import random

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.guided.mutations import Mutator
from shapefuzz.guided.rarity import Rarity
from support.spaces import space_of

LOOKUP = """
lookup (int64[1, length] ids, bool flag) => (y) <float[5] table = {1, 2, 3, 4, 5}> {
    rows = Gather(table, ids)
    y = If(flag) <then_branch = first () => (a) { a = Neg(rows) }, else_branch = second () => (b) { b = Abs(rows) }>
}"""


def test_the_recipe_of_the_seldom_seen_feature_is_the_rarest():
    common, rare, unknown = (Recipe({"length": size}, {}) for size in (1, 2, 3))
    often, once = ("dim", "length", 1), ("dim", "length", 2)
    rarity = Rarity()
    assert rarity.note(common, [often])
    assert rarity.note(rare, [often, once])
    assert not rarity.note(unknown, [often])
    assert rarity.rarest([unknown, common, rare]) == rare
    assert rarity.rarest([unknown, common]) == common


def test_new_values_keep_the_sizes_and_the_branch():
    space = space_of(LOOKUP)
    mutator = Mutator(space, [], random.Random(0))
    assert len(space.roles["flag"].branches) == 2
    for branch in space.roles["flag"].branches:
        stuck = space.recipe({"length": 40}, {"ids": "highest", "flag": branch})
        first, second = mutator.redraw(stuck), mutator.redraw(stuck)
        assert (first.sizes, space.branch(first)) == (stuck.sizes, space.branch(stuck))
        assert space.feed(first)["ids"].tolist() != space.feed(second)["ids"].tolist()
