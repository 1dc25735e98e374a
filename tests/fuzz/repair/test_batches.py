"""A freed batch gives what an export at the other batch gives."""

import numpy as np
import onnx
import pytest

from shapefuzz.core.repairs import Doubt, Edit, NoRepairError, Obstacle, Verification
from support.static_exports import assert_computes, export

ROW = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 24
EXPORTS = {
    "flatten": """g (float[<<b>>, 2, 3] x) => (float[<<b>>, 4] y) {
        flat = Reshape(x, $[<<b>>, -1])
        y = MatMul(flat, $(6, 4)) }""",
    "batch times heads, and a constant tiled over both": """g (float[<<b>>, 5, 6] x) => (float[<<b>>, 5, 8] y) {
        heads = Reshape(x, $[<<b>>, 5, 2, 3])
        first = Transpose <perm = [0, 2, 1, 3]> (heads)
        merged = Reshape(first, $[<<2 * b>>, 5, 3])
        scores = MatMul(merged, by_sample)
        apart = Reshape(scores, $[<<b>>, 2, 5, 4])
        back = Transpose <perm = [0, 2, 1, 3]> (apart)
        y = Reshape(back, $[<<b>>, 5, 8]) }""",
    "heads times batch": """g (float[<<b>>, 2, 5, 3] x) => (float[<<b>>, 2, 5, 4] y) {
        first = Transpose <perm = [1, 0, 2, 3]> (x)
        merged = Reshape(first, $[<<2 * b>>, 5, 3])
        scores = MatMul(merged, by_head)
        apart = Reshape(scores, $[2, <<b>>, 5, 4])
        y = Transpose <perm = [1, 0, 2, 3]> (apart) }""",
    "class token": """g (float[<<b>>, 3, 4] x) => (float[<<b>>, 4, 4] y) {
        token = Expand($(1, 1, 4), $[<<b>>, 1, 4])
        y = Concat <axis = 1> (token, x) }""",
    "recurrent state": """g (float[<<b>>, 5, 3] x) => (float[<<b>>, 2] y) {
        steps = Transpose <perm = [1, 0, 2]> (x)
        zero = ConstantOfShape($[1, <<b>>, 2])
        all, last = LSTM <hidden_size = 2> (steps, $(1, 8, 3), $(1, 8, 2), "", "", zero, zero)
        y = Squeeze(last, $[0]) }""",
    "a folded state that is expanded again": """g (float[<<b>>, 3] x) => (float[<<b>>, 3] y) {
        size = Shape(x)
        ones = ConstantOfShape <value = float[1] {1}> ($[<<b>>, 3])
        state = Expand(ones, size)
        y = Add(x, state) }""",
    "offsets of rows from a fixed axis": """g (float[<<b>>, 5] x) => (float[<<b>>] y) {
        length = Shape <start = 1> (x)
        starts = Mul($<<list(range(b))>>, length)
        best = ArgMax <axis = 1, keepdims = 0> (x)
        place = Add(best, starts)
        flat = Reshape(x, $[-1])
        y = Gather(flat, place) }""",
    "a norm that no Conv took in": """g (float[<<b>>, 3, 2] x) => (float[<<b>>, 3, 2] y) {
        y = BatchNormalization(x, $(3,), $(3,), $(3,), $[1.0, 2.0, 3.0]) }""",
    "a spatial transformer": """g (float[<<b>>, 2, 3] x) => (float[<<b>>, 4, 5, 2] y) {
        y = AffineGrid(x, $[<<b>>, 3, 4, 5]) }""",
    "neighbours in one flat table": """g (float[<<b>>, 3, 2] x) => (float[<<b>>, 3, 2] y) {
        nearest = ArgMax <axis = 2, keepdims = 0> (x)
        at = Add(nearest, offsets)
        flat = Reshape(x, $[<<3 * b>>, 2])
        all = Reshape(at, $[-1])
        picked = Gather(flat, all)
        y = Reshape(picked, $[<<b>>, 3, 2]) }""",
    "steps overwritten in all rows": """g (float[<<b>>, 2, 3] x) => (float[<<b>>, 4, 3] y) {
        steps = Transpose <perm = [1, 0, 2]> (x)
        zeros = ConstantOfShape($[4, <<b>>, 3])
        where = Reshape($[0, 2], $[2, 1])
        filled = ScatterND(zeros, where, steps)
        y = Transpose <perm = [1, 0, 2]> (filled) }""",
    "a strided view": """g (float[<<b>>, 3] x) => (float[<<b>>, 2] y) {
        flat = Reshape(x, $[-1])
        at = Add(offsets, $[2, 0])
        y = Gather(flat, at) }""",
    "Expand and Resize": """g (float[<<b>>, 1, 2, 2] x) => (float[<<b>>, 3, 4, 4] y) {
        wide = Expand(x, $[<<b>>, 3, 2, 2])
        y = Resize(wide, "", "", $[<<b>>, 3, 4, 4]) }""",
    "two views in one batch": """g (float[<<b>>, 3] x) => (float[<<b>>, 4] y) {
        other = Neg(x)
        both = Concat <axis = 0> (x, other)
        projected = MatMul(both, $(3, 4))
        left, right = Split <axis = 0> (projected, $[<<b>>, <<b>>])
        again = Slice(projected, $[<<b>>], $[<<2 * b>>], $[0])
        sum = Add(right, again)
        y = Mul(left, sum) }""",
    "one token of each row": """g (int64[<<b>>, 5] x) => (float[<<b>>, 3] y) {
        tokens = Gather($(4, 3), x)
        summed = CumSum(tokens, $1)
        flat = Flatten <axis = 2> (summed)
        last = ArgMax <axis = 1, keepdims = 0> (x)
        place = Add(last, $<<list(range(0, 5 * b, 5))>>)
        y = Gather(flat, place) }""",
    "a part of each row overwritten": """g (float[<<b>>, 1, 3] x) => (float[<<b>>, 2, 3] y) {
        zeros = ConstantOfShape($[<<b>>, 2, 3])
        y = ScatterND(zeros, places, x) }""",
    "a second input": """g (float[<<b>>, 3] x, float[<<b>>, 2] z, float[1] scale) => (float[<<b>>, 5] y) {
        both = Concat <axis = 1> (x, z)
        y = Mul(both, scale) }""",
    "a state that the caller gives": """g (float[<<b>>, 5, 3] x, float[1, <<b>>, 2] h) => (float[1, <<b>>, 2] y) {
        steps = Transpose <perm = [1, 0, 2]> (x)
        all, y = GRU <hidden_size = 2> (steps, $(1, 6, 3), $(1, 6, 2), "", "", h) }""",
    "a Squeeze without axes": """g (float[<<b>>, 4, 1] x) => (float[<<b>>, 2] y) {
        features = Squeeze(x)
        scores = MatMul(features, $(4, 2))
        y = Reshape(scores, $[-1, 2]) }""",
    "in a branch": """g (float[<<b>>, 2, 3] x) => (float[<<b>>, 6] y) {
        y = If($True) <
            then_branch = taken () => (float[<<b>>, 6] flat) { flat = Reshape(x, $[<<b>>, 6]) },
            else_branch = other () => (float[<<b>>, 6] same) { same = Flatten(x) }> }""",
}


