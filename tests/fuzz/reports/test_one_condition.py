"""The formula, the headline, the table, `accept` and the JSON all come from one condition, so they agree."""

import itertools
import random
import shlex

import pytest

from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Dim, Space
from hypothesis_onnx.shapes.conditions import all_of, any_of, at_least, at_most, between, equal, one_of
from hypothesis_onnx.shapes.simplify import simplify
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.reports.conditions import failing_text, running_text
from support.reading_words import words_hold
from support.trying import try_model

H, W = variable("h"), variable("w")
SPACE = Space((), {}, {name: Dim(SizeSet.of(0)) for name in "hw"})
POINTS = [{"h": h, "w": w} for h, w in itertools.product([*range(1, 14), 24, 25], repeat=2)]


@pytest.mark.parametrize(
    ("runs", "running", "failing"),
    [
        (equal(H, 1), "h is 1", "h is over 1"),
        (at_most(H, 64), "h is at most 64", "h is over 64"),
        (between(H, 7, 606), "h is 7 to 606", "h is under 7 or over 606"),
        (one_of(H, [1, 6]), "h is 1 or 6", "h is neither 1 nor 6"),
        (one_of(H, [1, 2, 6]), "h is 6 or at most 2", "h is not one of 1, 2, 6"),
        (at_least(H, 3) & ~equal(H, 5), "h is at least 3 and not 5", "h is 5 or under 3"),
        (~equal(H % 200, 0), "h is not a multiple of 200", "h is a multiple of 200"),
        (equal(H % 4, 0) & equal(W % 4, 0), "h and w are each a multiple of 4", "h or w is not a multiple of 4"),
        (
            equal(H % 8, 0) & at_most(H, 128),
            "h is at most 128 and a multiple of 8",
            "h is over 128 or not a multiple of 8",
        ),
        (equal(H, W), "h is equal to w", "h is not equal to w"),
        (at_most(H + W, 448), "h + w is at most 448", "h + w is over 448"),
        (equal((H // 16) * (W // 16), 196), "(h // 16) * (w // 16) is 196", "(h // 16) * (w // 16) is not 196"),
        (equal(H, 1) | equal(W, 1), "h or w is 1", "h and w are each over 1"),
    ],
)
def test_the_usual_limits_read_plainly(runs, running, failing):
    assert (running_text(runs, SPACE), failing_text(~runs, SPACE)) == (running, failing)


def random_condition(chance, depth):
    if depth:
        parts = [random_condition(chance, chance.randrange(depth)) for _ in range(chance.randint(2, 3))]
        return chance.choice([all_of, any_of])(parts)
    size = chance.choice([H, W, H, W, H + W, H - W, H * W, H - 2 * W, (H // 2) * (W // 3), H % 4, W % 2, H % W])
    number = chance.randint(0, 9)
    comparisons = [
        equal(size, number),
        equal(size, 0),
        at_most(size, number),
        at_least(size, number),
        between(size, number, number + 3),
        one_of(size, chance.sample(range(12), chance.randint(2, 4))),
    ]
    comparison = chance.choice(comparisons)
    return chance.choice([comparison, ~comparison])


@pytest.mark.parametrize("seed", range(4))
def test_the_words_hold_exactly_where_the_formula_does(seed):
    chance = random.Random(seed)
    for _ in range(40):
        condition = random_condition(chance, chance.randint(0, 2))
        points = chance.sample(POINTS, 25)
        for form, write in itertools.product((condition, simplify(condition)), (running_text, failing_text)):
            if form.comparisons and "..." not in (words := write(form, SPACE)):
                wrong = [point for point in points if words_hold(words, point) != condition.holds(point)]
                assert not wrong, (words, form)


def random_guard(chance, name):
    """Nodes that compute a test of the sizes into `name`, and the same test in Python."""
    one, other = chance.sample("hw", 2)
    number = chance.randint(2, 6)
    return chance.choice(
        [
            (f"{name} = LessOrEqual({one}, $[{2 * number}])", f"{one} <= {2 * number}"),
            (f"{name} = GreaterOrEqual({one}, $[{number}])", f"{one} >= {number}"),
            (f"{name}1 = Mod({one}, $[{number}])  {name} = Equal({name}1, $[0])", f"{one} % {number} == 0"),
            (f"{name}1 = Mod({one}, $[{number}])  {name} = Greater({name}1, $[0])", f"{one} % {number} > 0"),
            (f"{name}1 = Add(h, w)  {name} = Less({name}1, $[{3 * number}])", f"h + w < {3 * number}"),
            (f"{name} = LessOrEqual({one}, {other})", f"{one} <= {other}"),
        ]
    )


def is_accepted(flags, point):
    words = shlex.split(flags)
    for flag, value in zip(words[::2], words[1::2], strict=True):
        name, _, sizes = value.partition("=")
        if not (point[name] in SizeSet.parse(sizes) if flag == "--dim" else eval(value, {}, point)):
            return False
    return True


@pytest.mark.parametrize("seed", range(10))
def test_every_part_of_a_report_tells_of_the_same_sizes(tmp_path, seed):
    chance = random.Random(seed)
    (first, first_test), (second, second_test) = random_guard(chance, "a"), random_guard(chance, "b")
    word = chance.choice(["And", "And", "Or"])
    text = f"""g (float[1, h, w] x) => (float[1] y) {{
        h = Shape <start = 1, end = 2> (x)  w = Shape <start = 2> (x)
        {first}  {second}  fits = {word}(a, b)
        index = Where(fits, $[0], $[9])  [lookup] y = Gather($(3,), index)
    }}"""

    def runs(point):
        return eval(f"({first_test}) {word.lower()} ({second_test})", {}, point)

    report = try_model(tmp_path, text, min_dim=1, max_cases=40, reduce_time=0, checks=frozenset({"error"})).report
    entry = report.to_json()
    [finding] = entry["findings"]
    headline, accept = finding["diagnosis"]["headline"], finding["diagnosis"]["accept"]
    assert entry["envelope"]["basis"] == "proved"
    for point in POINTS:
        said_to_run = {
            "formula": eval(entry["envelope"]["formula"], {}, point),
            "runs when": words_hold(entry["envelope"]["summary"], point),
            "when": not eval(finding["when"], {}, point),
            "headline": not words_hold(headline.removeprefix("the model fails when "), point),
            "accept": is_accepted(accept, point),
        }
        assert said_to_run == dict.fromkeys(said_to_run, runs(point)), (headline, accept, point)
    for name, other in ("hw", "wh"):
        for column, can_run in (("passed", True), ("failed", False)):
            for low, high in entry["dims"][name][column]:
                for size in range(low, min(high, 30) + 1):
                    assert any(runs({name: size, other: beside}) for beside in range(1, 64)) == can_run, (name, size)
