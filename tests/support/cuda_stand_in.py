"""A STAND-IN for CUDA and TensorRT, for behaviours that cannot be had without a GPU.

Importing it makes the CPU wheel claim those providers, and fail in ONNX Runtime's words where a STAND_IN_ variable
says so. It shows what shapefuzz does with such errors, and nothing about CUDA.
"""

import os
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

_PROVIDERS = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
_WHERE = " ; GPU=0 ; hostname=private-host ; file=/src/cuda_call.cc ; line=10 ; expr=call();"
_ILLEGAL = "CUDA failure 700: an illegal memory access was encountered" + _WHERE
_FULL = "CUBLAS failure 3: the resource allocation failed" + _WHERE
_NO_ROOM = "CUDA failure 2: out of memory" + _WHERE
_BAD_PARAM = "CUDNN failure 2000: CUDNN_STATUS_BAD_PARAM" + _WHERE


def _setting(name, otherwise=""):
    return os.environ.get(f"STAND_IN_{name}", otherwise)


def _log(event):
    if _setting("LOG"):
        with open(_setting("LOG"), "a") as file:
            print(event, file=file)


class _Session(ort.InferenceSession):
    # As on a real device, an illegal access sticks to the process.
    spoiled = False

    def __init__(self, model, options=None, providers=None, **ignored):
        _log(f"session {providers} NVIDIA_TF32_OVERRIDE={os.environ.get('NVIDIA_TF32_OVERRIDE')}")
        self.content = model if isinstance(model, bytes) else Path(model).read_bytes()
        self.built = set()
        if self.holds(_setting("NO_ROOM_FOR")):
            raise RuntimeError(_NO_ROOM)
        super().__init__(model, options, providers=_PROVIDERS[-1:])

    def holds(self, operator):
        return bool(operator) and operator.encode() in self.content

    def get_providers(self):
        return _PROVIDERS

    def get_provider_graph_assignment_info(self):
        return []

    def run(self, names, feed, options=None):
        batch = len(next(iter(feed.values())))
        was_spoiled = _Session.spoiled
        _Session.spoiled |= batch == int(_setting("ILLEGAL_AT", -1))
        # Unless kernels are waited for, the error shows only in the next run.
        if _Session.spoiled if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1" else was_spoiled:
            raise RuntimeError(_ILLEGAL)
        if batch >= float(_setting("FULL_FROM", "inf")):
            raise RuntimeError(_FULL)
        # Up to 1.22, only disable_fallback() keeps the runtime from trying again on the CPU.
        if batch == int(_setting("BAD_PARAM_AT", -1)) and not self._enable_fallback:
            raise RuntimeError(_BAD_PARAM)
        library, _, operator = _setting("LACKS").partition(" ")
        if self.holds(operator):
            raise RuntimeError(f"{library} is unavailable for CUDA Execution Provider: not found")
        if batch > 1 and batch not in self.built:
            time.sleep(float(_setting("BUILD_SECONDS", 0)))
            self.built.add(batch)
        return super().run(names, feed, options)


_log("process")
ort.InferenceSession = _Session
ort.get_available_providers = lambda: _PROVIDERS
ort.preload_dlls = lambda: None
ort.__version__ = _setting("VERSION", ort.__version__)
