"""Every type of input and form of file goes through the search, into a saved case, and back out of it."""

import numpy as np
import onnx
import onnx.printer
import onnxruntime
import pytest

from support.building import build, save
from support.models import BAKED_BATCH
from support.saved_cases import read_feed, run_script
from support.trying import try_model

needs_narrow_feeds = pytest.mark.skipif(
    not hasattr(onnxruntime.OrtValue, "ortvalue_from_numpy_with_onnx_type"),
    reason="this release of ONNX Runtime cannot be fed types that NumPy lacks",
)
# Each makes the vector `h` out of `x`.
TYPES = [
    pytest.param("bfloat16[length] x", "h = Cast <to = 1> (x)", id="bfloat16", marks=needs_narrow_feeds),
    pytest.param("float8e4m3fn[length] x", "h = Cast <to = 1> (x)", id="float8", marks=needs_narrow_feeds),
    pytest.param("string[length] x", "h = Identity(x)", id="string"),
    pytest.param("seq(float[2]) x", "h = ConcatFromSequence <axis = 0> (x)", id="sequence"),
    pytest.param("optional(float[length]) x", "h = OptionalGetElement(x)", id="optional"),
    pytest.param("float[] x", "h = Reshape(x, $[-1])", id="unknown rank"),
    pytest.param(
        "map(string, float) x, float[length] z",
        'row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (x) s = ReduceSum <keepdims = 0> (row)'
        " h = Add(z, s)",
        id="map",
    ),
]
# Finds something only in values above 300, which no generated pattern of ordinary size holds.
DETECTOR = """g (float[batch, length] x) => (int64[?] y) {
    high = Greater(x, $300.0)
    low = Less(x, $301.0)
    hit = And(high, low)
    [select] places = NonZero(hit)
    columns = Gather(places, $1)
    [lookup] y = Gather($[5, 6, 7, 8], columns)
}"""


@pytest.mark.parametrize(("inputs", "nodes"), TYPES)
def test_a_fault_behind_any_type_of_input_is_found_and_reproduced(tmp_path, inputs, nodes):
    output = "string" if inputs.startswith("string") else "float"
    text = f"g ({inputs}) => ({output}[1] y) {{ {nodes} [pick] y = Gather(h, $[2]) }}"
    tried = try_model(tmp_path, build(text, opset=19), max_cases=40)
    [failure] = [failure for failure in tried.report.failures if failure.node == "pick"]
    assert tried.report.passed > 0
    done = run_script(tried.case(failure))
    assert done.returncode == 1, done
    assert "out of data bounds" in done.stdout


def test_every_plain_type_and_scalars_are_fed(tmp_path):
    types = ["float16", "double", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
    inputs = ", ".join(f"{name}[n] many_{name}, {name} one_{name}" for name in types)
    names = [f"{count}_{name}" for name in types for count in ("many", "one")]
    casts = " ".join(f"real_{name} = Cast <to = 1> ({name})" for name in names)
    text = f"g ({inputs}) => (float[n] y) {{ {casts} y = Sum({', '.join(f'real_{name}' for name in names)}) }}"
    try_model(tmp_path, text, max_cases=60).assert_quiet()


def test_outputs_that_are_no_tensors_are_fine(tmp_path):
    text = """g (float[batch, 2] x) => (seq(map(int64, float)) shares, seq(float[?, 1]) parts, optional(float[]) z) {
        shares = ai.onnx.ml.ZipMap <classlabels_int64s = [0, 1]> (x)
        parts = SplitToSequence <axis = 1> (x)
        z = Optional(x)
    }"""
    try_model(tmp_path, text, max_cases=50).assert_quiet()


@needs_narrow_feeds
def test_nan_in_a_bfloat16_output_is_found_and_reproduced(tmp_path):
    text = """g (float[1, 4] x) => (bfloat16[1, 4] y) {
        norm = ReduceL2(x)
        [divide] unit = Div(x, norm)
        y = Cast <to = 16> (unit)
    }"""
    tried = try_model(tmp_path, text, max_cases=20)
    assert (tried.failure.kind, tried.failure.node) == ("nonfinite", "divide")
    assert run_script(tried.case()).returncode == 1


@needs_narrow_feeds
def test_an_error_in_a_model_of_bfloat16_throughout_is_reproduced(tmp_path):
    tried = try_model(tmp_path, "g (bfloat16[length] x) => (bfloat16[1] y) { y = Gather(x, $[2]) }", max_cases=30)
    assert "out of data bounds" in run_script(tried.case()).stdout
    passing = run_script(tried.case(), "passing")
    assert passing.returncode == 0, passing


def test_linked_external_weights_are_read_and_the_case_needs_none_of_them(tmp_path):
    """The layout of the Hugging Face cache."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    model = build(BAKED_BATCH)
    onnx.save(model, blobs / "a1", format="protobuf", save_as_external_data=True, location="weights", size_threshold=90)
    (blobs / "weights").rename(blobs / "b2")
    try:
        (snapshot / "model.onnx").symlink_to(blobs / "a1")
    except OSError:
        pytest.skip("this account may not make symbolic links")
    (snapshot / "weights").symlink_to(blobs / "b2")
    tried = try_model(tmp_path, snapshot / "model.onnx", max_cases=40)
    assert (tried.failure.node, tried.failure.origin) == ("hidden", "flatten")
    (blobs / "b2").unlink()
    assert run_script(tried.case(), "passing").returncode == 0


def test_a_model_in_onnx_text_is_tested(tmp_path):
    (path := tmp_path / "model.onnxtxt").write_text(onnx.printer.to_text(build(BAKED_BATCH)))
    assert try_model(tmp_path, path, max_cases=40).failure.origin == "flatten"


def test_a_sample_is_tiled_to_other_shapes_and_so_reaches_what_generated_values_miss(tmp_path):
    path = save(tmp_path / "model.onnx", build(DETECTOR))
    np.save(tmp_path / "sample.npy", np.array([[0, 300.5, 0]], np.float32))
    try_model(tmp_path, path, max_cases=60).assert_passed()
    tried = try_model(tmp_path, path, samples=(tmp_path / "sample.npy",))
    assert (tried.failure.node, tried.failure.shapes) == ("lookup", {"x": (1, 5)})
    assert 300.5 in read_feed(tried.case() / "original")["x"]
    assert "and holds sample data" in (tried.case() / "README.md").read_text()


def test_a_sample_that_fails_is_a_failure_however_unusual(tmp_path):
    np.savez(tmp_path / "sample.npz", x=np.array([1000.0, 1.0], np.float32))
    text = "g (float[length] x) => (float[length] y) { y = Exp(x) }"
    failure = try_model(tmp_path, text, samples=(tmp_path / "sample.npz",), max_cases=30).failure
    assert failure.diagnosis.headline == "output 'y' holds NaN or infinity when 'x' is your sample"


def test_stated_values_outrank_inference(tmp_path):
    text = "g (int64[1, length] ids) => (float[1, length, 2] y) { [lookup] y = Gather($(10, 2), ids) }"
    tried = try_model(tmp_path, text, values={"ids": "0..10"}, max_cases=60)
    assert read_feed(tried.case() / "original")["ids"].max() == 10
