"""Durations, sizes and tolerances, as a user writes them. Each raises ValueError with the way out."""

import contextlib
import math
import re

_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15}) ?([a-z]*)", re.ASCII)
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
# A unit of memory may be written as G, GB or GiB, and all three mean the same.
_BYTES_ENDING = re.compile(r"i?b$")


def parse_duration(text: str) -> float:
    """Read a length of time, and return it in seconds."""
    number, unit = _number_and_unit(text)
    if not number or unit not in _SECONDS:
        raise ValueError(f"{text!r} is no length of time. Write one such as 5, 90s, 10m or 8h.")
    return number * _SECONDS[unit]


def parse_bytes(text: str) -> int:
    """Read an amount of memory such as 512M or 4GiB, and return it in bytes. It must be at least 1M."""
    number, unit = _number_and_unit(text)
    size = number * _BYTES.get(_BYTES_ENDING.sub("", unit), 0)
    if size < _BYTES["m"]:
        raise ValueError(f"{text!r} is no usable amount of memory. Write one such as 512M or 4G.")
    return int(size)


def format_bytes(size: int) -> str:
    """An amount of memory as --memory takes it, rounded down to whole megabytes."""
    if size % _BYTES["g"] == 0:
        return f"{size // _BYTES['g']}G"
    return f"{size // _BYTES['m']}M"


def _number_and_unit(text: str) -> tuple[float, str]:
    """Split text such as "90s" into its number and its unit. The number is 0 for text that is no quantity."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    return (float(match[1]), match[2]) if match else (0.0, "")


def parse_tolerance(text: str) -> float:
    """Read a tolerance. NaN and infinity are refused, since they would turn every comparison off."""
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ValueError(f"{text[:40]!r} is no tolerance. Write a finite number from 0 up, such as 1e-3.")
