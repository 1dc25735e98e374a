"""Messages between the worker and its supervisor. They hold only built-in types, so NumPy versions may differ."""

from __future__ import annotations

import os
import pickle
import signal
import sys
from typing import IO, Any, NamedTuple

import numpy as np

# The oldest protocol that writes a large buffer straight to the pipe, without a copy.
_PROTOCOL = 5
# Below this size a copy is cheaper than a view.
_LARGE_BYTES = 2**16
# A child starts with this line, since a wrapper script or its interpreter may print others first.
_GREETING = b"shapefuzz worker\n"
# Marks a tuple as a packed array.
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


def pack(value: Any, without_copy: bool = False) -> Any:
    """A value with its arrays turned into built-in types, also inside lists and dicts.

    `without_copy` leaves the bytes of large arrays where they are, so the result must be sent before those change.
    """
    if isinstance(value, np.ndarray):
        name = dtype_name(value.dtype)
        content: Any
        if name == "string":
            content = value.ravel().tolist()
        elif without_copy and value.nbytes >= _LARGE_BYTES:
            content = pickle.PickleBuffer(value.ravel().view(np.uint8).data.toreadonly())
        else:
            content = value.tobytes()
        return (_ARRAY, name, value.shape, content)
    if isinstance(value, Raw):
        return (_ARRAY, *value)
    if isinstance(value, dict):
        return {key: pack(item, without_copy) for key, item in value.items()}
    if isinstance(value, list):
        return [pack(item, without_copy) for item in value]
    return value


def unpack(value: Any) -> Any:
    """The reverse of `pack`. An array of a type that NumPy lacks comes back as a Raw."""
    if isinstance(value, tuple) and value and value[0] == _ARRAY:
        _, name, shape, content = value
        if name == "string":
            return np.array(content, dtype=object).reshape(shape)
        if name in _DTYPES:
            return np.frombuffer(content, _DTYPES[name]).reshape(shape)
        return Raw(name, shape, content)
    if isinstance(value, dict):
        return {key: unpack(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unpack(item) for item in value]
    return value


def become_child() -> IO[bytes]:
    """Set this process up to serve its parent, and return the pipe for its replies.

    Whatever is printed from now on goes to standard error, so that it cannot land among the replies.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    sys.stdout.flush()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    replies.write(_GREETING)
    replies.flush()
    return replies


def skip_greeting(pipe: IO[bytes]) -> None:
    """Read up to a child's first reply. Raises EOFError if it ends before that."""
    for line in pipe:
        if line.endswith(_GREETING):
            return
    raise EOFError


def send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, protocol=_PROTOCOL)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """Raises EOFError if the other side has ended, also in the middle of a message."""
    try:
        return pickle.load(pipe)
    except pickle.UnpicklingError:
        raise EOFError from None
