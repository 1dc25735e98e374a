"""What a dim or an input is called may turn a warning into a failure, but it switches no check off."""

import pytest

from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 25, "reduce_time": 0}
UNMASKED_MEAN = """g (int64[%s] input_ids, int64[%s] MASK) => (float[?, ?, 3] y) {
    words = Gather($(12, 3), input_ids)
    [pool] mean = ReduceMean(words, $[1])
    mixed = Add(words, mean)
    real = Cast <to = 1> (MASK)
    column = Unsqueeze(real, $[2])
    y = Mul(mixed, column)
}"""
UNREAD_MASK = """g (int64[%s] input_ids, int64[%s] attention_mask) => (float[?, 3] y) {
    words = Gather($(12, 3), input_ids)
    [pool] y = ReduceMean <keepdims = 0> (words, $[1])
}"""
SOFTMAX = """g (float[DIM, 4] x) => (float[DIM, 4] y) {
    h = MatMul(x, $(4, 4))
    [softmax] y = Softmax <axis = %d> (h)
}"""


@pytest.mark.parametrize(
    "text",
    [
        UNMASKED_MEAN.replace("MASK", "word_mask") % ("batch, tokens", "batch, tokens"),
        UNMASKED_MEAN.replace("MASK", "attention_mask") % ("s77, s27", "s43, s53"),
        UNREAD_MASK % ("unk__1, unk__2", "unk__3, unk__4"),
        UNREAD_MASK % ("batch, 24", "batch, 24"),
    ],
    ids=["another name for the mask", "the exporter's dims", "a mask that is not read", "a fixed length"],
)
def test_ignored_padding_is_a_failure_under_any_names(tmp_path, text):
    failure = try_model(tmp_path, text, **QUICK).failure
    assert (failure.kind, failure.node) == ("padding_sensitive", "pool")


def test_a_mask_with_no_telling_name_gives_a_warning_until_it_is_stated(tmp_path):
    text = UNMASKED_MEAN.replace("MASK", "second") % ("batch, tokens", "batch, tokens")
    assert try_model(tmp_path, text, **QUICK).warning("padding_sensitive").node == "pool"
    assert try_model(tmp_path, text, masks=("second",), **QUICK).failure.node == "pool"


def test_mixing_along_an_unnamed_axis_is_a_warning_until_the_batch_is_stated(tmp_path):
    text = SOFTMAX.replace("DIM", "s77") % 0
    guessed = try_model(tmp_path, text, **QUICK)
    assert (guessed.report.status, guessed.warning("batch_mixing").node) == ("passed", "softmax")
    assert try_model(tmp_path, text, batch_dim="s77", **QUICK).failure.node == "softmax"


def test_rows_that_are_cut_apart_and_joined_again_are_checked_under_any_name(tmp_path):
    text = """g (float[s77, 4] x) => (float[s77, 4] y) {
        head = Slice(x, $[0], $[2])
        rest = Slice(x, $[2], $[9223372036854775807])
        lost = Mul(rest, $0.0)
        y = Concat <axis = 0> (head, lost)
    }"""
    report = try_model(tmp_path, text, **QUICK).report
    assert [finding.severity for finding in report.findings if finding.kind == "batch_mixing"] == ["warning"]


def test_the_user_can_say_that_there_is_no_batch(tmp_path):
    tried = try_model(tmp_path, SOFTMAX.replace("DIM", "batch") % 0, batch_dim="none", **QUICK)
    tried.assert_quiet()
    assert tried.report.checks["batch_mixing"].status == "not_applicable"


@pytest.mark.parametrize("dim", ["batch", "s77", "unk__3", "x_dynamic_axes_1"])
def test_independent_rows_are_proved_under_any_name(tmp_path, dim):
    report = try_model(tmp_path, SOFTMAX.replace("DIM", dim) % 1, **QUICK).report
    assert report.checks["batch_mixing"].status == "proved"


