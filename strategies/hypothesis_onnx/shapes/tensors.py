"""What the interpreter knows of one value of the graph.

Besides a shape, that may be its elements, in two forms. `contents` lists those of a small tensor. `pattern` is one
formula for them all in terms of their position, such as `position(-1) + 3` for Range(3, n).
"""

import dataclasses
import enum
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.model.weights import byte_size, is_external, load_into, tensors_in
from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import TRUE, Condition, any_of, at_most, truth
from hypothesis_onnx.shapes.elements import Element, has_spread, map_element, moved, position, spread, varies
from hypothesis_onnx.shapes.sizes import Expr, Size, Symbolic

Shape = tuple[Size, ...]

# Tensors up to this many elements hold sizes, axes and pads, and are followed element by element.
MOST_CONTENTS = 32
# Larger tensors of integers are quantised weights or vocabularies, and not worth reading.
LARGEST_INDEX_TABLE = 1 << 22
# Every edited copy of a model holds the constants that were read into it.
_MOST_LOADED_BYTES = 8 * 2**20
INDEX_TYPES = (TensorProto.INT64, TensorProto.INT32)
FLOAT_NAMES: dict[int, str] = {
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    TensorProto.FLOAT16: "float16",
}


class UnknownError(Exception):
    """A rule needs something that is not known, such as a rank or the value of an axis."""


class Origin(enum.Enum):
    """Where a tensor's elements come from, which decides how far a rule may trust them."""

    COMPUTED = enum.auto()
    # From the caller's integers and constants alone, so that as indices they are taken to be valid.
    GIVEN = enum.auto()
    # Known only for ordinary values: a mask of ones, ids without padding. No size is ever taken from these.
    ASSUMED = enum.auto()


@dataclass(frozen=True)
class Tensor:
    """What is known of a tensor. Each field is None where nothing is known.

    With a `length` it is a sequence. Then `items` are its tensors, and `shape` is the one that they all have.
    """

    shape: Shape | None = None
    element_type: int = TensorProto.UNDEFINED
    # Each element of a small tensor, in row-major order.
    contents: tuple[Element, ...] | None = None
    # Every element at once, in terms of its position (see elements.py).
    pattern: Element = None
    origin: Origin = Origin.COMPUTED
    length: "Size | None" = None
    items: tuple["Tensor", ...] | None = None
    # For an optional.
    is_present: Condition = TRUE

    @property
    def dims(self) -> Shape:
        """The shape, for a rule that cannot do without it."""
        if self.shape is None:
            raise UnknownError
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def count(self) -> Size:
        return sizes.product(self.dims)

    @property
    def is_empty(self) -> Condition:
        return any_of(at_most(size, 0) for size in self.dims)

    @property
    def is_fixed(self) -> bool:
        """Whether its shape is known, and the same for every input."""
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)

    @property
    def is_small(self) -> bool:
        """Whether its shape is fixed, with few enough elements to follow them one by one."""
        fixed = [size for size in self.shape or () if isinstance(size, int) and 0 <= size <= MOST_CONTENTS]
        return self.shape is not None and len(fixed) == len(self.shape) and math.prod(fixed) <= MOST_CONTENTS

    @property
    def is_constant(self) -> bool:
        """Whether all its elements are known, and depend on no size of an input."""
        known = self.contents or (self.pattern,)
        if varies(self.pattern) and not all(isinstance(size, int) for size in self.dims):
            return False  # as a Range, it grows with a size
        return all(element is not None and not _has_sizes(element) for element in known)

    @property
    def array(self) -> Array:
        """The contents as an array of objects, which holds None for what is not known."""
        array: Array = np.empty(cast(tuple[int, ...], self.dims), object)
        if self.contents:
            array.ravel()[:] = cast(Any, self.contents)
        return array

    @property
    def general(self) -> Element:
        """One formula for all elements: the pattern, or else one that is fitted to the contents, or else None.

        So the contents (n, n + 1, n + 2) give `n + position(-1)`.
        """
        if not self.contents or self.pattern is not None:
            return self.pattern
        if len(set(self.contents)) == 1:
            return self.contents[0]
        if not all(isinstance(item, int | Expr) for item in self.contents):
            return None
        first: Any = self.contents[0] if isinstance(self.contents[0], Expr) else 0
        steps = self.array - np.array(first)
        if all(isinstance(step, int) for step in steps.flat):
            return cast(Size, first + _pattern_of(steps.astype(np.int64)))
        return None

    def like(self, shape: Iterable[Size] | None = None, element_type: int | None = None) -> "Tensor":
        """Return a tensor of unknown elements, with this one's shape and type unless others are given."""
        return Tensor(self.shape if shape is None else tuple(shape), element_type or self.element_type)

    def with_size(self, axis: int, size: Size) -> "Tensor":
        return self.like(replaced(self.dims, axis, size))

    def holding(self, array: Any) -> "Tensor":
        """Return a tensor of the same type and origin with these elements."""
        array = np.asarray(array, object)
        if array.size > MOST_CONTENTS or all(element is None for element in array.flat):
            return Tensor(array.shape, self.element_type, contents=None if array.size else (), origin=self.origin)
        return Tensor(array.shape, self.element_type, tuple(array.flat), origin=self.origin)

    def following(self, shape: Iterable[Size], pattern: Element) -> "Tensor":
        """Return a tensor of the same type and origin, with this shape and with elements that follow a pattern.

        A small one gets its contents too, if the pattern gives each element exactly. A pattern with a spread does not:
        it gives only a range in which the elements lie.
        """
        shape = tuple(shape)
        pattern = _without_unit_axes(pattern, shape)
        tensor = Tensor(shape, self.element_type, pattern=pattern, origin=self.origin)
        if pattern is None or not tensor.is_small or has_spread(pattern):
            return tensor
        array = tensor.array
        for index in np.ndindex(array.shape):
            array[index] = moved(pattern, dict(enumerate(index, -len(shape))))
        # A single element is its own pattern, which `general` reads from the contents.
        return dataclasses.replace(tensor, contents=tuple(array.flat), pattern=pattern if array.size > 1 else None)

    def mapped(self, change: Callable[[Size], Size]) -> "Tensor":
        """Return the tensor with `change` applied to every size in its shape, its elements and its items."""
        shape = self.shape and tuple(map(change, self.shape))
        contents = self.contents and tuple(map_element(element, change) for element in self.contents)
        pattern = _without_unit_axes(map_element(self.pattern, change), shape or ())
        length = None if self.length is None else change(self.length)
        items = self.items and tuple(item.mapped(change) for item in self.items)
        return Tensor(shape, self.element_type, contents, pattern, self.origin, length, items, self.is_present)


