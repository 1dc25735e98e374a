"""Ending work early: on Ctrl-C, SIGTERM or a closed terminal, or when its time is spent."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from shapefuzz.core.scratch import remove_own_folders

INTERRUPTED_STATUS = 130


class Interrupted(Exception):
    """The user asked to stop. Whoever holds results saves them."""


class OutOfTime(Exception):
    """A budget is spent. Whoever set it carries on with what there is."""


def _ending_signals() -> list[signal.Signals]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        numbers.append(signal.SIGHUP)
    return numbers


def exit_on_signals() -> None:
    """From now on a signal ends the process at once and tidily, except inside `stop_on_signals`.

    Outside those blocks a command holds no results to save. An exception would be less reliable: a library that is
    being imported can swallow it, or turn it into another error.
    """

    def exit_now(number: int, frame: FrameType | None) -> None:
        remove_own_folders()
        os._exit(INTERRUPTED_STATUS)

    for number in _ending_signals():
        signal.signal(number, exit_now)


@contextlib.contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """An event that the first signal sets, so that work ends between steps. A second Ctrl-C ends it at once."""
    stop = threading.Event()

    def ask_to_stop(number: int, frame: FrameType | None) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    before = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        before = {number: signal.signal(number, ask_to_stop) for number in _ending_signals()}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
