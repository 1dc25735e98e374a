import contextlib
import html
import itertools
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from shapefuzz.core.results import Grid
from shapefuzz.reports.html import charts, layout
from shapefuzz.reports.html.case_graph import Box
from support import project_models as models
from support.building import build, save
from support.command_line import FEW, command, refusal

NODE = "<img src=x>]]>&`|%0A\n::error::\x1b"
DIM = "::warning::<b>|"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --window-size=1200,900 --dump-dom"
)
# Loads the report in a frame, and writes down what the browser made of it.
OBSERVER = """<iframe src="report.html" width="1100" height="800"></iframe><pre></pre><script>
onload = () => {
  const frame = frames[0], all = selector => [...frame.document.querySelectorAll(selector)];
  const drawn = selector => all(selector).filter(element => element.getBoundingClientRect().width > 0);
  const right = element => element.getBoundingClientRect().right;
  const spills = text => right(text) > right(text.parentNode.querySelector("rect"));
  document.querySelector("pre").textContent = JSON.stringify({
    requests: frame.performance.getEntriesByType("resource").length,
    foreign: all("img, script, iframe").length,
    text: frame.document.body.innerText,
    origin: drawn(".origin text").map(text => text.textContent),
    symptom: drawn(".symptom text").map(text => text.textContent),
    spilling: drawn(".box text").filter(spills).length,
    bands: drawn(".strip i").map(band => band.title),
    cells: [drawn(".grid .passed").length, drawn(".grid .failed").length],
    scrolls: frame.document.documentElement.scrollWidth > frame.innerWidth,
  });
};
</script>"""


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """Every report of three models: one fails and has awkward names, one has two dims, and one is no model."""
    folder = tmp_path_factory.mktemp("reports")
    model = build(models.BAKED)
    model.graph.node[1].name = NODE
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = DIM
    save(folder / "m" / "a,b.onnx", model)
    save(folder / "m" / "square.onnx", models.SQUARE)
    (folder / "m" / "void.onnx").touch()
    github = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(folder), "GITHUB_STEP_SUMMARY": "../summary.md"}
    words = ("--max-cases", 120, "--report-junit", "../junit.xml", "--report-html", "../report.html")
    with contextlib.chdir(folder / "m"):
        ran = command("run", ".", *words, env=github)
    assert ran.status == 2
    return folder, ran.out


def test_junit_has_a_suite_for_each_model_and_a_test_for_each_cause(reported):
    root = ElementTree.parse(reported[0] / "junit.xml").getroot()
    counts = [(suite.get("name"), suite.get("failures"), suite.get("errors")) for suite in root]
    assert counts == [("a,b.onnx", "1", "0"), ("square.onnx", "1", "0"), ("void.onnx", "0", "1")]
    failure = root.find(".//failure")
    assert DIM in failure.get("message")
    assert repr(NODE) in failure.text
    assert "shapefuzz replay" in failure.text


def test_github_obeys_only_our_own_commands(reported):
    first, *lines = reported[1].splitlines()
    token = first.removeprefix("::stop-commands::")
    commands = lines[lines.index(f"::{token}::") + 1 :]
    matches = [re.fullmatch(r"::(error|warning) title=[^:,]*,file=([^:,]*)::(.*)", line) for line in commands]
    assert [match[2] for match in matches if match[1] == "error"] == ["m/a%2Cb.onnx", "m/square.onnx", "m/void.onnx"]
    assert "|%250A" in matches[0][3]


def test_the_job_summary_keeps_names_as_code(reported):
    summary = (reported[0] / "summary.md").read_text(encoding="utf-8")
    assert "| ` ::warning::<b>\\| ` | ` 1 ` |" in summary
    prose = re.sub(r"(?m)^    .*|(`+) .*? \1", "", summary)
    assert "<" not in prose
    assert "**Failure**" in prose


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_the_page_in_chromium(reported, tmp_path):
    observer = reported[0] / "observer.html"
    observer.write_text(OBSERVER)
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    words = [CHROMIUM, *CHROMIUM_FLAGS.split(), f"--user-data-dir={tmp_path}", *as_root, observer.as_uri()]
    dom = subprocess.run(words, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    assert seen["requests"] == 0
    assert seen["foreign"] == 0
    assert seen["spilling"] == 0
    assert not seen["scrolls"]
    assert [words for words in (DIM, repr(NODE), "void.onnx is empty") if words not in seen["text"]] == []
    assert {"Reshape", "flatten", "uses [1, -1]", "cause"} <= set(seen["origin"])
    assert any(text.startswith("gives [1, ") for text in seen["origin"])
    assert {"MatMul", "gives no result"} <= set(seen["symptom"])
    assert "1: no failure seen" in seen["bands"]
    assert min(seen["cells"]) > 2


def test_a_report_that_cannot_be_written_does_not_cost_the_others(baked_project):
    assert "model.onnx" in refusal(
        "run", "model.onnx", *FEW, "--report-json", "model.onnx/r", "--report-junit", "r.xml"
    )
    assert ElementTree.parse("r.xml").getroot().get("failures") == "1"


def test_boxes_never_overlap_and_stand_below_their_sources():
    sources = [(), (), (0,), (2,), (3, 1), (0, 4), (2,), (5, 6, 1)]
    drawing = layout.draw([Box("Add", str(place), "node", "", "[1]", "", fed) for place, fed in enumerate(sources)])
    assert len(drawing.edges) == sum(map(len, sources))
    for first, second in itertools.combinations(drawing.boxes, 2):
        assert first.y != second.y or abs(first.x - second.x) > layout.BOX_WIDTH
    for placed in drawing.boxes:
        assert 0 < placed.x < drawing.width - layout.BOX_WIDTH
        assert all(drawing.boxes[source].y + drawing.boxes[source].height < placed.y for source in placed.box.sources)


def test_a_strip_labels_the_edges_and_shows_a_single_size():
    strip = charts.strip(((1, 512), (40_000, 40_000)), ((0, 0), (513, 39_999)), 40_000)
    assert {1, 512, 40_000} <= set(strip.ticks)
    assert all(band.width > 0.2 and band.left + band.width <= 100.01 for band in strip.bands)


def test_a_grid_shows_the_first_size_that_failed_though_few_cases_had_it():
    passed = [(length, batch, True) for length in (1, 2, 8) for batch in (1, 2, 3)]
    table = charts.table(Grid("length", "batch", (*passed, (49, 1, False), (64, 1, False))))
    assert table.columns == [1, 2, 8, 49]
    assert table.rows[1] == [True, True, True, False]
