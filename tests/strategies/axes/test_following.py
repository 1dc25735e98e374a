"""Whole graphs. Each proof is run in ONNX Runtime, and so is each suspect, which must really mix the rows."""

import numpy as np
import pytest

from hypothesis_onnx.axes import Fate, How, Place, follow_axis
from hypothesis_onnx.shapes.conditions import FALSE, TRUE
from hypothesis_onnx.shapes.sizes import TooComplexError, variable
from support.building import build_from_parts
from support.operator_cases import attempt
from support.rows import Followed, rows_stay_apart
from support.spaces import runner

X = "float[batch, time, 4] x"
SIZES = """shape = Shape(x) b = Gather(shape, $0) t = Gather(shape, $1) bs = Unsqueeze(b, $[0]) ts = Unsqueeze(t, $[0])
    rows = Range($0, b, $1) column = Unsqueeze(rows, $[1]) steps = Range($0, t, $1)"""
POINT = {"batch": 3, "time": 4}
ZEROS = "wanted = Concat<axis = 0>(bs, $[4]) zeros = ConstantOfShape(wanted)"


def followed(body, inputs=X, outputs="y", **tensors):
    return Followed(build_from_parts(inputs, f"{SIZES} {body}", outputs, **tensors))


def stays_apart(model, flow, point=POINT):
    random, run = np.random.default_rng(0), runner(model.model, is_optimised=False)

    def feed():
        shapes = {port.name: [point.get(size, size) for size in port.shape] for port in model.inputs}
        return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}

    return rows_stay_apart(flow, lambda given: attempt(run, given), model.axes(["batch"]), point, feed(), feed())


def loop(body, limit="t", state="zeros"):
    return f"""{ZEROS} y, all = Loop({limit}, $True, {state}) <body = g (int64 i, bool go, h) => (bool on, new, each) {{
        on = Identity(go) {body} each = Identity(new) }}>"""


INDEPENDENT = {
    "a cut that a later guard rules out": """[n] pairs = Reshape(x, $[-1, 8]) s = Softmax(pairs)
        back = Concat<axis = 0>(bs, $[-1, 8]) y = Reshape(s, back)""",
    "attention with the heads folded into the batch": """h = Reshape(x, $[0, 0, 2, 2])
        p = Transpose<perm = [0, 2, 1, 3]>(h) folded = Concat<axis = 0>($[-1], ts, $[2]) q = Reshape(p, folded)
        k = Transpose<perm = [0, 2, 1]>(q) s = MatMul(q, k) w = Softmax(s) a = MatMul(w, q) y = Reshape(a, shape)""",
    "time first": """p = Transpose<perm = [1, 0, 2]>(x) f = Reshape(p, $[-1, 4]) m = MatMul(f, $(4, 4))
        back = Concat<axis = 0>(ts, bs, $[4]) y = Reshape(m, back)""",
    "a class token": """one = Concat<axis = 0>(bs, $[1, 4]) token = Expand($(1, 1, 4), one)
        y = Concat<axis = 1>(token, x)""",
    "a bias tiled for each row": """times = Concat<axis = 0>(bs, $[1]) bias = Tile($(4, 1), times)
        p = Transpose<perm = [0, 2, 1]>(x) folded = Concat<axis = 0>($[-1], ts) f = Reshape(p, folded)
        y = Add(f, bias)""",
    "a table of zeros cut to the batch": """zeros = Slice($[0.0, 0, 0, 0], $[0], bs)
        u = Unsqueeze(zeros, $[1, 2]) y = Add(x, u)""",
    "joined along the batch and split": """n = Neg(x) both = Concat<axis = 0>(x, n) s = Softmax(both)
        first = Slice(s, $[0], bs) second = Slice(s, bs, $[9999999999]) y = Mul(first, second)""",
    "each row by its number": "y = Gather(x, rows)",
    "each row twice": "twice = Mul(b, $2) all = Range($0, twice, $1) own = Div(all, $2) y = Gather(x, own)",
    "a flattened mask": """flat = Reshape(x, $[-1, 4]) starts = Mul(column, t) at = Add(starts, steps)
        y = Gather(flat, at)""",
    "the best token of each row": """m = ReduceMax<keepdims = 0>(x, $[2]) best = ArgMax<axis = 1, keepdims = 0>(m)
        flat = Reshape(x, $[-1, 4]) starts = Mul(rows, t) at = Add(best, starts) y = Gather(flat, at)""",
    "coordinates": """m = ReduceMax<keepdims = 0>(x, $[2]) best = ArgMax<axis = 1>(m)
        at = Concat<axis = 1>(column, best) y = GatherND(x, at)""",
    "an assignment to a slice": """zero = Mul(column, $0) at = Concat<axis = 1>(column, zero)
        m = ReduceMax<keepdims = 0>(x, $[1]) y = ScatterND(x, at, m)""",
    "a division by the length": "n = Cast<to = 1>(t) y = Div(x, n)",
    "a mix that no output needs": "unused = Softmax<axis = 0>(x) y = Relu(x)",
    "only the shape of a mix": "s = Softmax<axis = 0>(x) same = Shape(s) y = Reshape(x, same)",
    "a branch on the length": """long = Greater(t, $2) y = If(long) <then_branch = a () => (p) { p = Relu(x) },
        else_branch = c () => (q) { q = Softmax(x) }>""",
    "a loop over time": loop("now = Gather<axis = 1>(x, i) sum = Add(h, now) new = Tanh(sum)"),
    "a scan over time": f"""{ZEROS} last, y = Scan(zeros, x) <num_scan_inputs = 1, scan_input_axes = [1],
        body = g (h, now) => (new, each) {{ new = Add(h, now) each = Tanh(new) }}>""",
    "a scan over the rows": "y = Scan(x) <num_scan_inputs = 1, body = g (row) => (s) { s = Softmax<axis = 0>(row) }>",
}

