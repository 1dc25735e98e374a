"""`shapefuzz fuzz`, as a user runs it."""

import importlib.util
import os
import re
import shutil

import pytest

from shapefuzz.commands.fuzzing import FuzzProgress
from shapefuzz.reports import fuzz_status
from support.building import save
from support.command_line import ENVIRONMENT, shapefuzz
from support.gated_models import DEEP_LENGTH, HEALTHY, MIXES, gated
from support.saved_cases import run_script

HAS_ATHERIS = importlib.util.find_spec("atheris") is not None
FLAGS = ("--min-dim", 1, "--dim", "batch=1..4", "--report-json", "report.json")


def fuzz(folder, cases, *words, **more):
    return shapefuzz("fuzz", "model.onnx", "--max-cases", cases, *FLAGS, *words, cwd=folder, **more)


@pytest.fixture
def without_atheris(tmp_path):
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden/sitecustomize.py").write_text("import sys\nsys.modules['atheris'] = None\n")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path / "hidden"), ENVIRONMENT.get("PYTHONPATH")]))}


def test_finds_the_one_length_that_a_smoke_test_misses(tmp_path):
    save(tmp_path / "model.onnx", gated())
    assert shapefuzz("run", "model.onnx", "--max-cases", 600, *FLAGS, cwd=tmp_path).status == 0
    assert not (tmp_path / ".shapefuzz").exists()
    ran = fuzz(tmp_path, 600)
    (finding,) = ran.report["findings"]
    assert (ran.status, finding["node"], finding["shapes"]) == (1, "fault", {"x": [1, DEEP_LENGTH]})
    assert "REPRODUCED: error" in run_script(tmp_path / finding["case"]).stdout
    assert ran.report["cases"] == 600 and ran.report["passed"] > 550
    assert ran.report["dims"]["length"]["failed"] == [[DEEP_LENGTH, DEEP_LENGTH]]
    coverage = ran.report["coverage"]
    assert coverage["found_by_fuzzing"] == [finding["id"]]
    assert ran.out.splitlines()[-2].endswith(f"ran {600 - coverage['planned_cases']} more, and found {finding['id']}.")
    assert coverage["engine"] == ("atheris" if HAS_ATHERIS else "builtin")
    assert (coverage["branches_reached"], coverage["branches"], coverage["never_reached"]) == (2, 2, [])
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "report.json", "crashes", ".shapefuzz"}


def test_without_atheris_it_says_so_and_finds_a_fault_of_a_costly_check(tmp_path, without_atheris):
    save(tmp_path / "model.onnx", gated(MIXES))
    ran = fuzz(tmp_path, 1500, env=without_atheris)
    (finding,) = ran.report["findings"]
    assert (finding["kind"], finding["shapes"]) == ("batch_mixing", {"x": [2, DEEP_LENGTH]})
    assert "Fuzzed with the built-in engine" in ran.out
    refused = fuzz(tmp_path, 10, "--engine", "atheris", env=without_atheris)
    assert refused.status == 2 and "Use --engine builtin" in refused.err


def test_the_corpus_outlives_an_export_that_breaks_the_deep_branch(tmp_path):
    save(tmp_path / "model.onnx", gated(HEALTHY))
    first = fuzz(tmp_path, 600, "--jobs", 2)
    assert (first.status, first.report["findings"], first.report["cases"]) == (0, [], 600)
    assert first.report["coverage"]["branches_reached"] == 2
    save(tmp_path / "model.onnx", gated(length="s77"))
    smoke = shapefuzz("run", "model.onnx", "--max-cases", 40, *FLAGS, cwd=tmp_path)
    assert [finding["shapes"] for finding in smoke.report["findings"]] == [{"x": [1, DEEP_LENGTH]}]
    shutil.rmtree(tmp_path / "crashes")
    resumed = fuzz(tmp_path, 200)
    assert resumed.status == 1 and resumed.report["coverage"]["resumed_recipes"] > 10


def test_names_the_branch_that_was_never_reached(tmp_path):
    save(tmp_path / "model.onnx", gated(wanted=7))
    ran = fuzz(tmp_path, 150)
    assert ran.status == 0
    assert ran.report["coverage"]["never_reached"] == ["gate/then_branch"]
    assert "Never reached: then_branch of If 'gate'." in ran.out


def test_a_model_with_nothing_to_vary_still_ends(tmp_path):
    save(tmp_path / "model.onnx", "fixed () => (float[2] y) <float[2] held = {1, 2}> { y = Relu(held) }")
    ran = shapefuzz("fuzz", "model.onnx", "--time", 1, "--report-json", "report.json", cwd=tmp_path)
    assert (ran.status, ran.report["coverage"]["lost_rounds"]) == (0, 0)


def test_several_models_need_an_end_or_a_job_each(tmp_path):
    for name in ("a", "b"):
        save(tmp_path / f"models/{name}.onnx", gated())
    ran = shapefuzz("fuzz", "models", cwd=tmp_path)
    assert ran.status == 2 and "Add --time T" in ran.err and "--jobs 2" in ran.err


def test_a_log_gets_a_plain_line_now_and_then(capsys, monkeypatch):
    progress = FuzzProgress("model.onnx", "fuzzing with atheris", 1234567, 1, 3725, 331.4, 85, 3, 4, 62)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(fuzz_status.time, "monotonic", lambda: now)
    now = 0
    status = fuzz_status.FuzzStatus()
    for now in range(0, 8 * 3600, 5):  # noqa: B007 (the clock reads it)
        status(progress)
    lines = capsys.readouterr().out.splitlines()
    assert 50 < len(lines) < 150
    assert set(lines) == {
        "model.onnx: fuzzing with atheris, 1:02:05, 1,234,567 cases (331/s), 1 failure so far, "
        "last new behaviour 1:02 ago, 3 of 4 branches reached"
    }
    assert not re.search("[\r\x1b]", "".join(lines))
