"""Which files are linked: by names, by habits, by variant, and as the config states."""

from pathlib import Path

import pytest

import shapefuzz
from hypothesis_onnx import InputError
from hypothesis_onnx.semantics.links import FileName, read_file_name
from shapefuzz.cli.testing import open_project
from shapefuzz.config.pipelines import plan_with_pipelines
from support import folders
from support.folders import CACHE, STEP, decoder, edited

TRANSLATOR = ("encoder_model.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx")


def passing(source, result, width=4):
    return f"g (float[batch, {width}] {source}) => (float[batch, {width}] {result}) {{ {result} = Neg({source}) }}"


def plans(*paths, **flags):
    return plan_with_pipelines(open_project(flags), [Path(path) for path in paths or ["model"]])


def planned(*paths, **flags):
    """The files of each pipeline, the names of the files that are tested alone, and all the notes as one text."""
    made = plans(*paths, **flags)
    pipelines = [settings.pipeline.files for _, settings in made if settings.pipeline]
    alone = [path.name for path, settings in made if not settings.pipeline]
    return pipelines, alone, " ".join(note for _, settings in made for note in settings.notes)


def configure(text):
    Path("shapefuzz.toml").write_text(text)


@pytest.mark.parametrize(
    ("stem", "read"),
    [
        ("decoder_with_past_model_quantized", ("decoder", (), "quantized")),
        ("tiny.en-encoder.int8", ("encoder", ("tiny", "en"), "int8")),
        ("joiner-epoch-99", ("joiner", ("epoch", "99"), "")),
        ("gpt2_with_past_q4f16", ("decoder", ("gpt2",), "q4f16")),
        ("model_fp16", ("", (), "fp16")),
    ],
)
def test_what_a_files_name_says(stem, read):
    assert read_file_name(stem) == FileName(*read)


def test_an_export_is_one_pipeline_whose_caller_gives_three_inputs():
    folders.translator()
    ((path, settings),) = plans()
    assert (path, settings.pipeline.files) == (Path("model"), TRANSLATOR)
    assert [port.name for port in settings.pipeline.ports] == ["input_ids", "attention_mask", "decoder_input_ids"]


def test_variants_pair_with_their_like():
    folders.translator()
    folders.translator(ending="_quantized")
    folders.write("model", encoder_model_fp16=folders.ENCODER)
    pipelines, alone, _ = planned()
    quantised = tuple(name.replace(".onnx", "_quantized.onnx") for name in TRANSLATOR)
    assert (set(pipelines), alone) == ({TRANSLATOR, quantised, ("encoder_model_fp16.onnx", *TRANSLATOR[1:])}, [])


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (passing("image", "scores"), passing("audio", "text"), "no name links them"),
        (passing("input", "x"), passing("x", "output"), "no name links them"),
        (passing("image", "features"), passing("features", "scores", width=6), "takes 'features' as float32[batch, 6]"),
        (passing("image", "latent"), passing("latent", "image"), "they feed each other"),
    ],
    ids=["unrelated", "generic name", "misfit", "cycle"],
)
def test_files_that_do_not_connect_are_tested_alone_with_one_note(first, second, reason):
    folders.write("model", one=first, two=second)
    assert planned()[:2] == ([], ["one.onnx", "two.onnx"])
    (note,) = [note for _, settings in plans() for note in settings.notes]
    assert reason in note


def test_an_autoencoder_starts_with_its_encoder():
    folders.write("model", vae_encoder=passing("image", "latent"), vae_decoder=passing("latent", "image"))
    assert planned()[0] == [("vae_encoder.onnx", "vae_decoder.onnx")]


def test_an_ambiguous_link_is_left_out_until_it_is_stated():
    folders.write("model", small=passing("image", "features"), large=passing("image", "features"))
    folders.write("model", head=passing("features", "scores"))
    pipelines, _, notes = planned()
    assert pipelines == []
    assert "large.onnx and small.onnx could each feed it" in notes
    configure('[models.model.links]\n"head.onnx:features" = "large.onnx:features"')
    assert planned()[:2] == ([("large.onnx", "head.onnx")], ["small.onnx"])


def test_decoders_of_two_exports_form_no_loop():
    folders.write("model", gpt2=decoder(folders.FIRST_ALONE), other_with_past=decoder(folders.STEP_ALONE))
    pipelines, _, notes = planned()
    assert pipelines == []
    assert "do not show that they are of one export" in notes
    configure(f'[models.model.links]\n"other_with_past.onnx:{CACHE}" = "gpt2.onnx:present.0.key"')
    assert planned()[0] == [("gpt2.onnx", "other_with_past.onnx")]


