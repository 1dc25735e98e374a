"""Finding a first input that passes, and the ties that only running shows."""

import pytest

from shapefuzz.core.results import exit_status
from support.building import build
from support.saved_cases import run_script
from support.trying import try_model

# Sizes reach the Reshape through floats, where reading the graph loses them.
HIDDEN_TIE = """g (float[frames, 2] x, float[weights] w) => (float[?, 2] y) {
    count = Shape <end = 1> (x)
    real = Cast <to = 1> (count)
    scaled = Mul(real, $%r)
    shifted = Add(scaled, $%r)
    whole = Cast <to = 7> (shifted)
    [fit] fitted = Reshape(w, whole)
    total = ReduceSum(fitted)
    y = Mul(x, total)
}"""


def decoder(layers):
    """Every cache has dims of its own, and no name says how long the mask is."""
    caches = [f"past_{layer}_{part}" for layer in range(layers) for part in ("key", "value")]
    inputs = ", ".join(f"float[b_{cache}, 2, n_{cache}, 4] {cache}" for cache in caches)
    blocks = "".join(
        f"""
        keys{n} = Concat <axis = 2> (past_{n}_key, h{n})
        values{n} = Concat <axis = 2> (past_{n}_value, h{n})
        turned{n} = Transpose <perm = [0, 1, 3, 2]> (keys{n})
        scores{n} = MatMul(h{n}, turned{n})
        masked{n} = Add(scores{n}, penalty)
        weights{n} = Softmax(masked{n})
        h{n + 1} = MatMul(weights{n}, values{n})"""
        for n in range(layers)
    )
    return f"""g (int64[batch, new] input_ids, int64[rows, columns] attention_mask, {inputs})
        => (float[batch, 2, new, 4] h{layers}) {{
        words = Gather($(30, 2, 4), input_ids)
        h0 = Transpose <perm = [0, 2, 1, 3]> (words)
        mask = Cast <to = 1> (attention_mask)
        wide = Unsqueeze(mask, $[1, 2])
        hidden = Sub($1.0, wide)
        penalty = Mul(hidden, $-10000.0)
        {blocks}
    }}"""


def test_a_narrow_window_far_from_any_customary_size_is_found(tmp_path):
    text = """g (float[1, length] x) => (float[1, 3] y) {
        channel = Unsqueeze(x, $[1])
        frames = Conv <strides = [4]> (channel, $(1, 1, 6))
        flat = Flatten(frames)
        y = Gemm(flat, $(183, 3))
    }"""
    tried = try_model(tmp_path, text)
    assert tried.report.dims["length"].passed == ((734, 737),)
    assert "--dim length=734..737" in {failure.diagnosis.accept for failure in tried.report.failures}


def test_several_dims_that_must_be_right_at_once_are_found(tmp_path):
    text = """g (float[batch, 3, height, width] x) => (float[1, 50, 4] y) {
        patches = Conv <strides = [14, 14]> (x, $(4, 3, 14, 14))
        flat = Reshape(patches, $[0, 4, -1])
        tokens = Transpose <perm = [0, 2, 1]> (flat)
        all = Concat <axis = 1> ($(1, 1, 4), tokens)
        y = Add(all, $(1, 50, 4))
    }"""
    report = try_model(tmp_path, text, max_cases=20).report
    assert (report.status, report.error) == ("failed", None)
    assert report.passed > 0


@pytest.mark.parametrize(("factor", "offset"), [(1.0, 0.0), (1.0, 1.0), (2.0, 0.0)], ids=["equal", "offset", "double"])
def test_a_tie_that_only_running_shows_is_a_constraint_and_no_finding(tmp_path, factor, offset):
    tried = try_model(tmp_path, HIDDEN_TIE % (factor, offset), min_dim=1, max_cases=80)
    tried.assert_quiet()
    assert sum(dim.tied_to is not None for dim in tried.report.dims.values()) == 1


def test_a_decoder_with_two_dozen_caches_needs_no_flags(tmp_path):
    tried = try_model(tmp_path, decoder(12), max_cases=100)
    tried.assert_passed()
    free = [name for name, dim in tried.report.dims.items() if dim.tied_to is None]
    assert len(free) == 3
    assert "+" in tried.report.dims["columns"].tied_to


def test_a_model_that_no_generated_input_suits_is_untested_with_its_commonest_error_saved(tmp_path):
    text = """g (float[1, 4] x) => (float[1] y) {
        total = ReduceSum <keepdims = 0> (x)
        secret = Equal(total, $1234.5)
        index = Where(secret, $[0], $[9])
        [check] y = Gather($(3,), index)
    }"""
    tried = try_model(tmp_path, text)
    [finding] = tried.report.findings
    assert (exit_status([tried.report]), finding.node, finding.severity) == (2, "check", "warning")
    assert "--sample" in tried.report.error
    assert run_script(tried.case(finding)).returncode == 1


def test_a_model_with_no_inputs_is_run(tmp_path):
    try_model(tmp_path, "g () => (float[2] y) { y = Neg($[1.0, 2.0]) }").assert_quiet()


def test_initializers_that_are_listed_as_inputs_stay_weights(tmp_path):
    model = build("g (float[n] x, int64[1] constant_0) => (float[n] y) { y = Reshape(x, $[-1]) }")
    tried = try_model(tmp_path, model, min_dim=1, max_cases=30)
    tried.assert_quiet()
    assert list(tried.report.inputs) == ["x"]
