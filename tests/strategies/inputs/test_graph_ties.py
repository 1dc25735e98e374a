"""A tie is no narrower and no wider than the graph means."""

import pytest

from support.building import build_from_parts
from support.spaces import assert_accepted, runner, space_of, ties_of


def test_dims_that_can_only_broadcast_are_not_tied():
    model = build_from_parts(
        "float[n, 1] image, float[n, points] places",
        """count = Shape <start = 1> (places)  target = Concat <axis = 0> (count, $[1])
        repeated = Expand(image, target)  flat = Reshape(places, $[-1, 1])  y = Concat <axis = 1> (repeated, flat)""",
    )
    space = space_of(model)
    assert not space.ties
    assert not space.constraints


@pytest.mark.parametrize(
    ("memory", "ties"), [("float[m, frames, 4]", {"m": "n"}), ("float[m, 4]", {})], ids=["batched", "packed"]
)
def test_batches_are_tied_where_anything_else_would_cut_a_sample_in_two(memory, ties):
    model = build_from_parts(
        f"float[n, steps, 4] queries, {memory} memory",
        """rows = Shape <end = 1> (queries)  target = Concat <axis = 0> (rows, $[-1, 4])  keys = Reshape(memory, target)
        turned = Transpose <perm = [0, 2, 1]> (keys)  y = MatMul(queries, turned)""",
    )
    assert ties_of(space_of(model)) == ties


def grouped_attention(past, head=16, attributes=""):
    return build_from_parts(
        f"float[1, new, 16] x, int64[1, total] mask, float[1, 1, {past}, {head}] k, float[1, 1, {past}, {head}] v",
        f"""sum = ReduceSum <keepdims = 0> (mask, $[1])  last = Sub(sum, $1)  lasts = Cast <to = 6> (last)
        shape = Shape(mask)  size = Gather(shape, $1)  length = Cast <to = 6> (size)
        y, k2, v2 = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1 {attributes}>
            (x, x, x, k, v, lasts, length)""",
    )


@pytest.mark.parametrize(
    ("model", "dims", "takes_a_longer_total"),
    [
        (grouped_attention(8), {}, False),
        (grouped_attention("past"), {"past": "8", "total": "1..8"}, False),
        (grouped_attention(8, attributes=", local_window_size = 8, sliding_window_cache = 1"), {}, True),
    ],
    ids=["fixed", "stated", "sliding"],
)
def test_a_cache_that_does_not_grow_gets_the_steps_of_generation(model, dims, takes_a_longer_total):
    space = space_of(model, dims=dims)

    def admits(new, total):
        return space.admits(space.recipe({}).resized({"new": new, "total": total}))

    assert not space.ties
    assert (admits(1, 5), admits(8, 8), admits(3, 2), admits(1, 9)) == (True, True, False, takes_a_longer_total)
    if not takes_a_longer_total:
        assert_accepted(model, dims=dims)


def test_a_head_size_that_is_declared_as_a_symbol_is_no_second_cache():
    space = space_of(grouped_attention("past", head="kv_cache_dim"))
    assert ties_of(space) == {"kv_cache_dim": "16", "total": "past + new"}


@pytest.mark.parametrize(
    ("data", "declared", "target"),
    [("35", "5, 7", [5, 7]), ("n, 6", "n, 2, 3", [0, 2, 3]), ("n, 6", "rows, 3", [-1, 3])],
)
def test_a_shape_that_is_an_input_is_the_declared_one(data, declared, target):
    model = build_from_parts(
        f"float[{data}] x, int64[{len(target)}] target", "y = Reshape(x, target)", f"float[{declared}] y"
    )
    space = space_of(model)
    feed = space.feed(space.recipe({"n": 4}))
    assert feed["target"].tolist() == target
    runner(model)(feed)


def test_buffers_that_a_placeholder_name_makes_the_runtime_share_relate_no_inputs():
    model = build_from_parts(
        'float["?", 4] a, float["?", 4] b',
        "p = Relu(a)  q = Sigmoid(p)  r = ReduceSum(q)  s = Add(b, r)  t = Tanh(s)  y = Neg(t)",
    )
    space = space_of(model)
    assert not space.ties
    assert not space.constraints


def test_a_target_of_zero_that_copies_a_length_makes_no_tie():
    """With fewer texts than pictures the quotient is 0, and Reshape then copies the length in its place."""
    model = build_from_parts(
        "float[texts, length] ids, float[pictures, 4] x",
        """rows = Shape <end = 1> (x)  all = Shape <end = 1> (ids)  each = Div(all, rows)
        last = Shape <start = 1> (ids)  target = Concat <axis = 0> (rows, each, last)  y = Reshape(ids, target)""",
    )
    assert "length" not in str(ties_of(space_of(model)))
