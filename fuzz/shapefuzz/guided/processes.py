"""Starts workers as rounds need them, keeps them for the next round, and ends them."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from shapefuzz.guided.rounds import FuzzJob, Round, RoundLost, RoundResult
from shapefuzz.runtime.worker import wire

_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
_LEAVING_SECONDS = 5


class _FuzzProcess:
    def __init__(self, job: FuzzJob) -> None:
        self._unsent = [job]
        # All its temporary files go in here, so that none is left if it is killed.
        self._scratch = tempfile.TemporaryDirectory(prefix="shapefuzz-", ignore_cleanup_errors=True)
        self._log = Path(self._scratch.name, "worker.log")
        with self._log.open("wb") as log:
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "shapefuzz.guided.worker_main"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | _ENVIRONMENT | {"TMPDIR": self._scratch.name},
                start_new_session=True,
            )

    def run(self, order: Round) -> RoundResult:
        assert self._popen.stdin and self._popen.stdout
        try:
            while self._unsent:
                wire.send(self._popen.stdin, self._unsent.pop())
            wire.send(self._popen.stdin, order)
            done: RoundResult = wire.receive(self._popen.stdout)
        except (EOFError, OSError, ValueError):  # ValueError: the pool has closed the pipe
            raise RoundLost(self._last_words()) from None
        return done

    def _last_words(self) -> str:
        self._reap()
        said = []
        if self._popen.returncode > 0:
            with contextlib.suppress(OSError):
                said = self._log.read_text(errors="replace").strip().splitlines()
        return said[-1] if said else f"its process ended with status {self._popen.returncode}"

    def dismiss(self) -> None:
        assert self._popen.stdin
        with contextlib.suppress(OSError):
            self._popen.stdin.close()

    def _reap(self) -> None:
        self.dismiss()
        try:
            self._popen.wait(_LEAVING_SECONDS)
        except subprocess.TimeoutExpired:
            self._popen.kill()
            self._popen.wait()

    def close(self) -> None:
        assert self._popen.stdout
        self._reap()
        self._popen.stdout.close()
        self._scratch.cleanup()


class FuzzProcesses:
    """Several threads may run rounds at once, and each gets a worker of its own."""

    def __init__(self, job: FuzzJob) -> None:
        self._job = job
        self._lock = threading.Lock()
        self._all: set[_FuzzProcess] = set()
        self._idle: list[_FuzzProcess] = []
        self._closed = False

    def run(self, order: Round) -> RoundResult:
        with self._lock:
            if self._closed:
                raise RoundLost("the run has ended")
            try:
                worker = self._idle.pop() if self._idle else _FuzzProcess(self._job)
            except OSError as error:
                raise RoundLost(f"no process can be started: {error.strerror}") from None
            self._all.add(worker)
        try:
            done = worker.run(order)
        except RoundLost:
            worker.close()
            with self._lock:
                self._all.discard(worker)
            raise
        with self._lock:
            self._idle.append(worker)
        return done

    def close(self) -> None:
        with self._lock:
            self._closed = True
            workers = list(self._all)
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.close()
