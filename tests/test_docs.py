"""The manual's commands and programs run as they are written, and its links and names are real."""

import dataclasses
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from core_models import build
from harness import ENVIRONMENT, EXAMPLES, ROOT, save, shapefuzz
from runtimes import needs_litert, needs_openvino
from shapefuzz.checks import KINDS
from shapefuzz.cli.main import shapefuzz as cli
from shapefuzz.config.document import parse_config
from shapefuzz.core import results

PAGES = {path.relative_to(ROOT).as_posix(): path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
ENCODER = """g (float[batch, sequence, 2] x) => (float[batch, sequence, 2] y) {
    length = Shape <start = 1, end = 2> (x)
    positions = Slice($(512, 2), $[0], length)
    y = Add(x, positions)
}"""
UNET = """g (float[batch, 1, height, width] x) => (float[batch, 1, height, width] y) {
    small = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (x)
    large = Resize(small, "", $[1.0, 1.0, 4.0, 4.0])
    y = Add(x, large)
}"""


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    return [words[1:] for words in lines if words[:1] == ["shapefuzz"]]


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    return tmp_path


def test_the_readme_shows_what_its_first_command_prints(clone):
    first = blocks("README.md", "sh")[0].splitlines()[0]
    ran = shapefuzz(*first.partition("bin/shapefuzz ")[2].split(), cwd=clone, env={"COLUMNS": "120"})

    def steady(text):
        """The runtime's version and words, and the size of the search, may vary."""
        return re.sub(r"Runtime [\d.]+|(?<=32\]): .*|in \d+ cases, [\d.]+ s", "", text)

    assert (ran.status, steady(ran.out)) == (1, steady(blocks("README.md", "text")[0]))


@pytest.mark.parametrize(
    "page",
    ["docs/findings.md", "docs/long-runs.md", pytest.param("docs/targets.md", marks=[needs_openvino, needs_litert])],
)
def test_commands_on_the_examples(clone, page):
    statuses = [(shapefuzz(*words, cwd=clone).status, "healthy" not in words[1]) for words in commands(page)]
    assert statuses
    assert all(status == is_faulty for status, is_faulty in statuses), statuses


def test_the_ci_page_from_top_to_bottom(tmp_path):
    save(tmp_path / "unet.onnx", build(UNET))
    save(tmp_path / "new.onnx", build(UNET))
    assert shapefuzz("run", "unet.onnx", cwd=tmp_path).status == 1
    ran = [shapefuzz(*words, cwd=tmp_path) for words in commands("docs/ci.md")]
    # The reduced models keep their fault whatever the contract says.
    assert [step.status for step in ran] == [int("--reduced" in words) for words in commands("docs/ci.md")], ran
    written = (tmp_path / "shapefuzz.toml").read_text()
    assert all(line.partition("  #")[0] in written for line in blocks("docs/ci.md", "toml")[0].splitlines()), written


def test_the_programs_of_the_api_page(tmp_path):
    save(tmp_path / "model.onnx", build(ENCODER))
    for index, program in enumerate(programs := blocks("docs/python-api.md", "python")):
        (tmp_path / f"test_{index}.py").write_text(program)
    command = [sys.executable, "-m", "pytest", "--shapefuzz"]
    done = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
    assert f"{len(programs)} passed" in done.stdout, done.stdout


def test_each_config_is_valid(tmp_path):
    configs = [block for page in PAGES for block in blocks(page, "toml")]
    assert configs
    for config in configs:
        parse_config(config.encode(), tmp_path / ("pyproject.toml" if "[tool." in config else "shapefuzz.toml"))


def test_the_rules_that_are_quoted_are_in_the_source():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("strategies/*/*_rules.py"))
    assert [block in source for block in blocks("docs/contributing.md", "python")] == [True, True]


def test_every_flag_of_a_command_exists():
    lines = [
        line for page in PAGES for line in re.findall(r"(?:^|`|run: )shapefuzz (\w+)([^`#\n]*)", text_of(page), re.M)
    ]
    used = {(verb, flag) for verb, rest in lines if verb in cli.commands for flag in re.findall(r"--[\w-]+", rest)}
    real = {(verb, flag) for verb, command in cli.commands.items() for given in command.params for flag in given.opts}
    assert len(used) > 10
    assert used - real == set()


def test_every_kind_and_report_field_is_documented():
    shapes = (results.ModelReport, results.Finding, results.Diagnosis, results.DimReport, results.Replayed)
    names = {field.name for shape in shapes for field in dataclasses.fields(shape)}
    assert {name for name in names if f"`{name}`" not in text_of("docs/formats.md")} == set()
    assert {kind for kind in KINDS if f"`{kind}`" not in text_of("docs/findings.md")} == set()


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
