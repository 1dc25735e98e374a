"""The formula of where a model runs, held against plain ONNX Runtime, and what is made from it."""

import itertools
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from hypothesis_onnx.inputs.inference import read_graph
from hypothesis_onnx.model.graph import Graph
from shapefuzz.search import probe
from support import models
from support.building import build, save
from support.command_line import command
from support.trying import try_model

PATCHES = """
g (float[1, 1, height, width] x) => (float[1, tokens, 2] y) {
    patches = Conv <strides = [4, 4]> (x, $(2, 1, 4, 4))
    flat = Reshape(patches, $[0, 0, -1])
    turned = Transpose <perm = [0, 2, 1]> (flat)
    tokens = Concat <axis = 1> ($(1, 1, 2), turned)
    [positions] y = Add(tokens, $(1, 7, 2))
}"""
SKIP = """
g (float[1, 1, height, width] x) => (float[1, 2, height, width] y) {
    small = MaxPool <kernel_shape = [4, 4], strides = [4, 4], ceil_mode = 1> (x)
    large = Resize(small, , $[1.0, 1.0, 4.0, 4.0])
    [join] y = Concat <axis = 1> (x, large)
}"""
CONTEXT = """
g (float[1, past, 2] cache, float[1, new, 2] x) => (float[1, total, 2] present) {
    joined = Concat <axis = 1> (cache, x)
    shape = Shape(joined)
    total = Gather(shape, $1)
    positions = Range($0, total, $1)
    [lookup] rows = Gather($(12, 2), positions)
    present = Add(joined, rows)
}"""
BRANCHES = """
g (bool add, float[n] a, float[m] b) => (float[k] y) {
    y = If (add) <
        then_branch = yes () => (float[k] sum) { sum = Add(a, b) },
        else_branch = no () => (float[k] joined) {
            both = Concat <axis = 0> (a, b)
            [halve] halves = Reshape(both, $[2, -1])
            joined = Reshape(halves, $[-1])
        }>
}"""
RULES = {
    "patches": (PATCHES, "the model fails when (height // 4) * (width // 4) is not 6"),
    "skip": (SKIP, "the model fails when height or width is not a multiple of 4"),
    "context": (CONTEXT, "the model fails when past + new is over 12"),
    "branches": (BRANCHES, "the model fails when add is false and n + m is odd"),
}


