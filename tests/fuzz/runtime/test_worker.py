"""The worker and its supervisor, with real processes."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.targets import Target
from shapefuzz.runtime import runner as supervisor
from shapefuzz.runtime.child import how_it_ended
from shapefuzz.runtime.launching import ForkServer
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import Runner
from support.building import build, save
from support.command_line import COMMAND, ENVIRONMENT
from support.models import ABORTING_GRU, ENDLESS_LOOP
from support.runtimes import skip_unless_it_kills_the_runtime

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs signals and named pipes")
forks = pytest.mark.skipif(not ForkServer.IS_POSSIBLE, reason="workers are forked only on Linux")
either_way = pytest.mark.parametrize("bench", ["forked where possible", "started afresh"], indirect=True)
DOUBLE = "g (float[n] x) => (float[n] y) { y = Add(x, x) }"
FILL = """g (int64[1] x) => (float y) {
    many = ConstantOfShape <value = float[1] {1}> (x)
    sums = CumSum(many, $0)
    y = ReduceMax <keepdims = 0> (sums)
}"""
PATIENCE = 60


def ones(size):
    return {"x": np.ones(size, np.float32)}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_fork_server(process):
    with contextlib.suppress(psutil.Error):
        return "forking" in process.cmdline() and process.ppid() == os.getpid()


def cpu_seconds(process):
    return process.cpu_times().user


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.runner = Runner(Target(), Settings(timeout=PATIENCE, memory=64 * 2**20), threading.Event())
        self._others = psutil.Process().children(recursive=True)

    def program(self, text):
        return Program(build(text).SerializeToString(), self.folder)

    def processes(self):
        return [child for child in psutil.Process().children(recursive=True) if child not in self._others]

    def workers(self):
        return [process for process in self.processes() if not is_fork_server(process)]

    def assert_it_still_works(self):
        assert self.runner.run(self.program(DOUBLE), ones(3)).outputs["y"].data.tolist() == [2, 2, 2]

    def run_for_ever(self, meanwhile):
        """Calls `meanwhile` with the worker, once that is deep in a loop."""
        endless = self.program(ENDLESS_LOOP)
        assert self.runner.load(endless).ok
        [worker] = self.workers()
        idle = cpu_seconds(worker)

        def act():
            wait_until(lambda: cpu_seconds(worker) > idle + 0.03)
            meanwhile(worker)

        threading.Thread(target=act, daemon=True).start()
        return self.runner.run(endless, ones(1))


@pytest.fixture
def bench(request, tmp_path, monkeypatch):
    if getattr(request, "param", None) == "started afresh":
        monkeypatch.setattr(ForkServer, "IS_POSSIBLE", False)
    bench = Bench(tmp_path)
    yield bench
    bench.runner.close()
    assert bench.processes() == []


def test_one_worker_outlives_errors_and_load_errors(bench):
    bench.assert_it_still_works()
    workers = bench.workers()
    error = bench.runner.run(bench.program("g (float[n] x) => (float[2] y) { y = Reshape(x, $[2]) }"), ones(3))
    refusal = bench.runner.run(bench.program("g (float[n] x) => (float[n] y) { y = Not(x) }"), ones(3))
    assert error.status == "error"
    assert not error.at_load
    assert refusal.status == "load_error"
    assert refusal.at_load
    bench.assert_it_still_works()
    assert bench.workers() == workers


def test_an_evicted_model_is_loaded_again(bench):
    programs = [bench.program(f"g (float[n] x) => (float[n] y) {{ y = Mul(x, ${n}.0) }}") for n in range(6)]
    results = [bench.runner.run(program, ones(1)).outputs["y"].data.item() for program in programs * 2]
    assert results == [*range(6)] * 2


def test_a_large_output_is_summed_up_unless_its_data_is_asked_for(bench):
    logarithm = bench.program("g (float[n] x) => (float[n] y) { y = Log(x) }")
    feed = {"x": np.arange(100, dtype=np.float32)}
    assert bench.runner.run(logarithm, feed).outputs["y"] == ((100,), "float32", False, True, None)
    assert bench.runner.run(logarithm, feed, data=True).outputs["y"].data[1] == 0


@posix_only
def test_an_abort_in_a_kernel_is_a_crash(bench):
    path = save(bench.folder / "gru.onnx", build(ABORTING_GRU))
    skip_unless_it_kills_the_runtime(path, (5, 0, 2))
    outcome = bench.runner.run(Program(str(path), bench.folder), ones((5, 0, 2)))
    assert outcome.status == "crash"
    assert outcome.message.startswith("the process died of SIG")
    bench.assert_it_still_works()


@posix_only
@either_way
@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("SIGSEGV", "crash", "died of SIGSEGV"),
        ("SIGKILL", "out_of_memory", "the system killed"),
        ("SIGTERM", "crash", "died of SIGTERM"),
        ("SIGSTOP", "hang", "stopped from outside"),
    ],
)
def test_a_worker_that_dies_of_a_signal_is_replaced(bench, name, status, words):
    outcome = bench.run_for_ever(lambda worker: worker.send_signal(signal.Signals[name]))
    assert outcome.status == status
    assert words in outcome.message
    bench.assert_it_still_works()


@posix_only
@either_way
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGSTOP"])
def test_a_signal_from_outside_is_never_a_failure_to_load(bench, name):
    assert bench.runner.version
    bench.workers()[0].send_signal(signal.Signals[name])
    bench.assert_it_still_works()


@posix_only
@pytest.mark.parametrize("bench", ["started afresh"], indirect=True)
def test_a_worker_that_is_killed_as_it_starts_is_no_broken_installation(bench):
    bench.runner.start()
    bench.workers()[0].kill()
    bench.assert_it_still_works()


@forks
def test_runners_share_one_import_and_a_restart_needs_none(bench):
    with contextlib.closing(Runner(Target(), Settings(), threading.Event())) as other:
        for runner in (bench.runner, other, other):
            runner.restart()
            assert runner.run(bench.program(DOUBLE), ones(1)).ok
        [fork_server] = filter(is_fork_server, bench.processes())
        assert [worker.ppid() for worker in bench.workers()] == [fork_server.pid] * 2
    bench.assert_it_still_works()


@forks
def test_workers_are_started_afresh_once_their_fork_server_is_killed(bench):
    outcome = bench.run_for_ever(lambda worker: worker.parent().kill())
    assert not outcome.ok
    assert "killed" in outcome.message
    bench.assert_it_still_works()


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (0xC00000FD, "died of a stack overflow"),
        (0xC0000374, "died of heap corruption"),
        (0xC0000135, "ended with status 0xC0000135"),
        (3, "ended with status 3"),
    ],
)
def test_an_exit_status_of_windows_can_be_read(status, words):
    assert how_it_ended(status) == words


@either_way
def test_a_hang_ends_its_worker_and_is_charged_to_no_budget(bench):
    endless = bench.program(ENDLESS_LOOP)
    assert bench.runner.run(endless, ones(8)).ok
    [worker] = bench.workers()
    outcome = bench.runner.run(endless, ones(1), timeout=0.2)
    assert (outcome.status, outcome.message) == ("hang", "no result after 0.2 s")
    assert outcome.seconds > 0
    assert is_gone(worker)
    bench.assert_it_still_works()


def test_a_case_over_the_memory_limit_is_stopped(bench):
    fill = bench.program(FILL)
    assert bench.runner.run(fill, {"x": np.array([1000], np.int64)}).ok
    assert bench.runner.run(fill, {"x": np.array([2**27], np.int64)}).status == "out_of_memory"
    bench.assert_it_still_works()


def test_an_allocation_that_the_system_refuses_is_out_of_memory(bench):
    assert bench.runner.run(bench.program(FILL), {"x": np.array([2**50], np.int64)}).status == "out_of_memory"


@posix_only
def test_loading_has_a_time_limit_too(bench, monkeypatch):
    os.mkfifo(stalled := bench.folder / "stalled.onnx")
    with monkeypatch.context() as patch:
        patch.setattr(supervisor, "_LOAD_TIMEOUTS", 0.2 / PATIENCE)
        outcome = bench.runner.load(Program(str(stalled), bench.folder))
    assert outcome.status == "hang"
    assert outcome.at_load
    bench.assert_it_still_works()


def test_a_stop_ends_the_case_in_flight(bench):
    with pytest.raises(Interrupted):
        bench.run_for_ever(lambda worker: bench.runner.stop.set())
    assert bench.workers() == []


@posix_only
def test_the_worker_leaves_ctrl_c_to_its_supervisor(bench):
    bench.assert_it_still_works()
    [worker] = bench.workers()
    worker.send_signal(signal.SIGINT)
    bench.assert_it_still_works()
    assert os.getpgid(worker.pid) == worker.pid


def test_telemetry_is_off_in_the_worker_whatever_the_parent_has(bench, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    bench.assert_it_still_works()
    assert bench.workers()[0].environ()["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_module_in_the_working_folder_does_not_shadow_the_runtime(bench, monkeypatch):
    (bench.folder / "onnxruntime.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(bench.folder)
    bench.assert_it_still_works()


def test_a_busy_worker_ends_when_its_parent_is_killed(tmp_path):
    save(tmp_path / "endless.onnx", build(ENDLESS_LOOP))
    command = [*COMMAND, "run", "endless.onnx", "--dim", "length=1", "--timeout", "1h"]
    environment = ENVIRONMENT | {"TMPDIR": str(tmp_path)}  # a killed process cannot clear its scratch folder
    parent = psutil.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.DEVNULL)
    workers = []
    try:
        wait_until(lambda: any(cpu_seconds(child) > 0.7 for child in parent.children(recursive=True)))
        workers = parent.children(recursive=True)
        parent.kill()
        wait_until(lambda: all(map(is_gone, workers)))
    finally:
        for process in (parent, *workers):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        parent.wait()


def test_the_main_process_never_imports_the_runtime(tmp_path):
    save(tmp_path / "model.onnx", build(DOUBLE))
    code = (
        "import sys, shapefuzz\n"
        "report = shapefuzz.check('model.onnx', max_cases=5)\n"
        "print(report.status, 'onnxruntime' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.stdout == "passed False\n", done.stderr
