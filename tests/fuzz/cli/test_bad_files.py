"""A file that cannot be tested gets a message that names the cause, and exit status 2."""

import io
import json
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.building import build, save
from support.command_line import EXAMPLES, shapefuzz

RELU = "g (float[batch, 4] x) => (float[batch, 4] y) { y = Relu (x) }"
WEIGHTS = np.ones(4, np.float32)


def checkpoint():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("archive/data.pkl", pickle.dumps({}, protocol=2))
    return archive.getvalue()


def with_external_weights(location):
    model = build("g (float[batch, 4] x) => (float[batch, 4] y) { y = Add (x, bias) }")
    bias = model.graph.initializer.add(name="bias", data_type=onnx.TensorProto.FLOAT, dims=[4])
    bias.data_location = onnx.TensorProto.EXTERNAL
    bias.external_data.add(key="location", value=location)
    bias.external_data.add(key="length", value=str(WEIGHTS.nbytes))
    return model


def cut_off():
    model = build("g (float[batch, 999] x) => (float[batch, 999] y) { y = Add (x, bias) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(999, np.float32), "bias"))
    return model.SerializeToString()[:2000]


def custom_operator():
    model = build(RELU.replace("Relu", "vendor.Swish"))
    model.opset_import.append(helper.make_opsetid("vendor", 1))
    return model


def nested_ifs(depth):
    """Built in place, since protobuf refuses to copy what is nested this deeply."""
    model = build("g (bool flag) => (bool y) { y = Identity (flag) }")
    graph = model.graph
    for level in range(depth):
        node = graph.node[0]
        node.op_type = "If"
        for name in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.name = f"{name}_{level}"
            graph.node.add(op_type="Identity", input=["flag"], output=[graph.name])
            graph.output.append(helper.make_tensor_value_info(graph.name, onnx.TensorProto.BOOL, []))
    return model


def newer_ir():
    model = build(RELU)
    model.ir_version = 99
    return model


# Each file's content, and what its message must say.
BAD = {
    "lfs.onnx": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer", "lfs pull"),
    "page.onnx": (b"\n\n<!DOCTYPE html>\n<html><title>model.onnx</title></html>", "a web page"),
    "denied.onnx": (b'{"error": "Sign in to download this file"}', "JSON"),
    "torch.onnx": (checkpoint(), "PyTorch", "Export it"),
    "old_torch.onnx": (pickle.dumps({"weight": [1.0]}, protocol=2), "PyTorch"),
    "tflite.onnx": ((EXAMPLES / "permuted_input.tflite").read_bytes(), "TFLite", "--compare litert:"),
    "empty.onnx": (b"", "is empty"),
    "zeros.onnx": (bytes(4096), "not an ONNX model"),
    "cut_off.onnx": (cut_off(), "cut off"),
    "typo.onnxtxt": (b"<ir_version: 9> g (float[2 x) => (float y) {}", "not valid ONNX text"),
    "deep.onnxtxt": (b"g (" + b"seq(" * 5000, "deeper than 100"),
    "nested.onnx": (nested_ifs(40), "nests its subgraphs 40 deep"),
    "no_weights.onnx": (with_external_weights("gone.data"), "'gone.data' is missing"),
    "short_weights.onnx": (with_external_weights("short.data"), "'short.data' is cut off"),
    "parent_weights.onnx": (with_external_weights("../outside.data"), "outside the model's folder"),
    "linked_weights.onnx": (with_external_weights("link.data"), "outside the model's folder"),
    "cycle.onnx": (
        build("g (float[4] x) => (float[4] y) { [first] a = Add (x, y) [second] y = Relu (a) }"),
        "cycle",
        "'first'",
    ),
    "new_opset.onnx": (build(RELU, opset=99), "99", "older opset"),
    "new_ir.onnx": (newer_ir(), "IR version", "upgrade the runtime"),
    "custom_op.onnx": (custom_operator(), "Swish", "--custom-ops"),
    "huge_input.onnx": (build(RELU.replace("batch, 4", "batch, 100000, 100000")), "[1, 100000, 100000]", "--memory"),
    "many_axes.onnx": (build(RELU.replace("batch, 4", ", ".join("1" * 40))), "more than 32 axes"),
}
MADE_ON_DISK = {
    "absolute_weights.onnx": ("outside the model's folder",),
    "dangling.onnx": ("link to a file that is missing",),
    "missing.onnx": ("does not exist",),
    "over_2_gb.onnx": ("over 2 GB", "external data"),
}
SAID = {name: said for name, (_, *said) in BAD.items()} | MADE_ON_DISK


def test_each_bad_file_is_named_with_its_cause_and_the_good_one_still_runs(tmp_path):
    models = tmp_path / "models"
    save(models / "good.onnx", RELU)
    for name, (content, *_) in BAD.items():
        (models / name).write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    (outside := tmp_path / "outside.data").write_bytes(WEIGHTS.tobytes())
    (models / "short.data").write_bytes(WEIGHTS.tobytes()[:-1])
    (models / "link.data").symlink_to(outside)
    (models / "absolute_weights.onnx").write_bytes(with_external_weights(str(outside)).SerializeToString())
    (models / "dangling.onnx").symlink_to("gone.onnx")
    with (models / "over_2_gb.onnx").open("wb") as sparse:
        sparse.truncate(2**31 + 1)

    ran = shapefuzz("run", *SAID, "good.onnx", "--max-cases", 5, "--report-json", "../report.json", cwd=models)

    reports = {report["model"]: report for report in json.loads((tmp_path / "report.json").read_text())["models"]}
    assert (ran.status, reports.pop("good.onnx")["status"]) == (2, "passed")
    lines = {name: next((line for line in ran.err.splitlines() if f" {name}" in line), "") for name in SAID}
    assert {name: line for name, line in lines.items() if not all(words in line for words in SAID[name])} == {}
    assert {(report["status"], len(report["findings"])) for report in reports.values()} == {("untested", 0)}
    assert not (models / "crashes").exists()


@pytest.mark.parametrize("command", ["fuzz", "inspect", "init", "minimize"])
def test_every_command_refuses_a_bad_file(tmp_path, command):
    (tmp_path / "model.onnx").write_bytes(BAD["lfs.onnx"][0])
    ran = shapefuzz(command, "model.onnx", cwd=tmp_path)
    assert ran.status == 2, ran
    assert "model.onnx is a Git LFS pointer" in ran.err, ran
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_the_links_of_a_model_cache_and_ordinary_nesting_are_fine(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    save(snapshot / "nested.onnx", nested_ifs(8))
    blobs.mkdir()
    (blobs / "1a").write_bytes(with_external_weights("model.data").SerializeToString())
    (blobs / "2b").write_bytes(WEIGHTS.tobytes())
    (snapshot / "model.onnx").symlink_to("../../blobs/1a")
    (snapshot / "model.data").symlink_to("../../blobs/2b")
    ran = shapefuzz("run", snapshot, "--max-cases", 10, cwd=tmp_path)
    assert ran.status == 0, ran
    assert "2 passed" in ran.out, ran
