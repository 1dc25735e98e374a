"""One worker process: ask it something under a time and a memory limit, and end it."""

import contextlib
import math
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

import psutil

from shapefuzz.core.stopping import Interrupted
from shapefuzz.runtime import launching
from shapefuzz.runtime.outcome import Status
from shapefuzz.runtime.worker import wire

_WATCH_SECONDS = 0.02
# A profiler stops a process for a moment. After this long, nobody is going to let it go on.
_STOPPED_SECONDS = 1
# How long a worker gets to leave by itself.
_LEAVING_SECONDS = 2
_LAST_WORDS = 2000
# No fault in a model sends these.
_OUTSIDE_SIGNALS = ("SIGKILL", "SIGTERM", "SIGHUP")
_WINDOWS_DEATHS = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC0000095: "an integer overflow",
    0xC00000FD: "a stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "an abort",
}
_FIRST_WINDOWS_ERROR = 0x80000000


class WorkerGone(Exception):
    def __init__(self, status: Status, message: str, from_outside: bool = False) -> None:
        super().__init__(message)
        self.status: Status = status
        self.message = message
        self.from_outside = from_outside


class WorkerProcess:
    def __init__(self, python: str, runtime: str, stop: threading.Event, nursery: launching.Nursery | None) -> None:
        self._stop = stop
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        forked = nursery.fork(self._log) if nursery else None
        self._child = forked or launching.spawn(python, runtime, self._log)
        # A launcher, such as a virtual environment's python.exe, runs the interpreter as its child.
        self._may_be_launcher = forked is None
        self.process = psutil.Process(self._child.pid)
        self._has_spoken = False
        self._is_idle = False
        # The deadline and the memory ceiling of the request in flight.
        self._limits: tuple[float, float] | None = None
        self._killed_for: str | None = None
        self._exit_status: int | None = None
        self._ended = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def tell(self, request: Any) -> None:
        """Let it work on a small request, whose reply `ask(None, ...)` fetches later."""
        assert self._child.stdin
        with contextlib.suppress(OSError):  # its death shows in the reply
            wire.send(self._child.stdin, request)

    def ask(self, request: Any, seconds: float, most_memory: float = math.inf) -> tuple[str, Any]:
        self._limits, self._is_idle = (time.monotonic() + seconds, most_memory), False
        try:
            reply = _interruptibly(self._exchange, request)
        except (EOFError, OSError):
            raise self._cause_of_death(seconds) from None
        finally:
            self._limits = None
        self._is_idle = True
        return reply

    def _exchange(self, request: Any) -> tuple[str, Any]:
        assert self._child.stdin and self._child.stdout
        if request is not None:
            wire.send(self._child.stdin, request)
        if not self._has_spoken:
            self._has_spoken = any(line.endswith(wire.START) for line in self._child.stdout)
            if self._may_be_launcher:
                with contextlib.suppress(psutil.Error):
                    self.process = [self.process, *self.process.children(recursive=True)][-1]
        reply: tuple[str, Any] = wire.receive(self._child.stdout)
        return reply

    @property
    def doomed(self) -> bool:
        """A limit was reached just as the reply arrived."""
        return self._killed_for is not None

    def memory(self) -> int:
        """Its own bytes. Weights that are mapped from a file are left out, where the system tells them apart."""
        try:
            used = self.process.memory_info()
        except psutil.Error:
            return 0
        return int(getattr(used, "private", used.rss - getattr(used, "shared", 0)))

    def _state(self) -> str:
        try:
            return str(self.process.status())
        except psutil.Error:
            return psutil.STATUS_ZOMBIE

    def _watch(self) -> None:
        stopped_for = 0.0
        while not self._ended.wait(_WATCH_SECONDS):
            if (limits := self._limits) is None:
                continue
            stopped_for = stopped_for + _WATCH_SECONDS if self._state() == psutil.STATUS_STOPPED else 0
            is_late = time.monotonic() > limits[0]
            if self._stop.is_set():
                self._killed_for = "stop"
            elif stopped_for > _STOPPED_SECONDS or (stopped_for and is_late):
                self._killed_for = "stopped"
            elif is_late:
                self._killed_for = "time"
            elif self.memory() > limits[1]:
                self._killed_for = "memory"
            else:
                continue
            self._kill()
            return

    def _cause_of_death(self, seconds: float) -> Exception:
        killed_for, self._limits = self._killed_for, None
        deadline = time.monotonic() + _LEAVING_SECONDS
        while self._state() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.001)  # it closes its pipes before it has an exit status
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LAST_WORDS))
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        status = self.close()
        if killed_for == "stop":
            return Interrupted()
        if killed_for == "stopped":
            return WorkerGone("hang", "the process was stopped from outside", from_outside=True)
        if killed_for == "time":
            return WorkerGone("hang", f"no result after {seconds:.3g} s")
        if killed_for == "memory":
            return WorkerGone("out_of_memory", "it went over the memory limit")
        death = _signal_name(status)
        if death == "SIGKILL":
            return WorkerGone("out_of_memory", "the system killed the process, most likely for its memory", True)
        message = ": ".join([f"the process {how_it_ended(status)}", *map(str.strip, last_words)])
        return WorkerGone("crash", message, from_outside=death in _OUTSIDE_SIGNALS)

    def _kill(self) -> None:
        with contextlib.suppress(OSError, psutil.Error):
            if sys.platform == "win32":
                self.process.kill()
                psutil.Process(self._child.pid).kill()
            else:
                os.killpg(self._child.pid, signal.SIGKILL)

    def close(self) -> int:
        """End it, and return its exit status."""
        if self._exit_status is not None:
            return self._exit_status
        assert self._child.stdin and self._child.stdout
        if self._is_idle and not self.doomed:  # asking is as quick as killing, and lets a profiler save its data
            self._limits = (time.monotonic() + _LEAVING_SECONDS, math.inf)
            with contextlib.suppress(OSError):
                self._child.stdin.close()
                self._child.stdout.read()
        self._ended.set()
        self._kill()
        self._exit_status = self._child.wait()
        for stream in (self._child.stdin, self._child.stdout, self._log):
            with contextlib.suppress(OSError):
                stream.close()
        return self._exit_status


def how_it_ended(status: int) -> str:
    if death := _WINDOWS_DEATHS.get(status) or _signal_name(status):
        return f"died of {death}"
    return f"ended with status 0x{status:X}" if status >= _FIRST_WINDOWS_ERROR else f"ended with status {status}"


def _signal_name(status: int) -> str | None:
    return next((number.name for number in signal.Signals if number == -status), None)


def _interruptibly(exchange: Callable[[Any], tuple[str, Any]], request: Any) -> tuple[str, Any]:
    """On Windows no signal handler runs while the main thread waits for a pipe."""
    if sys.platform != "win32":
        return exchange(request)
    pool = futures.ThreadPoolExecutor(1)
    reply = pool.submit(exchange, request)
    pool.shutdown(wait=False)
    while not futures.wait([reply], _WATCH_SECONDS).done:
        pass
    return reply.result()
