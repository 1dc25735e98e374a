"""Reshape targets with a size baked in, and the target that would work."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from hypothesis_onnx.model.graph import graphs_in
from shapefuzz.checks.examiner import Examiner, symptoms_of
from shapefuzz.core.faults import Cause, Why
from shapefuzz.core.verdicts import Shape
from shapefuzz.model import surgery
from shapefuzz.triage.contrast import Contrast

_MOST_SUSPECTS = 3


def two_wildcards(contrast: Contrast) -> Cause | None:
    node = contrast.node
    target = contrast.numbers(node.input[1]) if node.op_type == "Reshape" and len(node.input) > 1 else None
    if not target or target.count(-1) < 2:
        return None
    shape = contrast.shape(node.input[0]) or ()
    first, last = target.index(-1), len(target) - 1 - target[::-1].index(-1)
    copied = [0 if size == -1 and axis < last else size for axis, size in enumerate(target)]
    targets = [copied]
    if shape and first == 0 and target.count(-1) == 2 and _has_one_dynamic_dim(contrast):
        rest = math.prod(shape[1:]) // max(1, math.prod(size for size in target if size > 0))
        targets.insert(0, [rest if axis == last else size for axis, size in enumerate(target)])
    working = next((new for new in targets if _remaining(contrast, node, new) == []), None)
    return Cause(Why.TWO_WILDCARDS, node.name, (target,), tuple(working) if working else None)


def baked_target(contrast: Contrast) -> Cause | None:
    suspects = (node for node in contrast.upstream("Reshape") if _is_suspect(contrast, node))
    later = contrast.graph.descendants(contrast.node.output)
    partial: Cause | None = None
    for node in itertools.islice(suspects, _MOST_SUSPECTS):
        target, is_failing = contrast.numbers(node.input[1]) or [], node.name == contrast.node.name
        # With a -1 it fails only on a count that does not divide, which may well be meant.
        is_meant = is_failing and (-1 in target or contrast.evidence.is_periodic)
        for axis, new in () if is_meant else _repairs(contrast, node):
            left = _remaining(contrast, node, new)
            if left == [] or (is_failing and node.name not in left):
                return _baked_cause(contrast, node, axis, new)
            # Another fault may wait behind this one.
            failing = [contrast.graph.nodes.get(name or "") for name in left]
            if all(other and other.name != contrast.node.name and later.issuperset(other.output) for other in failing):
                partial = partial or _baked_cause(contrast, node, axis, new)
        raised = is_failing and contrast.evidence.symptom.STOPS_A_TRACE
        if raised and 0 not in (shape := contrast.shape(node.input[0]) or ()):
            return Cause(Why.TARGET_DOES_NOT_FIT, node.name, (target, shape))
    return partial


def _baked_cause(contrast: Contrast, node: onnx.NodeProto, axis: int, new: list[int]) -> Cause:
    target = contrast.numbers(node.input[1]) or []
    if contrast.is_fed(node.input[1]):
        return Cause(Why.BAKED_INTO_TARGET, node.name, (target, target[axis]))
    why = Why.FOLDS_BATCH if axis == 0 and target[0] == 1 and -1 in target else Why.CONSTANT_TARGET
    return Cause(why, node.name, (target, contrast.shape(node.input[0])), tuple(new))


def ambiguous_wildcard(contrast: Contrast) -> Cause | None:
    node = contrast.node
    if node.op_type != "Reshape" or len(node.input) < 2 or 0 not in (contrast.shape(node.input[0]) or ()):
        return None
    if -1 not in (target := contrast.numbers(node.input[1]) or []) or 0 not in target:
        return None
    return Cause(Why.AMBIGUOUS_WILDCARD, node.name, (target,))


def folded_first_axis(contrast: Contrast) -> Cause | None:
    """The first axis of a Reshape's input changed, and that of its output did not."""
    for node in contrast.upstream("Reshape") if contrast.evidence.symptom.kind == "error" else ():
        given, was_given, made, was_made = (
            contrast.shape(name, trace) for name in (node.input[0], node.output[0]) for trace in (None, contrast.good)
        )
        if given and was_given and made and was_made and given[0] != was_given[0] and made[0] == was_made[0]:
            return Cause(Why.FOLDS_FIRST_AXIS, node.name, (was_given, was_made, given, made))
    return None


