"""A cause names the node to change, and none that only passes the fault on."""

from shapefuzz.reports.phrases import causes
from shapefuzz.reports.plain import finding_text
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 120, "reduce_time": 0}


def test_a_baked_pool_is_asked_for_one_window_and_not_for_a_smaller_batch(tmp_path):
    text = """g (float[batch, 4, points] x) => (float[batch, 2, ?] y) {
        [pool] pooled = MaxPool <kernel_shape = [20], strides = [20]> (x)  turn = Reshape(pooled, $[-1, 2, 2])
        two = Slice(x, $[0], $[2], $[1])  y = MatMul(turn, two)
    }"""
    [error] = [failure for failure in try_model(tmp_path, text, **QUICK).report.failures if failure.kind == "error"]
    assert error.diagnosis.cause.endswith("gives [2, 4, 2] here, but MatMul 'MatMul_y' needs it to give [2, 4, 1]")


def test_a_wrong_length_is_not_put_down_to_the_last_layer(tmp_path):
    text = """g (float[1, 1, n] x) => (float[1, 1, n] y) {
        down = Conv <strides = [2]> (x, $(1, 1, 2))  up = ConvTranspose <strides = [2]> (down, $(1, 1, 2))
        [last] y = Conv(up, $(1, 1, 1))
    }"""
    failure = try_model(tmp_path, text, **QUICK | {"min_dim": 2}).failure
    assert failure.diagnosis.symptom.startswith("output 'y' is declared [1, 1, n] and comes back as")


def test_a_slice_that_only_matches_an_empty_tensor_is_not_blamed(tmp_path):
    text = """g (float[1, n, 8] x) => (y) {
        [first] shorter = Slice(x, $[3], $[9223372036854775807], $[1])  length = Shape <start = 1, end = 2> (shorter)
        matched = Slice(x, $[0], length, $[1])  both = Add(matched, shorter)  y = Reshape(both, $[0, 0, -1, 4])
    }"""
    assert try_model(tmp_path, text, checks={"error"}, **QUICK).failure.origin == "first"


def test_a_name_is_not_blamed_where_only_the_optimiser_lets_the_input_run(tmp_path):
    text = """g (float[1, seq, 2] x, float[1, past, 2] cache) => (float[1, seq, 2] y) {
        new = Shape <start = 1, end = 2> (x)  old = Shape <start = 1, end = 2> (cache)  total = Add(old, new)
        first = Squeeze(old)  last = Squeeze(total)  places = Range(first, last, $1)
        rows = Gather($(12, 2), places)  y = Add(x, rows)
    }"""
    report = try_model(tmp_path, text, **QUICK | {"max_cases": 250}).report
    assert "also: output 'y' does not have its declared shape" in finding_text(*causes(report)[0])
    assert "empty_output" not in [warning.kind for warning in report.warnings]
    [error] = [failure for failure in report.failures if failure.same_cause_as is None]
    assert (error.kind, error.when) == ("error", "past + seq >= 13")
    [said] = [failure.diagnosis for failure in report.failures if failure.kind == "output_shape"]
    assert said.headline.endswith("at some sizes where past + seq is over 12")
    assert (said.cause.partition(";")[0], said.fix) == (
        "Gather 'Gather_rows' reads past the end of a table of 12 rows",
        None,
    )


def test_two_constant_sides_in_a_computed_target_are_named(tmp_path):
    text = """g (float[batch, 2, n] x) => (y) {
        lead = Shape <end = 2> (x)  target = Concat <axis = 0> (lead, $[3], $[5])  y = Reshape(x, target)
    }"""
    assert "has the fixed size 3 x 5 in its target" in try_model(tmp_path, text, **QUICK).failure.diagnosis.cause


