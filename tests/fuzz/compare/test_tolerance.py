"""The one function that says whether two results differ."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from shapefuzz.compare.tolerance import (
    EXACT,
    Precision,
    Sides,
    StatedTolerance,
    Tolerance,
    largest_gap,
    precision_of,
    tolerance_for,
)

EVERY_DEFAULT = [tolerance_for(sides, precision, StatedTolerance()) for sides in Sides for precision in Precision]
USUAL = Tolerance(1e-5, 1e-4)


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("tolerance", EVERY_DEFAULT)
@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_a_masked_logit_hides_no_other_difference(tolerance, mask):
    logits = floats(0.5, -0.7, 0.9, mask)
    assert tolerance.differ(logits, floats(-0.5, 0.7, -0.9, mask))
    assert not tolerance.differ(logits, logits.copy())


@pytest.mark.parametrize("tolerance", EVERY_DEFAULT)
def test_a_logit_that_only_one_side_masks_differs(tolerance):
    masked, bare = floats(0.5, -1e9), floats(0.5, 0.2)
    assert tolerance.differ(masked, bare)
    assert tolerance.differ(bare, masked)


def test_a_masked_logit_may_round_by_its_own_size():
    assert not USUAL.differ(floats(0.5, -1e9), floats(0.5, -1e9 + 128))


def test_small_elements_inherit_the_rounding_of_large_ones():
    assert not USUAL.differ(floats(1000, 0), floats(1000, 0.09))
    assert USUAL.differ(floats(1000, 0), floats(1000, 0.11))


@pytest.mark.parametrize(
    ("expected", "got"),
    [
        (floats(1, 2), floats(1, 2, 3)),
        (floats(1, 2), floats(1, np.nan)),
        (floats(1, np.inf), floats(1, 2)),
        (np.array([2**62]), np.array([2**62 + 1])),
        (np.array([True]), np.array([False])),
        (np.array(["a"], object), np.array(["b"], object)),
        (np.array([1j]), np.array([-1j])),
        (floats(1).astype(ml_dtypes.bfloat16), floats(3).astype(ml_dtypes.bfloat16)),
    ],
)
def test_what_no_default_lets_pass(expected, got):
    assert all(tolerance.differ(expected, got) for tolerance in EVERY_DEFAULT)


@pytest.mark.parametrize("array", [floats(), floats(np.nan, 1), floats(np.nan), np.array(["a"], object), np.array(3)])
def test_a_result_equals_itself(array):
    assert not EXACT.differ(array, array.copy())


def test_overall_forgives_one_element_and_not_all():
    quantised = tolerance_for(Sides.OTHER_MODEL, Precision.QUANTISED, StatedTolerance())
    expected = np.ones(100, np.float32)
    assert not quantised.differ(expected, np.append(expected[1:], 3))
    assert quantised.differ(expected, expected * 0.4)


def test_the_user_replaces_each_part_alone():
    assert tolerance_for(Sides.SAME_SHAPES, Precision.FLOAT16, StatedTolerance(absolute=1)) == (1, 2e-2, False)
    assert tolerance_for(Sides.OTHER_MODEL, Precision.QUANTISED, StatedTolerance(relative=0.01)) == (1e-4, 0.01, False)


def test_the_coarsest_type_decides():
    assert precision_of([TensorProto.INT8, TensorProto.FLOAT]) is Precision.FLOAT32
    assert precision_of([TensorProto.BFLOAT16, TensorProto.FLOAT16]) is Precision.BFLOAT16


PAIRS = st.lists(st.tuples(*[st.floats(-1e6, 1e6)] * 2), min_size=1, max_size=5).map(lambda pairs: np.array(pairs).T)


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(PAIRS, st.sampled_from(EVERY_DEFAULT))
def test_the_error_and_the_gap_agree_with_the_verdict(pair, tolerance):
    expected, got = pair
    assert (tolerance.error(expected, got) > tolerance.relative) == tolerance.differ(expected, got)
    assert largest_gap(expected, got) == np.abs(expected - got).max()
