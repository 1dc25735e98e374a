"""The supervisor: keeps a worker alive, loads models into it as they are needed, and runs them."""

import dataclasses
import itertools
import os
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import psutil

from hypothesis_onnx.errors import InputError
from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.targets import Target
from shapefuzz.runtime import messages, peaks
from shapefuzz.runtime.launching import Nursery, active_interpreter
from shapefuzz.runtime.outcome import Outcome, Status, Value
from shapefuzz.runtime.process import WorkerGone, WorkerProcess
from shapefuzz.runtime.worker import wire

# The most output data that one run sends back, which keeps the main process small.
MOST_DATA_BYTES = 48 * 2**20
_START_SECONDS = 120
# Loading is slower than running, and grows with the weights.
_LOAD_TIMEOUTS = 6
_LOAD_BYTES_PER_SECOND = 10 * 2**20
_MOST_SESSIONS = 3
# Repacking more weights than this for faster kernels takes noticeable time, and a copy of them.
_HEAVY_BYTES = 16 * 2**20
# Kernels run up to half as fast on weights that were not repacked. From here on, memory matters more.
# Sessions can share only external weights, so such a model is best given as bytes that point at them.
HUGE_BYTES = 600 * 2**20
# Where a GPU or the optimiser copies heavy weights for each session: the one with optimisation and the one without.
_MOST_HEAVY_SESSIONS = 2
# A run that is cut short has built only the shaders of the nodes that it reached.
_BUILD_ROUNDS = 3
_keys = itertools.count()


@dataclass(eq=False)
class Program:
    """A model as a worker gets it: the path of a file, or its bytes with the folder of its external weights."""

    model: str | bytes
    folder: Path
    optimise: bool = True
    weight_bytes: int = 0
    # For runtimes that may lose these names.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    # It will run only a few times, so loading it quickly matters more than running it quickly.
    brief: bool = False
    # It returns every inner value, so only a sample of each comes back.
    traces: bool = False
    # It runs with the settings of a server, which keep memory from one run to the next.
    as_served: bool = False
    key: int = field(default_factory=lambda: next(_keys))

    @property
    def shares_weights(self) -> bool:
        """Its external weights stay mapped from their file, so all sessions in all workers hold one copy."""
        return not self.as_served and self.weight_bytes > (_HEAVY_BYTES if self.brief else HUGE_BYTES)


