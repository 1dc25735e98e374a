"""Does masked padding change the result for the real positions?

One sample is run alone, and again with padding that its mask or its length hides. compare/padding.py makes the two.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.ops import has_trait, nodes_with
from hypothesis_onnx.semantics.values import PaddedAxis
from shapefuzz.checks.check import Check, Ports, Seen
from shapefuzz.compare.overlap import Overlap, corner, fits_inside
from shapefuzz.compare.padding import PADDING, PaddingScheme, alone_and_padded, first_sample, length_and_padding
from shapefuzz.compare.relations import (
    BrokenRelation,
    Call,
    Comparer,
    Difference,
    Incomparable,
    is_alike_along,
    judged_outputs,
    nothing_to_judge,
)
from shapefuzz.compare.run import Criteria, Run
from shapefuzz.compare.tolerance import EXACT, Sides, Tolerance
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import DoesNotApply, NotChecked, SkipReason
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.model.variant import Variant
from shapefuzz.pipelines.working import step_outputs

# The lengths that are tried for a short text, until the model runs on one alone.
_SHORT_TEXTS = (1, 2, 3, 4, 5, 8, 16)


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


def rules_out(variant: Variant, criteria: Criteria) -> NotChecked | None:
    """Return why the model cannot be asked: no axis is known to take padding, or no output can be judged."""
    semantics = variant.semantics
    if semantics.padded_axes:
        return nothing_to_judge(variant)
    if semantics.unplaced_masks and len(variant.inputs) > 1:
        return NotChecked(SkipReason.UNPLACED_MASK, (semantics.unplaced_masks[0],))
    return DoesNotApply(SkipReason.NO_MASK)


def detect(run: Run) -> Seen:
    """Yield a symptom for each output that hidden padding changes, along each axis that can be padded.

    Failures come before warnings. If no axis could be judged, the reason follows.
    """
    comparer = Comparer(run, run.tolerance(Sides.OTHER_SHAPES), growth=2)  # a second row may be added
    found: list[Padded] = []
    unchecked = NotChecked(SkipReason.NO_ROOM_TO_PAD)
    is_judged = False
    for along in run.variant.semantics.padded_axes:
        if any(run.feed[name].shape[axis] < 2 for name, axis in along.padded.items()):
            continue
        length, _ = length_and_padding(run.feed, along)
        if any(run.feed[name].shape[axis] < length for name, axis in along.masks.items()):
            continue  # the mask is broadcast, so it cannot hide single positions
        trial = _Trial(run, comparer, along)
        try:
            found += (
                trial.symptoms()
                or _symptoms_of_a_short_text(run, comparer, along)
                or _symptoms_with_another_id(run, comparer, along)
            )
        except Incomparable as refusal:
            unchecked = refusal.as_verdict(SkipReason.NO_ROOM_TO_PAD)
            is_refused = refusal.outcome is not None and refusal.outcome.status == "error"
            if is_refused and _can_change_hidden_ids(run, along):
                with contextlib.suppress(Incomparable):
                    found += _symptoms_at_one_length(run, comparer, along)
                    unchecked = NotChecked(SkipReason.ONLY_HIDDEN_IDS)  # the number of positions may still matter
            continue
        if trial.needs_padding_in_front:
            yield NotChecked(SkipReason.ONLY_IN_FRONT)
        if trial.is_ill_conditioned:
            unchecked = NotChecked(SkipReason.ILL_CONDITIONED)
        elif trial.is_blank:
            unchecked = NotChecked(SkipReason.LIKE_PADDING)
        else:
            is_judged = True
    yield from sorted(found, key=lambda symptom: symptom.warning is not None)
    if not is_judged:
        yield unchecked


def _can_change_hidden_ids(run: Run, along: PaddedAxis) -> bool:
    """Whether an axis holds a text whose mask may hide any ids, so that padding can be tested at one length.

    A graph that looks for certain ids may rely on finding one of them wherever the mask hides.
    """
    if along.is_fixed or not along.is_text or not along.masks or along.caches or along.lengths:
        return False
    if any(run.feed[name].dtype.kind not in "iu" for name in along.padded):
        return False
    return not _looks_for_ids(run, along)


def _symptoms_at_one_length(run: Run, comparer: Comparer, along: PaddedAxis) -> list[Padded]:
    """Return the symptoms of changing the hidden ids, for a model that refuses the text without its padding.

    An output with a dynamic axis of another length is left out, since it is not known which part of it is padding.
    """
    fixed = dataclasses.replace(along, is_fixed=True)
    trial = _Trial(run, comparer, fixed)
    if trial.is_blank:
        raise Incomparable
    length, _ = length_and_padding(run.feed, along)
    declared = {port.name: port.shape or () for port in run.variant.outputs}
    symptoms, found = trial.symptoms() or _symptoms_of_a_short_text(run, comparer, fixed), []
    for symptom in symptoms:
        _, padded = alone_and_padded(run.feed, symptom.params)
        axes = itertools.zip_longest(comparer.run(padded)[symptom.output].shape, declared[symptom.output])
        if all(size in (1, length, stated) for size, stated in axes):
            found.append(symptom)
    if (symptoms and not found) or (not symptoms and trial.is_ill_conditioned):
        raise Incomparable
    return found


def _symptoms_of_a_short_text(run: Run, comparer: Comparer, along: PaddedAxis) -> list[Padded]:
    """Return the symptoms of the shortest text that can be judged, when it is padded to the length of the case.

    Padding may leak only a few positions far, as through a convolution, and so reach a result at the first token only
    if the text is short. This is asked at every length, or such a fault would seem to be gone at the longer ones.
    """
    if not along.is_text or along.is_causal or along.caches:  # padding behind cannot reach a decoder's results
        return []
    length, padding = length_and_padding(run.feed, along)
    for kept in _SHORT_TEXTS:
        if kept >= length - padding:
            break
        trial = _Trial(run, comparer, along, kept)
        if trial.starts_like_padding():
            continue
        try:
            return trial.symptoms_behind() or []
        except Incomparable as refusal:
            if refusal.outcome and refusal.outcome.status != "error":  # a crash or a hang costs too much to repeat
                break
    return []


def _symptoms_with_another_id(run: Run, comparer: Comparer, along: PaddedAxis) -> list[Padded]:
    """Return the symptoms of padding with an ordinary id, as warnings. The row of id 0 is often all zeros.

    Zeros hide a leak through a sum or a convolution. A graph that looks for certain ids has said which it pads with.
    """
    ids = [run.feed[name] for name in along.padded if run.feed[name].dtype.kind in "iu" and name not in along.inner]
    ordinary = max((int(array.max(initial=0)) for array in ids), default=0)
    if not along.is_text or not (along.masks or along.lengths) or along.pad_ids != [0] or ordinary < 2:
        return []
    if _looks_for_ids(run, along):
        return []
    try:
        symptoms = _Trial(run, comparer, dataclasses.replace(along, pad_ids=[ordinary])).symptoms()
    except Incomparable:
        return []
    return [dataclasses.replace(seen, warning=WarningReason(Because.OTHER_PAD_ID)) for seen in symptoms]


def _looks_for_ids(run: Run, along: PaddedAxis) -> bool:
    graph = run.variant.graph
    from_ids = graph.descendants(along.padded, by_value=True)
    return any(not from_ids.isdisjoint(node.input) for node in nodes_with(graph, "compares"))


def _overlap(scheme: PaddingScheme, length: int, extra: int, tolerance: Tolerance) -> Overlap:
    """Return how the results without and with padding line up. `extra` of the `length` positions are padding."""
    fixed_length = length if scheme.along.is_fixed else None
    return Overlap(at_end=scheme.in_front, extra=extra, tolerance=tolerance, fixed_length=fixed_length)


class _Trial:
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
        overlap = _overlap(scheme, self._length, self._extra, self._comparer.tolerance)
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
        overlap = _overlap(scheme, self._length, self._extra, tolerance)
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


def locate(run: Run, symptom: Padded) -> list[Symptom]:
    """Return the symptom with the first node at which the padding shows, or nothing if rounding explains it."""
    if symptom.warning == WarningReason(Because.PADDED_TO_NAN):  # the check for NaN names that node
        return [symptom]
    overlap = _overlap(symptom.params, symptom.kept + symptom.extra, symptom.extra, symptom.tolerance)
    found = overlap.departure(run.variant, symptom.output, *alone_and_padded(run.feed, symptom.params))
    if found is None:
        return [symptom]
    if found.is_rounding:
        return []
    warning = symptom.warning
    if warning is None and _takes_a_fixed_position(run.variant, found.node):
        warning = WarningReason(Because.TAKES_LAST_POSITION)
    return [dataclasses.replace(symptom, node=found.node.name, warning=warning)]


def _takes_a_fixed_position(variant: Variant, node: onnx.NodeProto) -> bool:
    """Whether a node picks a constant position out of the data, in a model that attends.

    Only the last position can be one that padding behind changes.
    """
    if not has_trait(node, "picks positions") or not nodes_with(variant.working.graph, "attends"):
        return False
    return node.input[0] in variant.data_values and variant.fed_values.isdisjoint(node.input[1:])


def _ports(symptom: Padded) -> Ports:
    """Return the masks and lengths, which a reduced model must keep.

    That no node reads them may be the very fault.
    """
    return Ports(inputs=(*symptom.params.along.masks, *symptom.params.along.lengths))


CHECK = Check(
    Padded.kind,
    detect,
    locate,
    rules_out,
    relation=PADDING,
    asked="some cases",
    compares=True,
    needs_float_control=True,
    ports=_ports,
)
