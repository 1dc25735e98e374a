"""Starts scouts as rounds need them, keeps them for the next round, and ends them."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from shapefuzz.guided.rounds import Harvest, Mission, Order, RoundLost
from shapefuzz.runtime.worker import wire

_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
_LEAVING_SECONDS = 5


class _ScoutProcess:
    def __init__(self, mission: Mission) -> None:
        self._unsent = [mission]
        # All its temporary files go in here, so that none is left if it is killed.
        self._scratch = tempfile.TemporaryDirectory(prefix="shapefuzz-", ignore_cleanup_errors=True)
        self._log = Path(self._scratch.name, "scout.log")
        with self._log.open("wb") as log:
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "shapefuzz.guided.scout_main"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | _ENVIRONMENT | {"TMPDIR": self._scratch.name},
                start_new_session=True,
            )

    def run(self, order: Order) -> Harvest:
        assert self._popen.stdin and self._popen.stdout
        try:
            while self._unsent:
                wire.send(self._popen.stdin, self._unsent.pop())
            wire.send(self._popen.stdin, order)
            harvest: Harvest = wire.receive(self._popen.stdout)
        except (EOFError, OSError, ValueError):  # ValueError: the pool has closed the pipe
            raise RoundLost(self._last_words()) from None
        return harvest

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


class ScoutPool:
    """Several threads may run rounds at once, and each gets a scout of its own."""

    def __init__(self, mission: Mission) -> None:
        self._mission = mission
        self._lock = threading.Lock()
        self._all: set[_ScoutProcess] = set()
        self._idle: list[_ScoutProcess] = []
        self._closed = False

    def run(self, order: Order) -> Harvest:
        with self._lock:
            if self._closed:
                raise RoundLost("the run has ended")
            try:
                scout = self._idle.pop() if self._idle else _ScoutProcess(self._mission)
            except OSError as error:
                raise RoundLost(f"no process can be started: {error.strerror}") from None
            self._all.add(scout)
        try:
            harvest = scout.run(order)
        except RoundLost:
            scout.close()
            with self._lock:
                self._all.discard(scout)
            raise
        with self._lock:
            self._idle.append(scout)
        return harvest

    def close(self) -> None:
        with self._lock:
            self._closed = True
            scouts = list(self._all)
        for scout in scouts:
            scout.dismiss()
        for scout in scouts:
            scout.close()
