import numpy as np
import pytest

from support.building import build_from_parts
from support.operator_cases import needs_current_runtime
from support.spaces import assert_accepted, draw, space_of

WEIGHTS = {"table": (10, 4), "row": (4,), "w": (1, 4, 4), "one": 1, "two": 2, "zero": 0, "five": 5, "axes": [1]}
WEIGHTS |= {"unit": 1.0, "huge": -1e4, "half": 0.5, "pair": (2,), "image": (2, 1, 4, 4), "box": (1, 4)}
BRANCHES = "then_branch=t () => (float[4] a) {a = Neg(row)}, else_branch=e () => (float[4] b) {b = Abs(row)}"
POSITIONS = "s = Shape(d) t = Gather(s, one) r = Range(zero, t, one) u = Unsqueeze(x, axes) y = Less(r, u)"
EMBED = "y, m = com.microsoft.EmbedLayerNormalization({}, table, table, table, row, row, {})"
WEIGHTS |= {"fields": [0, 2, 7], "first": [0], "second": [2]}
APART, BY_COLUMN = "s = Sub(a, five) y = Gather(table, s) z = Gather(row, b)", "indices 5..14, 0..3 by column"
RUNNABLE = [
    ("int64[n] x", "y = Gather(table, x)", "indices 0..9"),
    ("int64[n] x", "y = Gather<axis=1>(table, x)", "indices 0..3"),
    ("int64[n] x", "s = Add(x, two) y = Gather(table, s)", "indices 0..7"),
    ("int64[n] x", "s = Sub(x, one) y = Gather(table, s)", "indices 1..10"),
    ("int64[n] x", "z = Gather(table, x) y = Gather(row, x)", "indices 0..3"),
    ("float[n] x", "c = Cast<to=7>(x) y = Gather(table, c)", "indices 0..9"),
    ("int64[n] x, float[m] d", "y = Gather(d, x)", "indices 0..m - 1"),
    ("int64[n] x, float[m] d, float[k] e", "y = Gather(d, x) z = Gather(e, x)", "indices 0..min(k - 1, m - 1)"),
    ("int64[n, 1] x", "y = GatherND(table, x)", "indices 0..9"),
    ("int64[n] x", "y = OneHot(x, five, pair)", "indices 0..4"),
    ("int64[10] x", "y = SoftmaxCrossEntropyLoss(table, x)", "indices 0..3"),
    ("int64[n] x", "y = ai.onnx.ml.ArrayFeatureExtractor(table, x)", "indices 0..3"),
    ("int64[1] x", "y = RoiAlign(image, box, x)", "indices 0..1"),
    ("int32[n, 5] x, int32[?, 5] s, int32[?, 5] k", EMBED.format("x, s", "k"), "indices 0..9"),
    ("int32[n, 5] i, int32[?, 5] s, int32[?, 5] x", EMBED.format("i, s", "x"), "a 0/1 mask"),
    ("int64[n, t] x", "c = Cast<to=1>(x) i = Sub(unit, c) y = Mul(i, huge)", "a 0/1 mask"),
    ("float[n, t] x", "y = Mul(x, huge)", "a 0/1 mask in which 1 hides"),
    ("int64[n, t] x", "y = Cast<to=9>(x)", "a 0/1 mask"),
    ("int64 x", f"c = Equal(x, five) y = If<{BRANCHES}>(c)", "one of 5, 6, 4"),
    ("bool x", f"y = If<{BRANCHES}>(x)", "one of 0, 1"),
    ("int64[n] x, float[n, time] d", POSITIONS, "lengths 1..time"),
    ("int32[n] x, float[t, n, 4] d", "y = RNN<hidden_size=4>(d, w, w, , x)", "lengths 1..t"),
    ("int64[n] x, float[7, n] d", "y = ReverseSequence(d, x)", "lengths 1..7"),
    ("int64[1] x", "y, i = TopK(row, x)", "counts 1..4"),
    ("int64[1] x, float[m] d", "y, i = TopK(d, x)", "counts 1..m"),
    ("int64[2] x", "y = ConstantOfShape(x)", "sizes 1..8"),
    ("int64[n] x", "y = Mod(five, x)", "divisors 1..16"),
    ("float[n] x", "y = Div(unit, x)", "positive floats"),
    ("float[n] x", "y = Log(x)", "positive floats"),
    ("float[n] x", "y = Pow(x, half)", "positive floats"),
    ("float[n] x", "y = Pow(x, two)", "any floats"),
    ("float x, float[n] d", "y = Div(d, x)", "near 1"),
    ("int64[n] x", "y = ai.onnx.ml.OneHotEncoder<cats_int64s=[3, 8], zeros=0>(x)", "one of 3, 8"),
    ("string[n] x", 'y = ai.onnx.ml.OneHotEncoder<cats_strings=["a", "b"], zeros=0>(x)', "words"),
    ("float[4] x", 'y = Resize<mode="linear">(image, , x)', "1, or 2 for the sides"),
    ("int64[2] x", "y = ReduceSum(image, x)", "axes from 0 on"),
    ("float[n] x", "y = ReduceLogSum(x)", "positive floats"),
    ("float[n] x", "y = Atanh(x)", "-0.99..0.99"),
    ("float[n] x", "h = Mul(x, half) y = Acos(h) z = Log(x)", "0.01..2"),
    ("float[n] x", "y = Acosh(x)", "1..10"),
    ("float[10] x, float[n, 10] d, int64[n] i", "y = SoftmaxCrossEntropyLoss(d, i, x)", "positive floats"),
    ("int64[n, 3] x", "s = Add(x, fields) y = Gather(table, s)", "indices 0..1, 0..4, 0..2 by column"),
    ("int64[n, 2] x", f"a = Gather<axis=1>(x, zero) b = Gather<axis=1>(x, one) {APART}", BY_COLUMN),
    ("int64[n, 2] x", f"a, b = Split<axis=1, num_outputs=2>(x) {APART}", BY_COLUMN),
    ("int64[n, 2] x", f"a = Slice(x, first, axes, axes) b = Slice(x, axes, second, axes) {APART}", BY_COLUMN),
    ("uint8[n] x", "y = Identity(x)", "0..255"),
    ("int64[n] x", "y = Identity(x)", "0 or 1"),
]
ALONE = [
    ("int64[n, t] x, float[n, t, 8] d", "y = com.microsoft.RotaryEmbedding(d, x, table, table)", "indices 0..9"),
    ("int64[n, t] x", "y = com.microsoft.GroupQueryAttention(w, w, w, , , one, one, table, table, x)", "indices 0..9"),
    ("int32[n, t] x", "y = com.microsoft.Attention(w, table, row, x)", "a 0/1 mask"),
    ("int32[n, t] x", "y = com.microsoft.MultiHeadAttention(w, w, w, , x)", "a 0/1 mask"),
    ("int32[n, t] x", "y = com.microsoft.QAttention(w, table, row, unit, unit, x)", "a 0/1 mask"),
    ("int64[1] x", "y = NonMaxSuppression(w, w, x)", "counts 1..8"),
    ("float[1] x", "y = NonMaxSuppression(w, w, axes, x)", "0..1"),
    ("float[2] x", "s = Concat<axis=0>(pair, x) y = Resize(image, , s)", "near 1"),
]