def test_a_cause_asks_for_the_shape_of_the_other_operand_and_not_for_one_that_broadcasts(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        down = Conv <strides = [2, 2]> (x, $(1, 1, 1, 1))  up = ConvTranspose <strides = [2, 2]> (down, $(1, 1, 2, 2))
        y = Add(up, x)
    }"""
    cause = try_model(tmp_path, text, dims={"height": "1"}, checks={"error"}, **QUICK).failure.diagnosis.cause
    assert cause.endswith("gives [1, 1, 2, 4], but Add 'Add_y' needs it to give [1, 1, 1, 3]")


def test_padding_that_is_never_cut_off_is_the_cause(tmp_path):
    text = """g (float[1, n, 2] x) => (y) {
        n = Shape <start = 1, end = 2> (x)  less = Neg(n)  missing = Mod(less, $[4])
        amounts = Concat <axis = 0> ($[0, 0, 0, 0], missing, $[0])  [pad] padded = Pad(x, amounts)
        windows = Reshape(padded, $[-1, 4, 2])  mixed = Softmax <axis = 1> (windows)
        target = Shape(x)  [back] y = Reshape(mixed, target)
    }"""
    cause = try_model(tmp_path, text, checks={"error"}, **QUICK).failure.diagnosis.cause
    assert (
        cause == "Pad 'pad' pads [1, 1, 2] to [1, 4, 2], and nothing cuts that padding off again before Reshape 'back'"
    )


def test_no_node_is_blamed_for_mixing_before_the_first_that_can_mix(tmp_path):
    text = """g (float[batch, n] x) => (float[batch, 1, n] y) {
        small = Mul(x, $0.01)  distance = Add(small, $100.0)  heat = Unsqueeze(distance, $[1])
        [low] low = ReduceMin <keepdims = 0> (heat)  [high] high = ReduceMax <keepdims = 0> (heat)
        above = Sub(heat, low)  spread = Sub(high, low)  safe = Add(spread, $1e-6)  y = Div(above, safe)
    }"""
    assert {failure.node for failure in try_model(tmp_path, text, **QUICK).report.failures} == {"low", "high"}


def test_twin_pools_are_both_to_be_changed_and_their_weights_hold_no_limit(tmp_path):
    text = """g (float[1, 2, n] x) => (y) {
        mean = AveragePool <kernel_shape = [6], strides = [6]> (x)
        top = MaxPool <kernel_shape = [6], strides = [6]> (x)
        flat_mean = Flatten(mean)  flat_top = Flatten(top)
        one = Gemm(flat_mean, $(2, 3))  other = Gemm(flat_top, $(2, 3))  y = Add(one, other)
    }"""
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).failure.diagnosis
    assert "has a window of fixed size" in said.cause
    assert "would not help" not in said.cause
    assert said.fix.startswith("pool over the whole axis")


def test_a_size_that_strides_round_is_said_to_be_rounded(tmp_path):
    text = """g (float[1, 1, n] x) => (float[1, 1, n] y) {
        down = Conv <strides = [4]> (x, $(1, 1, 1))  y = ConvTranspose <strides = [4]> (down, $(1, 1, 4))
    }"""
    cause = try_model(tmp_path, text, **QUICK | {"min_dim": 2}).failure.diagnosis.cause
    assert cause.endswith("rounds that size up to a multiple of 4")


def test_a_decoder_is_not_blamed_for_the_size_that_weights_gave_it(tmp_path):
    text = """g (float[1, 1, n] x) => (float[1, 1, n] y) {
        code = ReduceMean <keepdims = 0> (x, $[2])  cells = Gemm(code, $(1, 5))  grid = Reshape(cells, $[1, 1, 5])
        y = ConvTranspose <strides = [2]> (grid, $(1, 1, 2))
    }"""
    said = try_model(tmp_path, text, **QUICK | {"min_dim": 2}).failure.diagnosis
    assert (said.cause.endswith("the graph always gives it the size 10"), said.fix) == (True, None)


def test_a_reshape_that_only_groups_whole_samples_is_not_said_to_move_values(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        one = Unsqueeze(x, $[0])  [clips] clips = Reshape(one, $[-1, 3, 4])
        [across] mixed = Softmax <axis = 1> (clips)  y = Reshape(mixed, $[-1, 4])
    }"""
    for batch in ("3", "6"):
        failure = try_model(tmp_path, text, dims={"batch": batch}, **QUICK).failure
        assert failure.diagnosis.cause.startswith("Reshape 'clips' puts the samples into groups of 3")


