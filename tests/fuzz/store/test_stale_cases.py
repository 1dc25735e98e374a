"""The case that a run names must show its fault when it is replayed, and a replay must not pass a broken model."""

import json
import threading

import numpy as np
import onnx
from onnx import helper, numpy_helper

from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import run_model
from shapefuzz.core.settings import Settings
from support.building import build, save
from support.command_line import shapefuzz
from support.models import BAKED_BATCH
from support.saved_cases import run_both_inputs
from support.trying import try_model

FEW = ("--max-cases", 30)
DIVIDES = (
    "g (float[1, 8] x) => (float[1, 8] y) { moved = Sub(x, $%s) size = ReduceL2(moved) [divide] y = Div(moved, size) }"
)


def test_a_case_follows_an_export_that_fails_on_other_values(tmp_path):
    for value in ("0.0", "1.0"):
        save(tmp_path / "model.onnx", build(DIVIDES % value))
        assert shapefuzz("run", "model.onnx", *FEW, cwd=tmp_path).status == 1
        assert shapefuzz("replay", cwd=tmp_path).status == 1


def test_a_case_follows_new_ranges(tmp_path):
    save(tmp_path / "model.onnx", build(BAKED_BATCH))
    for sizes in ("batch=1..8", "batch=1,4..8"):
        assert shapefuzz("run", "model.onnx", "--dim", sizes, *FEW, cwd=tmp_path).status == 1
        assert shapefuzz("replay", "--dim", sizes, cwd=tmp_path).status == 1


def test_a_model_that_no_longer_loads_is_not_fixed_and_a_case_loads_no_library(tmp_path):
    save(tmp_path / "model.onnx", build(BAKED_BATCH))
    shapefuzz("run", "model.onnx", *FEW, cwd=tmp_path)
    save(tmp_path / "model.onnx", build(BAKED_BATCH.replace("$(6, 4)", "$(6, 4, 2)")))
    ran = shapefuzz("replay", "--checks", "error", cwd=tmp_path)
    assert ran.status == 1
    assert "changed" in ran.out
    (record,) = tmp_path.glob("crashes/*/*/case.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"custom_ops": ["theirs.so"]}))
    ran = shapefuzz("replay", cwd=tmp_path)
    assert ran.status == 2
    assert "If you trust it" in ran.out + ran.err
    assert shapefuzz("replay", "--crashes", "typo", cwd=tmp_path).status == 2


def test_minimize_runs_the_input_as_it_is_and_blames_its_values(tmp_path):
    save(tmp_path / "model.onnx", build("g (int64[n] ids) => (float[n] y) { y = Gather($(4,), ids) }"))
    np.save(tmp_path / "ids.npy", np.array([1, 7, 2]))
    ran = shapefuzz("minimize", "model.onnx", "--input", "ids.npy", "--values", "ids=0..3", cwd=tmp_path)
    assert ran.status == 1, ran
    assert "the model fails when 'ids' is your sample" in ran.out, ran


def test_time_on_the_command_line_outranks_the_files_count(tmp_path):
    save(tmp_path / "model.onnx", "g (float[n] x) => (float[n] y) { y = Neg(x) }")
    (tmp_path / "shapefuzz.toml").write_text("max-cases = 2\n")
    assert shapefuzz("run", "model.onnx", "--time", 1, "--report-json", "report.json", cwd=tmp_path).report["cases"] > 2


def test_sparse_weights_are_blanked(tmp_path):
    model = build("g (float[n] x) => (float[4] y) { y = Add(x, w) }")
    values, places = numpy_helper.from_array(np.float32([0.123, 0.456]), "w"), numpy_helper.from_array(np.array([0, 2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [4]))
    (kept,) = try_model(tmp_path, model, min_dim=2, max_cases=30).reduced().graph.sparse_initializer
    assert np.float32(0.123) not in numpy_helper.to_array(kept.values)


def test_mixing_in_a_sequence_input_is_reproduced(tmp_path):
    text = """g (seq(float[batch, 4]) views) => (float[batch, 4] y) {
        first = SequenceAt(views, $0)
        y = Softmax <axis = 0> (first)
    }"""
    run_both_inputs(try_model(tmp_path, text, min_dim=1, max_cases=40).case(), "batch_mixing")


def test_a_damaged_weight_is_a_load_error_with_its_case(tmp_path):
    model = build("g (float[4] x) => (float[4] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[4], raw_data=b"short")
    assert try_model(tmp_path, model).failure.kind == "load_error"


def test_a_bug_of_our_own_costs_no_finding(tmp_path):
    def breaks_later(search, findings, progress):
        smoke_search(search, findings, progress)
        findings.settle(search)
        raise KeyError("oops")

    settings = Settings(max_cases=20, crashes=tmp_path, project=tmp_path)
    path = save(tmp_path / "model.onnx", build(BAKED_BATCH))
    report = run_model(path, settings, breaks_later, lambda event: None, threading.Event())
    assert report.status == "untested"
    assert len(report.failures) == 1
    assert "KeyError('oops')" in report.error
