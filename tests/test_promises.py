"""What a release offered keeps working, and what it stored keeps opening. Add to these lists, and never take away."""

import dataclasses
import inspect
import json
import shutil

import pytest

import hypothesis_onnx
import shapefuzz as package
from shapefuzz.cli.main import shapefuzz as cli
from shapefuzz.core import results
from support.command_line import ROOT, shapefuzz
from support.saved_cases import run_script

_RANGES = (
    "--dim --where --min-dim --values --config --no-config --checks --atol --rtol --strict --compare --compare-python"
)
_RUNTIME = "--target --python --custom-ops --timeout --memory"
_SEARCH = "--time --max-cases --seed --jobs --sample --relax --reduce-time"
_REPORTS = "--crashes --report-json --report-junit"
FLAGS = {
    "run": f"{_RANGES} {_RUNTIME} {_SEARCH} {_REPORTS} --report-html",
    "fuzz": f"{_RANGES} {_RUNTIME} {_SEARCH} {_REPORTS} --report-html --scheduler --engine",
    "replay": f"{_RANGES} {_RUNTIME} {_REPORTS} --model --reduced",
    "minimize": f"{_RANGES} {_RUNTIME} {_REPORTS} --report-html --input --reduce-time",
    "inspect": f"--dim --min-dim --values --config --no-config --sample --relax {_RUNTIME}",
    "fix": f"{_RANGES} {_RUNTIME} --output --relax --sample --time --max-cases --seed --jobs --report-json",
    "profile": f"--dim --where --min-dim --values --config --sample {_RUNTIME} --time --report-json --report-html",
    "init": f"--dim --min-dim --values --config --sample --time --max-cases --seed --jobs --crashes {_RUNTIME}",
}
FIELDS = {
    results.ModelReport: "model status cases passed skipped seconds findings dims grid inputs nodes target seed notes "
    "skipped_checks error interrupted strict coverage envelope skipped_cases comparison",
    results.Finding: "id kind severity node op origin message shapes empty_input diagnosis branch known known_reason "
    "case found_after_seconds dims sets_limit same_cause_as flaky minimal case_nodes case_bytes when "
    "basis cause_key replay_flags",
    results.Diagnosis: "headline symptom cause source fix accept caveat then works reference fix_command",
    results.DimReport: "passed failed multiple_of tied_to branches proved",
    results.Replayed: "case outcome detail id headline model severity known fails",
}
STORED = sorted((ROOT / "tests" / "stored").iterdir())
COMMITTED = [
    case
    for name in ("baked_batch", "empty_after_reduce_max", "no_detections")
    for case in (ROOT / "crashes" / f"examples.{name}.onnxtxt").iterdir()
]


def test_the_public_names():
    assert package.__all__ == ["Report", "assert_passed", "check", "fix"]
    assert hypothesis_onnx.__all__ == ["InputError", "from_model"]
    assert list(inspect.signature(package.check).parameters) == ["model", "config", "settings"]
    assert {"dims", "values", "min_dim", "samples"} <= set(inspect.signature(hypothesis_onnx.from_model).parameters)


@pytest.mark.parametrize("verb", FLAGS)
def test_the_flags(verb):
    assert set(FLAGS[verb].split()) - {flag for given in cli.commands[verb].params for flag in given.opts} == set()


@pytest.mark.parametrize("shape", FIELDS)
def test_the_report_fields(shape):
    assert set(FIELDS[shape].split()) - {field.name for field in dataclasses.fields(shape)} == set()


@pytest.mark.parametrize("stored", STORED, ids=lambda folder: folder.name)
def test_a_stored_project_opens_whole(tmp_path, stored):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    shutil.move(tmp_path / "corpus", tmp_path / ".shapefuzz" / "corpus")
    assert shapefuzz("replay", "--report-json", "report.json", cwd=tmp_path).status == 0
    (case,) = json.loads((tmp_path / "report.json").read_text())["cases"]
    assert case["outcome"] == "reproduced"
    assert case["known"]
    ran = shapefuzz("fuzz", "--max-cases", 100, "--report-json", "report.json", cwd=tmp_path)
    assert (ran.status, [finding["id"] for finding in ran.report["findings"]]) == (0, [case["id"]])
    assert ran.report["coverage"]["resumed_recipes"] == len(list(stored.glob("corpus/*/*.json"))) > 0


def test_the_committed_cases_reproduce(tmp_path):
    assert COMMITTED
    for flags in ([], ["--reduced"]):
        shapefuzz("replay", *COMMITTED, *flags, "--no-config", "--report-json", "report.json", cwd=tmp_path)
        cases = json.loads((tmp_path / "report.json").read_text())["cases"]
        assert [case["outcome"] for case in cases] == ["reproduced"] * len(COMMITTED)
    for case in COMMITTED:
        assert (run_script(case).returncode, run_script(case, "passing").returncode) == (1, 0)
