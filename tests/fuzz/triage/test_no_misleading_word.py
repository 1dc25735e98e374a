"""A cause blames no healthy branch, and a warning states only what is known."""

import pytest

from support.trying import try_model

QUICK = {"max_cases": 40, "reduce_time": 0, "min_dim": 1}
PICTURE = "g (float[1, 1, height, width] x) => (float[1, 2, h, w] y)"
DOWN_AND_UP = """
    down = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
    inner = Conv(down, $(1, 1, 3, 3))
    up = ConvTranspose <strides = [2, 2]> (inner, $(1, 1, 2, 2))
"""


def cause_at_concat(tmp_path, body):
    report = try_model(tmp_path, f"{PICTURE} {{ {DOWN_AND_UP} {body} }}", **QUICK).report
    return next(each for each in report.failures if each.op == "Concat").diagnosis.cause


def test_a_traced_crop_is_blamed_and_not_the_branch_that_follows_the_input(tmp_path):
    body = """rows = Slice(x, $[2], $[14], $[2])  crop = Slice(rows, $[2], $[14], $[3])
        y = Concat <axis = 1> (crop, up)"""
    cause = cause_at_concat(tmp_path, body)
    assert "cuts at the constant bounds 2:14" in cause
    assert "ConvTranspose" not in cause


@pytest.mark.parametrize(
    "body",
    [
        "crop = Slice(x, $[2, 2], $[-2, -2], $[2, 3])  y = Concat <axis = 1> (crop, up)",
        "padded = Pad(up, $[0, 0, 2, 2, 0, 0, 3, 3])  y = Concat <axis = 1> (x, padded)",
    ],
    ids=["fixed margins in the other branch", "fixed padding in the same one"],
)
def test_neither_branch_is_blamed_if_both_follow_the_input(tmp_path, body):
    cause = cause_at_concat(tmp_path, body)
    assert cause is None or "ConvTranspose" not in cause or "does not show which of them is wrong" in cause


@pytest.mark.parametrize(
    "body",
    [
        """first = Slice(x, $[0], $[2], $[0])  rest = Slice(x, $[2], $[9223372036854775807], $[0])
        a = Relu(first)  b = Relu(rest)  y = Concat <axis = 0> (a, b)""",
        """back = Slice(x, $[-1], $[-9223372036854775807], $[0], $[-1])  a = Relu(back)
        y = Slice(a, $[-1], $[-9223372036854775807], $[0], $[-1])""",
        "longer = Pad(x, $[1, 0, 0, 0])  a = Relu(longer)  y = Slice(a, $[1], $[9223372036854775807], $[0])",
    ],
    ids=["chunks", "reversed twice", "padded and cut"],
)
def test_rows_that_are_moved_and_put_back_get_no_warning(tmp_path, body):
    tried = try_model(tmp_path, f"g (float[batch, 3] x) => (float[batch, 3] y) {{ {body} }}", **QUICK)
    tried.assert_quiet()
    assert tried.report.checks["batch_mixing"].status == "tested"


def test_an_output_with_several_rows_for_each_sample_gets_a_warning(tmp_path):
    text = "g (float[?, 3] x) => (float[?, 1] y) { [fold] column = Reshape(x, $[-1, 1])  y = Relu(column) }"
    warning = try_model(tmp_path, text, **QUICK).warning("batch_mixing")
    assert warning.node == "fold"
    assert "does not keep the batch as an axis of its own" in warning.diagnosis.headline


def test_a_pinned_batch_is_not_said_to_have_lost_its_rows(tmp_path):
    text = """g (float[batch, 3] x) => (float[batch, 3] y) {
        table = Tile($(1, 3), $[2, 1])  y = Add(x, table)
    }"""
    try_model(tmp_path, text, dims={"batch": "2"}, **QUICK).assert_quiet()


