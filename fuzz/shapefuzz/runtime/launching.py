"""How a worker process comes to be: started afresh, or forked from one that has imported the runtime already."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, ClassVar, Protocol

from shapefuzz.runtime.worker import forking

# Loads the worker package by its path, since the other environment has no shapefuzz.
_BOOTSTRAP = """
import importlib, importlib.util, os, sys
sys.path[:] = [entry for entry in sys.path if entry]
folder, module = sys.argv[1:3]
spec = importlib.util.spec_from_file_location("shapefuzz_worker", os.path.join(folder, "__init__.py"))
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("shapefuzz_worker." + module).main(*sys.argv[3:])
"""
_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # Kernels run one at a time, so that a CUDA error shows in the case and the node that caused it.
    "CUDA_LAUNCH_BLOCKING": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONFAULTHANDLER": "",
}
# A nursery that takes longer to answer is given up.
_NURSERY_SECONDS = 10
# The exit status of a worker whose nursery was killed, which takes it along.
_ORPHANED = -9


class Child(Protocol):
    """The part of Popen that a forked worker has too."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def wait(self) -> int: ...


def spawn(python: str, runtime: str, log: IO[bytes]) -> Child:
    return _start(python, "serve", runtime, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)


def _start(python: str, module: str, runtime: str, **streams: Any) -> "subprocess.Popen[bytes]":
    command = [python, "-c", _BOOTSTRAP, str(Path(forking.__file__).parent), module, runtime, str(os.getpid())]
    # A group of its own keeps the terminal's Ctrl-C from it.
    group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    return subprocess.Popen(
        command, env=os.environ | _ENVIRONMENT, start_new_session=True, creationflags=group, **streams
    )


def active_interpreter() -> str | None:
    """That of the environment which the user has activated, or else the one on PATH. None if it is our own."""
    program = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
    found = [
        os.path.join(prefix, name)
        for prefix in filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
        for name in (program, "python.exe")
    ]
    found += filter(None, map(shutil.which, ("python", "python3")))
    python = next(filter(os.path.isfile, found), None)
    return None if python is None or Path(python).parent == Path(sys.executable).parent else python


class Nursery:
    """Forks workers in a few milliseconds, where an import takes a few hundred. It lives as long as anyone holds it."""

    # Elsewhere a fork is missing, or is not safe once the system's libraries are loaded.
    IS_POSSIBLE = sys.platform == "linux"
    _held: ClassVar[dict[tuple[str, frozenset[tuple[str, str]]], "Nursery"]] = {}
    _holding = threading.Lock()

    @classmethod
    def hold(cls, runtime: str) -> "Nursery":
        key = (runtime, frozenset(os.environ.items()))
        with cls._holding:
            if key not in cls._held:
                cls._held[key] = cls(key)
            cls._held[key]._holders += 1
            return cls._held[key]

    @classmethod
    @contextlib.contextmanager
    def ready(cls, runtime: str) -> Iterator[None]:
        """It imports the runtime while we import ourselves, and then serves every model of a folder."""
        with contextlib.ExitStack() as stack:
            if cls.IS_POSSIBLE:
                stack.callback(cls.hold(runtime).release)
            yield

    def __init__(self, key: tuple[str, frozenset[tuple[str, str]]]) -> None:
        self.is_working = True
        self._key = key
        self._holders = 0
        self._asking = threading.Lock()
        self._line, theirs = socket.socketpair()
        self._line.settimeout(_NURSERY_SECONDS)
        with theirs:
            silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self._popen = _start(sys.executable, "forking", key[0], stdin=theirs, **silent)

    def release(self) -> None:
        with self._holding:
            self._holders -= 1
            if self._holders:
                return
            del self._held[self._key]
        self._end()

    def fork(self, log: IO[bytes]) -> Child | None:
        """None if the nursery does not work. A worker that is started afresh then says why."""
        (their_input, requests), (replies, their_output) = os.pipe(), os.pipe()
        pid = self.ask(forking.FORK, [their_input, their_output, log.fileno()])
        for unused in (their_input, their_output, *(() if pid else (requests, replies))):
            os.close(unused)
        return _Forked(self, pid, requests, replies) if pid else None

    def ask(self, number: int, streams: Sequence[int] = ()) -> int | None:
        with self._asking:
            with contextlib.suppress(OSError):
                socket.send_fds(self._line, [forking.NUMBER.pack(number)], streams)
                if reply := self._line.recv(forking.NUMBER.size):
                    return int(forking.NUMBER.unpack(reply)[0])
            self._end()
            return None

    def _end(self) -> None:
        self.is_working = False
        self._popen.kill()
        self._popen.wait()
        self._line.close()


class _Forked:
    def __init__(self, nursery: Nursery, pid: int, requests: int, replies: int) -> None:
        self.pid = pid
        self.stdin: IO[bytes] | None = os.fdopen(requests, "wb")
        self.stdout: IO[bytes] | None = os.fdopen(replies, "rb")
        self._nursery = nursery

    def wait(self) -> int:
        status = self._nursery.ask(self.pid)
        return _ORPHANED if status is None else status
