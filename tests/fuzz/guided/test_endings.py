"""However a run or a part of it ends, nothing is lost and nothing is left."""

import json
import signal
import sys

import psutil
import pytest

from support.building import save
from support.command_line import shapefuzz
from support.gated_models import DEEP_LENGTH, HEALTHY, gated
from support.processes import Running, fuzz_workers_under, is_gone, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_ends_it_with_the_finding_already_reduced(tmp_path, name):
    save(tmp_path / "model.onnx", gated())
    with Running(tmp_path) as run:
        run.wait_until(lambda: "crashes/model/error-fault" in run.output)
        family = psutil.Process(run.process.pid).children(recursive=True)
        status, report = run.end(getattr(signal, name))
    (finding,) = report["findings"]
    assert status == 130
    assert report["interrupted"]
    assert finding["minimal"]
    assert finding["shapes"] == {"x": [1, DEEP_LENGTH]} and report["coverage"]["features"]
    assert family and all(map(is_gone, family))


def test_after_kill_9_no_process_is_left_and_the_next_run_resumes(tmp_path):
    save(tmp_path / "model.onnx", gated(HEALTHY))
    with Running(tmp_path, "--jobs", 2) as run:
        run.wait_until(lambda: len(run.corpus()) > 10 and len(fuzz_workers_under(run.process.pid)) == 2)
        family = psutil.Process(run.process.pid).children(recursive=True)
    wait_until(lambda: all(map(is_gone, family)), 60)
    kept = [json.loads(file.read_text()) for file in run.corpus()]
    ran = shapefuzz("fuzz", "model.onnx", "--max-cases", 50, "--report-json", "report.json", cwd=tmp_path)
    assert (ran.status, ran.report["coverage"]["resumed_recipes"]) == (0, len(kept))


def test_a_fuzzing_process_that_dies_is_replaced(tmp_path):
    save(tmp_path / "model.onnx", gated())
    with Running(tmp_path) as run:
        (worker,) = run.wait_until(lambda: fuzz_workers_under(run.process.pid))
        worker.kill()
        run.wait_until(lambda: "crashes/model/error-fault" in run.output)
        _, report = run.end(signal.SIGINT)
    assert report["coverage"]["lost_rounds"] == 1


def test_fuzzing_processes_that_keep_dying_end_the_run_with_the_reason(tmp_path):
    save(tmp_path / "model.onnx", gated(HEALTHY))
    with Running(tmp_path) as run:

        def kill_them():
            for worker in fuzz_workers_under(run.process.pid):
                if not is_gone(worker):
                    worker.kill()
            return run.process.poll() is not None

        wait_until(kill_them)
    assert run.process.returncode == 2
    assert "the fuzzing processes fail again and again: its process died of SIGKILL" in run.output
