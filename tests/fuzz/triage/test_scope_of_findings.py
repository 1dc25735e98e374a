"""A headline, a table and a note cover the sizes that their finding is about, and no others."""

from shapefuzz.reports.phrases import ranges_text
from support.building import save
from support.command_line import command
from support.declaring import declaring
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 120, "reduce_time": 0}


def test_mixing_that_other_sizes_are_clear_of_is_not_put_down_to_the_batch(tmp_path):
    text = """g (float[batch, n] x) => (float[batch, n] y) {
        n = Shape <start = 1> (x)  scaled = Mul(n, $[7919])  square = Mul(scaled, n)  hashed = Mod(square, $[997])
        is_bad = Less(hashed, $[400])  gate = Cast <to = 1> (is_bad)
        flat = Reshape(x, $[-1])  picked = Gather(flat, $[0])  leak = Mul(picked, gate)  y = Add(x, leak)
    }"""
    tried = try_model(tmp_path, text, **QUICK)
    assert tried.failure.diagnosis.headline.startswith("samples in a batch affect each other at some sizes, such as")
    assert tried.report.dims["batch"].failed == ()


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


def test_a_wrong_shape_among_errors_is_said_only_of_the_sizes_that_run(tmp_path):
    text = """g (float[1, 1, n] x) => (float[1, 1, n] y) {
        half = Conv <strides = [2]> (x, $(1, 1, 1))  quarter = Conv <strides = [2]> (half, $(1, 1, 1))
        up = ConvTranspose <strides = [2]> (quarter, $(1, 1, 2))  both = Concat <axis = 1> (half, up)
        y = ConvTranspose <strides = [2]> (both, $(2, 1, 2))
    }"""
    said = {each.kind: each.diagnosis.headline for each in try_model(tmp_path, text, **QUICK).report.failures}
    assert said["output_shape"].endswith("when n is not a multiple of 4, if it runs at all")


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


def test_an_empty_dim_that_fails_at_the_node_of_a_failure_gets_a_note(tmp_path):
    text = "g (float[batch, n] x) => (y) { y = Reshape(x, $[0, -1, 12]) }"
    report = try_model(tmp_path, text, **QUICK | {"min_dim": 0}).report
    assert not report.warnings
    assert "The model can also fail when batch is 0, at the node of a failure above." in report.notes


def test_no_note_speaks_of_a_table_that_is_left_out(tmp_path):
    text = """g (int64[1, n] ids, int64[1, n] attention_mask, float[1, m] extra) => (float[1, 1] y) {
        scores = Gather($(30,), ids)  real = Cast <to = 1> (attention_mask)  kept = Mul(scores, real)
        both = Concat <axis = 1> (kept, extra)  count = Shape <start = 1> (both)  places = Slice($(40,), $[0], count)
        placed = Add(both, places)  y = ReduceMean(placed, $[1])
    }"""
    ran = command("run", save(tmp_path / "model.onnx", text), "--dim", "n=4..", "--min-dim", "1")
    assert "There is no table of sizes" in ran.out
    assert "The table" not in ran.out


def test_gemm_takes_a_squeezed_batch_of_one_as_a_row(tmp_path):
    text = "g (float[batch, 4, 1] x) => (y) { rows = Squeeze(x)  y = Gemm(rows, $(4, 2)) }"
    report = try_model(tmp_path, text, **QUICK).report
    assert (report.status, report.envelope.basis) == ("passed", "proved")


def test_a_list_of_multiples_shows_no_gap_that_was_only_not_tried():
    tried = (20, 40, 60, 100, 120, 200, 4000)
    assert ranges_text(tuple((size, size) for size in tried)) == "20, 40, 60, ..., 4000"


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


def test_a_pyramid_of_fixed_pools_gets_a_note(tmp_path):
    text = """g (float[1, 1, n] x) => (y) {
        [coarse] a = AveragePool <kernel_shape = [3], strides = [3]> (x)
        [fine] b = AveragePool <kernel_shape = [2], strides = [2]> (x)  y = Concat <axis = 2> (a, b)
    }"""
    notes = try_model(tmp_path, text, checks={"error"}, **QUICK).report.notes
    assert any(note.startswith("AveragePool 'coarse' and AveragePool 'fine' cut one picture") for note in notes)
    in_a_row = text.replace("strides = [2]> (x)", "strides = [2]> (a)")
    assert not any("cut one picture" in note for note in try_model(tmp_path, in_a_row, **QUICK).report.notes)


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


def test_a_fault_that_needs_two_blank_inputs_names_both(tmp_path):
    text = """g (float[1, n] a, float[1, n] b) => (float[1, 1] y) {
        gap = Sub(a, b)  length = ReduceL2(gap, $[1])  both = Concat <axis = 1> (a, b)  total = ReduceL2(both, $[1])
        y = Div(length, total)
    }"""
    headline = try_model(tmp_path, text, **QUICK | {"max_cases": 200}).failure.diagnosis.headline
    assert "'a' is blank" in headline
    assert "'b' is blank" in headline


EMPTY_BESIDE_A_CACHE = """g (float[batch, new] x, float[batch, past] cache) => (y, float[batch, total] present) {
    present = Concat <axis = 1> (cache, x)  y = Reshape(present, $[0, 0, -1])
}"""


def test_an_empty_dim_that_fails_only_sometimes_is_not_hidden_by_one_that_always_does(tmp_path):
    [warning] = try_model(tmp_path, EMPTY_BESIDE_A_CACHE, **QUICK | {"min_dim": 0, "max_cases": 200}).report.warnings
    assert warning.diagnosis.headline == "the model fails when batch is 0, and on some inputs where new is 0"