MIXING = {
    "a softmax": ("[n] y = Softmax<axis = 0>(x)", How.WORKS_ALONG),
    "a mean": ("[n] m = ReduceMean(x, $[0]) y = Sub(x, m)", How.WORKS_ALONG),
    "one scale": ("[n] q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", How.WORKS_ALONG),
    "training": (
        "[n] y, m, v = BatchNormalization<training_mode = 1>(x, $(4,), $(4,), $(4,), $[1.0, 1, 1, 1])",
        How.WORKS_ALONG,
    ),
    "a table of positions": ("table = Slice($(9, 1, 4), $[0], bs) [n] y = Add(x, table)", How.BY_PLACE),
    "the row's number": ("f = Cast<to = 1>(column) u = Unsqueeze(f, $[1]) [n] y = Add(x, u)", How.BY_PLACE),
    "the row's number in an output": ("m = ArgMax<axis = 2, keepdims = 0>(x) [n] y = Add(m, column)", How.BY_PLACE),
    "the first row": ("[n] first = Slice(x, $[0], $[1]) y = Add(x, first)", How.PICKS_ROWS),
    "the row before": ("earlier = Sub(rows, $1) [n] y = Gather(x, earlier)", How.PICKS_ROWS),
    "rows in reverse": ("last = Sub(b, $1) back = Sub(last, rows) [n] y = Gather(x, back)", How.PICKS_ROWS),
    "factors in two orders": (
        "p = Transpose<perm = [1, 0, 2]>(x) f = Reshape(p, $[-1, 4]) g = Reshape(x, $[-1, 4]) [n] s = Add(f, g)"
        " y = Reshape(s, shape)",
        How.PAIRS_ROWS,
    ),
    "a view in place of a transpose": (
        "turned = Concat<axis = 0>(ts, bs, $[4]) [n] y = Reshape(x, turned)",
        How.REGROUPS,
    ),
    "in a branch": (
        """long = Greater(t, $2) y = If(long) <then_branch = a () => (p) { [n] p = Softmax<axis = 0>(x) },
        else_branch = c () => (q) { q = Relu(x) }>""",
        How.WORKS_ALONG,
    ),
    "from a loop's second trip on": (
        loop("now = Gather<axis = 1>(x, i) [n] s = Softmax<axis = 0>(h) new = Add(s, now)"),
        How.WORKS_ALONG,
    ),
    "a scan over the rows with a state": (
        """first = ReduceMax<keepdims = 0>(x, $[1]) [n] last, y = Scan($(4,), first) <num_scan_inputs = 1,
        body = g (h, row) => (new, each) { new = Add(h, row) each = Identity(new) }>""",
        How.WORKS_ALONG,
    ),
}

