"""Sound text and speech models, written as exporters write them. Each holds a trap for a careless tester."""

import numpy as np
import pytest

from support.building import build
from support.saved_cases import run_script
from support.trying import try_by_default

# Log(0) makes an infinity on the diagonal, which a Where throws away.
RELATIVE_BUCKETS = """
t5 (int64[batch_size, sequence_length] input_ids, int64[batch_size, sequence_length] attention_mask)
    => (float[batch_size, sequence_length, 8] last_hidden_state) {
    h = Gather($(100, 8), input_ids)
    shape = Shape(input_ids)
    length = Gather(shape, $1)
    steps = Range($0, length, $1)
    rows = Unsqueeze(steps, $[1])
    offsets = Sub(steps, rows)
    distance = Abs(offsets)
    real = Cast <to = 1> (distance)
    ratio = Div(real, $4.0)
    logarithm = Log(ratio)
    scaled = Mul(logarithm, $1.44)
    whole = Cast <to = 7> (scaled)
    far = Add(whole, $4)
    capped = Min(far, $7)
    near = Less(distance, $4)
    bucket = Where(near, distance, capped)
    bias = Gather($(8,), bucket)
    mask = Cast <to = 1> (attention_mask)
    keys = Unsqueeze(mask, $[1])
    hidden = Sub($1.0, keys)
    penalty = Mul(hidden, $-3.4028234e38)
    turned = Transpose <perm = [0, 2, 1]> (h)
    scores = MatMul(h, turned)
    biases = Add(bias, penalty)
    biased = Add(scores, biases)
    weights = Softmax(biased)
    last_hidden_state = MatMul(weights, h)
}"""

# The cache is cut to a window, so the mask's length is a sum that no name spells and the output's is no sum at all.
SLIDING_CACHE = """
mistral (int64[batch, new] input_ids, int64[batch, total] attention_mask, int64[batch, new] position_ids,
         float[batch, 1, past, 4] past_key) => (float[batch, new, 20] logits, float[batch, 1, kept, 4] present_key) {
    h = Gather($(20, 8), input_ids)
    place = Cast <to = 1> (position_ids)
    column = Unsqueeze(place, $[2])
    angles = Mul(column, $[1.0, 0.1, 1.0, 0.1])
    cosines = Cos(angles)
    key = MatMul(h, $(8, 4))
    rotated = Mul(key, cosines)
    one_head = Unsqueeze(rotated, $[1])
    keys = Concat <axis = 2> (past_key, one_head)
    present_key = Slice(keys, $[-15], $[9223372036854775807], $[2])
    wanted = Concat <axis = 0> ($[-1], $[2], $[-1], $[-1])
    free = Equal(wanted, $[-1, -1, -1, -1])
    sizes = Where(free, $[1, 1, 1, 1], wanted)
    shared = Expand(keys, sizes)
    heads = Reshape(h, $[0, 0, 2, 4])
    queries = Transpose <perm = [0, 2, 1, 3]> (heads)
    turned = Transpose <perm = [0, 1, 3, 2]> (shared)
    scores = MatMul(queries, turned)
    seen = Cast <to = 9> (attention_mask)
    wide = Unsqueeze(seen, $[1, 2])
    count = Shape <start = 2, end = 3> (past_key)
    before = Squeeze(count)
    window = Sub(before, $15)
    extent = Shape <start = 2> (scores)
    every = Expand($True, extent)
    causal = Trilu <upper = 0> (every, before)
    recent = Trilu(causal, window)
    allowed = And(wide, recent)
    masked = Where(allowed, scores, $-3.4028234e38)
    weights = Softmax(masked)
    mixed = MatMul(weights, shared)
    back = Transpose <perm = [0, 2, 1, 3]> (mixed)
    merged = Reshape(back, $[0, 0, 8])
    logits = MatMul(merged, $(8, 20))
}"""

# Tokens of all samples are pooled and sent to experts, and an expert may get none.
MIXTURE_OF_EXPERTS = """
mixtral (float[batch, length, 8] x) => (float[batch, length, 8] y) {
    shape = Shape(x)
    tokens = Reshape(x, $[-1, 8])
    gates = MatMul(tokens, $(8, 3))
    chances = Softmax(gates)
    best, expert = TopK(chances, $[1])
    chosen = Squeeze(expert, $[1])
    mine = Equal(chosen, $2)
    found = NonZero(mine)
    places = Transpose(found)
    taken = GatherND(tokens, places)
    worked = MatMul(taken, $(8, 8))
    share = GatherND(best, places)
    weighted = Mul(worked, share)
    placed = ScatterND(tokens, places, weighted)
    y = Reshape(placed, shape)
}"""

