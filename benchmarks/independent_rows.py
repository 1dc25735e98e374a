"""Which models have their rows proved independent, what stops the others, and how the time grows with the nodes.

python benchmarks/independent_rows.py [MODEL...]
"""

import sys
import time
from pathlib import Path

import onnx
import onnx.parser

from hypothesis_onnx.axes import AxisFlow, follow_axis
from hypothesis_onnx.inputs.inference import read_graph
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.shapes.sizes import variable

# Each turns x{i} into x{j}.
LAYERS = {
    "independent": """s{i} = Shape(x{i}) h{i} = Reshape(x{i}, rows) a{i} = Softmax(h{i}) r{i} = Reshape(a{i}, s{i})
        x{j} = Add(r{i}, x{i})""",
    "each with a suspect": "a{i} = Softmax<axis = 0>(x0) x{j} = Add(a{i}, x{i})",
}


def stack(layer: str, count: int) -> onnx.ModelProto:
    body = " ".join(layer.format(i=index, j=index + 1) for index in range(count))
    header = '<ir_version: 9, opset_import: ["": 20]>'
    signature = f"g (float[batch, n, 8] x0) => (x{count}) <int64[2] rows = {{-1, 4}}>"
    return onnx.parser.parse_model(f"{header} {signature} {{ {body} }}")


def verdict(graph: Graph, flow: AxisFlow) -> str:
    if flow.is_independent:
        return "proved"
    if flow.suspects:
        return f"suspect: {graph.describe(flow.suspects[0].node)}"
    if flow.unfollowed:
        return f"not followed: {graph.describe(flow.unfollowed[0])}"
    return "not proved"


def report(title: str, model: onnx.ModelProto) -> tuple[bool, float]:
    """Whether the batch is proved, and the seconds that following it adds to the size analysis."""
    normalise(model, title)
    graph = Graph(model)
    space, analysis = read_graph(graph, Overrides(), title)
    if not space.batch:
        print(f"{title:32} has no batch")
        return False, 0.0
    # Every run needs these two, so they are no part of the time.
    _ = analysis.formula, analysis.blind_spots
    axes = {axis.input: axis.position for axis in space.axes_of(space.batch)}
    started = time.process_time()
    flow = follow_axis(graph, analysis, axes, variable(space.batch), space.free)
    seconds = time.process_time() - started
    print(f"{title:32} {len(graph.nodes):7,} nodes {seconds:6.2f} s of CPU  {verdict(graph, flow)}")
    return flow.is_independent, seconds


def main() -> None:
    paths = [Path(argument) for argument in sys.argv[1:]]
    if paths:
        proved = [report(path.name, read_model(path, light=True))[0] for path in paths]
        print(f"proved on {sum(proved)} of {len(paths)}")
        return
    for title, layer in LAYERS.items():
        small, large = (report(title, stack(layer, count))[1] for count in (300, 3000))
        print(f"ten times the nodes take {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
