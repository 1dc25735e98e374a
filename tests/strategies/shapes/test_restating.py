"""The formulas that exports give, and the forms that a person would write for them."""

import itertools
import random
import re

import numpy as np
import pytest

from hypothesis_onnx.analysis import analyse
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import read_inputs
from hypothesis_onnx.shapes.conditions import TRUE, at_least, equal
from hypothesis_onnx.shapes.divisions import with_settled_quotients
from hypothesis_onnx.shapes.enumerating import without_unused_values
from hypothesis_onnx.shapes.facts import Facts, lower_limits
from hypothesis_onnx.shapes.narrowing import with_products_compared_by_factor
from hypothesis_onnx.shapes.parsing import parse_condition
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.separating import with_pairs_separated
from hypothesis_onnx.shapes.simplify import RESTATEMENTS, simplify
from hypothesis_onnx.shapes.sizes import variable
from support.building import build
from support.command_line import ROOT

NAMES = {name: variable(name) for name in "abhnw"}
WINDOWED_ATTENTION = (
    "b * n >= 16 * b + 2 * (n // 4) - 8 and (b - 1) * (n // 8 - 2) >= 0 and (b - 2) * (8 * (n // 8) - 1) >= 0"
)
JOINED_FEATURES = (
    "8 * ((h + 15) // 112) * ((w + 15) // 112) + 8 * ((h + 15) // 16 - 6) * ((w + 15) // 16 - 6)"
    " + 4 * max((h + 7) // 112, 1) * max((w + 7) // 112, 1) == 20"
)


def condition(formula):
    return parse_condition(formula, NAMES)


def partition(side, channels):
    divisible = f"h % {side} == 0 and w % {side} == 0"
    return f"(w >= {side} or h * w == {side * side * channels} * (h // {side})) and (w < {side} or {divisible})"


def baked_grid(stride, rows, columns):
    h, w = (f"(({name} + {stride - 1}) // {stride})" for name in "hw")
    return f"{h} in (1, {rows}) and {w} in (1, {columns}) and {h} * {w} == {rows * columns}"


def upsampled(stride):
    fine = f"((h + {stride - 1}) // {stride}) * ((w + {stride - 1}) // {stride})"
    return f"{fine} >= {(8 // stride) ** 2} * ((h + 7) // 8) * ((w + 7) // 8)"


def padded(block):
    count, blocks = f"(4 * (n // {block}) + 4)", f"((n + {block - 1}) // {block})"
    return f"{count} % {blocks} == 0 and {count} // {blocks} == 4"


