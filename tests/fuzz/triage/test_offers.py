"""What is offered beside a failure leads somewhere: the examples work, the flags are sound, the repair is right."""

import re

from hypothesis_onnx.shapes.parsing import parse_condition
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.tangled import holds_on_multiples
from shapefuzz.reports.phrases import accept_text
from support.building import save
from support.command_line import command
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 120, "reduce_time": 0}


def test_a_pool_whose_further_windows_become_rows_is_a_baked_pool(tmp_path):
    text = """g (float[batch, 3, points] x) => (float[batch, 3] y) {
        [pool] pooled = MaxPool <kernel_shape = [20], strides = [20]> (x)  y = Reshape(pooled, $[-1, 3])
    }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    assert ("ignored_input", "pool") in [(failure.kind, failure.node) for failure in failures]
    assert {failure.diagnosis.accept for failure in failures} == {"--dim points=1..20"}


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


def test_a_length_of_one_is_not_offered_against_padding(tmp_path):
    text = """g (int64[batch, n] ids, int64[batch, n] attention_mask) => (float[batch] y) {
        scores = Gather($(30,), ids)  real = Cast <to = 1> (attention_mask)  kept = Mul(scores, real)
        y = ReduceMean <keepdims = 0> (kept, $[1])
    }"""
    failure = try_model(tmp_path, text, **QUICK).failure
    assert (failure.kind, failure.diagnosis.accept) == ("padding_sensitive", None)


def test_a_range_that_runs_only_by_broadcasting_is_explained(tmp_path):
    text = "g (float[1, 1, n] x) => (y) { cells = Conv <strides = [8]> (x, $(1, 1, 8))  y = Add(cells, $(1, 1, 5)) }"
    said = try_model(tmp_path, text, **QUICK).report.failures[0].diagnosis
    assert (said.headline, said.accept) == ("the model fails when n is under 8, 16 to 39 or over 47", "--dim n=40..47")
    assert "the graph runs only because an axis of 1 is broadcast" in said.caveat


def test_cells_that_are_split_into_a_constant_square_are_offered_only_as_a_square(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        patches = Conv <strides = [2, 2]> (x, $(3, 1, 2, 2))  flat = Reshape(patches, $[1, 3, -1])
        cells = Transpose <perm = [0, 2, 1]> (flat)  placed = Add(cells, $(1, 16, 3))
        y = Reshape(placed, $[1, 4, 4, 3])
    }"""
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis
    assert said.accept == "--dim height=8..9 --dim width=8..9"
    sides = said.works.partition(" = ")[2].replace(" or ", ", ").replace(" x ", ", ").split(", ")
    assert set(sides) <= {"8", "9"}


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


def test_a_grid_of_scaled_coordinates_is_not_cut_to_fit(tmp_path):
    text = """g (float[1, n] x) => (float[1, n] y) {
        grid = Constant <value = float[5] {-1.0, -0.5, 0.0, 0.5, 1.0}> ()  y = Add(x, grid)
    }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    assert failures
    assert [failure.diagnosis.fix_command for failure in failures] == [None] * len(failures)
    counting = text.replace("-1.0, -0.5, 0.0, 0.5, 1.0", "0.0, 1.0, 2.0, 3.0, 4.0")
    assert any(failure.diagnosis.fix_command for failure in try_model(tmp_path, counting, **QUICK).report.failures)


def test_no_example_leaves_an_instance_norm_one_entry(tmp_path):
    text = """g (float[1, 1, n] x) => (y) {
        cells = Conv <strides = [8]> (x, $(1, 1, 8))  normal = InstanceNormalization(cells, $(1,), $(1,))
        up = ConvTranspose <strides = [8]> (normal, $(1, 1, 8))  y = Concat <axis = 1> (up, x)
    }"""
    works = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis.works
    assert works.startswith("for example at n = 16,")


def test_other_shapes_of_an_area_stay_in_doubt_once_it_is_accepted(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        patches = Conv <strides = [2, 2]> (x, $(3, 1, 2, 2))  flat = Reshape(patches, $[1, 3, -1])
        y = MatMul(flat, $(16, 2))
    }"""
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis
    assert said.works is None
    assert accept_text(said).startswith("--where '(height // 2) * (width // 2) == 16'   # lets in shapes that may be")
    assert said.caveat.startswith("several shapes have that area, such as height x width = 8 x 8")
    accepted = try_model(tmp_path, text, where=("(height // 2) * (width // 2) == 16",), **QUICK).report
    assert accepted.status == "passed"
    assert any(note.startswith("Several shapes of height and width") for note in accepted.notes)
    exact = try_model(tmp_path, text, dims={"height": "8", "width": "8"}, **QUICK).report
    assert not any(note.startswith("Several shapes") for note in exact.notes)


