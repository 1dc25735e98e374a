"""Traced constants that make a model leave out the end of its input, and the healthy habits that look like them."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.building import build, save
from support.command_line import ENVIRONMENT, FEW, command
from support.trying import try_model

QUICK = {"max_cases": 40, "reduce_time": 0, "min_dim": 1}
SIGNATURE = "g (float[batch, time, 4] x) => (y)"
ATTENTION = """turned = Transpose <perm = [0, 2, 1]> (x)  scores = MatMul(x, turned)  shares = Softmax(scores)
    mixed = MatMul(shares, x)"""


def model(body):
    return build(f"{SIGNATURE} {{ {body} }}", cell=(4, 4))


def unrolled(source, steps):
    """A recurrent cell, as tracing leaves it."""
    lines = [f"pick0 = Gather <axis = 1> ({source}, $0)  state0 = MatMul(pick0, cell)"]
    for step in range(1, steps):
        lines.append(f"[step{step}] pick{step} = Gather <axis = 1> ({source}, ${step})")
        lines.append(f"new{step} = MatMul(pick{step}, cell)  state{step} = Add(state{step - 1}, new{step})")
    return "\n".join([*lines, f"y = Tanh(state{steps - 1})"])


def pooled(operator, then="flat = Flatten(pooled)  y = Gemm(flat, cell)"):
    return f"signal = Transpose <perm = [0, 2, 1]> (x)  [pool] pooled = {operator} (signal)  {then}"


CHUNKS = "\n".join(
    f"[chunk{n}] part{n} = Slice(x, $[{4 * n}], $[{4 * n + 4}], $[1])  made{n} = MatMul(part{n}, cell)"
    for n in range(3)
)
CHUNKS += " y = Concat <axis = 1> (made0, made1, made2)"
MAX_POOL = "MaxPool <kernel_shape = [6], strides = [6]>"
LOOP = """first = Gather <axis = 1> (x, $0)
    y = Loop($5, , first) <body = trip (int64 i, bool on, state) => (bool still, next) {
        still = Identity(on)  [step] pick = Gather <axis = 1> (x, i)  next = Add(state, pick)
    }>"""
TRACED = {
    "unrolled loop": (unrolled("x", 4), "step3", 4, "--dim time=4"),
    "two steps": (unrolled("x", 2), "step1", 2, "--dim time=2"),
    "chunks": (CHUNKS, "chunk2", 12, "--dim time=9..12"),
    "constant trips": (LOOP, "step", 5, "--dim time=5"),
    "maximum": (pooled(MAX_POOL), "pool", 6, "--dim time=1..6"),
    "first window": (pooled(MAX_POOL, "y = Gather <axis = 2> (pooled, $0)"), "pool", 6, "--dim time=1..6"),
    "average": (
        pooled("AveragePool <kernel_shape = [6], strides = [6], count_include_pad = 1>"),
        "pool",
        6,
        "--dim time=6",
    ),
}


@pytest.mark.parametrize(("body", "node", "longest", "accept"), TRACED.values(), ids=TRACED)
def test_a_traced_length_is_found_and_no_accept_line_lets_it_in(tmp_path, body, node, longest, accept):
    report = try_model(tmp_path, model(body), **QUICK).report
    [found] = [finding for finding in report.failures if finding.kind == "ignored_input"]
    assert found.node == node
    assert found.diagnosis.headline == f"the model leaves out the end of 'x' when time is over {longest}"
    assert {finding.diagnosis.accept for finding in report.failures} == {accept}


HEALTHY = {
    "first token": "y = Gather <axis = 1> (x, $0)",
    "both ends": "first = Gather <axis = 1> (x, $0)  last = Gather <axis = 1> (x, $-1)  y = Add(first, last)",
    "truncation": "start = Slice(x, $[0], $[8], $[1])  y = ReduceMean(start, $[1])",
    "shifted truncation": """a = Slice(x, $[0], $[8], $[1])  b = Slice(x, $[1], $[8], $[1])
        first = ReduceSum(a, $[1])  second = ReduceMax(b, $[1])  y = Add(first, second)""",
    "remainder": pooled(MAX_POOL, "y = ReduceMean(pooled, $[2])"),
    "last of several stages": pooled(
        MAX_POOL, f"again = {MAX_POOL} (pooled)  flat = Flatten(again)  y = Gemm(flat, cell)"
    ),
    "special tokens": ATTENTION
    + "".join(f" token{n} = Gather <axis = 1> (mixed, ${n})  head{n} = MatMul(token{n}, $(4, 5))" for n in range(3))
    + " y = Sum(head0, head1, head2)",
}


@pytest.mark.parametrize("body", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_habit_is_not_even_asked(tmp_path, body):
    report = try_model(tmp_path, model(body), **QUICK | {"max_cases": 10}).report
    assert report.checks["ignored_input"].status == "not_applicable"


def test_an_unrolled_loop_is_not_told_as_a_least_length(tmp_path):
    said = try_model(tmp_path, model(unrolled("x", 4)), checks={"error"}, **QUICK).failure.diagnosis
    assert said.headline.endswith("under 4, and has a loop over that dim unrolled for exactly 4 steps")
    assert said.cause.startswith("Gather 'step3' is the last of 4 steps")
    assert said.accept == "--dim time=4"


def test_a_loop_behind_attention_is_a_warning_since_the_end_still_has_an_effect(tmp_path):
    tried = try_model(tmp_path, model(f"{ATTENTION} {unrolled('mixed', 3)}"), **QUICK | {"max_cases": 8})
    assert "when time is over 3" in tried.warning("ignored_input").diagnosis.headline
    assert tried.failure.diagnosis.accept == "--dim time=3"


def test_picks_that_are_no_loop_are_a_warning(tmp_path):
    body = "a = Gather <axis = 1> (x, $0)  b = Gather <axis = 1> (x, $1)  y = Sub(a, b)"
    tried = try_model(tmp_path, model(body), dims={"time": "2.."}, **QUICK)
    tried.assert_passed()
    assert "if those positions were traced" in tried.warning("ignored_input").diagnosis.caveat


def test_ids_are_changed_within_their_table_and_the_case_reproduces(tmp_path):
    text = f"g (int64[batch, time] ids) => (y) {{ x = Gather($(3, 4), ids)  {pooled(MAX_POOL)} }}"
    tried = try_model(tmp_path, build(text, cell=(4, 4)), dims={"time": "1..11"}, max_cases=30)
    for words, status in (([], 1), (["passing"], 0)):
        ran = subprocess.run(
            [sys.executable, "repro.py", *words], cwd=tried.case(), env=ENVIRONMENT, capture_output=True, text=True
        )
        assert (ran.returncode, "REPRODUCED: ignored_input" in ran.stdout) == (status, bool(status)), ran.stderr
    assert command("replay", tried.case(), "--reduced").status == 1
    assert command("replay", tried.case(), "--model", tried.path).status == 1
    repaired = text.replace(MAX_POOL, "GlobalMaxPool")
    assert (
        command("replay", tried.case(), "--model", save(tmp_path / "new.onnx", build(repaired, cell=(4, 4)))).status
        == 0
    )


def test_init_leaves_out_the_sizes_that_run_and_are_cut_off():
    save(Path("model.onnx"), model(pooled(MAX_POOL)))
    assert command("init", "model.onnx", *FEW).status == 0
    assert 'time = "1..6"' in Path("shapefuzz.toml").read_text()


def test_a_warning_names_every_dim_that_its_node_cuts_off(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        mean = GlobalAveragePool(x)
        centred = Sub(x, mean)
        [pool] pooled = AveragePool <kernel_shape = [8, 8], strides = [8, 8]> (centred)
        flat = Flatten(pooled)
        y = Gemm(flat, $(1, 3))
    }"""
    tried = try_model(tmp_path, text, dims={"height": "8..15", "width": "8..15"}, **QUICK)
    assert tried.warning("ignored_input").diagnosis.headline.endswith("when height or width is over 8")


