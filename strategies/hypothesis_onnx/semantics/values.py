"""What a model's inputs mean, as plain data. It is read once, and a saved case keeps it for its reduced model."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from hypothesis_onnx.basis import Basis

_Value = TypeVar("_Value")
# How one row of an input is made unlike its neighbours: all zeros, or half hidden by its mask.
Quiet = Literal["silent", "short"]
# What reads only the start of an axis: one node for each step of a traced loop, a Loop with a constant trip count,
# the one window of a pool, or constant picks that need not have been traced.
CutoffKind = Literal["unrolled", "loop", "window", "picks"]
# What each sample is combined with: the filters of all samples, their indices, or their values by broadcasting.
PairingKind = Literal["filters", "indices", "broadcast"]


def _entries(mapping: Mapping[str, _Value], names: Collection[str]) -> dict[str, _Value]:
    return {name: value for name, value in mapping.items() if name in names}


def _members(items: list[str], names: Collection[str]) -> list[str]:
    return [name for name in items if name in names]


@dataclass(frozen=True)
class RowLayout:
    """Where a tensor holds the batch: along an axis that is `outer * batch * inner` long.

    One of the two factors may be None, if it varies. It is then whatever the others leave.
    """

    axis: int
    outer: int | None = 1
    inner: int | None = 1


@dataclass(frozen=True)
class Pairing:
    """A node that combines each sample with every other, seemingly by accident, on the way to an output."""

    node: str
    kind: PairingKind
    # The first of the two axes, in each value from the node to the outputs.
    axes: dict[str, int]

    @property
    def may_be_meant(self) -> bool:
        return self.kind == "broadcast"


@dataclass(frozen=True)
class Batch:
    """The axis along which samples should not affect each other."""

    basis: Basis
    inputs: dict[str, RowLayout]
    # The computed values in which the axis analysis knows the batch's place.
    layouts: dict[str, RowLayout] = field(default_factory=dict)
    # The inputs in which the check of mixing makes one row unlike the others, and how.
    quiet: dict[str, Quiet] = field(default_factory=dict)
    # The values for which a sample picks from a second list, as offsets pick from ids. Copying a row breaks that link.
    picks: list[str] = field(default_factory=list)
    # The inputs that have a batch of their own, as texts do beside images.
    other_batches: list[str] = field(default_factory=list)
    # The nodes at which the graph lets rows affect each other.
    suspects: list[str] = field(default_factory=list)
    # The graph proves that they cannot.
    is_independent: bool = False
    pairings: list[Pairing] = field(default_factory=list)

    @property
    def axes(self) -> dict[str, int]:
        return {name: layout.axis for name, layout in self.inputs.items()}

    def within(self, inputs: Collection[str]) -> "Batch":
        """Return what still holds for a part of the model that has only these inputs."""
        return dataclasses.replace(self, inputs=_entries(self.inputs, inputs), quiet=_entries(self.quiet, inputs))


@dataclass(frozen=True)
class PaddedAxis:
    """An axis along which a mask or a length may hide padding. Each mapping gives an input's axis."""

    padded: dict[str, int]
    masks: dict[str, int]
    lengths: list[str] = field(default_factory=list)
    positions: dict[str, int] = field(default_factory=dict)
    # The inputs that point at a position.
    pointers: list[str] = field(default_factory=list)
    # These are emptied, unless it is they that are padded.
    caches: dict[str, int] = field(default_factory=dict)
    # The values that may mark a real position and a hidden one, the likeliest pair first.
    marks: list[tuple[int, int]] = field(default_factory=lambda: [(1, 0)])
    # The ids that the graph looks for, each of which may be the one for padding.
    pad_ids: list[int] = field(default_factory=lambda: [0])
    is_text: bool = True
    # A mask or a length that may have another meaning.
    guessed_mask: str | None = None
    # No input gives the positions. Padding in the cache then moves the new tokens, so results may well change.
    counts_from_cache: bool = False
    # The axis has one size. Nothing can be added to it, so the ids that the mask hides are changed instead.
    is_fixed: bool = False
    # Padded inputs that a reduction made of inner values. Their padding is whatever the model computed there.
    inner: list[str] = field(default_factory=list)
    # The model that a reduction started from is a causal decoder, which the part that is left may not show.
    is_causal: bool = False

    @property
    def is_in_cache(self) -> bool:
        return not self.caches.keys().isdisjoint(self.padded)

    @property
    def marker(self) -> str:
        """The name of the input that tells the padding from the real positions."""
        return next(iter([*self.masks, *self.lengths, *self.padded]), "")

    @property
    def can_be_padded(self) -> bool:
        return bool(self.padded and (self.masks or self.lengths))

    def within(self, inputs: Collection[str]) -> "PaddedAxis":
        """Return what still holds for a part of the model that has only these inputs."""
        return dataclasses.replace(
            self,
            padded=_entries(self.padded, inputs),
            masks=_entries(self.masks, inputs),
            lengths=_members(self.lengths, inputs),
            positions=_entries(self.positions, inputs),
            pointers=_members(self.pointers, inputs),
            caches=_entries(self.caches, inputs),
            inner=_members(self.inner, inputs),
        )


