"""Who runs the rounds of a fuzz run."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from shapefuzz.guided.processes import FuzzProcesses
from shapefuzz.guided.rounds import FuzzJob, Round, RoundResult


class PoolLost(Exception):
    """No more rounds can be run there."""


class WorkerPool(Protocol):
    """Runs rounds for the coordinator, which then need not know whether they run here or on a cluster."""

    round_seconds: float

    def size(self) -> int:
        """How many rounds can run at once just now. Raises PoolLost."""

    def start(self, order: Round) -> Future[RoundResult]:
        """Start a round. The future raises RoundLost when there is no result."""

    def close(self) -> None: ...


class LocalPool:
    """A WorkerPool of processes on this machine."""

    # Between rounds a worker waits only for a pipe, so they can be short enough to keep the status live.
    round_seconds = 1.0

    def __init__(self, job: FuzzJob, workers: int) -> None:
        self._workers = workers
        self._processes = FuzzProcesses(job)
        self._threads = ThreadPoolExecutor(workers)

    def size(self) -> int:
        return self._workers

    def start(self, order: Round) -> Future[RoundResult]:
        return self._threads.submit(self._processes.run, order)

    def close(self) -> None:
        self._processes.close()
        self._threads.shutdown()
