import numpy as np
import onnx
import pytest
from hypothesis import given, seed, settings

from hypothesis_onnx import InputError, from_model
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.strategies import MOST_ELEMENTS
from support.building import build_from_parts
from support.spaces import SEEDED, assert_accepted, draw, runner, space_of

ENCODER = build_from_parts(
    "int64[batch, length] ids, int64[batch, length] mask",
    "e = Gather(table, ids) m = Cast<to=9>(mask) u = Unsqueeze(m, last) y = Where(u, e, nothing)",
    table=(50, 4),
    last=[-1],
    nothing=0.0,
)
NUMBERS = ["float", "double", "float16", "bfloat16", "float8e4m3fn", "float8e5m2", "bool"]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("number", range(4))
def test_the_edges_of_the_batch_come_whatever_the_seed(number):
    batches = set()

    @seed(number)
    @settings(SEEDED, max_examples=60)
    @given(from_model(ENCODER))
    def collect(feed):
        batches.add(len(feed["ids"]))

    collect()
    assert batches >= {0, 1, 32}


def test_feeds_are_accepted_and_reach_the_edges_early(tmp_path):
    onnx.save(ENCODER, tmp_path / "m.onnx")
    run, feeds = runner(ENCODER), draw(tmp_path / "m.onnx", 100)
    assert all(run(feed)[0].shape == (*feed["ids"].shape, 4) for feed in feeds)
    assert {0, 1, 32} <= {len(feed["ids"]) for feed in feeds}
    assert 0 in {feed["ids"].shape[1] for feed in feeds}


@pytest.mark.parametrize("rows", [5, 77, 512])
def test_a_failure_shrinks_to_the_exact_minimum(rows):
    body = "n = Shape<start=1, end=2>(x) p = Slice(table, start, n) y = Add(x, p)"
    model = build_from_parts("float[batch, length, 2] x", body, table=(rows, 2), start=[0])
    run, shapes = runner(model), []

    @settings(SEEDED, max_examples=200)
    @given(from_model(model))
    def check(feed):
        shapes.append(feed["x"].shape)
        run(feed)

    with pytest.raises(Exception, match="Add"):
        check()
    assert shapes[-1] == (1, rows + 1, 2)


@pytest.mark.parametrize("shape", ["", "[n, 3]"])
@pytest.mark.parametrize("element", NUMBERS)
def test_every_number_type_as_a_tensor_and_a_scalar(element, shape):
    feeds = assert_accepted(build_from_parts(f"{element}{shape} x", "y = Cast<to=1>(x)"), 6)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, element.upper()))
    assert all((feed["x"].dtype, feed["x"].ndim) == (dtype, 2 if shape else 0) for feed in feeds)


@pytest.mark.parametrize(
    ("inputs", "body", "types"),
    [
        ("string[n] x", "y = Identity(x)", {np.ndarray}),
        ("string x", "y = Identity(x)", {np.ndarray}),
        ("seq(float[n, 2]) x", "y = ConcatFromSequence<axis=0>(x)", {list}),
        ("seq(int64[]) x", "y = SequenceLength(x)", {list}),
        ("map(string, float) x", 'y = ai.onnx.ml.DictVectorizer<string_vocabulary=["p", "q"]>(x)', {dict}),
        ("map(int64, float) x", "y = ai.onnx.ml.DictVectorizer<int64_vocabulary=[4, 5]>(x)", {dict}),
        ("optional(float[n]) x", "y = OptionalHasElement(x)", {np.ndarray, type(None)}),
        ("float[] x", "y = Transpose<perm=[0, 2, 1]>(x)", {np.ndarray}),
        ("float[] x", "y = Conv(x, w)", {np.ndarray}),
    ],
)
def test_strings_containers_and_unknown_ranks(inputs, body, types):
    assert {type(feed["x"]) for feed in assert_accepted(build_from_parts(inputs, body, w=(2, 3, 1, 1)), 30)} == types


def test_initializers_listed_as_inputs_stay_weights():
    feeds = assert_accepted(build_from_parts("float[n, 3] x, float[3] w", "y = Add(x, w)", w=(3,)))
    assert all(list(feed) == ["x"] for feed in feeds)


def test_large_sizes_are_not_drawn_together():
    feeds = draw(build_from_parts("float[a, b, c, d, e] x", "y = Identity(x)"), 40)
    assert max(feed["x"].size for feed in feeds) <= MOST_ELEMENTS


def test_the_callers_model_is_left_alone():
    before = ENCODER.SerializeToString()
    from_model(ENCODER)
    assert ENCODER.SerializeToString() == before


def test_a_negative_min_dim_is_refused():
    with pytest.raises(InputError, match="0 or more"):
        from_model(ENCODER, min_dim=-1)


def test_a_recipe_survives_json():
    recipe = space_of(ENCODER).recipe({"batch": 3}, {"mask": "padded"}, seed=7)
    assert Recipe.from_json(recipe.to_json()) == recipe
    with pytest.raises(ValueError, match="a recipe needs"):
        Recipe.from_json({**recipe.to_json(), "sizes": {"batch": -1}})


def test_one_sample_needs_no_list():
    with pytest.raises(InputError, match=r"sample gone\.npz does not exist"):
        from_model(ENCODER, samples="gone.npz")


def test_ids_that_are_clamped_at_zero_fill_their_table():
    model = build_from_parts("int64[n] ids", "real = Clip(ids, zero)  y = Gather(table, real)", zero=0, table=(20, 2))
    assert str(space_of(model).roles["ids"]) == "indices 0..19"
