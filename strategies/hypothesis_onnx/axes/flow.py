"""What following an axis concludes. A row is all that belongs to one index along that axis."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hypothesis_onnx.shapes.conditions import TRUE, Condition
from hypothesis_onnx.shapes.sizes import Size


class Place(NamedTuple):
    """Where a tensor holds the rows. The axis has the size outer * dim * inner, with its factors in that order."""

    axis: int
    outer: Size = 1
    inner: Size = 1

    @property
    def is_own_axis(self) -> bool:
        return self.outer == 1 and self.inner == 1


def pairing_places(left_rank: int, right_rank: int) -> tuple[Place, Place]:
    """Return where the operands of a product of matrices hold the rows, if it multiplies each with every other."""
    return Place(left_rank - 2), Place(right_rank - 1)


class How(enum.Enum):
    """The way in which a node may let one row affect another."""

    # It sums, normalises, joins or slides along the axis.
    WORKS_ALONG = "works_along"
    # A Reshape cuts through the axis.
    REGROUPS = "regroups"
    # A row's result depends on its place, as when a table of positions is added along the axis.
    BY_PLACE = "by_place"
    # It reads or writes some rows, by index or by slice.
    PICKS_ROWS = "picks_rows"
    # Its operands hold the rows in different places, so that each row meets others.
    PAIRS_ROWS = "pairs_rows"


class Fate(enum.Enum):
    """What has become of the axis in an output."""

    KEEPS = "keeps"
    # It shares an axis with other factors.
    FOLDS = "folds"
    # The output depends on the rows' values, and has no such axis.
    DROPS = "drops"
    TWICE = "twice"
    # The output depends neither on the rows nor on their number.
    UNRELATED = "unrelated"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Suspect:
    node: str
    how: How
    # The Transpose or Reshape that moved the axis to where this node works, if one did.
    origin: str | None = None
    # Of the sizes at which the graph runs, those at which it may mix the rows.
    when: Condition = TRUE


class Grouping(NamedTuple):
    """A Reshape that puts whole rows into groups of a fixed size, as frames are put into clips."""

    node: str
    size: int


@dataclass(frozen=True)
class AxisFlow:
    # At every size at which the graph runs, a row's result depends on no other row, nor on its place or their number.
    is_independent: bool
    # In graph order. Each reaches an output, and is the first on its way there.
    suspects: tuple[Suspect, ...]
    # The nodes at which the proof ends for lack of knowledge.
    unfollowed: tuple[str, ...]
    # Behind a Reshape that regroups, places and fates are those at the sizes of `whole_rows`.
    places: Mapping[str, Place]
    outputs: Mapping[str, Fate]
    # Of the sizes at which the graph runs, those at which no Reshape is seen to cut through the axis.
    # FALSE if one does, and no such size is known.
    whole_rows: Condition
    # Behind these, a group is the sample. `whole_rows` allows that.
    groupings: tuple[Grouping, ...] = ()
