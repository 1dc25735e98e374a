"""Where a model runs: a runtime, one of its providers, and the interpreter that has them."""

import dataclasses
import difflib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_SUFFIX = "ExecutionProvider"
_CPU = f"CPU{_SUFFIX}"
# A comma starts another option only before a key, since a value may be a list, such as TensorRT's shapes.
_NEXT_OPTION = re.compile(r",\s*(?=\w+=)")
_OPTION = re.compile(r"(\w+)=(.*(?<!,))")
# The name that a converted file has inside a saved case.
CONVERTED = "converted.tflite"
# The same for each kind of file. Code is never copied, since a case must not bring any.
COPIES = {"litert": CONVERTED, "onnx": "reference.onnx"}
# What --compare takes to keep a device from being held against the CPU.
NOTHING = "none"
# How a reference is written, for a user who gives only its file.
_SPELLING_BY_SUFFIX = {".onnx": "onnx:{}", ".py": "python:{}:NAME"}


@dataclass(frozen=True)
class Backend:
    """What the supervisor must know of a runtime, or of one of ONNX Runtime's providers. Its adapter knows the rest."""

    title: str
    # What to give pip.
    package: str = ""
    # How long it may take to build shaders or an engine, which it does inside the first run of a shape.
    build_seconds: float = 0
    # After an error it keeps that case's shapes, and fails the next case with them.
    remembers_errors: bool = False
    runs_converted_file: bool = False
    # It only says what is right, and is never tested itself.
    is_reference: bool = False


# A target has runtime/worker/NAME_adapter.py, and store/templates/runtimes/NAME.py.j2 for its reproducers.
_RUNTIMES = {
    "onnxruntime": Backend("ONNX Runtime", "onnxruntime"),
    "openvino": Backend("OpenVINO", "openvino", remembers_errors=True),
    "litert": Backend("LiteRT", "ai-edge-litert", runs_converted_file=True),
    "onnx": Backend("ONNX Runtime", "onnxruntime", is_reference=True),
    "python": Backend("Python", is_reference=True),
}
_PROVIDERS = {
    backend.title + _SUFFIX: backend
    for backend in (
        Backend("CPU", "onnxruntime"),
        Backend("CUDA", "onnxruntime-gpu[cuda,cudnn]", build_seconds=60),
        Backend("Tensorrt", "onnxruntime-gpu[cuda,cudnn]", build_seconds=900),
        Backend("NvTensorRTRTX", "onnxruntime-ep-nv-tensorrt-rtx", build_seconds=120),
        Backend("WebGpu", "onnxruntime-ep-webgpu", build_seconds=30),
        Backend("OpenVINO", "onnxruntime-openvino", build_seconds=60, remembers_errors=True),
        Backend("Dml", "onnxruntime-directml", build_seconds=60),
        Backend("QNN", "onnxruntime-qnn", build_seconds=120),
        Backend("CoreML", build_seconds=120),
        Backend("ROCM", build_seconds=120),
        Backend("MIGraphX", build_seconds=900),
        Backend("Dnnl"),
        Backend("Xnnpack"),
    )
}
_SHORT_NAMES = {
    short: provider for provider, backend in _PROVIDERS.items() if (short := backend.title.lower()) not in _RUNTIMES
}


