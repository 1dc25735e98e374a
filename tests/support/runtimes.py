"""Which other runtimes the tests can reach. None is imported here, since importing one can send telemetry."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import threading
from importlib.util import find_spec

import pytest

from hypothesis_onnx.errors import InputError
from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import parse_target
from shapefuzz.runtime.runner import Runner
from support.command_line import ENVIRONMENT

PROVIDER_PYTHON = os.environ.get("SHAPEFUZZ_TEST_PROVIDER_PYTHON")
WEBGPU_WHEEL_PYTHON = os.environ.get("SHAPEFUZZ_TEST_WEBGPU_WHEEL_PYTHON")
GPU_PYTHON = os.environ.get("SHAPEFUZZ_TEST_GPU_PYTHON")
HAS_GPU = (
    bool(shutil.which("nvidia-smi")) and b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout
)

needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="the openvino extra is not installed")
needs_litert = pytest.mark.skipif(not find_spec("ai_edge_litert"), reason="the litert extra is not installed")
needs_provider = pytest.mark.skipif(
    not PROVIDER_PYTHON, reason="SHAPEFUZZ_TEST_PROVIDER_PYTHON names no interpreter that has onnxruntime-openvino"
)
needs_gpu_wheel = pytest.mark.skipif(
    not GPU_PYTHON, reason="SHAPEFUZZ_TEST_GPU_PYTHON names no interpreter that has onnxruntime-gpu"
)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="nvidia-smi shows no GPU")


@functools.cache
def _why_no_webgpu():
    with contextlib.closing(Runner(parse_target("webgpu"), Settings(), threading.Event())) as runner:
        try:
            assert runner.version
        except InputError as error:
            return str(error)
    return None


def skip_without_webgpu():
    """Where an adapter was set up for the tests, as by .ci/software-gpu, its absence is a failure."""
    if reason := _why_no_webgpu():
        (pytest.fail if os.environ.get("SHAPEFUZZ_TEST_WEBGPU") else pytest.skip)(reason)


def skip_unless_it_kills_the_runtime(path, shape, dtype="float32"):
    """Native crashes come and go between releases, so plain ONNX Runtime is asked first."""
    feed = f"{{'x': numpy.zeros({shape}, {dtype!r})}}"
    code = f"import numpy, onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1]).run(None, {feed})"
    done = subprocess.run([sys.executable, "-c", code, path], env=ENVIRONMENT, cwd=path.parent, capture_output=True)
    if done.returncode in (0, 1):
        pytest.skip("this release of ONNX Runtime survives that input")
