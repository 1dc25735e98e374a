"""Runs the shapefuzz command: as a process, or inside the test's process where its start-up is not the point."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from hypothesis_onnx import InputError
from shapefuzz.cli.main import shapefuzz as cli

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
COMMAND = [sys.executable, "-m", "shapefuzz"]
# Tests must not act as if they ran under GitHub Actions just because CI does.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "FORCE_COLOR"))}
ENVIRONMENT["ORT_DISABLE_TELEMETRY"] = "1"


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


FEW = ("--max-cases", "40")


def command(*words, env=None):
    result = CliRunner().invoke(cli, list(map(str, words)), env=env, standalone_mode=False, catch_exceptions=False)
    return Ran(result.return_value, result.stdout, result.stderr, Path.cwd())


def refusal(*words):
    with pytest.raises(InputError) as raised:
        command(*words)
    return str(raised.value)
