"""The relation of padding: a sample alone, and the same sample with padding that is hidden. repro.py quotes it."""

from dataclasses import dataclass

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.semantics.values import PaddedAxis
from shapefuzz.compare.overlap import shared_part
from shapefuzz.compare.relations import Aligned, Call, Relation, RunModel


@dataclass(frozen=True)
class PaddingScheme:
    """One way to pad along an axis."""

    along: PaddedAxis
    batch_axes: dict[str, int]
    in_front: bool
    # What the masks hold at a real position and at a hidden one.
    real: int
    hidden: int
    pad_id: int
    # A second row is as long as the padded one, which models that cut a batch to its longest row need.
    has_long_row: bool = False
    # How many positions stay real. With None, two thirds do.
    kept: int | None = None


def length_and_padding(feed: Feed, along: PaddedAxis, kept: int | None = None) -> tuple[int, int]:
    """The length of the padded input, and how much of that is padding: all but `kept` positions, or else a third."""
    name, axis = next(iter(along.padded.items()))
    length = feed[name].shape[axis]
    return length, max(1, length - kept if kept else length // 3)


def first_sample(feed: Feed, scheme: PaddingScheme) -> Feed:
    """A batch of one, with an empty cache unless it is the cache that is padded."""
    sample = dict(feed)
    for name, axis in scheme.batch_axes.items():
        sample[name] = sample[name].take([0], axis)
    for name, axis in scheme.along.caches.items():
        if name not in scheme.along.padded:
            sample[name] = sample[name].take([], axis)
    return sample


def pad(array: Array, axis: int, kept: int, count: int, value: int, in_front: bool) -> Array:
    """Return the first `kept` positions of an array, with `count` positions of `value` before or behind them."""
    widths = np.zeros((array.ndim, 2), int)
    widths[axis, 0 if in_front else 1] = count
    return np.pad(array.take(range(kept), axis), widths, constant_values=value)


def with_padding(sample: Feed, scheme: PaddingScheme, kept: int, count: int) -> Feed:
    """Return a feed of the sample's first `kept` positions and `count` positions of padding.

    Its masks, positions and lengths are made to match.
    """
    along, in_front, made = scheme.along, scheme.in_front, dict(sample)
    length, padding = length_and_padding(sample, along, scheme.kept)
    # Segment ids are 0 or 1, and are padded with 0. If no input holds more, the first is taken for the tokens.
    integers = [name for name in along.padded if sample[name].dtype.kind in "iu"]
    tokens = [name for name in integers if sample[name].max(initial=0) > 1] or integers[:1]
    for name, axis in along.padded.items():
        array = sample[name]
        if name in along.inner:  # an inner value of the original model keeps the padding that was computed for it
            made[name] = np.roll(array.take(range(kept + count), axis), count if in_front else 0, axis)
        else:
            made[name] = pad(array, axis, kept, count, scheme.pad_id if name in tokens else 0, in_front)
    for name, axis in along.masks.items():
        # The mask of a padded cache also covers the new tokens.
        new = sample[name].shape[axis] - length if along.padded.keys() & along.caches.keys() else 0
        made[name] = pad(np.full_like(sample[name], scheme.real), axis, kept + new, count, scheme.hidden, in_front)
    for name, axis in along.positions.items():
        places = np.indices(sample[name].shape)[axis].astype(sample[name].dtype)
        if in_front and places.ndim > 1:
            made[name] = pad(places, axis, kept, count, 0, in_front)
        else:  # with no batch axis they are places in the cache, which padding takes up too
            made[name] = places.take(range(kept + count), axis)
    for name in along.pointers:  # they must point at a position that is real in both runs
        made[name] = np.minimum(made[name], length - padding - 1)
    for name in along.lengths:
        made[name] = np.full_like(sample[name], kept)
    return made


def alone_and_padded(feed: Feed, scheme: PaddingScheme) -> tuple[Feed, Feed]:
    """The first sample without its end, and the same with padding in place of that end.

    Where the length is fixed, both are padded: the first with the id for padding, and the second with other ids.
    """
    sample = first_sample(feed, scheme)
    length, padding = length_and_padding(sample, scheme.along, scheme.kept)
    padded = with_padding(sample, scheme, length - padding, padding)
    if scheme.along.is_fixed:
        shift = padding if scheme.in_front else 0
        return padded, padded | {name: np.roll(sample[name], shift, -1) for name in scheme.along.padded}
    if scheme.has_long_row:
        long = with_padding(sample, scheme, length, 0)
        for name, axis in scheme.batch_axes.items():
            padded[name] = np.concatenate([padded[name], long[name]], axis)
    return with_padding(sample, scheme, length - padding, 0), padded


def derive(feed: Feed, scheme: PaddingScheme, run: RunModel) -> list[Call]:
    """Run the first sample alone, and then with padding."""
    return [(made, run(made)) for made in alone_and_padded(feed, scheme)]


def align(calls: list[Call], output: str, scheme: PaddingScheme) -> Aligned:
    """The two results at the real positions."""
    (_, alone), (feed, padded) = calls
    length, padding = length_and_padding(feed, scheme.along, scheme.kept)
    fixed_length = length if scheme.along.is_fixed else None
    return shared_part(alone[output], padded[output], scheme.in_front, padding, fixed_length)


PADDING = Relation(derive, align)
