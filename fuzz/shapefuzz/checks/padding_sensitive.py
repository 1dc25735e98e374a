"""Does masked padding change the result for the real positions?

One sample is run alone, and again with padding that its mask or its length hides.
"""

import contextlib
import dataclasses
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.inputs.roles import BY_NAME, Role
from hypothesis_onnx.inputs.space import Feed, Space
from hypothesis_onnx.model.graph import Array, Graph
from shapefuzz.checks import numbers, overlap, sequences
from shapefuzz.checks.check import Check, DoesNotApply, Ports, Run, Seen, Wording
from shapefuzz.checks.overlap import Calls, Incomparable, Overlap
from shapefuzz.checks.streams import Stream
from shapefuzz.core.verdicts import Caveat, NotChecked, Symptom
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value

_REPRO = '''\
{% include "checks/difference.py.j2" %}
{{ "padding_sensitive.alone_and_padded overlap.corner" | source }}


def fault():
    """Run the start of the first sample alone, and again with masked padding."""
    span = {{ symptom.span | namespace }}
    way = {{ symptom.way | namespace }}
    output, run = {{ symptom.output | literal }}, load()
    alone, padded = (run(feed)[output] for feed in alone_and_padded(span, way, read_feed()))
    if how := difference(alone, corner(padded, alone.shape, way.in_front), or_not_finite=True):
        return f"with masked padding, {output} has {how}"
'''
_FOR_PADDING = re.compile(
    r"^masks?$|att|pad|valid|(input|src|source|text|token|pixel|key|seq|x)s?_?mask", re.IGNORECASE
)
_FOR_OTHER_THINGS = re.compile(r"global|special|masked|head|loss|causal|image|vision|label|span|word", re.IGNORECASE)
_ATTENTION_OPS = {"Softmax", "Attention", "MultiHeadAttention", "GroupQueryAttention"}
_AVERAGING_OPS = {"Div", "Reciprocal"}
_COMPARING_OPS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_MOST_PAD_IDS = 4
# What an additive mask hides with; float16 holds it too.
_VERY_NEGATIVE = -10000
_NO_ROOM = NotChecked("the input is too short to be padded, or the model refuses it with or without the padding")
_LIKE_PADDING = NotChecked("the input is all zeros, so it cannot be told from padding")


class InFront(Caveat):
    TEMPLATE = "it needs padding in front, as when several prompts are generated at once; padding behind does no harm"


class OfASignal(Caveat):
    TEMPLATE = "few models of signals or pictures hide their padding from every layer"


class TakesTheLast(Caveat):
    TEMPLATE = "the model takes the last position, so it may be meant for padding in front"


@dataclass(frozen=True)
class MayNotBePadding(Caveat):
    mask: str

    TEMPLATE = "that {mask!r} marks padding is only a guess"


@dataclass(frozen=True)
class Span:
    """An axis that can be padded."""

    # The inputs that are padded, and the masks, each with its axis.
    padded: dict[str, int]
    masks: dict[str, int]
    lengths: list[str] = field(default_factory=list)
    positions: dict[str, int] = field(default_factory=dict)
    # Inputs that point at a position.
    pointers: list[str] = field(default_factory=list)
    # These are emptied, unless it is they that are padded.
    caches: dict[str, int] = field(default_factory=dict)
    # The values that may mark a real position and a hidden one, the likeliest first.
    marks: list[tuple[int, int]] = field(default_factory=lambda: [(1, 0)])
    # The ids that the graph looks for, each of which may be the one for padding.
    pad_ids: list[int] = field(default_factory=lambda: [0])
    is_text: bool = True
    # A mask or a length that may have another meaning.
    guessed_mask: str | None = None
    # No input gives the positions. Padding then moves the new tokens, and the keys that a cache holds would move too.
    counts_from_cache: bool = False

    @property
    def is_in_cache(self) -> bool:
        return not self.caches.keys().isdisjoint(self.padded)


