"""Follows an input's values through the operators that only move or shift them, and into subgraphs."""

import bisect
import itertools
from collections import deque
from collections.abc import Iterator

from hypothesis_onnx.model.graph import Graph, int_attribute
from hypothesis_onnx.ops import has_trait, operator_of
from hypothesis_onnx.ops.values import Flow, Use

# A table of categories has fewer columns than this. A wider one is a row of ids or a signal.
_MOST_COLUMNS = 64


def uses_of(name: str, graph: Graph) -> Iterator[Use]:
    """Yield every operand that receives this input's values, the nearest first."""
    width = graph.columns.get(name, 0)
    is_table = 1 < width <= _MOST_COLUMNS
    columns = tuple((column, 0.0) for column in range(width)) if is_table else ()
    start = Flow(columns=columns, is_table=is_table)
    pending = deque([(name, start)])
    seen = {_visit(name, start)}
    while pending:
        value, flow = pending.popleft()
        onward: list[tuple[str, Flow | None]] = [(alias, flow) for alias in graph.aliases.get(value, ())]
        for node, position in graph.consumers.get(value, ()):
            use = Use(node, position, flow, graph)
            yield use
            passes = operator_of(node).passes
            if passes and not _picks_other_columns(use, name):
                onward += zip(node.output, passes(use), strict=False)
        for output, reached in onward:
            if reached and _visit(output, reached) not in seen:
                seen.add(_visit(output, reached))
                pending.append((output, reached))


def _visit(value: str, flow: Flow) -> tuple[str, frozenset[int]]:
    """Return the key under which a value counts as visited: its name, and the input's columns that it still has.

    A value is followed once for each set of columns, since columns that were parted may meet again in it.
    """
    return value, frozenset(column for column, _ in flow.columns)


def _picks_other_columns(use: Use, name: str) -> bool:
    """Whether a node reads a table that was joined from inputs, and takes nothing that came from this one.

    Where `age` and `country` are joined, one column each, and a Gather takes column 1, it is true of `age`.
    """
    joined = use.graph.producer.get(use.operand(0))
    if not has_trait(use.node, "indexes one axis") or joined is None or joined.op_type != "Concat":
        return False
    picked = use.graph.constant(use.operand(1))
    axes = {int_attribute(joined, "axis"), use.get("axis", 0 if use.node.op_type == "Gather" else 1)}
    widths = [use.graph.columns.get(part, 0) for part in joined.input]
    if picked is None or not axes <= {1, -1} or name not in joined.input or not all(widths):
        return False
    ends = list(itertools.accumulate(widths))
    sources = {joined.input[bisect.bisect(ends, column % ends[-1])] for column in picked.tolist()}
    return name not in sources
