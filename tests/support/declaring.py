"""Models with the ranges that PyTorch's exporter would have recorded."""

from hypothesis_onnx.model.declared_ranges import METADATA_KEY
from support.building import build


def declaring(text, ranges):
    """A model whose metadata has these ranges, such as "seq: VR[2, 128]", under the names of its dims."""
    model = build(text)
    model.graph.metadata_props.add(key=METADATA_KEY, value=f"{{{ranges}}}")
    return model


TABLE_OF_16 = """g (float[batch, seq] x) => (float[batch, seq] y) {
    length = Shape <start = 1> (x)
    places = Slice($(16,), $[0], length)
    [place] y = Add(x, places)
}"""
ANY_SIZE = "g (float[batch, seq] x) => (float[batch, seq] y) { [squash] y = Tanh(x) }"
# The positions of the cache and of the new tokens together index a table of 24.
DECODER = """g (int64[1, new] ids, float[1, past, 2] cache)
    => (float[1, total, 2] present, float[1, total, 2] y) {
    [embed] tokens = Gather($(30, 2), ids)
    present = Concat <axis = 1> (cache, tokens)
    shape = Shape(present)
    total = Gather(shape, $1)
    positions = Range($0, total, $1)
    [look_up] places = Gather($(24, 2), positions)
    y = Add(present, places)
}"""
