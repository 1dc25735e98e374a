"""What replay, minimize and repro.py say about a case is true of that case."""

from pathlib import Path

import numpy as np

from support import models
from support.building import build, save
from support.command_line import FEW, command
from support.models import quantised_softmax
from support.saved_cases import run_script
from support.trying import try_model


def test_minimize_reports_only_what_the_input_shows():
    text = """g (float[n] x) => (float[3] y) {
        [pairs] paired = Reshape(x, $[-1, 2])  flat = Reshape(paired, $[-1])  [best] y, places = TopK(flat, $[3])
    }"""
    save(Path("model.onnx"), build(text))
    np.savez("input.npz", x=np.ones(33, np.float32))
    ran = command("minimize", "model.onnx", "--input", "input.npz", "--report-json", "report.json")
    assert [finding["node"] for finding in ran.report["findings"]] == ["pairs"]


def test_a_script_shows_the_error_that_its_readme_quotes(tmp_path):
    tried = try_model(tmp_path, models.POSITION_TABLE, min_dim=1, max_cases=20)
    assert tried.failure.message in " ".join(run_script(tried.failure.case).stdout.split())


def test_a_fault_that_is_now_a_warning_elsewhere_is_not_fixed():
    save(Path("model.onnx"), build("g (float[batch, 4] x) => (float[batch, 4] y) { y = Softmax <axis = 0> (x) }"))
    assert command("run", "model.onnx", "--min-dim", 1, *FEW).status == 1
    save(Path("model.onnx"), quantised_softmax(1))
    assert command("replay").out.startswith("changed")


def test_a_reduced_case_whose_input_was_an_inner_value_reproduces():
    text = """g (int64[batch, 3] ids) => (float[batch, 1] y) {
        rows = Gather($(20, 1), ids)  pooled = ReduceSum <keepdims = 0> (rows, $[1])
        [mean] shared = ReduceMean(pooled, $[0])  y = Add(pooled, shared)
    }"""
    save(Path("model.onnx"), build(text))
    assert command("run", "model.onnx", "--min-dim", 1, *FEW).status == 1
    assert command("replay", "--reduced").out.startswith("reproduced")
