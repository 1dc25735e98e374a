"""What came of running a model once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Status = Literal["ok", "load_error", "error", "crash", "hang", "out_of_memory", "abandoned"]


class Value(NamedTuple):
    """One output. A sequence, a map or an empty optional has no shape."""

    shape: tuple[int, ...] | None
    dtype: str
    has_nan: bool
    has_inf: bool
    # Present when it was asked for and there was room, and always for a tensor of a few elements.
    data: Any

    @property
    def is_empty(self) -> bool:
        return self.shape is not None and 0 in self.shape

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    outputs: Mapping[str, Value] = field(default_factory=dict)
    seconds: float = 0.0
    # The model never got as far as running.
    at_load: bool = False

    @property
    def ok(self) -> bool:
        return self.status == "ok"
