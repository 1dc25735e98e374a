"""The axis rules. Importing this package enters them in the table."""

from hypothesis_onnx.axes.rules import classical, control, elementwise, indexing, layers, layout, reshaping, windows
from hypothesis_onnx.axes.table import RULES

__all__ = ["RULES", "classical", "control", "elementwise", "indexing", "layers", "layout", "reshaping", "windows"]
