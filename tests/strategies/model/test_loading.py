import tracemalloc

import onnx
import pytest

from hypothesis_onnx import InputError, from_model
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.weights import Extent, load_into, set_extent
from support.building import HEADER, build_from_parts

MODEL = build_from_parts("float[n, 4] x", "y = Add(x, w)", w=(4,))
WHOLE = MODEL.SerializeToString()
WEIGHT = MODEL.graph.initializer[0].raw_data
BAD_FILES = {
    "is empty": b"",
    "cut off or damaged": WHOLE[: len(WHOLE) // 2],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "web page": b"\n<!DOCTYPE html><html></html>",
    "text syntax. Give its name the ending": HEADER.encode(),
    "zip archive, such as a PyTorch": b"PK\x03\x04\0\0archive/data.pkl",
    "pickle, such as a PyTorch": b"\x80\x02\x8a\nl\xfc",
    "TFLite": b"\x1c\0\0\0TFL3\0\0",
    "is not an ONNX model": b"hello",
    "is not UTF-8": build_from_parts("float name", "y = Abs(name)").SerializeToString().replace(b"name", b"na\xff\xff"),
    "both for an input and for the result of Neg": build_from_parts(
        "float x", "y = Abs(x) x = Neg(y)"
    ).SerializeToString(),
    "both for the result of Abs .* another name for the output": build_from_parts(
        "float x", "y = Abs(x) a = Neg(y) y = Relu(a)"
    ).SerializeToString(),
    "has a cycle": build_from_parts("float x", "a = Add(x, y) y = Abs(a)").SerializeToString(),
    "two inputs called": build_from_parts("float x, float x", "y = Abs(x)").SerializeToString(),
    "no type that can be fed": build_from_parts("x", "y = Abs(x)").SerializeToString(),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_told_for_what_it_is(tmp_path, message):
    (path := tmp_path / "m.onnx").write_bytes(BAD_FILES[message])
    with pytest.raises(InputError, match=rf"m\.onnx.*{message}"):
        from_model(path)


@pytest.mark.parametrize(("name", "message"), [("m.onnx", "does not exist"), (".", "cannot be read")])
def test_a_path_that_is_no_file(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read_model(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_models_load(tmp_path, encoding):
    (path := tmp_path / "m.ONNXTXT").write_text(HEADER + "g (float x) => (float y) { y = Abs(x) }", encoding)
    assert read_model(path).graph.node[0].op_type == "Abs"


@pytest.mark.parametrize("text", ["g (float x", "(" * 500], ids=["cut off", "deep"])
def test_bad_text_is_refused(tmp_path, text):
    (path := tmp_path / "m.onnxtxt").write_text(HEADER + text)
    with pytest.raises(InputError, match="not valid ONNX text"):
        read_model(path)


def save_external(path, location):
    model = onnx.ModelProto.FromString(WHOLE)
    set_extent(model.graph.initializer[0], Extent(location, 0, len(WEIGHT)))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def link(path, target):
    path.parent.mkdir(exist_ok=True)
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("this account may not make symbolic links")


@pytest.mark.parametrize(
    ("location", "message"),
    [("gone", "is missing"), ("short", "is cut off"), ("../outside", "is outside"), ("{}/outside", "is outside")],
)
def test_bad_external_data(tmp_path, location, message):
    path = save_external(tmp_path / "model" / "m.onnx", location.format(tmp_path))
    (tmp_path / "outside").write_bytes(WEIGHT)
    (path.parent / "short").write_bytes(WEIGHT[:5])
    with pytest.raises(InputError, match=message):
        read_model(path)


def test_data_that_alone_links_elsewhere_is_refused(tmp_path):
    path = save_external(tmp_path / "model" / "m.onnx", "data")
    (tmp_path / "outside").write_bytes(WEIGHT)
    link(path.parent / "data", tmp_path / "outside")
    with pytest.raises(InputError, match="is outside"):
        read_model(path)


def test_the_links_of_a_model_cache_load_and_weights_wait_until_asked_for(tmp_path):
    link(tmp_path / "snapshot" / "m.onnx", save_external(tmp_path / "blobs" / "a1", "data"))
    (tmp_path / "blobs" / "b2").write_bytes(WEIGHT)
    link(tmp_path / "snapshot" / "data", tmp_path / "blobs" / "b2")
    (tensor,) = read_model(tmp_path / "snapshot" / "m.onnx").graph.initializer
    assert not tensor.raw_data
    load_into(tensor, tmp_path / "snapshot")
    assert tensor.raw_data == WEIGHT


def test_a_link_into_the_models_cache_does_not_open_the_way_to_other_folders(tmp_path):
    (tmp_path / "cache").mkdir()
    link(tmp_path / "project" / "m.onnx", save_external(tmp_path / "cache" / "3f" / "a1", "data"))
    (private := tmp_path / "cache" / "private").mkdir()
    (private / "key").write_bytes(WEIGHT)
    link(tmp_path / "project" / "data", private / "key")
    with pytest.raises(InputError, match="is outside"):
        read_model(tmp_path / "project" / "m.onnx")


def test_a_pointer_in_place_of_the_weights_is_named(tmp_path):
    (tmp_path / "data").write_bytes(BAD_FILES["Git LFS pointer"])
    with pytest.raises(InputError, match="'data' is a Git LFS pointer"):
        read_model(save_external(tmp_path / "m.onnx", "data"))


def test_the_weights_of_a_function_are_checked_too(tmp_path):
    model = onnx.ModelProto.FromString(WHOLE)
    set_extent(held := onnx.TensorProto(), Extent("gone", 0, 4))
    model.functions.add(name="f").node.append(onnx.helper.make_node("Constant", [], ["c"], value=held))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="'gone' is missing"):
        read_model(tmp_path / "m.onnx")


@pytest.mark.parametrize("head", [b"", b"GGUF", WHOLE[:2]], ids=["zeros", "another format", "a download that stopped"])
def test_a_huge_file_that_is_no_model_is_refused_unread(tmp_path, head):
    with (path := tmp_path / "m.onnx").open("wb") as sparse:
        sparse.write(head)
        sparse.truncate(2**28)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"not an ONNX model|cut off"):
            read_model(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_text_that_nests_too_deeply_is_named(tmp_path):
    body = "y = Identity(x)"
    for _ in range(40):
        body = f"y = If(x) <then_branch = a () => (bool y) {{ {body} }}>"
    (path := tmp_path / "m.onnxtxt").write_text(f"{HEADER} g (bool x) => (bool y) {{ {body} }}")
    with pytest.raises(InputError, match="nests its subgraphs"):
        read_model(path)
