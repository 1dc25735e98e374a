"""Awkward paths, a full disk, a shared crashes/, and nothing left behind."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.building import build
from support.command_line import COMMAND, ENVIRONMENT, EXAMPLES, command, shapefuzz
from support.saved_cases import run_script

MODEL = EXAMPLES / "baked_batch.onnxtxt"
FEW = ("--max-cases", "30", "--reduce-time", "600")
CASE_FILES = {"README.md", "case.json", "model.onnx", "original", "passing", "repro.py", "test_data_set_0"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's file names and limits")


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_paths_with_spaces_and_accents_and_nothing_left_behind(tmp_path):
    project, home, scratch = (tmp_path / name for name in ("mes modèles (v2)", "home", "tmp dé"))
    for folder in (project, home, scratch):
        folder.mkdir()
    shutil.copy(MODEL, project / "réseau d'essai 模型.onnxtxt")
    flags = ("--crashes", "cas échoués", "--report-json", "report.json", "--report-html", "é t.html")
    env = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "TMPDIR": str(scratch), "PYTHONUTF8": "1"}
    ran = shapefuzz("run", "réseau d'essai 模型.onnxtxt", *FEW, *flags, cwd=project, env=env)
    assert ran.status == 1
    assert names_in(project) == {"réseau d'essai 模型.onnxtxt", "cas échoués", "report.json", "é t.html"}
    assert names_in(home) == names_in(scratch) == set()

    case = project / ran.report["findings"][0]["case"]
    assert "REPRODUCED: error" in run_script(case).stdout
    assert names_in(case) == CASE_FILES
    pasted = shlex.split(re.search(r"replay +shapefuzz (.*)", ran.out)[1])
    again = shapefuzz(*pasted, cwd=project, env=env)
    assert again.status == 1, again
    assert "reproduced" in again.out, again


def save_with_large_weights(path):
    text = """g (float[batch, 64] x) => (float[batch, 128] y) {
        row = Reshape(x, $[1, -1])
        [project] y = MatMul(row, $(64, 128))
    }"""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(build(text).SerializeToString())


@linux_only
@pytest.mark.parametrize("name", [b"mod\xe8le.onnx", b"mod\xe8les/m.onnx"])
def test_a_path_that_is_not_utf_8(tmp_path, name):
    save_with_large_weights(tmp_path / os.fsdecode(name))
    reports = ("--report-json", "report.json", "--report-junit", "report.xml", "--report-html", "report.html")
    ran = shapefuzz("run", os.fsdecode(name), *FEW, *reports, cwd=tmp_path)
    found = [(finding["kind"], finding["node"]) for finding in ran.report["findings"]]
    assert (ran.status, found) == (1, [("error", "project")]), ran
    assert shapefuzz("replay", cwd=tmp_path).status == 1


@linux_only
def test_a_config_with_accents_under_an_ascii_locale(tmp_path):
    save_with_large_weights(tmp_path / "modèle.onnx")
    (tmp_path / "shapefuzz.toml").write_text('[models."modèle.onnx"]\ndims = { batch = 1 }', encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ran = shapefuzz("run", *FEW, cwd=tmp_path, env=ascii_only)
    assert ran.status == 0, ran


def test_findings_are_shown_where_cases_cannot_be_saved(tmp_path):
    (tmp_path / "crashes").write_text("A file stops root too, which permissions do not.")
    ran = shapefuzz("run", MODEL, *FEW, "--report-json", "report.json", cwd=tmp_path)
    assert (ran.status, ran.report["findings"][0]["case"]) == (1, None)
    assert "the model fails when batch is over 1" in ran.out
    assert "Cases cannot be saved in crashes" in ran.out


def with_file_limit(folder, most_bytes, *words):
    """A write past the limit fails as it would on a full disk, since Python ignores SIGXFSZ."""
    limited = f"import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, ({most_bytes},) * 2); "
    command = [sys.executable, "-c", limited + "os.execv(sys.argv[1], sys.argv[1:])", *COMMAND, *map(str, words)]
    # Coverage could not write its own data either.
    env = {name: value for name, value in ENVIRONMENT.items() if not name.startswith("COVERAGE_")}
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stderr, done.stderr
    return done


@linux_only
def test_a_disk_that_fills_leaves_no_half_written_case_or_report(tmp_path):
    (tmp_path / "report.json").write_text("the last report")
    done = with_file_limit(tmp_path, 500, "run", MODEL, *FEW, "--report-json", "report.json")
    assert done.returncode == 2
    assert "the model fails when batch is over 1" in done.stdout
    assert "Cases cannot be saved" in done.stdout
    assert "report.json cannot be written" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == {
        "report.json": "the last report"
    }


@linux_only
def test_a_disk_with_no_room_even_for_a_temporary_file(tmp_path):
    done = with_file_limit(tmp_path, 0, "run", MODEL, *FEW)
    assert done.returncode == 2
    assert re.search("TMPDIR|free space", done.stderr), done.stderr


def test_two_runs_share_one_crashes_folder(tmp_path):
    def run(seed):
        return shapefuzz("run", MODEL, *FEW, "--seed", seed, cwd=tmp_path)

    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(run, [0, 1]))
    for ran in both:
        assert ran.status == 1
        assert "cannot" not in ran.out + ran.err
    (case,) = tmp_path.glob("crashes/*/*")
    assert all(case.name in ran.out for ran in both)
    assert names_in(case) == CASE_FILES
    assert shapefuzz("replay", cwd=tmp_path).status == 1


@pytest.mark.parametrize(
    "words",
    [
        "run --report-html other.onnxtxt model.onnxtxt",
        "run model.onnxtxt --report-json ./model.onnxtxt",
        "run model.onnxtxt --report-json both.json --report-junit both.json",
        "replay --report-junit other.onnxtxt",
        "profile model.onnxtxt --report-html other.onnxtxt",
        "fix model.onnxtxt --output fixed.onnx --report-json fixed.onnx",
    ],
)
def test_a_report_overwrites_no_other_file(tmp_path, words):
    for name in ("model.onnxtxt", "other.onnxtxt"):
        shutil.copy(MODEL, tmp_path / name)
    ran = shapefuzz(*words.split(), cwd=tmp_path)
    assert ran.status == 2
    assert "Give the report a name such as" in ran.err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [MODEL.read_bytes()] * 2


def test_a_report_replaces_an_earlier_one_under_any_name(tmp_path):
    flags = ("--report-json", "a", "--report-junit", "b.out", "--report-html", "c.htm", "--max-cases", 5)
    assert [command("run", MODEL, "--dim", "batch=1", *flags).status for _ in range(2)] == [0, 0]
