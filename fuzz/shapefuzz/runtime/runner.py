"""The supervisor: keeps a worker alive, loads models into it as they are needed, and runs them."""

import itertools
import sys
import threading
import time
from collections.abc import Mapping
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
from shapefuzz.runtime import messages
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
    key: int = field(default_factory=lambda: next(_keys))


class Runner:
    def __init__(self, target: Target, settings: Settings, stop: threading.Event) -> None:
        self.target = target
        self.stop = stop
        # Seconds lost to timeouts, which no budget is charged for.
        self.waited = 0.0
        self._settings = settings
        self._version = ""
        self._worker: WorkerProcess | None = None
        self._ready = False
        self._spare: WorkerProcess | None = None
        self._deaths = 0
        # What each loaded program says of itself, least recently used first.
        self._loaded: dict[int, Mapping[str, Any]] = {}
        self._idle_memory = 0

    def start(self) -> None:
        """Let the worker import its runtime while the caller does something else."""
        if self._worker is None:
            self._worker, self._spare = self._spare or self._spawn(), None
            self._ready = False
            if self._deaths:  # where one died, more will
                self.expect_restart()

    def expect_restart(self) -> None:
        """Let the next worker import its runtime while this one is still in use."""
        self._spare = self._spare or self._spawn()

    def _spawn(self) -> WorkerProcess:
        python = self.target.python or sys.executable
        try:
            return WorkerProcess(python, self.target.runtime, self.stop)
        except OSError as error:
            raise InputError(f"{python} cannot be started: {error.strerror}. Name a Python interpreter.") from None

    def _live_worker(self) -> WorkerProcess:
        if self.stop.is_set():
            raise Interrupted
        if self._worker and self._worker.doomed:
            self.restart()
        self.start()
        assert self._worker
        if not self._ready:
            try:
                answer, said = self._worker.greeting(_START_SECONDS)
            except WorkerGone as gone:
                answer, said = "missing", gone.message
            if answer != "ok":
                self.restart()
                raise InputError(self.target.how_to_install(said))
            self._ready, self._version = True, said
        return self._worker

    @property
    def version(self) -> str:
        if not self._version:
            self._live_worker()
        return self._version

    def load(self, program: Program) -> Outcome:
        if program.key in self._loaded and self._worker and not self._worker.doomed:
            self._loaded[program.key] = self._loaded.pop(program.key)
            return Outcome("ok")
        worker = self._live_worker()
        self._loaded = dict(list(self._loaded.items())[1 - _MOST_SESSIONS :])
        options = {
            "optimise": program.optimise,
            "threads": self._settings.threads,
            "custom_ops": [str(library.absolute()) for library in self._settings.custom_ops],
            "prepack": not (program.brief and program.weight_bytes > _HEAVY_BYTES),
            "inputs": program.inputs,
            "outputs": program.outputs,
            "provider": self.target.provider,
            "provider_options": dict(self.target.options),
        }
        request = ("load", program.key, program.model, str(program.folder), options, list(self._loaded))
        seconds = _LOAD_TIMEOUTS * max(self._settings.timeout, 5) + program.weight_bytes / _LOAD_BYTES_PER_SECOND
        try:
            answer, said = worker.ask(request, seconds, worker.memory() + 0.9 * psutil.virtual_memory().available)
        except WorkerGone as gone:
            return self._death(gone, seconds, at_load=True)
        if answer == "unavailable":
            raise InputError(said)
        if answer == "error":
            return Outcome("load_error", said, at_load=True)
        self._loaded[program.key], self._idle_memory = said, worker.memory()
        return Outcome("ok")

    def describe(self, program: Program) -> Mapping[str, Any]:
        return self._loaded[program.key] if self.load(program).ok else {}

    def run(
        self, program: Program, feed: Mapping[str, Any], data: bool = False, timeout: float = 0, patience: float = 0
    ) -> Outcome:
        """Run one feed. With `data`, outputs come back whole, unless together they exceed MOST_DATA_BYTES.

        After `timeout` the worker is killed. After `patience` the run is only abandoned, which keeps the model loaded.
        """
        outcome = self._run(program, feed, data, timeout, patience)
        if not outcome.ok and messages.is_device_error(outcome.message):
            # Such an error spoils the process for good, and may be left over from an earlier case. Ask a fresh one.
            self.restart()
            if messages.is_device_error((outcome := self._run(program, feed, data, timeout, patience)).message):
                self.restart()
        return outcome

    def _run(self, program: Program, feed: Mapping[str, Any], data: bool, timeout: float, patience: float) -> Outcome:
        if not (loaded := self.load(program)).ok:
            return loaded
        request = ("run", program.key, wire.pack(dict(feed)), MOST_DATA_BYTES * data, patience)
        seconds = timeout or self._settings.timeout
        if self.stop.is_set():
            raise Interrupted
        assert self._worker
        started = time.perf_counter()
        try:
            answer, said = self._worker.ask(request, seconds, self._idle_memory + self._settings.memory)
        except WorkerGone as gone:
            return self._death(gone, time.perf_counter() - started)
        if answer != "ok" and messages.was_abandoned(said):
            return Outcome("abandoned", seconds=time.perf_counter() - started)
        if answer != "ok":
            if self.target.remembers_errors:
                del self._loaded[program.key]
            status: Status = "out_of_memory" if messages.is_out_of_memory(said) else "error"
            return Outcome(status, said, seconds=time.perf_counter() - started)
        return Outcome("ok", "", {name: _value(*summary) for name, summary in said[0].items()}, said[1])

    def _death(self, gone: WorkerGone, seconds: float, at_load: bool = False) -> Outcome:
        self.restart()
        self._deaths += 1
        self.waited += seconds * (gone.status == "hang")
        return Outcome(gone.status, gone.message, seconds=seconds, at_load=at_load)

    def restart(self) -> None:
        """The next run gets a fresh worker."""
        if self._worker:
            self._worker.close()
        self._worker = None
        self._loaded.clear()

    def close(self) -> None:
        self.restart()
        if self._spare:
            self._spare.close()
        self._spare = None


def _value(shape: tuple[int, ...] | None, dtype: str, has_nan: bool, has_inf: bool, packed: Any) -> Value:
    data = wire.unpack(packed)
    if isinstance(data, wire.Raw):
        data = np.frombuffer(data.content, getattr(ml_dtypes, dtype)).reshape(data.shape)
        wide = data.astype(np.float32)
        has_nan, has_inf = bool(np.isnan(wide).any()), bool(np.isinf(wide).any())
    return Value(shape, dtype, has_nan, has_inf, data)
