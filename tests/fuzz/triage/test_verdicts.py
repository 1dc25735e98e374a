"""What is a failure, what is only a warning, and what is neither."""

import numpy as np
import pytest

from shapefuzz.core.results import exit_status
from support.building import build
from support.models import BAKED_BATCH, DYNAMIC_BATCH
from support.saved_cases import run_both_inputs, run_script
from support.trying import try_model

NEEDS_A_ROW = "g (float[batch, 2, 3] x) => (float[batch, 6] y) { [flatten] y = Reshape(x, $[0, -1]) }"
MASKED_MEAN = """g (float[batch, length] x, int64[batch, length] attention_mask) => (float[batch, 1] y) {
    mask = Cast <to = 1> (attention_mask)
    kept = Mul(x, mask)
    total = ReduceSum(kept, $[1])
    count = ReduceSum(mask, $[1])
    [divide] y = Div(total, count)
}"""
# Scales the long side to 64, which leaves nothing of a far shorter one.
LETTERBOX = """g (float[1, 3, height, width] x) => (float[1, 2, ?, ?] y) {
    sides = Shape <start = 2> (x)
    longest = ReduceMax(sides)
    stretched = Mul(sides, $64)
    scaled = Div(stretched, longest)
    sizes = Concat <axis = 0> ($[1, 3], scaled)
    [resize] small = Resize(x, "", "", sizes)
    y = Conv(small, $(2, 3, 1, 1))
}"""


@pytest.fixture(scope="module")
def empty_only(tmp_path_factory):
    return try_model(tmp_path_factory.mktemp("empty"), NEEDS_A_ROW)


def test_an_error_that_needs_an_empty_input_is_a_saved_warning(empty_only):
    [warning] = empty_only.report.findings
    assert warning.severity == "warning"
    assert warning.empty_input
    assert warning.shapes == {"x": (0, 2, 3)}
    assert exit_status([empty_only.report]) == 0
    assert (empty_only.case(warning) / "repro.py").is_file()


def test_it_is_a_failure_once_the_users_range_includes_zero_even_if_the_warning_is_known(tmp_path, empty_only):
    known = {empty_only.report.findings[0].id: "no empty batches"}
    tried = try_model(tmp_path, NEEDS_A_ROW, dims={"batch": "0..4"}, known=known)
    assert tried.failure.node == "flatten"
    assert tried.failure.empty_input
    assert tried.report.status == "failed"


def test_strict_makes_a_warning_count(tmp_path):
    report = try_model(tmp_path, NEEDS_A_ROW, strict=True, max_cases=30).report
    assert (report.failures, exit_status([report])) == ((), 1)


def test_a_node_that_fails_on_empty_and_ordinary_inputs_has_one_failure_shrunk_to_an_ordinary_input(tmp_path):
    tried = try_model(tmp_path, "g (float[batch, 2, 3] x) => (float[?, 6] y) { y = Reshape(x, $[1, 6]) }")
    [finding] = tried.report.findings
    assert (finding.severity, finding.shapes) == ("failure", {"x": (2, 2, 3)})


@pytest.mark.parametrize(
    ("text", "kind", "why"),
    [
        pytest.param(MASKED_MEAN, "nonfinite", "an all-zero mask", id="mask"),
        pytest.param(
            "g (float[n] x, float[1] speed) => (float[n] y) { y = Div(x, speed) }", "nonfinite", "a zero", id="divisor"
        ),
        pytest.param("g (float[n] x) => (float[n] y) { y = Exp(x) }", "nonfinite", "extreme magnitudes", id="huge"),
        pytest.param(
            "g (float[n] x) => (float[n] y) { h = Mul(x, $40.0) y = Exp(h) }",
            "nonfinite",
            "smaller values",
            id="overflow",
        ),
        pytest.param(LETTERBOX, "error", "more than 50:1", id="sliver"),
    ],
)
def test_a_fault_that_needs_an_unusual_input_is_a_warning(tmp_path, text, kind, why):
    tried = try_model(tmp_path, text, min_dim=1, max_cases=250)
    tried.assert_passed()
    assert why in tried.warning(kind).diagnosis.caveat


