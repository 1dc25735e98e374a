"""Finds padding by `k - size % k`, which adds a whole period where the size is a multiple of k already.

It is what tracing leaves of `if size % k != 0: pad(...)`. The source may pad like that too, so it is only a doubt.
"""

import contextlib

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.ops import nodes_with
from hypothesis_onnx.shapes.conditions import Condition, equal
from hypothesis_onnx.shapes.sizes import Division, Size, TooComplexError, atoms, remainder


def sizes_without_a_whole_period(graph: Graph, analysis: Analysis) -> dict[Condition, str]:
    """Return the sizes at which an axis that is padded in this way gets no whole period, each with the first node."""
    found: dict[Condition, str] = {}
    for node in nodes_with(graph, "places"):
        for path in analysis.paths:
            operand, result = path.tensors.get(node.input[0]), path.tensors.get(node.output[0])
            if operand is None or result is None or not operand.shape or not result.shape:
                continue
            for size, padded in zip(operand.shape, result.shape, strict=False):
                if period := _period(size, padded):
                    found.setdefault(~equal(remainder(size, period), 0), node.name)
    return found


def _period(size: Size, padded: Size) -> int | None:
    """Return the k for which `padded` is `size + k - size % k`, if there is one."""
    for atom in atoms(padded):
        if isinstance(atom, Division) and isinstance(atom.divisor, int):
            with contextlib.suppress(TooComplexError):
                if padded == size + atom.divisor - remainder(size, atom.divisor):
                    return atom.divisor
    return None
