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
    tried = try_model(tmp_path, PADDED, **QUICK)
    assert "--where 'time % 5 != 0'" in tried.failure.diagnosis.accept
    assert any(note.startswith("When time is a multiple of 5, a node such as Pad") for note in tried.report.notes)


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
    assert not any("splits a position" in note for note in tried.report.notes)


def test_neither_an_area_nor_a_scale_is_taken_for_the_width(tmp_path):
    decoder = PEAKS.replace("[split]", "cells = Mod(places, $[128])").replace("(places, DIVISOR)", "(cells, $[16])")
    assert try_model(tmp_path, decoder, **QUICK).failure.diagnosis.accept == "--dim height=8 --dim width=16"
    scaling = "numbers = Cast <to = 1> (places)  k = Constant <value_float = 1000.0> ()  columns = Div(numbers, k)"
    scaled = PEAKS.replace("[split] columns = Mod(places, DIVISOR)", scaling)
    assert try_model(tmp_path, scaled, **QUICK).failure.diagnosis.accept == "--where 'height * width >= 6'"


def test_a_length_that_leaves_nothing_to_average_is_not_offered(tmp_path):
    text = """g (float[1, n] x) => (y) {
        later = Slice(x, $[2], $[40], $[1])  mean = ReduceMean(later, $[1])
        length = Shape <start = 1> (x)  places = Slice($(20,), $[0], length)  placed = Add(x, places)
        y = Add(placed, mean)
    }"""
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert said.accept == "--dim n=3..20"
    of_a_sum = try_model(tmp_path, text.replace("ReduceMean", "ReduceSum"), **QUICK).failure.diagnosis
    assert of_a_sum.accept == "--dim n=1..20"


def test_a_model_that_passes_is_told_where_it_averages_nothing(tmp_path):
    text = "g (float[1, n] x) => (y) { later = Slice(x, $[2], $[40], $[1])  [mean] y = ReduceMean(later, $[1]) }"
    (note,) = [note for note in try_model(tmp_path, text, **QUICK).report.notes if "no entries" in note]
    assert note.startswith("When n is under 3, a node such as ReduceMean 'mean' takes a mean")
