"""What the worker needs from a runtime."""

from __future__ import annotations

from typing import Any, Protocol

# A model that cannot be at fault, so that a missing device or library is never blamed on the user's:
# `(float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) { y = MatMul(Conv(x, 2), x) }`. On CUDA that needs cuDNN and cuBLAS.
SOUND_MODEL = bytes.fromhex(
    "08083a7a0a110a01780a01771201632204436f6e763a000a130a01630a017812017922064d61744d756c3a001201672a1308"
    "0108010801080110012204000000404201775a1b0a017812160a14080112100a0208010a0208010a0208020a020802621b0a"
    "017912160a14080112100a0208010a0208010a0208020a02080242040a00100d"
)
SOUND_SHAPE = (1, 1, 2, 2)


class Unavailable(Exception):
    """The runtime or its device cannot be used here."""

    def __init__(self, problem: str, way_out: str, said: str = "") -> None:
        """`said` is the runtime's own reason, with one message on each line."""
        super().__init__(problem, way_out, said)


class Absent(Unavailable):
    """This environment lacks the provider. Another may have it."""


class Spoiled(Exception):
    """An error after which the device does no more work for this process."""


class Session(Protocol):
    """One loaded model, in the form that the worker uses for every runtime."""

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        """Every output, by name."""

    def abandon(self) -> None:
        """From another thread: make the run in progress raise at the next node, where the runtime can."""

    def describe(self) -> dict[str, Any]:
        """Whatever the supervisor should know about the loaded model, in built-in types."""


class Adapter(Protocol):
    """Each runtime has a module with these functions."""

    def start(self, options: dict[str, Any]) -> str:
        """Make sure that the device works, and return the runtime's version. Called once, before any model."""

    def load(self, model: str | bytes, options: dict[str, Any]) -> Session:
        """A model given as bytes finds its external weights in the working directory."""
