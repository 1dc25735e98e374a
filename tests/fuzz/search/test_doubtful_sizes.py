"""Sizes that run, but that a traced constant seems to spoil, are not offered."""

from support.trying import try_model

PADDED = """g (float[time] x) => (y) {
    length = Shape(x)
    rest = Mod(length, $[5])
    missing = Sub($[5], rest)
    amount = Identity(missing)
    pads = Concat <axis = 0> ($[0], amount)
    y = Pad <mode = "reflect"> (x, pads)
}"""
QUICK = {"min_dim": 1, "max_cases": 25, "reduce_time": 0}


def test_the_multiples_are_left_out_with_a_note(tmp_path):
    said = try_model(tmp_path, PADDED, **QUICK).failure.diagnosis
    assert "--where 'time % 5 != 0'" in said.accept
    assert said.caveat.startswith("when time is a multiple of 5, the graph pads a whole period")


def test_padding_that_is_nothing_at_the_multiples_keeps_them(tmp_path):
    said = try_model(tmp_path, PADDED.replace("Identity(missing)", "Mod(missing, $[5])"), **QUICK).failure.diagnosis
    assert (said.accept, said.caveat) == ("--dim time=3..", None)


PEAKS = """g (float[1, 1, height, width] heat) => (columns) {
    flat = Flatten(heat)  scores, places = TopK(flat, $[6])  [split] columns = Mod(places, DIVISOR)
}"""


def test_a_position_that_is_split_by_a_constant_keeps_to_that_width(tmp_path):
    tried = try_model(tmp_path, PEAKS.replace("DIVISOR", "$[16]"), **QUICK)
    assert "--dim width=16" in tried.failure.diagnosis.accept
    accepted = try_model(tmp_path, PEAKS.replace("DIVISOR", "$[16]"), where=("height * width >= 6",), **QUICK).report
    assert accepted.status == "passed"
    assert any(note.startswith("When width is not 16, a node such as Mod 'split' splits") for note in accepted.notes)


def test_a_position_that_is_split_by_the_real_width_is_not_in_doubt(tmp_path):
    text = PEAKS.replace("[split]", "length = Shape <start = 3> (heat)").replace("DIVISOR", "length")
    tried = try_model(tmp_path, text, **QUICK)
    assert tried.failure.diagnosis.accept == "--where 'height * width >= 6'"
    assert tried.failure.diagnosis.caveat is None


def test_a_length_that_leaves_nothing_to_average_is_not_offered(tmp_path):
    text = """g (float[1, n] x) => (y) {
        later = Slice(x, $[2], $[40], $[1])  mean = ReduceMean(later, $[1])
        length = Shape <start = 1> (x)  places = Slice($(20,), $[0], length)  placed = Add(x, places)
        y = Add(placed, mean)
    }"""
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert said.accept == "--dim n=3..20"
    assert said.caveat.startswith("when n is under 3, the graph takes a mean")


def test_a_model_that_passes_is_told_where_it_averages_nothing(tmp_path):
    text = "g (float[1, n] x) => (y) { later = Slice(x, $[2], $[40], $[1])  [mean] y = ReduceMean(later, $[1]) }"
    (note,) = [note for note in try_model(tmp_path, text, **QUICK).report.notes if "no entries" in note]
    assert note.startswith("When n is under 3, a node such as ReduceMean 'mean' takes a mean")
