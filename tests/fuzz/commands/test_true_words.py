"""Models on which an easy answer would be a false one."""

import shlex
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import core_models as models
from core_models import build, try_model
from harness import run_script, save
from in_process import FEW, command
from shapefuzz.checks.nonfinite import NaN
from shapefuzz.commands.smoke import smoke_search
from shapefuzz.reports import notes
from shapefuzz.search.runlog import Result

LINEAR = "g (float[batch, 4] x) => (float[batch, 3] y) { [dense] h = MatMul(x, $(4, 3))  [bias] y = Add(h, $(3,)) }"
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


def with_weight(text, node, value):
    model = build(text)
    name = next(each.input[1] for each in model.graph.node if each.name == node)
    tensor = next(each for each in model.graph.initializer if each.name == name)
    array = numpy_helper.to_array(tensor).copy()
    array.flat[0] = value
    tensor.CopyFrom(numpy_helper.from_array(array, name))
    return model


@pytest.mark.parametrize(("node", "value"), [("dense", np.nan), ("dense", np.inf), ("bias", np.nan)])
def test_a_damaged_weight_is_a_failure(tmp_path, node, value):
    failure = try_model(tmp_path, with_weight(LINEAR, node, value), min_dim=1, max_cases=20, reduce_time=0).failure
    assert (failure.kind, failure.node, "in its weight" in failure.diagnosis.cause) == ("nonfinite", node, True)


def test_an_infinity_that_is_added_as_a_mask_is_no_finding(tmp_path):
    try_model(tmp_path, with_weight(LINEAR, "bias", -np.inf), min_dim=1, max_cases=20).assert_quiet()


def test_a_model_that_is_never_finite_is_untested_and_fails_on_a_sample(tmp_path):
    text = "g (float[n] x) => (float[n] y) { zero = Sub(x, x)  y = Div(zero, zero) }"
    report = try_model(tmp_path, text, min_dim=1, max_cases=20).report
    assert (report.status, "gave finite results" in report.error) == ("untested", True)
    np.savez("real.npz", x=np.ones(3, np.float32))
    assert try_model(tmp_path, text, min_dim=1, max_cases=20, samples=(Path("real.npz"),)).failure.kind == "nonfinite"


def test_a_reference_that_fails_too_excuses_neither_a_stated_range_nor_a_sample():
    save(Path("model.onnx"), build(models.POSITION_TABLE))
    np.savez("long.npz", x=np.zeros((1, 60, 8), np.float32))
    run = ("run", "model.onnx", "--compare", "onnx:model.onnx", "--reduce-time", "1ms", *FEW)
    statuses = [command(*run, *flags).status for flags in ([], ["--dim", "length=1..64"], ["--sample", "long.npz"])]
    assert statuses == [0, 1, 1]


def test_rows_that_are_folded_away_are_not_checked_for_mixing(tmp_path):
    report = try_model(tmp_path, FOLDED, dims={"batch": "8,16", "width": "1"}, max_cases=20).report
    assert report.skipped_checks["batch_mixing"] == "no output has an axis as long as the batch"


def test_a_run_none_of_whose_checks_can_be_made_is_untested(tmp_path):
    report = try_model(tmp_path, LINEAR, checks=frozenset({"padding_sensitive"}), max_cases=10).report
    assert (report.status, "none of the checks could be made" in report.error) == ("untested", True)
    assert try_model(tmp_path, LINEAR, checks=frozenset({"batch_mixing"}), max_cases=10).report.status == "passed"


def test_a_server_may_not_batch_where_the_rows_are_the_batch_only_at_a_small_size():
    save(Path("model.onnx"), build(FOLDED))
    ran = command("profile", "model.onnx", "--dim", "width=8,128", "--dim", "batch=1..4")
    assert "max_batch_size: 0  # the batch is not the first axis" in ran.out


def test_slices_that_a_release_may_fuse_need_even_sides():
    save(Path("model.onnx"), build(FOCUS))
    assert "height and width must each be even" in command("run", "model.onnx", "--min-dim", 1, *FEW).out
    assert command("init", "model.onnx", *FEW).status == 0
    dims = tomllib.loads(Path("shapefuzz.toml").read_text())["models"]["model.onnx"]["dims"]
    assert [spec.startswith("2..") and spec.endswith(":2") for spec in dims.values()] == [True, True]


