"""The settings that a table may hold, and the forms of their values. Each key is named after its flag."""

import math
import os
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

_LONGEST_VALUE_SHOWN = 60
_LARGEST_WHOLE = 2**63 - 1
QUOTE_DOTS = "A name with a dot in it needs quotes."


@dataclass(frozen=True)
class Layer:
    """The settings of one table, or of the flags, under the names of their fields. Targets are still text."""

    # Starts an error message. Flags need none.
    place: str
    values: Mapping[str, Any]
    # What its paths are relative to.
    folder: Path = Path()


def shown(value: object) -> str:
    try:
        text = str(value).lower() if isinstance(value, bool) else repr(value)
    except (ValueError, RecursionError):
        return "something this large"
    return text if len(text) <= _LONGEST_VALUE_SHOWN else text[: _LONGEST_VALUE_SHOWN - 3] + "..."


def _refuse(value: object, wanted: str) -> ValueError:
    return ValueError(f"it cannot be {shown(value)}. Write {wanted}.")


def _whole(least: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= _LARGEST_WHOLE:
            raise _refuse(value, f"a whole number from {least} up, without quotes")
        return int(value)

    return parse


def _tolerance(value: Any) -> float:
    return quantities.parse_tolerance(str(value))


def parse_checks(words: Iterable[str]) -> frozenset[str]:
    kinds = [kind.strip().replace("-", "_") for word in words for kind in word.split(",") if kind.strip()]
    for kind in kinds or [""]:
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
    """A file that was written on Windows works everywhere."""
    return Path(os.path.normpath(_on_disk(value).replace("\\", "/")))


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _word(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | Integral) or (isinstance(value, Real) and math.isfinite(value)):
        return str(value)
    raise _refuse(value, 'a number, or a range in quotes such as "1..32"')


def _spec(value: Any) -> str:
    if not (spec := joined(map(_word, _items(value)))).strip():
        raise _refuse(value, 'a number, or a range in quotes such as "1..32"')
    return spec


def _sizes(value: Any) -> str:
    spec = _spec(value)
    try:
        sizes = SizeSet.parse(spec)
    except ValueError as error:
        raise ValueError(f"{error}.") from None
    if sizes is None and not (isinstance(value, str) and any(c.isalpha() or c == ":" for c in spec)):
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


def _table(parse: Callable[[Any], str], example: str) -> Callable[[Any], dict[str, str]]:
    def parse_table(value: Any) -> dict[str, str]:
        if not isinstance(value, Mapping):
            raise _refuse(value, f"a table such as {{ {example} }}")
        parsed = {}
        for name, item in value.items():
            try:
                parsed[str(name)] = parse(item)
            except ValueError as error:
                hint = f" {QUOTE_DOTS}" * isinstance(item, Mapping) or _misplaced(name)
                raise ValueError(f"{name!r}: {error}{hint}") from None
        return parsed

    return parse_table


def _misplaced(name: str) -> str:
    return f" If you mean the setting {name}, move it above this table's heading." if name in _PARSERS else ""


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "dims": _table(_sizes, 'batch = "1..32"'),
    "where": lambda value: tuple(map(_formula, _items(value))),
    "min-dim": _whole(0),
    "values": _table(_spec, 'ids = "0..99"'),
    "samples": lambda value: tuple(map(path_of, _items(value))),
    "relax": lambda value: tuple(map(_text, _items(value))),
    "known": _table(_reason, 'error-Gather-3f9a1c = "the reason"'),
    "checks": lambda value: parse_checks(map(_text, _items(value))),
    "strict": _switch,
    "atol": _tolerance,
    "rtol": _tolerance,
    "time": lambda value: quantities.parse_duration(_word(value)),
    "max-cases": _whole(1),
    "seed": _whole(0),
    "reduce-time": lambda value: quantities.parse_duration(_word(value)),
    "timeout": lambda value: quantities.parse_duration(_word(value)),
    "memory": lambda value: quantities.parse_bytes(_word(value)),
    "target": _on_disk,
    "python": _on_disk,
    "compare": _on_disk,
    "compare-python": _on_disk,
    "custom-ops": lambda value: tuple(map(path_of, _items(value))),
    "jobs": _whole(1),
    "crashes": path_of,
}
KEYS = tuple(_PARSERS)
# These hold for a whole run, so a model's table cannot have them.
SHARED_KEYS = ("jobs", "crashes")


def read_layer(table: Mapping[str, Any], place: str, folder: Path, other_keys: tuple[str, ...] = ()) -> Layer:
    """The other keys are the caller's to read."""
    values = {}
    for key, value in table.items():
        if key in other_keys:
            continue
        if key not in _PARSERS:
            keys = [*KEYS, *other_keys]
            way_out = suggestion(key, keys) or f" The settings are {', '.join(keys)}."
            if isinstance(value, dict) and "onnx" in str(value) + key:  # TOML reads a path's dots as nested tables
                way_out = ' Put quotes around the path of a model, as in [models."my.model.onnx"].'
            raise InputError(f"{place}: {key!r} is no setting.{way_out}")
        try:
            values[key.replace("-", "_")] = _anchored(_PARSERS[key](value), folder)
        except ValueError as error:
            raise InputError(f"{place}: {key}: {error}") from None
    return Layer(place, values, folder)


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, tuple):
        return tuple(_anchored(item, folder) for item in value)
    return Path(os.path.normpath(folder / value)) if isinstance(value, Path) else value