UNFOLLOWED = {
    "a division by the batch": "f = Cast<to = 1>(b) [n] y = Div(x, f)",
    "a sum of ones along the batch": f"{ZEROS} e = Exp(zeros) s = ReduceSum(e, $[0]) [n] y = Mul(x, s)",
    "a slice from the batch on": "end = Add(bs, $[1]) [n] y = Slice(x, bs, end, $[2])",
    "the batch as an output": "[n] y = Identity(b)",
    "a branch on the batch": """one = Equal(b, $1) [n] y = If(one) <then_branch = a () => (p) { p = Relu(x) },
        else_branch = c () => (q) { q = Neg(x) }>""",
    "noise": "[n] noise = RandomNormalLike(x) y = Add(x, noise)",
    "noise that all rows share": "[n] noise = RandomNormal<shape = [4]>() y = Add(x, noise)",
    "an unknown operator": "[n] y = com.microsoft.Unheard(x)",
    "an index that may leave its row": """m = ReduceMax<keepdims = 0>(x, $[1, 2]) last = Cast<to = 7>(m)
        flat = Reshape(x, $[-1, 4]) starts = Mul(rows, t) at = Add(last, starts) [n] y = Gather(flat, at)""",
    "an index one past its row": """flat = Reshape(x, $[-1, 4]) padded = Mul(column, t) at = Add(padded, steps)
        before = Sub(at, $1) [n] y = Gather(flat, before)""",
    "rows that are sorted and put back": """m = ReduceMax<keepdims = 0>(x, $[1, 2]) [n] v, order = TopK(m, bs)
        sorted = Gather(x, order) s = Softmax(sorted) zero = Mul(rows, $0) back = ScatterElements(zero, order, rows)
        y = Gather(s, back)""",
    "the longest of all lengths": """m = ReduceMax<keepdims = 0>(x) most = Cast<to = 7>(m) end = Unsqueeze(most, $[0])
        [n] y = Slice(x, $[0], end, $[1])""",
    "a loop over the rows": loop("new = Add(h, $1.0)", limit="b").replace("y, all =", "[n] y, all ="),
}


@pytest.mark.parametrize("body", INDEPENDENT.values(), ids=INDEPENDENT)
def test_proves_rows_independent(body):
    model = followed(body)
    flow = model.flow("batch")
    assert (flow.is_independent, flow.suspects, flow.unfollowed, flow.whole_rows) == (True, (), (), TRUE)
    assert stays_apart(model, flow) is True


@pytest.mark.parametrize(("body", "how"), MIXING.values(), ids=MIXING)
def test_names_the_node_that_mixes(body, how):
    model = followed(body)
    flow = model.flow("batch")
    assert not flow.is_independent
    assert [(suspect.node, suspect.how) for suspect in flow.suspects] == [("n", how)]
    assert stays_apart(model, flow) is False


@pytest.mark.parametrize("body", UNFOLLOWED.values(), ids=UNFOLLOWED)
def test_neither_proves_nor_suspects_what_it_cannot_follow(body):
    flow = followed(body).flow("batch")
    assert (flow.is_independent, flow.suspects) == (False, ())
    assert "n" in flow.unfollowed


