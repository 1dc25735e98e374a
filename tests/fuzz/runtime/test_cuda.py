"""--target cuda: where it cannot run, on a stand-in, and on a real GPU where there is one."""

import subprocess
import sysconfig

import pytest

from harness import ROOT, save, shapefuzz
from runtimes import GPU_PYTHON, HAS_GPU, PROVIDER_PYTHON, needs_gpu, needs_gpu_wheel, needs_provider
from shapefuzz.core.settings import RAISED_KINDS
from shapefuzz.core.targets import parse_target
from target_trials import AGREEING, BAKED, assert_quiet, bare_environment, only_failure, trial

OUR_PACKAGES = sysconfig.get_path("platlib")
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
    said = refusal(tmp_path, flag, "cuda")
    assert "has no CUDAExecutionProvider" in said
    assert "onnxruntime-gpu" in said
    assert "--python" in said


@needs_gpu_wheel
@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_the_gpu_wheel_without_a_gpu_never_falls_back_to_the_cpu(tmp_path):
    said = refusal(tmp_path, "--target", "cuda", "--python", GPU_PYTHON)
    assert "CUDAExecutionProvider does not start" in said
    assert "nvidia-smi" in said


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
    assert f"pip uninstall -y onnxruntime {wheel} && pip install {wheel}" in said


class TestOnAStandIn:
    """No GPU takes part in these; see cuda_stand_in.py."""

    @pytest.fixture
    def target(self, tmp_path):
        python = bare_environment(tmp_path / "env", OUR_PACKAGES, ROOT / "tests", "import cuda_stand_in")
        return parse_target("cuda", python)

    def test_a_sticky_error_is_pinned_on_its_own_case(self, tmp_path, target, monkeypatch):
        monkeypatch.setenv("STAND_IN_ILLEGAL_AT", "3")
        report = trial(tmp_path, AGREEING, target=target, dims={"batch": "1..5"})
        finding = only_failure(report, "error")
        assert (finding.shapes, finding.flaky) == ({"x": (3, 3)}, False)
        assert "illegal memory access" in finding.message
        assert (report.dims["batch"].passed, report.dims["batch"].failed) == (((1, 2), (4, 5)), ((3, 3),))

    def test_running_out_of_gpu_memory_is_no_fault(self, tmp_path, target, monkeypatch):
        monkeypatch.setenv("STAND_IN_FULL_FROM", "32")
        report = trial(tmp_path, AGREEING, target=target, dims={"batch": "1,2,3,32"})
        assert (report.status, report.findings, report.dims["batch"].failed) == ("passed", (), ())
        assert report.skipped


@needs_gpu
@needs_gpu_wheel
class TestOnAGpu:
    CUDA = parse_target("cuda", GPU_PYTHON)

    @pytest.mark.parametrize("role", ["target", "compare"])
    def test_a_sound_model_is_quiet(self, tmp_path, role):
        report = trial(tmp_path, AGREEING, **{role: self.CUDA})
        assert_quiet(report)
        assert "CUDA" in report.target

    def test_a_baked_size_is_located(self, tmp_path):
        finding = only_failure(trial(tmp_path, BAKED, target=self.CUDA), "error")
        assert (finding.node, finding.shapes) == ("fold", {"x": (2, 4)})

    def test_a_case_over_the_memory_limit_is_skipped(self, tmp_path):
        target = parse_target(f"cuda:gpu_mem_limit={64 * 2**20}", GPU_PYTHON)
        report = trial(
            tmp_path, OUTER_PRODUCT, target=target, dims={"length": "1,2,16000"}, checks=frozenset(RAISED_KINDS)
        )
        assert (report.status, report.findings) == ("passed", ())
        assert report.skipped

    def test_a_device_that_is_not_there_is_refused(self, tmp_path):
        assert "does not start" in refusal(tmp_path, "--target", "cuda:99", "--python", GPU_PYTHON)