def test_attention_along_the_batch_is_named_and_gets_no_repair(tmp_path):
    text = """g (float[batch, seq, 4] x) => (float[batch, seq, 4] y) {
        queries = Transpose <perm = [1, 0, 2]> (x)  keys = Transpose <perm = [1, 2, 0]> (x)
        [scores] scores = MatMul(queries, keys)  weights = Softmax <axis = -1> (scores)
        mixed = MatMul(weights, queries)  y = Transpose <perm = [1, 0, 2]> (mixed)
    }"""
    [said] = [each.diagnosis for each in try_model(tmp_path, text, **QUICK).report.failures if not each.same_cause_as]
    assert said.cause.startswith("MatMul 'scores' multiplies each sample with every other")
    assert "batch_first=True" in said.fix
    assert said.fix_command is None


def test_the_node_at_which_mixing_shows_is_not_called_its_source(tmp_path):
    text = """g (float[batch, 2, 4] x) => (float[batch, 3] y) {
        states = Transpose <perm = [1, 0, 2]> (x)  [flatten] flat = Reshape(states, $[-1, 8])  y = Gemm(flat, $(8, 3))
    }"""
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert said.symptom.startswith("the difference shows at Gemm")
    assert said.cause.startswith("Reshape 'flatten'")


def test_a_wrong_number_of_rows_is_told_by_the_dim_that_regroups_them(tmp_path):
    text = """g (float[batch, 2, hours] x) => (float[batch, 3] y) {
        pooled = Conv <strides = [4]> (x, $(2, 2, 4))  flat = Reshape(pooled, $[-1, 12])  y = Gemm(flat, $(12, 3))
    }"""
    [failure] = [each for each in try_model(tmp_path, text, **QUICK).report.failures if each.kind == "output_shape"]
    assert "when hours is under 24 or over 27" in failure.diagnosis.headline


def test_a_pad_that_tracing_froze_at_zero_is_blamed_and_not_the_upsampling_before_it(tmp_path):
    text = """g (float[1, 1, n] x) => (y) {
        down = Conv <strides = [2]> (x, $(1, 1, 2))  up = ConvTranspose <strides = [2]> (down, $(1, 1, 2))
        [fit] fitted = Pad(up, $[0, 0, 0, 0, 0, 0])  y = Concat <axis = 1> (x, fitted)
    }"""
    failure = try_model(tmp_path, text, checks={"error"}, **QUICK | {"min_dim": 2}).failure
    assert failure.origin == "fit"


