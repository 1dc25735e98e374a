"""Does jobs on a second core, in a thread that has workers of its own.

A light model's run is too short for the runtime's threads, and the main process waits for each. So one core would idle.
A job depends on no other, and its caller takes the results in its own order. One that runs short of memory is done
again by the caller. So the verdict does not depend on how many cores there are.
"""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any, Generic, TypeVar

from shapefuzz.model.executor import open_executor
from shapefuzz.runtime.program import HEAVY_BYTES
from shapefuzz.runtime.runner import GaveWay
from shapefuzz.search.oracle import Oracle

Value = TypeVar("Value")

_STOP_POLL_SECONDS = 0.02
# Under a lower --memory, what two more workers need for themselves would be a large part of it.
_LEAST_MEMORY = 512 * 2**20


class Job(Generic[Value]):
    """Work that is done once, by whichever thread comes to it first, with that thread's oracle."""

    def __init__(self, work: Callable[[Oracle], Value]) -> None:
        self.work = work
        self.future: Future[Value] = Future()
        # Whoever takes this first decides what becomes of the job.
        self._claim = threading.Lock()

    @property
    def is_claimed(self) -> bool:
        return self._claim.locked()

    def drop(self) -> None:
        """Cancel the job, unless it has begun."""
        if self._claim.acquire(blocking=False):
            self.future.cancel()

    def do(self, oracle: Oracle) -> None:
        """Do the work, unless it has begun or was dropped. An error is kept for whoever asks for the result."""
        if not self._claim.acquire(blocking=False):
            return
        try:
            self.future.set_result(self.work(oracle))
        except Exception as error:
            self.future.set_exception(error)


class Background:
    """The jobs of one search. Its thread and its workers start with the first job, and end with `close`."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._jobs: list[Job[Any]] = []
        self._thread: ThreadPoolExecutor | None = None
        self._own_oracle = oracle
        self._resources = contextlib.ExitStack()
        # It ends the job in hand: when the user asks to stop, or when nobody needs the result any more.
        self._stop = threading.Event()

    @cached_property
    def is_available(self) -> bool:
        """Whether a core is free, and a second copy of the model costs little.

        Heavy weights, or large constants that the runtime has computed, would be held twice. A device, and the worker
        of a reference, can do only one thing at a time.
        """
        oracle, settings = self._oracle, self._oracle.settings
        has_one_worker = settings.target.is_accelerated or oracle.checks.criteria.reference is not None
        is_heavy = oracle.variant.working.weight_bytes + oracle.variant.runner.taken_by_loading > HEAVY_BYTES
        has_room = settings.threads > 1 and settings.memory >= _LEAST_MEMORY
        return has_room and not has_one_worker and not is_heavy

    def submit(self, work: Callable[[Oracle], Value]) -> Job[Value]:
        """Return a job for this work, which the thread begins in its turn. Without a thread, `result` does it."""
        job = Job(work)
        self._jobs = [each for each in self._jobs if not each.is_claimed] + [job]
        # The thread hears of an interruption only later, so it gets no new work after one.
        if self.is_available and not self._oracle.variant.runner.stop.is_set():
            thread = self._thread or self._start()
            thread.submit(job.do, self._own_oracle)
        return job

    def load_model(self) -> None:
        """Have the thread load the model before it claims another job, so that nobody has to wait for that."""
        thread = self._thread or self._start()
        thread.submit(self._own_oracle.variant.load)
        thread.submit(lambda: self._own_oracle.checks.kinds)  # this loads what the checks need

    def result(self, job: Job[Value]) -> Value:
        """Return a job's result, or raise its error. Rather than wait, the caller does the jobs that have not begun."""
        for each in (job, *self._jobs):
            if not job.future.done():
                each.do(self._oracle)
        while not wait([job.future], _STOP_POLL_SECONDS).done:
            if self._oracle.variant.runner.stop.is_set():
                self._stop.set()
        try:
            return job.future.result()
        except GaveWay:
            return job.work(self._oracle)

    def close(self) -> None:
        """End the job in hand, the thread and its workers. The next job would start new ones."""
        if self._thread:
            self._stop.set()
            self._thread.shutdown(cancel_futures=True)
            self._thread = None
            self._oracle.variant.executor.accidents.extend(self._own_oracle.variant.executor.accidents)
        self._resources.close()

    def _start(self) -> ThreadPoolExecutor:
        """Start the thread, with an oracle and workers of its own that share the foreground's memory limit."""
        variant = self._oracle.variant
        self._stop = threading.Event()
        executor = self._resources.enter_context(open_executor(self._oracle.settings, self._stop))
        executor.share_memory(foreground=variant.executor)
        self._own_oracle = self._oracle.with_executor(executor)
        self._thread = ThreadPoolExecutor(1)
        return self._thread
