"""The real OpenVINO, as the target and as the compared target."""

import json
from pathlib import Path

import pytest

from shapefuzz.core.targets import Target, parse_target
from support.building import save
from support.command_line import shapefuzz
from support.environments import bare_environment, only_packages
from support.runtimes import needs_openvino
from support.saved_cases import assert_reproduces, kept_nodes, run_script
from support.target_models import AGREEING, BAKED, DETERMINANT, WIDE_INTEGERS
from support.trying import only_failure, try_model

pytestmark = needs_openvino
OPENVINO = Target("openvino")
DROPOUT_FIRST = """
g (float[batch, 4] x) => (float[batch, 4] y) {
  [dropout] dropped = Dropout (x)
  [squash] squashed = Tanh (dropped)
  [negate] y = Neg (squashed)
}"""


@pytest.mark.parametrize("role", ["target", "compare"])
def test_a_sound_model_is_quiet(tmp_path, role):
    tried = try_model(tmp_path, AGREEING, max_cases=40, **{role: OPENVINO})
    tried.assert_quiet(strictly=True)
    assert "OpenVINO" in tried.report.target


def test_an_error_on_openvino_is_located_and_reproduced_there(tmp_path):
    report = try_model(tmp_path, BAKED, target=OPENVINO, dims={"batch": "1..3"}, max_cases=20).report
    finding = only_failure(report, "error")
    assert (finding.node, finding.shapes) == ("fold", {"x": (2, 4)})
    assert report.dims["batch"].passed == ((1, 1),)
    assert "import openvino" in Path(finding.case, "repro.py").read_text()
    assert_reproduces(finding.case, "error")
    assert run_script(finding.case, "passing").returncode == 0


def test_a_lost_input_name_is_saved_as_the_entrance_alone(tmp_path):
    finding = only_failure(try_model(tmp_path, DROPOUT_FIRST, compare=OPENVINO, max_cases=40).report, "interface")
    assert finding.message == "input 'x' is called 'dropped' there"
    assert kept_nodes(finding.case) == ["dropout"]


@pytest.mark.parametrize("role", ["target", "compare"])
def test_an_operator_that_openvino_lacks_is_no_fault(tmp_path, role):
    ran = shapefuzz("run", save(tmp_path / "model.onnx", DETERMINANT), f"--{role}", "openvino", cwd=tmp_path)
    assert ran.status == 2
    assert "Det" in ran.err
    assert not (tmp_path / "crashes").exists()


@pytest.mark.parametrize("option", ["device=ABACUS", "colour=red"])
def test_a_wrong_device_or_option_is_no_fault(tmp_path, option):
    report = try_model(tmp_path, AGREEING, target=parse_target(f"openvino:{option}"), max_cases=40).report
    assert (report.status, report.findings) == ("untested", ())
    assert any(word in report.error for word in option.split("="))


def test_a_model_that_fails_on_both_is_no_mismatch(tmp_path):
    only_failure(try_model(tmp_path, BAKED, compare=OPENVINO, dims={"batch": "1..3"}, max_cases=20).report, "error")


def test_a_mismatch_is_located_reduced_and_replayed(tmp_path):
    finding = only_failure(try_model(tmp_path, WIDE_INTEGERS, compare=OPENVINO, max_cases=40).report, "target_mismatch")
    case = Path(finding.case).resolve()
    assert (finding.node, finding.shapes, kept_nodes(case)) == ("widen", {"x": (1,)}, ["widen"])
    assert json.loads((case / "case.json").read_text())["compare"]["runtime"] == "openvino"
    assert_reproduces(case, "target_mismatch")

    ran = shapefuzz("replay", case, cwd=tmp_path)
    assert ran.status == 1, ran
    assert "reproduced" in ran.out, ran
    save(tmp_path / "model.onnx", WIDE_INTEGERS.replace("4294967296", "1").replace("Abs", "Sign"))
    ran = shapefuzz("replay", case, cwd=tmp_path)
    assert ran.status == 0, ran
    assert "fixed" in ran.out, ran

    without_openvino = bare_environment(tmp_path / "env", only_packages(tmp_path / "packages", "numpy"))
    ran = shapefuzz("replay", case, "--reduced", "--compare-python", without_openvino, cwd=tmp_path)
    assert ran.status == 2, ran
    assert "cannot start OpenVINO" in ran.out + ran.err, ran
