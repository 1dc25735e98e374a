"""Without --relax: what is baked into dims that the file declares dynamic."""

import contextlib
import math

import onnx
import pytest

from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.model.naming import normalise
from shapefuzz.core.repairs import Doubt, Edit, NoRepairError, Obstacle, Verification
from shapefuzz.repair.narrowing import require_no_narrowing
from shapefuzz.search.probe import read_proof
from support.static_exports import assert_computes, export

FLATTEN = """g (float[{b}, 2, 3] x) => (float[{b}, 4] y) {{
    [flatten] flat = Reshape(x, ${target})
    y = MatMul(flat, $(6, 4)) }}"""


def edits(repair):
    return [(edit.node, *edit.facts) for edit in repair.edits]


@pytest.mark.parametrize("target", [[1, -1], [4, 6], [-1, -1]])
def test_a_baked_batch_takes_one_edit(repaired, target):
    repair, path = repaired(export(FLATTEN.format(b="batch", target=target)))
    assert (edits(repair), repair.doubts) == ([("flatten", str(target), "[-1, 6]")], ())
    assert_computes(path, export(FLATTEN.format(b=3, target=[3, 6])))


def test_two_wildcards_that_nothing_decides_are_a_doubt(repaired):
    repair, _ = repaired(export("g (float[batch, 2, 3] x) => (float[n, m] y) { y = Reshape(x, $[-1, -1]) }"))
    assert [doubt.what for doubt in repair.doubts] == [Doubt.WILDCARDS]


def test_a_length_in_a_computed_target_leaves_the_batch_alone(repaired):
    graph = """g (float[{b}, {n}, 6] x) => (float[{b}, {n}, 2, 3] y) {{
        first = Shape <end = 1> (x)
        target = Concat <axis = 0> (first, $[{baked}, 2, 3])
        [heads] y = Reshape(x, target) }}"""
    repair, path = repaired(export(graph.format(b="batch", n="length", baked=12)))
    assert edits(repair) == [("heads", "[batch, 12, 2, 3]", "[batch, length, 2, 3]")]
    assert_computes(path, export(graph.format(b=3, n=5, baked=5)))


def test_a_squeeze_names_the_axes_that_it_always_drops(repaired):
    repair, path = repaired(export("g (float[batch, 3, 1] x) => (float[batch, 3] y) { y = Squeeze(x) }", 12))
    assert ([edit.what for edit in repair.edits], repair.doubts) == ([Edit.NAMES_AXES], ())
    assert_computes(path, export("g (float[1, 3, 1] x) => (float[1, 3] y) { y = Squeeze(x, $[2]) }"))


# The variance of a single step is 0. With a window of 8, the smallest input that runs has just one.
NORMALISED = """g (float[batch, 3, length] x) => (float[batch, 3] y) {
    steps = AveragePool <kernel_shape = [8]> (x)
    mean = ReduceMean <axes = [2]> (steps)
    centred = Sub(steps, mean)
    squares = Mul(centred, centred)
    spread = ReduceMean <axes = [2]> (squares)
    nothing = Sub(spread, spread)
    ratio = Div(spread, spread)
    y = Squeeze(ratio) }"""


def lengths_with_same_numbers(repair):
    notes = [note for note in repair.verified if note.what is Verification.SAME_NUMBERS]
    return [shapes["x"][2] for note in notes for shapes in note.facts]


def test_the_same_numbers_are_claimed_only_at_a_size_that_gives_numbers(repaired):
    repair, _ = repaired(export(NORMALISED, 12))
    assert min(lengths_with_same_numbers(repair)) > 8


def test_a_model_that_gives_only_nan_is_not_verified(repaired):
    repair, _ = repaired(export(NORMALISED.replace("Div(spread, spread)", "Div(nothing, nothing)"), 12))
    assert lengths_with_same_numbers(repair) == []
    assert Doubt.NOT_COMPARED in [doubt.what for doubt in repair.doubts]


def test_stale_shapes_go(repaired):
    graph = "g (float[batch, 3] x) => (float[1, 3] y) <float[1, 3] inner> { inner = Abs(x)\n y = Neg(inner) }"
    repair, path = repaired(export(graph))
    assert edits(repair) == [(None, "y", "float32[batch, 3]"), (None,)]
    assert not onnx.load(path).graph.value_info


@pytest.mark.parametrize(
    "body, obstacle",
    [
        ("y = Abs(x)", Obstacle.NOTHING_TO_REPAIR),
        ("flat = Reshape(x, $[-1])\n y = Reshape(flat, $[-1, 3])", Obstacle.NOTHING_TO_REPAIR),
        ("y = Add(x, $(5, 3))", Obstacle.FOLDED_TABLE),
        ("y = Reshape(x, $[7, 0, 0, 0])", Obstacle.NO_INPUT),
    ],
)
def test_nothing_is_made_up(repaired, body, obstacle):
    with pytest.raises(NoRepairError) as refusal:
        repaired(export(f"g (float[batch, 3] x) => (float[batch, 3] y) {{ {body} }}"))
    assert refusal.value.obstacle.what is obstacle


