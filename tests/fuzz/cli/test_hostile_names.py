"""Names from a model stay text. They steer no path, run no code, and reach no terminal as control codes."""

import ast
import os
import re

import pytest

from shapefuzz.core.events import Finished
from shapefuzz.reports.terminal import TerminalReport
from shapefuzz.store.naming import finding_id, model_folder
from support.building import build, save
from support.saved_cases import run_both_inputs
from support.trying import try_model

PAYLOAD = "open('injected', 'w')"
HOSTILE = f'../../x"""+str({PAYLOAD})+"""\'\'\'\n{PAYLOAD}\n#\\\r```\x1b[2J[red]{{{{ 7*7 }}}}{{{PAYLOAD}}}'
MODELS = {
    "error": "g (float[batch, 2] x) => (float[?, 2] y) { h = Reshape(x, $[1, -1]) y = MatMul(h, $(2, 2)) }",
    "output_shape": "g (float[batch, 2] x) => (float[batch, 2] y) { y = Slice(x, $[0], $[1]) }",
    "batch_mixing": "g (float[batch, 2] x) => (float[batch, 2] y) { y = Softmax <axis = 0> (x) }",
}


def with_hostile_names(text, dims_too):
    model = build(text)
    graph = model.graph
    for place, node in enumerate(graph.node):
        node.name = f"{HOSTILE}{place}"
        for names in (node.input, node.output):
            names[:] = [HOSTILE + name for name in names]
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = HOSTILE + value.name
    for value in (*graph.input, *graph.output) if dims_too else ():
        if (dim := value.type.tensor_type.shape.dim[0]).dim_param:
            dim.dim_param = HOSTILE
    return model


@pytest.mark.parametrize("kind", MODELS)
def test_hostile_names_leave_a_case_that_is_in_its_place_and_only_reproduces(tmp_path, capsys, kind):
    project = tmp_path / "deep" / "project"
    name = "it's; `x`.onnx" if os.name == "nt" else f'"""\n{PAYLOAD}\n""".onnx'
    model = with_hostile_names(MODELS[kind], dims_too=kind != "batch_mixing")  # the batch is known by its name
    tried = try_model(project, save(project / name, model), max_cases=30)
    case = tried.case()
    assert tried.failure.node.startswith(HOSTILE)
    assert case.parent.parent == (project / "crashes").resolve()
    assert re.fullmatch(r"[\w.-]+", case.name + case.parent.name)

    script = ast.parse((case / "repro.py").read_text(encoding="utf-8"))
    assert "open" not in {node.id for node in ast.walk(script) if isinstance(node, ast.Name)}
    run_both_inputs(case, kind)
    strays = [file for file in tmp_path.rglob("*") if file.is_file() and not file.resolve().is_relative_to(case)]
    assert strays == [tried.path]
    assert not (case / "injected").exists()

    TerminalReport()(Finished(tried.report))
    shown = capsys.readouterr().out
    assert f"\n{PAYLOAD}\n" not in shown
    assert "\x1b[2J" not in shown + (case / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("node", [HOSTILE, "..", "/", "C:\\x", "", "名前", "a" * 5000, None])
def test_any_node_gives_an_id_that_is_one_short_folder_name(node):
    assert re.fullmatch(r"error-[\w-]{1,40}-[0-9a-f]{6}", finding_id("error", "failure", node, None), re.ASCII)


def test_names_that_read_alike_get_different_ids():
    assert len({finding_id("error", "failure", node, None) for node in ("a/b", "a.b", "a-b", "/a/b")}) == 4


def test_each_model_gets_a_folder_of_its_own(tmp_path):
    paths = ["model.onnx", "a/model.onnx", "b/model.onnx", "../model.onnx", "...onnx", "a b.onnx", "a_b.onnx"]
    folders = [model_folder(tmp_path / path, tmp_path) for path in paths]
    assert len(set(folders)) == len(paths)
    assert all(re.fullmatch(r"\w[\w.-]*", folder) for folder in folders)
