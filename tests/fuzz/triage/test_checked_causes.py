"""A cause names the node that a person would change, or else there is none."""

import pytest

from support.building import build
from support.trying import try_model

SWAPPED_OUTPUT = """g (float[batch, 6, 4] x) => (float[batch, ?, 3] y) {
    [guilty] steps_first = Transpose <perm = [1, 0, 2]> (x)
    scores = MatMul(steps_first, $(4, 3))
    y = Softmax(scores)
}"""
# It adds a whole block to a length that is a multiple of 8 already.
WHOLE_BLOCK_PADDED = """g (float[1, length, 4] x) => (float[1, ?, 8, 4] y) {
    length = Shape <start = 1, end = 2> (x)
    rest = Mod(length, $[8])
    missing = Sub($[8], rest)
    pads = Concat <axis = 0> ($[0, 0, 0, 0], missing, $[0])
    [guilty] padded = Pad(x, pads)
    rounded_up = Add(length, $[7])
    count = Div(rounded_up, $[8])
    target = Concat <axis = 0> ($[1], count, $[8, -1])
    blocks = Reshape(padded, target)
    y = MatMul(blocks, $(4, 4))
}"""
THINNED_MASK = """g (float[1, length] x, float[1, length] bias) => (float[1, length] y) {
    [guilty] thinned = Slice(bias, $[0], $[9223372036854775807], $[1], $[12])
    length = Shape <start = 1> (x)
    cut = Slice(thinned, $[0], length, $[1])
    y = Add(x, cut)
}"""
# Each picture should be repeated for each prompt. Both Expands broadcast along the pictures' own axis instead.
REPEATED_ON_THE_WRONG_AXIS = """g (float[pictures, 4] x, float[pictures, prompts, 4] p) => (float[?, 4] y) {
    prompts = Shape <start = 1, end = 2> (p)
    target = Concat <axis = 0> (prompts, $[1, 1])
    wide = Unsqueeze(x, $[1])
    active = Tanh(wide)
    [twin] first = Expand(wide, target)
    [guilty] second = Expand(active, target)
    both = Add(first, second)
    rows = Reshape(both, $[-1, 4])
    pairs = Add(wide, p)
    paired_rows = Reshape(pairs, $[-1, 4])
    [late] y = Mul(rows, paired_rows)
}"""
# Overlapping windows, with the strides of a trace at a batch of 2.
TRACED_STRIDES = """g (float[4, batch] x) => (float[?, 2] y) {
    flat = Reshape(x, $[-1])
    starts = Range($0, $3, $1)
    column = Reshape(starts, $[-1, 1])
    [guilty] offsets = Mul(column, $2)
    places = Add(offsets, $[0, 1])
    y = Gather(flat, places)
}"""
CENTRE_CROP = """g (float[1, height, width] x) => (float[1, ?] y) {
    height = Shape <start = 1, end = 2> (x)
    width = Shape <start = 2> (x)
    half = Div(width, $[2])
    start = Sub($[50], half)
    end = Add($[50], half)
    rows = Slice($(1, 100, 100), $[0], height, $[1])
    [guilty] crop = Slice(rows, start, end, $[2])
    positions = Reshape(crop, $[1, -1])
    flat = Reshape(x, $[1, -1])
    y = Add(flat, positions)
}"""
PAIR_OF_TABLES = """g (float[length, 4] x) => (float[length, 4] y) {
    length = Shape <end = 1> (x)
    [twin] sines = Slice($(20, 2), $[0], length)
    [guilty] cosines = Slice($(20, 2), $[0], length)
    both = Concat <axis = 1> (sines, cosines)
    y = Mul(x, both)
}"""
RESIZED_TO_A_SQUARE = """g (float[1, 1, height, width] x) => (float[1, 2, ?, ?] y) {
    height = Shape <start = 2, end = 3> (x)
    sizes = Concat <axis = 0> ($[1, 1], height, height)
    [guilty] square = Resize(x, "", "", sizes)
    y = Concat <axis = 1> (x, square)
}"""
UNFOLDED_TO_TRACED_SIDES = """g (float[1, height, width] x) => (float[1, ?, ?] y) {
    pixels = Reshape(x, $[1, -1])
    active = Tanh(pixels)
    [guilty] picture = Reshape(active, $[1, 4, 4])
    [late] y = Add(picture, x)
}"""
COUNTED_IN_INT32 = """g (float[length] x) => (float[length] y) {
    length = Shape(x)
    narrow = Cast <to = 6> (length)
    factor = Cast <to = 6> ($[1000000])
    [guilty] scaled = Mul(narrow, factor)
    back = Div(scaled, factor)
    target = Cast <to = 7> (back)
    y = Reshape(x, target)
}"""
# The file gives the inverse transform the length of the spectrum.
FALSE_SPECTRUM = """g (float[1, time, 1] x) => (float[1, 3, 1] y)
    <float[1, bins, 1] energy, float[1, bins, 1] size, float[1, bins, 1] signal> {
    shape = Shape <start = 1, end = 2> (x)
    time = Squeeze(shape)
    spectrum = DFT <onesided = 1> (x, time, $1)
    energy = ReduceSumSquare(spectrum, $[2])
    size = Sqrt(energy)
    weighted = Mul(spectrum, size)
    [guilty] signal = DFT <onesided = 1, inverse = 1> (weighted, time, $1)
    y, places = TopK <axis = 1> (signal, $[3])
}"""


