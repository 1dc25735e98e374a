"""What may follow --target and --compare."""

import dataclasses
from pathlib import Path

import pytest

from shapefuzz.core.targets import Target, parse_target

CUDA = "CUDAExecutionProvider"
WRITTEN = {
    "cpu": Target(),
    "CPUExecutionProvider": Target(),
    " CUDA ": Target(provider=CUDA),
    "cuda:1": Target(provider=CUDA, options=(("device_id", "1"),)),
    "cuda:device_id=1, gpu_mem_limit=1024": Target(
        provider=CUDA, options=(("device_id", "1"), ("gpu_mem_limit", "1024"))
    ),
    "tensorrt": Target(provider="TensorrtExecutionProvider"),
    "tensorrt:trt_profile_min_shapes=ids:1x1,mask:1x1,trt_fp16_enable=1": Target(
        provider="TensorrtExecutionProvider",
        options=(("trt_profile_min_shapes", "ids:1x1,mask:1x1"), ("trt_fp16_enable", "1")),
    ),
    "webgpu": Target(provider="WebGpuExecutionProvider"),
    "nvtensorrtrtx": Target(provider="NvTensorRTRTXExecutionProvider"),
    "OpenVINOExecutionProvider": Target(provider="OpenVINOExecutionProvider"),
    "VendorExecutionProvider:mode=fast": Target(provider="VendorExecutionProvider", options=(("mode", "fast"),)),
    "openvino": Target("openvino"),
    "openvino:device=GPU": Target("openvino", options=(("device", "GPU"),)),
    "litert:out/a:b=c.tflite": Target("litert", file=Path("out/a:b=c.tflite")),
}


@pytest.mark.parametrize(("text", "target"), WRITTEN.items())
def test_a_target_is_read_and_written_back(text, target):
    assert parse_target(text) == target
    assert parse_target(str(target)) == target


@pytest.mark.parametrize("target", [target for target in WRITTEN.values() if not target.file], ids=str)
def test_a_case_records_the_target_but_not_its_interpreter(target):
    recorded = dataclasses.replace(target, python="env/bin/python").to_json()
    assert Target.from_json(recorded, Path("case")) == target


def test_a_converted_file_is_relative_to_the_folder_of_its_config():
    assert parse_target("litert:m.tflite", folder=Path("models")).file == Path("models/m.tflite")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("cdua", "Did you mean 'cuda'"),
        ("openvin", "Did you mean 'openvino'"),
        ("gpu", "Write cpu, cuda, webgpu, openvino, litert:FILE"),
        ("", "is no target"),
        ("a b ExecutionProvider", "is no target"),
        ("litert", "litert:model.tflite"),
        ("cuda:device_id", "KEY=VALUE"),
        ("cuda:device_id=1,", "KEY=VALUE"),
    ],
)
def test_a_wrong_target_is_refused_with_the_way_out(text, said):
    with pytest.raises(ValueError, match=said):
        parse_target(text)
