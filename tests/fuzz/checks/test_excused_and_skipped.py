"""When a check is skipped or a difference is excused, and what the report then says."""

from pathlib import Path

import numpy as np

from shapefuzz.checks.nonfinite import NaN
from shapefuzz.commands.smoke import smoke_search
from shapefuzz.search.runlog import Result
from support import models
from support.building import build, save
from support.command_line import FEW, command
from support.models import quantised_softmax
from support.trying import try_model

LINEAR = "g (float[batch, 4] x) => (float[batch, 3] y) { [dense] h = MatMul(x, $(4, 3))  [bias] y = Add(h, $(3,)) }"
# The rows are the batch only at a width of 8.
FOLDED = "g (float[batch, width] x) => (float[rows, 2] y) { flat = Reshape(x, $[-1, 8])  y = MatMul(flat, $(8, 2)) }"


def test_a_reference_that_fails_too_excuses_neither_a_stated_range_nor_a_sample():
    save(Path("model.onnx"), build(models.POSITION_TABLE))
    np.savez("long.npz", x=np.zeros((1, 60, 8), np.float32))
    run = ("run", "model.onnx", "--compare", "onnx:model.onnx", "--reduce-time", "1ms", *FEW)
    statuses = [command(*run, *flags).status for flags in ([], ["--dim", "length=1..64"], ["--sample", "long.npz"])]
    assert statuses == [0, 1, 1]


def test_rows_that_are_folded_away_are_not_checked_for_mixing(tmp_path):
    report = try_model(tmp_path, FOLDED, dims={"batch": "8,16", "width": "1"}, max_cases=20).report
    assert report.skipped_checks["batch_mixing"] == "no output is known to have a row for each sample"


def test_a_run_none_of_whose_checks_can_be_made_is_untested(tmp_path):
    report = try_model(tmp_path, LINEAR, checks=frozenset({"padding_sensitive"}), max_cases=10).report
    assert report.status == "untested"
    assert "none of the checks could be made" in report.error
    assert try_model(tmp_path, LINEAR, checks=frozenset({"batch_mixing"}), max_cases=10).report.status == "passed"


def test_dynamic_quantisation_excuses_only_what_it_explains(tmp_path):
    healthy = try_model(tmp_path, quantised_softmax(1), min_dim=1, max_cases=30, reduce_time=0)
    assert (healthy.report.status, healthy.warning("batch_mixing").node) == ("passed", "quantise")
    assert try_model(tmp_path, quantised_softmax(0), min_dim=1, max_cases=30).failure.node == "softmax"


def test_a_difference_that_shows_only_where_results_vary_is_no_finding_of_its_own(tmp_path):
    def search(search, findings, progress):
        explored = smoke_search(search, findings, progress)
        varying = next(each for each in search.log.candidates if each.symptom.kind == "nondeterministic")
        fluke = NaN(output="y", node="join")
        search.log.remember(varying.failing, Result("failed", (fluke,), ran=True))
        search.consider(varying.failing, fluke)
        return explored

    # Up to a length of 4 the slice is empty, and Concat leaves its share of the result unwritten.
    text = """g (float[length, 40] x) => (float[?, 80] y) {
        rest = Slice(x, $[4], $[100000])  both = ReduceMax(x, $[0])  count = Shape <end = 1> (rest)
        some = Max(count, $[1])  target = Concat <axis = 0> (some, $[40])  rows = Expand(both, target)
        [join] y = Concat <axis = 1> (rows, rest)
    }"""
    report = try_model(tmp_path, text, search, min_dim=1, max_cases=60, reduce_time=0).report
    assert ([finding.kind for finding in report.findings], report.notes) == (["nondeterministic"], ())
