"""The ranges that PyTorch's exporter records. The symbols here are those that it gives to inputs of these names."""

import os
import random
import subprocess

import onnx
import pytest

from hypothesis_onnx.model.declared_ranges import (
    LONGEST_QUOTE,
    METADATA_KEY,
    DeclaredRange,
    DeclaredRanges,
    ProblemKind,
    carry_declared_ranges,
    read_declared_ranges,
)
from hypothesis_onnx.model.signature import Axis
from support.building import build_from_parts
from support.trying import try_model

TORCH_PYTHON = os.environ.get("SHAPEFUZZ_TEST_TORCH_PYTHON")
BATCH, SEQ, PAST, ANY = DeclaredRange(1, 8), DeclaredRange(2, 128), DeclaredRange(3, 500), DeclaredRange(0)
X_RANGES = "{s77: VR[1, 8], s27: VR[2, 128]}"


def exported(inputs, ranges, release="2.13.0", original_names=None, arguments=()):
    model = build_from_parts(inputs, "out = Identity($0.5)", "float out")
    model.producer_name, model.producer_version = "pytorch", release
    model.graph.metadata_props.add(key=METADATA_KEY, value=ranges)
    if arguments:
        signature = "".join(f"\n{name}: USER_INPUT" for name in arguments)
        model.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value=signature)
    for value, name in zip(model.graph.input, original_names or (), strict=False):
        value.metadata_props.add(key="pkg.torch.onnx.original_node_name", value=name)
    return model


def ranges_of(model):
    declared = read_declared_ranges(model)
    assert declared.problem is None
    return list(declared.axes.values())


def problem_of(model):
    declared = read_declared_ranges(model)
    assert not declared.axes
    assert not declared.symbols
    return declared.problem.kind


def test_a_file_without_ranges_declares_nothing():
    assert read_declared_ranges(build_from_parts("float[batch] x", "y = Relu(x)")) == DeclaredRanges()
    assert read_declared_ranges(exported("float[2] x", "{}")) == DeclaredRanges()


def test_each_axis_gets_the_range_of_its_name():
    model = exported("float[batch, seq] ids, float[batch, 4, seq] mask", "{s23: VR[1, 8], s27: VR[2, 128]}")
    expected = {Axis("ids", 0): BATCH, Axis("ids", 1): SEQ, Axis("mask", 0): BATCH, Axis("mask", 2): SEQ}
    assert read_declared_ranges(model) == DeclaredRanges(expected)


@pytest.mark.parametrize(
    ("inputs", "ranges", "expected"),
    [
        pytest.param("float[s6, s11] x", "{s11: VR[2, 128], s6: VR[0, int_oo]}", [ANY, SEQ], id="unnamed"),
        pytest.param("float[s77, seq] x", X_RANGES, [BATCH, SEQ], id="half named"),
        pytest.param("float[n] x", "{u0: VR[-int_oo, 9], s77: VR[1, 8], zuf0: VR[-oo, oo]}", [BATCH], id="inner"),
        pytest.param("int64 n, float[b] x", "{s86: VR[3, 500], s77: VR[1, 8]}", [BATCH], id="integer input"),
        pytest.param("float[n] x", "{s77: VR[0, 9223372036854775806]}", [ANY], id="largest int64"),
        pytest.param(
            "float[batch, seq] ids, float[batch, past] past_0, float[batch, past] past_1",
            "{s23: VR[1, 8], s27: VR[2, 128], s81: VR[3, 500], s97: VR[0, int_oo]}",
            [BATCH, SEQ, BATCH, PAST, BATCH, PAST],
            id="list of caches",
        ),
        pytest.param(
            "float[batch, seq] x, float[batch, seq] y",
            "{s77: VR[1, 8], s27: VR[0, 128], s17: VR[0, int_oo], s94: VR[2, int_oo]}",
            [BATCH, SEQ, BATCH, SEQ],
            id="a symbol for each axis",
        ),
        pytest.param(
            "float[batch, seq] x, float[batch, past] ids",
            "{s77: VR[1, 8], s27: VR[2, 128], s23: VR[0, int_oo], s28: VR[3, 500]}",
            [BATCH, SEQ, BATCH, PAST],
            id="two hashes collide",
        ),
        pytest.param("float[2, n] feed_mask", "{s45: VR[3, 500]}", [PAST], id="capitals were lost"),
    ],
)
def test_matches_symbols_to_axes(inputs, ranges, expected):
    assert ranges_of(exported(inputs, ranges)) == expected


