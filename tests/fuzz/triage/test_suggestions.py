"""The `fix` line of a finding is the repair that its command makes, and a cause is stated only where it is true."""

import shlex

import pytest

from support.building import build
from support.command_line import FEW, command
from support.trying import try_model

PROJECTED = """g (float[1, 5, 8] x) => (float[1, 5, 8] y) {
    rows = Reshape(x, $[-1, 8])
    projected = Gemm(rows, $(8, 8))
    [back] same = Reshape(projected, $[1, 5, 8])
    y = Add(same, x) }"""
PATCHES = """g (float[1, 6, 2, 2] x) => (float[1, 5, 6] y) {
    [patches] flat = Reshape(x, $[1, 6, -1])
    tokens = Transpose <perm = [0, 2, 1]> (flat)
    [join] all = Concat <axis = 1> ($(1, 1, 6), tokens)
    y = Add(all, $(1, 5, 6)) }"""
ALLOWS_ZERO = """g (float[batch, seq, 8] x) => (float[batch, n, 4] y) {
    kept = Reshape(x, $[0, -1, 4])
    [fold] folded = Reshape <allowzero = 1> (x, $[1, -1, 4])
    y = Add(folded, kept) }"""


def diagnosis(folder, model, **settings):
    return try_model(folder, model, min_dim=1, max_cases=40, reduce_time=0, **settings).failure.diagnosis


@pytest.mark.parametrize(
    "graph, relax, node, edit, then",
    [
        (PROJECTED, ("x:0",), "back", "[1, 5, 8] becomes [-1, 5, 8]", []),
        (PATCHES, ("x:0",), "patches", "[1, 6, -1] becomes [-1, 6, 4]", ["Concat 'join'"]),
        (ALLOWS_ZERO, (), "fold", "[1, -1, 4] becomes [batch, 2 * seq, 4]", []),
    ],
)
def test_the_fix_line_names_the_edit_and_a_command_that_makes_it(tmp_path, graph, relax, node, edit, then):
    said = diagnosis(tmp_path, graph, relax=relax)
    text, words = said.fix, said.fix_command.removeprefix("shapefuzz ")
    assert said.cause.startswith(f"Reshape {node!r}")
    assert (text, [line.partition(":")[0] for line in said.then]) == (f"Reshape {node!r}: {edit}", then)
    ran = command(*shlex.split(words), *FEW)
    assert ran.status == 0
    assert text in ran.out


def test_a_side_of_1_that_is_broadcast_is_not_blamed_on_the_outputs_name(tmp_path):
    graph = """g (float[1, 1, length] x) => (float[1, 1, length] y) {
        small = MaxPool <kernel_shape = [4], strides = [4], ceil_mode = 1> (x)
        [up] large = Resize(small, "", $[1.0, 1.0, 4.0])
        y = Add(x, large) }"""
    said = diagnosis(tmp_path, graph, dims={"length": "1,4,8"})
    assert (said.cause, said.fix) == (None, None)
    assert said.symptom == "output 'y' is declared [1, 1, length] and comes back as [1, 1, 4] at length=1"


def test_no_fix_is_offered_that_would_mix_the_rows(tmp_path):
    graph = """g (float[batch, 2, 4] x) => (float[batch, 2, 4] y) {
        [fold] folded = Reshape(x, $[1, 2, 4])
        mean = ReduceMean(folded, $[0])
        y = Add(folded, mean) }"""
    said = diagnosis(tmp_path, graph)
    assert said.cause.startswith("Reshape 'fold' has the constant target")
    assert said.fix is None


@pytest.mark.parametrize(
    "opset, body, cause",
    [
        (9, "y, at = TopK <k = 4, axis = 2> (x)", "asks for the best 4 of only"),
        (18, "y = Conv <dilations = [3]> (x, $(1, 1, 3))", "too small for its kernel, which spans [7]"),
        (18, "y = Conv <pads = [1, 1]> (x, $(1, 1, 7))", "which spans [7], even though its padding adds [2]"),
        # The constant fits, so it is not to blame.
        (18, "half = Slice(x, $[0], $[4], $[2])\n y = Sum(half, x, $[1.0])", "Slice"),
        (
            18,
            'more = Resize(x, "", $[1.0, 1.0, 2.0])\n wide = Conv(more, $(3, 1, 1))\n y = Add(wide, x)',
            "gives [1, 1, 4]",
        ),
    ],
)
def test_a_cause_states_only_what_is_so(tmp_path, opset, body, cause):
    model = build(f"g (float[1, 1, length] x) => (float[1, ?, ?] y) {{ {body} }}", opset)
    assert cause in diagnosis(tmp_path, model).cause


def test_no_repair_repeats_the_weights_behind_a_map_that_was_flattened_at_one_cell(tmp_path):
    text = """g (float[1, 8, length] x) => (float[1, 16] y) {
        map = Conv(x, $(8, 8, 7))  flat = Flatten(map)  y = Gemm <transB = 1> (flat, $(16, 8))
    }"""
    report = try_model(tmp_path, text, min_dim=1, max_cases=30, reduce_time=0).report
    assert {(each.diagnosis.fix_command, each.diagnosis.accept) for each in report.failures} == {
        (None, "--dim length=7")
    }
