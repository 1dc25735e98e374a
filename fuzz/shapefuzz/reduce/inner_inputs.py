"""How each relation treats an inner value that has become an input.

A relation makes several calls from one feed. An inner value is *sound* if the relation, given that value as an input,
would make for each call just what the whole model computes there. The nodes behind a cut at sound values get the same
operands as before. So the cut keeps the real fault, and cannot make one up.
"""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.ops import Trait, has_any_trait, has_trait
from hypothesis_onnx.semantics.values import PaddedAxis, Quiet, RowLayout, Semantics
from shapefuzz.checks.batch_mixing import Copies
from shapefuzz.compare.padding import PaddingScheme, first_sample, length_and_padding
from shapefuzz.compare.pieces import Pieces, sequence_length
from shapefuzz.compare.relations import BrokenRelation
from shapefuzz.compare.rows import batch_size, fits, possible_layouts, take_rows
from shapefuzz.compare.tolerance import LEAST_MASK, Tolerance
from shapefuzz.model.variant import Variant
from shapefuzz.reduce.related_runs import Case, RelatedRuns

# A node of these kinds that takes one masked value, and otherwise constants, gives a masked value.
_PASS_MASKING_ON: tuple[Trait, ...] = ("broadcasts", "casts", "copies", "rearranges", "multiplies matrices")


class Axes(NamedTuple):
    """Where a value holds the batch and the sequence, if it has them."""

    rows: RowLayout | None = None
    time: int | None = None


class InnerInputs(Protocol):
    """Says for one relation which inner values may become inputs, what they are fed, and what they then mean."""

    # An input's axis that runs along the sequence, whose name a new input takes over.
    time_axes: Mapping[str, int]

    def candidates(self, name: str) -> list[Axes]:
        """The ways in which a value may be an input, going by its shapes alone. The likeliest comes first."""

    def is_sound(self, name: str, axes: Axes, case: Case) -> bool: ...

    def value(self, name: str, axes: Axes, case: Case) -> Array:
        """What the value is fed as."""

    def other_inputs(self, case: Case) -> Feed:
        """The feed that goes with such values, and from which the relation derives the same calls as before."""

    def semantics(self, inputs: Mapping[str, Axes]) -> Semantics:
        """What the inputs mean, with these new ones."""


def inner_inputs_for(variant: Variant, symptom: BrokenRelation, runs: RelatedRuns) -> InnerInputs:
    """Return the rules for the relation that a symptom broke: batch mixing, padding or steps."""
    params, tolerance = symptom.params, symptom.tolerance
    if isinstance(params, Copies):
        return _ForMixing(variant, params, tolerance, runs)
    if isinstance(params, PaddingScheme):
        return _ForPadding(variant, params, tolerance, runs)
    return _ForSteps(variant, params, tolerance, runs)


def can_feed_inner_values(symptom: object) -> bool:
    """Whether a fault's relation changes the inputs in one of the ways that this file knows."""
    return isinstance(symptom, BrokenRelation) and isinstance(symptom.params, Copies | PaddingScheme | Pieces)