class Runner:
    def __init__(self, target: Target, settings: Settings, stop: threading.Event) -> None:
        self.target = target
        self.stop = stop
        # The interpreter that runs the target, if it is not our own: the one that was named, or one that was found.
        self.python = target.python
        self._settings = settings
        self._version = ""
        self._nursery: Nursery | None = None
        self._worker: WorkerProcess | None = None
        self._ready = False
        self._spare: WorkerProcess | None = None
        self._deaths = 0
        self._runs_in_worker = 0
        # What each loaded program says of itself, least recently used first.
        self._loaded: dict[int, Mapping[str, Any]] = {}
        self._idle_memory = 0

    def start(self) -> None:
        """Let the runtime be imported while the caller does something else."""
        if self._worker is None and not self._forks():
            self._worker, self._spare = self._spare or self._spawn(), None
            if self._deaths:  # where one died, more will
                self.expect_restart()

    def expect_restart(self) -> None:
        """Let the next worker import its runtime while this one is still in use."""
        if not self._forks():
            self._spare = self._spare or self._spawn()

    def _forks(self) -> bool:
        # A device's driver does not survive a fork, and another interpreter may be behind a wrapper script.
        if self._nursery is None and Nursery.IS_POSSIBLE and not (self.python or self.target.is_accelerated):
            self._nursery = Nursery.hold(self.target.adapter)
        return self._nursery is not None and self._nursery.is_working

    def _spawn(self) -> WorkerProcess:
        python = self.python or sys.executable
        try:
            worker = WorkerProcess(python, self.target.adapter, self.stop, self._nursery)
        except OSError as error:
            raise InputError(f"{python} cannot be started: {error.strerror}. Name a Python interpreter.") from None
        worker.tell(("start", self._options()))
        return worker

    def _options(self) -> dict[str, Any]:
        return {
            "threads": self._settings.threads,
            "custom_ops": [str(library.absolute()) for library in self._settings.custom_ops],
            "provider": self.target.provider,
            "provider_options": dict(self.target.options),
            "package": self.target.backend.package,
            "source": (os.path.abspath(self.target.file or ""), self.target.symbol, os.getcwd()),
        }

    def _live_worker(self) -> WorkerProcess:
        if self.stop.is_set():
            raise Interrupted
        if self._worker and self._worker.doomed:
            self.restart()
        if not self._ready:
            self._version, self._ready = self._start_somewhere(), True
        assert self._worker
        return self._worker

    def _start_somewhere(self) -> str:
        """Installing shapefuzz beside a GPU's wheel would overwrite that, so a provider may be in another place."""
        answer, said = self._greet()
        if answer == "absent" and not self.python and (active := active_interpreter()):
            self.close()
            self.python = active
            if (theirs := self._greet())[0] == "error":  # it has no runtime at all
                self.python = None
            else:
                answer, said = theirs
        if answer == "ok":
            return str(said)
        self.close()
        if answer == "error":
            raise InputError(dataclasses.replace(self.target, python=self.python).how_to_install(said))
        raise _unavailable(*said)

    def _greet(self, is_retry: bool = False) -> tuple[str, Any]:
        self.start()
        self._worker = self._worker or self._spawn()
        try:
            return self._worker.ask(None, _START_SECONDS + self.target.backend.build_seconds)
        except WorkerGone as gone:
            self.restart()
            return self._greet(is_retry=True) if gone.from_outside and not is_retry else ("error", gone.message)

    @property
    def version(self) -> str:
        if not self._version:
            self._live_worker()
        return self._version

    def load(self, program: Program) -> Outcome:
        if program.key in self._loaded and self._worker and not self._worker.doomed:
            self._loaded[program.key] = self._loaded.pop(program.key)
            return Outcome("ok")
        had_others = bool(self._loaded)
        outcome = self._load(program)
        if outcome.status == "out_of_memory" and had_others:
            self.restart()
            outcome = self._load(program)
        return outcome

    def _load(self, program: Program, is_retry: bool = False) -> Outcome:
        worker = self._live_worker()
        is_costly = program.weight_bytes > (_HEAVY_BYTES if self.target.is_accelerated else HUGE_BYTES)
        most_sessions = _MOST_HEAVY_SESSIONS if is_costly else _MOST_SESSIONS
        self._loaded = dict(list(self._loaded.items())[1 - most_sessions :])
        options = self._options() | {
            "optimise": program.optimise,
            "share_weights": program.shares_weights,
            "inputs": program.inputs,
            "outputs": program.outputs,
            "traces": program.traces,
            "as_served": program.as_served,
        }
        request = ("load", program.key, program.model, str(program.folder), options, list(self._loaded))
        seconds = _LOAD_TIMEOUTS * max(self._settings.timeout, 5) + program.weight_bytes / _LOAD_BYTES_PER_SECOND
        seconds += self.target.backend.build_seconds
        try:
            answer, said = worker.ask(request, seconds, worker.memory() + 0.9 * psutil.virtual_memory().available)
        except WorkerGone as gone:
            death = self._death(gone, 0 if gone.from_outside else seconds, at_load=True)
            return self._load(program, is_retry=True) if gone.from_outside and not is_retry else death
        if answer != "ok":
            return failure(answer, said, "load_error", at_load=True)
        # macOS counts mapped weights as the worker's own, once a run has read them.
        unread = program.weight_bytes if sys.platform == "darwin" else 0
        self._loaded[program.key], self._idle_memory = said, worker.memory() + unread
        return Outcome("ok")

    def watching_memory(self) -> AbstractContextManager[peaks.Watch]:
        return peaks.watching(self._live_worker().process)

    def describe(self, program: Program) -> Mapping[str, Any]:
        return self._loaded[program.key] if self.load(program).ok else {}

    def run(
        self,
        program: Program,
        feed: Mapping[str, Any],
        data: bool = False,
        timeout: float = 0,
        patience: float = 0,
        filler: int = 0,
    ) -> Outcome:
        """Run one feed. With `data`, outputs come back whole, unless together they exceed MOST_DATA_BYTES.

        After `timeout` the worker is killed. After `patience` the run is only abandoned, which keeps the model loaded.
        A `filler` is the byte that new memory holds during the run.
        """
        request = ("run", program.key, wire.pack(dict(feed)), MOST_DATA_BYTES * data, filler)
        seconds = timeout or self._settings.timeout
        if building := self.target.backend.build_seconds:
            # Building is no hang. It gets time of its own, and only a run that needs none is held to the timeout.
            for _ in range(_BUILD_ROUNDS):
                outcome = self._run(program, (*request, patience or seconds), seconds + building)
                if patience or outcome.status not in ("ok", "abandoned") or outcome.seconds < seconds:
                    return outcome
                if outcome.ok:
                    break
        return self._run(program, (*request, patience), seconds)

    def _run(self, program: Program, request: tuple[Any, ...], seconds: float) -> Outcome:
        if not (loaded := self.load(program)).ok:
            return loaded
        if self.stop.is_set():
            raise Interrupted
        assert self._worker
        self._runs_in_worker += 1
        started = time.perf_counter()
        try:
            answer, said = self._worker.ask(request, seconds, self._idle_memory + self._settings.memory)
        except WorkerGone as gone:
            return self._death(gone, time.perf_counter() - started)
        if answer == "ok":
            return returned(said)
        outcome = failure(answer, said, "error", seconds=time.perf_counter() - started)
        if answer == "spoiled":
            may_be_left_over = self._runs_in_worker > 1
            self.restart()
            return self._run(program, request, seconds) if may_be_left_over else outcome
        if messages.was_abandoned(said):
            return Outcome("abandoned", seconds=outcome.seconds)
        if self.target.backend.remembers_errors:
            del self._loaded[program.key]
        return outcome

    def _death(self, gone: WorkerGone, seconds: float, at_load: bool = False) -> Outcome:
        self.restart()
        self._deaths += 1
        return Outcome(gone.status, messages.without_host_name(gone.message), seconds=seconds, at_load=at_load)

    def restart(self) -> None:
        """The next run gets a fresh worker."""
        if self._worker:
            self._worker.close()
        self._worker, self._ready, self._runs_in_worker = None, False, 0
        self._loaded.clear()

    def close(self) -> None:
        self.restart()
        if self._spare:
            self._spare.close()
        if self._nursery:
            self._nursery.release()
        self._spare = self._nursery = None


def returned(said: Any) -> Outcome:
    return Outcome("ok", "", {name: _value(*summary) for name, summary in said[0].items()}, said[1])


def failure(answer: str, said: Any, status: Status, seconds: float = 0, at_load: bool = False) -> Outcome:
    if answer == "unavailable":
        raise _unavailable(*said)
    status = "out_of_memory" if messages.is_out_of_memory(said) else status
    return Outcome(status, messages.without_host_name(said), seconds=seconds, at_load=at_load)


def _unavailable(problem: str, way_out: str, said: str) -> InputError:
    reasons = dict.fromkeys(messages.essence(line).rstrip(".") for line in said.splitlines())
    return InputError(f"{problem} ({'; '.join(reasons)}). {way_out}" if reasons else f"{problem}. {way_out}")


def _value(shape: tuple[int, ...] | None, dtype: str, has_nan: bool, has_inf: bool, packed: Any) -> Value:
    data = wire.unpack(packed)
    if isinstance(data, wire.Raw):
        return Value.of(np.frombuffer(data.content, getattr(ml_dtypes, dtype)).reshape(data.shape))
    return Value(shape, dtype, has_nan, has_inf, data)
