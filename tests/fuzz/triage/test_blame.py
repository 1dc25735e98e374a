"""The node that a finding names, and the id that follows from it."""

import shutil

import pytest

from support.building import build, save
from support.models import ABORTING_GRU, BAKED_BATCH, ENDLESS_LOOP
from support.runtimes import skip_unless_it_kills_the_runtime
from support.saved_cases import node_names, run_both_inputs
from support.trying import try_model

# Names repeat across branches, as exporters let them.
BOTH_BRANCHES = """g (float[n] x, bool fast) => (float[?] y) {
    [choose] y = If(fast) <
        then_branch = yes () => (float[?] out) { h = Neg(x) [fit] out = Gather(h, $[4]) },
        else_branch = no () => (float[?] out) { h = Abs(x) [fit] out = Gather(h, $[2]) }
    >
}"""
IN_A_LOOP = """g (float[length] x) => (float[?] y) {
    [repeat] y = Loop($3, $True, x) <body = body (int64 i, bool going, float[?] h) => (bool more, float[?] next) {
        more = Identity(going)
        [inner] picked = Gather(h, $[2])
        next = Add(h, picked)
    }>
}"""
IN_A_SCAN = """g (float[3, n] x) => (float[3, 1] y) {
    [rows] y = Scan(x) <num_scan_inputs = 1, body = body (float[?] row) => (float[1] out) {
        h = Tanh(row)
        [inner] out = Gather(h, $[2])
    }>
}"""
IN_A_FUNCTION = """g (float[n] x) => (float[1] y) { h = Tanh(x) [call] y = local.Third(h) }
<domain: "local", opset_import: ["" : 18]>
Third (a) => (b) { two = Constant <value = int64[1] {2}> () [inner] b = Gather(a, two) }"""


def test_nodes_of_one_name_in_two_branches_are_two_findings(tmp_path):
    failures = try_model(tmp_path, BOTH_BRANCHES).report.failures
    places = {(failure.node, failure.branch) for failure in failures}
    assert places == {("fit", "choose/then_branch"), ("fit", "choose/else_branch")}
    assert len({failure.id for failure in failures}) == 2


@pytest.mark.parametrize(
    ("text", "branch"), [(IN_A_LOOP, "repeat/body"), (IN_A_SCAN, "rows/body")], ids=["loop", "scan"]
)
def test_a_node_inside_a_body_is_blamed_and_lifted_out(tmp_path, text, branch):
    tried = try_model(tmp_path, text)
    assert (tried.failure.node, tried.failure.branch) == ("inner", branch)
    assert "inner" in node_names(tried.reduced())
    assert {"Loop", "Scan"}.isdisjoint(node.op_type for node in tried.reduced().graph.node)


def test_a_node_inside_a_function_is_blamed_and_inlined(tmp_path):
    tried = try_model(tmp_path, IN_A_FUNCTION)
    assert tried.failure.op == "Gather"
    assert tried.failure.node == "inner"
    assert (node_names(tried.reduced()), list(tried.reduced().functions)) == ([tried.failure.node], [])


def test_a_silent_fault_inside_a_branch_is_blamed_there(tmp_path):
    text = """g (float[batch, 4] x, bool normalise) => (float[batch, 4] y) {
        [choose] y = If(normalise) <
            then_branch = yes () => (float[?, 4] a) { [softmax] s = Softmax <axis = 0> (x) a = Neg(s) },
            else_branch = no () => (float[?, 4] b) { b = Neg(x) }
        >
    }"""
    failure = try_model(tmp_path, text).failure
    assert (failure.kind, failure.node, failure.branch) == ("batch_mixing", "softmax", "choose/then_branch")


def test_a_silent_fault_inside_a_body_is_blamed_there(tmp_path):
    text = """g (float[3, 4] x) => (float[3, 4] y) {
        [rows] y = Scan(x) <num_scan_inputs = 1, body = body (float[4] row) => (float[4] out) {
            norm = ReduceL2(row)
            [divide] unit = Div(row, norm)
            out = Neg(unit)
        }>
    }"""
    failure = try_model(tmp_path, text, max_cases=20).failure
    assert (failure.kind, failure.node, failure.branch) == ("nonfinite", "divide", "rows/body")


