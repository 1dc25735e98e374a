"""Readings of the other numbers that may be traced sizes. Only those of the batch are certain."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from hypothesis_onnx.shapes.sizes import Size, variables
from shapefuzz.core.repairs import Doubt, Edit
from shapefuzz.repair.sites import Operand, Site, call

# The input that gives the size of each axis of the result.
SIZED_BY = {"Expand": 1, "Tile": 1, "ConstantOfShape": 0, "Resize": 3, "Range": 1}
_TO_THE_END = 2**63 - 1
# Kernels and factors up to this are in every model, and were hardly ever computed from a size.
_COMMON = 3
_MOST_READINGS = 4


def granted(site: Site, wishes: Mapping[int, Size]) -> Site:
    """With these sizes, which later nodes need, on axes of the result that are counted from the end."""
    if (numbers := site.numbers(SIZED_BY[site.op])) is None:
        return site
    new = list(numbers)
    for axis, size in wishes.items():
        if -axis <= len(new):
            new[axis] = size // site.data.dims[axis] if site.op == "Tile" else size
    return _guess(site, SIZED_BY[site.op], new) if site.op == "Resize" else site.with_numbers(SIZED_BY[site.op], new)


def _guess(site: Site, slot: int, new: Sequence[Size]) -> Site:
    """These numbers, with a doubt if they concern anything but the batch."""
    text, old = site.traced.text, site.numbers(slot) or []
    edited = site.with_numbers(slot, new)
    if not any(map(site.traced.is_side, (*site.data.dims, *new))):
        return edited
    if edited is site:
        return site.saying(Doubt.MAY_FOLLOW, text(old), text(site.data.dims)).guessing(new)
    return edited.saying(Doubt.GUESSED, text(old), text(new)).guessing(new)


def _jointly(site: Site, slot: int, options: Sequence[Sequence[Size]]) -> Iterator[Site]:
    """The first option of every entry, then the second, and so on. The last options always come."""
    most = min(max(map(len, options), default=0), _MOST_READINGS)
    picks = [tuple(each[min(index, len(each) - 1)] for each in options) for index in range(most)]
    for new in dict.fromkeys([*picks, tuple(each[-1] for each in options)]):
        yield _guess(site, slot, new)


def _alike(site: Site, number: Size, size: Size) -> list[Size]:
    """The sizes that were this number, and follow the same dims as this size."""
    return [
        other for other in site.context.sizes_that_were(site.traced.at(number)) if variables(other) == variables(size)
    ]


def _joint(site: Site, place: Size, size: Size) -> list[Size]:
    """Parts that were joined are most likely parted as they came."""
    ends = site.context.joints.get(site.traced.key(size), [])
    return [end for end in ends if site.traced.at(end) == site.traced.at(place)][:1]


def _expand(site: Site) -> Iterator[Site]:
    """An axis that the input has in full needs no size."""
    if new := site.numbers(1):
        for back, size in enumerate(site.data.dims[::-1][: len(new)], 1):
            new[-back] = 1 if site.traced.is_free(size) and new[-back] == site.traced.at(size) else new[-back]
        yield site.with_numbers(1, new)


def _affine_grid(site: Site) -> Iterator[Site]:
    if size := site.numbers(1):
        yield site.with_numbers(1, [site.data.dims[0], *size[1:]])


def _resize(site: Site) -> Iterator[Site]:
    traced, dims = site.traced, site.data.dims
    if not (numbers := site.numbers(3)):
        return
    options: list[list[Size]] = []
    for axis, number in zip(site.get("axes") or range(len(dims)), numbers, strict=True):
        size = dims[axis]
        if not isinstance(number, int) or not traced.is_free(size):
            options.append([number])
        elif not traced.is_side(size):
            options.append([size if number == traced.at(size) else number])
        else:
            alike, scaled = _alike(site, number, size), size * number // traced.at(size)
            is_whole = number % traced.at(size) == 0 or traced.at(size) % number == 0
            options.append([*alike, scaled, number] if alike or is_whole else [number, scaled])
    is_baked = any(len(each) > 1 for each in options)
    yield from _jointly(site, 3, options) if is_baked else [site.with_numbers(3, [each[0] for each in options])]


def _split(site: Site) -> Iterator[Site]:
    traced, lengths = site.traced, site.numbers(1, "split")
    size = site.data.dims[site.get("axis", 0)]
    if not lengths or not traced.is_free(size) or sum(lengths) == size:
        return
    scaled = [size * length // traced.at(size) for length in lengths]
    if len(set(lengths)) == 1 and (site.context.opset < 13 or not traced.is_side(size)):
        pieces = {"num_outputs": len(lengths)} if site.context.opset >= 18 else {}
        even = site.recast("Split", 1, axis=site.get("axis", 0), **pieces)
        yield even.saying(Edit.NUMBERS, traced.text(lengths), traced.text(scaled))
    if site.context.opset < 13:
        return
    ends: list[Size] = [0, *(joint for end in itertools.accumulate(lengths) for joint in _joint(site, end, size))]
    found = [[end - start for start, end in itertools.pairwise(ends)]] * (len(ends) > len(lengths))
    longest = max(range(len(lengths)), key=lambda place: (traced.at(lengths[place]), place))
    rest = [size - sum(lengths) + length if place == longest else length for place, length in enumerate(lengths)]
    scaled[-1] = size - sum(scaled[:-1])
    others = [scaled, rest] if len(set(lengths)) == 1 or traced.has_batch(size) else [rest, scaled]
    for new in dict.fromkeys(map(tuple, [*found, *others])):
        yield _guess(site, 1, new)


def _bounds(site: Site, bound: Size, size: Size, is_end: bool) -> list[Size]:
    """What an index or the bound of a slice may mean."""
    traced = site.traced
    if not isinstance(bound, int) or not traced.is_free(size) or not 0 < bound <= (was := traced.at(size)):
        return [bound]
    if not traced.is_side(size):
        return [_TO_THE_END if bound == was else size * bound // was]
    if bound == was:
        return [_TO_THE_END, bound] if is_end else [bound]
    if bound == 1 or (joint := _joint(site, bound, size)) == [bound]:
        return [bound]
    others = [*_alike(site, bound, size), bound - was, size * bound // was]
    is_cropped = is_end and 2 * bound > was and len(others) > 2
    return [*joint, *others, bound] if joint or is_cropped else [bound, *others]


def _slice(site: Site) -> Iterator[Site]:
    starts, ends = site.numbers(1), site.numbers(2)
    if not starts or not ends:
        return
    sizes = [site.data.dims[site.traced.at(axis)] for axis in site.numbers(3) or range(len(starts))]
    firsts = [_bounds(site, bound, size, False) for bound, size in zip(starts, sizes, strict=True)]
    lasts = [_bounds(site, bound, size, True) for bound, size in zip(ends, sizes, strict=True)]
    for begun in _each(site, 1, firsts):
        for ended in _each(begun, 2, lasts):
            yield ended.guessing([*(ended.numbers(1) or ()), *(ended.numbers(2) or ())]) if ended.guess else ended


def _each(site: Site, slot: int, options: Sequence[Sequence[Size]]) -> Iterator[Site]:
    if any(len(each) > 1 for each in options):
        yield from _jointly(site, slot, options)
    else:
        yield site.with_numbers(slot, [each[0] for each in options])


def _gather(site: Site) -> Iterator[Site]:
    size = site.data.dims[site.get("axis", 0)]
    if site.traced.is_side(size) and (indices := site.numbers(1)) and len(site.given[1].dims) <= 1:
        yield from _each(site, 1, [_bounds(site, index, size, False) for index in indices])


def _pool(site: Site) -> Iterator[Site]:
    traced, sides, kernel = site.traced, site.data.dims[2:], site.get("kernel_shape")
    pairs = [(traced.at(size), length) for size, length in zip(sides, kernel, strict=True) if traced.is_side(size)]
    if not any(was % length == 0 and (length > _COMMON or length == was > 1) for was, length in pairs):
        return
    if kernel == list(map(traced.at, sides)) and not any(site.get("pads", ())) and len(site.proto.output) == 1:
        whole = site.recast(f"Global{site.op}", 1)
        yield whole.saying(Doubt.GUESSED, traced.text(kernel), traced.text(sides)).guessing(sides)
    yield site.saying(Doubt.MAY_FOLLOW, traced.text(kernel), traced.text(site.data.dims)).guessing(kernel)


def _arithmetic(site: Site) -> Iterator[Site]:
    """A number that is a size, an area or a count of elements, or the reciprocal of one."""
    traced = site.traced
    for slot, operand in site.given.items():
        number = (operand.tensor.contents or (None,))[0]
        if operand.tensor.count != 1 or not isinstance(number, int | float) or not 1e-9 < number < 1e9:
            continue
        whole = round(number if number > 1 else 1 / number)
        is_whole = whole > _COMMON and math.isclose(max(number, 1 / number), whole, rel_tol=1e-5)
        if not is_whole or site.given[1 - slot].tensor.contents:
            continue
        # The latest first, since a sum is divided by the size that it has just lost.
        sizes = site.context.sizes_that_were(whole, or_counts=True)[::-1][:_MOST_READINGS]
        for size in sizes[:1]:
            yield site.saying(Doubt.MAY_BE_A_SIZE, f"{number:g}", traced.text([size])[1:-1]).guessing([whole])
        for size in sizes:
            term = call("Cast", size, to=operand.tensor.element_type)
            new = Operand(term if number > 1 else call("Reciprocal", term), operand.tensor.like(), operand.layout)
            text = traced.text([size])[1:-1]
            facts = f"{number:g}", text if number > 1 else f"1 / ({text})"
            followed = site.with_operand(slot, new).saying(Edit.NUMBERS, *facts)
            yield followed.saying(Doubt.GUESSED, *facts).guessing([size])


READINGS: dict[str, Callable[[Site], Iterator[Site]]] = {
    "Expand": _expand,
    "AffineGrid": _affine_grid,
    "Resize": _resize,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "AveragePool": _pool,
    "MaxPool": _pool,
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
}
