"""Runs a model as a server would, for `shapefuzz profile`."""

from __future__ import annotations

import copy
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from . import wire
from .adapter import Session


class Served(NamedTuple):
    """How a server uses its session. The defaults are those of ONNX Runtime."""

    # So many threads run the same feed at once.
    callers: int = 1
    has_arena: bool = True
    has_memory_pattern: bool = True
    # If this is set, the runtime times each node, and writes the times to a file whose path starts with it.
    timings_prefix: str | None = None


def served_run(session: Session, feed: dict[str, Any], callers: int) -> Any:
    """Run a feed in each caller, and return a summary of the outputs with the seconds until all had their answer.

    The outputs' values are not looked at, since that would take time and memory which a server does not spend.
    """
    if callers == 1:
        started = time.perf_counter()
        outputs = session.run(feed)
        seconds = time.perf_counter() - started
    else:
        outputs, seconds = _run_together(session, feed, callers)
    return {name: _summary(value) for name, value in outputs.items()}, seconds


def _run_together(session: Session, feed: dict[str, Any], callers: int) -> tuple[dict[str, Any], float]:
    """Run a feed from several threads at once, as a server's callers would, to measure them under that load.

    Returns the first caller's outputs, and the seconds from the first start to the last end.
    """
    # Each request to a server brings inputs of its own.
    feeds = [feed] + [copy.deepcopy(feed) for _ in range(callers - 1)]
    all_ready = threading.Barrier(callers)

    def call(own_feed: dict[str, Any]) -> tuple[float, dict[str, Any], float]:
        all_ready.wait()
        started = time.perf_counter()
        outputs = session.run(own_feed)
        return started, outputs, time.perf_counter()

    with ThreadPoolExecutor(callers) as threads:
        try:
            calls = [threads.submit(call, own_feed) for own_feed in feeds]
        except RuntimeError:  # the system has no more threads, and those that did start must not wait for ever
            all_ready.abort()
            raise
    starts, outputs, ends = zip(*(finished.result() for finished in calls))  # noqa: B905 (Python 3.9 has no strict)
    return outputs[0], max(ends) - min(starts)


def _summary(value: Any) -> tuple[Any, ...]:
    """An output's shape and type, in the form that serve.py sends, but without its data."""
    # The fields are the shape, the type, whether it has NaN, whether it has infinity, and the data.
    # The values are not looked at here, so the two answers are always False.
    if isinstance(value, wire.Raw):
        return value.shape, value.dtype, False, False, None
    if isinstance(value, np.ndarray):
        return value.shape, wire.dtype_name(value.dtype), False, False, None
    return None, type(value).__name__, False, False, None
