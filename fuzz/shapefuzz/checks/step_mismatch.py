"""Does an input that is fed in pieces, with the cache or the state passed on, give what it gives whole?

compare/pieces.py cuts the input and makes the calls.
"""

import contextlib
import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np
import onnx

from hypothesis_onnx.model.graph import Array, attribute, reads
from hypothesis_onnx.ops import has_trait, nodes_with
from hypothesis_onnx.semantics.values import StatefulInterface
from shapefuzz.checks.check import Check, Ports, Seen
from shapefuzz.compare.overlap import Departure, Overlap, holds_values_of, last_step_departure
from shapefuzz.compare.pieces import (
    PIECES,
    Cuts,
    Pieces,
    at_start,
    in_pieces,
    past_length,
    sequence_length,
    whole_call,
)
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
from shapefuzz.compare.tolerance import Sides, Tolerance
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import DoesNotApply, NotChecked, SkipReason
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.model.variant import Variant

# After a longer past than this, a model with large outputs takes only one step. Shorter pasts get the other cuts.
_LONG_PAST = 256


@dataclass(frozen=True, kw_only=True)
class Drifted(BrokenRelation):
    """The results for the pieces do not make up the result for the whole input."""

    kind: str = "step_mismatch"
    params: Pieces
    # The length of each piece, and which of them is the first with a wrong result.
    pieces: tuple[int, ...]
    first_wrong: int


def rules_out(variant: Variant, criteria: Criteria) -> NotChecked | None:
    """Return why the model cannot be fed in pieces, or why their results need not equal the whole's."""
    state = variant.semantics.state
    if state is None:
        return DoesNotApply(SkipReason.NO_STATE)
    if state.has_one_length:
        return NotChecked(SkipReason.ONE_LENGTH)
    if state.unclear:
        return NotChecked(SkipReason.UNCLEAR_INPUT, (state.unclear,))
    if state.single_step:
        return NotChecked(SkipReason.DECLARED_FOR_ONE_STEP, (state.single_step,))
    directions = [attribute(node, "direction") for node in nodes_with(variant.graph, "recurrent")]
    if b"reverse" in directions or b"bidirectional" in directions:
        return NotChecked(SkipReason.RUNS_BACKWARDS)
    return nothing_to_judge(variant)


def detect(run: Run) -> Seen:
    """Yield a symptom for each output that changes when the input comes in pieces.

    Which output comes back as which input may not be known, so each likely pairing is tried. The model is sound if it
    is so under one of them. Otherwise the likeliest one that ran is reported.
    """
    state = run.variant.semantics.state
    if state is None:
        yield DoesNotApply(SkipReason.NO_STATE)
        return
    comparer = _comparer(run, state, run.tolerance(Sides.OTHER_SHAPES))
    is_costly = comparer.is_thinned and past_length(run.feed, state) > _LONG_PAST
    seen_by_pairing = []
    unchecked = NotChecked(SkipReason.PIECES_REFUSED)
    for fed_back in state.pairings:
        if not run.outcome.outputs.keys() >= set(fed_back.values()):
            continue
        for params in _ways_to_cut(state, fed_back, is_costly):
            if state.is_decoder and sequence_length(at_start(run.feed, params), state) < 2:
                unchecked = NotChecked(SkipReason.SINGLE_STEP)
                continue
            try:
                seen_by_pairing.append(_compare(run, comparer, params))
                break  # one way to cut is enough
            except Incomparable as refusal:
                unchecked = refusal.as_verdict(SkipReason.PIECES_REFUSED)
        if seen_by_pairing and not any(isinstance(seen, Symptom) for seen in seen_by_pairing[-1]):
            yield from seen_by_pairing[-1]
            return
    if seen_by_pairing:
        yield from seen_by_pairing[0]
    else:
        yield unchecked


def _comparer(run: Run, state: StatefulInterface, tolerance: Tolerance) -> Comparer:
    """Return a comparer with room for the whole call.

    A decoder's past is run as tokens, so its logits grow by as much.
    """
    length = max(1, sequence_length(run.feed, state))
    growth = (past_length(run.feed, state) + length) / length
    fed_back = {output for pairing in state.pairings for output in pairing.values()}
    return Comparer(run, tolerance, growth, fed_back)