@pytest.mark.parametrize(
    ("more", "ending"),
    [
        ("y = Identity(z)", "over 8, not counting padding"),
        ("n = Shape <start = 1> (input_ids)  rows = Slice($(8, 2), $[0], n, $[0])  y = Add(z, rows)", "over 8"),
        (
            "n = Shape <start = 1> (input_ids)  rows = Slice($(10, 2), $[0], n, $[0])  y = Add(z, rows)",
            "over 8, not counting padding, or over 10 with it",
        ),
    ],
    ids=["alone", "beside a table that counts padding", "beside a longer one"],
)
def test_a_limit_that_counts_no_padding_says_so(tmp_path, more, ending):
    text = f"""g (int64[1, length] input_ids, int64[1, length] attention_mask) => (float[1, length, 2] y) {{
        places = CumSum(attention_mask, $1)  positions = Gather($(9, 2), places)
        words = Gather($(20, 2), input_ids)  z = Add(words, positions)  {more}
    }}"""
    report = try_model(tmp_path, text, **QUICK).report
    assert report.failures[0].diagnosis.headline.endswith(ending)
    assert ("with padding may be longer" in report.envelope.summary) == ("padding" in ending)


def test_stacked_batches_that_are_paired_wrongly_are_told_so(tmp_path):
    text = """g (float[batch, 3] x) => (float[batch, 3] y) {
        other = Relu(x)  both = Concat <axis = 0> (x, other)
        pairs = Reshape(both, $[-1, 2, 3])  y = ReduceMean <keepdims = 0> (pairs, $[1])
    }"""
    assert "groups the wrong rows" in try_model(tmp_path, text, **QUICK).failure.diagnosis.cause


def test_the_mask_that_leaks_is_named(tmp_path):
    text = """g (int64[batch, a] a_ids, int64[batch, a] a_mask, int64[batch, b] b_ids, int64[batch, b] b_mask)
        => (float[batch, 1] y) {
        a_values = Gather($(20,), a_ids)  a_weights = Cast <to = 1> (a_mask)  a_real = Mul(a_values, a_weights)
        b_values = Gather($(20,), b_ids)  b_weights = Cast <to = 1> (b_mask)  b_real = Mul(b_values, b_weights)
        a_sum = ReduceSum(a_real, $[1])  b_mean = ReduceMean(b_real, $[1])  y = Add(a_sum, b_mean)
    }"""
    findings = try_model(tmp_path, text, **QUICK).report.findings
    (leak,) = [finding for finding in findings if finding.kind == "padding_sensitive"]
    assert "marked in 'b_mask'" in leak.message


def test_one_very_long_comparison_is_left_out_of_the_headline(tmp_path):
    pools = " ".join(
        f"p{n} = MaxPool <kernel_shape = [{n}, {n}], strides = [{n}, {n}]> (x)  f{n} = Flatten(p{n})"
        for n in range(2, 8)
    )
    text = f"""g (float[1, 1, height, width] x) => (float[1, 2] y) {{
        {pools}  all = Concat <axis = 1> (f2, f3, f4, f5, f6, f7)  y = MatMul(all, $(70, 2))
    }}"""
    report = try_model(tmp_path, text, **QUICK).report
    assert all("//" not in finding.diagnosis.headline for finding in report.failures)
    assert "long formula" in report.envelope.summary


def test_a_limit_that_counts_no_padding_names_the_id_that_the_graph_looks_for(tmp_path):
    text = """g (int64[1, length] input_ids, int64[1, length] attention_mask) => (float[1, length, 2] y) {
        is_pad = Equal(input_ids, $1)  is_real = Not(is_pad)  real = Cast <to = 7> (is_real)
        places = CumSum(real, $1)  positions = Gather($(9, 2), places)  words = Gather($(40, 2), input_ids)
        kept = Cast <to = 1> (attention_mask)  column = Unsqueeze(kept, $[2])
        z = Add(words, positions)  y = Mul(z, column)
    }"""
    headline = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis.headline
    assert headline.endswith("over 8, not counting padding (the id 1)")


def test_a_fitted_rule_covers_the_example_of_its_finding(tmp_path):
    text = """g (float[batch, time, 3] x) => (float[2, 7] y) {
        scores = MatMul(x, $(3, 1))  flat = Squeeze(scores)  shares = Softmax(flat)  y, places = TopK(shares, $[7])
    }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    assert "output_shape" in [failure.kind for failure in failures]
    for failure in failures:
        batch, time, _ = failure.shapes["x"]
        assert failure.when is None or eval(failure.when, {"batch": batch, "time": time}), failure.diagnosis.headline
