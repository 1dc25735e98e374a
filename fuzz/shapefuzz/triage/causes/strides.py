"""Finds the stride that has rounded a size, so that scaling it up again does not bring the old size back."""

from typing import NamedTuple

import onnx

from hypothesis_onnx.model.graph import attribute
from shapefuzz.triage.causes.contrast import Contrast


class Rounding(NamedTuple):
    node: str
    stride: int
    # The size of the axis that the node gets.
    size: int


def first_rounding(contrast: Contrast, later: onnx.NodeProto) -> Rounding | None:
    """Return the first node before a later one whose stride divides a side of the passing input, but not this one.

    A stride in front of the fork rounds both operands of the failing node alike, and so is not why they differ.
    """
    graph = contrast.graph
    operands = [graph.ancestors([name], by_value=True) for name in contrast.node.input if contrast.is_fed(name)]
    shared = set.intersection(*operands) if len(operands) > 1 else set()
    behind = graph.ancestors(later.input[:1], by_value=True) - shared
    for node in contrast.upstream("slides window"):
        if node.output[0] not in behind:
            continue
        failing = contrast.shape(node.input[0]) or ()
        given, made = (contrast.passing_shape(name) or () for name in (node.input[0], node.output[0]))
        sides = zip(attribute(node, "strides", []), failing[2:], given[2:], made[2:], strict=False)
        for stride, size, usual_size, usual_result in sides:
            if size % stride and usual_size == stride * usual_result:
                return Rounding(node.name, stride, size)
    return None
