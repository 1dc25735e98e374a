"""Finds the layouts that a Reshape's result may have, by assigning the factors of its input to the target's axes.

A Reshape keeps its elements in row-major order. So think of all factors, at their traced sizes, as lying on one
line, where a place is the product of all that comes before it. The input `[batch, 6, height]`, traced as `[2, 6, 8]`,
has the batch from 1 to 2 and the height from 12 to 96. The target `[4, 3, 8]` has axes from 1 to 4, from 4 to 12 and
from 12 to 96. Each factor goes to the axis that covers it, and constants fill the gaps: `[batch * 2, 3, height]`.
"""

import enum
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hypothesis_onnx.shapes.sizes import Size
from shapefuzz.repair.layouts import Layout, all_factors, with_batch
from shapefuzz.repair.rewrites import BatchPlacement, NodeRewrite
from shapefuzz.repair.traced import TracedSizes


class Preference(enum.IntEnum):
    """How likely a layout is, going by where it puts the batch. The smallest value is tried first."""

    # The node gives this layout without an edit.
    UNCHANGED = -1
    # The batch has an axis of its own, or has only one place to go.
    NATURAL = 0
    MOVED_TO_FIRST_AXIS = 1
    # The batch shares an axis in the way that the target or the plan's `BatchPlacement` suggests.
    SHARES_LIKELY_AXIS = 2
    MOVED_TO_LATER_AXIS = 3
    SHARES_OTHER_AXIS = 4
    INSIDE_AN_AXIS = 5
    # The last axis mostly holds the features.
    SHARES_LAST_AXIS = 6


class TargetLayout(NamedTuple):
    preference: Preference
    layout: Layout
    needs_transpose: bool = False


class _Factor(NamedTuple):
    """A factor that is no constant, with its place on the line and the target axis that it is assigned to."""

    start: int
    size: Size
    axis: int = 0


class _Axis(NamedTuple):
    """An axis of the target, with its stretch of the line."""

    start: int
    end: int
    # The target has -1 or a computed size here, which suggests that the axis is meant to vary.
    is_dynamic: bool


def target_layouts(rewrite: NodeRewrite, target: Sequence[Size], traced_shape: Sequence[int]) -> Iterator[TargetLayout]:
    """Yield each layout that the result may have. `traced_shape` is the shape that the target gave when traced."""
    traced = rewrite.traced
    axes = _target_axes(target, traced_shape)
    factors = _dynamic_factors(rewrite.data.layout, traced)
    # A batch of 1 has no length on the line, and could lie on several axes. It is placed after everything else.
    batch = None
    if traced.is_batch_one:
        batch = next((factor for factor in factors if factor.size == traced.batch_size), None)
    factors = [factor for factor in factors if factor != batch]

    assignments = [_assign_factors(factors, axes, traced, last_part_grows) for last_part_grows in (False, True)]
    for assigned in dict.fromkeys(assignments):
        if assigned is None:
            continue
        layout = _fill_with_constants(assigned, axes, traced)
        if layout is None:
            continue
        if batch is None:
            yield TargetLayout(Preference.NATURAL, layout)
        else:
            yield from _place_batch(rewrite, batch, assigned, axes, layout)


def _target_axes(target: Sequence[Size], traced_shape: Sequence[int]) -> list[_Axis]:
    """Return each axis of the target with its stretch of the line: [4, 3] covers 1 to 4, and 4 to 12."""
    edges = itertools.accumulate(traced_shape, operator.mul, initial=1)
    axes = []
    for entry, (start, end) in zip(target, itertools.pairwise(edges), strict=True):
        axes.append(_Axis(start, end, is_dynamic=entry == -1 or not isinstance(entry, int)))
    return axes


def _dynamic_factors(layout: Layout, traced: TracedSizes) -> list[_Factor]:
    """Return the factors of a layout that are no constants, each with the place on the line at which it starts."""
    factors = []
    start = 1
    for size in all_factors(layout):
        if not isinstance(size, int):
            factors.append(_Factor(start, size))
        start *= traced.value(size)
    return factors


def _assign_factors(
    factors: Sequence[_Factor], axes: Sequence[_Axis], traced: TracedSizes, last_part_grows: bool
) -> tuple[_Factor, ...] | None:
    """Assign each factor to an axis of the target. Returns None if one of them fits nowhere."""
    assigned: list[_Factor] = []
    for factor in factors:
        if traced.value(factor.size) == 1:
            placed = _assign_factor_of_one(factor, axes, [earlier.axis for earlier in assigned])
        else:
            placed = _assign_factor(factor, axes, traced, last_part_grows)
        if placed is None:
            return None
        assigned.append(placed)
    return tuple(assigned)


