"""Causes that are simply the reason which a node's size rule gives for refusing its operands, or that it gives none."""

from hypothesis_onnx.shapes import refusals
from shapefuzz.core.causes import Cause, Why, facts
from shapefuzz.triage.causes.contrast import Contrast
from shapefuzz.triage.causes.mixing import is_behind_regrouping
from shapefuzz.triage.causes.reshapes import uneven_split


def overflow(contrast: Contrast) -> Cause | None:
    """Name the node that computes a size in a type that is too small for it."""
    guard = contrast.proof.analysis.predict(contrast.point).guard
    if guard is None or guard.node != contrast.node.name:
        return None
    refusal = guard.refusal_at(contrast.point)
    if not isinstance(refusal, refusals.Overflow) or not refusal.is_concrete:
        return None
    return Cause(Why.OVERFLOWS, refusal.source, facts(refusal.number, refusal.type_name, refusal.limit))


def only_once_optimised(contrast: Contrast) -> Cause | None:
    """Name a node that its size rule lets pass, if the input runs with optimisation off and fails again with it on."""
    variant, feed = contrast.oracle.variant, contrast.failing_feed
    if contrast.symptom.kind != "error" or contrast.has_empty_input or contrast.failing.refusals:
        return None
    if not variant.run(feed, optimise=False).ok or variant.run(feed).ok:
        return None
    return Cause(Why.FAILS_ONCE_OPTIMISED, contrast.node.name)


def own_reason(contrast: Contrast) -> Cause | None:
    """Name the failing node itself, if its reason says more than that its operands disagree."""
    node = contrast.node
    if not node.input or 0 in (contrast.shape(node.input[0]) or ()):
        return None  # the reason would only repeat that the operand is empty
    given = contrast.shape(node.input[0]) or ()
    match contrast.refusal:
        case refusals.WindowTooLarge(shape, window, padding) if any(padding):
            return Cause(Why.SMALLER_THAN_KERNEL_IF_PADDED, node.name, facts(shape, window, padding))
        case refusals.WindowTooLarge(shape, window):
            return Cause(Why.SMALLER_THAN_KERNEL, node.name, facts(shape, window))
        case refusals.FewerThanK(k, size):
            contrast.suppose_results(given)  # it keeps all that there are
            return Cause(Why.FEWER_THAN_K, node.name, facts(k, size))
        case refusals.RotatesTooMuch(rotated, size):
            return Cause(Why.ROTATES_TOO_MUCH, node.name, facts(rotated, size))
        case refusals.ReflectsTooMuch(shape, _):
            return Cause(Why.REFLECTS_TOO_MUCH, node.name, facts(shape))
        case refusals.SqueezesLongAxis(shape, axes):
            axis = next(axis for axis in axes if shape[axis] != 1)
            contrast.suppose_results(tuple(size for place, size in enumerate(given) if size != 1 or place not in axes))
            return Cause(Why.DROPS_TRACED_AXIS, node.name, facts(shape, axis))
        case refusals.NotDivisible(size, divisor):
            return Cause(Why.DOES_NOT_DIVIDE, node.name, facts(size, divisor))
        case refusals.PartsMisfit(parts, axis, shape) if not any(map(contrast.is_fed, node.input[1:])):
            return Cause(Why.CONSTANT_PARTS, node.name, facts(parts, axis, shape))
        # Below -1 a size means nothing, and then the count is not the trouble.
        case refusals.WrongCount(shape, target) if not any(isinstance(size, int) and size < -1 for size in target):
            if is_behind_regrouping(contrast):
                return None  # this Reshape may only be undoing what the earlier one got wrong
            return uneven_split(contrast) or Cause(Why.TARGET_DOES_NOT_FIT, node.name, facts(target, shape))
    return None
