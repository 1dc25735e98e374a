"""A fuzzing process. Its job and its rounds come on standard input, and its results go to standard output."""

import contextlib
import importlib
import os
import queue
import sys
import threading
import time
import traceback
from types import ModuleType
from typing import Any, NoReturn

from hypothesis_onnx.errors import InputError
from shapefuzz.compare.references import open_reference
from shapefuzz.core.stopping import Interrupted
from shapefuzz.guided import builtin_engine
from shapefuzz.guided.rounds import FuzzJob, Round, RoundResult
from shapefuzz.guided.worker import FuzzWorker
from shapefuzz.model.variant import open_variant
from shapefuzz.runtime.worker import wire

# Once its parent is gone, the process has this long to end its workers and remove its files.
_TIDYING_SECONDS = 3


def _engine(wanted: str | None) -> ModuleType:
    """The engine of this name. With no name it is atheris where that is installed, and else the built-in one."""
    if wanted != builtin_engine.NAME:
        try:
            return importlib.import_module("shapefuzz.guided.atheris_engine")
        except ImportError as error:
            if wanted:
                raise InputError(f"atheris cannot be imported ({error}). Use --engine builtin.") from None
    return builtin_engine


def _listen(inbox: queue.SimpleQueue[Any], stop: threading.Event) -> None:
    """Pass the parent's messages on, and end the process when they end.

    The pipe closes however the parent ends, by kill -9 too, so this process never outlives it.
    """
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
    """Receive a job, open its model, and fuzz round after round until the parent goes away or an error ends it."""
    replies = wire.become_child()
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    stop = threading.Event()
    threading.Thread(target=_listen, args=(inbox, stop), daemon=True).start()
    resources = contextlib.ExitStack()

    def receive() -> Any:
        message = inbox.get()
        if message is None:
            raise Interrupted
        return message

    def exchange(done: RoundResult | None) -> Round:
        """Hand in the result of a round, if there was one, and wait for the next."""
        if done:
            wire.send(replies, done)
        order: Round = receive()
        return order

    def end(error: BaseException) -> NoReturn:
        """The last line that this prints is the reason that the user is given."""
        resources.close()
        if isinstance(error, InputError):
            print(error, file=sys.stderr, flush=True)
        elif not stop.is_set():
            traceback.print_exception(error)
        os._exit(1)

    try:
        job: FuzzJob = receive()
        variant = resources.enter_context(open_variant(job.model, job.settings, stop)).with_semantics(job.semantics)
        reference = resources.enter_context(open_reference(job.settings, stop))
        engine = _engine(job.engine)
        engine.drive(FuzzWorker(variant, reference, job, engine.NAME, exchange), end)
    except Exception as error:
        end(error)
    os._exit(1)


if __name__ == "__main__":
    main()
