"""The words in which an operator's entry says what it takes an operand's values for, and what becomes of them.

An input's values are followed through the graph to learn which of them are valid. At each node that they reach, a
`Reader` from the entry's `takes` may give a `Clue`, such as "indices below 512". The `Step` in its `passes` says how
they go on to the outputs.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import onnx

from hypothesis_onnx.model.graph import Graph, int_attribute
from hypothesis_onnx.model.signature import Declared, Port

Kind = Literal[
    "real",  # any floats: pixels, audio, features
    "positive",  # floats that reach a Log, a Sqrt or a divisor
    "boxes",  # rows of four, whose last two numbers are the larger
    "scalar parameter",  # a few floats such as a speed or a temperature
    "conditioning",  # a vector beside a sequence, such as a voice, whose magnitudes decide how much is computed
    "scales",  # one factor for each axis of a picture
    "axes",
    "index",
    "position",
    "mask",
    "padding",  # a mask in which 1 hides a position
    "length",
    "total",  # must be just the size of the cache and the new tokens, or that less one
    "parts",  # lengths that add up to a dim
    "grid",  # for each picture its frames, rows and columns of patches, whose products add up to a dim
    "offsets",  # where each part of a dim starts
    "count",
    "size",  # becomes part of a shape, so only a guess is possible
    "divisor",
    "selector",
    "quantised",  # 8- or 16-bit data
    "text",
    "unknown",
    "range",  # given by the user, or all that an operator is defined for
    "choice",  # given by the user
]
Shapes = dict[str, tuple[Declared, ...]]


class Flow(NamedTuple):
    """An input's values on their way, as `scale * value + offset`."""

    scale: float = 1.0
    offset: float = 0.0
    # The operators that made a measure of them, which has lost their sign, or all but one of them.
    measured_by: frozenset[str] = frozenset()
    # For an input that is a table: the columns that are still there, each with a further offset of its own.
    columns: tuple[tuple[int, float], ...] = ()
    # Whether the last axis still runs along those columns.
    is_table: bool = False


@dataclass(frozen=True)
class Use:
    """A node receives an input's values at one of its operands."""

    node: onnx.NodeProto
    position: int
    flow: Flow
    graph: Graph

    def operand(self, position: int) -> str:
        return self.node.input[position] if 0 <= position < len(self.node.input) else ""

    def get(self, name: str, default: int = 0) -> int:
        return int_attribute(self.node, name, default)

    @property
    def other(self) -> str:
        """The other operand of a binary operator."""
        return self.operand(1 - self.position)

    @property
    def is_plain(self) -> bool:
        """Whether the values arrive neither scaled nor shifted."""
        return (self.flow.scale, self.flow.offset) == (1, 0)

    def undo(self, received: float) -> float:
        """The input value that makes the node receive this."""
        return (received - self.flow.offset) / self.flow.scale


@dataclass(frozen=True)
class Context:
    """The input whose values are being followed, and what is known of the graph around it."""

    port: Port
    shapes: Shapes
    # The uses of any value.
    follow: Callable[[str], Iterator[Use]]

    def dim(self, value: str, axis: int) -> Declared:
        return dim_of(self.shapes, value, axis)


def dim_of(shapes: Shapes, value: str, axis: int) -> Declared:
    """Return the number or the name that one axis of a value has, or None if it is not known."""
    shape = shapes.get(value) or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else None


@dataclass(frozen=True)
class Clue:
    """What one use of an input says about the values that it may have."""

    kind: Kind
    low: float = -math.inf
    high: float = math.inf
    # A symbolic dim that bounds the values.
    dim: str | None = None
    # The values reach at most that dim's size plus this, and plus these dims, each times its sign.
    dim_offset: int = -1
    other_dims: tuple[tuple[str, int], ...] = ()
    # Values that are worth trying, such as the constants that the input is compared with.
    landmarks: tuple[float | str, ...] = ()
    # The range of each column of a table that the clue is about.
    columns: Mapping[int, tuple[int, int]] = field(default_factory=dict)


Reader = Callable[[Use, Context], Clue | None]
# How the values reach each of the node's outputs. None, or no entry, where they do not survive.
Step = Callable[[Use], Sequence[Flow | None]]


def moves(*positions: int) -> Step:
    """Make a step for a node that only moves the values of these operands, or of all if none is named."""

    def step(use: Use) -> list[Flow]:
        if positions and use.position not in positions:
            return []
        return [use.flow._replace(is_table=False)] * len(use.node.output)

    return step


def keeps(use: Use) -> list[Flow | None]:
    """Pass the values of the first operand on as they are, in the same places."""
    return [] if use.position else [use.flow]


def measures(use: Use) -> list[Flow | None]:
    """Pass the first operand's values on as a measure of them, such as their magnitude or their maximum."""
    flow = use.flow._replace(measured_by=use.flow.measured_by | {use.node.op_type}, is_table=False)
    return [] if use.position else [flow]


