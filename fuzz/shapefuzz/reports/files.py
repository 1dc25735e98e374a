"""Writes report files, each whole or not at all."""

import json
import os
from pathlib import Path

from hypothesis_onnx.errors import InputError
from shapefuzz.results import ModelReport, report_json


def write_report(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        if path.exists() and not path.is_file():  # a pipe, such as /dev/stdout
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"the report {path} cannot be written: {error.strerror}. Name another place.") from None


def json_text(reports: list[ModelReport]) -> str:
    return json.dumps(report_json(reports), indent=1) + "\n"