def test_a_window_is_no_baked_size_and_a_tangled_rule_is_offered_as_multiples(tmp_path):
    report = try_model(tmp_path, WINDOWS, min_dim=1, max_cases=40, reduce_time=0).report
    said = next(finding.diagnosis for finding in report.failures if finding.node == "windows")
    assert said.headline == "the model fails at some sizes where height or width is no multiple of 8"
    assert "baked" not in said.cause
    flags = [word for finding in report.failures for word in shlex.split(finding.diagnosis.accept)]
    assert command("run", "model.onnx", "--min-dim", 1, *flags, *FEW).status == 0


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


def test_ids_that_are_stated_past_their_table_leave_the_proof(tmp_path):
    text = "g (int64[batch] ids) => (float[batch, 4] y) { y = Gather($(30, 4), ids) }"
    tried = try_model(tmp_path, text, values={"ids": "0..30"}, min_dim=1, max_cases=30, reduce_time=0)
    assert (tried.failure.op, tried.report.envelope.basis) == ("Gather", "proved")


def test_a_length_of_zero_is_a_warning_in_a_static_model_too(tmp_path):
    text = """g (float[1, 6] x, int64[1] lengths) => (float[1, 6] y) {
        seen = Less($[0, 1, 2, 3, 4, 5], lengths)  weights = Cast <to = 1> (seen)
        total = ReduceSum(weights)  y = Div(x, total)
    }"""
    tried = try_model(tmp_path, text, max_cases=30, reduce_time=0)
    assert (tried.report.status, tried.warning("nonfinite").op) == ("passed", "Div")


def test_the_repair_line_keeps_the_reference_that_verified_it():
    save(Path("model.onnx"), build(models.BAKED_BATCH))
    healthy = build(models.BAKED_BATCH)
    target = next(tensor for tensor in healthy.graph.initializer if list(tensor.dims) == [2])
    target.CopyFrom(numpy_helper.from_array(np.array([-1, 6]), target.name))
    onnx.save(healthy, "healthy.onnx")
    ran = command("run", "model.onnx", "--compare", "onnx:healthy.onnx", "--min-dim", 1, *FEW)
    assert "shapefuzz fix model.onnx --compare onnx:healthy.onnx --output" in ran.out


QUANTISED = """
g (float[batch, 4] x) => (float[batch, 3] y) {
    [quantise] bytes, scale, zero = DynamicQuantizeLinear(x)
    sums = MatMulInteger(bytes, weights, zero)
    real = Cast <to = 1> (sums)
    logits = Mul(real, scale)
    [softmax] y = Softmax <axis = AXIS> (logits)
}"""


def quantised(axis):
    return build(QUANTISED.replace("AXIS", str(axis)), weights=np.eye(4, 3, dtype=np.int8) * 3)


def test_dynamic_quantisation_excuses_only_what_it_explains(tmp_path):
    healthy = try_model(tmp_path, quantised(1), min_dim=1, max_cases=30, reduce_time=0)
    assert (healthy.report.status, healthy.warning("batch_mixing").node) == ("passed", "quantise")
    assert try_model(tmp_path, quantised(0), min_dim=1, max_cases=30).failure.node == "softmax"


def test_a_fault_that_is_now_a_warning_elsewhere_is_not_fixed():
    save(Path("model.onnx"), build("g (float[batch, 4] x) => (float[batch, 4] y) { y = Softmax <axis = 0> (x) }"))
    assert command("run", "model.onnx", "--min-dim", 1, *FEW).status == 1
    save(Path("model.onnx"), quantised(1))
    assert command("replay").out.startswith("changed")


def test_a_reduced_case_whose_input_was_an_inner_value_reproduces():
    text = """g (int64[batch, 3] ids) => (float[batch, 1] y) {
        rows = Gather($(20, 1), ids)  pooled = ReduceSum <keepdims = 0> (rows, $[1])
        [mean] shared = ReduceMean(pooled, $[0])  y = Add(pooled, shared)
    }"""
    save(Path("model.onnx"), build(text))
    assert command("run", "model.onnx", "--min-dim", 1, *FEW).status == 1
    assert command("replay", "--reduced").out.startswith("reproduced")


