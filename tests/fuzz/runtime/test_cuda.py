"""--target cuda: where it cannot run, on a stand-in, and on a real GPU where there is one."""

import re
import subprocess
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from hypothesis_onnx.errors import InputError
from shapefuzz.core.settings import Settings
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.core.targets import parse_target
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import Runner
from support.building import build, save
from support.command_line import ROOT, shapefuzz
from support.environments import OUR_PACKAGES, bare_environment
from support.models import ENDLESS_LOOP
from support.runtimes import GPU_PYTHON, HAS_GPU, PROVIDER_PYTHON, needs_gpu, needs_gpu_wheel, needs_provider
from support.target_models import AGREEING, BAKED
from support.trying import only_failure, try_model

# Its cost in memory grows with the square of a length.
OUTER_PRODUCT = """
g (float[length, 1] x) => (float[length, 1] y) {
  [turn] row = Transpose (x)
  [outer] square = MatMul (x, row)
  [shrink] y = MatMul (square, x)
}"""


def refusal(folder, *flags):
    ran = shapefuzz("run", save(folder / "model.onnx", AGREEING), *flags, cwd=folder)
    assert (ran.status, ran.out) == (2, ""), ran
    assert not (folder / "crashes").exists()
    return ran.err


@pytest.mark.parametrize("flag", ["--target", "--compare"])
def test_the_cpu_wheel_says_what_to_install(tmp_path, flag):
    said = refusal(tmp_path, flag, "cuda", "--python" if flag == "--target" else "--compare-python", sys.executable)
    assert "has no CUDAExecutionProvider" in said
    assert "onnxruntime-gpu" in said
    assert "--python" in said


@needs_gpu_wheel
@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_the_gpu_wheel_without_a_gpu_never_falls_back_to_the_cpu(tmp_path):
    said = refusal(tmp_path, "--target", "cuda", "--python", GPU_PYTHON)
    assert "CUDAExecutionProvider does not start" in said
    assert "nvidia-smi" in said
    assert re.search(r"cannot open shared object|CUDA failure|LoadLibrary", said)


@pytest.mark.parametrize(
    ("target", "wheel", "python"),
    [
        pytest.param("cuda", "onnxruntime-gpu", GPU_PYTHON, marks=needs_gpu_wheel, id="gpu"),
        pytest.param(
            "OpenVINOExecutionProvider", "onnxruntime-openvino", PROVIDER_PYTHON, marks=needs_provider, id="openvino"
        ),
    ],
)
def test_an_environment_with_both_wheels_is_given_the_repair(tmp_path, target, wheel, python):
    asked = [python, "-c", "import sysconfig; print(sysconfig.get_path('platlib'))"]
    theirs = subprocess.run(asked, capture_output=True, text=True, check=True).stdout.strip()
    both = bare_environment(tmp_path / "env", OUR_PACKAGES, theirs)
    said = refusal(tmp_path, "--target", target, "--python", both)
    assert f"pip uninstall -y shapefuzz onnxruntime {wheel} && pip install {wheel}" in said
    assert "pipx" in said


