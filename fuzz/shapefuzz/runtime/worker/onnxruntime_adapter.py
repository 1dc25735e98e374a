"""ONNX Runtime, with any of its execution providers."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import tempfile
from typing import Any

import numpy as np

from . import narrow, providers
from .adapter import Spoiled, Unavailable
from .wire import Raw

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the API switch comes too late for the first event

import onnxruntime as ort

_RELEASE = tuple(map(int, ort.__version__.split(".")[:2]))
# Older releases look for external weights only beside a model that they read from a file.
_FIRST_TO_FIND_WEIGHTS_OF_BYTES = (1, 21)
_FIRST_TO_TAKE_NARROW_TYPES = (1, 20)
# Without repacking, this operator expands all its weights in every run.
_NEEDS_REPACKING = b"MatMulNBits"
_NARROW_TYPES = {f"tensor({element.onnx_name})": name for name, element in narrow.TYPES.items()}

# None on the CPU.
_device: providers.Device | None = None

ort.set_default_logger_severity(providers.FATAL_ONLY)
ort.disable_telemetry_events()


def start(options: dict[str, Any]) -> str:
    global _device
    if options["provider"] != providers.CPU:
        _device = providers.Device(ort, options["provider"], options["provider_options"], options["package"])
    return str(ort.__version__)


def load(model: str | bytes, options: dict[str, Any]) -> _Session:
    """Open a session on the device that `start` chose, or on the CPU. `model` is a path or a serialised model.

    An old release must load bytes with external weights from a scratch folder, which is removed afterwards.
    """
    settings = _settings(model, options)
    with contextlib.ExitStack() as stack:
        if _RELEASE < _FIRST_TO_FIND_WEIGHTS_OF_BYTES and isinstance(model, bytes):
            model = _beside_its_weights(model, stack)
        if _device:
            return _Session(_device.open(model, settings))
        return _Session(ort.InferenceSession(model, settings, providers=[providers.CPU], enable_fallback=0))


def _settings(model: str | bytes, options: dict[str, Any]) -> Any:
    """Return the SessionOptions for a model: a server's for `profile`, and otherwise ones that keep little memory."""
    settings = ort.SessionOptions()
    settings.log_severity_level = providers.FATAL_ONLY
    served = options["served"]
    if served:
        settings.enable_cpu_mem_arena = served["has_arena"]
        settings.enable_mem_pattern = served["has_memory_pattern"]
        if served["timings_prefix"]:
            settings.enable_profiling = True
            settings.profile_file_prefix = served["timings_prefix"]
    else:
        settings.intra_op_num_threads = options["threads"]
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Both keep memory for every shape ever seen, which a fuzzer never stops adding to.
        settings.enable_mem_pattern = settings.enable_cpu_mem_arena = False
    needs_repacking = options["share_weights"] and isinstance(model, bytes) and _NEEDS_REPACKING in model
    if options["share_weights"] and not needs_repacking:
        # External weights are mapped from their file, and stay so unless a kernel repacks them.
        settings.add_session_config_entry("session.disable_prepacking", "1")
    if not options["optimise"]:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if isinstance(model, bytes):
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", os.getcwdb())
    for library in options["custom_ops"]:
        try:
            settings.register_custom_ops_library(library)
        except Exception as error:
            problem = f"{library} is no library of custom ops that can be loaded here"
            raise Unavailable(problem, "Name one that was built for this runtime.", str(error)) from None
    return settings


def _beside_its_weights(model: bytes, stack: contextlib.ExitStack) -> str | bytes:
    """Write a model that has external weights to a scratch folder beside them, and return its path.

    Older releases find such weights in no other way. The folder lasts as long as the stack. A model that names no file
    of the working directory is returned as it is.
    """
    weight_files = [name for name in os.listdir() if os.fsencode(name) in model]
    if not weight_files:
        return model
    try:
        scratch = tempfile.mkdtemp(prefix="shapefuzz-")
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        return _stage(model, weight_files, scratch)
    except OSError as error:
        raise Unavailable("no copy of the model can be made", "Free some space, or set TMPDIR.", str(error)) from None