def test_a_failure_in_a_stated_range_is_not_put_down_to_another_empty_dim(tmp_path):
    tried = try_model(tmp_path, EMPTY_BESIDE_A_CACHE, dims={"new": "0..8"}, **QUICK | {"min_dim": 0, "max_cases": 200})
    assert tried.failure.diagnosis.headline == "the model fails on some inputs where new is 0"


def test_padding_is_said_to_be_tested_on_one_sample_where_samples_mix(tmp_path):
    text = """g (int64[batch, n] ids, int64[batch, n] attention_mask) => (float[batch] y) {
        scores = Gather($(30,), ids)  real = Cast <to = 1> (attention_mask)  kept = Mul(scores, real)
        sums = ReduceSum <keepdims = 0> (kept, $[1])  total = ReduceSum(sums)  y = Add(sums, total)
    }"""
    padding = try_model(tmp_path, text, **QUICK).report.checks["padding_sensitive"]
    assert (padding.status, padding.up_to["batch"]) == ("tested", 1)


def test_an_end_that_further_windows_reach_is_not_said_to_be_always_left_out(tmp_path):
    text = """g (float[batch, 2, n] x) => (float[batch, 2] y) {
        [pool] pooled = AveragePool <kernel_shape = [10], strides = [10]> (x)  y = Reshape(pooled, $[-1, 2])
    }"""
    said = {each.kind: each for each in try_model(tmp_path, text, **QUICK).report.failures}
    assert said["ignored_input"].diagnosis.headline.endswith("at some sizes where n is over 10")
    assert said["output_shape"].origin == "pool"


def test_columns_that_each_have_their_own_table_are_no_traced_loop(tmp_path):
    steps = "".join(f"id{k} = Gather <axis = 1> (ids, ${k})  row{k} = Gather($(9, 2), id{k})  " for k in range(4))
    text = f"g (int64[batch, depth] ids) => (y) {{ {steps} y = Sum(row0, row1, row2, row3) }}"
    report = try_model(tmp_path, text, **QUICK).report
    assert "ignored_input" not in [each.kind for each in report.failures]


def test_a_wrong_name_counts_against_no_size(tmp_path):
    text = "g (float[batch, 4] x) => (float[batch, batch] y) { y = MatMul(x, $(4, 3)) }"
    report = try_model(tmp_path, text, **QUICK).report
    assert (report.dims["batch"].passed[0][0], report.dims["batch"].failed) == (1, ())
    assert any(note.startswith("The table leaves out the wrong declared shape") for note in report.notes)


def test_a_pool_that_hangs_over_its_input_is_why_a_declared_formula_is_wrong(tmp_path):
    text = """g (float[1, 1, n] x) => (float[1, 1, "n // 4"] y) {
        [pool] y = MaxPool <kernel_shape = [4], strides = [4]> (x)
    }"""
    cause = try_model(tmp_path, text, checks={"output_shape"}, **QUICK).failure.diagnosis.cause
    assert cause.startswith("MaxPool 'pool' gets [1, 1, 1], which is smaller than its window [4]")


def test_a_shortened_list_shows_where_its_series_breaks_off():
    passed = tuple((size, size) for size in (2, 4, 6, 8, 12, 16, 20, 24, 64))
    assert ranges_text(passed) == "2, 4, 6, 8, ..., 64"
    assert ranges_text(passed, failed=((9, 11),)) == "2, 4, 6, 8, 12, 16, ..., 64"


def test_a_size_at_which_plain_values_always_give_nan_is_listed_as_failed(tmp_path):
    text = """g (float[batch, time] x) => (float[batch, time] y) {
        mean = ReduceMean(x, $[1])  centred = Sub(x, mean)  spread = ReduceL2(centred, $[1])  y = Div(centred, spread)
    }"""
    assert try_model(tmp_path, text, **QUICK).report.dims["time"].failed == ((1, 1),)


def test_a_crash_before_a_limit_gets_the_flags_of_that_limit(tmp_path):
    text = """g (float[hours, 1, 2] x) => (y) {
        later = Slice(x, $[4], $[9223372036854775807], $[0])
        [gru] states, last = GRU <hidden_size = 2> (later, $(1, 6, 2), $(1, 6, 2))
        lag = Slice(x, $[-10], $[-9], $[0])  both = Add(last, lag)  y = Reshape(both, $[1, 2])
    }"""
    failures = try_model(tmp_path, text, **QUICK).report.failures
    assert {each.kind for each in failures} == {"crash", "error"}
    assert {each.diagnosis.accept for each in failures} == {"--dim hours=10.."}


def test_mixing_is_found_where_the_batch_must_equal_another_dim(tmp_path):
    text = """g (float[batch, time, 3] x) => (float[batch, time, 3] y) {
        mean = ReduceMean <keepdims = 0> (x, $[1])  y = Sub(x, mean)
    }"""
    said = {each.kind: each.diagnosis for each in try_model(tmp_path, text, **QUICK).report.failures}
    assert "batch_mixing" in said
    assert said["output_shape"].cause is None  # the axis has the right name, and is only broadcast from 1


def test_a_size_of_zero_that_crashes_beside_some_sizes_is_listed_as_failed(tmp_path):
    text = """g (float[batch, seq, 2, 4] x) => (y) { y = Einsum <equation = "blxd,blyd->blxy"> (x, x) }"""
    report = try_model(tmp_path, text, max_cases=120, reduce_time=0).report
    crashed = {label for failure in report.failures if failure.kind == "crash" for label in failure.empty_dims}
    assert crashed
    assert all(report.dims[label].failed[0][0] == 0 for label in crashed)
