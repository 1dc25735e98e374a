"""What the worker needs from a runtime."""

from __future__ import annotations

from typing import Any, Protocol

# The model `(float[1] x) => (float[1] y) { y = Relu(x) }`, serialised, since the worker has no onnx.
ONE_RELU = bytes.fromhex(
    "08073a330a0c0a0178120179220452656c751201675a0f0a0178120a0a080801 "
    "12040a020801620f0a0179120a0a08080112040a0208014202100d"
)


class Unavailable(Exception):
    """The runtime or its device cannot be used here. The message gives the way out."""


class Session(Protocol):
    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        """Every output, by name."""

    def abandon(self) -> None:
        """From another thread: make the run in progress raise at the next node, where the runtime can."""

    def describe(self) -> dict[str, Any]:
        """Whatever the supervisor should know about the loaded model, in built-in types."""


class Adapter(Protocol):
    """Each runtime has a module with these functions."""

    def version(self) -> str: ...

    def load(self, model: str | bytes, options: dict[str, Any]) -> Session:
        """A model given as bytes finds its external weights in the working directory."""
