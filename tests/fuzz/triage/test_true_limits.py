"""Limits that are easy to word falsely or obscurely, and sizes that must not be offered."""

import itertools
import shlex

import pytest

from support import window_models
from support.command_line import command
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 30, "reduce_time": 0}
ERRORS = QUICK | {"checks": frozenset({"error"})}
WINDOWS = "(height // 4) * (width // 4)"


def causes(tried):
    return [finding for finding in tried.report.failures if finding.same_cause_as is None]


def assert_passes_with(accept, tried):
    again = command("run", tried.path, "--min-dim", 1, "--max-cases", 30, *shlex.split(accept))
    assert again.status == 0, again.out


def test_a_branch_that_always_fails_is_named_by_its_flag(tmp_path):
    text = """g (bool[1] wide) => (float[2, 3] y) {
        x = If (wide) <
            then_branch = yes () => (float[2, 4] a) { a = Identity($(2, 4)) },
            else_branch = no () => (float[2, 5] b) { b = Identity($(2, 5)) }>
        y = MatMul(x, $(4, 3))
    }"""
    tried = try_model(tmp_path, text, **QUICK)
    assert tried.failure.diagnosis.headline == "the model fails when wide is false"
    assert tried.report.envelope.summary == "wide is true"
    assert_passes_with(tried.failure.diagnosis.accept, tried)


def test_a_whole_block_of_padding_fails_at_the_multiples(tmp_path):
    text = """g (float[frames, 4] x) => (float[?, 200, 2] y) {
        length = Shape <end = 1> (x)  rest = Mod(length, $[200])  missing = Sub($[200], rest)
        pads = Concat <axis = 0> ($[0, 0], missing, $[0])  padded = Pad(x, pads)
        rounded = Add(length, $[199])  blocks = Div(rounded, $[200])
        target = Concat <axis = 0> (blocks, $[200, -1])  cut = Reshape(padded, target)
        y = MatMul(cut, $(4, 2))
    }"""
    tried = try_model(tmp_path, text, **ERRORS)
    [failure] = causes(tried)
    assert tried.report.envelope.formula == "frames % 200 != 0"
    assert failure.diagnosis.headline == "the model fails when frames is a multiple of 200"


def test_windows_need_sides_that_are_multiples(tmp_path):
    report = try_model(tmp_path, window_models.block(), **ERRORS).report
    assert report.envelope.formula == "height % 4 == 0 and width % 4 == 0"
    assert [dim.multiple_of for dim in report.dims.values()] == [None, 4, 4]


def test_windows_with_a_wildcard_batch_also_run_by_chance_and_only_the_multiples_are_offered(tmp_path):
    tried = try_model(tmp_path, window_models.partition("$[-1]"), **ERRORS)
    said = tried.failure.diagnosis
    assert said.headline == "the model fails at some or all sizes where height or width is not a multiple of 4"
    assert said.accept == "--dim height=4..:4 --dim width=4..:4"
    assert [dim.multiple_of for dim in tried.report.dims.values()] == [None, 4, 4]
    assert eval(tried.report.envelope.formula, {"batch": 4, "height": 5, "width": 4})


def test_a_baked_shift_mask_needs_its_number_of_windows_in_each_picture(tmp_path):
    tried = try_model(tmp_path, window_models.block(has_baked_mask=True, batch_behind="$[-1]"), **QUICK)
    headlines = {finding.node: finding.diagnosis.headline for finding in causes(tried)}
    assert headlines["mask"] == f"the model fails when batch * {WINDOWS} is not a multiple of 16"
    accepts = {finding.diagnosis.accept for finding in causes(tried)}
    assert accepts == {f"--dim height=4..:4 --dim width=4..:4 --where '({WINDOWS}) % 16 == 0'"}
    assert_passes_with(accepts.pop(), tried)


def test_a_limit_behind_sizes_too_complex_to_follow_is_read_for_whole_windows(tmp_path):
    tried = try_model(tmp_path, window_models.block("$[-1]", has_baked_mask=True), **ERRORS | {"max_cases": 80})
    [mask] = [finding for finding in tried.report.failures if finding.node == "mask"]
    assert mask.diagnosis.headline.endswith(f"batch * {WINDOWS} is not a multiple of 16")


