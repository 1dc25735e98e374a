"""Any other axis is repaired with doubts, which only a reference settles."""

import numpy as np
import onnx
import pytest

from hypothesis_onnx.model.declared_ranges import METADATA_KEY, DeclaredRange, read_declared_ranges
from shapefuzz.core.repairs import Doubt, NoRepairError, Obstacle, Verification
from shapefuzz.core.targets import Target
from shapefuzz.reports.repairs import refusal_text
from support.building import save
from support.static_exports import assert_computes, export

SIDES = ("x:2", "x:3")


def picture(body):
    return f"""g (float[1, 2, <<h>>, <<w>>] x) => (y) {{
        half = Conv <strides = [2, 2]> (x, $(2, 2, 1, 1))
        {body} }}""".replace("H", "((h + 1) // 2)").replace("W", "((w + 1) // 2)")


def at(body, h, w, opset=18):
    model = export(picture(body), opset, h=h, w=w)
    model.graph.output[0].type.tensor_type.elem_type = 1
    return model


LIKELY = {
    "flattened and folded back": "flat = Reshape(half, $[1, 2, <<H * W>>])\n y = Reshape(flat, $[1, 2, <<H>>, <<W>>])",
    "windows": """cut = Reshape(x, $[2, <<h // 4>>, 4, <<w // 4>>, 4])
        turned = Transpose <perm = [1, 3, 0, 2, 4]> (cut)
        y = Reshape(turned, $[<<h * w // 16>>, 2, 16])""",
    "resized to its peer": 'large = Resize(half, "", "", $[1, 2, <<h>>, <<w>>])\n y = Add(x, large)',
    "a pooled branch": """mean = GlobalAveragePool(half)
        large = Resize(mean, "", "", $[1, 2, <<H>>, <<W>>])
        y = Concat <axis = 1> (half, large)""",
    "a tiled branch": """mean = GlobalAveragePool(half)
        large = Tile(mean, $[1, 1, <<H>>, <<W>>])
        y = Concat <axis = 1> (half, large)""",
    "parted as it was joined": """rows = ReduceMean <keepdims = 0> (half, $[3])
        columns = ReduceMean <keepdims = 0> (half, $[2])
        both = Concat <axis = 2> (rows, columns)
        first, second = Split <axis = 2> (both, $[<<H>>, <<W>>])
        again = Slice(both, $[<<H>>], $[<<H + W>>], $[2])
        y = Add(second, again)""",
    "rows cut anew": """flat = ReduceMean(half, $[2])
        column = Transpose <perm = [0, 1, 3, 2]> (flat)
        square = Mul(flat, column)
        padded = Pad(square, $[0, 0, 0, 1, 0, 0, 0, 0])
        y = Reshape(padded, $[1, 2, <<W + 1>>, <<W>>])""",
    "a constant of one value": "ones = ConstantOfShape($[1, 1, <<H>>, <<W>>])\n y = Concat <axis = 1> (half, ones)",
}
TRAPS = {
    "divided by the width": "sum = ReduceSum(half, $[3])\n y = Div(sum, $<<float(W)>>)",
    "times one by the height": "sum = ReduceSum(half, $[2])\n y = Mul(sum, $<<1 / H>>)",
    "divided by the count": "sum = ReduceSum(half)\n y = Div(sum, $<<2.0 * H * W>>)",
    "the last column": "y = Gather <axis = 3> (half, $<<W - 1>>)",
    "the left half": "y = Slice(x, $[0], $[<<w // 2>>], $[3])",
    "a pool as large as the map": "y = AveragePool <kernel_shape = [<<H>>, <<W>>]> (half)",
    "a pool that only happens to be": "y = AveragePool <kernel_shape = [8, 8]> (half)",
    "a fixed size": 'y = Resize(half, "", "", $[1, 2, 16, 16])',
}


def second_export(folder, model):
    return Target("onnx", file=save(folder / "second.onnx", model))


@pytest.mark.parametrize("name", LIKELY)
def test_the_likeliest_reading_is_taken_and_is_still_a_doubt(repaired, name):
    repair, path = repaired(at(LIKELY[name], 16, 16), *SIDES)
    assert [doubt.facts for doubt in repair.doubts if doubt.what is Doubt.UNCONFIRMED] == [
        ("height", 16),
        ("width", 16),
    ]
    assert_computes(path, at(LIKELY[name], *((24, 8) if name == "windows" else (21, 10))))


@pytest.mark.parametrize("name", TRAPS)
def test_a_second_export_picks_the_reading(repaired, tmp_path, name):
    alone, _ = repaired(at(TRAPS[name], 16, 16), *SIDES)
    assert any(doubt.node for doubt in alone.doubts)
    reference = second_export(tmp_path, at(TRAPS[name], 24, 40))
    repair, path = repaired(at(TRAPS[name], 16, 16), *SIDES, compare=reference)
    assert (repair.doubts, repair.verified[0].what) == ((), Verification.LIKE_REFERENCE)
    assert_computes(path, at(TRAPS[name], 34, 18))