@pytest.mark.parametrize(
    ("body", "fate", "place"),
    [
        ("y = Transpose<perm = [1, 0, 2]>(x)", Fate.KEEPS, Place(1)),
        ("y = Softmax<axis = 0>(x)", Fate.KEEPS, Place(0)),
        ("y = Reshape(x, $[-1, 4])", Fate.FOLDS, Place(0, 1, variable("time"))),
        ("p = Transpose(x) y = Reshape(p, $[4, -1])", Fate.FOLDS, Place(1, variable("time"), 1)),
        ("y = ReduceSum(x, $[0])", Fate.DROPS, None),
        ("m = ReduceMax<keepdims = 0>(x, $[1]) y = Gemm<transB = 1>(m, m)", Fate.TWICE, None),
        ("y = Identity(steps)", Fate.UNRELATED, None),
        ("y = NonZero(x)", Fate.UNKNOWN, None),
    ],
)
def test_tells_what_becomes_of_the_axis(body, fate, place):
    flow = followed(body).flow("batch")
    assert (flow.outputs["y"], flow.places.get("y")) == (fate, place)


def test_only_the_first_suspect_on_each_way_is_named():
    body = "[a] p = Softmax<axis = 0>(x) [b] q = CumSum(p, $0) [c] r = CumSum(x, $0) y = Add(q, r)"
    assert [suspect.node for suspect in followed(body).flow("batch").suspects] == ["a", "c"]


def test_names_the_node_that_moved_the_rows():
    (suspect,) = followed("[turn] p = Transpose(x) y = Softmax(p)").flow("batch").suspects
    assert suspect.origin == "turn"
    (suspect,) = followed("p = Transpose(x) q = Transpose(p) y = Softmax<axis = 0>(q)").flow("batch").suspects
    assert suspect.origin is None


def test_a_clipped_count_mixes_from_its_limit_on():
    model = followed("clipped = Min(rows, $3) y = Gather(x, clipped)")
    flow = model.flow("batch")
    assert str(flow.suspects[0].when) == "batch >= 5"
    assert stays_apart(model, flow, {"batch": 5, "time": 1}) is False


def test_a_branch_that_needs_two_equal_dims_mixes_only_there():
    body = """same = Equal(b, t) p = If(same) <then_branch = a () => (u) { u = Transpose<perm = [1, 0, 2]>(x) },
        else_branch = c () => (v) { v = Identity(x) }> [n] y = ReduceMean(p, $[1])"""
    (suspect,) = followed(body).flow("batch").suspects
    holding = [point for point in ((1, 1), (2, 2), (2, 3)) if suspect.when.holds(dict(zip(POINT, point, strict=True)))]
    assert (suspect.node, holding) == ("n", [(2, 2)])


def test_a_branch_for_an_empty_cache_is_followed_too():
    body = """size = Size(past) empty = Equal(size, $0) y = If(empty) <
        then_branch = a () => (p) { [n] p = Softmax<axis = 0>(x) }, else_branch = c () => (q) { q = Relu(x) }>"""
    flow = followed(body, f"{X}, float[seen] past").flow("batch")
    assert [suspect.node for suspect in flow.suspects] == ["n"]


WINDOWS = """windows = Reshape(x, $[-1, 1, 4]) [n] grouped = Reshape(windows, $[-1, 4, 1, 4])
    masked = Add(grouped, $(1, 4, 1, 1)) y = Reshape(masked, shape)"""


@pytest.mark.parametrize(
    ("body", "whole"),
    [
        ("r = Reshape(x, $[2, 3, 4]) s = Softmax<axis = 1>(r) y = Reshape(s, shape)", {(2, 3)}),
        ("r = Reshape(x, $[-1, 8]) y = MatMul(r, $(8, 2))", {(batch, 2) for batch in range(1, 7)}),
        (WINDOWS, {(batch, 4) for batch in range(1, 7)}),
        (
            "turned = Concat<axis = 0>(ts, bs, $[4]) y = Reshape(x, turned)",
            {(size, 1) for size in range(1, 7)} | {(1, size) for size in range(1, 7)},
        ),
    ],
    ids=["a baked shape", "a baked width", "a baked mask of windows", "a view in place of a transpose"],
)
def test_tells_the_sizes_at_which_rows_stay_whole(body, whole):
    model = followed(body)
    flow = model.flow("batch")
    points = [{"batch": batch, "time": time} for batch in range(1, 7) for time in range(1, 7)]
    allowed = [point for point in points if flow.whole_rows.holds(point) and model.analysis.formula.holds(point)]
    assert {tuple(point.values()) for point in allowed} == whole
    assert (flow.is_independent, flow.suspects[0].how) == (False, How.REGROUPS)


