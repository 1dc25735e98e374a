"""What people really type gives the sizes that they meant, or a refusal that offers each reading."""

import re
from pathlib import Path

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shapefuzz
from hypothesis_onnx import InputError
from hypothesis_onnx.inputs.sizes import SizeSet, Span
from shapefuzz.cli import options
from shapefuzz.cli.testing import plan_models
from shapefuzz.config.discovery import find_models
from support.building import build, save
from support.command_line import command, refusal

MODEL = """g (float[batch, seq] x, int64 sr, float speed, string[1] tag) => (float[batch, seq] y) { y = Relu (x) }"""
CONFIG = Path("shapefuzz.toml")


@pytest.fixture(autouse=True)
def model(in_an_empty_folder):
    return save(Path("m.onnx"), MODEL)


def settings_of(*words):
    planning = click.command()(options.ranges(lambda **flags: plan_models([Path("m.onnx")], flags)))
    return planning.main(list(words), standalone_mode=False)[0][1]


IN_DOUBT = {
    "1..1,024": ["1..1024", "'1..1, 24'"],
    "1..8,192": ["1..8192", "'1..8, 192'"],
    "1..1,500": ["1..1500", "'1..1, 500'"],
    "1..1,048,576": ["1..1048576"],
    "1,000..2000": ["1000..2000"],
    "32..4,096:32": ["32..4096:32"],
    "16,384": ["16384", "'16, 384'"],
    "1 2 8": ["1,2,8", "128"],
    "1..1\u202f024": ["1..1024"],
    "<=512": ["1..512"],
    "<512": ["1..511"],
    ">=2": ["2.."],
}


@pytest.mark.parametrize("spec", IN_DOUBT)
def test_sizes_in_doubt_are_refused_in_a_flag_and_in_the_config(spec):
    from_flag = refusal("inspect", "m.onnx", "--dim", f"seq={spec}")
    CONFIG.write_text(f'dims = {{ seq = "{spec}" }}', encoding="utf-8")
    for said in (from_flag, refusal("inspect", "m.onnx")):
        assert [words for words in IN_DOUBT[spec] if words not in said] == [], said


@pytest.mark.parametrize(
    ("spec", "ends"),
    [
        ("1,128", [1, 128]),
        ("128,256,512", [128, 256, 512]),
        ("100,200", [100, 200]),
        ("1..8,128", [1, 8, 128]),
        ("1..191,193..351", [1, 191, 193, 351]),
        ("1..8, 192", [1, 8, 192]),
        (" 1 .. 1024 ", [1, 1024]),
    ],
)
def test_plain_lists_stay_lists(spec, ends):
    assert SizeSet.parse(spec).ends() == ends


@settings(database=None, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 8, 16, 24, 192, 384, 500, 1024])] * 2), min_size=1, max_size=4))
def test_whatever_we_print_is_read_back(pairs):
    sizes = SizeSet(tuple(Span(min(pair), max(pair)) for pair in pairs))
    assert SizeSet.parse(str(sizes)) == sizes


def test_a_toml_list_is_never_in_doubt():
    CONFIG.write_text("dims = { seq = [8, 192] }\nvalues = { sr = [44, 100] }")
    assert SizeSet.parse(settings_of().dims["seq"]).ends() == [8, 192]


@pytest.mark.parametrize(
    ("flag", "word", "way_out"),
    [
        ("--dim", "batch=1,seq=8", "its own flag, as in batch=1 and seq=8"),
        ("--dim", "batch=1,2 seq=8", "as in batch=1,2 and seq=8"),
        ("--dim", "seq<=512", "write seq=1..512"),
        ("--dim", "seq >= 2", "write seq=2.."),
        ("--dim", "seq==8", "write seq=8"),
        ("--values", "sr=8000;speed=1", "as in sr=8000 and speed=1"),
        ("--values", "sr=16,000", "write 16000"),
        ("--values", "sr=44,100", "write 44100"),
        ("--values", "sr=16.000", "write 16 or 16000"),
        ("--values", "sr=8000 16000", "write 8000,16000"),
        ("--values", "speed=0,05", "write 0.05"),
    ],
)
def test_a_slip_in_a_flag_is_named(flag, word, way_out):
    with pytest.raises(InputError, match=re.escape(way_out)):
        settings_of(flag, word)


def test_values_in_doubt_are_refused_in_the_config_unless_they_are_text():
    CONFIG.write_text('values = { tag = "1,000", speed = "0.5,100" }')
    assert settings_of().values == {"tag": "1,000", "speed": "0.5,100"}
    CONFIG.write_text('values = { sr = "16,000" }')
    with pytest.raises(InputError, match=r"shapefuzz\.toml: values: sr=16,000.*16000"):
        settings_of()


@pytest.mark.parametrize("word", [" seq =1..4", "seq=1..4", " seq = 1..4"])
def test_a_dim_whose_name_has_outer_spaces_can_be_set(word):
    spaced = build(MODEL)
    spaced.graph.input[0].type.tensor_type.shape.dim[1].dim_param = " seq "
    save(Path("m.onnx"), spaced)
    assert settings_of("--dim", word, "--dim", "batch =2").dims == {" seq ": "1..4", "batch": "2"}


def test_conditions_of_every_layer_add_up():
    CONFIG.write_text('where = "seq <= 9"\n[models."m.onnx"]\nwhere = ["batch <= seq", "seq <= 9"]')
    assert settings_of("--where", "seq > 1").where == ("seq <= 9", "batch <= seq", "seq > 1")


def test_a_folder_has_its_upper_case_and_linked_models_once_each():
    for name in ("models/BAD.ONNX", "models/text.ONNXTXT", "models/v2/a.onnx", "elsewhere/b.onnx"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    for link, target in {"latest": "v2", "linked": "../elsewhere", "loop": ".", "up": ".."}.items():
        Path("models", link).symlink_to(target, target_is_directory=True)
    found = {path.relative_to("models").as_posix() for path in find_models([Path("models")]).models}
    assert found == {"BAD.ONNX", "text.ONNXTXT", "v2/a.onnx", "linked/b.onnx"}
    CONFIG.write_text('[models."models"]')
    assert len(plan_models([], {})) == len(found)


def test_lists_as_the_first_release_wrote_them_open_with_a_note():
    dims, values = 'dims = { seq = "1..8,200" }', 'values = { sr = "8,192", tag = "8,192" }'
    CONFIG.write_text(f'format = 1\n[models."m.onnx"]\n{dims}\n{values}')
    shown = command("inspect", "m.onnx").out
    assert shown.count("one of 8, 192 ") == 2
    report = shapefuzz.check("m.onnx", max_cases=40)
    assert (report.status, report.dims["seq"].passed[-1][1]) == ("passed", 200)
    assert re.findall('is read as the list "(.*?)"', " ".join(report.notes)) == ["1..8, 200", "8, 192", "8, 192"]
    CONFIG.write_text('[models."m.onnx"]\ndims = { seq = "1..1,024" }')
    assert "1..1024" in refusal("inspect", "m.onnx")


def test_a_path_without_quotes_is_told_to_get_them():
    CONFIG.write_text("[models.classifier.fixed.onnx]\nmin-dim = 1")
    assert "Put quotes around the path" in refusal("inspect", "m.onnx")
