import itertools

import numpy as np
import onnx
import pytest

from hypothesis_onnx.analysis import BlindSpot, Reason, ValueRange, analyse
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.model.signature import read_inputs
from hypothesis_onnx.shapes.sizes import variable
from hypothesis_onnx.shapes.solver import solve
from support.building import build, build_from_parts
from support.operator_cases import analysed, assert_agrees, attempt, needs_current_runtime
from support.spaces import runner

pytestmark = needs_current_runtime

NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "first": [0], "second": [1]}


def model_of(inputs, body, outputs="y", **weights):
    used = {name: value for name, value in NUMBERS.items() if name in body}
    return build_from_parts(inputs, body, outputs, **used, **weights)


def feed_of(model, point):
    return {
        port.name: np.full([point.get(size, size) for size in port.shape], point.get(port.name, 1), port.dtype)
        for port in read_inputs(model, "m")
    }


def checked(model, is_proved=True, **ranges):
    """The analysis, once the runtime has agreed with it at all these sizes."""
    points = [dict(zip(ranges, sizes, strict=True)) for sizes in itertools.product(*ranges.values())]
    return assert_agrees(model, points, lambda point: feed_of(model, point), is_proved)


def reasons(analysis):
    return {spot.reason for spot in analysis.blind_spots}


def choice(test, then, otherwise, result="y"):
    return f"{result} = If<then_branch = t () => (a) {{ {then} }}, else_branch = e () => (b) {{ {otherwise} }}>({test})"


def test_each_side_of_a_flag_has_its_own_rule():
    body = choice("cached", "a = Add(x, four)", "b = Add(x, six)")
    analysis = checked(model_of("float[n] x, bool cached", body, four=(4,), six=(6,)), n=range(8), cached=(0, 1))
    assert analysis.flags == {"cached": "cached"}
    assert sorted(str(path.formula) for path in analysis.paths) == ["n in (1, 4)", "n in (1, 6)"]


def test_a_branch_on_a_size_is_part_of_the_formula():
    body = "n = Size(x) big = Greater(n, three) " + choice("big", "a = Reshape(x, pairs)", "b = Identity(x)")
    analysis = checked(model_of("float[n] x", body, pairs=[-1, 2]), n=range(12))
    assert str(analysis.formula) == "n <= 3 or n % 2 == 0"


def test_a_branch_on_values_leaves_its_guard_out_of_the_formula():
    test = "s = ReduceSum<keepdims = 0>(x) big = Greater(s, half) "
    model = model_of("float[n] x", test + choice("big", "a = Add(x, four)", "b = Neg(x)"), half=0.5, four=(4,))
    analysis = checked(model, is_proved=False, n=range(6))
    assert (str(analysis.formula), reasons(analysis)) == ("True", {Reason.DEPENDS_ON_DATA})
    assert [analysis.predict({"n": size}).outcome for size in (3, 4)] == ["unknown", "runs"]


def test_more_branches_than_are_followed_one_by_one_still_give_the_rule():
    steps = [
        f"t{index} = Greater(n, c{index}) "
        + choice(f"t{index}", f"a = Neg(x{index})", f"b = Abs(x{index})", f"x{index + 1}")
        for index in range(20)
    ]
    limits = {f"c{index}": index for index in range(20)}
    model = model_of("float[n] x0", f"n = Size(x0) {' '.join(steps)} y = Reshape(x20, rows)", rows=[-1, 3], **limits)
    assert str(checked(model, n=range(25)).formula) == "n % 3 == 0"


def loop(body, start="x", limit="n", outputs="out"):
    graph = f"b (int64 i, bool go, state) => (bool on, {outputs}) {{ on = Identity(go) {body} }}"
    return f"n = Size(x) y{', z' * outputs.count(',')} = Loop<body = {graph}>({limit}, , {start})"


def test_a_loop_reads_as_far_as_its_last_trip():
    model = model_of("float[n] x", loop("row = Gather(table, i) out = Add(state, row)"), table=(5,))
    assert str(checked(model, n=range(8)).formula) == "n <= 5"


def counting_loop(start, step, goes_on):
    """A loop as TensorFlow writes it: a carried number says which row to read, and whether to go on."""
    body = f"row = Gather(table, at) next = Add(at, {step}) on = {goes_on}"
    graph = f"b (int64 i, bool go, at) => (bool on, next, row) {{ {body} }}"
    return f"n = Size(x) any = Greater(n, zero) last, y = Loop<body = {graph}>(n, any, {start})"