def test_a_centre_crop_of_a_table_is_one_limit_and_one_finding(tmp_path):
    """The crop has an even side. A Slice clamps its ends, which splits the limit into many cases."""
    text = """g (float[1, 1, height, width] x) => (float[2, 1, ?] y) {
        [patches] patches = Conv <strides = [2, 2]> (x, $(1, 1, 2, 2))
        sides = Shape <start = 2> (patches)  rounded = Add(sides, $[1])  rest = Div(rounded, $[2])
        first = Sub($[3], rest)  ends = Add($[3], rest)
        crop = Slice($(1, 1, 6, 6), first, ends, $[2, 3])
        table = Reshape(crop, $[1, 1, -1])  tokens = Reshape(patches, $[1, 1, -1])
        [add] y = Concat <axis = 0> (tokens, table)
    }"""
    tried = try_model(tmp_path, text, **ERRORS)
    [failure] = causes(tried)
    formula = tried.report.envelope.formula
    runs = [(h, w) for h in range(1, 40) for w in range(1, 40) if eval(formula, {"height": h, "width": w})]
    assert runs == list(itertools.product((4, 5, 8, 9, 12, 13), repeat=2))
    assert len(formula) < 80
    assert failure.basis == "proved"


def test_a_mask_that_marks_nothing_is_not_called_a_detection(tmp_path):
    text = """g (int64[1, length] global_attention_mask) => (int64[2, 1] y) {
        marked = NonZero(global_attention_mask)
        [first] y = Gather <axis = 1> (marked, $[0])
    }"""
    report = try_model(tmp_path, text, **ERRORS | {"max_cases": 80}).report
    [finding] = report.findings
    assert finding.diagnosis.headline == "the model fails when 'global_attention_mask' is all 0"


def test_a_limit_that_the_values_move_is_given_roughly(tmp_path):
    """Each id lasts 2 to 4 frames, and the table has 150."""
    text = """g (int64[1, length] ids) => (float[?] y) {
        words = Gather($(30, 2), ids)  extra = Mod(ids, $3)  frames = Add(extra, $2)
        total = ReduceSum <keepdims = 0> (frames, $[1])  level = ReduceSum <keepdims = 0> (words)
        stretched = Expand(level, total)  positions = Slice($(150,), $[0], total)  y = Add(stretched, positions)
    }"""
    failure = try_model(tmp_path, text, **ERRORS | {"max_cases": 60}).failure
    start, end = "the model fails when length is over about ", " (the exact limit depends on the values)"
    assert 45 <= int(failure.diagnosis.headline.removeprefix(start).removesuffix(end)) <= 55
    assert (failure.when, failure.diagnosis.accept) == (None, None)


def test_placeholder_ids_are_counted_against_the_rows_that_fill_them(tmp_path):
    text = """g (int64[batch, length] input_ids, float[pictures, 2, 2] features) => (float[batch, length, 2] y) {
        words = Gather($(30, 2), input_ids)  is_slot = Equal(input_ids, $7)  slots = NonZero(is_slot)
        places = Transpose(slots)  count = Shape <end = 1> (places)
        rows = Reshape(features, $[-1, 2])  used = Slice(rows, $[0], count)
        [fill] y = ScatterND(words, places, used)
    }"""
    warning = try_model(tmp_path, text, **ERRORS | {"max_cases": 200}).warning("error")
    assert warning.diagnosis.headline == (
        "the model fails when the number of ids in 'input_ids' that equal 7 is over 2 * pictures"
    )


def test_sizes_at_which_a_reshape_regroups_the_samples_are_not_offered(tmp_path):
    text = """g (float[batch, time, 2] x) => (float[batch, time, 2] y) {
        traced = Reshape(x, $[2, 3, 2])  shares = Softmax <axis = 1> (traced)  shape = Shape(x)
        y = Reshape(shares, shape)
    }"""
    assert {finding.diagnosis.accept for finding in causes(try_model(tmp_path, text, **QUICK))} == {
        "--dim batch=2 --dim time=3"
    }


def test_mixing_behind_a_flat_output_is_avoided_only_by_a_batch_of_one(tmp_path):
    text = """g (float[batch, time, 2] x) => (float[rows, 2] y) {
        shares = Softmax <axis = 0> (x)  y = Reshape(shares, $[-1, 2])
    }"""
    assert try_model(tmp_path, text, **QUICK).failure.diagnosis.accept == "--dim batch=1"


@pytest.mark.parametrize("shape", ["batch, 5, 2", "height, width, 2"])
def test_no_size_is_offered_at_which_swapped_axes_agree_by_chance(tmp_path, shape):
    text = f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Transpose <perm = [1, 0, 2]> (x) }}"
    failure = try_model(tmp_path, text, **QUICK | {"checks": frozenset({"output_shape"})}).failure
    assert failure.diagnosis.headline == "output 'y' has its axes in another order than it declares"
    assert (failure.diagnosis.accept, failure.diagnosis.works) == (None, None)


