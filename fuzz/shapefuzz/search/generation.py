"""The cases that take a pipeline's cached steps through the positions, from the first to the last."""

import contextlib
from collections.abc import Callable, Iterator

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.model.signature import Axis
from shapefuzz.core.budget import Budget
from shapefuzz.core.stopping import OutOfTime
from shapefuzz.pipelines.layout import Generation
from shapefuzz.pipelines.working import generations_of
from shapefuzz.search.boundaries import batched
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.searching import Search

_KIND = "step_mismatch"
# Where nothing ends the positions, these lengths lie just past the windows that decoders usually have.
_LONG_SEQUENCES = (40, 80, 150, 280, 540, 1060)
# Beyond any table of positions.
_ENDLESS = 2**24
# The estimated seconds of the run at the end of the positions, of one at any other long length, and of all the
# runs together that take the positions one by one.
_END_SECONDS, _LONG_SECONDS, _WALK_SECONDS = 8, 1, 1
# The walk ends here however cheap the model is. Beyond, the graph's edges show where it changes its ways.
_LONGEST_WALK = 130


def step_at_both_ends(search: Search, budget: Budget) -> None:
    """Take the first steps of a generation, and the last. A fault is located much faster in the first."""
    _run(search, budget, _ends)


def step_through_positions(search: Search, budget: Budget) -> None:
    """Take a step at each position in turn, as far as that is cheap."""
    _run(search, budget, _walk)


def _run(search: Search, budget: Budget, cases: Callable[[Oracle, str, int], Iterator[Recipe]]) -> None:
    """Run the cases that a function yields for each dim of tokens, until the check of steps fails or time is up."""
    oracle = search.oracle
    if not oracle.settings.wants(_KIND):
        return
    steps_by_dim = {_token_dim(oracle, each): len(each.steps) for each in generations_of(oracle.variant)}
    with contextlib.suppress(OutOfTime):
        for dim, steps in steps_by_dim.items():
            if dim is None:
                continue
            for recipe in cases(oracle, dim, steps):
                if any(kind == _KIND for kind, _ in search.log.failures):
                    return
                search.attempt(recipe, budget, also=[_KIND])


def _token_dim(oracle: Oracle, generation: Generation) -> str | None:
    """Return the free dim that counts a generation's tokens, if it is one."""
    label = oracle.space.labels.get(Axis(generation.tokens, 1))
    dim = oracle.space.formula(label) if label else None
    return dim if isinstance(dim, str) else None


def _of_length(oracle: Oracle, like: Recipe, dim: str, length: int) -> Recipe:
    """The input that runs and comes nearest to this number of tokens."""
    return oracle.proof.nearest(oracle.space.resized(like, {dim: length})) or like


def _ends(oracle: Oracle, dim: str, steps: int) -> Iterator[Recipe]:
    """Yield the shortest sequence that has room for the steps, and then the longest that the positions allow.

    If nothing ends them, or their end costs too much, the longest of the usual lengths that is cheap takes its place.
    """
    base = oracle.bases[0]
    yield _of_length(oracle, base, dim, steps + 1)
    end = _of_length(oracle, base, dim, _ENDLESS)
    if end.sizes[dim] < _ENDLESS and oracle.workload(end).seconds <= _END_SECONDS:
        yield end
        return
    long = [_of_length(oracle, base, dim, length) for length in _LONG_SEQUENCES]
    cheap = [recipe for recipe in long if oracle.workload(recipe).seconds <= _LONG_SECONDS]
    if cheap:
        yield cheap[-1]


def _walk(oracle: Oracle, dim: str, steps: int) -> Iterator[Recipe]:
    """Yield ever longer sequences, `steps` tokens apart, until their estimated time is used up.

    Each case takes its steps at its last positions, so these lengths leave none out.
    """
    rows = batched(oracle.proof, oracle.bases[0])
    seconds = 0.0
    seen = set()
    for length in range(steps + 1, _LONGEST_WALK, steps):
        recipe = _of_length(oracle, rows, dim, length)
        if recipe not in seen:
            seen.add(recipe)
            seconds += oracle.workload(recipe).seconds
            if seconds > _WALK_SECONDS:
                return
            yield recipe
