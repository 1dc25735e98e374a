"""A real second device: ONNX Runtime's WebGPU plugin, on a GPU or on the software adapter of .ci/software-gpu."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from shapefuzz.core.targets import parse_target
from support.command_line import ENVIRONMENT
from support.environments import bare_environment, only_packages
from support.runtimes import WEBGPU_WHEEL_PYTHON, skip_without_webgpu
from support.saved_cases import assert_reproduces, run_script
from support.target_models import AGREEING, BAKED
from support.trying import only_failure, try_model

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
    tried = try_model(tmp_path, AGREEING, max_cases=20, min_dim=1, **{role: webgpu})
    tried.assert_quiet(strictly=True)
    assert f"{PROVIDER} left no node to the CPU." in tried.report.notes


@pytest.mark.parametrize("python", [None, WEBGPU_WHEEL_PYTHON or "absent"], ids=["plugin", "onnxruntime-webgpu"])
def test_a_node_left_to_the_cpu_is_named(tmp_path, webgpu, python):
    if python == "absent":
        pytest.skip("SHAPEFUZZ_TEST_WEBGPU_WHEEL_PYTHON names no interpreter that has onnxruntime-webgpu")
    report = try_model(
        tmp_path, PARTLY_ON_THE_CPU, target=parse_target("webgpu", python), max_cases=5, min_dim=1
    ).report
    assert report.status == "passed"
    assert f"{PROVIDER} left 1 node to the CPU: NonZero 'find'." in report.notes


def test_reading_past_a_table_shows_against_the_cpu_by_default(tmp_path, webgpu):
    report = try_model(tmp_path, SHORT_TABLE, target=webgpu, dims={"length": "1..8"}, max_cases=40).report
    finding = only_failure(report, "target_mismatch")
    assert (report.envelope.summary, report.envelope.formula) == ("length is at most 4", "length <= 4")
    assert (finding.node, finding.shapes) == ("look_up", {"x": (5,)})
    assert_reproduces(finding.case, "target_mismatch")
    assert run_script(finding.case, "passing").returncode == 0
    alone = try_model(
        tmp_path, SHORT_TABLE, target=webgpu, compare=parse_target("none"), dims={"length": "1..8"}, max_cases=40
    ).report
    assert alone.status == "passed"
    assert "against" not in alone.target


def test_an_error_on_the_cpu_says_that_the_device_returns_numbers(tmp_path, webgpu):
    finding = only_failure(
        try_model(tmp_path, SHORT_TABLE, compare=webgpu, dims={"length": "1..8"}, max_cases=40).report, "error"
    )
    assert "gives a result on ONNX Runtime" in finding.diagnosis.reference


@pytest.mark.skipif(sys.platform == "win32", reason="it needs links")
def test_a_reproducer_needs_only_numpy_and_the_runtime(tmp_path, webgpu):
    finding = only_failure(
        try_model(tmp_path, BAKED, target=webgpu, dims={"batch": "1..2"}, max_cases=40).report, "error"
    )
    python = bare_environment(tmp_path / "env", only_packages(tmp_path / "packages", "numpy", "onnxruntime"))

    def run(*words):
        command = [python, "-I", "repro.py", *words]
        return subprocess.run(command, cwd=finding.case, env=ENVIRONMENT, capture_output=True, text=True)

    failing, passing = run(), run("passing")
    assert failing.returncode == 1, failing
    assert "REPRODUCED: error" in failing.stdout, failing
    assert passing.returncode == 0, failing


def test_a_device_that_is_not_there_is_refused(tmp_path, webgpu):
    assert (
        "has no device 9" in try_model(tmp_path, AGREEING, target=parse_target("webgpu:9"), max_cases=40).report.error
    )


@pytest.mark.skipif(sys.platform != "linux" or not find_spec("onnxruntime_ep_webgpu"), reason="no plugin, or no Vulkan")
def test_without_a_driver_the_runtimes_own_reason_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    report = try_model(tmp_path, AGREEING, target=parse_target("webgpu"), max_cases=40).report
    assert (report.status, report.cases) == ("untested", 0)
    assert "adapter" in report.error
    assert "Vulkan driver" in report.error
