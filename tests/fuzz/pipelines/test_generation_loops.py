"""A cached step must give what the first decoder gives on the whole prefix."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import shapefuzz
from support import folders
from support.command_line import command
from support.folders import FIRST, LIMITS, STEP, STEP_ALONE, TARGET_POSITIONS, WEIGHTS, decoder, edited
from support.saved_cases import assert_reproduces

STEP_FILE = "decoder_with_past_model.onnx"
OFF_BY_ONE = {"places = Gather(shape, $[2])": "count = Gather(shape, $[2])  places = Sub(count, $[1])"}
ALONE_LIMITS = {"batch": "1..", "target": LIMITS["target"]}


def check(folder, dims=LIMITS, **settings):
    return shapefuzz.check(folder, dims=dims, **({"max_cases": 40, "reduce_time": 2} | settings))


def merged_translator(step):
    both = folders.merged(decoder(FIRST), decoder(step))
    return folders.write("model", encoder_model=folders.ENCODER, decoder_model_merged=both)


@pytest.mark.parametrize(
    ("make", "dims"),
    [(folders.translator, LIMITS), (lambda: merged_translator(STEP), LIMITS), (folders.language_model, ALONE_LIMITS)],
    ids=["twin", "merged", "decoder only"],
)
def test_a_healthy_loop_is_run_to_the_end_of_its_positions(make, dims):
    report = check(make(), dims)
    assert (report.status, report.findings) == ("passed", ())
    steps = report.checks["step_mismatch"]
    assert (steps.status, steps.up_to["target"]) == ("tested", TARGET_POSITIONS)
    assert report.envelope.basis == "proved"
    assert f"target <= {TARGET_POSITIONS}" in report.envelope.formula


def test_a_wrong_position_is_blamed_on_its_lookup_and_replayed():
    (finding,) = check(folders.translator(step=edited(STEP, OFF_BY_ONE))).failures
    assert (finding.kind, finding.file, finding.node) == ("step_mismatch", STEP_FILE, "position")
    case = Path(finding.case)
    assert {"decoder_model.onnx", "decoder_with_past_model.step1.onnx"} <= {path.name for path in case.glob("files/*")}
    (case / "model.onnx").rename("joined.onnx")  # the script must get by with the files
    assert_reproduces(case, "step_mismatch")
    Path("joined.onnx").rename(case / "model.onnx")

    assert command("replay", case).out.startswith("reproduced")
    folders.translator("repaired")
    assert command("replay", case, "--model", "repaired").out.startswith("fixed")
    Path("model").rename("gone")
    assert command("replay", case, "--reduced").out.startswith("reproduced")
    assert command("replay", case).status == 2


def test_a_reduction_makes_no_difference_of_its_own():
    """A table this large is replaced by zeros where the fault allows. In one file alone, that would be a new fault."""
    table = np.random.default_rng(0).normal(size=(20_000, 4)).astype(np.float32)
    first, step = decoder(FIRST, positions=table), decoder(edited(STEP, OFF_BY_ONE), positions=table)
    folder = folders.write("model", encoder_model=folders.ENCODER, decoder_model=first, decoder_with_past_model=step)
    (finding,) = check(folder, checks="step_mismatch", max_cases=3).failures
    nodes = onnx.load(Path(finding.case, "model.onnx")).graph.node
    tables = [node.input[0] for node in nodes if node.name.endswith("position")]
    assert len(tables) > 1
    assert len(set(tables)) == 1


def test_a_merged_decoder_is_held_against_its_first_branch():
    (finding,) = check(merged_translator(edited(STEP, OFF_BY_ONE))).failures
    assert (finding.kind, finding.file, finding.node) == ("step_mismatch", "decoder_model_merged.onnx", "position")


def test_weights_that_are_off_by_a_hundredth_fail():
    (finding,) = check(folders.translator(keys=WEIGHTS["keys"] * np.float32(1.01))).failures
    assert (finding.kind, finding.file, finding.node) == ("step_mismatch", STEP_FILE, "project")


@pytest.mark.parametrize("row", [1, 6, TARGET_POSITIONS - 1])
def test_a_step_is_taken_at_every_position(row):
    positions = WEIGHTS["positions"].copy()
    positions[row] += 1
    report = check(folders.translator(positions=positions), checks="step_mismatch", max_cases=100, reduce_time=0.1)
    assert [(finding.kind, finding.node) for finding in report.failures] == [("step_mismatch", "position")]


def test_the_second_step_gets_the_cache_that_the_first_returned():
    forgetful = edited(STEP, {"present = Identity(all)": "present = Concat <axis = 2> (cache, cache)"})
    halved = edited(STEP, {"present = Identity(all)": "present = Mul(all, $0.5)"})
    for name, step in {"forgetful": forgetful, "halved": halved}.items():
        report = check(folders.translator(name, step=step), reduce_time=0.1, checks="step_mismatch")
        assert {finding.file for finding in report.failures} == {STEP_FILE}


def test_a_step_that_ignores_the_source_mask_fails_in_a_padded_batch():
    step = edited(STEP, {"Mul(encoder_hidden_states, weights)": "Identity(encoder_hidden_states)"})
    report = check(folders.translator(step=step), checks="step_mismatch")
    assert {(finding.kind, finding.file) for finding in report.failures} == {("step_mismatch", STEP_FILE)}
    assert_reproduces(report.failures[0].case, "step_mismatch")


def test_a_step_that_ignores_its_own_mask_fails_with_padding_in_front():
    step = edited(STEP_ALONE, {"Mul(so_far, weights)": "Identity(so_far)"})
    (finding,) = check(folders.language_model(step=step), ALONE_LIMITS, checks="step_mismatch").failures
    assert (finding.file, finding.node) == (STEP_FILE, "attend")
    assert "padded batch" in finding.message


def test_a_step_may_return_only_its_new_keys():
    first, step = decoder(FIRST), decoder(edited(STEP, {"present = Identity(all)": "present = Identity(new)"}))
    step.graph.output[1].type.tensor_type.shape.dim[2].dim_param = "target"
    for model in (first, step):
        folders.rename(model.graph, {"present.0.key": "new.0.key"})
    folder = folders.write("model", encoder_model=folders.ENCODER, decoder_model=first, decoder_with_past_model=step)
    report = check(folder)
    assert (report.status, report.checks["step_mismatch"].status) == ("passed", "tested")


def test_a_first_decoder_may_return_its_last_position_alone():
    last = "last = Slice(mixed, $[-1], $[9223372036854775807], $[1])  logits = MatMul(last, head)"
    first = edited(FIRST, {"logits = MatMul(mixed, head)": last, "[batch, target, 9]": "[batch, kept, 9]"})
    report = check(folders.translator(first=first))
    assert (report.status, report.checks["step_mismatch"].status) == ("passed", "tested")


def test_a_shorter_table_in_the_step_sets_the_limit():
    report = check(folders.translator(positions=WEIGHTS["positions"][:7]), checks="error")
    assert [(finding.file, finding.when) for finding in report.failures] == [(STEP_FILE, "target >= 8")]
    assert report.envelope.set_by["target <= 7"] == (STEP_FILE,)


def test_tokens_may_be_embedded_by_a_file_of_their_own():
    embedding = "g (int64[batch, target] input_ids) => (float[batch, target, 4] inputs_embeds) "
    changes = {
        "int64[batch, target] input_ids": "float[batch, target, 4] inputs_embeds",
        "Gather(words, input_ids)": "Identity(inputs_embeds)",
    }
    first = edited(folders.FIRST_ALONE, changes).replace("Shape(input_ids)", "Shape(inputs_embeds)")
    both = folders.merged(decoder(first), decoder(edited(STEP_ALONE, changes)))
    embed_tokens = embedding + "{ inputs_embeds = Gather($(9, 4), input_ids) }"
    report = check(folders.write("model", embed_tokens=embed_tokens, decoder_model_merged=both), ALONE_LIMITS)
    assert (report.status, list(report.inputs)) == ("passed", ["input_ids", "attention_mask"])
    assert report.checks["step_mismatch"].status == "tested"
