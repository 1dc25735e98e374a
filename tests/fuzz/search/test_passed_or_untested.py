"""A model passes only if what decides its verdict was run or proved."""

import json
import signal
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

import shapefuzz
from shapefuzz.commands.smoke import smoke_search
from support import models
from support.building import build, save
from support.command_line import command
from support.trying import try_by_default, try_model

GENERATION = """
g (int64[batch, new] input_ids, int64[batch, new] position_ids, float[batch, past, 4] past_key)
  => (float[batch, total, 4] present) {
    words = Gather($(100, 4), input_ids)
    [positions] places = Gather($(32, 4), position_ids)
    summed = Add(words, places)
    present = Concat <axis = 1> (past_key, summed)
}"""
# The values decide a size, so nothing is proved.
UNPROVED = """
g (float[length] x) => (float[2, n] y) {
    raised = Exp(x)
    found = NonZero(raised)
    first, places = TopK(found, $[1])
    pair = Concat <axis = 0> (first, places)
    y = Cast <to = 1> (pair)
}"""


def caches(count, shape, body):
    inputs = ", ".join(f"float[{shape}] past_{n}" for n in range(count))
    outputs = ", ".join(f"float[?, ?, ?, ?] present_{n}" for n in range(count))
    joins = "\n".join(f"present_{n} = Concat <axis = 2> (past_{n}, placed)" for n in range(count))
    return f"g (float[batch, 8, length, 128] x, {inputs}) => ({outputs}) {{ {body}\n{joins} }}"


def test_a_limit_is_confirmed_on_the_part_of_the_graph_that_fits_the_memory(tmp_path):
    body = "size = Shape <start = 2, end = 3> (past_0) [position] row = Gather($(512, 128), size) placed = Add(x, row)"
    dims = {"past": "0..2047", "batch": "1", "length": "1"}
    tried = try_model(tmp_path, caches(16, "batch, 8, past, 128", body), dims=dims, memory=2**24, max_cases=10)
    assert (tried.failure.diagnosis.headline, tried.failure.node) == (
        "the model fails when past is over 511",
        "position",
    )


def test_many_inputs_with_unnamed_dims_do_not_use_up_the_cases(tmp_path):
    body = """size = Shape <start = 2, end = 3> (x)  rows = Slice($(512, 128), $[0], size)
        [add_positions] placed = Add(x, rows)"""
    tried = try_model(tmp_path, caches(40, "?, 8, ?, 128", body), max_cases=3, reduce_time=0)
    assert tried.failure.diagnosis.headline == "the model fails when length is over 512"


def test_positions_that_run_out_in_generation_are_a_warning_until_a_stated_range_reaches_them(tmp_path):
    tried = try_model(tmp_path, GENERATION, min_dim=1, max_cases=20)
    tried.assert_passed()
    assert tried.warning("error").diagnosis.headline == "the model fails in generation when past + new is over 32"
    assert try_model(tmp_path, GENERATION, min_dim=1, max_cases=20, dims={"past": "0..32"}).failure.node == "positions"
    try_model(tmp_path, GENERATION, min_dim=1, max_cases=20, where=("past + new <= 32",)).assert_quiet()


def test_the_table_clears_no_length_at_which_ordinary_positions_run_out(tmp_path):
    dims = try_model(tmp_path, GENERATION, min_dim=1, max_cases=200, reduce_time=0).report.dims
    assert 31 <= dims["new"].passed[-1][1] <= 32
    assert dims["past"].passed[-1][1] == 31


def test_minimize_says_that_the_positions_of_a_real_input_run_past_their_table():
    save(Path("model.onnx"), build(GENERATION))
    cache = np.zeros((1, 32, 4), np.float32)
    np.savez("input.npz", input_ids=np.array([[1]]), position_ids=np.array([[32]]), past_key=cache)
    ran = command("minimize", "model.onnx", "--input", "input.npz")
    assert ran.status == 1
    assert "runs past the 32 rows of its table" in ran.out
    assert "every input" not in ran.out


def test_a_stated_end_that_was_neither_run_nor_proved_is_untested_in_every_report():
    save(Path("model.onnx"), build(UNPROVED))
    flags = ["--dim", "length=1..9000000", "--max-cases", 30, "--report-json", "r.json", "--report-junit", "r.xml"]
    ran = command("run", "model.onnx", "--memory", "16MB", *flags)
    [report] = json.loads(Path("r.json").read_text())["models"]
    assert (ran.status, report["status"]) == (2, "untested")
    assert "length=9000000" in report["error"] and report["error"].endswith("Raise --memory.")
    assert {"sizes": {"length": 9000000}, "limit": "--memory", "inputs": []} in report["skipped_cases"]
    assert report["dims"]["length"]["passed"][-1][1] < 9000000
    assert ElementTree.parse("r.xml").find(".//error") is not None
    assert command("run", "model.onnx", *flags).status == 0


