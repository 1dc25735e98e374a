"""The cases at which wrong numbers are likeliest to start.

An edge is a condition on the sizes at which a graph changes its ways without raising, as where an index is clipped.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.signature import Axis
from hypothesis_onnx.shapes.conditions import TRUE, Condition, at_least
from hypothesis_onnx.shapes.sizes import TooComplexError, variable
from shapefuzz.checks import COSTLY_KINDS
from shapefuzz.pipelines.working import own_edges
from shapefuzz.search.boundaries import batched
from shapefuzz.search.deciding import smallest_valid
from shapefuzz.search.oracle import Oracle

# Somewhat past the windows and the context lengths that decoders usually have.
_LONG_PASTS = (80, 150, 280, 540, 1060)
# A fault that begins at an edge is faint there, and plain a little further on.
_BEYOND = 1.125


class _DecodingDims(NamedTuple):
    """A decoder's dims for the length of its cache, and for the number of new tokens."""

    past: str
    new: str


def at_edges(oracle: Oracle) -> Iterator[tuple[Recipe, frozenset[str]]]:
    """Yield the cases on both sides of each edge, each with the costly checks that it is most about."""
    proof, space = oracle.proof, oracle.space
    edges = [edge.condition for edge in own_edges(oracle.variant, proof.analysis.edges)]
    if proof.rows:  # the sizes at which a node starts to mix the samples are edges too
        edges += [suspect.when for suspect in proof.rows.flow.suspects if suspect.when != TRUE]
    edges += [at_least(variable(cutoff.dim), cutoff.longest + 1) for cutoff in oracle.variant.semantics.cutoffs]
    if not edges:
        return
    for base in oracle.bases:
        smallest = batched(proof, smallest_valid(proof, base))
        for edge in dict.fromkeys(edges):
            # An edge in an input's value is left to the value patterns of that input.
            if not edge.variables <= space.point(smallest).keys():
                continue
            try:
                dims = space.free_condition(edge).variables & space.dims.keys()
            except TooComplexError:
                continue
            for recipe in _around(oracle, smallest, edge, dims):
                yield recipe, _checks_for(oracle, dims)


def _around(oracle: Oracle, smallest: Recipe, edge: Condition, dims: frozenset[str]) -> Iterator[Recipe]:
    """Yield ordinary inputs that should run: just before an edge, at it, and a little beyond.

    For the edge `length > 64` they have the lengths 64, 65 and 75. `dims` are the free dims of the edge.
    """
    proof, space, decoding = oracle.proof, oracle.space, _decoding_dims(oracle)
    at_edge = None
    if decoding and decoding.past in dims:  # rather a long past than many new tokens, which cost far more
        at_edge = proof.nearest(smallest, edge, keep=[decoding.new])
    at_edge = at_edge or proof.nearest(smallest, edge)
    if at_edge is None:
        return
    grown = [label for label in dims if at_edge.sizes[label] > smallest.sizes[label]]
    if grown and proof.rows and proof.rows.dim not in dims:  # the batch has no part in it, and one row costs less
        at_edge = proof.nearest(space.resized(at_edge, {proof.rows.dim: 1}), edge) or at_edge
    before = space.resized(at_edge, {label: at_edge.sizes[label] - 1 for label in grown})
    beyond = space.resized(at_edge, {label: int(at_edge.sizes[label] * _BEYOND) + 2 for label in grown})
    for recipe in dict.fromkeys([before, at_edge, beyond]):
        runnable = proof.nearest(recipe)
        if runnable and not space.unusual_input(runnable):
            yield runnable


def _checks_for(oracle: Oracle, dims: frozenset[str]) -> frozenset[str]:
    """Return the costly checks that an edge in these dims is most likely to concern."""
    rows, decoding = oracle.proof.rows, _decoding_dims(oracle)
    if rows and dims == {rows.dim}:
        return frozenset({"batch_mixing"})
    if decoding and (decoding.past in dims or decoding.new in dims):
        return frozenset({"step_mismatch"})
    return COSTLY_KINDS


def long_pasts(oracle: Oracle) -> Iterator[Recipe]:
    """For a decoder, yield one step after a long past: of the usual lengths, and of the longest that is stated."""
    decoding = _decoding_dims(oracle)
    if decoding is None:
        return
    proof, past = oracle.proof, decoding.past
    smallest = smallest_valid(proof, oracle.bases[0])
    stated = oracle.space.intended_sizes[past].high
    for size in sorted({*_LONG_PASTS, stated or _LONG_PASTS[-1]}):
        wanted = oracle.space.resized(smallest, {past: size})
        inside = _within_positions(oracle) & oracle.space.intended & at_least(variable(past), 1)
        found = proof.nearest(wanted, inside, keep=[decoding.new])
        if found and not oracle.space.unusual_input(found):
            yield found


def _within_positions(oracle: Oracle) -> Condition:
    """Return the condition that a decoder's positions stay inside their table. TRUE if it has none."""
    steps = oracle.space.generation
    return steps.limit if steps else TRUE


def as_one_call(oracle: Oracle, recipe: Recipe) -> Recipe:
    """A decoder's case with its past as tokens, as the check of steps runs it. Other cases stay as they are."""
    decoding = _decoding_dims(oracle)
    if decoding is None:
        return recipe
    past, new = decoding
    return recipe.resized({past: 0, new: recipe.sizes[past] + recipe.sizes[new]})


def _decoding_dims(oracle: Oracle) -> _DecodingDims | None:
    """The dims of the cache and of the new tokens, for a decoder whose steps are checked from an empty cache."""
    space, state = oracle.space, oracle.variant.semantics.state
    if state is None or not state.is_decoder or not state.caches or state.switches:
        return None
    if "step_mismatch" not in oracle.checks.kinds:
        return None
    past, new = _free_dim_of(space, state.caches), _free_dim_of(space, state.cut)
    return _DecodingDims(past, new) if past and new and past != new else None


def _free_dim_of(space: Space, axes: dict[str, int]) -> str | None:
    """Return the free dim on the first of these inputs' axes. None if its size is fixed, or a formula."""
    name, position = next(iter(axes.items()))
    label = space.labels.get(Axis(name, position))
    formula = space.formula(label) if label else None
    return formula if isinstance(formula, str) else None
