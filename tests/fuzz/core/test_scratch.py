import subprocess
import sys
import tempfile
from pathlib import Path

from shapefuzz.core.scratch import scratch_folder
from support.command_line import ENVIRONMENT

HOLDER = """
from shapefuzz.core.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "weights").write_bytes(b"secret")
    print(folder, flush=True)
    input()
"""


def test_only_the_folders_of_dead_runs_are_swept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (unrelated := tmp_path / "shapefuzz-checkout").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], env=ENVIRONMENT | {"TMPDIR": str(tmp_path)}, **pipes) as run:
        theirs = Path(run.stdout.readline().strip())
        with scratch_folder() as outer, scratch_folder() as inner:
            assert set(tmp_path.iterdir()) == {unrelated, theirs, outer, inner}
        run.kill()
        run.wait()
    assert (theirs / "weights").exists()
    with scratch_folder() as ours:
        assert set(tmp_path.iterdir()) == {unrelated, ours}
    assert list(tmp_path.iterdir()) == [unrelated]
