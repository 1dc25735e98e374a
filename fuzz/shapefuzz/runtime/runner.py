"""The supervisor: keeps a worker alive, loads models into it as they are needed, and runs them."""

import dataclasses
import math
import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from hypothesis_onnx.errors import InputError
from shapefuzz.core.quantities import format_bytes
from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.targets import Target
from shapefuzz.runtime import memory, messages, peaks
from shapefuzz.runtime.launching import active_interpreter
from shapefuzz.runtime.outcome import Outcome, Status, Value
from shapefuzz.runtime.process import Reply, WorkerGone, WorkerProcess
from shapefuzz.runtime.program import HEAVY_BYTES, Program
from shapefuzz.runtime.supply import WorkerSupply
from shapefuzz.runtime.worker import wire
from shapefuzz.runtime.worker.thinning import Thinning

# The most output data that one run sends back, which keeps the main process small.
MOST_DATA_BYTES = 48 * 2**20
# A check holds the outputs of several runs, and compares them in float64. That takes about this many times the size of
# one run's outputs, so under a low --memory less data comes back.
_COPIES_OF_OUTPUTS = 20
# What a thinning leaves whole is a cache, which is only passed on from call to call, and not compared.
_COPIES_OF_CARRIED = 8
_START_SECONDS = 120
# Loading is slower than running, and grows with the weights.
_LOAD_TIMEOUTS = 6
_LEAST_LOAD_TIMEOUT = 5
_LOAD_BYTES_PER_SECOND = 10 * 2**20
# While it loads a model, a runtime may hold its weights as they were read, as the optimiser has rewritten them and
# as a kernel has repacked them. Those copies, and a session's fixed needs, are not charged to --memory.
_COPIES_OF_WEIGHTS = 3
_SESSION_BYTES = 64 * 2**20
# A load that takes nearly all free memory is ended before the system starts to kill processes.
_MOST_OF_FREE_MEMORY = 0.9
# A worker keeps so many sessions, or more while all of them together take less than a session's fixed needs.
_MOST_SESSIONS, _MOST_LIGHT_SESSIONS = 3, 8
# A GPU, and the optimiser, may still copy weights for each session. Beyond these sizes, a worker keeps only two
# sessions: the one with optimisation and the one without.
_COSTLY_DEVICE_BYTES = HEAVY_BYTES
_COSTLY_HOST_BYTES = 600 * 2**20
_MOST_COSTLY_SESSIONS = 2
# A run that is cut short has built only the shaders of the nodes that it reached.
_BUILD_ROUNDS = 3


class GaveWay(Exception):
    """A worker of the background went over --memory. The foreground may have taken it, so that says nothing."""


class _Loaded(NamedTuple):
    """A program that the worker has a session for."""

    description: Mapping[str, Any]
    stored_bytes: int


class _Case(NamedTuple):
    """One feed for one program, as it is sent to the worker."""

    program: Program
    packed_feed: Any
    feed_bytes: int
    most_data_bytes: int
    filler: int
    # A Thinning as a plain tuple, since the worker may be another interpreter.
    thinning: tuple[Any, ...] | None


