"""OpenVINO's own runtime, reading the ONNX model directly."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

from .adapter import ONE_RELU, Unavailable
from .wire import dtype_name

# Importing OpenVINO sends an event, unless its telemetry package cannot be found.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino  # noqa: E402

_core = openvino.Core()
# By default it computes in bfloat16 on CPUs that can.
_ACCURATE = {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_PRECISION_HINT": "f32"}


def version() -> str:
    return str(openvino.get_version()).split("-")[0]


def load(model: str | bytes, options: dict[str, Any]) -> _Session:
    chosen = dict(options["provider_options"])
    device = chosen.pop("device", "CPU")
    threads = {"INFERENCE_NUM_THREADS": options["threads"]} if device == "CPU" else {}
    properties = {**_ACCURATE, **threads, **chosen}
    if options["provider_options"]:  # tried on a model that cannot be at fault
        try:
            _core.compile_model(_core.read_model(ONE_RELU), device, properties)
        except RuntimeError as error:
            said, devices = str(error).strip().splitlines()[-1], ", ".join(_core.available_devices)
            raise Unavailable(
                f"OpenVINO does not start with these options ({said}). Its devices are {devices}."
            ) from None
    return _Session(_core.compile_model(_core.read_model(model), device, properties), options)


def _port(port: Any) -> dict[str, Any]:
    shape = port.get_partial_shape()
    sizes = None if shape.rank.is_dynamic else [None if dim.is_dynamic else dim.get_length() for dim in shape]
    return {"names": sorted(port.get_names()), "shape": sizes, "dtype": dtype_name(port.get_element_type().to_dtype())}


class _Session:
    """Values go by name where OpenVINO kept it, and otherwise by position."""

    def __init__(self, compiled: Any, options: dict[str, Any]) -> None:
        self._compiled = compiled
        self._request = compiled.create_infer_request()
        self._inputs = [
            next((name for name in options["inputs"] if name in port.get_names()), None) or options["inputs"][place]
            for place, port in enumerate(compiled.inputs)
        ]
        self._outputs = options["outputs"]

    def abandon(self) -> None:
        """It runs to its end."""

    def describe(self) -> dict[str, Any]:
        return {"inputs": list(map(_port, self._compiled.inputs)), "outputs": list(map(_port, self._compiled.outputs))}

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        # With one thread, infer() swallows errors and returns the previous result.
        self._request.start_async([np.array(feed[name]) for name in self._inputs])
        self._request.wait()
        return {name: self._request.get_output_tensor(place).data.copy() for place, name in enumerate(self._outputs)}
