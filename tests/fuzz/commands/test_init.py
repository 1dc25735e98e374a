import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from support import project_models as models
from support.building import build, save
from support.command_line import command, refusal, shapefuzz

CONFIG = Path("shapefuzz.toml")
ENOUGH = ("--max-cases", "150")
MULTIPLE_OF_FOUR = """
g (float[batch, length] x) => (float[batch, groups, 4] y) <int64[3] target = {0, -1, 4}> { y = Reshape(x, target) }
"""
# The logarithm of 40 - length: no number from a length of 40 on.
NAN_WHEN_LONG = """
g (float[length] x) => (float[1] y) <float[1] most = {40}> {
    shape = Shape(x)
    size = Cast<to = 1>(shape)
    room = Sub(most, size)
    y = Log(room)
}"""
# Fails when no value is above 0, which a short input meets by chance.
NEEDS_A_HIT = """
g (float[length] x) => (float[1] y) <float zero = {0}, int64[1] first = {0}> {
    above = Greater(x, zero)
    hits = Compress(x, above)
    y = Gather(hits, first)
}"""


def init(graph, *words):
    save(Path("model.onnx"), graph)
    ran = command("init", "model.onnx", *words)
    return ran.status, tomllib.loads(CONFIG.read_text())["models"]["model.onnx"]


def test_a_limit_becomes_a_contract_that_a_worse_export_breaks(tmp_path):
    save(Path("model.onnx"), models.table(50))
    assert shapefuzz("init", "model.onnx", *ENOUGH, cwd=tmp_path).status == 0
    assert tomllib.loads(CONFIG.read_text()) == {"format": 1, "models": {"model.onnx": {"dims": {"length": "1..50"}}}}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "shapefuzz.toml"]
    assert [command("run", "--seed", seed, *ENOUGH).status for seed in (1, 2, 3)] == [0, 0, 0]
    save(Path("model.onnx"), models.table(49))
    assert command("run", *ENOUGH).status == 1


def test_a_range_stays_open_where_it_is_proved():
    assert init(MULTIPLE_OF_FOUR, *ENOUGH) == (0, {"dims": {"batch": "1..", "length": "4..:4"}})


@pytest.mark.parametrize(("graph", "condition"), [(models.SQUARE, "height == width"), (models.JOINT, "<=")])
def test_a_limit_that_spans_dims_becomes_a_condition(graph, condition):
    status, table = init(graph, *ENOUGH)
    [written] = table["where"]
    assert status == 0
    assert condition in written
    assert "known" not in table
    assert command("run", "--seed", 1, *ENOUGH).status == 0


@pytest.mark.parametrize(
    ("graph", "left"),
    [
        (models.BAKED, {"dims": {}}),
        (NAN_WHEN_LONG, {"dims": {"length": "1.."}, "known": {}}),
        (NEEDS_A_HIT, {"dims": {"length": "1..48000"}, "known": {}}),  # not proved, so only as far as it was run
    ],
    ids=["pinned", "wrong numbers", "values"],
)
def test_a_fault_is_offered_once_and_never_accepted(graph, left):
    assert init(graph, *ENOUGH) == (1, left)
    text = CONFIG.read_text()
    assert (init(graph, *ENOUGH), CONFIG.read_text()) == ((1, left), text)
    accepted, offers = re.subn(r'(?m)^# ([\w-]+ = ".*")$', r"\1", text)
    CONFIG.write_text(accepted)
    assert (offers, command("run", *ENOUGH).status) == (1, 0)


