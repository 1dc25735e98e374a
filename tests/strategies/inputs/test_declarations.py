"""The ranges that an exporter declared, in the space of a model's inputs."""

import json

import pytest

from hypothesis_onnx import InputError
from hypothesis_onnx.model.configs import Config, ContextLength, read_config
from hypothesis_onnx.model.declared_ranges import read_declared_ranges
from hypothesis_onnx.shapes.sizes import text
from support.building import build, save
from support.declaring import ANY_SIZE, DECODER, declaring
from support.spaces import draw, space_of

MULTIPLES = 'g (float[batch, "4*h"] x) => (float[batch, "4*h"] y) { y = Tanh(x) }'


def declared_space(model_text, ranges, **stated):
    model = declaring(model_text, ranges)
    return space_of(model, declared=read_declared_ranges(model), **stated)


def intended(space):
    return {label: str(sizes) for label, sizes in space.intended_sizes.items()}


@pytest.mark.parametrize(
    ("ends", "batch", "seq"),
    [
        ("1, 8", "1..8", "1..8"),
        ("2, 8", "1..8", "2..8"),
        ("4, 8", "1,4..8", "4..8"),
        ("2, int_oo", "0..", "0.."),
        ("3, int_oo", "1,3..", "3.."),
    ],
)
def test_a_batch_of_one_is_always_meant_and_a_bare_minimum_of_two_is_not(ends, batch, seq):
    space = declared_space(ANY_SIZE, f"batch: VR[{ends}], seq: VR[{ends}]")
    assert intended(space) == {"batch": batch, "seq": seq}


@pytest.mark.parametrize(
    ("stated", "is_outside"),
    [
        ({}, True),
        ({"dims": {"batch": "1..4"}}, True),
        ({"where": ("seq % 2 == 0",)}, True),
        ({"where": ("batch * seq <= 4096",)}, True),
        ({"dims": {"seq": "1..64"}}, False),
        ({"dims": {"x:1": "1.."}}, False),
        ({"where": ("seq <= 64",)}, False),
        ({"min_dim": 17}, False),
    ],
)
def test_only_a_range_for_the_same_dim_overrides_a_declared_one(stated, is_outside):
    space = declared_space(ANY_SIZE, "batch: VR[0, int_oo], seq: VR[2, 16]", **stated)
    recipe = space.recipe({"seq": 20})
    assert space.admits(recipe)
    assert bool(space.outside_declared(recipe)) == is_outside
    assert str(space.declared_range("seq")) == "2..16"


def test_drawn_feeds_stay_inside_the_declared_ranges_unless_dims_are_given():
    model = declaring(ANY_SIZE, "batch: VR[1, 3], seq: VR[4, 9]")
    shapes = {feed["x"].shape for feed in draw(model, 60)}
    assert {batch for batch, _ in shapes} == {1, 2, 3}
    assert {4, 9} <= {seq for _, seq in shapes} <= set(range(4, 10))
    assert {feed["x"].shape[1] for feed in draw(model, dims={"seq": 20})} == {20}


def test_the_root_of_a_multiple_can_be_stated():
    ranges = "batch: VR[1, 8], 4*h: VR[8, 256]"
    assert intended(declared_space(MULTIPLES, ranges))["4*h"] == "8..256:4"
    assert intended(declared_space(MULTIPLES, ranges, dims={"h": "2..8"}))["4*h"] == "8..32:4"
    space = space_of(MULTIPLES, where=("h <= 3",))
    assert [space.admits(space.recipe({"4*h": size})) for size in (12, 16)] == [True, False]
    with pytest.raises(InputError, match="Write a range"):
        space_of(MULTIPLES, dims={"h": "batch"})


def context_of(model_text, context, **stated):
    space = space_of(model_text, config=Config(context), **stated)
    return [(text(each.size, space.reading_order), each.written.high) for each in space.declarations_in_force]


def test_a_context_length_is_the_range_of_the_cache_and_the_new_tokens():
    context = ContextLength(20, "config.json", vocabulary=30)
    assert context_of(DECODER, context) == [("past + new", 20)]
    assert context_of(DECODER.replace("1, new", "1, 1"), context) == [("past + 1", 20)]
    assert context_of(DECODER, context, dims={"new": "1..4"}) == [("past + new", 20)]
    assert context_of(DECODER, context, dims={"past": "0..20"}) == []
    assert context_of(DECODER, context._replace(vocabulary=31)) == []
    assert context_of(ANY_SIZE, context) == []


def test_drawn_feeds_keep_to_the_config_beside_the_file(tmp_path):
    (tmp_path / "config.json").write_text('{"n_positions": 12}')
    feeds = draw(save(tmp_path / "model.onnx", build(DECODER)), 40)
    assert max(feed["ids"].shape[1] + feed["cache"].shape[1] for feed in feeds) == 12


GENAI = {"model": {"context_length": 64, "decoder": {"filename": "model.onnx"}}}


@pytest.mark.parametrize(
    ("file", "document", "tokens"),
    [
        ("genai_config.json", GENAI, 64),
        ("genai_config.json", {"model": {"context_length": 64, "decoder": {"filename": "other.onnx"}}}, None),
        ("config.json", {"max_position_embeddings": 64, "rope_scaling": None}, 64),
        ("config.json", {"max_source_positions": 1500, "max_target_positions": 448}, 448),
        ("config.json", {"max_position_embeddings": 64, "rope_scaling": {"factor": 4}}, None),
        ("config.json", {"max_position_embeddings": 64, "rope_parameters": {"rope_type": "yarn"}}, None),
        ("config.json", {"n_positions": 512, "relative_attention_num_buckets": 32}, None),
        ("config.json", {"max_position_embeddings": 514, "position_embedding_type": "absolute"}, None),
        ("config.json", {"text_config": {"max_position_embeddings": 64}}, None),
        ("config.json", {"max_position_embeddings": "64"}, None),
    ],
)
def test_a_config_gives_a_context_length_only_where_it_surely_means_one(tmp_path, file, document, tokens):
    (tmp_path / file).write_text(json.dumps(document))
    config = read_config(tmp_path / "model.onnx")
    assert not config.problems
    assert (config.context and config.context.tokens) == tokens


@pytest.mark.parametrize("content", [b"", b'{"a": ', b"[1]", b"\xff\xfe\xfd", pytest.param(b"[" * 100_000, id="deep")])
def test_a_config_that_cannot_be_read_is_a_problem_and_spoils_no_other(tmp_path, content):
    (tmp_path / "config.json").write_bytes(content)
    (tmp_path / "genai_config.json").write_text(json.dumps(GENAI))
    config = read_config(tmp_path / "model.onnx")
    assert [problem.file for problem in config.problems] == ["config.json"]
    assert config.context.tokens == 64
