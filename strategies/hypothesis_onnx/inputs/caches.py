"""The cache of GroupQueryAttention, which may grow by the new tokens, be allocated in advance, or slide."""

from typing import NamedTuple

from hypothesis_onnx.analysis import Analysis, Path
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.space import Constraint, Space
from hypothesis_onnx.model.graph import Graph, int_attribute
from hypothesis_onnx.shapes.conditions import at_least, at_most, equal
from hypothesis_onnx.shapes.sizes import Expr, Size, variables
from hypothesis_onnx.shapes.solver import solve

# The places of its operands.
_QUERY, _PAST_KEY, _TOTAL = 0, 3, 6


class FusedCache(NamedTuple):
    node: str
    new: Size
    # The length of the cache's tensors, whether or not all of it is in use.
    capacity: Size
    # The number of tokens so far, the new ones included.
    total: Size
    # It keeps only the latest tokens, so it takes any total.
    slides: bool


def find_fused_cache(space: Space, graph: Graph, analysis: Analysis) -> FusedCache | None:
    """Return the cache of the first layer, if the inputs' dims give its sizes. The other layers are fed alike."""
    for node in graph.nodes.values():
        if node.op_type == "GroupQueryAttention" and len(node.input) > _TOTAL:
            caches = (_read_cache(graph, node.name, path) for path in analysis.paths)
            cache = next(filter(None, caches), None)
            if cache is None:
                return None
            used = variables(cache.new) | variables(cache.capacity) | variables(cache.total)
            return cache if used <= set(space.labels.values()) else None
    return None


def _read_cache(graph: Graph, name: str, path: Path) -> FusedCache | None:
    """Return the sizes of one attention node's cache on a path, or None if the analysis has no formulas there."""
    node = graph.nodes[name]
    query, past, total = (path.tensors.get(node.input[place]) for place in (_QUERY, _PAST_KEY, _TOTAL))
    if not query or not past or not total:
        return None
    # The query is [batch, new, hidden], and the cache is [batch, heads, capacity, head size].
    if len(query.shape or ()) != 3 or len(past.shape or ()) != 4 or not total.contents:
        return None
    if not isinstance(total.contents[0], Expr):
        return None
    slides = bool(int_attribute(node, "sliding_window_cache"))
    return FusedCache(name, new=query.dims[1], capacity=past.dims[2], total=total.contents[0], slides=slides)


def is_preallocated(space: Space, cache: FusedCache) -> bool:
    """Return whether a cache cannot grow by the new tokens: its length is fixed, or the user's ranges rule that out."""
    if cache.slides or isinstance(cache.capacity, int):
        return cache.capacity != 0
    grows = equal(cache.total, cache.capacity + cache.new) & at_least(cache.new, 1)
    return solve(space.free_condition(space.allowed & grows), least=0) is None


def constrain_preallocated(space: Space, cache: FusedCache) -> Space:
    """Demand that the total covers the new tokens, and fits the cache unless that slides.

    The total stays a free dim, so that the cases are the steps of a generation loop.
    """
    space = space.constrained(Constraint(at_most(cache.new, cache.total), Basis.PROVED, cache.node))
    if cache.slides:
        return space
    return space.constrained(Constraint(at_most(cache.total, cache.capacity), Basis.PROVED, cache.node))
