import base64
import io
import json
import pickle
import re

import numpy as np
import pytest
from onnx import numpy_helper

from hypothesis_onnx import InputError
from hypothesis_onnx.inputs.samples import read_samples
from hypothesis_onnx.model.signature import read_inputs
from support.building import build_from_parts
from support.spaces import draw, space_of

MODEL = build_from_parts("float[batch, 2] x, int32[batch] ids", "y = Identity(x)")
INPUTS = read_inputs(MODEL, "m.onnx")
FEED = {"x": np.arange(6.0).reshape(3, 2), "ids": np.array([7, 8, 9])}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz(*unnamed, **named):
    np.savez(buffer := io.BytesIO(), *unnamed, **named)
    return buffer.getvalue()


def pb(name, named=True):
    return numpy_helper.from_array(FEED[name], name if named else None).SerializeToString()


def polygraphy(feed):
    run = {
        name: {"values": {"array": base64.b64encode(npy(array)).decode()}, "polygraphy_class": "LazyArray"}
        for name, array in feed.items()
    }
    return json.dumps([run]).encode()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return list(dict.fromkeys(folder / name.split("/")[0] for name in files))


FORMATS = {
    "npz": {"s.npz": npz(**FEED)},
    "npz by place": {"s.npz": npz(*FEED.values())},
    "npy by name and by fit": {"x.npy": npy(FEED["x"]), "other.npy": npy(FEED["ids"])},
    "named pb": {"p.pb": pb("ids"), "q.pb": pb("x")},
    "data set": {"set/input_0.pb": pb("x", named=False), "set/input_1.pb": pb("ids", named=False)},
    "folder of data sets": {"m/test_data_set_0/input_0.pb": pb("x"), "m/test_data_set_0/input_1.pb": pb("ids")},
    "polygraphy": {"s.json": polygraphy(FEED)},
}


@pytest.mark.parametrize("files", FORMATS.values(), ids=FORMATS)
def test_each_format_gives_the_declared_types(tmp_path, files):
    (feed,) = read_samples(write(tmp_path, files), INPUTS)
    for port in INPUTS:
        np.testing.assert_array_equal(feed[port.name], FEED[port.name].astype(port.dtype), strict=True)


@pytest.mark.parametrize(
    ("declared", "proto", "value"),
    [
        ("seq(float[1])", numpy_helper.from_list, [np.ones(1, np.float32)]),
        ("optional(float[1])", numpy_helper.from_optional, np.ones(1, np.float32)),
        ("map(int64, float)", numpy_helper.from_dict, {3: np.array(0.5, np.float32)}),
    ],
)
def test_containers_come_from_their_own_protos(tmp_path, declared, proto, value):
    inputs = read_inputs(build_from_parts(f"{declared} x", "y = Identity(x)"), "m.onnx")
    paths = write(tmp_path, {"input_0.pb": proto(value).SerializeToString()})
    assert read_samples(paths, inputs) == ({"x": value},)


MISFITS = [
    ("s.npz", npz(x=np.ones((3, 5))), "'x' has the shape [3, 5], but the model takes float32[batch, 2]"),
    ("s.npz", npz(x=np.ones(2)), "has the shape [2]"),
    ("s.npz", npz(idz=[1]), "Did you mean 'ids'?"),
    ("s.npz", npz(ids=[0.5]), "values that do not fit"),
    ("s.npz", npz(ids=[2**40]), "values that do not fit"),
    ("s.npz", npz(ids=["a"]), "'ids' holds text"),
    ("s.npz", npz(), "holds no input"),
    ("s.npz", npz(**FEED)[:60], "is damaged"),
    ("s.npy", b"", "is damaged"),
    ("s.npy", npy(np.ones((1, 1, 1))), "does not say which"),
    ("s.pb", b"\xff\xff", "is damaged"),
    ("s.json", b"[3]", "is damaged"),
    ("s.npz", b"version https://git-lfs.github.com/spec/v1\n", "s.npz is a Git LFS pointer"),
    ("set/input_0.pb", b"version https://git-lfs.github.com/spec/v1\n", "input_0.pb is a Git LFS pointer"),
    ("s.npz", b"<!DOCTYPE html>", "NumPy did not write it"),
    ("s.csv", b"1,2", "no known format"),
    ("set/notes.txt", b"", "holds no input_N.pb"),
]


@pytest.mark.parametrize(("name", "content", "message"), MISFITS, ids=[case[2] for case in MISFITS])
def test_a_misfit_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_samples(write(tmp_path, {name: content}), INPUTS)


def test_a_missing_sample_is_named(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_samples([tmp_path / "s.npz"], INPUTS)


class PrintsWhenUnpickled:
    def __reduce__(self):
        return print, ("unpickled",)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("x.npy", pickle.dumps),
        ("x.npy", npy),
        ("s.npz", lambda array: npz(x=array)),
        ("s.json", lambda array: polygraphy({"x": array})),
        ("s.pkl", pickle.dumps),
    ],
)
def test_pickles_are_never_loaded(tmp_path, capsys, name, save):
    with pytest.raises(InputError):
        read_samples(write(tmp_path, {name: save(np.array([PrintsWhenUnpickled()]))}), INPUTS)
    assert not capsys.readouterr().out


def test_a_sample_runs_as_it_is_then_cropped_and_tiled():
    space = space_of(MODEL, samples=(FEED,))
    recipe = space.sample_recipe(0)
    assert space.feed(recipe)["ids"].tolist() == [7, 8, 9]
    assert space.feed(recipe.resized({"batch": 2}))["ids"].tolist() == [7, 8]
    assert space.feed(recipe.resized({"batch": 5}))["ids"].tolist() == [7, 8, 9, 7, 8]


def test_a_sample_outranks_a_shared_name():
    space = space_of(MODEL, samples=({**FEED, "ids": np.array([7])},))
    assert space.shapes(space.sample_recipe(0)) == {"x": (3, 2), "ids": (1,)}


def test_a_sample_replaces_guessed_values_in_from_model():
    assert {value for feed in draw(MODEL, samples=[FEED]) for value in feed["ids"].tolist()} == {7, 8, 9}
