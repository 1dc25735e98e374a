"""The deciding cases for the checks of values: sizes at which a graph changes its ways without raising."""

from collections.abc import Iterator

from hypothesis_onnx.inputs.recipe import Recipe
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


def at_edges(oracle: Oracle) -> Iterator[tuple[Recipe, frozenset[str]]]:
    """Yield the cases on both sides of each edge, each with the costly checks that it is most about."""
    proof = oracle.proof
    rows = proof.rows
    conditions = [edge.condition for edge in own_edges(oracle.variant, proof.analysis.edges)]
    conditions += [suspect.when for suspect in rows.flow.suspects if suspect.when != TRUE] if rows else []
    if not conditions:
        return
    for base in oracle.bases:
        smallest = batched(proof, smallest_valid(proof, base))
        for condition in dict.fromkeys(conditions):
            # An edge in an input's value is left to the patterns of that input.
            if condition.variables <= oracle.space.point(smallest).keys():
                yield from _around(oracle, smallest, condition)


def _around(oracle: Oracle, smallest: Recipe, condition: Condition) -> Iterator[tuple[Recipe, frozenset[str]]]:
    proof, space, decoding = oracle.proof, oracle.space, _decoding_dims(oracle)
    try:
        dims = space.free_condition(condition).variables & space.dims.keys()
    except TooComplexError:
        return
    is_of_the_past = decoding is not None and decoding[0] in dims
    if decoding and is_of_the_past:  # one long past, and then one step
        first = proof.nearest(smallest, condition, keep=[decoding[1]]) or proof.nearest(smallest, condition)
    else:
        first = proof.nearest(smallest, condition)
    if first is None:
        return
    grown = [label for label in dims if first.sizes[label] > smallest.sizes[label]]
    if grown and proof.rows and proof.rows.dim not in dims:
        first = proof.nearest(space.resized(first, {proof.rows.dim: 1}), condition) or first
    kinds = COSTLY_KINDS
    if proof.rows and dims == {proof.rows.dim}:
        kinds = frozenset({"batch_mixing"})
    elif decoding and dims & set(decoding):
        kinds = frozenset({"step_mismatch"})
    before = space.resized(first, {label: first.sizes[label] - 1 for label in grown})
    beyond = space.resized(first, {label: int(first.sizes[label] * _BEYOND) + 2 for label in grown})
    for recipe in dict.fromkeys([before, first, beyond]):
        if (inside := proof.nearest(recipe)) and not space.unusual_input(inside):
            yield inside, kinds


def long_pasts(oracle: Oracle) -> Iterator[Recipe]:
    """For a decoder, yield one step after a long past: of the usual lengths, and of the longest that is stated."""
    decoding = _decoding_dims(oracle)
    if decoding is None:
        return
    proof, past = oracle.proof, decoding[0]
    smallest = smallest_valid(proof, oracle.bases[0])
    stated = oracle.space.intended_sizes[past].high
    for size in sorted({*_LONG_PASTS, stated or _LONG_PASTS[-1]}):
        wanted = oracle.space.resized(smallest, {past: size})
        inside = _within_positions(oracle) & oracle.space.intended & at_least(variable(past), 1)
        found = proof.nearest(wanted, inside, keep=[decoding[1]])
        if found and not oracle.space.unusual_input(found):
            yield found


def _within_positions(oracle: Oracle) -> Condition:
    steps = oracle.space.generation
    return steps.limit if steps else TRUE


def as_one_call(oracle: Oracle, recipe: Recipe) -> Recipe:
    """A decoder's case with its past as tokens, as the check of steps runs it. Other cases stay as they are."""
    decoding = _decoding_dims(oracle)
    if decoding is None:
        return recipe
    past, new = decoding
    return recipe.resized({past: 0, new: recipe.sizes[past] + recipe.sizes[new]})


def _decoding_dims(oracle: Oracle) -> tuple[str, str] | None:
    """The dims of the cache and of the new tokens, for a decoder whose steps are checked from an empty cache."""
    space, state = oracle.space, oracle.variant.semantics.state
    if state is None or not state.is_decoder or not state.caches or state.switches:
        return None
    if "step_mismatch" not in oracle.checks.kinds:
        return None
    labels = [space.labels.get(Axis(*next(iter(axes.items())))) for axes in (state.caches, state.cut)]
    past, new = (space.formula(label) if label else None for label in labels)
    return (past, new) if isinstance(past, str) and isinstance(new, str) and past != new else None
