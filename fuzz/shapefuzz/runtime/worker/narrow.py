"""Element types that NumPy lacks, and how ONNX lays them out in memory."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .wire import Raw


class Element(NamedTuple):
    onnx_name: str
    # As in TensorProto.DataType.
    number: int
    bits: int


# By ml_dtypes' names.
TYPES = {
    "bfloat16": Element("bfloat16", 16, 16),
    "float8_e4m3fn": Element("float8e4m3fn", 17, 8),
    "float8_e4m3fnuz": Element("float8e4m3fnuz", 18, 8),
    "float8_e5m2": Element("float8e5m2", 19, 8),
    "float8_e5m2fnuz": Element("float8e5m2fnuz", 20, 8),
    "uint4": Element("uint4", 21, 4),
    "int4": Element("int4", 22, 4),
    "float4_e2m1fn": Element("float4e2m1", 23, 4),
    "float8_e8m0fnu": Element("float8e8m0", 24, 8),
    "uint2": Element("uint2", 25, 2),
    "int2": Element("int2", 26, 2),
    "float6_e2m3fn": Element("float6e2m3", 27, 6),
    "float6_e3m2fn": Element("float6e3m2", 28, 6),
}


def packed_size(dtype: str, shape: tuple[int, ...]) -> int:
    return (math.prod(shape) * TYPES[dtype].bits + 7) // 8


def packed(tensor: Raw) -> bytes:
    """The elements with no gaps between them, from the lowest bit up."""
    width = TYPES[tensor.dtype].bits
    if width >= 8:
        return tensor.content
    bits = np.unpackbits(np.frombuffer(tensor.content, np.uint8)[:, None], axis=1, count=width, bitorder="little")
    return np.packbits(bits, bitorder="little").tobytes()


def unpacked(dtype: str, shape: tuple[int, ...], content: bytes) -> Raw:
    """The reverse of `packed`."""
    width = TYPES[dtype].bits
    if width < 8:
        bits = np.unpackbits(np.frombuffer(content, np.uint8), count=math.prod(shape) * width, bitorder="little")
        content = np.packbits(bits.reshape(-1, width), axis=1, bitorder="little").tobytes()
    return Raw(dtype, shape, content)


def model_returning(strings: np.ndarray[Any, Any]) -> bytes:
    """A model with no input, whose output y is these strings. The numbers are those of the fields in onnx.proto."""
    string_type = 8
    dims = b"".join(_field(1, size) for size in strings.shape)
    data = b"".join(_field(6, text.encode()) for text in strings.flat)
    tensor = dims + _field(2, string_type) + data + _field(8, b"y")
    output = _field(1, b"y") + _field(2, _field(1, _field(1, string_type)))
    graph = _field(2, b"strings") + _field(5, tensor) + _field(12, output)
    ir_version, opset = _field(1, 8), _field(8, _field(2, 13))
    return ir_version + _field(7, graph) + opset


def _field(number: int, value: int | bytes) -> bytes:
    """Encode one protobuf field: its number with its wire type, and then an integer, or bytes after their length."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    """A number as protobuf writes it: seven bits to a byte, with the top bit set where more follow."""
    if value < 128:
        return bytes([value])
    return bytes([value & 127 | 128]) + _varint(value >> 7)