def test_an_end_that_only_a_blank_second_input_silences_is_no_failure(tmp_path):
    text = f"""g (float[batch, time, 4] x, float[batch, 4] query) => (z) {{
        {unrolled("x", 4)}
        whole = ReduceSum <keepdims = 0> (x, $[1])  weighed = Mul(whole, query)  z = Add(y, weighed)
    }}"""
    report = try_model(tmp_path, build(text, cell=(4, 4)), min_dim=1, reduce_time=0).report
    assert [finding.severity for finding in report.findings if finding.kind == "ignored_input"] == ["warning"]


def test_an_end_that_a_convolution_still_carries_into_the_window_is_not_said_to_be_left_out(tmp_path):
    body = """signal = Transpose <perm = [0, 2, 1]> (x)  wide = Conv <pads = [2, 2]> (signal, $(4, 4, 5))
        [pool] pooled = AveragePool <kernel_shape = [12], strides = [12]> (wide)  flat = Flatten(pooled)
        y = Gemm(flat, cell)"""
    said = {each.kind: each.diagnosis for each in try_model(tmp_path, model(body), **QUICK).report.failures}
    assert said["ignored_input"].headline == (
        "the model leaves out the end of 'x' at time=16, since a node stops short when time is over 12"
    )
    assert said["error"].cause.endswith("so it gives [1, 4, 2] here, but Gemm 'Gemm_y' needs it to give [1, 4, 1]")


def test_a_loop_that_has_no_use_for_the_last_step_of_one_input_is_right_at_its_traced_length(tmp_path):
    answers = unrolled("answers", 3).replace("pick", "took").replace("state", "memory").replace("new", "fresh")
    answers = answers.replace("[step", "[earlier").replace("y = ", "past = ")
    text = f"""g (float[batch, time, 4] x, float[batch, time, 4] answers) => (z) {{
        {answers}  {unrolled("x", 4)}  z = Add(y, past)
    }}"""
    failures = try_model(tmp_path, build(text, cell=(4, 4)), **QUICK).report.failures
    assert {failure.diagnosis.accept for failure in failures} == {"--dim time=4"}
