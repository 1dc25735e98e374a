"""The shared ways to add nodes to a model, and to write an edited model."""

import math
import os

import numpy as np
import onnx
import onnxruntime
import pytest

from shapefuzz.model.building import NodeBuilder
from shapefuzz.model.saving import save_model
from shapefuzz.model.working import open_model
from support.building import build

TWO_WEIGHTS = """g (float[1, 600] x) => (float[1, 600] y) {
    hidden = MatMul(x, $(600, 4))
    y = MatMul(hidden, $(4, 600)) }"""
WEIGHT_BYTES = 600 * 4 * 4


def test_new_names_avoid_those_of_the_model_and_each_other():
    model = build("g (float[2] x) => (float[2] Neg) { [Neg_1] Neg = Neg(x) }")
    builder = NodeBuilder(model)
    first = builder.add(model.graph.node, "Neg", "Neg")
    second = builder.add(model.graph.node, "Neg", first)
    builder.prefix = "new/"
    total = builder.add(model.graph.node, "Add", second, builder.constant(np.ones(2, np.float32)))
    assert (first, second, total) == ("Neg_2", "Neg_3", "new/Add")
    onnx.checker.check_model(model, full_check=True)


@pytest.mark.parametrize("most_embedded, beside", [(0, 2), (WEIGHT_BYTES, 1), (math.inf, 0)])
def test_weights_are_embedded_up_to_a_limit_and_the_rest_lie_beside_the_model(tmp_path, most_embedded, beside):
    source, copy = tmp_path / "model.onnx", tmp_path / "saved" / "copy.onnx"
    onnx.save(build(TWO_WEIGHTS), source, save_as_external_data=True, location="weights.bin")
    working = open_model(source, tmp_path)
    saved = save_model(working.graph.model, working, copy, most_embedded)

    assert sum(bool(tensor.external_data) for tensor in saved.graph.initializer) == beside
    assert sorted(os.listdir(copy.parent)) == (["copy.onnx", "copy.onnx.data"] if beside else ["copy.onnx"])
    feed = {"x": np.ones((1, 600), np.float32)}
    expected, got = (onnxruntime.InferenceSession(path).run(None, feed)[0] for path in (source, copy))
    np.testing.assert_array_equal(got, expected)
