"""Reads a model's protobuf without reading its weights, which are referred to where they lie in the file."""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from hypothesis_onnx.model.weights import OWN_FILE, Extent, is_external, set_extent

# Smaller tensors stay inside the model, where shape inference can read them.
SMALLEST_LEFT_ON_DISK = 16 * 1024
# Protobuf parses no deeper, and so neither does a runtime.
DEEPEST_MESSAGE = 100

# The fields of onnx.proto that lead to tensors, by their numbers.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_RAW_DATA = 9
# Packed floats have the very bytes that raw_data would have.
_PACKED_FIELDS = {onnx.TensorProto.FLOAT: 4, onnx.TensorProto.DOUBLE: 10}
# Protobuf's wire types: a number, bytes that follow their length, and the two of a fixed width.
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
# A number has at most ten bytes, with seven bits in each.
_VARINT_BITS = 70


class _Field(NamedTuple):
    """A field that has a length. Its tag, and the start and end of its content, are places in the file."""

    number: int
    tag: int
    start: int
    end: int


def skim(file: BinaryIO) -> bytes:
    """Return the model's bytes, with each large tensor as external data in OWN_FILE. Raises DecodeError."""
    return _skim(file, "model", start=0, end=file.seek(0, os.SEEK_END), depth=0)


def subgraph_depth(file: BinaryIO) -> int:
    """Return how deeply subgraphs nest, even in a file that protobuf refuses for it. Raises DecodeError."""
    deepest = 0
    pending = [("model", 0, file.seek(0, os.SEEK_END), 0)]
    while pending:
        kind, start, end, depth = pending.pop()
        deepest = max(deepest, depth)
        for field in _fields(file, start, end):
            if inner := _ROUTES[kind].get(field.number):
                is_subgraph = kind == "attribute" and inner == "graph"
                pending.append((inner, field.start, field.end, depth + 1 if is_subgraph else depth))
    return deepest


def _skim(file: BinaryIO, kind: str, start: int, end: int, depth: int) -> bytes:
    """Return the bytes of one message, with each large tensor in it replaced by a reference to its data.

    `kind` is the message's type, as in _ROUTES. Only a large field can hold a large tensor, so the others are copied as
    they are.
    """
    if depth > DEEPEST_MESSAGE:
        raise DecodeError("it nests too deeply")
    large = [field for field in _fields(file, start, end) if field.end - field.start >= SMALLEST_LEFT_ON_DISK]
    if kind == "tensor" and len(large) == 1:
        light = _without_data(file, start, end, large[0])
        if light is not None:
            return light
    parts = []
    copied_to = start
    for field in large:
        if inner := _ROUTES[kind].get(field.number):
            content = _skim(file, inner, field.start, field.end, depth + 1)
            tag = _varint(field.number << 3 | _DELIMITED)
            parts += [_read(file, copied_to, field.tag), tag, _varint(len(content)), content]
            copied_to = field.end
    parts.append(_read(file, copied_to, end))
    return b"".join(parts)


def _without_data(file: BinaryIO, start: int, end: int, data: _Field) -> bytes | None:
    """Return a tensor that points to its data in the file, or None if that field is not its raw bytes."""
    tensor = onnx.TensorProto.FromString(_read(file, start, data.tag) + _read(file, data.end, end))
    has_other_data = tensor.raw_data or tensor.float_data or tensor.double_data or is_external(tensor)
    if has_other_data or data.number not in (_RAW_DATA, _PACKED_FIELDS.get(tensor.data_type)):
        return None
    set_extent(tensor, Extent(OWN_FILE, data.start, data.end - data.start))
    return bytes(tensor.SerializeToString())


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    """Yield the fields of a message that have a length, without reading their content."""
    place = file.seek(start)
    while place < end:
        number, wire_type = divmod(_read_varint(file), 8)
        if not number or wire_type not in (_VARINT, _DELIMITED, *_FIXED_WIDTHS):
            raise DecodeError("no such field")
        if wire_type == _VARINT:
            _read_varint(file)
            length = 0
        elif wire_type == _DELIMITED:
            length = _read_varint(file)
        else:
            length = _FIXED_WIDTHS[wire_type]
        field = _Field(number, place, file.tell(), file.tell() + length)
        if field.end > end:
            raise DecodeError("a field is longer than what holds it")
        if wire_type == _DELIMITED:
            yield field
        place = file.seek(field.end)


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _read_varint(file: BinaryIO) -> int:
    """Read a number in protobuf's form: seven bits to a byte, lowest first, with the top bit set if more follow."""
    value = 0
    for shift in range(0, _VARINT_BITS, 7):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("a number has no end")


def _varint(value: int) -> bytes:
    """Encode a number in the form that `_read_varint` reads."""
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
