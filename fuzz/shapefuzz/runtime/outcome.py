"""What came of running a model once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from hypothesis_onnx.model.graph import Array
from shapefuzz.runtime import messages
from shapefuzz.runtime.worker.wire import dtype_name

Status = Literal["ok", "load_error", "error", "crash", "hang", "out_of_memory", "abandoned"]


class Value(NamedTuple):
    """One output. A sequence, a map or an empty optional has no shape."""

    shape: tuple[int, ...] | None
    dtype: str
    has_nan: bool
    has_inf: bool
    # Present when it was asked for and there was room, and always for a tensor of a few elements.
    data: Any

    @classmethod
    def of(cls, array: Array) -> "Value":
        is_float = "float" in array.dtype.name
        has_nan = is_float and bool(np.isnan(array).any())
        has_inf = is_float and bool(np.isinf(array).any())
        return cls(array.shape, dtype_name(array.dtype), has_nan, has_inf, array)

    @property
    def is_empty(self) -> bool:
        return self.shape is not None and 0 in self.shape

    @property
    def nbytes(self) -> int:
        """The size of the whole tensor, even if its data did not come back."""
        item_bytes = np.dtype(object if self.dtype == "string" else self.dtype).itemsize
        return math.prod(self.shape or ()) * item_bytes

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


@dataclass(frozen=True)
class Outcome:
    """The outputs of a run, or how and why it failed."""

    status: Status
    message: str = ""
    outputs: Mapping[str, Value] = field(default_factory=dict)
    seconds: float = 0.0
    # The model never got as far as running.
    at_load: bool = False

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def said(self) -> str:
        """The message without its wrapping."""
        return messages.essence(self.message)

    @property
    def nodes(self) -> list[str]:
        """The nodes that the message names, the innermost first."""
        return messages.named_nodes(self.message)