@pytest.mark.parametrize(
    ("start", "step", "goes_on", "formula"),
    [
        ("zero", "one", "Less(next, n)", "n <= 5"),
        ("one", "two", "Identity(go)", "n <= 2"),
        ("three", "zero", "Identity(go)", "True"),
    ],
)
def test_a_carried_number_that_counts_the_trips_is_followed(start, step, goes_on, formula):
    model = model_of("float[n] x", counting_loop(start, step, goes_on), table=(5,))
    assert str(checked(model, n=range(8)).formula) == formula


@pytest.mark.parametrize(("step", "goes_on"), [("one", "Less(next, three)"), ("at", "Identity(go)")])
def test_a_loop_that_ends_early_or_counts_unevenly_is_not_taken_to_read_every_row(step, goes_on):
    model = model_of("float[n] x", counting_loop("one", step, goes_on), table=(5,))
    checked(model, is_proved=False, n=range(8))


def test_a_loop_stacks_one_result_for_each_trip():
    body = loop("out = Neg(state) each = Gather(x, i)", outputs="out, each") + " w = Add(z, four)"
    assert str(checked(model_of("float[n] x", body, "w", four=(4,)), n=range(7)).formula) == "n in (1, 4)"


def test_a_state_that_grows_evenly_has_a_known_size():
    body = loop("out = Concat<axis = 0>(state, x)") + " w = Add(y, twelve)"
    analysis = checked(model_of("float[n] x", body, "w", twelve=(12,)), n=range(6))
    assert analysis.formula.holds({"n": 3})


def test_a_state_that_doubles_is_not_taken_to_keep_its_size():
    body = loop("out = Concat<axis = 0>(state, state)") + " w = Add(y, x)"
    analysis = checked(model_of("float[n] x", body, "w"), is_proved=False, n=range(4))
    assert analysis.predict({"n": 3}).outcome == "unknown"


def test_a_loop_that_collects_a_sequence_gives_one_item_for_each_trip():
    body = loop("out = SequenceInsert(state, x)", start="empty")
    body = f"empty = SequenceEmpty() {body} rows = ConcatFromSequence<axis = 0, new_axis = 1>(y) w = Add(rows, four)"
    assert str(checked(model_of("float[n] x", body, "w", four=(4, 1)), n=range(7)).formula) == "n in (1, 4)"


def test_a_loop_that_ends_when_its_state_is_large_is_not_taken_to_make_every_trip():
    body = "out = Concat<axis = 0>(state, w) size = Size(out) on = Less(size, three)"
    body = f"n = Size(x) u = Loop<body = b (int64 i, bool go, state) => (bool on, out) {{ {body} }}>(n, yes, w)"
    checked(model_of("float[n] x", f"{body} y = Add(u, v)", w=(1,), v=(3,), yes=True), is_proved=False, n=range(6))


def test_the_least_of_a_loop_s_counter_is_not_that_of_all_trips():
    body = "both = Expand(i, shape) flat = Flatten(both) least = ReduceMin(flat) row = Gather(table, least)"
    body = loop(f"{body} out = Add(state, row)", start="cell")
    model = model_of("float[n] x", body, shape=[2, 1, 2], table=(3,), cell=(1, 1))
    checked(model, is_proved=False, n=range(6))


def test_a_loop_s_counter_has_the_rank_that_the_body_declares():
    body = loop("out = Neg(state) each = Gather(x, i)", outputs="out, each").replace("int64 i", "int64[1] i")
    checked(model_of("float[n] x", body, "z"), n=range(4))


def test_a_loop_that_may_never_end_is_not_proved():
    body = "b (int64 i, bool go, state) => (bool on, out) { out = Neg(state) s = ReduceSum(out) on = Less(s, half) }"
    model = model_of("float[n] x", f"y = Loop<body = {body}>(, yes, x)", half=0.5, yes=True)
    assert reasons(analysed(model)) == {Reason.DEPENDS_ON_DATA}


def test_a_scan_needs_inputs_of_one_length():
    body = "b (state, p, q) => (out, each) { each = Add(p, q) out = Add(state, each) }"
    model = model_of(
        "float[n, 2] x, float[m, k] z", f"s, y = Scan<num_scan_inputs = 2, body = {body}>(w, x, z)", w=(2,)
    )
    assert str(checked(model, n=range(4), m=range(4), k=range(4)).formula) == "k <= 2 and m == n"


