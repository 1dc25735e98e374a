"""What a profile measures: its corners, several callers, cliffs, and the memory that a session keeps."""

import contextlib
import itertools
import json
import threading
from pathlib import Path

import pytest

from shapefuzz.commands.profiling import open_oracle
from shapefuzz.core.budget import Budget
from shapefuzz.core.settings import Settings
from shapefuzz.profiling import cliffs, retention, sessions
from shapefuzz.profiling.corners import Corners
from shapefuzz.profiling.measuring import Meter
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.program import HUGE_BYTES
from shapefuzz.runtime.worker.served import Served, served_run
from support.building import save
from support.command_line import command, refusal
from support.declaring import ANY_SIZE, declaring

MIB = 2**20
# Its output takes 4 * length * length bytes, which is 16 MiB at 2048.
TABLE = "g (float[length, 1] x) => (float[length, length] y) { row = Transpose (x)  y = Mul (x, row) }"
SPECTRUM = """g (float[16, length, 1] x) => (float[16, length, 2] y) {
  [level] louder = Add (x, x)
  [fourier] y = DFT (louder)
}"""
PLAIN = "g (float[1, length] x) => (float[1, length] y) { y = Relu (x) }"


def profile(graph, *words):
    save(Path("model.onnx"), graph)
    ran = command("profile", "model.onnx", *words, "--report-json", "profile.json")
    assert ran.status == 0
    return json.loads(Path("profile.json").read_text())["profile"], ran.out


def opened(graph):
    return open_oracle(save(Path("model.onnx"), graph), Settings(), threading.Event(), [])


def test_each_corner_is_measured_and_comes_before_the_settings():
    made, said = profile(TABLE, "--dim", "length=2..2048")
    plan = made["serving"]
    assert [plan["sizes"][corner]["length"] for corner in ("min", "opt", "max")] == [2, 128, 2048]
    assert plan["costs"]["opt"]["memory"] < 8 * MIB
    assert 16 * MIB <= plan["costs"]["max"]["memory"] < 40 * MIB
    assert plan["max_limits"]["length"]["bound"] == "range"
    assert 129 in [cost["size"] for cost in made["dims"]["length"]["costs"] if cost["measured"]]
    assert (made["idle_memory"], made["memory_per_shape"]) == (None, None)
    assert said.index("max (largest)") < said.index("largest  length 2048") < said.index("trtexec")


@pytest.mark.parametrize(("words", "most", "bound"), [((), 100, "declared"), (("--dim", "seq=4..150"), 150, "range")])
def test_the_declared_ranges_hold_unless_the_user_states_others(words, most, bound):
    made, _ = profile(declaring(ANY_SIZE, "batch: VR[1, 3], seq: VR[4, 100]"), *words)
    plan = made["serving"]
    assert (plan["sizes"]["min"]["seq"], plan["sizes"]["max"]) == (4, {"batch": 3, "seq": most})
    assert plan["max_limits"]["seq"]["bound"] == bound
    assert plan["condition"] is None
    assert max(cost["size"] for cost in made["dims"]["seq"]["costs"]) == most
    assert made["notes"]


def test_callers_each_take_memory_and_must_fit_together():
    made, _ = profile(TABLE, "--dim", "length=2048", "--callers", 3)
    assert made["callers"] == 3
    assert made["serving"]["costs"]["max"]["memory"] >= 3 * 16 * MIB
    assert "with 3 callers" in refusal(
        "profile", "model.onnx", "--dim", "length=2048", "--callers", 3, "--memory", "40M"
    )


def test_callers_are_inside_the_session_at_the_same_time():
    all_inside = threading.Barrier(4, timeout=60)

    class Session:
        def run(self, feed):
            all_inside.wait()
            return {}

    assert served_run(Session(), {}, callers=4)[0] == {}


def test_callers_need_onnx_runtime():
    assert "--callers 2" in refusal("profile", save(Path("model.onnx"), PLAIN), "--callers", 2, "--target", "openvino")


def test_large_weights_are_loaded_as_a_user_loads_them():
    with opened(PLAIN) as oracle:
        oracle.variant.working.weight_bytes = 2 * HUGE_BYTES
        program = sessions._program(oracle.variant, Served())
    assert program.model == str(Path("model.onnx").absolute())
    assert not program.shares_weights


def test_a_slow_size_is_named_with_its_node():
    made, _ = profile(SPECTRUM, "--dim", "length=1..1025")
    length = made["dims"]["length"]
    cliff = length["cliff"]
    assert cliff["fast_size"].bit_count() == 1
    assert cliff["slow_size"] == cliff["fast_size"] + 1
    assert cliff["nodes"] == {"node": "fourier", "op": "DFT", "others": 0}
    assert {cliff["fast_size"], cliff["slow_size"]} <= {cost["size"] for cost in length["costs"] if cost["measured"]}


