"""Each check finds a planted fault at its node, and stays quiet on a healthy twin."""

import numpy as np
import pytest

from support.building import build
from support.saved_cases import run_both_inputs
from support.trying import try_model

SQUEEZE = """g (float[batch, 4] x) => (float[batch] y) {
    column = MatMul(x, $(4, 1))
    [squeeze] flat = Squeeze(column%s)
    y = Sigmoid(flat)
}"""
FIRST_ROW = """g (float[batch, 4] x) => (float[batch, 4] y) {
    h = Tanh(x)
    [keep] some = Slice(h, $[0], $[%d], $[0])
    y = Neg(some)
}"""
UNIT_LENGTH = """g (float[batch, 4] x) => (float[batch, 4] y) {
    norm = ReduceL2(x, $[1])
    guarded = Add(norm, $%r)
    [divide] unit = Div(x, guarded)
    y = MatMul(unit, $(4, 4))
}"""
SAMPLE_VARIANCE = """g (float[1, length] x) => (float[1, 1] y) {
    squares = ReduceSumSquare(x, $[1])
    size = Size(x)
    count = Cast <to = 1> (size)
    freedom = Sub(count, $%r)
    [divide] y = Div(squares, freedom)
}"""
SOFTMAX = """g (float[batch, 4] x) => (float[batch, 3] y) {
    logits = MatMul(x, $(4, 3))
    [softmax] shares = Softmax <axis = %d> (logits)
    y = MatMul(shares, $(3, 3))
}"""
STALE_LENGTH = """g (float[1, length, 4] x) => (float[1, 4] y) <float[1, %s, 4] h> {
    [squash] h = Tanh(x)
    [measure] shape = Shape(h)
    [pick] length = Gather(shape, $1)
    [cast] count = Cast <to = 1> (length)
    total = ReduceSum <keepdims = 0> (h, $[1])
    [divide] y = Div(total, count)
}"""
THRESHOLD = """g (float[1, 6] x) => (int64[?, 2] found) {
    confident = Greater(x, $%r)
    [select] places = NonZero(confident)
    found = Transpose(places)
}"""


def test_an_output_that_loses_an_axis_at_batch_one_is_a_failure(tmp_path):
    tried = try_model(tmp_path, SQUEEZE % "")
    failure = tried.failure
    assert (failure.kind, failure.node, failure.shapes) == ("output_shape", "squeeze", {"x": (1, 4)})
    assert failure.message == "output 'y' is declared [batch] and comes back as []"
    assert failure.diagnosis.fix == "make Squeeze 'squeeze' drop only the axes [1]"
    run_both_inputs(tried.case(), "output_shape")


def test_an_output_that_stops_following_its_dim_is_a_failure(tmp_path):
    tried = try_model(tmp_path, FIRST_ROW % 5)
    assert (tried.failure.kind, tried.failure.node, tried.failure.shapes) == ("output_shape", "keep", {"x": (6, 4)})
    run_both_inputs(tried.case(), "output_shape")


def test_a_stale_number_in_an_output_is_a_warning(tmp_path):
    tried = try_model(tmp_path, "g (float[batch, 4] x) => (float[1, 4] y) { y = Tanh(x) }")
    tried.assert_passed()
    assert tried.warning("output_shape").diagnosis.fix == "the declared type of 'y' becomes float32[batch, 4]"


def test_a_formula_in_an_outputs_name_is_held_to(tmp_path):
    tried = try_model(tmp_path, 'g (float[n] x) => (float["2*n"] y) { [join] y = Concat <axis = 0> (x, $[1.0, 2.0]) }')
    assert (tried.failure.kind, tried.failure.node) == ("output_shape", "join")
    assert tried.report.dims["n"].passed == ((2, 2),)


def test_nan_on_a_blank_input_is_a_failure(tmp_path):
    tried = try_model(tmp_path, UNIT_LENGTH % 0.0)
    assert (tried.failure.kind, tried.failure.node) == ("nonfinite", "divide")
    assert tried.failure.diagnosis.headline.startswith("output 'y' holds NaN or infinity when 'x' is blank")
    assert tried.report.dims["batch"].failed == ()
    run_both_inputs(tried.case(), "nonfinite")


def test_infinity_that_follows_the_shape_is_a_failure(tmp_path):
    failure = try_model(tmp_path, SAMPLE_VARIANCE % 1.0).failure
    assert (failure.kind, failure.node, failure.shapes) == ("nonfinite", "divide", {"x": (1, 1)})


def test_softmax_along_the_batch_is_mixing(tmp_path):
    tried = try_model(tmp_path, SOFTMAX % 0)
    assert (tried.failure.kind, tried.failure.node, tried.failure.shapes) == ("batch_mixing", "softmax", {"x": (2, 4)})
    assert [low for low, _ in tried.report.dims["batch"].failed] == [2]
    run_both_inputs(tried.case(), "batch_mixing")


