"""The cause of two branches that take every k-th entry of one axis, each from its own start, and come out unequal."""

from typing import NamedTuple

from shapefuzz.core.causes import Cause, Why
from shapefuzz.triage.causes.contrast import Contrast
from shapefuzz.triage.causes.misfits import Misfit, misfits_of


class _Phase(NamedTuple):
    """A Slice keeps one entry in `step`, of an axis of this size."""

    node: str
    step: int
    size: int


def uneven_phases(contrast: Contrast) -> Cause | None:
    """Name the Slices behind two operands that disagree, if their step does not divide the axis which both cut.

    `x[0::2]` and `x[1::2]` differ in length if that of x is odd. Neither is wrong by itself.
    """
    misfits = misfits_of(contrast)
    for ours in misfits:
        theirs = next((each for each in misfits if each.shape == ours.other), None)
        axis = min(ours.wanted)
        if theirs is None or axis not in theirs.wanted:
            continue
        first, second = _phase_of(contrast, ours, axis), _phase_of(contrast, theirs, axis)
        if first and second and (first.step, first.size) == (second.step, second.size) and first.size % first.step:
            lengths = ours.shape[axis], theirs.shape[axis]
            return Cause(Why.UNEVEN_PHASES, first.node, (second.node, first.step, first.size, *lengths))
    return None


def _phase_of(contrast: Contrast, misfit: Misfit, axis: int) -> _Phase | None:
    """Return the Slice with a step that has set the size of an axis, if that size has only been passed on since."""
    value = misfit.value
    while node := contrast.graph.producer.get(value):
        value = next(filter(contrast.is_fed, node.input), "")
        given = contrast.shape(value) or ()
        if len(given) != len(misfit.shape):
            return None
        if given[axis] != misfit.shape[axis]:
            step = contrast.step_of(node)
            return _Phase(node.name, step, given[axis]) if step else None
    return None