@dataclass(frozen=True)
class Target:
    """One place to run a model or its reference, as --target or --compare names it.

    `options` go to the provider or the runtime. `python` is the interpreter for its workers, if one was chosen.
    """

    runtime: str = "onnxruntime"
    provider: str = _CPU
    options: tuple[tuple[str, str], ...] = ()
    python: str | None = None
    # A converted model or a reference, which runs in place of the ONNX file.
    file: Path | None = None
    # A Python reference: its name in the file, or the object itself.
    symbol: str = ""
    function: Callable[..., Any] | None = None
    # The folder of a case, whose stored outputs answer in place of the reference.
    answers: Path | None = None
    # The user did not ask for this comparison, so it is no error if it cannot be made.
    is_implied: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        """As it is written after --target."""
        if self.file:
            return ":".join(filter(None, [self.runtime, str(self.file), self.symbol]))
        short = next((name for name, provider in _SHORT_NAMES.items() if provider == self.provider), self.provider)
        name = short if self.runtime == "onnxruntime" else self.runtime
        return ":".join(filter(None, [name, ",".join(map("=".join, self.options))]))

    @property
    def is_accelerated(self) -> bool:
        return self.provider != _CPU

    @property
    def backend(self) -> Backend:
        if not self.is_accelerated:
            return _RUNTIMES[self.runtime]
        return _PROVIDERS.get(self.provider, Backend(self.provider.removesuffix(_SUFFIX)))

    @property
    def adapter(self) -> str:
        return "onnxruntime" if self.runtime == "onnx" else self.runtime

    @property
    def name(self) -> str:
        """Its name in a report: the function or file of a reference, the provider of a device, or the runtime."""
        if self.function:
            return str(getattr(self.function, "__name__", type(self.function).__name__))
        if self.backend.is_reference and self.file:
            return ":".join(filter(None, [self.file.name, self.symbol]))
        return self.provider if self.is_accelerated else self.backend.title

    def title(self, version: str) -> str:
        provider = f", {self.provider.removesuffix(_SUFFIX)}" if self.runtime == "onnxruntime" else ""
        return f"{_RUNTIMES[self.runtime].title} {version}{provider}"

    def how_to_install(self, problem: str) -> str:
        """Return the error for a runtime that cannot be started, with what to install, and where."""
        runtime = _RUNTIMES[self.runtime]
        cannot = f"{self.python or 'this Python'} cannot start {runtime.title} ({problem})."
        if self.runtime == "python":
            return f"{self.python or 'this Python'} cannot run {self.name} ({problem}). It needs NumPy."
        if not self.python and self.adapter != "onnxruntime":
            return f"{cannot} Install shapefuzz again with its {self.runtime} extra, as its README shows."
        package = self.backend.package or runtime.package
        is_plugin = package.startswith("onnxruntime-ep-")
        basics = "numpy, onnxruntime" if is_plugin else "numpy"
        return f"{cannot} Install {basics} and {package} there."

    def to_json(self) -> dict[str, Any]:
        """The interpreter is left out, since it is a path on one machine."""
        return {"runtime": self.runtime, "provider": self.provider, "options": dict(self.options)}

    def as_saved_in(self, case: Path) -> "Target":
        """What a case's own reduced model is compared with."""
        if self.backend.is_reference:
            return Target(self.runtime, answers=case)
        return dataclasses.replace(self, file=case / CONVERTED) if self.file and (case / CONVERTED).exists() else self

    @classmethod
    def from_json(cls, data: Any, case: Path) -> "Target":
        """Read a target from the record of the case in this folder. Raises ValueError.

        A reference that cannot or must not be run is replaced by the outputs that the case stores.
        """
        match data:
            case {"runtime": "onnx", "file": {"path": str(path)}} if os.path.isfile(case / path):
                return cls("onnx", file=case / path)
            case {"runtime": "onnx" | "python" as runtime}:  # code that only a case names is never run
                return cls(runtime, answers=case)
            case {"runtime": str(runtime), "file": {"path": str(path)}} if _runs_converted_file(runtime):
                is_gone = not os.path.isfile(case / path) and os.path.isfile(case / CONVERTED)
                return cls(runtime, file=case / (CONVERTED if is_gone else path))
            case {"runtime": str(runtime), "provider": str(provider), "options": dict(given)} if (
                runtime in _RUNTIMES and not _runs_converted_file(runtime)
            ):
                return cls(runtime, provider, tuple((key, str(value)) for key, value in given.items()))
        raise ValueError("a target needs 'runtime', 'provider' and 'options'")


def parse_target(text: str, python: str | None = None, folder: Path = Path()) -> Target:
    """A target as it is written after --target. A file in it is relative to the folder. Raises ValueError."""
    name, _, rest = text.strip().partition(":")
    if text.strip().lower() == NOTHING:
        return Target(NOTHING)
    if name.lower() == "onnx":
        if not rest:
            raise ValueError("onnx needs the file to compare with. Write it as onnx:original.onnx.")
        return Target("onnx", python=python, file=folder / rest)
    if name.lower() == "python":
        file, _, symbol = rest.rpartition(":")
        if not file or not all(map(str.isidentifier, symbol.split("."))):
            raise ValueError(f"{text!r} needs a file and a name in it. Write it as python:source.py:model.")
        return Target("python", python=python, file=folder / file, symbol=symbol)
    if _runs_converted_file(name.lower()):
        if not rest:
            raise ValueError(f"{name} needs the converted file. Write it as {name}:model.tflite.")
        return Target(name.lower(), python=python, file=folder / rest)
    # A bare file is refused, with the way to write it.
    if spelling := _SPELLING_BY_SUFFIX.get(Path(name).suffix.lower()):
        raise ValueError(f"{text!r} is no target. To compare with that file, write {spelling.format(name)}.")
    # `cuda:1` is short for `cuda:device_id=1`.
    options = _options(text, f"device_id={rest}" if rest.isdecimal() else rest)
    if name.lower() in _RUNTIMES.keys() - {"onnxruntime"}:
        return Target(name.lower(), options=options, python=python)
    is_full_name = name.endswith(_SUFFIX) and name.isidentifier()
    provider = name if is_full_name else _SHORT_NAMES.get(name.lower())
    if provider:
        if provider == _CPU and options:
            raise ValueError(f"{text!r} has options, and the CPU provider takes none. Write cpu.")
        return Target("onnxruntime", provider, options, python)
    close = difflib.get_close_matches(name.lower(), [*_SHORT_NAMES, *_RUNTIMES], n=1)
    hint = f" Did you mean {close[0]!r}?" if close and close != ["onnxruntime"] else ""
    raise ValueError(
        f"{text!r} is no target. Write cpu, cuda, webgpu, openvino, litert:FILE, or a provider's full name, "
        f"such as OpenVINO{_SUFFIX}. A reference is onnx:FILE or python:FILE:NAME.{hint}"
    )


def _runs_converted_file(runtime: str) -> bool:
    return runtime in _RUNTIMES and _RUNTIMES[runtime].runs_converted_file


def _options(text: str, written: str) -> tuple[tuple[str, str], ...]:
    """Read a provider's options, such as `device_id=1,use_tf32=0`. `text` is the whole target, for the error."""
    matches = [_OPTION.fullmatch(part.strip()) for part in _NEXT_OPTION.split(written) if written]
    if not all(matches):
        raise ValueError(f"the options of {text!r} are not KEY=VALUE. Write them as in cuda:device_id=1,use_tf32=0.")
    return tuple((match[1], match[2]) for match in matches if match)
