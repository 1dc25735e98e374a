"""Causes that lie in the target shape of a Reshape."""

import itertools
import math
from collections.abc import Iterator

import onnx

from hypothesis_onnx.shapes.concrete import Edit
from hypothesis_onnx.shapes.tensors import integers
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Shape
from shapefuzz.triage.causes.contrast import Contrast, numbers_in
from shapefuzz.triage.causes.lost_axes import emptied


def bad_wildcard(contrast: Contrast) -> Cause | None:
    """Name the failing Reshape if no size can be worked out for its -1."""
    node = contrast.node
    if node.op_type != "Reshape" or len(node.input) < 2:
        return None
    sizes = contrast.numbers(node.input[1]) or []
    if sizes.count(-1) > 1:
        return Cause(Why.TWO_WILDCARDS, node.name, (sizes,))
    if -1 not in sizes or 0 not in sizes or 0 not in (contrast.shape(node.input[0]) or ()):
        return None
    # Where the graph itself has emptied the tensor, this Reshape is only the first node to notice.
    if cause := emptied(contrast):
        return cause
    usual = contrast.passing_shape(node.output[0]) or ()
    if len(usual) == len(sizes):
        written_out = [was if size == -1 else size for size, was in zip(sizes, usual, strict=True)]
        contrast.cures(Edit({(node.name, 1): integers(written_out)}))
    return Cause(Why.AMBIGUOUS_WILDCARD, node.name, (sizes,))