def test_a_renamed_input_is_known_by_its_old_name():
    ranges = "{s77: VR[1, 8], s17: VR[0, int_oo], s94: VR[2, 128]}"
    model = exported("float[batch] y, float[batch, seq] tokens", ranges, original_names=["x", "y"])
    assert ranges_of(model) == [BATCH, BATCH, SEQ]


def test_a_derived_dim_has_a_step_and_its_root_a_range():
    ranges = "{s77: VR[1, 8], 4*s39: VR[8, 256], 2*s94 - 1: VR[0, int_oo], s94: VR[2, int_oo], s39: VR[2, 64]}"
    declared = read_declared_ranges(exported('float[batch, "4*h", "2*w - 1"] x', ranges))
    assert list(declared.axes.values()) == [BATCH, DeclaredRange(8, 256, 4), DeclaredRange(1, None, 2)]
    assert declared.symbols == {"h": DeclaredRange(2, 64), "w": DeclaredRange(1)}


def test_a_root_that_is_an_axis_is_no_symbol():
    declared = read_declared_ranges(exported('float["4*h"] x, float[h] y', "{4*s17: VR[8, 256], s17: VR[2, 64]}"))
    assert declared == DeclaredRanges({Axis("x", 0): DeclaredRange(8, 256, 4), Axis("y", 0): DeclaredRange(2, 64)})


def test_symbols_counted_from_zero_are_matched_only_where_the_order_is_enough():
    two, three = "{s0: VR[1, 8], s1: VR[2, 128]}", "{s0: VR[1, 8], s1: VR[2, 128], s2: VR[3, 500]}"
    inputs = "float[batch] x, float[batch, seq] y"
    assert ranges_of(exported(inputs, two, "2.7.1", arguments=["x", "unused", "y"])) == [BATCH, BATCH, SEQ]
    assert problem_of(exported(inputs, two, "2.7.1", arguments=["y", "x"])) is ProblemKind.STALE
    assert problem_of(exported(inputs, three, "2.7.1")) is ProblemKind.UNCERTAIN
    unlimited = "{s0: VR[2, int_oo], s1: VR[2, int_oo], s2: VR[2, int_oo]}"
    assert read_declared_ranges(exported(inputs, unlimited, "2.7.1")) == DeclaredRanges()


@pytest.mark.parametrize(
    ("inputs", "ranges", "kind"),
    [
        pytest.param("float[batch, 3] x", "{}", ProblemKind.STALE, id="freed"),
        pytest.param("float[1, seq] x", X_RANGES, ProblemKind.STALE, id="pinned"),
        pytest.param("float[batch, 16] x", "{s27: VR[2, 128]}", ProblemKind.STALE, id="one freed and one pinned"),
        pytest.param("float[n] y, float[m] x", "{s77: VR[1, 8], s17: VR[2, 9]}", ProblemKind.UNCERTAIN, id="swapped"),
        pytest.param("float[n] x, float[n] y", "{s77: VR[1, 8], s17: VR[9, 20]}", ProblemKind.UNCERTAIN, id="apart"),
        pytest.param("float[?, seq] x", X_RANGES, ProblemKind.UNCERTAIN, id="name removed"),
    ],
)
def test_no_range_is_used_where_the_inputs_do_not_fit(inputs, ranges, kind):
    model = exported(inputs, ranges)
    assert problem_of(model) is kind
    assert read_declared_ranges(model).problem.quoted == ranges


@pytest.mark.parametrize(
    "ranges",
    [
        "",
        "{s77: VR[1, 8]",
        "{s77: VR[8, 1]}",
        "{s77: VR[1, 2**9]}",
        "{s77: VR[1, 8], s77: VR[1, 9]}",
        "{4*s39: VR[9, 11], s39: VR[2, 64]}",
        "print('a line')\n\x1b[2J",
        pytest.param("{s77: VR[1, " + "9" * 9000 + "]}", id="long number"),
        pytest.param("{" + ", ".join(f"s{n}: VR[1, 8]" for n in range(2000)) + "}", id="many"),
    ],
)
def test_damaged_text_is_quoted_in_one_short_line(ranges):
    model = exported("float[batch] x", ranges)
    assert problem_of(model) is ProblemKind.DAMAGED
    quoted = read_declared_ranges(model).problem.quoted
    assert quoted.isprintable()
    assert len(quoted) <= LONGEST_QUOTE + len("...")