def _assign_factor_of_one(factor: _Factor, axes: Sequence[_Axis], taken: Sequence[int]) -> _Factor | None:
    """Return a factor that was traced as 1 with the target axis that it goes to, or None if no axis touches it.

    It prefers an unused axis of size 1, and among those a dynamic one. `taken` holds the axes of the earlier factors,
    which it must not come before.
    """
    first_allowed = max(taken, default=0)
    touching = [
        index for index, axis in enumerate(axes) if index >= first_allowed and axis.start <= factor.start <= axis.end
    ]
    if not touching:
        return None
    unused = [index for index in touching if axes[index].start == axes[index].end and index not in taken]
    choices = unused or touching[::-1]
    return factor._replace(axis=max(choices, key=lambda index: axes[index].is_dynamic))


def _assign_factor(
    factor: _Factor, axes: Sequence[_Axis], traced: TracedSizes, last_part_grows: bool
) -> _Factor | None:
    """Return a factor that was traced above 1 with the target axis that it goes to, or None if it fits none.

    It may span several axes, as a height of 32 does that is cut into 8 windows of 4. Then one part grows with it, and
    the others stay constant. That is the last part if `last_part_grows`, and else a dynamic axis or the first part.
    """
    traced_size = traced.value(factor.size)
    parts: dict[int, _Axis] = {}
    for index, axis in enumerate(axes):
        part = axis._replace(start=max(axis.start, factor.start), end=min(axis.end, factor.start * traced_size))
        if part.start < part.end:
            parts[index] = part
    if not parts or any(part.end % part.start for part in parts.values()):
        return None
    if len(parts) > 1 and traced.has_batch(factor.size):
        return None  # the batch must stay whole

    index = max(parts) if last_part_grows else max(parts, key=lambda index: parts[index].is_dynamic)
    growing = parts[index]
    constant_parts = traced_size * growing.start // growing.end
    return _Factor(growing.start, factor.size // constant_parts, index)


def _fill_with_constants(assigned: Sequence[_Factor], axes: Sequence[_Axis], traced: TracedSizes) -> Layout | None:
    """Return the layout in which constants fill the gaps around the assigned factors. None if a gap is no whole number.

    With a batch that was traced at 2 as the outer factor of an axis of 6, that axis becomes (batch, 3).
    """
    layout = []
    for index, axis in enumerate(axes):
        on_axis = sorted((factor for factor in assigned if factor.axis == index), key=lambda factor: factor.start)
        end_marker = _Factor(axis.end, 1)
        sizes: list[Size] = []
        reached = axis.start
        for factor in (*on_axis, end_marker):
            if factor.start % reached:
                return None
            sizes += [factor.start // reached, factor.size]
            reached = factor.start * traced.value(factor.size)
        layout.append(tuple(size for size in sizes if size != 1))
    return tuple(layout)


def _place_batch(
    rewrite: NodeRewrite, batch: _Factor, others: Sequence[_Factor], axes: Sequence[_Axis], unbatched: Layout
) -> Iterator[TargetLayout]:
    """Yield a layout for each axis of a target that can take a batch of 1, with how likely it is.

    A factor of 1 fits on any axis that begins, ends or can be divided where the batch stands. It can reach any other
    axis only through a Transpose, and is moved only to an axis of size 1. `unbatched` is the layout of the other
    factors.
    """
    traced = rewrite.traced
    old_axis = rewrite.batch_places()[0].axis
    for index in sorted(range(len(axes)), key=lambda index: (not axes[index].is_dynamic, index != old_axis)):
        axis = axes[index]
        is_unused = unbatched[index] == ()
        layout = _fill_with_constants((batch._replace(axis=index), *others), axes, traced)
        if layout and axis.start <= batch.start <= axis.end:
            if is_unused:
                yield TargetLayout(Preference.NATURAL, layout)
            else:
                preferences = {each: _preference_to_share(batch, axes, index, each) for each in BatchPlacement}
                if len(set(preferences.values())) > 1:  # a walk with another placement may choose otherwise here
                    rewrite.context.placed_nodes.add(rewrite.proto.name)
                yield TargetLayout(preferences[rewrite.context.placement], layout)
        elif is_unused:
            preference = Preference.MOVED_TO_FIRST_AXIS if index == 0 else Preference.MOVED_TO_LATER_AXIS
            yield TargetLayout(preference, with_batch(unbatched, index, traced), needs_transpose=True)


def _preference_to_share(batch: _Factor, axes: Sequence[_Axis], index: int, placement: BatchPlacement) -> Preference:
    """Return how likely it is that a batch of 1 shares the axis at `index` with that axis's other factors.

    A batch is mostly the outermost factor, as in batch x heads, and seldom on the last axis, which holds the features.
    `placement` says which guess the present walk is trying.
    """
    is_outermost = batch.start == axes[index].start
    if placement is BatchPlacement.PREVIOUS_AXIS:
        return Preference.SHARES_OTHER_AXIS if is_outermost and index > 0 else Preference.SHARES_LIKELY_AXIS
    if not is_outermost:
        return Preference.INSIDE_AN_AXIS
    if 0 < index == len(axes) - 1:
        return Preference.SHARES_LAST_AXIS
    if axes[index].is_dynamic or placement is BatchPlacement.NEXT_AXIS:
        return Preference.SHARES_LIKELY_AXIS
    return Preference.SHARES_OTHER_AXIS