@pytest.mark.parametrize(
    ("formula", "short"),
    [
        (padded(200), "n % 200 != 0"),
        (padded(1024), "n % 1024 != 0"),
        (f"not ({padded(200)})", "n % 200 == 0"),
        (partition(4, 8), "h % 4 == 0 and w % 4 == 0"),
        (partition(7, 96), "h % 7 == 0 and w % 7 == 0"),
        (f"n <= 128 and n % 8 == 0 and {WINDOWED_ATTENTION}", "b >= 2 and 16 <= n <= 128 and n % 8 == 0"),
        ("a * n % b == 0 and a * n // b >= 1", "(a * n) % b == 0"),
        ("a * n // b >= 1", "(a * n) // b >= 1"),
        (f"n in {tuple(n for n in range(4, 50) if n % 4 < 2)}", "4 <= n <= 49 and n % 4 <= 1"),
        ("n in (12, 24, 36, 48, 60, 72, 84) or n >= 96", "n >= 96 or n % 12 == 0"),
        ("n <= 67 and n % 4 == 0", "n <= 64 and n % 4 == 0"),
        ("(b * n) % 8 == 0 and n % 16 == 0", "n % 16 == 0"),
        ("(b * n) % 16 == 0 and (16 * (b * n // 16)) % n == 0", "(b * n) % 16 == 0"),
        ("(b * n) % 24 == 0 and (b * n // 24) % b == 0", "n % 24 == 0"),
        ("(b * n) % 24 != 0 or (b * n // 24) % (2 * b) != 0", "n % 48 != 0"),
        ("(b * n) % 24 == 0 and (b == 1 or b * n // 24 == b)", "(b == 1 or n == 24) and (b * n) % 24 == 0"),
        ("(b * h * w) % 36 == 0 and (b * h * w // 36) % b == 0", "(h * w) % 36 == 0"),
        ("(b * n) % 16 == 0 and (b >= 2 or 16 <= n <= 31) and (b * n <= 31 or n == 16)", "n == 16 or b * n == 16"),
        ("max(max(h // 2, 1) // 2, 1) * max(max(w // 2, 1) // 2, 1) == 36", "max(h // 4, 1) * max(w // 4, 1) == 36"),
        ("(h // 16) * (h // 16) == 16", "64 <= h <= 79"),
        ("(h + 1) // 2 == max(h // 2, 1)", "h == 1 or h % 2 == 0"),
        ("max(min(h + 13, 85) // 16 - 1, 1) * max(min(w + 5, 85) // 16 - 1, 1) == 16", "h >= 67 and w >= 75"),
        (f"h >= 97 and w >= 97 and {JOINED_FEATURES}", "97 <= h <= 112 and 97 <= w <= 112"),
        ("h >= 2 and (b * h * w) % (2 * w * (h // 2)) == 0 and b == (b * h * w) // (2 * w * (h // 2))", "h % 2 == 0"),
        (
            "(h <= 4 or 16 % h == 0) and (w <= 4 or 16 % w == 0) and "
            "((h <= 4 and w <= 4) or (h >= 5 and w >= 5 and 16 // h + 16 // w == 7))",
            "h <= 4 and w <= 4",
        ),
        ("n in (8, 16, 24, 32)", "n in (8, 16, 24, 32)"),
        ("n == ((64 * b) // (h * w)) // b", "n == 64 // (h * w)"),
        ("h * w in (1, 16) and (64 * b) % (h * w) == 0 and ((64 * b) // (h * w)) % b == 0", "h * w in (1, 16)"),
        ("h * w in (3, 16) and (64 * b) % (h * w) == 0", "h * w in (3, 16) and (64 * b) % (h * w) == 0"),
        (baked_grid(4, 6, 10), "21 <= h <= 24 and 37 <= w <= 40"),
        (baked_grid(32, 7, 7), "193 <= h <= 224 and 193 <= w <= 224"),
        (f"{upsampled(2)} and {upsampled(4)}", "h % 8 in (0, 7) and w % 8 in (0, 7)"),
        ("16 * (h // 4) * (w // 4) >= h * w", "h % 4 == 0 and w % 4 == 0"),
        ("16 * (h // 4) * (w // 4) < h * w", "h % 4 != 0 or w % 4 != 0"),
    ],
)
def test_simplifies_to_what_a_person_would_write(formula, short):
    assert simplify(condition(formula)).text() == short


def test_a_stride_may_come_from_the_rest_of_the_envelope():
    assert simplify(condition(WINDOWED_ATTENTION), given=condition("n % 8 == 0")).text() == "b >= 2 and n >= 16"


def test_a_quotient_may_be_exact_by_the_rest_of_the_envelope():
    assert simplify(condition("b * n // 24 == b"), given=condition("(b * n) % 24 == 0")).text() == "n == 24"
    cells = "max(h // 8, 1) * max(w // 8, 1)"
    rows = simplify(condition(f"b * {cells} // 16 == b"), given=condition(f"(b * {cells}) % 16 == 0"))
    assert rows.text() == f"{cells} == 16"


def test_a_case_that_some_small_size_needs_is_kept():
    assert simplify(condition("w >= 4 or h * w == 12 * (h // 4)")).holds({"h": 8, "w": 3})


def test_the_example_in_the_manual_gives_the_guards_and_the_formula_that_it_shows():
    page = (ROOT / "docs" / "size-analysis.md").read_text(encoding="utf-8")
    model = build(re.search(r"```onnx\n(.*?)```", page, re.DOTALL)[1])
    analysis = analyse(Graph(model), read_inputs(model, "the example"))
    shown = dict(re.findall(r"^\| `(\w+)` \| the shape .* \| `(.*)` \|$", page, re.MULTILINE))
    assert {guard.node: guard.condition.text() for guard in analysis.guards} == shown
    assert f"The formula is `{analysis.formula}`" in page


