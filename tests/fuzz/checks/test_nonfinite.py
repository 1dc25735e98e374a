"""When a NaN or an infinity is a failure, a warning or no finding."""

from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from support.building import build
from support.trying import try_model

LINEAR = "g (float[batch, 4] x) => (float[batch, 3] y) { [dense] h = MatMul(x, $(4, 3))  [bias] y = Add(h, $(3,)) }"


def with_weight(text, node, value):
    model = build(text)
    name = next(each.input[1] for each in model.graph.node if each.name == node)
    tensor = next(each for each in model.graph.initializer if each.name == name)
    array = numpy_helper.to_array(tensor).copy()
    array.flat[0] = value
    tensor.CopyFrom(numpy_helper.from_array(array, name))
    return model


@pytest.mark.parametrize(("node", "value"), [("dense", np.nan), ("dense", np.inf), ("bias", np.nan)])
def test_a_damaged_weight_is_a_failure(tmp_path, node, value):
    failure = try_model(tmp_path, with_weight(LINEAR, node, value), min_dim=1, max_cases=20, reduce_time=0).failure
    assert failure.kind == "nonfinite"
    assert failure.node == node
    assert "in its weight" in failure.diagnosis.cause


def test_an_infinity_that_is_added_as_a_mask_is_no_finding(tmp_path):
    try_model(tmp_path, with_weight(LINEAR, "bias", -np.inf), min_dim=1, max_cases=20).assert_quiet()


def test_a_model_that_is_never_finite_is_untested_and_fails_on_a_sample(tmp_path):
    text = "g (float[n] x) => (float[n] y) { zero = Sub(x, x)  y = Div(zero, zero) }"
    report = try_model(tmp_path, text, min_dim=1, max_cases=20).report
    assert report.status == "untested"
    assert "gave finite results" in report.error
    np.savez("real.npz", x=np.ones(3, np.float32))
    assert try_model(tmp_path, text, min_dim=1, max_cases=20, samples=(Path("real.npz"),)).failure.kind == "nonfinite"


def test_a_length_of_zero_is_a_warning_in_a_static_model_too(tmp_path):
    text = """g (float[1, 6] x, int64[1] lengths) => (float[1, 6] y) {
        seen = Less($[0, 1, 2, 3, 4, 5], lengths)  weights = Cast <to = 1> (seen)
        total = ReduceSum(weights)  y = Div(x, total)
    }"""
    tried = try_model(tmp_path, text, max_cases=30, reduce_time=0)
    assert (tried.report.status, tried.warning("nonfinite").op) == ("passed", "Div")