def test_an_empty_cache_is_ordinary(tmp_path):
    text = """g (float[1, 2, past_length, 4] past_key, float[1, 2, new, 4] key) => (float[1, 2, ?, 4] present_key) {
        [last] newest = Gather <axis = 2> (past_key, $[-1])
        shifted = Add(key, newest)
        present_key = Concat <axis = 2> (past_key, shifted)
    }"""
    failure = try_model(tmp_path, text).failure
    assert (failure.node, failure.shapes["past_key"]) == ("last", (1, 2, 0, 4))


def test_one_id_inside_its_table_is_ordinary(tmp_path):
    text = """g (int64[1, length] ids) => (float[1, length, 2] y) {
        rows = Gather(table, ids)
        norm = ReduceL2(rows, $[2])
        [divide] y = Div(rows, norm)
    }"""
    table = np.arange(1000, dtype=np.float32).repeat(2).reshape(1000, 2)
    assert try_model(tmp_path, build(text, table=table)).failure.node == "divide"


def test_a_dynamic_dim_tied_to_a_fixed_one_is_a_failure(tmp_path):
    failure = try_model(tmp_path, "g (float[n] x, float[6] z) => (float[?] y) { y = Add(x, z) }").failure
    assert failure.diagnosis.headline == "the model fails when n is neither 1 nor 6"


def test_an_output_that_a_branch_returns_as_a_constant_is_no_fault(tmp_path):
    text = """g (float[batch, 2] x, bool use_cache) => (float[batch, 2] y) {
        y = If(use_cache) <
            then_branch = cached () => (float[?, 2] a) { a = Constant <value = float[0, 2] {}> () },
            else_branch = fresh () => (float[?, 2] b) { b = Tanh(x) }
        >
    }"""
    try_model(tmp_path, text).assert_quiet()


def test_a_model_that_is_wrong_in_itself_is_a_load_error_with_a_target_that_works(tmp_path):
    tried = try_model(tmp_path, BAKED_BATCH.replace("$[1, -1]", "$[-1, -1]"))
    failure = tried.failure
    assert (failure.kind, failure.node, tried.report.status) == ("load_error", "flatten", "failed")
    assert "becomes [-1, 6]" in failure.diagnosis.fix
    assert failure.diagnosis.accept is None
    done = run_script(tried.case())
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "REPRODUCED: load_error")


def test_a_model_that_is_too_new_for_the_runtime_is_untested(tmp_path):
    report = try_model(tmp_path, build(DYNAMIC_BATCH, opset=999)).report
    assert (exit_status([report]), report.findings) == (2, ())
    assert "older opset" in report.error


def test_a_case_that_is_merely_too_big_is_skipped_and_counted(tmp_path):
    text = """g (float[length] x) => (float[length] y) {
        column = Unsqueeze(x, $[1, 2])
        wide = Mul(column, $(32, 1))
        pairs = Mul(wide, x)
        y = ReduceMax <keepdims = 0> (pairs, $[1, 2])
    }"""
    tried = try_model(tmp_path, text, memory=32 * 2**20, dims={"length": "1,2,8,64,1500"}, max_cases=16)
    tried.assert_quiet()
    assert tried.report.skipped > 0
    assert tried.report.dims["length"].failed == ()


def test_memory_far_out_of_line_with_its_neighbours_is_a_failure(tmp_path):
    text = """g (float[length] x) => (float[1] y) {
        shape = Shape(x)
        unlucky = Equal(shape, $3)
        size = Where(unlucky, $[1125899906842624], $[4])
        [fill] many = ConstantOfShape(size)
        y = ReduceSum(many)
    }"""
    tried = try_model(tmp_path, text, max_cases=40)
    assert (tried.failure.kind, tried.failure.node, tried.failure.shapes) == ("out_of_memory", "fill", {"x": (3,)})
    run_both_inputs(tried.case(), "out_of_memory")


def test_fixed_shapes_still_get_varied_values_and_a_note(tmp_path):
    tried = try_model(tmp_path, "g (float[1, 4] x) => (float[1, 4] y) { m = ReduceL1(x) [divide] y = Div(x, m) }")
    assert tried.failure.node == "divide"
    assert tried.report.notes[0].startswith("All shapes are fixed")
