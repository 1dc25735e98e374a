"""What is said of one fault stays true and useful when the model has another."""

from types import SimpleNamespace

from shapefuzz.reports import phrases
from support.building import save
from support.command_line import command
from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 120, "reduce_time": 0}
BAKED_BATCH = """g (float[batch, n, 4] x) => (y) {
    [heads] heads = Reshape(x, $[2, -1, 2, 2])  y = Softmax <axis = 1> (heads)
}"""


def test_a_limit_beside_a_fault_of_every_size_gets_its_flags_and_is_not_offered_as_known(tmp_path):
    text = """g (int64[batch, n] ids, int64[batch, n] attention_mask) => (float[batch] y) {
        scores = Gather($(30,), ids)  real = Cast <to = 1> (attention_mask)  kept = Mul(scores, real)
        length = Shape <start = 1> (ids)  places = Slice($(20,), $[0], length)  placed = Add(kept, places)
        y = ReduceMean <keepdims = 0> (placed, $[1])
    }"""
    limit = next(each for each in try_model(tmp_path, text, **QUICK).report.failures if each.kind == "error")
    assert (limit.diagnosis.accept, limit.diagnosis.avoid) == (None, "--dim n=1..20")
    out = command("run", save(tmp_path / "model.onnx", text)).out
    assert "avoid   --dim n=1..20   # avoids this failure, but another fault remains" in out
    assert f"list {limit.id} as known" not in out
    avoided = try_model(tmp_path, text, dims={"n": "1..20"}, **QUICK)
    assert avoided.failure.kind == "padding_sensitive"


def test_a_baked_batch_is_the_cause_where_its_own_reshape_fails(tmp_path):
    error = next(each for each in try_model(tmp_path, BAKED_BATCH, **QUICK).report.failures if each.kind == "error")
    assert "has the fixed size 2 in its target shape [2, -1, 2, 2], where the batch belongs" in error.diagnosis.cause


def test_the_table_warns_of_a_single_sample_that_is_cut_apart(tmp_path):
    notes = try_model(tmp_path, BAKED_BATCH, **QUICK).report.notes
    assert any(note.startswith("No failure was seen at batch=1, n=2, but a Reshape") for note in notes)


def test_other_dims_are_tried_at_the_length_of_an_unrolled_loop(tmp_path):
    steps = "  ".join(f"i{i} = Constant <value_int = {i}> ()  s{i} = Gather <axis = 1> (x, i{i})" for i in range(4))
    text = f"""g (float[batch, frames, 3] x) => (float[batch, 3] y) {{
        {steps}  a = Tanh(s0)  b = Add(a, s1)  c = Tanh(b)  d = Add(c, s2)  e = Tanh(d)  y = Add(e, s3)
    }}"""
    report = try_model(tmp_path, text, **QUICK).report
    assert "ignored_input" in [failure.kind for failure in report.failures]
    assert report.dims["batch"].passed[-1][1] >= 32


def test_an_output_that_the_sizes_empty_is_not_called_valid(tmp_path):
    text = """g (float[batch, n] x) => (float[batch, kept] y) {
        length = Shape <start = 1> (x)  pad = Mod(length, $[4])  end = Neg(pad)
        doubled = Concat <axis = 1> (x, x)  y = Slice(doubled, $[0], end, $[1])
    }"""
    said = try_model(tmp_path, text, **QUICK).warning("empty_output").diagnosis
    assert said.headline == "output 'y' is empty when n is a multiple of 4"
    assert said.caveat == "that is a fault unless the model is meant to return nothing there"


def test_an_untested_model_names_the_input_whose_values_were_guessed(tmp_path):
    text = """g (float[1, 187] x, int64[2] grid) => (y) {
        target = Concat <axis = 0> ($[1], grid)  cells = Reshape(x, target)  y = MatMul(cells, $(17, 2))
    }"""
    report = try_model(tmp_path, text, **QUICK).report
    assert report.status == "untested"
    assert "The values of 'grid' were only guessed." in report.error
    assert "--values 'grid=[A,B]'" in report.error
    try_model(tmp_path, text, values={"grid": "[11, 17]"}, **QUICK).assert_quiet()
    assert "a last axis of 3" in try_model(tmp_path, text, values={"grid": "[1,11,17]"}, **QUICK).report.error


def test_the_line_on_empty_inputs_tells_dims_that_must_be_0_together():
    alone = SimpleNamespace(empty_dims=("batch",), needs_all_empty=False)
    together = SimpleNamespace(empty_dims=("height", "width"), needs_all_empty=True)
    assert phrases._which_are_empty([alone, together]) == "batch is 0, or height and width are 0 together"


def test_a_size_that_a_guessed_grid_does_not_fit_is_not_listed_as_failed(tmp_path):
    text = """g (float[1, tokens] x, int64[2] grid) => (y) {
        target = Concat <axis = 0> ($[1], grid)  y = Reshape(x, target)
    }"""
    report = try_model(tmp_path, text, **QUICK).report
    assert (report.status, report.dims["tokens"].failed) == ("passed", ())
    assert (1, 64) not in report.dims["tokens"].passed


def test_sizes_with_an_empty_output_are_not_offered_nor_confused_with_those_that_raise(tmp_path):
    text = """g (float[1, n] x) => (float[1, rows, 4] y) {
        rest = Slice(x, $[2], $[9223372036854775807], $[1])  y = Reshape(rest, $[1, -1, 4])
    }"""
    tried = try_model(tmp_path, text, **QUICK)
    assert tried.warning("empty_output").diagnosis.headline == "output 'y' is empty when n is under 3"
    assert tried.failure.diagnosis.accept == "--dim n=6..:4"
