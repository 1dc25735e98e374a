"""Models for the tests of targets, and a way to test one without paying for the command's start."""

import sys
import sysconfig
import threading
import venv
from pathlib import Path

import numpy
import onnx

from harness import run_script, save
from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import run_model
from shapefuzz.core.settings import Settings

OUR_PACKAGES = Path(numpy.__file__).parent.parent
AGREEING = """
g (float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] weights = {0.5, -0.2, 0.1, 0.3, 0.8, -0.6}> {
  [project] projected = MatMul (x, weights)
  [squash] y = Tanh (projected)
}"""
BAKED = """
g (float[batch, 4] x) => (float[2, 2] y) <int64[2] target = {2, 2}> {
  [before] positive = Abs (x)
  [fold] folded = Reshape (positive, target)
  [after] y = Neg (folded)
}"""
# OpenVINO computes int64 in 32 bits, so the product overflows there and nowhere else.
WIDE_INTEGERS = """
g (int64[length] x) => (int64[length] y) <int64 factor = {4294967296}> {
  [before] positive = Abs (x)
  [widen] wide = Mul (positive, factor)
  [after] y = Neg (wide)
}"""
# OpenVINO has no Det.
DETERMINANT = """
g (float[batch, 2, 2] x) => (float[batch] y) {
  [determinant] area = Det (x)
  [squash] y = Tanh (area)
}"""


def trial(folder, graph, **settings):
    """The report on a graph's text. A count ends the search, so that a loaded machine changes nothing."""
    usual = {"max_cases": 40, "reduce_time": 600, "timeout": 60, "crashes": folder / "crashes", "project": folder}
    path = save(folder / "model.onnx", graph)
    return run_model(path, Settings(**usual | settings), smoke_search, lambda event: None, threading.Event())


def assert_quiet(report):
    assert (report.status, report.findings) == ("passed", ()), report
    assert report.passed >= 10


def only_failure(report, kind):
    assert [finding.kind for finding in report.failures] == [kind], report
    assert report.status == "failed"
    return report.failures[0]


def assert_reproduces(case, kind):
    script = run_script(case)
    assert (script.returncode, f"REPRODUCED: {kind}" in script.stdout) == (1, True), script


def kept_nodes(case):
    return [node.name for node in onnx.load(Path(case, "model.onnx")).graph.node]


def bare_environment(folder, *lines):
    """The interpreter of a new environment. Each line goes into a .pth file: a folder to search, or an import."""
    venv.create(folder, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
    Path(paths["purelib"], "borrowed.pth").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(Path(paths["scripts"], "python"))


def only_packages(folder, *names):
    """A folder of links to these packages of the tests' own environment, with the libraries that they bundle."""
    folder.mkdir()
    for name in names:
        for package in OUR_PACKAGES.glob(f"{name}*"):
            (folder / package.name).symlink_to(package)
    return folder
