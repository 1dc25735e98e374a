"""Sizes, conditions, the simplifier and the solver, each held against plain integers."""

import itertools
import operator
import pickle
import random

import pytest

from hypothesis_onnx.shapes.conditions import FALSE, TRUE, at_least, at_most, between, choose, equal, in_range
from hypothesis_onnx.shapes.parsing import parse_condition, parse_size
from hypothesis_onnx.shapes.periodic import PeriodicSet, size_set
from hypothesis_onnx.shapes.simplify import simplify
from hypothesis_onnx.shapes.sizes import bounds, evaluate, substitute, text, variable
from hypothesis_onnx.shapes.solver import solve

NAMES = {name: variable(name) for name in ("a", "b", "c", "h", "w", "n", "past", "new", "total")}


def condition(formula):
    return parse_condition(formula, NAMES)


def random_size(rng, names, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(names) if rng.random() < 0.7 else str(rng.randint(0, 9))
    left, right = random_size(rng, names, depth - 1), random_size(rng, names, depth - 1)
    number = rng.choice([2, 2, 3, 4, 8, -2])
    return rng.choice(
        [
            *(f"({left} {sign} {right})" for sign in "++--*"),
            *(f"({left} {sign} {number})" for sign in ("//", "//", "%", "*")),
            f"({left} {rng.choice(['//', '%'])} ({rng.choice(names)} + 1))",
            f"{rng.choice(['min', 'max'])}({left}, {right})",
        ]
    )


def random_condition(rng, names, depth):
    if depth == 0:
        sign = rng.choice(["==", "==", "!=", "<=", ">"])
        return f"{random_size(rng, names, rng.randint(0, 2))} {sign} {random_size(rng, names, rng.randint(0, 2))}"
    parts = [random_condition(rng, names, rng.randint(0, depth - 1)) for _ in range(rng.randint(2, 3))]
    return f"({rng.choice([' and ', ' and ', ' or ']).join(parts)})"


def in_python(formula):
    code = compile(formula, "formula", "eval")
    return lambda point: eval(code, {}, point)


def points(names, values):
    return [dict(zip(names, point, strict=True)) for point in itertools.product(values, repeat=len(names))]


def test_a_size_its_text_and_its_bounds_agree_with_plain_integers():
    rng = random.Random(0)
    for _ in range(600):
        formula = random_size(rng, "ab", 4)
        size = parse_size(formula)
        plain, printed, (low, high) = in_python(formula), in_python(text(size)), bounds(size)
        for point in points("ab", (0, 1, 2, 7, 30)):
            assert evaluate(size, point) == plain(point) == printed(point), (formula, point)
            assert low <= plain(point) <= high, (formula, point)
        assert substitute(size, {"a": 5, "b": 3}) == plain({"a": 5, "b": 3})


@pytest.mark.parametrize(("names", "values"), [("a", range(70)), ("ab", range(9)), ("abc", range(5))])
def test_a_condition_means_the_same_when_printed_negated_simplified_or_solved(names, values):
    rng = random.Random(names)
    for _ in range(120):
        formula, least = random_condition(rng, names, 2), rng.randint(0, 1)
        found, plain = condition(formula), in_python(formula)
        printed, short = in_python(found.text()), in_python(simplify(found, least=least).text())
        grid = points(names, values[least:])
        for point in grid:
            assert found.holds(point) == plain(point) == printed(point) != (~found).holds(point), (formula, point)
            assert short(point) == plain(point), (formula, point)
        answer = solve(found, least=least)
        assert plain(dict.fromkeys(names, least) | answer) if answer is not None else not any(map(plain, grid)), formula
        if names == "a" and (members := size_set(found, least)) is not None:
            assert all((size in members) == plain({"a": size}) for size in [*range(least, 200), 10**6 + 1]), formula


@pytest.mark.parametrize(
    ("formula", "short"),
    [
        ("past + new - 1 < 448", "new + past <= 448"),
        ("total - new >= past", "total >= new + past"),
        ("(h // 16) * (w // 16) + 1 == 197 and h >= 16", "(h // 16) * (w // 16) == 196"),
        ("h // 2 // 2 // 8 > 0", "h >= 32"),
        ("(h + 3) // 4 == 8 * ((h + 31) // 32)", "h % 32 in (0, 29, 30, 31)"),
        ("min(n, 512) == n or n == 1", "n <= 512"),
        ("a * b * 4 == a * 64", "b == 16"),
        ("(h - 2) * (w - 2) >= 100", "(h - 2) * (w - 2) >= 100"),
        ("(a == b or a == 1 or b == 1) and max(a, b) == b", "a == 1 or a == b"),
        ("n % 2 == 0 and n // 2 % 2 == 0 and n <= 1000000000", "n <= 1000000000 and n % 4 == 0"),
        ("a >= 1 and b > 0", "True"),
    ],
)
def test_simplifies_to_what_a_person_would_write(formula, short):
    assert simplify(condition(formula)).text() == short


def test_simplifies_under_what_is_given_and_keeps_zero_when_asked():
    assert simplify(condition("a <= 9 and b == 2"), given=condition("a + b <= 5")) == condition("b == 2")
    assert simplify(condition("a >= 1 and b >= 1"), least={"a": 0}) == condition("a >= 1")
    assert simplify(condition("a == 0")) == FALSE


def test_a_negative_quotient_rises_to_minus_one_as_its_divisor_grows():
    assert bounds(-8 // (NAMES["b"] + 1)) == (-8, -1)
    assert simplify(condition("-8 // b == -1")).holds({"b": 8})


def test_a_far_exception_is_not_simplified_away():
    assert simplify(condition("h * w != 1000003 * 1000033")) != TRUE
    assert not simplify(condition("n % 7 != 3 or n < 10000000")).holds({"n": 10000000})


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("n % 32 == 0", PeriodicSet((), 32, 32, (0,))),
        ("n <= 512", PeriodicSet((), 1, 1, (0,), 512)),
        ("(n + 7) // 8 % 8 == 0", PeriodicSet((), 57, 64, (0, *range(57, 64)))),
        ("n <= 4 or n % 32 == 0 and n < 1000", PeriodicSet(((1, 4),), 32, 32, (0,), 992)),
        ("n * n < 0", PeriodicSet()),
        ("n + h > 4", None),
    ],
)
def test_size_set(formula, expected):
    assert size_set(condition(formula)) == expected


