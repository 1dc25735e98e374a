"""The worker's loop: read a request, ask the runtime, write the reply."""

from __future__ import annotations

import importlib
import os
import signal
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
from .lifeline import die_with

# Tensors up to this many elements steer a graph, so their values always come back.
_FEW = 16
# Of a traced value come back so many elements from all over, and as many from its end, where sizes give out.
_SAMPLED = 2048
# How late an alarm may be.
_ALARM_SECONDS = 0.02


def main(runtime: str, parent: str) -> None:
    sys.stdout.flush()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints must not land among the replies
    die_with(int(parent))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor decides what Ctrl-C ends
    _forbid_core_dumps()
    replies.write(wire.START)
    worker = _Worker(runtime)
    while True:
        try:
            verb, *arguments = wire.receive(sys.stdin.buffer)
        except EOFError:
            os._exit(0)  # skips the runtime's teardown, which can be slow
        wire.send(replies, answer(getattr(worker, verb), arguments))


def import_adapter(runtime: str) -> Adapter:
    return cast(Adapter, importlib.import_module(f".{runtime}_adapter", __package__))


class _Worker:
    def __init__(self, runtime: str) -> None:
        self._runtime = runtime
        self._filler = 0
        self._alarm = _Alarm()
        self._sessions: dict[int, tuple[Session, bool]] = {}

    def start(self, options: dict[str, Any]) -> str:
        self._adapter = import_adapter(self._runtime)
        return self._adapter.start(options)

    def load(self, key: int, model: str | bytes, folder: str, options: dict[str, Any], keep: list[int]) -> Any:
        self._sessions = {kept: self._sessions[kept] for kept in keep}
        self._fill_with(0)
        os.chdir(folder)
        if isinstance(model, str) and model.encode(errors="ignore") != os.fsencode(model):  # runtimes want UTF-8
            model = Path(model).read_bytes()
        self._sessions[key] = self._adapter.load(model, options), options["traces"]
        return self._sessions[key][0].describe()

    def run(self, key: int, feed: Any, most_bytes: int, filler: int, patience: float) -> Any:
        session, traces = self._sessions[key]
        self._fill_with(filler)
        self._alarm.set(session, patience)
        try:
            return summarised_run(session, wire.unpack(feed), most_bytes, traces)
        finally:
            self._alarm.set(session, 0)

    def _fill_with(self, filler: int) -> None:
        if filler != self._filler:
            fill_new_memory(filler)
            self._filler = filler


def summarised_run(session: Session, feed: dict[str, Any], most_bytes: int, traces: bool) -> Any:
    started = time.perf_counter()
    outputs = session.run(feed)
    return _samples(outputs) if traces else _summaries(outputs, most_bytes), time.perf_counter() - started


def answer(verb: Callable[..., Any], arguments: list[Any]) -> tuple[str, Any]:
    try:
        return "ok", verb(*arguments)
    except Unavailable as error:
        return "absent" if isinstance(error, Absent) else "unavailable", error.args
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
        """0 turns it off."""
        with self._lock:
            self._due = (time.monotonic() + seconds, session) if seconds else None
            if self._due:
                self._is_set.set()

    def _watch(self) -> None:
        while self._is_set.wait():
            time.sleep(_ALARM_SECONDS)
            with self._lock:
                if self._due is None:  # only here, so that quick runs do not wake this thread one by one
                    self._is_set.clear()
                elif time.monotonic() > self._due[0]:
                    self._due[1].abandon()


def _summaries(outputs: dict[str, Any], most_bytes: int) -> dict[str, Any]:
    """For each output: its shape, its type, whether it holds NaN or infinity, and its data if there is room."""
    fits = sum(getattr(value, "nbytes", 0) for value in outputs.values()) <= most_bytes if most_bytes else False
    summaries: dict[str, Any] = {}
    for name, value in outputs.items():
        if isinstance(value, wire.Raw):
            summaries[name] = (value.shape, value.dtype, False, False, wire.pack(value))
        elif isinstance(value, np.ndarray):
            odd = value.dtype.kind in "fc" and not np.isfinite(value).all()
            nan, inf = bool(odd and np.isnan(value).any()), bool(odd and np.isinf(value).any())
            data = wire.pack(value) if fits or value.size <= _FEW else None
            summaries[name] = (value.shape, wire.dtype_name(value.dtype), nan, inf, data)
        else:
            summaries[name] = (None, type(value).__name__, False, False, wire.pack(value) if fits else None)
    return summaries


def _samples(values: dict[str, Any]) -> dict[str, Any]:
    """Two tensors of as many elements are sampled at the same places."""

    def sample(flat: Any) -> Any:
        if flat.size <= 2 * _SAMPLED:
            return flat
        return np.concatenate([flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLED)], flat[-_SAMPLED:]])

    return {
        name: (value.shape, wire.dtype_name(value.dtype), False, False, wire.pack(sample(value.ravel())))
        for name, value in values.items()
        if isinstance(value, np.ndarray)
    }


def _forbid_core_dumps() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
