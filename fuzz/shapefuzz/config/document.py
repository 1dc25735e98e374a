"""Finds and reads shapefuzz.toml, or [tool.shapefuzz] in pyproject.toml. See docs/configuration.md."""

import codecs
import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError
from shapefuzz.config.keys import QUOTE_DOTS, SHARED_KEYS, Layer, path_of, read_layer, shown
from shapefuzz.store.naming import relative

CONFIG_FORMAT = 1
CONFIG_NAME = "shapefuzz.toml"
PYPROJECT = "pyproject.toml"
_MODEL_FORM = 'Give each model, folder or glob a table of its own, as in [models."model.onnx"].'
_HINTS = {
    r"=\s*[^\s\"'{\[#]*(\.\.|[a-zA-Z,])": "Put the value in quotes.",
    r"\\": "Write paths with / and not \\.",
    "[\u2018\u2019\u201c\u201d]": "Use straight quotes.",
    r"^\s*[\w.-]*[:/][^=]*=|^\s*\[[^\"']*[/*]": "Put the name in quotes.",
    "[\u00a0\u200b]": "It has a special space, as from a web page. Type a plain one.",
    r"\r.": "End the lines with LF or CRLF.",
    "^```": "Remove that line.",
}


@dataclass(frozen=True)
class Config:
    # None when there is no file.
    path: Path | None = None
    shared: Layer = field(default_factory=lambda: Layer("", {}))
    # By path, folder or glob, as it is written.
    models: Mapping[str, Layer] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.shared.folder


def find_config() -> Config:
    """The nearest one in or above the working directory."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        for name in (CONFIG_NAME, PYPROJECT):
            path = Path(relative(folder / name))
            if path.is_file() and (name == CONFIG_NAME or _has_section(path)):
                return read_config(path)
    return Config()


def _has_section(pyproject: Path) -> bool:
    """Whatever is wrong with a pyproject.toml that has nothing of ours is not our business."""
    try:
        content = pyproject.read_bytes()
    except OSError:
        return False
    try:
        return _section(_parse_toml(content, pyproject)) is not None
    except InputError:
        return b"tool.shapefuzz" in content


def _section(data: Mapping[str, Any]) -> Any:
    return data["tool"].get("shapefuzz") if isinstance(data.get("tool"), dict) else None


def read_config(path: Path) -> Config:
    try:
        return parse_config(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path, or use --no-config.") from None


def encoding_of(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell writes it
        return "utf-16"
    return "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"


def _parse_toml(content: bytes, path: Path) -> dict[str, Any]:
    try:
        text = content.decode(encoding_of(content))
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise InputError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} nests too deeply to be read. Remove the extra brackets.") from None
    except ValueError as error:
        number = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        written = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
        hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, written[:200])]
        hint = "Keep only one." if re.search("overwrite|twice", str(error)) else hints[-1] if hints else "Correct it."
        raise InputError(f"{path} is not valid TOML: {error}, in {shown(written.strip())}. {hint}") from None


def parse_config(content: bytes, path: Path) -> Config:
    """Touches no file, and raises nothing but InputError."""
    data, prefix, place = _parse_toml(content, path), "", str(path)
    if path.name == PYPROJECT:
        data, prefix, place = _section(data), "tool.shapefuzz.", f"{path}, [tool.shapefuzz]"
        if not isinstance(data, dict):
            raise InputError(f"{path} has no [tool.shapefuzz] table. Add one, or use {CONFIG_NAME}.")
    elif _section(data) is not None:
        raise InputError(f"{path}: [tool.shapefuzz] belongs in {PYPROJECT}. Here, leave out 'tool.shapefuzz'.")
    _require_format(data.get("format", CONFIG_FORMAT), place)
    shared = read_layer(data, place, path.parent, ("format", "models"))
    if not isinstance(tables := data.get("models", {}), dict):
        raise InputError(f"{place}: models cannot be {shown(tables)}. {_MODEL_FORM}")
    models = {
        pattern: _model_layer(pattern, table, f"{path}, [{prefix}models.{quoted(pattern)}]", path.parent)
        for pattern, table in tables.items()
    }
    return Config(path, shared, models)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _require_format(version: Any, place: str) -> None:
    if type(version) is not int or version < 1:
        raise InputError(f"{place}: format cannot be {shown(version)}. Write format = {CONFIG_FORMAT}.")
    if version > CONFIG_FORMAT:
        raise InputError(
            f"{place} has format {shown(version)}, and this release reads up to {CONFIG_FORMAT}. Upgrade shapefuzz."
        )


def _model_layer(pattern: str, table: Any, place: str, folder: Path) -> Layer:
    try:
        path_of(pattern)
    except ValueError:
        raise InputError(f"{place}: that is no path. {_MODEL_FORM}") from None
    if not isinstance(table, dict):
        raise InputError(f"{place} cannot be {shown(table)}. {_MODEL_FORM}")
    if "onnx" in table:
        raise InputError(f"{place}: {QUOTE_DOTS} Write [models.{quoted(pattern + '.onnx')}].")
    if misplaced := [key for key in (*SHARED_KEYS, "format") if key in table]:
        raise InputError(f"{place}: {misplaced[0]} holds for all models. Move it above the first model's heading.")
    return read_layer(table, place, folder)
