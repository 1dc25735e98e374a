"""Each file is fed what the one before it really returns."""

from pathlib import Path

import onnx
import pytest

import shapefuzz
from support import folders
from support.building import build
from support.command_line import FEW, command
from support.folders import CACHE, LIMITS, STEP, edited
from support.saved_cases import assert_reproduces, run_both_inputs

ENCODER = (
    "g (float[batch, length, 3] audio) => (float[batch, length, 4] features) { features = MatMul(audio, $(3, 4)) }"
)
DECODER = (
    "g (float[batch, length, 4] features) => (float[batch, length, 2] scores) { scores = MatMul(features, $(4, 2)) }"
)


def check(folder, **settings):
    return shapefuzz.check(folder, **({"max_cases": 40, "reduce_time": 2, "min_dim": 1} | settings))


def test_a_limit_inside_is_told_in_the_callers_dims_with_its_file():
    halving = edited(
        ENCODER,
        {
            "[batch, length, 4]": "[batch, frames, 4]",
            "features = MatMul(audio,": "kept = Slice(audio, $[1], $[9223372036854775807], $[1], $[2])"
            "  features = MatMul(kept,",
        },
    )
    table = "count = Shape <start = 1, end = 2> (features)  rows = Slice($(8, 4), $[0], count)"
    limited = edited(
        DECODER, {"scores = MatMul(features,": f"{table}  [add] placed = Add(features, rows)  scores = MatMul(placed,"}
    )
    report = check(folders.write("model", encoder=halving, decoder=limited))
    (finding,) = report.failures
    assert (finding.file, finding.node, finding.when) == ("decoder.onnx", "add", "length >= 18")
    assert report.envelope.variables == {
        "batch": {"input": "audio", "axis": 0},
        "length": {"input": "audio", "axis": 1},
    }
    assert report.envelope.set_by == {"length <= 17": ("decoder.onnx",)}
    run_both_inputs(finding.case, "error")


def test_a_fixed_size_of_the_next_file_is_a_limit():
    report = check(folders.write("model", encoder=ENCODER, decoder=DECODER.replace("length", "5")))
    (finding,) = report.failures
    assert (finding.kind, finding.file, finding.when) == ("error", "decoder.onnx", "length != 5")
    assert "'features' only as float32[batch, 5, 4]" in finding.diagnosis.cause
    assert_reproduces(finding.case, "error")


def test_values_that_only_the_file_before_can_make_are_fed():
    negative = edited(
        ENCODER, {"features = MatMul(audio, $(3, 4))": "mixed = MatMul(audio, $(3, 4))  features = Abs(mixed)"}
    )
    root = edited(DECODER, {"scores = MatMul(features,": "roots = Sqrt(features)  scores = MatMul(roots,"})
    assert check(folders.write("model", encoder=negative, decoder=root)).findings == ()


def test_a_transducer_is_joined_frame_by_frame():
    report = check(folders.transducer())
    assert (report.status, report.findings, len(report.files)) == ("passed", (), 3)
    assert set(report.inputs) == {"x", "x_lens", "y"}


def test_lengths_that_exceed_the_frames_fail():
    encoder = edited(folders.SPEECH_ENCODER, {"Add(x_lens, $1)": "Add(x_lens, $2)"})
    (finding,) = check(folders.transducer(encoder=encoder)).failures
    assert (finding.kind, finding.file) == ("error", "encoder.onnx")
    assert "'encoder_out_lens'" in finding.diagnosis.cause
    assert "frames in its output 'encoder_out'" in finding.diagnosis.cause
    assert_reproduces(finding.case, "error")


def test_files_of_two_opsets_are_joined():
    squeezing = "g (float[batch, length, 4] features) => (float[batch, 4] sums) "
    old = build(squeezing + "{ sums = ReduceSum <axes = [1], keepdims = 0> (features) }", opset=11)
    report = check(folders.write("model", encoder=ENCODER, decoder=old))
    assert (report.status, len(report.files)) == ("passed", 2)


def test_weights_in_files_of_their_own_stay_there():
    Path("model").mkdir()
    for stem, text in {"encoder": ENCODER, "decoder": DECODER}.items():
        options = {"save_as_external_data": True, "location": f"{stem}.data", "size_threshold": 0}
        onnx.save(build(text), f"model/{stem}.onnx", **options)
    assert check("model").status == "passed"


def test_a_cache_in_another_layout_names_both_ends():
    changes = {
        "float[batch, 1, past, 4] cache": "float[batch, past, 1, 4] cache",
        "shape = Shape(cache)": "turned = Transpose <perm = [0, 2, 1, 3]> (cache)  shape = Shape(turned)",
        "(cache, new)": "(turned, new)",
    }
    (finding,) = check(folders.translator(step=edited(STEP, changes)), dims=LIMITS).failures
    assert (finding.kind, finding.file) == ("interface", "decoder_with_past_model.onnx")
    cause = finding.diagnosis.cause
    assert "decoder_model.onnx returns 'present.0.key' as float32[batch, 1, target, 4]" in cause
    assert f"decoder_with_past_model.onnx takes '{CACHE}' as float32[batch, past, 1, 4]" in cause
    assert_reproduces(finding.case, "interface")
    assert command("replay", finding.case).status == command("replay", finding.case, "--reduced").status == 1
    folders.translator()
    assert command("replay", finding.case).out.startswith("fixed")


@pytest.mark.parametrize(
    ("taken", "aspect"),
    [("double[batch, length, 4]", "type"), ("float[batch, 4]", "rank"), ("float[batch, length, 6]", "size")],
)
def test_a_link_that_does_not_fit_is_a_failure(taken, aspect):
    decoder = f"g ({taken} features) => ({taken} scores) {{ scores = Neg(features) }}"
    (finding,) = check(folders.write("model", encoder=ENCODER, decoder=decoder)).failures
    assert finding.kind == "interface"
    assert finding.diagnosis.headline.endswith(aspect)
    assert_reproduces(finding.case, "interface")


def test_files_that_do_not_fit_are_tested_alone_too():
    folders.write("model", encoder=ENCODER, decoder=DECODER.replace("4", "6"))
    ran = command("run", "model", *FEW, "--report-json", "report.json")
    assert ran.status == 1
    assert (ran.report["model"], ran.report["status"]) == (str(Path("model/decoder.onnx")), "failed")
    assert ran.report["envelope"]["basis"] == "proved"


def test_a_stale_declaration_is_no_misfit():
    encoder = "g (float[batch, length, width] audio) => (float[batch, length, 7] features) { features = Neg(audio) }"
    report = check(folders.write("model", encoder=encoder, decoder=DECODER), dims={"width": "4"})
    assert report.passed > 0
    assert {finding.kind for finding in report.findings} == {"output_shape"}
