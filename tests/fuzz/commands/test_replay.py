import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import project_models as models
from support.building import build, save
from support.command_line import FEW, command, refusal, shapefuzz


def outcomes(*words):
    ran = command("replay", *words, "--report-json", "replay.json")
    return ran.status, [case["outcome"] for case in json.loads(Path("replay.json").read_text())["cases"]]


def the_case():
    [record] = Path("crashes").rglob("case.json")
    return record.parent


def find(graph, *words):
    save(Path("model.onnx"), graph)
    return command("run", "model.onnx", *FEW, "--report-json", "report.json", *words)


def test_find_replay_repair_replay(tmp_path):
    project, clone = tmp_path / "project", tmp_path / "clone"
    save(project / "models" / "model.onnx", models.BAKED)
    (project / "shapefuzz.toml").write_text('[models."models/*.onnx"]\nmax-cases = 40\n')
    found = shapefuzz("run", cwd=project)
    assert found.status == 1
    pasted = next(line for line in found.out.splitlines() if "shapefuzz replay" in line).split()[2:]

    project.rename(clone)
    broken = shapefuzz(*pasted, cwd=clone)
    assert (broken.status, broken.out.split()[0]) == (1, "reproduced")

    save(clone / "models" / "model.onnx", models.HEALTHY)
    repaired = shapefuzz("replay", cwd=clone / "models")
    assert (repaired.status, repaired.out.split()[0]) == (0, "fixed")


@pytest.mark.usefixtures("baked_project")
class TestSavedFailure:
    def test_another_model_or_its_own_reduced_one(self):
        save(Path("new.onnx"), models.HEALTHY)
        assert outcomes("--model", "new.onnx") == (0, ["fixed"])
        Path("model.onnx").unlink()
        assert outcomes() == (2, ["unusable"])
        assert outcomes("--reduced") == (1, ["reproduced"])

    @pytest.mark.parametrize(
        ("graph", "expected"),
        [
            (models.BAKED.replace("{1, -1}", "{1, 4}"), (1, ["changed"])),
            (models.BAKED.replace("batch", "1"), (0, ["fixed"])),
        ],
        ids=["fails elsewhere", "no longer dynamic"],
    )
    def test_a_new_export(self, graph, expected):
        save(Path("model.onnx"), graph)
        assert outcomes() == expected

    def test_outside_the_ranges_it_fails_neither_run_nor_replay(self):
        Path("shapefuzz.toml").write_text('[models."model.onnx".dims]\nbatch = 1')
        assert outcomes() == (0, ["skipped"])
        assert command("run", *FEW).status == 0
        assert outcomes("--dim", "batch=1..2") == (1, ["reproduced"])

    def test_other_values_or_checks_leave_it_out(self):
        assert outcomes("--values", "x=50..60") == outcomes("--checks", "nonfinite") == (0, ["skipped"])

    def test_known_it_is_shown_and_does_not_fail(self):
        Path("shapefuzz.toml").write_text(f'[known]\n{the_case().name} = "one at a time"')
        ran = command("replay", "--report-junit", "replay.xml")
        assert ran.status == 0
        assert "(known)" in ran.out
        assert ElementTree.parse("replay.xml").find(".//skipped").get("message").startswith("reproduced")

    def test_damaged_and_newer_cases_are_named_and_the_others_run(self):
        case = the_case()
        for name in ("cut", "newer", "no-input"):
            shutil.copytree(case, case.with_name(name))
        text = (case / "case.json").read_text()
        (case.with_name("cut") / "case.json").write_text(text[:100])
        (case.with_name("newer") / "case.json").write_text(json.dumps(json.loads(text) | {"format": 99}))
        (case.with_name("no-input") / "original" / "input_0.pb").write_bytes(b"\xff\xff")
        ran = command("replay")
        assert ran.status == 2
        for words in ("cut/case.json is damaged", "Upgrade shapefuzz", "no-input/original", "3 unusable, 1 reproduced"):
            assert words in ran.out.replace("\\", "/")


def test_no_cases_is_a_pass_but_a_wrong_folder_is_not():
    assert outcomes() == (0, [])
    Path("docs").mkdir()
    assert "holds no saved case" in refusal("replay", "docs")


def test_a_warning_fails_once_it_is_promised_or_the_model_stops_loading():
    graph = "g (float[batch, 4] x) => (float[batch, 4] y) <int64[2] target = {0, -1}> { y = Reshape(x, target) }"
    assert find(graph).status == 0
    assert outcomes() == (0, ["reproduced"])
    assert outcomes("--strict") == outcomes("--dim", "batch=0..") == (1, ["reproduced"])
    assert outcomes("--min-dim", "1") == (0, ["skipped"])
    save(Path("model.onnx"), graph.replace("Reshape", "Add"))
    assert outcomes() == (1, ["changed"])


