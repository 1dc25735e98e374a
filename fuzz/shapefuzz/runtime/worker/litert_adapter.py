"""LiteRT, running a converted .tflite file. Values go by the file's own names."""

from __future__ import annotations

from importlib import metadata
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from .wire import dtype_name


def start(options: dict[str, Any]) -> str:
    return metadata.version("ai-edge-litert")


def load(model: str | bytes, options: dict[str, Any]) -> _Session:
    return _Session(model, options["threads"])


def _port(name: str, details: dict[str, Any]) -> dict[str, Any]:
    """Describe an input or an output in built-in types. A dynamic size is None."""
    shape = [None if size < 0 else int(size) for size in details["shape_signature"]]
    return {"names": [name], "shape": shape, "dtype": dtype_name(np.dtype(details["dtype"]))}


class _Session:
    """A .tflite model, given as a path or as bytes, in an interpreter that uses so many `threads`."""

    def __init__(self, model: str | bytes, threads: int) -> None:
        # The default delegate returns garbage shapes for an empty batch.
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        source = {"model_content" if isinstance(model, bytes) else "model_path": model}
        self._interpreter = interpreter = Interpreter(
            **source, num_threads=threads, experimental_op_resolver_type=plain
        )
        interpreter.allocate_tensors()
        self._inputs = {details["name"]: details for details in interpreter.get_input_details()}
        self._outputs = {details["name"]: details for details in interpreter.get_output_details()}
        if len(interpreter.get_signature_list()) == 1:  # a signature has the names that its author chose
            signature = interpreter.get_signature_runner()
            self._inputs, self._outputs = signature.get_input_details(), signature.get_output_details()
            del signature  # while it lives, tensors cannot be resized

    def abandon(self) -> None:
        """Do nothing, since LiteRT cannot be interrupted."""

    def describe(self) -> dict[str, Any]:
        tensors = self._interpreter.get_tensor_details()
        return {
            "inputs": [_port(*named) for named in self._inputs.items()],
            "outputs": [_port(*named) for named in self._outputs.items()],
            "quantised": any(len(tensor["quantization_parameters"]["scales"]) for tensor in tensors),
            "float16": any(tensor["dtype"] == np.float16 for tensor in tensors),
        }

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        interpreter = self._interpreter
        for name, details in self._inputs.items():
            interpreter.resize_tensor_input(details["index"], feed[name].shape, strict=True)
        interpreter.allocate_tensors()
        for name, details in self._inputs.items():
            if feed[name].size:
                interpreter.set_tensor(details["index"], feed[name])
        interpreter.invoke()
        return {name: self._read(details["index"]) for name, details in self._outputs.items()}

    def _read(self, index: int) -> Any:
        details = next(other for other in self._interpreter.get_output_details() if other["index"] == index)
        is_empty = 0 in details["shape"]  # it has no buffer to read
        return np.zeros(details["shape"], details["dtype"]) if is_empty else self._interpreter.get_tensor(index)
