"""Sizes at which a traced remainder pads a whole period are not offered."""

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
