"""The worker's loop: read a request, ask the runtime, write the reply."""

from __future__ import annotations

import importlib
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np

from . import wire
from .adapter import Absent, Adapter, Session, Spoiled, Unavailable
from .filling import fill_new_memory
from .heap import Heap
from .parent_watch import end_with_parent
from .served import served_run
from .thinning import Thinning

# Tensors up to this many elements steer a graph, so their values always come back.
_FEW = 16
# A traced value is sampled at so many places all over it, and at as many at its end, where size faults show.
_SAMPLED = 2048
# A request that takes no longer than this cannot have filled much memory.
_QUICK_SECONDS = 0.02
# How late an alarm may be.
_ALARM_SECONDS = 0.02


def main(runtime: str, parent: str) -> None:
    """Serve requests until they end. Each request names a method of _Worker, followed by its arguments."""
    replies = wire.become_child()
    end_with_parent(int(parent))
    _forbid_core_dumps()
    worker = _Worker(runtime)
    while True:
        try:
            verb, *arguments = wire.receive(sys.stdin.buffer)
        except EOFError:
            os._exit(0)  # skips the runtime's teardown, which can be slow
        started = time.perf_counter()
        wire.send(replies, answer(getattr(worker, verb), arguments))
        del arguments  # a large feed must not be held while the worker is idle
        if time.perf_counter() - started > _QUICK_SECONDS:
            worker.heap.trim()


def import_adapter(runtime: str) -> Adapter:
    return cast(Adapter, importlib.import_module(f".{runtime}_adapter", __package__))


class _Worker:
    """The requests that a worker serves, one method for each. `runtime` names the adapter that runs the models."""

    def __init__(self, runtime: str) -> None:
        self._runtime = runtime
        self.heap = Heap()
        self._filler = 0
        self._alarm = _Alarm()
        # By key: each session, and the options that it was loaded with.
        self._sessions: dict[int, tuple[Session, dict[str, Any]]] = {}

    def start(self, options: dict[str, Any]) -> str:
        self._adapter = import_adapter(self._runtime)
        return self._adapter.start(options)

    def load(self, key: int, model: str | bytes, folder: str, options: dict[str, Any], keep: list[int]) -> Any:
        """Load a model under a key, after dropping the sessions that are not in `keep`. Returns its description."""
        self._sessions = {kept: self._sessions[kept] for kept in keep}
        self._fill_with(0)  # the last run may have left a filler on, which is meant for that run alone
        os.chdir(folder)  # a model that is given as bytes finds its external weights in the working directory
        if isinstance(model, str) and model.encode(errors="ignore") != os.fsencode(model):  # runtimes want UTF-8
            model = Path(model).read_bytes()
        session = self._adapter.load(model, options)
        self._sessions[key] = (session, options)
        self.heap.trim()
        return session.describe()

    def run(self, key: int, feed: Any, most_bytes: int, filler: int, soft_timeout: float, thinning: Any) -> Any:
        """Run a feed in the session under `key`, and return a summary of each output with the seconds that it took.

        Outputs come back whole if together they fit in `most_bytes`. `Runner.run` explains the other arguments.
        """
        session, options = self._sessions[key]
        thinning = Thinning(*thinning) if thinning else None
        self._fill_with(filler)
        self._alarm.set(session, soft_timeout)
        try:
            if options["served"]:
                return served_run(session, wire.unpack(feed), options["served"]["callers"])
            self.heap.keep_freed_memory()
            return summarised_run(session, wire.unpack(feed), most_bytes, options["traces"], thinning)
        finally:
            self._alarm.set(session, 0)

    def end_timings(self, key: int) -> Any:
        """Return the path of the file with the nodes' times. Only ONNX Runtime's sessions can write one."""
        session, _ = self._sessions[key]
        return cast(Any, session).end_timings()

    def _fill_with(self, filler: int) -> None:
        """Have new memory hold this byte from now on, to bring out kernels that read it unwritten. 0 turns that off."""
        if filler != self._filler:
            fill_new_memory(filler)
            self._filler = filler


