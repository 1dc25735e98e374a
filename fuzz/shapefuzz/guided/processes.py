"""Starts fuzzing processes as rounds need them, keeps them for the next round, and ends them."""

import contextlib
import sys
import threading

from shapefuzz.core.scratch import scratch_folder
from shapefuzz.guided.rounds import FuzzJob, Round, RoundLost, RoundResult
from shapefuzz.runtime.child import ChildProcess, how_it_ended
from shapefuzz.runtime.launching import start_child

_COMMAND = [sys.executable, "-P", "-m", "shapefuzz.guided.worker_main"]
# A fuzzing process has workers of its own, and gets this long to end them.
_LEAVING_SECONDS = 5


class _FuzzProcess(ChildProcess):
    """The parent's end of one process that fuzzes. `job` says what to fuzz, and is sent with the first round."""

    def __init__(self, job: FuzzJob) -> None:
        self._unsent_job: FuzzJob | None = job
        self._resources = contextlib.ExitStack()
        # All its temporary files go in here, so that none is left if it is killed.
        scratch = self._resources.enter_context(scratch_folder())
        super().__init__(lambda log: start_child(_COMMAND, log, TMPDIR=str(scratch)))

    def run(self, order: Round) -> RoundResult:
        """Send the process a round, after its job if it is new, and wait for the result.

        Raises RoundLost if the process dies, and it is closed then.
        """
        try:
            if self._unsent_job:
                self.send(self._unsent_job)
                self._unsent_job = None
            self.send(order)
            done: RoundResult = self.receive()
        except (EOFError, OSError, ValueError):  # ValueError: the pool has closed the pipe
            status = self.close()
            has_said_why = status > 0 and self.last_words
            raise RoundLost(self.last_words if has_said_why else f"its process {how_it_ended(status)}") from None
        return done

    def close(self) -> int:
        """End it, and return its exit status."""
        self.ask_to_leave()
        status = self.end(_LEAVING_SECONDS)
        with self._closing:
            self._resources.close()
        return status


class FuzzProcesses:
    """The fuzzing processes of one job. Several threads may run rounds at once, and each gets a process."""

    def __init__(self, job: FuzzJob) -> None:
        self._job = job
        self._lock = threading.Lock()
        self._all: set[_FuzzProcess] = set()
        self._idle: list[_FuzzProcess] = []
        self._closed = False

    def run(self, order: Round) -> RoundResult:
        """Run a round in an idle process, or in a new one, and wait for its result. Raises RoundLost."""
        with self._lock:
            if self._closed:
                raise RoundLost("the run has ended")
            try:
                process = self._idle.pop() if self._idle else _FuzzProcess(self._job)
            except OSError as error:
                raise RoundLost(f"no process can be started: {error.strerror}") from None
            self._all.add(process)
        try:
            done = process.run(order)
        except RoundLost:
            with self._lock:
                self._all.discard(process)
            raise
        with self._lock:
            self._idle.append(process)
        return done

    def close(self) -> None:
        """End all processes. All are asked to leave before any is waited for, so that they leave at the same time."""
        with self._lock:
            self._closed = True
            processes = list(self._all)
        for process in processes:
            process.ask_to_leave()
        for process in processes:
            process.close()