def test_a_local_function_is_read_through():
    model = build("""<ir_version: 9, opset_import: ["": 18, "own": 1]> g (float[n] x) => (y) { y = own.Pairs(x) }
        <domain: "own", opset_import: ["": 18]>
        Pairs (v) => (w) { shape = Constant<value_ints = [-1, 2]>() w = Reshape(v, shape) }""")
    assert str(checked(model, n=range(7)).formula) == "n % 2 == 0"


def test_a_map_becomes_one_row():
    body = 'row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m) y = Concat<axis = 1>(row, x)'
    model = model_of("map(string, float) m, float[n, 3] x", body)
    ran = [attempt(runner(model), {"m": {"a": 1.0}, "x": np.ones((n, 3), np.float32)}) is not None for n in (1, 2)]
    assert (ran, str(analysed(model).formula)) == ([True, False], "n == 1")


MASKED = """past = Shape<start = 1>(cache) new = Shape<start = 1>(ids) total = Add(past, new) end = Squeeze(total)
    places = Range(zero, end, one) y = Gather<axis = 1>(mask, places)"""


def test_a_mask_that_is_read_through_a_range_may_be_longer():
    model = model_of("float[1, past] cache, int64[1, new] ids, int64[1, total] mask", MASKED)
    assert str(checked(model, past=range(4), new=range(4), total=range(7)).formula) == "total >= new + past"


def test_positions_that_count_the_ids_run_out_of_their_table():
    body = """pad = Equal(ids, zero) real = Not(pad) ones = Cast<to = 7>(real) places = CumSum(ones, one)
        y = Gather(table, places)"""
    analysis = checked(model_of("int64[1, n] ids", body, table=(6, 2)), n=range(9))
    assert str(analysis.formula) == "n <= 5"
    assert analysis.predict({"n": 7}, are_values_ordinary=False).outcome == "unknown"


@pytest.mark.parametrize(
    ("places", "formula"),
    [
        ("n = Size(x) r = Range(zero, n, one) places = Add(r, k)", "k + n <= 4"),
        ("n = Shape(x) r = Expand(k, n) places = CumSum(r, zero)", "k * n <= 3"),
    ],
)
def test_positions_that_count_on_from_a_given_number_run_out_of_their_table(places, formula):
    model = model_of("float[n] x, int64 k", f"{places} y = Gather(table, places)", table=(4,))
    assert str(checked(model, n=range(7), k=range(3)).formula) == formula


def test_a_range_among_given_ids_is_not_taken_to_be_valid():
    body = "n = Size(x) r = Range(zero, n, one) places = Concat<axis = 0>(r, x) y = Gather(table, places)"
    checked(model_of("int64[n] x", body, table=(4,)), is_proved=False, n=range(7))


def test_an_axis_that_a_guard_makes_1_no_longer_counts():
    body = """n = Size(x) r = Range(zero, n, one) only = Squeeze(r, first) empty = Shape(only)
        times = Concat<axis = 0>(empty, k) places = Tile(r, times) y = Gather(table, places)"""
    assert str(checked(model_of("float[n] x", body, k=[3], table=(1,)), n=range(4)).formula) == "n == 1"


def test_the_limit_of_a_clip_is_checked_whatever_the_rank_of_its_data():
    test = "s = ReduceSum<keepdims = 0>(x) big = Greater(s, s) "
    body = test + choice("big", "a = Neg(x)", "b = Unsqueeze(x, first)", "u") + " y = Clip(u, x)"
    assert str(checked(model_of("float[n] x", body), n=range(4)).formula) == "n == 1"


@pytest.mark.parametrize(
    "node",
    ['Conv<auto_pad = "SAME_UPPER", dilations = [2]>', "ConvTranspose<dilations = [2], output_padding = [1]>", "Mod"],
)
def test_a_node_that_loads_and_never_runs(node):
    model = model_of("float[1, 1, n] x", f"y = {node}(x, w)", w=(1, 1, 2))
    assert str(checked(model, is_proved=None, n=range(1, 6)).formula) == "False"


def test_the_range_of_given_positions_can_be_stated():
    model = model_of("int64[n] places", "y = Gather(table, places)", table=(6, 2))
    normalise(model, "m")
    values = {"places": ValueRange(2, variable("n") + 1)}
    assert str(analyse(Graph(model), read_inputs(model, "m"), values=values).formula) == "n <= 4"
    assert str(analysed(model).formula) == "True"


