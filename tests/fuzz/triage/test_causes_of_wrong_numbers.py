"""A node that never sees the mask or the cache is named as the cause. One that does see it is not."""

from support.trying import try_model

QUICK = {"min_dim": 1, "max_cases": 120, "reduce_time": 0}
POOLING = """g (int64[batch, n] ids, int64[batch, n] attention_mask) => (float[batch] y) {
    scores = Gather($(30,), ids)  real = Cast <to = 1> (attention_mask)  masked = Mul(scores, real)
    [mean] y = ReduceMean <keepdims = 0> (POOLED, $[1])
}"""
DECODER = """g (int64[1, n] input_ids, float[1, past, 4] past_key)
=> (float[1, n, 4] y, float[1, total, 4] present_key) {
    zero = Constant <value_int = 0> ()  one = Constant <value_int = 1> ()
    shape = Shape(input_ids)  length = Gather(shape, one)  cache = Shape(past_key)  before = Gather(cache, one)
    end = Add(START, length)  [count] places = Range(START, end, one)
    numbers = Cast <to = 1> (places)  column = Unsqueeze(numbers, $[1])
    tokens = Gather($(30, 4), input_ids)  y = Add(tokens, column)  present_key = Concat <axis = 1> (past_key, y)
}"""


def test_a_mean_that_gets_no_mask_is_the_cause_of_a_padding_leak(tmp_path):
    cause = try_model(tmp_path, POOLING.replace("POOLED", "scores"), **QUICK).failure.diagnosis.cause
    assert cause.startswith("ReduceMean 'mean' combines positions and does not depend on 'attention_mask'")


def test_a_mean_of_masked_values_is_not_said_to_ignore_the_mask(tmp_path):
    failure = try_model(tmp_path, POOLING.replace("POOLED", "masked"), **QUICK).failure
    assert (failure.node, failure.diagnosis.cause) == ("mean", None)


def test_positions_that_always_count_from_zero_are_the_cause_of_a_wrong_step(tmp_path):
    cause = try_model(tmp_path, DECODER.replace("START", "zero"), **QUICK).failure.diagnosis.cause
    assert cause == "Range 'count' does not depend on the cache or state, so it starts afresh with each piece"
    try_model(tmp_path, DECODER.replace("START", "before"), **QUICK).assert_passed()


def test_a_maximum_of_the_whole_tensor_is_not_said_to_take_one_axis(tmp_path):
    text = "g (float[batch, 3] x) => (float[batch, 3] y) { [top] top = ReduceMax(x)  y = Sub(x, top) }"
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert said.cause == "ReduceMax 'top' reduces its whole input to one number, and so all the samples together"
    assert (said.accept, said.caveat) == ("--dim batch=1", None)


def test_a_count_from_zero_is_not_blamed_if_one_of_its_readers_adds_the_past(tmp_path):
    offset = "shifted = Add(places, before)  both = Add(shifted, places)  numbers = Cast <to = 1> (both)"
    text = DECODER.replace("START", "zero").replace("numbers = Cast <to = 1> (places)", offset)
    failure = try_model(tmp_path, text, **QUICK).failure
    assert (failure.kind, failure.diagnosis.cause) == ("step_mismatch", None)
