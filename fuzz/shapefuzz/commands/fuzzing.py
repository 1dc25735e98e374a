"""The long search of `shapefuzz fuzz`: the map that `run` makes too, then guided rounds until the budget is spent."""

import contextlib
import dataclasses
import math
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

from hypothesis_onnx.errors import InputError
from shapefuzz.commands.coordinator import Coordinator
from shapefuzz.commands.exploring import Exploration
from shapefuzz.commands.findings import FindingBook
from shapefuzz.commands.progress import ProgressReporter
from shapefuzz.commands.saved_cases import saved_recipes
from shapefuzz.core.budget import Budget
from shapefuzz.core.events import FuzzProgress
from shapefuzz.core.stopping import Interrupted
from shapefuzz.guided.case_memory import stated_bytes
from shapefuzz.guided.cluster import ClusterPool
from shapefuzz.guided.pool import LocalPool, PoolLost, WorkerPool
from shapefuzz.guided.rounds import FuzzJob, Round, RoundLost, RoundResult
from shapefuzz.reports.notes import cluster_lost
from shapefuzz.search import phases
from shapefuzz.search.searching import Search

# The map is the planned search that `run` makes too.
# It ends by itself on most models. On a slow one, the rounds take over the boundaries that it leaves.
_MAP_SHARE = 0.5
_LONGEST_MAP_SECONDS = 120
_SHORTEST_ROUND_SECONDS = 0.2
# How long past --time the last rounds are waited for. A slow case or a lost worker must not hold up the report.
_GRACE_SECONDS = 1
_MOST_LOSSES_IN_A_ROW = 5
_TICK_SECONDS = 0.2
# The rate of cases is taken over about this long.
_RATE_SECONDS = 10


@dataclass(frozen=True)
class FuzzSearch:
    """The search that `fuzz` runs on each model, with how it is spread over processes or machines.

    `engine` names the fuzzing engine. None takes atheris where that is installed, and else the built-in one.
    """

    # Workers for each model, and for all the models that are fuzzed at once.
    workers: int = 1
    all_workers: int = 1
    engine: str | None = None
    # A Dask client, which then runs the rounds.
    cluster: Any = None

    def __call__(self, search: Search, findings: FindingBook, progress: ProgressReporter) -> Exploration:
        """Run the planned search, and then guided rounds until the budget is spent or the user stops them."""
        settings, started = search.oracle.settings, search.log.started
        seconds, cases = settings.time or math.inf, settings.max_cases or math.inf
        whole = Budget(started + seconds, cases)
        for_the_map = Budget(started + min(seconds * _MAP_SHARE, _LONGEST_MAP_SECONDS), cases * _MAP_SHARE)
        saved, notes = saved_recipes(search.oracle)
        mapped = phases.map_model(search, saved, whole, for_the_map, progress.announce)
        rounds = _Rounds(search, findings, progress)
        rounds.settle()
        planned_cases, found_by_plan = search.log.cases, findings.faults
        with contextlib.suppress(Interrupted):
            self._run_rounds(search, rounds, notes)
        rounds.settle()
        coverage = rounds.coordinator.coverage()
        coverage["planned_cases"] = planned_cases
        coverage["found_by_fuzzing"] = [name for name in findings.faults if name not in found_by_plan]
        return Exploration(mapped.gap, (*notes, *rounds.coordinator.notes()), coverage)

    def _run_rounds(self, search: Search, rounds: "_Rounds", notes: list[str]) -> None:
        """Run the rounds on the cluster while there is one, and otherwise on this machine.

        Its loss goes into `notes`.
        """
        oracle, variant = search.oracle, search.oracle.variant
        job = FuzzJob(
            model=variant.working.path,
            settings=dataclasses.replace(oracle.settings, jobs=self.all_workers),
            proof=oracle.proof.light(),
            semantics=variant.semantics,
            bases=oracle.bases,
            engine=self.engine,
            stated_bytes=stated_bytes(oracle),
        )
        if self.cluster:
            try:
                rounds.run(ClusterPool(self.cluster, job, variant, oracle.checks.criteria.reference))
                return
            except PoolLost as lost:
                notes.append(cluster_lost(search.log.seconds, str(lost)))
        rounds.run(LocalPool(job, self.workers))


class _Count(NamedTuple):
    """How many cases had run at a time of time.monotonic()."""

    at: float
    cases: int


