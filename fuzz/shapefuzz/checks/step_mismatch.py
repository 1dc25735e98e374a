"""Does an input that is fed in pieces, with the cache or the state passed on, give what it gives whole?"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, attribute
from shapefuzz.checks import numbers, overlap
from shapefuzz.checks.check import Check, DoesNotApply, Ports, Run, Seen, StatedTolerance, Wording
from shapefuzz.checks.overlap import Calls, Incomparable, Overlap
from shapefuzz.checks.streams import Stream
from shapefuzz.core.verdicts import Caveat, NotChecked, Symptom
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value

_REPRO = '''\
{% include "checks/difference.py.j2" %}
{{ "step_mismatch.in_pieces step_mismatch.piece_ends step_mismatch.at_start" | source }}


def fault():
    """Feed the input whole, and then in pieces with what each call returns passed on to the next."""
    stream = {{ symptom.stream | namespace }}
    output, axis, pairs = {{ symptom.output | literal }}, {{ symptom.axis | literal }}, {{ symptom.pairs | literal }}
    feed, run = at_start(stream, read_feed(), pairs, {{ symptom.starts_empty }}), load()
    ends = piece_ends(stream, feed, {{ symptom.manner_of_cut | literal }})
    whole = run(call_for(stream, feed, 0, ends[-1]))[output]
    parts = [results[output] for _, results in in_pieces(stream, feed, pairs, ends, run)]
    if how := difference(whole, parts[-1] if axis is None else np.concatenate(parts, axis), or_not_finite=True):
        return f"fed in pieces that end at {ends}, {output} has {how}"
'''
Results = Mapping[str, Array]


class NoDecoder(Caveat):
    TEMPLATE = "its state is no decoder's cache, so pieces may not be meant to equal the whole"


@dataclass(frozen=True, kw_only=True)
class Drifted(Symptom):
    kind: str = "step_mismatch"
    output: str
    # The output's axis along the sequence. Without one, it is about the last step.
    axis: int | None
    stream: Stream
    pairs: dict[str, str]
    starts_empty: bool
    manner_of_cut: str
    pieces: tuple[int, ...]
    # The first of them whose result is wrong.
    piece: int
    gap: float
    tolerance: numbers.Tolerance

    TEMPLATE = "output {output!r} moves by {gap:.2g} when the input comes in pieces of {pieces} and not whole"


def at_start(stream: Stream, feed: Feed, pairs: Mapping[str, str], is_empty: bool) -> Feed:
    """The feed with nothing yet in its states, and unless the model refuses that, in its caches."""
    states = {name: np.zeros_like(feed[name]) for name in pairs if name not in stream.caches}
    return feed | states | {name: feed[name].take([], axis) for name, axis in stream.caches.items() if is_empty}


def piece_ends(stream: Stream, feed: Feed, manner: str) -> list[int]:
    """A third piece shows a cache that forgets, and several steps in it show a mask that ignores the cache."""
    name, axis = next(iter(stream.cut.items()))
    count = max(2, feed[name].shape[axis] // stream.hop)
    early = (count - 1) // 2
    ends = {"mixed": (early, early + 1), "steps": (count - 2, count - 1), "thirds": (count // 3, 2 * count // 3)}
    return [end * stream.hop for end in sorted({*ends.get(manner, [count // 2]), count} - {0})]


def call_for(stream: Stream, feed: Feed, start: int, end: int, before: int | None = None) -> Feed:
    """The inputs for the steps from start to end, with masks and positions to match the cache."""
    call = feed | {name: feed[name].take(range(start, end), axis, mode="wrap") for name, axis in stream.cut.items()}
    past = max([0, *(feed[name].shape[axis] for name, axis in stream.caches.items())])
    first = start + (past if before is None else before)
    for name, real in stream.masks.items():
        shape = (*feed[name].shape[:-1], past + end - start) if name in stream.totals else call[name].shape
        call[name] = np.full(shape, real, feed[name].dtype)
    for name in stream.positions:
        places = np.indices(call[name].shape)[stream.cut[name]]
        call[name] = (first + places).astype(feed[name].dtype)
    call |= {name: np.full_like(feed[name], first) for name in stream.counters}
    return call | {name: np.full_like(feed[name], reads == (first > 0)) for name, reads in stream.switches.items()}


def in_pieces(
    stream: Stream, feed: Feed, pairs: Mapping[str, str], ends: Sequence[int], run: Callable[[Feed], Results]
) -> list[tuple[Feed, Results]]:
    calls = []
    before = max([0, *(feed[name].shape[axis] for name, axis in stream.caches.items())])
    for start, end in zip([0, *ends], ends, strict=False):
        call = call_for(stream, feed, start, end, before)
        results = run(call)
        calls.append((call, results))
        # After its first call, a merged decoder returns an empty tensor for the encoder's cache.
        passed = {name: results[output] for name, output in pairs.items() if results[output].size}
        for name in passed.keys() & stream.appended:
            passed[name] = np.concatenate([feed[name], passed[name]], stream.caches[name])
        feed = feed | passed
    return calls


def _stream(variant: Variant) -> Stream:
    """As far as this variant still has it."""
    stream, names = variant.reading(Stream), {port.name for port in variant.inputs}
    kept = {
        field: {name: value for name, value in held.items() if name in names}
        for field in ("cut", "caches", "masks", "switches")
        if (held := getattr(stream, field))
    }
    listed = {field: [n for n in getattr(stream, field) if n in names] for field in ("totals", "positions", "counters")}
    pairings = [{name: output for name, output in pairs.items() if name in names} for pairs in stream.pairings]
    return dataclasses.replace(stream, **kept, **listed, pairings=pairings)  # type: ignore[arg-type]


def rules_out(variant: Variant) -> NotChecked | None:
    stream, nodes = _stream(variant), variant.graph.nodes.values()
    if not stream.cut:
        return DoesNotApply("no output comes back as an input, beside one whose length is dynamic")
    if stream.unclear:
        return NotChecked(f"it is not known what {stream.unclear!r} should be from one piece to the next")
    if stream.single_step:
        return NotChecked(f"{stream.single_step!r} is declared for one step, so no call is meant to take the whole")
    if any(attribute(node, "direction") in (b"reverse", b"bidirectional") for node in nodes):
        return NotChecked("a recurrent layer runs backwards, so no piece can know enough")
    return overlap.nothing_to_judge(variant)


def detect(run: Run) -> Seen:
    stream, calls = _stream(run.variant), Calls(run)
    returned = run.outcome.outputs.keys()
    if not stream.cut or (stream.is_decoder and min(run.feed[n].shape[axis] for n, axis in stream.cut.items()) < 2):
        yield NotChecked("a single step cannot be cut into pieces")
        return
    if not numbers.has_values(run.outcome):
        yield numbers.TOO_LARGE
        return
    data = stream.cut.keys() - {*stream.masks, *stream.positions}
    if data and all(numbers.is_alike_along(run.feed[name], stream.cut[name]) for name in data):
        yield NotChecked("the steps are all alike, so it would not show if they were mixed up")  # unless a fault shows
    # After its first call a merged decoder is meant for one token at a time.
    manners = ["steps"] if stream.switches else ["mixed", "steps"] if stream.is_decoder else ["thirds", "halves"]
    starts = [True, False] if stream.caches and not stream.switches else [True]
    first = None
    for pairs in (pairs for pairs in stream.pairings if returned >= set(pairs.values())):
        for starts_empty, manner in itertools.product(starts, manners):
            with contextlib.suppress(Incomparable):
                if (seen := _compare(run, calls, stream, pairs, starts_empty, manner)) is None:
                    return
                first = first or seen
                break
    yield first or NotChecked("the model refuses the pieces, or their results do not add up to the whole")


def _compare(
    run: Run, calls: Calls, stream: Stream, pairs: dict[str, str], starts_empty: bool, manner: str
) -> Drifted | None:
    feed, limit = at_start(stream, run.feed, pairs, starts_empty), overlap.tolerance(run)
    ends = piece_ends(stream, feed, manner)
    pieces = tuple(np.diff([0, *ends]).tolist())
    whole_feed = call_for(stream, feed, 0, ends[-1])
    whole, made = calls(whole_feed), in_pieces(stream, feed, pairs, ends, calls)
    results = {
        name: [results[name] for _, results in made]
        for name in overlap.judged(run.variant)
        if name in whole and name not in pairs.values()
    }
    axes: dict[str, int | None] = {}
    axes |= {name: axis for name, parts in results.items() for axis in _adds_up(whole[name], parts, pieces)}
    if not axes and stream.is_decoder:  # it returns the last step alone
        axes = {name: None for name, parts in results.items() if all(p.shape == whole[name].shape for p in parts)}
    if not axes:
        raise Incomparable
    control = numbers.Control(run.variant, whole_feed)
    for name, axis in axes.items():
        parts = results[name][-1:] if axis is None else results[name]
        expected, got = whole[name], np.concatenate(parts, axis) if len(parts) > 1 else parts[0]
        if not limit.apart(expected, got):
            continue
        if axis is not None and got.shape[axis] != ends[-1] and overlap.holds_values_of(expected, got, limit):
            continue  # the batch is folded into that axis
        moved = numbers.gap(expected, got)
        if moved and control.explains(name, Value.of(expected), moved):
            continue
        shares = [expected] if axis is None else np.split(expected, np.cumsum([p.shape[axis] for p in parts]), axis)
        wrong = next((place for place, part in enumerate(parts) if limit.apart(shares[place], part)), 0)
        return Drifted(
            output=name,
            axis=axis,
            stream=stream,
            pairs=pairs,
            starts_empty=starts_empty,
            manner_of_cut=manner,
            pieces=pieces,
            piece=len(pieces) - len(parts) + wrong,
            gap=moved or np.inf,
            tolerance=limit,
            caveat=overlap.quantisation_caveat(run.variant) if stream.is_decoder else NoDecoder(),
        )
    return None


def _adds_up(whole: Array, parts: list[Array], pieces: tuple[int, ...]) -> list[int]:
    """The axis along which the parts make the whole, each in proportion to its piece."""

    def fits(axis: int, part: Array, piece: int) -> bool:
        share, rest = divmod(whole.shape[axis] * piece, sum(pieces))
        return not rest and part.shape == (*whole.shape[:axis], share, *whole.shape[axis + 1 :])

    axes = range(whole.ndim if whole.size else 0)
    return [axis for axis in axes if all(fits(axis, *each) for each in zip(parts, pieces, strict=True))]


def locate(variant: Variant, feed: Feed, symptom: Drifted) -> Symptom | None:
    """Either the piece differs from a whole call that ends with it, or that call from the longer one."""
    stream, piece = symptom.stream, symptom.piece
    calls = Calls(Run(variant, feed, variant.run(feed, data=True), StatedTolerance()))
    feed, ends = at_start(stream, feed, symptom.pairs, symptom.starts_empty), list(itertools.accumulate(symptom.pieces))
    up_to, whole = (call_for(stream, feed, 0, end) for end in (ends[piece], ends[-1]))
    found = None
    if piece:
        with contextlib.suppress(Incomparable):
            call = in_pieces(stream, feed, symptom.pairs, ends[: piece + 1], calls)[-1][0]
            found = Overlap(True, ends[piece - 1], symptom.tolerance).departure(variant, symptom.output, call, up_to)
    ahead = Overlap(False, ends[-1] - ends[piece], symptom.tolerance)
    if (found := found or ahead.departure(variant, symptom.output, up_to, whole)) is None:
        return symptom
    return None if numbers.jumps(*found) else dataclasses.replace(symptom, node=found[0].name)


_WORDING = Wording(
    "feeding the input in pieces changes the result",
    "is the first to differ",
    "the model's: tracing froze or lost something that the cache or the state needs",
)
CHECK = Check(
    Drifted.kind,
    _WORDING,
    _REPRO,
    detect,
    locate,
    rules_out,
    asked="some cases",
    compares=True,
    ports=lambda symptom: Ports(carried=symptom.pairs),
)