def _is_suspect(contrast: Contrast, node: onnx.NodeProto) -> bool:
    """Its input changed, and its target did not follow."""
    if len(node.input) < 2 or not (target := contrast.numbers(node.input[1])):
        return False
    bad, good = contrast.shape(node.input[0]), contrast.shape(node.input[0], contrast.good)
    if bad is None or good is None or bad == good:
        return False
    changed = {was for was, now in zip(good, bad, strict=False) if was != now}
    unmoved = target == contrast.numbers(node.input[1], contrast.good)
    return node.name == contrast.node.name or (unmoved and not changed.isdisjoint(target))


def _resolved(target: list[int], shape: Shape) -> list[int]:
    sizes = [shape[axis] if size == 0 and axis < len(shape) else size for axis, size in enumerate(target)]
    rest = math.prod(shape) // max(1, math.prod(size for size in sizes if size != -1))
    return [rest if size == -1 else size for size in sizes]


def _repairs(contrast: Contrast, node: onnx.NodeProto) -> Iterator[tuple[int, list[int]]]:
    """An axis whose size is baked in, with a target in which it follows the input."""
    bad, good = contrast.shape(node.input[0]) or (), contrast.shape(node.input[0], contrast.good) or ()
    target, before = contrast.numbers(node.input[1]) or [], contrast.numbers(node.input[1], contrast.good) or []
    if len(bad) != len(good) or len(target) != len(before) or 0 in bad:
        return
    sizes = _resolved(before, good)
    changed = [axis for axis in range(len(bad)) if bad[axis] != good[axis]]
    wanted = {*(good[axis] for axis in changed), math.prod(good[axis] for axis in changed)}
    baked = [axis for axis, size in enumerate(target) if size > 0 and size == before[axis]]
    baked = [axis for axis in baked if sizes[axis] in wanted]
    for axis in sorted(baked, key=lambda other: abs(other - changed[0]))[:2]:
        free = [-1 if place == axis else sizes[place] if size == -1 else size for place, size in enumerate(target)]
        copied = [[0 if place == axis else size for place, size in enumerate(target)]] * (axis in changed)
        yield from ((axis, new) for new in (free, *copied) if _keeps_what_worked(contrast, node, new))


def _keeps_what_worked(contrast: Contrast, node: onnx.NodeProto, new: list[int]) -> bool:
    """Writing out the old -1 is only safe when no other dim can change it."""
    shape, old = contrast.shape(node.input[0], contrast.roomy), contrast.numbers(node.input[1], contrast.roomy)
    if shape is None or old is None or (contrast.is_fed(node.input[1]) and -1 not in old):
        return True
    return _resolved(new, shape) == _resolved(old, shape)


def _has_one_dynamic_dim(contrast: Contrast) -> bool:
    axes = [name or str(axis) for port in contrast.variant.inputs for axis, name in port.dynamic_axes()]
    return len(set(axes)) <= 1


def _remaining(contrast: Contrast, node: onnx.NodeProto, target: list[int]) -> list[str | None]:
    """The nodes that still fail once this Reshape has the new target."""
    evidence = contrast.evidence
    edited = evidence.variant.edited(with_target(evidence.variant.model, node.name, target))
    examiner = Examiner(edited, [evidence.symptom.kind], evidence.stated)
    return [symptom.node for symptom in symptoms_of(examiner.verdicts(evidence.failing))]


def with_target(original: onnx.ModelProto, node: str, target: Sequence[int]) -> onnx.ModelProto:
    model = surgery.copy_of(original)
    name = f"{node}/repaired target"
    model.graph.initializer.append(numpy_helper.from_array(np.array(target, np.int64), name))
    for graph in graphs_in(model.graph):
        del graph.value_info[:]
        for other in graph.node:
            if other.name == node:
                other.input[1] = name
                del other.attribute[:]  # allowzero would change what a 0 means
    return model
