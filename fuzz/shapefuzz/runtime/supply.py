"""Has a runner's next worker ready, so that a crash does not cost an import of the runtime."""

import sys
import threading
from typing import Any

from hypothesis_onnx.errors import InputError
from shapefuzz.core.targets import Target
from shapefuzz.runtime.launching import ForkServer
from shapefuzz.runtime.process import WorkerProcess


class WorkerSupply:
    """Forks workers from a fork server where that is possible, and otherwise starts one ahead of its use.

    A fork is not possible outside Linux, on a device, whose driver does not survive one, or in another interpreter,
    which may stand behind a wrapper script.
    """

    def __init__(self, target: Target, options: dict[str, Any], stop: threading.Event) -> None:
        # The interpreter of the workers, if it is not our own.
        self.python = target.python
        self._target = target
        self._options = options
        self._stop = stop
        self._fork_server: ForkServer | None = None
        self._spare: WorkerProcess | None = None

    def prepare(self) -> None:
        """Begin to import the runtime for the next worker, without waiting for it."""
        if not self._can_fork() and self._spare is None:
            self._spare = self._new_worker()

    def take(self) -> WorkerProcess:
        """A worker that has been told to start its runtime. The reply to that is the caller's to fetch."""
        worker = self._spare or self._new_worker()
        self._spare = None
        return worker

    def close(self) -> None:
        if self._spare:
            self._spare.close()
        if self._fork_server:
            self._fork_server.release()
        self._spare = self._fork_server = None

    def _can_fork(self) -> bool:
        """Whether the next worker can be forked. Where forking is possible, this starts or joins the fork server."""
        is_possible = ForkServer.IS_POSSIBLE and not self.python and not self._target.is_accelerated
        if is_possible and self._fork_server is None:
            self._fork_server = ForkServer.hold(self._target.adapter)
        return self._fork_server is not None and self._fork_server.is_working

    def _new_worker(self) -> WorkerProcess:
        """Fork or start a worker, and tell it to start its runtime without waiting for the reply."""
        python = self.python or sys.executable
        fork_server = self._fork_server if self._can_fork() else None
        try:
            worker = WorkerProcess(python, self._target.adapter, self._stop, fork_server)
        except OSError as error:
            raise InputError(f"{python} cannot be started: {error.strerror}. Name a Python interpreter.") from None
        worker.tell(("start", self._options))
        return worker
