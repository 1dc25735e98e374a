import pytest

from hypothesis_onnx.inputs.space import Tie
from hypothesis_onnx.shapes.sizes import variable
from support.building import build_from_parts
from support.spaces import assert_accepted, space_of, ties_of

ADD = "y = Add(a, b)"
FIRST = "y = Identity(a)"


@pytest.mark.parametrize(
    ("inputs", "body", "ties"),
    [
        ("float[n, 2] a, float[n, 2] b", ADD, {}),
        ("float[n, 2] a, float[m, 2] b", ADD, {"m": "n"}),
        ("float[?, 2] a, float[?, 2] b", ADD, {"b:0": "a:0"}),
        ('float["?", "?"] a, float["?", "?"] b', ADD, {"b:0": "a:0", "b:1": "a:1"}),
        ("float[-1, 2] a, float[-1, 2] b", ADD, {"b:0": "a:0"}),
        ("float[n, p] a, float[m, q] b", "y = Concat<axis=1>(a, b)", {"m": "n"}),
        ("float[n, 2] a, float[m, 2] b", FIRST, {}),
        ('float[n] a, float["n + 1"] b', FIRST, {"n + 1": "n + 1"}),
        ('float["2*n"] a, float["3*n"] b', FIRST, {"2*n": "2 * n", "3*n": "3 * n"}),
        ('float["batch-size"] a', FIRST, {}),
        ("float[p] a, float[q] b, float[r] c", "j = Concat<axis=0>(a, b) y = Add(j, c)", {"r": "p + q"}),
        ("float[batch, k] a", "y = MatMul(a, w)", {"k": "3"}),
    ],
)
def test_ties_come_from_names_and_from_the_graph(inputs, body, ties):
    model = build_from_parts(inputs, body, w=(3, 2))
    assert ties_of(space_of(model)) == ties
    assert_accepted(model)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[p, q] a", "t = Transpose(a) y = Add(a, t)"),
        ("float[p] a, float[3] b", ADD),
        ("float[batch, length] a", "y = MatMul(a, w)"),
    ],
)
def test_a_fault_is_not_taken_for_a_constraint(inputs, body):
    assert not space_of(build_from_parts(inputs, body, w=(3, 2))).ties


@pytest.mark.parametrize(("min_dim", "sizes"), [(0, "0..:4"), (1, "4..:4")])
def test_a_named_multiple_steps(min_dim, sizes):
    assert str(space_of(build_from_parts('float["4*h"] a', FIRST), min_dim=min_dim).dims["4*h"].sizes) == sizes


@pytest.mark.parametrize("total", ["opaque", "?", '"past + new"'])
def test_a_mask_is_as_long_as_past_and_new(total):
    model = build_from_parts(
        f"int64[batch, new] ids, float[batch, past, 4] cache, float[batch, {total}] mask",
        "e = Gather(table, ids) j = Concat<axis=1>(cache, e) m = Unsqueeze(mask, last) y = Mul(j, m)",
        table=(9, 4),
        last=[-1],
    )
    assert list(ties_of(space_of(model)).values()) == ["past + new"]
    assert_accepted(model)


@pytest.mark.parametrize(("new", "total"), [("new", "past + new"), (1, "past + 1")])
def test_past_plus_one_stands_for_every_new_token(new, total):
    model = build_from_parts(f'int64[batch, {new}] a, float[batch, past, 4] k, int64[batch, "past + 1"] mask', FIRST)
    assert ties_of(space_of(model)) == {"past + 1": total}


def test_a_single_step_is_not_tied_to_the_length_of_another_sequence():
    inputs = 'int64[batch, 1] a, float[batch, frames, 4] e, float[batch, past, 4] k, int64[batch, "past + 1"] mask'
    assert ties_of(space_of(build_from_parts(inputs, FIRST))) == {"past + 1": "past + 1"}