def _ways_to_cut(state: StatefulInterface, pairs: dict[str, str], is_costly: bool) -> list[Pieces]:
    """Return the ways to cut an input into pieces, the most telling first.

    The others are for a model that refuses it. `pairs` has the output that is fed back as each input.
    """
    cuts: list[Cuts] = ["thirds", "halves"]
    if state.switches:  # after its first call, a merged decoder is meant for one token at a time
        cuts = ["steps"]
    elif state.is_decoder and is_costly and state.caches and pairs.keys() == state.caches.keys():
        cuts = ["last step", "steps"]
    elif state.is_decoder:
        cuts = ["mixed", "steps"]
    # Whether the cache starts empty. A model may refuse that.
    starts = [True, False] if state.caches and not state.switches else [True]
    return [Pieces(state, pairs, starts_empty, cut) for starts_empty, cut in itertools.product(starts, cuts)]


def _compare(run: Run, comparer: Comparer, params: Pieces) -> list[Symptom | NotChecked]:
    """Run the input whole and in pieces, and return a symptom for each output that differs.

    Raises Incomparable if the model refuses the pieces, or if no output is made up of their results.
    """
    state, tolerance = params.state, comparer.tolerance
    calls = PIECES.derive(run.feed, params, comparer.run)
    (whole_feed, _), *piece_calls = calls
    pieces = tuple(sequence_length(feed, state) for feed, _ in piece_calls)
    params = dataclasses.replace(params, axes=_sequence_axes(run.variant, params, calls, pieces))
    if not params.axes:
        raise Incomparable
    seen: list[Symptom | NotChecked] = []
    data = state.cut.keys() - {*state.masks, *state.positions}
    if data and all(is_alike_along(whole_feed[name], state.cut[name]) for name in data):
        seen.append(NotChecked(SkipReason.ALIKE_STEPS))  # a fault that shows all the same outranks this
    for found in comparer.differences(PIECES, params, calls, params.axes):
        if not isinstance(found, Difference):
            seen.append(found)
            continue
        axis = params.axes[found.output]
        is_folded = axis is not None and found.got.shape[axis] != sum(pieces)
        if is_folded and holds_values_of(found.expected, found.got, tolerance):
            continue  # the batch shares that axis, so the values only stand in another order
        seen.append(
            Drifted(
                output=found.output,
                params=dataclasses.replace(params, axes={found.output: axis}),
                tolerance=tolerance,
                gap=found.gap,
                pieces=pieces,
                first_wrong=_first_wrong_piece(found, axis, pieces, tolerance),
                warning=None if state.is_decoder else WarningReason(Because.NO_DECODER),
            )
        )
    return seen


def _sequence_axes(
    variant: Variant, params: Pieces, calls: list[Call], pieces: tuple[int, ...]
) -> dict[str, int | None]:
    """Return, for each output that can be judged, the axis along which the pieces' results make up the whole.

    The axis is None for an output that the last piece alone should give. `pieces` has the length of each piece.
    """
    (_, whole), *piece_calls = calls
    names = [name for name in judged_outputs(variant) if name in whole and name not in params.pairs.values()]
    parts = {name: [results[name] for _, results in piece_calls] for name in names}
    axes: dict[str, int | None] = {}
    for name in names:
        for axis in range(whole[name].ndim):
            if _adds_up(whole[name], parts[name], pieces, axis):
                axes[name] = axis
    if axes or not params.state.is_decoder:
        return axes
    of_last_step = [name for name in names if all(part.shape == whole[name].shape for part in parts[name])]
    # A reduced model may end at a value that grows with the cache, and so is complete after the last piece.
    grown = [name for name in names if parts[name][-1].shape == whole[name].shape]
    return dict.fromkeys(of_last_step or grown)


def _adds_up(whole: Array, parts: list[Array], pieces: tuple[int, ...], axis: int) -> bool:
    """Whether each part has its piece's share of the whole along an axis, and is like the whole along the others.

    If so, the pieces' results can be joined along that axis and compared with the whole.
    """
    for part, piece in zip(parts, pieces, strict=True):
        share, rest = divmod(whole.shape[axis] * piece, sum(pieces))
        if rest or part.shape != (*whole.shape[:axis], share, *whole.shape[axis + 1 :]):
            return False
    return bool(whole.size)


