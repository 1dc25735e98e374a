"""Adds a model's contract to a config. Whatever the file already says stays as it is, comments too."""

import contextlib
import dataclasses
import os
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array, Table, Whitespace

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.files import encoding_of
from shapefuzz.config.document import CONFIG_FORMAT, PYPROJECT, parse_config
from shapefuzz.config.keys import SHARED_KEYS, Layer
from shapefuzz.core.paths import relative
from shapefuzz.core.results import Clause, Contract
from shapefuzz.core.settings import OPTIONS
from shapefuzz.core.targets import parse_target
from shapefuzz.core.text import printable

_OPENING = f"""\
# What these models support. `shapefuzz run` tests them, and fails only for what is new.
# Edit it freely: `shapefuzz init` adds lines, and changes none.
format = {CONFIG_FORMAT}
"""
_COMMENT_WIDTH = 110
# These flags say how hard to measure, not what the model supports.
_UNRECORDED = ("time", "max-cases", "seed", "reduce-time", *SHARED_KEYS)
_RECORDED_OPTIONS = [option for option in OPTIONS if option.key not in _UNRECORDED]


def require_no_conflict(table: Layer, flags: Layer) -> None:
    """Refuse a flag that contradicts a line of the model's table.

    The contract would be measured under the flag, and would not hold under the line, which init never changes.
    """
    for option in _RECORDED_OPTIONS:
        if option.key == "where" or option.name not in flags.values or option.name not in table.values:
            continue
        written, given = table.values[option.name], flags.values[option.name]
        if isinstance(given, dict):
            conflicts = [name for name, spec in given.items() if written.get(name, spec) != spec]
        else:
            conflicts = [option.key] if written != given else []
        if conflicts:
            raise InputError(
                f"{table.place} already sets {conflicts[0]!r}, and init changes no line. "
                "Edit it there, and drop the flag."
            )


def with_contract(content: bytes, path: Path, name: str, contract: Contract, flags: Mapping[str, Any]) -> bytes:
    """Return the content of a config with a contract added to the model's table, which is called `name`.

    The flags that the contract rests on go in too. The encoding and the line endings stay. Raises InputError.
    """
    encoding = encoding_of(content)
    text = content.decode(encoding)
    newline = "\r\n" if "\r\n" in text else "\n"
    with_plain_newlines = text.replace("\r\n", "\n").removesuffix("\n") + "\n"
    text = with_plain_newlines if text.strip() else _OPENING
    route = ["tool", "shapefuzz", "models", name] if path.name == PYPROJECT else ["models", name]
    given = _as_written(flags, path.parent)
    try:
        text = _add_contract(text, route, contract, given).replace("\n", newline)
        # A path that the locale could not decode still has its bytes, and those may be valid UTF-8.
        edited = text.encode(errors="surrogateescape").decode().encode(encoding)
        parse_config(edited, path)
    except UnicodeError:
        raise InputError(f"{path} can hold only UTF-8, and a path of {name} is not. Rename the file.") from None
    except (TOMLKitError, ValueError):
        raise InputError(
            f"{path}: the contract of {name} cannot be added to its tables as they are written. "
            f"Give each a heading, as in [{tomlkit.key(route).as_string()}], and run init again."
        ) from None
    return edited


def _add_contract(text: str, route: list[str], contract: Contract, given: Mapping[str, Any]) -> str:
    """Add a contract and the given settings to the table that the keys in `route` lead to."""
    tables = {
        "dims": [*_stated(given.get("dims", {})), *contract.dims],
        "values": _stated(given.get("values", {})),
        "known": list(contract.known),
    }
    conditions = [Clause("", formula, "") for formula in given.get("where", ())]
    conditions += contract.where
    plain = {key: value for key, value in given.items() if key not in (*tables, "where")}
    # The model needs a heading of its own, unless only the headings of its inner tables follow.
    if plain or conditions or not any(tables.values()):
        text = _complete(text, route, plain, ())
    if conditions:
        text = _with_conditions(text, route, conditions)
    for key, clauses in tables.items():
        if clauses:
            text = _complete(text, [*route, key], {}, clauses)
    return text


def _stated(specs: Mapping[str, str]) -> list[Clause]:
    return [Clause(name, spec, "") for name, spec in specs.items()]


def _as_written(flags: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The flags that a contract rests on, by key, as a config in this folder holds them."""
    written = {}
    for option in _RECORDED_OPTIONS:
        if flags.get(option.name) is not None:
            written[option.key] = _toml_value(option.key, flags[option.name], folder)
    return written


def _toml_value(key: str, value: Any, folder: Path) -> Any:
    """Return a flag's value as a config in this folder holds it, with its paths relative to that folder."""
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, tuple):
        return [_toml_value(key, item, folder) for item in value]
    if isinstance(value, Path):
        return relative(value, folder)
    # An interpreter without a folder is looked for on the PATH, so a relative one keeps its "./".
    if key.endswith("python") and os.path.dirname(value) and not os.path.isabs(value):
        return os.path.join(os.curdir, relative(Path(value), folder))
    if key in ("target", "compare") and (target := parse_target(value)).file:
        moved = dataclasses.replace(target, file=Path(relative(target.file, folder)))
        return str(moved).replace(os.sep, "/")
    if key == "memory":
        return f"{value // 2**20}M"
    return value


