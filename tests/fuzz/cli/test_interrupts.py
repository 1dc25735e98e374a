"""However `run` is ended, no worker outlives it, and what it could save is saved."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support.command_line import COMMAND, ENVIRONMENT, EXAMPLES
from support.saved_cases import run_script

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these need POSIX signals and terminals")
PATIENCE = 120


def read_until(terminal, pattern):
    """Without a match, until the terminal closes."""
    shown, deadline = b"", time.monotonic() + PATIENCE
    with contextlib.suppress(OSError):  # Linux ends a terminal with EIO
        while not (pattern and re.search(pattern, shown)):
            ready = select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0]
            assert ready, shown
            assert time.monotonic() < deadline, shown[-2000:]
            if not (chunk := os.read(terminal, 4096)):
                break
            shown += chunk
    return shown


def survivors(processes):
    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + PATIENCE
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(is_alive, processes))


@pytest.fixture
def searching(tmp_path):
    """An hour's run whose live status line shows a finding, with its terminal and its workers."""
    ours, theirs = os.openpty()
    (tmp_path / "tmp").mkdir()
    command = [*COMMAND, "run", EXAMPLES / "baked_batch.onnxtxt", "--time", "1h", "--report-json", "report.json"]
    env = ENVIRONMENT | {"TERM": "xterm", "COLUMNS": "400", "TMPDIR": str(tmp_path / "tmp")}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True, **streams) as process:
        try:
            os.close(theirs)
            read_until(ours, rb"random[^\n]* something has failed")
            workers = psutil.Process(process.pid).children(recursive=True)
            assert workers
            yield process, ours, workers
        finally:
            process.kill()
            os.close(ours)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interrupted_run_saves_its_findings(tmp_path, searching, name):
    process, terminal, workers = searching
    os.killpg(process.pid, getattr(signal, name))  # as a terminal or a CI runner does
    shown = read_until(terminal, None)
    assert process.wait(PATIENCE) == 130, shown
    assert b"Traceback" not in shown, shown
    assert b"FAILURE" in shown, shown
    (report,) = json.loads((tmp_path / "report.json").read_text())["models"]
    (finding,) = [finding for finding in report["findings"] if finding["severity"] == "failure"]
    assert report["interrupted"]
    assert finding["node"] == "classify"
    assert "REPRODUCED: error" in run_script(tmp_path / finding["case"]).stdout
    assert survivors(workers) == []
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_killed_run_leaves_no_worker(searching):
    process, _, workers = searching
    process.kill()
    assert survivors(workers) == []


# Sends the process a signal at the moment when it first imports a module.
SIGNAL_AT_IMPORT = """
import os, runpy, signal, sys
module, name = sys.argv[1:3]
del sys.argv[1:3]
def on_event(event, arguments):
    if event == "import" and arguments[0] == module:
        os.kill(os.getpid(), getattr(signal, name))
sys.addaudithook(on_event)
runpy.run_module("shapefuzz", run_name="__main__")
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("module", ["shapefuzz.core.results", "click", "numpy"])
def test_a_signal_while_it_starts_leaves_no_traceback_and_no_folder(tmp_path, module, name):
    (tmp_path / "tmp").mkdir()
    command = [sys.executable, "-c", SIGNAL_AT_IMPORT, module, name, "run", EXAMPLES / "healthy.onnxtxt"]
    environment = ENVIRONMENT | {"TMPDIR": str(tmp_path / "tmp")}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (130, "")
    assert list((tmp_path / "tmp").iterdir()) == []
