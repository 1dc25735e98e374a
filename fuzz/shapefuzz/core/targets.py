"""Where a model runs: a runtime, one of its providers, and the interpreter that has them."""

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SUFFIX = "ExecutionProvider"
_CPU, _CUDA = f"CPU{_SUFFIX}", f"CUDA{_SUFFIX}"
_SHORT_NAMES = {
    name.lower(): name + _SUFFIX
    for name in ("CPU", "CUDA", "Tensorrt", "Dml", "CoreML", "ROCM", "MIGraphX", "QNN", "Dnnl", "Xnnpack", "WebGpu")
}
_TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "litert": "LiteRT"}
_PACKAGES = {"onnxruntime": "onnxruntime", "openvino": "openvino", "litert": "ai-edge-litert"}
_OPTION = re.compile(r"(\w+)=([^,]*)")
# The name that a converted file has inside a saved case.
CONVERTED = "converted.tflite"


@dataclass(frozen=True)
class Target:
    runtime: str = "onnxruntime"
    provider: str = _CPU
    options: tuple[tuple[str, str], ...] = ()
    python: str | None = None
    # A converted model, which runs in place of the ONNX file.
    file: Path | None = None

    def __str__(self) -> str:
        """As it is written after --target."""
        if self.file:
            return f"{self.runtime}:{self.file}"
        short = next((name for name, provider in _SHORT_NAMES.items() if provider == self.provider), self.provider)
        name = short if self.runtime == "onnxruntime" else self.runtime
        return ":".join(filter(None, [name, ",".join(map("=".join, self.options))]))

    @property
    def is_accelerated(self) -> bool:
        return self.provider != _CPU

    @property
    def remembers_errors(self) -> bool:
        """After an error OpenVINO keeps that case's shapes, and fails the next case with them."""
        return self.runtime == "openvino" or self.provider == f"OpenVINO{_SUFFIX}"

    @property
    def name(self) -> str:
        return self.provider if self.is_accelerated else _TITLES[self.runtime]

    def title(self, version: str) -> str:
        provider = f", {self.provider.removesuffix(_SUFFIX)}" if self.runtime == "onnxruntime" else ""
        return f"{_TITLES[self.runtime]} {version}{provider}"

    def how_to_install(self, problem: str) -> str:
        package = "onnxruntime-gpu" if self.provider == _CUDA else _PACKAGES[self.runtime]
        cannot = f"{self.python or 'this Python'} cannot start {_TITLES[self.runtime]} ({problem})."
        if self.python or self.runtime == "onnxruntime":
            return f"{cannot} Install numpy and {package} there."
        return f"{cannot} Install it with: pip install 'shapefuzz[{self.runtime}]'"

    def to_json(self) -> dict[str, Any]:
        """The interpreter is left out, since it is a path on one machine."""
        return {"runtime": self.runtime, "provider": self.provider, "options": dict(self.options)}

    @classmethod
    def from_json(cls, data: Any, case: Path) -> "Target":
        match data:
            case {"runtime": "litert", "file": {"path": str(path)}}:
                is_gone = not os.path.isfile(case / path) and os.path.isfile(case / CONVERTED)
                return cls("litert", file=case / (CONVERTED if is_gone else path))
            case {"runtime": "onnxruntime" | "openvino" as runtime, "provider": str(provider), "options": dict(given)}:
                return cls(runtime, provider, tuple((key, str(value)) for key, value in given.items()))
        raise ValueError("a target needs 'runtime', 'provider' and 'options'")


def parse_target(text: str, python: str | None = None, folder: Path = Path()) -> Target:
    """A target as it is written after --target. A file in it is relative to the folder. Raises ValueError."""
    name, _, rest = text.strip().partition(":")
    if name.lower() == "litert":
        if not rest:
            raise ValueError("litert needs the converted file. Write it as litert:model.tflite.")
        return Target("litert", python=python, file=folder / rest)
    options = _options(text, f"device_id={rest}" if rest.isdecimal() else rest)
    if name.lower() == "openvino":
        return Target("openvino", options=options, python=python)
    if provider := _SHORT_NAMES.get(name.lower()) or (name.endswith(_SUFFIX) and name.isidentifier() and name):
        if provider == _CPU and options:
            raise ValueError(f"{text!r} has options, and the CPU provider takes none. Write cpu.")
        return Target("onnxruntime", provider, options, python)
    close = difflib.get_close_matches(name.lower(), [*_SHORT_NAMES, *_TITLES], n=1)
    raise ValueError(
        f"{text!r} is no target. Write cpu, cuda, openvino, litert:FILE, or a provider's full name, "
        f"such as OpenVINO{_SUFFIX}." + "".join(f" Did you mean {near!r}?" for near in close if near != "onnxruntime")
    )


def _options(text: str, written: str) -> tuple[tuple[str, str], ...]:
    matches = [_OPTION.fullmatch(part.strip()) for part in written.split(",") if written]
    if not all(matches):
        raise ValueError(f"the options of {text!r} are not KEY=VALUE. Write them as in cuda:device_id=1,use_tf32=0.")
    return tuple((match[1], match[2]) for match in matches if match)
