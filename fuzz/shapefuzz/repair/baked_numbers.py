"""Candidate rewrites of the nodes, other than reshapes, whose numbers may be traced sizes.

A number that equals the batch is replaced without a doubt, since running the rows alone verifies it. A number that
may come from a side has several meanings. Each is a candidate, and carries a doubt.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from hypothesis_onnx.shapes.sizes import Size, variables
from shapefuzz.core.repairs import Doubt, Edit
from shapefuzz.repair.rewrites import NodeRewrite, Operand
from shapefuzz.repair.terms import call

# What one number may mean, the likeliest first.
Meanings = Sequence[Size]

# The positions of these inputs among those of their operator.
RESIZE_SIZES = 3
_SLICE_STARTS, _SLICE_ENDS, _SLICE_AXES = 1, 2, 3
_TO_THE_END = 2**63 - 1
# Kernels and factors up to this one are in every model, and were hardly ever computed from a size.
_LARGEST_COMMON_NUMBER = 3
# A larger constant, or the reciprocal of one, is a mask or an epsilon.
_LARGEST_SIZE = 1e9
# Each candidate that is held against a reference costs one load of the model.
_MOST_MEANINGS = 4


def candidates(rewrite: NodeRewrite) -> list[NodeRewrite]:
    """Return the ways to rewrite a node's numbers, the likeliest first."""
    if rewrite.op not in _CANDIDATES:
        return []
    return list(_CANDIDATES[rewrite.op](rewrite))


def with_guessed_numbers(rewrite: NodeRewrite, slot: int, new: Sequence[Size]) -> NodeRewrite:
    """Return the node with these numbers in the input at `slot`, marked as a guess if a side is involved.

    A side is a freed dim other than the batch. Keeping the old numbers is a guess too, since they may have been meant
    to follow that side.
    """
    old, dims = rewrite.numbers(slot) or [], rewrite.data.dims
    edited = rewrite.with_numbers(slot, new)
    if not any(map(rewrite.traced.has_side, (*dims, *new))):
        return edited
    if edited is rewrite:
        return rewrite.with_shapes_note(Doubt.MAY_FOLLOW, old, dims).with_guess(new)
    return edited.with_shapes_note(Doubt.GUESSED, old, new).with_guess(new)


def _with_meanings(rewrite: NodeRewrite, slot: int, meanings: Sequence[Meanings]) -> list[NodeRewrite]:
    """Return candidates for an input, given what each of its numbers may mean.

    The numbers of one input mostly mean the same kind of thing. So not every combination is tried: all take their
    first meaning, then all their second, and so on, and finally all their last.
    """
    longest = max(map(len, meanings), default=1)
    if longest == 1:
        return [rewrite.with_numbers(slot, [each[0] for each in meanings])]
    combinations = []
    for index in [*range(min(longest, _MOST_MEANINGS)), longest - 1]:
        combinations.append(tuple(each[min(index, len(each) - 1)] for each in meanings))
    return [with_guessed_numbers(rewrite, slot, numbers) for numbers in dict.fromkeys(combinations)]


def _earlier_sizes(rewrite: NodeRewrite, number: int, size: Size) -> list[Size]:
    """Return the sizes of earlier values that were traced as this number, and follow the same dims as `size`."""
    return [other for other in rewrite.context.sides_traced_as(number) if variables(other) == variables(size)]


def _concat_end_at(rewrite: NodeRewrite, place: Size, size: Size) -> "Size | None":
    """If a Concat made an axis of this size, return the end of its part that was traced at this place.

    An axis that was joined is most likely cut again where its parts meet.
    """
    traced = rewrite.traced
    for end in rewrite.context.concat_ends.get(traced.fingerprint(size), []):
        if traced.value(end) == traced.value(place):
            return end
    return None


