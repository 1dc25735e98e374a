"""One worker process, with a watchdog that holds each request to a time limit and a memory limit."""

import contextlib
import enum
import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import IO, Any, NamedTuple

import psutil

from shapefuzz.core.stopping import Interrupted
from shapefuzz.runtime import launching, memory
from shapefuzz.runtime.child import ChildProcess, how_it_ended, signal_name
from shapefuzz.runtime.outcome import Status

# One of "ok", "error", "absent", "unavailable" and "spoiled", and what goes with it. See worker/serve.py.
Reply = tuple[str, Any]

_WATCH_SECONDS = 0.02
# Finding a worker's own children means listing all processes, so it is done seldom, and only in long requests.
_DESCENDANTS_SECONDS = 0.2
# A profiler stops a process for a moment. After this long, nobody is going to let it go on.
_STOPPED_SECONDS = 1
# How long a worker gets to leave by itself.
_LEAVING_SECONDS = 2
# No fault in a model sends these.
_OUTSIDE_SIGNALS = ("SIGTERM", "SIGHUP")


class WorkerGone(Exception):
    """The worker died, or was killed, before it replied."""

    def __init__(self, status: Status, message: str, from_outside: bool = False) -> None:
        super().__init__(message)
        self.status: Status = status
        self.message = message
        # Another process ended or stopped it, so the request may be innocent.
        self.from_outside = from_outside


class _Limits(NamedTuple):
    # By time.monotonic().
    started: float
    deadline: float
    most_memory: Callable[[], float]


class _Reason(enum.Enum):
    """Why the watchdog killed the worker."""

    INTERRUPTED = enum.auto()
    SUSPENDED = enum.auto()
    TIME = enum.auto()
    MEMORY = enum.auto()


class WorkerProcess(ChildProcess):
    """A worker for `runtime`, forked by `fork_server` if that works, and otherwise started with `python`.

    Setting `stop` interrupts the request in flight.
    """

    def __init__(
        self, python: str, runtime: str, stop: threading.Event, fork_server: launching.ForkServer | None
    ) -> None:
        self._is_forked = False

        def start(log: IO[bytes]) -> launching.Handle:
            forked = fork_server.fork(log) if fork_server else None
            self._is_forked = forked is not None
            return forked or launching.start_worker(python, runtime, log)

        super().__init__(start)
        self._stop = stop
        self._is_idle = False
        # Those of the request in flight.
        self._limits: _Limits | None = None
        self._killed_for: _Reason | None = None
        self._ended = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def tell(self, request: Any) -> None:
        """Send a small request without waiting. `ask(None, ...)` fetches its reply later."""
        with contextlib.suppress(OSError):  # its death shows in the reply
            self.send(request)

    def ask(self, request: Any, seconds: float, most_memory: Callable[[], float] = lambda: math.inf) -> Reply:
        """Send a request and wait for its reply. Raises WorkerGone, or Interrupted if the user asks to stop.

        The watchdog calls `most_memory` again and again, since the limit falls as other workers grow.
        """
        now = time.monotonic()
        self._limits = _Limits(now, now + seconds, most_memory)
        self._is_idle = False
        try:
            reply = _interruptibly(self._exchange, request)
        except (EOFError, OSError):
            raise self._cause_of_death(seconds) from None
        finally:
            self._limits = None
        self._is_idle = True
        return reply

    @property
    def was_killed(self) -> bool:
        """Whether the watchdog has killed it. That can happen just as a reply arrives, which then looks sound."""
        return self._killed_for is not None

    def memory(self) -> int:
        """The bytes that it holds, without those of its own children."""
        return memory.own_bytes(self.process)

    def close(self) -> None:
        """End the watchdog and the worker. One that is busy is killed at once."""
        self._ended.set()
        if self._is_idle and not self.was_killed:
            # Asking is as quick as killing, and lets a profiler save its data.
            self.ask_to_leave()
            self.end(_LEAVING_SECONDS)
        else:
            self.end(0)

    def _exchange(self, request: Any) -> Reply:
        if request is not None:
            self.send(request)
        reply: Reply = self.receive()
        return reply

    def _on_greeting(self) -> None:
        """Watch the real worker from now on, if the process that we started is only its launcher.

        A virtual environment's python.exe is such a launcher: it runs the worker as its child.
        """
        if not self._is_forked:
            with contextlib.suppress(psutil.Error):
                descendants = self.process.children(recursive=True)
                if descendants:
                    self.process = descendants[-1]

    def _watch(self) -> None:
        """Poll the worker, and kill it if a request is interrupted, is suspended, is late or takes too much memory.

        This is the watchdog's thread. It leaves its reason in `_killed_for`.
        """
        suspended_for = 0.0
        counted_at = 0.0
        while not self._ended.wait(_WATCH_SECONDS):
            limits = self._limits
            if limits is None:
                continue
            now = time.monotonic()
            suspended_for = suspended_for + _WATCH_SECONDS if self.state() == psutil.STATUS_STOPPED else 0
            is_late = now > limits.deadline
            held = self.memory()
            if now - max(counted_at, limits.started) > _DESCENDANTS_SECONDS:
                held += memory.descendants_bytes(self.process)
                counted_at = now
            if self._stop.is_set():
                reason = _Reason.INTERRUPTED
            elif suspended_for > _STOPPED_SECONDS or (suspended_for and is_late):
                reason = _Reason.SUSPENDED
            elif is_late:
                reason = _Reason.TIME
            elif held > limits.most_memory():
                reason = _Reason.MEMORY
            else:
                continue
            if self._limits is limits:  # otherwise that request was answered while we measured
                self._killed_for = reason
                self.kill()
                return

    def _cause_of_death(self, seconds: float) -> Exception:
        """Reap a worker that ended before it replied, and return the exception that says why."""
        killed_for = self._killed_for
        self._limits = None
        self._ended.set()
        status = self.end(_LEAVING_SECONDS)  # it closes its pipes before it has an exit status
        if killed_for is _Reason.INTERRUPTED:
            return Interrupted()
        if killed_for is _Reason.SUSPENDED:
            return WorkerGone("hang", "the process was stopped from outside", from_outside=True)
        if killed_for is _Reason.TIME:
            return WorkerGone("hang", f"no result after {seconds:.3g} s")
        if killed_for is _Reason.MEMORY:
            return WorkerGone("out_of_memory", "it went over the memory limit")
        if signal_name(status) == "SIGKILL":
            message = "the system killed the process, most likely for its memory"
            return WorkerGone("out_of_memory", message, from_outside=True)
        message = f"the process {how_it_ended(status)}"
        if self.last_words:
            message += f": {self.last_words}"
        return WorkerGone("crash", message, from_outside=signal_name(status) in _OUTSIDE_SIGNALS)


def _interruptibly(exchange: Callable[[Any], Reply], request: Any) -> Reply:
    """Wait for a reply in a way that Ctrl-C can reach. On Windows no handler runs while a pipe is being read."""
    if sys.platform != "win32":
        return exchange(request)
    pool = futures.ThreadPoolExecutor(1)
    reply = pool.submit(exchange, request)
    pool.shutdown(wait=False)
    while not futures.wait([reply], _WATCH_SECONDS).done:
        pass
    return reply.result()