def test_an_example_gives_the_other_side_too_where_the_area_has_a_limit(tmp_path):
    text = """g (float[1, height, width] x) => (y) {
        halves, others = Split <axis = 1, num_outputs = 2> (x)
        both = Concat <axis = 2> (halves, others)  flat = Flatten(both)  y, places = TopK(flat, $[40])
    }"""
    failures = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures
    [works] = {failure.diagnosis.works for failure in failures if failure.op != "TopK"} - {None}
    assert works.startswith("for example at height x width = ")


def test_an_area_whose_only_other_shape_is_far_away_is_in_doubt_too(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        patches = Conv <strides = [32, 32]> (x, $(1, 1, 32, 32))  flat = Flatten(patches)  y = Gemm(flat, $(25, 2))
    }"""
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis
    assert said.caveat.startswith("several shapes have that area")


def test_fixed_same_padding_before_a_stride_gets_a_note(tmp_path):
    text = "g (float[1, 1, n] x) => (y) { [down] y = Conv <strides = [2], pads = [0, 1]> (x, $(1, 1, 3)) }"
    notes = try_model(tmp_path, text, **QUICK).report.notes
    assert any(note.startswith("The input of Conv 'down' gets more padding at its end") for note in notes)
    even = try_model(tmp_path, text.replace("[0, 1]", "[1, 1]"), **QUICK).report.notes
    assert not any("more padding" in note for note in even)


def test_a_batch_that_is_joined_into_one_sequence_is_not_offered(tmp_path):
    text = """g (float[batch, samples] x) => (float[1, 2] y) {
        frames = Reshape(x, $[1, -1, 8])  mean = ReduceMean <keepdims = 0> (frames, $[1])  y = Gemm(mean, $(8, 2))
    }"""
    said = try_model(tmp_path, text, **QUICK | {"max_cases": None}).failure.diagnosis
    assert said.accept is None
    assert said.works == "for example at batch x samples = 1 x 8, 1 x 16 or 1 x 32"


def test_two_tokens_are_not_offered_to_a_decoder_whose_cache_is_wrong(tmp_path):
    text = """g (float[1, new, 2] x, float[1, past, 2] past_key)
        => (float[1, new, 2] y, float[1, total, 2] present_key) {
        older = Slice(past_key, $[0], $[-1], $[1])  last = Slice(past_key, $[-1], $[9223372036854775807], $[1])
        spoilt = Neg(older)  present_key = Concat <axis = 1> (spoilt, last, x)
        sums = CumSum(present_key, $1)  n = Shape <start = 1, end = 2> (x)  back = Neg(n)
        seen = Slice(sums, back, $[9223372036854775807], $[1])  y = Softmax(seen)
    }"""
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert (said.headline, said.accept) == (
        "feeding the input in pieces changes the result when past + new is over 2",
        None,
    )


def test_the_last_row_of_a_table_is_not_offered_for_every_position(tmp_path):
    text = """g (float[1, seq, 2] x, float[1, past, 2] cache) => (y) {
        new = Shape <start = 1, end = 2> (x)  old = Shape <start = 1, end = 2> (cache)  total = Add(old, new)
        rows = Slice($(12, 2), old, total)  y = Add(x, rows)
    }"""
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis
    assert "past is not 11" in said.headline
    assert said.accept == "--where 'past + seq <= 12'"


def test_cells_that_two_constants_split_into_rows_show_the_exported_shape(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        features = Conv(x, $(4, 1, 1, 1))  flat = Reshape(features, $[1, 4, -1])
        cells = Transpose <perm = [0, 2, 1]> (flat)  [grid] grid = Reshape(cells, $[1, 3, 5, -1])
        y = MatMul(grid, $(4, 2))
    }"""
    failure = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0]
    assert (failure.origin or failure.node) == "grid"
    assert failure.diagnosis.accept == "--dim height=3 --dim width=5"


