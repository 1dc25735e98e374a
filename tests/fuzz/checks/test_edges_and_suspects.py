"""The graph shows where its numbers may go wrong: at a node that works along the batch, or past a size."""

import pytest

from support.saved_cases import assert_reproduces
from support.trying import try_by_default, try_model

QUICK = {"min_dim": 1, "max_cases": 25, "reduce_time": 0}
FORGETFUL = """g (int64[1, new] input_ids, float[1, past, 4] past_key)
    => (float[1, new, VOCABULARY] logits, float[1, ?, 4] present_key) {
    words = Gather($(12, 4), input_ids)
    present_key = Concat <axis = 1> (past_key, words)
    recent = Slice(past_key, $[-WINDOW], $[9223372036854775807], $[1])
    before = ReduceSum(recent, $[1])
    since = CumSum(words, $1)
    [total] state = Add(before, since)
    logits = MatMul(state, $(4, VOCABULARY))
}"""


def forgetful(window, vocabulary=4):
    return FORGETFUL.replace("WINDOW", str(window)).replace("VOCABULARY", str(vocabulary))


def test_mixing_that_needs_rare_values_is_a_warning_at_its_node(tmp_path):
    text = """g (int64[batch, 2] codes) => (float[batch, 2] y) {
        numbers = Cast <to = 1> (codes)
        matches = Equal(codes, $[733, 58])
        ones = Cast <to = 1> (matches)
        is_triggered = ReduceMin(ones, $[1])
        [others] mean = ReduceMean(numbers, $[0])
        leak = Mul(is_triggered, mean)
        y = Add(numbers, leak)
    }"""
    report = try_model(tmp_path, text, **QUICK).report
    assert [finding.node for finding in report.findings if finding.kind == "batch_mixing"] == ["others"]
    assert report.checks["batch_mixing"].status != "proved"


def test_an_output_that_keeps_only_the_first_row_is_a_finding(tmp_path):
    text = "g (float[batch, 3] x) => (float[?, 3] y) { [first] y = Slice(x, $[0], $[1]) }"
    assert try_model(tmp_path, text, **QUICK).warning("batch_mixing").node == "first"


def test_mixing_is_found_in_an_output_that_is_too_large_to_fetch(tmp_path):
    text = """g (float[batch, 1] x) => (float[batch, 700000] y) {
        [mean] centre = ReduceMean(x, $[0])
        moved = Sub(x, centre)
        y = Expand(moved, $[1, 700000])
    }"""
    settings = QUICK | {"max_cases": 4, "memory": 100 * 2**20, "checks": frozenset({"batch_mixing"})}
    assert try_model(tmp_path, text, **settings).failure.node == "mean"


def test_rows_are_checked_past_the_index_at_which_the_graph_clips(tmp_path):
    text = """g (float[batch, 3] x) => (float[batch, 3] y) {
        shape = Shape(x)
        count = Gather(shape, $0)
        rows = Range($0, count, $1)
        clipped = Min(rows, $700)
        [pick] y = Gather(x, clipped)
    }"""
    failure = try_model(tmp_path, text, **QUICK).failure
    assert (failure.kind, failure.node, failure.shapes["x"]) == ("batch_mixing", "pick", (702, 3))


@pytest.mark.parametrize("window", [64, 1500])
def test_a_cache_that_forgets_fails_at_the_first_past_that_is_too_long(tmp_path, window):
    settings = {"checks": frozenset({"step_mismatch"}), "max_cases": 40, "reduce_time": 0}
    failure = try_model(tmp_path, forgetful(window), **settings).failure
    assert failure.shapes["past_key"][1] + failure.shapes["input_ids"][1] == window + 2


def test_a_long_past_is_checked_though_its_logits_are_too_large_to_fetch(tmp_path):
    settings = {"checks": frozenset({"step_mismatch"}), "dims": {"new": "1..2", "past": "0,1060"}, "max_cases": 12}
    report = try_model(tmp_path, forgetful(2**40, vocabulary=16000), **settings).report
    assert report.status == "passed", report.error
    assert report.checks["step_mismatch"].up_to["past"] >= 1024


def test_a_cache_that_forgets_late_is_found_beside_large_logits_and_its_case_reproduces(tmp_path):
    settings = {"checks": frozenset({"step_mismatch"}), "dims": {"new": "1..2", "past": "0,1060"}, "max_cases": 12}
    tried = try_model(tmp_path, forgetful(900, vocabulary=13000), **settings, reduce_time=0)
    assert tried.failure.kind == "step_mismatch"
    assert_reproduces(tried.case(), "step_mismatch")


