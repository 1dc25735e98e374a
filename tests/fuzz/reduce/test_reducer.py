"""What is left of a model in its saved case."""

import json
import threading

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from shapefuzz.core.events import Progress
from support.building import build, save
from support.models import BAKED_BATCH, POSITION_TABLE
from support.saved_cases import node_names, read_feed, run_both_inputs, run_script
from support.trying import try_model

SECRET = "/home/ada/secret-project"
NO_WEIGHTS = "holds none of the original weights"


def deep_classifier():
    """Forty idle layers and a side branch around a baked batch, with a secret wherever a file has room for one."""
    layers = "".join(
        f"[dense{n}] a{n} = MatMul(h{n}, $(96, 96)) [tanh{n}] b{n} = Tanh(a{n}) [skip{n}] h{n + 1} = Add(h{n}, b{n})\n"
        for n in range(40)
    )
    model = build(f"""g (float[batch, 96] h0, float[batch, 3] extra) => (float[batch, 10] y, float[batch, 3] side) {{
        {layers}
        [flatten] flat = Reshape(h40, $[1, -1])
        [relu] active = Relu(flat)
        [head] logits = Gemm(active, $(96, 10), $(10,))
        [softmax] y = Softmax(logits)
        [aside] side = Sigmoid(extra)
    }}""")
    graph = model.graph
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.doc_string = SECRET
        part.metadata_props.add(key="origin", value=SECRET)
    model.producer_name = model.domain = graph.name = SECRET
    return model


def floats_in(model):
    """Single numbers are left out, as the README says of its claim."""
    arrays = [array for array in map(numpy_helper.to_array, model.graph.initializer) if array.size > 1]
    return {value for array in arrays if array.dtype.kind == "f" for value in array.ravel().tolist()}


def readme_of(case):
    return (case / "README.md").read_text(encoding="utf-8")