def failures_of(folder, model, **settings):
    failures = try_model(folder, model, **{"min_dim": 1, "max_cases": 30, "reduce_time": 0} | settings).report.failures
    assert failures
    return failures


@pytest.mark.parametrize(
    ("model", "words", "settings"),
    [
        pytest.param(SWAPPED_OUTPUT, "moves 'batch' away from axis 0", {}, id="swapped axes"),
        pytest.param(WHOLE_BLOCK_PADDED, "pads [1, 8, 4] to [1, 16, 4]", {}, id="whole block padded"),
        pytest.param(THINNED_MASK, "keeps only one entry in 12", {}, id="slice with a step"),
        pytest.param(TRACED_STRIDES, "the largest is the 2", {}, id="traced strides"),
        pytest.param(CENTRE_CROP, "needs it to give", {"dims": {"height": "2", "width": "2..9"}}, id="crop"),
        pytest.param(RESIZED_TO_A_SQUARE, "needs it to give", {}, id="size on the wrong axis"),
        pytest.param(COUNTED_IN_INT32, "int32", {"max_cases": 60}, id="overflow"),
    ],
)
def test_the_earlier_node_that_brought_in_the_size_is_named(tmp_path, model, words, settings):
    failure = failures_of(tmp_path, model, **settings)[0]
    assert failure.origin == "guilty"
    assert words in failure.diagnosis.cause


def test_the_size_at_which_swapped_axes_agree_by_chance_is_not_offered(tmp_path):
    assert failures_of(tmp_path, SWAPPED_OUTPUT)[0].diagnosis.accept is None


def test_of_two_tables_that_only_cure_the_input_together_one_is_named(tmp_path):
    (failure,) = failures_of(tmp_path, PAIR_OF_TABLES)
    assert failure.origin in ("guilty", "twin")
    assert "needs a table of 21 entries, but its table has 20" in failure.diagnosis.cause


def test_an_expand_along_the_wrong_axis_is_named_and_no_reshape_after_it(tmp_path):
    failures = failures_of(tmp_path, REPEATED_ON_THE_WRONG_AXIS)
    assert next(failure for failure in failures if failure.node == "late").origin in ("guilty", "twin")


def test_a_constant_target_that_holds_the_elements_in_other_sides_is_named(tmp_path):
    failures = failures_of(tmp_path, UNFOLDED_TO_TRACED_SIDES, where=("height * width == 16",))
    assert next(failure for failure in failures if failure.node == "late").origin == "guilty"


@pytest.mark.parametrize(
    "body",
    [
        # Each of these nodes could be made to fit the constant, but only passes on the size that it gets.
        "innocent = Slice(x, $[1], $[9223372036854775807], $[1])  [guilty] y = Add(innocent, $(1, 6))",
        "innocent = Pad(x, $[0, 1, 0, 1])  [guilty] y = MatMul(innocent, $(6, 2))",
        'innocent = Resize(x, "", $[1.0, 2.0])  [guilty] y = Reshape(innocent, $[2, 3])',
        "innocent = Reshape(x, $[-1, 1])  [guilty] y = Add(innocent, $(6, 1))",
    ],
)
def test_a_node_that_only_passes_a_size_on_is_not_blamed_for_a_constant(tmp_path, body):
    failure = failures_of(tmp_path, f"g (float[1, length] x) => (float[?, ?] y) {{ {body} }}")[0]
    assert (failure.node, failure.origin) == ("guilty", None)
    assert "'guilty'" in failure.diagnosis.cause


def test_an_empty_selection_that_has_no_part_in_the_error_is_not_named(tmp_path):
    text = """g (float[length] x) => (float[3] y) {
        large = Greater(x, $1000000.0)
        [innocent] outliers = Compress(x, large)
        all = Concat <axis = 0> (x, outliers)
        [guilty] y, places = TopK(all, $[3])
    }"""
    failure = failures_of(tmp_path, text)[0]
    assert (failure.node, failure.origin) == ("guilty", None)


