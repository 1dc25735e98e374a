"""Durations, sizes and tolerances, as a user writes them. Each raises ValueError with the way out."""

import contextlib
import math
import re

_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15}) ?([a-z]*)", re.ASCII)
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {prefix + ending: 1024**power for power, prefix in enumerate("kmgt", 1) for ending in ("", "b", "ib")}


def parse_duration(text: str) -> float:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in _SECONDS or not float(match[1]):
        raise ValueError(f"{text!r} is no length of time. Write one such as 5, 90s, 10m or 8h.")
    return float(match[1]) * _SECONDS[match[2]]


def parse_bytes(text: str) -> int:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in _BYTES or float(match[1]) * _BYTES[match[2]] < 2**20:
        raise ValueError(f"{text!r} is no usable amount of memory. Write one such as 512M or 4G.")
    return int(float(match[1]) * _BYTES[match[2]])


def parse_tolerance(text: str) -> float:
    """NaN or infinity would turn every comparison off."""
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ValueError(f"{text[:40]!r} is no tolerance. Write a finite number from 0 up, such as 1e-3.")
