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
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_VARINT_BITS = 70


class _Field(NamedTuple):
    """A field that has a length, by its places in the file."""

    number: int
    tag: int
    start: int
    end: int


def skim(file: BinaryIO) -> bytes:
    """The model, with each large tensor as external data in OWN_FILE. Raises DecodeError."""
    return _skim(file, "model", 0, file.seek(0, os.SEEK_END), 0)


def subgraph_depth(file: BinaryIO) -> int:
    """How deeply subgraphs nest, in a file that protobuf may refuse for it. Raises DecodeError."""
    deepest, pending = 0, [("model", 0, file.seek(0, os.SEEK_END), 0)]
    while pending:
        kind, start, end, depth = pending.pop()
        deepest = max(deepest, depth)
        for field in _fields(file, start, end):
            if inner := _ROUTES[kind].get(field.number):
                pending.append((inner, field.start, field.end, depth + ((kind, inner) == ("attribute", "graph"))))
    return deepest


def _skim(file: BinaryIO, kind: str, start: int, end: int, depth: int) -> bytes:
    if depth > DEEPEST_MESSAGE:
        raise DecodeError("it nests too deeply")
    large = [field for field in _fields(file, start, end) if field.end - field.start >= SMALLEST_LEFT_ON_DISK]
    if kind == "tensor" and len(large) == 1 and (light := _without_data(file, start, end, large[0])):
        return light
    parts = []
    for field in large:
        if inner := _ROUTES[kind].get(field.number):
            content = _skim(file, inner, field.start, field.end, depth + 1)
            parts += [_read(file, start, field.tag), _varint(field.number << 3 | _DELIMITED)]
            parts += [_varint(len(content)), content]
            start = field.end
    return b"".join([*parts, _read(file, start, end)])


def _without_data(file: BinaryIO, start: int, end: int, data: _Field) -> bytes | None:
    tensor = onnx.TensorProto.FromString(_read(file, start, data.tag) + _read(file, data.end, end))
    has_other_data = tensor.raw_data or tensor.float_data or tensor.double_data or is_external(tensor)
    if has_other_data or data.number not in (_RAW_DATA, _PACKED_FIELDS.get(tensor.data_type)):
        return None
    set_extent(tensor, Extent(OWN_FILE, data.start, data.end - data.start))
    return bytes(tensor.SerializeToString())


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    place = file.seek(start)
    while place < end:
        number, wire_type = divmod(_read_varint(file), 8)
        if not number or wire_type not in (_VARINT, _DELIMITED, *_FIXED_WIDTHS):
            raise DecodeError("no such field")
        value = _FIXED_WIDTHS.get(wire_type) or _read_varint(file)
        field = _Field(number, place, file.tell(), file.tell() + (0 if wire_type == _VARINT else value))
        if field.end > end:
            raise DecodeError("a field is longer than what holds it")
        if wire_type == _DELIMITED:
            yield field
        place = file.seek(field.end)


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, _VARINT_BITS, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("a number has no end")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
