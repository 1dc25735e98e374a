"""A real Dask cluster on 127.0.0.1, started with the commands that the manual gives."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading

import onnx
import psutil
import pytest

from hypothesis_onnx.errors import InputError
from shapefuzz.guided.cluster import connect
from support.building import build, save
from support.command_line import ENVIRONMENT, shapefuzz
from support.gated_models import DEEP_LENGTH, HEALTHY, gated
from support.processes import Running, fuzz_workers_under, is_gone, wait_until

pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")


class Cluster:
    def __init__(self, folder, stack):
        self.folder = folder
        self._stack = stack
        (folder / "tmp").mkdir(parents=True)
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        self.address = wait_until(self._address)

    def _address(self):
        with contextlib.suppress(OSError, ValueError):
            return json.loads((self.folder / "scheduler.json").read_text())["address"]

    def _start(self, *words):
        private = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *words, *private],
            cwd=self.folder,
            env=ENVIRONMENT | {"TMPDIR": str(self.folder / "tmp")},
            stderr=subprocess.DEVNULL,
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def add_worker(self):
        return self._start("worker", self.address, "--nthreads", "1", "--no-nanny")


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path / "cluster", stack)


def test_ships_the_model_survives_a_lost_worker_and_leaves_nothing(tmp_path, cluster):
    model = build(gated())
    model.graph.initializer.append(onnx.helper.make_tensor("gain", 1, [1, 1], b"\0\0\x80\x3f", raw=True))
    model.graph.node[-1].output[0] = "chosen"
    model.graph.node.append(onnx.helper.make_node("Mul", ["chosen", "gain"], ["y"]))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    first = cluster.add_worker()
    with Running(tmp_path, "--scheduler", cluster.address) as run:
        (orphan,) = run.wait_until(lambda: fuzz_workers_under(first.pid))
        first.kill()
        wait_until(lambda: is_gone(orphan))
        left_by_the_first = set(cluster.folder.glob("tmp/shapefuzz-*"))
        second = cluster.add_worker()
        run.wait_until(lambda: "crashes/model/error-fault" in run.output)
        assert not fuzz_workers_under(run.process.pid)
        family = psutil.Process(second.pid).children(recursive=True)
        status, report = run.end(signal.SIGTERM)
    assert (status, report["findings"][0]["shapes"]) == (130, {"x": [1, DEEP_LENGTH]})
    assert run.corpus() and family
    wait_until(lambda: all(map(is_gone, family)) and set(cluster.folder.glob("tmp/shapefuzz-*")) <= left_by_the_first)


def test_two_workers_share_the_cases_and_a_lost_scheduler_ends_nothing(tmp_path, cluster):
    save(tmp_path / "model.onnx", gated(HEALTHY))
    workers = [cluster.add_worker(), cluster.add_worker()]
    with Running(tmp_path, "--scheduler", cluster.address) as run:
        run.wait_until(lambda: run.corpus() and all(fuzz_workers_under(worker.pid) for worker in workers))
        cluster.scheduler.kill()
        run.wait_until(lambda: fuzz_workers_under(run.process.pid))
        status, report = run.end(signal.SIGINT)
    assert (status, report["findings"]) == (130, [])
    assert "so the run went on on this machine" in run.output


def test_an_unreachable_scheduler_is_a_clear_error(tmp_path):
    save(tmp_path / "model.onnx", gated())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        ran = shapefuzz("fuzz", "model.onnx", "--scheduler", address, cwd=tmp_path)
    assert ran.status == 2 and f"no Dask scheduler can be reached at '{address}'" in ran.err


@pytest.mark.parametrize(
    "address", ["", "127.0.0.1", "http://127.0.0.1:1", "tcp://127.0.0.1:99999", "tls://127.0.0.1:1"]
)
def test_an_address_that_cannot_work_is_refused_at_once(address):
    with pytest.raises(InputError, match="--scheduler"), connect(address, threading.Event()):
        pass


def test_without_the_extra_it_says_how_to_install_it(tmp_path):
    save(tmp_path / "model.onnx", gated())
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['distributed'] = None\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), ENVIRONMENT.get("PYTHONPATH")]))
    ran = shapefuzz("fuzz", "model.onnx", "--scheduler", "unused", cwd=tmp_path, env={"PYTHONPATH": path})
    assert ran.status == 2 and "dask extra" in ran.err


def test_a_reference_is_shipped_with_its_weights(tmp_path, cluster):
    model = build("g (float[n] x) => (float[n] y) { y = Mul(x, gain) }")
    model.graph.initializer.append(onnx.helper.make_tensor("gain", 1, [1], b"\0\0\x80\x3f", raw=True))
    save(tmp_path / "model.onnx", model)
    onnx.save(model, tmp_path / "first.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    cluster.add_worker()
    flags = ("--scheduler", cluster.address, "--compare", "onnx:first.onnx", "--report-json", "report.json")
    ran = shapefuzz("fuzz", "model.onnx", "--max-cases", 60, *flags, cwd=tmp_path)
    assert (ran.status, ran.report["coverage"]["lost_rounds"]) == (0, 0), ran.err
    assert ran.report["coverage"]["rounds"] > 0
