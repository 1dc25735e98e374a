"""Makes sure that ONNX Runtime uses the provider that was asked for. Left alone, it falls back to the CPU."""

from __future__ import annotations

import contextlib
import importlib.metadata
import sys
from typing import Any

from .adapter import Unavailable

CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_NVIDIA = (_CUDA, "TensorrtExecutionProvider")
_WHEELS = {
    **dict.fromkeys(_NVIDIA, "onnxruntime-gpu"),
    "OpenVINOExecutionProvider": "onnxruntime-openvino",
    "DmlExecutionProvider": "onnxruntime-directml",
    "QNNExecutionProvider": "onnxruntime-qnn",
}
# TF32 and a search among convolution algorithms would each change results from one run to the next.
_DEFAULTS = {
    _CUDA: {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},
    "OpenVINOExecutionProvider": {"device_type": "CPU"},
}


def _is_installed(wheel: str) -> bool:
    try:
        return bool(importlib.metadata.version(wheel))
    except importlib.metadata.PackageNotFoundError:
        return False


def choose(ort: Any, provider: str, options: dict[str, str]) -> list[Any]:
    """The `providers` argument of a session."""
    if provider == CPU:
        return [CPU]
    wheel = _WHEELS.get(provider)
    if wheel and _is_installed(wheel) and _is_installed("onnxruntime"):
        raise Unavailable(
            f"{sys.executable} has both onnxruntime and {wheel}, which overwrite each other. Repair it with: "
            f"pip uninstall -y onnxruntime {wheel} && pip install {wheel}"
        )
    if provider not in ort.get_available_providers():
        raise Unavailable(
            f"ONNX Runtime {ort.__version__} in {sys.executable} has no {provider}; it has "
            f"{', '.join(ort.get_available_providers())}. Install numpy and {wheel or 'a build that has it'} in an "
            "environment of its own, and name that interpreter with --python or --compare-python."
        )
    if provider in _NVIDIA and hasattr(ort, "preload_dlls"):
        with contextlib.suppress(Exception):  # whatever is missing shows when the session is made
            ort.preload_dlls()
    return [(provider, with_defaults(provider, options)), CPU]


def with_defaults(provider: str, options: dict[str, str]) -> dict[str, str]:
    return {**_DEFAULTS.get(provider, {}), **options}


def cannot_start(provider: str, said: str) -> Unavailable:
    need = "its device, its driver and its options"
    if provider in _NVIDIA:
        need = "that nvidia-smi shows a GPU, and install the libraries with: pip install 'onnxruntime-gpu[cuda,cudnn]'"
    reason = " ".join(said.split())[-300:] or "a driver or a library is missing"
    return Unavailable(f"{provider} does not start ({reason}), and the CPU is never used in its place. Check {need}")


def placement(session: Any) -> dict[str, Any]:
    """The nodes that the provider refused, and whether it took any. Nothing where the runtime is too old to say."""
    if session.get_providers() == [CPU] or not hasattr(session, "get_provider_graph_assignment_info"):
        return {}
    parts = session.get_provider_graph_assignment_info()
    left = [(node.op_type, node.name) for part in parts if part.ep_name == CPU for node in part.get_nodes()]
    return {"left_to_cpu": left, "took_any": not left or any(part.ep_name != CPU for part in parts)}