def _table_at(table: Any, route: list[str]) -> Any:
    """Return the table that the keys in `route` lead to, or None if there is none."""
    for key in route:
        table = table.get(key)
        if table is None:
            return None
    return table


def _complete(text: str, route: list[str], values: Mapping[str, Any], clauses: Iterable[Clause]) -> str:
    """Return the text with the values and clauses that the table at `route` lacks. A missing table is made."""
    document = tomlkit.parse(text)
    table = _table_at(document, route)
    if table is None:
        # A new table goes at the end, so that no comment is parted from the table that it stands above.
        added = tomlkit.table()
        _fill(added, values, clauses)
        gap = "" if text.endswith("\n\n") else "\n"
        return f"{text}{gap}[{tomlkit.key(route).as_string()}]\n{added.as_string()}"
    old_lines = table.as_string() if isinstance(table, Table) else ""
    new_values = {key: value for key, value in values.items() if key not in table}
    new_clauses = []
    for clause in clauses:
        is_commented_out = not clause.accepted and f"# {_line_start(clause)}" in old_lines
        if clause.name not in table and not is_commented_out:
            new_clauses.append(clause)
    with _before_the_gap(table):
        _fill(table, new_values, new_clauses)
    return tomlkit.dumps(document)


def _with_conditions(text: str, route: list[str], clauses: Iterable[Clause]) -> str:
    """Return a config's text with these conditions added to the `where` of the table at `route`.

    Those that are there already are skipped, and one that only a person may accept is added as a comment. A single
    condition becomes a list when another is added.
    """
    document = tomlkit.parse(text)
    table = _table_at(document, route)
    old = table.get("where", tomlkit.array())
    old_lines = old.as_string()
    conditions = old if isinstance(old, Array) else tomlkit.array()
    if isinstance(old, str):
        conditions.add_line(str(old))
    stated = list(conditions)
    has_grown = False
    for clause in clauses:
        line = tomlkit.string(clause.value).as_string() + ","
        is_commented_out = not clause.accepted and line in old_lines
        if clause.value in stated or is_commented_out:
            continue
        stated.append(clause.value)
        has_grown = True
        if clause.accepted:
            conditions.add_line(clause.value, comment=printable(clause.comment) or None)
        else:
            for comment in _commented_out(clause, line):
                conditions.add_line(comment=comment)
    if not has_grown:
        return text
    conditions.add_line(indent="")
    if "where" not in table or isinstance(old, str):
        with _before_the_gap(table):
            table["where"] = conditions
    return tomlkit.dumps(document)


@contextlib.contextmanager
def _before_the_gap(table: Any) -> Iterator[None]:
    """Make additions go above a blank line at the table's end, since the comments below it are about the next table."""
    # tomlkit keeps a table as (key, item) pairs, in which comments and blank lines have no key.
    body = table.value.body if isinstance(table, Table) else []
    last_key = max((place for place, (key, _) in enumerate(body) if key is not None), default=-1)
    blank_lines = [place for place, (_, item) in enumerate(body) if place > last_key and isinstance(item, Whitespace)]
    gap = min(blank_lines, default=len(body))
    rest = body[gap:]
    del body[gap:]
    yield
    body += rest


def _line_start(clause: Clause) -> str:
    return f"{tomlkit.key(clause.name).as_string()} = "


def _commented_out(clause: Clause, line: str) -> list[str]:
    """The comments that offer a line which is not accepted for the user: the reason, and then the line."""
    return [*textwrap.wrap(printable(clause.comment), _COMMENT_WIDTH), line]


def _fill(table: Any, values: Mapping[str, Any], clauses: Iterable[Clause]) -> None:
    """Write values and clauses into a table.

    A clause that is not accepted is written commented out, for the user to decide on. An inline table cannot hold
    comments, so there such a clause is left out.
    """
    table.update(values)
    takes_comments = isinstance(table, Table)  # an inline table does not
    for clause in clauses:
        value = tomlkit.string(clause.value)
        if clause.accepted:
            table[clause.name] = value
            if clause.comment and takes_comments:
                value.comment(printable(clause.comment)).trivia.comment_ws = "  "
        elif takes_comments:
            for comment in _commented_out(clause, _line_start(clause) + value.as_string()):
                table.add(tomlkit.comment(comment))
