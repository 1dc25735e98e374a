"""A setting that is declared once is a flag and a key, and folders say what they leave out."""

from pathlib import Path

import click
import pytest

from shapefuzz.cli import options
from shapefuzz.cli.main import shapefuzz as cli
from shapefuzz.cli.testing import plan_models
from shapefuzz.core.settings import OPTIONS
from support.building import save
from support.command_line import FEW, command, refusal

MASKED = "g (float[rows, length] x, float[rows, length] keep) => (float[rows, length] y) { y = Mul(x, keep) }"
PLAIN = "g (float[n] x) => (float[n] y) { y = Neg(x) }"


def settings_of(*words, models=("masked.onnx",)):
    save(Path("masked.onnx"), MASKED)
    save(Path("plain.onnx"), PLAIN)
    planning = click.command()(options.ranges(lambda **flags: plan_models(list(map(Path, models)), flags)))
    return [settings for _, settings in planning.main(list(words), standalone_mode=False)]


def test_run_has_every_declared_flag():
    names = {parameter.name for parameter in cli.commands["run"].params}
    assert {option.name for option in OPTIONS if option.usage} <= names


@pytest.mark.parametrize("verb", cli.commands)
def test_every_command_can_be_told_the_batch_and_the_masks(verb):
    assert {"dims", "batch_dim", "masks"} <= {parameter.name for parameter in cli.commands[verb].params}


def test_the_batch_and_the_masks_are_flags_and_keys():
    (default,) = settings_of()
    assert (default.batch_dim, default.masks) == (None, ())
    Path("shapefuzz.toml").write_text('batch-dim = "x:0"\nmask = "keep"')
    (from_keys,) = settings_of()
    assert (from_keys.batch_dim, from_keys.masks) == ("x:0", ("keep",))
    (from_flags,) = settings_of("--batch-dim", "none", "--mask", "x", "--mask", "keep")
    assert (from_flags.batch_dim, from_flags.masks) == ("none", ("x", "keep"))


def test_a_batch_or_a_mask_is_skipped_for_a_model_only_if_another_has_it():
    both = ("masked.onnx", "plain.onnx")
    masked, plain = settings_of("--batch-dim", "rows", "--mask", "keep", "--mask", "typo", models=both)
    assert (masked.batch_dim, masked.masks) == ("rows", ("keep", "typo"))
    assert (plain.batch_dim, plain.masks) == (None, ("typo",))


def test_init_records_the_batch_and_the_masks():
    save(Path("masked.onnx"), MASKED)
    command("init", "masked.onnx", "--batch-dim", "rows", "--mask", "keep", "--checks", "error", *FEW)
    assert 'batch-dim = "rows"\nmask = ["keep"]\n' in Path("shapefuzz.toml").read_text()


@pytest.mark.parametrize("table", [None, "models", "models/*"])
def test_an_ort_file_in_a_folder_is_not_left_out_in_silence(table):
    Path("models").mkdir()
    Path("models/mobile.ort").write_bytes(b"\0\0\0\0ORTM")
    words = ["run", *FEW]
    if table:
        Path("shapefuzz.toml").write_text(f'[models."{table}"]')
    else:
        words.append("models")
    assert "mobile.ort cannot be tested" in refusal(*words)
    save(Path("models/plain.onnx"), PLAIN)
    ran = command(*words)
    assert ran.status == 0
    assert "mobile.ort cannot be tested" in ran.out
