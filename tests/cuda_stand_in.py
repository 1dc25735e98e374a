"""A STAND-IN for CUDA, for the two behaviours that cannot be had without a GPU.

Importing it makes the CPU wheel claim the CUDA provider, and fail in ONNX Runtime's words at the batches that
STAND_IN_ILLEGAL_AT and STAND_IN_FULL_FROM name. It shows what shapefuzz does with such errors, and nothing about CUDA.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

_PROVIDERS = ["CUDAExecutionProvider", "CPUExecutionProvider"]
_ILLEGAL = "CUDA failure 700: an illegal memory access was encountered ; GPU=0 ; expr=cudaStreamSynchronize(stream);"
_FULL = "CUDA failure 2: out of memory ; GPU=0 ; expr=cudaMalloc((void**)&p, size);"


class _Session(ort.InferenceSession):
    # As on a real device, the error sticks to the process.
    spoiled = False

    def __init__(self, model, options=None, **ignored):
        super().__init__(model, options, providers=_PROVIDERS[1:])

    def get_providers(self):
        return _PROVIDERS

    def get_provider_graph_assignment_info(self):
        return []

    def run(self, names, feed, options=None):
        batch = len(next(iter(feed.values())))
        was_spoiled = _Session.spoiled
        _Session.spoiled |= batch == int(os.environ.get("STAND_IN_ILLEGAL_AT", -1))
        # Unless kernels are waited for, the error shows only in the next run.
        if _Session.spoiled if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1" else was_spoiled:
            raise RuntimeError(_ILLEGAL)
        if batch >= float(os.environ.get("STAND_IN_FULL_FROM", "inf")):
            raise RuntimeError(_FULL)
        return super().run(names, feed, options)


ort.InferenceSession = _Session
ort.get_available_providers = lambda: _PROVIDERS
ort.preload_dlls = lambda: None
