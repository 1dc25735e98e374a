"""Does masked padding change the result for the real positions?

One sample is run alone, and again with padding that its mask or its length hides. compare/padding.py makes the two,
and padding_trial.py compares them.
"""

import contextlib
import dataclasses
import itertools

import onnx

from hypothesis_onnx.ops import has_any_trait, has_trait, nodes_with
from hypothesis_onnx.semantics.values import PaddedAxis
from shapefuzz.checks.check import Check, Ports, Seen
from shapefuzz.checks.padding_trial import Padded, Trial, overlap_of
from shapefuzz.compare.padding import PADDING, alone_and_padded, length_and_padding
from shapefuzz.compare.relations import (
    Comparer,
    Incomparable,
    nothing_to_judge,
)
from shapefuzz.compare.run import Criteria, Run
from shapefuzz.compare.tolerance import Sides
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import DoesNotApply, NotChecked, SkipReason
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.model.variant import Variant

# The lengths that are tried for a short text, until the model runs on one alone.
_SHORT_TEXTS = (1, 2, 3, 4, 5, 8, 16)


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
        trial = Trial(run, comparer, along)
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
    trial = Trial(run, comparer, fixed)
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
        trial = Trial(run, comparer, along, kept)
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
        symptoms = Trial(run, comparer, dataclasses.replace(along, pad_ids=[ordinary])).symptoms()
    except Incomparable:
        return []
    return [dataclasses.replace(seen, warning=WarningReason(Because.OTHER_PAD_ID)) for seen in symptoms]


def _looks_for_ids(run: Run, along: PaddedAxis) -> bool:
    graph = run.variant.graph
    from_ids = graph.descendants(along.padded, by_value=True)
    return any(not from_ids.isdisjoint(node.input) for node in nodes_with(graph, "compares"))


def locate(run: Run, symptom: Padded) -> list[Symptom]:
    """Return the symptom with the first node at which the padding shows, or nothing if rounding explains it."""
    if symptom.warning == WarningReason(Because.PADDED_TO_NAN):  # the check for NaN names that node
        return [symptom]
    overlap = overlap_of(symptom.params, symptom.kept + symptom.extra, symptom.extra, symptom.tolerance)
    found = overlap.departure(run.variant, symptom.output, *alone_and_padded(run.feed, symptom.params))
    if found is None:
        return [symptom]
    if found.is_rounding:
        return []
    warning = symptom.warning
    if warning is None and _takes_a_fixed_position(run.variant, found.node):
        warning = WarningReason(Because.TAKES_LAST_POSITION)
    cause = _ignored_mask(run.variant, symptom, found.node)
    return [dataclasses.replace(symptom, node=found.node.name, warning=warning, cause=cause)]


def _ignored_mask(variant: Variant, symptom: Padded, node: onnx.NodeProto) -> Cause | None:
    """Name a node that combines positions, if nothing that it gets has been told which of them are padding."""
    along, graph = symptom.params.along, variant.graph
    markers = [*along.masks, *along.lengths]
    if not markers or not has_any_trait(node, "spans axis", "convolves", "recurrent", "attends"):
        return None
    if has_trait(node, "picks positions") or node.name not in graph.nodes or graph.scope[node.name]:
        return None
    behind = graph.ancestors(node.input, by_value=True)
    # A graph may make its own mask, by looking for the pad id.
    has_own_mask = any(each.output[0] in behind for each in nodes_with(graph, "compares"))
    return (
        None if has_own_mask or not behind.isdisjoint(markers) else Cause(Why.IGNORES_MASK, node.name, (along.marker,))
    )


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
