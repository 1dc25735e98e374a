"""Operators that give the same elements, in the same order, another shape.

The rows stay "whole" if one axis of the result holds them: [batch, 6] to [batch, 2, 3] or to [3 * batch, 2] keeps them
whole. [batch, 6] to [-1, 4] "cuts" them, since a new row then has elements of two samples.
"""

import itertools
from collections.abc import Iterator

from hypothesis_onnx.axes.arithmetic import Arithmetic
from hypothesis_onnx.axes.flow import Grouping, How, Place
from hypothesis_onnx.axes.step import Step
from hypothesis_onnx.axes.table import axis_rule
from hypothesis_onnx.axes.values import FREE, UNPLACED, Cause, Cut, Kind, Value
from hypothesis_onnx.shapes.conditions import FALSE, Condition, equal
from hypothesis_onnx.shapes.sizes import Size, has_unknown, product
from hypothesis_onnx.shapes.tensors import Shape


@axis_rule("Unsqueeze")
def unsqueeze(step: Step) -> Value:
    """The rows keep their axis, whose position moves back for each new axis in front of it."""
    data = step.take(0)
    if data.place is None:
        return data
    rank = step.result().rank
    added = {axis % rank for axis in step.constants(1, "axes")}
    kept = [axis for axis in range(rank) if axis not in added]
    return _with_place(step, data, data.place._replace(axis=kept[data.place.axis]))._replace(mover=data.mover)


@axis_rule("Reshape Flatten Squeeze", shapes=(1,))
def reshape(step: Step) -> Value:
    """Find the axis of the new shape that holds the rows. If none does at every size, the node may regroup them."""
    data = step.take(0)
    if data.kind is Kind.FREE:
        return _dealt_out(step)
    if data.place is None:
        return data
    old, new = step.shape(0), step.result_shape()
    if place := _place_after(step.sizes, data.place, old, new):
        is_always_run = not step.walk.graph.scope[step.node.name]
        if is_always_run and not step.sizes.fits(place, new):
            step.sizes.learn_factors(new[place.axis], step.sizes.size_at(place))
        return _with_place(step, data, place)
    if not data.reads_rows or step.sizes.dim == 1 or any(map(has_unknown, (*old, *new))):
        return step.lost()
    if data.cause and data.cause.is_cut:
        return FREE  # an earlier Reshape is named already, and the walk hands its cause on
    return _regrouped(step, data, _cut(step, data.place, old, new))


def _with_place(step: Step, data: Value, place: Place) -> Value:
    """Return the data with its rows at their place in the new shape, without what the reshaping makes untrue."""
    assert data.place is not None
    keeps_columns = len(data.counts) == 1 or step.shape(0)[-1:] == step.result_shape()[-1:]
    return data._replace(
        place=place,
        is_flat=data.is_flat and step.sizes.are_alike(place, data.place),
        counts=data.counts if keeps_columns else (),
        mover=data.mover if place == data.place else step.node.name,
    )


def _around(place: Place, shape: Shape) -> tuple[Size, Size]:
    """With the whole tensor seen as [before, rows, after], the sizes before and after."""
    return product(shape[: place.axis]) * place.outer, place.inner * product(shape[place.axis + 1 :])


def _place_after(sizes: Arithmetic, place: Place, old: Shape, new: Shape) -> Place | None:
    """The place of the rows in the new shape, if one axis holds them at every size."""
    before, after = _around(place, old)
    growing = [axis for axis, size in enumerate(new) if sizes.is_related(size)]
    found = []
    for axis in growing or range(len(new)):
        # The counts of elements are equal, so any two of the three factors give the third.
        outer = sizes.quotient(before, product(new[:axis]))
        inner = None if outer is None else sizes.quotient(new[axis], outer * sizes.dim)
        if inner is None:
            inner = sizes.quotient(after, product(new[axis + 1 :]))
        if outer is None and inner is not None:
            outer = sizes.quotient(new[axis], sizes.dim * inner)
        if outer is not None and inner is not None:
            found.append(Place(axis, outer, inner))

    def unlikeliness(candidate: Place) -> tuple[bool, bool, bool]:
        has_other_factors = (candidate.outer, candidate.inner) != (place.outer, place.inner)
        return has_other_factors, not candidate.is_own_axis, candidate.outer != 1

    # There are several only for a single row, which fits anywhere.
    return min(found, key=unlikeliness, default=None)