@pytest.mark.parametrize(("inputs", "body", "role"), RUNNABLE + ALONE)
def test_each_rule_gives_its_role(inputs, body, role):
    assert str(space_of(build_from_parts(inputs, body, **WEIGHTS)).roles["x"]) == role


@pytest.mark.parametrize(("inputs", "body"), [case[:2] for case in RUNNABLE])
def test_the_runtime_takes_the_values_of_each_role(inputs, body):
    assert_accepted(build_from_parts(inputs, body, **WEIGHTS))


def test_float_lengths_that_meet_positions_count_steps():
    body = "x = Cast<to=7>(lengths) " + POSITIONS
    model = build_from_parts("float[n] lengths, float[n, time] d", body, **WEIGHTS)
    assert str(space_of(model).roles["lengths"]) == "lengths 1..time"
    assert_accepted(model)


def test_values_are_followed_into_a_loop():
    body = """y = Loop<body=b (int64 i, bool go, int64[n] ids) => (bool on, int64[n] same, float[n, 4] e) {
        on = Identity(go) same = Identity(ids) e = Gather(table, ids) }>(trips, , x)"""
    roles = space_of(build_from_parts("int64[n] x, int64 trips", body, **WEIGHTS)).roles
    assert (str(roles["x"]), str(roles["trips"])) == ("indices 0..9", "counts 1..8")


@pytest.mark.parametrize(
    ("declared", "role"),
    [
        ("int64[batch] audio_lens", "lengths 1..time"),
        ("int64[batch] processed_lens", "0 or 1"),
        ("float[batch] audio_lens", "near 1"),
        ("float[batch, time] attention_mask", "a 0/1 mask"),
        ("float[1] has_mask", "one of 1, 0"),
        ("float[batch, time] masked_audio", "any floats"),
        ("int64[batch] cache_len", "0 or 1"),
        ("int64[batch, time] some_mask", "a 0/1 mask"),
        ("bool[batch, time] key_padding", "a 0/1 mask in which 1 hides"),
        ("int64[batch, time] position_ids", "positions 0..511"),
    ],
)
def test_names_decide_when_the_graph_gives_no_clue(declared, role):
    space = space_of(build_from_parts(f"float[batch, time, 80] audio, {declared}", "y = Identity(audio)"))
    assert str(space.roles[declared.split()[-1]]) == role


