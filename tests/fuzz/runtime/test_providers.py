"""A real second provider, onnxruntime-openvino, in an environment of its own."""

import os
import subprocess

import pytest

from shapefuzz.core.targets import parse_target
from support.building import save
from support.command_line import ENVIRONMENT, shapefuzz
from support.runtimes import PROVIDER_PYTHON, needs_provider
from support.saved_cases import kept_nodes, run_script
from support.target_models import AGREEING, BAKED, DETERMINANT, WIDE_INTEGERS
from support.trying import only_failure, try_model

pytestmark = needs_provider
PROVIDER = "OpenVINOExecutionProvider"
TARGET = parse_target(PROVIDER, PROVIDER_PYTHON)
FEW = ("--max-cases", 20, "--timeout", 60, "--reduce-time", 600, "--report-json", "report.json")


def test_a_sound_model_runs_wholly_on_the_provider(tmp_path):
    tried = try_model(tmp_path, AGREEING, target=TARGET, max_cases=40)
    tried.assert_quiet(strictly=True)
    assert f"{PROVIDER} left no node to the CPU." in tried.report.notes


def test_nodes_left_to_the_cpu_are_named(tmp_path):
    report = try_model(tmp_path, DETERMINANT, target=TARGET, max_cases=10).report
    assert f"{PROVIDER} left 1 node to the CPU: Det 'determinant'." in report.notes


@pytest.mark.parametrize("device", ["GPU.9", "ABACUS"])
def test_a_device_that_is_not_there_never_becomes_the_cpu(tmp_path, device):
    report = try_model(
        tmp_path, AGREEING, target=parse_target(f"{PROVIDER}:device_type={device}", PROVIDER_PYTHON), max_cases=40
    ).report
    assert (report.status, report.cases) == ("untested", 0)
    assert report.error.startswith((f"{PROVIDER} does not start", f"{PROVIDER} takes no node"))


def test_an_error_names_the_users_node_and_replays_only_with_the_provider(tmp_path):
    flags = ("--target", PROVIDER, "--python", PROVIDER_PYTHON, "--dim", "batch=1..2")
    ran = shapefuzz("run", save(tmp_path / "model.onnx", BAKED), *flags, *FEW, cwd=tmp_path)
    (finding,) = ran.report["findings"]
    assert (ran.status, finding["kind"], finding["node"]) == (1, "error", "fold")

    ran = shapefuzz("replay", "--python", PROVIDER_PYTHON, cwd=tmp_path)
    assert ran.status == 1, ran
    assert "reproduced" in ran.out, ran
    ran = shapefuzz("replay", cwd=tmp_path)
    assert ran.status == 2, ran
    assert f"has no {PROVIDER}" in ran.out + ran.err, ran
    assert run_script(tmp_path / finding["case"]).returncode == 2


def test_a_mismatch_with_the_provider_is_reduced_and_reproduced(tmp_path, monkeypatch):
    flags = ("--compare", PROVIDER, "--compare-python", PROVIDER_PYTHON)
    ran = shapefuzz("run", save(tmp_path / "model.onnx", WIDE_INTEGERS), *flags, *FEW, cwd=tmp_path)
    (finding,) = ran.report["findings"]
    case = tmp_path / finding["case"]
    assert (ran.status, finding["kind"], kept_nodes(case)) == (1, "target_mismatch", ["widen"])

    assert run_script(case).returncode == 2
    monkeypatch.setitem(ENVIRONMENT, "COMPARE_PYTHON", PROVIDER_PYTHON)
    script = run_script(case)
    assert script.returncode == 1, script
    assert "REPRODUCED: target_mismatch" in script.stdout, script
    ran = shapefuzz("replay", "--compare-python", PROVIDER_PYTHON, cwd=tmp_path)
    assert ran.status == 1, ran
    assert "reproduced" in ran.out, ran


def test_two_releases_of_onnx_runtime_are_compared(tmp_path):
    asked = [PROVIDER_PYTHON, "-c", "import onnxruntime; print(onnxruntime.__version__)"]
    theirs = subprocess.run(asked, env=ENVIRONMENT, capture_output=True, text=True, check=True).stdout.strip()
    model = save(tmp_path / "model.onnx", AGREEING)
    ran = shapefuzz("run", model, "--compare-python", os.path.relpath(PROVIDER_PYTHON, tmp_path), *FEW, cwd=tmp_path)
    assert (ran.status, ran.report["findings"]) == (0, [])
    assert ran.report["target"].endswith(f"against ONNX Runtime {theirs}, CPU")


def test_a_model_that_fails_on_both_is_no_mismatch(tmp_path):
    only_failure(try_model(tmp_path, BAKED, compare=TARGET, dims={"batch": "1..2"}, max_cases=20).report, "error")