MERGED = """g (float[batch, 3] x) => (float[{}] y) {{
    row = Reshape(x, $[1, -1])
    shares = Softmax(row)
    y = Reshape(shares, ${}) }}"""


def test_numbers_that_change_where_the_original_runs_are_a_doubt(repaired):
    repair, path = repaired(export(MERGED.format("batch, 3", [-1, 3])))
    assert [doubt.what for doubt in repair.doubts] == [Doubt.OVERRULES_LAYOUT]
    assert_computes(path, export("g (float[4, 3] x) => (float[4, 3] y) { y = Softmax(x) }"))


def test_rows_that_no_output_promises_stay_merged(repaired):
    with pytest.raises(NoRepairError):
        repaired(export(MERGED.format("1, all", [1, -1])))


def test_rows_are_not_left_merged_in_an_output_that_has_no_room_for_them(repaired):
    graph = "g (float[{}, 2, 6] x) => (float[{}, 3, 4] y) {{ y = Reshape(x, $[{}, -1, 4]) }}"
    repair, path = repaired(export(graph.format("batch", 1, 1)))
    assert [doubt.what for doubt in repair.doubts] == [Doubt.OVERRULES]
    assert_computes(path, export(graph.format(3, 3, 3)))


def test_sides_that_only_their_product_pins_are_read_at_the_traced_sizes(repaired):
    graph = """g (float[1, 2, {}, {}] x) => (float[1, 2, ?, ?] y) {{
        flat = Reshape(x, $[1, 2, <<h * w>>])
        soft = Softmax(flat)
        y = Reshape(soft, $[1, 2, <<h>>, <<w>>]) }}"""
    assert_computes(repaired(export(graph.format("h", "w"), h=12, w=16))[1], export(graph.format(5, 7), h=5, w=7))


def test_the_batch_is_not_moved_off_the_axis_that_an_output_declares(repaired):
    graph = """g (float[batch, 3, 2] x, float[batch, 1] scale) => (float[batch, 3, 2] y) {
        one = Squeeze(scale, $[0])
        pair = Concat <axis = 0> (one, one)
        y = Mul(x, pair) }"""
    with pytest.raises(NoRepairError) as refusal:
        repaired(export(graph))
    assert refusal.value.obstacle.what is Obstacle.MISPLACES_BATCH


def test_a_copy_that_refuses_an_input_of_the_original_is_not_written(repaired):
    """The original takes any sides whose product is 64, and windows of 4 x 4 would not."""
    graph = """g (float[1, h, w] x) => (float[?, 16] y) {
        cut = Reshape(x, $[2, 4, 2, 4])
        turned = Transpose <perm = [0, 2, 1, 3]> (cut)
        y = Reshape(turned, $[4, 16]) }"""
    with pytest.raises(NoRepairError) as refusal:
        repaired(export(graph))
    obstacle = refusal.value.obstacle
    assert obstacle.what is Obstacle.NARROWS
    assert math.prod(obstacle.facts[0]["x"]) == 64


@pytest.mark.parametrize(
    "copy_body, narrows",
    [
        ("y = Add(a, b)", False),
        ("size = Shape(a)\n same = Reshape(b, size)\n y = Add(a, same)", True),
        # The analysis cannot tell how many elements Compress keeps, so only a run shows this one.
        (
            "all = Equal(a, a)\n kept = Compress(a, all)\n size = Shape(kept)\n same = Reshape(b, size)\n"
            "y = Add(a, same)",
            True,
        ),
    ],
)
def test_either_side_of_a_broadcast_must_still_be_allowed_to_be_1(opened, copy_body, narrows):
    graph = "g (float[?] a, float[?] b) => (float[?] y) {{ {} }}"
    original = opened(export(graph.format("y = Add(a, b)")))
    copy = export(graph.format(copy_body))
    normalise(copy, "copy")
    proof = read_proof(original, Overrides(min_dim=1))
    base = proof.space.recipe(dict.fromkeys(proof.space.dims, 4))
    with pytest.raises(NoRepairError) if narrows else contextlib.nullcontext():
        require_no_narrowing(original, original.edited(copy), proof.space, proof.analysis, base)


def test_indices_that_count_the_rows_already_get_no_offsets(repaired):
    graph = """g (float[{b}, 5] x) => (float[{b}, 1] y) {{
        size = Shape(x)
        count = Gather(size, $0)
        rows = Range($0, count, $1)
        starts = Mul(rows, $5)
        best = ArgMax <axis = 1, keepdims = 0> (x)
        places = Add(starts, best)
        flat = Reshape(x, $[-1])
        picked = Gather(flat, places)
        [column] y = Reshape(picked, $[{baked}, 1]) }}"""
    repair, path = repaired(export(graph.format(b="batch", baked=1)))
    assert edits(repair) == [("column", "[1, 1]", "[-1, 1]")]
    assert_computes(path, export(graph.format(b=3, baked=3)))
