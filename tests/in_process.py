"""Runs a command inside the test's process, where the command's start-up is not the point."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from harness import Ran
from hypothesis_onnx import InputError
from shapefuzz.cli.main import shapefuzz

FEW = ("--max-cases", "40")


def command(*words, env=None):
    result = CliRunner().invoke(
        shapefuzz, list(map(str, words)), env=env, standalone_mode=False, catch_exceptions=False
    )
    return Ran(result.return_value, result.stdout, result.stderr, Path.cwd())


def refusal(*words):
    with pytest.raises(InputError) as raised:
        command(*words)
    return str(raised.value)