def plain_verdicts(path, variables, sizes=range(1, 17)):
    """Whether the runtime runs the model, at each value of the variables."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options)
    choices = [sizes if "axis" in place else (0, 1) for place in variables.values()]
    for point in (dict(zip(variables, values, strict=True)) for values in itertools.product(*choices)):
        feed = {}
        for port in session.get_inputs():
            shape = [point.get(dim, dim) for dim in port.shape]
            feed[port.name] = np.array(bool(point[port.name])) if port.name in point else np.ones(shape, np.float32)
        try:
            session.run(None, feed)
        except Exception:
            yield point, False
        else:
            yield point, True


@pytest.mark.parametrize(("text", "headline"), RULES.values(), ids=RULES)
def test_the_formula_is_exact_and_the_headline_and_accept_agree_with_it(tmp_path, text, headline):
    tried = try_model(tmp_path, text, max_cases=30, reduce_time=0)
    envelope = tried.report.envelope
    [finding] = [finding for finding in tried.report.failures if finding.same_cause_as is None]
    assert (envelope.basis, finding.basis, finding.diagnosis.headline) == ("proved", "proved", headline)
    for point, ran in plain_verdicts(tried.path, envelope.variables):
        assert bool(eval(envelope.formula, {}, point)) == ran, point
        assert not (ran and eval(finding.when, {}, point)), point
    again = command("run", tried.path, "--max-cases", 60, "--min-dim", 1, *shlex.split(finding.diagnosis.accept))
    assert again.status == 0, again.out


def test_inspect_gives_the_formula():
    save(Path("model.onnx"), build(CONTEXT))
    assert "past + new is at most 12" in command("inspect", "model.onnx").out


def test_one_run_that_disagrees_withdraws_the_proof(tmp_path, monkeypatch):
    """The analysis is shown a healthy twin, as a wrong rule would make it see."""
    twin = Graph(build(models.POSITION_TABLE.replace("$(50, 8)", "$(100000, 8)")))
    monkeypatch.setattr(probe, "read_graph", lambda graph, overrides, name: read_graph(twin, overrides, name))
    tried = try_model(tmp_path, models.POSITION_TABLE, reduce_time=60)
    envelope = tried.report.envelope
    assert (envelope.basis, tried.failure.basis, tried.failure.when) == ("observed", "observed", "length >= 51")
    assert "though by the graph it should run" in envelope.remark
    assert [eval(envelope.formula, {"length": length}) for length in (50, 51)] == [True, False]
    assert tried.report.dims["length"].proved is None


def test_a_rule_that_the_values_decide_is_not_proved(tmp_path):
    text = """
    g (float[length] x) => (float[2, half] y) {
        kept = Greater(x, $0.0)
        found = NonZero(kept)
        [halve] halves = Reshape(found, $[2, -1])
        y = Cast <to = 1> (halves)
    }"""
    tried = try_model(tmp_path, text)
    assert (tried.report.envelope.basis, tried.failure.when, tried.failure.diagnosis.accept) == ("observed", None, None)
    assert "values" in tried.failure.diagnosis.headline


def test_a_limit_on_three_dims_keeps_all_three(tmp_path):
    model = build(
        """
    g (float[batch, sequence, 16] q, float[batch, sequence, 8] k, float[batch, 1, past, 8] past_key,
       float[batch, 1, past, 8] past_value, int64[batch, total] attention_mask)
      => (float[batch, sequence, 16] y, float[batch, 1, total, 8] key, float[batch, 1, total, 8] value) {
        used = ReduceSum <keepdims = 0> (attention_mask, $[1])
        last = Sub(used, $1)
        lengths = Cast <to = 6> (last)
        shape = Shape(attention_mask)
        width = Gather(shape, $1)
        total = Cast <to = 6> (width)
        [attention] y, key, value = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
            (q, k, k, past_key, past_value, lengths, total)
    }"""
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    tried = try_model(tmp_path, model, max_cases=40, min_dim=0, checks=frozenset({"error"}), reduce_time=0)
    points = [
        dict(zip(("batch", "sequence", "past"), p, strict=True)) for p in itertools.product((1, 2), (1, 2), (0, 1))
    ]
    assert [point for point in points if eval(tried.failure.when, {}, point)] == [points[-1]]


def test_a_size_that_mixes_rows_is_not_listed_as_passed(tmp_path):
    text = "g (float[batch, 3] x) => (float[batch, 3] y) { e = Exp(x) [total] s = ReduceSum(e) y = Div(e, s) }"
    tried = try_model(tmp_path, text, min_dim=1)
    batch = tried.report.dims["batch"]
    assert (tried.failure.kind, batch.passed, batch.failed[0][0]) == ("batch_mixing", ((1, 1),), 2)


def test_sizes_at_which_a_warning_shows_are_not_said_to_run(tmp_path):
    text = """
    g (float[1, 1, height, width] x) => (float[1] y) {
        pooled = MaxPool <kernel_shape = [1, 1]> (x)
        is_odd = IsNaN(pooled)
        flags = Not(is_odd)
        ones = Cast <to = 7> (flags)
        rows = ReduceSum(ones, $[2])
        columns = ReduceSum(ones, $[3])
        tall = ReduceMax <keepdims = 0> (rows)
        wide = ReduceMax <keepdims = 0> (columns)
        ratio = Div(tall, wide)
        index = Div(ratio, $[100])
        [lookup] y = Gather($[1.0], index)
    }"""
    tried = try_model(tmp_path, text, min_dim=1, max_cases=400, reduce_time=0)
    assert "50:1" in tried.warning("error").diagnosis.caveat
    assert tried.report.envelope.summary == "sizes are 1 or more, apart from the errors above"


def test_the_batch_of_a_mixing_example_is_listed_as_failed_though_other_values_pass(tmp_path):
    text = """g (float[batch, 3] x) => (float[batch, 3] y) {
        top = ReduceMax(x)  excess = Sub(top, $2.0)  shift = Relu(excess)  y = Sub(x, shift)
    }"""
    tried = try_model(tmp_path, text, min_dim=1, max_cases=60, reduce_time=0)
    size, batch = tried.failure.shapes["x"][0], tried.report.dims["batch"]
    assert any(low <= size <= high for low, high in batch.failed)
    assert not any(low <= size <= high for low, high in batch.passed)
