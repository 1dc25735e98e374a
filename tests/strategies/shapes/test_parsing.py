import math
import re

import pytest

from hypothesis_onnx.shapes.parsing import is_unread_formula, parse_condition, parse_size
from hypothesis_onnx.shapes.sizes import evaluate, variable

SPELLINGS = {
    **{name: variable(name) for name in ("height", "width", "h", "max")},
    "x:2": variable("a"),
    "input.1:0": variable("b"),
    "past + 1": variable("c"),
    "4*h": variable("d"),
}


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("x:2<=input.1:0", "a <= b"),
        ("past + 1 == 4*h", "c == d"),
        ("(past + 1) == 4 * h", "c == 4 * h"),
        (" 1 < height <= 1_024\n", "2 <= height <= 1024"),
        ("height not in (1, 3,) and not width in (2,)", "height not in (1, 3) and width != 2"),
        ("height in (128,256)", "height in (128, 256)"),
        ("max(max, 3) > -h + 9", "h + max(max, 3) >= 10"),
        ("h * max(height - 1, 0) + h == 12", "h * max(height, 1) == 12"),
        ("(max(h - 1, 0) + 1) * (max(width - 1, 0) + 1) == 12", "max(h, 1) * max(width, 1) == 12"),
        ("True or False", "True"),
    ],
)
def test_reads(typed, read):
    assert parse_condition(typed, SPELLINGS).text() == read


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("heigth > 1", "no dim 'heigth'. Did you mean 'height'?"),
        ("x:20 > 1", "no dim 'x:20'"),
        ("__import__('os')", "The dims are 'height', "),
        ("height = 1", "Write '=='"),
        ("height / 2 > 1", "Write '//'"),
        ("h > 1 && width > 1", "Write 'and'"),
        ("h > 1, width > 1", "Write 'and'"),
        ("h ≤ 4", "Write '<='"),
        ("h <= 1,024", "Write 1024"),
        ("h in (512, 1,024)", "Write 1024"),
        ("h ** 2 > 4", "Write the product out"),
        ("h in 1..8", "Write a range"),
        ("h < 1.5 * width", "not a whole number"),
        ("h % 32", "'h % 32' is a size, not a condition"),
        ("h > 1 and width", "'width' is a size"),
        ("(h > 1) + 1 > 1", "a condition where a size is needed"),
        ("h // 0 > 1", "divides by zero"),
        ("(h > 1", "')' is needed at its end"),
        ("h > ", "a name or a number is needed at its end"),
        ("h > 1 2", "an operator is needed where it has '2'"),
        (" ", "it is empty"),
        ("h > " + "9" * 30, "too large"),
        pytest.param("(" * 99 + "h", "nests deeper", id="deep"),
        pytest.param("h + " * 9999, "longer than", id="long"),
        pytest.param("(h + width + height + x:2) * " * 30 + "2 > 1", "too complex", id="complex"),
    ],
)
def test_refuses_with_the_way_out(typed, said):
    with pytest.raises(ValueError, match=re.escape(said)):
        parse_condition(typed, SPELLINGS)


def test_a_size_is_no_condition():
    with pytest.raises(ValueError, match="a size is needed"):
        parse_condition("(h > 1) + 1 == 2", SPELLINGS)


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("floor(t/2 - 1/2) + 1", lambda t: (t - 1) // 2 + 1),
        ("ceiling(t/3)", lambda t: math.ceil(t / 3)),
        ("t/2", lambda t: t // 2),
        ("2*Min(t/2, 5)", lambda t: min(t, 10)),
        ("(((t - 1)//2)) + 1", lambda t: (t - 1) // 2 + 1),
        ("t**2", lambda t: t * t),
        ("-t**2 + 2**3**1*t", lambda t: 8 * t - t * t),
        ("PowByNatural(t + 1, 3)", lambda t: (t + 1) ** 3),
        ("t + (PythonMod(-t, 8))", lambda t: t + -t % 8),
        ("Mod(100, t + 1)", lambda t: 100 % (t + 1)),
        ("ModularIndexing(t, 2, 3)", lambda t: t // 2 % 3),
        ("FloorDiv(t, 3) + CeilDiv(t, 5)", lambda t: t // 3 + math.ceil(t / 5)),
        ("Max(9, t, 2*t - 30)", lambda t: max(9, t, 2 * t - 30)),
        ("Abs(t - 7)", lambda t: abs(t - 7)),
        ("CeilToInt(IntTrueDiv(t, 3))", lambda t: math.ceil(t / 3)),
        ("FloorToInt(3*IntTrueDiv(t, 4))", lambda t: math.floor(3 * (t / 4))),
        ("TruncToInt(0.75*ToFloat(t))", lambda t: int(0.75 * t)),
        ("TruncToInt(FloatTrueDiv(ToFloat(t - 9), 2.0))", lambda t: int((t - 9) / 2.0)),
    ],
)
def test_reads_the_formulas_that_exporters_write(name, meaning):
    size = parse_size(name)
    assert [evaluate(size, {"t": t}) for t in range(100)] == [meaning(t) for t in range(100)]
    assert not is_unread_formula(name)


@pytest.mark.parametrize(
    "name",
    [
        "TruncToInt(0.7*ToFloat(t))",
        "FloorToInt(49*IntTrueDiv(t, 49))",
        "TruncToInt(FloatPow(ToFloat(t), 0.5))",
        "Piecewise((1, t > 2), (t, True))",
        "Mod(t)",
        "2**t",
        "t**-1",
        "t // 0",
        "past length + 1",
        pytest.param("(" * 30 + "9" + "**8)" * 30, id="tower"),
        pytest.param("((a + b + c + d)**8)**8", id="wide"),
        pytest.param("Abs(" * 150 + "t" + ")" * 150, id="deep"),
        pytest.param("t + " * 9999 + "1", id="long"),
    ],
)
def test_a_formula_that_cannot_be_computed_exactly_is_known_to_be_unread(name):
    assert parse_size(name) is None
    assert is_unread_formula(name)


@pytest.mark.parametrize(
    "name",
    ["", "x:2", "batch size", "height (px)", "p2o.DynamicDimension.1", "/block/Add_output_0_dim_1", "1.5", "t > 1"],
)
def test_a_plain_name_is_no_formula(name):
    assert parse_size(name) is None
    assert not is_unread_formula(name)
