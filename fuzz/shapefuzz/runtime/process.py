"""One worker process: start it, ask it something under a time and a memory limit, end it."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from shapefuzz.core.stopping import Interrupted
from shapefuzz.runtime.outcome import Status
from shapefuzz.runtime.worker import wire

_WATCH_SECONDS = 0.02
_LAST_WORDS = 2000
# Loads the worker package by its path, since the other environment has no shapefuzz.
_BOOTSTRAP = """
import importlib, importlib.util, os, sys
sys.path[:] = [entry for entry in sys.path if entry]
folder = sys.argv[1]
spec = importlib.util.spec_from_file_location("shapefuzz_worker", os.path.join(folder, "__init__.py"))
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("shapefuzz_worker.serve").main(*sys.argv[2:])
"""
_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # Kernels run one at a time, so that a CUDA error shows in the case and the node that caused it.
    "CUDA_LAUNCH_BLOCKING": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONFAULTHANDLER": "",
}
_WINDOWS_DEATHS = {0xC0000005: "an access violation", 0xC0000094: "a division by zero", 0xC0000409: "an abort"}


class WorkerGone(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status: Status = status
        self.message = message


class WorkerProcess:
    def __init__(self, python: str, runtime: str, stop: threading.Event) -> None:
        self._stop = stop
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        folder = str(Path(wire.__file__).parent)
        self._popen = subprocess.Popen(
            [python, "-c", _BOOTSTRAP, folder, runtime, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | _ENVIRONMENT,
            start_new_session=True,
        )
        self._process = psutil.Process(self._popen.pid)
        # The deadline and the memory ceiling of the request in flight.
        self._limits: tuple[float, float] | None = None
        self._killed_for: str | None = None
        self._ended = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def greeting(self, seconds: float) -> tuple[str, Any]:
        """What the worker says once it has imported its runtime."""
        said = self.ask(None, seconds, float("inf"))
        with contextlib.suppress(psutil.Error):
            # A launcher, such as a virtual environment's python.exe, runs the interpreter as its child.
            self._process = [self._process, *self._process.children(recursive=True)][-1]
        return said

    def ask(self, request: Any, seconds: float, most_memory: float) -> tuple[str, Any]:
        assert self._popen.stdin and self._popen.stdout
        self._limits = (time.monotonic() + seconds, most_memory)
        try:
            if request is not None:
                wire.send(self._popen.stdin, request)
            else:
                any(line.endswith(wire.START) for line in self._popen.stdout)
            reply: tuple[str, Any] = wire.receive(self._popen.stdout)
        except (EOFError, OSError):
            raise self._cause_of_death(seconds) from None
        finally:
            self._limits = None
        return reply

    @property
    def doomed(self) -> bool:
        """A limit was reached just as the reply arrived."""
        return self._killed_for is not None

    def memory(self) -> int:
        try:
            return int(self._process.memory_info().rss)
        except psutil.Error:
            return 0

    def _watch(self) -> None:
        while not self._ended.wait(_WATCH_SECONDS):
            if (limits := self._limits) is None:
                continue
            if self._stop.is_set():
                self._killed_for = "stop"
            elif time.monotonic() > limits[0]:
                self._killed_for = "time"
            elif self.memory() > limits[1]:
                self._killed_for = "memory"
            else:
                continue
            self._kill()
            return

    def _cause_of_death(self, seconds: float) -> Exception:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(5)
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LAST_WORDS))
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        self.close()
        status = self._popen.returncode
        if self._killed_for == "stop":
            return Interrupted()
        if self._killed_for == "time":
            return WorkerGone("hang", f"no result after {seconds:.3g} s")
        if self._killed_for == "memory":
            return WorkerGone("out_of_memory", "it went over the memory limit")
        if status == -9:
            return WorkerGone("out_of_memory", "the system killed the process, most likely for its memory")
        how = f"died of {_WINDOWS_DEATHS[status]}" if status in _WINDOWS_DEATHS else f"ended with status {status}"
        with contextlib.suppress(ValueError):
            how = f"died of {signal.Signals(-status).name}"
        return WorkerGone("crash", ": ".join([f"the process {how}", *map(str.strip, last_words)]))

    def _kill(self) -> None:
        with contextlib.suppress(OSError, psutil.Error):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._popen.pid, signal.SIGKILL)
        self._popen.kill()

    def close(self) -> None:
        self._ended.set()
        if self._popen.poll() is None:
            self._kill()
        self._popen.wait()
        for stream in (self._popen.stdin, self._popen.stdout, self._log):
            with contextlib.suppress(OSError):
                if stream:
                    stream.close()
