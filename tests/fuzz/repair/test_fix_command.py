"""`shapefuzz fix` and `shapefuzz.fix`: what they write, what they say, and what they refuse."""

import json
import os
import re
import shutil
from pathlib import Path

import onnx
import pytest

import shapefuzz
from support.building import save
from support.command_line import EXAMPLES, FEW, ROOT, command, refusal
from support.static_exports import assert_computes, export

STATIC = """g (float[<<b>>, 2, 300] x) => (float[<<b>>, 4] y) {
    [flatten] flat = Reshape(x, $[<<b>>, -1])
    [project] y = MatMul(flat, $(600, 4)) }"""
FIX = ("fix", "model.onnx", "--relax", "x:0", *FEW)


def static(**keywords):
    model = export(STATIC, b=1)
    model.metadata_props.add(key="licence", value="MIT")
    onnx.save(model, "model.onnx", **keywords)


def test_a_verified_repair_keeps_all_else_and_lists_its_edits():
    static()
    ran = command(*FIX, "--output", "new/fixed.onnx", "--report-json", "report.json")
    report = json.loads(Path("report.json").read_text())["repair"]
    assert (ran.status, report["status"], report["search"]["status"]) == (0, "verified", "passed")
    assert "Reshape 'flatten': [1, -1] becomes [-1, 600]" in report["edits"]
    assert all(line in ran.out for line in (*report["edits"], *report["verified"], "Wrote new/fixed.onnx, verified."))
    before, after = onnx.load("model.onnx"), onnx.load("new/fixed.onnx")
    assert [node.name for node in after.graph.node] == ["flatten", "project"]
    assert (after.metadata_props, after.opset_import) == (before.metadata_props, before.opset_import)
    assert (sorted(os.listdir()), os.listdir("new")) == (["model.onnx", "new", "report.json"], ["fixed.onnx"])


def test_external_weights_are_copied_beside_the_output():
    static(save_as_external_data=True, location="weights.bin")
    assert shapefuzz.fix("model.onnx", "new/fixed.onnx", relax=["x:0"], max_cases=40).status == "verified"
    Path("weights.bin").unlink()
    assert sorted(os.listdir("new")) == ["fixed.onnx", "fixed.onnx.data"]
    assert_computes("new/fixed.onnx", export(STATIC, b=3))


@pytest.mark.parametrize("output", ["model.onnx", "link.onnx", "old.data", "old", "folder", "fixed.onnxtxt"])
def test_the_model_and_its_weights_are_never_overwritten(output):
    static(save_as_external_data=True, location="old.data")
    os.link("model.onnx", "link.onnx")
    Path("folder").mkdir()
    before = {file: file.read_bytes() for file in Path().glob("*.*")}
    assert f"--output {output} " in refusal(*FIX, "--output", output)
    assert {file: file.read_bytes() for file in Path().glob("*.*")} == before


def test_an_output_that_cannot_be_written_leaves_nothing():
    static()
    assert "cannot be written" in refusal(*FIX, "--output", "model.onnx/fixed.onnx")
    assert os.listdir() == ["model.onnx"]


def test_a_refusal_is_one_line_and_keeps_the_old_output():
    save(Path("model.onnx"), export("g (float[1, 3] x) => (float[1, 3] y) { [share] y = Softmax <axis = 0> (x) }"))
    Path("fixed.onnx").write_text("old")
    ran = command(*FIX, "--output", "fixed.onnx")
    (line,) = ran.err.splitlines()
    assert (ran.status, ran.out, Path("fixed.onnx").read_text()) == (2, "", "old")
    assert "Softmax 'share' would get [batch, 3] and work across its rows" in line


def test_doubts_give_status_1_until_the_source_settles_them():
    graph = "g (float[1, 8] x) => (float[1, 1] y) { sum = ReduceSum(x, $[1])\n [mean] y = Div(sum, $8.0) }"
    save(Path("model.onnx"), export(graph))
    ran = command("fix", "model.onnx", "--relax", "x:1", "--output", "fixed.onnx", *FEW)
    assert ran.status == 1
    assert "Div 'mean': its constant 8 is kept, but may have been computed from length" in ran.out
    report = shapefuzz.fix(
        "model.onnx", "fixed.onnx", relax=["x:1"], max_cases=40, compare=lambda x: x.mean(1, keepdims=True)
    )
    assert (report.status, report.doubts) == ("verified", ())


