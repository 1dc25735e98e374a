"""Fills the facts of a conclusion into its words."""

import string
from collections.abc import Callable
from typing import Any, Protocol

from shapefuzz.core.symptoms import OtherSide

# How a node is called, as in "Reshape 'flatten'".
Describe = Callable[[str], str]


class Nodes(Protocol):
    """What a report may ask about the nodes of the model."""

    def describe(self, node: str) -> str: ...

    def source_line(self, node: str) -> str | None: ...


def there(other: OtherSide) -> str:
    return "in the reference" if other.is_authority else f"on {other.title}"


class Filler(string.Formatter):
    """Writes a shape as [1, ?, 3], a field marked `:node` as that node is called, and the other side as a place.

    A field such as `{is_padded:?, in a padded batch}` gives the words after the question mark, if it is true.
    """

    def __init__(self, describe: Describe = str) -> None:
        self._describe = describe

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec == "node":
            return self._describe(value)
        if format_spec.startswith("?"):
            return format_spec[1:] if value else ""
        if isinstance(value, OtherSide):
            return there(value)
        if isinstance(value, tuple | list):
            return f"[{', '.join(self.format_field(item, format_spec) for item in value)}]"
        return "?" if value is None else format(value, format_spec)
