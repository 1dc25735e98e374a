"""Masked padding must not change the result for the real positions."""

import numpy as np
import pytest

from support.building import build, save
from support.command_line import command
from support.saved_cases import assert_reproduces, run_both_inputs
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 25, "checks": frozenset({"padding_sensitive"})}
ENCODER = """g (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, 4] y) {
    h = Gather($(30, 4), input_ids)
    mask = Cast <to = 1> (attention_mask)
    keys = Unsqueeze(mask, $[1])
    hidden = Sub($1.0, keys)
    penalty = Mul(hidden, $-1e9)
    turned = Transpose <perm = [0, 2, 1]> (h)
    scores = MatMul(h, turned)
    [bias] masked = Add(scores, penalty)
    [softmax] weights = Softmax(masked)
    mixed = MatMul(weights, h)
    column = Unsqueeze(mask, $[2])
    kept = Mul(mixed, column)
    [sum] total = ReduceSum <keepdims = 0> (kept, $[1])
    count = ReduceSum(mask, $[1])
    some = Max(count, $1.0)
    y = Div(total, some)
}"""
HIDING_MASK = ENCODER.replace(
    "int64[batch, length] attention_mask", "bool[batch, length] src_key_padding_mask"
).replace("mask = Cast <to = 1> (attention_mask)", "real = Not(src_key_padding_mask) mask = Cast <to = 1> (real)")
TAGGER = """g (int64[batch, length] tokens, int64[batch] lengths) => (float[batch, length, 6] y) {
    h = Gather($(30, 4), tokens)
    major = Transpose <perm = [1, 0, 2]> (h)
    counts = Cast <to = 6> (lengths)
    [rnn] states = RNN <hidden_size = 3, direction = "bidirectional"> (major, $(2, 3, 4), $(2, 3, 3), "", counts)
    back = Transpose <perm = [2, 0, 1, 3]> (states)
    y = Reshape(back, $[0, 0, 6])
}"""
SPEECH = """g (float[batch, 2, time] features, int64[batch] lengths) => (float[batch, 2, time] y) {
    shape = Shape(features)
    time = Gather(shape, $2)
    steps = Range($0, time, $1)
    ends = Unsqueeze(lengths, $[1, 2])
    real = Less(steps, ends)
    kept = Where(real, features, $0.0)
    smooth = Conv <pads = [1, 1]> (kept, $(2, 2, 3))
    [norm] y = Identity(smooth)
}"""
DECODER = """g (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, length, 4] y) {
    mask = Cast <to = 1> (attention_mask)
    shape = Shape(input_ids)
    length = Gather(shape, $1)
    [count] places = CumSum(attention_mask, $1)
    real = Cast <to = 1> (places)
    column = Unsqueeze(real, $[2])
    wave = Sin(column)
    words = Gather($(30, 4), input_ids)
    h = Add(words, wave)
    turned = Transpose <perm = [0, 2, 1]> (h)
    scores = MatMul(h, turned)
    extent = Shape(scores)
    keys = Unsqueeze(mask, $[1])
    every = Expand(keys, extent)
    causal = Trilu <upper = 0> (every)
    allowed = Cast <to = 9> (causal)
    masked = Where(allowed, scores, $-1e9)
    weights = Softmax(masked)
    y = MatMul(weights, h)
}"""
FROM_THE_FIRST_COLUMN = DECODER.replace("CumSum(attention_mask, $1)", "Range($0, length, $1)").replace(
    "Unsqueeze(real, $[2])", "Unsqueeze(real, $[1])"
)
UNMASKED_POOL = ENCODER.replace("(kept, $[1])", "(mixed, $[1])")
FAULTS = {
    "a pool that ignores the mask": (UNMASKED_POOL, "sum"),
    "attention that ignores it": (ENCODER.replace("Softmax(masked)", "Softmax(scores)"), "softmax"),
    "a mask that is added unscaled": (ENCODER.replace("Add(scores, penalty)", "Add(scores, keys)"), "softmax"),
    "a mask that hides with true": (HIDING_MASK.replace("Softmax(masked)", "Softmax(scores)"), "softmax"),
    "lengths that nothing reads": (TAGGER.replace(', "", counts)', ")"), "rnn"),
    "a mask that nothing reads": (
        """g (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, 4] y) {
            h = Gather($(30, 4), input_ids)
            [mean] y = ReduceMean <keepdims = 0> (h, $[1])
        }""",
        "mean",
    ),
    "a convolution that reads the padding": (
        """g (int64[batch, length] input_ids, float[batch, length] attention_mask) => (float[batch, 4, length] y) {
            h = Gather($(30, 4), input_ids)
            channels = Transpose <perm = [0, 2, 1]> (h)
            [smooth] smooth = Conv <pads = [1, 1]> (channels, $(4, 4, 3))
            row = Unsqueeze(attention_mask, $[1])
            y = Mul(smooth, row)
        }""",
        "smooth",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_padding_behind_ids_is_a_failure_at_the_node_that_lets_it_in(tmp_path, name):
    text, node = FAULTS[name]
    failure = try_model(tmp_path, text, **QUICK, reduce_time=0).failure
    assert (failure.kind, failure.node) == ("padding_sensitive", node)


@pytest.mark.parametrize("text", [ENCODER, HIDING_MASK, TAGGER, SPEECH, DECODER], ids=range(5))
def test_a_healthy_twin_is_checked_and_quiet(tmp_path, text):
    tried = try_model(tmp_path, text, **QUICK)
    tried.assert_quiet()
    assert not tried.report.skipped_checks


def test_the_case_is_small_and_its_script_shows_the_fault(tmp_path):
    tried = try_model(tmp_path, UNMASKED_POOL, **QUICK)
    assert tried.failure.shapes == {"input_ids": (1, 2), "attention_mask": (1, 2)}
    assert tried.reduced().graph.node[-1].name == "sum"
    assert_reproduces(tried.case(), "padding_sensitive")


def test_padding_that_matters_only_in_long_inputs_has_a_passing_one(tmp_path):
    text = """g (int64[batch, length] input_ids, float[batch, length] attention_mask) => (float[batch, length] y) {
        h = Gather($(30,), input_ids)
        kept = Mul(h, attention_mask)
        early = Slice(kept, $[0], $[6], $[1])
        late = Slice(h, $[6], $[99999], $[1])
        all = Concat <axis = 1> (early, late)
        y = CumSum <reverse = 1> (all, $1)
    }"""
    tried = try_model(tmp_path, text, **QUICK)
    assert tried.failure.shapes["input_ids"] == (1, 7)
    run_both_inputs(tried.case(), "padding_sensitive")


def test_padding_in_front_of_a_decoder_is_a_warning(tmp_path):
    tried = try_model(tmp_path, FROM_THE_FIRST_COLUMN, **QUICK)
    tried.assert_passed()
    warning = tried.warning("padding_sensitive")
    assert warning.node == "count"
    assert "padding in front" in warning.diagnosis.caveat


def test_padding_of_a_signal_is_a_warning(tmp_path):
    text = SPEECH.replace("Identity(smooth)", "InstanceNormalization(smooth, $(2,), $(2,))")
    tried = try_model(tmp_path, text, **QUICK)
    tried.assert_passed()
    assert tried.warning("padding_sensitive").node == "norm"


def test_an_encoder_whose_attention_is_faint_is_not_taken_for_a_decoder(tmp_path):
    both_ways = FROM_THE_FIRST_COLUMN.replace("Trilu <upper = 0> (every)", "Identity(every)")
    faint = both_ways.replace(
        "y = MatMul(weights, h)", "mixed = MatMul(weights, h) few = Mul(mixed, $3e-5) y = Add(h, few)"
    )
    try_model(tmp_path, faint, **QUICK).assert_quiet()


BAG = """g (int64[batch, length] ids, int64[batch] text_length) => (float[batch, 4] y) {
    words = Gather($(30, 4), ids)  [pool] pooled = POOL <keepdims = 0> (words, $[1])
    real = Cast <to = 1> (text_length)  column = Unsqueeze(real, $[1])  y = JOIN(pooled, column)
}"""


def test_a_length_that_is_a_feature_may_not_mark_padding(tmp_path):
    tried = try_model(tmp_path, BAG.replace("POOL", "ReduceMean").replace("JOIN", "Add"), **QUICK)
    tried.assert_passed()
    assert tried.warning("padding_sensitive").diagnosis.caveat.endswith("--mask text_length")


def test_a_length_that_divides_a_sum_marks_padding(tmp_path):
    assert try_model(tmp_path, BAG.replace("POOL", "ReduceSum").replace("JOIN", "Div"), **QUICK).failure.node == "pool"


def test_an_input_that_is_all_padding_clears_no_size(tmp_path):
    text = """g (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, 4] y) {
        words = Gather($(30, 4), input_ids)  y = ReduceMean <keepdims = 0> (words, $[1])
    }"""
    tried = try_model(tmp_path, text, **QUICK | {"max_cases": 60})
    assert tried.failure.diagnosis.headline == "masked padding changes the result"
    assert tried.report.dims["length"].passed == ()


def test_a_length_that_is_subsampled_before_it_makes_a_mask_is_no_guess(tmp_path):
    text = SPEECH.replace(
        "ends = Unsqueeze(lengths,", "twice = Mul(lengths, $2) few = Div(twice, $2) ends = Unsqueeze(few,"
    ).replace("Identity(smooth)", "InstanceNormalization(smooth, $(2,), $(2,))")
    assert "the input is no text" in try_model(tmp_path, text, **QUICK).warning("padding_sensitive").diagnosis.caveat


ROTARY = """g (int64[batch, new] input_ids, int64[batch, total] attention_mask, float[batch, past, 2] past_key)
    => (float[batch, new, 2] y, float[batch, total, 2] present_key) {
    old = Shape(past_key)  before = Gather(old, $1)  shape = Shape(input_ids)  new = Gather(shape, $1)
    end = Add(before, new)  places = Range(before, end, $1)  real = Cast <to = 1> (places)
    column = Unsqueeze(real, $[1])  cos = Cos(column)  sin = Sin(column)  h = Gather($(30, 2), input_ids)
    across = MatMul(h, turn)  one = Mul(h, cos)  other = Mul(across, sin)  key = Add(one, other)
    present_key = Concat <axis = 1> (past_key, key)  turned = Transpose <perm = [0, 2, 1]> (present_key)
    scores = MatMul(key, turned)  shown = Cast <to = 9> (attention_mask)  keys = Unsqueeze(shown, $[1])
    masked = Where(keys, scores, $-1e9)  weights = Softmax(masked)  kept = Mul(weights, scores)
    mixed = ReduceSum(kept, $[2])  y = Mul(h, mixed)
}"""


def test_rotary_positions_do_not_mind_padding_in_front(tmp_path):
    turn = np.array([[0, 1], [-1, 0]], np.float32)
    try_model(tmp_path, build(ROTARY, turn=turn), **QUICK | {"max_cases": 60}).assert_quiet()


# The result is read at the first token, which the padding reaches only behind a text of one or two tokens.
NEAR_LEAK = """g (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, 4] y) {
    h = Gather($(30, 4), input_ids)
    channels = Transpose <perm = [0, 2, 1]> (h)
    [smooth] smooth = Conv <pads = [2, 2]> (channels, $(4, 4, 5))
    y = Gather <axis = 2> (smooth, $0)
}"""


@pytest.mark.parametrize("length", ["length", "12"])
def test_a_leak_behind_a_short_text_is_found_at_any_length(tmp_path, length):
    failure = try_model(tmp_path, NEAR_LEAK.replace("length", length), **QUICK, reduce_time=0).failure
    assert (failure.kind, failure.node) == ("padding_sensitive", "smooth")
    assert (failure.diagnosis.headline, failure.diagnosis.accept) == ("masked padding changes the result", None)


def test_two_faults_of_one_kind_are_told_apart_by_their_nodes(tmp_path):
    text = """g (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (y, z) {
        h = Gather($(30, 4), input_ids)
        [mean] y = ReduceMean <keepdims = 0> (h, $[1])
        [sum] z = ReduceSum <keepdims = 0> (h, $[1])
    }"""
    ran = command("run", save(tmp_path / "m.onnx", text), "--max-cases", "10", "--checks", "padding_sensitive")
    assert "changes the result, as seen in ReduceMean 'mean'" in ran.out
    assert "changes the result, as seen in ReduceSum 'sum'" in ran.out


def test_a_model_that_needs_its_padding_in_front_is_not_said_to_ignore_padding(tmp_path):
    """Its positions are counted from the end, so padding behind moves them."""
    text = """g (int64[1, length] input_ids, int64[1, length] attention_mask) => (float[1, 4] y) {
        length = Shape <start = 1> (input_ids)  start = Neg(length)
        places = Slice($(1, 40, 4), start, $[40], $[1])
        words = Gather($(50, 4), input_ids)  placed = Mul(words, places)
        weights = Cast <to = 1> (attention_mask)  columns = Unsqueeze(weights, $[2])  kept = Mul(placed, columns)
        y = ReduceSum <keepdims = 0> (kept, $[1])
    }"""
    tried = try_model(tmp_path, text, dims={"length": "1..40"}, max_cases=40)
    tried.assert_quiet()
    check = tried.report.checks["padding_sensitive"]
    assert check.status == "not_checked"
    assert "pad in front" in check.reason


# It runs at the lengths 12 and 24, and so on neither of them without a third.
TWO_LENGTHS = """g (int64[1, length] input_ids, float[1, length] attention_mask) => (float[1, length, 4] y) {
    length = Size(input_ids)
    places = Range($0, length, $1)
    waves = Gather($(24, 4), places)
    tokens = Gather($(30, 4), input_ids)
    words = Add(tokens, waves)
    column = Unsqueeze(attention_mask, $[2])
    kept = Mul(words, column)
    [group] groups = Reshape(words, $[1, -1, 12, 4])
    [mean] means = ReduceMean <keepdims = 0> (groups, $[2])
    summary = ReduceSum(means, $[1])
    y = Add(words, summary)
}"""


def test_hidden_ids_are_changed_where_the_model_refuses_the_shorter_text(tmp_path):
    report = try_model(tmp_path, TWO_LENGTHS, **QUICK | {"checks": frozenset({"padding_sensitive", "error"})}).report
    (finding,) = [finding for finding in report.findings if finding.kind == "padding_sensitive"]
    assert (finding.severity, finding.node) == ("failure", "mean")  # the Reshape only moves the padding
    assert "masked ids change" in finding.message


def test_hidden_ids_that_change_nothing_do_not_clear_a_dynamic_length(tmp_path):
    text = TWO_LENGTHS.replace("Reshape(words", "Reshape(kept")
    settings = QUICK | {"checks": frozenset({"padding_sensitive", "error"}), "reduce_time": 0}
    check = try_model(tmp_path, text, **settings).report.checks["padding_sensitive"]
    assert check.status == "not_checked"
    assert "other masked ids changed nothing" in check.reason


def test_the_first_layer_is_named_though_its_difference_fades_before_the_second(tmp_path):
    text = """g (int64[1, length] input_ids, float[1, length] attention_mask) => (float[1, 4, length] y) {
        words = Gather($(30, 4), input_ids)
        channels = Transpose <perm = [0, 2, 1]> (words)
        h0 = Add(channels, $0.5)
        [first] smooth0 = Conv <pads = [1, 1]> (h0, $(4, 4, 3))
        faint = Mul(smooth0, $1e-7)
        h1 = Add(h0, faint)
        [second] smooth1 = Conv <pads = [1, 1]> (h1, $(4, 4, 3))
        row = Unsqueeze(attention_mask, $[1])
        y = Mul(smooth1, row)
    }"""
    assert try_model(tmp_path, text, **QUICK, reduce_time=0).failure.node == "first"


def test_a_text_of_small_ids_is_padded_with_the_id_that_the_graph_looks_for(tmp_path):
    text = """g (int64[1, seq] input_ids, int64[1, seq] attention_mask) => (float[1, 2] y) {
        is_padding = Equal(input_ids, $57)  is_real = Not(is_padding)  counted = Cast <to = 1> (is_real)
        shown = Cast <to = 1> (attention_mask)  count = ReduceSum(counted, $[1])
        rows = Gather($(60, 2), input_ids)  column = Unsqueeze(shown, $[2])  kept = Mul(rows, column)
        total = ReduceSum <keepdims = 0> (kept, $[1])  y = Div(total, count)
    }"""
    tried = try_model(tmp_path, text, checks={"padding_sensitive"}, min_dim=1)
    assert tried.report.checks["padding_sensitive"].status == "tested"


def test_a_leak_that_a_row_of_zeros_hides_is_a_warning(tmp_path):
    text = """g (int64[1, seq] input_ids, int64[1, seq] attention_mask) => (float[1, 2] y) {
        table = Pad($(9, 2), $[1, 0, 0, 0])  rows = Gather(table, input_ids)
        shown = Cast <to = 1> (attention_mask)  count = ReduceSum(shown, $[1])
        [sum] total = ReduceSum <keepdims = 0> (rows, $[1])  y = Div(total, count)
    }"""
    tried = try_model(tmp_path, text, checks={"padding_sensitive"}, min_dim=1)
    tried.assert_passed()
    warning = tried.warning("padding_sensitive")
    assert (warning.node, "pad id 0" in warning.diagnosis.caveat) == ("sum", True)
