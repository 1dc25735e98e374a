"""Reads a saved case, and runs its repro.py."""

import subprocess
import sys
from pathlib import Path

import onnx
import onnx.parser
from onnx import numpy_helper

from support.command_line import ENVIRONMENT


def run_script(case, *words):
    """A case's repro.py, as its reader would run it."""
    command = [sys.executable, "repro.py", *words]
    return subprocess.run(command, cwd=case, env=ENVIRONMENT, capture_output=True, text=True, timeout=120)


def run_both_inputs(case, kind):
    """A case's repro.py must show the fault, and pass with the other input."""
    failing, passing = run_script(case), run_script(case, "passing")
    assert (failing.returncode, failing.stdout.partition("\n")[0]) == (1, f"REPRODUCED: {kind}"), failing
    assert (passing.returncode, passing.stdout) == (0, "passed\n"), passing


def read_feed(folder):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, folder.glob("input_*.pb"))}


def node_names(model):
    return [node.name for node in model.graph.node]


def assert_reproduces(case, kind):
    script = run_script(case)
    assert script.returncode == 1, script
    assert f"REPRODUCED: {kind}" in script.stdout, script


def kept_nodes(case):
    return [node.name for node in onnx.load(Path(case, "model.onnx")).graph.node]