@pytest.mark.parametrize("listed", [0, -1], ids=["its own id", "an id of the same cause"])
def test_a_known_failure_does_not_stand_in_for_a_stated_end(tmp_path, listed):
    text = UNPROVED.replace("x) =>", "x, float[batch] w) =>").replace(
        "    y = Cast <to = 1> (pair)",
        """[first] odd = Reshape(w, $[-1, 2])  [second] one = Reshape(odd, $[2])  sum = ReduceSum(one)
        counts = Cast <to = 1> (pair)  y = Add(counts, sum)""",
    )
    limits = {"dims": {"length": "1..9000000"}, "min_dim": 1, "memory": 2**24, "max_cases": 30, "reduce_time": 0}
    failures = try_model(tmp_path, text, **limits).report.failures
    assert len(failures) == 2
    report = try_model(tmp_path, text, known={failures[listed].id: "accepted"}, **limits).report
    assert report.status == "untested"
    assert report.failures == ()
    assert "length=9000000" in report.error


def test_a_model_that_does_not_load_neither_passes_as_known_nor_calls_other_findings_gone():
    save(Path("model.onnx"), build("g (float[batch, 3] x) => (float[batch, 3] y) { y = Add(x, $(5,)) }"))
    Path("shapefuzz.toml").write_text('known = { error-other-123456 = "accepted" }')
    report = shapefuzz.check("model.onnx")
    assert (report.status, report.notes) == ("failed", ())
    report = shapefuzz.check("model.onnx", known={report.failures[0].id: "accepted"})
    assert report.status == "untested"
    assert "no input ran" in report.error


def test_a_stated_end_that_is_proved_need_not_be_run(tmp_path):
    tried = try_model(tmp_path, models.DYNAMIC_BATCH, dims={"batch": "1..90000000"}, max_cases=20)
    tried.assert_passed()
    batch = tried.report.dims["batch"]
    assert batch.proved == "1.."
    assert batch.passed[-1][1] < 90000000


def test_too_few_cases_for_the_deciding_ones_is_untested(tmp_path):
    report = try_model(tmp_path, UNPROVED, dims={"length": "1..5000"}, max_cases=1).report
    assert report.status == "untested"
    assert report.error.endswith("Raise --max-cases.")


def test_a_config_beside_the_model_suggests_a_size(tmp_path):
    text = """
    g (float[length] x) => (float[1] y) {
        whole = IsNaN(x)
        flags = Not(whole)
        counts = Cast <to = 7> (flags)
        count = ReduceSum(counts)
        doubled = Add(count, count)
        hit = Equal(doubled, $[1554])
        index = Cast <to = 7> (hit)
        [lookup] y = Gather($[1.0], index)
    }"""
    (tmp_path / "config.json").write_text('{"text_config": {"max_position_embeddings": 777}}')
    assert try_model(tmp_path, text, max_cases=120, reduce_time=0).failure.shapes == {"x": (777,)}


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGSTOP", "SIGKILL", "SIGTERM"])
def test_one_signal_to_the_worker_is_a_note(tmp_path, name):
    def search(search, findings, progress):
        worker = search.oracle.variant.runner._worker.process
        psutil.Process(worker.pid).send_signal(getattr(signal, name))
        return smoke_search(search, findings, progress)

    tried = try_model(tmp_path, models.DYNAMIC_BATCH, search, min_dim=1, max_cases=20, timeout=3)
    tried.assert_quiet()
    assert [note for note in tried.report.notes if note.startswith("A worker")]


@pytest.mark.parametrize("change", [Path.unlink, lambda path: save(path, build(models.POSITION_TABLE))])
def test_a_model_that_changes_during_the_run_is_untested(tmp_path, change):
    def search(search, findings, progress):
        explored = smoke_search(search, findings, progress)
        change(tmp_path / "model.onnx")
        return explored

    report = try_model(tmp_path, models.BAKED_BATCH, search, max_cases=10).report
    assert report.status == "untested", report.error
    assert report.findings == (), report.error
    assert "while it was being tested" in report.error, report.error


def test_a_default_run_states_a_far_limit_without_saving_an_input_of_that_size(tmp_path):
    """A quantised average refuses 2**24 pixels, which here take 256 MB."""
    text = """g (float[1, 4, height, width] x) => (float[1, 4, 1, 1] y) {
        bytes = QuantizeLinear(x, $0.1, zero)  real = DequantizeLinear(bytes, $0.1, zero)
        mean = GlobalAveragePool(real)
        rounded = QuantizeLinear(mean, $0.1, zero)  y = DequantizeLinear(rounded, $0.1, zero)
    }"""
    tried = try_by_default(tmp_path, build(text, zero=np.array(128, np.uint8)))
    tried.assert_quiet()
    assert "16777215" in tried.report.envelope.formula
    assert tried.report.skipped_cases
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.pb")) < 2**20
