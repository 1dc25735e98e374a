"""A state that some inputs return with a shape in which the model cannot take it back."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, equal
from hypothesis_onnx.shapes.simplify import simplify
from hypothesis_onnx.shapes.sizes import TooComplexError
from hypothesis_onnx.shapes.tensors import Tensor
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Results


class ShortState(NamedTuple):
    """An output that fits the input for which it is meant, except at the sizes `when`."""

    output: str
    input: str
    when: Condition
    # The smallest input of those sizes that ran.
    example: Recipe


def short_states(oracle: Oracle, results: Results) -> Iterator[ShortState]:
    """Yield each state of a fixed shape that comes back with another shape at some sizes, as after a short chunk.

    The check of steps cannot see that, since the model refuses such pieces and it then cuts others.
    """
    state, proof, space = oracle.variant.semantics.state, oracle.proof, oracle.space
    if state is None or len(state.pairings) != 1 or not proof.stands or not oracle.settings.wants("step_mismatch"):
        return
    ran = [recipe for recipe, result in results.items() if result.ran and not space.unusual_input(recipe)]
    for name, output in state.pairings[0].items():
        fits = TRUE if name in state.caches else _fitting_sizes(oracle, name, output)
        misfits = [recipe for recipe in ran if not fits.holds(space.point(recipe))]
        if 0 < len(misfits) < len(ran):  # an output that never fits was not meant to be fed back
            yield ShortState(output, name, simplify(~fits, proof.runs, proof.least), min(misfits, key=space.elements))


def _fitting_sizes(oracle: Oracle, name: str, output: str) -> Condition:
    """Return the sizes at which an output has each fixed size that an input declares. TRUE if that is not known."""
    analysis, space = oracle.proof.analysis, oracle.space
    declared, made = space.ports[name].shape or (), analysis.paths[0].tensors.get(output, Tensor()).shape or ()
    if len(analysis.paths) == 1 and len(declared) == len(made):
        with contextlib.suppress(TooComplexError):
            axes = zip(made, declared, strict=True)
            fits = space.free_condition(all_of(equal(size, fixed) for size, fixed in axes if isinstance(fixed, int)))
            if fits.variables <= space.dims.keys():
                return fits
    return TRUE
