"""Files that a runtime will not take as they are, and weights that sessions share."""

import contextlib
import os
import sys
import threading

import numpy as np
import onnx
import psutil
import pytest
from onnx import numpy_helper

from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import Target
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import Runner
from support.building import build
from support.runtimes import needs_openvino

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs links, any bytes in names, and /proc")


def open_runner(target=None, **settings):
    return contextlib.closing(Runner(target or Target(), Settings(**settings), threading.Event()))


def projection(path, width=16):
    """Saves a model with its weights in weights.bin, and returns it without them."""
    model = build(f"g (float[n, {width}] x) => (float[n, {width}] y) {{ y = MatMul(x, w) }}")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((width, width), np.float32), "w"))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return model


def total(runner, program, width=16):
    outcome = runner.run(program, {"x": np.ones((1, width), np.float32)}, data=True)
    assert outcome.ok, outcome
    return outcome.outputs["y"].data[0, 0]


@linux_only
@pytest.mark.parametrize("runtime", ["onnxruntime", pytest.param("openvino", marks=needs_openvino)])
@pytest.mark.parametrize("name", [b"models/caf\xe9.onnx", b"caf\xe9/model.onnx"])
def test_a_path_that_is_not_utf8_loads(tmp_path, runtime, name):
    projection(tmp_path / "plain" / "model.onnx")
    path = tmp_path / os.fsdecode(name)
    (tmp_path / "plain").rename(path.parent)
    (path.parent / "model.onnx").rename(path)
    with open_runner(Target(runtime)) as runner:
        assert total(runner, Program(str(path), path.parent, inputs=("x",), outputs=("y",))) == 16


@linux_only
def test_sessions_of_a_huge_model_hold_no_copy_and_are_not_charged_for_its_weights(tmp_path, monkeypatch):
    width, weights = 4096, 64 * 2**20
    monkeypatch.setattr("shapefuzz.runtime.program.HUGE_BYTES", weights - 1)
    model = projection(tmp_path / "model.onnx", width).SerializeToString()
    others = psutil.Process().children(recursive=True)
    with open_runner(memory=weights // 2) as runner:

        def private_bytes():
            used = [child.memory_info() for child in psutil.Process().children(recursive=True) if child not in others]
            return sum(each.rss - each.shared for each in used)

        assert runner.version
        before = private_bytes()
        for optimise in (True, False):
            program = Program(model, tmp_path, optimise, weights)
            assert total(runner, program, width) == width
        assert private_bytes() - before < weights / 2