def test_a_result_that_follows_its_place_in_the_batch_is_mixing(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        shape = Shape(x)
        count = Gather(shape, $0)
        rows = Range($0, count, $1)
        real = Cast <to = 1> (rows)
        column = Unsqueeze(real, $[1])
        [add_position] y = Add(x, column)
    }"""
    failure = try_model(tmp_path, text).failure
    assert (failure.kind, failure.node) == ("batch_mixing", "add_position")
    assert "works along" not in (failure.diagnosis.cause or "")  # an Add works along no axis


def test_a_batch_folded_into_time_is_traced_to_its_reshape(tmp_path):
    text = """g (float[batch, 3, 2] x) => (float[batch, 3, 2] y) {
        [fold] steps = Reshape(x, $[-1, 1, 2])
        [rnn] states = RNN <hidden_size = 2> (steps, $(1, 2, 2), $(1, 2, 2))
        y = Reshape(states, $[-1, 3, 2])
    }"""
    failure = try_model(tmp_path, text).failure
    assert (failure.kind, failure.node, failure.origin) == ("batch_mixing", "rnn", "fold")


def test_mixing_is_found_in_float16_too(tmp_path):
    model = build((SOFTMAX % 0).replace("float[", "float16["), floats=np.float16)
    assert try_model(tmp_path, model).failure.kind == "batch_mixing"


def test_mixing_by_dynamic_quantisation_is_a_warning(tmp_path):
    text = """g (float[batch, 8] x) => (float[batch, 8] y) {
        [quantise] bytes, scale, zero = DynamicQuantizeLinear(x)
        product = MatMulInteger(bytes, weights, zero)
        real = Cast <to = 1> (product)
        y = Mul(real, scale)
    }"""
    tried = try_model(tmp_path, build(text, weights=np.arange(64, dtype=np.uint8).reshape(8, 8)))
    tried.assert_passed()
    assert tried.warning("batch_mixing").node == "quantise"
    assert "quantised" in tried.report.skipped_checks["optimizer_mismatch"]


def test_a_stale_shape_that_the_optimiser_folds_is_a_failure(tmp_path):
    tried = try_model(tmp_path, STALE_LENGTH % "8", min_dim=1)
    failure = tried.failure
    assert (failure.kind, failure.origin) == ("optimizer_mismatch", "squash")
    assert "value_info" in " ".join([failure.diagnosis.fix, *failure.diagnosis.then])
    assert tried.report.dims["length"].passed == ((8, 8),)
    assert [value.name for value in tried.reduced().graph.value_info] == ["h"]
    run_both_inputs(tried.case(), "optimizer_mismatch")


def test_an_error_that_the_optimiser_turns_into_a_short_result_is_a_failure(tmp_path):
    """Range and Gather are fused into a Slice, which clamps where the Gather would raise."""
    text = """g (float[length] x) => (float[?] y) {
        size = Size(x)
        positions = Range($0, size, $1)
        [lookup] y = Gather($(40,), positions)
    }"""
    tried = try_model(tmp_path, text)
    assert (tried.failure.node, tried.failure.shapes) == ("lookup", {"x": (41,)})
    assert "table of 40 rows" in tried.failure.diagnosis.cause
    run_both_inputs(tried.case(), tried.failure.kind)


def test_an_empty_output_is_a_warning_that_shows_what_a_consumer_meets(tmp_path):
    tried = try_model(tmp_path, THRESHOLD % 0.5)
    tried.assert_passed()
    warning = tried.warning("empty_output")
    assert warning.node == "select"
    assert warning.diagnosis.headline.startswith("output 'found' is empty when nothing is detected")
    assert warning.diagnosis.caveat.startswith("that is valid")
    run_both_inputs(tried.case(warning), "empty_output")


TWINS = {
    "a squeeze that names its axis": build(SQUEEZE % ", $[1]"),
    "a slice to the end": build(FIRST_ROW % (2**63 - 1)),
    "a guarded division": build(UNIT_LENGTH % 1e-6),
    "a population variance": build(SAMPLE_VARIANCE % 0.0),
    "a true stored shape": build(STALE_LENGTH % "length"),
    "a threshold that everything passes": build(THRESHOLD % -1e30),
    "a time-major input": build("g (float[time, batch, 2] x) => (float[time, batch, 2] y) { y = CumSum(x, $0) }"),
    "float16 rounding": build(
        """g (float16[batch, 64] x) => (float16[batch, 64] y) {
            a = MatMul(x, $(64, 64))
            b = Add(a, $(64,))
            c = Tanh(b)
            d = MatMul(c, $(64, 64))
            y = Softmax(d)
        }""",
        floats=np.float16,
    ),
    # Folding the Mul into the Conv changes last digits, which the Sin of a huge number blows up.
    "a badly conditioned model": build(
        """g (float[batch, 3, 4, 4] x) => (float[batch, 3, 2, 2] y) {
            features = Conv(x, $(3, 3, 3, 3))
            huge = Mul(features, $1234567.0)
            y = Sin(huge)
        }"""
    ),
    "dropout that is off": build("g (float[batch, 8] x) => (float[batch, 8] y) { y = Dropout(x, $0.5, $False) }"),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_healthy_twin_stays_quiet(tmp_path, name):
    try_model(tmp_path, TWINS[name], min_dim=1).assert_quiet()


def test_random_outputs_are_not_compared_and_the_report_says_so(tmp_path):
    tried = try_model(
        tmp_path, "g (float[batch, 4] x) => (float[batch, 4] y) { r = RandomNormalLike(x) y = Add(x, r) }"
    )
    tried.assert_passed()
    assert tried.report.skipped_checks == dict.fromkeys(
        ("batch_mixing", "optimizer_mismatch"), "every output depends on a random operator"
    )


def test_a_random_output_does_not_excuse_another(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch, 4] noise, float[batch, 4] y) {
        noise = RandomNormalLike(x)
        [softmax] y = Softmax <axis = 0> (x)
    }"""
    assert try_model(tmp_path, text).failure.node == "softmax"


