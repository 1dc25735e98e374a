"""Each limit has its own finding and its own cause, and no line beside them leads a reader astray."""

import shlex

from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Dim, Space
from hypothesis_onnx.shapes.conditions import at_least, at_most, equal
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.reports import plain
from shapefuzz.reports.rules import limits_text
from support.command_line import command
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 40, "reduce_time": 0}
ERRORS = QUICK | {"checks": frozenset({"error"})}
POSITIONS = """shape = Shape <start = 2> (features)  length = Squeeze(shape)  places = Range($0, length, $1)
    [table] rows = Gather($(18,), places)"""


def causes(tried):
    return {finding.node: finding for finding in tried.report.failures if finding.same_cause_as is None}


def test_a_kernel_and_the_end_of_a_table_are_two_findings(tmp_path):
    text = f"""g (float[1, 1, frames] x) => (float[1, 1, ?] y) {{
        [kernel] features = Conv(x, $(1, 1, 3))  {POSITIONS}  y = Add(features, rows)
    }}"""
    found = causes(try_model(tmp_path, text, **ERRORS))
    assert {node: finding.when for node, finding in found.items()} == {"kernel": "frames <= 2", "table": "frames >= 21"}
    assert "18 rows" in found["table"].diagnosis.cause
    assert all(finding.case and finding.diagnosis.accept == "--dim frames=3..20" for finding in found.values())


def test_a_multiple_and_the_end_of_a_table_are_two_findings(tmp_path):
    text = f"""g (float[1, 1, frames] features) => (float[?, 4] y) {{
        {POSITIONS}  placed = Add(features, rows)  [blocks] y = Reshape(placed, $[-1, 4])
    }}"""
    found = causes(try_model(tmp_path, text, **ERRORS))
    assert found.keys() == {"table", "blocks"}
    assert found["blocks"].when == "frames % 4 != 0"


def test_a_cause_says_that_it_is_of_the_example_where_the_headline_has_other_limits(tmp_path):
    text = """g (float[1, 1, frames] x) => (float[?, 4] y) {{
        features = Conv(x, $(1, 1, {}))  [blocks] y = Reshape(features, $[-1, 4])
    }}"""
    several, one = (causes(try_model(tmp_path, text.format(kernel), **ERRORS))["blocks"] for kernel in (9, 1))
    assert several.diagnosis.cause.startswith("in the example above, Reshape")
    assert one.diagnosis.cause.startswith("Reshape")


def test_no_sizes_are_offered_that_leave_out_a_batch_which_was_found_right(tmp_path):
    """The Reshape cuts through a batch of 3, but the next one puts the samples back together unharmed."""
    text = """g (float[batch, time, 2] x) => (float[batch, time, 2] y) {
        traced = Reshape(x, $[2, 3, 2])  active = Tanh(traced)  shape = Shape(x)  y = Reshape(active, shape)
    }"""
    assert try_model(tmp_path, text, **QUICK).failure.diagnosis.accept is None


def test_windows_behind_a_baked_batch_are_offered_at_every_size_that_runs(tmp_path):
    text = """g (float[batch, length, 2] x) => (float[batch, length, 2] y) {
        [windows] windows = Reshape(x, $[0, -1, 4, 2])  rows = Reshape(windows, $[-1, 4, 2])  active = Tanh(rows)
        length = Shape <start = 1, end = 2> (x)  count = Div(length, $[4])
        target = Concat <axis = 0> ($[1], count, $[4, -1])  back = Reshape(active, target)
        flat_target = Concat <axis = 0> ($[1], length, $[-1])  flat = Reshape(back, flat_target)
        [sum] y = Add(x, flat)
    }"""
    found = causes(try_model(tmp_path, text, **ERRORS))
    assert {finding.diagnosis.accept for finding in found.values()} == {"--dim batch=1 --dim length=4..:4"}


def test_a_pad_with_traced_amounts_is_blamed_for_a_remainder(tmp_path):
    text = """g (float[1, length] x) => (float[?, 4] y) {
        [guilty] padded = Pad(x, $[0, 0, 0, 1])  active = Tanh(padded)  y = Reshape(active, $[-1, 4])
    }"""
    failure = try_model(tmp_path, text, **ERRORS).failure
    assert failure.origin == "guilty"
    assert failure.diagnosis.headline == "the model fails when length % 4 is not 3"


