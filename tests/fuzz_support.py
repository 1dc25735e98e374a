"""Models with a deep fault, and a fuzz run that a test can watch and signal."""

import contextlib
import json
import subprocess
import time

import psutil

from harness import COMMAND, ENVIRONMENT, parse
from hypothesis_onnx.inputs.inference import infer_space
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.naming import normalise

RAISES = "elements = Size(x)\n flat = Reshape(x, all)\n [fault] item = Gather(flat, elements)\n deep = Add(x, item)"
MIXES = "[fault] mean = ReduceMean(x, first)\n deep = Sub(x, mean)"
HEALTHY = "deep = Neg(x)"
# No boundary comes near it, and it stands nowhere in the graph.
DEEP_LENGTH = 391


def gated(inside=RAISES, wanted=(DEEP_LENGTH + 9) * 1600, length="length"):
    """Takes the branch `gate/then_branch` when (length + 9) * 1600 is as wanted. No proof sees that."""
    return f"""
    gated (float[batch, {length}] x) => (float[batch, {length}] y)
    <int64 one = {{1}}, int64 pad = {{9}}, int64 hop = {{1600}}, int64 wanted = {{{wanted}}},
     int64[1] all = {{-1}}, int64[1] first = {{0}}> {{
        missing = IsNaN(x)
        present = Not(missing)
        ones = Cast <to = 7> (present)
        counts = ReduceSum(ones, all)
        frames = ReduceMax <keepdims = 0> (counts)
        padded = Add(frames, pad)
        samples = Mul(padded, hop)
        [compare] hit = Equal(samples, wanted)
        [gate] y = If(hit) <
            then_branch = rare () => (deep) {{ {inside} }},
            else_branch = usual () => (plain) {{ plain = Relu(x) }}>
    }}"""


def space_of(graph, dims=None, values=None):
    normalise(model := parse(graph), "model")
    return infer_space(Graph(model), Overrides(dims or {}, values or {}, 0, ()), "model")


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def fuzz_workers_under(pid):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            # A child that has not yet started its own program shows its parent's command line.
            found += [child] * ("shapefuzz.guided.worker_main" in child.cmdline() and child.parent() not in found)
    return found


class Running:
    """`shapefuzz fuzz model.onnx`, until it is signalled."""

    def __init__(self, folder, *words):
        self.folder = folder
        self._log = folder / "output.txt"
        command = [*COMMAND, "fuzz", "model.onnx", "--min-dim", "1", "--report-json", "report.json", *map(str, words)]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._log.read_text()

    def wait_until(self, condition):
        def holds():
            assert self.process.poll() is None, self.output
            return condition()

        return wait_until(holds)

    def corpus(self):
        return list(self.folder.glob(".shapefuzz/corpus/model/*.json"))

    def end(self, signal):
        """The exit status, and the model's report."""
        self.process.send_signal(signal)
        status = self.process.wait(120)
        assert "Traceback" not in self.output, self.output
        return status, json.loads((self.folder / "report.json").read_text())["models"][0]
