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
from shapefuzz.config.keys import KEYS, SHARED_KEYS, Layer
from shapefuzz.core.results import Clause, Contract
from shapefuzz.core.targets import parse_target
from shapefuzz.core.text import printable
from shapefuzz.store.naming import relative

_OPENING = f"""\
# What these models support. `shapefuzz run` tests them, and fails only for what is new.
# Edit it freely: `shapefuzz init` adds lines, and changes none.
format = {CONFIG_FORMAT}
"""
_COMMENT_WIDTH = 110
# These flags say how hard to measure, not what the model supports.
_UNRECORDED = ("time", "max-cases", "seed", "reduce-time", *SHARED_KEYS)


def require_no_conflict(table: Layer, flags: Layer) -> None:
    """A contract that was measured under a flag would not hold under a line that says otherwise."""
    for key, value in flags.values.items():
        if (written := key.replace("_", "-")) in (*_UNRECORDED, "where") or key not in table.values:
            continue
        was = table.values[key]
        pairs = (
            [(n, was.get(n, spec), spec) for n, spec in value.items()]
            if isinstance(value, dict)
            else [(written, was, value)]
        )
        if names := [name for name, old, new in pairs if old != new]:
            raise InputError(
                f"{table.place} already sets {names[0]!r}, and init changes no line. Edit it there, and drop the flag."
            )


def with_contract(content: bytes, path: Path, name: str, contract: Contract, flags: Mapping[str, Any]) -> bytes:
    """The file with the table of this name completed. The flags that the contract rests on go in too."""
    encoding = encoding_of(content)
    text = content.decode(encoding)
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n").removesuffix("\n") + "\n" if text.strip() else _OPENING
    given = _as_written(flags, path.parent)
    tables = {
        "dims": [*_stated(given.pop("dims", {})), *contract.dims],
        "values": _stated(given.pop("values", {})),
        "known": list(contract.known),
    }
    conditions = [*(Clause("", formula, "") for formula in given.pop("where", ())), *contract.where]
    route = [*(("tool", "shapefuzz") if path.name == PYPROJECT else ()), "models", name]
    try:
        if given or conditions or not any(tables.values()):
            text = _complete(text, route, given, ())
        text = _with_conditions(text, route, conditions) if conditions else text
        for key, clauses in tables.items():
            text = _complete(text, [*route, key], {}, clauses) if clauses else text
        # Where the locale could not spell a path, it still has its bytes.
        edited = text.replace("\n", newline).encode(errors="surrogateescape").decode().encode(encoding)
        parse_config(edited, path)
    except UnicodeError:
        raise InputError(f"{path} can hold only UTF-8, and a path of {name} is not. Rename the file.") from None
    except (TOMLKitError, ValueError):
        raise InputError(
            f"{path}: the contract of {name} cannot be added to its tables as they are written. "
            f"Give each a heading, as in [{tomlkit.key(route).as_string()}], and run init again."
        ) from None
    return edited


def _stated(specs: Mapping[str, str]) -> list[Clause]:
    return [Clause(name, spec, "") for name, spec in specs.items()]


def _as_written(flags: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def written(key: str, value: Any) -> Any:
        if isinstance(value, tuple | frozenset):
            return [written(key, item) for item in (sorted(value) if isinstance(value, frozenset) else value)]
        if isinstance(value, Path):
            return relative(value, folder)
        if key.endswith("python") and os.path.dirname(value) and not os.path.isabs(value):
            return os.path.join(os.curdir, relative(Path(value), folder))
        if key in ("target", "compare") and (target := parse_target(value)).file:
            return str(dataclasses.replace(target, file=Path(relative(target.file, folder)))).replace(os.sep, "/")
        return f"{value // 2**20}M" if key == "memory" else value

    given = {key: flags.get(key.replace("-", "_")) for key in KEYS if key not in _UNRECORDED}
    return {key: written(key, value) for key, value in given.items() if value is not None}


def _table_at(table: Any, route: list[str]) -> Any:
    for key in route:
        table = None if table is None else table.get(key)
    return table


def _complete(text: str, route: list[str], values: Mapping[str, Any], clauses: Iterable[Clause]) -> str:
    """Add what the table at the end of this route lacks."""
    document = tomlkit.parse(text)
    table = _table_at(document, route)
    old_lines = table.as_string() if isinstance(table, Table) else ""
    fresh = {key: value for key, value in values.items() if key not in (table or ())}
    clauses = [c for c in clauses if c.name not in (table or ()) and (c.accepted or _offer(c) not in old_lines)]
    if table is None:  # at the end, so that no comment is parted from the table that it stands above
        added = tomlkit.table()
        _fill(added, fresh, clauses)
        gap = "\n" * (not text.endswith("\n\n"))
        return f"{text}{gap}[{tomlkit.key(route).as_string()}]\n{added.as_string()}"
    with _before_the_gap(table):
        _fill(table, fresh, clauses)
    return tomlkit.dumps(document)


def _with_conditions(text: str, route: list[str], clauses: Iterable[Clause]) -> str:
    """Add what the table's `where` lacks. A single condition becomes a list when it gets company."""
    document = tomlkit.parse(text)
    table = _table_at(document, route)
    old = table.get("where", tomlkit.array())
    stated, old_lines = [old] if isinstance(old, str) else list(old), old.as_string()
    conditions, added = old if isinstance(old, Array) else tomlkit.array(), False
    if isinstance(old, str):
        conditions.add_line(str(old))
    for clause in clauses:
        offer, comment = tomlkit.string(clause.value).as_string() + ",", printable(clause.comment)
        if clause.value in stated or (not clause.accepted and offer in old_lines):
            continue
        stated.append(clause.value)
        added = True
        if clause.accepted:
            conditions.add_line(clause.value, comment=comment or None)
        else:
            for line in (*textwrap.wrap(comment, _COMMENT_WIDTH), offer):
                conditions.add_line(comment=line)
    if not added:
        return text
    conditions.add_line(indent="")
    if "where" not in table or isinstance(old, str):
        with _before_the_gap(table):
            table["where"] = conditions
    return tomlkit.dumps(document)


@contextlib.contextmanager
def _before_the_gap(table: Any) -> Iterator[None]:
    """What follows a blank line at a table's end is about the next table, so additions go above it."""
    body = table.value.body if isinstance(table, Table) else []
    last_key = max((place for place, (key, _) in enumerate(body) if key is not None), default=-1)
    gap = next((p for p in range(last_key + 1, len(body)) if isinstance(body[p][1], Whitespace)), len(body))
    rest, body[gap:] = body[gap:], []
    yield
    body += rest


def _offer(clause: Clause) -> str:
    """How the line of a clause that is commented out begins."""
    return f"# {tomlkit.key(clause.name).as_string()} = "


def _fill(table: Any, values: Mapping[str, Any], clauses: Iterable[Clause]) -> None:
    table.update(values)
    takes_comments = isinstance(table, Table)
    for clause in clauses:
        value, comment = tomlkit.string(clause.value), printable(clause.comment)
        if clause.accepted:
            table[clause.name] = value
            if comment and takes_comments:
                value.comment(comment).trivia.comment_ws = "  "
        elif takes_comments:
            for line in (*textwrap.wrap(comment, _COMMENT_WIDTH), _offer(clause)[2:] + value.as_string()):
                table.add(tomlkit.comment(line))
