"""A short, seeded turn of fuzz_parsers.py."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.command_line import ENVIRONMENT

RUNS = 500


@pytest.mark.skipif(not find_spec("atheris"), reason="atheris has no wheel for this platform")
def test_no_input_breaks_a_parser(tmp_path):
    command = [sys.executable, Path(__file__).parent / "support" / "fuzz_parsers.py", "--runs", str(RUNS)]
    env = ENVIRONMENT | {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, errors="replace", timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    runs = [int(count) for count in re.findall(r"number_of_executed_units: (\d+)", done.stderr)]
    assert len(runs) == done.stdout.count(": ok") > 0
    assert min(runs) >= RUNS