def test_fused_attention_gets_a_full_mask_of_the_total_length():
    model = build_from_parts(
        "float[1, new, 16] x, int64[1, total_length] mask, float[1, 1, past, 16] k, float[1, 1, past, 16] v",
        """sum = ReduceSum<keepdims=0>(mask, axes) last = Sub(sum, one) lengths = Cast<to=6>(last)
        shape = Shape(mask) size = Gather(shape, one) total = Cast<to=6>(size)
        y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(x, x, x, k, v, lengths, total)""",
        axes=[1],
        one=1,
    )
    assert ties_of(space_of(model)) == {"total_length": "past + new"}
    assert all(feed["mask"].all() for feed in assert_accepted(model))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("past_sequence_length", "cache"),
        ("past_decoder_sequence_length", "cache"),
        ("past_encoder_sequence_length", "length"),
        ("enc_cache_len", "length"),
        ("cache_dynamic_axes_1", "length"),
        ("height", "side"),
        ("image_batch_size", "batch"),
    ],
)
def test_kind_by_name(name, kind):
    space = space_of(build_from_parts(f"float[batch, {name}, 8] a", FIRST))
    assert space.dims[name].kind == kind
    assert (space.unusual_input(space.recipe({name: 0})) is None) == (kind == "cache")


@pytest.mark.parametrize(
    ("inputs", "body", "batch"),
    [
        ("float[N, 3] a", FIRST, "N"),
        ("float[?, 3] a", FIRST, None),
        ("float[?, 3] a", "s = Softmax(a) y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1, 2]>(s)", "a:0"),
        ("float[?, 3, ?] a", "y = GlobalAveragePool(a)", "a:0"),
        ("float[?, ?, 3] a", "y = RNN<hidden_size=3>(a, w, w)", "a:1"),
        ("float[N, 3] a, int64[N, 3] i", "y = ScatterElements(a, i, a)", None),
    ],
)
def test_batch_by_name_or_operator(inputs, body, batch):
    assert space_of(build_from_parts(inputs, body, w=(1, 3, 3))).batch == batch


@pytest.mark.parametrize(("formula", "batch"), [(variable("rows"), "rows"), (1, None), (variable("rows") + 1, None)])
def test_the_batch_stays_a_free_dim_when_it_is_tied(formula, batch):
    space = space_of(build_from_parts("float[batch] a, float[rows] b", FIRST)).tie("batch", Tie(formula, "stated"))
    assert space.batch == batch
    assert (space.dims["rows"].kind == "batch") == bool(batch)
    assert space.batch_axes == ({"a": 0, "b": 0} if batch else {})


@pytest.mark.parametrize(
    ("joined", "ties"),
    [("y = Concat<axis=1>(flat, b)", {"m": "n"}), ("y = Reshape(b, one_row)", {})],
    ids=["they meet", "each is baked"],
)
def test_a_tie_behind_a_baked_size_is_no_second_limit(joined, ties):
    body = f"one_row = Constant<value_ints=[1, 2]>() flat = Reshape(a, one_row) {joined}"
    assert ties_of(space_of(build_from_parts("float[n, 2] a, float[m, 2] b", body))) == ties


@pytest.mark.parametrize(("new", "last"), [("new", "z"), ("1", "x")])
def test_a_way_past_one_guard_that_a_later_node_shuts_is_no_tie(new, last):
    # With the mask no longer than the past, the Gather has nothing to look up, and cannot fail.
    model = build_from_parts(
        f"float[batch, {new}] x, int64[batch, whole] attention_mask, float[batch, past] past_key",
        f"""counts = CumSum(attention_mask, one)  before = Shape <start = 1> (past_key)
        places = Slice(counts, before, far, axis)  found = Gather(table, places)  z = Add(x, found)
        joined = Concat <axis = 1> (past_key, {last})  real = Cast <to = 1> (attention_mask)
        both = Concat <axis = 0> (joined, real)  sum = ReduceSum(z)  y = Add(both, sum)""",
        one=1,
        far=[2**62],
        axis=[1],
        table=(50,),
    )
    assert ties_of(space_of(model)) == {"whole": f"past + {new}"}


@pytest.mark.parametrize("axis", ['"a"', "[1]", "0.5"])
def test_an_axis_of_the_wrong_type_is_left_to_the_runtime(axis):
    body = f"j = Concat <axis = {axis}> (a, b)  y = Gather <axis = {axis}> (w, j)"
    assert ties_of(space_of(build_from_parts("int64[n, p] a, int64[n, q] b", body, w=(3, 2)))) == {}
