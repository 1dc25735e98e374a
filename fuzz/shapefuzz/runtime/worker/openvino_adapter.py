"""OpenVINO's own runtime, reading the ONNX model directly."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

from . import narrow
from .adapter import SOUND_MODEL, Unavailable
from .wire import Raw, dtype_name

# Importing OpenVINO sends an event, unless its telemetry package cannot be found.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino  # noqa: E402

_core = openvino.Core()
# By default it computes in bfloat16 on CPUs that can.
_ACCURATE = {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_PRECISION_HINT": "f32"}
# Types that NumPy lacks: OpenVINO's name, and ml_dtypes'.
_NARROW_TYPES = {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "u4": "uint4",
    "i4": "int4",
}


def start(options: dict[str, Any]) -> str:
    """Return OpenVINO's version. If the user gave options, first make sure that a sound model compiles with them."""
    if options["provider_options"]:
        try:
            _compile(SOUND_MODEL, options)
        except RuntimeError as error:
            devices, said = ", ".join(_core.available_devices), str(error).strip().splitlines()[-1]
            raise Unavailable(
                "OpenVINO does not start with these options", f"Its devices are {devices}.", said
            ) from None
    return str(openvino.get_version()).split("-")[0]


def load(model: str | bytes, options: dict[str, Any]) -> _Session:
    return _Session(_compile(model, options), options)


def _compile(model: str | bytes, options: dict[str, Any]) -> Any:
    """Compile a model for the chosen device, in full precision unless the user's options say otherwise."""
    chosen = dict(options["provider_options"])
    device = chosen.pop("device", "CPU")
    threads = {"INFERENCE_NUM_THREADS": options["threads"]} if device == "CPU" else {}
    return _core.compile_model(_core.read_model(model), device, {**_ACCURATE, **threads, **chosen})


def _port(port: Any) -> dict[str, Any]:
    """Describe an input or an output in built-in types. A dynamic size is None, and so is a shape of unknown rank."""
    shape = port.get_partial_shape()
    sizes = None
    if not shape.rank.is_dynamic:
        sizes = [None if dim.is_dynamic else dim.get_length() for dim in shape]
    element = port.get_element_type()
    dtype = _NARROW_TYPES.get(element.get_type_name()) or dtype_name(element.to_dtype())
    return {"names": sorted(port.get_names()), "shape": sizes, "dtype": dtype}


def _tensor(value: Any, port: Any) -> Any:
    """Return a value in the form in which OpenVINO takes it for this input."""
    if isinstance(value, Raw):
        tensor = openvino.Tensor(port.get_element_type(), openvino.Shape(value.shape))
        if value.content:
            tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(narrow.packed(value), np.uint8)
        return tensor
    return np.array(value, str if value.dtype == object else None)


def _value(tensor: Any) -> Any:
    """Return a copy of a result as an array, or as a Raw if NumPy lacks its type."""
    if tensor.element_type == openvino.Type.string:
        return tensor.str_data.astype(object).reshape(tuple(tensor.shape))
    if name := _NARROW_TYPES.get(tensor.element_type.get_type_name()):
        return narrow.unpacked(name, tuple(tensor.shape), tensor.data.tobytes())
    return tensor.data.copy()


class _Session:
    """Values go by name where OpenVINO kept it, and otherwise by position."""

    def __init__(self, compiled: Any, options: dict[str, Any]) -> None:
        self._compiled = compiled
        self._request = compiled.create_infer_request()
        self._inputs = []
        for place, port in enumerate(compiled.inputs):
            kept_names = [name for name in options["inputs"] if name in port.get_names()]
            self._inputs.append((kept_names[0] if kept_names else options["inputs"][place], port))
        self._outputs = options["outputs"]

    def abandon(self) -> None:
        """Do nothing, and let the run go on to its end."""

    def describe(self) -> dict[str, Any]:
        return {"inputs": list(map(_port, self._compiled.inputs)), "outputs": list(map(_port, self._compiled.outputs))}

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        # With one thread, infer() swallows errors and returns the previous result.
        self._request.start_async([_tensor(feed[name], port) for name, port in self._inputs])
        self._request.wait()
        return {name: _value(self._request.get_output_tensor(place)) for place, name in enumerate(self._outputs)}
