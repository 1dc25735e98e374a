"""The node that holds a traced size is named, and is kept in the reduced model."""

import pytest

from support.saved_cases import node_names, run_both_inputs
from support.trying import try_model

CAUSES = {
    "Expand 'cause' has a constant size": """g (float[batch, length, 4] x) => (float[batch, ?, 4] y) {
        [cause] token = Expand($(1, 1, 4), $[3, 1, 4])
        active = Tanh(token)
        y = Concat <axis = 1> (active, x)
    }""",
    "Loop 'cause' has the constant trip count 12": """g (float[length] x) => (float[12] y) {
        [cause] y = Loop($12, $True) <body = body (int64 i, bool going) => (bool more, float step) {
            more = Identity(going)
            step = Gather(x, i)
        }>
    }""",
    "Split 'cause' cuts axis 0 of [1, 4] into the constant parts [1, 1]": """g (float[batch, 4] x) => (float[?, 4] y) {
        [cause] first, second = Split(x, $[1, 1])
        y = Concat <axis = 0> (first, second)
    }""",
    "MatMul 'cause' has weights for 6 features": """g (float[1, length] x) => (float[1, 2] y) {
        rest = Slice(x, $[1], $[100000], $[1])
        [cause] y = MatMul(rest, $(6, 2))
    }""",
    "Resize 'cause' gives [1, 1, 48, 60]": """g (float[1, 1, height, width] x) => (float[1, 1, height, width] y) {
        [cause] resized = Resize(x, "", "", $[1, 1, 48, 60])
        shape = Shape(x)
        y = Tanh(resized)
    }""",
    "Reshape 'cause' folds": """g (float[batch, 2, 5] x) => (float[1, 1, 5] y) {
        [cause] folded = Reshape(x, $[1, -1, 5])
        y = Conv(folded, $(1, 6, 1))
    }""",
    "Reshape 'cause' reads": """g (float[batch, length, 4] x) => (float[batch, length, 4] y) {
        time_first = Transpose <perm = [1, 0, 2]> (x)
        shape = Shape(x)
        [cause] back = Reshape(time_first, shape)
        y = Tanh(back)
    }""",
}
CACHED = """g (float[1, new, 4] x, float[1, past, 4] past_key) => (float[1, new, 4] y) {
    start = Shape <start = 1, end = 2> (past_key)
    count = Shape <start = 1, end = 2> (x)
    end = Add(start, count)
    first = Squeeze(start)
    last = Squeeze(end)
    positions = Range(first, last, $1)
    wide = Unsqueeze(positions, $[0])
    table = Gather($(80, 4), wide)
    y = Add(x, table)
}"""


@pytest.mark.parametrize("words", CAUSES)
def test_the_cause_is_named_and_kept(tmp_path, words):
    tried = try_model(tmp_path, CAUSES[words], min_dim=1, max_cases=400)
    # A constant trip count also makes the model leave out the end of a longer input.
    [failure] = [failure for failure in tried.report.failures if failure.kind != "ignored_input"]
    assert failure.diagnosis.cause.removeprefix("in the example above, ").startswith(words)
    assert "cause" in node_names(tried.reduced(failure))
    run_both_inputs(tried.case(failure), failure.kind)


def test_a_limit_on_cached_plus_new_tokens_is_said_as_their_sum(tmp_path):
    tried = try_model(tmp_path, CACHED, max_cases=600, dims={"new": "1.."})
    said = tried.failure.diagnosis
    assert (said.headline, said.accept) == ("the model fails when past + new is over 80", "--where 'past + new <= 80'")
    assert (tried.report.dims["new"].passed, tried.report.dims["past"].passed) == (((1, 80),), ((0, 79),))


def test_an_error_met_in_the_probe_is_reported_by_the_shortest_search(tmp_path):
    text = "g (float[1, 1, height, width] x) => (float[?, 576] y) { [dense] y = Reshape(x, $[-1, 576]) }"
    assert try_model(tmp_path, text, min_dim=1, max_cases=1).failure.node == "dense"


def test_the_size_that_a_detectors_grid_was_made_for_is_tried(tmp_path):
    text = """g (float[1, 1, height, width] x) => (float[1, 1, 21, 21] y) {
        cells = Conv <strides = [8, 8]> (x, $(1, 1, 8, 8))
        y = Add(cells, $(1, 1, 21, 21))
    }"""
    assert (168, 175) in try_model(tmp_path, text, min_dim=1, max_cases=600).report.dims["height"].passed


def test_a_window_size_is_not_called_baked(tmp_path):
    text = """g (float[1, length] x) => (float[1, ?] y) {
        length = Shape <start = 1> (x)
        count = Div(length, $7)
        target = Concat <axis = 0> ($[1], count, $[7])
        windows = Reshape(x, target)
        y = ReduceMax <keepdims = 0> (windows, $[2])
    }"""
    tried = try_model(tmp_path, text, min_dim=1, max_cases=400)
    assert (tried.failure.diagnosis.headline, tried.failure.diagnosis.fix) == (
        "the model fails when length is not a multiple of 7",
        None,
    )
    assert all(size % 7 for low, high in tried.report.dims["length"].failed for size in (low, high))
    assert tried.report.dims["length"].passed[-1][1] > 1000


def test_a_fault_in_a_branch_that_no_kept_output_needs_is_still_lifted_out(tmp_path):
    text = """g (float[length] x, bool flag) => (float[?] y, float[?] z) {
        y, z = If(flag) <
            then_branch = yes () => (float[?] a, float[?] b) { [third] a = Gather(x, $[2]) b = Neg(x) },
            else_branch = no () => (float[?] c, float[?] d) { c = Abs(x) d = Abs(x) }
        >
    }"""
    assert node_names(try_model(tmp_path, text, min_dim=1).reduced()) == ["third"]