def folded(b):
    places = np.array([[[row, 1]] for row in range(b)])
    offsets = 3 * np.arange(b).reshape(b, 1)
    return {"by_sample": np.tile(ROW, (b, 1, 1)), "by_head": ROW.repeat(b, 0), "places": places, "offsets": offsets}


@pytest.mark.parametrize("traced", [1, 2])
@pytest.mark.parametrize("name", EXPORTS)
def test_a_static_export_gets_a_batch(repaired, name, traced):
    repair, path = repaired(export(EXPORTS[name], 20, tensors=folded, b=traced), "x:0")
    assert repair.doubts == ()
    assert [proof.what for proof in repair.verified] == [Verification.SAME_NUMBERS, Verification.ROWS_ALONE]
    onnx.checker.check_model(path, full_check=True)
    for batch in (1, 4):
        assert_computes(path, export(EXPORTS[name], 20, tensors=folded, b=batch))


@pytest.mark.parametrize(
    "first, last",
    [
        ("Reshape(x, $[5, 1, 3])", "Reshape(all, $[1, 5, 4])"),
        ("Reshape(x, $[5, -1, 3])", "Reshape(all, $[1, -1, 4])"),
    ],
)
def test_a_transpose_that_a_simplifier_made_a_reshape_comes_back(repaired, first, last):
    graph = """g (float[<<b>>, 5, 3] x) => (float[<<b>>, 5, 4] y) {{
        steps = {}
        all = GRU <hidden_size = 2, direction = "bidirectional"> (steps, $(2, 6, 3), $(2, 6, 2))
        y = {} }}"""
    repair, path = repaired(export(graph.format(first, last), b=1), "x:0")
    assert Edit.MOVES_BATCH in {edit.what for edit in repair.edits}
    ending = "Identity(all)\n moved = Transpose <perm = [2, 0, 1, 3]> (all)\n y = Reshape(moved, $[3, 5, 4])"
    source = graph.format("Transpose <perm = [1, 0, 2]> (x)", ending).replace("y = Identity", "unused = Identity")
    assert_computes(path, export(source, b=3))