@pytest.mark.parametrize(("flags", "status"), [([], 1), (["--sample", "k.npz"], 1), (["--where", "k <= 20"], 0)])
def test_a_stated_range_of_values_is_held_to_whatever_runs_first(flags, status):
    text = "g (float[batch, 20] x, int64[1] k) => (float[batch, n] y) { y, places = TopK(x, k) }"
    save(Path("model.onnx"), build(text))
    np.savez("k.npz", x=np.ones((1, 20), np.float32), k=np.array([5]))
    assert command("run", "model.onnx", "--values", "k=1..500", "--min-dim", 1, *flags, *FEW).status == status


def test_a_difference_that_shows_only_where_results_vary_is_no_finding_of_its_own(tmp_path):
    def search(search, settings, draft):
        smoke_search(search, settings, draft)
        varying = next(suspect for suspect in search.log.suspects if suspect.symptom.kind == "nondeterministic")
        fluke = NaN(output="y", node="join")
        search.log.remember(varying.recipe, Result("failed", (fluke,), ran=True))
        search.suspect(varying.recipe, fluke)

    # Up to a length of 4 the slice is empty, and Concat leaves its share of the result unwritten.
    text = """g (float[length, 40] x) => (float[?, 80] y) {
        rest = Slice(x, $[4], $[100000])  both = ReduceMax(x, $[0])  count = Shape <end = 1> (rest)
        some = Max(count, $[1])  target = Concat <axis = 0> (some, $[40])  rows = Expand(both, target)
        [join] y = Concat <axis = 1> (rows, rest)
    }"""
    report = try_model(tmp_path, text, search, min_dim=1, max_cases=60, reduce_time=0).report
    assert ([finding.kind for finding in report.findings], report.notes) == (["nondeterministic"], ())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("g (float[h, w] x) => (float[12] y) { y = Reshape(x, $[12]) }", [notes.PASSED_BESIDE_SOME_SIZES]),
        (
            "g (float[n] x) => (float[n] y) { size = ReduceL2(x)  y = Div(x, size) }",
            [notes.PASSED_ON_SOME_VALUES],
        ),
        (models.BAKED_BATCH, []),
    ],
)
def test_a_table_says_when_a_size_that_passed_can_still_fail(tmp_path, text, said):
    report = try_model(tmp_path, text, min_dim=1, max_cases=60, reduce_time=0).report
    assert (report.status, [note for note in report.notes if "listed as passed" in note]) == ("failed", said)


def test_a_bad_id_in_a_sample_sets_no_limit_and_hides_none(tmp_path):
    text = """g (int64[1, length] ids) => (float[1, length, 4] y) {
        [words] found = Gather($(30, 4), ids)  count = Shape <start = 1> (ids)
        places = Slice($(1, 40, 4), $[0], count, $[1])  [positions] y = Add(found, places)
    }"""
    np.savez("real.npz", ids=np.array([[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 99, 12]]))
    report = try_model(tmp_path, text, samples=(Path("real.npz"),), min_dim=1, max_cases=60, reduce_time=0).report
    assert {finding.node: finding.diagnosis.headline for finding in report.failures} == {
        "words": "the model fails when 'ids' runs past the 30 rows of its table",
        "positions": "length works up to 40",
    }
    assert report.dims["length"].passed == ((1, 40),)


def test_a_graph_that_takes_no_size_is_not_asked_for_a_sample(tmp_path):
    text = "g (float[n] x) => (float[?] y) { pairs = Concat <axis = 0> (x, x)  [odd] y = Reshape(pairs, $[7]) }"
    report = try_model(tmp_path, text, max_cases=20, reduce_time=0).report
    assert (report.status, "every size fails at Reshape 'odd' or before it" in report.error) == ("untested", True)


@pytest.mark.parametrize(("source", "said"), [("x", "depends on the values"), ("$(1,)", "cannot follow the numbers")])
def test_values_are_blamed_for_a_blind_spot_only_if_they_reach_it(source, said):
    text = f"g (float[n] x) => (float[?] y) {{ w = Sin({source})  at = Cast <to = 7> (w)  y = Tile(x, at) }}"
    save(Path("model.onnx"), build(text))
    assert said in " ".join(command("inspect", "model.onnx").out.split())
