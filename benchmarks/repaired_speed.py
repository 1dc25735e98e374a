"""How long `shapefuzz fix` takes to free a static model's batch, and how fast the result runs beside the original.

python benchmarks/repaired_speed.py MODEL...
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import common  # noqa: F401 (it turns telemetry off)

ROUNDS = 40


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(model: str) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    original = onnxruntime.InferenceSession(model, options)
    ports, random = original.get_inputs(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        fixed = Path(folder, "fixed.onnx")
        command = [sys.executable, "-m", "shapefuzz", "fix", model, "--relax", f"{ports[0].name}:0", "-o", str(fixed)]
        started, used = time.perf_counter(), children_seconds()
        status = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
        wall, cpu = time.perf_counter() - started, children_seconds() - used
        repaired = onnxruntime.InferenceSession(fixed, options)
    feed = {
        port.name: np.ones(port.shape, np.int64) if "int64" in port.type else random.random(port.shape, np.float32)
        for port in ports
    }

    def seconds(session: onnxruntime.InferenceSession) -> float:
        before = time.thread_time()
        session.run(None, feed)
        return time.thread_time() - before

    ratio = statistics.median(seconds(repaired) / seconds(original) for _ in range(ROUNDS))
    print(
        f"{Path(model).name}: exit {status} in {wall:.0f} s ({cpu:.0f} s of CPU); a run takes {ratio:.3f} times as long"
    )


if __name__ == "__main__":
    for path in sys.argv[1:]:
        main(path)
