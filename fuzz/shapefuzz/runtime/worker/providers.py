"""Makes sure that ONNX Runtime uses the provider that was asked for. Left alone, it falls back to the CPU."""

from __future__ import annotations

import contextlib
import importlib
import os
import pkgutil
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from .adapter import SOUND_MODEL, SOUND_SHAPE, Absent, Unavailable

CPU = "CPUExecutionProvider"
FATAL_ONLY = 4
_WARNINGS = 2
_CUDA = "CUDAExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_PLUGIN_MODULE, _PLUGIN_PACKAGE = "onnxruntime_ep_", "onnxruntime-ep-"
_DEFAULTS = {
    _CUDA: {
        # A search among convolution algorithms would change results from one run to the next.
        "cudnn_conv_algo_search": "HEURISTIC",
        # Several sessions share the GPU, and by default each doubles its arena when it needs more.
        "arena_extend_strategy": "kSameAsRequested",
    },
    "OpenVINOExecutionProvider": {"device_type": "CPU"},
}
# The first release of ONNX Runtime that has this option.
_KNOWS_USE_TF32 = (1, 18)
_CUDA_ADVICE = (
    "Check that nvidia-smi shows a GPU and a driver for that CUDA version, and install the libraries with: "
    "pip install 'onnxruntime-gpu[cuda,cudnn]'"
)
_ADVICE = {
    _CUDA: _CUDA_ADVICE,
    _TENSORRT: f"{_CUDA_ADVICE} 'tensorrt>=10,<11'",
    "WebGpuExecutionProvider": "Check the GPU's driver. On Linux it needs libvulkan1 and a Vulkan driver.",
}
# CUDA loads some libraries only when a kernel first needs one.
_MISSING_LIBRARY = re.compile(r"\bcu[A-Z]+ is unavailable.*")
_LOGGED = re.compile(r"\[[WEF]:onnxruntime:.*?\] (.*?)(?:\x1b\[m)?$", re.MULTILINE)


def with_defaults(provider: str, options: dict[str, str]) -> dict[str, str]:
    return {**_DEFAULTS.get(provider, {}), **options}


