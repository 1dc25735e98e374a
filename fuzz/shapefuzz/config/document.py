"""Finds and reads shapefuzz.toml, or [tool.shapefuzz] in pyproject.toml. See docs/configuration.md."""

import dataclasses
import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.sizes import joined
from hypothesis_onnx.model.files import encoding_of
from shapefuzz.config.keys import QUOTE_DOTS, SHARED_KEYS, Layer, path_of, read_layer, shown
from shapefuzz.core.paths import relative

CONFIG_FORMAT = 1
CONFIG_NAME = "shapefuzz.toml"
PYPROJECT = "pyproject.toml"
# A list of sizes without spaces. An item that starts with 0, as in "1,024", is no list item and does not match.
_LIST = re.compile(r"[0-9.:]+(,[1-9][0-9.:]*)+")
_MODEL_FORM = 'Give each model, folder or glob a table of its own, as in [models."model.onnx"].'
# What a faulty line holds, and what to do about it.
_HINTS = {
    ("```",): "Remove that line.",
    ("\u00a0", "\u200b"): "It has a special space, as from a web page. Type a plain one.",
    ("\u2018", "\u2019", "\u201c", "\u201d"): "Use straight quotes.",
    ("\\",): "Write paths with / and not \\.",
}
_USUAL_HINT = "Put ranges and words in quotes, and names that hold : / or *. Write numbers without separators."


@dataclass(frozen=True)
class Config:
    """The content of a config file: the settings at its top, and a table for each model or group of models."""

    # None when there is no file.
    path: Path | None = None
    shared: Layer = field(default_factory=lambda: Layer("", {}))
    # By path, folder or glob, as it is written.
    models: Mapping[str, Layer] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.shared.folder


def find_config() -> Config:
    """Read the nearest config in or above the working directory. Without one, the config is empty."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        for name in (CONFIG_NAME, PYPROJECT):
            path = Path(relative(folder / name))
            if path.is_file() and (name == CONFIG_NAME or _has_section(path)):
                return read_config(path)
    return Config()


def _has_section(pyproject: Path) -> bool:
    """Whether a pyproject.toml has [tool.shapefuzz]. One that is broken counts only if it mentions that table."""
    try:
        content = pyproject.read_bytes()
    except OSError:
        return False
    try:
        return _section(_parse_toml(content, pyproject)) is not None
    except InputError:
        return b"tool.shapefuzz" in content


def _section(data: Mapping[str, Any]) -> Any:
    """Return the [tool.shapefuzz] table of parsed TOML, or None."""
    return data["tool"].get("shapefuzz") if isinstance(data.get("tool"), dict) else None


def read_config(path: Path) -> Config:
    try:
        return parse_config(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path, or use --no-config.") from None


def _parse_toml(content: bytes, path: Path) -> dict[str, Any]:
    """Parse the bytes of a config. Raises InputError, which names `path`, if they are not TOML."""
    try:
        text = content.decode(encoding_of(content))
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise InputError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} nests too deeply to be read. Remove the extra brackets.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}{_advice(text)}") from None


def _advice(text: str) -> str:
    """The end of the message about a file that is not valid TOML.

    The file is parsed again with tomlkit. That is several times slower than tomllib, but its errors hold their line.
    """
    import tomlkit
    from tomlkit import exceptions as errors

    if "\r" in text.replace("\r\n", ""):
        return ". End the lines with LF or CRLF."
    try:
        tomlkit.parse(text)
    except (errors.TOMLKitError, ValueError, RecursionError) as error:
        if isinstance(error.__cause__ or error, errors.KeyAlreadyPresent):
            return ". Keep only one."
        if isinstance(error, errors.ParseError):
            written = "".join(text.splitlines()[error.line - 1 : error.line]).strip()
            return f", in {shown(written)}. {_hint_for(written)}"
    return ". Correct it."


def _hint_for(line: str) -> str:
    """Return the advice for a line that is not valid TOML, going by the characters in it."""
    for marks, hint in _HINTS.items():
        if any(mark in line for mark in marks):
            return hint
    return _USUAL_HINT


def parse_config(content: bytes, path: Path) -> Config:
    """Read the content of a config. It touches no file, and raises nothing but InputError."""
    data = _parse_toml(content, path)
    prefix, place = "", str(path)
    if path.name == PYPROJECT:
        data = _section(data)
        prefix, place = "tool.shapefuzz.", f"{path}, [tool.shapefuzz]"
        if not isinstance(data, dict):
            raise InputError(f"{path} has no [tool.shapefuzz] table. Add one, or use {CONFIG_NAME}.")
    elif _section(data) is not None:
        raise InputError(f"{path}: [tool.shapefuzz] belongs in {PYPROJECT}. Here, leave out 'tool.shapefuzz'.")
    _require_format(data.get("format", CONFIG_FORMAT), place)
    shared = read_layer(data, place, path.parent, ("format", "models"))
    tables = data.get("models", {})
    if not isinstance(tables, dict):
        raise InputError(f"{place}: models cannot be {shown(tables)}. {_MODEL_FORM}")
    models = {
        pattern: _model_layer(pattern, table, f"{path}, [{prefix}models.{quoted(pattern)}]", path.parent)
        for pattern, table in tables.items()
    }
    return Config(path, shared, models)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _require_format(version: Any, place: str) -> None:
    """Raise InputError unless a config's `format` is one that this release can read."""
    if type(version) is not int or version < 1:
        raise InputError(f"{place}: format cannot be {shown(version)}. Write format = {CONFIG_FORMAT}.")
    if version > CONFIG_FORMAT:
        raise InputError(
            f"{place} has format {shown(version)}, and this release reads up to {CONFIG_FORMAT}. Upgrade shapefuzz."
        )


def _model_layer(pattern: str, table: Any, place: str, folder: Path) -> Layer:
    """Read the settings in the table [models."PATTERN"]. Raises InputError."""
    try:
        path_of(pattern)
    except ValueError:
        raise InputError(f"{place}: that is no path. {_MODEL_FORM}") from None
    if not isinstance(table, dict):
        raise InputError(f"{place} cannot be {shown(table)}. {_MODEL_FORM}")
    if "onnx" in table:
        raise InputError(f"{place}: {QUOTE_DOTS} Write [models.{quoted(pattern + '.onnx')}].")
    for key in (*SHARED_KEYS, "format"):
        if key in table:
            raise InputError(f"{place}: {key} holds for all models. Move it above the first model's heading.")
    table = dict(table)
    notes: list[str] = []
    for key in ("dims", "values"):
        if isinstance(table.get(key), dict):
            table[key], new_notes = _as_lists(table[key], place)
            notes += new_notes
    layer = read_layer(table, place, folder)
    if not notes:
        return layer
    return dataclasses.replace(layer, values={**layer.values, "notes": tuple(notes)})


def _as_lists(specs: Mapping[str, Any], place: str) -> tuple[dict[str, Any], list[str]]:
    """The specs with text such as "1..8,200" read as a list, and a note for each.

    A flag refuses such text as ambiguous. But the first release's `init` wrote it into a model's tables as a list.
    """
    read = dict(specs)
    notes = []
    for name, spec in specs.items():
        if not isinstance(spec, str) or not _LIST.fullmatch(spec):
            continue
        spaced = joined(spec.split(","))
        if spaced != spec:
            read[name] = spaced
            notes.append(
                f'{place}: {name} = "{spec}" is read as the list "{spaced}". '
                "Write it so, or leave out the comma if it is inside one number."
            )
    return read, notes
