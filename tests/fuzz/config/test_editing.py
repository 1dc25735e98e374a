"""A contract's conditions join whatever `where` the file already has."""

from pathlib import Path

import pytest

from hypothesis_onnx import InputError
from shapefuzz.config.document import parse_config
from shapefuzz.config.editing import with_contract
from shapefuzz.core.results import Clause, Contract, ModelReport

CONFIG = Path("shapefuzz.toml")
CONDITIONS = (Clause("", "a + b <= 9", "the table has 9 rows"), Clause("", "a == b", "export again", accepted=False))
CONTRACT = Contract(report=ModelReport("m", "passed"), dims=(Clause("a", "1..", ""),), known=(), where=CONDITIONS)


def conditions_in(content):
    return parse_config(content, CONFIG).models["m"].values["where"]


@pytest.mark.parametrize(
    "before",
    ["", 'where = "b > 1"  # mine\n', 'where = ["b > 1"]  # mine\n', 'where = [\n  "b > 1"  # mine\n]\n'],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_conditions_are_added_once_and_offers_are_commented_out(before, encoding):
    content = with_contract(f"[models.m]\n{before}".encode(encoding), CONFIG, "m", CONTRACT, {"where": ("a > 2",)})
    text = content.decode(encoding)
    assert conditions_in(content) == (*["b > 1"] * bool(before), "a > 2", "a + b <= 9")
    assert ("# mine" in text) == bool(before)
    assert "# the table has 9 rows" in text
    assert conditions_in(text.replace('# "a == b"', '"a == b"').encode())[-1] == "a == b"
    assert with_contract(content, CONFIG, "m", CONTRACT, {"where": ("a > 2",)}) == content


def test_a_path_that_toml_cannot_hold_is_named():
    with pytest.raises(InputError, match="only UTF-8"):
        with_contract(b"", CONFIG, "mod\udce8le.onnx", CONTRACT, {})