def test_any_text_gives_ranges_or_a_problem():
    rng = random.Random(0)
    model = exported('float[batch, "4*h"] x', "")
    for _ in range(500):
        letters = list("{s77: VR[1, 8], 4*s39: VR[8, 256], s39: VR[2, 64]}")
        for _ in range(rng.randint(1, 3)):
            letters[rng.randrange(len(letters))] = rng.choice(["", *"0149s*-+ ,:[]"])
        model.graph.metadata_props[0].value = "".join(letters)
        declared = read_declared_ranges(model)
        assert len(declared.axes) == (0 if declared.problem else 2)
        assert all(found.high is None or 0 <= found.low <= found.high for found in declared.axes.values())


def test_an_edited_copy_keeps_the_ranges_that_are_still_true():
    ranges = "{s27: VR[2, 128], 4*s39: VR[8, 256], s39: VR[2, 64]}"
    original, copy = exported('float[1, seq, "4*h"] x', ranges), exported('float[batch, seq, "4*h"] x', ranges)
    carry_declared_ranges(original, copy)
    assert ranges_of(copy) == [ANY, SEQ, DeclaredRange(8, 256, 4)]
    assert read_declared_ranges(copy).symbols == {"h": DeclaredRange(2, 64)}


def test_a_copy_loses_a_static_record_and_keeps_the_text_if_its_inputs_are_the_same():
    freed, same = exported("float[batch, 3] x", "{}"), exported("float[batch, seq] x", X_RANGES)
    carry_declared_ranges(exported("float[1, 3] x", "{}"), freed)
    carry_declared_ranges(exported("float[batch, seq] x", X_RANGES), same)
    assert read_declared_ranges(freed) == DeclaredRanges()
    assert same.graph.metadata_props[0].value == X_RANGES


EXPORTS = """
import torch
from torch.export import Dim


class Decoder(torch.nn.Module):
    def forward(self, ids, past, image, extra):
        return [torch.cat([cache, ids], 1) for cache in past], image + 1, extra + 1


class Branching(torch.nn.Module):
    def forward(self, x, y):
        return x + 1 if x.shape[1] <= 20 else x, y + 1


batch, seq, past = Dim("batch", min=1, max=8), Dim("seq", min=2, max=128), Dim("past", min=3, max=500)
inputs = torch.zeros(2, 5), [torch.zeros(2, 7), torch.zeros(2, 7)], torch.zeros(2, 16), torch.zeros(9)
shapes = {0: batch, 1: seq}, [{0: batch, 1: past}] * 2, {0: batch, 1: 4 * Dim("h", min=2, max=64)}, {0: Dim.AUTO}
torch.onnx.export(Decoder().eval(), inputs, "decoder.onnx", dynamic_shapes=shapes, input_names=["tokens", "keys"])
inputs = torch.zeros(2, 5), torch.zeros(2, 5)
torch.onnx.export(Branching().eval(), inputs, "branching.onnx", dynamic_shapes=({0: "batch", 1: "seq"},) * 2)
"""


@pytest.mark.skipif(not TORCH_PYTHON, reason="SHAPEFUZZ_TEST_TORCH_PYTHON names no interpreter that has torch")
def test_reads_what_the_real_exporter_writes(tmp_path):
    (tmp_path / "export.py").write_text(EXPORTS)
    subprocess.run([TORCH_PYTHON, "export.py"], cwd=tmp_path, check=True)

    decoder = read_declared_ranges(onnx.load(tmp_path / "decoder.onnx"))
    assert {str(axis): found for axis, found in decoder.axes.items()} == {
        **dict.fromkeys(["tokens:0", "keys:0", "past_1:0", "image:0"], BATCH),
        **dict.fromkeys(["keys:1", "past_1:1"], PAST),
        "tokens:1": SEQ,
        "image:1": DeclaredRange(8, 256, 4),
        "extra:0": ANY,
    }
    assert decoder.symbols == {"h": DeclaredRange(2, 64)}
    narrowed = DeclaredRange(0, 20)
    assert ranges_of(onnx.load(tmp_path / "branching.onnx")) == [ANY, narrowed, ANY, narrowed]

    # A run keeps to those ranges, and reaches their ends.
    for name, ends in (("decoder", {"seq": 128, "past": 500, "4*h": 256}), ("branching", {"seq": 20})):
        tried = try_model(tmp_path, tmp_path / f"{name}.onnx")
        tried.assert_passed()
        for label, end in ends.items():
            dim = tried.report.dims[label]
            assert dim.declared[1] == end
            assert any(low <= end <= high for low, high in dim.passed)
