"""Watches processes, and starts a fuzz run that a test can signal."""

import contextlib
import json
import subprocess
import time

import psutil

from support.command_line import COMMAND, ENVIRONMENT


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
            if "shapefuzz.guided.worker_main" in child.cmdline() and child.parent() not in found:
                found.append(child)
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