def test_a_failure_that_is_left_gives_status_1():
    graph = "g (float[1, 3] x) => (float[1, 3] y) { size = Abs(x)\n [divide] y = Div(x, size) }"
    save(Path("model.onnx"), export(graph))
    ran = command(*FIX, "--output", "fixed.onnx")
    assert ran.status == 1
    assert "Div 'divide'" in ran.out
    assert Path("fixed.onnx").exists()
    assert "Wrote fixed.onnx. A failure remains: output 'y' holds NaN" in ran.out


def test_a_static_model_is_told_its_flag_and_an_edit_that_repeats_is_said_once():
    graph = """g (float[1, 2, 3] x) => (float[1, 6] y) {
        [one] flat = Reshape(x, $[1, 6])
        [other] again = Reshape(x, $[1, 6])
        y = Mul(flat, again) }"""
    save(Path("model.onnx"), export(graph))
    assert "add --relax x:0." in command("fix", "model.onnx", "--output", "fixed.onnx").err
    assert ": [1, 6] becomes [-1, 6], and the same in 1 more node" in command(*FIX, "--output", "fixed.onnx").out


def test_the_same_change_to_other_numbers_or_to_other_values_is_said_once():
    graph = """g (float[1, 12] x, float[1, 12] z) => (float[1, 12] y) {
        pairs = Reshape(x, $[1, 6, 2])
        triples = Reshape(pairs, $[1, 4, 3])
        flat = Reshape(triples, $[1, 12])
        y = Mul(flat, z) }"""
    save(Path("model.onnx"), export(graph))
    report = shapefuzz.fix("model.onnx", "fixed.onnx", relax=["x:0"], max_cases=10)
    assert len(report.edits) == 6
    assert report.distinct_edits == (
        "Reshape 'Reshape_pairs': [1, 6, 2] becomes [-1, 6, 2], and likewise in 2 more nodes",
        "the declared type of 'x' becomes float32[batch, 12], and the same for 2 more values",
    )


def test_a_contract_that_accepted_the_pin_does_not_hide_the_new_sizes():
    save(Path("model.onnx"), export(STATIC.replace("float[<<b>>", "float[batch"), b=1))
    Path("shapefuzz.toml").write_text('[dims]\nbatch = "1"\n')
    report = shapefuzz.fix("model.onnx", "fixed.onnx", max_cases=40)
    assert report.status == "verified"
    assert report.search.dims["batch"].passed[0][1] > 1


def test_the_worked_example_gives_the_report_that_its_page_shows():
    page = (ROOT / "docs" / "repair-internals.md").read_text(encoding="utf-8")
    model, report = re.findall(r"^```text\n(.*?)^```", page, re.S | re.M)[:2]
    Path("heads.onnxtxt").write_text(model)
    (line,) = re.findall(r"^shapefuzz (fix .*)", page, re.M)
    ran = command(*line.split(), *FEW)
    assert ran.status == 0
    assert " ".join(report.split()) in " ".join(ran.out.split())
    named = re.findall(r"`(\w+\.py)`", page)
    assert set(named) == {file.name for file in (ROOT / "fuzz/shapefuzz/repair").glob("[a-z]*.py")}


def test_the_manual_runs_as_it_is_written():
    shutil.copytree(EXAMPLES, "examples")
    page = (ROOT / "docs" / "fixing.md").read_text(encoding="utf-8")
    (program,) = re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)  # test_docs.py plays its shell commands
    exec(program, {})
    graph = "g (float[1, 1, <<h>>, <<w>>] image) => (float[1, 1, <<h>>, 1] y) { sum = ReduceSum(image, $[3])\n {} }"
    graph = graph.replace("{}", "y = Div(sum, $<<float(w)>>)")
    save(Path("at_224.onnx"), export(graph, h=224, w=224))
    save(Path("at_320x416.onnx"), export(graph, h=320, w=416))
    Path("source.py").write_text("def model(image):\n    return image.mean(3, keepdims=True)\n")
    compared = re.findall(r"^shapefuzz (fix at_224.*)", page, re.M)
    assert [command(*line.split(), *FEW).status for line in compared] == [0, 0]


def test_the_last_search_says_whether_it_left_out_empty_inputs(tmp_path):
    model, fixed = EXAMPLES / "baked_batch.onnxtxt", tmp_path / "fixed.onnx"
    assert "not run: empty inputs" in command("fix", model, "--output", fixed).out
    assert "not run: empty inputs" not in command("fix", model, "--output", fixed, "--dim", "batch=0..4").out
