"""Faults that hide behind another fault, a wide tolerance or ordinary values."""

import pytest

from support.building import build, save
from support.saved_cases import run_both_inputs, run_script
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 40}
CENTRED = """g (float[batch, 4] x) => (float[batch, 4] y) {
    [centre] mean = ReduceMean(x, $[0])
    centred = Sub(x, mean)
    y = Add(centred, $[0.0, 0.0, 0.0, -1e9])
}"""
SPECTROGRAM = """g (float[batch, 16] audio) => (float[batch, 16] y) {
    power = Mul(audio, audio)
    some = Add(power, $1e-10)
    level = Log(some)
    [loudest] peak = ReduceMax(level, $%s)
    floor = Sub(peak, $18.4)
    y = Max(level, floor)
}"""
SCORES = """g (float[batch, 4] images, float[texts, 4] prompts) => (float[batch, texts] y) {
    turned = Transpose(prompts)
    scores = MatMul(images, turned)
    [softmax] y = Softmax <axis = %d> (scores)
}"""


def test_two_nans_at_two_sizes_are_two_findings(tmp_path):
    text = """g (float[n, 4] x) => (float[n, 4] y) {
        size = Shape <end = 1> (x)
        count = Cast <to = 1> (size)
        to_three = Sub(count, $3.0)
        to_seven = Sub(count, $7.0)
        [first] a = Div(x, to_three)
        [second] b = Div(x, to_seven)
        y = Add(a, b)
    }"""
    failures = try_model(tmp_path, text, min_dim=1).report.failures
    assert {failure.node: failure.shapes["x"] for failure in failures} == {"first": (3, 4), "second": (7, 4)}


def test_a_masked_logit_does_not_widen_the_tolerance_of_the_others(tmp_path):
    tried = try_model(tmp_path, CENTRED, **QUICK)
    assert (tried.failure.kind, tried.failure.node) == ("batch_mixing", "centre")


def test_rows_that_an_unrolled_loop_skips_are_not_said_to_affect_each_other(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        h = Reshape(x, $[-1, 4])
        [slice] two = Slice(h, $[0], $[2], $[0])
        rest = Slice(h, $[2], $[9223372036854775807], $[0])
        done = Tanh(two)
        y = Concat <axis = 0> (done, rest)
    }"""
    tried = try_model(tmp_path, text, **QUICK)
    failure = tried.failure
    assert (failure.kind, failure.shapes, failure.origin) == ("batch_mixing", {"x": (3, 4)}, None)
    assert "its place in the batch" in failure.diagnosis.headline
    assert "first in row 2" in failure.message
    run_both_inputs(tried.case(), "batch_mixing")


@pytest.mark.parametrize(
    ("faulty", "healthy", "node"),
    [(SPECTROGRAM % [0, 1], SPECTROGRAM % [1], "loudest"), (SCORES % 0, SCORES % 1, "softmax")],
    ids=["a silent row beside a loud one", "beside a second list"],
)
def test_mixing_that_a_plain_batch_hides(tmp_path, faulty, healthy, node):
    tried = try_model(tmp_path, faulty, **QUICK)
    assert (tried.failure.kind, tried.failure.node) == ("batch_mixing", node)
    run_both_inputs(tried.case(), "batch_mixing")
    twin = try_model(tmp_path, healthy, **QUICK)
    twin.assert_quiet()
    assert "batch_mixing" not in twin.report.skipped_checks


def test_the_passing_input_of_a_case_is_held_to_its_own_size(tmp_path):
    text = "g (float[batch] x) => (float[batch] y) { y = Slice(x, $[0], $[%d], $[0]) }"
    case = try_model(tmp_path, text % 5, **QUICK).case()
    run_both_inputs(case, "output_shape")
    save(case / "model.onnx", build(text % 1))
    assert run_script(case, "passing").returncode == 1
