"""The rules, notes and next steps that commands print hold for the model."""

import shlex
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from shapefuzz.reports import notes, plain
from support import models
from support.building import build, save
from support.command_line import FEW, command
from support.trying import try_model

# Four slices of a picture, as a detector's first layer takes them.
FOCUS = """
g (float[1, 2, height, width] x) => (float[1, 8, ?, ?] y) {
    a = Slice(x, $[0, 0], $[9223372036854775807, 9223372036854775807], $[2, 3], $[2, 2])
    b = Slice(x, $[0, 1], $[9223372036854775807, 9223372036854775807], $[2, 3], $[2, 2])
    c = Slice(x, $[1, 0], $[9223372036854775807, 9223372036854775807], $[2, 3], $[2, 2])
    d = Slice(x, $[1, 1], $[9223372036854775807, 9223372036854775807], $[2, 3], $[2, 2])
    [join] y = Concat <axis = 1> (a, b, c, d)
}"""
WINDOWS = """
g (float[batch, 1, height, width] x) => (float[batch, ?, 4, ?, 4, 4] y) {
    patches = Conv <strides = [2, 2]> (x, $(4, 1, 2, 2))
    last = Transpose <perm = [0, 2, 3, 1]> (patches)
    rows = Shape <end = 1> (last)  high = Shape <start = 1, end = 2> (last)  wide = Shape <start = 2, end = 3> (last)
    down = Div(high, $[4])  across = Div(wide, $[4])
    target = Concat <axis = 0> (rows, down, $[4], across, $[4, 4])
    [windows] y = Reshape(last, target)
}"""
# The rows are the batch only at a width of 8.
FOLDED = "g (float[batch, width] x) => (float[rows, 2] y) { flat = Reshape(x, $[-1, 8])  y = MatMul(flat, $(8, 2)) }"


def test_a_server_may_not_batch_where_the_rows_are_the_batch_only_at_a_small_size():
    save(Path("model.onnx"), build(FOLDED))
    ran = command("profile", "model.onnx", "--dim", "width=8,128", "--dim", "batch=1..4")
    assert "max_batch_size: 0  # the batch is not the first axis" in ran.out


def test_slices_that_a_release_may_fuse_need_even_sides():
    save(Path("model.onnx"), build(FOCUS))
    assert "the model fails when height or width is odd" in command("run", "model.onnx", "--min-dim", 1, *FEW).out
    assert command("init", "model.onnx", *FEW).status == 0
    dims = tomllib.loads(Path("shapefuzz.toml").read_text())["models"]["model.onnx"]["dims"]
    assert [spec.startswith("2..") and spec.endswith(":2") for spec in dims.values()] == [True, True]


def test_a_window_is_no_baked_size_and_its_limit_can_be_accepted(tmp_path):
    report = try_model(tmp_path, WINDOWS, min_dim=1, max_cases=40, reduce_time=0).report
    said = next(finding.diagnosis for finding in report.failures if finding.node == "windows")
    assert said.headline == "the model fails when height or width is under 8, or height % 8 or width % 8 is over 1"
    assert "baked" not in said.cause
    flags = [word for finding in report.failures for word in shlex.split(finding.diagnosis.accept)]
    assert command("run", "model.onnx", "--min-dim", 1, *flags, *FEW).status == 0


def test_the_repair_line_keeps_the_reference_that_verified_it():
    save(Path("model.onnx"), build(models.BAKED_BATCH))
    healthy = build(models.BAKED_BATCH)
    target = next(tensor for tensor in healthy.graph.initializer if list(tensor.dims) == [2])
    target.CopyFrom(numpy_helper.from_array(np.array([-1, 6]), target.name))
    onnx.save(healthy, "healthy.onnx")
    ran = command("run", "model.onnx", "--compare", "onnx:healthy.onnx", "--min-dim", 1, *FEW)
    assert "shapefuzz fix model.onnx --compare onnx:healthy.onnx --output" in ran.out


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "g (float[n] x) => (float[n] y) { size = ReduceL2(x)  y = Div(x, size) }",
            [notes.PASSED_ON_SOME_VALUES],
        ),
        (models.BAKED_BATCH, []),
    ],
)
def test_a_table_says_when_a_size_that_passed_can_still_fail(tmp_path, text, said):
    report = try_model(tmp_path, text, min_dim=1, max_cases=60, reduce_time=0).report
    assert (report.status, [note for note in report.notes if note.startswith("A failure above")]) == ("failed", said)


def test_a_table_names_the_other_dim_that_decides_whether_a_size_works(tmp_path):
    text = "g (float[batch, h, w] x) => (float[batch, 12] y) { y = Reshape(x, $[0, 12]) }"
    report = try_model(tmp_path, text, min_dim=1, max_cases=60, reduce_time=0).report
    failed = {label: cell for label, _, cell in plain.dim_table(report)}
    assert failed["batch"] == "-"
    assert failed["h"].endswith("; others, depending on w")


def test_a_graph_that_takes_no_size_has_failed(tmp_path):
    text = "g (float[n] x) => (float[?] y) { pairs = Concat <axis = 0> (x, x)  [odd] y = Reshape(pairs, $[7]) }"
    report = try_model(tmp_path, text, max_cases=20, reduce_time=0).report
    assert (report.status, [finding.node for finding in report.failures]) == ("failed", ["odd"])


@pytest.mark.parametrize(
    ("source", "said"), [("x", "may depend on the values"), ("$(1,)", "cannot follow the numbers")]
)
def test_values_are_blamed_for_a_blind_spot_only_if_they_reach_it(source, said):
    text = f"g (float[n] x) => (float[?] y) {{ w = Sin({source})  at = Cast <to = 7> (w)  y = Tile(x, at) }}"
    save(Path("model.onnx"), build(text))
    assert said in " ".join(command("inspect", "model.onnx").out.split())
