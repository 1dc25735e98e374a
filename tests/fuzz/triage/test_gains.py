"""Advice is given only where following it would let the input run, and a cause names the node that matters."""

import onnx
import pytest

from support.trying import try_model

CROPPED = """g (float[1, n] x) => (y) {
    [crop] first = Slice($(1, 12), $[0], $[8], $[1])
    rest = Sub(x, first)
    %s
}"""
SECOND_CROP = "second = Slice($(1, 16), $[0], $[8], $[1])  y = Add(rest, second)"
SHORT = """g (float[1, n] x) => (y) {
    [top] best, places = TopK(x, $[4])
    %s
}"""


def failure_of(folder, text, **settings):
    return try_model(
        folder, text, **{"min_dim": 2, "checks": {"error"}, "max_cases": 30, "reduce_time": 0} | settings
    ).failure


def test_no_advice_where_later_weights_hold_the_same_limit(tmp_path):
    diagnosis = failure_of(tmp_path, SHORT % "[head] y = Gemm(best, $(4, 2))").diagnosis
    assert diagnosis.fix is None
    assert diagnosis.cause.endswith("since the weights of Gemm 'head' fix the size too")


def test_advice_stays_where_nothing_else_holds_the_limit(tmp_path):
    assert "take the smaller of k" in failure_of(tmp_path, SHORT % "y = Relu(best)").diagnosis.fix


@pytest.mark.parametrize(
    ("ending", "blamed", "has_advice"),
    [
        ("y = Relu(rest)", "crop", True),
        (SECOND_CROP, "crop", True),
        ("y = Gemm(rest, $(8, 2))", "crop", False),
        ("y = Mul(rest, $(1, 8))", None, False),  # freeing the crop only moves the error
    ],
)
def test_advice_is_followed_through_repeated_layers_and_no_further(tmp_path, ending, blamed, has_advice):
    failure = failure_of(tmp_path, CROPPED % ending)
    assert failure.origin == blamed
    assert (failure.diagnosis.fix is not None) == has_advice


def test_a_reshape_is_not_blamed_for_a_tensor_that_was_emptied_before_it(tmp_path):
    text = """g (float[1, n, 8] x) => (y) {
        [cut] later = Slice(x, $[3], $[9223372036854775807], $[1])
        y = Reshape(later, $[0, 0, -1, 4])
    }"""
    failure = failure_of(tmp_path, text)
    assert (failure.origin, failure.diagnosis.fix) == ("cut", None)


def test_a_square_mask_that_is_too_small(tmp_path):
    text = """g (float[n, n] x) => (y) {
        n = Shape <end = 1> (x)
        [rows] rows = Slice($(6, 6), $[0], n, $[0])
        mask = Slice(rows, $[0], n, $[1])
        y = Add(x, mask)
    }"""
    assert "'rows' needs a table of 7 entries, but its table has 6" in failure_of(tmp_path, text).diagnosis.cause


def test_the_weights_of_an_einsum(tmp_path):
    text = 'g (float[1, n] x) => (y) { y = Einsum <equation = "bm,om->bo"> (x, $(3, 5)) }'
    assert "combines a constant of shape [3, 5]" in failure_of(tmp_path, text).diagnosis.cause


def test_an_uneven_split_inside_a_function(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20, "local": 1]>
    g (float[1, n, 2] x) => (float[1, ?, 4, 2] y) { y = local.Blocks(x) }
    <domain: "local", opset_import: ["": 20]>
    Blocks (p) => (q) {
        target = Constant <value_ints = [0, -1, 4, 2]> ()
        [split] q = Reshape(p, target)
    }""")
    failure = failure_of(tmp_path, model)
    assert failure.node == "split"
    assert failure.diagnosis.cause == (
        "Reshape 'split' of function 'Blocks' splits axis 1 of [1, 2, 2] by 4, but 2 is not a multiple of 4"
    )


@pytest.mark.parametrize(("ending", "has_advice"), [("Relu(rows)", True), ("MatMul(rows, $(8, 2))", False)])
def test_keeping_the_batch_is_advised_only_if_the_graph_takes_the_wider_rows(tmp_path, ending, has_advice):
    text = f"g (float[batch, n, 2] x) => (float[batch, ?] y) {{ [flat] rows = Reshape(x, $[-1, 8])  y = {ending} }}"
    failure = failure_of(tmp_path, text, dims={"n": "2,4,8", "batch": "2,4"}, checks={"output_shape"})
    assert "merges or splits the samples" in failure.diagnosis.cause
    assert (failure.diagnosis.fix is not None) == has_advice
