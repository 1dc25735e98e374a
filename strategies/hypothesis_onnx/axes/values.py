"""How one value of the graph depends on the rows.

A row is all that belongs to one index along the followed axis, usually one sample of the batch. A value is "free" of
the rows if it depends neither on them nor on their number.
"""

import enum
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hypothesis_onnx.axes.flow import Grouping, Place, Suspect
from hypothesis_onnx.shapes.conditions import Condition
from hypothesis_onnx.shapes.sizes import Size


class Cut(NamedTuple):
    """A Reshape that cuts through the rows at some sizes."""

    # Where it keeps them whole.
    whole: Condition
    # The result has an axis of the rows' number, so that a single row is in its right place.
    spares_one_row: bool = False
    # Set if it only puts whole rows into groups of a fixed size. Any number of groups is then as sound.
    grouping: Grouping | None = None


class Cause:
    """Why a value is not proved. Causes link to earlier ones, so that an output names all that reach it."""

    def __init__(
        self,
        earlier: tuple["Cause", ...] = (),
        suspect: Suspect | None = None,
        unfollowed: str | None = None,
        cut: Cut | None = None,
    ) -> None:
        self.earlier, self.suspect, self.unfollowed, self.cut = earlier, suspect, unfollowed, cut
        self.is_mixed: bool = suspect is not None or any(cause.is_mixed for cause in earlier)
        self.is_doubted: bool = unfollowed is not None or any(cause.is_doubted for cause in earlier)
        self.is_cut: bool = cut is not None or any(cause.is_cut for cause in earlier)


def joined_causes(causes: Iterable[Cause | None]) -> Cause | None:
    """Return one cause that stands for all of these, or None if there are none."""
    distinct = tuple(dict.fromkeys(cause for cause in causes if cause))
    if len(distinct) > 1:
        return Cause(distinct)
    return distinct[0] if distinct else None


def history(causes: Iterable[Cause | None]) -> Iterator[Cause]:
    """These causes and all earlier ones, each once."""
    pending = list(dict.fromkeys(cause for cause in causes if cause))
    seen = set(pending)
    while pending:
        cause = pending.pop()
        yield cause
        unseen = [earlier for earlier in cause.earlier if earlier not in seen]
        seen.update(unseen)
        pending += unseen


class Count(NamedTuple):
    """Integers of the form `stride * row + offset`, where the offset does not depend on the row's place."""

    stride: Size
    # The least and the greatest offset, if they are known.
    offsets: tuple[Size, Size] | None = None


class Kind(enum.Enum):
    # It depends neither on the rows nor on their number.
    FREE = enum.auto()
    # It depends on the number of rows, as a shape does, and is not computed from their values.
    SIZED = enum.auto()
    # It holds the rows at a place.
    PLACED = enum.auto()
    # It is computed from the rows, and has no place for them. Such a value always has a cause.
    UNPLACED = enum.auto()


class Value(NamedTuple):
    """What the walk knows of one tensor: whether it holds the rows, and at which `place` among its axes.

    `cause` says why its rows are not proved to be independent, if they are not.
    """

    kind: Kind
    place: Place | None = None
    # It is computed from the rows' values. A placed value that is not, and is not `by_place`, is the same in each row.
    reads_rows: bool = False
    # It differs with the row's place, as Range(batch) does.
    by_place: bool = False
    # It is the same all along the axis of its place, which therefore suits any order of the factors.
    is_flat: bool = False
    # One count for all elements, or one for each index along the last axis. Empty if none is known.
    counts: tuple[Count, ...] = ()
    # The node that last moved the rows away from where the inputs have them.
    mover: str | None = None
    cause: Cause | None = None

    @property
    def is_mixed(self) -> bool:
        return self.cause is not None and self.cause.is_mixed

    @property
    def is_doubted(self) -> bool:
        return self.cause is not None and self.cause.is_doubted

    @property
    def axis(self) -> int | None:
        return self.place.axis if self.place else None

    def along(self, axis: int) -> "Value":
        """The same value with its rows on another axis."""
        assert self.place is not None
        return self._replace(place=self.place._replace(axis=axis))

    def caused_by(self, *causes: Cause | None) -> "Value":
        """Return the value with these causes added. With any cause, it counts as computed from the rows."""
        cause = joined_causes([self.cause, *causes])
        if cause is None:
            return self
        kind = Kind.PLACED if self.place else Kind.UNPLACED
        return self._replace(kind=kind, reads_rows=True, is_flat=False, cause=cause)


FREE = Value(Kind.FREE)
SIZED = Value(Kind.SIZED)
UNPLACED = Value(Kind.UNPLACED, reads_rows=True)


def rows_at(place: Place) -> Value:
    """Return a value that is computed from the rows and holds them at this place."""
    return Value(Kind.PLACED, place, reads_rows=True)


def same_at(place: Place, is_flat: bool) -> Value:
    """A value that is made at the size of the axis, and is the same in each row."""
    return Value(Kind.PLACED, place, is_flat=is_flat)
