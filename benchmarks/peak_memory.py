"""The peak memory of all the processes of one command, against the size of the model's weights.

    python benchmarks/peak_memory.py [--megabytes 100 250 550 1000] [--external] [--python EXE]

Each model is a stack of dense layers. It runs once healthy, and once with a baked batch that must be traced and
reduced. The last line is for a small model whose constants take 2 GB once they are folded, under --memory 500M.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from common import shapefuzz

WIDTH = 1024
LAYER_BYTES = 4 * WIDTH**2
# What a run may take: this many times the weights, and this much more.
ALLOWED_FACTOR, ALLOWED_EXTRA = 1.5, 200e6
FOLDING = """<ir_version: 9, opset_import: ["" : 18]>
g (float[batch] x) => (float[batch] y) <int64[1] size = {125000000}> {
    a = ConstantOfShape <value = float[1] {1}> (size)
    b = ConstantOfShape <value = float[1] {2}> (size)
    c = ConstantOfShape <value = float[1] {3}> (size)
    d = ConstantOfShape <value = float[1] {4}> (size)
    all = Sum(x, a, b, c, d)
    total = ReduceMax(all)
    y = Add(x, total)
}"""


def write_stack(path: Path, megabytes: int, is_baked: bool, is_external: bool) -> int:
    """Write the model, and return the bytes of its weights."""
    layers = round(megabytes * 1e6 / LAYER_BYTES)
    target = np.array([1, -1] if is_baked else [-1, WIDTH])
    tensors = [numpy_helper.from_array(target, "target")]
    nodes = [helper.make_node("Reshape", ["x", "target"], ["h0"])]
    random = np.random.default_rng(0)
    for layer in range(layers):
        weight = random.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
        tensors.append(numpy_helper.from_array(weight, f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [f"h{layer}", f"w{layer}"], [f"m{layer}"]))
        nodes.append(helper.make_node("Tanh", [f"m{layer}"], [f"h{layer + 1}"]))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", WIDTH])
    y = helper.make_tensor_value_info(f"h{layers}", onnx.TensorProto.FLOAT, ["batch", WIDTH])
    graph = helper.make_graph(nodes, "stack", [x], [y], tensors)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, path, save_as_external_data=is_external, location="weights.bin")
    return layers * LAYER_BYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, nargs="*", default=[100, 250, 550, 1000])
    parser.add_argument("--external", action="store_true", help="keep the weights in a file of their own")
    parser.add_argument("--python", default=sys.executable, help="the interpreter whose shapefuzz is measured")
    options = parser.parse_args()
    print("| weights MB | model | verdict | peak MB | allowed MB | seconds |\n|---|---|---|---|---|---|")
    for megabytes in options.megabytes:
        for kind in ("healthy", "baked"):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model.onnx")
                weights = write_stack(path, megabytes, kind == "baked", options.external)
                ran = shapefuzz("run", path, watch_memory=True, python=options.python)
            allowed = ALLOWED_FACTOR * weights + ALLOWED_EXTRA
            print(
                f"| {weights / 1e6:.0f} | {kind} | {ran.report['status']} | {ran.total_bytes / 1e6:.0f} "
                f"| {allowed / 1e6:.0f} | {ran.wall_seconds:.1f} |",
                flush=True,
            )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "folding.onnxtxt")
        path.write_text(FOLDING)
        ran = shapefuzz("run", path, "--memory", "500M", watch_memory=True, python=options.python)
    print(f"\nfolding: {ran.report['status']} with a peak of {ran.total_bytes / 1e6:.0f} MB. {ran.report['error']}")


if __name__ == "__main__":
    main()
