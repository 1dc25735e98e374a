"""Paths as reports and stored files show them."""

import os
from pathlib import Path


def relative(path: Path, start: Path = Path()) -> str:
    """The path from `start`, with forward slashes on every system."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # on another drive
        return Path(os.path.abspath(path)).as_posix()
