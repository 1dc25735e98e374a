"""The fork server: it imports a runtime once, and forks a worker whenever it is asked. It runs no model itself."""

from __future__ import annotations

import gc
import os
import socket
import struct
import traceback
from collections.abc import Callable
from typing import NoReturn

# A request is FORK, sent with the new worker's three streams, or the id of a worker to wait for.
# The reply is the new id, or the exit status.
NUMBER = struct.Struct("<i")
FORK = 0
_STREAMS = 3


def main(runtime: str, parent: str) -> None:
    """Import a runtime, and then answer the supervisor's requests to fork a worker or to wait for one."""
    from . import serve  # only now, since it brings NumPy, and the supervisor imports this module first of all

    serve.import_adapter(runtime)
    if len(os.listdir("/proc/self/task")) > 1:
        return  # a fork keeps only one thread, so the supervisor must start its workers in the slow way
    gc.freeze()  # a collection would write to every page that the workers share
    supervisor = socket.socket(fileno=os.dup(0))
    while True:
        request, streams, _, _ = socket.recv_fds(supervisor, NUMBER.size, _STREAMS)
        if not request:
            os._exit(0)
        (number,) = NUMBER.unpack(request)
        if number != FORK:
            _, wait_status = os.waitpid(number, 0)
            supervisor.sendall(NUMBER.pack(os.waitstatus_to_exitcode(wait_status)))
            continue
        worker = os.fork()
        if worker == 0:
            supervisor.close()
            _become_worker(streams, lambda: serve.main(runtime, parent))
        os.setpgid(worker, worker)  # here, so that the group exists by the time that the supervisor may kill it
        for stream in streams:
            os.close(stream)
        supervisor.sendall(NUMBER.pack(worker))


def _become_worker(streams: list[int], work: Callable[[], None]) -> NoReturn:
    """Take these as standard input, output and error, and do the work."""
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        work()
    except BaseException:
        traceback.print_exc()
    os._exit(1)
