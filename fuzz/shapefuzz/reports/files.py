"""Writes the report files."""

import json
from pathlib import Path

from hypothesis_onnx.errors import InputError
from shapefuzz.core import json_schema
from shapefuzz.core.results import REPORT_FORMAT
from shapefuzz.core.scratch import write_whole
from shapefuzz.version import __version__


def write_report(path: Path, text: str) -> None:
    try:
        write_whole(path, text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"the report {path} cannot be written: {error.strerror}. Name another place.") from None


def json_text(key: str, content: object) -> str:
    """A JSON report. The content may hold dataclasses."""
    document = {"format": REPORT_FORMAT, "shapefuzz": __version__, key: content}
    return json.dumps(document, indent=1, default=json_schema.entry) + "\n"
