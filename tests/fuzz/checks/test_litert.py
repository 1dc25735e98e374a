"""The real LiteRT, on files that imitate a converter's output."""

import shutil
from pathlib import Path

import pytest

from shapefuzz.core.targets import Target
from support.command_line import EXAMPLES, shapefuzz
from support.runtimes import needs_litert
from support.saved_cases import assert_reproduces, kept_nodes
from support.trying import only_failure, try_model

pytestmark = needs_litert
FILTERS = "<float[2, 3, 1, 1] filters = {0.5, -0.2, 0.1, 0.3, 0.8, -0.6}>"
CHANNELS_FIRST = f"""
g (float[batch, 3, 6, 8] image) => (float[batch, 2, 6, 8] features) {FILTERS} {{
  [conv] mixed = Conv (image, filters)
  [relu] features = Relu (mixed)
}}"""
CHANNELS_LAST = f"""
g (float[1, 24, 32, 3] "input_1:0") => (float[1, 2, 24, 32] features) {FILTERS} {{
  [channels_first] planes = Transpose <perm = [0, 3, 1, 2]> ("input_1:0")
  [conv] mixed = Conv (planes, filters)
  [relu] features = Relu (mixed)
}}"""


@pytest.fixture
def files():
    return pytest.importorskip("support.tflite_files")


@pytest.fixture
def converted(tmp_path, files):
    def write(*arguments, **options):
        path = tmp_path / "model.tflite"
        path.write_bytes(files.conv_relu(*arguments, **options))
        return Target("litert", file=path)

    return write


@pytest.mark.parametrize("role", ["target", "compare"])
def test_an_ordinary_change_of_layout_is_mapped_and_quiet(tmp_path, converted, role):
    tried = try_model(tmp_path, CHANNELS_FIRST, max_cases=40, **{role: converted([-1, 6, 8, 3])})
    tried.assert_quiet(strictly=True)
    assert "LiteRT" in tried.report.target
    assert any("'image' is [?, 6, 8, 3]" in note and "mapped" in note for note in tried.report.notes)


def test_equal_sizes_that_leave_the_layout_open_are_quiet(tmp_path, converted):
    try_model(
        tmp_path, CHANNELS_FIRST.replace("6, 8]", "3, 3]"), compare=converted([-1, 3, 3, 3]), max_cases=40
    ).assert_quiet(strictly=True)


def test_a_kept_layout_under_a_respelled_name_is_quiet(tmp_path, converted):
    try_model(tmp_path, CHANNELS_LAST, compare=converted([1, 24, 32, 3], name="input_1__0"), max_cases=40).assert_quiet(
        strictly=True
    )


def test_a_permuted_input_is_saved_as_the_entrance_alone(tmp_path, converted):
    target = converted([1, 32, 3, 24], name="input_1__0", order=[0, 3, 1, 2])
    finding = only_failure(try_model(tmp_path, CHANNELS_LAST, compare=target, max_cases=40).report, "interface")
    assert "permuted from [1, 24, 32, 3] to [1, 32, 3, 24]" in finding.message
    assert kept_nodes(finding.case) == ["channels_first"]
    assert_reproduces(finding.case, "interface")


def test_a_lost_dynamic_dim_is_one_finding(tmp_path, converted):
    report = try_model(tmp_path, CHANNELS_FIRST, compare=converted([1, 6, 8, 3]), max_cases=40).report
    finding = only_failure(report, "interface")
    assert report.findings == (finding,)
    assert "fixed to [1, 6, 8, 3]" in finding.message
    assert_reproduces(finding.case, "interface")


def test_wrong_values_make_a_case_that_stands_alone(tmp_path, converted, files):
    target = converted([-1, 6, 8, 3], filters=files.FILTERS[::-1])
    finding = only_failure(try_model(tmp_path, CHANNELS_FIRST, compare=target, max_cases=40).report, "target_mismatch")
    assert finding.shapes == {"image": (1, 3, 6, 8)}
    case = Path(finding.case).resolve()
    assert (case / "converted.tflite").read_bytes() == target.file.read_bytes()

    converted([-1, 6, 8, 3])
    ran = shapefuzz("replay", case, cwd=tmp_path)
    assert ran.status == 0, ran
    assert "fixed" in ran.out, ran

    moved = shutil.move(case, tmp_path / "elsewhere")
    for source in tmp_path.glob("model.*"):
        source.unlink()
    assert_reproduces(moved, "target_mismatch")
    ran = shapefuzz("replay", moved, "--reduced", cwd=tmp_path)
    assert ran.status == 1, ran
    assert "reproduced" in ran.out, ran


@pytest.mark.parametrize(("content", "said"), [(None, "does not exist"), (b"<html>" * 9, "LiteRT cannot load")])
def test_a_converted_file_that_cannot_be_used_is_no_fault(tmp_path, content, said):
    file = tmp_path / "model.tflite"
    if content:
        file.write_bytes(content)
    report = try_model(tmp_path, CHANNELS_FIRST, compare=Target("litert", file=file), max_cases=40).report
    assert (report.status, report.findings) == ("untested", ())
    assert said in report.error
    assert str(file) in report.error


def test_the_example_is_what_the_builder_writes(files):
    def read(content):
        model = files.schema.ModelT.InitFromPackedBuf(content)
        tensors = [(tensor.name, list(tensor.shape)) for tensor in model.subgraphs[0].tensors]
        return tensors, [bytes(buffer.data) for buffer in model.buffers[1:]]

    assert read((EXAMPLES / "permuted_input.tflite").read_bytes()) == read(files.permuted_input())
