"""The Python API can be called from a test that Hypothesis drives."""

from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import shapefuzz
from support.building import build, save

NOISE = "g (float[batch, 8] x) => (float[batch, 8] y) { h = Tanh(x) %s }"


def test_check_works_inside_a_hypothesis_test():
    @settings(max_examples=1, deadline=None, database=None)
    @given(st.integers(0, 1))
    def inside(seed):
        path = save(Path("model.onnx"), build(NOISE % "y = Neg(h)"))
        shapefuzz.assert_passed(shapefuzz.check(path, seed=seed, max_cases=80))

    inside()
