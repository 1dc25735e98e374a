"""Builds small models, and runs the real command on them."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.parser

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
COMMAND = [sys.executable, "-m", "shapefuzz"]
# Tests must not act as if they ran under GitHub Actions just because CI does.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "FORCE_COLOR"))}
ENVIRONMENT["ORT_DISABLE_TELEMETRY"] = "1"


def parse_text(text):
    """onnx 1.19 cannot parse a quoted dim name, so each gets a plain one while it is parsed."""
    names = {}

    def plain(shape):
        return re.sub(r'"([^"]*)"', lambda name: names.setdefault(name[1], f"quoted_{len(names)}"), shape[0])

    model = onnx.parser.parse_model(re.sub(r"(?<=\w)\[[^\]]*\]", plain, text))
    quoted = {plain: name for name, plain in names.items()}
    for value in (*model.graph.input, *model.graph.output):
        for dim in (dim for dim in value.type.tensor_type.shape.dim if dim.dim_param in quoted):
            dim.dim_param = quoted[dim.dim_param]
    return model


def parse(graph, opset=18):
    """A model from the text of its graph."""
    return parse_text(f'<ir_version: 9, opset_import: ["" : {opset}]>\n{graph}')


def save(path, model):
    """Write a model, or the text of a graph, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(model) if isinstance(model, str) else model, path)
    return path


@dataclass
class Ran:
    status: int
    out: str
    err: str
    folder: Path

    @property
    def report(self):
        """The first model of report.json."""
        return json.loads((self.folder / "report.json").read_text())["models"][0]


def shapefuzz(*words, cwd, env=None, timeout=300):
    done = subprocess.run(
        [*COMMAND, *map(str, words)],
        cwd=cwd,
        env=ENVIRONMENT | (env or {}),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
    )
    assert "Traceback" not in done.stderr and "a bug in shapefuzz" not in " ".join(done.stderr.split()), done.stderr
    return Ran(done.returncode, done.stdout, done.stderr, Path(cwd))


def run_script(case, *words):
    """A case's repro.py, as its reader would run it."""
    command = [sys.executable, "repro.py", *words]
    return subprocess.run(command, cwd=case, env=ENVIRONMENT, capture_output=True, text=True, timeout=120)
