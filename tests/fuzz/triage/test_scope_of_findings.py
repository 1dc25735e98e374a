"""A headline covers the sizes that its finding is about and no others, and the flags under it can be read."""

from hypothesis_onnx.shapes.parsing import parse_condition
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.tangled import holds_on_multiples
from shapefuzz.reports.phrases import ranges_text
from support.building import save
from support.command_line import command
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


def test_a_frame_that_a_stride_drops_is_not_put_down_to_the_pool(tmp_path):
    text = """g (float[1, 1, frames] x) => (float[1, 1] y) {
        halved = Conv <strides = [2]> (x, $(1, 1, 2))  blurred = Conv <pads = [1, 1]> (halved, $(1, 1, 3))
        [pool] pooled = AveragePool <kernel_shape = [10], strides = [10]> (blurred)
        flat = Flatten(pooled)  y = Gemm(flat, $(1, 1))
    }"""
    [finding] = [each for each in try_model(tmp_path, text, **QUICK).report.failures if each.kind == "ignored_input"]
    assert finding.diagnosis.headline == (
        "the model leaves out the end of 'x' at frames=24, since a node stops short when frames is over 21"
    )


def test_a_length_of_one_is_not_offered_against_padding(tmp_path):
    text = """g (int64[batch, n] ids, int64[batch, n] attention_mask) => (float[batch] y) {
        scores = Gather($(30,), ids)  real = Cast <to = 1> (attention_mask)  kept = Mul(scores, real)
        y = ReduceMean <keepdims = 0> (kept, $[1])
    }"""
    failure = try_model(tmp_path, text, **QUICK).failure
    assert (failure.kind, failure.diagnosis.accept) == ("padding_sensitive", None)


def test_a_wrong_shape_among_errors_is_said_only_of_the_sizes_that_run(tmp_path):
    text = """g (float[1, 1, n] x) => (float[1, 1, n] y) {
        half = Conv <strides = [2]> (x, $(1, 1, 1))  quarter = Conv <strides = [2]> (half, $(1, 1, 1))
        up = ConvTranspose <strides = [2]> (quarter, $(1, 1, 2))  both = Concat <axis = 1> (half, up)
        y = ConvTranspose <strides = [2]> (both, $(2, 1, 2))
    }"""
    said = {each.kind: each.diagnosis.headline for each in try_model(tmp_path, text, **QUICK).report.failures}
    assert said["output_shape"].endswith("when n is not a multiple of 4, if it runs at all")


def test_a_range_that_runs_only_by_broadcasting_is_explained(tmp_path):
    text = "g (float[1, 1, n] x) => (y) { cells = Conv <strides = [8]> (x, $(1, 1, 8))  y = Add(cells, $(1, 1, 5)) }"
    said = try_model(tmp_path, text, **QUICK).report.failures[0].diagnosis
    assert (said.headline, said.accept) == ("the model fails when n is under 8, 16 to 39 or over 47", "--dim n=40..47")
    assert said.caveat.startswith("some sizes run only because an axis of 1 is broadcast")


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
    failures = try_model(tmp_path, text, **QUICK | {"max_cases": 250}).report.failures
    [said] = [failure.diagnosis for failure in failures if failure.kind == "output_shape"]
    assert said.headline.endswith("at some sizes where past + seq is over 12")
    assert (said.cause.partition(";")[0], said.fix) == (
        "Gather 'Gather_rows' reads past the end of a table of 12 rows",
        None,
    )


