"""Small exported folders: a translator and a language model in Optimum's layout, and a transducer."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from hypothesis_onnx.model.graph import graphs_in
from support.building import build, save

SOURCE_POSITIONS, TARGET_POSITIONS = 12, 10
# The ranges under which the healthy translator passes.
LIMITS = {"batch": "1..", "source": f"1..{SOURCE_POSITIONS}", "target": f"1..{TARGET_POSITIONS}"}
CACHE = "past_key_values.0.key"

_random = np.random.default_rng(0)
_SHAPES = {"words": (9, 4), "positions": (TARGET_POSITIONS, 4), "keys": (4, 4), "head": (4, 9)}
WEIGHTS = {name: _random.normal(size=shape).astype(np.float32) for name, shape in _SHAPES.items()}

ENCODER = f"""g (int64[batch, source] input_ids, int64[batch, source] attention_mask)
    => (float[batch, source, 4] last_hidden_state) {{
    embedded = Gather($(9, 4), input_ids)
    shape = Shape(input_ids)
    length = Gather(shape, $1)
    places = Range($0, length, $1)
    [position] placed = Gather($({SOURCE_POSITIONS}, 4), places)
    last_hidden_state = Add(embedded, placed)
}}"""

_CONTEXT_INPUTS = ", float[batch, source, 4] encoder_hidden_states, int64[batch, source] encoder_attention_mask"
_CONTEXT = """
    real = Cast <to = 1> (encoder_attention_mask)
    weights = Unsqueeze(real, $[2])
    [hide] visible = Mul(encoder_hidden_states, weights)
    context = ReduceSum(visible, $[1])
    mixed = Add(seen, context)"""
_FIRST = """g (int64[batch, target] input_ids INPUTS)
    => (float[batch, target, 9] logits, float[batch, 1, target, 4] present) {
    embedded = Gather(words, input_ids)
    shape = Shape(input_ids)
    length = Gather(shape, $1)
    places = Range($0, length, $1)
    [position] placed = Gather(positions, places)
    token = Add(embedded, placed)
    [project] key = MatMul(token, keys)
    present = Unsqueeze(key, $[1])
    attended = Identity(key)
    [attend] seen = CumSum(attended, $1)
    CONTEXT
    logits = MatMul(mixed, head)
}"""
_STEP = """g (int64[batch, target] input_ids, float[batch, 1, past, 4] cache INPUTS)
    => (float[batch, 1, 9] logits, float[batch, 1, total, 4] present) {
    embedded = Gather(words, input_ids)
    shape = Shape(cache)
    places = Gather(shape, $[2])
    [position] placed = Gather(positions, places)
    token = Add(embedded, placed)
    [project] key = MatMul(token, keys)
    new = Unsqueeze(key, $[1])
    all = Concat <axis = 2> (cache, new)
    present = Identity(all)
    so_far = Squeeze(all, $[1])
    attended = Identity(so_far)
    [attend] seen = ReduceSum(attended, $[1])
    CONTEXT
    logits = MatMul(mixed, head)
}"""
_HIDE_OWN_PADDING = """real = Cast <to = 1> (attention_mask)
    weights = Unsqueeze(real, $[2])
    attended = Mul(VALUE, weights)"""


def edited(text, changes):
    for old, new in changes.items():
        assert old in text, old
        text = text.replace(old, new)
    return text


def _with_encoder(text):
    return edited(text, {" INPUTS": _CONTEXT_INPUTS, "CONTEXT": _CONTEXT})


def _with_mask_and_positions(text, length, value, counted):
    inputs = f", int64[batch, {length}] attention_mask, int64[batch, target] position_ids"
    changes = {" INPUTS": inputs, "CONTEXT": "mixed = Identity(seen)", counted: "places = Identity(position_ids)"}
    return edited(text, changes | {f"attended = Identity({value})": _HIDE_OWN_PADDING.replace("VALUE", value)})


FIRST, STEP = _with_encoder(_FIRST), _with_encoder(_STEP)
FIRST_ALONE = _with_mask_and_positions(_FIRST, "target", "key", "places = Range($0, length, $1)")
STEP_ALONE = _with_mask_and_positions(_STEP, "total", "so_far", "places = Gather(shape, $[2])")


def decoder(text, **weights):
    """A decoder whose cache has Optimum's names, which ONNX's text syntax cannot spell."""
    model = build(text, **(WEIGHTS | weights))
    rename(model.graph, {"cache": CACHE, "present": "present.0.key"})
    return model


def rename(graph, names):
    for inner in graphs_in(graph):
        for value in (*inner.input, *inner.output, *inner.initializer):
            value.name = names.get(value.name, value.name)
        for node in inner.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def merged(first, step):
    """The two as the branches of an If on `use_cache_branch`."""
    branches = {}
    for name, model in (("else_branch", first), ("then_branch", step)):
        branch = helper.make_graph(model.graph.node, name, [], model.graph.output, model.graph.initializer)
        rename(branch, {value.name: f"{name}/{value.name}" for value in branch.output})
        branches[name] = branch
    outputs = [value.name for value in first.graph.output]
    switch = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    node = helper.make_node("If", [switch.name], outputs, "switch", **branches)
    graph = helper.make_graph([node], "merged", [*step.graph.input, switch], first.graph.output)
    return helper.make_model(graph, ir_version=first.ir_version, opset_imports=first.opset_import)


def write(folder, **files):
    """Save each model or text under its keyword, and return the folder."""
    for stem, model in files.items():
        save(Path(folder, f"{stem}.onnx"), model)
    return Path(folder)


def translator(folder="model", encoder=ENCODER, first=FIRST, step=STEP, ending="", **step_weights):
    files = {
        "encoder_model": encoder,
        "decoder_model": decoder(first),
        "decoder_with_past_model": decoder(step, **step_weights),
    }
    return write(folder, **{stem + ending: model for stem, model in files.items()})


def language_model(folder="model", step=STEP_ALONE):
    return write(folder, decoder_model=decoder(FIRST_ALONE), decoder_with_past_model=decoder(step))


# It keeps every second frame, so it returns (T + 1) // 2 of them.
SPEECH_ENCODER = """g (float[N, T, 3] x, int64[N] x_lens)
    => (float[N, frames, 4] encoder_out, int64[N] encoder_out_lens) {
    kept = Slice(x, $[0], $[9223372036854775807], $[1], $[2])
    encoder_out = MatMul(kept, $(3, 4))
    rounded = Add(x_lens, $1)
    encoder_out_lens = Div(rounded, $2)
}"""
PREDICTOR = """g (int64[N, 2] y) => (float[N, 4] decoder_out) {
    embedded = Gather($(9, 4), y)
    decoder_out = ReduceSum <keepdims = 0> (embedded, $[1])
}"""
JOINER = """g (float[N, 4] encoder_out, float[N, 4] decoder_out) => (float[N, 9] logit) {
    both = Add(encoder_out, decoder_out)
    logit = MatMul(both, $(4, 9))
}"""


def transducer(folder="model", encoder=SPEECH_ENCODER):
    return write(folder, encoder=encoder, decoder=PREDICTOR, joiner=JOINER)
