"""Reads the keys of one table of a config. The keys themselves are declared in core/settings.py."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError, suggestion
from hypothesis_onnx.inputs.sizes import SizeSet, joined
from hypothesis_onnx.model.files import name_on_disk
from shapefuzz.checks import KINDS
from shapefuzz.core import quantities
from shapefuzz.core.settings import OPTIONS, Form

_LONGEST_VALUE_SHOWN = 60
_LARGEST_WHOLE = 2**63 - 1
QUOTE_DOTS = "A name with a dot in it needs quotes."
_NUMBER_OR_RANGE = 'a number, or a range in quotes such as "1..32"'
# The source of an input that nothing may be linked to.
NO_SOURCE = "none"
# A model's file, and one of its inputs or outputs. Their names may hold colons too.
_END_OF_A_LINK = re.compile(r"(.+?\.onnx(?:te?xt)?):(.+)", re.IGNORECASE | re.DOTALL)
_LINK_EXAMPLE = '"decoder.onnx:memory" = "encoder.onnx:hidden"'
_OPTIONS_BY_KEY = {option.key: option for option in OPTIONS}
KEYS = tuple(_OPTIONS_BY_KEY)
# These hold for a whole run, so a model's table cannot have them.
SHARED_KEYS = ("jobs", "crashes")


@dataclass(frozen=True)
class Layer:
    """The settings of one table, or of the flags, under the names of their fields. Targets are still text."""

    # Starts an error message. Flags need none.
    place: str
    values: Mapping[str, Any]
    # What its paths are relative to.
    folder: Path = Path()


def shown(value: object) -> str:
    """A value as an error message quotes it."""
    try:
        text = str(value).lower() if isinstance(value, bool) else repr(value)
    except (ValueError, RecursionError):
        return "something this large"
    return text if len(text) <= _LONGEST_VALUE_SHOWN else text[: _LONGEST_VALUE_SHOWN - 3] + "..."


def _refuse(value: object, wanted: str) -> ValueError:
    return ValueError(f"it cannot be {shown(value)}. Write {wanted}.")


def _whole(least: int) -> Callable[[Any], int]:
    """Return a reader of whole numbers from `least` up."""

    def parse(value: Any) -> int:
        is_whole = isinstance(value, Integral) and not isinstance(value, bool)
        if not is_whole or not least <= int(value) <= _LARGEST_WHOLE:
            raise _refuse(value, f"a whole number from {least} up, without quotes")
        return int(value)

    return parse


def _tolerance(value: Any) -> float:
    return quantities.parse_tolerance(str(value))


def parse_checks(words: Iterable[str]) -> frozenset[str]:
    """Read kinds of finding, of which each word may hold several. Raises ValueError."""
    written = [kind.strip() for kind in ",".join(words).split(",")]
    kinds = [kind.replace("-", "_") for kind in written if kind]
    for kind in kinds or [""]:  # an empty list is refused too
        if kind not in KINDS:
            raise ValueError(f"{kind!r} is no check; the checks are {', '.join(KINDS)}.{suggestion(kind, KINDS)}")
    return frozenset(kinds)


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise _refuse(value, "true or false, without quotes")
    return value


def _text(value: Any) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise _refuse(value, "a name in quotes")
    return text


def _on_disk(value: Any) -> str:
    return name_on_disk(_text(value))


def path_of(value: Any) -> Path:
    """Read a path. Backslashes count as slashes, so that a config from Windows works everywhere."""
    return Path(os.path.normpath(_on_disk(value).replace("\\", "/")))


def _items(value: Any) -> list[Any]:
    """A single value counts as a list of one."""
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _list_of(parse: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda value: tuple(parse(item) for item in _items(value))


def _word(value: Any) -> str:
    """A value as it would be typed in a flag."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | Integral) or (isinstance(value, Real) and math.isfinite(value)):
        return str(value)
    raise _refuse(value, _NUMBER_OR_RANGE)


def _spec(value: Any) -> str:
    """Read a value or a list of values as the text that a flag would have."""
    spec = joined(map(_word, _items(value)))
    if not spec.strip():
        raise _refuse(value, _NUMBER_OR_RANGE)
    return spec


def _sizes(value: Any) -> str:
    """Read the sizes of a dim as the text of --dim. A formula is let through, since only the model can judge it."""
    spec = _spec(value)
    try:
        sizes = SizeSet.parse(spec)
    except ValueError as error:
        raise ValueError(f"{error}.") from None
    may_be_formula = isinstance(value, str) and any(letter.isalpha() or letter == ":" for letter in spec)
    if sizes is None and not may_be_formula:
        raise _refuse(value, 'sizes such as "1..32", "1..", "1,8" or "32..1024:32", or a formula such as "past+new"')
    return spec


