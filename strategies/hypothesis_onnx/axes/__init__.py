"""Follows one dynamic axis of the inputs through a graph, for every size at once. See docs/axes.md."""

from hypothesis_onnx.axes.flow import AxisFlow, Fate, How, Place, Suspect
from hypothesis_onnx.axes.following import follow_axis

__all__ = ["AxisFlow", "Fate", "How", "Place", "Suspect", "follow_axis"]