def test_cells_that_are_split_into_a_constant_square_are_offered_only_as_a_square(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        patches = Conv <strides = [2, 2]> (x, $(3, 1, 2, 2))  flat = Reshape(patches, $[1, 3, -1])
        cells = Transpose <perm = [0, 2, 1]> (flat)  placed = Add(cells, $(1, 16, 3))
        y = Reshape(placed, $[1, 4, 4, 3])
    }"""
    works = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis.works
    sides = works.partition(" = ")[2].replace(" or ", ", ").replace(" x ", ", ").split(", ")
    assert set(sides) <= {"8", "9"}


def test_mixing_along_every_batch_is_held_against_no_other_dim(tmp_path):
    text = """g (float[batch, 1, height, width] x) => (y) {
        top = ReduceMax(x)  scaled = Sub(x, top)  y = Conv(scaled, $(1, 1, 1, 1))
    }"""
    dims = try_model(tmp_path, text, **QUICK | {"max_cases": 300}).report.dims
    assert (dims["height"].failed, dims["width"].failed) == ((), ())
    assert dims["batch"].failed[0][0] == 2


def test_dims_that_are_not_neighbours_are_no_sides_of_a_picture(tmp_path):
    text = """g (float[1, epochs, 2, samples] x) => (y) {
        rows = Squeeze(x, $[0])  [filter] y = Conv(rows, $(1, 2, 80))
    }"""
    failure = try_model(tmp_path, text, dims={"epochs": "1"}, **QUICK).failure
    assert failure.diagnosis.headline == "the model fails when samples is under 80"
    long_and_few = try_model(tmp_path, text, dims={"epochs": "1", "samples": "200"}, **QUICK).report
    assert long_and_few.checks["optimizer_mismatch"].status == "tested"


def test_a_warning_that_repeats_the_limit_of_a_failure_is_left_out(tmp_path):
    text = """g (float[1, 1, n] x) => (y) {
        [early] inner = Conv(x, $(1, 1, 4))  [late] y = Conv(inner, $(1, 1, 9))
    }"""
    report = try_model(tmp_path, declaring(text, "n: VR[5, 64]"), **QUICK).report
    assert [failure.diagnosis.headline for failure in report.failures][:1] == ["the model fails when n is under 12"]
    assert not report.warnings


def test_a_failure_at_every_size_is_not_offered_as_known(tmp_path):
    text = "g (float[batch, 3] x) => (y) { wide = Concat <axis = 1> (x, x)  n = Shape(x)  y = Reshape(wide, n) }"
    ran = command("run", save(tmp_path / "model.onnx", text))
    assert ran.status == 1
    assert "every size must fail" in ran.out
    assert "as known" not in ran.out


def test_flags_on_an_area_leave_out_sides_that_are_shorter_than_a_pool(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)  flat = Flatten(pooled)  y = Gemm(flat, $(12, 2))
    }"""
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).failure.diagnosis
    assert said.accept.startswith("--dim height=2.. --dim width=2.. --where")
    assert "a pool's window is larger than its input" in said.caveat


def test_an_empty_dim_that_fails_at_the_node_of_a_failure_gets_a_note(tmp_path):
    text = "g (float[batch, n] x) => (y) { y = Reshape(x, $[0, -1, 12]) }"
    report = try_model(tmp_path, text, **QUICK | {"min_dim": 0}).report
    assert not report.warnings
    assert "The model can also fail when batch is 0, at the node of a failure above." in report.notes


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


def test_no_note_speaks_of_a_table_that_is_left_out(tmp_path):
    text = """g (int64[1, n] ids, int64[1, n] attention_mask, float[1, m] extra) => (float[1, 1] y) {
        scores = Gather($(30,), ids)  real = Cast <to = 1> (attention_mask)  kept = Mul(scores, real)
        both = Concat <axis = 1> (kept, extra)  count = Shape <start = 1> (both)  places = Slice($(40,), $[0], count)
        placed = Add(both, places)  y = ReduceMean(placed, $[1])
    }"""
    ran = command("run", save(tmp_path / "model.onnx", text), "--dim", "n=4..", "--min-dim", "1")
    assert "There is no table of sizes" in ran.out
    assert "The table" not in ran.out


