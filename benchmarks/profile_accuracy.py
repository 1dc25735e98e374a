"""Holds the memory that `shapefuzz profile` reports against plain ONNX Runtime. It works only on Linux.

    python benchmarks/profile_accuracy.py MODEL [--callers N] [--predictions] [-- FLAG...]

It runs the min, opt and max shapes of the profile in a default session, with N threads calling it at once, and exits
with 1 if the memory at max is off by more than a tenth. With --predictions it also runs the sizes that the profile
only predicted. The flags go to `shapefuzz profile`, as in: minilm.onnx --callers 4 -- --dim batch_size=1..4
"""

import argparse
import json
import math
import multiprocessing
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import common  # noqa: F401 (it turns telemetry off)
from hypothesis_onnx.inputs.inference import infer_space
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.naming import normalise

MIB = 2**20
MOST_ERROR_AT_MAX = 0.1
RUNS_OF_EACH_CALLER = 3
# Predictions are checked from this size on, since the allocator's own steps swamp smaller ones.
LEAST_PREDICTED_BYTES = 20 * MIB
# They are checked up to so many times --memory.
MOST_OVER_LIMIT = 4


def own_status(field: str) -> int:
    kilobytes = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(kilobytes) * 1024


def peak_in_this_process(model: str, feed: dict[str, Any], callers: int) -> int:
    import onnxruntime

    def call() -> None:
        own_feed = {name: value.copy() for name, value in feed.items()}
        for _ in range(RUNS_OF_EACH_CALLER):
            session.run(None, own_feed)

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of loading
    loaded = own_status("VmRSS")
    with ThreadPoolExecutor(callers) as threads:
        for finished in [threads.submit(call) for _ in range(callers)]:
            finished.result()
    return own_status("VmHWM") - loaded


def plain_peak(profile: dict[str, Any], space: Space, sizes: dict[str, int]) -> int:
    """The peak memory above the loaded model, in a new process."""
    feed = space.feed(space.recipe(sizes))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(peak_in_this_process, (profile["model"], feed, profile["callers"]))


def make_profile(model: str, flags: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "profile.json")
        command = [sys.executable, "-m", "shapefuzz", "profile", model, *flags, "--report-json", str(report)]
        subprocess.run(command, check=True)
        return json.loads(report.read_text())["profile"]


def space_of(model: str) -> Space:
    proto = read_model(Path(model), light=True)
    normalise(proto, model)
    return infer_space(Graph(proto), Overrides(), model)


def check_corners(profile: dict[str, Any], space: Space) -> float:
    """Print a row for each distinct corner, and return the error at max."""
    plan = profile["serving"]
    errors = {}
    print("\n| shape | callers | profile, MiB | plain, MiB | error |\n|---|---|---|---|---|")
    for corner, sizes in plan["sizes"].items():
        if corner != "max" and sizes == plan["sizes"]["max"]:
            continue
        reported, real = plan["costs"][corner]["memory"], plain_peak(profile, space, sizes)
        errors[corner] = reported / real - 1
        shape = f"{corner} {list(sizes.values())}"
        print(f"| {shape} | {profile['callers']} | {reported / MIB:.1f} | {real / MIB:.1f} | {errors[corner]:+.1%} |")
    return errors["max"]


def check_predictions(profile: dict[str, Any], space: Space) -> None:
    limit = profile["memory_limit"]
    for label, dim in profile["dims"].items():
        for cost in dim["costs"]:
            if not cost["measured"] and LEAST_PREDICTED_BYTES < cost["memory"] < MOST_OVER_LIMIT * limit:
                real = plain_peak(profile, space, profile["at"] | {label: cost["size"]})
                error = cost["memory"] / real - 1
                print(f"{label} {cost['size']}: {real / MIB:.0f} MiB, and the prediction is off by {error:+.0%}")
        if dim["bound"] == "memory":
            sizes = {"the largest given": dim["largest"], "a quarter more": math.ceil(1.25 * dim["largest"])}
            for meaning, size in sizes.items():
                real = plain_peak(profile, space, profile["at"] | {label: size})
                print(f"{label} {size}, {meaning}: {real / limit:.0%} of the limit")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("flags", nargs="*", metavar="FLAG", help="passed on to shapefuzz profile")
    parser.add_argument("--callers", type=int, default=1)
    parser.add_argument("--predictions", action="store_true")
    options = parser.parse_intermixed_args()
    profile = make_profile(options.model, ["--callers", str(options.callers), *options.flags])
    space = space_of(options.model)
    error_at_max = check_corners(profile, space)
    if options.predictions:
        check_predictions(profile, space)
    return 0 if abs(error_at_max) <= MOST_ERROR_AT_MAX else 1


if __name__ == "__main__":
    sys.exit(main())