def test_checks_with_nothing_to_go_by_are_skipped_with_a_reason(tmp_path):
    tried = try_model(tmp_path, "g (float[time, 4] x) => (float[] y) { y = Softmax <axis = 0> (x) }", max_cases=40)
    tried.assert_quiet()
    assert tried.report.skipped_checks == {"output_shape": "no output declares a shape"}
    mixing = tried.report.checks["batch_mixing"]
    assert mixing.status == "not_applicable"
    assert "--batch-dim" in mixing.reason


def test_a_check_can_be_turned_off(tmp_path):
    try_model(tmp_path, SOFTMAX % 0, max_cases=40, checks=frozenset({"error", "nonfinite"})).assert_quiet()


def test_mixing_within_the_stated_tolerance_is_only_a_warning(tmp_path):
    tried = try_model(tmp_path, SOFTMAX % 0, max_cases=40, atol=100.0)
    tried.assert_passed()
    assert tried.warning("batch_mixing").node == "softmax"


def test_a_mean_over_the_batch_is_only_a_warning(tmp_path):
    text = "g (float[batch, 2] x) => (float[2] y) { [mean] y = ReduceMean <keepdims = 0> (x, $[0]) }"
    tried = try_model(tmp_path, text, min_dim=1, max_cases=20)
    tried.assert_passed()
    assert tried.warning("batch_mixing").node == "mean"


def test_a_nan_that_an_infinity_leads_to_is_blamed_where_the_infinity_is_made(tmp_path):
    text = """g (float[1, 4] x) => (float[1, 4] y) {
        energy = Abs(x)
        [log] level = Log(energy)
        y = Sub(level, level)
    }"""
    assert try_model(tmp_path, text, max_cases=30).failure.node == "log"


def test_a_reduced_case_of_mixing_keeps_its_rows(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        [first] kept = Slice(x, $[0], $[1], $[0])
        all = Shape <end = 1> (x)
        some = Shape <end = 1> (kept)
        missing = Sub(all, some)
        pads = Concat <axis = 0> ($[0], $[0], missing, $[0])
        y = Pad(kept, pads)
    }"""
    tried = try_model(tmp_path, text, min_dim=1, max_cases=30)
    assert tried.failure.node == "first"
    assert "Sub" in [node.op_type for node in tried.reduced().graph.node]
    run_both_inputs(tried.case(), "batch_mixing")


@pytest.mark.parametrize("training", [True, False])
def test_a_dropout_counts_as_random_only_in_training_mode(tmp_path, training):
    text = f"g (float[batch, 8] x) => (float[batch, 8] y) {{ y = Dropout(x, $0.5, ${training}) }}"
    assert ("batch_mixing" in try_model(tmp_path, text, max_cases=5).report.skipped_checks) == training


def test_silence_that_is_divided_by_its_own_peak_is_a_failure(tmp_path):
    text = """g (float[1, samples] audio) => (float[1, samples] y) {
        size = Abs(audio)
        peak = ReduceMax(size)
        [normalise] y = Div(audio, peak)
    }"""
    failure = try_model(tmp_path, text, min_dim=1, max_cases=60).failure
    assert failure.node == "normalise"
    assert "when 'audio' is blank" in failure.diagnosis.headline