@pytest.mark.parametrize("h, w, doubt", [(24, 24, Doubt.GUESSED), (16, 24, Doubt.UNCONFIRMED)])
def test_a_second_export_settles_only_what_it_can_tell(repaired, tmp_path, h, w, doubt):
    body = TRAPS["divided by the width"]
    repair, _ = repaired(at(body, 16, 16), *SIDES, compare=second_export(tmp_path, at(body, h, w)))
    assert [remark.what for remark in repair.doubts] == [doubt]


def test_a_reference_that_no_reading_matches_is_a_refusal(repaired, tmp_path):
    body = "y = Mul(half, $<<W ** 0.5>>)"
    with pytest.raises(NoRepairError) as refusal:
        repaired(at(body, 16, 16), *SIDES, compare=second_export(tmp_path, at(body, 24, 40)))
    assert refusal.value.obstacle.what is Obstacle.UNLIKE_REFERENCE


def test_a_folded_grid_is_refused(repaired):
    with pytest.raises(NoRepairError) as refusal:
        repaired(at("y = Add(half, $(8, 8))", 16, 16), *SIDES)
    assert (refusal.value.obstacle.what, refusal.value.obstacle.facts[1]) == (Obstacle.FOLDED_TABLE, "[8, 8]")


def test_folded_positions_serve_shorter_inputs(repaired):
    graph = "g (float[1, <<n>>, 2] x) => (float[1, <<n>>, 2] y) { y = Add(x, positions) }"

    def positions(n):
        return {"positions": np.arange(2 * n, dtype=np.float32).reshape(n, 2)}

    repair, path = repaired(export(graph, tensors=positions, n=12), "x:1")
    assert Doubt.CUT_TABLE in {doubt.what for doubt in repair.doubts}
    assert_computes(path, export(graph, tensors=positions, n=5))


def test_a_first_axis_that_a_recurrent_layer_steps_along_is_a_length(repaired):
    graph = """g (float[<<n>>, 1, 3] x) => (float[<<n>>, 2] y) {
        all = GRU <hidden_size = 2> (x, $(1, 6, 3), $(1, 6, 2))
        y = Reshape(all, $[<<n>>, 2]) }"""
    repair, path = repaired(export(graph, n=5), "x:0")
    assert [doubt.facts for doubt in repair.doubts] == [("length", 5)]
    assert_computes(path, export(graph, n=8))


@pytest.mark.parametrize(("b", "t"), [(1, 20), (2, 10), (4, 5)])
def test_a_batch_and_a_length_that_are_pinned_by_their_product_are_both_freed(repaired, b, t):
    graph = """g (float[BATCH, 6, TIME] x) => (float[?, 3, ?] y) {
        halves = Reshape(x, $[<<b>>, 2, 3, <<t>>])  y = Gather <axis = 1> (halves, $1) }"""
    _, path = repaired(export(graph.replace("BATCH", "batch").replace("TIME", "time"), b=b, t=t))
    assert_computes(path, export(graph.replace("BATCH", "3").replace("TIME", "7"), b=3, t=7))


def test_a_cache_is_not_called_a_height(repaired):
    graph = """g (float[1, 2, 1, 4] x, float[1, 2, <<n>>, 4] past_key) => (float[1, 2, <<n + 1>>, 4] y) {
        y = Concat <axis = 2> (past_key, x) }"""
    _, path = repaired(export(graph, n=5), "past_key:2")
    assert onnx.load(path).graph.input[1].type.tensor_type.shape.dim[2].dim_param == "past"


@pytest.mark.parametrize(
    "last, is_suggested", [("Identity(sum)", True), ("Softmax <axis = 0> (sum)", False)], ids=["free", "mixed"]
)
def test_a_refusal_says_whether_the_batch_alone_can_be_freed(repaired, last, is_suggested):
    model = at(f"sum = Add(half, $(8, 8))\n y = {last}", 16, 16)
    with pytest.raises(NoRepairError) as refusal:
        repaired(model, "x:0", *SIDES)
    hint = "The batch alone can be freed, if you leave out --relax for x:2, x:3."
    assert (hint in refusal_text(refusal.value, str)) == is_suggested


def test_a_table_that_is_cut_on_two_axes_is_one_edit(repaired):
    graph = """g (float[1, 6] x) => (float[6, 6] y) {
        column = Transpose(x)
        pairs = Mul(x, column)
        y = Add(pairs, $(6, 6)) }"""
    repair, _ = repaired(export(graph), "x:1")
    assert [edit.facts for edit in repair.edits if edit.node] == [("[6, 6]", "[length, length]")]


def test_the_ranges_that_the_exporter_declared_stay_true(repaired):
    model = export("g (float[1, s27] x) => (float[1, s27] y) { y = Abs(x) }")
    model.graph.metadata_props.add(key=METADATA_KEY, value="{s27: VR[2, 128]}")
    _, path = repaired(model, "x:0")
    ranges = read_declared_ranges(onnx.load(path))
    assert ranges.problem is None
    assert list(ranges.axes.values()) == [DeclaredRange(0), DeclaredRange(2, 128)]
