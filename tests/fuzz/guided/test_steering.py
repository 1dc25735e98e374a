"""Mutations, the branch distance search and the power schedule, which need no runtime."""

import random

import pytest

from shapefuzz.guided.branch_distance import RecipeLine, secant
from shapefuzz.guided.mutations import Mutator
from shapefuzz.guided.power_schedule import PowerSchedule
from support.gated_models import gated
from support.spaces import space_of

LOOKUP = """
lookup (int64[batch, length] ids, float speed) => (y) <float[5] table = {1, 2, 3, 4, 5}> {
    rows = Gather(table, ids)
    y = Mul(rows, speed)
}"""


def test_mutants_stay_inside_the_constraints():
    space = space_of(LOOKUP, dims={"batch": "1,8", "length": "32..512:32"}, values={"speed": "0.5..2.0"})
    mutator = Mutator(space, [0, 7, 100000, -3, 0.75, 96], random.Random(0))
    seen = [space.recipe({})]
    for _ in range(3000):
        seen.append(recipe := mutator.mutate(seen[-1], seen))
        assert space.admits(recipe)
        feed = space.feed(recipe)
        assert feed["ids"].min() >= 0 and feed["ids"].max() <= 4 and 0.5 <= feed["speed"] <= 2
    assert {recipe.sizes["length"] for recipe in seen} == set(range(32, 513, 32))
    assert {"fill=0.75", "random"} <= {recipe.patterns["speed"] for recipe in seen}
    assert {"spike=3", "fill=2"} <= {recipe.patterns["ids"] for recipe in seen}


def test_no_input_is_empty_below_the_least_size():
    space = space_of(gated(), dims={"batch": "1..", "length": "1.."})
    mutator = Mutator(space, [2], random.Random(0))
    assert all(0 not in mutator.mutate(space.recipe({}), []).sizes.values() for _ in range(2000))


@pytest.mark.parametrize(
    ("distance", "target", "length"),
    [
        (lambda size: 160 * size - 62560, 0, 391),
        (lambda size: 160 * size - 62560, 1, 392),
        (lambda size: size * size - 900, 0, 30),
        (lambda size: size // 3 - 100, 0, 300),
    ],
)
def test_the_secant_method_lands_on_the_condition(distance, target, length):
    space = space_of(gated())
    line = RecipeLine(space, space.recipe({"length": 12}), space.recipe({"length": 18}))
    steps = secant(line, 0, distance(12), distance(18), target)
    tried = [next(steps).sizes["length"]]
    with pytest.raises(StopIteration):
        while True:
            tried.append(steps.send([distance(tried[-1])]).sizes["length"])
    assert length in tried


def test_no_line_joins_recipes_with_unlike_values():
    space = space_of(gated())
    start = space.recipe({}, {"x": "fill=1"})
    assert RecipeLine(space, start, start.refilled({"x": "fill=2"})).at(2).patterns == {"x": "fill=3"}
    assert not RecipeLine(space, start, start.refilled({"x": "normal"})).exists
    assert not RecipeLine(space, start, start.resized({"length": 2}).reseeded(1)).exists


def run_paced(draw, runs, seconds):
    space = space_of(gated())
    base, chance = space.recipe({}), random.Random(0)
    schedule = PowerSchedule(space, [base], chance)
    schedule.note(base, base, True, seconds(base))
    tried = []
    for _ in range(5000):
        recipe = base.resized(draw(chance))
        if schedule.allows(recipe, base):
            schedule.note(recipe, base, runs(recipe), seconds(recipe))
            tried.append(recipe)
    return tried


def test_a_known_fault_gets_little_of_the_time():
    tried = run_paced(
        lambda chance: {"batch": chance.choice((1, 2, 3, 4)), "length": chance.randrange(16, 32)},
        lambda recipe: recipe.sizes["batch"] == 1,
        lambda recipe: 0.001,
    )
    failing = sum(recipe.sizes["batch"] > 1 for recipe in tried)
    assert 0 < failing < len(tried) / 4


def test_large_cases_are_tried_but_do_not_take_all_the_time():
    tried = run_paced(
        lambda chance: {"length": chance.choice((2, 20, 200, 2000, 10000))},
        lambda recipe: True,
        lambda recipe: 1e-3 + recipe.sizes["length"] * 1e-5,
    )
    large = sum(recipe.sizes["length"] == 10000 for recipe in tried)
    assert 0 < large < len(tried) / 50
