"""A child process that answers requests over its pipes: how to talk to it, end it, and say how it ended.

Both kinds of child are built on this: the workers that run models, and the processes that fuzz.
"""

import contextlib
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import IO, Any

import psutil

from shapefuzz.runtime.launching import Handle
from shapefuzz.runtime.worker import wire

_EXIT_POLL_SECONDS = 0.0005
_PIPE_BYTES = 2**19
# How much of the end of its log is searched for the last line.
_LOG_TAIL_BYTES = 2000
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


def _widen(pipe: IO[bytes]) -> None:
    """Through a pipe of the usual 64 kB, an image passes in many pieces, and each has to wake the other process."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # the system limits how much all of a user's pipes may hold
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class ChildProcess:
    """The parent's end of a child's pipes. The child's errors go to a file, so that its last words can be reported."""

    def __init__(self, start: Callable[[IO[bytes]], Handle]) -> None:
        """`start` is given the file that must become the child's standard error."""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self._handle = start(self._log)
        assert self._handle.stdin and self._handle.stdout
        self._requests, self._replies = self._handle.stdin, self._handle.stdout
        _widen(self._requests)
        _widen(self._replies)
        self.process = psutil.Process(self._handle.pid)
        # The last line that it printed. It is known once the process is closed.
        self.last_words = ""
        self._has_greeted = False
        self._exit_status: int | None = None
        self._closing = threading.Lock()

    def send(self, request: Any) -> None:
        """Raises OSError if the process has died."""
        wire.send(self._requests, request)

    def receive(self) -> Any:
        """Wait for the next reply. Raises EOFError or OSError if the process has died."""
        if not self._has_greeted:
            wire.skip_greeting(self._replies)
            self._has_greeted = True
            self._on_greeting()
        return wire.receive(self._replies)

    def _on_greeting(self) -> None:
        """Called once, when the child's own code has begun to run."""

    def state(self) -> str:
        """One of psutil's statuses. A process that has ended counts as a zombie."""
        try:
            return str(self.process.status())
        except psutil.Error:
            return psutil.STATUS_ZOMBIE

    def ask_to_leave(self) -> None:
        """A child ends by itself when its requests do."""
        with contextlib.suppress(OSError):
            self._requests.close()

    def kill(self) -> None:
        """Kill it, and whatever else is in its process group."""
        with contextlib.suppress(OSError, psutil.Error):
            if sys.platform == "win32":
                self.process.kill()
                psutil.Process(self._handle.pid).kill()
            else:
                os.killpg(self._handle.pid, signal.SIGKILL)

    def end(self, grace_seconds: float) -> int:
        """Give it so long to end by itself, kill it, and return its exit status. Any thread may call this again."""
        with self._closing:
            if self._exit_status is None:
                deadline = time.monotonic() + grace_seconds
                while time.monotonic() < deadline and self.state() != psutil.STATUS_ZOMBIE:
                    time.sleep(_EXIT_POLL_SECONDS)
                self.kill()
                self._exit_status = self._handle.wait()
                self.last_words = self._last_line()
                for stream in (self._requests, self._replies, self._log):
                    with contextlib.suppress(OSError):
                        stream.close()
            return self._exit_status

    def _last_line(self) -> str:
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(0, size - _LOG_TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return lines[-1].strip() if lines else ""


def how_it_ended(status: int) -> str:
    """An exit status in words, to follow "the process"."""
    if death := _WINDOWS_DEATHS.get(status) or signal_name(status):
        return f"died of {death}"
    if status >= _FIRST_WINDOWS_ERROR:
        return f"ended with status 0x{status:X}"
    return f"ended with status {status}"


def signal_name(status: int) -> str | None:
    """The signal that an exit status stands for, if any."""
    return next((number.name for number in signal.Signals if number == -status), None)
