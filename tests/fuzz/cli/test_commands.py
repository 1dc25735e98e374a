"""The real commands, and what they print. Set UPDATE_SNAPSHOTS=1 to accept a change of wording."""

import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from shapefuzz.commands.minimizing import examine_samples
from shapefuzz.core.results import exit_status
from support.building import build, save
from support.command_line import shapefuzz
from support.models import BAKED_BATCH, DYNAMIC_BATCH, POSITION_TABLE
from support.saved_cases import node_names
from support.trying import try_model

SNAPSHOTS = Path(__file__).parent / "snapshots"
# What changes with the machine, with a release of the runtime, or with the number of boundaries.
MASKS = {
    r"ONNX Runtime \S+,": "ONNX Runtime <version>,",
    r"\d+\.\d s\b": "<time>",
    r"(fails at \S.*?=\d+): .*": r"\1: <the runtime's words>",
    r"(?m)^\S+: .*, \d+ s(, \d+ failures? so far)?\n": "",
}
ENCODER = """encoder (int64[batch, length] input_ids, int64[rows, columns] attention_mask) => (float[batch, 4] pooled) {
    [embed] words = Gather($(100, 4), input_ids)
    [cast] mask = Cast <to = 1> (attention_mask)
    [widen] weights = Unsqueeze(mask, $[2])
    [hide] kept = Mul(words, weights)
    [total] total = ReduceSum <keepdims = 0> (kept, $[1])
    [count] count = ReduceSum <keepdims = 0> (weights, $[1])
    [mean] pooled = Div(total, count)
}"""


def assert_matches_snapshot(name, text):
    for pattern, mask in MASKS.items():
        text = re.sub(pattern, mask, text)
    snapshot = SNAPSHOTS / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text, encoding="utf-8", newline="\n")
    assert text == snapshot.read_text(encoding="utf-8")


def run(folder, text, command, *flags):
    save(folder / "model.onnx", build(text))
    return shapefuzz(command, "model.onnx", *flags, cwd=folder)


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    return run(tmp_path_factory.mktemp("failed"), BAKED_BATCH, "run", "--max-cases=60", "--report-json=report.json")


def test_a_failure_reads_as_it_did(failed):
    assert (failed.status, failed.err) == (1, "")
    assert_matches_snapshot("failure", failed.out)


def test_the_json_report_keeps_to_its_contract(failed):
    report = failed.report
    [finding] = report["findings"]
    assert (report["model"], report["status"], report["cases"]) == ("model.onnx", "failed", 60)
    assert report["dims"]["batch"].items() >= {"passed": [[1, 1]], "failed": [[0, 0], [2, 64]]}.items()
    expected = {
        "kind": "error",
        "severity": "failure",
        "node": "hidden",
        "op": "Gemm",
        "origin": "flatten",
        "shapes": {"x": [2, 3, 8, 8]},
        "empty_input": False,
        "known": False,
        "case": f"crashes/model/{finding['id']}",
    }
    assert {key: finding[key] for key in expected} == expected


def test_the_printed_replay_line_shows_the_failure_again(failed):
    line = re.search(r"replay +shapefuzz (.*)", failed.out)[1]
    assert shapefuzz(*shlex.split(line), cwd=failed.folder).status == 1


def test_warnings_read_as_they_did(tmp_path):
    ran = run(tmp_path, ENCODER, "run", "--max-cases=200")
    assert (ran.status, ran.err) == (0, "")
    assert_matches_snapshot("warning", ran.out)


def test_a_clean_run_reads_as_it_did_and_leaves_nothing_behind(tmp_path):
    ran = run(tmp_path, DYNAMIC_BATCH, "run", "--max-cases=60", "--min-dim=1")
    assert (ran.status, ran.err) == (0, "")
    assert_matches_snapshot("clean", ran.out)
    assert [entry.name for entry in tmp_path.iterdir()] == ["model.onnx"]


def test_inspect_reads_as_it_did(tmp_path):
    ran = run(tmp_path, ENCODER, "inspect")
    assert (ran.status, ran.err) == (0, "")
    assert_matches_snapshot("inspect", ran.out)


def test_minimize_shrinks_a_given_input_to_the_edge_and_finds_a_passing_one(tmp_path):
    np.save(tmp_path / "input.npy", np.full((1, 777, 8), 0.625, np.float32))
    ran = run(tmp_path, POSITION_TABLE, "minimize", "--input=input.npy", "--report-json=report.json")
    [finding] = ran.report["findings"]
    assert (ran.status, finding["node"], finding["shapes"]) == (1, "lookup", {"x": [1, 51, 8]})
    case = tmp_path / finding["case"]
    assert (case / "passing").is_dir()
    assert all(np.float32(0.625).tobytes() not in file.read_bytes() for file in case.rglob("*.pb"))


def test_minimize_needs_no_input_for_a_load_error(tmp_path):
    tried = try_model(tmp_path, BAKED_BATCH.replace("$[1, -1]", "$[-1, -1]"), examine_samples)
    assert (tried.failure.kind, node_names(tried.reduced())) == ("load_error", ["flatten"])


def test_minimize_asks_for_an_input_when_the_model_loads(tmp_path):
    report = try_model(tmp_path, BAKED_BATCH, examine_samples).report
    assert exit_status([report]) == 2
    assert "--input FILE" in report.error


def test_minimize_says_so_when_the_input_passes(tmp_path):
    np.save(tmp_path / "input.npy", np.ones((1, 3, 8, 8), np.float32))
    tried = try_model(tmp_path, BAKED_BATCH, examine_samples, samples=(tmp_path / "input.npy",))
    assert (tried.report.status, tried.report.findings) == ("passed", ())
    assert "nothing to minimise" in tried.report.notes[0]