def test_each_guard_has_a_counter_example_that_fails_at_its_node():
    model = model_of(
        "float[n] x", "[pairs] p = Reshape(x, by_2) [top] y, i = TopK<axis = 0>(p, k)", by_2=[-1, 2], k=[3]
    )
    analysis = analysed(model)
    assert [guard.node for guard in analysis.guards] == ["pairs", "top"]
    for guard, size in zip(analysis.guards, (1, 2), strict=True):
        assert solve(analysis.fails_at(guard)) == {"n": size}
        with pytest.raises(Exception, match=f"Name:'{guard.node}'"):
            runner(model, is_optimised=False)(feed_of(model, {"n": size}))


def test_of_two_faults_the_one_that_the_runtime_meets_first_is_predicted():
    model = model_of(
        "float[n] x", "[a] p = Reshape(x, k) [b] q = Reshape(x, j) y = Concat<axis = 0>(p, q)", k=[3], j=[4]
    )
    node = analysed(model).predict({"n": 5}).guard.node
    with pytest.raises(Exception, match=f"Name:'{node}'"):
        runner(model, is_optimised=False)(feed_of(model, {"n": 5}))


def test_an_unknown_operator_blinds_neither_its_neighbours_nor_all_that_follows():
    body = "[odd] u = own.Thing(x) c = Conv(u, w) y = Add(c, x) z = Reshape(x, k)"
    analysis = analysed(model_of("float[1, 2, n] x", body, "y, z", w=(2, 2, 1), k=[-1, 4]))
    assert analysis.blind_spots[0] == BlindSpot("odd", Reason.UNKNOWN_OPERATOR)
    assert str(analysis.formula) == "n % 2 == 0"
    assert analysis.paths[0].tensors["y"].shape[1] == 2


def stating(model, name, *shape):
    model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return model


def test_the_stated_shape_of_an_unknown_operator_s_result_gives_a_guess():
    analysis = analysed(stating(model_of("float[n] x", "u = own.Thing(x) y = Reshape(u, k)", k=[3]), "u", "n"))
    assert str(analysis.formula) == "n == 3"
    assert analysis.guards[0].is_guess
    assert analysis.predict({"n": 4}).outcome == "unknown"


HALF_AN_AXIS = "a = Constant <value = float[1] {0.5}> () y = Unsqueeze(x, a)"


@pytest.mark.parametrize(
    "body", [HALF_AN_AXIS, "y = Gather(x)", "y = Concat(x, x)", "y, z = Relu(x)", "y = MaxPool(x)"]
)
def test_a_malformed_node_is_a_blind_spot(body):
    (spot,) = analysed(model_of("float[1, 1, n] x", body)).blind_spots
    assert spot.reason == Reason.RULE_FAILED
    assert "Error: " in spot.error


def test_an_opset_newer_than_the_rules_is_not_trusted():
    model = model_of("float[n] x", "y = Relu(x)")
    model.opset_import[0].version = 99
    assert reasons(analysed(model)) == {Reason.UNKNOWN_OPERATOR}


@pytest.mark.parametrize(("stated", "outcomes"), [("n", ["runs", "runs"]), (8, ["runs", "unknown"])])
def test_a_stated_size_is_trusted_only_where_it_is_true(stated, outcomes):
    analysis = analysed(stating(model_of("float[n] x", "u = Tanh(x) y = Shape(u)"), "u", stated))
    assert [analysis.predict({"n": size}).outcome for size in (8, 9)] == outcomes
    assert reasons(analysis) == (set() if stated == "n" else {Reason.STALE_SHAPE})


def test_a_false_name_lets_a_larger_value_take_over_a_buffer():
    body = "p = Sin(x) q = Cos(p) r = Pad(q, pads) y = Tanh(r)"
    model = stating(model_of("float[n] x", body, pads=[0, 2]), "r", "n")
    analysis = analysed(model)
    assert reasons(analysis) == {Reason.STALE_SHAPE}
    assert attempt(runner(model), feed_of(model, {"n": 3})) is None
    assert not analysis.formula.holds({"n": 3})


def test_a_signal_that_is_stated_to_be_as_short_as_its_spectrum_fails_at_every_size_that_gets_so_far():
    body = """shape = Shape<start = 1, end = 2>(x) length = Squeeze(shape) z = DFT<onesided = 1>(x, length, one)
        power = ReduceSumSquare(z, last) gain = Exp(power) louder = Mul(z, gain)
        [inverse] signal = DFT<onesided = 1, inverse = 1>(louder, length, one) y, i = TopK<axis = 1>(signal, k)"""
    model = model_of("float[1, n, 1] x", body, last=[2], k=[4])
    model.opset_import[0].version = 20
    for name in ("power", "gain", "signal"):
        stating(model, name, 1, "bins", 1)
    analysis = analysed(model)
    assert all(attempt(runner(model), feed_of(model, {"n": size})) is None for size in range(1, 9))
    assert (str(analysis.formula), analysis.guards[-1].node) == ("False", "inverse")