def test_an_output_that_a_resize_fixes_gets_a_note(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        features = Conv(x, $(1, 1, 1, 1))  [up] y = Resize(features, "", "", $[1, 1, 7, 9])
    }"""
    assert any(note.startswith("Resize 'up' gives an output the same size") for note in _notes(tmp_path, text))
    first = 'g (float[1, 1, height, width] x) => (y) { fitted = Resize(x, "", "", $[1, 1, 7, 9])  y = Relu(fitted) }'
    assert not any(note.startswith("Resize") for note in _notes(tmp_path, first))


def _notes(folder, text):
    return try_model(folder, text, **QUICK).report.notes


def test_a_size_that_fits_only_at_one_batch_does_not_lengthen_the_headline(tmp_path):
    text = """g (float[batch, 16, time] x) => (y) {
        pooled = MaxPool <kernel_shape = [10], strides = [10]> (x)  flat = Squeeze(pooled)  y = Gemm(flat, $(16, 2))
    }"""
    said = try_model(tmp_path, text, checks={"error"}, dims={"batch": "1.."}, **QUICK).report.failures[0].diagnosis
    assert said.headline.startswith("the model fails at nearly all sizes where time is over 19")


def test_ordinary_sizes_that_run_only_at_batch_one_stay_in_the_headline(tmp_path):
    text = """g (float[batch, n, m] x) => (y) {
        shape = Shape(x)  batch, n, m = Split <num_outputs = 3> (shape)  total = Add(n, m)  fits = Less(total, $[100])
        is_single = Less(batch, $[2])  is_short = Less(n, $[2])  is_narrow = Less(m, $[2])
        either = Or(is_single, is_short)  any = Or(either, is_narrow)  both = And(fits, any)
        index = Where(both, $[0], $[9])  y = Gather($(2,), index)
    }"""
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis
    assert "batch" in said.headline
    assert "nearly all" not in said.headline


def test_a_size_that_gives_an_empty_result_is_not_said_to_work(tmp_path):
    text = """g (float[1, hours] x) => (y) {
        later = Slice(x, $[1], $[9223372036854775807], $[1])  y = Reshape(later, $[1, -1, 4])
    }"""
    assert "hours = 1," not in try_model(tmp_path, text, **QUICK).failure.diagnosis.works


def test_the_examples_of_an_area_each_have_another_grid(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        patches = Conv <strides = [32, 32]> (x, $(1, 1, 32, 32))  flat = Flatten(patches)  y = Gemm(flat, $(16, 2))
    }"""
    note = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis.caveat
    grids = [(int(height) // 32, int(width) // 32) for height, width in re.findall(r"(\d+) x (\d+)", note)]
    assert len(set(grids)) == len(grids) > 1


def test_a_size_that_leaves_an_inner_value_empty_is_not_said_to_work(tmp_path):
    text = """g (float[1, hours] x) => (y) {
        days = Reshape(x, $[1, -1, 4])  later = Slice(days, $[3], $[9223372036854775807], $[1])
        y = ReduceSum(later, $[1])
    }"""
    works = try_model(tmp_path, text, checks={"error"}, **QUICK).failure.diagnosis.works
    assert works.startswith("for example at hours = 16,")


def test_a_constant_that_stands_in_a_node_is_not_called_weights(tmp_path):
    text = """g (float[1, n] x) => (y) {
        grid = Constant <value = float[3, 1] {0, 1, 2}> ()  [expect] y = MatMul(x, grid)
    }"""
    cause = try_model(tmp_path, text, checks={"error"}, **QUICK).failure.diagnosis.cause
    assert cause.startswith("MatMul 'expect' multiplies by a constant that is for 3 entries")


def test_a_config_tells_which_shape_of_a_fixed_area_was_exported(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        patches = Conv <strides = [2, 2]> (x, $(3, 1, 2, 2))  flat = Reshape(patches, $[1, 3, -1])
        y = MatMul(flat, $(16, 2))
    }"""
    (tmp_path / "config.json").write_text('{"image_size": 8}')
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis
    assert accept_text(said) == "--dim height=8 --dim width=8"
    assert said.caveat.startswith("config.json gives one shape as its image_size")
    (tmp_path / "config.json").write_text('{"image_size": 224}')
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis
    assert said.accept == "--where '(height // 2) * (width // 2) == 16'"


def test_a_batch_of_one_is_not_offered_where_a_recurrent_layer_runs_along_the_batch(tmp_path):
    text = """g (float[batch, time, 3] x) => (float[batch, time, 2] y) {
        [gru] states = GRU <hidden_size = 2> (x, $(1, 6, 3), $(1, 6, 2))  y = Squeeze(states, $[1])
    }"""
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert (said.accept, said.fix) == (None, "pass batch_first=True, or transpose its input")


def test_a_batch_of_one_is_offered_with_a_doubt_where_another_node_works_along_the_batch(tmp_path):
    text = "g (float[batch, 3] x) => (float[batch, 3] y) { y = Softmax <axis = 0> (x) }"
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert said.accept == "--dim batch=1"
    assert "its result is wrong too if that node was meant for another axis" in said.caveat


def test_cells_that_are_refolded_beside_a_wildcard_are_offered_only_in_that_shape(tmp_path):
    text = """g (float[batch, 1, height, width] x) => (y) {
        patches = Conv <strides = [2, 2]> (x, $(5, 1, 2, 2))  flat = Reshape(patches, $[0, 5, -1])
        picture = Reshape(flat, $[-1, 5, 3, 4])  y = Conv(picture, $(1, 5, 1, 1))
    }"""
    report = try_model(tmp_path, text, **QUICK).report
    assert {failure.diagnosis.accept for failure in report.failures} == {"--dim height=6..7 --dim width=8..9"}
    assert not any("must work out which part" in (each.diagnosis.caveat or "") for each in report.warnings)


def test_a_repair_that_cures_only_some_sizes_names_one_that_still_fails(tmp_path):
    text = """g (float[1, n] x) => (y) {
        zeros = Constant <value = float[1, 8] {0, 0, 0, 0, 0, 0, 0, 0}> ()  placed = Add(x, zeros)
        length = Shape <start = 1> (x)  bias = Slice($(12,), $[0], length)  y = Add(placed, bias)
    }"""
    said = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis
    (left,) = [line for line in said.then if line.startswith("expect it still to fail")]
    assert int(left.rpartition("=")[2]) > 12


def test_a_least_size_beside_an_area_is_told_for_both_sides(tmp_path):
    text = """g (float[1, 1, height, width] x) => (y) {
        cells = Conv(x, $(1, 1, 5, 5))  flat = Flatten(cells)  y = Gemm(flat, $(12, 2))
    }"""
    headline = try_model(tmp_path, text, checks={"error"}, **QUICK).report.failures[0].diagnosis.headline
    assert "height or width is under 5" in headline
