"""Temporary folders that outlive no run for long, even one that is killed."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_PREFIX = "shapefuzz-"
# A folder's owner keeps this file locked. The system lifts the lock however the process ends, and a lock
# means the same in every container that shares the folder, which a process id does not.
_CLAIM = ".claim"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that ends with the block. Those that dead runs left behind are removed first."""
    _sweep()
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with (folder / _CLAIM).open("wb", buffering=0) as claim:
            with contextlib.suppress(OSError):  # where files cannot be locked, the claim stays empty
                _lock(claim)
                claim.write(b"locked")
            yield folder


def _sweep() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if (folder / _CLAIM).stat().st_size:  # an empty claim has not been locked yet
                with (folder / _CLAIM).open("rb+") as claim:
                    _lock(claim)
                shutil.rmtree(folder, ignore_errors=True)


def _lock(file: BinaryIO) -> None:
    """Raises OSError while another holds the lock."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
