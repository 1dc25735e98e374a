"""Readings of a Reshape: the factors of its input are dealt, in row-major order, into the traced target."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hypothesis_onnx.shapes.sizes import Size, evaluate, product
from shapefuzz.core.repairs import Doubt, Edit
from shapefuzz.repair import rows
from shapefuzz.repair.sites import Layout, Site
from shapefuzz.repair.traced import Traced

RESHAPING = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}


class _Piece(NamedTuple):
    """A factor, and where it lies: `start` is the traced product of all that comes before it."""

    start: int
    size: Size
    axis: int = 0


def readings(site: Site) -> Iterator[Site]:
    """The likeliest first."""
    traced, dims = site.traced, site.data.dims
    if site.op == "Squeeze" and not site.numbers(1, "axes") and 1 not in site.given:
        yield _with_named_axes(site)
        return
    target = _target(site)
    if target is None or not any(map(traced.is_free, dims)) or 0 in map(traced.at, dims):
        return
    # With the freed dims as traced, a reading must do what the node did, whatever the other dims are.
    as_traced = traced.elsewhere | {dim: traced.point[dim] for dim in traced.freed}
    kept, was = (_resolved(target, dims, point) for point in (traced.elsewhere, as_traced))
    found = []
    for rank, layout, is_moved in _layouts(site, target):
        shape = rows.shape_of(layout)
        now = [evaluate(size, traced.elsewhere) for size in shape]
        follows = all(size == old for size, old, entry in zip(now, kept, target, strict=True) if traced.is_free(entry))
        if follows and [evaluate(size, as_traced) for size in shape] == was:
            is_kept = now == kept and not is_moved
            found.append((-1 if is_kept and (rank == 0 or site.op != "Reshape") else rank, is_kept, is_moved, layout))
    found.sort(key=lambda entry: entry[0])
    is_open = len({rows.shape_of(rows.without_batch(entry[3], traced)) for entry in found}) > 1
    for _, is_kept, is_moved, layout in found:
        reading = dataclasses.replace(site if is_kept else _retargeted(site, target, layout, is_moved), layout=layout)
        if is_open and not (is_kept and any(size == -1 or traced.is_side(size) for size in target)):
            shape = rows.shape_of(layout)
            reading = reading.saying(Doubt.GUESSED, traced.text(target), traced.text(shape)).guessing(shape)
        yield reading
    if not found and site.op == "Reshape" and any(map(traced.is_side, dims)):
        yield from _with_input_sizes(site, target)


def _with_input_sizes(site: Site, target: Sequence[Size]) -> Iterator[Site]:
    """No factor can be dealt where rows are cut anew, as when relative positions turn [n, n + 1] into [n + 1, n]."""
    traced, dims = site.traced, site.data.dims
    new = [next((size for size in dims if traced.at(size) == entry), entry) for entry in target]
    if new != target and product(new) == product(dims):
        yield site.with_numbers(1, new).saying(Doubt.GUESSED, traced.text(target), traced.text(new))


def _with_named_axes(site: Site) -> Site:
    traced, dims = site.traced, site.data.dims
    axes = [axis for axis, size in enumerate(dims) if traced.at(size) == 1 and not traced.has_batch(size)]
    if all(isinstance(size, int) for size in dims):
        return site
    if not axes:
        return site.recast("Identity", 1)
    named = site.with_numbers(1, axes) if site.context.opset >= 13 else site.recast("Squeeze", 1, axes=axes)
    return named.saying(Edit.NAMES_AXES, traced.text(axes))


def _target(site: Site) -> list[Size] | None:
    dims = list(site.data.dims)
    if site.op == "Reshape":
        return site.numbers(1)
    if site.op == "Flatten":
        return [product(dims[: site.get("axis", 1)]), product(dims[site.get("axis", 1) :])]
    if (axes := site.numbers(1, "axes")) is None:
        return None
    rank = len(dims) + len(axes) * (site.op == "Unsqueeze")
    places = {site.traced.at(axis) % rank for axis in axes}
    if site.op == "Squeeze":
        return [size for axis, size in enumerate(dims) if axis not in places]
    return [1 if axis in places else dims.pop(0) for axis in range(rank)]


def _resolved(target: Sequence[Size], dims: Sequence[Size], point: Mapping[str, int]) -> list[int]:
    sizes = [evaluate(dims[axis] if size == 0 else size, point) for axis, size in enumerate(target)]
    rest = evaluate(product(dims), point) // max(1, math.prod(size for size in sizes if size != -1))
    return [rest if size == -1 else size for size in sizes]


def _layouts(site: Site, target: Sequence[Size]) -> Iterator[tuple[int, Layout, bool]]:
    """Each with its rank among the readings, and whether it takes a Transpose."""
    traced, batch = site.traced, rows.batch_of(site.traced)
    sizes = _resolved(target, site.data.dims, traced.point)
    edges = list(itertools.accumulate(sizes, operator.mul, initial=1))
    factors = [factor for axis in site.data.layout for factor in axis]
    starts = itertools.accumulate(map(traced.at, factors), operator.mul, initial=1)
    pieces = [_Piece(*pair) for pair in zip(starts, factors, strict=False) if not isinstance(pair[1], int)]
    # A batch of 1 could lie on several axes. Everything else is placed first.
    loose = next((piece for piece in pieces if piece.size == batch and traced.at(batch) == 1), None)
    pieces = [piece for piece in pieces if piece != loose]
    hints = [size == -1 or not isinstance(size, int) for size in target]
    deals = (_dealt(pieces, edges, hints, traced, is_last) for is_last in (False, True))
    for dealt in dict.fromkeys(filter(lambda dealt: dealt is not None, deals)):
        if dealt is None or (plain := _filled(dealt, edges, traced)) is None:
            continue
        if loose is None:
            yield 0, plain, False
            continue
        was_at = next(axis for axis, held in enumerate(site.data.layout) if batch in held)
        for axis in sorted(range(len(sizes)), key=lambda axis: (not hints[axis], axis != was_at)):
            is_own = plain[axis] == ()
            layout = _filled((loose._replace(axis=axis), *dealt), edges, traced)
            if layout and edges[axis] <= loose.start <= edges[axis + 1]:
                yield 0 if is_own else _rank(site, axis, hints, loose.start == edges[axis]), layout, False
            elif is_own:
                yield 3 if axis else 1, rows.with_batch(plain, axis, traced), True


def _rank(site: Site, axis: int, hints: Sequence[bool], is_outermost: bool) -> int:
    """Of a batch that shares an axis. A move to the first axis has rank 1, and to another 3."""
    if site.context.leaning == "before":
        return 4 if is_outermost and axis else 2
    if not is_outermost:
        return 5
    if 0 < axis == len(hints) - 1:  # which mostly holds the features
        return 6
    return 2 if hints[axis] or site.context.leaning == "next" else 4


def _dealt(
    pieces: Sequence[_Piece], edges: Sequence[int], hints: Sequence[bool], traced: Traced, is_last: bool
) -> tuple[_Piece, ...] | None:
    """Of a factor that spans several axes, such as a side cut into windows, the first or the last part follows it."""
    dealt: list[_Piece] = []
    spans = list(enumerate(itertools.pairwise(edges)))
    for start, size, _ in pieces:
        end = start * traced.at(size)
        if start == end:
            taken = [piece.axis for piece in dealt]
            touching = [axis for axis, (low, high) in spans if low <= start <= high and axis >= max(taken, default=0)]
            if not touching:
                return None
            own = [axis for axis in touching if edges[axis] == edges[axis + 1] and axis not in taken]
            dealt.append(_Piece(start, size, max(own or touching[::-1], key=lambda axis: hints[axis])))
            continue
        parts = [(axis, max(low, start), min(high, end)) for axis, (low, high) in spans]
        parts = [part for part in parts if part[1] < part[2]]
        if not parts or any(high % low for _, low, high in parts) or (len(parts) > 1 and traced.has_batch(size)):
            return None
        axis, low, high = parts[-1] if is_last else max(parts, key=lambda part: hints[part[0]])
        dealt.append(_Piece(low, size // (traced.at(size) * low // high), axis))
    return tuple(dealt)


def _filled(pieces: Sequence[_Piece], edges: Sequence[int], traced: Traced) -> Layout | None:
    """With constants in the gaps between the pieces, if they are whole."""
    layout = []
    for axis, (reached, end) in enumerate(itertools.pairwise(edges)):
        factors: list[Size] = []
        held = sorted((piece for piece in pieces if piece.axis == axis), key=lambda piece: piece.start)
        for start, size, _ in (*held, _Piece(end, 1)):
            if start % reached:
                return None
            factors += [start // reached, size]
            reached = start * traced.at(size)
        layout.append(tuple(factor for factor in factors if factor != 1))
    return tuple(layout)


def _retargeted(site: Site, target: Sequence[Size], layout: Layout, is_moved: bool) -> Site:
    """With a constant target where 0 and -1 can say it."""
    traced, shape = site.traced, rows.shape_of(layout)
    if is_moved:
        site = site.saying(Edit.MOVES_BATCH, traced.text(site.data.dims), traced.text(shape))
        site = site.with_operand(0, rows.reordered(site.data, layout, traced))
    new, dims = list(shape), site.data.dims
    open_axes = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    computed = [axis for axis in open_axes if site.get("allowzero") or dims[axis:][:1] != (shape[axis],)]
    # A -1 cannot be worked out beside a dim that is 0, as a cache may be.
    if len(open_axes) == 1:
        new[open_axes[0]] = -1
    elif len(computed) <= 1 and (-1 in target or all(traced.is_free(shape[axis]) for axis in open_axes)):
        new = [-1 if axis in computed else 0 if axis in open_axes else size for axis, size in enumerate(shape)]
    return (site if site.op == "Reshape" else site.recast("Reshape", 1)).with_numbers(1, new)
