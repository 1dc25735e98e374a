"""What holds for any file that a user brings: how its text is encoded, and what may stand in for it."""

import json
import os
from pathlib import Path

from hypothesis_onnx.errors import InputError

_LFS_POINTER = b"version https://git-lfs"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def encoding_of(content: bytes) -> str:
    """Return UTF-8, unless the first bytes show a byte-order mark, or UTF-16 as PowerShell writes it."""
    return json.detect_encoding(content)


def name_on_disk(written: str) -> str:
    """Return the name by which to open a path from a UTF-8 file, even where the locale cannot spell it."""
    try:
        os.fsencode(written)
    except UnicodeEncodeError:
        return os.fsdecode(written.encode(errors="surrogatepass"))
    return written


def refuse_lfs_pointer(file: Path, title: str) -> None:
    """Raise InputError for the few lines of text that a clone without Git LFS has in place of a large file."""
    if not file.is_file():
        return
    with file.open("rb") as opened:
        start = opened.read(len(_BYTE_ORDER_MARK) + len(_LFS_POINTER))
    if start.removeprefix(_BYTE_ORDER_MARK).startswith(_LFS_POINTER):
        raise InputError(f"{title} is a Git LFS pointer. Fetch the real file with `git lfs pull`.")
