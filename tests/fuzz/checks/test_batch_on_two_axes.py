"""An output that has the batch twice: by accident, or as a table of pairs."""

import pytest

from support.trying import try_model

QUICK = {"max_cases": 30, "reduce_time": 0, "min_dim": 1}
FILTERS = """g (float[batch, 2, 3] template, float[batch, 2, width] search) => (float[batch, batch, places] y) {
    [pairs] response = Conv(search, template)  y = Tanh(response)
}"""
INDICES = """g (float[batch, 5, 4] x, int64[batch] index) => (float[batch, other, 4] y) {
    [pairs] y = Gather <axis = 1> (x, index)
}"""


@pytest.mark.parametrize(
    ("text", "accept"), [(FILTERS, "--dim batch=1 --dim width=3.."), (INDICES, "--dim batch=1")], ids=["conv", "gather"]
)
def test_each_sample_meets_the_filters_or_the_indices_of_all(tmp_path, text, accept):
    report = try_model(tmp_path, text, **QUICK).report
    [found] = [finding for finding in report.failures if finding.kind == "batch_mixing"]
    assert found.node == "pairs"
    assert found.diagnosis.headline == "output 'y' has the batch on two axes, and pairs each sample with every other"
    assert {finding.diagnosis.accept for finding in report.failures} == {accept}


def test_a_column_that_is_broadcast_against_a_vector_is_a_warning(tmp_path):
    text = """g (float[batch, 4] x) => (y) {
        column = MatMul(x, $(4, 1))  vector = ReduceSum <keepdims = 0> (x, $[1])  [pairs] y = Add(column, vector)
    }"""
    tried = try_model(tmp_path, text, **QUICK)
    tried.assert_passed()
    assert tried.warning("batch_mixing").node == "pairs"


@pytest.mark.parametrize(
    "body",
    [
        "turned = Transpose(x)  y = MatMul(x, turned)",
        "apart = Unsqueeze(x, $[1])  gaps = Sub(apart, x)  y = ReduceL2(gaps, $[2])",
    ],
    ids=["product", "distances"],
)
def test_a_table_of_pairs_is_no_finding(tmp_path, body):
    try_model(tmp_path, f"g (float[batch, 4] x) => (y) {{ {body} }}", **QUICK).assert_quiet()