@pytest.mark.parametrize(
    ("formula", "near", "expected"),
    [
        ("n % 5120 == 0", {}, {"n": 5120}),
        ("h + w >= 8193", {}, {"h": 1, "w": 8192}),
        ("(h // 16) * (w // 16) == 196", {}, {"h": 224, "w": 224}),
        ("h * w == 1920 * 1080", {}, {"h": 1440, "w": 1440}),
        ("h * w > 1000000", {}, {"h": 1000, "w": 1001}),
        ("n % 32 == 0", {"n": 100}, {"n": 96}),
        ("total == past + new and total > 448", {"new": 8}, {"new": 8, "past": 441, "total": 449}),
        ("a + b < 2", {}, None),
    ],
)
def test_solves(formula, near, expected):
    found = solve(condition(formula), near)
    assert found == expected or sum(found.values()) == sum(expected.values())


def test_solves_a_hundred_tied_variables():
    sizes = [variable(f"x:{index}") for index in range(100)]
    tied = in_range(sizes[50], 40, 90, 8) & at_least(sizes[0], 41)
    for first, second in itertools.pairwise(sizes):
        tied &= equal(first, second)
    assert set(solve(tied).values()) == {48}


def test_an_atom_survives_pickling_after_it_was_reasoned_about():
    atom = variable("fresh").atom
    assert atom.size.slope == 1
    assert pickle.loads(pickle.dumps(atom)).size.slope == 1


def test_values_survive_pickling_and_can_be_respelled():
    found = at_most(choose(equal(NAMES["a"], 1), NAMES["b"], 7) // 2, variable("past + 1"))
    assert {pickle.loads(pickle.dumps(found))} == {found}
    assert at_most(variable("x:2") * 2, variable("p + 1")).text({"x:2": "x_2"}) == "(p + 1) >= 2 * x_2"
    with pytest.raises(TypeError, match="holds"):
        operator.truth(found)


@pytest.mark.parametrize(("least", "said"), [({"a": 0}, "a + b <= 128"), (0, "1 <= a + b <= 128")])
def test_a_lower_end_that_goes_without_saying_is_left_out(least, said):
    assert simplify(between(variable("a") + variable("b"), 1, 128), least=least).text() == said


def test_the_solver_tries_the_numbers_of_a_condition_before_far_sizes():
    found = solve(condition("(a * h * w) % 225 == 0 and h <= 2 and w <= 2"), {"h": 2, "w": 2})
    assert found["a"] == 225
