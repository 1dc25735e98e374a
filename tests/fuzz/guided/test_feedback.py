"""What the instrumented copy measures, on the real runtime."""

import contextlib
import math
import threading

import pytest

from shapefuzz.core.settings import Settings
from shapefuzz.guided.feedback import Feedback
from shapefuzz.guided.probes import branches
from shapefuzz.model.variant import open_variant
from support.building import build, save
from support.gated_models import DEEP_LENGTH, HEALTHY, gated
from support.spaces import space_of

NESTED = """
nested (float[n] x) => (y) <int64 one = {1}, int64 two = {2}, int64 four = {4}> {
    n = Size(x)
    [is_long] long = Greater(n, two)
    [outer] y = If(long) <
        then_branch = looping () => (looped) {
            always = Equal(one, one)
            [loop] looped, turns = Loop(n, always, x) <
                body = step (int64 turn, bool going, carried) => (go_on, stepped, seen) {
                    go_on = Identity(going)
                    seen = Identity(turn)
                    [is_fifth] fifth = Equal(turn, four)
                    [inner] stepped = If(fifth) <
                        then_branch = special () => (negated) { negated = Neg(carried) },
                        else_branch = usual () => (same) { same = Identity(carried) }>
                }>
        },
        else_branch = short () => (plain) { plain = Relu(x) }>
}"""
SCANNED = """
scanned (float[n, 2] x) => (y, rows) <float[2] start = {0, 0}, float limit = {2.5}> {
    [scan] y, rows = Scan(start, x) <num_scan_inputs = 1, body = step (float[2] total, float[2] row) => (next, out) {
        sum = Add(total, row)
        out = Identity(row)
        top = ReduceMax <keepdims = 0> (sum)
        over = Greater(top, limit)
        [cap] next = If(over) <
            then_branch = capped () => (kept) { kept = Identity(total) },
            else_branch = free () => (grown) { grown = Identity(sum) }>
    }>
}"""
TABLE = """
table (float[n] x) => (y, z) <float[6] table = {1, 2, 3, 4, 5, 6}, int64 zero = {0}, int64 one = {1},
    int64[1] start = {0}, int64[1] from = {3}, int64[1] end = {99}> {
    n = Size(x)
    positions = Range(zero, n, one)
    [lookup] rows = Gather(table, positions)
    shape = Shape(x)
    [crop] cropped = Slice(table, start, shape)
    [tail] tail = Slice(x, from, end)
    total = ReduceSum(x)
    [spread] y = Add(rows, total)
    less = Sub(n, one)
    count = Cast <to = 1> (less)
    [share] z = Div(x, count)
}"""


@contextlib.contextmanager
def watching(tmp_path, graph, opset=18):
    with open_variant(save(tmp_path / "model.onnx", build(graph, opset)), Settings(), threading.Event()) as variant:
        space = space_of(graph)
        yield variant, space, Feedback(variant, space)


def named(feedback, recipe):
    pairs = zip(feedback.probes, feedback.read(recipe), strict=True)
    return {tuple(probe): reading for probe, reading in pairs if math.isfinite(reading)}


@pytest.mark.parametrize("opset", [11, 20])
def test_branches_and_trips_come_out_of_any_depth(tmp_path, opset):
    with watching(tmp_path, NESTED, opset) as (variant, space, feedback):
        short, middling, long = (space.recipe({"n": size}) for size in (2, 4, 7))
        assert feedback.taken(feedback.read(short)) == {("outer", "else_branch")}
        assert feedback.taken(feedback.read(middling)) == {("outer", "then_branch"), ("inner", "else_branch")}
        assert feedback.taken(feedback.read(long)) == set(branches(variant.graph)) - {("outer", "else_branch")}
        assert ("trips", "loop", 4) in feedback.features(middling, feedback.read(middling))
        assert ("trips", "loop", 0) in feedback.features(short, feedback.read(short))
        assert named(feedback, middling)["nearest", "is_fifth"] == -1
        assert named(feedback, long)["gap", "is_long"] == 5


def test_a_branch_inside_a_scan(tmp_path):
    with watching(tmp_path, SCANNED) as (_, space, feedback):
        few, many = (space.recipe({"n": size}, {"x": "fill=1"}) for size in (2, 3))
        assert feedback.taken(feedback.read(few)) == {("cap", "else_branch")}
        assert feedback.taken(feedback.read(many)) == {("cap", "else_branch"), ("cap", "then_branch")}


def test_tables_sizes_broadcasts_and_divisors(tmp_path):
    with watching(tmp_path, TABLE) as (_, space, feedback):
        assert named(feedback, space.recipe({"n": 4})) == {
            ("overrun", "lookup"): -2,
            ("overrun", "crop"): -2,
            ("size", "Range_positions"): 4,
            ("size", "crop"): 4,
            ("size", "tail"): 1,
            ("broadcast", "spread"): 3,
            ("broadcast", "share"): 3,
            ("divisor", "share"): 3,
        }
        assert named(feedback, space.recipe({"n": 6}))["overrun", "lookup"] == 0
        assert named(feedback, space.recipe({"n": 3}))["size", "tail"] == 0
        assert ("overrun", "lookup") not in named(feedback, space.recipe({"n": 0}))
        assert feedback.read(space.recipe({"n": 7})) == ()


def test_each_step_nearer_is_a_new_feature_and_the_model_is_untouched(tmp_path):
    with watching(tmp_path, gated(HEALTHY)) as (variant, space, feedback):
        seen = set()
        for distance in (128, 64, 16, 2, 1, 0):
            recipe = space.recipe({"length": DEEP_LENGTH - distance})
            features = {feature for feature in feedback.features(recipe, feedback.read(recipe)) if feature[0] == "gap"}
            assert features - seen
            seen |= features
        assert "shapefuzz" not in str(variant.model)


def test_text_is_not_subtracted(tmp_path):
    graph = 'text (string[n] x) => (bool[n] y) <string word = {"yes"}> { y = Equal(x, word) }'
    with watching(tmp_path, graph, 19) as (_, space, feedback):
        recipe = space.recipe({"n": 2})
        assert feedback.problem is None
        assert ("dim", "n", 2) in feedback.features(recipe, feedback.read(recipe))