class _Rounds:
    """Keeps a pool busy. No round waits for another: each new order holds whatever has been merged by then."""

    def __init__(self, search: Search, findings: FindingBook, progress: ProgressReporter) -> None:
        self.coordinator = Coordinator(search)
        self._search, self._findings, self._progress = search, findings, progress
        self._settings = search.oracle.settings

    def settle(self) -> None:
        """Reduce and save what is new. That has its own time, which the search is not charged for."""
        self.coordinator.count_failing_branches()
        with self._search.log.paused():
            self._findings.settle(self._search)
        executor = self._search.oracle.variant.executor
        for runner in (executor.main, executor.side):  # they may now be idle for hours, each with the model in memory
            runner.close()
        self._search.background.close()

    def run(self, pool: WorkerPool) -> None:
        """Run rounds until the budget is spent. Raises Interrupted, or PoolLost."""
        self._pool = pool
        self._running: dict[Future[RoundResult], Round] = {}
        self._losses_in_a_row = 0
        self._counts = [_Count(time.monotonic(), self._search.log.cases)]
        stop = self._search.oracle.variant.runner.stop
        with contextlib.closing(self._pool):
            while not stop.is_set():
                self._give_orders()
                if self._is_over():
                    return
                self._show_progress()
                if not self._running:  # a cluster that has no worker just now
                    stop.wait(_TICK_SECONDS)
                for future in wait(self._running, _TICK_SECONDS, FIRST_COMPLETED).done:
                    self._collect(future)
        raise Interrupted

    @property
    def _seconds_left(self) -> float:
        return (self._settings.time or math.inf) - self._search.log.seconds

    @property
    def _cases_left(self) -> float:
        return (self._settings.max_cases or math.inf) - self._search.log.cases

    def _is_over(self) -> bool:
        """Whether the budget is spent. Rounds that still run are waited for, until a little past the time limit."""
        if self._running:
            return self._seconds_left < -_GRACE_SECONDS
        return self._seconds_left <= 0 or self._cases_left <= 0

    def _give_orders(self) -> None:
        """Start a round on each idle worker. They share evenly the cases that no running round has been given."""
        for idle_workers in range(self._pool.size() - len(self._running), 0, -1):
            most_cases = self._cases_left
            if math.isfinite(most_cases):
                already_ordered = sum(order.most_cases for order in self._running.values())
                most_cases = math.ceil((most_cases - already_ordered) / idle_workers)
            if most_cases <= 0 or self._seconds_left <= 0:
                return
            seconds = min(self._pool.round_seconds, max(self._seconds_left, _SHORTEST_ROUND_SECONDS))
            order = self.coordinator.order(seconds, most_cases)
            self._running[self._pool.start(order)] = order

    def _collect(self, future: Future[RoundResult]) -> None:
        """Merge a finished round and save its findings, or take back a lost one.

        Raises InputError after many losses.
        """
        order = self._running.pop(future)
        try:
            done = future.result()
        except RoundLost as lost:
            self.coordinator.take_back(order)
            self._losses_in_a_row += 1
            # One machine that goes down may take a round with it for each of its cores.
            if self._losses_in_a_row >= _MOST_LOSSES_IN_A_ROW + self._pool.size():
                raise InputError(
                    f"{self._progress.model}: the fuzzing processes fail again and again: {str(lost).rstrip('.')}. "
                    f"What was found so far is in {self._settings.crashes}; `shapefuzz run` does without them."
                ) from None
            return
        self._losses_in_a_row = 0
        self.coordinator.merge(done)
        for lead in done.leads:
            self.coordinator.confirm(lead)
        if done.leads:
            self.settle()

    def _note_rate(self, now: float, cases: int) -> float:
        """Record the count of cases if it has changed, and return the cases per second over the recent counts."""
        *earlier, newest = self._counts
        if cases != newest.cases:
            recent = [count for count in earlier if now - count.at < _RATE_SECONDS]
            self._counts = [*recent, newest, _Count(now, cases)]
        first, last = self._counts[0], self._counts[-1]
        seconds = last.at - first.at
        return (last.cases - first.cases) / seconds if seconds > 0 else 0

    def _show_progress(self) -> None:
        """Tell the listener how far the run has got, for the status line."""
        coordinator, now = self.coordinator, time.monotonic()
        cases, seconds = self._search.log.cases, self._search.log.seconds
        cases_per_second = self._note_rate(now, cases)
        doing = f"fuzzing with {coordinator.engine}" if coordinator.engine else "starting to fuzz"
        self._progress.emit(
            FuzzProgress(
                model=self._progress.model,
                activity=doing if self._pool.size() else "waiting for a worker",
                cases=cases,
                findings=self._progress.failures,
                seconds=seconds,
                cases_per_second=cases_per_second,
                features=len(coordinator.features),
                branches_reached=len(coordinator.reached),
                branches=len(coordinator.branches),
                seconds_since_new=seconds - coordinator.last_new_at,
            )
        )