def test_a_pad_that_a_kernel_takes_away_again_is_not_blamed(tmp_path):
    text = """g (float[1, 1, length] x) => (float[?, 4] y) {
        padded = Pad(x, $[0, 0, 1, 0, 0, 1])  same = Conv(padded, $(1, 1, 3))  y = Reshape(same, $[-1, 4])
    }"""
    assert try_model(tmp_path, text, **ERRORS).failure.origin is None


def test_a_reshape_that_regroups_the_samples_is_the_one_cause_of_a_wrong_batch(tmp_path):
    text = """g (float[batch, length] x) => (float[batch, 2] y) {
        [guilty] rows = Reshape(x, $[-1, 8])  y = MatMul(rows, $(8, 2))
    }"""
    report = try_model(tmp_path, text, **QUICK).report
    [failure] = [finding for finding in report.failures if finding.kind == "output_shape"]
    assert failure.origin == "guilty"
    assert failure.diagnosis.fix is None  # the weights fix the length, so to keep the batch apart gains no size
    assert not [finding for finding in report.warnings if finding.kind == "batch_mixing"]


def test_a_baked_grid_is_blamed_where_it_is_broadcast_and_other_sides_are_only_said_to_run(tmp_path):
    text = """g (float[1, 1, height, width] x) => (float[2, ?] y) {
        features = Conv <strides = [2, 2]> (x, $(1, 1, 1, 1))
        cells = Reshape(features, $[1, -1])  [guilty] moved = Add(cells, $(1, 15))  y = Concat <axis = 0> (moved, cells)
    }"""
    [failure] = causes(try_model(tmp_path, text, **ERRORS)).values()
    assert (failure.origin or failure.node) == "guilty"
    assert "constant of shape [1, 15]" in failure.diagnosis.cause
    assert "the others may give wrong results" in failure.diagnosis.caveat


def test_an_area_that_must_only_be_a_multiple_has_no_constant_to_warn_of(tmp_path):
    text = "g (float[1, height, width] x) => (float[?, 6] y) { y = Reshape(x, $[-1, 6]) }"
    assert "constant" not in try_model(tmp_path, text, **ERRORS).failure.diagnosis.works


def test_a_fused_embedding_is_said_to_read_past_its_table(tmp_path):
    text = """g (int32[1, length] input_ids) => (float[1, length, 4] y) {
        y, index = com.microsoft.EmbedLayerNormalization(input_ids, "", $(50, 4), $(12, 4), "", $(4,), $(4,))
    }"""
    assert "a table of 12 rows" in try_model(tmp_path, text, **ERRORS).failure.diagnosis.cause


def test_a_range_that_is_offered_starts_where_all_failures_end(tmp_path):
    text = """g (float[1, 1, frames] x) => (float[1, 1, ?] y) {
        features = Conv(x, $(1, 1, 5))  length = Shape <start = 2> (features)
        others = Sub(length, $[1])  divisor = Cast <to = 1> (others)  y = Div(features, divisor)
    }"""
    tried = try_model(tmp_path, text, **QUICK)
    [accept] = {finding.diagnosis.accept for finding in tried.report.failures}
    assert accept == "--dim frames=6.."
    again = command("run", tried.path, "--max-cases", 20, *shlex.split(accept))
    assert again.status == 0
    assert "not run" not in again.out


def test_no_table_hides_the_limit_of_a_model_that_is_wrong_at_every_size(tmp_path):
    text = """g (int64[batch, seq] input_ids, int64[batch, seq] attention_mask) => (float[batch, 1, 4] y) {
        length = Shape <start = 1> (input_ids)  places = Slice($(18, 4), $[0], length)
        words = Gather($(50, 4), input_ids)  placed = Add(words, places)
        marks = Cast <to = 1> (attention_mask)  column = Unsqueeze(marks, $[2])  kept = Mul(placed, column)
        y = POOL(kept, $[1])
    }"""
    pools = ("ReduceSum", "ReduceMean")
    right, wrong = (try_model(tmp_path, text.replace("POOL", pool), **QUICK).report for pool in pools)
    assert plain.dim_lines(right)
    assert not plain.dim_lines(wrong)
    assert wrong.dims["seq"].failed
    assert wrong.envelope.summary == "seq is at most 18"


def test_a_lower_end_is_a_size_that_runs():
    size, space = variable("n"), Space((), {}, {"n": Dim(SizeSet.of(0))})
    assert limits_text(at_least(size, 4) & at_most(size % 28, 3), space) == "n is at least 28 and n % 28 is at most 3"
    assert limits_text(~equal(size % 4, 3), space) == "n % 4 is not 3"
    assert limits_text(at_least(size % 4, 1) & at_most(size % 4, 2), space) == "n % 4 is 1 or 2"