def test_pooling_over_a_set_is_no_mixing(tmp_path):
    text = """g (float[s77, 4] items) => (float[1, 4] pooled) {
        scores = MatMul(items, $(4, 1))
        weights = Softmax <axis = 0> (scores)
        weighted = Mul(items, weights)
        pooled = ReduceSum(weighted, $[0])
    }"""
    try_model(tmp_path, text, **QUICK).assert_quiet()


@pytest.mark.parametrize(("sign", "failures"), [("Neg", ["step_mismatch"]), ("Identity", [])])
def test_a_head_size_with_the_name_of_a_cache_is_no_cache(tmp_path, sign, failures):
    text = f"""g (int64[1, new] input_ids, float[1, 1, past, kv_cache_dim] past_key)
        => (float[1, 1, new, 4] y, float[1, 1, total, kv_cache_dim] present_key) {{
        words = Gather($(12, 4), input_ids)
        heads = Unsqueeze(words, $[1])
        keys = Concat <axis = 2> (past_key, heads)
        present_key = {sign}(keys)
        before = ReduceSum(past_key, $[2])
        since = CumSum(heads, $2)
        y = Add(before, since)
    }}"""
    report = try_model(tmp_path, text, checks=frozenset({"step_mismatch"}), max_cases=25, reduce_time=0).report
    assert [failure.kind for failure in report.failures] == failures
    assert report.checks["step_mismatch"].status == ("failed" if failures else "tested")


def test_a_decoder_is_tied_and_checked_though_no_two_axes_share_a_name(tmp_path):
    text = """g (int64[a, b] input_ids, int64[c, d] attention_mask, int64[e, f] position_ids, float[g, h, 4] past_key)
        => (float[?, ?, 4] y, float[?, ?, 4] present_key) {
        words = Gather($(12, 4), input_ids)
        places = Gather($(2048, 4), position_ids)
        states = Add(words, places)
        present_key = Concat <axis = 1> (past_key, states)
        turned = Transpose <perm = [0, 2, 1]> (present_key)
        scores = MatMul(states, turned)
        real = Cast <to = 1> (attention_mask)
        row = Unsqueeze(real, $[1])
        masked = Mul(scores, row)
        y = MatMul(masked, present_key)
    }"""
    report = try_model(tmp_path, text, max_cases=25, reduce_time=0).report
    assert {name: dim.tied_to for name, dim in report.dims.items() if name in "dg"} == {"d": "h + b", "g": "a"}
    assert "step_mismatch" in [failure.kind for failure in report.failures]  # it has no causal mask


def test_a_hang_on_short_inputs_is_found_though_the_length_looks_like_a_batch(tmp_path):
    text = """g (float[s77, 2] x) => (float[s77, 2] y) {
        shape = Shape(x)
        length = Gather(shape, $0)
        is_short = Less(length, $6)
        y = Loop("", is_short, x) <body = turn (int64 i, bool going, float[?, 2] a) => (bool more, float[?, 2] b) {
            more = Identity(going)
            b = Neg(a)
        }>
    }"""
    settings = {
        "timeout": 0.3,
        "max_cases": 4,
        "reduce_time": 0,
        "checks": frozenset({"hang"}),
        "dims": {"s77": "1,2,8"},
    }
    assert try_model(tmp_path, text, **settings).failure.kind == "hang"


def test_the_batch_of_an_optional_input_is_tied_under_a_name_of_its_own(tmp_path):
    text = """g (float[s77, 4] x, optional(float[other, 4]) hint) => (float[s77, 4] y) {
        is_given = OptionalHasElement(hint)
        y = If(is_given) <
            then_branch = with () => (both) { given = OptionalGetElement(hint)  both = Add(x, given) },
            else_branch = without () => (alone) { alone = Identity(x) }>
    }"""
    tried = try_model(tmp_path, text, min_dim=1, max_cases=150, reduce_time=0)
    tried.assert_passed()
    assert [dim.tied_to for dim in tried.report.dims.values()] in ([None, "s77"], ["other", None])
