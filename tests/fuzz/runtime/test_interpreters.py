"""--python: the worker in another environment."""

import shlex
import sys

import pytest

from shapefuzz.core.targets import Target
from support.environments import bare_environment, only_packages
from support.target_models import AGREEING
from support.trying import try_model

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these need links and a POSIX shell")


def script(path, *lines):
    path.write_text("\n".join(["#!/bin/sh", *lines, ""]))
    path.chmod(0o755)
    return str(path)


def error_with(folder, **settings):
    report = try_model(folder, AGREEING, max_cases=40, **settings).report
    assert (report.status, report.findings) == ("untested", ())
    return report.error


def test_the_worker_needs_only_numpy_and_its_runtime(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = bare_environment(tmp_path / "env", only_packages(tmp_path / "packages", "numpy", "onnxruntime"))
    try_model(tmp_path, AGREEING, target=Target(python=python), max_cases=40).assert_quiet(strictly=True)


def test_a_wrapper_that_prints_a_banner_still_works(tmp_path):
    python = script(
        tmp_path / "python", "echo 'Activating the environment'", f'exec {shlex.quote(sys.executable)} "$@"'
    )
    try_model(tmp_path, AGREEING, target=Target(python=python), max_cases=40).assert_quiet(strictly=True)


def test_an_environment_without_the_runtime_says_what_to_install(tmp_path):
    python = bare_environment(tmp_path / "env")
    error = error_with(tmp_path, target=Target(python=python))
    assert python in error
    assert "Install numpy and onnxruntime" in error


@pytest.mark.parametrize("lines", [None, ["exit 0"], ['echo "unknown option"', "exit 64"]])
def test_what_is_no_interpreter_is_named(tmp_path, lines):
    python = script(tmp_path / "python", *lines) if lines else str(tmp_path / "python")
    assert f"{python} cannot" in error_with(tmp_path, target=Target(python=python))


def test_a_target_is_not_compared_with_itself(tmp_path):
    assert "--compare-python" in error_with(tmp_path, compare=Target())
