"""A headline covers the sizes that its finding is about and no others, and the flags under it can be read."""

from hypothesis_onnx.shapes.parsing import parse_condition
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.rules import holds_on_multiples
from support.declaring import declaring
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 120, "reduce_time": 0}


def test_a_pool_whose_further_windows_become_rows_is_a_baked_pool(tmp_path):
    text = """g (float[batch, 3, points] x) => (float[batch, 3] y) {
        [pool] pooled = MaxPool <kernel_shape = [20], strides = [20]> (x)  y = Reshape(pooled, $[-1, 3])
    }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    assert ("ignored_input", "pool") in [(failure.kind, failure.node) for failure in failures]
    assert {failure.diagnosis.accept for failure in failures} == {"--dim points=1..20"}


def test_a_baked_pool_is_asked_for_one_window_and_not_for_a_smaller_batch(tmp_path):
    text = """g (float[batch, 4, points] x) => (float[batch, 2, ?] y) {
        [pool] pooled = MaxPool <kernel_shape = [20], strides = [20]> (x)  turn = Reshape(pooled, $[-1, 2, 2])
        two = Slice(x, $[0], $[2], $[1])  y = MatMul(turn, two)
    }"""
    [error] = [failure for failure in try_model(tmp_path, text, **QUICK).report.failures if failure.kind == "error"]
    assert error.diagnosis.cause.endswith("gives [2, 4, 2] here, but MatMul 'MatMul_y' needs it to give [2, 4, 1]")


def test_a_warning_outside_the_declared_range_names_no_size_inside_it(tmp_path):
    text = """g (float[1, 1, h, w] x) => (y) {
        inner = Conv(x, $(1, 1, 10, 10))  small = Conv <strides = [4, 4]> (inner, $(1, 1, 1, 1))
        large = ConvTranspose <strides = [4, 4]> (small, $(1, 1, 4, 4))  y = Concat <axis = 1> (inner, large)
    }"""
    [warning] = try_model(tmp_path, declaring(text, "h: VR[10, 64], w: VR[10, 64]"), **QUICK).report.warnings
    assert warning.diagnosis.headline == "the model fails when h or w is under 10"


def test_mixing_that_other_sizes_are_clear_of_is_not_put_down_to_the_batch(tmp_path):
    text = """g (float[batch, n] x) => (float[batch, n] y) {
        n = Shape <start = 1> (x)  scaled = Mul(n, $[7919])  square = Mul(scaled, n)  hashed = Mod(square, $[997])
        is_bad = Less(hashed, $[400])  gate = Cast <to = 1> (is_bad)
        flat = Reshape(x, $[-1])  picked = Gather(flat, $[0])  leak = Mul(picked, gate)  y = Add(x, leak)
    }"""
    tried = try_model(tmp_path, text, **QUICK)
    assert tried.failure.diagnosis.headline.startswith("samples in a batch affect each other at some sizes, such as")
    assert tried.report.dims["batch"].failed == ()


def test_a_wrong_length_is_not_put_down_to_the_last_layer(tmp_path):
    text = """g (float[1, 1, n] x) => (float[1, 1, n] y) {
        down = Conv <strides = [2]> (x, $(1, 1, 2))  up = ConvTranspose <strides = [2]> (down, $(1, 1, 2))
        [last] y = Conv(up, $(1, 1, 1))
    }"""
    failure = try_model(tmp_path, text, **QUICK | {"min_dim": 2}).failure
    assert failure.diagnosis.symptom.startswith("output 'y' is declared [1, 1, n] and comes back as")


def test_multiples_meet_a_demand_whose_only_other_limit_is_a_64_bit_overflow():
    names = {name: variable(name) for name in "bh"}
    windows = "(b * ((h + 15) // 16)) % (2 * ((h + 7) // 32)) == 0"
    least = {"b": 1, "h": 1}
    assert holds_on_multiples(parse_condition(f"{windows} and b * h <= {2**57}", names), {"h": 32}, least)
    assert not holds_on_multiples(parse_condition(f"{windows} and b * h <= {2**31}", names), {"h": 32}, least)
    assert not holds_on_multiples(parse_condition(windows, names), {"h": 16}, least)


def test_examples_that_work_differ_in_more_than_the_batch(tmp_path):
    text = "g (float[batch, n] x) => (y) { flat = Reshape(x, $[-1, 4])  y = Reshape(flat, $[1, -1]) }"
    failure = try_model(tmp_path, text, checks={"error"}, **QUICK).failure
    examples = failure.diagnosis.works.partition(" = ")[2].replace(" or ", ", ").split(", ")
    lengths = [example.split(" x ")[1] for example in examples]
    assert len(set(lengths)) == len(lengths) == 3
