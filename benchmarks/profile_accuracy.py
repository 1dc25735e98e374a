"""Holds `shapefuzz profile` against plain ONNX Runtime, at sizes that the profile did not run. Linux only.

python benchmarks/profile_accuracy.py MODEL [FLAG...]    as in: minilm.onnx --dim sequence_length=512 --memory 500M
"""

import json
import math
import multiprocessing
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import common  # noqa: F401 (it turns telemetry off)
from hypothesis_onnx.inputs.inference import infer_space
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.naming import normalise

MIB = 2**20
# Below this, the allocator's own steps are larger than what is predicted.
LEAST_BYTES = 20 * MIB
MOST_OVER_LIMIT = 4


def peak(model: str, feed: dict[str, object]) -> int:
    import onnxruntime

    def status(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    Path("/proc/self/clear_refs").write_text("5")
    loaded = status("VmRSS")
    for _ in range(3):
        session.run(None, feed)
    return status("VmHWM") - loaded


def main(model: str, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "profile.json")
        command = [sys.executable, "-m", "shapefuzz", "profile", model, *flags, "--report-json", str(report)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        profile = json.loads(report.read_text())["profile"]
    normalise(proto := read_model(Path(model), light=True), model)
    space, limit = infer_space(Graph(proto), Overrides({}, {}, 0, ()), model), profile["memory_limit"]

    def measured(label: str, size: int) -> int:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(peak, (model, space.feed(space.recipe(profile["at"] | {label: size}))))

    errors = []
    for label, dim in profile["dims"].items():
        for cost in dim["costs"]:
            if not cost["measured"] and LEAST_BYTES < cost["memory"] < MOST_OVER_LIMIT * limit:
                real = measured(label, cost["size"])
                errors.append(cost["memory"] / real - 1)
                print(f"{label} {cost['size']}: {real / MIB:.0f} MiB, and the prediction is off by {errors[-1]:+.0%}")
        for size in (dim["largest"], math.ceil(1.25 * dim["largest"])) if dim["bound"] == "memory" else ():
            role = "the largest given" if size == dim["largest"] else "a quarter more"
            print(f"{label} {size}, {role}: {measured(label, size) / limit:.0%} of the limit")
    print(f"the worst of {len(errors)} predictions is off by {max(map(abs, errors), default=math.nan):.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