@dataclass(frozen=True)
class StatefulInterface:
    """How a model is fed in pieces: which inputs are cut, and which output comes back as which input."""

    # The inputs that are cut into pieces, each with its axis.
    cut: dict[str, int]
    # Each likely way to pair the state's inputs with outputs, the likeliest first.
    pairings: list[dict[str, str]]
    # The carried inputs that grow, each with its axis.
    caches: dict[str, int] = field(default_factory=dict)
    # The caches whose output holds only the new steps, which the caller appends.
    appended: list[str] = field(default_factory=list)
    # The value that marks a real position in each mask, and the masks that cover the cache as well.
    masks: dict[str, int] = field(default_factory=dict)
    totals: list[str] = field(default_factory=list)
    positions: list[str] = field(default_factory=list)
    # Single numbers that say how many steps came before.
    counters: list[str] = field(default_factory=list)
    # The flag of a merged decoder, with the value that makes it read the cache.
    switches: dict[str, bool] = field(default_factory=dict)
    # For each input of tokens, some ids from which a past can be made up. None of them is special to the graph.
    ordinary_ids: dict[str, list[int]] = field(default_factory=dict)
    # Pieces are multiples of this, so that every stride stays in step and none is shorter than is allowed.
    hop: int = 1
    # Only a decoder promises that pieces give what the whole gives.
    is_decoder: bool = False
    # An input that may have to change from call to call, in a way that is not known.
    unclear: str | None = None
    # An output that is declared to hold one step, however many it does hold.
    single_step: str | None = None
    # The input can have only one length, so there are no pieces of it.
    has_one_length: bool = False

    @property
    def buffers(self) -> set[str]:
        """The outputs that are a cache of fixed size, of which a mask says how much is in use.

        The rest may hold anything. So their numbers are judged only by what the next step makes of them.
        """
        if self.caches or not self.totals:
            return set()
        return {output for pairs in self.pairings for output in pairs.values()}

    def within(self, inputs: Collection[str]) -> "StatefulInterface":
        """Return what still holds for a part of the model that has only these inputs."""
        return dataclasses.replace(
            self,
            cut=_entries(self.cut, inputs),
            pairings=[_entries(pairs, inputs) for pairs in self.pairings],
            caches=_entries(self.caches, inputs),
            masks=_entries(self.masks, inputs),
            totals=_members(self.totals, inputs),
            positions=_members(self.positions, inputs),
            counters=_members(self.counters, inputs),
            switches=_entries(self.switches, inputs),
        )


@dataclass(frozen=True)
class Cutoff:
    """A node takes account of only the start of a dim, though the graph runs on longer inputs too."""

    # Of a series of picks, the last.
    node: str
    kind: CutoffKind
    dim: str
    # The largest size of the dim that is read to its end.
    longest: int
    # Below this size the graph runs too, but a step of the loop gets nothing, or an average is taken over empty places.
    shortest: int | None
    # The inputs that lead to the node, each with its axis for the dim.
    axes: dict[str, int]
    # How many entries are read of the node's own operand, and in how many steps.
    reach: int
    steps: int
    # How much the dim must grow to give that operand one more entry. Earlier layers may drop a smaller remainder.
    stride: int = 1
    # Some longer inputs are read to their end all the same, by further windows of a pool.
    resumes: bool = False

    @property
    def is_traced(self) -> bool:
        """Whether it has a form that tracing gives. Other constant picks may be what the author wrote."""
        return self.kind != "picks"


@dataclass(frozen=True)
class Semantics:
    """All that the checks must know of a model's inputs."""

    batch: Batch | None = None
    padded_axes: list[PaddedAxis] = field(default_factory=list)
    # The masks that go with no axis that could be padded.
    unplaced_masks: list[str] = field(default_factory=list)
    state: StatefulInterface | None = None
    # The inputs that take any floats.
    signals: list[str] = field(default_factory=list)
    # For each input of plain data, the range that its values may be drawn from. None stands for any floats.
    data_ranges: dict[str, tuple[int, int] | None] = field(default_factory=dict)
    # The shapes of an ordinary input that runs.
    usual_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    cutoffs: list[Cutoff] = field(default_factory=list)

    def within(self, inputs: Collection[str]) -> "Semantics":
        """Return what still holds for a part of the model that has only these inputs."""
        batch = self.batch and self.batch.within(inputs)
        padded_axes = [axis.within(inputs) for axis in self.padded_axes]
        state = self.state and self.state.within(inputs)
        return Semantics(
            batch=batch if batch and batch.inputs else None,
            padded_axes=[axis for axis in padded_axes if axis.can_be_padded],
            unplaced_masks=_members(self.unplaced_masks, inputs),
            state=state if state and state.cut else None,
            signals=_members(self.signals, inputs),
            data_ranges=_entries(self.data_ranges, inputs),
            usual_shapes=_entries(self.usual_shapes, inputs),
            cutoffs=[dataclasses.replace(cutoff, axes=_entries(cutoff.axes, inputs)) for cutoff in self.cutoffs],
        )
