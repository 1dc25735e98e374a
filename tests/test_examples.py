"""Each command of examples/README.md tells the story that stands above it."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from support.command_line import EXAMPLES, FEW, command
from support.runtimes import needs_litert, needs_openvino
from support.saved_cases import run_script

_LINES = re.findall(r"```sh\nshapefuzz (.*)", (EXAMPLES / "README.md").read_text(encoding="utf-8"))
COMMANDS = {Path(words[1]).stem: words for words in map(shlex.split, _LINES)}
FORMULAS = {"unet": "height % 4 == 0 and width % 4 == 0", "patches": "(height // 4) * (width // 4) == 16"}


@pytest.fixture
def example(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    return lambda name: command(*COMMANDS[name], *FEW, "--report-json", "report.json")


def only_finding(ran, kind, severity="failure"):
    (finding,) = ran.report["findings"]
    assert (finding["kind"], finding["severity"]) == (kind, severity)
    assert ran.status == (severity == "failure")
    script = run_script(ran.folder / finding["case"])
    assert script.returncode == 1, script
    assert f"REPRODUCED: {kind}" in script.stdout, script
    return finding


def test_each_model_has_a_command_and_a_test():
    models = {path.stem for path in EXAMPLES.glob("*.onnxtxt")}
    assert models == set(COMMANDS)
    assert {f"test_{name}" for name in models - FORMULAS.keys()} <= set(globals())


def test_baked_batch(example):
    ran = example("baked_batch")
    finding = only_finding(ran, "error")
    assert (finding["node"], finding["origin"]) == ("classify", "flatten")
    assert finding["shapes"] == {"image": [2, 3, 32, 32]}
    assert ran.report["dims"]["batch"]["passed"] == [[1, 1]]
    assert "the model fails when batch is over 1" in ran.out
    assert "[-1, 4]" in ran.out


def test_healthy(example):
    ran = example("healthy")
    assert (ran.status, ran.report["findings"], ran.report["dims"]["batch"]["failed"]) == (0, [], [])


@pytest.mark.parametrize(("name", "formula"), FORMULAS.items())
def test_a_rule_on_both_sides(example, name, formula):
    ran = example(name)
    assert (ran.status, ran.report["envelope"]["formula"], ran.report["envelope"]["basis"]) == (1, formula, "proved")


def test_empty_after_reduce_max(example):
    ran = example("empty_after_reduce_max")
    finding = only_finding(ran, "error")
    assert finding["node"] == "as_column"
    assert finding["origin"] == "keep"
    assert not finding["empty_input"]
    assert "nothing is detected" in ran.out


def test_no_detections(example):
    ran = example("no_detections")
    assert only_finding(ran, "empty_output", "warning")["node"] == "keep"
    assert "[0, 4]" in ran.out


@needs_openvino
def test_lost_input_name(example):
    ran = example("lost_input_name")
    assert only_finding(ran, "interface")["node"] == "dropout"
    assert "input 'features' is called 'dropped'" in ran.out


@needs_litert
def test_permuted_input(example):
    ran = example("permuted_input")
    only_finding(ran, "interface")
    assert "permuted from [1, 24, 32, 3] to [1, 32, 3, 24]" in ran.out
