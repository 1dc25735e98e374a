"""The cases of mixing, padding and steps start at the faulty node's own operands, and still hold the real fault."""

import shutil

import onnx
import pytest

from shapefuzz.model import surgery
from support.building import build
from support.command_line import command
from support.saved_cases import assert_reproduces, node_names, read_feed, run_both_inputs, run_script
from support.trying import try_model

LAYERS = 6


def attention_layers():
    """From h0 to h6. Each layer adds `penalty` to its scores."""
    return "".join(
        f"""q{n} = MatMul(h{n}, $(4, 4))
        turned{n} = Transpose <perm = [0, 2, 1]> (h{n})
        scores{n} = MatMul(q{n}, turned{n})
        [bias{n}] masked{n} = Add(scores{n}, penalty)
        [softmax{n}] weights{n} = Softmax(masked{n})
        mixed{n} = MatMul(weights{n}, h{n})
        h{n + 1} = Tanh(mixed{n})
        """
        for n in range(LAYERS)
    )


def encoder(ending, output="float[batch, 4] y"):
    return f"""g (int64[batch, length] input_ids, int64[batch, length] attention_mask) => ({output}) {{
        h0 = Gather($(30, 4), input_ids)
        [to_float] mask = Cast <to = 1> (attention_mask)
        keys = Unsqueeze(mask, $[1])
        hidden = Sub($1.0, keys)
        penalty = Mul(hidden, $-1e9)
        [to_column] column = Unsqueeze(mask, $[2])
        {attention_layers()}
        {ending}
    }}"""


POOL = "[sum] y = ReduceSum <keepdims = 0> ({}, $[1])"
UNMASKED_SUM = encoder(POOL.format("h6"))
MASKED_SUM = encoder("[hide] kept = Mul(h6, column)" + POOL.format("kept"))
# The padding is zeroed, and then counted.
MEAN_OVER_PADDING = encoder("[hide] kept = Mul(h6, column) [mean] y = ReduceMean <keepdims = 0> (kept, $[1])")
WEAK_MASK = encoder(
    """[weaken] lowered = Add(h6, column)
    [scale] scaled = Mul(lowered, $0.5)
    [softmax] shares = Softmax <axis = 1> (scaled)
    y = Mul(shares, column)""",
    output="float[batch, length, 4] y",
)
# The mask should make the padding's weight 0, but the Softmax runs along the batch.
WEIGHTS_OVER_THE_BATCH = encoder(
    """[score] relevance = MatMul(h6, $(4, 1))
    [to_bool] is_real = Cast <to = 9> (column)
    [hide] lowered = Where(is_real, relevance, $-1e9)
    [softmax] shares = Softmax <axis = 0> (lowered)
    [weigh] weighted = Mul(shares, h6)"""
    + POOL.format("weighted")
)

DECODER = """g (int64[batch, new] input_ids, float[batch, past, 4] past_key)
    => (float[batch, new, 4] y, float[batch, total, 4] present_key) {
    words = Gather($(30, 4), input_ids)
    a = MatMul(words, $(4, 4))
    b = Tanh(a)
    c = MatMul(b, $(4, 4))
    h = Add(words, c)
    old = Shape(past_key)
    before = Gather(old, $1)
    [keys] present_key = Concat <axis = 1> (past_key, h)
    turned = Transpose <perm = [0, 2, 1]> (present_key)
    scores = MatMul(h, turned)
    extent = Shape(scores)
    every = Expand($True, extent)
    [causal] allowed = Trilu <upper = 0> (every, before)
    masked = Where(allowed, scores, $-1e9)
    [softmax] weights = Softmax(masked)
    y = MatMul(weights, present_key)
}"""
MASK_IGNORES_CACHE = DECODER.replace("(every, before)", "(every)")

# The windows of all samples share the first axis. The bias was traced for four, so it takes any four for one sample's.
WINDOWS = """g (float[batch, length, 2] x) => (float[batch, length, 2] y) {
    a = MatMul(x, $(2, 2))
    b = Tanh(a)
    c = MatMul(b, $(2, 2))
    windows = Reshape(c, $[-1, 1, 2])
    d = Sigmoid(windows)
    [group] grouped = Reshape(d, $[-1, 4, 1, 2])
    [shift] shifted = Add(grouped, $(4, 1, 2))
    [ungroup] apart = Reshape(shifted, $[-1, 1, 2])
    e = Tanh(apart)
    shape = Shape(x)
    whole = Reshape(e, shape)
    f = MatMul(whole, $(2, 2))
    y = Add(x, f)
}"""


