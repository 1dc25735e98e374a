"""A report names a dim, a limit or a size that runs only where runs or the whole formula show it."""

from shapefuzz.reports import phrases
from shapefuzz.reports.checks import check_rows
from shapefuzz.triage import fitting
from support.trying import try_model

QUICK = {"max_cases": 80, "reduce_time": 0}


def test_an_empty_dim_is_tried_beside_larger_ones(tmp_path):
    # The row that is looked up is 0 unless seq is 0 and batch is not 1.
    text = """g (float[batch, seq] x) => (float[1, 2] y) {
        batch = Shape <end = 1> (x)  seq = Shape <start = 1> (x)
        is_empty = Equal(seq, $[0])  is_lone = Equal(batch, $[1])  is_not_lone = Not(is_lone)
        is_bad = And(is_empty, is_not_lone)  row = Cast <to = 7> (is_bad)  y = Gather($(1, 2), row)
    }"""
    (warning,) = try_model(tmp_path, text, **QUICK).report.warnings
    assert warning.diagnosis.headline == "the model fails on some inputs where seq is 0"


def test_each_effect_of_an_empty_input_keeps_its_own_dims(tmp_path):
    text = """g (float[batch, n] x, float[batch, 1, width] z) => (float[batch, 1] y, float[batch, 1, ?] p) {
        total = ReduceSum(x, $[1])  n = Shape <start = 1> (x)  count = Cast <to = 1> (n)  y = Div(total, count)
        p = Conv(z, $(1, 1, 1))
    }"""
    (entry,) = phrases.causes(try_model(tmp_path, text, **QUICK).report)
    clauses = entry.finding.diagnosis.headline.removeprefix("the model ").split(", and ")
    failing, not_finite = sorted(clauses)
    assert (failing.startswith("can fail"), failing.endswith(" width is 0")) == (True, True)
    assert ("NaN" in not_finite, not_finite.endswith(" n is 0"), "width" in not_finite) == (True, True, False)


def test_a_limit_reaches_over_hidden_sizes_to_the_next_pass():
    line = fitting.with_hidden_sizes({1: False, 3: True, 8: False, 16: False}, hidden={2, 4, 12})
    shows = fitting.as_ranges("batch", line)
    assert [size for size in (1, 2, 3, 4, 8, 12) if shows.holds({"batch": size})] == [2, 3, 4]


def test_a_size_of_one_is_not_said_to_run_if_another_limit_forbids_it(tmp_path):
    text = """g (float[height, width] x) => (float[6, 10] y) { fixed = Reshape(x, $[6, 10])  y = Add(x, fixed) }"""
    failures = try_model(tmp_path, text, min_dim=1, **QUICK).report.failures
    assert failures
    assert not any("broadcast" in (failure.diagnosis.caveat or "") for failure in failures)


def test_a_wrong_number_in_a_declaration_is_not_said_to_follow_the_input(tmp_path):
    text = "g (float[batch, 5] x) => (float[batch, 5] y) { y = MatMul(x, $(5, 3)) }"
    said = try_model(tmp_path, text, min_dim=1, **QUICK).warning("output_shape").diagnosis
    assert said.caveat == "the declared number may just be stale"


def test_mixing_that_an_earlier_node_hides_on_some_values_is_one_finding(tmp_path):
    # The first node mixes only values over 1.5, and the second mixes all.
    text = """g (float[batch, 2] x) => (float[batch, 2] y) {
        lowered = Sub(x, $1.5)  high = Relu(lowered)  [first] peak = ReduceMax(high, $[0])  raised = Add(x, peak)
        [second] top = ReduceMax(raised, $[0])  y = Sub(raised, top)
    }"""
    failures = try_model(tmp_path, text, min_dim=1, dims={"batch": "3"}, **QUICK).report.failures
    assert {failure.diagnosis.headline for failure in failures} == {"samples in a batch affect each other"}
    assert [failure.node for failure in failures if failure.same_cause_as is None] == ["first"]
    assert {failure.node for failure in failures} == {"first", "second"}


def test_an_overflow_and_the_later_node_that_overflows_a_little_sooner_are_one_failure(tmp_path):
    text = """g (float[1, seq] x) => (float[1, seq] y) {
        size = Size(x)  end = Cast <to = 1> (size)  steps = Range($0.0, end, $1.0)
        scaled = Mul(steps, $0.05)  [grow] grown = Exp(scaled)  y = Mul(x, grown)
    }"""
    failure = try_model(tmp_path, text, dims={"seq": "1..4000"}, **QUICK).failure
    assert (failure.node, failure.when) == ("grow", "seq >= 1776")


def test_mixing_that_was_judged_at_one_batch_is_not_said_to_be_tested_up_to_it(tmp_path):
    text = """g (float[batch, 3] x) => (float[batch, 3] y) {
        first = Slice(x, $[0], $[1])  rest = Slice(x, $[1], $[99])  y = Concat <axis = 0> (first, rest)
    }"""
    rows = check_rows(try_model(tmp_path, text, dims={"batch": "4"}, **QUICK).report)
    assert "only at batch=4: samples in a batch are independent" in [row.text for row in rows]


def test_a_limit_that_the_optimiser_lifts_at_some_sizes_says_so(tmp_path):
    """The optimiser puts -1 for the one size of the target that is computed, so a longer input becomes more rows."""
    text = """g (float[batch, length] x) => (float[batch, 4] y) {
        own = Shape(x)  turned = Reshape(x, own)
        shape = Shape(x)  batch = Gather(shape, $0)  first = Unsqueeze(batch, $[0])
        target = Concat <axis = 0> (first, $[2], $[2])  square = Reshape(turned, target)  y = Flatten(square)
    }"""
    report = try_model(tmp_path, text, min_dim=1, **QUICK).report
    headlines = {finding.kind: finding.diagnosis.headline for finding in report.failures}
    assert headlines.keys() == {"error", "optimizer_mismatch", "output_shape"}
    assert headlines["error"].endswith("though optimisation lets some of those sizes run")


def test_mixing_that_fades_as_the_batch_grows_gets_no_upper_limit(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        shares = Softmax <axis = 0> (x)  faint = Mul(shares, $0.003)  y = Add(faint, $1.0)
    }"""
    failure = try_model(tmp_path, text, **QUICK).failure
    assert [size for size in range(1, 200) if not eval(failure.when, {"batch": size})] == [1]
    assert failure.diagnosis.accept == "--dim batch=1"
