"""Follows an input's values through the operators that only move or shift them, and into subgraphs."""

import bisect
import itertools
from collections import deque
from collections.abc import Iterator

from hypothesis_onnx.model.graph import Graph, int_attribute
from hypothesis_onnx.ops import operator_of
from hypothesis_onnx.ops.values import Flow, Shapes, Use

__all__ = ["Shapes", "uses_of"]

# A table of categories has fewer columns than this. A wider one is a row of ids or a signal.
_MOST_COLUMNS = 64


def uses_of(name: str, graph: Graph) -> Iterator[Use]:
    width = graph.columns.get(name, 0)
    columns = tuple((column, 0.0) for column in range(width if 1 < width <= _MOST_COLUMNS else 0))
    pending = deque([(name, Flow(columns=columns, is_table=bool(columns)))])
    # Columns that were parted may meet again in one value, each with an offset of its own.
    seen = {(name, frozenset(dict(columns)))}
    while pending:
        value, flow = pending.popleft()
        onward: list[tuple[str, Flow | None]] = [(alias, flow) for alias in graph.aliases.get(value, ())]
        for node, position in graph.consumers.get(value, ()):
            use = Use(node, position, flow, graph)
            yield use
            if (step := operator_of(node).passes) and not _picks_other_columns(use, name):
                onward += zip(node.output, step(use), strict=False)
        for output, reached in onward:
            if reached and (key := (output, frozenset(dict(reached.columns)))) not in seen:
                seen.add(key)
                pending.append((output, reached))


def _picks_other_columns(use: Use, name: str) -> bool:
    """Whether a node reads a table that was joined from inputs, and takes nothing that came from this one."""
    joined = use.graph.producer.get(use.operand(0))
    if use.node.op_type not in ("Gather", "ArrayFeatureExtractor") or joined is None or joined.op_type != "Concat":
        return False
    picked = use.graph.constant(use.operand(1))
    axes = {int_attribute(joined, "axis"), use.get("axis", 0 if use.node.op_type == "Gather" else 1)}
    widths = [use.graph.columns.get(part, 0) for part in joined.input]
    if picked is None or not axes <= {1, -1} or name not in joined.input or not all(widths):
        return False
    ends = list(itertools.accumulate(widths))
    return all(joined.input[bisect.bisect(ends, column % ends[-1])] != name for column in picked.tolist())
