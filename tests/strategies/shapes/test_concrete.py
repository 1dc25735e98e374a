"""The size rules on one input: shapes, refusals, and what an edit would change."""

from onnx import TensorProto

from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.ops import rule_for
from hypothesis_onnx.shapes.concrete import Edit, ShapeRunner
from hypothesis_onnx.shapes.refusals import WrongWidth
from hypothesis_onnx.shapes.tensors import Tensor, integers
from support.building import build

FOLDED = """g (float[batch, 2, 3] x) => (float[?, 2] y) {
    [fold] rows = Reshape(x, $[1, -1])
    [project] scores = MatMul(rows, $(6, 2))
    [activate] y = Tanh(scores)
}"""
SELECTED = """g (float[length] x) => (float[2] y) {
    [compare] large = Greater(x, $0.5)
    [select] kept = Compress(x, large)
    [project] y = MatMul(kept, $(4, 2))
}"""


def floats(*shape):
    return Tensor(shape, TensorProto.FLOAT)


def runner_of(text):
    return ShapeRunner(Graph(build(text)), rule_for, ["y"])


def test_a_run_gives_the_shapes_up_to_the_node_that_refuses_and_its_reason():
    run = runner_of(FOLDED).run({"x": floats(2, 2, 3)})
    assert run.tensors["rows"].shape == (1, 12)
    assert run.refusals == {"project": WrongWidth(12, 6)}
    assert not run.knows("y")


def test_an_edit_is_followed_to_the_end_only_if_no_node_refuses():
    runner = runner_of(FOLDED)
    run = runner.run({"x": floats(2, 2, 3)})
    assert runner.rerun(run, Edit({("fold", 1): integers([2, -1])})).tensors["y"].shape == (2, 2)
    assert runner.rerun(run, Edit(results={"rows": floats(5, 6)})).tensors["y"].shape == (5, 2)
    assert runner.rerun(run, Edit({("fold", 1): integers([3, -1])})) is None
    assert run.tensors["rows"].shape == (1, 12)


def test_an_observed_shape_stands_in_where_values_decide():
    runner = runner_of(SELECTED)
    unobserved = runner.run({"x": floats(5)})
    assert not unobserved.knows("kept")
    assert not unobserved.refusals
    assert runner.run({"x": floats(5)}, {"kept": floats(3)}).refusals == {"project": WrongWidth(3, 4)}
