"""What holds for any file that a user brings: how its text is encoded, and what may stand in for it."""

import json
import os
from pathlib import Path

from hypothesis_onnx.errors import InputError

_LFS_POINTER = b"version https://git-lfs"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def encoding_of(content: bytes) -> str:
    """UTF-8, unless the first bytes show a byte-order mark, or UTF-16 as PowerShell writes it."""
    return json.detect_encoding(content)


def name_on_disk(written: str) -> str:
    """A path that stands in a UTF-8 file keeps its bytes where the locale cannot spell it."""
    try:
        os.fsencode(written)
    except UnicodeEncodeError:
        return os.fsdecode(written.encode(errors="surrogatepass"))
    return written


def refuse_lfs_pointer(file: Path, title: str) -> None:
    """A clone without Git LFS has a few lines of text in place of each large file."""
    if file.is_file():
        with file.open("rb") as opened:
            if opened.read(64).removeprefix(_BYTE_ORDER_MARK).startswith(_LFS_POINTER):
                raise InputError(f"{title} is a Git LFS pointer. Fetch the real file with `git lfs pull`.")
