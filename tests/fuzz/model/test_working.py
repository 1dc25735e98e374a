"""The working copy reads the user's files where they lie, and notices when they change."""

import hashlib
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from hypothesis_onnx import InputError
from hypothesis_onnx.model.signature import fed_inputs
from hypothesis_onnx.model.weights import extent_of
from shapefuzz.model.working import open_model
from support.building import build, save
from support.command_line import command

SOUND = "g (float[batch, 64] x) => (float[batch, 128] y) { y = MatMul(x, $(64, 128)) }"
BAKED = """g (float[batch, 64] x) => (float[batch, 128] y) {
    row = Reshape(x, $[1, -1])
    [project] y = MatMul(row, $(64, 128))
}"""


@pytest.fixture
def scratch():
    Path("scratch").mkdir()
    return Path("scratch")


def test_embedded_weights_are_neither_held_nor_copied(scratch):
    path = save(Path("m.onnx"), build(SOUND))
    working = open_model(path, scratch)
    assert working.graph.model.ByteSize() < 1000
    assert (working.folder / extent_of(working.graph.tensors["weight_0"]).location).samefile(path)
    assert (list(scratch.iterdir()), working.weight_files, working.weight_bytes) == ([], (), 64 * 128 * 4)
    assert working.digest == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
@pytest.mark.parametrize("hashed_before", [False, True])
@pytest.mark.parametrize("fate", ["changed", "deleted"])
def test_a_digest_is_never_that_of_another_file(scratch, name, hashed_before, fate):
    onnx.save(build(SOUND), "m.onnx", save_as_external_data=True, location="m.data")
    working = open_model(Path("m.onnx"), scratch)
    if hashed_before:
        assert working.digest == hashlib.sha256(Path("m.onnx").read_bytes() + Path("m.data").read_bytes()).hexdigest()
    if fate == "deleted":
        os.remove(name)
    else:
        Path("new").write_bytes(bytes(os.path.getsize(name)))
        os.replace("new", name)
    with pytest.raises(InputError, match=f"{name} was {fate} while it was being tested"):
        _ = working.digest


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_model_and_its_weights_as_dvc_leaves_them_are_tested(link):
    onnx.save(build(BAKED), "m.onnx", save_as_external_data=True, location="m.data")
    Path("models").mkdir()
    for name, shard in {"m.onnx": "3f", "m.data": "a9"}.items():
        (folder := Path(".dvc/cache/files/md5", shard).absolute()).mkdir(parents=True)
        link(Path(name).rename(folder / "0123456789abcdef"), Path("models", name))
    ran = command("run", "models", "--max-cases", 10, "--report-json", "report.json")
    assert {(finding["kind"], finding["node"]) for finding in ran.report["findings"]} == {("error", "project")}


def test_a_sample_may_set_a_weight_that_is_listed_as_an_input(scratch):
    text = "g (float[n] x, float[1] t, float[1] kept) => (float[n] y) <float[1] t = {1}, float[1] kept = {1}>"
    path = save(Path("m.onnx"), text + "{ y = Sum(x, t, kept) }")
    np.savez("with.npz", x=[1.0], t=[2.0])
    np.savez("without.npz", x=[1.0])
    np.save("t.npy", [2.0])

    def fed(*samples):
        return [value.name for value in fed_inputs(open_model(path, scratch, (), map(Path, samples)).graph.model.graph)]

    assert fed() == fed("without.npz") == ["x"]
    assert fed("with.npz") == fed("without.npz", "t.npy") == ["x", "t"]
    with pytest.raises(InputError, match="only some samples set the weight 't'"):
        fed("with.npz", "without.npz")