def test_rows_that_are_cut_at_every_size():
    flow = followed("r = Reshape(x, $[3, 2, 4]) y = Softmax(r)", "float[batch, 3, 4] x").flow("batch")
    assert (flow.whole_rows, flow.suspects[0].how) == (FALSE, How.REGROUPS)


@pytest.mark.parametrize("dim", ["batch", "other"])
def test_another_input_must_have_as_many_rows(dim):
    body = "each = Concat<axis = 0>(bs, $[-1, 4]) k = Reshape(memory, each) y = Concat<axis = 1>(x, k)"
    flow = followed(body, f"{X}, float[other, frames, 4] memory").flow(dim)
    assert str(flow.whole_rows) == "batch == other"


def test_tied_dims_are_one_axis():
    model = followed("y = Add(x, z)", f"{X}, float[other, time, 4] z")
    assert model.flow("batch", "other").is_independent
    assert not model.flow("batch").is_independent


@pytest.mark.parametrize("rows", [1, 2])
def test_follows_a_pinned_dim(rows):
    pinned = f"r = Reshape(x, $[{rows}, 3, 4])"
    flow = followed(f"{pinned} y = Softmax(r)", "float[batch, 3, 4] x").flow("batch")
    assert (flow.is_independent, flow.places["y"], flow.whole_rows) == (True, Place(0), TRUE)

    flow = followed(f"{pinned} [n] y = Softmax<axis = 0>(r)", "float[batch, 3, 4] x").flow("batch")
    named = [suspect.node for suspect in flow.suspects], flow.unfollowed
    assert named == (([], ("n",)) if rows == 1 else (["n"], ()))


@pytest.mark.parametrize(("order", "suspects"), [([0, 2, 1, 3], []), ([2, 0, 1, 3], ["n"])])
def test_heads_must_be_unfolded_in_the_order_in_which_they_were_folded(order, suspects):
    body = f"""h = Reshape(x, $[0, 0, 2, 2]) p = Transpose<perm = {order}>(h) folded = Concat<axis = 0>($[-1], ts, $[2])
        q = Reshape(p, folded) s = Softmax<axis = 1>(q) back = Concat<axis = 0>(bs, $[2], ts, $[2])
        [n] y = Reshape(s, back)"""
    model = followed(body)
    flow = model.flow("batch")
    assert [suspect.node for suspect in flow.suspects] == suspects
    assert stays_apart(model, flow) is flow.is_independent
    assert [flow.whole_rows.holds(POINT | {"batch": batch}) for batch in (1, 2)] == [True, flow.is_independent]


def test_a_constant_that_was_tiled_for_a_pinned_batch_is_no_suspect():
    body = "r = Reshape(x, $[2, 4]) f = Reshape(r, $[8]) y = Add(f, $[1.0, 2, 3, 4, 1, 2, 3, 4])"
    assert followed(body, "float[batch, 1, 4] x").flow("batch").suspects == ()


def test_follows_time():
    flow = followed("m = MatMul(x, $(4, 4)) [n] y = CumSum(m, $1)").flow("time")
    assert ([suspect.node for suspect in flow.suspects], flow.places["y"]) == (["n"], Place(1))


def test_an_input_with_the_dim_twice_is_not_proved():
    assert not followed("y = Relu(x)", "float[batch, batch, 4] x").flow("batch").is_independent


def test_a_formula_that_is_too_complex_proves_nothing():
    def resolve(size):
        raise TooComplexError

    model = followed("y = Relu(x)")
    flow = follow_axis(model.graph, model.analysis, {"x": 0}, variable("batch"), resolve)
    assert (flow.is_independent, flow.outputs) == (False, {"y": Fate.UNKNOWN})
