import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hypothesis_onnx import InputError
from shapefuzz.cli.testing import plan_models
from shapefuzz.config.document import parse_config
from shapefuzz.config.keys import KEYS
from support import project_models as models
from support.building import save
from support.command_line import ROOT

CONFIG = Path("shapefuzz.toml")
FULL = """\
format = 1
time = "2m"  # for each model
checks = ["error", "batch-mixing"]

[models."a.onnx"]
memory = "512M"
samples = ['data\\real.npz']
dims = { batch = [1, 8], "x:1" = 4, total = "past+new" }
values = { speed = 1.5, flag = true }
known = { error-hidden-123456 = "caf\u00e9" }
"""


def plans(text, named=(), **flags):
    CONFIG.write_text(text)
    return {path.as_posix(): chosen for path, chosen in plan_models([*map(Path, named)], flags)}


def test_values_take_the_forms_that_people_write():
    config = parse_config(FULL.encode(), Path("project", CONFIG))
    assert config.shared.values == {"time": 120, "checks": {"error", "batch_mixing"}}
    assert config.models["a.onnx"].values == {
        "memory": 512 * 2**20,
        "samples": (Path("project/data/real.npz"),),
        "dims": {"batch": "1,8", "x:1": "4", "total": "past+new"},
        "values": {"speed": "1.5", "flag": "true"},
        "known": {"error-hidden-123456": "caf\u00e9"},
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_byte_order_marks_and_crlf_change_nothing(encoding):
    assert parse_config(FULL.replace("\n", "\r\n").encode(encoding), CONFIG) == parse_config(FULL.encode(), CONFIG)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_cases = 3", ["'max_cases'", "Did you mean 'max-cases'?"]),
        ('[models."a.onnx"]\ndim = {}', ['[models."a.onnx"]', "'dim'", "Did you mean 'dims'?"]),
        ("[model.a]", ["Did you mean 'models'?"]),
        ("seed = 1\n[dims]\nbatch = 1..32", ["line 3", "batch = 1..32", "quotes"]),
        ("seed = 1\nseed = 2\n", ["line 2", "Keep only one"]),
        ('crashes = "C:\\cases"', ["line 1", "Write paths with /"]),
        ("seed =\u00a01", ["special space"]),
        ("format = 2\nfuture = 1", ["format 2", "Upgrade"]),
        ('seed = "1"', ["seed", "'1'", "without quotes"]),
        ("seed = true", ["seed", "true"]),
        ("atol = nan", ["atol", "nan"]),
        ('time = "soon"', ["time", "'soon'", "90s"]),
        ('checks = ["eror"]', ["Did you mean 'error'?"]),
        ('dims = { batch = "8..1" }', ["'batch'", "1..8"]),
        ('dims = { batch = "1-8" }', ["'batch'", '"1..32"']),
        ("[dims]\npast.0 = 1", ["'past'", "needs quotes"]),
        ("[known]\nseed = 1", ["move it above"]),
        ('known = ["error-a-123456"]', ["known", "the reason"]),
        ('models = ["a.onnx"]', ['[models."model.onnx"]']),
        ("[models.a.onnx]", ['[models."a.onnx"]']),
        ('[models."a.onnx"]\njobs = 2', ["jobs holds for all models"]),
        ("[tool.shapefuzz]\nseed = 1", ["pyproject.toml"]),
        ("seed = " + "[" * 5000, ["nests too deeply"]),
        ("seed = 0x" + "f" * 5000, ["seed"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake_names_the_file_the_key_and_the_way_out(text, words):
    with pytest.raises(InputError) as raised:
        parse_config(text.encode(), CONFIG)
    assert [word for word in [CONFIG.name, *words] if word not in str(raised.value)] == []


_VALUES = [
    "1",
    "-1",
    "1e400",
    "true",
    '""',
    '"1.."',
    '"\\u0000"',
    "[]",
    "[[1]]",
    "{}",
    "{a = {}}",
    "{a = 1}",
    "12:00:00",
]
_LINES = st.builds("{} = {}".format, st.sampled_from([*KEYS, "models", "format", "tool"]), st.sampled_from(_VALUES))


@settings(database=None, deadline=None, derandomize=True, max_examples=300)
@given(
    st.lists(_LINES | st.sampled_from(['[models."a"]', '[models.""]', "[[models]]", "[dims]", "\udcff"]), max_size=3)
)
def test_nothing_but_an_input_error_is_raised(lines):
    with contextlib.suppress(InputError):
        parse_config("\n".join(lines).encode(errors="surrogateescape"), CONFIG)


def test_flags_outrank_a_table_which_outranks_a_glob_and_the_shared_keys():
    save(Path("m/a.onnx"), models.JOINT)
    save(Path("m/b.onnx"), models.JOINT)
    text = """
    seed = 1
    timeout = 1
    dims = { first = "1..1", second = "1..1" }
    [models."m/a.onnx"]
    seed = 3
    dims = { first = "1..3" }
    [models."m/*.onnx"]
    seed = 2
    timeout = 2
    """
    a, b = plans(text, dims={"second": "1..4"}, timeout=4.0).values()
    assert (a.seed, a.timeout, a.dims) == (3, 4, {"first": "1..3", "second": "1..4"})
    assert (b.seed, b.timeout, b.dims) == (2, 4, {"first": "1..1", "second": "1..4"})


def test_a_glob_leaves_out_weights_saved_cases_and_installed_models():
    for name in ("a.onnx", "deep/b.onnx", "a.onnx.data", "crashes/a/x/model.onnx", "env/site-packages/c.onnx"):
        save(Path(name), models.HEALTHY)
    Path("crashes/a/x/case.json").touch()
    assert list(plans('[models."**/*"]')) == list(plans('[models."."]')) == ["a.onnx", "deep/b.onnx"]
    with pytest.raises(InputError, match="matches no model"):
        plans('[models."gone/*.onnx"]')


def test_the_config_is_found_from_below_and_its_paths_are_its_own(monkeypatch):
    save(Path("m/a.onnx"), models.HEALTHY)
    Path("pyproject.toml").write_text('[tool.shapefuzz.models."m/a.onnx"]\nseed = 5\ncompare = "litert:a.tflite"')
    Path("m/pyproject.toml").write_text("not ours, and not TOML")
    monkeypatch.chdir("m")
    [(path, chosen)] = plan_models([], {})
    assert path.samefile("a.onnx")
    assert (chosen.project, chosen.crashes, chosen.compare.file) == (
        Path(".."),
        Path("../crashes"),
        Path("../a.tflite"),
    )
    assert plan_models([Path("a.onnx")], {})[0][1].seed == 5
    assert plan_models([Path("a.onnx")], {"no_config": True})[0][1].seed == 0


def test_a_shared_name_need_only_belong_to_one_model():
    save(Path("a.onnx"), models.HEALTHY)
    save(Path("b.onnx"), models.JOINT)
    listed = '[models."a.onnx"]\n[models."b.onnx"]'
    both = plans('dims = { batch = "1..", "b:0" = 2 }\nvalues = { a = 1 }\n' + listed)
    assert [(chosen.dims, chosen.values) for chosen in both.values()] == [
        ({"batch": "1.."}, {}),
        ({"b:0": "2"}, {"a": "1"}),
    ]
    assert plans('dims = { batch = "1.." }\n' + listed, ["b.onnx"])["b.onnx"].dims == {}
    assert plans(listed, dims={"first": "2"})["a.onnx"].dims == {}
    with pytest.raises(InputError, match=r"shapefuzz\.toml: no model has .* 'bach'.* Did you mean 'batch'"):
        plans('dims = { bach = "1.." }\n' + listed)
    with pytest.raises(InputError, match=r"b\.onnx has no dynamic dim 'batch'"):
        plans(listed + '\ndims = { batch = "1.." }')


def test_with_no_model_anywhere_the_way_out_is_init():
    with pytest.raises(InputError, match="shapefuzz init"):
        plan_models([], {})


def test_the_manual_has_every_key_and_its_examples_parse():
    manual = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [key for key in KEYS if f"`{key}`" not in manual] == []
    for block in manual.split("```toml\n")[1:]:
        text = block.partition("```")[0]
        assert parse_config(text.encode(), Path("pyproject.toml") if "[tool." in text else CONFIG)
