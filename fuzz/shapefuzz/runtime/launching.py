"""Starts child processes: afresh, or by a fork of one that has imported the runtime already."""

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
# A fork server that takes longer to answer is given up.
_FORK_SERVER_SECONDS = 10
# The exit status of a worker whose fork server was killed, which takes it along.
_ORPHANED = -9

# A runtime, and the environment variables that its workers must have.
_ServerKey = tuple[str, frozenset[tuple[str, str]]]


class Handle(Protocol):
    """The part of Popen that a forked worker has too."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def wait(self) -> int: ...


def start_child(command: Sequence[str], log: IO[bytes], **variables: str) -> Handle:
    """Start a process that takes requests over pipes, with these further environment variables."""
    return _start(command, variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)


def start_worker(python: str, runtime: str, log: IO[bytes]) -> Handle:
    return start_child(_worker_command(python, "serve", runtime), log)


def _worker_command(python: str, module: str, runtime: str) -> list[str]:
    package = Path(forking.__file__).parent
    return [python, "-c", _BOOTSTRAP, str(package), module, runtime, str(os.getpid())]


def _start(command: Sequence[str], variables: dict[str, str], **streams: Any) -> "subprocess.Popen[bytes]":
    """Start a command in a process group of its own, with the runtimes' telemetry off and these further variables."""
    # A process group of its own keeps the terminal's Ctrl-C from it.
    group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    environment = os.environ | _ENVIRONMENT | variables
    return subprocess.Popen(command, env=environment, start_new_session=True, creationflags=group, **streams)


def active_interpreter() -> str | None:
    """The interpreter of the environment that the user has activated, or else the one on PATH. None if it is ours."""
    program = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
    candidates: list[str] = []
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if prefix := os.environ.get(variable):
            candidates += [os.path.join(prefix, program), os.path.join(prefix, "python.exe")]
    candidates += filter(None, [shutil.which("python"), shutil.which("python3")])
    python = next(filter(os.path.isfile, candidates), None)
    if python is None or Path(python).parent == Path(sys.executable).parent:
        return None
    return python


class ForkServer:
    """Forks workers in a few milliseconds, where an import takes a few hundred.

    All who need the same runtime share one, and it lives as long as any of them holds it.
    """

    # Elsewhere a fork is missing, or is not safe once the system's libraries are loaded.
    IS_POSSIBLE = sys.platform == "linux"
    _held: ClassVar[dict[_ServerKey, "ForkServer"]] = {}
    _holding = threading.Lock()

    @classmethod
    def hold(cls, runtime: str) -> "ForkServer":
        """The server of a runtime, started if there is none. The caller must `release` it."""
        key = (runtime, frozenset(os.environ.items()))
        with cls._holding:
            if key not in cls._held:
                cls._held[key] = cls(key)
            cls._held[key]._holders += 1
            return cls._held[key]

    @classmethod
    @contextlib.contextmanager
    def ready(cls, runtime: str) -> Iterator[None]:
        """Hold a server for a whole command, so that it imports the runtime early, and once for all models."""
        with contextlib.ExitStack() as stack:
            if cls.IS_POSSIBLE:
                stack.callback(cls.hold(runtime).release)
            yield

    def __init__(self, key: _ServerKey) -> None:
        self.is_working = True
        self._key = key
        self._holders = 0
        self._asking = threading.Lock()
        self._socket, their_socket = socket.socketpair()
        self._socket.settimeout(_FORK_SERVER_SECONDS)
        command = _worker_command(sys.executable, "forking", runtime=key[0])
        with their_socket:
            self._popen = _start(command, {}, stdin=their_socket, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def release(self) -> None:
        with self._holding:
            self._holders -= 1
            if self._holders:
                return
            del self._held[self._key]
        self._end()

    def fork(self, log: IO[bytes]) -> Handle | None:
        """A new worker, or None if the server does not work. A worker that is started afresh can then say why."""
        their_input, requests = os.pipe()
        replies, their_output = os.pipe()
        pid = self._ask(forking.FORK, [their_input, their_output, log.fileno()])
        os.close(their_input)
        os.close(their_output)
        if pid:
            return _ForkedHandle(self, pid, requests, replies)
        os.close(requests)
        os.close(replies)
        return None

    def wait_for(self, pid: int) -> int:
        """The exit status of one of its workers, which only their parent can learn."""
        status = self._ask(pid)
        return _ORPHANED if status is None else status

    def _ask(self, number: int, streams: Sequence[int] = ()) -> int | None:
        """Send the server FORK or a worker's id, and return the new worker's id or that worker's exit status.

        If the server does not answer, it is ended and None is returned.
        """
        with self._asking:
            with contextlib.suppress(OSError):
                socket.send_fds(self._socket, [forking.NUMBER.pack(number)], streams)
                if reply := self._socket.recv(forking.NUMBER.size):
                    return int(forking.NUMBER.unpack(reply)[0])
            self._end()
            return None

    def _end(self) -> None:
        self.is_working = False
        self._popen.kill()
        self._popen.wait()
        self._socket.close()


class _ForkedHandle:
    """Stands in for a Popen where `server` forked the worker. Only the server, as its parent, can wait for it.

    `requests` and `replies` are the file descriptors of our ends of the worker's pipes.
    """

    def __init__(self, server: ForkServer, pid: int, requests: int, replies: int) -> None:
        self.pid = pid
        self.stdin: IO[bytes] | None = os.fdopen(requests, "wb")
        self.stdout: IO[bytes] | None = os.fdopen(replies, "rb")
        self._server = server

    def wait(self) -> int:
        return self._server.wait_for(self.pid)
