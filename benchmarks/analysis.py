"""How long the analysis takes with its formula: for ten times the nodes, for formulas that explode, and for models.

python benchmarks/analysis.py [MODEL...]
"""

import multiprocessing
import sys
import time
from pathlib import Path

import onnx
import onnx.parser

from hypothesis_onnx.analysis import analyse
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.model.signature import read_inputs

# Each turns x{i} into x{j}.
LAYERS = {
    "alike": """s{i} = Shape(x{i}) h{i} = Reshape(x{i}, heads) t{i} = Transpose<perm = [0, 1, 3, 2]>(h{i})
        a{i} = Softmax(t{i}) r{i} = Reshape(a{i}, s{i}) x{j} = Add(r{i}, x{i})""",
    "each of another size": """p{i} = Pad(x{i}, pads) s{i} = Shape(p{i}) h{i} = Reshape(p{i}, heads)
        x{j} = Reshape(h{i}, s{i})""",
    "exploding": """s{i} = Shape(x{i}) q{i} = Mul(s{i}, s{i}) d{i} = Div(q{i}, s0) e{i} = Add(d{i}, s{i})
        f{i} = Div(e{i}, twos) c{i} = ConstantOfShape(f{i}) x{j} = Transpose(c{i})""",
}
WEIGHTS = "int64[4] heads = {0, 0, -1, 2}, int64[6] pads = {0, 1, 0, 0, 0, 0}, int64[3] twos = {2, 3, 2}"


def stack(layer: str, count: int) -> onnx.ModelProto:
    body = " ".join(layer.format(i=index, j=index + 1) for index in range(count))
    header = '<ir_version: 9, opset_import: ["": 20]>'
    return onnx.parser.parse_model(f"{header} g (float[b, n, w] x0) => (x{count}) <{WEIGHTS}> {{ {body} }}")


def measure(model: onnx.ModelProto) -> tuple[int, float, bool]:
    normalise(model, "model")
    graph, inputs = Graph(model), read_inputs(model, "model")
    started = time.process_time()
    analysis = analyse(graph, inputs)
    str(analysis.formula)
    is_proved = analysis.is_proved
    return len(graph.nodes), time.process_time() - started, is_proved


def report(title: str, model: onnx.ModelProto) -> float:
    """In a new process, which remembers no formula."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        nodes, seconds, is_proved = pool.apply(measure, [model])
    print(f"{title:40} {nodes:7,} nodes {seconds:6.2f} s of CPU  {'proved' if is_proved else 'observed'}")
    return seconds


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        report(path.name, read_model(path, light=True))
    for title, layer in LAYERS.items() if not sys.argv[1:] else ():
        small, large = (report(f"layers {title}", stack(layer, count)) for count in (300, 3000))
        print(f"  ten times the nodes take {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
