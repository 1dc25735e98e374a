"""Writes files, each whole or not at all."""

import contextlib
import dataclasses
import json
import os
import shutil
from pathlib import Path

from hypothesis_onnx.errors import InputError
from shapefuzz.core.results import REPORT_FORMAT, ModelReport, Replayed, report_json
from shapefuzz.version import __version__


def write_whole(path: Path, content: bytes) -> None:
    """Raises OSError. A link stays a link, and a file keeps its permissions."""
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


def write_report(path: Path, text: str) -> None:
    try:
        write_whole(path, text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"the report {path} cannot be written: {error.strerror}. Name another place.") from None


def json_text(reports: list[ModelReport]) -> str:
    return json.dumps(report_json(reports), indent=1) + "\n"


def replays_json_text(results: list[Replayed]) -> str:
    cases = [dataclasses.asdict(replayed) for replayed in results]
    return json.dumps({"format": REPORT_FORMAT, "shapefuzz": __version__, "cases": cases}, indent=1) + "\n"