def test_a_false_stated_shape_is_the_cause_of_a_failure_at_every_size(tmp_path):
    (failure,) = failures_of(tmp_path, build(FALSE_SPECTRUM, opset=20))
    assert (failure.origin or failure.node) == "guilty"
    assert "value_info" in failure.diagnosis.fix


def test_deleting_stated_shapes_is_not_offered_where_the_input_would_still_fail(tmp_path):
    text = """g (float[length] x) => (float[length] y) <float[length] a, float[length] b, float[length] c> {
        a = Tanh(x)
        b = Sin(a)
        doubled = Concat <axis = 0> (b, b)
        count = Shape(doubled)
        c = Expand(b, count)
        d = Cos(c)
        shape = Shape(x)
        y = Reshape(d, shape)
    }"""
    failures = failures_of(tmp_path, text, dims={"length": "1"})
    assert "re-use buffer" in failures[0].message
    assert [failure.diagnosis.fix for failure in failures] == [None]


def test_a_question_mark_that_two_axes_have_for_a_name_is_blamed(tmp_path):
    text = """g (float["?", 2] left, float["?", 2] right) => (float[?, 2] y) {
        positive = Abs(left)
        root = Sqrt(positive)
        peak = ReduceMax(root)
        shifted = Sub(right, peak)
        y = Sin(shifted)
    }"""
    failure = failures_of(tmp_path, text)[0]
    assert failure.origin is None
    assert "both called '?'" in failure.diagnosis.cause


def test_a_squeeze_that_stays_undone_is_blamed_on_the_pool_whose_window_was_traced(tmp_path):
    text = """g (float[1, 4, time] x) => (float[1, 2] y) {
        [pool] pooled = MaxPool <kernel_shape = [6], strides = [6]> (x)
        left = Shape <start = 2> (pooled)
        is_one = Equal(left, $[1])
        row = If(is_one) <
            then_branch = drop () => (dropped) { dropped = Squeeze(pooled, $[2]) },
            else_branch = keep () => (kept) { kept = Identity(pooled) }>
        [classify] y = Gemm(row, $(4, 2))
    }"""
    failure = try_model(tmp_path, text, dims={"time": "6.."}, checks={"error"}, max_cases=30, reduce_time=0).failure
    assert (failure.node, failure.origin) == ("classify", "pool")


def test_a_head_that_is_shorter_than_its_rotated_part(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 23]>
    g (float[1, 3, 1, size] x) => (y) { y = RotaryEmbedding <rotary_embedding_dim = 6> (x, $(1, 1, 3), $(1, 1, 3)) }"""
    cause = try_model(tmp_path, text, min_dim=1, max_cases=20, reduce_time=0).failure.diagnosis.cause
    assert "is set to rotate 6 entries of each head, but a head has only" in cause


def test_scales_for_another_number_of_columns(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1]>
    g (uint8[2, 4] left, uint8[4, n] right) => (y) {
        y = com.microsoft.MatMulIntegerToFloat(left, right, $1.0, scales)
    }"""
    tried = try_model(tmp_path, build(text, scales=(5,)), dims={"n": "5..9"}, max_cases=20, reduce_time=0)
    assert "has the constant 'scales' for 5 columns, but this input gives it 6" in tried.failure.diagnosis.cause


def test_an_error_that_only_the_fused_node_raises_is_put_down_to_the_optimiser(tmp_path):
    text = """g (float[1, 2, n] x, float[1, 2, n] skip) => (float[1, 2, n] y) {
        both = Add(x, skip)  y = LayerNormalization(both, $[2.0], $[0.5])
    }"""
    cause = try_model(tmp_path, text, min_dim=1, max_cases=20, reduce_time=0).failure.diagnosis.cause
    assert cause.endswith("fails only once the runtime's optimiser has rewritten the graph")


def test_a_reshape_is_not_blamed_for_the_second_window_of_a_traced_pool(tmp_path):
    text = """g (float[1, 2, n] x) => (float[1, 1, 2] y) {
        [pool] pooled = AveragePool <kernel_shape = [8], strides = [8]> (x)
        [innocent] y = Reshape(pooled, $[1, 1, 2])
    }"""
    tried = try_model(tmp_path, text, dims={"n": "8..32"}, max_cases=30, reduce_time=0)
    (failure,) = [each for each in tried.report.failures if each.kind == "error"]
    assert (failure.node, failure.origin) == ("innocent", "pool")
    assert "has a window of fixed size, so it gives [1, 2, 2] here" in failure.diagnosis.cause