def picks(parts: Callable[[Use, int], list[list[int]] | None]) -> Step:
    """Make a step like `moves(0)` for a node that may pick columns from a table.

    `parts` gets the table's width, and returns the columns that go to each output, or None if it cannot tell.
    """

    def step(use: Use) -> Sequence[Flow | None]:
        """Pass on to each output the columns of a table that it picks. Any other input is simply moved on."""
        columns = use.flow.columns
        picked = parts(use, len(columns)) if use.position == 0 and use.flow.is_table else None
        if picked is None:
            return moves(0)(use)
        flows = []
        for places in picked:
            kept = tuple(columns[place] for place in places if -len(columns) <= place < len(columns))
            flows.append(use.flow._replace(columns=kept, is_table=len(kept) > 1) if kept else None)
        return flows

    return step


def means(kind: Kind, low: float = -math.inf, high: float = math.inf) -> Reader:
    """Make a reader that gives the same clue for every use."""
    return lambda use, context: Clue(kind, low, high)


def defined_for(low: float, high: float) -> Reader:
    """Make a reader for an operand whose floats must lie in this range, as Acos gives NaN outside -1..1."""

    def read(use: Use, context: Context) -> Clue | None:
        least, most = sorted((use.undo(low), use.undo(high)))
        return Clue("range", least, most) if context.port.is_float and not use.flow.measured_by else None

    return read


def index_below(use: Use, rows: Declared) -> Clue:
    """Return the range of input values that reach the node as valid indices into so many rows.

    Any scale and offset on the way are undone: if the graph adds 2 before a table of 10 rows, the input may be -2 to 7.
    If the number of rows is not known, only 0 is safe.
    """
    if not isinstance(rows, int):
        shift = int(use.flow.offset) if use.flow.scale == 1 else 0
        return Clue("index", max(0, -shift), dim=rows, dim_offset=-1 - shift) if rows else Clue("index", 0, 0)

    def span(extra: float, end: float) -> tuple[int, int]:
        """Return the input values of a column with this extra offset that arrive as 0 to end - 1."""
        low, high = sorted((use.undo(-extra), use.undo(end - 1 - extra)))
        return math.ceil(low), math.floor(high)

    # Columns that share one table at rising offsets each end where the next begins.
    starts = sorted({extra + use.flow.offset for _, extra in use.flow.columns})
    ends = {start: min(end, rows) for start, end in itertools.pairwise(starts) if start >= 0}
    columns = {column: span(extra, ends.get(extra + use.flow.offset, rows)) for column, extra in use.flow.columns}
    # The clue's own range is the one that is valid in every column.
    spans = list(columns.values()) or [span(0, rows)]
    lows, highs = zip(*spans, strict=True)
    return Clue("index", max(lows), min(highs), columns=columns)


def index_into(operand: int, axis: int = 0, attribute_name: str = "") -> Reader:
    """Make a reader for indices along an axis of another operand. The attribute, if set, overrides `axis`."""
    return lambda use, context: index_below(use, context.dim(use.operand(operand), use.get(attribute_name, axis)))


def up_to(kind: Kind, operand: int, axis: int = 0, attribute_name: str = "") -> Reader:
    """Make a reader for numbers that may be as large as an axis of another operand, as a TopK's k may."""

    def read(use: Use, context: Context) -> Clue:
        size = context.dim(use.operand(operand), use.get(attribute_name, axis))
        return Clue(kind, high=size) if isinstance(size, int) else Clue(kind, dim=size or "?")

    return read


def sum_of(kind: Kind, constant: int, *terms: tuple[Declared, int]) -> Clue | None:
    """Return a clue for numbers from 0 up to a constant plus some sizes, or None if a size is not known.

    Each term is a size and its sign, so `(cache, 1), (update, -1)` is cache - update. If the first named dim is
    subtracted, only 0 is allowed.
    """
    if any(size is None for size, _ in terms):
        return None
    constant += sum(size * sign for size, sign in terms if isinstance(size, int))
    named = [(size, sign) for size, sign in terms if isinstance(size, str)]
    if not named:
        return Clue(kind, 0, constant)
    (dim, sign), *others = named
    clue = Clue(kind, 0, dim=dim, dim_offset=constant, other_dims=tuple(others))
    return clue if sign > 0 else replace(clue, high=0, dim=None)


def attention_mask(use: Use, context: Context) -> Clue | None:
    """Take an attention's mask operand for 0s and 1s, unless it is a bias of floats or a vector of lengths."""
    return Clue("mask") if not context.port.is_float and len(context.port.shape or ()) > 1 else None


def positive(use: Use, context: Context) -> Clue | None:
    """Ask for positive floats, unless the graph has negated them or taken their magnitude on the way."""
    is_signed = context.port.is_float and use.flow.scale > 0 and "Abs" not in use.flow.measured_by
    return Clue("positive") if is_signed else None


SIZE, AXES = means("size"), means("axes")
