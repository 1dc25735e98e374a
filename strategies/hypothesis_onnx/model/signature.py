"""What a model declares about its inputs and outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.semantics.names import is_placeholder

# A declared dim: a fixed size, a name, or None when it is dynamic and has no meaningful name.
Declared = int | str | None
HIGHEST_RANK = 32
# The index of the "axis" that counts the tensors in a sequence.
ITEMS = -1
# A name of up to so many digits is read as a fixed size.
_MOST_DIGITS = 9


class Axis(NamedTuple):
    """One axis of one input. The position ITEMS stands for the number of items in a sequence."""

    input: str
    position: int

    def __str__(self) -> str:
        return f"{self.input}:{'items' if self.position == ITEMS else self.position}"


@dataclass(frozen=True)
class Port:
    """One input or output. For a container, the type and shape are those of its tensors."""

    name: str
    element_type: int
    shape: tuple[Declared, ...] | None
    container: Literal["tensor", "sequence", "map"] = "tensor"
    optional: bool = False
    key_type: int = 0

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(self.element_type))

    @property
    def type_name(self) -> str:
        if self.element_type == onnx.TensorProto.STRING:
            return "string"
        return self.dtype.name if self.element_type in onnx.helper.get_all_tensor_dtypes() else "?"

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.type_name or "complex" in self.type_name

    @property
    def fixed_count(self) -> int | None:
        """The number of elements, where the signature fixes it."""
        fixed = [size for size in self.shape or () if isinstance(size, int)]
        return math.prod(fixed) if self.shape is not None and len(fixed) == len(self.shape) else None

    def takes(self, shape: Sequence[Declared]) -> bool:
        """Return whether a shape has this port's rank, and contradicts none of its fixed sizes."""
        if self.shape is None or len(shape) != len(self.shape):
            return self.shape is None
        pairs = zip(self.shape, shape, strict=True)
        return all(ours == theirs for ours, theirs in pairs if isinstance(ours, int) and isinstance(theirs, int))

    def dynamic_axes(self) -> list[tuple[Axis, str | None]]:
        """Return each axis without a fixed size, with its name if it has one. A sequence's length counts as one."""
        declared = [(Axis(self.name, position), size) for position, size in enumerate(self.shape or ())]
        items = [(Axis(self.name, ITEMS), None)] if self.container == "sequence" else []
        return [*((axis, size) for axis, size in declared if not isinstance(size, int)), *items]

    def __str__(self) -> str:
        """As reports show it, such as `float32[batch, ?, 3]`."""
        sizes = "..."
        if self.shape is not None:
            sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        text = f"{self.type_name}[{sizes}]"
        if self.container != "tensor":
            text = f"{self.container} of {text}"
        return f"optional {text}" if self.optional else text


def declared_shape(tensor: onnx.TypeProto.Tensor) -> tuple[Declared, ...] | None:
    """Return a tensor type's shape, or None if it declares no rank.

    A name such as "3" counts as that size. A negative size, and a name such as "?", count as dynamic and unnamed.
    """

    def declared(dim: onnx.TensorShapeProto.Dimension) -> Declared:
        """Read one dim. A negative size is dynamic, and a name of digits is a fixed size."""
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        name = str(dim.dim_param)
        if name.isascii() and name.isdigit() and len(name) <= _MOST_DIGITS:
            return int(name)
        return None if is_placeholder(name) else name

    return tuple(map(declared, tensor.shape.dim)) if tensor.HasField("shape") else None


def runtime_shape(tensor: onnx.TypeProto.Tensor) -> tuple[Declared, ...] | None:
    """Return the shape as ONNX Runtime reads it, to which "?" or "None" is a name like any other."""
    shape = declared_shape(tensor)
    if shape is None:
        return None
    names = (dim.dim_param or None for dim in tensor.shape.dim)
    return tuple(name if size is None else size for size, name in zip(shape, names, strict=True))


def port_of(value: onnx.ValueInfoProto) -> Port:
    """Describe an input or an output, looking through an optional, a sequence or a map to its tensors."""
    kind = value.type
    if optional := kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if kind.HasField("map_type"):
        element_type = kind.map_type.value_type.tensor_type.elem_type
        return Port(value.name, element_type, (), "map", optional, key_type=kind.map_type.key_type)
    if kind.HasField("sequence_type"):
        tensor = kind.sequence_type.elem_type.tensor_type
        return Port(value.name, tensor.elem_type, declared_shape(tensor), "sequence", optional)
    return Port(value.name, kind.tensor_type.elem_type, declared_shape(kind.tensor_type), "tensor", optional)


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that a caller feeds, without the weights that are listed among them."""
    weights = {tensor.name for tensor in graph.initializer} | {held.values.name for held in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in weights]


def fed_ports(graph: onnx.GraphProto) -> tuple[Port, ...]:
    return tuple(map(port_of, fed_inputs(graph)))


def read_inputs(model: onnx.ModelProto, title: str) -> tuple[Port, ...]:
    """Return the inputs that a caller feeds. Raises InputError for one that cannot be fed, or a repeated name."""
    ports = fed_ports(model.graph)
    seen = set()
    for port in ports:
        if port.type_name == "?":
            raise InputError(
                f"{title}: input {port.name!r} has no type that can be fed. Declare it as a tensor, "
                "or as a sequence, map or optional of tensors."
            )
        if len(port.shape or ()) > HIGHEST_RANK:
            raise InputError(f"{title}: input {port.name!r} has more than {HIGHEST_RANK} axes. Export it with fewer.")
        if port.name in seen:
            raise InputError(f"{title} has two inputs called {port.name!r}. Export it with distinct names.")
        seen.add(port.name)
    return ports
