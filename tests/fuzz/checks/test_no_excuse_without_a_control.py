"""Every output is judged, each faulty node is a finding, and a difference is excused only by a control run."""

import numpy as np
import pytest

from shapefuzz.core.targets import parse_target
from support.building import HEADER, build, save
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 25, "reduce_time": 0}
TEXT = "g (int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask)"
MASKED_WORDS = """
    words = Gather($(12, 3), input_ids)
    real = Cast <to = 1> (attention_mask)
    column = Unsqueeze(real, $[2])
    masked = Mul(words, column)
"""


def compared_with(tmp_path, reference):
    return parse_target(f"onnx:{save(tmp_path / 'reference.onnx', reference)}")


def test_a_masked_logit_hides_no_difference_in_the_others(tmp_path):
    text = "g (float[batch, 3] x) => (float[batch, 3] y) { [sign] s = %s(x)  y = Add(s, $[0.0, -1e9, 0.0]) }"
    failure = try_model(tmp_path, text % "Neg", compare=compared_with(tmp_path, text % "Identity"), **QUICK).failure
    assert (failure.kind, failure.node) == ("target_mismatch", "sign")


def test_a_harmless_first_output_hides_no_failure_in_the_second(tmp_path):
    text = f"""{TEXT} => (float[batch, 3] last, float[batch, 3] pooled) {{ {MASKED_WORDS}
        shares = Softmax(masked)
        last = Gather <axis = 1> (shares, $-1)
        [pool] pooled = ReduceMean <keepdims = 0> (words, $[1])
    }}"""
    failure = try_model(tmp_path, text, **QUICK).failure
    assert (failure.kind, failure.node) == ("padding_sensitive", "pool")


def test_a_known_finding_hides_no_fault_at_another_node(tmp_path):
    text = """g (float[batch, 3] x) => (float[batch, 3] share, float[batch, 3] scores) {
        [meant] share = Softmax <axis = 0> (x)
        [wrong] scores = Softmax <axis = %d> (x)
    }"""
    known = {try_model(tmp_path, text % 1, **QUICK).failure.id: "it is meant"}
    assert try_model(tmp_path, text % 1, known=known, **QUICK).report.status == "passed"
    assert try_model(tmp_path, text % 0, known=known, **QUICK).failure.node == "wrong"


def test_a_choice_is_not_put_down_to_rounding_unless_it_is_a_near_tie(tmp_path):
    text = f"""{TEXT} => (float[batch, 1, 3] best, float[batch, tokens, 3] masked) {{ {MASKED_WORDS}
        [choose] best, places = TopK <axis = 1> (words, $[1])
    }}"""
    failure = try_model(tmp_path, text, **QUICK).failure
    assert (failure.kind, failure.node) == ("padding_sensitive", "choose")


@pytest.mark.parametrize(("axis", "failures"), [(0, ["softmax"]), (1, [])])
def test_a_fused_quantised_layer_excuses_no_mixing_behind_it(tmp_path, axis, failures):
    text = f"""{HEADER} g (float[batch, 3] x) => (float[batch, 3] y) {{
        h = com.microsoft.DynamicQuantizeMatMul(x, weights, $0.02)
        [softmax] y = Softmax <axis = {axis}> (h)
    }}"""
    model = build(text, weights=np.arange(-40, 50, 10, dtype=np.int8).reshape(3, 3))
    assert [failure.node for failure in try_model(tmp_path, model, **QUICK).report.failures] == failures


def test_quantised_weights_do_not_widen_the_tolerance(tmp_path):
    text = f"""{TEXT} => (float[batch, tokens, 3] y) {{
        words = Gather($(12, 3), input_ids)
        projection = DequantizeLinear(weights, $0.02)
        values = MatMul(words, projection)
        [pool] context = ReduceMean(values, $[1])
        faint = Mul(context, $0.02)
        y = Add(words, faint)
    }}"""
    model = build(text, weights=np.arange(-40, 50, 10, dtype=np.int8).reshape(3, 3))
    failure = try_model(tmp_path, model, **QUICK).failure
    assert (failure.kind, failure.node) == ("padding_sensitive", "pool")


def test_a_comparison_tries_padding_in_front(tmp_path):
    text = f"""{TEXT} => (float[batch, tokens, 3] y) {{ {MASKED_WORDS} y = Identity(masked) }}"""
    # It takes the real tokens to be the first so many, as a fused attention may.
    counting = f"""{TEXT} => (float[batch, tokens, 3] y) {{
        words = Gather($(12, 3), input_ids)
        count = ReduceSum(attention_mask, $[1])
        ones = Max(attention_mask, $1)
        places = CumSum(ones, $1)
        is_real = LessOrEqual(places, count)
        real = Cast <to = 1> (is_real)
        column = Unsqueeze(real, $[2])
        y = Mul(words, column)
    }}"""
    tried = try_model(tmp_path, counting, compare=compared_with(tmp_path, text), **QUICK | {"max_cases": 80})
    assert tried.failure.kind == "target_mismatch"


def test_a_limit_on_one_side_is_a_failure_though_a_sliver_shows_it_first(tmp_path):
    text = """g (float[1, 1, height, width] x) => (float[1, 1, ?, ?] y) {
        features = Conv(x, $(1, 1, 1, 1))
        columns = Shape <start = 3> (x)
        positions = Slice($(1500,), $[0], columns)
        [place] y = Add(features, positions)
    }"""
    failure = try_model(tmp_path, text, **QUICK).failure
    assert (failure.node, failure.when) == ("place", "width >= 1501")


def test_a_value_that_the_graph_tests_for_is_an_ordinary_one(tmp_path):
    text = """g (float[batch, 3] x, float temperature) => (float[batch, 3] y) {
        is_greedy = Equal(temperature, $0.0)
        y = If(is_greedy) <
            then_branch = greedy () => (float[?, 3] same) { [baked] same = Reshape(x, $[1, 3]) },
            else_branch = sampled () => (float[?, 3] scaled) { scaled = Div(x, temperature) }>
    }"""
    assert try_model(tmp_path, text, **QUICK).failure.node == "baked"


def test_a_faulty_fusion_is_blamed_on_its_product(tmp_path):
    text = """g (double[3, batch] x) => (double[batch, 1] y) {
        rows = Transpose(x)
        [product] score = MatMul(rows, $[1.0, 2.0, 3.0])
        shifted = Add(score, $(1, 1))
        y = Reshape(shifted, $[-1, 1])
    }"""
    report = try_model(tmp_path, build(text, floats=np.float64), **QUICK).report
    nodes = [finding.node for finding in report.failures if finding.kind == "optimizer_mismatch"]
    if not nodes:
        pytest.skip("this release of ONNX Runtime fuses a transposed product with a vector rightly")
    assert nodes == ["product"]
