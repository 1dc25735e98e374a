"""An input in pieces, with the cache or the state passed on, must give what it gives whole."""

import pytest

from support.building import HEADER, build
from support.saved_cases import assert_reproduces, run_both_inputs
from support.trying import try_model

QUICK = {"min_dim": 0, "max_cases": 25, "checks": frozenset({"step_mismatch"})}
DECODER = """g (int64[batch, new] input_ids, float[batch, past, 4] past_key, float[batch, past, 4] past_value)
    => (float[batch, new, 4] y, float[batch, total, 4] present_key, float[batch, total, 4] present_value) {
    old = Shape(past_key)
    before = Gather(old, $1)
    shape = Shape(input_ids)
    new = Gather(shape, $1)
    end = Add(before, new)
    [count] places = Range(before, end, $1)
    real = Cast <to = 1> (places)
    column = Unsqueeze(real, $[1])
    wave = Sin(column)
    words = Gather($(30, 4), input_ids)
    h = Add(words, wave)
    value = MatMul(h, $(4, 4))
    [keys] present_key = Concat <axis = 1> (past_key, h)
    [values] present_value = Concat <axis = 1> (past_value, value)
    turned = Transpose <perm = [0, 2, 1]> (present_key)
    scores = MatMul(h, turned)
    extent = Shape(scores)
    every = Expand($True, extent)
    [causal] allowed = Trilu <upper = 0> (every, before)
    masked = Where(allowed, scores, $-1e9)
    [softmax] weights = Softmax(masked)
    y = MatMul(weights, present_value)
}"""
NAMELESS = (
    DECODER.replace("past_key", "a")
    .replace("past_value", "b")
    .replace("present_key", "d")
    .replace("present_value", "c")
)
# The caller appends the new steps to the cache.
NEW_STEPS_ONLY = (
    DECODER.replace("total, 4] present_key", "new, 4] key_out")
    .replace("total, 4] present_value", "new, 4] value_out")
    .replace("new, 4] y", "new, 5] y")
    .replace("y = MatMul(weights, present_value)", "mixed = MatMul(weights, present_value) y = MatMul(mixed, $(4, 5))")
    .replace("[keys]", "key_out = Identity(h) value_out = Identity(value) [keys]")
)
# The cache has its full length from the start, and each call writes into it.
STATIC_CACHE = """g (int64[1, new] input_ids, int64[new] cache_position, float[4096, 4] key_cache)
    => (float[1, new, 4] y, float[4096, 4] new_key_cache) {
    words = Gather($(30, 4), input_ids)
    h = Squeeze(words, $[0])
    rows = Unsqueeze(cache_position, $[1])
    [write] new_key_cache = ScatterND(key_cache, rows, h)
    turned = Transpose(new_key_cache)
    scores = MatMul(words, turned)
    slots = Range($0, $4096, $1)
    allowed = LessOrEqual(slots, rows)
    masked = Where(allowed, scores, $-1e9)
    weights = Softmax(masked)
    y = MatMul(weights, new_key_cache)
}"""
RECURRENT = """g (float[time, batch, 2] x, float[1, batch, 3] h0)
    => (float[time, 1, batch, 3] y, float[1, batch, 3] hn) {
    [rnn] y, hn = RNN <hidden_size = 3> (x, $(1, 3, 2), $(1, 3, 3), "", "", h0)
}"""
STREAM = """g (float[1, 1, samples] audio, float[1, 1, 2] state_in)
    => (float[1, 1, samples] y, float[1, 1, 2] state_out) {
    [join] joined = Concat <axis = 2> (state_in, audio)
    state_out = Slice(joined, $[-2], $[9223372036854775807], $[2])
    y = Conv(joined, $(1, 1, 3))
}"""
FROM_ZERO = DECODER.replace("Range(before, end, $1)", "Range($0, new, $1)")
FAULTS = {
    "positions that start again": (FROM_ZERO, "count"),
    "the same with no telling names": (NAMELESS.replace("Range(before, end, $1)", "Range($0, new, $1)"), "count"),
    "a causal mask that ignores the cache": (DECODER.replace("(every, before)", "(every)"), "causal"),
    "no causal mask": (DECODER.replace("Softmax(masked)", "Softmax(scores)"), "softmax"),
    "new values in front of the old": (DECODER.replace("(past_value, value)", "(value, past_value)"), "values"),
    "a cache that is not read": (
        DECODER.replace("[values]", "none = Mul(past_value, $0.0) [values]").replace("(past_value, v", "(none, v"),
        "values",
    ),
    "a whole cache that holds the new steps alone": (NEW_STEPS_ONLY.replace("_out", "_present"), "count"),
    "a static cache that is wiped": (
        STATIC_CACHE.replace("[write]", "none = Mul(key_cache, $0.0) [write]").replace("(key_cache, r", "(none, r"),
        "write",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_decoder_that_drifts_is_a_failure_at_its_first_wrong_node(tmp_path, name):
    text, node = FAULTS[name]
    failure = try_model(tmp_path, text, **QUICK, reduce_time=0).failure
    assert (failure.kind, failure.node) == ("step_mismatch", node)


@pytest.mark.parametrize("text", [DECODER, NAMELESS, NEW_STEPS_ONLY, STATIC_CACHE, RECURRENT, STREAM], ids=range(6))
def test_a_healthy_twin_is_checked_and_quiet(tmp_path, text):
    tried = try_model(tmp_path, text, **QUICK)
    tried.assert_quiet()
    assert not tried.report.skipped_checks


def tokens_so_far(finding):
    (past,) = {shape[-2] for name, shape in finding.shapes.items() if name.startswith("past")}
    return past + finding.shapes["input_ids"][1]


def test_the_case_is_small_and_its_script_shows_the_fault(tmp_path):
    tried = try_model(tmp_path, FROM_ZERO, **QUICK)
    assert tokens_so_far(tried.failure) == 2
    assert "softmax" not in [node.name for node in tried.reduced().graph.node]
    assert_reproduces(tried.case(), "step_mismatch")


def test_a_cache_that_forgets_has_a_short_input_that_passes(tmp_path):
    text = """g (int64[1, new] input_ids, float[1, past, 4] past_key)
        => (float[1, new, 4] y, float[1, ?, 4] present_key) {
        h = Gather($(30, 4), input_ids)
        recent = Slice(past_key, $[-5], $[99999], $[1])
        present_key = Concat <axis = 1> (recent, h)
        before = ReduceSum(recent, $[1])
        since = CumSum(h, $1)
        y = Add(before, since)
    }"""
    tried = try_model(tmp_path, text, **QUICK)
    assert tokens_so_far(tried.failure) <= 11
    run_both_inputs(tried.case(), "step_mismatch")


@pytest.mark.parametrize(
    ("text", "node"),
    [
        (RECURRENT.replace(', "", "", h0', ""), "rnn"),
        (STREAM.replace("(state_in, audio)", "($(1, 1, 2), audio)"), "join"),
    ],
    ids=["recurrent", "convolution"],
)
def test_another_state_that_is_lost_is_a_warning(tmp_path, text, node):
    tried = try_model(tmp_path, text, **QUICK | {"min_dim": 1})
    tried.assert_passed()
    assert tried.warning("step_mismatch").node == node


def test_steps_that_are_alike_do_not_clear_a_model(tmp_path):
    # The positions ignore the past, and turn only the keys. That cannot show where every value is the same.
    text = DECODER.replace("Range(before, end, $1)", "Range($0, new, $1)").replace("MatMul(h, $(4", "MatMul(words, $(4")
    tried = try_model(tmp_path, text, **QUICK | {"min_dim": 1, "max_cases": 60, "reduce_time": 0})
    assert tried.failure.diagnosis.headline == "feeding the input in pieces changes the result"


SHORT_STATE = """g (float[1, 2, time] chunk, float[1, 2, 4] cache) => (float[1, 2, time] y, float[1, 2, ?] new_cache) {
    joined = Concat <axis = 2> (cache, chunk)  y = Conv(joined, $(2, 2, 5))
    new_cache = Slice(chunk, $[-4], $[9223372036854775807], $[2])
}"""


def test_a_state_that_cannot_be_passed_back_is_reported_as_not_checked(tmp_path):
    report = try_model(tmp_path, SHORT_STATE, dims={"time": "1..3"}, max_cases=20).report
    assert "no way was found to cut" in report.skipped_checks["step_mismatch"]


def test_quantisation_is_the_reason_where_it_alone_makes_pieces_differ(tmp_path):
    text = SHORT_STATE.replace("Slice(chunk", "Slice(joined").replace(
        "y = Conv(joined,",
        "bytes, scale, zero = DynamicQuantizeLinear(joined) real = DequantizeLinear(bytes, scale, zero) y = Conv(real,",
    )
    assert "quantisation" in try_model(tmp_path, text, **QUICK).warning("step_mismatch").diagnosis.caveat


def test_an_encoders_result_is_no_cache(tmp_path):
    text = DECODER.replace("input_ids, float", "input_ids, float[batch, source, 4] encoder_hidden_states, float", 1)
    text = text.replace(
        "y = MatMul(weights, present_value)",
        "own = MatMul(weights, present_value) seen = ReduceMean(encoder_hidden_states, $[1]) y = Add(own, seen)",
    )
    healthy = try_model(tmp_path, text, **QUICK)
    assert (healthy.report.status, healthy.report.skipped_checks) == ("passed", {})
    restarting = text.replace("Range(before, end, $1)", "Range($0, new, $1)")
    assert try_model(tmp_path, restarting, **QUICK | {"reduce_time": 0}).failure.kind == "step_mismatch"


def test_positions_that_skip_a_padding_id_are_a_warning(tmp_path):
    text = DECODER.replace(
        "[count] places = Range(before, end, $1)",
        "is_padding = Equal(input_ids, $1)  is_word = Not(is_padding)  ones = Cast <to = 7> (is_word)\n"
        "counted = CumSum(ones, $1)  places = Add(counted, before)",
    ).replace("Unsqueeze(real, $[1])", "Unsqueeze(real, $[2])")
    tried = try_model(tmp_path, text, **QUICK | {"min_dim": 1, "max_cases": 200, "reduce_time": 0})
    assert tried.report.status == "passed"
    assert "special id" in tried.warning("step_mismatch").diagnosis.caveat


FIXED_CACHE = """g (float[1, new, 48] x, int64[1, total] attention_mask, float[1, 1, 8, 16] past_key,
    float[1, 1, 8, 16] past_value) => (float[1, new, 16] y, float[1, 1, 8, 16] present_key,
    float[1, 1, 8, 16] present_value) {
    count = ReduceSum(attention_mask, $[1])
    last = Sub(count, $1)
    lasts = Cast <to = 6> (last)
    shape = Shape(attention_mask)
    length = Gather(shape, $1)
    used = Cast <to = 6> (length)
    keys = %s(past_key)
    y, present_key, present_value = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1 %s> (
        x, "", "", keys, past_value, lasts, used)
}"""


@pytest.mark.parametrize(
    ("change", "attributes", "failures"),
    [
        ("Identity", "", []),
        ("Neg", "", ["step_mismatch"]),
        ("Identity", ", local_window_size = 8, sliding_window_cache = 1", []),
    ],
    ids=["preallocated", "preallocated and misread", "sliding"],
)
def test_a_cache_of_fixed_size_gets_decoding_steps(tmp_path, change, attributes, failures):
    model = build(HEADER + FIXED_CACHE % (change, attributes))
    report = try_model(tmp_path, model, min_dim=1, max_cases=30, reduce_time=0).report
    if not report.cases:
        pytest.skip("this release of ONNX Runtime has no such kernel for the CPU")
    assert [failure.kind for failure in report.failures] == failures
    assert report.checks["step_mismatch"].status == ("failed" if failures else "tested")


def test_a_cache_with_room_to_spare_may_come_back_longer_than_it_is_declared(tmp_path):
    text = (FIXED_CACHE % ("Identity", "")).replace('"", keys', '"", past_key')
    text = text.replace("8, 16] past", "past, 16] past").replace("8, 16] present", "total, 16] present")
    dims = {"past": "8", "total": "1..8"}
    report = try_model(tmp_path, build(HEADER + text), dims=dims, min_dim=1, max_cases=30, reduce_time=0).report
    if not report.cases:
        pytest.skip("this release of ONNX Runtime has no such kernel for the CPU")
    assert (report.status, report.checks["output_shape"].status) == ("passed", "tested")


SHORT_MEMORY = """g (float[1, 1, samples] audio, float[1, 1, 4] state_in)
=> (float[1, 1, samples] y, float[1, 1, 4] state_out) {
    joined = Concat <axis = 2> (state_in, audio)  y = Conv(joined, $(1, 1, 5))
    padded = Pad(audio, $[0, 0, 4, 0, 0, 0])  state_out = Slice(padded, $[-4], $[9223372036854775807], $[2])
}"""


def test_a_stream_that_only_short_pieces_spoil_says_so_and_is_clear_inside_a_stated_range(tmp_path):
    warning = try_model(tmp_path, SHORT_MEMORY, min_dim=1, reduce_time=0).warning("step_mismatch")
    assert "changes the result if one is short" in warning.diagnosis.headline
    stated = try_model(tmp_path, SHORT_MEMORY, dims={"samples": "4.."}, reduce_time=0)
    stated.assert_quiet(strictly=True)
    assert stated.report.checks["step_mismatch"].status == "tested"


def test_a_stream_is_still_cut_where_its_range_has_no_room_for_two_pieces(tmp_path):
    halved = SHORT_MEMORY.replace("padded = Pad(audio,", "quiet = Mul(audio, audio)  padded = Pad(quiet,")
    assert try_model(tmp_path, halved, dims={"samples": "160..300"}, reduce_time=0).warning("step_mismatch")
