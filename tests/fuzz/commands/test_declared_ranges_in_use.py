"""Each command holds a model to the ranges that its exporter declared."""

import tomllib
from pathlib import Path

import pytest

from support.building import build, save
from support.command_line import FEW, command
from support.declaring import ANY_SIZE, DECODER, TABLE_OF_16, declaring
from support.trying import try_model

UP_TO_16 = "batch: VR[1, 8], seq: VR[2, 16]"
UP_TO_64 = "batch: VR[1, 8], seq: VR[2, 64]"
OVERFLOWING = """g (float[batch, seq] x) => (float[batch, seq] y) {
    shape = Shape(x)
    length = Gather(shape, $1)
    end = Cast <to = 1> (length)
    places = Range($0.0, end, $1.0)
    scaled = Mul(places, $0.02)
    [grow] weights = Exp(scaled)
    [weigh] y = Mul(x, weights)
}"""


def contract():
    (model,) = tomllib.loads(Path("shapefuzz.toml").read_text())["models"].values()
    return model


def test_a_limit_as_declared_is_a_warning_until_the_users_range_reaches_it(tmp_path):
    model = declaring(TABLE_OF_16, UP_TO_16)
    tried = try_model(tmp_path, model)
    tried.assert_passed()
    assert tried.warning("error").when == "seq >= 17"
    assert (tried.report.dims["batch"].declared, tried.report.dims["seq"].declared) == ((1, 8), (2, 16))
    assert tried.report.envelope.basis == "proved"
    warned = str(tried.case(tried.warning("error")))
    assert command("replay", warned).status == 0
    assert command("replay", warned, "--dim", "seq=1..64").status == 1

    failure = try_model(tmp_path, model, dims={"seq": "1..64"}).failure
    assert command("replay", failure.case, *failure.replay_flags).status == 1
    assert command("replay", failure.case).status == 0


def test_a_graph_that_cannot_run_what_was_declared_fails_and_init_does_not_accept_it():
    save(Path("model.onnx"), declaring(TABLE_OF_16, UP_TO_64))
    assert command("init", "model.onnx", *FEW).status == 1
    assert contract() == {"dims": {"batch": "1..8"}}
    assert '# seq = "2..16"' in Path("shapefuzz.toml").read_text()


@pytest.mark.parametrize("ends", ["0, 16", "2, 16", "0, int_oo"])
def test_init_accepts_a_limit_at_an_end_that_was_no_promise(ends):
    text = "g (float[1, 1, seq] x) => (float[1, 1, ?] y) { y = Conv(x, $(1, 1, 4)) }"
    save(Path("model.onnx"), declaring(text, f"seq: VR[{ends}]"))
    assert command("init", "model.onnx", *FEW).status == 0
    assert contract()["dims"]["seq"] == ("4.." if "oo" in ends else "4..16")


def test_a_batch_of_one_is_ordinary_whatever_was_declared(tmp_path):
    text = "g (float[batch, 3] x) => (float[3] y) { [second] y = Gather(x, $1) }"
    assert try_model(tmp_path, declaring(text, "batch: VR[4, 8]"), max_cases=40).failure.shapes == {"x": (1, 3)}


def test_a_narrowed_range_is_shown_and_kept_to_and_a_wider_one_is_warned_of(tmp_path):
    model = declaring(ANY_SIZE, "batch: VR[1, 8], seq: VR[0, 256]")
    report = try_model(tmp_path, model, max_cases=200).report
    assert (report.dims["batch"].passed, report.dims["seq"].passed) == (((0, 32),), ((0, 256),))
    assert any("seq up to 256" in note and "narrowed" in note for note in report.notes)
    assert not any("--compare" in note for note in report.notes)

    wider = try_model(tmp_path, model, dims={"seq": "1..1024"}, max_cases=40).report
    assert any("seq=0..256" in note and "--compare" in note for note in wider.notes)
    assert "seq=0..256" in command("inspect", "model.onnx").out
    assert command("init", "model.onnx", *FEW).status == 0
    assert contract() == {"dims": {"batch": "1..8", "seq": "1..256"}}


def test_the_declared_end_is_run_and_an_overflow_there_is_one_failure(tmp_path):
    tried = try_model(tmp_path, declaring(OVERFLOWING, "batch: VR[1, 8], seq: VR[2, 8192]"))
    assert (tried.failure.node, tried.failure.when) == ("grow", "seq >= 4438")
    assert tried.report.dims["batch"].failed == ()
    accepted = tried.failure.diagnosis.accept.removeprefix("--dim seq=")
    try_model(tmp_path, tried.path, dims={"seq": accepted}).assert_passed()


def test_an_end_that_is_too_large_is_named_and_leaves_no_gap(tmp_path):
    unproved = """g (float[seq] x) => (int64[1, 1] y) {
        raised = Exp(x)  found = NonZero(raised)  y, places = TopK(found, $[1])
    }"""
    report = try_model(tmp_path, declaring(unproved, "seq: VR[1, 4000000000]"), max_cases=40).report
    assert (report.status, report.envelope.basis) == ("passed", "observed")
    assert any("4000000000" in end.replace(",", "") for end in report.not_run)


def test_damaged_metadata_and_a_damaged_config_get_one_line_each(tmp_path):
    Path("config.json").write_text("{")
    tried = try_model(tmp_path, declaring(TABLE_OF_16, "seq: VR[2, sixteen]"), max_cases=40)
    assert tried.failure.when == "seq >= 17"
    assert [sum(word in note for note in tried.report.notes) for word in ("damaged", "config.json")] == [1, 1]


def test_a_relaxed_axis_does_not_make_the_ranges_stale(tmp_path):
    model = declaring(TABLE_OF_16.replace("batch", "1"), "seq: VR[2, 16]")
    tried = try_model(tmp_path, model, relax=("x:0",), max_cases=40)
    tried.assert_passed()
    assert tried.report.dims["seq"].declared == (2, 16)


@pytest.mark.parametrize(("tokens", "status", "where"), [(20, 0, ["past + new <= 20"]), (32, 1, [])])
def test_a_context_length_is_held_against_the_graph_and_goes_into_the_contract(tokens, status, where):
    save(Path("model.onnx"), build(DECODER))
    Path("config.json").write_text(f'{{"max_position_embeddings": {tokens}}}')
    assert command("run", "model.onnx", "--checks", "error", *FEW).status == status
    assert command("init", "model.onnx", "--checks", "error", *FEW).status == status
    assert contract().get("where", []) == where


def test_a_part_of_a_failing_limit_gets_no_warning_of_its_own(tmp_path):
    text = """g (float[1, 1, height, width] x) => (float[1, 1, 16] y) {
        [patch] patches = Conv <strides = [4, 4]> (x, $(1, 1, 4, 4))
        [flatten] y = Reshape(patches, $[1, 1, 16])
    }"""
    tried = try_model(tmp_path, declaring(text, "height: VR[4, 64], width: VR[4, 64]"), min_dim=1, reduce_time=0)
    assert tried.failure.diagnosis.headline == "the model fails when (height // 4) * (width // 4) is not 16"
    assert not tried.report.warnings


def test_a_warning_does_not_cite_only_the_range_of_a_dim_that_was_merely_shrunk(tmp_path):
    text = "g (float[1, 1, height, width] x) => (y) { y = Conv(x, $(1, 1, 1, 5)) }"
    tried = try_model(tmp_path, declaring(text, "height: VR[8, 64], width: VR[8, 64]"), min_dim=1, reduce_time=0)
    said = tried.warning("error").diagnosis
    assert said.headline == "the model fails when width is under 5"
    assert "width=8..64" in said.caveat
