"""What the worker needs from a runtime."""

from __future__ import annotations

from typing import Any, Protocol


class Unavailable(Exception):
    """The runtime or its device cannot be used here. The message gives the way out."""


class Session(Protocol):
    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        """Every output, by name."""

    def describe(self) -> dict[str, Any]:
        """Whatever the supervisor should know about the loaded model, in built-in types."""


class Adapter(Protocol):
    """Each runtime has a module with these functions."""

    def version(self) -> str: ...

    def load(self, model: str | bytes, options: dict[str, Any]) -> Session:
        """A model given as bytes finds its external weights in the working directory."""
