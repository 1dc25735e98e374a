"""How time and memory grow with ten times the nodes or the inputs, and the memory that large weights take.

python benchmarks/scaling.py [nodes] [inputs] [weights] [huge]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto, helper, numpy_helper

from common import Measured, shapefuzz

# Every run does the same work: a fixed number of cases, then one finding that is explained and reduced in full.
FLAGS = ("--max-cases", 30, "--dim", "batch=1..8", "--reduce-time", 600, "--timeout", 60)


def save(path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int) -> Path:
    """The layers, followed by a Reshape with the batch baked in."""
    target = numpy_helper.from_array(np.array([1, width]), "target")
    baked = helper.make_node("Reshape", [nodes[-1].output[0], "target"], ["y"], "baked")
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width]) for name in "xy"]
    graph = helper.make_graph([*nodes, baked], "chain", ports[:1], ports[1:], [*weights, target])
    path.write_bytes(
        helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()
    )
    return path


def deep_model(folder: Path, count: int) -> Path:
    names = ["x", *(f"t{index}" for index in range(count))]
    nodes = [
        helper.make_node(("Tanh", "Sin")[index % 2], [names[index]], [names[index + 1]], f"n{index}")
        for index in range(count)
    ]
    return save(folder / f"deep_{count}.onnx", nodes, [], 8)


def wide_model(folder: Path, count: int) -> Path:
    """A cache for each layer, whose dims have no names."""
    caches = ", ".join(f"float[?, ?, 4] past_{n}" for n in range(count))
    presents = ", ".join(f"float[?, ?, 4] present_{n}" for n in range(count))
    joins = " ".join(f"present_{n} = Concat <axis = 1> (past_{n}, x)" for n in range(count))
    text = f"""<ir_version: 9, opset_import: ["": 18]>
        wide (float[batch, 1, 4] x, {caches}) => (float[1, 4] y, {presents}) <int64[2] target = {{1, 4}}> {{
        {joins} [baked] y = Reshape(x, target) }}"""
    onnx.save(onnx.parser.parse_model(text), path := folder / f"wide_{count}.onnx")
    return path


def heavy_model(folder: Path, layers: int, width: int) -> Path:
    """Its weights are in a file beside it."""
    block = (np.random.default_rng(0).standard_normal((width, width), np.float32) / width**0.5).astype(np.float32)
    names, weights = ["x", *(f"t{index}" for index in range(layers))], []
    with (folder / f"heavy_{layers}_{width}.data").open("wb") as file:
        for index in range(layers):
            tensor = TensorProto(
                name=f"w{index}", data_type=TensorProto.FLOAT, dims=block.shape, data_location=TensorProto.EXTERNAL
            )
            for key, value in {"location": Path(file.name).name, "offset": file.tell(), "length": block.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.roll(block, index).tobytes())
            weights.append(tensor)
    nodes = [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]], f"n{i}") for i in range(layers)]
    return save(folder / f"heavy_{layers}_{width}.onnx", nodes, weights, width)


def measure(title: str, model: Path) -> Measured:
    measured = shapefuzz("run", model, *FLAGS, watch_memory=True)
    finding = measured.report["findings"][0]
    memory = f"main process {measured.main_bytes / 1e6:.0f} MB, with workers {measured.total_bytes / 1e6:.0f} MB"
    print(f"{title}: {measured.wall_seconds:.1f} s, {memory}, reduced to {finding['case_nodes']}", flush=True)
    return measured


def growth(small: Measured, large: Measured) -> None:
    print(f"  time x{large.wall_seconds / small.wall_seconds:.1f}, memory x{large.total_bytes / small.total_bytes:.1f}")


def main() -> None:
    wanted = sys.argv[1:] or ["nodes", "inputs", "weights", "huge"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "nodes" in wanted:
            growth(*(measure(f"{count:,} nodes", deep_model(folder, count)) for count in (6_000, 60_000)))
        if "inputs" in wanted:
            growth(*(measure(f"{count} inputs", wide_model(folder, count)) for count in (10, 100)))
        if "weights" in wanted:
            external = heavy_model(folder, 60, 2048)
            onnx.save(onnx.load(external), embedded := folder / "embedded.onnx")
            for title, model in {"external": external, "embedded": embedded}.items():
                share = measure(f"1 GB, {title}", model).total_bytes / embedded.stat().st_size
                print(f"  {share:.2f} times the weights")
        if "huge" in wanted:
            measure("2.4 GB", heavy_model(folder, 36, 4096))


if __name__ == "__main__":
    main()
