"""Constants that were folded for the traced size, made to follow the operand beside them."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.shapes.sizes import Size, product, variable
from hypothesis_onnx.shapes.tensors import replaced
from shapefuzz.core.repairs import Doubt, Edit
from shapefuzz.repair import rows
from shapefuzz.repair.sites import Operand, Site, Term, call

# The inputs of a recurrent layer that have a batch: the lengths, and the states.
_LENGTHS, _STATES = 4, (5, 6)


def misfits(site: Site) -> Iterator[tuple[int, int, tuple[Size, ...]]]:
    """An operand, one of its axes, and the factors of the freed size that was traced there."""
    traced = site.traced
    if site.op == "Expand":
        for back, (has, size) in enumerate(zip(site.data.dims[::-1], (site.numbers(1) or [])[::-1], strict=False), 1):
            if traced.is_free(size) and has == traced.at(size) != 1:
                yield 0, len(site.data.dims) - back, (size,)
        return
    if site.op == "Gather" and (held := rows.batched(site)).keys() == {0} and not held[0].is_own_axis:
        batch = rows.batch_of(traced)
        if held[0].axis == site.get("axis", 0) and site.given[1].dims[:1] == (traced.at(batch),) != (1,):
            yield 1, 0, (batch,)
            return
    if site.op in rows.RECURRENT:
        pairs = [(_LENGTHS, 0, 0, 1), *((slot, 1, 0, 1) for slot in _STATES)]
    elif site.op.endswith("ND"):
        *places, depth = site.given[1].dims
        backs = range(1, len(site.data.dims) - traced.at(depth) + 1)
        # The indices lead the updates, whose other axes are those of the data that no index names.
        pairs = [(slot, axis, other, axis) for slot, other in ((1, 2), (2, 1), (0, 2)) for axis in range(len(places))]
        pairs += [(slot, -back, 2 - slot, -back) for slot in (0, 2) for back in backs]
        pairs += [(1, 0, 0, 0)] * (site.op == "GatherND")
    else:
        pairs = [
            (slot, -back, other, -back)
            for other, peer in site.given.items()
            for back in range(1, len(peer.dims) + 1)
            for slot in site.given
            if site.op != "Concat" or site.get("axis") % len(peer.dims) != len(peer.dims) - back
        ]
    found = {}
    for slot, axis, other, place in pairs:
        ours, peer = site.given.get(slot), site.given.get(other)
        if ours and peer and _has(ours, axis) and _has(peer, place) and traced.is_free(size := peer.dims[place]):
            has_batch = traced.has_batch(size) and any(map(traced.has_batch, ours.dims))
            if ours.dims[axis] == traced.at(size) and not has_batch:
                found[slot, axis % len(ours.dims)] = peer.layout[place]
    yield from ((*key, factors) for key, factors in found.items())


def _has(operand: Operand, axis: int) -> bool:
    return -len(operand.dims) <= axis < len(operand.dims) and bool(operand.layout)


def stretches(site: Site) -> Iterator[Site]:
    """First with one row that is broadcast, which costs nothing, and then with that row repeated."""
    for is_repeated in (False, True):
        stretched: Site | None = site
        for slot, axis, factors in misfits(site):
            stretched = stretched and _stretched(stretched, site.given[slot], slot, axis, factors, is_repeated)
        if stretched and stretched is not site:
            yield stretched


def _stretched(
    site: Site, original: Operand, slot: int, axis: int, factors: tuple[Size, ...], is_repeated: bool
) -> Site | None:
    traced, operand, size = site.traced, site.given[slot], product(factors)
    free = [place for place, factor in enumerate(factors) if traced.is_free(factor)]
    outer, inner = (traced.at(product(part)) for part in (factors[: free[0]], factors[free[-1] + 1 :]))
    count = product(factors[free[0] : free[-1] + 1])
    was, is_own_axis = traced.at(count), outer == inner == 1
    if was == 1 and is_own_axis and not is_repeated:
        return site
    term, step = operand.term, None
    if was > 1:
        if (array := site.context.array(original)) is None:
            return None
        split = array.reshape(*array.shape[:axis], outer, was, inner, *array.shape[axis + 1 :])
        is_even = (split == split.take([0], axis + 1)).all()
        if not is_even and (step := _step(array, axis, is_own_axis and traced.has_batch(size))) is None:
            return _cut(site, slot, axis, size)
        term = call("Gather", term, np.arange(outer * was * inner).reshape(outer, was, inner)[:, 0].ravel(), axis=axis)
    if is_own_axis and not is_repeated and step is None:
        size, factors = 1, ()
    elif step is not None:
        term = call("Add", term, _along(call("Range", 0, size, 1), len(operand.dims) - axis, step))
    elif outer == 1:
        term = call("Tile", term, replaced([1] * len(operand.dims), axis, count))
    else:
        term = call("Reshape", term, replaced(operand.dims, axis, outer, inner))
        term = call("Tile", term, replaced([1] * len(operand.dims), axis, 1, count))
        term = call("Reshape", term, replaced(operand.dims, axis, -1))
    return _resized(site, slot, axis, term, size, factors)


def _resized(site: Site, slot: int, axis: int, term: Term, size: Size, factors: tuple[Size, ...]) -> Site:
    operand = site.given[slot]
    tensor, layout = (
        operand.tensor.with_size(axis, size),
        (*operand.layout[:axis], factors, *operand.layout[axis + 1 :]),
    )
    site = site.with_operand(slot, Operand(term, tensor, layout))
    return site.saying(Edit.REPEATS_CONSTANT, site.traced.text(operand.dims), site.traced.text(tensor.dims))


def _step(array: Array, axis: int, is_batch: bool) -> Array | None:
    """What each row of indices adds to the row before it, as arange(batch) does."""
    if not is_batch or array.dtype != np.int64:
        return None
    steps = np.diff(array, axis=axis)
    first: Array = steps.take([0], axis)
    return first if (steps == first).all() else None


def _along(numbers: Term, rank: int, step: Term) -> Term:
    """The numbers times the step, along the first of so many axes."""
    return call("Mul", call("Reshape", numbers, (-1, *[1] * (rank - 1))), step)


def _cut(site: Site, slot: int, axis: int, size: Size) -> Site | None:
    """Positions and causal masks are right for a shorter input, if that takes their first entries."""
    traced, operand = site.traced, site.given[slot]
    dim = next((dim for dim in traced.sides if variable(dim) == size), None)
    if dim is None or site.op not in ("Add", "Mul", "Where", "And") or site.context.opset < 10:
        return None
    site = site.saying(Doubt.CUT_TABLE, traced.names[dim], traced.at(size))
    return _resized(site, slot, axis, call("Slice", operand.term, (0,), (size,), (axis,)), size, (size,))


def counted_rows(site: Site) -> Iterator[Site]:
    """At batch 1 an index along the batch is 0, and nothing in the file says that it counts the rows."""
    traced, held = site.traced, rows.batched(site)
    batch = rows.batch_of(traced)
    if 0 not in held or traced.at(batch) != 1 or site.op not in ("Gather", "GatherND", "ScatterND"):
        return
    data, indices = held[0], site.given[1]
    if site.op == "Gather":
        step: Term = data.inner
        # A constant index along the batch's own axis picks a sample.
        is_along = data.axis == site.get("axis", 0) % len(site.data.dims) and (1 in held or data.inner != 1)
    else:
        depth = traced.at(indices.dims[-1])
        step = tuple(data.inner if axis == data.axis else 0 for axis in range(depth))
        is_along = data.axis < depth and not site.get("batch_dims")
    place = held.get(1) or rows.Rows(0, 1, 1)
    if not is_along or data.outer != 1 or indices.tensor.element_type != TensorProto.INT64 or not indices.dims:
        return
    if 1 in held or indices.dims[0] == 1:
        size = place.outer * batch * place.inner
        row: Term = call("Range", 0, size, 1)
        row = row if place.is_own_axis else call("Mod", call("Div", row, place.inner), batch)
        term = call("Add", indices.term, _along(row, len(indices.dims) - place.axis, step))
        layout = indices.layout if 1 in held else rows.with_batch(indices.layout, 0, traced)
        counted = Operand(term, indices.tensor.with_size(place.axis, size), layout)
        yield site.with_operand(1, counted).saying(Edit.COUNTS_ROWS)
