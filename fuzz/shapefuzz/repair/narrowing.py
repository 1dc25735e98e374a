"""Makes sure that a repaired model takes every input that the original took.

A plan is made under the ties between dims that the analysis inferred. The original may also run outside those ties, as
where one side of a broadcast is 1. An edit that is right under the ties can then break it.
"""

import dataclasses
import itertools
from collections.abc import Iterator

from hypothesis_onnx.analysis import Analysis, analyse
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space, shapes_of
from hypothesis_onnx.shapes.conditions import Condition, all_of, equal
from hypothesis_onnx.shapes.sizes import TooComplexError, variable
from shapefuzz.core.repairs import NoRepairError, Note, Obstacle
from shapefuzz.model.variant import Variant

# Each dim is tried at these sizes, in case the analysis of the copy has missed a guard.
_SMALL_SIZES = (1, 2, 3)
# Each condition costs one search for sizes, and at most one run of the copy. A decoder can have hundreds of dims.
_MOST_CONDITIONS = 48
# A larger input is run only if it is no larger than the one that is known to work.
_MOST_ELEMENTS = 2**24


def require_no_narrowing(original: Variant, repaired: Variant, space: Space, analysis: Analysis, base: Recipe) -> None:
    """Raise NoRepairError if an input is found on which the original runs and the copy does not.

    `analysis` is that of the original, and `base` is an input on which it runs. Only the sizes that the file declares
    and the user allows are tried.
    """
    # The user's file takes a relaxed dim only at its old size.
    relaxed = original.working.relaxed
    if set(space.labels.values()) <= relaxed.keys():
        return
    original_runs = analysis.formula & all_of(equal(variable(dim), size) for dim, size in relaxed.items())
    untied = _without_inferred_ties(space)
    sizes = space.all_sizes(base)
    # A size of 1 passes wherever there is a broadcast, so the search starts from larger ones.
    start = base.resized({dim: max(2, sizes[dim]) for dim in untied.dims})

    known = untied.point(start).keys()
    most_elements = max(_MOST_ELEMENTS, space.elements(base))
    tried: set[Recipe] = set()
    for condition in itertools.islice(_conditions_to_try(repaired, untied), _MOST_CONDITIONS):
        if not condition.variables <= known:
            continue
        try:
            recipe = untied.nearest(start, original_runs & condition, untied.least)
        except TooComplexError:
            continue
        if recipe is None or recipe in tried or untied.elements(recipe) > most_elements:
            continue
        tried.add(recipe)
        feed = untied.feed(recipe)
        if not repaired.run(feed).ok and original.run(feed).ok:
            raise NoRepairError(Note(Obstacle.NARROWS, None, (shapes_of(feed),)))


def _without_inferred_ties(space: Space) -> Space:
    """Keep only the ties and constraints that the user stated, or that the names of the dims spell.

    The original may run off an inferred tie too, as by broadcasting, and the copy must not lose those inputs.
    """
    for label, tie in list(space.ties.items()):
        if tie.basis not in ("stated", "named"):
            space = space.untie(label)
    stated = tuple(constraint for constraint in space.constraints if constraint.basis == "stated")
    return dataclasses.replace(space, branch_ties=(), constraints=stated)


def _conditions_to_try(repaired: Variant, space: Space) -> Iterator[Condition]:
    """Yield conditions on the sizes: first those under which the copy is predicted to fail, and then small sizes.

    An input is made for each, to look for one that the original runs and the repaired copy does not.
    """
    sizes = {axis: variable(label) for axis, label in space.labels.items()}
    for demand in analyse(repaired.graph, space.inputs, sizes).formula.conjuncts:
        yield ~demand
    for size in _SMALL_SIZES:
        for dim in space.dims:
            yield equal(variable(dim), size)