def test_no_batch_is_offered_where_all_that_run_mix_their_samples(tmp_path):
    text = """g (float[batch, 2] x) => (float[batch, 2] y) {
        [second] row = Gather(x, $[1])  [mix] y = Add(x, row)
    }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    assert {(finding.kind, finding.diagnosis.accept) for finding in failures} == {
        ("error", None),
        ("batch_mixing", None),
    }
    [mixing] = [finding.id for finding in failures if finding.kind == "batch_mixing"]
    assert try_model(tmp_path, text, **QUICK, known={mixing: "meant"}).failure.diagnosis.accept == "--dim batch=2.."


def test_a_crash_is_not_claimed_at_the_sizes_that_only_raise(tmp_path):
    text = """g (float[1, 16, height, 8] x) => (float[1, 16, ?, ?] y) {
        mixed = Conv(x, $(16, 16, 1, 1))  [pool] pooled = MaxPool <kernel_shape = [3, 3]> (mixed)
        count = Shape <start = 2, end = 3> (pooled)  rows = Slice($(10, 1), $[0], count)  [add] y = Add(pooled, rows)
    }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    crashes = [finding for finding in failures if finding.kind == "crash"]
    if not crashes:
        pytest.skip("this runtime does not crash on an empty pool")
    assert crashes[0].diagnosis.headline == "the process dies when height is 2"


def test_a_branch_that_a_float_selects_is_named_with_the_sizes(tmp_path):
    text = """g (float[batch, 4] x, float heat) => (float[?, 4] y) {
        is_cold = Equal(heat, $0.0)
        y = If (is_cold) <
            then_branch = cold () => (float[?, 4] a) { [baked] a = Reshape(x, $[1, 4]) },
            else_branch = warm () => (float[?, 4] b) { b = Tanh(x) }>
    }"""
    said = try_model(tmp_path, text, **ERRORS | {"max_cases": 60}).failure.diagnosis
    assert said.headline == "the model fails when 'heat' is 0, but only when batch is over 1"
    assert said.accept is None


@pytest.mark.parametrize("rare", [2.7, 3.3])
def test_the_first_size_that_happens_to_hold_a_rare_value_is_no_limit(tmp_path, rare):
    text = f"""g (float[1, length] x) => (float[1, length] y) {{
        size = Abs(x)  is_rare = Greater(size, ${rare})  place = Where(is_rare, $2, $0)  y = Gather($[1.0, 2.0], place)
    }}"""
    failure = try_model(tmp_path, text, min_dim=1, reduce_time=0, checks=frozenset({"error"})).failure
    assert "length" not in failure.diagnosis.headline
    assert (failure.when, failure.diagnosis.accept) == (None, None)


def test_a_long_formula_that_only_small_pictures_break_is_no_matter_of_multiples(tmp_path):
    text = """g (float[1, 1, height, width] x) => (float[1, 9] y) {
        a = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        b = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (x)
        c = MaxPool <kernel_shape = [5, 5], strides = [4, 4]> (x)
        d = Flatten(a)  e = Flatten(b)  f = Flatten(c)  all = Concat <axis = 1> (d, e, f)  y, places = TopK(all, $[9])
    }"""
    tried = try_model(tmp_path, text, **ERRORS)
    said = next(finding.diagnosis for finding in causes(tried) if finding.op == "TopK")
    assert said.headline == "the model fails at some or all sizes where height or width is under 6"
    assert [dim.multiple_of for dim in tried.report.dims.values()] == [None, None]
    assert_passes_with(said.accept, tried)


def test_a_fault_of_the_values_that_spares_even_sides_says_so(tmp_path):
    """An odd picture loses its last row and column, and the place of its maximum may lie there."""
    text = """g (float[1, 1, height, width] x) => (int64[1, 1] y) {
        flat = Flatten(x)  place = ArgMax <axis = 1> (flat)
        sides = Shape <start = 2> (x)  halves = Div(sides, $2)  even = Mul(halves, $2)  area = ReduceProd(even)
        table = ConstantOfShape <value = int64[1] {1}> (area)  y = Gather(table, place)
    }"""
    tried = try_model(tmp_path, text, min_dim=2, reduce_time=0, checks=frozenset({"error"}))
    said = tried.failure.diagnosis
    assert said.headline.endswith("only when height or width is odd")
    assert said.accept == "--dim height=2..:2 --dim width=2..:2"


