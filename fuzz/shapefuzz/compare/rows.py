"""Picks and rearranges the rows of a batch, wherever a tensor holds them. repro.py quotes these functions."""

from collections.abc import Mapping, Sequence

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.semantics.values import Quiet, RowLayout


def batch_size(feed: Feed, inputs: Mapping[str, RowLayout]) -> int:
    """The number of rows. It is 0 if the inputs disagree."""
    sizes = set()
    for name, layout in inputs.items():
        value = feed.get(name)
        array = value[0] if isinstance(value, list) and value else value
        if isinstance(array, np.ndarray) and layout.outer and layout.inner:  # a factor that varies hides the number
            sizes.add(array.shape[layout.axis] // (layout.outer * layout.inner))
    return sizes.pop() if len(sizes) == 1 else 0


def row_places(length: int, layout: RowLayout, size: int, rows: Sequence[int]) -> Array:
    """Return the indices that these rows have along an axis of this length, in a batch of this size.

    If the axis is a batch of 2 folded with 3 heads inside it, row 1 has the indices 3, 4 and 5.
    """
    outer = layout.outer or length // (size * (layout.inner or 1))
    return np.arange(length).reshape(outer, size, -1)[:, list(rows)].ravel()


def take_rows(array: Array, layout: RowLayout, size: int, rows: Sequence[int]) -> Array:
    """Return these rows of a tensor that holds a batch of this size. A row may be named more than once."""
    return array.take(row_places(array.shape[layout.axis], layout, size, rows), layout.axis)


def with_rows(feed: Feed, inputs: Mapping[str, RowLayout], rows: Sequence[int]) -> Feed:
    """Return the feed with its batch made of these of its rows: [1, 1] gives two copies of the second."""
    size, made = batch_size(feed, inputs), dict(feed)
    for name, layout in inputs.items():
        value = feed.get(name)
        if isinstance(value, list):
            made[name] = [take_rows(item, layout, size, rows) for item in value]
        elif value is not None:
            made[name] = take_rows(value, layout, size, rows)
    return made


def with_a_quiet_row(feed: Feed, inputs: Mapping[str, RowLayout], quiet: Mapping[str, Quiet]) -> Feed:
    """The feed with a first row that is all zeros, or whose mask hides its second half.

    A floor that follows the loudest row shows only in a silent one, and a shared mask only beside a short one.
    """
    size, made = batch_size(feed, inputs), dict(feed)
    for name, manner in quiet.items():
        layout = inputs[name]
        made[name] = feed[name].copy()
        rows = np.moveaxis(made[name], layout.axis, 0)
        start = (rows.shape[-1] + 1) // 2 if manner == "short" else 0
        rows[row_places(len(rows), layout, size, [0]), ..., start:] = 0
    return made


def fits(shape: Sequence[int], layout: RowLayout, size: int) -> bool:
    """Whether a tensor of this shape can hold a batch of this size in this way."""
    if not layout.axis < len(shape) or not shape[layout.axis]:
        return False
    known = size * (layout.outer or 1) * (layout.inner or 1)
    return shape[layout.axis] == known if layout.outer and layout.inner else shape[layout.axis] % known == 0


def possible_layouts(shape: Sequence[int], size: int) -> list[RowLayout]:
    """Every simple way in which a tensor of this shape may hold the batch: outermost or innermost in some axis."""
    layouts = [layout for axis in range(len(shape)) for layout in (RowLayout(axis, 1, None), RowLayout(axis, None, 1))]
    return [layout for layout in layouts if fits(shape, layout, size)]