# Every row is padded to the longest one, whose length follows the values.
LENGTH_REGULATOR = """
fastspeech (int64[batch, phonemes] text, float[1] pace) => (float[batch, frames, 4] mel, int64[batch] mel_lengths) {
    h = Gather($(40, 4), text)
    logs = MatMul(h, $(4,))
    raw = Exp(logs)
    paced = Mul(raw, pace)
    rounded = Ceil(paced)
    durations = Clip(rounded, $1.0, $3.0)
    ends = CumSum(durations, $1)
    totals = ReduceSum <keepdims = 0> (durations, $[1])
    mel_lengths = Cast <to = 7> (totals)
    padded = Concat <axis = 0> (totals, $[1.0])
    longest = ReduceMax <keepdims = 0> (padded)
    ticks = Range($0.0, longest, $1.0)
    column = Unsqueeze(ticks, $[1])
    upper = Unsqueeze(ends, $[1])
    starts = Sub(ends, durations)
    lower = Unsqueeze(starts, $[1])
    before = Less(column, upper)
    after = GreaterOrEqual(column, lower)
    inside = And(before, after)
    path = Cast <to = 1> (inside)
    mel = MatMul(path, h)
}"""

# Lengths must not exceed a dim, and the state has its batch in the middle.
PACKED_RNN = """
tagger (float[batch, time, 4] features, int64[batch] lengths, float[2, batch, 3] h0)
    => (float[batch, time, 6] tags, float[2, batch, 3] hn) {
    major = Transpose <perm = [1, 0, 2]> (features)
    counts = Cast <to = 6> (lengths)
    states, hn = RNN <hidden_size = 3, direction = "bidirectional"> (major, $(2, 3, 4), $(2, 3, 3), "", counts, h0)
    back = Transpose <perm = [2, 0, 1, 3]> (states)
    tags = Reshape(back, $[0, 0, 6])
}"""

# The loop ends when every row has ended, so a row's length follows its neighbours.
GREEDY_DECODER = """
generator (float[batch, 6] memory, int64 max_length) => (int64[batch, generated] tokens) {
    limit = Clip(max_length, $1, $12)
    first = ArgMax <axis = 1, keepdims = 0> (memory)
    none = Less(first, $0)
    state, ended, steps = Loop(limit, $True, memory, none) <body = step (
        int64 i, bool going, float[?, 6] h, bool[?] done
    ) => (bool more, float[?, 6] next, bool[?] now_done, int64[?] token) {
        mixed = MatMul(h, $(6, 6))
        next = Tanh(mixed)
        best = ArgMax <axis = 1, keepdims = 0> (next)
        token = Where(done, $0, best)
        stop = Less(token, $2)
        now_done = Or(done, stop)
        open = Not(now_done)
        ones = Cast <to = 7> (open)
        left = ReduceSum <keepdims = 0> (ones)
        more = Greater(left, $0)
    }>
    tokens = Transpose(steps)
}"""

# Positions are valid only below another input's length, and they index the batch laid flat.
MASKED_POSITIONS = """
bert (int32[unk__10, unk__11] input_word_ids, int32[unk__12, unk__13] masked_lm_positions)
    => (float[unk__14, unk__15, 30] mlm_logits) {
    h = Gather($(30, 8), input_word_ids)
    shape = Shape(h)
    count = Gather(shape, $0)
    length = Gather(shape, $1)
    rows = Range($0, count, $1)
    starts = Mul(rows, length)
    column = Reshape(starts, $[-1, 1])
    positions = Cast <to = 7> (masked_lm_positions)
    offsets = Add(positions, column)
    flat = Reshape(h, $[-1, 8])
    picked = Gather(flat, offsets)
    mlm_logits = MatMul(picked, $(8, 30))
}"""

