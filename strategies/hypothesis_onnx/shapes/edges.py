"""Finds the sizes from which a node behaves otherwise without raising, as when an index is clipped at 255.

Small inputs never get there, so a check of values would not see what happens beyond. Rules note each `Threshold` that
they meet. This module turns those into conditions on the dims of the inputs.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from hypothesis_onnx.shapes.conditions import TRUE, Condition, at_least
from hypothesis_onnx.shapes.elements import extent, varies
from hypothesis_onnx.shapes.facts import Effort, Facts, lower_limits
from hypothesis_onnx.shapes.shortening import shorten
from hypothesis_onnx.shapes.sizes import Expr, TooComplexError, has_unknown
from hypothesis_onnx.shapes.tensors import Shape

# Each edge costs the search a few runs of every check. Exports have up to a handful.
MOST_EDGES = 16
# Sizes up to this are tried anyway, so what changes among them is no edge.
SMALL_SIZE = 2
# No search runs an axis that is longer.
LARGE_SIZE = 2**22
# In steps of reasoning, for all thresholds of one path. It is about a fifth of a second.
MOST_EFFORT = 100_000


@dataclass(frozen=True)
class Threshold:
    """The node behaves otherwise once `excess` is positive for some element of a result that has this shape."""

    node: str
    excess: Expr
    shape: Shape


@dataclass(frozen=True)
class Edge:
    """The condition is false for small sizes. Where it holds, the node behaves otherwise."""

    node: str
    condition: Condition


def find_edges(thresholds: Iterable[Threshold], runs: Condition, least: Mapping[str, int]) -> Iterator[Edge]:
    """Yield the edges that an input can reach among the sizes at which the graph `runs`."""
    try:
        ordinary = Facts(Effort(MOST_EFFORT)).given(lower_limits(least))
        running = ordinary.given(runs)
        for threshold in thresholds:
            crossed = _crossed(threshold, ordinary)
            if _needs_large_sizes(crossed) and not running.refutes(crossed):
                yield Edge(threshold.node, shorten(crossed, ordinary))
    except TooComplexError:
        return  # edges only guide the search, so the rest may be left out


def _crossed(threshold: Threshold, facts: Facts) -> Condition:
    """Return where some element is past the threshold, or TRUE if that is not known."""
    if not varies(threshold.excess):
        return at_least(threshold.excess, 1)
    ends = extent(threshold.excess, threshold.shape, facts)
    return at_least(ends.high, 1) if ends else TRUE


def _needs_large_sizes(condition: Condition) -> bool:
    """Whether it is false for small sizes and true for large ones, as `length > 255` is and `a > b` is not.

    Only such an edge needs a case of its own, since the small sizes that are run in any case never cross it.
    """
    if has_unknown(condition):
        return False
    names = condition.variables
    ones = dict.fromkeys(names, 1)
    small = [ones, dict.fromkeys(names, SMALL_SIZE), *(ones | {name: SMALL_SIZE} for name in names)]
    large = [dict.fromkeys(names, size) for size in (LARGE_SIZE - 1, LARGE_SIZE)]
    return not any(map(condition.holds, small)) and all(map(condition.holds, large))