def test_the_batch_leaves_an_axis_that_a_node_works_along(repaired):
    graph = """g (float[<<b>>, 6] x) => (float[<<b>>, 6] y) {
        pairs = Reshape(x, $[3, 2])
        soft = Softmax <axis = 0> (pairs)
        y = Reshape(soft, $[1, 6]) }"""
    source = graph.replace("[3, 2]", "[-1, 3, 2]").replace("axis = 0", "axis = 1").replace("[1, 6]", "[-1, 6]")
    assert_computes(repaired(export(graph, b=1), "x:0")[1], export(source, b=3))


@pytest.mark.parametrize(
    "traced, body, obstacle",
    [
        (1, "mean = ReduceMean(x)\n y = Sub(x, mean)", Obstacle.MIXES_ROWS),
        (1, "y = Softmax <axis = 0> (x)", Obstacle.MIXES_ROWS),
        (2, "y = Add(x, $(2, 3))", Obstacle.FOLDED_TABLE),
        (2, "y = Slice(x, $[-1], $[-1000000000], $[0], $[-1])", Obstacle.MIXES_ROWS),
        # No node works along the batch, so only running the rows alone shows this one.
        (2, "count = Size(x)\n scale = Cast <to = 1> (count)\n y = Div(x, scale)", Obstacle.ROWS_DIFFER),
    ],
)
def test_rows_that_are_not_independent_are_refused(repaired, traced, body, obstacle):
    with pytest.raises(NoRepairError) as refusal:
        repaired(export(f"g (float[<<b>>, 3] x) => (float[<<b>>, 3] y) {{ {body} }}", b=traced), "x:0")
    assert refusal.value.obstacle.what is obstacle


@pytest.mark.parametrize(
    "output, body, doubt",
    [
        ("3", "y = Squeeze(x, $[0])", Doubt.BATCH_AXIS),
        ("3", "y = Squeeze(x)", Doubt.OTHER_RANK),
        ("1, 3", "noise = RandomNormalLike(x)\n y = Add(x, noise)", Doubt.RANDOM),
        ("1, 3", "y = Mul(x, $0.0)", Doubt.ROWS_ALIKE),
        ("1, 3", "q, scale, zero = DynamicQuantizeLinear(x)\n y = DequantizeLinear(q, scale, zero)", Doubt.QUANTISED),
        ("2, n", "large = Greater(x, $0.0)\n at = NonZero(large)\n y = Cast <to = 1> (at)", Doubt.NOT_COMPARED),
    ],
)
def test_what_rows_cannot_show_is_a_doubt(repaired, output, body, doubt):
    repair, _ = repaired(export(f"g (float[1, 3] x) => (float[{output}] y) {{ {body} }}"), "x:0")
    assert doubt in {remark.what for remark in repair.doubts}


def test_an_axis_whose_size_the_values_decide_is_a_doubt_beside_the_batch(repaired):
    graph = "g (float[1, 3] x, bool[3] keep) => (float[1, n] y) { y = Compress <axis = 1> (x, keep) }"
    repair, _ = repaired(export(graph), "x:0")
    assert Doubt.NOT_COMPARED in {remark.what for remark in repair.doubts}


@pytest.mark.parametrize("batch, relax", [("batch", ()), (1, ("x:0",))])
@pytest.mark.parametrize(
    "channels, boxes, body",
    [
        (1, 1, "y = RoiAlign <output_height = 2, output_width = 2> (x, $(1, 4), $[0])"),
        (2, 3, "y = RoiAlign <output_height = 2, output_width = 2> (x, $(3, 4), $[0, 0, 0])"),
        (1, 1, "box = Mul($(1, 5), $0.0)\n y = MaxRoiPool <pooled_shape = [2, 2]> (x, box)"),
    ],
)
def test_pictures_are_not_passed_off_as_channels(repaired, batch, relax, channels, boxes, body):
    graph = f"g (float[{batch}, {channels}, 4, 4] x) => (float[{boxes}, {channels}, 2, 2] y) {{ {body} }}"
    with pytest.raises(NoRepairError):
        repaired(export(graph), *relax)


@pytest.mark.parametrize(
    "body",
    [
        "scores = Mul(x, $0.01)\n scaled = Mul(scores, wrong)\n boxes = Add(x, $1000.0)\n"
        "y = Concat <axis = 1> (scaled, scaled, boxes)",
        "scaled = Mul(x, wrong)\n tiny = Mul(scaled, $1e-8)\n y = Concat <axis = 1> (tiny, tiny, tiny)",
    ],
    ids=["beside large numbers", "in a tiny output"],
)
def test_a_small_difference_between_rows_is_seen(repaired, body):
    graph = f"""g (float[1, 3] x) => (float[1, 9] y) {{
        count = Size(x)
        wrong = Cast <to = 1> (count)
        {body} }}"""
    with pytest.raises(NoRepairError) as refusal:
        repaired(export(graph), "x:0")
    assert refusal.value.obstacle.what is Obstacle.ROWS_DIFFER
