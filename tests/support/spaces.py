"""Infers a model's input space, draws feeds from it, and runs them on ONNX Runtime."""

import os

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings

from hypothesis_onnx import from_model
from hypothesis_onnx.inputs.inference import infer_space
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.shapes.sizes import text
from support.building import build

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def space_of(model, **overrides):
    """The input space of a model or of its text."""
    if isinstance(model, str):
        model = build(model)
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    normalise(copy, "m.onnx")
    return infer_space(Graph(copy), Overrides(**overrides), "m.onnx")


def ties_of(space):
    return {label: text(tie.size, space.reading_order) for label, tie in space.ties.items()}


def runner(model, is_optimised=True):
    """A function that runs a feed on ONNX Runtime and returns the outputs."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not is_optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if "GroupQueryAttention" in {node.op_type for node in model.graph.node} and ort.__version__.startswith("1.17."):
        pytest.skip("this release of ONNX Runtime has no CPU kernel for GroupQueryAttention")
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def wrap(value):
        if isinstance(value, np.ndarray) and value.dtype.name.startswith(("bfloat", "float8")):
            if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
                pytest.skip("this release of ONNX Runtime cannot be fed types that NumPy lacks")
            element_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(value, element_type)
        return value

    return lambda feed: session.run(None, {name: wrap(value) for name, value in feed.items()})


def draw(model, count=20, **options):
    feeds = []

    @settings(SEEDED, max_examples=count)
    @given(from_model(model, **options))
    def collect(feed):
        feeds.append(feed)

    collect()
    return feeds


def assert_accepted(model, count=12, **options):
    """ONNX Runtime runs every non-empty feed that is drawn, and gives finite numbers."""
    run, feeds = runner(model), draw(model, count, **{"min_dim": 1, **options})
    assert feeds
    for feed in feeds:
        for output in run(feed):
            assert not (isinstance(output, np.ndarray) and output.dtype.kind == "f") or np.isfinite(output).all()
    return feeds
