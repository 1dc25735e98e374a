"""A feed maps each input's name to its value. These functions measure one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hypothesis_onnx.model.signature import ITEMS, Axis

Feed = dict[str, Any]


def axis_size(axis: Axis, feed: Feed) -> int | None:
    """Return the size of an axis, or None if the feed lacks it. A sequence's first tensor stands for them all."""
    value = feed.get(axis.input)
    if isinstance(value, list):
        if axis.position == ITEMS:
            return len(value)
        value = value[0] if value else None
    if isinstance(value, np.ndarray) and axis.position < value.ndim:
        return int(value.shape[axis.position])
    return None


def measure(labels: Mapping[Axis, str], feed: Feed) -> dict[str, int]:
    """Return the size that a feed gives each label."""
    sizes = {}
    for axis, label in labels.items():
        size = axis_size(axis, feed)
        if size is not None:
            sizes[label] = size
    return sizes


def shapes_of(feed: Feed) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feed.items() if isinstance(value, np.ndarray)}


def has_empty_input(feed: Feed) -> bool:
    return any(map(_is_empty, feed.values()))


def _is_empty(value: object) -> bool:
    if isinstance(value, list):
        return not value or any(map(_is_empty, value))
    return getattr(value, "size", None) == 0
