"""Pads one case along one axis, and gives the symptoms. padding_sensitive.py chooses which such trials to make."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.ops import nodes_with
from hypothesis_onnx.semantics.values import PaddedAxis
from shapefuzz.compare.overlap import Overlap, corner, fits_inside
from shapefuzz.compare.padding import PADDING, PaddingScheme, first_sample, length_and_padding
from shapefuzz.compare.relations import (
    BrokenRelation,
    Call,
    Comparer,
    Difference,
    Incomparable,
    is_alike_along,
    judged_outputs,
)
from shapefuzz.compare.run import Run
from shapefuzz.compare.tolerance import EXACT, Tolerance
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.pipelines.working import step_outputs


@dataclass(frozen=True, kw_only=True)
class Padded(BrokenRelation):
    """Padding behind a sample changes its result. The subclasses are for other ways to pad, each with its own words."""

    kind: str = "padding_sensitive"
    params: PaddingScheme
    # How many positions are real, and how many are padding.
    kept: int
    extra: int

    @property
    def signature(self) -> Hashable:
        return isinstance(self, MaskIgnored), self.params.in_front

    @property
    def assumes_empty_cache(self) -> bool:
        along = self.params.along
        return any(name not in along.padded for name in along.caches)


class PaddedInFront(Padded):
    """The padding stands before the real positions."""


class PaddedBesideARow(Padded):
    """The batch has a second row, which is as long as the padded one."""


class HiddenIdsChanged(Padded):
    """The length is fixed, and the result changes with the ids that the mask hides."""


class MaskIgnored(Padded):
    """Padding in front changes the result, which is the very same whether the mask hides it or not."""


def overlap_of(scheme: PaddingScheme, length: int, extra: int, tolerance: Tolerance) -> Overlap:
    """Return how the results without and with padding line up. `extra` of the `length` positions are padding."""
    fixed_length = length if scheme.along.is_fixed else None
    return Overlap(at_end=scheme.in_front, extra=extra, tolerance=tolerance, fixed_length=fixed_length)


class Trial:
    """Pads one case along one axis, in each way that the model may be meant for. Its methods raise Incomparable."""

    def __init__(self, run: Run, comparer: Comparer, along: PaddedAxis, kept: int | None = None) -> None:
        """`kept` positions stay real, or else two thirds."""
        self._variant, self._feed, self._comparer, self._along = run.variant, run.feed, comparer, along
        self._kept = kept
        self._length, self._extra = length_and_padding(run.feed, along, kept)
        batch = run.variant.semantics.batch
        axes = batch.axes if batch else {}
        self._batch_axes = {name: axis for name, axis in axes.items() if isinstance(run.feed.get(name), np.ndarray)}
        # Noise in the last digits moved some output as far as the padding did.
        self.is_ill_conditioned = False
        # Padding behind changes some output, which is right when the padding is in front.
        self.needs_padding_in_front = False

    @property
    def is_blank(self) -> bool:
        """Whether the input is all zeros, so that it cannot be told from padding."""
        arrays = [self._feed[name] for name in self._along.padded]
        return not self._along.is_in_cache and not any(array.any() for array in arrays if array.dtype.kind != "O")

    def starts_like_padding(self) -> bool:
        """Whether the real positions hold nothing but zeros or ids for padding, so that a model may see no text."""
        sample = first_sample(self._feed, self._scheme(False, self._along.marks[0], self._along.pad_ids[0]))
        has_content = False
        for name, axis in self._along.padded.items():
            start = sample[name].take(range(self._length - self._extra), axis)
            is_ids = start.dtype.kind in "iu" and sample[name].max(initial=0) > 1
            if is_ids and np.isin(start, self._along.pad_ids).all():
                return True
            has_content |= start.dtype.kind == "O" or bool(start.any())
        return not has_content

    def symptoms_behind(self) -> list[Padded] | None:
        """Return the symptoms of padding behind the sample, or None if that changes no output."""
        behind = {} if self._along.is_in_cache else self._padded_on_one_side(in_front=False)
        if not behind:
            return None
        return [self._with_warning(seen, self._excuse(seen)) for seen in self._without_last_positions(behind)]

    def _excuse(self, symptom: Padded) -> Because | None:
        """Return why padding behind a signal is only a warning. Behind a text it is a failure."""
        if self._along.is_text:
            return None
        return Because.PADDED_SIGNAL if math.isfinite(symptom.gap) else Because.PADDED_TO_NAN

    def symptoms(self) -> list[Padded]:
        """Return a symptom for each output that padding changes.

        Padding behind is tried first. Only if that does no harm is a causal decoder asked about padding in front.
        """
        along = self._along
        behind = self.symptoms_behind()
        if behind is not None:
            return behind
        can_pad_in_front = along.is_text and not (along.lengths or along.pointers or along.is_fixed)
        if not can_pad_in_front or not self._is_causal():
            return []
        found = []
        for seen in self._padded_on_one_side(in_front=True).values():
            if along.counts_from_cache and not self._ignores_mask(seen):
                raise Incomparable  # the padding has moved the new tokens' positions, which may be all that differs
            # A model takes its positions from the caller for the very purpose of padding in front.
            if along.positions and self._ignores_mask(seen):
                found.append(self._with_warning(MaskIgnored(**vars(seen)), because=None))
            else:
                found.append(self._with_warning(seen, Because.PADDING_IN_FRONT))
        return found

    def _with_warning(self, symptom: Padded, because: Because | None) -> Padded:
        """Return the symptom as a warning for this reason, or as a failure for None.

        Where the mask is only a guess, it is always a warning, for that reason.
        """
        if guessed := self._along.guessed_mask:
            return dataclasses.replace(symptom, warning=WarningReason(Because.MAY_NOT_BE_PADDING, (guessed,)))
        return dataclasses.replace(symptom, warning=WarningReason(because) if because else None)

    def _scheme(self, in_front: bool, marks: tuple[int, int], pad_id: int) -> PaddingScheme:
        real, hidden = marks
        return PaddingScheme(self._along, self._batch_axes, in_front, real, hidden, pad_id, kept=self._kept)

    def _calls(self, scheme: PaddingScheme) -> list[Call]:
        """Return the call with the sample alone, and the call with it padded."""
        return PADDING.derive(self._feed, scheme, self._comparer.run)

    def _without_last_positions(self, behind: dict[str, Padded]) -> list[Padded]:
        """Leave out results that are taken from the last position, and are right when the padding is in front."""
        pooled = [name for name, seen in behind.items() if not self._has_positions(seen)]
        if pooled and self._along.is_text and self._along.masks:
            with contextlib.suppress(Incomparable):
                wrong_in_front = self._padded_on_one_side(in_front=True)
                self.needs_padding_in_front = any(name not in wrong_in_front for name in pooled)
                return [seen for name, seen in behind.items() if name not in pooled or name in wrong_in_front]
        return list(behind.values())

    def _has_positions(self, symptom: Padded) -> bool:
        """Whether the symptom's output has an entry for each position, and is not pooled over them.

        A pooled output may be read from the last position, and then be meant for padding in front.
        """
        alone, padded = (results[symptom.output].shape for _, results in self._calls(symptom.params))
        return self._length in alone if self._along.is_fixed else alone != padded

    def _is_causal(self) -> bool:
        """Whether a model attends, and yet real positions that come later change no result before them.

        Only such a decoder is tested with padding in front, since padding behind cannot reach its results.
        """
        along = self._along
        if along.caches or along.is_causal:
            return True
        if not nodes_with(self._variant.graph, "attends"):
            return False
        # Add positions behind, and let the mask call them real.
        real, _ = along.marks[0]
        scheme = self._scheme(in_front=False, marks=(real, real), pad_id=along.pad_ids[0])
        (_, alone), (longer_feed, longer) = self._calls(scheme)
        floats = [name for name, result in alone.items() if result.dtype.kind == "f"]
        grown = [
            name
            for name in floats
            if fits_inside(alone[name], longer[name]) and alone[name].shape != longer[name].shape
        ]
        overlap = overlap_of(scheme, self._length, self._extra, self._comparer.tolerance)
        if not grown or any(overlap.differs(alone[name], longer[name]) for name in grown):
            return False

        # An encoder with small weights passes that too. At one length the kernels round alike, so nothing may differ.
        changed = self._comparer.run(_with_another_last_position(longer_feed, along))
        for name in grown:
            shape = alone[name].shape
            if EXACT.differ(corner(longer[name], shape, at_end=False), corner(changed[name], shape, at_end=False)):
                return False
        return True

    def _ignores_mask(self, symptom: Padded) -> bool:
        """Whether the result is the very same when the mask hides nothing."""
        hiding_nothing = dataclasses.replace(symptom.params, hidden=symptom.params.real)
        _, (_, masked) = self._calls(symptom.params)
        _, (_, unmasked) = self._calls(hiding_nothing)
        return not EXACT.differ(masked[symptom.output], unmasked[symptom.output])

    def _padded_on_one_side(self, in_front: bool) -> dict[str, Padded]:
        """Return the symptom of each output that padding on this side changes.

        What the mask holds at a real position, and which id is for padding, may not be known. So each choice is
        tried, and the one that leaves the fewest wrong outputs counts.
        """
        along = self._along
        wrong_by_choice = []
        refusal = Incomparable()
        for marks, pad_id in itertools.product(along.marks, along.pad_ids):
            scheme = self._scheme(in_front, marks, pad_id)
            try:
                wrong = self._compare(scheme)
            except Incomparable as error:
                refusal = error
                continue
            if not wrong:
                return {}
            wrong_by_choice.append(wrong)
        if not wrong_by_choice:
            raise refusal
        return min(wrong_by_choice, key=len)

    def _compare(self, scheme: PaddingScheme) -> dict[str, Padded]:
        """Return the symptoms under one scheme, with the padded sample either by itself or beside a long row.

        The second of the two is tried only if the first cannot be compared.
        """
        if not self._batch_axes or scheme.in_front or self._along.is_fixed:
            return self._differences(scheme)
        # A model that is given lengths may cut the padding off where no row needs it.
        long_row_first = bool(self._along.lengths)
        with contextlib.suppress(Incomparable):
            return self._differences(dataclasses.replace(scheme, has_long_row=long_row_first))
        return self._differences(dataclasses.replace(scheme, has_long_row=not long_row_first))

    def _differences(self, scheme: PaddingScheme) -> dict[str, Padded]:
        """Run the sample alone and padded, and return the symptom of each output that differs.

        An output whose right values merely stand in other places does not count.
        """
        calls, tolerance = self._calls(scheme), self._comparer.tolerance
        (_, alone), (_, padded) = calls
        overlap = overlap_of(scheme, self._length, self._extra, tolerance)
        wrong = {}
        for found in self._comparer.differences(PADDING, scheme, calls, self._comparable_outputs(scheme, calls)):
            if not isinstance(found, Difference):
                self.is_ill_conditioned = True
            elif not overlap.is_folded(alone[found.output], padded[found.output]):
                if scheme.has_long_row and self._long_row_reaches(found, calls):
                    raise Incomparable
                wrong[found.output] = _symptom_class(scheme)(
                    output=found.output,
                    params=scheme,
                    tolerance=tolerance,
                    gap=found.gap,
                    kept=self._length - self._extra,
                    extra=self._extra,
                )
        return wrong

    def _comparable_outputs(self, scheme: PaddingScheme, calls: list[Call]) -> list[str]:
        """Return the outputs whose result for the sample alone should stand inside the padded result."""
        (_, alone), (_, padded) = calls
        # A pipeline's steps are its last positions, which padding moves. The check of steps pads them itself.
        steps = step_outputs(self._variant)
        names = [name for name in judged_outputs(self._variant) if name in alone and name not in steps]
        names = [name for name in names if fits_inside(alone[name], padded[name])]
        if self._along.caches:
            if not scheme.in_front:  # an output that has not grown is about the last positions
                growth = {name: np.subtract(padded[name].shape, alone[name].shape) for name in names}
                names = [name for name in names if self._extra in growth[name]]
            # A cache may keep its positions in any way, so long as the other results are the same.
            state = self._variant.semantics.state
            carried = state.pairings[0].values() if state else ()
            names = [name for name in names if name not in carried] or names
        is_likeliest = (scheme.real, scheme.hidden) == self._along.marks[0]
        # A mask that is read the wrong way round may blank every result, and so leave nothing to differ.
        if not any(is_likeliest or not is_alike_along(alone[name].ravel(), 0) for name in names):
            raise Incomparable
        return names

    def _long_row_reaches(self, found: Difference, calls: list[Call]) -> bool:
        """Whether the long row's values reach the first row. That is mixing, which is a fault of another kind."""
        _, (feed, results) = calls
        batched = self._along.padded.keys() & self._batch_axes.keys()
        first_row_twice = {name: feed[name].take([0, 0], self._batch_axes[name]) for name in batched}
        result = self._comparer.run(feed | first_row_twice)[found.output]
        if result.shape != results[found.output].shape:
            return True
        return self._comparer.tolerance.differ(found.got, corner(result, found.got.shape, at_end=False))


def _with_another_last_position(feed: Feed, along: PaddedAxis) -> Feed:
    """Return the feed with other values at the last position of its first padded input: 1 for 0, and otherwise 0.

    In a causal model this changes no earlier result, which tells it from an encoder.
    """
    name, axis = next(iter(along.padded.items()))
    changed = feed[name].copy()
    last = np.moveaxis(changed, axis, 0)[-1:]
    last[...] = last == 0
    return feed | {name: changed}


def _symptom_class(scheme: PaddingScheme) -> type[Padded]:
    """Return the class of symptom for this way of padding, by which the report chooses its words."""
    if scheme.along.is_fixed:
        return HiddenIdsChanged
    if scheme.in_front:
        return PaddedInFront
    return PaddedBesideARow if scheme.has_long_row else Padded