def _first_wrong_piece(found: Difference, axis: int | None, pieces: tuple[int, ...], tolerance: Tolerance) -> int:
    """Return the index of the first piece whose result differs. With no axis, only the last was compared."""
    if axis is None:
        return len(pieces) - 1
    cuts = np.cumsum(pieces[:-1]) * found.got.shape[axis] // sum(pieces)
    pairs = zip(np.split(found.expected, cuts, axis), np.split(found.got, cuts, axis), strict=True)
    return next((place for place, pair in enumerate(pairs) if tolerance.differ(*pair)), 0)


def locate(run: Run, symptom: Drifted) -> list[Symptom]:
    """Return the symptom with the first node at which the pieces differ, or nothing if rounding explains it."""
    found = _departure(run, symptom)
    if found is None:
        return [symptom]
    if found.is_rounding:
        return []
    cause = _wrong_state(run.variant, symptom, found.node) or _ignored_state(run.variant, symptom, found.node)
    return [dataclasses.replace(symptom, node=found.node.name, cause=cause)]


def _ignored_state(variant: Variant, symptom: Drifted, node: onnx.NodeProto) -> Cause | None:
    """Name a node that goes wrong after the first piece, if it gets nothing but the piece itself."""
    graph, state = variant.graph, symptom.params.state
    if symptom.first_wrong == 0 or node.name not in graph.nodes or graph.scope[node.name]:
        return None
    piece = state.cut.keys() - {*state.totals, *state.positions}
    of_the_past = graph.descendants({port.name for port in variant.inputs} - piece)
    if not of_the_past.isdisjoint(reads(node)):
        return None
    # A count from 0 to which one reader adds the past is right. The reader that does not is at fault.
    readers = [reader for reader, _ in graph.consumers.get(node.output[0], ())]
    is_offset = any(each.output[0] in of_the_past - variant.data_values for each in readers)
    return None if is_offset else Cause(Why.IGNORES_STATE, node.name)


def _wrong_state(variant: Variant, symptom: Drifted, reader: onnx.NodeProto) -> Cause | None:
    """Name the node that wrote a state, if the pieces first differ where that state is only joined to the new steps.

    The first piece was right, so the joining is too.
    """
    if symptom.first_wrong == 0 or not has_trait(reader, "extends"):
        return None
    for name in reader.input:
        writer = variant.graph.producer.get(symptom.params.pairs.get(name, ""))
        while writer and has_trait(writer, "copies"):
            writer = variant.graph.producer.get(writer.input[0])
        if writer and writer.name != reader.name:
            return Cause(Why.WRITES_WRONG_STATE, writer.name, (reader.name, name))
    return None


def _departure(run: Run, symptom: Drifted) -> Departure | None:
    """Return the node at which the pieces first part from the whole call, or None if no trace shows it.

    Take one call that ends where the wrong piece does. Either that piece differs from it, so the past is carried
    wrongly, or it differs from the whole call, so later steps affect earlier ones.
    """
    variant, params, wrong = run.variant, symptom.params, symptom.first_wrong
    feed, ends = at_start(run.feed, params), list(itertools.accumulate(symptom.pieces))
    up_to_wrong_piece = whole_call(feed, params.state, ends[wrong])
    with contextlib.suppress(Incomparable):
        calls = in_pieces(feed, params, ends, _comparer(run, params.state, symptom.tolerance).run)
        piece_feeds = [piece for piece, _ in calls]
        if wrong > 0:
            behind = Overlap(at_end=True, extra=ends[wrong - 1], tolerance=symptom.tolerance)
            if found := behind.departure(variant, symptom.output, piece_feeds[wrong], up_to_wrong_piece):
                return found
        ahead = Overlap(at_end=False, extra=ends[-1] - ends[wrong], tolerance=symptom.tolerance)
        whole = whole_call(feed, params.state, ends[-1])
        if ahead.extra and (found := ahead.departure(variant, symptom.output, up_to_wrong_piece, whole)):
            return found
        if symptom.pieces[-1] == 1:  # the traces of a long input are too large to fetch whole
            return last_step_departure(variant, symptom.output, piece_feeds[-1], whole, symptom.tolerance)
    return None


CHECK = Check(
    Drifted.kind,
    detect,
    locate,
    rules_out,
    relation=PIECES,
    asked="some cases",
    compares=True,
    needs_float_control=True,
    ports=lambda symptom: Ports(carried=symptom.params.pairs),
)
