"""What a contract accepted for a pinned dim must not keep `fix` from trying that dim once it is free."""

import pytest

from shapefuzz.commands.fixing import _without_pins
from shapefuzz.core.settings import Settings
from support.declaring import ANY_SIZE
from support.spaces import space_of


@pytest.mark.parametrize(
    ("condition", "is_kept"),
    [
        ("batch == 1", False),
        ("x:0 == 1", False),
        ("2 <= batch <= 2", False),
        ("batch * seq == 6", False),
        ("batch * seq <= 64", True),
        ("seq == 8 and batch <= 4", True),
    ],
)
def test_a_condition_that_pins_a_freed_dim_is_dropped_however_it_is_written(condition, is_kept):
    settings = _without_pins(Settings(where=(condition,)), space_of(ANY_SIZE), ["batch"])
    assert bool(settings.where) == is_kept


def test_one_size_of_a_freed_dim_is_dropped_and_a_range_is_kept():
    settings = _without_pins(Settings(dims={"x:0": "1", "seq": "1..8"}), space_of(ANY_SIZE), ["batch", "seq"])
    assert settings.dims == {"seq": "1..8"}
