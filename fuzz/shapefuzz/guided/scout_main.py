"""A scout's process. Its mission and its orders come on standard input, and its harvests go to standard output."""

import contextlib
import importlib
import os
import queue
import signal
import sys
import threading
import time
import traceback
from types import ModuleType
from typing import Any, NoReturn

from hypothesis_onnx.errors import InputError
from shapefuzz.graphs.subject import open_subject
from shapefuzz.guided import builtin_engine
from shapefuzz.guided.rounds import Harvest, Mission, Order
from shapefuzz.guided.scout import Scout
from shapefuzz.runtime.worker import wire
from shapefuzz.stopping import Interrupted

_TIDYING_SECONDS = 3


def _engine(wanted: str | None) -> ModuleType:
    if wanted != builtin_engine.NAME:
        try:
            return importlib.import_module("shapefuzz.guided.atheris_engine")
        except ImportError as error:
            if wanted:
                raise InputError(f"atheris cannot be imported ({error}). Use --engine builtin.") from None
    return builtin_engine


def _listen(inbox: queue.SimpleQueue[Any], stop: threading.Event) -> None:
    """The pipe closes however the parent ends, by kill -9 too, and so the scout never outlives it."""
    try:
        while True:
            inbox.put(wire.receive(sys.stdin.buffer))
    except (EOFError, OSError):
        pass
    except Exception:
        traceback.print_exc()
    stop.set()
    inbox.put(None)
    time.sleep(_TIDYING_SECONDS)
    os._exit(1)


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run decides what Ctrl-C ends
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    stop = threading.Event()
    threading.Thread(target=_listen, args=(inbox, stop), daemon=True).start()
    resources = contextlib.ExitStack()

    def receive() -> Any:
        if (message := inbox.get()) is None:
            raise Interrupted
        return message

    def exchange(harvest: Harvest | None) -> Order:
        if harvest:
            wire.send(replies, harvest)
        order: Order = receive()
        return order

    def end(error: BaseException) -> NoReturn:
        resources.close()
        if isinstance(error, InputError):
            print(error, file=sys.stderr, flush=True)
        elif not stop.is_set():
            traceback.print_exception(error)
        os._exit(1)

    try:
        mission: Mission = receive()
        subject = resources.enter_context(open_subject(mission.model, mission.settings, stop))
        engine = _engine(mission.engine)
        engine.drive(Scout(subject, mission, engine.NAME, exchange), end)
    except Exception as error:
        end(error)
    os._exit(1)


if __name__ == "__main__":
    main()
