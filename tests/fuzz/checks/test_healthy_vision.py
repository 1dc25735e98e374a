"""Sound image models, written as exporters write them. Each holds a trap for a careless tester."""

import numpy as np
import pytest

from support.building import build
from support.trying import try_by_default

# Windows are folded into the batch axis, after padding to a multiple of their size.
WINDOW_ATTENTION = """
swin (float[batch, 3, height, width] image) => (float[batch, 3, height, width] restored) {
    count = Shape <end = 1> (image)
    sides = Shape <start = 2> (image)
    over = Mod(sides, $4)
    short = Sub($4, over)
    extra = Mod(short, $4)
    pads = Concat <axis = 0> ($[0, 0, 0, 0, 0, 0], extra)
    padded = Pad(image, pads)
    full = Shape(padded)
    grown = Add(sides, extra)
    tiles = Div(grown, $4)
    down = Slice(tiles, $[0], $[1])
    across = Slice(tiles, $[1], $[2])
    split = Concat <axis = 0> (count, $[3], down, $[4], across, $[4])
    cut = Reshape(padded, split)
    moved = Transpose <perm = [0, 2, 4, 3, 5, 1]> (cut)
    layout = Shape(moved)
    windows = Reshape(moved, $[-1, 16, 3])
    turned = Transpose <perm = [0, 2, 1]> (windows)
    scores = MatMul(windows, turned)
    weights = Softmax(scores)
    mixed = MatMul(weights, windows)
    unfolded = Reshape(mixed, layout)
    back = Transpose <perm = [0, 5, 1, 3, 2, 4]> (unfolded)
    whole = Reshape(back, full)
    restored = Slice(whole, $[0, 0], sides, $[2, 3])
}"""

# Channels come last and are dynamic, and the target [-1, 1, 1, 4] looks baked but is not.
KERAS_SQUEEZE_EXCITE = """
tf2onnx (uint8[unk__606, unk__607, unk__608, unk__609] input_1) => (float[unk__610, 5] predictions) {
    real = Cast <to = 1> (input_1)
    scaled = Mul(real, $0.0039)
    first = Transpose <perm = [0, 3, 1, 2]> (scaled)
    features = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (first, $(4, 3, 3, 3))
    pooled = GlobalAveragePool(features)
    last = Reshape(pooled, $[-1, 1, 1, 4])
    excited = MatMul(last, $(4, 4))
    gate = Sigmoid(excited)
    gates = Reshape(gate, $[-1, 4, 1, 1])
    gated = Mul(features, gates)
    summary = ReduceMean <axes = [2, 3], keepdims = 0> (gated)
    logits = MatMul(summary, $(4, 5))
    predictions = Softmax(logits)
}"""

# Detections of all images share one axis, and a scale divides them.
BATCHED_DETECTOR = """
paddle (float[N, 3, 8, 8] image, float[N, 2] scale_factor) => (float[detections, 4] boxes, int64[detections] owner) {
    head = Conv <strides = [2, 2]> (image, $(5, 3, 2, 2))
    flat = Reshape(head, $[0, 5, 16])
    corners, raw = Split <axis = 1> (flat, $[4, 1])
    scores = Sigmoid(raw)
    listed = Transpose <perm = [0, 2, 1]> (corners)
    both = Concat <axis = 1> (scale_factor, scale_factor)
    scales = Unsqueeze(both, $[1])
    scaled = Div(listed, scales)
    kept = NonMaxSuppression(scaled, scores, $[10], $[0.5], $[0.6])
    places = Gather <axis = 1> (kept, $[0, 2])
    boxes = GatherND(scaled, places)
    owner = Gather <axis = 1> (kept, $0)
}"""

# Each region names its image in a float column, which must stay below the batch size.
REGION_HEAD = """
torchvision (float[batch, 2, 8, 8] features, float[num_rois, 5] rois) => (float[num_rois, 3] classes) {
    column = Gather <axis = 1> (rois, $[0])
    flat = Squeeze(column, $[1])
    owners = Cast <to = 7> (flat)
    boxes = Gather <axis = 1> (rois, $[1, 2, 3, 4])
    crops = RoiAlign <output_height = 2, output_width = 2, sampling_ratio = 2> (features, boxes, owners)
    rows = Flatten(crops)
    classes = Gemm(rows, $(8, 3))
}"""

