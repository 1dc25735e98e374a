"""ONNX Runtime, with any of its execution providers."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import tempfile
from typing import Any

import numpy as np

from . import providers
from .adapter import ONE_RELU, Unavailable
from .wire import Raw

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the API switch comes too late for the first event

import onnxruntime as ort

_FATAL_ONLY = 4
# Older releases look for external weights only beside a model that they read from a file.
_FINDS_WEIGHTS_OF_BYTES = (1, 21)
# Types that NumPy lacks: ONNX Runtime's name, then ml_dtypes' name and the number in TensorProto.
_NARROW_TYPES = {
    "tensor(bfloat16)": ("bfloat16", 16),
    "tensor(float8e4m3fn)": ("float8_e4m3fn", 17),
    "tensor(float8e4m3fnuz)": ("float8_e4m3fnuz", 18),
    "tensor(float8e5m2)": ("float8_e5m2", 19),
    "tensor(float8e5m2fnuz)": ("float8_e5m2fnuz", 20),
    "tensor(uint4)": ("uint4", 21),
    "tensor(int4)": ("int4", 22),
    "tensor(float4e2m1)": ("float4_e2m1fn", 23),
    "tensor(float8e8m0)": ("float8_e8m0fnu", 24),
}
_TYPE_NUMBERS = dict(_NARROW_TYPES.values())
_TWO_TO_A_BYTE = ("uint4", "int4", "float4_e2m1fn")

_started: set[str] = set()

ort.set_default_logger_severity(_FATAL_ONLY)
ort.disable_telemetry_events()


def version() -> str:
    return str(ort.__version__)


def load(model: str | bytes, options: dict[str, Any]) -> _Session:
    settings = ort.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    settings.intra_op_num_threads = options["threads"]
    # Both keep memory for every shape ever seen, which a fuzzer never stops adding to.
    settings.enable_mem_pattern = False
    settings.enable_cpu_mem_arena = False
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not options["prepack"]:
        settings.add_session_config_entry("session.disable_prepacking", "1")
    if not options["optimise"]:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if isinstance(model, bytes):
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", os.getcwd())
    for library in options["custom_ops"]:
        try:
            settings.register_custom_ops_library(library)
        except Exception as error:
            raise Unavailable(f"{library} is no library of custom ops that can be loaded here: {error}") from None
    provider = options["provider"]
    chosen = providers.choose(ort, provider, options["provider_options"])
    if provider != providers.CPU:
        _require_start(provider, chosen)
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    with contextlib.ExitStack() as stack:
        is_old = tuple(map(int, version().split(".")[:2])) < _FINDS_WEIGHTS_OF_BYTES
        if is_old and isinstance(model, bytes) and (named := [n for n in os.listdir() if os.fsencode(n) in model]):
            try:
                scratch = tempfile.TemporaryDirectory(prefix="shapefuzz-", ignore_cleanup_errors=True)
                model = _stage(model, named, stack.enter_context(scratch))
            except OSError as error:
                raise Unavailable(
                    f"no copy of the model can be made: {error}. Free some space, or set TMPDIR."
                ) from None
        return _Session(ort.InferenceSession(model, settings, providers=chosen, enable_fallback=0))


def _stage(model: bytes, weight_files: list[str], folder: str) -> str:
    """The model as a file, beside links to its weights."""
    for name in weight_files:
        try:
            os.symlink(os.path.abspath(name), os.path.join(folder, name))
        except OSError:  # Windows lets few accounts make links
            (shutil.copytree if os.path.isdir(name) else shutil.copy)(name, os.path.join(folder, name))
    with tempfile.NamedTemporaryFile(suffix=".onnx", dir=folder, delete=False) as file:
        file.write(model)
    return file.name


def _require_start(provider: str, chosen: list[Any]) -> None:
    """Tried on a model that cannot be at fault, so that a missing device is never blamed on the user's."""
    if provider not in _started:
        try:
            session = ort.InferenceSession(ONE_RELU, providers=chosen, enable_fallback=0)
        except Exception as error:
            raise providers.cannot_start(provider, str(error)) from None
        if provider not in session.get_providers():
            raise providers.cannot_start(provider, "")
        _started.add(provider)


class _Session:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._options = ort.RunOptions()
        self._names = [output.name for output in session.get_outputs()]
        self._has_narrow_outputs = any(output.type in _NARROW_TYPES for output in session.get_outputs())

    def abandon(self) -> None:
        self._options.terminate = True

    def describe(self) -> dict[str, Any]:
        return providers.placement(self._session)

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        self._options.terminate = False
        given = {name: _narrow_in(value) if isinstance(value, Raw) else value for name, value in feed.items()}
        if self._has_narrow_outputs:
            wrapped = {
                name: ort.OrtValue.ortvalue_from_numpy(value) if isinstance(value, np.ndarray) else value
                for name, value in given.items()
                if value is not None
            }
            results = [
                _narrow_out(value) for value in self._session.run_with_ort_values(self._names, wrapped, self._options)
            ]
        else:
            results = self._session.run(self._names, given, self._options)
        return {name: results[index] for index, name in enumerate(self._names)}


def _narrow_in(tensor: Raw) -> Any:
    elements: Any = np.frombuffer(tensor.content, np.uint16 if tensor.dtype == "bfloat16" else np.uint8).copy()
    if tensor.dtype in _TWO_TO_A_BYTE:  # the runtime reads the packed values from the leading bytes
        nibbles = np.append(elements & 15, np.zeros(elements.size % 2, np.uint8))
        elements[: nibbles.size // 2] = nibbles[::2] | nibbles[1::2] << 4
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(elements.reshape(tensor.shape), _TYPE_NUMBERS[tensor.dtype])


def _narrow_out(value: Any) -> Any:
    if not value.has_value() or not value.is_tensor():
        return None
    if value.data_type() not in _NARROW_TYPES:
        return value.numpy().copy()
    name, shape = _NARROW_TYPES[value.data_type()][0], tuple(value.shape())
    count = int(np.prod(shape))
    size = (count + 1) // 2 if name in _TWO_TO_A_BYTE else count * (2 if name == "bfloat16" else 1)
    content = ctypes.string_at(value.data_ptr(), size) if size else b""
    if name in _TWO_TO_A_BYTE:
        pairs = np.frombuffer(content, np.uint8)
        content = np.stack([pairs & 15, pairs >> 4], axis=1).ravel()[:count].tobytes()
    return Raw(name, shape, content)
