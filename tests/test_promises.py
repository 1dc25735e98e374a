"""What a release offered keeps working, and what it stored keeps opening. Add to these lists, and never take away."""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import pytest

import hypothesis_onnx
import shapefuzz as package
from shapefuzz.cli.main import shapefuzz as cli
from shapefuzz.config.document import find_config
from shapefuzz.config.keys import Layer
from shapefuzz.config.project import Project
from shapefuzz.core import results
from support.command_line import ROOT, command, shapefuzz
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
FORMATS = sorted((ROOT / "tests" / "stored").glob("format_*"))
# A project as release 0.1 wrote it, with a case of each check that stores what it read from the model.
RELEASE = ROOT / "tests" / "stored" / "release_0_1"
RELEASE_IDS = {
    "mixing.onnxtxt": "batch_mixing-centre-c9a297",
    "padding.onnxtxt": "padding_sensitive-mean-15c771",
    "steps.onnxtxt": "step_mismatch-count-2dd339",
    "converted.onnxtxt": "target_mismatch-scale-ee40b0",
}
COMMITTED = [
    case
    for name in ("baked_batch", "empty_after_reduce_max", "no_detections")
    for case in (ROOT / "crashes" / f"examples.{name}.onnxtxt").iterdir()
]


def unpack(stored, folder):
    """The corpus is stored under another name, since git ignores .shapefuzz."""
    shutil.copytree(stored, folder, dirs_exist_ok=True)
    shutil.move(folder / "corpus", folder / ".shapefuzz" / "corpus")


@pytest.fixture
def released_project(tmp_path, monkeypatch):
    unpack(RELEASE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    return tmp_path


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


@pytest.mark.parametrize("stored", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_project_opens_whole(tmp_path, stored):
    unpack(stored, tmp_path)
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


@pytest.mark.parametrize("flags", [[], ["--reduced"]], ids=["whole", "reduced"])
def test_the_cases_of_a_release_reproduce(released_project, flags):
    ran = command("replay", *flags, "--report-json", "report.json")
    cases = json.loads((released_project / "report.json").read_text())["cases"]
    assert {case["id"]: case["outcome"] for case in cases} == dict.fromkeys(RELEASE_IDS.values(), "reproduced")
    assert [case["id"] for case in cases if case["known"]] == [RELEASE_IDS["converted.onnxtxt"]]
    assert ran.status == 1


@pytest.mark.parametrize("model", RELEASE_IDS)
def test_a_run_gives_the_finding_ids_of_a_release(released_project, model):
    shutil.rmtree(released_project / "crashes")
    ran = command("run", model, "--max-cases", 30, "--report-json", "report.json")
    assert [finding["id"] for finding in ran.report["findings"]] == [RELEASE_IDS[model]]
    is_known = model == "converted.onnxtxt"
    assert ran.status == (0 if is_known else 1)


def test_the_config_of_a_release_is_read(released_project):
    ((_, settings),) = Project(find_config(), Layer("", {})).plan([Path("padding.onnxtxt")])
    assert settings.dims == {"batch": "1..4", "length": "1..16"}
    assert settings.where == ("batch * length <= 32",)
    assert settings.min_dim == 1


def test_the_corpus_of_a_release_is_resumed(released_project):
    ran = shapefuzz("fuzz", "padding.onnxtxt", "--max-cases", 60, "--report-json", "report.json", cwd=released_project)
    stored = list(RELEASE.glob("corpus/*/*.json"))
    assert stored
    assert ran.report["coverage"]["resumed_recipes"] == len(stored)
