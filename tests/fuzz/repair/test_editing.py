"""The nodes that a repair adds compute a size just as its formula does."""

import itertools

import numpy as np
import onnx.parser
import pytest

from hypothesis_onnx.model.signature import Axis
from hypothesis_onnx.shapes.sizes import evaluate, variable
from hypothesis_onnx.shapes.tensors import integers
from shapefuzz.core.repairs import NoRepairError, Obstacle
from shapefuzz.repair.editing import apply_plan
from shapefuzz.repair.plans import Plan
from shapefuzz.repair.rewrites import BatchPlacement, NodeRewrite, Operand, WalkContext
from shapefuzz.repair.traced import TracedSizes

H, W = variable("h"), variable("w")
SIZES = {
    "a quotient": H // W,
    "rounded up": -(-H // W),
    "a numerator of either sign": (H - 5) // W,
    "a divisor of either sign": H // (2 * W - 5),
    "a remainder": (H - 5) % W,
}


def returning(size, opened, opset=18):
    """A model whose one constant has been replaced by this size."""
    text = f"""<ir_version: 8, opset_import: ["" : {opset}]>
        g (float[h, w] x) => (int64[1] y) <int64[1] baked = {{1}}> {{ [copy] y = Identity(baked) }}"""
    original = opened(onnx.parser.parse_model(text))
    traced = TracedSizes({"h": 4, "w": 4}, frozenset("hw"), batch=None, names={})
    plan = Plan(traced, BatchPlacement.OWN_AXIS, set())
    context = WalkContext(traced, opset, original.graph.constant, plan.placement, plan.placed_nodes)
    unchanged = NodeRewrite(context, original.graph.nodes["copy"], (Operand("baked", integers([1])),))
    plan.rewrites["copy"] = unchanged.with_numbers(0, [size])
    return original.edited(apply_plan(original.graph, plan, {Axis("x", 0): "h", Axis("x", 1): "w"}))


@pytest.mark.parametrize("name", SIZES)
def test_a_division_rounds_down_whatever_its_signs(opened, name):
    edited = returning(SIZES[name], opened)
    for h, w in itertools.product((1, 4, 7), (1, 2, 3)):
        outcome = edited.run({"x": np.zeros((h, w), np.float32)}, data=True)
        assert outcome.outputs["y"].data.tolist() == [evaluate(SIZES[name], {"h": h, "w": w})]


def test_an_opset_without_mod_refuses_a_division_that_may_be_negative(opened):
    with pytest.raises(NoRepairError) as refusal:
        returning((H - 5) // W, opened, opset=9)
    assert refusal.value.obstacle.what is Obstacle.NOT_COMPUTABLE
