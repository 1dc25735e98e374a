"""Messages between the worker and its supervisor. They hold only built-in types, so NumPy versions may differ."""

from __future__ import annotations

import pickle
import struct
from typing import IO, Any, NamedTuple

import numpy as np

_LENGTH = struct.Struct("<Q")
# The worker starts with this line, since a wrapper script or its interpreter may print others first.
START = b"shapefuzz worker\n"
_ARRAY = "\0array"
_NUMERIC = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
_NUMERIC += ["float16", "float32", "float64", "complex64", "complex128"]
_DTYPES = {name: np.dtype(name) for name in _NUMERIC}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class Raw(NamedTuple):
    """A tensor of a type that NumPy lacks, such as bfloat16, with at least one byte for each element."""

    dtype: str
    shape: tuple[int, ...]
    content: bytes


def dtype_name(dtype: np.dtype[Any]) -> str:
    return _NAMES.get(dtype) or ("string" if dtype.kind in "OSU" else dtype.name)


def pack(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        name = dtype_name(value.dtype)
        return (_ARRAY, name, value.shape, value.ravel().tolist() if name == "string" else value.tobytes())
    if isinstance(value, Raw):
        return (_ARRAY, *value)
    if isinstance(value, dict):
        return {key: pack(item) for key, item in value.items()}
    return [pack(item) for item in value] if isinstance(value, list) else value


def unpack(value: Any) -> Any:
    if isinstance(value, tuple) and value and value[0] == _ARRAY:
        _, name, shape, content = value
        if name == "string":
            return np.array(content, dtype=object).reshape(shape)
        return np.frombuffer(content, _DTYPES[name]).reshape(shape) if name in _DTYPES else Raw(name, shape, content)
    if isinstance(value, dict):
        return {key: unpack(item) for key, item in value.items()}
    return [unpack(item) for item in value] if isinstance(value, list) else value


def send(pipe: IO[bytes], message: Any) -> None:
    content = pickle.dumps(message, protocol=4)
    pipe.write(_LENGTH.pack(len(content)))
    pipe.write(content)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    header = pipe.read(_LENGTH.size)
    if len(header) == _LENGTH.size:
        (length,) = _LENGTH.unpack(header)
        content = pipe.read(length)
        if len(content) == length:
            return pickle.loads(content)
    raise EOFError