def uneven_split(contrast: Contrast) -> Cause | None:
    """Name the failing Reshape if it splits an axis into blocks of a constant size that does not divide it.

    The passing input shows which sizes of the target each axis becomes.
    """
    node = contrast.node
    if node.op_type != "Reshape" or len(node.input) < 2:
        return None
    data, target = node.input[:2]
    shape, sizes = contrast.shape(data) or (), contrast.numbers(target) or []
    usual, usual_result = contrast.passing_shape(data) or (), contrast.passing_shape(node.output[0]) or ()
    # With an empty axis, any sizes would seem to be its parts.
    if len(shape) != len(usual) or len(sizes) != len(usual_result) or 0 in usual:
        return None
    constants = contrast.constant_parts(target)
    # In a constant target, a 1 only adds an axis.
    places = [place for place, size in enumerate(sizes) if size != 1 or contrast.is_fed(target)]
    for axis, size in enumerate(shape):
        for parts in _parts_of_axis(axis, usual, usual_result, places):
            for counting in parts:
                block = [sizes[place] for place in parts if place != counting]
                divisor = math.prod(block)
                is_constant = all(factor > 1 and factor in constants for factor in block)
                if is_constant and size % divisor and sizes[counting] in (-1, size // divisor):
                    return Cause(Why.CUTS_INTO_BLOCKS, node.name, (axis, shape, size, divisor))
    return None


def _parts_of_axis(axis: int, given: Shape, made: Shape, places: list[int]) -> Iterator[list[int]]:
    """Yield each run of two or more places in a Reshape's result that together hold one axis of its input."""
    for first, last in itertools.combinations(range(len(places)), 2):
        parts = places[first : last + 1]
        starts_there = math.prod(made[: parts[0]]) == math.prod(given[:axis])
        if starts_there and math.prod(made[place] for place in parts) == given[axis]:
            yield parts


def uncropped_padding(contrast: Contrast) -> Cause | None:
    """Name the last Pad before a failing Reshape, if that gets too many elements by just what the Pad added.

    Tracing drops the crop behind a padding into windows, if the traced size needed no padding.
    """
    node = contrast.node
    if node.op_type != "Reshape" or len(node.input) < 2:
        return None
    shape, sizes = contrast.shape(node.input[0]), contrast.numbers(node.input[1])
    behind = contrast.graph.ancestors(node.input[:1], by_value=True)
    pads = [each for each in contrast.upstream("resizes") if each.op_type == "Pad" and each.output[0] in behind]
    if not (shape and sizes and pads) or min(sizes) < 1:
        return None
    pad = pads[-1]
    given, padded = contrast.shape(pad.input[0]) or (), contrast.shape(pad.output[0]) or ()
    adds_nothing_elsewhere = contrast.passing_shape(pad.input[0]) == contrast.passing_shape(pad.output[0])
    is_the_excess = math.prod(shape) * math.prod(given) == math.prod(sizes) * math.prod(padded)
    if math.prod(given) < math.prod(padded) and adds_nothing_elsewhere and is_the_excess:
        return Cause(Why.PADDING_STAYS, pad.name, (given, padded, node.name))
    return None


def baked_target(contrast: Contrast) -> Cause | None:
    """Name the first Reshape whose target keeps a size that its input has only under the passing input."""
    for node in contrast.upstream("reshapes"):
        if node.op_type == "Reshape" and len(node.input) > 1 and (cause := _baked_into(contrast, node)):
            return cause
    return None


def _baked_into(contrast: Contrast, node: onnx.NodeProto) -> Cause | None:
    """Return the cause if this Reshape's input changes with the failing input, and its target does not follow."""
    data, target = node.input[:2]
    shape, sizes = contrast.shape(data), contrast.numbers(target)
    if not shape or not sizes or 0 in shape or contrast.passing_shape(data) in (None, shape):
        return None
    is_failing = node.name == contrast.node.name and node.name in contrast.failing.refusals
    is_constant = not contrast.is_fed(target)
    stale = _stale_constant(contrast, node, sizes, is_failing)
    if not is_constant:
        return stale
    # A constant target without a -1 takes one number of elements, which is reason enough.
    if stale is None and not (is_failing and -1 not in sizes):
        return None
    why = Why.FOLDS_BATCH if _folds_batch(contrast, data, sizes) else Why.CONSTANT_TARGET
    return Cause(why, node.name, (sizes, shape))


def _stale_constant(contrast: Contrast, node: onnx.NodeProto, sizes: list[int], is_failing: bool) -> Cause | None:
    """Name a constant of the target that is shown to stand where a size of the input belongs."""
    for old_size, new_sizes in _updated_targets(contrast, node, sizes):
        if node.name in contrast.repaired:  # a repair may need edits at several nodes, so that no single one cures
            return _baked_size(contrast, node, sizes, old_size)
        if _may_be_meant(contrast, node, sizes, is_failing):
            return None
        if contrast.cures(Edit({(node.name, 1): integers(new_sizes)})):
            return _baked_size(contrast, node, sizes, old_size)
    return _baked_sides(contrast, node, sizes, is_failing)


def _baked_size(contrast: Contrast, node: onnx.NodeProto, sizes: list[int], size: int) -> Cause:
    """Return the cause for a stale size, with its axis if computed sizes of the target have the same number."""
    places = [place for place, each in enumerate(sizes) if each == size]
    maker = contrast.graph.producer.get(node.input[1])
    if len(places) > 1 and maker and maker.op_type == "Concat" and len(maker.input) == len(sizes):
        constant = [place for place in places if not contrast.is_fed(maker.input[place])]
        if len(constant) == 1:
            return Cause(Why.BAKED_AT_AXIS, node.name, (sizes, size, constant[0]))
    return Cause(Why.BAKED_INTO_TARGET, node.name, (sizes, size))


def _baked_sides(contrast: Contrast, node: onnx.NodeProto, sizes: list[int], is_failing: bool) -> Cause | None:
    """Name two constants of the target that fold a number of cells which the input no longer has.

    With a -1 beside them the Reshape may run all the same, and a later node then gets the wrong number of features.
    """
    data, target = node.input[:2]
    if _may_be_meant(contrast, node, sizes, is_failing):
        return None
    constants = contrast.constant_parts(target)
    changes = zip(contrast.passing_shape(data) or (), contrast.shape(data) or (), strict=False)
    for (was, now), place in itertools.product(list(changes), range(len(sizes) - 1)):
        rows, columns = sizes[place : place + 2]
        are_sides = min(rows, columns) > 1 and rows in constants and columns in constants
        refolded = [*sizes[:place], now, 1, *sizes[place + 2 :]]
        is_stale = rows * columns == was and was != now
        if are_sides and is_stale and contrast.cures(Edit({(node.name, 1): integers(refolded)})):
            return Cause(Why.BAKED_SIDES, node.name, (sizes, rows, columns))
    return None


def _may_be_meant(contrast: Contrast, node: onnx.NodeProto, sizes: list[int], is_failing: bool) -> bool:
    """Whether the constants of a target may be the sizes of a block or a window, which the input is cut into."""
    target = node.input[1]
    has_changed = numbers_in(contrast.passing, target) not in (None, sizes)
    follows_the_input = has_changed or not contrast.dims_in(target).isdisjoint(contrast.changed_dims)
    # With a -1, a Reshape fails only on a number of elements that does not divide.
    return follows_the_input or contrast.is_periodic or (is_failing and -1 in sizes)


def _updated_targets(contrast: Contrast, node: onnx.NodeProto, sizes: list[int]) -> Iterator[tuple[int, list[int]]]:
    """Yield each constant that is a size of the passing input, with the target that has the failing size instead.

    If the failing input runs with such a target, that constant is a baked size.
    """
    data, target = node.input[:2]
    pairs = zip(contrast.passing_shape(data) or (), contrast.shape(data) or (), strict=False)
    # An axis of the result that changes in the very same way shows that the target does follow that size.
    result = node.output[0]
    followed = set(zip(contrast.passing_shape(result) or (), contrast.shape(result) or (), strict=False))
    constants = contrast.constant_parts(target)
    changes = []
    for was, now in dict.fromkeys((*pairs, *contrast.changed_dims.values())):
        if was != now and was in constants and (was, now) not in followed:
            changes.append((was, now))
    for was, now in changes:
        for place, size in enumerate(sizes):
            if size == was:
                yield was, [*sizes[:place], now, *sizes[place + 1 :]]
    if changes:  # several sizes may be stale at once, as both sides of a picture are
        yield changes[0][0], [dict(changes).get(size, size) for size in sizes]


def _folds_batch(contrast: Contrast, data: str, sizes: list[int]) -> bool:
    """Whether the data has several samples on its first axis, and the target puts them all in a single row."""
    rows, shape = contrast.proof.rows, contrast.shape(data) or ()
    if rows is None or sizes[0] != 1 or -1 not in sizes:
        return False
    return contrast.changed_dims.get(rows.dim) == (1, shape[0])