class TestOnAStandIn:
    """No GPU takes part in these; see cuda_stand_in.py."""

    @pytest.fixture
    def target(self, tmp_path):
        python = bare_environment(tmp_path / "env", OUR_PACKAGES, ROOT / "tests", "import support.cuda_stand_in")
        return parse_target("cuda", python)

    def test_a_sticky_error_is_pinned_on_its_own_case(self, tmp_path, target, monkeypatch):
        monkeypatch.setenv("STAND_IN_ILLEGAL_AT", "3")
        report = try_model(
            tmp_path, AGREEING, target=target, dims={"batch": "1..5"}, reduce_time=0.01, max_cases=40
        ).report
        finding = only_failure(report, "error")
        assert finding.shapes == {"x": (3, 3)}
        assert not finding.flaky
        assert "illegal memory access" in finding.message
        assert not any(b"private-host" in file.read_bytes() for file in Path(finding.case).glob("*.*"))
        assert (report.dims["batch"].passed, report.dims["batch"].failed) == (((1, 2), (4, 5)), ((3, 3),))

    def test_running_out_of_gpu_memory_is_no_fault(self, tmp_path, target, monkeypatch):
        monkeypatch.setenv("STAND_IN_FULL_FROM", "32")
        report = try_model(tmp_path, AGREEING, target=target, dims={"batch": "1,2,3,32"}, max_cases=40).report
        assert (report.status, report.findings, report.dims["batch"].failed) == ("untested", (), ())
        assert {case.sizes["batch"] for case in report.skipped_cases} == {32}
        assert "Free the device's memory" in report.error

    @pytest.fixture
    def run(self, tmp_path, target, monkeypatch):
        """Runs one batch. Its `events` are what the stand-in has seen."""
        log = tmp_path / "events"
        monkeypatch.setenv("STAND_IN_LOG", str(log))
        agreeing = Program(build(AGREEING).SerializeToString(), tmp_path)
        runners = {}

        def run(batch, written="cuda", program=agreeing, feed=None, **limits):
            runner = Runner(parse_target(written, target.python), Settings(), threading.Event())
            feed = feed or {"x": np.ones((batch, 3), np.float32)}
            return runners.setdefault(written, runner).run(program, feed, **limits)

        run.events = lambda: log.read_text().splitlines()
        yield run
        for runner in runners.values():
            runner.close()

    def test_an_error_that_does_not_stick_costs_no_process(self, run, monkeypatch):
        monkeypatch.setenv("STAND_IN_BAD_PARAM_AT", "0")
        assert [run(batch).status for batch in (1, 0, 0, 2)] == ["ok", "error", "error", "ok"]
        assert run.events().count("process") == 1

    def test_a_failed_run_is_not_repeated_on_the_cpu(self, run, monkeypatch):
        monkeypatch.setenv("STAND_IN_BAD_PARAM_AT", "2")
        assert "CUDNN_STATUS_BAD_PARAM" in run(2).message

    @pytest.mark.parametrize(("library", "operator"), [("cuDNN", "Conv"), ("cuFFT", "Tanh")])
    def test_a_missing_library_is_not_the_models_fault(self, run, monkeypatch, library, operator):
        monkeypatch.setenv("STAND_IN_LACKS", f"{library} {operator}")
        with pytest.raises(InputError, match=rf"{library} is unavailable.*pip install 'onnxruntime-gpu\[cuda,cudnn"):
            run(1)

    def test_a_model_that_does_not_fit_is_untested(self, tmp_path, target, monkeypatch):
        monkeypatch.setenv("STAND_IN_NO_ROOM_FOR", "Tanh")
        report = try_model(tmp_path, AGREEING, target=target, max_cases=40).report
        assert (report.status, report.findings) == ("untested", ())
        assert "has no room" in report.error

    @pytest.mark.parametrize(("version", "is_sent"), [("1.17.1", False), ("1.18.0", True)])
    def test_tf32_is_off_in_a_way_that_the_release_knows(self, run, monkeypatch, version, is_sent):
        monkeypatch.setenv("STAND_IN_VERSION", version)
        assert run(1).ok
        assert ("'use_tf32': '0'" in run.events()[-1]) == is_sent
        assert "NVIDIA_TF32_OVERRIDE=0" in run.events()[-1]

    def test_a_release_that_takes_no_bfloat16_is_named(self, run, monkeypatch):
        monkeypatch.setenv("STAND_IN_VERSION", "1.19.2")
        with pytest.raises(InputError, match=r"1\.19\.2 cannot be given bfloat16.*Upgrade"):
            run(1, feed={"x": np.ones((1, 3), ml_dtypes.bfloat16)})

    def test_tensorrt_has_cuda_behind_it_and_a_profile_only_for_the_users_model(self, run):
        assert run(1, "tensorrt:device_id=1,trt_profile_min_shapes=x:1x3,mask:1x3").ok
        _, sound, users = run.events()
        assert re.search("Tensorrt.*x:1x3,mask:1x3.*CUDA.*'device_id': '1'.*CPU.*OVERRIDE=0", users)
        assert "trt_profile" not in sound

    def test_building_an_engine_is_no_hang_but_an_endless_loop_is(self, tmp_path, run, monkeypatch):
        monkeypatch.setenv("STAND_IN_BUILD_SECONDS", "0.6")
        assert run(2, "tensorrt", timeout=0.4).ok
        endless = Program(build(ENDLESS_LOOP).SerializeToString(), tmp_path)
        assert run(1, "tensorrt", endless, {"x": np.ones(1, np.float32)}, timeout=0.1).status == "hang"

    def test_with_no_interpreter_named_the_active_environment_is_used(self, tmp_path, target, monkeypatch):
        monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
        tried = try_model(tmp_path, AGREEING, target=parse_target("cuda"), max_cases=20)
        tried.assert_quiet(strictly=True)
        assert any(target.python in note for note in tried.report.notes)


def test_an_active_environment_without_a_runtime_does_not_hide_the_advice(tmp_path, monkeypatch):
    bare_environment(tmp_path / "env")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    assert (
        "has no CUDAExecutionProvider"
        in try_model(tmp_path, AGREEING, target=parse_target("cuda"), max_cases=40).report.error
    )


@needs_gpu
@needs_gpu_wheel
class TestOnAGpu:
    CUDA = parse_target("cuda", GPU_PYTHON)

    @pytest.mark.parametrize("role", ["target", "compare"])
    def test_a_sound_model_is_quiet(self, tmp_path, role):
        tried = try_model(tmp_path, AGREEING, max_cases=40, **{role: self.CUDA})
        tried.assert_quiet(strictly=True)
        assert "CUDA" in tried.report.target

    def test_a_baked_size_is_located(self, tmp_path):
        finding = only_failure(try_model(tmp_path, BAKED, target=self.CUDA, max_cases=40).report, "error")
        assert (finding.node, finding.shapes) == ("fold", {"x": (2, 4)})

    def test_a_case_over_the_memory_limit_is_skipped(self, tmp_path):
        target = parse_target(f"cuda:gpu_mem_limit={64 * 2**20}", GPU_PYTHON)
        report = try_model(
            tmp_path,
            OUTER_PRODUCT,
            target=target,
            dims={"length": "1,2,16000"},
            checks=frozenset(RAISED_KINDS),
            max_cases=40,
        ).report
        assert (report.status, report.findings) == ("passed", ())
        assert report.skipped

    def test_a_device_that_is_not_there_is_refused(self, tmp_path):
        assert "does not start" in refusal(tmp_path, "--target", "cuda:99", "--python", GPU_PYTHON)