def tried_for(kind, folder, text):
    return try_model(folder, text, min_dim=1, max_cases=25, checks=frozenset({kind}))


def declared_inputs(model):
    return {
        value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in model.graph.input
    }


def assert_replays(case):
    replayed = command("replay", "--reduced", case)
    assert replayed.status == 1
    assert "reproduced" in replayed.out.lower()


def case_with_twin(tried, healthy, folder):
    """A copy of the case in which the healthy model stands, cut at the same values."""
    reduced, twin = tried.reduced(), build(healthy)
    del twin.graph.input[:]
    twin = surgery.with_outputs(twin, [value.name for value in reduced.graph.output])
    for value in twin.graph.output:
        value.ClearField("type")
    shutil.copytree(tried.case(), folder)
    onnx.save(surgery.with_inputs(twin, reduced.graph.input), folder / "model.onnx")
    return folder


@pytest.fixture(scope="module")
def unmasked_sum(tmp_path_factory):
    return tried_for("padding_sensitive", tmp_path_factory.mktemp("sum"), UNMASKED_SUM)


def test_an_unmasked_sum_loses_the_encoder_before_it_but_keeps_its_mask_and_its_dims(unmasked_sum):
    assert node_names(unmasked_sum.reduced()) == ["sum"]
    assert declared_inputs(unmasked_sum.reduced()) == {
        "attention_mask": ["batch", "length"],
        "h6": ["batch", "length", 1],
    }
    assert "Its inputs hold no sample data" in (unmasked_sum.case() / "README.md").read_text(encoding="utf-8")
    assert_reproduces(unmasked_sum.case(), "padding_sensitive")
    assert_replays(unmasked_sum.case())


def test_a_masked_sum_that_is_cut_in_the_same_way_passes(unmasked_sum, tmp_path):
    assert run_script(case_with_twin(unmasked_sum, MASKED_SUM, tmp_path / "twin")).stdout == "passed\n"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (MEAN_OVER_PADDING, ["to_float", "to_column", "hide", "mean"]),
        (WEAK_MASK, ["to_float", "to_column", "weaken", "scale", "softmax"]),
        (WEIGHTS_OVER_THE_BATCH, ["to_float", "to_column", "to_bool", "hide", "softmax", "weigh", "sum"]),
    ],
    ids=["zeros that are counted", "a mask that is too weak", "weights that should be 0"],
)
def test_the_way_in_which_the_mask_is_applied_stays(tmp_path, text, kept):
    tried = tried_for("padding_sensitive", tmp_path, text)
    assert node_names(tried.reduced()) == kept
    assert_reproduces(tried.case(), "padding_sensitive")


def test_a_decoder_starts_at_its_hidden_state_and_keeps_its_cache(tmp_path):
    tried = tried_for("step_mismatch", tmp_path, MASK_IGNORES_CACHE)
    inputs = declared_inputs(tried.reduced())
    assert inputs == {"past_key": ["batch", "past", 1], "h": ["batch", "new", 1]}
    assert tried.failure.case_nodes == 9
    assert_reproduces(tried.case(), "step_mismatch")
    assert_replays(tried.case())
    assert run_script(case_with_twin(tried, DECODER, tmp_path / "twin")).stdout == "passed\n"


def test_windows_are_fed_as_they_are_folded_with_the_batch(tmp_path):
    tried = tried_for("batch_mixing", tmp_path, WINDOWS)
    assert tried.failure.case_nodes <= 5
    assert {"group", "shift"} <= set(node_names(tried.reduced()))
    assert "d" in read_feed(tried.case() / "test_data_set_0")
    run_both_inputs(tried.case(), "batch_mixing")
    assert_replays(tried.case())


def test_a_value_that_is_mixed_already_does_not_become_an_input(tmp_path):
    """The peak is the same in every row of one run, so it has the shape of a value that a row could be given."""
    text = """g (float[batch, 3] x) => (float[batch, 3] y) {
        a = Tanh(x)
        [peak] peak = ReduceMax(a, $[0])
        shape = Shape(x)
        spread = Expand(peak, shape)
        [divide] y = Div(a, spread)
    }"""
    tried = tried_for("batch_mixing", tmp_path, text)
    assert "peak" in node_names(tried.reduced())
    assert "spread" not in declared_inputs(tried.reduced())
    run_both_inputs(tried.case(), "batch_mixing")