def summarised_run(
    session: Session, feed: dict[str, Any], most_bytes: int, traces: bool, thinning: Thinning | None = None
) -> Any:
    """Run a feed, and return a summary of each output with the seconds that it all took."""
    started = time.perf_counter()
    outputs = session.run(feed)
    summaries = _samples(outputs) if traces else _summaries(outputs, most_bytes, thinning)
    return summaries, time.perf_counter() - started


def answer(verb: Callable[..., Any], arguments: list[Any]) -> tuple[str, Any]:
    """Call a function, and return a word for how that went, with the result or what the error says."""
    try:
        return "ok", verb(*arguments)
    except Absent as error:
        return "absent", error.args
    except Unavailable as error:
        return "unavailable", error.args
    except Spoiled as error:
        return "spoiled", str(error)
    except Exception as error:
        return "error", str(error) or type(error).__name__


class _Alarm:
    """Abandons a run that is late. One thread serves all runs, since starting one takes longer than a small model."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._due: tuple[float, Session] | None = None
        self._is_set = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def set(self, session: Session, seconds: float) -> None:
        """Abandon the session's run after so many seconds. 0 turns the alarm off."""
        with self._lock:
            self._due = (time.monotonic() + seconds, session) if seconds else None
            if self._due:
                self._is_set.set()

    def _watch(self) -> None:
        """Poll while an alarm is set, and abandon the run once its deadline has passed."""
        while self._is_set.wait():
            time.sleep(_ALARM_SECONDS)
            with self._lock:
                if self._due is None:  # only here, so that quick runs do not wake this thread one by one
                    self._is_set.clear()
                    continue
                deadline, session = self._due
                if time.monotonic() > deadline:
                    session.abandon()


def _summaries(outputs: dict[str, Any], most_bytes: int, thinning: Thinning | None) -> dict[str, Any]:
    """For each output: its shape, its type, whether it holds NaN or infinity, and its data if there is room."""
    kept = dict(outputs)
    if thinning:
        kept |= {name: thinning.apply(name, value) for name, value in kept.items() if isinstance(value, np.ndarray)}
    fits = most_bytes > 0 and sum(getattr(value, "nbytes", 0) for value in kept.values()) <= most_bytes
    summaries: dict[str, Any] = {}
    for name, value in outputs.items():
        if isinstance(value, wire.Raw):
            summaries[name] = (value.shape, value.dtype, False, False, wire.pack(value))
        elif isinstance(value, np.ndarray):
            has_nan = has_inf = False
            if value.dtype.kind in "fc" and not np.isfinite(value).all():
                has_nan, has_inf = bool(np.isnan(value).any()), bool(np.isinf(value).any())
            data = wire.pack(kept[name]) if fits or value.size <= _FEW else None
            summaries[name] = (value.shape, wire.dtype_name(value.dtype), has_nan, has_inf, data)
        else:
            summaries[name] = (None, type(value).__name__, False, False, wire.pack(value) if fits else None)
    return summaries


def _samples(values: dict[str, Any]) -> dict[str, Any]:
    """Summaries that hold only a sample of each tensor. Tensors of equal size are sampled at the same places."""

    def sample(flat: Any) -> Any:
        if flat.size <= 2 * _SAMPLED:
            return flat
        places = np.random.default_rng(0).integers(flat.size, size=_SAMPLED)
        return np.concatenate([flat[places], flat[-_SAMPLED:]])

    return {
        name: (value.shape, wire.dtype_name(value.dtype), False, False, wire.pack(sample(value.ravel())))
        for name, value in values.items()
        if isinstance(value, np.ndarray)
    }


def _forbid_core_dumps() -> None:
    """Keep a crash from leaving a core file, since crashes are what is looked for and may come by the hundred."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