@pytest.mark.parametrize(
    ("is_slow", "is_cliff"),
    [
        (lambda session, run: True, True),
        (lambda session, run: run < 7, False),
        (lambda session, run: session == 0, False),
    ],
    ids=["always", "in all runs but one", "in one session"],
)
def test_noise_is_no_cliff(monkeypatch, is_slow, is_cliff):
    """The times are scripted: length 9 takes ten times as long as 8, whenever `is_slow` says so."""
    session_numbers = itertools.count()

    class Scripted:
        def __init__(self):
            self.number, self.runs = next(session_numbers), itertools.count()

        def run(self, feed):
            slow = feed["x"].shape[1] == 9 and is_slow(self.number, next(self.runs))
            return Outcome("ok", seconds=0.1 if slow else 0.01)

    monkeypatch.setattr(cliffs, "fresh_session", lambda variant, served: contextlib.nullcontext(Scripted()))
    with opened(PLAIN) as oracle:
        meter, recipe = Meter(oracle, 1, print), oracle.space.recipe({"length": 8})
        assert meter.fits(recipe, Budget())
        found = cliffs.find_cliff(meter, Corners(recipe, recipe, recipe, {}), "length", Budget())
    assert (found is not None) == is_cliff


def test_the_arena_keeps_what_the_largest_input_took():
    made, said = profile(TABLE, "--dim", "length=4000,5000")
    idle = made["idle_memory"]
    assert idle["by_default"] >= 4 * 5000**2 > 10 * idle["without_arena"]
    assert "enable_cpu_mem_arena = False" in said


def test_rising_sizes_can_break_a_limit_that_each_of_them_keeps():
    made, _ = profile(TABLE, "--dim", "length=4000,5000", "--memory", "160M")
    assert made["serving"]["sizes"]["max"] == {"length": 5000}
    by_default = made["idle_memory"]["by_default"]
    assert by_default is None or by_default > 160 * MIB


def test_a_deep_model_keeps_a_plan_for_each_shape(monkeypatch):
    monkeypatch.setattr(retention, "_SMALL_SHAPES_SECONDS", 600)  # so that a busy machine runs all shapes too
    # The runtime cannot name the length after a Conv, so each layer gets an entry of its own in the plan.
    layers = " ".join(f"h{n + 1} = Conv <pads = [1, 1]> (h{n}, w)" for n in range(200))
    graph = f"g (float[1, 1, length] h0) => (float[1, 1, ?] h200) <float[1, 1, 3] w = {{0, 1, 0}}> {{ {layers} }}"
    with opened(graph) as oracle:
        meter = Meter(oracle, 1, print)
        least, greatest = oracle.space.recipe({"length": 1}), oracle.space.recipe({"length": 100_000})
        assert meter.fits(least, Budget())
        kept = retention.memory_per_shape(meter, Corners(least, least, greatest, {}), Budget())
    assert 2000 < kept.memory < 100_000


def test_output_dims_are_those_that_the_runtime_infers():
    graph = (
        "g (float[batch, 2] x) => (float[batch, classes] y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> { y = MatMul (x, w) }"
    )
    made, _ = profile(graph, "--dim", "batch=1..2")
    assert made["serving"]["outputs"][0]["shape"] == [None, 3]


@pytest.mark.parametrize(
    ("inputs", "nodes", "steering"),
    [
        ("int64[2] sizes", 'y = Resize (x, "", "", sizes)', ["sizes"]),
        ("float[2] scales", 'y = Resize (x, "", scales)', ["scales"]),
        ("int32[2] times", "wide = Cast <to = 7> (times)  y = Tile (x, wide)", ["times"]),
        ("float[2, 2] other", "target = Shape (other)  y = Reshape (x, target)", []),
    ],
)
def test_every_input_whose_values_reach_a_size_is_named(inputs, nodes, steering):
    made, _ = profile(f"g (float[2, 2] x, {inputs}) => (float[?, ?] y) {{ {nodes} }}")
    assert made["serving"]["size_inputs"] == steering


@pytest.mark.parametrize(("width", "condition"), [(1, None), (2, "length % 2 == 0")])
def test_only_a_condition_that_the_corners_do_not_imply_is_given(width, condition):
    graph = f"""g (float[1, length] x) => (float[?, {width}] y)
    <int64[2] target = {{-1, {width}}}, int64[1] first = {{3}}> {{
      fourth = Gather <axis = 1> (x, first)
      moved = Add (x, fourth)
      y = Reshape (moved, target)
    }}"""
    made, _ = profile(graph, "--dim", "length=1..16")
    given = made["serving"]["condition"]
    assert given is None if condition is None else condition in given


def test_a_long_setting_is_left_to_the_report_files():
    names = [f"past_key_values_{layer}" for layer in range(30)]
    inputs = ", ".join(f"float[length, 1] {name}" for name in names)
    made, said = profile(
        f"g ({inputs}) => (float[length, 1] y) {{ y = Sum ({', '.join(names)}) }}", "--dim", "length=2"
    )
    assert names[-1] in made["trtexec"]
    assert names[-1] not in said