def test_a_grid_of_scaled_coordinates_is_not_cut_to_fit(tmp_path):
    text = """g (float[1, n] x) => (float[1, n] y) {
        grid = Constant <value = float[5] {-1.0, -0.5, 0.0, 0.5, 1.0}> ()  y = Add(x, grid)
    }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    assert failures
    assert [failure.diagnosis.fix_command for failure in failures] == [None] * len(failures)
    counting = text.replace("-1.0, -0.5, 0.0, 0.5, 1.0", "0.0, 1.0, 2.0, 3.0, 4.0")
    assert any(failure.diagnosis.fix_command for failure in try_model(tmp_path, counting, **QUICK).report.failures)


def test_gemm_takes_a_squeezed_batch_of_one_as_a_row(tmp_path):
    text = "g (float[batch, 4, 1] x) => (y) { rows = Squeeze(x)  y = Gemm(rows, $(4, 2)) }"
    report = try_model(tmp_path, text, **QUICK).report
    assert (report.status, report.envelope.basis) == ("passed", "proved")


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


def test_no_example_leaves_an_instance_norm_one_entry(tmp_path):
    text = """g (float[1, 1, n] x) => (y) {
        cells = Conv <strides = [8]> (x, $(1, 1, 8))  normal = InstanceNormalization(cells, $(1,), $(1,))
        up = ConvTranspose <strides = [8]> (normal, $(1, 1, 8))  y = Concat <axis = 1> (up, x)
    }"""
    works = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis.works
    assert works.startswith("for example at n = 16,")


def test_a_list_of_multiples_shows_no_gap_that_was_only_not_tried():
    tried = (20, 40, 60, 100, 120, 200, 4000)
    assert ranges_text(tuple((size, size) for size in tried)) == "20, 40, 60, ..., 4000"


def test_no_node_is_blamed_for_mixing_before_the_first_that_can_mix(tmp_path):
    text = """g (float[batch, n] x) => (float[batch, 1, n] y) {
        small = Mul(x, $0.01)  distance = Add(small, $100.0)  heat = Unsqueeze(distance, $[1])
        [low] low = ReduceMin <keepdims = 0> (heat)  [high] high = ReduceMax <keepdims = 0> (heat)
        above = Sub(heat, low)  spread = Sub(high, low)  safe = Add(spread, $1e-6)  y = Div(above, safe)
    }"""
    assert {failure.node for failure in try_model(tmp_path, text, **QUICK).report.failures} == {"low", "high"}


def test_limits_that_the_analysis_cannot_read_are_found_though_their_errors_hide_each_other(tmp_path):
    def lookup(name, axis, stride, rows):
        return f"""{name}_n = Shape <start = {axis}, end = {axis + 1}> (x)  {name}_s = Squeeze({name}_n)
            {name}_r = Range($0, {name}_s, $1)  {name}_f = Cast <to = 1> ({name}_r)  {name}_q = Sqrt({name}_f)
            {name}_p = Mul({name}_q, {name}_q)  {name}_h = Add({name}_p, $0.5)  {name}_i = Cast <to = 7> ({name}_h)
            {name}_d = Div({name}_i, ${stride})  [{name}] {name}_g = Gather($({rows},), {name}_d)
            {name} = ReduceSum({name}_g)"""

    lookups = [lookup("a", 1, 1, 20), lookup("b", 2, 1, 20), lookup("c", 1, 2, 8), lookup("d", 2, 2, 8)]
    text = f"g (float[1, h, w] x) => (y) {{ {' '.join(lookups)}  y = Sum(a, b, c, d, x) }}"
    report = try_model(tmp_path, text, checks={"error"}, **QUICK).report
    assert report.envelope.basis == "observed"
    assert all(failure.when for failure in report.failures)
    assert {failure.diagnosis.accept for failure in report.failures} == {"--dim h=1..16 --dim w=1..16"}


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


def test_a_pyramid_of_fixed_pools_gets_a_note(tmp_path):
    text = """g (float[1, 1, n] x) => (y) {
        [coarse] a = AveragePool <kernel_shape = [3], strides = [3]> (x)
        [fine] b = AveragePool <kernel_shape = [2], strides = [2]> (x)  y = Concat <axis = 2> (a, b)
    }"""
    notes = try_model(tmp_path, text, checks={"error"}, **QUICK).report.notes
    assert any(note.startswith("AveragePool 'coarse' and AveragePool 'fine' cut one picture") for note in notes)
    in_a_row = text.replace("strides = [2]> (x)", "strides = [2]> (a)")
    assert not any("cut one picture" in note for note in try_model(tmp_path, in_a_row, **QUICK).report.notes)


def test_other_shapes_of_an_area_stay_in_doubt_once_it_is_accepted(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        patches = Conv <strides = [2, 2]> (x, $(3, 1, 2, 2))  flat = Reshape(patches, $[1, 3, -1])
        y = MatMul(flat, $(16, 2))
    }"""
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis
    assert said.works.startswith("only at the exported shape for certain")
    accepted = try_model(tmp_path, text, where=("(height // 2) * (width // 2) == 16",), **QUICK).report
    assert accepted.status == "passed"
    assert any(note.startswith("Several shapes of height and width") for note in accepted.notes)
    exact = try_model(tmp_path, text, dims={"height": "8", "width": "8"}, **QUICK).report
    assert not any(note.startswith("Several shapes") for note in exact.notes)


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


def test_a_state_that_a_short_chunk_leaves_too_short_gets_a_warning(tmp_path):
    text = """g (float[1, 2, frames] chunk, float[1, 2, 4] cache)
        => (float[1, 2, frames] y, float[1, 2, ?] new_cache) {
        both = Concat <axis = 2> (cache, chunk)  y = Conv(both, $(2, 2, 5))
        new_cache = Slice(chunk, $[-4], $[9223372036854775807], $[2])
    }"""
    headline = try_model(tmp_path, text, **QUICK).warning("step_mismatch").diagnosis.headline
    assert headline == "output 'new_cache' cannot be fed back as 'cache' when frames is under 4"
    try_model(tmp_path, text.replace("Slice(chunk", "Slice(both"), **QUICK).assert_quiet(strictly=True)


def test_a_level_of_zero_beside_the_data_is_no_blank_picture(tmp_path):
    text = """g (float[batch, 4] x, float[batch, 1] sigma) => (float[batch, 4] y) {
        square = Mul(sigma, sigma)  ratio = Div(square, square)  y = Mul(x, ratio)
    }"""
    tried = try_model(tmp_path, text, **QUICK | {"max_cases": 200})
    tried.assert_passed()
    assert "--values" in tried.warning("nonfinite").diagnosis.caveat


def test_an_example_gives_the_other_side_too_where_the_area_has_a_limit(tmp_path):
    text = """g (float[1, height, width] x) => (y) {
        halves, others = Split <axis = 1, num_outputs = 2> (x)
        both = Concat <axis = 2> (halves, others)  flat = Flatten(both)  y, places = TopK(flat, $[40])
    }"""
    failures = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures
    [works] = {failure.diagnosis.works for failure in failures if failure.op != "TopK"} - {None}
    assert works.startswith("for example at height x width = ")
