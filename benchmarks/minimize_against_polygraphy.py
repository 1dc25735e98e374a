"""`shapefuzz minimize` against `polygraphy debug reduce`, on MiniLM at length 513.

pip install polygraphy onnx-graphsurgeon
python benchmarks/minimize_against_polygraphy.py minilm.onnx
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from common import shapefuzz

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
SHAPE = (1, 513)
ROUNDS = 5


def polygraphy(model: Path, folder: Path) -> tuple[float, int, int]:
    shapes = [f"{name}:[{SHAPE[0]},{SHAPE[1]}]" for name in INPUTS]
    command = ["polygraphy", "debug", "reduce", str(model), "-o", "reduced.onnx", "--no-reduce-inputs"]
    command += ["--model-input-shapes", *shapes, "--check", "polygraphy", "run", "polygraphy_debug.onnx", "--onnxrt"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, check=True)
    seconds, reduced = time.perf_counter() - started, folder / "reduced.onnx"
    return seconds, sum(node.op_type != "Constant" for node in onnx.load(reduced).graph.node), reduced.stat().st_size


def ours(model: Path, folder: Path) -> tuple[float, int, int]:
    np.savez(folder / "input.npz", **{name: np.ones(SHAPE, np.int64) for name in INPUTS})
    measured = shapefuzz("minimize", model, "--input", folder / "input.npz")
    finding = measured.report["findings"][0]
    return measured.wall_seconds, finding["case_nodes"], finding["case_bytes"]


def main() -> None:
    model = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder:
        rounds = [{tool.__name__: tool(model, Path(folder)) for tool in (ours, polygraphy)} for _ in range(ROUNDS)]
    seconds = {name: statistics.median(measured[name][0] for measured in rounds) for name in rounds[0]}
    for name, (_, nodes, size) in rounds[0].items():
        print(f"{name}: {seconds[name]:.1f} s, {nodes} nodes, {size / 1000:,.0f} kB")
    print(f"ratio {seconds['polygraphy'] / seconds['ours']:.2f}")


if __name__ == "__main__":
    main()
