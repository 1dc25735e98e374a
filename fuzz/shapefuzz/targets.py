"""Where a model runs: a runtime, one of its providers, and the interpreter that has them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

_CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class Target:
    runtime: str = "onnxruntime"
    provider: str = _CPU
    options: tuple[tuple[str, str], ...] = ()
    python: str | None = None

    def __str__(self) -> str:
        """As it is written after --target."""
        return "cpu"

    def title(self, version: str) -> str:
        return f"ONNX Runtime {version}, {self.provider.removesuffix('ExecutionProvider')}"

    def how_to_install(self, problem: str) -> str:
        where = self.python or "this Python"
        return f"{where} cannot start ONNX Runtime ({problem}). Install numpy and onnxruntime there."

    def to_json(self) -> dict[str, Any]:
        """The interpreter is left out, since it is a path on one machine."""
        return {"runtime": self.runtime, "provider": self.provider, "options": dict(self.options)}

    @classmethod
    def from_json(cls, data: Any, case: Path) -> "Target":
        match data:
            case {"runtime": "onnxruntime", "provider": str(provider), "options": dict(options)}:
                return cls("onnxruntime", provider, tuple((key, str(value)) for key, value in options.items()))
        raise ValueError("a target needs 'runtime', 'provider' and 'options'")


def parse_target(text: str, python: str | None = None, folder: Path = Path()) -> Target:
    """A target as it is written after --target. A file in it is relative to the folder. Raises ValueError."""
    if text != "cpu":
        raise ValueError(f"{text!r} is no target. Write cpu.")
    return Target(python=python)
