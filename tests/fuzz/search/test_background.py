"""A second core makes a search quicker, and changes nothing that it concludes."""

import threading

import pytest

from shapefuzz.core import settings
from shapefuzz.runtime.runner import GaveWay, Runner
from shapefuzz.search.background import Job
from support.trying import try_model

# Its runs are long enough to be worth a second worker. It mixes its batch, and needs an even width.
TWO_FAULTS = """
g (float[batch, 3, 96, width] x) => (float[batch, 16] y) {
    [conv] features = Conv <pads = [1, 1, 1, 1]> (x, $(16, 3, 3, 3))
    [pairs] paired = Reshape(features, $[0, 16, 96, 2, -1])
    [pool] pooled = ReduceMax <keepdims = 0> (paired, $[2, 3, 4])
    [mix] y = Softmax <axis = 0> (pooled)
}"""


def conclusions_on(cores, folder, monkeypatch, gives_way=False):
    """Return what the report concludes, and the threads that ran the model."""
    threads, run = set(), Runner.run

    def noting_the_thread(*arguments, **options):
        threads.add(threading.get_ident())
        if gives_way and threading.current_thread() is not threading.main_thread():
            raise GaveWay
        return run(*arguments, **options)

    folder.mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(settings, "core_count", lambda: cores)
        patch.setattr(Runner, "run", noting_the_thread)
        report = try_model(folder, TWO_FAULTS, max_cases=90, reduce_time=3).report
    findings = [(each.id, each.when, each.shapes, each.diagnosis.headline, each.case_nodes) for each in report.findings]
    return (report.cases, report.passed, findings), threads


def test_one_core_and_two_conclude_the_same_even_if_the_background_runs_short_of_memory(tmp_path, monkeypatch):
    alone, one_thread = conclusions_on(1, tmp_path / "one", monkeypatch)
    helped, two_threads = conclusions_on(2, tmp_path / "two", monkeypatch)
    assert len(one_thread) == 1
    assert len(two_threads) == 2
    assert helped == alone
    assert conclusions_on(2, tmp_path / "short", monkeypatch, gives_way=True)[0] == alone
    _, _, findings = alone
    assert len(findings) >= 2
    assert all(nodes for *_, nodes in findings)


def test_a_job_is_done_once():
    done = []
    job = Job(done.append)
    job.do("first")
    job.do("second")
    assert done == ["first"]


def test_a_job_that_was_dropped_is_never_done():
    done = []
    job = Job(done.append)
    job.drop()
    job.do("late")
    assert done == []


def test_the_error_of_a_job_goes_to_whoever_asks_for_its_result():
    job = Job(lambda oracle: 1 // 0)
    job.do(None)
    with pytest.raises(ZeroDivisionError):
        job.future.result()