def _formula(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _refuse(value, 'a condition in quotes, such as "past + new <= 1024"')
    return value


def _reason(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _refuse(value, "the reason why it is accepted, in quotes")
    return value


def split_end(text: str) -> tuple[Path, str]:
    """Read FILE:NAME, which is one end of a link. Raises ValueError."""
    end = _END_OF_A_LINK.fullmatch(text)
    if end is None:
        raise _refuse(text, f'FILE:NAME, as in {_LINK_EXAMPLE}, or "{NO_SOURCE}" to forbid a link')
    return path_of(end[1]), end[2]


def _source(value: Any) -> str:
    if value != NO_SOURCE:
        split_end(_text(value))
    return str(value)


def _links(value: Any) -> dict[str, str]:
    """Read the table of links, whose keys and values are each FILE:NAME. A value may also be "none"."""
    links = _table(_source, _LINK_EXAMPLE)(value)
    for target in links:
        split_end(target)
    return links


def _table(parse: Callable[[Any], str], example: str) -> Callable[[Any], dict[str, str]]:
    """Return a reader of a table whose values are each read by `parse`. Errors show the example."""

    def parse_table(value: Any) -> dict[str, str]:
        """Parse each value of a table. A ValueError names the entry that is wrong."""
        if not isinstance(value, Mapping):
            raise _refuse(value, f"a table such as {{ {example} }}")
        parsed = {}
        for name, item in value.items():
            try:
                parsed[str(name)] = parse(item)
            except ValueError as error:
                raise ValueError(f"{name!r}: {error}{_likely_slip(name, item)}") from None
        return parsed

    return parse_table


def _likely_slip(name: str, item: Any) -> str:
    """A further sentence for the error about an entry of a table, where TOML's rules are the likely cause."""
    if isinstance(item, Mapping):
        return f" {QUOTE_DOTS}"
    if name in KEYS:
        return f" If you mean the setting {name}, move it above this table's heading."
    return ""


_READERS: dict[Form, Callable[[Any], Any]] = {
    Form.SWITCH: _switch,
    Form.WHOLE_NUMBER: _whole(0),
    Form.POSITIVE_NUMBER: _whole(1),
    Form.TOLERANCE: _tolerance,
    Form.DURATION: lambda value: quantities.parse_duration(_word(value)),
    Form.BYTES: lambda value: quantities.parse_bytes(_word(value)),
    Form.NAME: _text,
    Form.NAMES: _list_of(_text),
    Form.PATH: path_of,
    Form.PATHS: _list_of(path_of),
    Form.LOCATION: _on_disk,
    Form.CONDITIONS: _list_of(_formula),
    Form.CHECKS: lambda value: parse_checks(map(_text, _items(value))),
    Form.SIZES_BY_DIM: _table(_sizes, 'batch = "1..32"'),
    Form.VALUES_BY_INPUT: _table(_spec, 'ids = "0..99"'),
    Form.REASONS_BY_ID: _table(_reason, 'error-Gather-3f9a1c = "the reason"'),
    Form.SOURCES_BY_INPUT: _links,
}


def read_layer(table: Mapping[str, Any], place: str, folder: Path, other_keys: tuple[str, ...] = ()) -> Layer:
    """Read the settings of a table. `other_keys` are allowed in it too, and are left for the caller to read."""
    values = {}
    for key, value in table.items():
        if key in other_keys:
            continue
        if key not in KEYS:
            raise InputError(f"{place}: {key!r} is no setting.{_way_out(key, value, [*KEYS, *other_keys])}")
        option = _OPTIONS_BY_KEY[key]
        try:
            values[option.name] = _anchored(_READERS[option.form](value), folder)
        except ValueError as error:
            raise InputError(f"{place}: {key}: {error}") from None
    return Layer(place, values, folder)


def _way_out(unknown_key: str, value: Any, keys: list[str]) -> str:
    """Return the advice that follows the error about an unknown key."""
    # TOML reads the dots of a path without quotes as nested tables.
    if isinstance(value, dict) and "onnx" in str(value) + unknown_key:
        return ' Put quotes around the path of a model, as in [models."my.model.onnx"].'
    return suggestion(unknown_key, keys) or f" The settings are {', '.join(keys)}."


def _anchored(value: Any, folder: Path) -> Any:
    """The value with its paths, which are written relative to the folder, made usable from here."""
    if isinstance(value, tuple):
        return tuple(_anchored(item, folder) for item in value)
    return Path(os.path.normpath(folder / value)) if isinstance(value, Path) else value
