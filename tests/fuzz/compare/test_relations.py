"""Each relation, held against a model in plain NumPy that keeps it and one that breaks it."""

import numpy as np
import pytest

from hypothesis_onnx.semantics.values import PaddedAxis, RowLayout, StatefulInterface
from shapefuzz.checks import CHECKS
from shapefuzz.checks.batch_mixing import Copies
from shapefuzz.compare.padding import PADDING, PaddingScheme
from shapefuzz.compare.pieces import PIECES, Pieces
from shapefuzz.compare.tolerance import Tolerance
from shapefuzz.runtime.worker.thinning import Thinning

TOLERANCE = Tolerance(1e-6, 1e-6)
VALUES = np.random.default_rng(0).normal(size=(3, 7))


def holds(relation, params, feed, model):
    calls = relation.derive(feed, params, lambda feed, **_: model(**feed))
    return not TOLERANCE.differ(*relation.align(calls, "y", params))


@pytest.mark.parametrize(
    ("function", "layout", "expected"),
    [
        (lambda x: x - x.mean(1, keepdims=True), RowLayout(0), True),
        (lambda x: x - x.mean(0), RowLayout(0), False),
        (lambda x: x + np.arange(len(x))[:, None], RowLayout(0), False),
        (lambda x: x.reshape(-1), RowLayout(0, inner=None), True),
        (lambda x: x.T.reshape(-1), RowLayout(0, inner=None), False),
        (lambda x: x.T.reshape(-1), RowLayout(0, outer=None), True),
    ],
)
def test_copies_of_a_row_get_what_it_got_among_its_neighbours(function, layout, expected):
    params = Copies({"x": RowLayout(0)}, {"y": layout}, row=-1, quiet={})
    assert holds(CHECKS["batch_mixing"].relation, params, {"x": VALUES}, lambda x: {"y": function(x)}) == expected


@pytest.mark.parametrize("in_front", [False, True])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, mask: (x * mask).sum(1) / mask.sum(1), True),
        (lambda x, mask: (x * mask).mean(1), False),
        (lambda x, mask: x * 2, True),
        (lambda x, mask: x + x.shape[1], False),
    ],
)
def test_hidden_positions_change_no_real_one(function, expected, in_front):
    scheme = PaddingScheme(PaddedAxis({"x": 1}, {"mask": 1}), {"x": 0, "mask": 0}, in_front, 1, 0, 0)
    feed = {"x": VALUES, "mask": np.ones((3, 7), np.int64)}
    assert holds(PADDING, scheme, feed, lambda x, mask: {"y": function(x, mask)}) == expected


@pytest.mark.parametrize("cuts", ["mixed", "steps", "last step", "thirds", "halves"])
@pytest.mark.parametrize(("remembered", "expected"), [(100, True), (2, False)])
def test_pieces_with_their_cache_give_what_the_whole_gives(cuts, remembered, expected):
    def running_sum(x, past):
        return {"y": past[:, -remembered:].sum(1, keepdims=True) + x.cumsum(1), "present": np.hstack([past, x])}

    state = StatefulInterface({"x": 1}, [{"past": "present"}], caches={"past": 1}, is_decoder=True)
    params = Pieces(state, state.pairings[0], True, cuts, {"y": 1})
    assert holds(PIECES, params, {"x": VALUES, "past": np.zeros((3, 2))}, running_sum) == expected


def test_thinning_keeps_both_ends_and_leaves_other_outputs_whole():
    array = np.arange(2 * 101).reshape(2, 101)
    thinning = Thinning({"logits": (1, 3)})
    assert thinning.apply("logits", array).tolist() == [[0, 50, 100], [101, 151, 201]]
    assert thinning.apply("cache", array) is array
    assert Thinning({}, every_axis=2).apply("any", array).tolist() == [[0, 100], [101, 201]]
