"""Whatever standard output is, the findings, the cases and the exit status come through."""

import contextlib
import os
import re
import subprocess

import pytest

from support.command_line import COMMAND, ENVIRONMENT, EXAMPLES, shapefuzz

termios = pytest.importorskip("termios", reason="these need a POSIX terminal")

RUN = ["run", "model.onnxtxt", "--max-cases", "30", "--reduce-time", "600"]
ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
COLOUR = re.compile(rb"\x1b\[(?:\d+;)*(?:[349]\d|10\d)(?:;\d+)*m")
HIDE_CURSOR, SHOW_CURSOR = b"\x1b[?25l", b"\x1b[?25h"


@pytest.fixture
def project(tmp_path):
    text = (EXAMPLES / "baked_batch.onnxtxt").read_text(encoding="utf-8")
    (tmp_path / "model.onnxtxt").write_text(text.replace("[flatten]", '["aplatié_层"]'), encoding="utf-8")
    return tmp_path


def in_terminal(folder, columns, **variables):
    """The exit status, and the bytes that a terminal of this width gets."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    unset = ("COLUMNS", "LINES", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE", "PYTHONIOENCODING")
    env = {name: value for name, value in ENVIRONMENT.items() if name not in unset} | {"TERM": "xterm"} | variables
    with subprocess.Popen([*COMMAND, *RUN], cwd=folder, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal with EIO
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"Traceback" not in shown, shown
    return process.returncode, shown


def saved_cases(folder):
    return [record.parent.relative_to(folder).as_posix() for record in folder.glob("crashes/*/*/case.json")]


def test_a_narrow_terminal_wraps_words_but_not_what_is_pasted(project):
    status, shown = in_terminal(project, 40, PYTHONUTF8="1")
    assert status == 1
    assert bool(COLOUR.search(shown))
    assert shown.rfind(SHOW_CURSOR) > shown.rfind(HIDE_CURSOR)
    text = ESCAPE.sub("", shown.decode())
    (case,) = saved_cases(project)
    assert f"shapefuzz replay {case}" in text
    prose = text[text.index("FAILURE") : text.index("  repair")]
    assert max(map(len, prose.splitlines())) <= 40
    assert "Reshape 'aplatié_层' has the constant target" in " ".join(prose.split())


def test_an_ascii_terminal_of_five_columns_without_colour(project):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    status, shown = in_terminal(project, 5, NO_COLOR="1", **ascii_only)
    assert status == 1, shown
    assert shown.isascii(), shown
    assert COLOUR.search(shown) is None, shown
    assert rb"'aplati\xe9_\u5c42'" in shown
    (case,) = saved_cases(project)
    assert "aplatié_层" in (project / case / "README.md").read_text(encoding="utf-8")


def test_a_log_has_no_escapes_even_where_a_name_holds_them(project):
    model = project / "model.onnxtxt"
    text = model.read_text(encoding="utf-8").replace("[classify]", '["red\x1b[31m\nline"]')
    model.write_text(text, encoding="utf-8")
    ran = shapefuzz(*RUN, cwd=project, env={"PYTHONIOENCODING": "cp1252"})
    assert ran.status == 1, ran
    assert "\x1b" not in ran.out + ran.err, ran
    assert r"Gemm 'red\x1b[31m\nline' fails" in ran.out


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return writer


def full_disk():
    if not os.path.exists("/dev/full"):
        pytest.skip("there is no /dev/full")
    return os.open("/dev/full", os.O_WRONLY)


@pytest.mark.parametrize("sink", [closed_pipe, full_disk])
def test_output_that_cannot_be_written_costs_nothing_else(project, sink):
    with open(sink(), "wb") as out:
        command = [*COMMAND, *RUN, "--report-json", "report.json"]
        done = subprocess.run(command, cwd=project, env=ENVIRONMENT, stdout=out, stderr=subprocess.PIPE, timeout=300)
    assert (done.returncode, done.stderr) == (1, b"")
    assert len(saved_cases(project)) == 1
    assert (project / "report.json").exists()


def test_no_output_at_all_costs_nothing_else(project):
    command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *COMMAND, *RUN]
    assert subprocess.run(command, cwd=project, env=ENVIRONMENT, timeout=300).returncode == 1
    assert len(saved_cases(project)) == 1


def test_an_error_into_a_closed_pipe_keeps_its_status(project):
    with open(closed_pipe(), "wb") as out:
        done = subprocess.run([*COMMAND, "run", "--tiem"], cwd=project, env=ENVIRONMENT, stdout=out, stderr=out)
    assert done.returncode == 2
