"""What attention operators demand of a cache."""

from hypothesis_onnx.analysis import analyse
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import read_inputs
from support.building import build

CACHED = """g (float[1, 2, new, 8] x, float[1, heads, past, width] k, float[1, heads, past, width] v) => (y, k2, v2) {
    [attend] y, k2, v2 = Attention(x, x, x, "", k, v)
}"""


def test_the_heads_and_the_head_size_of_a_cache_are_fixed_like_channels():
    model = build(CACHED, opset=23)
    guards = analyse(Graph(model), read_inputs(model, "m.onnx")).guards
    fixed = {str(part) for guard in guards if guard.is_channel_count for part in guard.condition.conjuncts}
    assert fixed == {"heads == 2", "width == 8"}