def record_of(case):
    return json.loads((case / "case.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return try_model(tmp_path_factory.mktemp("deep"), deep_classifier(), max_cases=80)


def test_only_the_cause_and_the_symptom_are_left(deep):
    assert node_names(deep.reduced()) == ["flatten", "head"]
    assert deep.failure.case_nodes == 2
    assert deep.failure.minimal
    assert (deep.case() / "model.onnx").stat().st_size < 500


def test_the_reduced_model_is_valid_and_keeps_its_opset_and_symbolic_dim(deep):
    model = deep.reduced()
    onnx.checker.check_model(model)
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (9, [18])
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"


def test_the_case_has_its_layout_and_three_inputs(deep):
    case = deep.case()
    files = {"README.md", "case.json", "model.onnx", "repro.py"}
    assert {entry.name for entry in case.iterdir()} == files | {"original", "passing", "test_data_set_0"}
    assert [entry.name for entry in case.parent.iterdir()] == [deep.failure.id]
    assert [len(array) for name in ("test_data_set_0", "passing") for array in read_feed(case / name).values()] == [
        2,
        1,
    ]
    original = {name: array.shape for name, array in read_feed(case / "original").items()}
    assert original == {"h0": (2, 96), "extra": (2, 3)}
    run_both_inputs(case, "error")


def test_no_weight_remains_as_the_readme_says(deep):
    assert floats_in(deep.reduced()).isdisjoint(floats_in(deep_classifier()))
    assert NO_WEIGHTS in readme_of(deep.case())
    assert "Its inputs hold no sample data" in readme_of(deep.case())
    assert all(len(np.unique(array)) == 1 for array in read_feed(deep.case() / "test_data_set_0").values())


def test_no_file_carries_doc_strings_metadata_or_local_paths(deep):
    for file in filter(lambda path: path.is_file(), deep.case().rglob("*")):
        assert b"secret" not in file.read_bytes(), file
        assert deep.path.parent.name.encode() not in file.read_bytes(), file
    assert (deep.case() / record_of(deep.case())["model"]["path"]).resolve() == deep.path.resolve()


def test_the_readme_is_a_whole_bug_report(deep):
    readme = readme_of(deep.case())
    assert readme.startswith("# the model fails when batch is over 1\n")
    for part in ("Reshape (", "python repro.py passing", "The bug looks like the model's", f"onnx {onnx.__version__}"):
        assert part in readme


def test_the_users_file_is_unchanged(deep):
    assert deep.path.read_bytes() == deep_classifier().SerializeToString()
    assert {entry.name for entry in deep.path.parent.iterdir()} == {"model.onnx", "crashes"}


def test_a_table_keeps_its_length_and_the_path_from_the_shape_but_loses_its_width(tmp_path):
    text = POSITION_TABLE.replace("(50, 8)", "(500, 64)").replace("8]", "64]").replace("(8, 8)", "(64, 64)")
    tried = try_model(tmp_path, text, max_cases=60)
    assert node_names(tried.reduced()) == ["measure", "pick", "count", "lookup", "add"]
    assert [500, 1] in [tensor.dims for tensor in tried.reduced().graph.initializer]
    lengths = [
        array.shape[1] for name in ("test_data_set_0", "passing") for array in read_feed(tried.case() / name).values()
    ]
    assert lengths == [501, 500]


def test_the_cause_is_kept_when_a_second_fault_waits_behind_the_first(tmp_path):
    text = """g (float[batch, 2, 3] x) => (float[batch, 4] y) {
        [flatten] flat = Reshape(x, $[1, -1])
        [head] logits = Gemm(flat, $(6, 4))
        [again] y = Reshape(logits, $[1, 4])
    }"""
    tried = try_model(tmp_path, text, max_cases=40)
    assert (tried.failure.origin, node_names(tried.reduced())) == ("flatten", ["flatten", "head"])


def test_weights_that_the_fault_needs_are_kept_and_owned_up_to(tmp_path):
    text = """g (float[1, 4] x) => (float[1, 4] y) {
        soft = Tanh(x)
        gap = Sub(soft, centre)
        size = Add(gap, $3.25)
        [divide] y = Div(x, size)
    }"""
    tried = try_model(tmp_path, build(text, centre=np.array([0.125, 3.25, 7.5, 9.75], np.float32)), max_cases=30)
    kept = floats_in(tried.reduced()) & {0.125, 7.5, 9.75}
    assert bool(kept) == (NO_WEIGHTS not in readme_of(tried.case()))
    run_both_inputs(tried.case(), "nonfinite")


def test_weights_that_are_attributes_are_blanked_or_owned_up_to(tmp_path):
    text = """g (float[batch, width] x) => (float[batch, 3] y) {
        [scale] y = ai.onnx.ml.Scaler <offset = [0.125, 7.5, 9.75], scale = [1.25, 2.5, 3.75]> (x)
    }"""
    tried = try_model(tmp_path, text, dims={"width": "1..8"}, max_cases=40)
    kept = {value for node in tried.reduced().graph.node for held in node.attribute for value in held.floats}
    assert (7.5 in kept) == (NO_WEIGHTS not in readme_of(tried.case()))


def test_a_case_cut_short_is_marked_and_is_replaced_only_by_a_simpler_one(tmp_path):
    path = save(tmp_path / "model.onnx", build(BAKED_BATCH))
    hurried = try_model(tmp_path, path, reduce_time=1e-9, max_cases=10)
    case = hurried.case()
    assert not hurried.failure.minimal
    assert hurried.failure.case_nodes == 6
    assert "perhaps not minimal" in readme_of(case)
    assert NO_WEIGHTS not in readme_of(case)
    assert run_script(case).returncode == 1

    (case / "notes.txt").write_text("mine")
    assert try_model(tmp_path, path, max_cases=10).failure.case_nodes == 2
    assert record_of(case)["reduced"]["minimal"]
    assert (case / "notes.txt").read_text() == "mine"

    # Another hash makes it reduce again, in too little time to do better.
    save(path, build(BAKED_BATCH.replace("classifier", "renamed")))
    simplest = (case / "model.onnx").read_bytes()
    assert try_model(tmp_path, path, reduce_time=1e-9, max_cases=10).failure.case_nodes == 2
    assert (case / "model.onnx").read_bytes() == simplest


def test_an_interrupt_during_reduction_leaves_a_case_that_works(tmp_path):
    stop = threading.Event()

    def listener(event):
        if isinstance(event, Progress) and event.activity.startswith("looking into"):
            stop.set()

    tried = try_model(tmp_path, BAKED_BATCH, listener=listener, stop=stop, max_cases=40)
    assert tried.report.interrupted
    assert not tried.failure.minimal
    assert run_script(tried.case()).returncode == 1