def few_values(rng):
    sign = rng.choice(["==", "==", "<=", ">="])
    return f"(a >= {rng.randint(2, 5)} or a * b {sign} {rng.randint(2, 30)} * (b // {rng.randint(2, 4)}))"


def divisions(rng):
    numerator = rng.choice(["a", "a * b", "a - 7", "2 * (a // 3) + 2", "a + b"])
    divisor = rng.choice(["b", "b + 1", "(a + 2) // 3 + 1", "2 * b + 1"])
    limit = f"({numerator}) // ({divisor}) {rng.choice(['==', '==', '>=', '<=', '!='])} {rng.randint(-1, 3)}"
    return f"{limit} and ({numerator}) % ({divisor}) {rng.choice(['==', '==', '>='])} {rng.choice([0, 0, 1])}"


def strides(rng):
    stride = rng.choice([2, 4, 6])
    own = rng.choice([f"a % {stride} == {rng.randrange(2)}", f"a in (2, {2 + stride}, 14)", "a % 8 in (1, 5)"])
    product = f"(b - {rng.randint(0, 3)}) * (a // {rng.choice([1, 2, stride])} - {rng.randint(0, 3)})"
    return f"{own} and {product} {rng.choice(['>=', '==', '<'])} {rng.choice(['0', '0', 'a // 2', 'b'])}"


def lists(rng):
    period, end = rng.randint(3, 6), rng.randint(15, 35)
    members = {size for size in range(rng.randint(0, 6), end) if size % period < 2} ^ {rng.randint(0, 50)}
    return f"(a in {tuple(members)}{rng.choice(['', f' or a >= {end}', f' or a >= {end} and a % 2 == 0'])})"


def multiples(rng):
    size, divisor = rng.choice(["a", "a * b", "a + b"]), rng.choice([2, 4, 6])
    exact = f"{rng.choice([divisor, divisor, 3])} * (({size}) // {divisor})"
    other = rng.choice([f"({exact}) % b == 0", f"({exact}) // b <= 5", f"(a * b) % {rng.choice([2, 3, 4])} == 0"])
    return f"({size}) % {divisor} == 0 and {other}"


def exact_quotients(rng):
    size, divisor = rng.choice(["a * b", "a * b", "(a - 3) * b", "a + b", "(a // 2) * b"]), rng.choice([2, 4, 6])
    quotient = f"{rng.choice([1, 1, 3])} * (({size}) // {divisor})"
    other = rng.choice(["b", "b", "2 * b", "b + 1", "a + 1"])
    claim = rng.choice([f"({quotient}) % ({other}) == 0", f"{quotient} == {other}", f"(a == 3 or {quotient} == b)"])
    return f"({size}) % {divisor} == 0 and {claim}"


def short_ranges(rng):
    divisor, low = rng.choice([4, 6, 8]), rng.randint(1, 20)
    span = f"{low} <= a * b <= {low + rng.randint(1, 7)}"
    return f"(a * b) % {divisor} == 0 and ({span} or a == {divisor}) and (b >= 2 or a >= {rng.randint(1, 12)})"


def pools(rng):
    side = "a"
    for _ in range(rng.randint(2, 3)):
        side = f"max({rng.choice(['', '', '2 * ', '9 - '])}(({side} + {rng.randint(-2, 2)}) // 2), {rng.randint(0, 3)})"
    return f"{side} * b {rng.choice(['==', '>='])} {rng.randint(2, 12)}"


def shared_factors(rng):
    numerator = rng.choice(["a * b", "a * b + b", "3 * a * b", "a * b - 2 * b"])
    divisor = rng.choice(["2 * b", "b * (a // 2 + 1)", "b * (a + 1)", "a + 1"])
    value = rng.choice(["2", "b", "a // 2", "b + 1"])
    return f"({numerator}) % ({divisor}) {rng.choice(['==', '==', '>='])} 0 and ({numerator}) // ({divisor}) == {value}"


def crops(rng):
    """A table is cut to the middle a x b, with ends that are clamped."""
    side = rng.randint(3, 6)
    a, b = (f"(min({side} + ({name} + 1) // 2, {2 * side}) - max({side} - {name} // 2, 0))" for name in "ab")
    return f"({a} // 2) * ({b} // {rng.randint(1, 2)}) == (a // 2) * (b // 2) + {rng.randint(0, 1)}"


