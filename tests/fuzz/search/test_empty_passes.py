"""An input that could not have shown a fault clears no size, and the table agrees with the findings above it."""

from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 60, "reduce_time": 0}
CENTRED = "g (float[batch, 4] x) => (float[batch, 4] y) { mean = ReduceMean(x, $[0])  y = Sub(x, mean) }"


def test_samples_that_are_alike_do_not_clear_a_batch(tmp_path):
    tried = try_model(tmp_path, CENTRED, dims={"batch": "4"}, **QUICK)
    assert tried.failure.diagnosis.headline == "samples in a batch affect each other"
    assert (tried.report.dims["batch"].passed, tried.report.dims["batch"].failed) == ((), ((4, 4),))


def test_a_pinned_batch_mixes_where_another_axis_is_as_long(tmp_path):
    text = """g (float[batch, time, 4] x) => (float[batch, time, 4] y) {
        pinned = Reshape(x, $[2, -1, 4])  shape = Shape(x)  rows = Reshape(pinned, shape)
        both = Expand(rows, $[2, 1, 1])  [softmax] y = Softmax <axis = 0> (both)
    }"""
    assert try_model(tmp_path, text, dims={"batch": "2", "time": "2"}, **QUICK).failure.kind == "batch_mixing"


def test_no_range_that_passed_goes_across_a_size_that_fails_on_plain_values(tmp_path):
    text = """g (float[1, n] x) => (float[1, n] y) {
        mean = ReduceMean(x, $[1])  centred = Sub(x, mean)  spread = ReduceL2(centred, $[1])  y = Div(centred, spread)
    }"""
    passed = try_model(tmp_path, text, **QUICK | {"min_dim": 0}).report.dims["n"].passed
    assert [any(low <= size <= high for low, high in passed) for size in (0, 1, 2)] == [True, False, True]


def test_a_size_that_runs_only_by_broadcasting_is_named_and_not_offered(tmp_path):
    text = "g (float[time, 3] x) => (float[rows, 3] y) { y = Add(x, $(2, 3)) }"
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert (said.headline, said.accept) == ("the model fails when time is over 2", "--dim time=2")
    assert said.caveat.startswith("when time is 1, the graph runs only because an axis of 1 is broadcast")


def test_a_table_of_two_rows_is_no_broadcast(tmp_path):
    text = """g (float[time, 3] x) => (float[rows, 3] y) {
        count = Shape <end = 1> (x)  rows = Slice($(2, 3), $[0], count)  y = Add(x, rows)
    }"""
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert (said.headline, said.accept) == ("the model fails when time is over 2", "--dim time=1..2")


def test_a_mask_that_is_as_long_as_the_longest_row_needs_one_full_row(tmp_path):
    text = """g (float[batch, time] x, int64[batch] lengths) => (float[batch, time] y) {
        longest = ReduceMax <keepdims = 0> (lengths)  steps = Range($0, longest, $1)  ends = Unsqueeze(lengths, $[1])
        real = Less(steps, ends)  mask = Cast <to = 1> (real)  y = Mul(x, mask)
    }"""
    headline = try_model(tmp_path, text, **QUICK | {"max_cases": 150}).warning("error").diagnosis.headline
    assert headline == "the model fails on some inputs where 'lengths' is less than the full length in every row"


def test_integers_of_no_known_meaning_get_a_note_and_the_values_that_the_graph_looks_for(tmp_path):
    text = """g (int64[batch, n] codes) => (float[batch, n] y) {
        is_odd = Equal(codes, $7777)  real = Cast <to = 1> (codes)  kept = Where(is_odd, $-1.0, real)  y = Sqrt(kept)
    }"""
    tried = try_model(tmp_path, text, **QUICK)
    assert "when 'codes' is all 7777" in tried.warning("nonfinite").diagnosis.headline
    assert any("--values codes=0..99" in note for note in tried.report.notes)


def test_a_row_that_shows_only_a_special_id_is_degenerate(tmp_path):
    text = """g (int64[batch, n] ids, int64[batch, n] attention_mask) => (float[batch, n, 2] y) {
        words = Gather($(30, 2), ids)  is_special = Equal(ids, $4)  is_plain = Not(is_special)
        plain = Cast <to = 1> (is_plain)  real = Cast <to = 1> (attention_mask)  kept = Mul(plain, real)
        count = ReduceSum(kept, $[1])  one = Div(count, count)  column = Unsqueeze(one, $[2])  y = Mul(words, column)
    }"""
    report = try_model(tmp_path, text, **QUICK | {"max_cases": 400, "checks": frozenset({"nonfinite"})}).report
    assert (report.status, [finding.kind for finding in report.warnings]) == ("passed", ["nonfinite"])


def test_an_empty_dim_is_not_blamed_beside_another_that_makes_it_harmless(tmp_path):
    text = "g (float[nodes, 2] x, int64[edges] source) => (float[edges, 2] y) { y = Gather(x, source) }"
    [warning] = try_model(tmp_path, text, **QUICK | {"min_dim": 0}).report.warnings
    assert warning.diagnosis.headline == "the model fails when nodes is 0 and edges is not"


def test_dims_that_fail_only_one_at_a_time_are_said_to(tmp_path):
    text = """g (float[m, 2] a, float[n, 2] b) => (y) {
        first = Slice(a, $[0], $[1])  second = Slice(b, $[0], $[1])  size = Shape(first)
        y = Reshape <allowzero = 1> (second, size)
    }"""
    [warning] = try_model(tmp_path, text, **QUICK | {"min_dim": 0, "checks": {"error"}}).report.warnings
    assert warning.diagnosis.headline == "the model fails when just one of m and n is 0"