def test_a_bare_squeeze_is_not_blamed_for_the_extra_windows_of_a_traced_pool(tmp_path):
    text = """g (float[batch, 4, time] x) => (float[batch, 4, time] y) {
        [pool] pooled = AveragePool <kernel_shape = [10], strides = [10]> (x)  flat = Squeeze(pooled)
        gate = MatMul(flat, $(4, 4))  column = Unsqueeze(gate, $[-1])  y = Mul(x, column)
    }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    assert {each.origin for each in failures} - {None} == {"pool"}
    assert {each.diagnosis.accept for each in failures} == {"--dim time=1..10"}


def test_a_loop_whose_steps_each_make_a_view_is_the_cause_of_a_least_length(tmp_path):
    steps = "".join(
        f"view{step} = Unsqueeze(x, $[1])"
        f"  [cut{step}] chunk{step} = Slice(view{step}, $[{8 * step}], $[{8 * step + 8}], $[2])"
        f"  made{step} = Conv(chunk{step}, kernel)  mean{step} = ReduceMean(made{step}, $[2])  "
        for step in range(3)
    )
    text = f"g (float[batch, n] x) => (y) {{ kernel = Identity($(2, 1, 4))  {steps}  y = Sum(mean0, mean1, mean2) }}"
    failures = [each for each in try_model(tmp_path, text, **QUICK).report.failures if not each.same_cause_as]
    assert {(each.kind, each.origin or each.node) for each in failures} == {
        ("error", "cut2"),
        ("ignored_input", "cut2"),
    }
    assert {each.diagnosis.accept for each in failures} == {"--dim n=20..24"}


def test_a_block_of_two_constants_is_named_by_its_whole_size(tmp_path):
    text = "g (float[batch, hours] x) => (y) { [days] y = Reshape(x, $[0, -1, 3, 8]) }"
    cause = try_model(tmp_path, text, checks={"error"}, **QUICK).failure.diagnosis.cause
    assert cause == "Reshape 'days' splits axis 1 of [1, 1] by 24, but 1 is not a multiple of 24"


def test_neither_half_of_an_odd_axis_is_called_too_long(tmp_path):
    text = """g (float[1, n, 2] x) => (y) {
        [even] even = Slice(x, $[0], $[9223372036854775807], $[1], $[2])
        [odd] odd = Slice(x, $[1], $[9223372036854775807], $[1], $[2])  y = Concat <axis = 2> (even, odd)
    }"""
    said = try_model(tmp_path, text, checks={"error"}, **QUICK | {"min_dim": 2}).failure.diagnosis
    assert "each keep one entry in 2 of an axis of size 3" in said.cause
    assert said.fix.startswith("pad that axis to a multiple of 2")


def test_a_table_is_not_blamed_for_the_length_that_a_baked_batch_gives_it(tmp_path):
    text = """g (float[batch, n, 4] x) => (float[batch, 4] y) {
        flat = Reshape(x, $[-1, 4])  rows = Relu(flat)  [unfold] again = Reshape(rows, $[2, -1, 4])
        length = Shape <start = 1, end = 2> (again)  count = Squeeze(length)  places = Range($0, count, $1)
        table = Gather($(9, 4), places)  both = Add(again, table)  y = ReduceMean <keepdims = 0> (both, $[1])
    }"""
    failures = [each for each in try_model(tmp_path, text, **QUICK).report.failures if not each.same_cause_as]
    [wrong_rows] = [each for each in failures if each.kind == "output_shape"]
    assert wrong_rows.origin == "unfold"
    assert "--dim batch=2" in wrong_rows.diagnosis.accept
    for each in failures:
        assert "table" not in (each.diagnosis.cause or "") or each.shapes["x"][0] == 2


def test_a_table_along_the_batch_is_not_blamed_for_the_attention_behind_it(tmp_path):
    text = """g (float[batch, 1, 4] x) => (float[batch, 1, 4] y) {
        samples = Shape <end = 1> (x)  table = Slice($(80, 1, 4), $[0], samples)  [positions] placed = Add(x, table)
        queries = Transpose <perm = [1, 0, 2]> (placed)  keys = Transpose <perm = [1, 2, 0]> (placed)
        [scores] scores = MatMul(queries, keys)  mixed = MatMul(scores, queries)
        y = Transpose <perm = [1, 0, 2]> (mixed)
    }"""
    failures = try_model(tmp_path, text, dims={"batch": "1..4"}, **QUICK).report.failures
    assert {each.node for each in failures if "other samples change" in each.message} == {"scores"}


def test_repeated_samples_beside_a_repeated_batch_are_named(tmp_path):
    text = """g (float[batch, 4] x, float[batch, 4] z) => (float[batch, 4] y) {
        tiled = Concat <axis = 0> (x, x)  pairs = Concat <axis = 1> (z, z)  interleaved = Reshape(pairs, $[-1, 4])
        [sum] both = Mul(tiled, interleaved)  first, second = Split <num_outputs = 2> (both)  y = Sub(first, second)
    }"""
    cause = try_model(tmp_path, text, **QUICK).report.failures[0].diagnosis.cause
    assert cause.startswith("Mul 'sum' gets its rows in two orders")


def test_a_declared_number_is_not_called_stale_if_all_large_inputs_give_it(tmp_path):
    text = "g (float[1, n] x) => (float[1, 6] y) { y = Slice(x, $[0], $[6], $[1]) }"
    assert try_model(tmp_path, text, **QUICK).warning("output_shape").diagnosis.caveat.startswith("large inputs give")
    stale = try_model(tmp_path, "g (float[1, n] x) => (float[1, 6] y) { y = Relu(x) }", **QUICK)
    assert "stale" in stale.warning("output_shape").diagnosis.caveat


def test_a_wrong_state_is_put_down_to_the_node_that_writes_it(tmp_path):
    text = """g (float[1, 1, time] x, float[1, 1, 2] state) => (float[1, 1, time] y, float[1, 1, 2] new_state) {
        [join] joined = Concat <axis = 2> (state, x)  y = Conv(joined, $(1, 1, 3))
        [keep] new_state = Slice(joined, $[0], $[2], $[2])
    }"""
    warning = try_model(tmp_path, text, **QUICK).warning("step_mismatch")
    assert (warning.node, warning.origin) == ("join", "keep")


def test_a_table_that_a_gather_nd_reads_is_named(tmp_path):
    text = """g (float[n] x) => (y) {
        length = Shape(x)  count = Squeeze(length)  places = Range($0, count, $1)  column = Unsqueeze(places, $[1])
        [lookup] y = GatherND($(7, 2), column)
    }"""
    cause = try_model(tmp_path, text, checks={"error"}, **QUICK).failure.diagnosis.cause
    assert cause.startswith("GatherND 'lookup' reads past the end of a table of 7 rows")


def test_nan_that_a_pool_turns_into_the_lowest_float_is_traced_to_its_source(tmp_path):
    text = """g (float[1, 1, 8] x) => (float[1, 1, 1] y) {
        size = ReduceL2(x)  [divide] unit = Div(x, size)  pooled = MaxPool <kernel_shape = [2], strides = [2]> (unit)
        y = ReduceMean(pooled, $[2])
    }"""
    assert {each.node for each in try_model(tmp_path, text, **QUICK).report.failures} == {"divide"}


def test_a_pad_in_front_of_both_branches_is_not_a_suspect(tmp_path):
    text = """g (float[1, 1, n] x) => (y) {
        [pad] padded = Pad(x, $[0, 0, 1, 0, 0, 1])  even = Conv(padded, $(1, 1, 3))
        down = Conv <strides = [2], pads = [1, 1]> (even, $(1, 1, 3))
        [up] up = ConvTranspose <strides = [2]> (down, $(1, 1, 2))  y = Add(even, up)
    }"""
    failure = try_model(tmp_path, text, checks={"error"}, **QUICK).failure
    assert failure.origin == "up"


def test_faint_mixing_behind_a_shift_clears_no_batch(tmp_path):
    text = """g (float[batch, frames, 2] x) => (float[batch, 2] y) {
        flat = Reshape(x, $[-1, 2])  [last] last = Slice(flat, $[-1], $[9223372036854775807], $[0])
        [rest] rest = Slice(flat, $[0], $[-1], $[0])  rolled = Concat <axis = 0> (last, rest)
        shape = Shape(x)  clips = Reshape(rolled, shape)  faint = Mul(clips, $0.01)  both = Add(x, faint)
        mean = ReduceMean <keepdims = 0> (both, $[1])  y = Add(mean, $1.0)
    }"""
    report = try_model(tmp_path, text, **QUICK).report
    assert report.dims["batch"].passed == ((1, 1),)
    assert report.failures[0].diagnosis.accept == "--dim batch=1"


def test_a_padding_that_a_later_node_needs_is_not_blamed_for_the_end_of_a_table(tmp_path):
    text = """g (float[n] x) => (y) {
        length = Shape(x)  negative = Neg(length)  missing = Mod(negative, $[8])
        amounts = Concat <axis = 0> ($[0], missing)  padded = Pad(x, amounts)  size = Size(padded)
        places = Range($0, size, $1)  [lookup] rows = Gather($(20,), places)  y = Reshape(rows, $[-1, 8])
    }"""
    cause = try_model(tmp_path, text, checks={"error"}, **QUICK).failure.diagnosis.cause
    assert cause.startswith("Gather 'lookup' reads past the end of a table of 20 rows")
