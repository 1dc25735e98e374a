"""Temporary folders and drafts, so that a run which is killed leaves nothing half done for long."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_PREFIX = "shapefuzz-"
# The folders of this process can be found by their names alone, from the moment that they are made.
_OWN_PREFIX = f"{_PREFIX}{os.urandom(4).hex()}-"
# A folder's owner keeps this file locked. The system lifts the lock however the process ends, and a lock
# means the same in every container that shares the folder, which a process id does not.
_CLAIM = ".claim"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that ends with the block. Those that dead runs left behind are removed first."""
    _sweep()
    with tempfile.TemporaryDirectory(prefix=_OWN_PREFIX, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with (folder / _CLAIM).open("wb", buffering=0) as claim:
            with contextlib.suppress(OSError):  # where files cannot be locked, the claim stays empty
                _lock(claim)
                claim.write(b"locked")
            yield folder


def remove_own_folders() -> None:
    """Remove this process's scratch folders, before it ends abruptly. A signal handler may call this."""
    if tempfile.tempdir is None:  # none has been made, and gettempdir() takes a lock that may be held
        return
    for folder in Path(tempfile.tempdir).glob(f"{_OWN_PREFIX}*"):
        shutil.rmtree(folder, ignore_errors=True)


def _sweep() -> None:
    """Remove the folders whose owners have died."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if (folder / _CLAIM).stat().st_size:  # an empty claim has not been locked yet
                with (folder / _CLAIM).open("rb+") as claim:
                    _lock(claim)
                shutil.rmtree(folder, ignore_errors=True)


def _lock(file: BinaryIO) -> None:
    """Lock a file, or raise OSError if another process holds its lock."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that nobody ever sees a part of it. Raises OSError.

    A link stays a link, and a file keeps its permissions.
    """
    if path.exists() and not path.is_file():  # a pipe, such as /dev/stdout
        path.write_bytes(content)
        return
    real = Path(os.path.realpath(path))
    real.parent.mkdir(parents=True, exist_ok=True)
    draft = real.with_name(f".{real.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        with contextlib.suppress(OSError):
            shutil.copymode(real, draft)
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)
