"""Candidate rewrites of the nodes that only change a shape: Reshape, Flatten, Squeeze and Unsqueeze."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hypothesis_onnx.shapes.sizes import Size, evaluate, product
from hypothesis_onnx.shapes.tensors import Shape
from shapefuzz.core.repairs import Doubt, Edit
from shapefuzz.repair.batch_moves import reordered
from shapefuzz.repair.factors import Preference, TargetLayout, target_layouts
from shapefuzz.repair.layouts import shape_of, without_batch
from shapefuzz.repair.rewrites import NodeRewrite


class _Option(NamedTuple):
    preference: Preference
    result: TargetLayout
    needs_edit: bool


def candidates(rewrite: NodeRewrite) -> list[NodeRewrite]:
    """Return the ways to rewrite a reshaping node, the likeliest first."""
    traced, dims = rewrite.traced, rewrite.data.dims
    # Without axes, a Squeeze drops every axis of size 1, and so a batch of 1 too.
    if rewrite.op == "Squeeze" and not rewrite.numbers(1, "axes") and 1 not in rewrite.inputs:
        return [_squeeze_with_named_axes(rewrite)]
    target = _target_of(rewrite)
    if target is None or not any(map(traced.has_freed_dim, dims)) or 0 in map(traced.value, dims):
        return []
    options = _options(rewrite, target)
    if not options:
        return _with_input_sizes(rewrite, target)

    # Running the rows alone confirms where the batch goes. Only a choice of where a side goes is a guess.
    is_ambiguous = len({shape_of(without_batch(option.result.layout, traced)) for option in options}) > 1
    target_follows_sides = any(entry == -1 or traced.has_side(entry) for entry in target)
    found = []
    for option in options:
        candidate = _with_new_target(rewrite, target, option.result) if option.needs_edit else rewrite
        candidate = candidate.with_layout(option.result.layout)
        if is_ambiguous and (option.needs_edit or not target_follows_sides):
            shape = shape_of(option.result.layout)
            candidate = candidate.with_shapes_note(Doubt.GUESSED, target, shape).with_guess(shape)
        found.append(candidate)
    return found


def _options(rewrite: NodeRewrite, target: Sequence[Size]) -> list[_Option]:
    """Return the layouts that a reshape's result may have without contradicting its old target, the likeliest first.

    The old target and each new shape are compared at two points: with all dims grown, and with only those grown that
    are not being freed.
    """
    traced, dims = rewrite.traced, rewrite.data.dims
    all_scaled = traced.scaled_point
    others_scaled = all_scaled | {dim: traced.point[dim] for dim in traced.freed}
    old_at_all_scaled = _result_shape(target, dims, all_scaled)
    old_at_others_scaled = _result_shape(target, dims, others_scaled)
    computed_axes = [axis for axis, entry in enumerate(target) if traced.has_freed_dim(entry)]

    options = []
    for result in target_layouts(rewrite, target, _result_shape(target, dims, traced.point)):
        shape = shape_of(result.layout)
        new_at_all_scaled = [evaluate(size, all_scaled) for size in shape]
        # An entry that is computed from a freed dim was not baked, so it must stay.
        if any(new_at_all_scaled[axis] != old_at_all_scaled[axis] for axis in computed_axes):
            continue
        # With the freed dims as traced, the node must do what it did, whatever the other dims are.
        if [evaluate(size, others_scaled) for size in shape] != old_at_others_scaled:
            continue
        needs_edit = new_at_all_scaled != old_at_all_scaled or result.needs_transpose
        # A Reshape's -1 can absorb the batch by accident. The other operators name their axes, and are trusted.
        is_trusted = result.preference is Preference.NATURAL or rewrite.op != "Reshape"
        preference = Preference.UNCHANGED if is_trusted and not needs_edit else result.preference
        options.append(_Option(preference, result, needs_edit))
    return sorted(options, key=lambda option: option.preference)


def _with_input_sizes(rewrite: NodeRewrite, target: Sequence[Size]) -> list[NodeRewrite]:
    """Guess that each number of the target is the input's size that had this value.

    This is for a Reshape whose axes do not line up with the input's factors. Attention with relative positions, for
    example, turns `[n, n + 1]` into `[n + 1, n]`.
    """
    traced, dims = rewrite.traced, rewrite.data.dims
    if rewrite.op != "Reshape" or not any(map(traced.has_side, dims)):
        return []
    size_by_value: dict[Size, Size] = {traced.value(size): size for size in reversed(dims)}
    new = [size_by_value.get(entry, entry) for entry in target]
    if new == target or product(new) != product(dims):
        return []
    return [rewrite.with_numbers(1, new).with_shapes_note(Doubt.GUESSED, target, new)]


def _squeeze_with_named_axes(rewrite: NodeRewrite) -> NodeRewrite:
    """Name the axes of a Squeeze that has none, so that it no longer drops a dynamic axis that happens to be 1."""
    traced, dims = rewrite.traced, rewrite.data.dims
    if all(isinstance(size, int) for size in dims):
        return rewrite
    axes = [axis for axis, size in enumerate(dims) if traced.value(size) == 1 and not traced.has_batch(size)]
    if not axes:
        return rewrite.with_operator("Identity")
    axes_are_an_input = rewrite.context.opset >= 13
    named = rewrite.with_numbers(1, axes) if axes_are_an_input else rewrite.with_operator("Squeeze", axes=axes)
    return named.with_shapes_note(Edit.NAMES_AXES, axes)


def _target_of(rewrite: NodeRewrite) -> list[Size] | None:
    """Return the target of a Reshape that does what this Reshape, Flatten, Squeeze or Unsqueeze does, if known.

    One search for rewrites then serves all four operators.
    """
    dims = list(rewrite.data.dims)
    if rewrite.op == "Reshape":
        return rewrite.numbers(1)
    if rewrite.op == "Flatten":
        cut = rewrite.attribute("axis", 1)
        return [product(dims[:cut]), product(dims[cut:])]
    numbers = rewrite.numbers(1, "axes")
    if numbers is None:
        return None
    axes = [rewrite.traced.value(number) for number in numbers]
    if rewrite.op == "Squeeze":
        dropped = {axis % len(dims) for axis in axes}
        return [size for axis, size in enumerate(dims) if axis not in dropped]
    rank = len(dims) + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        dims.insert(axis, 1)
    return dims


def _result_shape(target: Sequence[Size], dims: Shape, point: Mapping[str, int]) -> list[int]:
    """Return the shape that a target gives at a point: 0 copies the input's size, and -1 takes what is left."""
    sizes = [evaluate(dims[axis] if entry == 0 else entry, point) for axis, entry in enumerate(target)]
    stated = math.prod(size for size in sizes if size != -1)
    rest = evaluate(product(dims), point) // max(1, stated)
    return [rest if size == -1 else size for size in sizes]


