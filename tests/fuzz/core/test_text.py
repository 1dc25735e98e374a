import os
import shutil
import subprocess
import sys

import pytest

from shapefuzz.core.text import shell_word, shortened


def test_a_long_name_keeps_both_ends():
    short = shortened("/encoder" + "x" * 20_000 + "/Add_7")
    assert len(short) <= 200
    assert short[:8] == "/encoder"
    assert short[-6:] == "/Add_7"
    assert shortened("x" * 200) == "x" * 200


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("bash"), reason="it needs a POSIX shell")
@pytest.mark.parametrize(
    "word", ["a=1..4", " seq =1", "it's $HOME", "a <= 3", "~x", "", "a\n'\\b\u00e9", "mod\udce8le"]
)
def test_bash_reads_a_word_back(word):
    written = shell_word(word)
    assert written.isprintable()
    assert subprocess.run(["bash", "-c", f"printf %s {written}"], capture_output=True).stdout == os.fsencode(word)


@pytest.mark.parametrize(
    ("word", "written"),
    [
        ("crashes\\m\\error-1", "crashes\\m\\error-1"),
        ("past + new <= 448", '"past + new <= 448"'),
        ("my models\\", '"my models\\\\"'),
        ('a"&b', '"a""&b"'),
        ("", '""'),
    ],
)
def test_cmd_gets_double_quotes(word, written):
    assert shell_word(word, windows=True) == written
