"""What sizes and conditions have in common: a key, a weight and variables."""

import functools
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

Names = Mapping[str, str]
# An int for each variable, or arrays of them that broadcast together.
Values = Mapping[str, Any]

NO_NAMES: Names = MappingProxyType({})
# The prefix of a variable whose value no input's size tells, such as a number of detections.
UNKNOWN = "\N{INVERTED QUESTION MARK}"

# A graph asks for the same few sums and products in every layer.
remembered = functools.lru_cache(maxsize=1 << 14)


class TooComplexError(ValueError):
    """A formula has outgrown the limits that keep the work bounded."""


class Symbolic:
    """An immutable formula. Two are equal when their keys are.

    The weight is about the number of operations in it. Limits on the weight keep the work bounded.
    """

    def __init__(self, key: str, parts: Iterable["Symbolic | int"]) -> None:
        inner = [part for part in parts if isinstance(part, Symbolic)]
        self.key = key
        self.weight: int = 1 + sum(part.weight for part in inner)
        self.variables: frozenset[str] = frozenset().union(*(part.variables for part in inner))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle it without its cached properties. They may refer back to it, and hash it before it has its key."""
        state = {}
        for name, value in vars(self).items():
            if not isinstance(getattr(type(self), name, None), functools.cached_property):
                state[name] = value
        return state

    def __lt__(self, other: "Symbolic") -> bool:
        return self.key < other.key

    def __repr__(self) -> str:
        return self.text()

    def text(self, names: Names = NO_NAMES) -> str:
        """Write it as a Python expression. `names` gives other spellings for the variables, and their order."""
        raise NotImplementedError


def has_unknown(size: "Symbolic | int") -> bool:
    """Return whether it has a variable whose value no input's size tells."""
    return isinstance(size, Symbolic) and any(name.startswith(UNKNOWN) for name in size.variables)
