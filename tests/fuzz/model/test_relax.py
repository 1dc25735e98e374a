"""--relax: what stops a static axis from being dynamic."""

import pytest

from harness import save, shapefuzz
from target_trials import AGREEING, assert_quiet, assert_reproduces, only_failure, trial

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
    assert (ran.status, "reproduced" in ran.out) == (1, True), ran


def test_the_suggested_fixes_are_enough_despite_old_annotations(tmp_path):
    report = trial(tmp_path, STATIC.replace("= {1, ", "= {-1, "), relax=("input:0",), min_dim=1)
    assert_quiet(report)
    (dim,) = report.dims.values()
    assert dim.passed[0][1] >= 32


def test_the_same_axis_of_two_inputs_is_one_dim(tmp_path):
    graph = "g (float[1, 4] a, float[1, 2] b) => (float[1, 6] y) { y = Concat <axis = 1> (a, b) }"
    assert_quiet(trial(tmp_path, graph, relax=("a:0", "b:0")))


def test_a_width_that_a_weight_fixes_is_blamed_on_its_node(tmp_path):
    report = trial(tmp_path, AGREEING.replace("batch", "1"), relax=("x:-1",))
    assert only_failure(report, "error").node == "project"


@pytest.mark.parametrize("axis", ["input:3", "inptu:0", "input"])
def test_an_unknown_axis_is_refused_with_those_that_there_are(tmp_path, axis):
    report = trial(tmp_path, STATIC, relax=(axis,))
    assert report.status == "untested"
    assert f"has no axis {axis!r} to relax; it has 'input:0', 'input:1' and 'input:2'" in report.error