@pytest.mark.parametrize(("less", "padded"), [("one", True), ("five", False)])
def test_a_mask_is_not_padded_when_a_short_sum_would_be_a_negative_index(less, padded):
    body = f"s = ReduceSum(mask, axes) i = Sub(s, {less}) y = Gather(table, i)"
    role = space_of(build_from_parts("int64[n, t] mask", body, **WEIGHTS)).roles["mask"]
    assert role.kind == "mask"
    assert ("padded" in role.usual) == padded


@pytest.mark.parametrize("pick", ["Gather<axis=1>", "ai.onnx.ml.ArrayFeatureExtractor"])
def test_joined_columns_keep_their_own_categories(pick):
    model = build_from_parts(
        "int64[?, 1] a, int64[?, 1] b",
        f"""j = Concat<axis=1>(a, b) p = {pick}(j, first) q = {pick}(j, second)
        y = ai.onnx.ml.OneHotEncoder<cats_int64s=[3, 4], zeros=0>(p)
        z = ai.onnx.ml.OneHotEncoder<cats_int64s=[8, 9], zeros=0>(q)""",
        "y, z",
        first=[0],
        second=[1],
    )
    assert [role.landmarks for role in space_of(model).roles.values()] == [(3, 4), (8, 9)]
    assert_accepted(model)


@pytest.mark.parametrize(("inputs", "body"), [case[:2] for case in RUNNABLE])
def test_every_pattern_fills_every_shape_repeatably(inputs, body):
    space = space_of(build_from_parts(inputs, body, **WEIGHTS))
    port = next(port for port in space.inputs if port.name == "x")
    for size in (0, 1, 3):
        for pattern in space.roles["x"].patterns:
            recipe = space.recipe(dict.fromkeys(space.dims, size), {"x": pattern})
            array = space.feed(recipe)["x"]
            assert (array.shape, array.dtype) == (space.shapes(recipe)["x"], port.dtype)
            assert np.array_equal(array, space.feed(recipe)["x"])


def in_opset_24(model):
    model.opset_import[0].version = 24
    return model


@needs_current_runtime
def test_the_filled_part_of_a_cache_is_a_length():
    model = in_opset_24(
        build_from_parts("float[n, 1, t, 4] q, float[n, 1, s, 4] k, int64[n] x", "y = Attention(q, k, k, , , , x)")
    )
    assert str(space_of(model).roles["x"]) == "lengths 1..s"
    assert_accepted(model)


@needs_current_runtime
@pytest.mark.parametrize(
    ("room", "new", "role"), [(8, 3, "0..5"), ("room", 1, "0..room - 1"), ("room", "new", "0..room - new")]
)
def test_what_is_written_into_a_cache_ends_inside_it(room, new, role):
    inputs = f"float[n, {room}, 2] cache, float[n, {new}, 2] update, int64[n] x"
    model = in_opset_24(build_from_parts(inputs, "y = TensorScatter(cache, update, x)"))
    assert str(space_of(model).roles["x"]) == f"indices {role}"
    assert_accepted(model)


@needs_current_runtime
def test_grouped_attention_is_told_the_length_of_its_cache_and_its_tokens():
    inputs = "float[1, new, 8] q, float[1, 1, past, 8] old, int32[1] last, int32 total"
    body = "y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(q, q, q, old, old, last, total)"
    model = build_from_parts(inputs, body)
    roles = space_of(model).roles
    assert (str(roles["last"]), str(roles["total"])) == ("always new + past - 1", "always new + past")
    assert_accepted(model)


def test_the_grids_of_a_vision_language_model_add_up_to_its_patches():
    model = build_from_parts(
        "float[patches, 6] pixel_values, int64[pictures, 3] image_grid_thw", "y = Identity(pixel_values)"
    )
    feeds = draw(model, min_dim=1)
    assert len({feed["image_grid_thw"].shape for feed in feeds}) > 1
    for pixels, grids in map(dict.values, feeds):
        assert grids.prod(axis=1).sum() == len(pixels)
        assert grids.min() > 0 and not (grids[:, 1:] % 2).any()


def test_a_special_id_also_leads_a_row():
    role = space_of(build_from_parts("int64[n, t] x", "y = Gather(table, x) z = Equal(x, zero)", **WEIGHTS)).roles["x"]
    assert "framed=0,9" in role.usual


@pytest.mark.parametrize(("rows", "role"), [(5, "counts 1..5"), ("n", "counts 1..n")])
def test_a_loop_makes_no_more_trips_than_its_body_has_rows_to_read(rows, role):
    body = "y = Loop<body=b (int64 i, bool go) => (bool on, e) { on = Identity(go) e = Gather(d, i) }>(x, )"
    model = build_from_parts(f"int64 x, float[{rows}] d", body.replace("(x, )", '(x, "")'))
    assert str(space_of(model).roles["x"]) == role
    assert_accepted(model)
