"""Sound models of graphs, tables and rankings, written as exporters write them. Each holds a trap."""

import pytest

from support.building import build
from support.trying import try_by_default

# The first axis is no batch, edges index it, and a lone node's infinite weight is replaced.
GRAPH_CONVOLUTION = """
gcn (float[num_nodes, 4] x, int64[2, num_edges] edge_index) => (float[num_nodes, 4] out) {
    sources = Gather(edge_index, $0)
    targets = Gather(edge_index, $1)
    edges = Shape(targets)
    ones = ConstantOfShape <value = float[1] {1}> (edges)
    nodes = Shape <end = 1> (x)
    zeros = ConstantOfShape(nodes)
    degree = ScatterElements <reduction = "add"> (zeros, targets, ones)
    inverse = Pow(degree, $-0.5)
    lonely = IsInf(inverse)
    norm = Where(lonely, $0.0, inverse)
    column = Unsqueeze(norm, $[1])
    h = MatMul(x, $(4, 4))
    scaled = Mul(h, column)
    messages = Gather(scaled, sources)
    shape = Shape(messages)
    upright = Unsqueeze(targets, $[1])
    places = Expand(upright, shape)
    out = ScatterElements <reduction = "add"> (h, places, messages)
}"""

# Each column is an input of its own, and one of them holds a category for each of two tables.
RECOMMENDER = """
dlrm (float[batch, 3] dense, int64[batch, 2] sparse, int64[batch, history] clicks) => (float[batch] score) {
    positive = Relu(dense)
    shifted = Add(positive, $1.0)
    logs = Log(shifted)
    bottom = MatMul(logs, $(3, 4))
    user = Gather <axis = 1> (sparse, $0)
    country = Gather <axis = 1> (sparse, $1)
    users = Gather($(500, 4), user)
    countries = Gather($(7, 4), country)
    hashed = Mod(clicks, $31)
    items = Gather($(31, 4), hashed)
    bag = ReduceSum <keepdims = 0> (items, $[1])
    all = Concat <axis = 1> (bottom, users, countries, bag)
    logit = MatMul(all, $(16, 1))
    chance = Sigmoid(logit)
    score = Squeeze(chance, $[1])
}"""

# Bags are slices of one flat list, cut at offsets that must rise.
EMBEDDING_BAG = """
bags (int64[num_ids] text, int64[batch] offsets) => (float[batch, 4] pooled) {
    total = Shape(text)
    bounds = Concat <axis = 0> (offsets, total)
    count = Size(offsets)
    pooled = Loop(count, $True) <body = bag (int64 i, bool going) => (bool more, float[4] sum) {
        more = Identity(going)
        at = Unsqueeze(i, $[0])
        next = Add(at, $1)
        start = Gather(bounds, at)
        end = Gather(bounds, next)
        ids = Slice(text, start, end)
        rows = Gather($(20, 4), ids)
        sum = ReduceSum <keepdims = 0> (rows, $[0])
    }>
}"""

SKLEARN_PIPELINE = """
pipeline (float[?, 1] age, float[?, 1] fare, string[?, 1] port) => (int64[?] label, float[?, 2] probabilities) {
    numbers = Concat <axis = 1> (age, fare)
    scaled = ai.onnx.ml.Scaler <offset = [30.0, 15.0], scale = [0.1, 0.02]> (numbers)
    hot = ai.onnx.ml.OneHotEncoder <cats_strings = ["C", "Q", "S"], zeros = 0> (port)
    flat = Reshape(hot, $[-1, 3])
    features = Concat <axis = 1> (scaled, flat)
    label, raw = ai.onnx.ml.LinearClassifier <
        classlabels_ints = [0, 1], intercepts = [0.1, -0.1], post_transform = "LOGISTIC",
        coefficients = [0.5, -0.2, 0.1, 0.3, -0.4, -0.5, 0.2, -0.1, -0.3, 0.4]
    > (features)
    probabilities = ai.onnx.ml.Normalizer <norm = "L1"> (raw)
}"""

# Candidates compete along the first axis by design, and k gives way to their number.
RERANKER = """
ranker (float[1, 8] query, float[candidates, 8] documents, int64[1] k)
    => (float[candidates] share, int64[best] order) {
    turned = Transpose(query)
    column = MatMul(documents, turned)
    scores = Squeeze(column, $[1])
    share = Softmax <axis = 0> (scores)
    count = Shape(scores)
    most = Min(k, count)
    top, order = TopK(scores, most)
}"""

# A loss over the batch, and a matrix that carries the batch twice.
CONTRASTIVE_LOSS = """
simclr (float[batch, 8] views, int64[batch] labels) => (float[batch, batch] similarity, float loss) {
    norm = ReduceL2(views, $[1])
    floor = Clip(norm, $1e-12)
    unit = Div(views, floor)
    turned = Transpose(unit)
    similarity = MatMul(unit, turned)
    logits = MatMul(unit, $(8, 5))
    loss = SoftmaxCrossEntropyLoss(logits, labels)
}"""

# The hour and the month are floats that become indices, and the horizon sets the output's length.
FORECASTER = """
informer (float[batch, past, 1] values, float[batch, past, 2] marks, int64[1] horizon)
    => (float[batch, ahead, 4] forecast) {
    whole = Cast <to = 7> (marks)
    hour = Gather <axis = 2> (whole, $0)
    month = Gather <axis = 2> (whole, $1)
    hours = Gather($(24, 4), hour)
    months = Gather($(13, 4), month)
    h = Sum(hours, months, values)
    last = Slice(h, $[-1], $[9223372036854775807], $[1])
    repeats = Concat <axis = 0> ($[1], horizon, $[1])
    forecast = Tile(last, repeats)
}"""

MODELS = {
    "graph convolution": build(GRAPH_CONVOLUTION, constant_nodes=True),
    "recommender": build(RECOMMENDER),
    "embedding bag": build(EMBEDDING_BAG),
    "sklearn pipeline": build(SKLEARN_PIPELINE),
    "reranker": build(RERANKER),
    "contrastive loss": build(CONTRASTIVE_LOSS),
    "forecaster": build(FORECASTER, constant_nodes=True),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_default_run_reports_no_failure(tmp_path, name):
    try_by_default(tmp_path, MODELS[name]).assert_passed()