def _stage(model: bytes, weight_files: list[str], folder: str) -> str:
    """Write the model into a folder, beside links to its weights or copies of them. Return the model's path."""
    for name in weight_files:
        try:
            os.symlink(os.path.abspath(name), os.path.join(folder, name))
        except OSError:  # Windows lets few accounts make links
            if os.path.isdir(name):
                shutil.copytree(name, os.path.join(folder, name))
            else:
                shutil.copy(name, os.path.join(folder, name))
    with tempfile.NamedTemporaryFile(suffix=".onnx", dir=folder, delete=False) as file:
        file.write(model)
    return file.name


class _Session:
    """Wraps an InferenceSession, so that a run can be abandoned and types that NumPy lacks can pass."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._options = _device.run_options() if _device else ort.RunOptions()
        self._names = [output.name for output in session.get_outputs()]
        self._has_narrow_outputs = any(output.type in _NARROW_TYPES for output in session.get_outputs())

    def abandon(self) -> None:
        self._options.terminate = True

    def describe(self) -> dict[str, Any]:
        placement = _device.placement(self._session) if _device else {}
        return {**placement, "inferred_shapes": {output.name: output.shape for output in self._session.get_outputs()}}

    def end_timings(self) -> str:
        return str(self._session.end_profiling())

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        """Return every output by name. Raises Spoiled if an error has left the device unable to run anything."""
        self._options.terminate = False
        given = {name: _narrow_in(value) if isinstance(value, Raw) else value for name, value in feed.items()}
        try:
            results = self._results(given)
        except Exception as error:
            if _device:
                _device.refuse_missing_library(str(error))
                if not _device.still_works():
                    raise Spoiled(str(error)) from None
            raise
        return {name: results[index] for index, name in enumerate(self._names)}

    def _results(self, given: dict[str, Any]) -> Any:
        """Run the session, and return its outputs in order. Types that NumPy lacks need the API of OrtValues."""
        if not self._has_narrow_outputs:
            return self._session.run(self._names, given, self._options)
        wrapped = {name: _wrapped(value) for name, value in given.items() if value is not None}
        return [_narrow_out(value) for value in self._session.run_with_ort_values(self._names, wrapped, self._options)]


def _wrapped(value: Any) -> Any:
    """An array as an OrtValue."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype != object:
        return ort.OrtValue.ortvalue_from_numpy(value)
    # The runtime wraps no array of strings, but it does return one wrapped.
    constant = ort.InferenceSession(narrow.model_returning(value), providers=[providers.CPU])
    return constant.run_with_ort_values(["y"], {})[0]


def _narrow_in(tensor: Raw) -> Any:
    """An input of a type that NumPy lacks, as an OrtValue."""
    if _RELEASE < _FIRST_TO_TAKE_NARROW_TYPES:
        problem = f"ONNX Runtime {ort.__version__} cannot be given {tensor.dtype} from Python"
        raise Unavailable(problem, "Upgrade it to 1.20 or newer.")
    # The runtime wants an array of the full shape, and reads the packed values from its leading bytes.
    content = bytearray(narrow.packed(tensor).ljust(len(tensor.content), b"\0"))
    elements = np.frombuffer(content, np.uint16 if tensor.dtype == "bfloat16" else np.uint8).reshape(tensor.shape)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(elements, narrow.TYPES[tensor.dtype].number)


def _narrow_out(value: Any) -> Any:
    """An OrtValue as an array, as a Raw if NumPy lacks its type, or as None if it is no tensor."""
    if not value.has_value() or not value.is_tensor():
        return None
    if value.data_type() not in _NARROW_TYPES:
        return value.numpy().copy()
    name, shape = _NARROW_TYPES[value.data_type()], tuple(value.shape())
    size = narrow.packed_size(name, shape)
    return narrow.unpacked(name, shape, ctypes.string_at(value.data_ptr(), size) if size else b"")
