"""Restatements of products keep the sizes at which a condition holds."""

import itertools

import pytest

from hypothesis_onnx.shapes.conditions import at_least, at_most, equal, one_of
from hypothesis_onnx.shapes.facts import Facts, lower_limits
from hypothesis_onnx.shapes.narrowing import with_whole_blocks_cancelled, without_impossible_values
from hypothesis_onnx.shapes.sizes import variable

B, H, W = map(variable, "bhw")
POINTS = [dict(zip("bhw", sizes, strict=True)) for sizes in itertools.product((1, 2, 3), range(1, 26), range(1, 26))]
CELLS = ((H + 3) // 4) * ((W + 3) // 4)
CHANNELS = (36 * B * (H // 6) * (W // 6)) // ((H // 2) * (W // 2))


def restated(restatement, condition):
    result = restatement(condition, Facts().given(lower_limits(dict.fromkeys("bhw", 1))))
    assert [point for point in POINTS if result.holds(point) != condition.holds(point)] == []
    return result


def test_an_area_of_one_is_dropped_where_a_side_must_be_longer():
    condition = one_of(CELLS, [1, 6]) & (at_least(H, 5) | at_least(W, 5))
    assert restated(without_impossible_values, condition) == equal(CELLS, 6)


def test_an_area_of_one_stays_where_some_sides_give_it():
    condition = one_of(CELLS, [1, 6]) & (at_least(H, 4) | at_least(W, 5))
    assert restated(without_impossible_values, condition) == condition


@pytest.mark.parametrize(("least", "most_left_over", "is_cancelled"), [(6, 1, True), (6, 2, False), (1, 1, False)])
def test_windows_cancel_only_where_they_cover_all_patches_and_there_are_some(least, most_left_over, is_cancelled):
    sides = at_least(H, least) & at_least(W, least) & at_most(H % 6, most_left_over) & at_most(W % 6, most_left_over)
    condition = sides & one_of(CHANNELS, [1, 4])
    assert restated(with_whole_blocks_cancelled, condition) == (sides & equal(B, 1) if is_cancelled else condition)
