"""Types that NumPy lacks, and strings, on their way through each runtime and through a reproducer."""

import contextlib
import threading

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import Target
from shapefuzz.runtime import messages
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import Runner
from shapefuzz.runtime.worker import narrow, wire
from support.runtimes import needs_openvino
from support.saved_cases import assert_reproduces, run_script
from support.trying import only_failure, try_model

FLOAT, STRING, BFLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.STRING, onnx.TensorProto.BFLOAT16
KNOWN = [name for name, element in narrow.TYPES.items() if element.number in onnx.TensorProto.DataType.values()]


def cast(source, target, opset=21, reshaped=False):
    """x, cast to float and then to the target. If it is reshaped on the way, it must have three elements."""
    nodes = [
        helper.make_node("Cast", ["x"], ["wide"], "widen", to=FLOAT),
        helper.make_node("Reshape", ["wide", "shape"], ["flat"], "flatten"),
        helper.make_node("Cast", ["flat"], ["y"], "narrow", to=target),
    ]
    x, y = helper.make_tensor_value_info("x", source, ["n"]), helper.make_tensor_value_info("y", target, [None])
    graph = helper.make_graph(
        nodes, "g", [x], [y], [numpy_helper.from_array(np.array([3 if reshaped else -1]), "shape")]
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def run(model, x, folder, runtime="onnxruntime"):
    with contextlib.closing(Runner(Target(runtime), Settings(), threading.Event())) as runner:
        outcome = runner.run(Program(model.SerializeToString(), folder, inputs=("x",), outputs=("y",)), {"x": x})
    if outcome.at_load and messages.way_to_load(outcome.message):
        pytest.skip("this runtime is too old for the type")
    assert outcome.ok, outcome
    return outcome.outputs["y"].data


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize("count", [0, 1, 7])
def test_elements_are_packed_as_onnx_packs_them(name, count):
    array = np.resize([1, 0, 1, 1, 2], count).astype(np.float32).astype(getattr(ml_dtypes, name))
    raw, tensor = wire.unpack(wire.pack(array)), numpy_helper.from_array(array)
    assert (narrow.TYPES[name].number, narrow.packed(raw)) == (tensor.data_type, tensor.raw_data)
    assert narrow.packed_size(name, array.shape) == len(tensor.raw_data)
    assert narrow.unpacked(name, array.shape, tensor.raw_data) == raw


@pytest.mark.parametrize(("name", "opset"), [("bfloat16", 21), ("int4", 21), ("int2", 25), ("uint2", 25)])
def test_values_go_in_and_come_out(tmp_path, name, opset):
    if name not in KNOWN:
        pytest.skip("this onnx is too old for the type")
    values, number = np.array([1, 0, 1, 1, 3 if name == "uint2" else -2], np.float32), narrow.TYPES[name].number
    given = values.astype(getattr(ml_dtypes, name))
    assert run(cast(number, FLOAT, opset), given, tmp_path).tolist() == values.tolist()
    assert run(cast(FLOAT, number, opset), values, tmp_path).astype(np.float32).tolist() == values.tolist()


@pytest.mark.parametrize("texts", [["1.5", "-2", "0" * 200 + "4"], []])
def test_strings_go_in_where_bfloat16_comes_out(tmp_path, texts):
    result = run(cast(STRING, BFLOAT16), np.array(texts, object), tmp_path)
    assert result.astype(np.float32).tolist() == list(map(float, texts))


@needs_openvino
@pytest.mark.parametrize(
    "graph",
    [
        "g (bfloat16[n, 2] x) => (float[n, 2] y) { y = Cast <to = 1> (x) }",
        "g (float[n, 2] x) => (bfloat16[n, 2] y) { y = Cast <to = 16> (x) }",
        "g (string[n, 1] x) => (string[n, 2] y) { y = Concat <axis = 1> (x, x) }",
    ],
)
def test_openvino_agrees_on_bfloat16_and_strings(tmp_path, graph):
    try_model(tmp_path, graph, compare=Target("openvino"), max_cases=20).assert_quiet(strictly=True)


@pytest.mark.parametrize("element", [BFLOAT16, onnx.TensorProto.FLOAT8E4M3FN, onnx.TensorProto.BOOL])
def test_a_reproducer_reads_each_type(tmp_path, element):
    case = only_failure(
        try_model(tmp_path, cast(element, element, reshaped=True), dims={"n": "3..4"}, max_cases=40).report, "error"
    ).case
    assert_reproduces(case, "error")
    assert run_script(case, "passing").returncode == 0
