"""The cases that take a pipeline's cached steps through the positions, from the first to the last."""

import contextlib
from collections.abc import Iterator

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.model.signature import Axis
from shapefuzz.core.budget import Budget
from shapefuzz.core.stopping import OutOfTime
from shapefuzz.pipelines.layout import Generation
from shapefuzz.pipelines.working import generations_of
from shapefuzz.search.boundaries import batched
from shapefuzz.search.searching import Search

_KIND = "step_mismatch"
# Where nothing ends the positions, these lengths lie just past the windows that decoders usually have.
_LONG_SEQUENCES = (40, 80, 150, 280, 540)
# Beyond any table of positions.
_ENDLESS = 2**24
# The estimated seconds of the run at the end of the positions, of one at any other long length, and of all the
# runs together that take the positions one by one.
_END_SECONDS, _LONG_SECONDS, _WALK_SECONDS = 8, 1, 1
# The walk ends here however cheap the model is. Beyond, the graph's edges show where it changes its ways.
_LONGEST_WALK = 130


def step_through_positions(search: Search, budget: Budget) -> None:
    """Short sequences come first, since a fault is located much faster there."""
    oracle = search.oracle
    if not oracle.settings.wants(_KIND):
        return
    dims = dict.fromkeys(_token_dim(search, generation) for generation in generations_of(oracle.variant))
    with contextlib.suppress(OutOfTime):
        for dim in filter(None, dims):
            for recipe in _cases(search, dim):
                if any(kind == _KIND for kind, _ in search.log.failures):
                    return
                search.attempt(recipe, budget, also=[_KIND])


def _token_dim(search: Search, generation: Generation) -> str | None:
    space = search.oracle.space
    label = space.labels.get(Axis(generation.tokens, 1))
    dim = space.formula(label) if label else None
    return dim if isinstance(dim, str) else None


def _cases(search: Search, dim: str) -> Iterator[Recipe]:
    oracle = search.oracle
    proof, base = oracle.proof, oracle.bases[0]
    steps = len(generations_of(oracle.variant)[0].steps)

    def of_length(length: int, like: Recipe = base) -> Recipe:
        return proof.nearest(oracle.space.resized(like, {dim: length})) or base

    # Each case takes its steps at its last positions, so these lengths leave none out.
    yield of_length(steps + 1)
    left = float(_WALK_SECONDS)
    rows = batched(proof, base)
    for recipe in dict.fromkeys(of_length(length, rows) for length in range(steps + 1, _LONGEST_WALK, steps)):
        left -= oracle.workload(recipe).seconds
        if left < 0:
            break
        yield recipe

    end = of_length(_ENDLESS)
    if end.sizes[dim] < _ENDLESS and oracle.workload(end).seconds <= _END_SECONDS:
        yield end
    else:
        long = [of_length(length) for length in _LONG_SEQUENCES]
        yield from [recipe for recipe in long if oracle.workload(recipe).seconds <= _LONG_SECONDS][-1:]