FAMILIES = [
    few_values,
    divisions,
    strides,
    lists,
    multiples,
    exact_quotients,
    short_ranges,
    pools,
    shared_factors,
    crops,
]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_restatement_agrees_with_plain_integers(family):
    rng = random.Random(family.__name__)
    points = list(itertools.product(range(56), range(1, 14)))
    grid = dict(zip("ab", np.array(points).T, strict=True))
    changed = 0
    tries = 8 if family is crops else 40
    for _ in range(tries):
        formula = rng.choice(["{}", "{}", "not ({})", "{} and b <= 9"]).format(family(rng))
        given = rng.choice([TRUE, TRUE, condition("a % 2 == 0"), condition("a >= b")])
        least = {"a": rng.randint(0, 1), "b": 1}
        code = compile(formula, "formula", "eval")
        expected = np.array([eval(code, {"a": a, "b": b}) for a, b in points])
        matters = (given & lower_limits(least)).evaluate(grid)

        found = condition(formula)
        facts = Facts().given(lower_limits(least)).given(given)
        forms = [simplify(found, given, least), *(restate(found, facts) for restate in RESTATEMENTS)]
        for form in forms:
            assert not (matters & (form.evaluate(grid) != expected)).any(), (formula, given, least, form)
        changed += any(form != found for form in forms)
    assert changed >= tries // 4


def features(rng):
    """A sum of products of two sides. Some terms are clamped, and some turn the sum around only far out."""

    def side(name):
        steps = f"({name} + {rng.randint(0, 7)}) // {rng.choice([2, 4, 8])}"
        forms = [steps, f"max({steps} - 2, 1)", f"min({steps}, {rng.choice([3, 5, 90])})", f"max({steps} - 100, 0)"]
        return f"({rng.choice(forms)})"

    total = f"{rng.randint(1, 3)} * {side('a')} * {side('b')} + {rng.choice([1, 2, -1])} * {side('a')} * {side('b')}"
    at = {name: rng.randint(4, 30) for name in "ab"}
    return f"a >= {at['a'] - 2} and b >= {at['b'] - 2} and {total} {rng.choice(['==', '==', '>='])} {eval(total, at)}"


def test_a_condition_that_is_told_apart_by_a_table_holds_far_beyond_that_table():
    rng = random.Random(0)
    sizes = np.concatenate([np.arange(1, 200), np.arange(200, 5000, 13)])
    grid = {"a": sizes[:, None], "b": sizes[None, :]}
    separated = 0
    for _ in range(150):
        found = condition(features(rng))
        restated = with_pairs_separated(found, Facts().given(lower_limits({"a": 1, "b": 1})))
        assert (found.evaluate(grid) == restated.evaluate(grid)).all(), found
        separated += restated != found
    assert separated >= 20


def test_the_sizes_of_a_condition_with_clamps_are_exact():
    rng = random.Random(0)
    sizes = np.arange(1, 600)
    for _ in range(100):
        left = f"{rng.choice(['min', 'max'])}((a + {rng.randint(0, 5)}) // {rng.randint(1, 4)}, {rng.randint(0, 40)})"
        right = rng.choice(["a // 2", "(a + 1) // 3", "7", "max(min(a, 50) // 2, a // 4 - 9)"])
        found = condition(f"{left} {rng.choice(['==', '<', '>='])} {right}")
        members = size_set(found)
        expected = np.broadcast_to(found.evaluate({"a": sizes}), sizes.shape)
        assert [size in members for size in sizes] == expected.tolist(), found


def short_lists(rng):
    """Each variable has a few values, or now and then endlessly many, and one or two parts tie them together."""
    parts = []
    for name in "ab":
        low = rng.randint(3, 12)
        more = rng.choice([f"{low} <= {name} <= {low + 3}"] * 4 + [f"{name} % 5 == 0", f"{name} in (9, 12, 15)"])
        parts.append(f"({name} <= {rng.randint(0, 3)} or {more})")
    ties = ["a * b", "((a + 1) // 2) * ((b + 1) // 2)", "a + b", "a % (b + 1)", "max(a, b)", "a * b + n"]
    for tie in rng.sample(ties, rng.randint(1, 2)):
        parts.append(f"{tie} {rng.choice(['==', '>=', '>=', '<=', '!='])} {rng.choice([2, 6, 12, 20, 30])}")
    return " and ".join([*parts, rng.choice(["n <= 2", "n >= 0"])])


