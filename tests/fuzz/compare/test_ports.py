"""Reading the layout of a picture from the graph."""

from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.model.signature import port_of
from shapefuzz.compare.references.ports import is_channels_last
from support.building import build


def test_the_layout_of_a_deep_residual_graph_is_read_in_one_pass():
    blocks = "".join(f"r{n} = Mul(h{n}, $0.5) h{n + 1} = Add(h{n}, r{n})\n" for n in range(100))
    model = build(f"g (float[1, 8, 8, 3] h0) => (float[1, 8, 8, 3] h100) {{ {blocks} }}")
    normalise(model, "model")
    assert is_channels_last(port_of(model.graph.input[0]), Graph(model))