def _expand(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Write 1 for each freed size that the input has in full already. Broadcasting then keeps the input's size."""
    traced, dims = rewrite.traced, rewrite.data.dims
    target = rewrite.numbers(1)
    if not target:
        return
    for axis in range(-min(len(dims), len(target)), 0):
        if traced.has_freed_dim(dims[axis]) and target[axis] == traced.value(dims[axis]):
            target[axis] = 1
    yield rewrite.with_numbers(1, target)


def _affine_grid(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Give the grid one entry for each of the input's matrices."""
    size = rewrite.numbers(1)
    if size:
        yield rewrite.with_numbers(1, [rewrite.data.dims[0], *size[1:]])


def _resize(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Yield the Resize with each reading of its constant output sizes, the likeliest first."""
    if rewrite.guess:
        return  # a later node has requested its sizes
    dims = rewrite.data.dims
    numbers = rewrite.numbers(RESIZE_SIZES)
    if not numbers:
        return
    axes = rewrite.attribute("axes") or range(len(dims))
    meanings = [_resize_meanings(rewrite, number, dims[axis]) for axis, number in zip(axes, numbers, strict=True)]
    yield from _with_meanings(rewrite, RESIZE_SIZES, meanings)


def _resize_meanings(rewrite: NodeRewrite, number: Size, size: Size) -> Meanings:
    """Return what one output size of a Resize may mean, the likeliest first. `size` is the input's on that axis.

    It may be the size of an earlier value, a multiple of the input's size, or meant to be fixed.
    """
    traced = rewrite.traced
    if not isinstance(number, int) or not traced.has_freed_dim(size):
        return [number]
    traced_size = traced.value(size)
    if not traced.has_side(size):
        return [size if number == traced_size else number]
    earlier = _earlier_sizes(rewrite, number, size)
    scaled = size * number // traced_size
    is_whole_ratio = number % traced_size == 0 or traced_size % number == 0
    if earlier or is_whole_ratio:
        return [*earlier, scaled, number]
    return [number, scaled]


def _split(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Yield the ways in which a Split's constant lengths may follow a freed axis, the likeliest first.

    The parts may be those that a Concat joined, may all grow in proportion, or only the longest may grow.
    """
    traced, opset = rewrite.traced, rewrite.context.opset
    lengths = rewrite.numbers(1, "split")
    axis = rewrite.attribute("axis", 0)
    size = rewrite.data.dims[axis]
    if not lengths or not traced.has_freed_dim(size) or sum(lengths) == size:
        return
    proportional = [size * length // traced.value(size) for length in lengths]
    are_equal = len(set(lengths)) == 1
    lengths_are_an_input = opset >= 13

    if are_equal and not (lengths_are_an_input and traced.has_side(size)):
        # A Split without lengths makes equal parts. From opset 18 it must be told how many.
        count = {"num_outputs": len(lengths)} if opset >= 18 else {}
        yield rewrite.with_operator("Split", axis=axis, **count).with_shapes_note(Edit.NUMBERS, lengths, proportional)
    if not lengths_are_an_input:
        return

    proportional[-1] = size - sum(proportional[:-1])  # the last part takes what rounding has left over
    longest = max(range(len(lengths)), key=lambda index: (traced.value(lengths[index]), index))
    longest_grows = list(lengths)
    longest_grows[longest] += size - sum(lengths)
    is_proportional_likelier = are_equal or traced.has_batch(size)
    options = [proportional, longest_grows] if is_proportional_likelier else [longest_grows, proportional]
    as_joined = _lengths_as_joined(rewrite, lengths, size)
    if as_joined:
        options.insert(0, as_joined)
    for new in dict.fromkeys(map(tuple, options)):
        yield with_guessed_numbers(rewrite, 1, new)


def _lengths_as_joined(rewrite: NodeRewrite, lengths: Sequence[Size], size: Size) -> list[Size] | None:
    """Return the freed lengths, if each part of a Split ends where a part of an earlier Concat did.

    Such a Split most likely undoes that Concat, so its parts should grow as the joined ones do.
    """
    ends: list[Size] = [0]
    for traced_end in itertools.accumulate(lengths):
        end = _concat_end_at(rewrite, traced_end, size)
        if end is None:
            return None
        ends.append(end)
    return [end - start for start, end in itertools.pairwise(ends)]


def _index_meanings(rewrite: NodeRewrite, index: Size, size: Size, is_end: bool) -> Meanings:
    """Return what an index, or a bound of a slice, may mean on an axis of this size, the likeliest first.

    On a width that was traced at 16, the index 12 may be meant as 12, as 4 from the end, as three quarters of the
    width, or as an earlier size that was 12 too.
    """
    traced = rewrite.traced
    if not isinstance(index, int) or not traced.has_freed_dim(size):
        return [index]
    traced_size = traced.value(size)
    if not 0 < index <= traced_size:
        return [index]
    proportional = size * index // traced_size
    if not traced.has_side(size):
        return [_TO_THE_END if index == traced_size else proportional]
    if index == traced_size:
        return [_TO_THE_END, index] if is_end else [index]
    concat_end = _concat_end_at(rewrite, index, size)
    if index == 1 or concat_end == index:
        return [index]

    earlier = _earlier_sizes(rewrite, index, size)
    from_the_end = index - traced_size
    following = [*earlier, from_the_end, proportional]
    if concat_end is not None:
        return [concat_end, *following, index]
    # A slice that keeps most of an axis, and ends at an earlier size, most likely removes padding.
    if is_end and earlier and 2 * index > traced_size:
        return [*following, index]
    return [index, *following]


def _slice(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Yield the Slice with each reading of its starts, combined with each reading of its ends."""
    starts, ends = rewrite.numbers(_SLICE_STARTS), rewrite.numbers(_SLICE_ENDS)
    if not starts or not ends:
        return
    axes = rewrite.numbers(_SLICE_AXES) or range(len(starts))
    start_meanings, end_meanings = [], []
    for axis, start, end in zip(axes, starts, ends, strict=True):
        size = rewrite.data.dims[rewrite.traced.value(axis)]
        start_meanings.append(_index_meanings(rewrite, start, size, is_end=False))
        end_meanings.append(_index_meanings(rewrite, end, size, is_end=True))

    for with_starts in _with_meanings(rewrite, _SLICE_STARTS, start_meanings):
        for candidate in _with_meanings(with_starts, _SLICE_ENDS, end_meanings):
            if candidate.guess:  # it must cover both inputs, and not only the last that was changed
                bounds = (candidate.numbers(_SLICE_STARTS) or []) + (candidate.numbers(_SLICE_ENDS) or [])
                candidate = candidate.with_guess(bounds)
            yield candidate


def _gather(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Yield the Gather with each reading of its constant indices, if they index an axis that follows a side."""
    size = rewrite.data.dims[rewrite.attribute("axis", 0)]
    indices = rewrite.numbers(1)
    if indices and rewrite.traced.has_side(size) and len(rewrite.inputs[1].dims) <= 1:
        meanings = [_index_meanings(rewrite, index, size, is_end=False) for index in indices]
        yield from _with_meanings(rewrite, 1, meanings)


def _pool(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Yield the readings of a pool whose kernel may have been computed from the traced size.

    An adaptive pool is exported so. If the kernel covers the whole map, a global pool comes first. Last comes the node
    as it is, with a doubt.
    """
    traced, sides, kernel = rewrite.traced, rewrite.data.dims[2:], rewrite.attribute("kernel_shape")

    def may_be_computed(length: int, side: Size) -> bool:
        if not traced.has_side(side) or traced.value(side) % length:
            return False
        return length > _LARGEST_COMMON_NUMBER or length == traced.value(side) > 1

    if not any(may_be_computed(length, side) for length, side in zip(kernel, sides, strict=True)):
        return
    covers_the_map = kernel == [traced.value(side) for side in sides] and not any(rewrite.attribute("pads", ()))
    if covers_the_map and len(rewrite.proto.output) == 1:
        global_pool = rewrite.with_operator(f"Global{rewrite.op}")
        yield global_pool.with_shapes_note(Doubt.GUESSED, kernel, sides).with_guess(sides)
    yield rewrite.with_shapes_note(Doubt.MAY_FOLLOW, kernel, rewrite.data.dims).with_guess(kernel)


def _arithmetic(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Yield the readings of a scalar operand that equals a traced size or its reciprocal, as in `sum / 49`.

    The size may be a side, an area or a number of elements. The node as it is comes first, with a doubt.
    """
    context = rewrite.context
    for slot, operand in rewrite.inputs.items():
        if operand.tensor.count != 1 or not operand.tensor.contents:
            continue
        number = operand.tensor.contents[0]
        other_slot = 1 - slot
        if not isinstance(number, int | float) or rewrite.inputs[other_slot].tensor.contents:
            continue
        whole = _size_behind(number)
        if whole is None:
            continue
        # The latest size comes first, since a sum is divided by the size of the axis that it has just lost.
        sizes = [*context.counts_traced_as(whole), *context.sides_traced_as(whole)][::-1]
        if not sizes:
            continue
        kept = rewrite.with_note(Doubt.MAY_BE_A_SIZE, f"{number:g}", rewrite.traced.size_text(sizes[0]))
        yield kept.with_guess([whole])
        for size in sizes[:_MOST_MEANINGS]:
            yield _with_scalar_from_size(rewrite, slot, number, size)


def _size_behind(number: float) -> int | None:
    """Return the whole number that this number or its reciprocal is, if that could be a size.

    An exporter bakes a division by a size either as `/ 49` or as `* (1 / 49)`.
    """
    if not 1 / _LARGEST_SIZE < number < _LARGEST_SIZE:
        return None
    magnitude = max(number, 1 / number)
    whole = round(magnitude)
    if whole > _LARGEST_COMMON_NUMBER and math.isclose(magnitude, whole, rel_tol=1e-5):
        return whole
    return None


def _with_scalar_from_size(rewrite: NodeRewrite, slot: int, number: float, size: Size) -> NodeRewrite:
    """Return the node with a scalar operand computed from `size`, or from its reciprocal if the number was below 1."""
    old = rewrite.inputs[slot]
    term = call("Cast", size, to=old.tensor.element_type)
    text = rewrite.traced.size_text(size)
    if number < 1:
        term, text = call("Reciprocal", term), f"1 / ({text})"
    rewrite = rewrite.with_operand(slot, Operand(term, old.tensor.like(), old.layout))
    rewrite = rewrite.with_note(Edit.NUMBERS, f"{number:g}", text)
    return rewrite.with_note(Doubt.GUESSED, f"{number:g}", text).with_guess([size])


_CANDIDATES: dict[str, Callable[[NodeRewrite], Iterator[NodeRewrite]]] = {
    "Expand": _expand,
    "AffineGrid": _affine_grid,
    "Resize": _resize,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "AveragePool": _pool,
    "MaxPool": _pool,
    "Add": _arithmetic,
    "Sub": _arithmetic,
    "Mul": _arithmetic,
    "Div": _arithmetic,
}
