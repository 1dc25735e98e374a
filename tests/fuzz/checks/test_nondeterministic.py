"""Results that vary between runs are traced to a random node or to unwritten memory."""

import platform

import pytest

from support.saved_cases import run_both_inputs, run_script
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 40}
NOISE = "g (float[batch, 8] x) => (float[batch, 8] y) { h = Tanh(x) %s }"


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