class Runner:
    """Runs programs on one target. A worker that crashes, hangs or grows too large is replaced."""

    def __init__(self, target: Target, settings: Settings, stop: threading.Event) -> None:
        self.target = target
        self.stop = stop
        # The bytes that one case may take. A caller may lower it.
        self.case_memory = settings.memory
        self._settings = settings
        self._options = _runtime_options(target, settings)
        self._supply = WorkerSupply(target, self._options, stop)
        self._version = ""
        self._worker: WorkerProcess | None = None
        self._has_lost_a_worker = False
        self._runs_in_worker = 0
        # By key, the least recently used first.
        self._loaded: dict[int, _Loaded] = {}
        # What the worker held before it loaded anything, and after it last loaded something.
        self._empty_memory = 0
        self._idle_memory = 0
        # Of the idle memory, so much is for the runtime and the weights, and is not charged to --memory.
        self._uncharged = 0.0
        # The rest of it is charged, as for folded constants. A case may take what that leaves of --memory.
        self.taken_by_loading = 0.0
        # Other runners of the same job, whose memory counts against this one's limit. See `share_memory`.
        self._neighbours: list[Runner] = []
        self._foreground: list[Runner] = []

    def share_memory(self, neighbours: Iterable["Runner"], foreground: Iterable["Runner"] = ()) -> None:
        """Hold this runner and these others to one --memory together.

        `neighbours` belong to the same thread, so they are idle during a run. They are ended if it needs their room.
        The `foreground` belongs to another thread, and goes first: this runner then raises GaveWay.
        """
        self._neighbours = [runner for runner in neighbours if runner is not self]
        self._foreground = list(foreground)

    def charged_bytes(self) -> float:
        """How much of --memory its worker is using now. Any thread may ask."""
        worker = self._worker
        return max(0.0, worker.memory() - self._uncharged) if worker else 0.0

    def _charged_to_others(self) -> float:
        return sum(runner.charged_bytes() for runner in (*self._neighbours, *self._foreground))

    def _end_costly_neighbours(self) -> bool:
        """End the idle workers that use a part of --memory, and return whether there were any.

        This is done after running out of memory. If any were ended, the request may fit on a second try.
        """
        costly = [runner for runner in self._neighbours if runner.charged_bytes()]
        for runner in costly:
            runner.restart()
        return bool(costly)

    @property
    def python(self) -> str | None:
        """The interpreter that runs the target, if it is not our own: the one that was named, or one that was found."""
        return self._supply.python

    @property
    def version(self) -> str:
        if not self._version:
            self._live_worker()
        return self._version

    @property
    def timeout(self) -> float:
        """The seconds that one run may take, unless its caller gives it others."""
        return self._settings.timeout

    @property
    def data_room(self) -> int:
        """How many bytes of outputs come back whole."""
        return min(MOST_DATA_BYTES, self.case_memory // _COPIES_OF_OUTPUTS)

    def start(self) -> None:
        """Let the runtime be imported while the caller does something else."""
        if self._worker is None:
            self._supply.prepare()

    def restart(self) -> None:
        """End the worker, so that the next run gets a fresh one."""
        if self._worker:
            self._worker.close()
        self._worker = None
        self._runs_in_worker = 0
        self._loaded.clear()

    def close(self) -> None:
        """End all its processes. It starts new ones if it is used again."""
        self.restart()
        self._supply.close()

    def load(self, program: Program) -> Outcome:
        """Make sure that the worker has a session for this program."""
        if program.key in self._loaded and self._worker and not self._worker.was_killed:
            self._loaded[program.key] = self._loaded.pop(program.key)  # it is now the most recently used
            return Outcome("ok")
        had_others = bool(self._loaded)
        outcome = self._load(program)
        if outcome.status == "out_of_memory" and (self._end_costly_neighbours() or had_others):
            self.restart()
            outcome = self._load(program)
        return outcome

    def describe(self, program: Program) -> Mapping[str, Any]:
        """What the runtime says of a program, such as its inputs. It is empty if the program does not load."""
        return self._loaded[program.key].description if self.load(program).ok else {}

    def end_timings(self, program: Program) -> Path | None:
        """Make a served program that times its nodes write them down. Returns the file, if it could."""
        try:
            answer, said = self._live_worker().ask(("end_timings", program.key), self._settings.timeout)
        except WorkerGone as gone:
            self._death(gone, seconds=0)
            return None
        return Path(said) if answer == "ok" and said else None

    def watching_memory(self) -> AbstractContextManager[peaks.Watch]:
        return peaks.watching(self._live_worker().process)

    def run(
        self,
        program: Program,
        feed: Mapping[str, Any],
        data: bool = False,
        timeout: float = 0,
        soft_timeout: float = 0,
        filler: int = 0,
        thinning: Thinning | None = None,
    ) -> Outcome:
        """Run one feed. With `data`, outputs come back whole, unless together they are too large to compare.

        After `timeout` the worker is killed. After `soft_timeout` the run is only abandoned, which keeps the model
        loaded. A `filler` is the byte that new memory holds during the run. With a `thinning`, only a part of each
        large output comes back.
        """
        feed_bytes = sum(getattr(value, "nbytes", 0) for value in feed.values())
        packed = wire.pack(dict(feed), without_copy=True)
        room = self.case_memory // _COPIES_OF_CARRIED if thinning else self.data_room
        case = _Case(
            program,
            packed,
            feed_bytes,
            most_data_bytes=room if data else 0,
            filler=filler,
            thinning=tuple(thinning) if thinning else None,
        )
        seconds = timeout or self.timeout
        build_seconds = self.target.backend.build_seconds
        if build_seconds:
            # A device builds shaders inside the first run of a shape, and that is no hang. So a slow run gets time
            # for building, and is then repeated under the real timeout.
            for _ in range(_BUILD_ROUNDS):
                outcome = self._run(case, seconds + build_seconds, soft_timeout or seconds)
                was_slow = outcome.status in ("ok", "abandoned") and outcome.seconds >= seconds
                if soft_timeout or not was_slow:
                    return outcome
                if outcome.ok:
                    break
        return self._run(case, seconds, soft_timeout)

    def _live_worker(self) -> WorkerProcess:
        """Return the worker, after starting one if there is none or the last was killed. Raises Interrupted."""
        if self.stop.is_set():
            raise Interrupted
        if self._worker and self._worker.was_killed:
            self.restart()
        if self._worker is None:
            self._version = self._start_runtime()
            assert self._worker
            self._empty_memory = self._worker.memory()
            self._uncharged = self._uncharged_memory()
        return self._worker

    def _start_runtime(self) -> str:
        """Start a worker, and return the version of its runtime.

        If our own environment lacks the provider, the user's active one is tried. A GPU's wheel is usually there,
        since installing shapefuzz beside it would overwrite it.
        """
        answer, said = self._new_worker()
        if answer == "absent" and not self.python and (active := active_interpreter()):
            self.close()
            self._supply.python = active
            their_answer, they_said = self._new_worker()
            if their_answer == "error":  # it has no runtime at all
                self._supply.python = None
            else:
                answer, said = their_answer, they_said
        if answer == "ok":
            return str(said)
        self.close()
        if answer == "error":
            raise InputError(dataclasses.replace(self.target, python=self.python).how_to_install(said))
        raise _unavailable(*said)

    def _new_worker(self, is_retry: bool = False) -> Reply:
        """Take the next worker, and return its reply to the request to start."""
        self._worker = self._supply.take()
        if self._has_lost_a_worker:  # where one died, more will
            self._supply.prepare()
        try:
            return self._worker.ask(None, _START_SECONDS + self.target.backend.build_seconds)
        except WorkerGone as gone:
            self.restart()
            if gone.from_outside and not is_retry:
                return self._new_worker(is_retry=True)
            return "error", gone.message

    def _load(self, program: Program, is_retry: bool = False) -> Outcome:
        """Have the worker load a program within limits on time and memory, and return how that went.

        Both limits grow with the weights. If another process ends the worker, the load is tried once more.
        """
        worker = self._live_worker()
        self._make_room_for(program)
        options = self._options | {
            "optimise": program.optimise,
            "share_weights": program.shares_weights,
            "inputs": program.inputs,
            "outputs": program.outputs,
            "traces": program.traces,
            "served": program.served._asdict() if program.served else None,
        }
        request = ("load", program.key, program.model, str(program.folder), options, list(self._loaded))
        seconds = _LOAD_TIMEOUTS * max(self._settings.timeout, _LEAST_LOAD_TIMEOUT)
        seconds += program.weight_bytes / _LOAD_BYTES_PER_SECOND + self.target.backend.build_seconds
        stored_bytes = program.stored_bytes
        allowed = self._uncharged_memory() + _COPIES_OF_WEIGHTS * stored_bytes + self._settings.memory
        possible = worker.memory() + _MOST_OF_FREE_MEMORY * memory.free_bytes()
        try:
            answer, said = worker.ask(request, seconds, lambda: min(allowed - self._charged_to_others(), possible))
        except WorkerGone as gone:
            death = self._death(gone, 0 if gone.from_outside else seconds, at_load=True)
            if gone.from_outside:
                return death if is_retry else self._load(program, is_retry=True)
            if death.status == "out_of_memory" and allowed < possible:
                message = messages.TOO_LARGE_TO_LOAD.format(format_bytes(self._settings.memory))
                return dataclasses.replace(death, message=message)
            return death
        if answer != "ok":
            return failure(answer, said, "load_error", at_load=True)
        self._loaded[program.key] = _Loaded(said, stored_bytes)
        self._idle_memory = worker.memory()
        if self.target.runtime == "python":  # the user's code may have started processes as it was imported
            self._idle_memory += memory.descendants_bytes(worker.process)
        if sys.platform == "darwin":  # macOS counts mapped weights as the worker's own, once a run has read them
            self._idle_memory += program.weight_bytes
        self._uncharged = self._uncharged_memory()
        self.taken_by_loading = max(0.0, self._idle_memory - self._uncharged)
        if self._idle_memory > allowed - self._charged_to_others():  # the load ended between two looks of the watchdog
            self._end_costly_neighbours()
            if self._foreground and self._idle_memory > allowed - self._charged_to_others():
                self.restart()
                raise GaveWay
        return Outcome("ok")

    def _make_room_for(self, program: Program) -> None:
        """Forget the least recently used sessions. The next request to load tells the worker which to keep."""
        costly_bytes = _COSTLY_DEVICE_BYTES if self.target.is_accelerated else _COSTLY_HOST_BYTES
        is_light = self._idle_memory - self._empty_memory + program.stored_bytes < _SESSION_BYTES
        if program.weight_bytes > costly_bytes:
            most_sessions = _MOST_COSTLY_SESSIONS
        elif is_light and not self.target.is_accelerated:
            most_sessions = _MOST_LIGHT_SESSIONS
        else:
            most_sessions = _MOST_SESSIONS
        while len(self._loaded) >= most_sessions:
            del self._loaded[next(iter(self._loaded))]

    def _uncharged_memory(self) -> float:
        """How much the worker may hold for its runtime and the loaded weights before --memory starts to count."""
        if self.target.is_accelerated or self.target.runtime == "python":
            return math.inf  # a driver's libraries and a function's weights are of a size that we cannot know
        weights = sum(loaded.stored_bytes for loaded in self._loaded.values())
        return self._empty_memory + _SESSION_BYTES + _COPIES_OF_WEIGHTS * weights

    def _run(self, case: _Case, seconds: float, soft_timeout: float) -> Outcome:
        """Load a case's program if need be, run it within `seconds` and the memory limit, and return the outcome.

        The case is repeated in a fresh worker if other sessions may have taken its memory, or if an earlier run may
        have left the device unusable.
        """
        loaded = self.load(case.program)
        if not loaded.ok:
            return loaded
        if self.stop.is_set():
            raise Interrupted
        assert self._worker
        self._runs_in_worker += 1
        is_crowded = self.taken_by_loading > 0 and len(self._loaded) > 1
        request = (
            "run",
            case.program.key,
            case.packed_feed,
            case.most_data_bytes,
            case.filler,
            soft_timeout,
            case.thinning,
        )
        started = time.perf_counter()
        try:
            answer, said = self._worker.ask(request, seconds, lambda: self._most_memory(case))
        except WorkerGone as gone:
            death = self._death(gone, time.perf_counter() - started)
            if death.status == "out_of_memory" and (self._end_costly_neighbours() or is_crowded):
                return self._run(case, seconds, soft_timeout)  # it may fit without the other sessions
            return death
        if answer == "ok":
            return returned(said)
        outcome = failure(answer, said, "error", seconds=time.perf_counter() - started)
        if answer == "spoiled":  # the device does no more work for this worker
            may_be_from_earlier_run = self._runs_in_worker > 1
            self.restart()
            return self._run(case, seconds, soft_timeout) if may_be_from_earlier_run else outcome
        if messages.was_abandoned(said):
            return Outcome("abandoned", seconds=outcome.seconds)
        if self.target.backend.remembers_errors:
            del self._loaded[case.program.key]
        return outcome

    def _most_memory(self, case: _Case) -> float:
        """How much the worker may hold while it runs a case, beside what the job's other workers hold now."""
        left = self._settings.memory - self.taken_by_loading - self._charged_to_others()
        room = min(self.case_memory, left)
        if not case.program.served:  # we hold the feed too, which a server would not
            room -= case.feed_bytes
        return self._idle_memory + room

    def _death(self, gone: WorkerGone, seconds: float, at_load: bool = False) -> Outcome:
        """Clear away a worker that has died, and return the outcome of the request that it was serving."""
        self.restart()
        if gone.status == "out_of_memory" and self._foreground:
            raise GaveWay
        self._has_lost_a_worker = True
        return Outcome(gone.status, messages.without_host_name(gone.message), seconds=seconds, at_load=at_load)


def _runtime_options(target: Target, settings: Settings) -> dict[str, Any]:
    """What an adapter is told when it starts, and again with each model."""
    return {
        "threads": settings.threads,
        "custom_ops": [str(library.absolute()) for library in settings.custom_ops],
        "provider": target.provider,
        "provider_options": dict(target.options),
        "package": target.backend.package,
        "source": (os.path.abspath(target.file or ""), target.symbol, os.getcwd()),
    }


def returned(said: Any) -> Outcome:
    """The outcome of a run that the worker answered with "ok"."""
    summaries, seconds = said
    outputs = {name: _value(*summary) for name, summary in summaries.items()}
    return Outcome("ok", outputs=outputs, seconds=seconds)


def failure(answer: str, said: Any, status: Status, seconds: float = 0, at_load: bool = False) -> Outcome:
    """The outcome for any other answer. Raises InputError if the runtime itself cannot be used."""
    if answer == "unavailable":
        raise _unavailable(*said)
    if messages.is_out_of_memory(said):
        status = "out_of_memory"
    return Outcome(status, messages.without_host_name(said), seconds=seconds, at_load=at_load)


def _unavailable(problem: str, way_out: str, said: str) -> InputError:
    """Return the error for a runtime that cannot be used: the problem, the runtime's own reasons, and the way out."""
    reasons = dict.fromkeys(messages.essence(line).rstrip(".") for line in said.splitlines())
    return InputError(f"{problem} ({'; '.join(reasons)}). {way_out}" if reasons else f"{problem}. {way_out}")


def _value(shape: tuple[int, ...] | None, dtype: str, has_nan: bool, has_inf: bool, packed: Any) -> Value:
    """Make a Value of the worker's summary of one output. A type that NumPy lacks becomes an array of ml_dtypes."""
    data = wire.unpack(packed)
    if isinstance(data, wire.Raw):
        return Value.of(np.frombuffer(data.content, getattr(ml_dtypes, dtype)).reshape(data.shape))
    return Value(shape, dtype, has_nan, has_inf, data)
