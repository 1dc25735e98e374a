"""A real second device: ONNX Runtime's WebGPU plugin, on a GPU or on the software adapter of .ci/software-gpu."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from harness import ENVIRONMENT, run_script
from runtimes import WEBGPU_WHEEL_PYTHON, skip_without_webgpu
from shapefuzz.core.targets import parse_target
from target_trials import (
    AGREEING,
    BAKED,
    assert_quiet,
    assert_reproduces,
    bare_environment,
    only_failure,
    only_packages,
    trial,
)

PROVIDER = "WebGpuExecutionProvider"
PARTLY_ON_THE_CPU = """
g (float[batch, 3] x) => (int64[2, ?] y) {
  [keep] positive = Relu (x)
  [find] y = NonZero (positive)
}"""
SHORT_TABLE = """
g (float[length] x) => (float[length] y) <float[4] table = {1, 2, 3, 4}, int64 zero = {0}, int64 one = {1}> {
  [measure] length = Size (x)
  [count] positions = Range (zero, length, one)
  [look_up] rows = Gather (table, positions)
  [add] y = Add (x, rows)
}"""


@pytest.fixture
def webgpu():
    skip_without_webgpu()
    return parse_target("webgpu")


@pytest.mark.parametrize("role", ["target", "compare"])
def test_a_sound_model_is_quiet(tmp_path, webgpu, role):
    report = trial(tmp_path, AGREEING, max_cases=20, min_dim=1, **{role: webgpu})
    assert_quiet(report)
    assert f"{PROVIDER} left no node to the CPU." in report.notes


@pytest.mark.parametrize("python", [None, WEBGPU_WHEEL_PYTHON or "absent"], ids=["plugin", "onnxruntime-webgpu"])
def test_a_node_left_to_the_cpu_is_named(tmp_path, webgpu, python):
    if python == "absent":
        pytest.skip("SHAPEFUZZ_TEST_WEBGPU_WHEEL_PYTHON names no interpreter that has onnxruntime-webgpu")
    report = trial(tmp_path, PARTLY_ON_THE_CPU, target=parse_target("webgpu", python), max_cases=5, min_dim=1)
    assert report.status == "passed"
    assert f"{PROVIDER} left 1 node to the CPU: NonZero 'find'." in report.notes


def test_reading_past_a_table_shows_against_the_cpu_by_default(tmp_path, webgpu):
    report = trial(tmp_path, SHORT_TABLE, target=webgpu, dims={"length": "1..8"})
    finding = only_failure(report, "target_mismatch")
    assert (report.envelope.summary, report.envelope.formula) == ("length <= 4", "length <= 4")
    assert (finding.node, finding.shapes) == ("look_up", {"x": (5,)})
    assert_reproduces(finding.case, "target_mismatch")
    assert run_script(finding.case, "passing").returncode == 0
    alone = trial(tmp_path, SHORT_TABLE, target=webgpu, compare=parse_target("none"), dims={"length": "1..8"})
    assert (alone.status, "against" in alone.target) == ("passed", False)


def test_an_error_on_the_cpu_says_that_the_device_returns_numbers(tmp_path, webgpu):
    finding = only_failure(trial(tmp_path, SHORT_TABLE, compare=webgpu, dims={"length": "1..8"}), "error")
    assert "gives a result on ONNX Runtime" in finding.diagnosis.reference


@pytest.mark.skipif(sys.platform == "win32", reason="it needs links")
def test_a_reproducer_needs_only_numpy_and_the_runtime(tmp_path, webgpu):
    finding = only_failure(trial(tmp_path, BAKED, target=webgpu, dims={"batch": "1..2"}), "error")
    python = bare_environment(tmp_path / "env", only_packages(tmp_path / "packages", "numpy", "onnxruntime"))

    def run(*words):
        command = [python, "-I", "repro.py", *words]
        return subprocess.run(command, cwd=finding.case, env=ENVIRONMENT, capture_output=True, text=True)

    failing, passing = run(), run("passing")
    assert (failing.returncode, "REPRODUCED: error" in failing.stdout, passing.returncode) == (1, True, 0), failing


def test_a_device_that_is_not_there_is_refused(tmp_path, webgpu):
    assert "has no device 9" in trial(tmp_path, AGREEING, target=parse_target("webgpu:9")).error


@pytest.mark.skipif(sys.platform != "linux" or not find_spec("onnxruntime_ep_webgpu"), reason="no plugin, or no Vulkan")
def test_without_a_driver_the_runtimes_own_reason_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    report = trial(tmp_path, AGREEING, target=parse_target("webgpu"))
    assert (report.status, report.cases) == ("untested", 0)
    assert "adapter" in report.error
    assert "Vulkan driver" in report.error
