"""Runs rounds on a Dask cluster."""

import contextlib
import dataclasses
import logging
import re
import threading
import time
import warnings
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError
from shapefuzz.compare.references import Reference
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.settings import core_count
from shapefuzz.core.stopping import Interrupted
from shapefuzz.guided.pool import PoolLost
from shapefuzz.guided.processes import FuzzProcesses
from shapefuzz.guided.rounds import FuzzJob, Round, RoundLost, RoundResult
from shapefuzz.model.variant import Variant
from shapefuzz.model.working import WorkingModel
from shapefuzz.version import __version__

_ADDRESS = re.compile(r"(?:(tcp|tls)://)?(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", re.ASCII)
_CONNECT_SECONDS = 8
_FIRST_WORKER_SECONDS = 30
_HEADCOUNT_SECONDS = 1.0
# The folders that a worker unpacks into.
_TESTED, _COMPARED = "tested", "compared"


@contextlib.contextmanager
def connect(address: str, stop: threading.Event) -> Iterator[Any]:
    """A client of a cluster that has at least one worker."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install shapefuzz again with its dask extra, as its README shows."
        ) from None
    # Dask takes long over a bad address, and ends with a traceback.
    parts = _ADDRESS.fullmatch(address)
    if not parts or not 0 < int(parts[2]) < 2**16:
        raise InputError(f"--scheduler {address!r} is no address. Write it as tcp://HOST:PORT or tls://HOST:PORT.")
    if parts[1] == "tls" and not distributed.Security().tls_ca_file:
        raise InputError(f"--scheduler {address} needs certificates. Name them under distributed.comm.tls for Dask.")
    for name in ("distributed", "distributed.client"):  # they log tracebacks, where the report says what was lost
        logging.getLogger(name).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")  # that is the model, which is sent once
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"no Dask scheduler can be reached at {address!r} ({error}). "
            "Start one with `dask scheduler`, and give the address that it prints, as in tcp://HOST:8786."
        ) from None
    try:
        deadline = time.monotonic() + _FIRST_WORKER_SECONDS
        while not client.nthreads():
            if stop.wait(0.2):
                raise Interrupted
            if time.monotonic() > deadline:
                raise InputError(f"the scheduler at {address} has no worker. Start one with `dask worker {address}`.")
        yield client
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=_CONNECT_SECONDS)


class _RemoteWorkers:
    """The model's files and its fuzzing processes on one Dask worker.

    Dask holds it as a result, and drops it when the run ends or its client vanishes. That ends the processes and
    removes the files.
    """

    def __init__(self, job: FuzzJob, files: dict[str, bytes], version: str) -> None:
        self._parts = job, files, version
        self._lock = threading.Lock()
        self._pool: FuzzProcesses | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _RemoteWorkers, self._parts

    def run(self, order: Round) -> RoundResult:
        with self._lock:
            self._pool = self._pool or self._unpack()
        return self._pool.run(order)

    def _unpack(self) -> FuzzProcesses:
        """Write the files to this machine, and make the processes that fuzz them."""
        job, files, version = self._parts
        if version != __version__:
            raise RoundLost(f"a worker has shapefuzz {__version__}, and this run has {version}")
        resources = contextlib.ExitStack()
        weakref.finalize(self, resources.close)
        folder = resources.enter_context(scratch_folder())
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        settings = dataclasses.replace(job.settings, jobs=core_count())  # Dask gives each task one core
        if settings.compare and settings.compare.file:
            compare = dataclasses.replace(settings.compare, file=folder / _COMPARED / settings.compare.file.name)
            settings = dataclasses.replace(settings, compare=compare)
        pool = FuzzProcesses(dataclasses.replace(job, model=folder / _TESTED / job.model.name, settings=settings))
        resources.callback(pool.close)
        return pool


def _packed(folder: str, file: Path, model: WorkingModel | None) -> dict[str, bytes]:
    """A file and its weights under their own names, since a name says how a file is read."""
    paths = [file]
    if model:
        paths += model.weight_files
    return {f"{folder}/{path.relative_to(file.parent).as_posix()}": path.read_bytes() for path in paths}


class ClusterPool:
    """A WorkerPool on a Dask cluster."""

    # Each round carries the corpus over the network.
    round_seconds = 5.0

    def __init__(self, client: Any, job: FuzzJob, variant: Variant, reference: Reference | None) -> None:
        self._client = client
        files = _packed(_TESTED, job.model, variant.working)
        compare = job.settings.compare
        if compare and compare.file:
            files |= _packed(_COMPARED, compare.file, reference.working if reference else None)
        # As a task, and not as scattered data, the scheduler can make it again when its worker is lost.
        self._remote = client.submit(_RemoteWorkers, job, files, __version__, pure=False)
        self._running: set[Any] = set()
        self._size = 0
        self._counted_at = 0.0

    def size(self) -> int:
        """Return how many rounds the cluster can run at once. It is asked only now and then. Raises PoolLost."""
        if time.monotonic() - self._counted_at > _HEADCOUNT_SECONDS:
            try:
                if self._client.status != "running":
                    raise OSError("the connection has closed")
                self._size = sum(self._client.nthreads().values())
            except (OSError, RuntimeError) as error:
                raise PoolLost(str(error)) from None
            self._counted_at = time.monotonic()
        return self._size

    def start(self, order: Round) -> Future[RoundResult]:
        result: Future[RoundResult] = Future()

        def deliver(task: Any) -> None:
            try:
                result.set_result(task.result())
            except BaseException as error:  # a cancelled task raises no Exception
                result.set_exception(RoundLost(str(error) or type(error).__name__))
            self._running.discard(task)

        try:
            task = self._client.submit(_RemoteWorkers.run, self._remote, order, pure=False)
        except Exception as error:  # Dask raises a bare Exception on a closed connection
            raise PoolLost(str(error)) from None
        self._running.add(task)
        task.add_done_callback(deliver)
        return result

    def close(self) -> None:
        for task in (*self._running, self._remote):
            task.release()