@pytest.mark.parametrize(
    "table",
    [
        '[models."./model.onnx".dims]\nbatch   = "1..4"  # our server\n\n# the other one\n[models.other]\nseed = 1',
        '[models."./model.onnx"]\ndims = { batch   = "1..4" }  # our server\n',
        '[models."./model.onnx"]\ndims.batch   = "1..4"  # our server\n',
    ],
    ids=["heading", "inline", "dotted"],
)
def test_edits_comments_and_line_ends_stay(table):
    save(Path("model.onnx"), MULTIPLE_OF_FOUR)
    CONFIG.write_bytes(f"# ours\n{table}".replace("\n", "\r\n").encode("utf-8-sig"))
    assert command("init", "model.onnx", "--max-cases", 250).status == 0
    content = CONFIG.read_bytes()
    assert content.startswith(b"\xef\xbb\xbf# ours\r\n")
    assert content.count(b"\n") == content.count(b"\r\n")
    text = content.decode("utf-8-sig")
    assert tomllib.loads(text)["models"]["./model.onnx"] == {"dims": {"batch": "1..4", "length": "4..:4"}}
    assert 'batch   = "1..4"' in text
    assert "# our server" in text
    assert "other" not in table or "# the other one\r\n[models.other]" in text
    assert "init changes no line" in refusal("init", "model.onnx", "--dim", "batch=1..8")


def test_the_flags_that_it_rests_on_go_into_pyproject(monkeypatch):
    pyproject = Path("pyproject.toml").absolute()
    pyproject.write_text('[tool.shapefuzz]\nseed = 2\n\n[tool.other]\nkey = "kept"\n')
    save(Path("m/model.onnx"), models.HEALTHY)
    monkeypatch.chdir("m")
    np.save("x.npy", np.ones((1, 2, 2), np.float32))
    words = ("--sample", "x.npy", "--values", "x=0..1", "--memory", "1G", "--max-cases", 30)
    assert command("init", "model.onnx", *words).status == 0
    table = {"samples": ["m/x.npy"], "memory": "1024M", "dims": {"batch": "1.."}, "values": {"x": "0..1"}}
    tools = {"shapefuzz": {"seed": 2, "models": {"m/model.onnx": table}}, "other": {"key": "kept"}}
    assert tomllib.loads(pyproject.read_text()) == {"tool": tools}


def test_a_model_that_cannot_be_tested_gets_no_contract():
    Path("model.onnx").touch()
    assert command("init", "model.onnx").status == 2
    assert not CONFIG.exists()


@pytest.mark.parametrize("reference", ["onnx:model.onnx", "python:source.py:same"])
def test_a_reference_that_is_named_in_a_subfolder_is_found_from_the_config(monkeypatch, tmp_path, reference):
    save(Path("sub/model.onnx"), "g (float[n] x) => (float[n] y) { y = Identity(x) }")
    Path("sub/source.py").write_text("def same(x):\n    return x\n")
    CONFIG.write_text("format = 1\n")
    monkeypatch.chdir("sub")
    assert command("init", "model.onnx", "--compare", reference, "--max-cases", 10).status == 0
    monkeypatch.chdir(tmp_path)
    assert tomllib.loads(CONFIG.read_text())["models"]["sub/model.onnx"]["compare"] == reference.replace(
        ":", ":sub/", 1
    )
    assert command("run", "--max-cases", 10).status == 0


def test_a_range_that_needs_its_condition_says_so():
    text = """g (float[1, "side.0"] x) => (float[1, ?, 8] y) {
        longer = Pad(x, $[0, 0, 0, 7])  count = Shape <start = 1> (longer)
        rows = Div(count, $[8])  whole = Mul(rows, $[8])
        size = Shape <start = 1> (x)  spare = Sub(whole, size)  picked = Gather($(5,), spare)
        kept = Slice(longer, $[0], whole, $[1])  scaled = Mul(kept, picked)  y = Reshape(scaled, $[1, -1, 8])
    }"""
    save(Path("model.onnx"), build(text))
    assert command("init", "model.onnx", "--max-cases", 60).status == 0
    assert tomllib.loads(CONFIG.read_text())["models"]["model.onnx"]["where"] == ["(x:1 + 7) % 8 >= 3"]
    assert "proved to run, within `where`" in CONFIG.read_text()


def test_no_contract_is_accepted_where_several_shapes_fit_one_constant():
    text = """g (float[1, 1, height, width] x) => (float[1, 2] y) {
        pooled = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (x)
        flat = Flatten(pooled)  y = MatMul(flat, $(12, 2))
    }"""
    save(Path("model.onnx"), text)
    assert command("init", "model.onnx", "--max-cases", 40).status == 1
    contract = Path("shapefuzz.toml").read_text()
    assert "Several shapes run" in contract
    assert "where =" not in contract