@dataclass(frozen=True)
class Spans:
    spans: list[Span]

    @classmethod
    def of(cls, graph: Graph, space: Space, analysis: Analysis) -> "Spans":
        totals, caches = sequences.total_masks(space), sequences.cache_axes(space)
        dims = sequences.sequence_dims(space)
        # The mask of a cache goes with the tokens that have none of their own.
        new = next((dim for dim in dims if not _masks(space, sequences.along(space, dim))), None) if caches else None
        spans = [_span(graph, space, dim, totals * (dim == new)) for dim in dims]
        if caches and totals and "If" not in graph.ops:  # a merged decoder may not read its cache at all
            masks = dict.fromkeys(_masks(space, totals), -1)
            counts = not any(sequences.is_position(space, name) for name in space.roles)
            spans.append(Span(caches, masks, caches=caches, marks=_marks(space, [*masks]), counts_from_cache=counts))
        return cls([span for span in spans if span.padded and (span.masks or span.lengths)])


def _masks(space: Space, names: Mapping[str, int] | list[str]) -> list[str]:
    """Those that are named for padding, or else the only one, if it has one value for each position."""
    masks = [name for name in names if sequences.is_mask(space, name) and not _FOR_OTHER_THINGS.search(name)]
    widths = {port.name: [size for size in port.shape or () if size != 1] for port in space.inputs}
    is_lone = len(masks) == 1 and len(widths[masks[0]]) <= 2
    return [name for name in masks if _FOR_PADDING.search(name) and (is_lone or name != "mask")] or masks * is_lone


def _marks(space: Space, masks: list[str]) -> list[tuple[int, int]]:
    """Libraries disagree on what a 1 in a mask means, except in the integers of an attention_mask."""
    ports = [port for port in space.inputs if port.name in masks]
    marks = [(0, 1), (1, 0)] if any(sequences.hides_with_one(space, name) for name in masks) else [(1, 0), (0, 1)]
    if all("attention_mask" in port.name and "int" in port.type_name for port in ports):
        return marks[:1]
    return marks + [(0, _VERY_NEGATIVE)] * all(port.is_float for port in ports)


def _span(graph: Graph, space: Space, dim: str, totals: list[str]) -> Span:
    axes, roles = sequences.along(space, dim), space.roles
    masks = {name: axes.get(name, -1) for name in _masks(space, [*axes, *totals])}
    bounded = {name: role for name, role in roles.items() if role.dim and space.formula(role.dim) == dim}
    tokens = sequences.token_inputs(space, dim)
    positions = {name: axis for name, axis in axes.items() if sequences.is_position(space, name)}
    is_encoded_text = any(role.kind == "index" for role in roles.values()) or any("embed" in name for name in axes)
    ids = [int(mark) for name in tokens for mark in roles[name].landmarks if roles[name].allows(float(mark))]
    lengths = [name for name, role in bounded.items() if role.kind == "length" and role.dim_offset == 0]
    guesses = [name for name in masks if not _FOR_PADDING.search(name)]
    guesses += [name for name in lengths if not masks and _has_another_use(graph, name, roles[name])]
    return Span(
        padded={name: axis for name, axis in axes.items() if name not in (*masks, *positions)},
        masks=masks,
        lengths=lengths,
        positions=positions,
        pointers=[name for name, role in bounded.items() if role.kind in ("index", "count")],
        caches=sequences.cache_axes(space) if totals or tokens else {},
        marks=_marks(space, [*masks]),
        pad_ids=list(dict.fromkeys([*ids[:_MOST_PAD_IDS], 0])),
        is_text=bool(tokens) or (bool(masks) and is_encoded_text and "Conv" not in graph.ops),
        guessed_mask=next(iter(guesses), None),
    )


def _has_another_use(graph: Graph, name: str, length: Role) -> bool:
    """A length that hides padding is compared with positions, or divides a sum. Others are features, or set a size."""
    if length.reason != BY_NAME or all(graph.nodes[user].op_type in _AVERAGING_OPS for user in length.users):
        return False
    reached = graph.descendants([name], by_value=True)
    return all(node.op_type not in _COMPARING_OPS or reached.isdisjoint(node.input) for node in graph.nodes.values())


@dataclass(frozen=True)
class Way:
    batch_axes: Mapping[str, int]
    in_front: bool
    real: int
    hidden: int
    pad_id: int
    # A second row is as long as the padded one, which models that take the longest length need.
    has_long_row: bool = False


