"""A mistake on the command line is named, with the way out, and is exit status 2."""

import shlex

import pytest

from support.command_line import EXAMPLES, shapefuzz

MISTAKES = {
    "rnu MODEL": ["'rnu'"],
    "run": ["Name a model"],
    "run MODEL --tiem 5": ["--tiem", "--time"],
    "run MODEL --time soon": ["'soon'", "90s"],
    "run MODEL --timeout 0": ["--timeout", "'0'"],
    "run MODEL --memory 4": ["--memory", "4G"],
    "run MODEL --max-cases 0": ["--max-cases"],
    "run MODEL --seed -1": ["--seed"],
    "run MODEL --atol nan": ["--atol"],
    "run MODEL --checks eror": ["Did you mean 'error'?"],
    "run MODEL --checks interface": ["--compare"],
    "run MODEL --target cdua": ["Did you mean 'cuda'?"],
    "run MODEL --dim batch": ["batch=1..32"],
    "run MODEL --dim batch=1 --dim batch=2": ["given twice"],
    "run MODEL --dim bacth=1": ["no dim 'bacth'", "Did you mean 'batch'?"],
    "run MODEL --dim batch=8..1": ["write 1..8"],
    "run MODEL --dim image:2=16": ["--relax image:2"],
    "run MODEL --values imag=0..1": ["no input 'imag'", "Did you mean 'image'?"],
    "run MODEL --values image=low": ["'low' is not a number"],
    "run MODEL --sample gone.npz": ["gone.npz does not exist"],
    "run MODEL --custom-ops gone.so": ["gone.so"],
    "run MODEL --dim batch=1..8 height=4": ["height=4 is no model", "--dim"],
    "run MODEL --report-json -": ["is no file", "report.json"],
    "fix MODEL --output other/": ["other/ is a folder"],
    "run .": ["holds no .onnx file"],
    "replay gone": ["'gone' does not exist"],
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_named(tmp_path, line):
    words = [EXAMPLES / "healthy.onnxtxt" if word == "MODEL" else word for word in shlex.split(line)]
    ran = shapefuzz(*words, cwd=tmp_path)
    assert (ran.status, ran.out) == (2, ""), ran
    assert all(said in ran.err for said in MISTAKES[line]), ran.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["", "run", "fuzz", "replay", "minimize", "inspect", "init"])
def test_help_imports_neither_onnx_nor_a_runtime(tmp_path, command):
    ran = shapefuzz(*command.split(), "--help", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.err.splitlines()}
    assert ran.status == 0
    assert ran.out.startswith("Usage: shapefuzz")
    assert "click" in imported
    assert imported.isdisjoint({"onnx", "onnxruntime", "openvino", "ai_edge_litert", "numpy", "hypothesis", "atheris"})
