"""Results that vary between runs are traced to a random node or to unwritten memory."""

import platform
import threading

import numpy as np
import pytest

from shapefuzz.checks.runner import CheckRunner, Observation
from shapefuzz.compare.run import Criteria
from shapefuzz.core.settings import Settings
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.model.variant import open_variant
from support.building import save
from support.saved_cases import run_both_inputs, run_script
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 40}
NOISE = "g (float[batch, 8] x) => (float[batch, 8] y) { h = Tanh(x) %s }"
# Where some inputs are empty, the runtime's Concat checks no size, and leaves their room unwritten.
UNWRITTEN = """g (float[batch, length] x) => (float[batch, 2, ?] y) {
    early = Slice(x, $[0], $[4], $[1])
    late = Slice(x, $[4], $[8], $[1])
    first = Unsqueeze(early, $[1])
    second = Unsqueeze(late, $[1])
    [stack] stacked = Concat <axis = 1> (first, second)
    y = Mul(stacked, stacked)
}"""
needs_glibc = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="only glibc can be told what new memory holds"
)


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


@needs_glibc
def test_memory_that_nothing_wrote_is_no_mixing_and_no_nan(tmp_path):
    tried = try_model(tmp_path, UNWRITTEN, dims={"length": "4,8"}, **QUICK)
    if tried.failure.kind == "error":
        pytest.skip("this release of ONNX Runtime refuses that input")
    assert (tried.failure.kind, tried.failure.node) == ("nondeterministic", "stack")
    run_both_inputs(tried.case(), "nondeterministic")


@needs_glibc
def test_an_infinity_from_old_memory_is_put_to_the_control_even_if_the_values_were_not_fetched(tmp_path):
    feed = {"x": np.ones((100, 4), np.float32)}
    with open_variant(save(tmp_path / "model.onnx", UNWRITTEN), Settings(), threading.Event()) as variant:
        outcome = variant.run(feed, filler=0xFE)  # these bytes make a float whose square is infinite
        if not outcome.ok:
            pytest.skip("this release of ONNX Runtime refuses that input")
        assert outcome.outputs["y"].has_inf
        verdicts = CheckRunner(variant, ["nonfinite"], Criteria()).judge(Observation(feed, outcome), ["nonfinite"])
    assert verdicts == {"nonfinite": NotChecked(SkipReason.UNSTEADY)}


def test_noise_that_is_scaled_to_nothing_is_no_finding(tmp_path):
    text = NOISE % "noise = RandomNormalLike(h) none = Mul(noise, $0.0) y = Add(h, none)"
    try_model(tmp_path, text, **QUICK).assert_quiet()
