"""Faults that hide behind another fault, a wide tolerance or ordinary values."""

import platform
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shapefuzz
from core_models import build, run_both_inputs, try_model
from harness import run_script, save
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.model.signature import port_of
from shapefuzz.model.layouts import is_channels_last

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
NOISE = "g (float[batch, 8] x) => (float[batch, 8] y) { h = Tanh(x) %s }"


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


@pytest.mark.parametrize(
    "nodes",
    [
        "[draw] noise = RandomNormalLike <seed = 1.0> (h) y = Add(h, noise)",
        "[draw] y = Dropout(h, $0.5, $True)",
        "half = Sigmoid(h) [draw] kept = Bernoulli(half) y = Mul(h, kept)",
        """y = If($True) <then_branch = a () => (u) { [draw] u = RandomUniformLike(h) },
                          else_branch = b () => (v) { v = Neg(h) }>""",
    ],
    ids=["seeded", "dropout", "a function", "in a branch"],
)
def test_a_live_random_node_is_named_in_a_warning(tmp_path, nodes):
    tried = try_model(tmp_path, NOISE % nodes, **QUICK)
    tried.assert_passed()
    warning = tried.warning("nondeterministic")
    assert (warning.node, len(tried.report.findings)) == ("draw", 1)
    assert run_script(tried.case(warning)).stdout.startswith("REPRODUCED: nondeterministic")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc can be told what new memory holds")
def test_memory_that_nothing_wrote_is_no_mixing_and_no_nan(tmp_path):
    """Where some inputs are empty, the runtime's Concat checks no size, and leaves their room unwritten."""
    text = """g (float[batch, length] x) => (float[batch, 2, ?] y) {
        early = Slice(x, $[0], $[4], $[1])
        late = Slice(x, $[4], $[8], $[1])
        first = Unsqueeze(early, $[1])
        second = Unsqueeze(late, $[1])
        [stack] stacked = Concat <axis = 1> (first, second)
        y = Mul(stacked, stacked)
    }"""
    tried = try_model(tmp_path, text, dims={"length": "4,8"}, **QUICK)
    if tried.failure.kind == "error":
        pytest.skip("this release of ONNX Runtime refuses that input")
    assert (tried.failure.kind, tried.failure.node) == ("nondeterministic", "stack")
    run_both_inputs(tried.case(), "nondeterministic")


def test_noise_that_is_scaled_to_nothing_is_no_finding(tmp_path):
    text = NOISE % "noise = RandomNormalLike(h) none = Mul(noise, $0.0) y = Add(h, none)"
    try_model(tmp_path, text, **QUICK).assert_quiet()


def test_the_passing_input_of_a_case_is_held_to_its_own_size(tmp_path):
    text = "g (float[batch] x) => (float[batch] y) { y = Slice(x, $[0], $[%d], $[0]) }"
    case = try_model(tmp_path, text % 5, **QUICK).case()
    run_both_inputs(case, "output_shape")
    save(case / "model.onnx", build(text % 1))
    assert run_script(case, "passing").returncode == 1


def test_check_works_inside_a_hypothesis_test():
    @settings(max_examples=1, deadline=None, database=None)
    @given(st.integers(0, 1))
    def inside(seed):
        path = save(Path("model.onnx"), build(NOISE % "y = Neg(h)"))
        shapefuzz.assert_passed(shapefuzz.check(path, seed=seed, max_cases=80))

    inside()


def test_the_layout_of_a_deep_residual_graph_is_read_in_one_pass():
    blocks = "".join(f"r{n} = Mul(h{n}, $0.5) h{n + 1} = Add(h{n}, r{n})\n" for n in range(100))
    model = build(f"g (float[1, 8, 8, 3] h0) => (float[1, 8, 8, 3] h100) {{ {blocks} }}")
    normalise(model, "model")
    assert is_channels_last(port_of(model.graph.input[0]), Graph(model))