def alone_and_padded(span: Span, way: Way, feed: Feed) -> tuple[Feed, Feed]:
    """The first sample without its last third, and the same with padding in place of that third."""
    whole = feed | {name: feed[name].take([0], axis) for name, axis in way.batch_axes.items() if name in feed}
    whole |= {name: whole[name].take([], axis) for name, axis in span.caches.items() if name not in span.padded}
    name, axis = next(iter(span.padded.items()))
    length = whole[name].shape[axis]
    extra = max(1, length // 3)

    def with_padding(count: int, kept: int = length - extra) -> Feed:
        def pad(array: np.ndarray, axis: int, value: int, kept: int = kept) -> np.ndarray:
            widths = np.zeros((array.ndim, 2), int)
            widths[axis, 0 if way.in_front else 1] = count
            return np.pad(array.take(range(kept), axis), widths, constant_values=value)

        made = dict(whole)
        for name, axis in span.padded.items():
            is_ids = whole[name].dtype.kind in "iu" and whole[name].max(initial=0) > 1
            made[name] = pad(whole[name], axis, way.pad_id if is_ids else 0)
        for name, axis in span.masks.items():
            new = whole[name].shape[axis] - length if span.padded.keys() & span.caches.keys() else 0
            made[name] = pad(np.full_like(whole[name], way.real), axis, way.hidden, kept + new)
        for name, axis in span.positions.items():  # with no batch axis they are places in the cache
            places = np.indices(whole[name].shape)[axis].astype(whole[name].dtype)
            made[name] = (
                pad(places, axis, 0) if way.in_front and places.ndim > 1 else places.take(range(kept + count), axis)
            )
        made |= {name: np.minimum(made[name], length - extra - 1) for name in span.pointers}
        return made | {name: np.full_like(whole[name], kept) for name in span.lengths}

    padded = with_padding(extra)
    if way.has_long_row:
        long = with_padding(0, length)
        padded |= {name: np.concatenate([padded[name], long[name]], axis) for name, axis in way.batch_axes.items()}
    return with_padding(0), padded


@dataclass(frozen=True, kw_only=True)
class Padded(Symptom):
    kind: str = "padding_sensitive"
    output: str
    span: Span
    way: Way
    kept: int
    extra: int
    gap: float
    tolerance: numbers.Tolerance

    TEMPLATE = "output {output!r} moves by {gap:.2g} when a length of {kept} gets {extra} of masked padding behind"

    @property
    def manner(self) -> Hashable:
        return isinstance(self, MaskIgnored), self.way.in_front


class PaddedInFront(Padded):
    TEMPLATE = Padded.TEMPLATE.replace("behind", "in front")


class PaddedBesideARow(Padded):
    TEMPLATE = Padded.TEMPLATE + ", beside a longer row"


class MaskIgnored(Padded):
    TEMPLATE = PaddedInFront.TEMPLATE + ", and the mask makes no difference at all"


def _spans(variant: Variant) -> list[Span]:
    """As far as this variant still has them."""
    names = {port.name for port in variant.inputs}
    spans = [
        dataclasses.replace(
            span,
            **{  # type: ignore[arg-type]
                field: {name: value for name, value in getattr(span, field).items() if name in names}
                for field in ("padded", "masks", "positions", "caches")
            },
            lengths=[name for name in span.lengths if name in names],
            pointers=[name for name in span.pointers if name in names],
        )
        for span in variant.reading(Spans).spans
    ]
    return [span for span in spans if span.padded and (span.masks or span.lengths)]


def real_positions(variant: Variant, feed: Feed, shape: tuple[int, ...]) -> Iterator[Array]:
    """For a result that has an entry for each position of each row: where a mask hides nothing."""
    for span in _spans(variant) if len(shape) > 1 else ():
        for mask in (feed[name] for name in span.masks if np.ndim(feed[name]) == 2 and not span.guessed_mask):
            if (real := mask[:, -shape[1] :] == span.marks[0][0]).shape == shape[:2]:
                yield real


def rules_out(variant: Variant) -> NotChecked | None:
    if len(variant.inputs) < 2 or not _spans(variant):
        if masks := [port for port in variant.inputs if port.fixed_count and "attention_mask" in port.name]:
            return NotChecked(f"{masks[0].name!r} has a fixed length, so no padding can be added")
        return DoesNotApply("no mask or length goes with a dynamic axis")
    return overlap.nothing_to_judge(variant)


def detect(run: Run) -> Seen:
    if not numbers.has_values(run.outcome):
        yield numbers.TOO_LARGE
        return
    calls, unchecked = Calls(run), [_NO_ROOM]
    found: list[Padded] = []
    for span in _spans(run.variant):
        if all(run.feed[name].shape[axis] > 1 for name, axis in span.padded.items()):
            with contextlib.suppress(Incomparable):
                found += filter(None, [_Trial(run, calls, span).symptom()])
                is_blank = not any(run.feed[name].any() for name in span.padded if run.feed[name].dtype.kind != "O")
                unchecked = [_LIKE_PADDING] if is_blank and unchecked and not span.is_in_cache else []
    yield from sorted(found, key=lambda symptom: symptom.caveat is not None)
    yield from unchecked


class _Trial:
    def __init__(self, run: Run, calls: Calls, span: Span) -> None:
        self._run, self._calls, self._span = run, calls, span
        self._limit = overlap.tolerance(run)
        name, axis = next(iter(span.padded.items()))
        self._length = run.feed[name].shape[axis]
        self._extra = max(1, self._length // 3)
        self._rows = {
            name: axis for name, axis in run.variant.batch_axes.items() if isinstance(run.feed.get(name), np.ndarray)
        }

    def symptom(self) -> Padded | None:
        span = self._span
        if not span.is_in_cache and (behind := self._side(in_front=False)):
            with contextlib.suppress(Incomparable):
                if span.is_text and span.masks and not self._has_positions(behind) and not self._side(in_front=True):
                    return None  # it takes its result from the last position, and is meant for padding in front
            return self._excused(behind, None if span.is_text else OfASignal())
        if not span.is_text or span.lengths or span.pointers or not self._is_causal():
            return None
        if (front := self._side(in_front=True)) is None:
            return None
        if span.counts_from_cache and not self._ignores_mask(front):
            raise Incomparable
        # A model takes its positions from the caller for the very purpose of padding in front.
        if span.positions and self._ignores_mask(front):
            return self._excused(MaskIgnored(**vars(front)), None)
        return self._excused(front, InFront())

    def _excused(self, symptom: Padded, caveat: Caveat | None) -> Padded:
        guess = MayNotBePadding(self._span.guessed_mask) if self._span.guessed_mask else None
        return dataclasses.replace(symptom, caveat=guess or caveat or overlap.quantisation_caveat(self._run.variant))

    def _feeds(self, way: Way) -> tuple[Feed, Feed]:
        return alone_and_padded(self._span, way, self._run.feed)

    def _has_positions(self, symptom: Padded) -> bool:
        alone, padded = (self._calls(feed)[symptom.output] for feed in self._feeds(symptom.way))
        return alone.shape != padded.shape

    def _is_causal(self) -> bool:
        """Whether a model attends, and yet real positions that come later change no result before them."""
        if self._span.caches or _ATTENTION_OPS.isdisjoint(self._run.variant.graph.ops):
            return bool(self._span.caches)
        real = self._span.marks[0][0]
        feeds = self._feeds(Way(self._rows, False, real, real, self._span.pad_ids[0]))
        alone, longer = map(self._calls, feeds)
        within = Overlap(False, self._extra, self._limit)
        names = [name for name in alone if alone[name].shape != longer[name].shape and alone[name].dtype.kind == "f"]
        names = [name for name in names if within.fits(alone[name], longer[name])]
        if not names or any(within.differs(alone[name], longer[name]) for name in names):
            return False
        # An encoder with small weights passes that too. At one length the kernels round alike, so nothing may differ.
        name, axis = next(iter(self._span.padded.items()))
        changed = feeds[1][name].copy()
        last = np.moveaxis(changed, axis, 0)[-1:]
        last[...] = last == 0
        other = self._calls(feeds[1] | {name: changed})
        starts = ([overlap.corner(side[name], alone[name].shape, False) for side in (longer, other)] for name in names)
        return all(np.array_equal(first, second, equal_nan=True) for first, second in starts)

    def _ignores_mask(self, symptom: Padded) -> bool:
        ways = (symptom.way, dataclasses.replace(symptom.way, hidden=symptom.way.real))
        hidden, shown = (self._calls(self._feeds(way)[1])[symptom.output] for way in ways)
        return bool(np.array_equal(hidden, shown))

    def _side(self, in_front: bool) -> Padded | None:
        """What the likeliest way to pad shows, unless some way shows nothing."""
        found = []
        for real, hidden in self._span.marks:
            for pad_id in self._span.pad_ids:
                way = Way(self._rows, in_front, real, hidden, pad_id)
                with contextlib.suppress(Incomparable):
                    if (seen := self._compare(way)) is None:
                        return None
                    found.append(seen)
        if not found:
            raise Incomparable
        return found[0]

    def _compare(self, way: Way) -> Padded | None:
        can_add_row = bool(self._rows) and not way.in_front
        # A model that is given lengths may cut the padding off where no row needs it.
        for has_long_row in (bool(self._span.lengths), not self._span.lengths) if can_add_row else (False,):
            with contextlib.suppress(Incomparable):
                return next(self._differences(dataclasses.replace(way, has_long_row=has_long_row)), None)
        raise Incomparable

    def _differences(self, way: Way) -> Iterator[Padded]:
        variant, feeds = self._run.variant, self._feeds(way)
        (alone, padded), within = map(self._calls, feeds), Overlap(way.in_front, self._extra, self._limit)
        names = [name for name in overlap.judged(variant) if name in alone and within.fits(alone[name], padded[name])]
        if self._span.caches and not way.in_front:  # any other output is about the last positions
            names = [name for name in names if self._extra in np.subtract(padded[name].shape, alone[name].shape)]
        if self._span.caches:  # a cache may keep its positions in any way, so long as the results are the same
            carried = {output for pairs in variant.reading(Stream).pairings[:1] for output in pairs.values()}
            names = [name for name in names if name not in carried] or names
        is_likeliest = (way.real, way.hidden) == self._span.marks[0]
        if not (names if is_likeliest else any(len(np.unique(alone[name])) > 1 for name in names)):
            raise Incomparable  # a mask that is read the wrong way round may leave nothing to differ
        control = numbers.Control(variant, feeds[0])
        for name in (name for name in names if within.differs(alone[name], padded[name])):
            moved = numbers.gap(alone[name], overlap.corner(padded[name], alone[name].shape, way.in_front))
            if moved and control.explains(name, Value.of(alone[name]), moved):
                continue
            if way.has_long_row and self._mixes_rows(feeds[1], name, alone[name].shape):
                raise Incomparable
            yield (PaddedInFront if way.in_front else PaddedBesideARow if way.has_long_row else Padded)(
                output=name,
                span=self._span,
                way=way,
                kept=self._length - self._extra,
                extra=self._extra,
                gap=moved or np.inf,
                tolerance=self._limit,
            )

    def _mixes_rows(self, padded: Feed, output: str, shape: tuple[int, ...]) -> bool:
        """Whether the long row's values reach the first row, which is a fault of another kind."""
        twins = padded | {
            name: padded[name].take([0, 0], self._rows[name]) for name in self._span.padded if name in self._rows
        }
        first, second = (self._calls(feed)[output] for feed in (padded, twins))
        return first.shape != second.shape or self._limit.apart(
            *(overlap.corner(a, shape, False) for a in (first, second))
        )


def locate(variant: Variant, feed: Feed, symptom: Padded) -> Symptom | None:
    within = Overlap(symptom.way.in_front, symptom.extra, symptom.tolerance)
    if (found := within.departure(variant, symptom.output, *alone_and_padded(symptom.span, symptom.way, feed))) is None:
        return symptom
    node = found[0]
    if numbers.jumps(*found):
        return None
    takes_last = node.op_type in ("Gather", "Slice") and not _ATTENTION_OPS.isdisjoint(variant.graph.ops)
    takes_last = takes_last and node.input[0] in variant.data_values and variant.fed_values.isdisjoint(node.input[1:])
    return dataclasses.replace(
        symptom, node=node.name, caveat=symptom.caveat or (TakesTheLast() if takes_last else None)
    )


_WORDING = Wording(
    "masked padding changes the result",
    "is the first to differ",
    "the model's: a part of it takes no notice of the mask or the length",
)
CHECK = Check(
    Padded.kind,
    _WORDING,
    _REPRO,
    detect,
    locate,
    rules_out,
    asked="some cases",
    compares=True,
    ports=lambda symptom: Ports(inputs=(*symptom.span.masks, *symptom.span.lengths)),
)
