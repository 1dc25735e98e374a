"""What is read out of the runtime's error messages."""

import contextlib
import threading

import numpy as np
import pytest

from shapefuzz.core.settings import Settings
from shapefuzz.core.symptoms import Raised
from shapefuzz.core.targets import Target
from shapefuzz.runtime import messages
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import Runner
from support.building import build

NESTED = """
    [outer] y = If($True) <
        then_branch = yes () => (float[?] a) { [culprit] a = Reshape(x, $[2]) },
        else_branch = no () => (float[?] b) { b = Neg(x) }
    >"""
FAULTS = {
    "a kernel with a source location": ("[culprit] y = Reshape(x, $[2])", "cannot be reshaped"),
    "a template kernel": ("[culprit] y = Add(x, $[1.0, 2.0])", "Attempting to broadcast"),
    "an index": ("[culprit] y = Gather(x, $[7])", "out of data bounds"),
    "a branch": (NESTED, "cannot be reshaped"),
    "shape inference": ("[culprit] y = Reshape(x, $[-1, -1])", "-1"),
    "a wrong type": ("whole = Cast <to = 7> (x) [culprit] z = Sigmoid(whole) y = Cast <to = 1> (z)", "tensor(int64)"),
    "an unknown operator": ("[culprit] y = Nonsense(x)", "Nonsense"),
}


@pytest.fixture(scope="module")
def error_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("messages")

    def error_of(nodes, opset=18):
        model = build(f"g (float[n] x) => (float[?] y) {{ {nodes} }}", opset)
        outcome = runner.run(Program(model.SerializeToString(), folder, False), {"x": np.ones(3, np.float32)})
        assert not outcome.ok
        return outcome.message

    with contextlib.closing(Runner(Target(), Settings(), threading.Event())) as runner:
        yield error_of


@pytest.mark.parametrize("fault", FAULTS)
def test_a_real_error_gives_its_innermost_node_and_its_plain_words(error_of, fault):
    nodes, words = FAULTS[fault]
    message = error_of(nodes)
    essence = messages.essence(message)
    assert messages.named_nodes(message)[0] == "culprit"
    assert words in essence
    assert [noise for noise in ("ONNXRuntimeError", "onnxruntime::", ".cc:", ".h:", "\n") if noise in essence] == []
    assert messages.way_to_load(message) is None
    assert not messages.is_out_of_memory(message)


def test_a_model_that_cannot_load_here_gets_a_way_out(error_of):
    assert "older opset" in messages.way_to_load(error_of("y = Relu(x)", opset=999))
    assert "--custom-ops" in messages.way_to_load(error_of("y = local.Custom(x)"))
    assert "locale-gen" in messages.way_to_load("Failed to construct locale with name:en_US.UTF-8:locale::facet")


def test_a_kernel_that_gives_no_reason_is_not_quoted_with_its_wrapping():
    message = (
        "[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : "
        "Non-zero status code returned while running ArgMax node. Name:'last' Status Message: "
    )
    assert messages.named_nodes(message) == ["last"]
    assert messages.essence(message)
    assert "ONNXRuntimeError" not in messages.essence(message)


@pytest.mark.parametrize("name", ["/model/layers.0/Add", "it's", "two\nlines", "a (b)", ""])
def test_any_name_is_read_back_whole(name):
    assert messages.named_nodes(f"while running Add node. Name:'{name}' Status Message: no") == [name]


@pytest.mark.parametrize(
    "message",
    [
        "CUBLAS failure 3: the resource allocation failed",
        "CUDNN failure 4003: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "vkAllocateMemory failed with VK_ERROR_OUT_OF_DEVICE_MEMORY",
        "Buffer size (4294967296) exceeds the max buffer size limit (268435456).",
    ],
)
def test_a_full_device_is_out_of_memory(message):
    assert messages.is_out_of_memory(message)


def test_a_long_message_is_cut():
    assert messages.essence("word " * 1000) == "word " * (messages.LONGEST_MESSAGE // 5) + "..."


def test_an_error_keeps_its_signature_from_one_input_to_the_next():
    said = ("Input shape:{2,16}, wanted:{1}", "Input shape:{31,16}, wanted:{1}", "index out of bounds")
    first, second, other = (Raised(kind="error", message=message).signature for message in said)
    assert first == second != other
