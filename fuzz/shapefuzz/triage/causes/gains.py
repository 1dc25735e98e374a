"""Tries out the advice that goes with a cause: does the failing input then get through the whole graph?

A finder shows only that an edit takes the input past the node that raised. A later node may hold the same limit, as
the weights of a Gemm do, and then the advice gains no size.
"""

import dataclasses
import math
from collections.abc import Callable

from hypothesis_onnx.shapes import refusals
from hypothesis_onnx.shapes.concrete import ShapeRun
from shapefuzz.core.causes import Cause, Why
from shapefuzz.triage.causes.contrast import Contrast

Finder = Callable[[Contrast], Cause | None]

# The advice for these is an edit whose effect on the shapes is known. Their finders try it with `Contrast.cures`.
_TRIED_ON_SHAPES = {
    Why.AMBIGUOUS_WILDCARD,
    Why.BAKED_AT_AXIS,
    Why.BAKED_BATCH,
    Why.BAKED_INTO_TARGET,
    Why.BAKED_SIDES,
    Why.CONSTANT_BOUNDS,
    Why.CONSTANT_STATE,
    Why.DROPS_EVERY_AXIS,
    Why.DROPS_TRACED_AXIS,
    Why.FEWER_THAN_K,
    Why.FIXED_WINDOW,
    Why.FROZEN_PADDING,
    Why.IDLE_PADDING,
    Why.MAKES_CONSTANT,
    Why.MORE_WINDOWS,
    Why.PADS_NEEDLESSLY,
    Why.STRETCHES_TO_CONSTANT,
    Why.UPSAMPLES_ROUNDED,
    Why.UPSAMPLES_TO_MISFIT,
}
# These two have the same advice.
_OF_UPSAMPLERS = {Why.UPSAMPLES_ROUNDED, Why.UPSAMPLES_TO_MISFIT}
# The advice for these rewrites a loop, which cannot be tried.
_OF_LOOPS = {Why.CONSTANT_PARTS, Why.CONSTANT_TRIP_COUNT, Why.UNROLLED}
# Layers repeat, so advice may have to be followed many times. All those rounds may pass over this many nodes.
_MOST_NODES = 6000


def with_advice_tried(cause: Cause, contrast: Contrast, finder: Finder) -> Cause:
    """Return the cause of an error, without its advice unless there is evidence that it makes the input run."""
    if cause.why in _OF_LOOPS:
        return dataclasses.replace(cause, has_advice=_only_the_loop_refuses(contrast))
    if cause.why not in _TRIED_ON_SHAPES:
        return cause
    rounds = max(1, _MOST_NODES // len(contrast.graph.nodes))
    for _ in range(rounds):
        if contrast.cured is None:
            break
        run = contrast.whole_run(contrast.cured)
        if not run.refusals:
            return dataclasses.replace(cause, has_advice=_is_followed(contrast, run))
        node = next(iter(run.refusals))
        later = contrast.after_cure(node)
        again = finder(later)
        is_alike = again is not None and (again.why is cause.why or {again.why, cause.why} == _OF_UPSAMPLERS)
        has_a_twin = again is not None and is_alike and again.node != cause.node  # the advice holds for that node too
        if _is_held_by_weights(contrast, run, node) and not has_a_twin:
            return dataclasses.replace(cause, has_advice=False, also_held_by=node)
        if not is_alike:
            break
        contrast = later
    return dataclasses.replace(cause, has_advice=False)


def runs_with_batch_kept(contrast: Contrast, reshape: str) -> bool:
    """Whether the failing input would run if a Reshape had the batch as its first size, and -1 as its last."""
    result, rows = contrast.graph.nodes[reshape].output[0], contrast.proof.rows
    made = contrast.shape(result) or ()
    if rows is None or rows.dim not in contrast.point or len(made) < 2 or 0 in made:
        return False
    leading = (contrast.point[rows.dim], *made[1:-1])
    last, remainder = divmod(math.prod(made), math.prod(leading))
    if remainder:
        return False
    run = contrast.whole_run({result: contrast.failing.tensors[result].like((*leading, last))})
    return not run.refusals and _is_followed(contrast, run)


def _is_followed(contrast: Contrast, run: ShapeRun) -> bool:
    """Whether the rules got to the outputs. Behind a node that they cannot follow, another may hold the limit."""
    return not run.doubts or all(run.knows(output.name) for output in contrast.graph.model.graph.output)


def _is_held_by_weights(contrast: Contrast, run: ShapeRun, node: str) -> bool:
    """Whether a node refuses because its weights are for another width."""
    weights = contrast.graph.nodes[node].input[1:2]
    return isinstance(run.refusals[node], refusals.WrongWidth) and not any(map(contrast.is_fed, weights))


def _only_the_loop_refuses(contrast: Contrast) -> bool:
    """Whether the steps of a traced loop are all that refuses the input, as far as the input gets."""
    if isinstance(contrast.refusal, refusals.PartsMisfit) and len(set(contrast.refusal.parts)) > 1:
        return False  # a loop takes equal steps, so these parts are fields of a record
    refusing = contrast.whole_run({}).refusals
    return all(contrast.graph.nodes[node].op_type == contrast.node.op_type for node in refusing)
