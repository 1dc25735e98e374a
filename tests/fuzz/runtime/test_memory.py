"""What --memory holds, and where its default comes from."""

import contextlib
import io
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from shapefuzz.cli.testing import plan_models
from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import Target, parse_target
from shapefuzz.runtime import memory
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import GaveWay, Runner
from shapefuzz.runtime.worker import wire
from support.building import build, save
from support.trying import try_model

MB = 2**20
# A runtime computes `table` while it loads the model, and keeps it.
FOLDED = """g (int64[n] x) => (float[n] y) {
    table = ConstantOfShape <value = float[1] {1}> ($[%d])
    y = Gather(table, x)
}"""
# For forty turns it holds two copies of as many floats as it is told.
HOLDING = """g (int64[1] x) => (float y) {
    many = ConstantOfShape <value = float[1] {1}> (x)
    last = Loop($40, $True, many) <body = b (int64 i, bool going, float[k] a) => (bool more, float[k] next) {
        more = Identity(going)
        next = Neg(a)
    }>
    y = ReduceMax <keepdims = 0> (last)
}"""
SPAWNING = """
import subprocess, sys
def model(x):
    subprocess.run([sys.executable, "-c", "import time; held = b'x' * 2**28; time.sleep(30)"])
    return x
"""


def open_runner(megabytes, target=None):
    settings = Settings(memory=megabytes * MB, timeout=60)
    return contextlib.closing(Runner(target or Target(), settings, threading.Event()))


def program(text):
    return Program(build(text).SerializeToString(), Path.cwd())


def folded(megabytes):
    return FOLDED % (megabytes * MB // 4)


def test_a_load_over_the_limit_is_ended_with_the_way_out(tmp_path):
    report = try_model(tmp_path, folded(900), memory=32 * MB, max_cases=5).report
    assert report.status == "untested"
    assert "loading it takes more than 32M on top of its weights" in report.error
    assert "Raise --memory" in report.error


def test_sessions_that_fit_only_one_at_a_time_take_turns():
    first, second = program(folded(300)), program(folded(300))
    with open_runner(400) as runner:
        for each in (first, second, first):
            assert runner.run(each, {"x": np.zeros(1, np.int64)}).ok


def test_the_workers_of_one_job_share_one_limit_and_take_turns():
    large, feed = program(folded(300)), {"x": np.zeros(1, np.int64)}
    with open_runner(400) as first, open_runner(400) as second:
        first.share_memory([second])
        assert second.run(large, feed).ok
        assert second.charged_bytes() > 200 * MB
        assert first.run(large, feed).ok
        assert second.charged_bytes() == 0


def test_the_background_gives_way_to_the_foreground():
    large, feed = program(folded(300)), {"x": np.zeros(1, np.int64)}
    with open_runner(400) as foreground, open_runner(400) as background:
        background.share_memory([], [foreground])
        assert foreground.run(large, feed).ok
        with pytest.raises(GaveWay):
            background.run(large, feed)
        assert foreground.charged_bytes() > 200 * MB


def test_a_caller_can_lower_the_limit_of_cases():
    holding, feed = program(HOLDING), {"x": np.array([16 * MB], np.int64)}
    with open_runner(1024) as runner:
        assert runner.run(holding, feed).ok
        runner.case_memory = 16 * MB
        assert runner.run(holding, feed).status == "out_of_memory"


@pytest.mark.parametrize(("megabytes", "comes_back"), [(64, False), (256, True)])
def test_outputs_come_back_only_if_there_is_room_to_compare_them(megabytes, comes_back):
    negation = program("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    with open_runner(megabytes) as runner:
        outcome = runner.run(negation, {"x": np.ones(2 * MB, np.float32)}, data=True)
    assert (outcome.outputs["y"].data is not None) == comes_back


@pytest.mark.skipif(sys.platform == "win32", reason="there, killing a worker leaves its children")
def test_the_children_of_a_worker_count():
    Path("source.py").write_text(SPAWNING)
    with open_runner(64, parse_target("python:source.py:model")) as runner:
        outcome = runner.run(Program("", Path.cwd(), outputs=("y",)), {"x": np.ones(1)})
    assert outcome.status == "out_of_memory"


@pytest.mark.parametrize("transposed", [False, True])
def test_a_large_feed_arrives_whole_and_half_a_message_is_an_end(transposed):
    array = np.arange(300 * 200, dtype=np.float32).reshape(300, 200)
    if transposed:
        array = array.T
    pipe = io.BytesIO()
    wire.send(pipe, wire.pack({"x": array}, without_copy=True))
    np.testing.assert_array_equal(wire.unpack(wire.receive(io.BytesIO(pipe.getvalue())))["x"], array)
    for length in (0, 5, 100_000):
        with pytest.raises(EOFError):
            wire.receive(io.BytesIO(pipe.getvalue()[:length]))


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/memory.max": "9000",
            "sys/fs/cgroup/job/memory.current": "5000",
            "sys/fs/cgroup/job/memory.stat": "anon 4000\ninactive_file 1000",
        },
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "9000",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "5000",
            "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 1000",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_the_limit_of_a_container_bounds_the_free_memory(tmp_path, files):
    assert memory.free_bytes(tmp_path) > 5000
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert memory.free_bytes(tmp_path) == 5000


@pytest.mark.parametrize(
    ("free", "flags", "limit"),
    [(64_000, {}, 4096), (3000, {}, 1024), (3000, {"jobs": 4}, 256), (3000, {"memory": 4096 * MB}, 4096)],
)
def test_the_default_is_at_most_half_of_what_is_free(monkeypatch, free, flags, limit):
    monkeypatch.setattr(memory, "free_bytes", lambda: free * MB)
    ((_, settings),) = plan_models([save(Path("model.onnx"), HOLDING)], flags)
    assert settings.memory == limit * MB
    assert settings.has_stated_memory == ("memory" in flags)
