import re

import pytest

from hypothesis_onnx.shapes.parsing import parse_condition
from hypothesis_onnx.shapes.sizes import variable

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
