import json
from pathlib import Path

import click
import pytest

from support import project_models as models
from support.building import save
from support.command_line import FEW, command


def reports():
    return json.loads(Path("report.json").read_text())["models"]


def test_a_known_finding_is_shown_until_it_is_pointed_out_as_gone(baked_project):
    [finding] = baked_project.findings
    Path("shapefuzz.toml").write_text(f'[models."model.onnx".known]\n{finding.id} = "one at a time"')
    still_there = command("run", *FEW)
    assert still_there.status == 0
    assert "one at a time" in still_there.out
    assert "no longer occurs" not in still_there.out + command("run", *FEW, "--checks", "nonfinite").out
    save(Path("model.onnx"), models.HEALTHY)
    gone = command("run", *FEW)
    assert gone.status == 0
    assert f"{finding.id} no longer occurs" in gone.out


def test_models_share_the_jobs_and_a_shared_known_id(baked_project):
    save(Path("healthy.onnx"), models.HEALTHY)
    Path("empty.onnx").touch()
    Path("shapefuzz.toml").write_text(f'jobs = 2\nknown = {{ {baked_project.findings[0].id} = "why" }}\n[models."*"]')
    ran = command("run", *FEW, "--report-json", "report.json")
    assert ran.status == 2
    statuses = [(report["model"], report["status"]) for report in reports()]
    assert statuses == [("empty.onnx", "untested"), ("healthy.onnx", "passed"), ("model.onnx", "passed")]
    assert "no longer occurs" not in ran.out


def test_the_same_seed_and_case_count_give_the_same_report():
    save(Path("model.onnx"), models.JOINT)
    seen = []
    for crashes in ("first", "second"):
        command(
            "run", "model.onnx", "--max-cases", 200, "--seed", 7, "--crashes", crashes, "--report-json", "report.json"
        )
        [report] = reports()
        seen.append((report["passed"], report["dims"], [(f["id"], f["shapes"]) for f in report["findings"]]))
    assert seen[0] == seen[1]
    assert seen[0][2]


def test_findings_are_printed_when_cases_cannot_be_saved():
    save(Path("model.onnx"), models.BAKED)
    Path("crashes").write_text("a file in the way")
    ran = command("run", "model.onnx", "--max-cases", 5, "--report-html", "report.html")
    assert ran.status == 1
    assert [words for words in ("'hidden'", "cannot be saved", "still to run") if words not in ran.out] == []
    assert "hidden" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("tolerance", ["nan", "inf", "-1"])
def test_a_tolerance_that_would_turn_comparisons_off_is_refused(tolerance):
    with pytest.raises(click.BadParameter, match="no tolerance"):
        command("run", "model.onnx", "--rtol", tolerance)