def rounded_areas(rng):
    """Two areas whose sides are rounded to blocks: mostly both the same way, so that one area is never the smaller."""
    fine, scale = rng.choice([1, 2]), rng.choice([2, 3, 4])
    coarse = fine * scale
    rounds_up = rng.random() < 0.5
    lefts, rights = [], []
    for name in "ab":
        is_up = rounds_up != (rng.random() < 0.1)
        shift = rng.choice([0] * 9 + [-3])
        lefts.append(f"(({name} + {(fine - 1) * is_up + shift}) // {fine})")
        rights.append(f"{scale} * (({name} + {(coarse - 1) * is_up + shift}) // {coarse})")
    common = rng.choice(["1", "1", "n", "(n - 1)", "(n - a // 3)"])
    left, right = (" * ".join([common, *factors]) for factors in (lefts, rights))
    return f"{left} {rng.choice(['>=', '<=', '<', '>', '==', '!='])} {right} + {rng.choice([0] * 6 + [1, -1, 5])}"


@pytest.mark.parametrize(
    ("family", "restate"), [(short_lists, without_unused_values), (rounded_areas, with_products_compared_by_factor)]
)
def test_a_restatement_of_several_dims_agrees_with_plain_integers(family, restate):
    rng = random.Random(family.__name__)
    points = list(itertools.product(range(26), range(26), range(4)))
    grid = dict(zip("abn", np.array(points).T, strict=True))
    changed = 0
    tries = 40
    for _ in range(tries):
        formula = family(rng)
        given = condition(rng.choice(["a >= 0", "a >= 0", "a % 2 == 0", "a >= b", "a == b + 1", "b <= 10"]))
        least = {name: rng.randint(0, 1) for name in "abn"}
        plain = eval(f"lambda a, b, n: {formula}")
        expected = np.array([plain(*point) for point in points])
        matters = (given & lower_limits(least)).evaluate(grid)

        found = condition(formula)
        restated = restate(found, Facts().given(lower_limits(least)).given(given))
        for form in (restated, simplify(found, given, least), ~simplify(~found, given, least)):
            assert not (matters & (form.evaluate(grid) != expected)).any(), (formula, given, least, form)
        changed += restated != found
    assert changed >= tries // 6


@pytest.mark.parametrize("factor", [7, 10, 12])
@pytest.mark.parametrize("block", [2, 3, 5])
def test_a_division_by_a_growing_size_is_restated_exactly(factor, block):
    size = variable("n")
    blocks = size // block
    condition = at_least(blocks, 1) & equal((factor * size) % blocks, 0)
    members = size_set(with_settled_quotients(condition, Facts()))
    assert all((n in members) == (n >= block and factor * n % (n // block) == 0) for n in range(1, 500))


def test_a_reshape_into_frames_of_three_needs_a_multiple_of_three():
    condition = parse_condition("10 * n < 31 * (n // 3) and (30 * n) % (3 * (n // 3)) == 0", NAMES)
    assert simplify(condition).text() == "n % 3 == 0"


def test_a_huge_end_of_a_slice_becomes_a_limit():
    days = "max(min(n // 24, 1000000) - min(n // 24, 7), 0) == max(n // 24 - 7, 0)"
    assert simplify(condition(f"n % 24 == 0 and {days}")).text() == "n <= 24000000 and n % 24 == 0"
    beyond = condition("min(n, 1000000) % 2 == 0")
    assert simplify(beyond).holds({"n": 1000001})


def test_a_limit_that_only_a_divisor_still_states_is_not_cancelled_away():
    rows = "(a * (h // 4))"
    original = condition(f"{rows} % 8 == 0 and (128 * ({rows} // 8)) // {rows} == 16")
    shorter = simplify(original)
    for a, h in itertools.product(range(1, 10), range(1, 40)):
        assert shorter.holds({"a": a, "h": h}) == (h >= 4 and a * (h // 4) % 8 == 0), (a, h, shorter.text())
