"""Static exports beside the dynamic graphs that they were traced from."""

import re

import numpy as np
import onnxruntime

from support.building import build


def export(graph, opset=18, tensors=None, **sizes):
    """The model in which each <<formula>> is written out for these sizes, as a tracer would."""
    text = re.sub(r"<<(.*?)>>", lambda formula: str(eval(formula[1], {}, sizes)), graph)
    return build(text, opset, **(tensors(**sizes) if tensors else {}))


def assert_computes(path, wanted):
    """The file gives what a static model gives, at that model's sizes."""
    ours, theirs = onnxruntime.InferenceSession(path), onnxruntime.InferenceSession(wanted.SerializeToString())
    random = np.random.default_rng(1)
    feed = {
        port.name: random.integers(0, 4, port.shape) if "int" in port.type else random.random(port.shape, np.float32)
        for port in theirs.get_inputs()
    }
    for got, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
