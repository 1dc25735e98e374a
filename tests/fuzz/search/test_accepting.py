"""An accept line offers no size with a failure or with unchecked results, and says why it offers none."""

import numpy as np
import pytest

from shapefuzz.core.targets import parse_target
from support.building import build
from support.trying import try_model

QUICK = {"max_cases": 40, "reduce_time": 0, "min_dim": 1}


def test_no_batch_is_offered_at_which_mixing_could_not_be_judged(tmp_path):
    text = "g (float[batch, 3] x) => (float[2, 3] y) { y, places = TopK <axis = 0> (x, $[2]) }"
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert (said.headline, said.accept) == ("the model fails when batch is 1", None)
    assert "the results could not be checked" in said.caveat


def test_a_batch_of_one_is_offered_where_only_some_values_show_the_mixing(tmp_path):
    text = """g (float[batch, 1] x) => (float[batch, 1] y) {
        size = Abs(x)  peak = ReduceMax <keepdims = 0> (size)  floor = Max(peak, $(2.0))  y = Div(x, floor)
    }"""
    tried = try_model(tmp_path, text, reduce_time=0, min_dim=1)
    assert (tried.failure.kind, tried.failure.when) == ("batch_mixing", None)
    assert tried.failure.diagnosis.accept == "--dim batch=1"
    batch = tried.report.dims["batch"]
    assert batch.passed == ((1, 1),)


def test_no_size_is_offered_at_which_the_failing_check_could_not_judge(tmp_path):
    """Past a length of 8 the results differ from the reference's, and at 3 the reference gives none."""
    reference = tmp_path / "source.py"
    reference.write_text("def model(x):\n    assert x.shape[1] != 3\n    return x + (x.shape[1] > 8)\n")
    text = "g (float[1, length] x) => (float[1, length] y) { y = Identity(x) }"
    said = try_model(tmp_path, text, compare=parse_target(f"python:{reference}:model"), **QUICK).failure.diagnosis
    assert said.headline.endswith("when length is over 8")
    assert said.accept is None
    assert "the results could not be checked" in said.caveat


def test_no_size_is_offered_while_another_failure_shows_at_it(tmp_path):
    text = """g (float[1, length] x) => (float[1, 4] y) {
        best, places = TopK(x, $[4])  size = Abs(best)  y = Log(size)
    }"""
    failures = {finding.kind: finding for finding in try_model(tmp_path, text, **QUICK).report.failures}
    assert failures["error"].diagnosis.accept is None
    assert failures["error"].diagnosis.avoid == "--dim length=4.."
    known = {failures["nonfinite"].id: "a blank input never comes"}
    findings = try_model(tmp_path, text, known=known, **QUICK).report.findings
    assert [finding.diagnosis.accept for finding in findings if finding.kind == "error"] == ["--dim length=4.."]


def test_any_number_of_whole_groups_is_offered(tmp_path):
    text = """g (float[batch, 3] x) => (float[clips, 3] y) {
        clips = Reshape(x, $[-1, 4, 3])  y = ReduceMean <keepdims = 0> (clips, $[1])
    }"""
    assert try_model(tmp_path, text, **QUICK).failure.diagnosis.accept == "--dim batch=4..:4"


def flattened_picture_plus(table):
    text = """g (float[1, 2, height, width] x) => (float[1, cells, 2] y) {
        flat = Reshape(x, $[1, 2, -1])  cells = Transpose <perm = [0, 2, 1]> (flat)  y = Add(cells, table)
    }"""
    return build(text, table=np.asarray(table, np.float32)[None])


@pytest.mark.parametrize("order", [1, -1], ids=["x first", "y first"])
def test_a_baked_grid_is_offered_only_in_the_shape_that_it_was_made_for(tmp_path, order):
    grid = [(8 * x + 4, 8 * y + 4)[::order] for y in range(3) for x in range(5)]
    said = try_model(tmp_path, flattened_picture_plus(grid), **QUICK).failure.diagnosis
    assert "width == 5" in said.accept or "--dim width=5" in said.accept
    assert "a constant grid of one shape" in said.caveat


def test_a_learnt_table_is_offered_in_every_shape_of_its_area_with_a_warning(tmp_path):
    table = np.random.default_rng(0).normal(size=(15, 2))
    said = try_model(tmp_path, flattened_picture_plus(table), **QUICK).failure.diagnosis
    assert said.accept == "--where 'height * width == 15'"
    assert "the others may give wrong results" in said.caveat


@pytest.mark.parametrize(
    "features",
    [
        "pooled = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (x)  flat = Flatten(pooled)",
        "a = ReduceMax(x, $[2])  b = ReduceMax(x, $[3])  c = Flatten(a)  d = Flatten(b)  flat = Concat<axis=1>(c, d)",
    ],
    ids=["a wide pool", "sum"],
)
def test_no_shape_is_offered_where_several_give_the_number_of_features(tmp_path, features):
    text = f"g (float[1, 1, height, width] x) => (float[1, 2] y) {{ {features}  y = MatMul(flat, $(12, 2)) }}"
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert (said.accept, said.works) == (None, None)
    assert "several shapes fit one fixed size" in said.caveat


