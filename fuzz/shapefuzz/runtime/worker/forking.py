"""A process that imports a runtime once, and forks a worker whenever it is asked. It never runs a model itself."""

from __future__ import annotations

import gc
import os
import socket
import struct
import traceback
from collections.abc import Callable

# A request is FORK, sent with the new worker's three streams, or the id of a worker to wait for.
# The reply is the new id, or the exit status.
NUMBER = struct.Struct("<i")
FORK = 0
_STREAMS = 3


def main(runtime: str, parent: str) -> None:
    from . import serve  # only now, since it brings NumPy, and the supervisor imports this module first of all

    serve.import_adapter(runtime)
    if len(os.listdir("/proc/self/task")) > 1:
        return  # a fork keeps only one thread, so the supervisor must start its workers in the slow way
    gc.freeze()  # a collection would write to every page that the workers share
    line = socket.socket(fileno=os.dup(0))
    while True:
        request, streams, _, _ = socket.recv_fds(line, NUMBER.size, _STREAMS)
        if not request:
            os._exit(0)
        (worker,) = NUMBER.unpack(request)
        if worker != FORK:
            line.sendall(NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])))
        elif worker := os.fork():
            os.setpgid(worker, worker)  # here, so that the group exists by the time that the supervisor may kill it
            for stream in streams:
                os.close(stream)
            line.sendall(NUMBER.pack(worker))
        else:
            line.close()
            _become_worker(streams, lambda: serve.main(runtime, parent))


def _become_worker(streams: list[int], work: Callable[[], None]) -> None:
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        work()
    except BaseException:
        traceback.print_exc()
    os._exit(1)
