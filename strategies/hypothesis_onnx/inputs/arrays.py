"""Turns a value pattern into an array.

A value pattern is a named way to fill an input, such as `normal` or `fill=5`. Saved recipes name patterns, so each must
keep giving the same array for the same seed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from hypothesis_onnx.inputs.roles import Role, number, split
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.model.signature import Port

_WORDS = ("the", "quick", "brown", "fox", "été", "two words")
# A table with no more rows than this holds classes or token types, none of which is special.
_FEW_IDS = 16
# The kinds whose values are whole numbers, even in a tensor of floats.
_WHOLE_KINDS = ("index", "position", "count", "length", "size", "selector")
# The 8-bit floats turn an overflow into NaN, and all of them hold this.
_LARGEST_NARROW_FLOAT = 200


@dataclass
class _Canvas:
    """An array that is still to be filled. Each method gives one way to fill it."""

    shape: tuple[int, ...]
    random: np.random.Generator
    low: Any
    high: Any
    is_float: bool
    role: Role
    batch_axis: int

    def normal(self) -> Array:
        return np.asarray(self.random.standard_normal(self.shape, dtype=np.float32))

    def unit(self) -> Array:
        return np.asarray(self.random.random(self.shape, dtype=np.float32))

    def in_range(self) -> Array:
        """Draw evenly from `low` to `high`: whole numbers, unless the input is floats that may have fractions."""
        if self.is_float and self.role.kind not in _WHOLE_KINDS:
            return np.asarray(self.random.uniform(self.low, self.high, self.shape))
        return np.asarray(self.random.integers(np.int64(self.low), np.int64(self.high), self.shape, endpoint=True))

    def ordinary(self) -> Array:
        """Draw values in range, but avoid the ids of a large vocabulary that the graph looks for.

        One of them may mean padding, and a limit on the length would then vary with the draw.
        """
        values = np.array(self.in_range())
        special = self.role.landmarks
        is_vocabulary = self.role.kind == "index" and not self.role.columns and self.high - self.low > _FEW_IDS
        if is_vocabulary and special:
            from_the_top = range(int(self.high), int(self.low), -1)
            stand_in = next((value for value in from_the_top if value not in special), None)
            if stand_in:
                values[np.isin(values, special)] = stand_in
        return values

    def full(self, value: Any) -> Array:
        return np.full(self.shape, value)

    def steps(self) -> Array:
        """Each element's place along the last axis."""
        return np.broadcast_to(np.arange(self.shape[-1]), self.shape) if self.shape else np.array(0)

    def padded(self) -> Array:
        """A mask whose rows keep some positions at the front, and hide the rest."""
        if not self.shape:
            return np.array(True)
        length = self.shape[-1]
        kept = self.random.integers(1, max(1, length - 1), (*self.shape[:-1], 1), endpoint=True)
        if kept.size > 1:  # a batch is padded to its longest row
            kept.flat[0] = length
        return np.asarray(self.steps() < kept)

    def ragged(self) -> Array:
        """Lengths of which the first fills its dim, and the others at least half of it."""
        lengths = np.array(self.random.integers((self.high + 1) // 2, self.high, self.shape, endpoint=True))
        lengths.reshape(-1)[:1] = self.high
        return lengths

    def bounds(self, parts: int) -> Array:
        """The ends of so many parts of nearly one length, from 0 to `high`."""
        return np.asarray(np.arange(parts + 1) * int(self.high) // max(1, parts))

    def grid(self) -> Array:
        """Make each picture's frames, rows and columns of patches, so that there are `high` patches in all.

        Patches are merged two by two, so a picture gets one frame, two rows and an even number of columns.
        """
        pictures, merged_patches = self.shape[0], int(self.high) // 4
        ends = np.arange(pictures + 1) * merged_patches // max(1, pictures)
        widths = 2 * np.diff(ends)
        return np.stack(np.broadcast_arrays(1, 2, widths), -1)

    def uneven(self) -> Array:
        """Draw a batch whose first sample is far quieter than the rest. Equal scales would hide a maximum over it."""
        values = self.normal() * 2 if self.is_float else self.in_range()
        if self.shape and self.shape[self.batch_axis] > 1:
            first = np.moveaxis(values, self.batch_axis, 0)[:1]
            first[...] = first / 20
        return values

    def spike(self, value: float) -> Array:
        """Ordinary values with one special one. An id ends every row, as an end-of-text token does."""
        values = np.array(self.normal() if self.role.kind == "real" else self.ordinary())
        if self.role.kind == "index" and self.shape:
            values[..., -1:] = value
        else:
            values.reshape(-1)[-1:] = value
        return values

    def framed(self, first: float, last: float) -> Array:
        """Ordinary ids, with a special one at each end of every row."""
        values = np.array(self.ordinary(), ndmin=1)
        values[..., :1] = first
        values[..., -1:] = last
        return values.reshape(self.shape)

    def pick(self, choices: tuple[Any, ...]) -> Array:
        return np.asarray(np.array(choices, dtype=object)[self.random.integers(0, len(choices), self.shape)])


# How each value pattern without an argument is drawn. roles.py says which patterns suit which input.
_MAKERS: dict[str, Callable[[_Canvas], Array]] = {
    "normal": _Canvas.normal,
    "blank": lambda canvas: canvas.full(0),
    "image": lambda canvas: 0.01 + 0.99 * canvas.unit(),
    "boxes": lambda canvas: 0.45 * canvas.unit() + 0.5 * (canvas.steps() > 1),
    "small": lambda canvas: 0.001 + 0.01 * canvas.unit(),
    "pixels": lambda canvas: np.floor(256 * canvas.unit()),
    "large": lambda canvas: 1000 * canvas.normal(),
    "sparse": lambda canvas: canvas.normal() * (canvas.unit() < 0.1),
    "uneven": _Canvas.uneven,
    "random": _Canvas.ordinary,
    "lowest": lambda canvas: canvas.full(canvas.low),
    "highest": lambda canvas: canvas.full(canvas.high),
    "count": lambda canvas: np.minimum(canvas.low + canvas.steps(), canvas.high),
    "padded": _Canvas.padded,
    "padding": lambda canvas: ~canvas.padded(),
    "left-padded": lambda canvas: np.flip(canvas.padded(), axis=-1 if canvas.shape else None),
    "ragged": _Canvas.ragged,
    "short": lambda canvas: canvas.full(max(canvas.low, canvas.high - 1)),
    "even": lambda canvas: np.diff(canvas.bounds(canvas.shape[0])),
    "starts": lambda canvas: canvas.bounds(canvas.shape[0])[:-1],
    "bounds": lambda canvas: canvas.bounds(max(0, canvas.shape[0] - 1))[: canvas.shape[0]],
    "grid": _Canvas.grid,
    "doubled": lambda canvas: 1 + (canvas.steps() > 1),
    "binary": lambda canvas: (canvas.unit() < 0.5) | (canvas.steps() == 0),
    "any": lambda canvas: canvas.pick(canvas.role.landmarks),
    "words": lambda canvas: canvas.pick(canvas.role.landmarks or _WORDS),
    "unknown-words": lambda canvas: canvas.pick(_WORDS),
}


def make_array(
    port: Port,
    role: Role,
    pattern: str,
    shape: tuple[int, ...],
    random: np.random.Generator,
    high: float,
    batch_axis: int = 0,
) -> Array:
    """Fill an array of the input's type by a value pattern. `high` replaces the role's, which a dim may lower."""
    name, argument = split(pattern)
    if port.element_type == onnx.TensorProto.STRING and name in ("fill", "blank"):
        return np.full(shape, argument, dtype=object)
    low = min(role.low, high)
    canvas = _Canvas(shape, random, low, high, is_float=port.is_float, role=role, batch_axis=batch_axis)
    if role.columns:
        canvas.low, canvas.high = np.array(role.columns).T
    if name == "fill":
        values = canvas.full(min(number(argument), high) if role.dim else number(argument))
    elif name == "spike":
        values = canvas.spike(min(number(argument), high))
    elif name == "framed":
        first, last = (min(number(mark), high) for mark in argument.split(","))
        values = canvas.framed(first, last)
    else:
        values = _MAKERS[name](canvas)
    return _in_type_of(port, np.asarray(values))


def _in_type_of(port: Port, values: Array) -> Array:
    """Return the values as a contiguous, writeable array of the input's type, copying only where needed."""
    dtype = port.dtype
    if values.dtype == dtype and values.flags.c_contiguous and values.flags.writeable:
        return values
    if port.is_float and dtype.itemsize == 1:
        values = np.asarray(np.clip(values.astype(np.float32), -_LARGEST_NARROW_FLOAT, _LARGEST_NARROW_FLOAT))
    return values.astype(dtype, order="C")


def fit(sample: Array, shape: tuple[int, ...]) -> Array:
    """Crop, tile and batch a sample to another shape."""
    if not sample.size:
        return np.full(shape, "" if sample.dtype == object else 0, sample.dtype)
    for axis, size in enumerate(shape):
        if size != sample.shape[axis]:
            sample = sample.take(np.arange(size) % sample.shape[axis], axis=axis)
    return np.array(sample, order="C")