def test_a_limit_on_a_sum_is_offered(tmp_path):
    text = """g (float[1, a] x, float[1, b] z) => (float[1, 6] y) {
        both = Concat <axis = 1> (x, z)  y, places = TopK(both, $[6])
    }"""
    assert try_model(tmp_path, text, **QUICK).failure.diagnosis.accept == "--where 'a + b >= 6'"


@pytest.mark.parametrize(
    ("body", "accept"),
    [
        ("z = Add(x, $(1, 12, 4))", "--dim length=12"),
        ("z = Expand(x, $[1, 12, 4])", "--dim length=12"),
        ("z = Mul(x, $(3, 12, 4))", "--dim batch=3 --dim length=12"),
        (
            "half = Slice(x, $[0], $[9223372036854775807], $[1], $[2])  up = Tile(half, $[1, 2, 1])  z = Add(x, up)",
            "--dim length=2..:2",
        ),
    ],
)
def test_a_size_of_one_that_is_broadcast_is_not_offered(tmp_path, body, accept):
    text = f"g (float[batch, length, 4] x) => (float[rows, 4] y) {{ {body}  y = ReduceMax <keepdims = 0> (z, $[1]) }}"
    failures = try_model(tmp_path, text, checks=frozenset(["error"]), **QUICK).report.failures
    assert {failure.diagnosis.accept for failure in failures} == {accept}


def test_no_size_is_offered_at_which_a_pool_hangs_over_its_input(tmp_path):
    text = """g (float[1, 1, length] x) => (float[1, 2] y) {
        first = MaxPool <kernel_shape = [3], strides = [2]> (x)
        second = MaxPool <kernel_shape = [3], strides = [2]> (first)
        flat = Flatten(second)  y = MatMul(flat, $(1, 2))
    }"""
    report = try_model(tmp_path, text, checks=frozenset(["error"]), **QUICK).report
    assert eval(report.envelope.formula, {"length": 5})
    assert {failure.diagnosis.accept for failure in report.failures} == {"--dim length=7..10"}
    assert all("when length is under 7, a pool's window" in each.diagnosis.caveat for each in report.failures)


def test_no_size_is_said_to_work_at_which_another_failure_shows(tmp_path):
    text = """g (float[batch, 2] x) => (float[batch, 2] y) {
        groups = Reshape(x, $[4, -1, 2])  mean = ReduceMean(groups, $[0])  centred = Sub(groups, mean)
        y = Reshape(centred, $[-1, 2])
    }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    assert {failure.kind for failure in failures} == {"error", "batch_mixing"}
    assert {failure.diagnosis.works for failure in failures} == {None}


def test_no_flags_are_offered_beside_a_failure_of_the_values_whose_example_they_happen_to_leave_out(tmp_path):
    text = """g (float[1, length] x) => (float[1, 4] y) { size = Abs(x)  logs = Log(size)  y = Add(logs, $(1, 4)) }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    assert {(failure.kind, failure.diagnosis.accept) for failure in failures} == {("error", None), ("nonfinite", None)}


def test_cells_that_are_folded_back_by_constant_sides_are_offered_only_in_that_shape(tmp_path):
    text = """g (float[1, 2, height, width] x) => (float[1, 2, ?, ?] y) {
        flat = Reshape(x, $[1, 2, -1])  placed = Add(flat, $(1, 2, 15))
        picture = Reshape(placed, $[1, 2, 3, 5])  active = Relu(picture)  y = Conv(active, $(2, 2, 1, 1))
    }"""
    failures = try_model(tmp_path, text, checks=frozenset(["error"]), **QUICK).report.failures
    for said in {failure.diagnosis for failure in failures}:
        assert "--dim width=5" in said.accept
        assert "5 x 3" not in (said.works or "")


def test_no_shape_of_a_video_is_offered_where_only_its_volume_is_fixed(tmp_path):
    text = "g (float[1, 2, frames, height, width] x) => (y) { flat = Reshape(x, $[1, 2, -1])  y = Add(flat, $(2, 24)) }"
    said = try_model(tmp_path, text, checks=frozenset(["error"]), **QUICK).failure.diagnosis
    assert (said.accept, said.works) == (None, None)
    assert "give the frames, height and width of the export" in said.caveat


def test_the_pixels_of_a_patch_are_not_taken_for_a_baked_grid(tmp_path):
    text = """g (float[1, 4, height, width] x) => (y) {
        flat = Reshape(x, $[1, 4, -1])  placed = Add(flat, $(1, 4, 6))  cells = Transpose <perm = [0, 2, 1]> (placed)
        patches = Reshape(cells, $[-1, 1, 2, 2])  y = Conv(patches, $(1, 1, 1, 1))
    }"""
    said = try_model(tmp_path, text, checks=frozenset(["error"]), **QUICK).failure.diagnosis
    assert said.accept == "--where 'height * width == 6'"