@pytest.mark.parametrize("name", ["?", "None", "-1"])
def test_a_name_that_only_looks_like_none_lets_the_values_of_two_inputs_share_a_buffer(name):
    body = "p = Sin(x) q = Cos(p) r = ReduceSum(q) [late] s = Mul(z, r) y = Tanh(s)"
    model = model_of(f'float["{name}"] x, float["{name}"] z', body)
    assert attempt(runner(model), {"x": np.ones(1, np.float32), "z": np.ones(2, np.float32)}) is None
    analysis = analysed(model)
    (guard,) = analysis.guards
    refusal = guard.refusal_at({"x:0": 1, "z:0": 2})
    assert not analysis.is_proved
    assert (guard.node, refusal.stated, refusal.shape, refusal.owner_shape) == ("late", (name,), (2,), (1,))


def test_dims_without_any_name_share_no_buffer():
    body = "p = Sin(x) q = Cos(p) r = ReduceSum(q) s = Mul(z, r) y = Tanh(s)"
    assert analysed(model_of("float[?] x, float[?] z", body)).is_proved


def test_a_rule_that_passes_through_floats_is_tabulated_and_not_proved():
    body = """n = Shape(x) f = Cast<to = 1>(n) root = Sqrt(f) side = Cast<to = 7>(root)
        square = Concat<axis = 0>(side, side) y = Reshape(x, square)"""
    analysis = checked(model_of("float[n] x", body), is_proved=False, n=range(1, 30))
    assert [size for size in range(1, 30) if analysis.formula.holds({"n": size})] == [1, 4, 9, 16, 25]
    assert reasons(analysis) == {Reason.NOT_INTEGER}


EXPLOSIONS = {
    "squares": "q{i} = Mul(s{i}, s{i}) s{j} = Add(q{i}, m)",
    "quotients": "q{i} = Div(s{i}, three) r{i} = Mod(m, s{i}) s{j} = Add(q{i}, r{i})",
    "choices": "c{i} = Less(s{i}, m) d{i} = Mul(s{i}, three) e{i} = Div(s{i}, two) s{j} = Where(c{i}, d{i}, e{i})",
    "floats": "f{i} = Cast<to = 1>(s{i}) r{i} = Sqrt(f{i}) t{i} = Mul(r{i}, f{i}) s{j} = Cast<to = 7>(t{i})",
}


@pytest.mark.parametrize("step", EXPLOSIONS.values(), ids=EXPLOSIONS)
def test_formulas_that_explode_are_given_up(step):
    steps = " ".join(step.format(i=index, j=index + 1) for index in range(200))
    analysis = analysed(model_of("float[n] x, float[m] z", f"s0 = Shape(x) m = Shape(z) {steps} y = Reshape(x, s200)"))
    assert not analysis.is_proved
    assert len(str(analysis.formula)) < 2000


def test_windows_that_are_padded_and_cut_again_give_a_short_rule():
    body = """n = Shape<start = 1>(x) rest = Mod(n, four) gap = Sub(four, rest) extra = Mod(gap, four)
        pads = Concat<axis = 0>(first, first, first, extra) padded = Pad(x, pads) windows = Reshape(padded, by_4)
        whole = Shape(x) y = Reshape(windows, whole)"""
    model = model_of("float[b, n] x", body, four=[4], by_4=[-1, 4])
    assert str(checked(model, b=range(3), n=range(14)).formula) == "n % 4 == 0"


def test_buckets_of_relative_positions_stay_inside_their_table():
    body = """n = Size(x) row = Range(zero, n, one) column = Unsqueeze(row, second) gap = Sub(row, column)
        far = Abs(gap) near = Less(far, three) f = Cast<to = 1>(far) share = Div(f, scale) log = Log(share)
        step = Cast<to = 7>(log) raised = Add(step, three) capped = Min(raised, last) bucket = Where(near, far, capped)
        y = Gather(table, bucket)"""
    checked(model_of("float[n] x", body, scale=3.0, last=4, table=(5,)), n=(1, 5, 70))
    checked(model_of("float[n] x", body, scale=3.0, last=5, table=(5,)), is_proved=False, n=(1, 5, 70))