# Two batches meet in one output, and the text is pooled at its highest id.
TWO_TOWERS = """
clip (int64[text_batch_size, sequence_length] input_ids, float[image_batch_size, 3, 4, 4] pixel_values)
    => (float[image_batch_size, text_batch_size] logits_per_image, float[text_batch_size, 8] text_embeds) {
    words = Gather($(64, 8), input_ids)
    context = CumSum(words, $1)
    narrow = Cast <to = 6> (input_ids)
    last = ArgMax <axis = -1, keepdims = 0> (narrow)
    shape = Shape(context)
    count = Gather(shape, $0)
    length = Gather(shape, $1)
    rows = Range($0, count, $1)
    starts = Mul(rows, length)
    places = Add(last, starts)
    flat = Flatten <axis = 2> (context)
    pooled = Gather(flat, places)
    norm = ReduceL2(pooled, $[-1])
    text_embeds = Div(pooled, norm)
    patches = Flatten(pixel_values)
    image = Gemm(patches, $(48, 8), $(8,))
    turned = Transpose(text_embeds)
    similar = MatMul(image, turned)
    logits_per_image = Softmax(similar)
}"""

# Silence meets a Log and a deviation of 0, both guarded, and the clip is padded to fill a frame.
LOG_MEL = """
frontend (float[B, T] waveform, float[B] wav_lens) => (float[B, frames, 5] features, int64[B] feature_lens) {
    channel = Unsqueeze(waveform, $[1])
    padded = Pad(channel, $[0, 0, 200, 0, 0, 200])
    spectrum = Conv <strides = [160]> (padded, $(5, 1, 400))
    power = Pow(spectrum, $2.0)
    floored = Clip(power, $1e-10)
    logs = Log(floored)
    mean = ReduceMean(logs, $[2])
    centred = Sub(logs, mean)
    squares = Mul(centred, centred)
    variance = ReduceMean(squares, $[2])
    deviation = Sqrt(variance)
    guarded = Add(deviation, $1e-5)
    normal = Div(centred, guarded)
    features = Transpose <perm = [0, 2, 1]> (normal)
    shape = Shape(features)
    count = Gather(shape, $1)
    real = Cast <to = 1> (count)
    scaled = Mul(wav_lens, real)
    feature_lens = Cast <to = 7> (scaled)
}"""

# The mask is thinned along with the features, and the two inputs share no name.
SUBSAMPLED_MASK = """
conformer (float[s0, s1, 4] speech, bool[s2, 1, s3] speech_mask) => (float[s0, 6] embedding) {
    channels = Transpose <perm = [0, 2, 1]> (speech)
    half = Conv <strides = [2], pads = [1, 1]> (channels, $(6, 4, 3))
    thinned = Slice(speech_mask, $[0], $[9223372036854775807], $[2], $[2])
    weights = Cast <to = 1> (thinned)
    kept = Mul(half, weights)
    total = ReduceSum <keepdims = 0> (kept, $[2])
    count = ReduceSum <keepdims = 0> (weights, $[2])
    embedding = Div(total, count)
}"""

# Positions are counted from the ids and clamped, and -inf bans a token on purpose.
CLAMPED_POSITIONS = """
roberta (int64[batch, length] input_ids) => (float[batch, length, 4] log_probs) {
    is_pad = Equal(input_ids, $1)
    is_word = Not(is_pad)
    ones = Cast <to = 7> (is_word)
    counted = CumSum(ones, $1)
    kept = Mul(counted, ones)
    positions = Clip(kept, $0, $33)
    words = Gather($(50, 8), input_ids)
    places = Gather($(34, 8), positions)
    h = Add(words, places)
    logits = MatMul(h, $(8, 4))
    allowed = Add(logits, banned)
    log_probs = LogSoftmax(allowed)
}"""

MODELS = {
    "relative position buckets": build(RELATIVE_BUCKETS, constant_nodes=True),
    "sliding cache with grouped heads": build(SLIDING_CACHE, constant_nodes=True),
    "mixture of experts": build(MIXTURE_OF_EXPERTS),
    "length regulator": build(LENGTH_REGULATOR, constant_nodes=True),
    "packed rnn": build(PACKED_RNN),
    "greedy decoder": build(GREEDY_DECODER),
    "masked positions": build(MASKED_POSITIONS, opset=13),
    "two towers": build(TWO_TOWERS, constant_nodes=True),
    "log mel front end": build(LOG_MEL),
    "subsampled mask": build(SUBSAMPLED_MASK),
    "banned token": build(CLAMPED_POSITIONS, banned=np.array([0, -np.inf, 0, 0], np.float32)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_default_run_reports_no_failure(tmp_path, name):
    tried = try_by_default(tmp_path, MODELS[name])
    if tried.report.failures and all(f.kind == "crash" and f.empty_input for f in tried.report.failures):
        assert all(run_script(tried.case(failure)).returncode == 1 for failure in tried.report.failures)
        pytest.skip("this release of ONNX Runtime really dies on an empty input")
    tried.assert_passed()