# Two frames must agree in three dims that have no names.
FRAME_WARP = """
rife (float[?, 3, ?, ?] frame0, float[?, 3, ?, ?] frame1, float timestep) => (float[?, 3, ?, ?] between) {
    pair = Concat <axis = 1> (frame0, frame1)
    coarse = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (pair, $(2, 6, 3, 3))
    shape = Shape(coarse)
    lead = Slice(shape, $[0], $[2])
    whole = Shape(frame0)
    sides = Slice(whole, $[2], $[4])
    sizes = Concat <axis = 0> (lead, sides)
    flow = Resize <mode = "linear"> (coarse, "", "", sizes)
    moved = Mul(flow, timestep)
    bounded = Tanh(moved)
    grid = Transpose <perm = [0, 2, 3, 1]> (bounded)
    between = GridSample <padding_mode = "border"> (frame1, grid)
}"""

# Floats stand for labels, for a flag, and for the size of the output.
PROMPT_DECODER = """
sam (float[1, 4, 8, 8] image_embeddings, float[1, num_points, 2] point_coords, float[1, num_points] point_labels,
     float[1] has_mask_input, float[2] orig_im_size) => (float[?, ?, ?, ?] masks) {
    angles = MatMul(point_coords, $(2, 4))
    waves = Sin(angles)
    labels = Unsqueeze(point_labels, $[2])
    unused = Equal(labels, $-1.0)
    points = Where(unused, $(4,), waves)
    tokens = Concat <axis = 1> ($(1, 1, 4), points)
    query = ReduceMean(tokens, $[1])
    hint = Mul(has_mask_input, $(1, 4, 1, 1))
    dense = Add(image_embeddings, hint)
    flat = Reshape(dense, $[1, 4, 64])
    scores = MatMul(query, flat)
    small = Reshape(scores, $[1, 1, 8, 8])
    sides = Cast <to = 7> (orig_im_size)
    sizes = Concat <axis = 0> ($[1, 1], sides)
    masks = Resize <mode = "linear"> (small, "", "", sizes)
}"""

# The batch is doubled and halved again, one timestep serves all rows, and groups are normalised by a Reshape.
GUIDED_DENOISER = """
unet (float[batch, 4, height, width] sample, int64[1] timestep, float[batch, tokens, 4] context)
    => (float[batch, 4, height, width] noise) {
    twice = Concat <axis = 0> (sample, sample)
    shape = Shape(twice)
    groups = Reshape(twice, $[0, 2, -1])
    mean = ReduceMean(groups, $[2])
    centred = Sub(groups, mean)
    normal = Reshape(centred, shape)
    time = Cast <to = 1> (timestep)
    angles = Mul(time, $(4, 1, 1))
    waves = Sin(angles)
    timed = Add(normal, waves)
    prompt = ReduceMean <keepdims = 0> (context, $[1])
    nothing = Mul(prompt, $0.0)
    prompts = Concat <axis = 0> (nothing, prompt)
    wide = Unsqueeze(prompts, $[2, 3])
    told = Add(timed, wide)
    predicted = Tanh(told)
    free, guided = Split <num_outputs = 2> (predicted)
    gap = Sub(guided, free)
    pushed = Mul(gap, $7.5)
    noise = Add(free, pushed)
}"""

# Frames are folded into the batch, and rounding to 8 bits follows.
QUANTISED_VIDEO = """
clips (float[batch, frames, 3, 4, 4] video) => (float[batch, 2] action, int64[batch] label) {
    lead = Shape <end = 2> (video)
    images = Reshape(video, $[-1, 3, 4, 4])
    bytes = QuantizeLinear(images, $0.05, middle)
    rounded = DequantizeLinear(bytes, $0.05, middle)
    features = Conv(rounded, $(2, 3, 4, 4))
    more_bytes = QuantizeLinear(features, $0.1, middle)
    again = DequantizeLinear(more_bytes, $0.1, middle)
    target = Concat <axis = 0> (lead, $[2])
    per_frame = Reshape(again, target)
    action = ReduceMax <keepdims = 0> (per_frame, $[1])
    label = ArgMax <axis = 1, keepdims = 0> (action)
}"""

MODELS = {
    "window attention": build(WINDOW_ATTENTION, constant_nodes=True),
    "keras squeeze and excite": build(KERAS_SQUEEZE_EXCITE, opset=13),
    "batched detector": build(BATCHED_DETECTOR),
    "region head": build(REGION_HEAD, constant_nodes=True),
    "frame warp": build(FRAME_WARP, opset=16),
    "prompt decoder": build(PROMPT_DECODER, constant_nodes=True),
    "guided denoiser": build(GUIDED_DENOISER),
    "quantised video": build(QUANTISED_VIDEO, middle=np.array(128, np.uint8)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_default_run_reports_no_failure(tmp_path, name):
    try_by_default(tmp_path, MODELS[name]).assert_passed()
