"""Causes that lie in a Reshape's target."""

import onnx

from shapefuzz.core.causes import Cause, Why
from shapefuzz.triage.contrast import Contrast


def _target(contrast: Contrast, node: onnx.NodeProto) -> list[int]:
    return (contrast.numbers(node.input[1]) if node.op_type == "Reshape" and len(node.input) > 1 else None) or []


def bad_wildcard(contrast: Contrast) -> Cause | None:
    node, target = contrast.node, _target(contrast, contrast.node)
    if target.count(-1) > 1:
        return Cause(Why.TWO_WILDCARDS, node.name, (target,))
    if contrast.raised and -1 in target and 0 in target and 0 in (contrast.shape(node.input[0]) or ()):
        return Cause(Why.AMBIGUOUS_WILDCARD, node.name, (target,))
    return None


def baked_target(contrast: Contrast) -> Cause | None:
    """The first Reshape that kept a size which its input lost. One that ran counts only if the repair edits it."""
    suggestion = contrast.suggestion
    edited = {edit.node for edit in suggestion.repair.edits} if suggestion else set()
    for node in reversed(list(contrast.upstream("Reshape"))):
        is_failing = contrast.raised and node.name == contrast.node.name
        bad, good = contrast.shape(node.input[0]), contrast.shape(node.input[0], contrast.good)
        if not (target := _target(contrast, node)) or bad is None or 0 in bad:
            continue
        # With a -1 it fails only on a count that does not divide, which may well be meant. So may the
        # constants in a target that follows the failing dim.
        is_computed = contrast.numbers(node.input[1], contrast.good) not in (None, target)
        is_meant = -1 in target or contrast.is_periodic or is_computed
        if good not in (None, bad) and (node.name in edited or (is_failing and not is_meant)):
            lost = {was for was, now in zip(good or (), bad, strict=False) if was != now}
            if not contrast.is_fed(node.input[1]):
                folds = target[0] == 1 and -1 in target and bad[0] > 1 and good and good[0] == 1
                return Cause(Why.FOLDS_BATCH if folds else Why.CONSTANT_TARGET, node.name, (target, bad))
            if size := next((size for size in _constant_parts(contrast, node.input[1]) if size in lost), None):
                return Cause(Why.BAKED_INTO_TARGET, node.name, (target, size))
        if is_failing:
            return Cause(Why.TARGET_DOES_NOT_FIT, node.name, (target, bad))
    return None


def _constant_parts(contrast: Contrast, target: str) -> list[int]:
    maker = contrast.graph.producer.get(target)
    parts = [name for name in maker.input if not contrast.is_fed(name)] if maker and maker.op_type == "Concat" else []
    return [size for name in parts for size in contrast.numbers(name) or ()]


def folded_first_axis(contrast: Contrast) -> Cause | None:
    """The first axis of a Reshape's input changed, and that of its output did not."""
    for node in contrast.upstream("Reshape") if contrast.evidence.symptom.kind == "error" else ():
        given, was_given, made, was_made = (
            contrast.shape(name, trace) for name in (node.input[0], node.output[0]) for trace in (None, contrast.good)
        )
        if given and was_given and made and was_made and given[0] != was_given[0] and made[0] == was_made[0]:
            return Cause(Why.FOLDS_FIRST_AXIS, node.name, (was_given, was_made, given, made))
    return None