def test_a_step_with_an_input_of_unknown_use_is_not_looped():
    folders.translator(step=edited(STEP, {"4] cache": "4] cache, int64[batch] slot"}))
    ((_, settings),) = plans()
    assert settings.pipeline.loops == ()
    assert "what 'slot' should be in each step" in " ".join(settings.notes)


def test_a_link_can_be_forbidden_and_pipelines_turned_off():
    folders.translator()
    assert planned(pipelines=False) == ([], sorted(TRANSLATOR), "")
    configure('[models.model]\nlinks = { "decoder_model.onnx:encoder_hidden_states" = "none" }')
    assert planned()[:2] == ([TRANSLATOR[1:]], ["encoder_model.onnx"])


def test_a_stated_link_may_cross_folders():
    folders.write("model/text", model=passing("ids", "hidden"))
    folders.write("model/image", model=passing("memory", "picture"))
    report = shapefuzz.check("model", links={"image/model.onnx:memory": "text/model.onnx:hidden"}, max_cases=10)
    assert (report.status, report.model, list(report.inputs)) == ("passed", "model", ["ids"])


@pytest.mark.parametrize(
    ("link", "said"),
    [
        ('"head.onnx:memory" = "bodi.onnx:hidden"', "bodi.onnx does not exist. Did you mean 'body.onnx'?"),
        ('"head.onnx:memori" = "body.onnx:hidden"', "head.onnx has no input 'memori'; its inputs are 'memory'"),
        ('"head.onnx:memory" = "body.onnx:hiden"', "body.onnx has no output 'hiden'"),
        ('"head.onnx:memory" = "wide.onnx:hidden"', "the two differ in size"),
        ('"head.onnx:memory" = "head.onnx:scores"', "a link joins two files"),
        ('"head.onnx:memory" = "hidden"', "Write FILE:NAME"),
        ('memory = "body.onnx:hidden"', "Write FILE:NAME"),
        ('"head.onnx:memory" = "body.onnx:hidden"\n"body.onnx:ids" = "head.onnx:scores"', "form a cycle"),
    ],
)
def test_a_wrong_link_is_a_clear_error(link, said):
    folders.write("model", body=passing("ids", "hidden"), head=passing("memory", "scores"))
    folders.write("model", wide=passing("ids", "hidden", width=6))
    configure(f"[models.model.links]\n{link}")
    with pytest.raises(InputError, match=r'shapefuzz.toml, \[models."model"\]: links') as raised:
        plans()
    assert said in str(raised.value)


def test_a_link_cannot_take_the_place_of_a_loop():
    folders.language_model()
    folders.write(
        "model", counter="g (int64[batch, target] ids) => (int64[batch, target] places) { places = Abs(ids) }"
    )
    configure('[models.model.links]\n"decoder_model.onnx:position_ids" = "counter.onnx:places"')
    with pytest.raises(InputError, match="the generation loop makes 'position_ids'"):
        plans()


def test_links_belong_in_a_folders_table():
    folders.translator()
    configure('[models."model/*.onnx".links]\n"decoder_model.onnx:encoder_hidden_states" = "none"')
    with pytest.raises(InputError, match="Move them to a folder's table"):
        plans()


def test_a_reference_is_for_a_single_file():
    folders.translator()
    pipelines, _, notes = planned(compare="onnx:model/encoder_model.onnx")
    assert pipelines == []
    assert "is for a single file" in notes


def test_dims_of_one_name_in_two_files_are_kept_apart():
    texts = (folders.ENCODER, folders.FIRST, STEP)
    encoder, first, step = (text.replace("source]", "n]").replace("source,", "n,") for text in texts)
    folders.translator(encoder=encoder, first=first.replace("target", "n"), step=step)
    ((_, settings),) = plans(dims={"n": "1..5"})
    assert [port.shape for port in settings.pipeline.ports] == [("batch", "n"), ("batch", "n"), ("batch", "decoder_n")]
    assert plans(dims={"n": "1..5", "decoder_n": "1..9"})[0][1].dims == {"n": "1..5", "decoder_n": "1..9"}


def test_check_takes_a_folder_only_if_it_is_one_pipeline():
    folders.translator()
    folders.write("model", vocoder=passing("mel", "audio"))
    with pytest.raises(ValueError, match="1 pipeline and 1 other model"):
        shapefuzz.check("model")
    report = shapefuzz.check([Path("model", name) for name in TRANSLATOR], dims=folders.LIMITS, max_cases=10)
    assert report.files == tuple(str(Path("model", name)) for name in TRANSLATOR)
