import pytest

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.fitting import fit


@pytest.mark.parametrize(
    "text",
    ["a + b + c + 1", "2 * a", "a - 3", "a * c", "(a + 1) // 2", "((a + 240) // 320) - 1", "(a // 16) * (b // 16)"],
)
def test_a_formula_is_found_from_its_values(text):
    formula = formulas.parse(text)
    found = fit(lambda sizes: formulas.evaluate(formula, sizes), ["a", "b", "c"])
    trials = [{"a": size, "b": 3 * size + 1, "c": 700 - size} for size in range(1, 700)]
    assert [formulas.evaluate(found, sizes) for sizes in trials] == [formulas.evaluate(formula, s) for s in trials]


@pytest.mark.parametrize("measure", [lambda s: None, lambda s: 7, lambda s: s["a"] ** 2, lambda s: s["a"] + s["b"] % 5])
def test_nothing_is_offered_that_does_not_fit(measure):
    assert fit(measure, ["a", "b"]) is None