class _ForMixing:
    """The calls are a batch, and copies of one of its rows. A sound value then holds copies of its own row."""

    def __init__(self, variant: Variant, params: Copies, tolerance: Tolerance, runs: RelatedRuns) -> None:
        assert variant.semantics.batch
        self.time_axes: Mapping[str, int] = {}
        self._variant, self._params, self._tolerance, self._runs = variant, params, tolerance, runs
        self._batch = variant.semantics.batch
        self._from_rows = variant.graph.descendants(params.inputs, by_value=True)

    def candidates(self, name: str) -> list[Axes]:
        if name not in self._variant.data_values:
            return []
        if name not in self._from_rows:
            return [Axes()] if _row_axes(self._runs, name) == [] else []
        real = self._runs.failing.calls[0]
        layouts = possible_layouts(real.shape(name), self._size(real.feed))
        if name in self._batch.layouts:
            layouts.insert(0, self._batch.layouts[name])
        fitting = [layout for layout in layouts if self._fits_every_run(name, layout)]
        return [Axes(self._with_fixed_factors(name, layout)) for layout in fitting]

    def _size(self, feed: Feed) -> int:
        return batch_size(feed, self._params.inputs)

    def _fits_every_run(self, name: str, layout: RowLayout) -> bool:
        """Whether a value could hold its rows in this layout in every run, going by its shapes."""
        if self._runs.wider and _row_axes(self._runs, name) != [layout.axis]:
            return False
        return all(fits(call.shape(name), layout, self._size(call.feed)) for call in self._runs.calls)

    def _with_fixed_factors(self, name: str, layout: RowLayout) -> RowLayout:
        """Return the layout with the factor that it leaves open filled in, unless that differs between the runs."""
        known = (layout.outer or 1) * (layout.inner or 1)
        rests = {call.shape(name)[layout.axis] // (self._size(call.feed) * known) for call in self._runs.calls}
        if len(rests) > 1:
            return layout
        rest = rests.pop()
        return RowLayout(layout.axis, layout.outer or rest, layout.inner or rest)

    def is_sound(self, name: str, axes: Axes, case: Case) -> bool:
        """Whether the value in the batch of copies is just copies of the chosen row of the value in the real batch."""
        real, copies = (call.arrays[name] for call in case.calls)
        if axes.rows is None:
            return not self._tolerance.differ(real, copies)
        # Any order of the factors suits rows that are alike, so they vouch for none.
        is_folded = axes.rows != RowLayout(axes.rows.axis)
        if is_folded and case is self._runs.failing and not self._tolerance.differ(real, copies):
            return False
        size = self._size(case.feed)
        return not self._tolerance.differ(take_rows(real, axes.rows, size, [self._params.row] * size), copies)

    def value(self, name: str, axes: Axes, case: Case) -> Array:
        return case.calls[0].arrays[name]

    def other_inputs(self, case: Case) -> Feed:
        return case.calls[0].feed

    def semantics(self, inputs: Mapping[str, Axes]) -> Semantics:
        semantics = _with_rows(self._variant.semantics, inputs)
        assert semantics.batch
        silent = [name for name, axes in inputs.items() if axes.rows and self._may_be_silenced(name, axes.rows)]
        quiet: dict[str, Quiet] = dict.fromkeys(silent, "silent")
        batch = dataclasses.replace(semantics.batch, quiet=semantics.batch.quiet | quiet)
        return dataclasses.replace(semantics, batch=batch)

    def _may_be_silenced(self, name: str, layout: RowLayout) -> bool:
        """Whether the check may zero a row of this new input, as it does to make a quiet row.

        It must hold floats. If the fault needs a quiet first row, that row must be zeros already, so that the value
        keeps what the model made of it.
        """
        real = self._runs.failing.calls[0]
        array = real.arrays[name]
        if array.dtype.kind != "f" or array.ndim < 2:
            return False
        return not self._params.quiet or not take_rows(array, layout, self._size(real.feed), [0]).any()


class _ForPadding:
    """The calls are a sample alone, and the sample with padding. A sound value is the same at the real positions."""

    def __init__(self, variant: Variant, scheme: PaddingScheme, tolerance: Tolerance, runs: RelatedRuns) -> None:
        self.time_axes: Mapping[str, int] = scheme.along.padded
        self._variant, self._scheme, self._tolerance, self._runs = variant, scheme, tolerance, runs
        content = _content_values(variant, runs)
        self._content = content - _under_a_mask(variant, scheme.along, content)

    def candidates(self, name: str) -> list[Axes]:
        if name not in self._content:
            return []
        alone, padded = self._runs.failing.calls
        length, _ = length_and_padding(self._runs.failing.feed, self._scheme.along)
        times: list[int | None] = [axis for axis, size in enumerate(padded.shape(name)) if size == length]
        if self._scheme.along.is_fixed:
            times.insert(0, None)
        else:
            times = [axis for axis in times if axis is not None and alone.shape(name)[axis] != length] or [None]
        return _with_own_row_axis(self._runs, name, times)

    def is_sound(self, name: str, axes: Axes, case: Case) -> bool:
        """Whether the value is the same at the real positions with and without padding, and is not masked already."""
        alone, fed = case.calls[0].arrays[name], self.value(name, axes, case)
        if axes.time is None:
            return not self._tolerance.differ(alone, fed)
        length, padding = length_and_padding(case.feed, self._scheme.along, self._scheme.kept)
        if fed.shape[axes.time] != length:
            return False
        real, hidden = np.split(fed, [length - padding], axes.time)
        if self._scheme.along.is_fixed:
            alone = alone.take(range(length - padding), axes.time)
        is_masked = case is self._runs.failing and _is_masked_out(hidden)
        return not is_masked and not self._tolerance.differ(alone, real)

    def value(self, name: str, axes: Axes, case: Case) -> Array:
        """The padded sample's value, with its padding behind."""
        array = case.calls[1].arrays[name]
        if axes.rows:  # it may have a long row beside it
            array = array.take([0], axes.rows.axis)
        if axes.time is not None and self._scheme.in_front:
            _, padding = length_and_padding(case.feed, self._scheme.along, self._scheme.kept)
            array = np.roll(array, -padding, axes.time)
        return array

    def other_inputs(self, case: Case) -> Feed:
        return first_sample(case.feed, self._scheme)

    def semantics(self, inputs: Mapping[str, Axes]) -> Semantics:
        """The new inputs were computed under one meaning of the mask, so no other is tried on them."""
        scheme, along = self._scheme, self._scheme.along
        times = _time_axes(inputs)
        # At a fixed length the relation compares what the mask hides with zeros, and needs no padding of the model's.
        inner = along.inner if along.is_fixed else [*along.inner, *times]
        along = dataclasses.replace(
            along, padded=along.padded | times, inner=inner, marks=[(scheme.real, scheme.hidden)]
        )
        return dataclasses.replace(_with_rows(self._variant.semantics, inputs), padded_axes=[along])


def _under_a_mask(variant: Variant, along: PaddedAxis, content: set[str]) -> set[str]:
    """The values whose padding a mask was meant to cancel. If it has not done so, how it was applied is the cause.

    A cut at such a value would feed a sound sum or pool with padding that it is entitled never to see.
    """
    from_masks = variant.graph.descendants([*along.masks, *along.lengths], by_value=True) - content
    masked: set[str] = set()
    for node in variant.model.graph.node:
        operands = content.intersection(node.input)
        takes_mask = has_trait(node, "broadcasts") and not from_masks.isdisjoint(node.input)
        if operands and (takes_mask or _passes_masking_on(node, operands, masked)):
            masked.update(node.output)
    return masked


def _passes_masking_on(node: onnx.NodeProto, operands: set[str], masked: set[str]) -> bool:
    """Whether a node's result is still masked, given its operands and the values that are masked so far.

    One masked factor is enough for a product. Where values are added up or attended to, the padding is filled again.
    """
    if masked.isdisjoint(operands):
        return False
    if has_trait(node, "keeps masking"):
        return True
    return len(operands) == 1 and has_any_trait(node, *_PASS_MASKING_ON)


def _is_masked_out(hidden: Array) -> bool:
    """Whether a mask has already put zeros or huge numbers in place of the padding.

    The nodes behind it may rely on that, and would seem wrong once the input is given made-up values.
    """
    magnitudes = np.abs(hidden.astype(np.float64))
    return not magnitudes.any() or bool((magnitudes >= LEAST_MASK).any())


class _ForSteps:
    """The calls are a whole input, and then its pieces. A sound value's pieces make up its whole."""

    def __init__(self, variant: Variant, params: Pieces, tolerance: Tolerance, runs: RelatedRuns) -> None:
        self.time_axes: Mapping[str, int] = params.state.cut
        self._variant, self._params, self._tolerance, self._runs = variant, params, tolerance, runs
        self._content = _content_values(variant, runs)

    def candidates(self, name: str) -> list[Axes]:
        if name not in self._content:
            return []
        calls = self._runs.failing.calls
        lengths = tuple(sequence_length(call.feed, self._params.state) for call in calls)
        # For each axis, its size in each call.
        sizes = list(zip(*(call.shape(name) for call in calls), strict=True))
        varying = [axis for axis, each in enumerate(sizes) if len(set(each)) > 1]
        if not varying:
            return _with_own_row_axis(self._runs, name, [None])
        if len(varying) == 1 and sizes[varying[0]] == lengths:
            return _with_own_row_axis(self._runs, name, [varying[0]])
        return []

    def is_sound(self, name: str, axes: Axes, case: Case) -> bool:
        """Whether the value in each piece's call is the matching part of the value in the whole call."""
        whole, *pieces = (call.arrays[name] for call in case.calls)
        expected = [whole] * len(pieces)
        if axes.time is not None:
            lengths = [sequence_length(call.feed, self._params.state) for call in case.calls[1:]]
            expected = np.split(whole, list(itertools.accumulate(lengths[:-1])), axes.time)
        return not any(map(self._tolerance.differ, expected, pieces))

    def value(self, name: str, axes: Axes, case: Case) -> Array:
        return case.calls[0].arrays[name]

    def other_inputs(self, case: Case) -> Feed:
        """The whole call, in which a decoder's past has become tokens."""
        return case.calls[0].feed

    def semantics(self, inputs: Mapping[str, Axes]) -> Semantics:
        state = self._params.state
        state = dataclasses.replace(state, cut=state.cut | _time_axes(inputs), pairings=[self._params.pairs])
        return dataclasses.replace(_with_rows(self._variant.semantics, inputs), state=state, padded_axes=[])


def _content_values(variant: Variant, runs: RelatedRuns) -> set[str]:
    """The floats that are computed from tokens or signals.

    What is computed from masks and positions alone stays in the graph. How it gets to the faulty node is part of the
    story, and it has a meaning that made-up values would lose.
    """
    steering: set[str] = set()
    for along in variant.semantics.padded_axes:
        steering.update(along.masks, along.lengths, along.positions, along.pointers)
    if state := variant.semantics.state:
        steering.update(state.masks, state.positions, state.counters, state.switches)
    sources = [port.name for port in variant.inputs if port.name not in steering]
    trace = runs.failing.calls[0].trace
    return {
        name for name in variant.graph.descendants(sources, by_value=True) if name in trace and trace[name].is_float
    }


def _row_axes(runs: RelatedRuns, name: str) -> list[int]:
    """The axes of a value that grow when the batch does. There are none if the model takes no larger batch."""
    if runs.wider is None:
        return []
    sizes = zip(runs.failing.calls[0].shape(name), runs.wider.shape(name), strict=True)
    return [axis for axis, (size, wider) in enumerate(sizes) if size != wider]


def _with_own_row_axis(runs: RelatedRuns, name: str, times: list[int | None]) -> list[Axes]:
    """Return the value's batch axis together with each of these possible axes of the sequence.

    The padding and steps checks take a row by its index. So nothing is returned if the batch shares an axis with
    another size, or lies on several.
    """
    rows = _row_axes(runs, name)
    if not rows or runs.wider is None:
        return [Axes(None, time) for time in times]
    axis = rows[0]
    grows_by_one = runs.wider.shape(name)[axis] == runs.failing.calls[0].shape(name)[axis] + 1
    if len(rows) > 1 or not grows_by_one:
        return []
    return [Axes(RowLayout(axis), time) for time in times if time != axis]


def _time_axes(inputs: Mapping[str, Axes]) -> dict[str, int]:
    return {name: axes.time for name, axes in inputs.items() if axes.time is not None}


def _with_rows(semantics: Semantics, inputs: Mapping[str, Axes]) -> Semantics:
    """Return the semantics with those of the new inputs that hold the batch added to the batch's inputs."""
    if semantics.batch is None:
        return semantics
    layouts = {name: axes.rows for name, axes in inputs.items() if axes.rows}
    batch = dataclasses.replace(semantics.batch, inputs=semantics.batch.inputs | layouts)
    return dataclasses.replace(semantics, batch=batch)
