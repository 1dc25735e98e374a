"""A fault planted in a random graph must be found, and its reduced case must fail in the same way."""

import re

import hypothesis
import onnxruntime
from hypothesis import strategies as st

from support.building import build
from support.saved_cases import node_names, read_feed
from support.trying import try_model

# Each keeps the shape [batch, length, 4]. `{x}` is the value before it, and `{old}` any earlier one.
LAYERS = [
    "{y} = Tanh({x})",
    "{y} = Softmax({x})",
    "{y} = MatMul({x}, $(4, 4))",
    "{y} = Add({x}, {old})",
    "{y} = LayerNormalization({x}, $(4,), $(4,))",
    "{y}_s = Sigmoid({old}) {y} = Mul({x}, {y}_s)",
    "{y}_c = Concat <axis = 2> ({x}, {old}) {y} = MatMul({y}_c, $(8, 4))",
    "{y}_s = Shape({old}) {y}_f = Reshape({x}, $[-1, 4]) {y}_g = Gemm({y}_f, $(4, 4)) {y} = Reshape({y}_g, {y}_s)",
    "{y}_t = Transpose <perm = [0, 2, 1]> ({x}) {y}_c = Conv <pads = [1, 1]> ({y}_t, $(4, 4, 3))"
    " {y} = Transpose <perm = [0, 2, 1]> ({y}_c)",
    "{y}_n = Size({old}) {y}_b = Greater({y}_n, $12) {y} = If({y}_b) <"
    " then_branch = yes () => (float[?, ?, 4] {y}_1) {{ {y}_1 = Neg({x}) }},"
    " else_branch = no () => (float[?, ?, 4] {y}_2) {{ {y}_2 = Abs({x}) }}>",
]
# The node called `fault` raises, and the one called `cause` is what a person would fix.
FAULTS = [
    "{y}_m = ReduceMean({x}, $[1]) [cause] {y}_r = Reshape({y}_m, $[1, -1])"
    " [fault] {y}_g = Gemm({y}_r, $(4, 4)) {y} = Add({x}, {y}_g)",
    "{y}_n = Shape <start = 1, end = 2> ({x}) [cause] {y}_p = Slice($(9, 4), $[0], {y}_n)"
    " [fault] {y} = Add({x}, {y}_p)",
    "[fault] {y}_g = Gather <axis = 1> ({x}, $[3]) {y} = Add({x}, {y}_g)",
    "{y}_s = Shape({x}) [fault] {y}_r = Reshape({x}, $[0, 5, 2, 2]) {y} = Reshape({y}_r, {y}_s)",
    "[fault] {y}_k, {y}_i = TopK <axis = 1> ({x}, $[3]) {y}_m = ReduceMax({y}_k, $[1]) {y} = Sub({x}, {y}_m)",
]
MOST_NODES = 3


@st.composite
def faulty_graphs(draw):
    before, after = (draw(st.lists(st.sampled_from(LAYERS), min_size=1, max_size=6)) for _ in range(2))
    steps = [*before, draw(st.sampled_from(FAULTS)), *after]
    lines = [
        step.format(x=f"h{place}", y=f"h{place + 1}", old=f"h{draw(st.integers(0, place))}")
        for place, step in enumerate(steps)
    ]
    return "\n".join([f"g (float[batch, length, 4] h0) => (float[batch, length, 4] h{len(steps)}) {{", *lines, "}"])


def error_from(model, feed):
    """What plain ONNX Runtime says, from the failing node's name on, without sizes and C++ locations."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    try:
        session.run(None, read_feed(feed))
    except Exception as error:
        return re.sub(r"Status Message:.* was false|[-\d,]+", "", str(error).rpartition("Name:")[2])
    return None


def test_the_reduced_case_fails_as_the_whole_model_does(tmp_path_factory):
    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=10,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(faulty_graphs(), st.booleans())
    def check(text, constant_nodes):
        model = build(text, constant_nodes=constant_nodes)
        tried = try_model(tmp_path_factory.mktemp("planted"), model, min_dim=1, max_cases=50)
        case, kept = tried.case(), node_names(tried.reduced())
        whole = error_from(tried.path, case / "original")
        assert whole.startswith("'fault'")
        assert error_from(case / "model.onnx", case / "test_data_set_0") == whole
        assert error_from(case / "model.onnx", case / "passing") is None
        assert ("cause" in kept) == ("[cause]" in text)
        assert len(kept) <= MOST_NODES, kept

    check()
