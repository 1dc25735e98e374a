"""Builds models from terse text, tests them in this process, and holds the models that several test files share."""

import ast
import dataclasses
import math
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness import ENVIRONMENT, parse_text, run_script, save
from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import run_model
from shapefuzz.core.results import ModelReport
from shapefuzz.core.settings import Settings

_LITERAL = re.compile(r"\$(\([^)]*\)|\[[^\]]*\]|[-+\w.]+)")


def build(text, opset=18, constant_nodes=False, floats=np.float32, **tensors):
    """A model from ONNX's text syntax, in which `$[1, -1]` and `$0.5` are constants and `$(8, 4)` is a random weight.

    With `constant_nodes`, constants are nodes and not initializers, as TorchScript writes them.
    """
    random = np.random.default_rng(0)
    constants = {}

    def name_of(match):
        value = ast.literal_eval(match[1])
        if isinstance(value, tuple):
            name = f"weight_{len(tensors)}"
            tensors[name] = (random.normal(size=value) / math.prod(value) ** 0.25).astype(floats)
        else:
            name, array = f"constant_{len(constants)}", np.array(value)
            constants[name] = array.astype({"f": floats, "i": np.int64, "b": bool}[array.dtype.kind])
        return name

    imports = f'"" : {opset}' + "".join(f', "{name}" : 1' for name in ("ai.onnx.ml", "local") if f"{name}." in text)
    model = parse_text(f"<ir_version: 9, opset_import: [{imports}]>\n{_LITERAL.sub(name_of, text)}")
    for name, array in constants.items():
        if constant_nodes:
            model.graph.node.insert(0, helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
        else:
            tensors[name] = array
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in tensors.items())
    return model


@dataclasses.dataclass
class Tried:
    path: Path
    report: ModelReport
    cases: dict[str, Path]

    @property
    def failure(self):
        assert len(self.report.failures) == 1, str(self)
        return self.report.failures[0]

    def warning(self, kind):
        """The one warning of a kind, leaving aside those that need an empty input."""
        found = [finding for finding in self.report.warnings if finding.kind == kind and not finding.empty_input]
        assert len(found) == 1, str(self)
        return found[0]

    def case(self, finding=None):
        return self.cases[(finding or self.failure).id]

    def reduced(self, finding=None):
        return onnx.load(self.case(finding) / "model.onnx")

    def assert_passed(self):
        assert self.report.status == "passed", str(self)
        assert self.report.passed > 0

    def assert_quiet(self):
        """Nearly every model has a warning about an empty input, so only those may stand."""
        self.assert_passed()
        assert all(finding.empty_input for finding in self.report.findings), str(self)

    def __str__(self):
        findings = [f"{finding.severity} {finding.id}: {finding.diagnosis}" for finding in self.report.findings]
        return "\n".join([f"{self.path} {self.report.status} {self.report.error or ''}", *findings])


def try_model(folder, model, search=smoke_search, listener=lambda event: None, stop=None, **settings):
    """Test a model, its text or its path. Unless a test says otherwise, a count ends the search and no clock does."""
    if not isinstance(model, Path):
        model = save(folder / "model.onnx", build(model) if isinstance(model, str) else model)
    usual = {"max_cases": 150, "reduce_time": 600, "timeout": 60, "crashes": folder / "crashes", "project": folder}
    report = run_model(model, Settings(**usual | settings), search, listener, stop or threading.Event())
    assert "a bug in shapefuzz" not in (report.error or ""), report.error
    return Tried(model, report, {finding.id: Path(finding.case).resolve() for finding in report.findings})


def try_by_default(folder, model):
    """As `shapefuzz run` does with no flags."""
    defaults = {name: getattr(Settings(), name) for name in ("max_cases", "reduce_time", "timeout")}
    return try_model(folder, model, **defaults)


def run_both_inputs(case, kind):
    """A case's repro.py must show the fault, and pass with the other input."""
    failing, passing = run_script(case), run_script(case, "passing")
    assert (failing.returncode, failing.stdout.partition("\n")[0]) == (1, f"REPRODUCED: {kind}"), failing
    assert (passing.returncode, passing.stdout) == (0, "passed\n"), passing


def read_feed(folder):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, folder.glob("input_*.pb"))}


def node_names(model):
    return [node.name for node in model.graph.node]


def skip_unless_it_kills_the_runtime(path, shape, dtype="float32"):
    """Native crashes come and go between releases, so plain ONNX Runtime is asked first."""
    feed = f"{{'x': numpy.zeros({shape}, {dtype!r})}}"
    code = f"import numpy, onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1]).run(None, {feed})"
    done = subprocess.run([sys.executable, "-c", code, path], env=ENVIRONMENT, cwd=path.parent, capture_output=True)
    if done.returncode in (0, 1):
        pytest.skip("this release of ONNX Runtime survives that input")


BAKED_BATCH = """
classifier (float[batch, 3, 8, 8] x) => (float[batch, 4] y) {
    [conv] features = Conv <pads = [1, 1, 1, 1]> (x, $(6, 3, 3, 3))
    [relu] active = Relu(features)
    [pool] pooled = GlobalAveragePool(active)
    [flatten] flat = Reshape(pooled, $[1, -1])
    [hidden] logits = Gemm(flat, $(6, 4), $(4,))
    [softmax] y = Softmax(logits)
}"""
DYNAMIC_BATCH = BAKED_BATCH.replace("$[1, -1]", "$[-1, 6]")

POSITION_TABLE = """
encoder (float[1, length, 8] x) => (float[1, length, 8] y) {
    [project] projected = MatMul(x, $(8, 8))
    [measure] shape = Shape(x)
    [pick] length = Gather(shape, $1)
    [count] positions = Range($0, length, $1)
    [lookup] embedded = Gather($(50, 8), positions)
    [add] summed = Add(projected, embedded)
    [squash] y = Tanh(summed)
}"""

# The step is length // 4, so a short input never moves the cursor.
ENDLESS_LOOP = """
chunker (float[length] x) => (float[length] y) {
    [squash] y0 = Tanh(x)
    size = Size(x)
    step = Div(size, $4)
    [chunks] end = Loop("", $True, $0) <body = body (int64 i, bool going, int64 at) => (bool more, int64 next) {
        next = Add(at, step)
        more = Less(next, size)
    }>
    count = Cast <to = 1> (end)
    y = Mul(y0, count)
}"""

# ONNX Runtime aborts on a batch of 0.
ABORTING_GRU = """
tagger (float[5, batch, 2] x) => (float[5, 1, batch, 3] y) {
    [project] projected = MatMul(x, $(2, 2))
    [squash] squashed = Tanh(projected)
    [gru] states = GRU <hidden_size = 3> (squashed, $(1, 9, 2), $(1, 9, 3))
    [relu] active = Relu(states)
    [negate] y = Neg(active)
}"""
