"""Stated ranges of values and samples are tested, and set no false limit on a size."""

from pathlib import Path

import numpy as np
import pytest

from support.building import build, save
from support.command_line import FEW, command
from support.trying import try_model


def test_ids_that_are_stated_past_their_table_leave_the_proof(tmp_path):
    text = "g (int64[batch] ids) => (float[batch, 4] y) { y = Gather($(30, 4), ids) }"
    tried = try_model(tmp_path, text, values={"ids": "0..30"}, min_dim=1, max_cases=30, reduce_time=0)
    assert (tried.failure.op, tried.report.envelope.basis) == ("Gather", "proved")


@pytest.mark.parametrize(("flags", "status"), [([], 1), (["--sample", "k.npz"], 1), (["--where", "k <= 20"], 0)])
def test_a_stated_range_of_values_is_held_to_whatever_runs_first(flags, status):
    text = "g (float[batch, 20] x, int64[1] k) => (float[batch, n] y) { y, places = TopK(x, k) }"
    save(Path("model.onnx"), build(text))
    np.savez("k.npz", x=np.ones((1, 20), np.float32), k=np.array([5]))
    assert command("run", "model.onnx", "--values", "k=1..500", "--min-dim", 1, *flags, *FEW).status == status


def test_a_bad_id_in_a_sample_sets_no_limit_and_hides_none(tmp_path):
    text = """g (int64[1, length] ids) => (float[1, length, 4] y) {
        [words] found = Gather($(30, 4), ids)  count = Shape <start = 1> (ids)
        places = Slice($(1, 40, 4), $[0], count, $[1])  [positions] y = Add(found, places)
    }"""
    np.savez("real.npz", ids=np.array([[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 99, 12]]))
    report = try_model(tmp_path, text, samples=(Path("real.npz"),), min_dim=1, max_cases=60, reduce_time=0).report
    assert {finding.node: finding.diagnosis.headline for finding in report.failures} == {
        "words": "the model fails when 'ids' runs past the 30 rows of its table",
        "positions": "the model fails when length is over 40",
    }
    assert report.dims["length"].passed == ((1, 40),)