class Device:
    """A provider other than the CPU's, which has been seen to run a model."""

    def __init__(self, ort: Any, provider: str, options: dict[str, str], package: str) -> None:
        self._ort = ort
        self._provider = provider
        self._options = with_defaults(provider, options)
        _refuse_two_wheels(package)
        self._is_plugin = provider not in ort.get_available_providers()
        if self._is_plugin:
            self._register_plugin(package)
        if provider != _CUDA or options.get("use_tf32", "0") == "0":
            os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # TensorRT has no other switch
        if provider == _CUDA and tuple(map(int, ort.__version__.split(".")[:2])) >= _KNOWS_USE_TF32:
            self._options.setdefault("use_tf32", "0")
        self._canary = self._open_canary()
        self._shrinks_arena = provider in (_CUDA, _TENSORRT)
        self._shrinks_arena = self._shrinks_arena and self.still_works()  # a run is refused if there is no arena

    def _register_plugin(self, package: str) -> None:
        """Register the installed plug-in that has the provider. Raises Absent if there is none."""
        for module in pkgutil.iter_modules():
            if module.name.startswith(_PLUGIN_MODULE):
                try:
                    plugin = importlib.import_module(module.name)
                    if plugin.get_ep_name() == self._provider:
                        self._ort.register_execution_provider_library(self._provider, plugin.get_library_path())
                        return
                except Exception as error:
                    if module.name == package.replace("-", "_"):
                        problem = f"ONNX Runtime {self._ort.__version__} in {sys.executable} cannot load {package}"
                        raise Unavailable(problem, "Upgrade both.", str(error)) from None
        if package.startswith(_PLUGIN_PACKAGE):
            way_out = f"Add it with: pip install {package}"
        else:
            way_out = (
                f"Install numpy and {package or 'a build that has it'} in an environment without shapefuzz. "
                "Activate that, or name its interpreter with --python or --compare-python."
            )
        available = ", ".join(self._ort.get_available_providers())
        raise Absent(
            f"ONNX Runtime {self._ort.__version__} in {sys.executable} has no {self._provider}; it has {available}",
            way_out,
        )

    def _open_canary(self) -> Any:
        """Open a session of a model that is known to be sound. Whenever that does not run, the device is at fault."""
        # A profile of shapes names the inputs of the user's model.
        options = {key: value for key, value in self._options.items() if "_profile_" not in key}
        with _logged(self._ort) as said:
            try:
                self._load_libraries()
                session = self._open(SOUND_MODEL, self._ort.SessionOptions(), options)
                session.run(None, {"x": np.ones(SOUND_SHAPE, np.float32)})
                if self._provider in session.get_providers():
                    return session
            except Exception as error:
                said.append(" ".join(str(error).split()))
        raise self._cannot_start("\n".join(said))

    def _load_libraries(self) -> None:
        """Load the libraries that pip installed, which are on no search path. A missing one shows in a session."""
        if self._provider in (_CUDA, _TENSORRT):
            with contextlib.suppress(Exception):
                self._ort.preload_dlls()
        if self._provider == _TENSORRT:
            with contextlib.suppress(Exception):
                importlib.import_module("tensorrt_libs")

    def _cannot_start(self, said: str) -> Unavailable:
        advice = _ADVICE.get(self._provider, "Check its device, its driver and its options.")
        return Unavailable(f"{self._provider} does not start", f"The CPU is never used in its place. {advice}", said)

    def open(self, model: str | bytes, settings: Any) -> Any:
        """Return a session of a model on this provider. Raises Unavailable if the runtime leaves the provider out."""
        try:
            session = self._open(model, settings, self._options)
        except Exception as error:
            self.refuse_missing_library(str(error))
            raise
        if self._provider not in session.get_providers():
            raise self._cannot_start("it ran a trial model, but was left out for this one")
        return session

    def _open(self, model: str | bytes, settings: Any, options: dict[str, str]) -> Any:
        """Create a session with these options for the provider, and with the runtime's retry on the CPU turned off."""
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        chosen: list[Any] | None = None
        if self._is_plugin:
            devices = [device for device in self._ort.get_ep_devices() if device.ep_name == self._provider]
            others = {key: value for key, value in options.items() if key != "device_id"}
            place = int(options.get("device_id", 0))
            if place >= len(devices):
                raise LookupError(f"it has no device {place}" if devices else "it finds no device")
            settings.add_provider_for_devices([devices[place]], others)
        else:
            # What TensorRT does not take goes to CUDA, as in a deployment.
            device = {key: value for key, value in options.items() if key == "device_id"}
            behind = [(_CUDA, with_defaults(_CUDA, device))] if self._provider == _TENSORRT else []
            chosen = [(self._provider, options), *behind, CPU]
        session = self._ort.InferenceSession(model, settings, providers=chosen, enable_fallback=0)
        session.disable_fallback()  # up to 1.22 the argument is ignored, and a failed run is repeated on the CPU
        return session

    def run_options(self) -> Any:
        """Return the options for a run. On CUDA and TensorRT they give the arena's memory back after it."""
        options = self._ort.RunOptions()
        if self._shrinks_arena:
            arena = f"gpu:{self._options.get('device_id', 0)}"
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arena)
        return options

    def still_works(self) -> bool:
        """Whether the device still runs a sound model. After an illegal memory access, for one, it does not."""
        try:
            self._canary.run(None, {"x": np.ones(SOUND_SHAPE, np.float32)}, self.run_options())
        except Exception:
            return False
        return True

    def refuse_missing_library(self, message: str) -> None:
        """Raise Unavailable if an error says that a CUDA library is missing, which is no fault of the model."""
        if missing := _MISSING_LIBRARY.search(message):
            raise Unavailable(f"{self._provider} lacks a library", _CUDA_ADVICE, missing[0])

    def placement(self, session: Any) -> dict[str, Any]:
        """The nodes that the provider refused, and whether it took any. Nothing where the runtime is too old to say."""
        if not hasattr(session, "get_provider_graph_assignment_info"):
            return {}
        parts = session.get_provider_graph_assignment_info()
        left = []
        for part in parts:
            if part.ep_name == CPU:
                left += [(node.op_type, node.name) for node in part.get_nodes()]
        listed = []
        for part in self._canary.get_provider_graph_assignment_info():
            listed += [node.op_type for node in part.get_nodes()]
        omits_its_own = "MatMul" not in listed  # as onnxruntime-webgpu does
        took_any = not left or omits_its_own or any(part.ep_name != CPU for part in parts)
        return {"left_to_cpu": left, "took_any": took_any}


def _refuse_two_wheels(package: str) -> None:
    """Raise Unavailable if a provider's build of ONNX Runtime is installed beside the plain one."""
    from importlib import metadata  # slow to import, and not needed on the CPU

    wheel = package.partition("[")[0]
    if not wheel or wheel.startswith(_PLUGIN_PACKAGE):
        return
    if all(any(metadata.distributions(name=name)) for name in (wheel, "onnxruntime")):
        raise Unavailable(
            f"{sys.executable} has both onnxruntime and {wheel}, which overwrite each other",
            "shapefuzz depends on the first, so install it apart, with pipx or uv tool. Then repair this environment "
            f"with: pip uninstall -y shapefuzz onnxruntime {wheel} && pip install {wheel}",
        )


@contextlib.contextmanager
def _logged(ort: Any) -> Iterator[list[str]]:
    """Yield a list that gains the runtime's warnings when the block ends.

    Only its warnings say which library is missing. It writes them to standard error, so that is redirected meanwhile.
    """
    said: list[str] = []
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        ort.set_default_logger_severity(_WARNINGS)
        try:
            yield said
        finally:
            ort.set_default_logger_severity(FATAL_ONLY)
            os.dup2(stderr, 2)
            os.close(stderr)
            log.seek(0)
            said += _LOGGED.findall(log.read().replace(b"\0", b"").decode(errors="replace"))  # UTF-16 on Windows