def test_a_relaxed_axis_is_relaxed_again():
    assert find(models.BAKED.replace("batch", "1"), "--relax", "x:0").status == 1
    assert outcomes() == outcomes("--reduced") == (1, ["reproduced"])
    save(Path("model.onnx"), models.HEALTHY)
    assert outcomes() == (0, ["fixed"])


def test_one_known_id_covers_its_whole_cause():
    found = find(models.TWO_BRANCHES, "--min-dim", "1", "--max-cases", "150")
    leader, follower = found.report["findings"]
    assert follower["same_cause_as"] == leader["id"]
    Path("shapefuzz.toml").write_text(f'min-dim = 1\n[known]\n{leader["id"]} = "four only"')
    assert find(models.TWO_BRANCHES, "--max-cases", "150").status == 0
    assert outcomes(follower["case"]) == (0, ["reproduced"])


def test_a_check_that_can_no_longer_be_made_is_not_a_fix():
    mixing = "g (float[batch, 4] x) => (float[batch, 4] y) { shares = Softmax <axis = 0> (x) %s }"
    assert find(mixing % "y = Neg(shares)").status == 1
    save(Path("noisy.onnx"), mixing % "noise = RandomUniformLike <high = 0.001> (x) y = Add(shares, noise)")
    ran = command("replay", "--model", "noisy.onnx")
    assert ran.status == 2
    assert "batch_mixing was not checked" in ran.out


def test_run_and_replay_agree_on_an_empty_input_that_is_promised():
    graph = "g (float[batch, 4] x) => (float[batch, 4] y) <int64[2] target = {0, -1}> { y = Reshape(x, target) }"
    found = find(graph, "--dim", "batch=0..4")
    pasted = next(line for line in found.out.splitlines() if "shapefuzz replay" in line).split()[3:]
    assert (found.status, outcomes(*pasted)) == (1, (1, ["reproduced"]))
    assert (command("run", "model.onnx", *FEW).status, outcomes()[0]) == (0, 0)


@pytest.mark.usefixtures("baked_project")
def test_a_case_that_breaks_a_stated_condition_is_skipped():
    assert outcomes("--where", "batch * 2 <= 2") == (0, ["skipped"])
    assert outcomes("--where", "batch * 2 <= 200") == (1, ["reproduced"])


POOL = """g (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, 4] y) {
    h = Gather($(30, 4), input_ids)
    mask = Cast <to = 1> (attention_mask)
    column = Unsqueeze(mask, $[2])
    kept = Mul(h, column)
    y = ReduceSum <keepdims = 0> (%s, $[1])
}"""
RUNNING_SUM = """g (int64[1, new] input_ids, float[1, past, 4] past_key)
    => (float[1, new, 4] y, float[1, total, 4] present_key) {
    h = Gather($(30, 4), input_ids)
    present_key = Concat <axis = 1> (past_key, h)
    before = ReduceSum(past_key, $[1])
    share = Mul(before, $%s)
    since = CumSum(h, $1)
    y = Add(share, since)
}"""
DROPOUT = "g (float[batch, 64] x) => (float[batch, 64] y) { y = Dropout(x, $0.5, $%s) }"


@pytest.mark.parametrize(
    ("kind", "faulty", "repaired"),
    [
        ("padding_sensitive", POOL % "h", POOL % "kept"),
        ("step_mismatch", RUNNING_SUM % 0.5, RUNNING_SUM % 1.0),
        ("nondeterministic", DROPOUT % True, DROPOUT % False),
    ],
    ids=["padding", "steps", "chance"],
)
def test_wrong_numbers_are_fuzzed_replayed_accepted_and_fixed(kind, faulty, repaired):
    save(Path("model.onnx"), build(faulty))
    Path("shapefuzz.toml").write_text(config := f'strict = true\nchecks = ["{kind}"]\n')
    fuzzed = command("fuzz", "model.onnx", "--max-cases", 150, "--jobs", 1, "--report-json", "report.json")
    [finding] = fuzzed.report["findings"]
    assert (fuzzed.status, finding["kind"]) == (1, kind)
    assert outcomes() == outcomes("--reduced") == (1, ["reproduced"])
    Path("shapefuzz.toml").write_text(f'{config}[known]\n{finding["id"]} = "for now"')
    assert (command("run", "model.onnx", *FEW).status, outcomes()) == (0, (0, ["reproduced"]))
    save(Path("model.onnx"), build(repaired))
    assert outcomes() == (0, ["fixed"])