def test_an_unnamed_node_is_called_after_its_operator_and_first_output(tmp_path):
    text = "g (float[n] x) => (float[1] y) { first = Gather(x, $[0]) third = Gather(x, $[2]) y = Add(first, third) }"
    assert try_model(tmp_path, text, min_dim=1).failure.node == "Gather_third"


def test_a_node_that_the_optimiser_fuses_keeps_its_own_name(tmp_path):
    text = """g (float[1, 16, height, 8] x) => (float[1, 16, ?, 4] y) {
        [conv] features = Conv(x, $(16, 16, 5, 5))
        [scale] scaled = Mul(features, $(16, 1, 1))
        [relu] y = Relu(scaled)
    }"""
    failure = try_model(tmp_path, text).failure
    assert (failure.node, failure.op) == ("conv", "Conv")
    assert failure.diagnosis.headline == "the model fails when height is under 5"
    assert failure.diagnosis.cause == "Conv 'conv' gets [1, 16, 1, 8], too small for its kernel, which spans [5, 5]"


def test_a_crash_is_a_failure_even_on_an_empty_input_and_is_located_by_bisection(tmp_path):
    path = save(tmp_path / "gru.onnx", build(ABORTING_GRU))
    skip_unless_it_kills_the_runtime(path, (5, 0, 2))
    tried = try_model(tmp_path, path, max_cases=40)
    assert tried.failure.kind == "crash"
    assert tried.failure.node == "gru"
    assert tried.failure.empty_input
    assert tried.report.dims["batch"].passed == ((1, 64),)
    assert node_names(tried.reduced()) == ["gru"]
    assert "The bug looks like the runtime's" in (tried.case() / "README.md").read_text()
    run_both_inputs(tried.case(), "crash")


def test_a_hang_is_blamed_on_its_loop_and_the_search_goes_on(tmp_path):
    tried = try_model(tmp_path, ENDLESS_LOOP, timeout=1.5, dims={"length": "3..6"}, max_cases=20)
    assert (tried.failure.kind, tried.failure.node, tried.failure.shapes) == ("hang", "chunks", {"x": (3,)})
    assert tried.report.dims["length"].passed == ((4, 6),)
    # The script waits ten seconds, which would be spent in a busy loop.
    script = tried.case() / "repro.py"
    patient = script.read_text()
    script.write_text(patient.replace("timeout=10", "timeout=10 if 'passing' in sys.argv else 1"))
    run_both_inputs(tried.case(), "hang")


def test_an_id_is_the_same_for_any_seed_folder_and_weights(tmp_path):
    first = try_model(tmp_path / "first", BAKED_BATCH, seed=1).failure
    second = try_model(tmp_path / "second", BAKED_BATCH.replace("$(6,", "$(5,"), seed=2).failure
    # Users list ids in their config, so this one must never change.
    assert first.id == second.id == "error-hidden-f8cda4"


def test_a_seed_repeats_a_run(tmp_path):
    def run():
        shutil.rmtree(tmp_path / "crashes", ignore_errors=True)
        report = try_model(tmp_path, IN_A_SCAN, seed=7, max_cases=120).report
        return report.cases, report.passed, report.dims, [(finding.id, finding.shapes) for finding in report.findings]

    assert run() == run()


def test_the_search_goes_on_to_a_second_fault(tmp_path):
    text = """g (float[batch, length] x) => (float[?, ?] y) {
        [few_rows] row = Gather(x, $[1])
        [few_columns] y = Gather <axis = 1> (row, $[2])
    }"""
    failures = try_model(tmp_path, text).report.failures
    assert {failure.node: failure.diagnosis.headline for failure in failures} == {
        "few_rows": "the model fails when batch is 1",
        "few_columns": "the model fails when length is under 3",
    }