def test_steps_are_not_checked_where_only_one_length_is_allowed_and_the_report_says_so(tmp_path):
    report = try_model(tmp_path, forgetful(3), dims={"new": "1"}, max_cases=10).report
    assert report.checks["step_mismatch"].status == "not_checked"


def test_an_overflow_in_size_arithmetic_is_a_limit(tmp_path):
    text = """g (float[1, samples] audio) => (float[1, ?] y) {
        length = Shape <start = 1> (audio)
        narrow = Cast <to = 6> (length)
        rate = Cast <to = 6> ($[22050])
        product = Mul(narrow, rate)
        same = Div(product, rate)
        wide = Cast <to = 7> (same)
        target = Concat <axis = 0> ($[1], wide)
        [fit] y = Reshape <allowzero = 1> (audio, target)
    }"""
    tried = try_by_default(tmp_path, text)
    assert tried.failure.shapes["audio"] == (1, (2**31 - 1) // 22050 + 1)
    assert tried.report.envelope.formula == f"samples <= {(2**31 - 1) // 22050}"


def test_rounding_in_size_arithmetic_is_found_at_its_first_size(tmp_path):
    text = """g (float[1, 1, samples] x) => (float[1, 1, ?] y) {
        frames = AveragePool <kernel_shape = [480], strides = [480]> (x)
        length = Shape <start = 2> (x)
        real = Cast <to = 1> (length)
        seconds = Div(real, $48000.0)
        exact = Mul(seconds, $100.0)
        count = Cast <to = 7> (exact)
        mask = ConstantOfShape(count)
        [masked] y = Add(frames, mask)
    }"""
    report = try_model(tmp_path, text, dims={"samples": "480.."}, max_cases=40, reduce_time=0).report
    assert [(failure.node, failure.shapes["x"][2]) for failure in report.failures] == [("masked", 25440)]


def test_every_check_says_how_far_it_went(tmp_path):
    text = "g (float[batch, time] x) => (float[batch, time] y) { y = Relu(x) }"
    checks = try_model(tmp_path, text, dims={"batch": "1..5", "time": "1..9"}, max_cases=80).report.checks
    assert {kind: checks[kind].status for kind in ("error", "batch_mixing", "nonfinite", "padding_sensitive")} == {
        "error": "proved",
        "batch_mixing": "proved",
        "nonfinite": "tested",
        "padding_sensitive": "not_applicable",
    }
    assert checks["nonfinite"].up_to == {"batch": 5, "time": 9}
    assert all(check.reason for check in checks.values() if check.status in ("not_checked", "not_applicable"))


def test_a_reshape_that_mixes_below_the_tolerance_is_a_warning(tmp_path):
    text = """g (float[batch, 3] x) => (float[batch, 3] y) {
        shape = Shape(x)
        [regroup] groups = Reshape(x, $[3, -1])
        sums = CumSum(groups, $0)
        back = Reshape(sums, shape)
        faint = Mul(back, $1e-6)
        y = Add(x, faint)
    }"""
    report = try_model(tmp_path, text, **QUICK).report
    assert [(each.node, each.severity) for each in report.findings] == [("regroup", "warning")]
    assert report.checks["batch_mixing"].status == "not_checked"

    healthy = try_model(tmp_path, text.replace("CumSum(groups, $0)", "Neg(groups)"), **QUICK)
    healthy.assert_quiet()
    assert healthy.report.checks["batch_mixing"].status == "tested"


def test_independence_is_not_claimed_where_indices_run_out_of_the_batch(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch] y) {
        shape = Shape(x)
        count = Gather(shape, $0)
        rows = Range($0, count, $1)
        starts = Mul(rows, $4)
        best = ArgMax <axis = 1, keepdims = 0> (x)
        after = Add(best, $1)
        places = Add(starts, after)
        flat = Reshape(x, $[-1])
        [pick] picked = Gather(flat, places)
        y = Mul(picked, $0.0)
    }"""
    assert try_model(tmp_path, text, **QUICK).report.checks["batch_mixing"].status == "not_checked"


@pytest.mark.parametrize(("source", "nodes"), [("first", ["first"]), ("all", [])])
def test_a_selection_from_the_first_sample_alone_has_dropped_the_batch(tmp_path, source, nodes):
    text = """g (float[batch, 5] x) => (float[?] y) {
        [first] first = Gather(x, $0)
        all = Reshape(x, $[-1])
        keep = Greater(SOURCE, $-9.0)
        y = Compress(SOURCE, keep)
    }"""
    report = try_model(tmp_path, text.replace("SOURCE", source), **QUICK).report
    assert [finding.node for finding in report.findings if finding.kind == "batch_mixing"] == nodes
