"""The worker's loop: read a request, ask the runtime, write the reply."""

from __future__ import annotations

import importlib
import os
import signal
import sys
import threading
import time
from typing import Any, cast

import numpy as np

from . import wire
from .adapter import Adapter, Session, Unavailable
from .lifeline import die_with

# Tensors up to this many elements steer a graph, so their values always come back.
_FEW = 16


def main(runtime: str, parent: str) -> None:
    die_with(int(parent))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor decides what Ctrl-C ends
    _forbid_core_dumps()
    sys.stdout.flush()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints must not land among the replies
    replies.write(wire.START)
    try:
        adapter = cast(Adapter, importlib.import_module(f".{runtime}_adapter", __package__))
    except ImportError as error:
        wire.send(replies, ("missing", str(error)))
        return
    wire.send(replies, ("ok", adapter.version()))
    sessions: dict[int, Session] = {}

    def load(key: int, model: str | bytes, folder: str, options: dict[str, Any], keep: list[int]) -> Any:
        for old in set(sessions).difference(keep):
            del sessions[old]
        os.chdir(folder)
        sessions[key] = adapter.load(model, options)
        return sessions[key].describe()

    def run(key: int, feed: Any, most_bytes: int, patience: float) -> Any:
        given = wire.unpack(feed)
        started = time.perf_counter()
        outputs = _run_within(sessions[key], given, patience) if patience else sessions[key].run(given)
        return _summaries(outputs, most_bytes), time.perf_counter() - started

    verbs: dict[str, Any] = {"load": load, "run": run}
    while True:
        try:
            verb, *arguments = wire.receive(sys.stdin.buffer)
        except EOFError:
            os._exit(0)  # skips the runtime's teardown, which can be slow
        try:
            reply = ("ok", verbs[verb](*arguments))
        except Unavailable as error:
            reply = ("unavailable", str(error))
        except Exception as error:
            reply = ("error", str(error) or type(error).__name__)
        wire.send(replies, reply)


def _run_within(session: Session, feed: dict[str, Any], seconds: float) -> dict[str, Any]:
    timer = threading.Timer(seconds, session.abandon)
    timer.start()
    try:
        return session.run(feed)
    finally:
        timer.cancel()
        timer.join()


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


def _forbid_core_dumps() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
