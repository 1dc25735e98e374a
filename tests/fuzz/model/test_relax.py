"""--relax: what stops a static axis from being dynamic."""

import pytest

from support.building import save
from support.command_line import shapefuzz
from support.saved_cases import assert_reproduces
from support.target_models import AGREEING
from support.trying import only_failure, try_model

# Exported at batch 1, with that size baked into two Reshapes and into the shape annotations.
STATIC = """
g (float[1, 2, 3] input) => (float[1, 3, 2] output)
<int64[2] row = {1, 6}, int64[3] pairs = {1, 3, 2}, float[1, 6] flat> {
  [flatten] flat = Reshape (input, row)
  [squash] squashed = Tanh (flat)
  [unflatten] output = Reshape (squashed, pairs)
}"""
FLAGS = ("--max-cases", 40, "--reduce-time", 600, "--report-json", "report.json")


def test_a_static_model_passes_and_the_flag_that_it_suggests_finds_each_blocker(tmp_path):
    model = save(tmp_path / "model.onnx", STATIC)
    before = model.read_bytes()
    ran = shapefuzz("run", "model.onnx", *FLAGS, cwd=tmp_path)
    assert (ran.status, ran.report["findings"]) == (0, [])
    assert "--relax input:0" in ran.out

    ran = shapefuzz("run", "model.onnx", "--relax", "input:0", *FLAGS, cwd=tmp_path)
    (finding,) = [finding for finding in ran.report["findings"] if finding["severity"] == "failure"]
    assert (ran.status, finding["node"], finding["shapes"]) == (1, "flatten", {"input": [2, 2, 3]})
    assert "[-1, 6]" in finding["diagnosis"]["fix"]
    (later,) = finding["diagnosis"]["then"]
    assert "'unflatten'" in later
    assert "[-1, 3, 2]" in later
    assert later in ran.out
    assert model.read_bytes() == before
    assert_reproduces(tmp_path / finding["case"], "error")

    ran = shapefuzz("replay", finding["case"], cwd=tmp_path)
    assert ran.status == 1, ran
    assert "reproduced" in ran.out, ran


def test_the_suggested_fixes_are_enough_despite_old_annotations(tmp_path):
    tried = try_model(tmp_path, STATIC.replace("= {1, ", "= {-1, "), relax=("input:0",), min_dim=1, max_cases=40)
    tried.assert_quiet(strictly=True)
    (dim,) = tried.report.dims.values()
    assert dim.passed[0][1] >= 32


def test_the_same_axis_of_two_inputs_is_one_dim(tmp_path):
    graph = "g (float[1, 4] a, float[1, 2] b) => (float[1, 6] y) { y = Concat <axis = 1> (a, b) }"
    try_model(tmp_path, graph, relax=("a:0", "b:0"), max_cases=40).assert_quiet(strictly=True)


def test_a_width_that_a_weight_fixes_is_blamed_on_its_node(tmp_path):
    report = try_model(tmp_path, AGREEING.replace("batch", "1"), relax=("x:-1",), max_cases=40).report
    assert only_failure(report, "error").node == "project"


@pytest.mark.parametrize("axis", ["input:3", "inptu:0", "input"])
def test_an_unknown_axis_is_refused_with_those_that_there_are(tmp_path, axis):
    report = try_model(tmp_path, STATIC, relax=(axis,), max_cases=40).report
    assert report.status == "untested"
    assert f"has no axis {axis!r} to relax; it has 'input:0', 'input:1' and 'input:2'" in report.error