def test_an_output_that_is_too_long_at_one_is_put_down_to_the_first_broadcast(tmp_path):
    text = """g (float[nodes, 4] x) => (float[nodes, 2] y) {
        [first] a = Mul(x, $(20, 1))  b = Mul(a, $(20, 4))  y = MatMul(b, $(4, 2))
    }"""
    report = try_model(tmp_path, text, min_dim=1, max_cases=30, reduce_time=0).report
    [said] = [failure.diagnosis for failure in report.failures if failure.kind == "output_shape"]
    assert said.cause == "Mul 'first' has a constant of shape [20, 1], so it broadcasts [1, 4] to [20, 4]"


def test_a_traced_list_of_rows_is_named_though_it_is_first_multiplied_by_a_stride(tmp_path):
    text = """g (float[batch, length] x) => (float[batch] y) {
        stride = Shape <start = 1> (x)  [offsets] starts = Mul($[0, 1, 2], stride)
        best = ArgMax <axis = 1, keepdims = 0> (x)  [join] places = Add(best, starts)
        flat = Reshape(x, $[-1])  y = Gather(flat, places)
    }"""
    report = try_model(tmp_path, text, dims={"batch": "2..8"}, min_dim=1, max_cases=30, reduce_time=0).report
    [said] = [failure.diagnosis for failure in report.failures if failure.node == "join"]
    assert said.cause == "Mul 'offsets' takes the shape [3] from a constant, but Add 'join' needs it to give [2]"


def test_a_constant_size_is_not_blamed_where_freeing_it_only_moves_the_error(tmp_path):
    text = """g (float[1, 1, n] x) => (y) {
        crop = Slice(x, $[0], $[6], $[2])  [meant] small = Resize(x, "", "", $[1, 1, 6])
        both = Concat <axis = 1> (crop, small)  y = Conv(both, $(1, 2, 6))
    }"""
    failure = try_model(tmp_path, text, min_dim=1, max_cases=30, reduce_time=0, checks={"error"}).failure
    assert failure.origin != "meant"


def test_an_axis_that_only_shares_the_name_of_the_batch_pins_no_batch(tmp_path):
    text = "g (float[batch, 4] x) => (float[batch, batch] y) { y = MatMul(x, $(4, 3)) }"
    said = try_model(tmp_path, text, min_dim=1, max_cases=30, reduce_time=0).failure.diagnosis
    assert said.headline == "output 'y' declares the batch on an axis that is no batch"
    assert (said.accept, said.fix) == (None, "give that axis a name of its own when you export")


def test_a_model_that_runs_only_with_optimisation_off_has_failed(tmp_path):
    text = """g (float[1, 2, n] x, float[1, 2, n] skip) => (float[1, 2, n] y) {
        both = Add(x, skip)  y = LayerNormalization(both, $[2.0], $[0.5])
    }"""
    report = try_model(tmp_path, text, dims={"n": "2..8"}, max_cases=20, reduce_time=0).report
    assert report.status == "failed"
    assert "No input passed, but the one above runs with optimisation off." in report.notes


def test_the_stride_that_rounded_a_size_is_named_beside_the_upsampler(tmp_path):
    text = """g (float[1, 1, n] x) => (y) {
        [down] small = MaxPool <kernel_shape = [3], strides = [3]> (x)
        [up] large = ConvTranspose <strides = [3]> (small, $(1, 1, 3))  [skip] y = Concat <axis = 1> (large, x)
    }"""
    failure = try_model(tmp_path, text, min_dim=1, reduce_time=0).failure
    assert failure.origin == "up"
    assert failure.diagnosis.cause == (
        "MaxPool 'down' rounds a size of 4, which its stride of 3 does not divide; "
        "later ConvTranspose 'up' gives [1, 1, 3], but Concat 'skip' needs it to give [1, 1, 4]"
    )


def test_neither_a_stride_before_the_fork_nor_a_node_that_passes_the_rounding_on_is_blamed(tmp_path):
    text = """g (float[1, 1, 4, n] x) => (y) {
        [stem] skip = Conv <strides = [1, 2], pads = [0, 0, 0, 1]> (x, $(1, 1, 1, 2))
        [down] small = Conv <strides = [2, 2], pads = [0, 0, 0, 1]> (skip, $(4, 1, 2, 2))
        large = DepthToSpace <blocksize = 2> (small)  [join] y = Concat <axis = 1> (large, skip)
    }"""
    cause = try_model(tmp_path, text, dims={"n": "5.."}, reduce_time=0).failure.diagnosis.cause
    assert cause.startswith("Conv 'down' rounds a size of 3, which its stride of 2 does not divide")