def test_no_flags_are_offered_for_a_rule_that_other_values_break(tmp_path):
    """One value has no range to be scaled by. Nor have two blank ones, but from the third on a ramp is added."""
    text = """g (float[1, length] x) => (float[1, length] y) {
        sizes = Shape(x)  count = Gather(sizes, $1)  places = Range($0, count, $1)  late = Greater(places, $1)
        ramp = Cast <to = 1> (late)  a = Add(x, ramp)
        low = ReduceMin(a)  high = ReduceMax(a)  range = Sub(high, low)  shifted = Sub(a, low)  y = Div(shifted, range)
    }"""
    said = try_model(tmp_path, text, min_dim=1, reduce_time=0, max_cases=30).failure.diagnosis
    assert (said.headline, said.accept) == ("output 'y' holds NaN or infinity when length is 1", None)


def test_mixing_that_only_a_large_batch_makes_visible_gets_no_limit(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        sum = ReduceSum(x, $[0])  faint = Mul(sum, $0.000005)  y = Add(x, faint)
    }"""
    failure = try_model(tmp_path, text, min_dim=1, reduce_time=0).failure
    assert failure.shapes["x"][0] > 2
    assert failure.diagnosis.headline == "samples in a batch affect each other"
    assert failure.diagnosis.accept == "--dim batch=1"
    assert failure.diagnosis.cause == "ReduceSum 'ReduceSum_sum' works along axis 0 of its input, which is the batch"


def test_mixing_is_not_put_down_to_a_node_that_only_makes_it_visible(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        [spread] mean = ReduceMean(x)  faint = Mul(mean, $1e-7)  near_one = Add(faint, $1.0)
        rest = Sub(near_one, $1.0)  large = Mul(rest, $1e6)  y = Add(x, large)
    }"""
    assert {failure.node for failure in try_model(tmp_path, text, **QUICK).report.failures} == {"spread"}


def test_a_wrong_guess_about_shared_buffers_takes_no_certain_limit_with_it(tmp_path):
    """The file says that the sum has the shape of the lateral branch, which is not so where that is broadcast."""
    text = """g (float[1, 1, n] x) => (float[1, 1, ?] y)
        <float[1, 1, n] side, float[1, 1, n] sum, float[1, 1, n] early> {
        early = Conv(x, $(1, 1, 1))  side = Relu(early)
        half = MaxPool <kernel_shape = [1], strides = [2]> (side)
        quarter = MaxPool <kernel_shape = [1], strides = [2]> (half)
        up = Concat <axis = 2> (quarter, quarter)  [inner] merged = Add(half, up)
        whole = Concat <axis = 2> (merged, merged)  [outer] sum = Add(side, whole)  y = Sigmoid(sum)
    }"""
    tried = try_model(tmp_path, text, **ERRORS)
    assert [n for n in range(1, 13) if eval(tried.report.envelope.formula, {"n": n})] == [1, 4, 8, 12]
    assert [finding.diagnosis.headline for finding in causes(tried)] == [
        "the model fails when n is over 1 and not a multiple of 4"
    ]


def test_mixing_that_fades_and_is_normalised_again_is_put_down_to_its_start(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        count = Size(x)  places = Range($0, count, $1)  next = Add(places, $4)  wrapped = Mod(next, count)
        flat = Reshape(x, $[-1])  picked = Gather(flat, wrapped)
        [start] both = Add(flat, picked)  rows = Reshape(both, $[-1, 4])
        faint = Mul(rows, $1e-6)  lifted = Add(faint, $1.0)  lowered = Sub(lifted, $1.0)  large = Mul(lowered, $1e5)
        y = Add(x, large)
    }"""
    report = try_model(tmp_path, text, checks=frozenset({"batch_mixing"}), **QUICK).report
    assert {failure.node for failure in report.failures} == {"start"}


def test_a_size_that_a_node_refuses_is_a_failure_though_its_values_are_only_a_guess(tmp_path):
    text = """g (float[batch, 3] x, int64[batch] option) => (float[?] y) {
        [join] places = Add(option, $[0, 3, 6, 9])  flat = Reshape(x, $[-1])  y = Gather(flat, places)
    }"""
    report = try_model(tmp_path, text, **ERRORS).report
    assert "join" in {failure.node for failure in report.failures}
    assert {failure.diagnosis.accept for failure in report.failures} == {"--dim batch=4"}


def test_an_empty_batch_that_only_moves_the_error_of_another_dim_is_no_finding(tmp_path):
    text = """g (float[batch, 1, length] x) => (y) {
        rows = Shape <end = 1> (x)  length = Shape <start = 2> (x)  pairs = Div(length, $[2])
        target = Concat <axis = 0> (rows, $[2], pairs)  folded = Reshape <allowzero = 1> (x, target)
        [slide] y = Conv(folded, $(1, 2, 1))
    }"""
    report = try_model(tmp_path, text, dims={"batch": "0..2", "length": "1..4"}, reduce_time=0).report
    assert [finding.diagnosis.headline for finding in report.findings] == ["the model fails when length is odd"]
