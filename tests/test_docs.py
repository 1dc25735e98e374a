"""The manual's commands and programs run as they are written, and its links and names are real.

A page is played from top to bottom, in a folder that holds the examples:
- A Python block that starts with `# NAME.py` is saved under that name.
- Each command of an `sh` block exits 0, unless its comment says "exits N". A block that starts with `# Needs` is for
  other hardware, and is only parsed.
- A `text` block right after it holds lines of what shapefuzz printed. UPDATE_SNAPSHOTS=1 rewrites those with no "...".
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from hypothesis_onnx.model.declared_ranges import METADATA_KEY
from shapefuzz.checks import KINDS
from shapefuzz.cli.main import shapefuzz as cli
from shapefuzz.config.document import parse_config
from shapefuzz.core import json_schema
from shapefuzz.core.targets import parse_target
from support.building import build, save
from support.command_line import ENVIRONMENT, EXAMPLES, FEW, ROOT, command
from support.runtimes import needs_litert, needs_openvino

PAGES = {path.relative_to(ROOT).as_posix(): path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
# These install things, or run the tests themselves.
NOT_RUN = ("pipx", "uv", "pip", "bash")
# What depends on the runtime's version, the clock or the number of cases.
UNSTEADY = re.compile(
    r"Runtime [\d.]+|(?<==\d): .*|(?<==\d{3}): .*|(?<=confirmed on )\d+"
    r"|in \d+ cases.*|\d+ kB|^  tested .*|(?<=  )[-\d][-\d,.to ]*$"
)
ENCODER = """g (float[batch, sequence, 2] x) => (float[batch, sequence, 2] y) {
    length = Shape <start = 1, end = 2> (x)
    positions = Slice($(512, 2), $[0], length)
    y = Add(x, positions)
}"""


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def lines_of(script):
    return [line for line in script.replace("\\\n", "").splitlines() if shlex.split(line, comments=True)]


def steady(text):
    return [" ".join(UNSTEADY.sub("", line).split()) for line in text.splitlines() if line.strip() not in ("", "...")]


def run_line(line, in_full):
    """Returns what shapefuzz printed. Where the page does not show that, a few cases will do."""
    program, *words = shlex.split(line, comments=True)
    expected = int(stated[1]) if (stated := re.search(r"# exits (\d)", line)) else 0
    if program in NOT_RUN:
        return ""
    if program == "shapefuzz":
        can_be_short = words[0] in ("run", "fix", "init", "fuzz") and not in_full and "--max-cases" not in words
        ran = command(*words, *(FEW if can_be_short else ()))
        assert ran.status == expected, f"{line}\n{ran.out}{ran.err}"
        return ran.out + ran.err
    start = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}[program]
    done = subprocess.run([*start, *words], env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
    assert done.returncode == expected, f"{line}\n{done.stdout}{done.stderr}"
    assert "Traceback" not in done.stderr, f"{line}\n{done.stdout}{done.stderr}"
    return ""


def play(page, only_with=""):
    """With `only_with`, the blocks that lack that text are left out."""
    for language, body, shown in BLOCK.findall(text_of(page)):
        if only_with not in body:
            continue
        if language == "python" and (name := re.match(r"# (\w+\.py)\n", body)):
            Path(name[1]).write_text(body)
        if language == "yaml":
            language, body = "sh", "\n".join(re.findall(r"run: (.*)", body))
        if language != "sh" or body.startswith("# Needs"):
            continue
        printed = "".join(run_line(line, in_full=bool(shown)) for line in lines_of(body))
        if shown and os.environ.get("UPDATE_SNAPSHOTS") and "..." not in shown.split():
            PAGES[page].write_text(text_of(page).replace(f"text\n{shown}", f"text\n{printed}", 1), encoding="utf-8")
        else:
            rest = iter(steady(printed))
            assert [line for line in steady(shown) if line not in rest] == [], printed


def assert_shows_the_contract(page):
    written = Path("shapefuzz.toml").read_text().splitlines()
    assert [line for line in blocks(page, "toml")[0].splitlines() if line not in written] == [], written


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/findings.md", "docs/fixing.md", "docs/long-runs.md", "docs/operators.md"],
)
def test_a_page_on_the_examples(clone, page):
    assert blocks(page, "sh")
    play(page)


@needs_openvino
@needs_litert
@pytest.mark.skipif(os.name == "nt", reason="the page names an interpreter as it lies on Linux and macOS")
def test_the_targets_page(clone):
    Path("next").symlink_to(sys.prefix)
    play("docs/targets.md")


def test_the_tutorial(clone):
    play("docs/tutorial.md")
    assert_shows_the_contract("docs/tutorial.md")
    # What it says would be caught.
    source = Path("source.py")
    source.write_text(source.read_text().replace("mean", "max"))
    assert "target_mismatch" in run_line("shapefuzz run --compare python:source.py:classify  # exits 1", in_full=False)
    shutil.copy("classifier.onnx", "classifier.fixed.onnx")
    assert "the model fails when batch is over 1" in run_line("shapefuzz run  # exits 1", in_full=False)


def test_the_page_on_declared_ranges(clone):
    model = build("g (float[batch, length] x) => (float[batch, length] y) { y = Tanh(x) }")
    model.graph.metadata_props.add(key=METADATA_KEY, value="{batch: VR[0, 32], length: VR[0, 512]}")
    save(Path("model.onnx"), model)
    play("docs/declared-ranges.md")


def test_the_sizes_that_the_comparing_page_shows_as_lost(clone):
    """Its other commands need models of their own, and are run with the tests of references."""
    play("docs/comparing.md", only_with="examples/")


def test_the_ci_page(clone):
    play("docs/ci.md")
    assert_shows_the_contract("docs/ci.md")


def test_the_api_page(clone):
    save(Path("model.onnx"), build(ENCODER))
    play("docs/python-api.md")
    assert len(list(Path().glob("test_*.py"))) == len(blocks("docs/python-api.md", "python"))


def test_a_check_can_be_added_as_the_guide_says(tmp_path):
    shutil.copytree(ROOT / "fuzz", tmp_path / "fuzz")
    check, words, test, quoted = blocks("docs/contributing.md", "python")
    for toy in (check, test):
        (path := tmp_path / toy.split()[1]).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(toy)
    listing = tmp_path / "fuzz/shapefuzz/checks/__init__.py"
    listed = listing.read_text().replace("    batch_mixing,", "    all_zero,\n    batch_mixing,")
    listing.write_text(listed.replace("_CHECKS = (", "_CHECKS = (all_zero.CHECK,"))
    wordings = tmp_path / "fuzz/shapefuzz/reports/symptoms.py"
    wordings.write_text(wordings.read_text().replace("WORDINGS = {\n", "WORDINGS = {\n" + words))
    paths = os.pathsep.join(map(str, [tmp_path / "fuzz", ROOT / "tests"]))
    start, environment = [sys.executable, "-m", "pytest", "tests"], ENVIRONMENT | {"PYTHONPATH": paths}
    done = subprocess.run(start, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert "2 passed" in done.stdout, done.stdout
    assert any(quoted in path.read_text(encoding="utf-8") for path in ROOT.glob("strategies/*/ops/*.py"))


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/contributing.md"])
def test_the_files_that_are_named_exist(page):
    roots = [ROOT, ROOT / "fuzz/shapefuzz", ROOT / "strategies/hypothesis_onnx"]
    named = re.findall(r"(?:`|`bash )([\w.]+/[a-z_./]+)`", text_of(page))
    assert named
    assert [name for name in named if not any((root / name).exists() for root in roots)] == []


def test_the_layers_are_those_that_are_enforced():
    enforced = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]["layers"]
    table = text_of("docs/architecture.md").partition("| layer |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == enforced


def test_each_config_is_valid(tmp_path):
    configs = [block for page in PAGES for block in blocks(page, "toml")]
    assert configs
    for config in configs:
        parse_config(config.encode(), tmp_path / ("pyproject.toml" if "[tool." in config else "shapefuzz.toml"))


def test_the_commands_that_need_hardware_parse():
    scripts = [script for page in PAGES for script in blocks(page, "sh") if script.startswith("# Needs")]
    lines = [shlex.split(line, comments=True) for script in scripts for line in lines_of(script)]
    calls = [words[1:] for words in lines if words[0] == "shapefuzz"]
    assert calls
    for verb, *words in calls:
        given = cli.commands[verb].make_context(verb, words).params
        assert parse_target(given["target"] or "cpu")


def test_every_flag_exists():
    lines = [
        line for page in PAGES for line in re.findall(r"(?:^|`|run: )shapefuzz (\w+)([^`#\n]*)", text_of(page), re.M)
    ]
    used = {(verb, flag) for verb, rest in lines if verb in cli.commands for flag in re.findall(r"--[\w-]+", rest)}
    real = set()
    for verb, subcommand in cli.commands.items():
        for option in subcommand.params:
            real.update((verb, flag) for flag in (*option.opts, *option.secondary_opts))
    assert len(used) > 10
    assert used - real == set()


def test_every_kind_and_stored_field_is_documented(clone):
    names = {name for fields in json_schema.FIELDS.values() for name in fields}
    command("run", "examples/translator", "--report-json", "report.json", *FEW)
    names.update(json.loads(Path("report.json").read_text()))
    record = json.loads(next(Path("crashes").rglob("case.json")).read_text())
    names |= {*record, *record["finding"], *record["model"], *record["reduced"], *record["pipeline"]}
    assert {name for name in names if f"`{name}`" not in text_of("docs/formats.md")} == set()
    assert {
        kind for kind in KINDS for page in ("findings", "checks") if kind not in text_of(f"docs/{page}.md")
    } == set()


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", text_of("README.md"), re.MULTILINE)
    assert {*PAGES, "CHANGELOG.md"} - {"README.md"} - set(listed) == set()


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