def _cut(step: Step, place: Place, old: Shape, new: Shape) -> Cut:
    """Describe a Reshape that may cut the rows, by the likeliest condition under which it keeps them whole."""
    sizes = step.sizes
    whole = next((way for way in _ways_to_stay_whole(sizes, place, old, new) if not sizes.knows(~way)), FALSE)
    return Cut(
        whole,
        spares_one_row=not sizes.is_disguised and sizes.dim in new,
        grouping=_grouping(step, place, old, new),
    )


def _grouping(step: Step, place: Place, old: Shape, new: Shape) -> Grouping | None:
    """Return the grouping if [batch, ...] becomes [batch / k, k, ...], with each row's own axes left as they are.

    That is how frames are put into clips, so such rows may be parts of a sample and not samples.
    """
    before, _ = _around(place, old)
    if before != 1 or not place.is_own_axis or len(new) < 2 or new[2:] != old[place.axis + 1 :]:
        return None
    groups, size = new[:2]
    if step.sizes.has_dim(groups) and isinstance(size, int) and size > 1:
        return Grouping(step.node.name, size)
    return None


def _ways_to_stay_whole(sizes: Arithmetic, place: Place, old: Shape, new: Shape) -> Iterator[Condition]:
    """Conditions under which some axis of the new shape holds the rows. The likeliest to be meant comes first."""
    before, after = _around(place, old)
    earlier = [product(new[:axis]) for axis in range(len(new))]
    if not sizes.is_disguised and sizes.dim in new:
        yield equal(before, earlier[new.index(sizes.dim)])
        return

    growing = [axis for axis, size in enumerate(new) if sizes.has_dim(size)]
    others = [axis for axis in range(len(new)) if axis not in growing]
    # Another dim that stands just where the rows were is their number under another name.
    for axis in others:
        if not isinstance(new[axis], int) and earlier[axis] == before:
            yield equal(new[axis], sizes.dim)
    if len(growing) == 1:
        (axis,) = growing
        yield equal(before % earlier[axis], 0) & equal(after % product(new[axis + 1 :]), 0)
    # A constant was traced at the size of the axis that held the rows, or at their number. The latter is likelier if
    # another axis grows, since that can take the rest of the first.
    for axis in others:
        is_that_axis = equal(new[axis], old[place.axis]) & equal(earlier[axis], product(old[: place.axis]))
        is_their_number = equal(new[axis], sizes.dim) & equal(earlier[axis], before)
        yield from (is_their_number, is_that_axis) if growing else (is_that_axis, is_their_number)


def _regrouped(step: Step, data: Value, cut: Cut) -> Value:
    """Mark a Reshape as a suspect at the sizes at which it cuts the rows. If none is found, it is only unproved."""
    harmless = cut.whole | equal(step.sizes.dim, 1) if cut.spares_one_row else cut.whole
    if not step.sizes.has_example(~harmless):
        return step.unproved(FREE)  # later guards most likely rule the cut out, in a way too subtle to prove
    return step.suspected(FREE, How.REGROUPS, data, when=~harmless).caused_by(Cause(cut=cut))


def _dealt_out(step: Step) -> Value:
    """Return the result of reshaping a value that is free of the rows, to a shape that may have their number.

    Reshaping another input of [n, length, 8] to [batch, -1, 8] deals it out among the rows. That is right only if `n`
    is the batch, and so the node is a suspect at other sizes.
    """
    sizes, old, new = step.sizes, step.shape(0), step.result_shape()
    if sizes.is_disguised or sizes.dim not in new or any(map(has_unknown, (*old, *new))):
        return FREE
    earlier = product(new[: new.index(sizes.dim)])
    for axis, (size, length) in enumerate(itertools.pairwise(old)):
        # With no length of its own behind it, the axis may well hold the parts of all rows, one after another.
        if not isinstance(size, int) and not isinstance(length, int) and product(old[:axis]) == earlier:
            return _regrouped(step, UNPLACED, Cut(equal(size, sizes.dim)))
    return FREE