def replaced(shape: Sequence[Size], axis: int, *new: Size) -> Shape:
    """Return the shape with these sizes in place of one axis. With none, the axis is dropped."""
    axis %= len(shape)
    return (*shape[:axis], *new, *shape[axis + 1 :])


def integers(values: Any) -> Tensor:
    """Return an int64 tensor that holds a size or a list of sizes."""
    return Tensor(element_type=TensorProto.INT64).holding(values)


def mixed_origin(operands: Sequence[Tensor]) -> Origin:
    """Return the origin of a result that is made from these operands.

    Assumed values make the result assumed. The caller's integers stay GIVEN only while no computed value but a constant
    is mixed in, and they outrank an assumption that tells nothing of the result's elements.
    """
    origins = {operand.origin for operand in operands}
    is_assumed = Origin.ASSUMED in origins
    if is_assumed and all(operand.general is not None or operand.contents for operand in operands):
        return Origin.ASSUMED
    # The caller's integers stay the caller's while only constants are mixed in.
    if Origin.GIVEN in origins and all(each.origin is not Origin.COMPUTED or each.is_constant for each in operands):
        if is_assumed and any(operand.contents for operand in operands):
            return Origin.ASSUMED
        return Origin.GIVEN
    return Origin.ASSUMED if is_assumed else Origin.COMPUTED


def load_steering_constants(model: onnx.ModelProto, folder: Path) -> None:
    """Read into the model the external constants that `stored` can follow: a few numbers, or a table of indices.

    The smallest come first, since the large integer tensors of a quantised model are only weights.
    """
    room = _MOST_LOADED_BYTES
    for tensor in sorted(filter(is_external, tensors_in(model)), key=byte_size):
        is_followed = tensor.data_type in INDEX_TYPES or math.prod(tensor.dims) <= MOST_CONTENTS
        if is_followed and byte_size(tensor) <= room:
            room -= byte_size(tensor)
            load_into(tensor, folder)


def stored(proto: TensorProto) -> Tensor:
    """Return what is known of a constant. Of one that is still in a weights file, that is only its shape and type."""
    tensor = Tensor(tuple(proto.dims), proto.data_type)
    is_index_table = proto.data_type in INDEX_TYPES and math.prod(proto.dims) <= LARGEST_INDEX_TABLE
    if not (tensor.is_small or is_index_table) or proto.data_type == TensorProto.STRING or is_external(proto):
        return tensor
    try:
        array = numpy_helper.to_array(proto)
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError):
        return tensor
    if not tensor.is_small:
        return tensor.following(array.shape, _pattern_of(array.astype(np.int64)) if array.size else None)
    if array.dtype.kind not in "biuf":
        return tensor
    elements = array.ravel().tolist()
    return Tensor(array.shape, proto.data_type, tuple(map(truth, elements) if array.dtype == bool else elements))


def _pattern_of(array: Array) -> Size:
    """Return a pattern for integers: exact if they step evenly along each axis, and otherwise only their range.

    A pattern tells the least and the greatest index in a table that is too large to follow element by element.
    """
    first = int(array.flat[0])
    slopes = []
    for axis, size in enumerate(array.shape):
        second = int(np.take(array, 1, axis).flat[0]) if size > 1 else first
        slopes.append(second - first)
    places: Any = np.indices(array.shape, sparse=True)
    even = first + sum(slope * place for slope, place in zip(slopes, places, strict=True))
    # With a steeper slope, `even` itself may have overflowed.
    if max(map(abs, slopes), default=0) < 2**31 and (array == even).all():
        return first + sum(slope * position(axis) for axis, slope in enumerate(slopes, -array.ndim))
    return spread(int(array.min()), int(array.max()), is_reached=True)


def _without_unit_axes(pattern: Element, shape: Shape) -> Element:
    """Return the pattern with 0 for the position along each axis of size 1, so that rules may drop or stretch it."""
    return moved(pattern, {axis: 0 for axis in range(-len(shape), 0) if shape[axis] == 1})


def _has_sizes(element: Element) -> bool:
    """Whether the element depends on some size, and not only on its own position."""
    return isinstance(element, Symbolic) and any(not varies(sizes.variable(name)) for name in element.variables)