def _with_new_target(rewrite: NodeRewrite, old_target: Sequence[Size], result: TargetLayout) -> NodeRewrite:
    """Return the node as a Reshape that gives this layout, with a Transpose before it if the batch has to move."""
    shape = shape_of(result.layout)
    if result.needs_transpose:
        rewrite = rewrite.with_shapes_note(Edit.MOVES_BATCH, rewrite.data.dims, shape)
        rewrite = rewrite.with_operand(0, reordered(rewrite.data, result.layout, rewrite.traced))
    target = _simplest_target(rewrite, old_target, shape)
    if rewrite.op != "Reshape":
        rewrite = rewrite.with_operator("Reshape")
    return rewrite.with_numbers(1, target)


def _simplest_target(rewrite: NodeRewrite, old_target: Sequence[Size], shape: Shape) -> list[Size]:
    """Return a Reshape's target for a shape, with 0 and -1 in place of the dynamic sizes where they can say it.

    `[batch, 4, 8]` becomes `[-1, 4, 8]`. Such a constant target needs no new nodes.
    """
    dims = rewrite.data.dims
    target = list(shape)
    dynamic_axes = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    if len(dynamic_axes) == 1:
        target[dynamic_axes[0]] = -1
        return target

    copied_axes = []
    if not rewrite.attribute("allowzero"):
        copied_axes = [axis for axis in dynamic_axes if axis < len(dims) and dims[axis] == shape[axis]]
    # A -1 cannot be worked out beside a size of 0. A freed dim is never 0, but another dim may be, as a cache is.
    may_use_wildcard = -1 in old_target or all(rewrite.traced.has_freed_dim(shape[axis]) for axis in dynamic_axes)
    if may_use_wildcard and len(dynamic_axes) - len(copied_axes) <= 1:
        for axis in dynamic_axes:
            target[axis] = 0 if axis in copied_axes else -1
    return target
