"""Models with one well-known fault each, which several test files share."""

import numpy as np

from support.building import build

BAKED_BATCH = """
classifier (float[batch, 3, 8, 8] x) => (float[batch, 4] y) {
    [conv] features = Conv <pads = [1, 1, 1, 1]> (x, $(6, 3, 3, 3))
    [relu] active = Relu(features)
    [pool] pooled = GlobalAveragePool(active)
    [flatten] flat = Reshape(pooled, $[1, -1])
    [hidden] logits = Gemm(flat, $(6, 4), $(4,))
    [softmax] y = Softmax(logits)
}"""
DYNAMIC_BATCH = BAKED_BATCH.replace("$[1, -1]", "$[-1, 6]")

POSITION_TABLE = """
encoder (float[1, length, 8] x) => (float[1, length, 8] y) {
    [project] projected = MatMul(x, $(8, 8))
    [measure] shape = Shape(x)
    [pick] length = Gather(shape, $1)
    [count] positions = Range($0, length, $1)
    [lookup] embedded = Gather($(50, 8), positions)
    [add] summed = Add(projected, embedded)
    [squash] y = Tanh(summed)
}"""

# The step is length // 4, so a short input never moves the cursor.
ENDLESS_LOOP = """
chunker (float[length] x) => (float[length] y) {
    [squash] y0 = Tanh(x)
    size = Size(x)
    step = Div(size, $4)
    [chunks] end = Loop("", $True, $0) <body = body (int64 i, bool going, int64 at) => (bool more, int64 next) {
        next = Add(at, step)
        more = Less(next, size)
    }>
    count = Cast <to = 1> (end)
    y = Mul(y0, count)
}"""

# ONNX Runtime aborts on a batch of 0.
ABORTING_GRU = """
tagger (float[5, batch, 2] x) => (float[5, 1, batch, 3] y) {
    [project] projected = MatMul(x, $(2, 2))
    [squash] squashed = Tanh(projected)
    [gru] states = GRU <hidden_size = 3> (squashed, $(1, 9, 2), $(1, 9, 3))
    [relu] active = Relu(states)
    [negate] y = Neg(active)
}"""

QUANTISED_SOFTMAX = """
g (float[batch, 4] x) => (float[batch, 3] y) {
    [quantise] bytes, scale, zero = DynamicQuantizeLinear(x)
    sums = MatMulInteger(bytes, weights, zero)
    real = Cast <to = 1> (sums)
    logits = Mul(real, scale)
    [softmax] y = Softmax <axis = AXIS> (logits)
}"""


def quantised_softmax(axis):
    """A dynamically quantised classifier. It is healthy for axis 1, and mixes its batch for axis 0."""
    return build(QUANTISED_SOFTMAX.replace("AXIS", str(axis)), weights=np.eye(4, 3, dtype=np.int8) * 3)
