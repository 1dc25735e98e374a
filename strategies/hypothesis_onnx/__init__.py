"""Hypothesis strategies for the inputs of an ONNX model."""

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.strategies import from_model

__all__ = ["InputError", "from_model"]
