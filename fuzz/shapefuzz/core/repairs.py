"""The result of a repair: what was changed, how it was verified, and what remains in doubt.

Each statement is a `Note`. The comment beside a kind of note lists the facts that such a note carries, in order.
The sentences are in `reports/repairs.py`.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from shapefuzz.core.results import ModelReport


class Edit(Enum):
    """A change that the repair made to the model."""

    NUMBERS = auto()  # the old numbers, the new numbers
    REPLACED = auto()  # the new operator
    NAMES_AXES = auto()  # the axes that a Squeeze now names
    MOVES_BATCH = auto()  # the shape before, the shape after
    REPEATS_CONSTANT = auto()  # the constant's shape before, its shape after
    SHARES_ROWS = auto()  # the same, for a constant whose entries along the freed axis are equal
    CUTS_TABLE = auto()  # the same, for a table of which the first entries are taken
    COUNTS_ROWS = auto()
    DROPS_STORED_SHAPES = auto()
    DECLARES = auto()  # an input or output, its new type


class Doubt(Enum):
    """Something that the repair guessed, or could not verify."""

    UNCONFIRMED = auto()  # the dim, its traced size
    GUESSED = auto()  # the old numbers, the new numbers
    MAY_BE_A_SIZE = auto()  # the number, the size that it equals
    MAY_FOLLOW = auto()  # the numbers, the shape of the node's input
    CUT_TABLE = auto()  # the dim, its traced size
    WILDCARDS = auto()  # the old target
    BATCH_AXIS = auto()  # the output, its shape
    OTHER_RANK = auto()  # the output, its old shape, its new shape
    OVERRULES = auto()  # the batch
    OVERRULES_LAYOUT = auto()  # the same, in a model with attention or a recurrent layer
    ROWS_ALIKE = auto()
    RANDOM = auto()  # the output
    QUANTISED = auto()  # the output
    NOT_COMPARED = auto()  # the output


class Obstacle(Enum):
    """A reason to write nothing."""

    PINS = auto()  # the dim, the shapes of the node's inputs
    FOLDED_TABLE = auto()  # the dim, the constant's shape
    MIXES_ROWS = auto()  # the dim, the shapes of the node's inputs
    NOT_COMPUTABLE = auto()
    FAILS = auto()  # the shapes of the inputs, the runtime's message
    CHANGES_NUMBERS = auto()  # the output, the shapes of the inputs
    ROWS_DIFFER = auto()  # the output, the shapes of the inputs
    UNLIKE_REFERENCE = auto()  # the output, the shapes of the inputs
    NARROWS = auto()  # the shapes of an input that only the original takes
    MISPLACES_BATCH = auto()  # the output, its declared type, its shape
    NO_INPUT = auto()
    NOTHING_TO_REPAIR = auto()  # an axis that the user could relax


class Hint(Enum):
    """What the user can do about an obstacle."""

    BATCH_ALONE = auto()  # each axis that the user should not relax


class Verification(Enum):
    """A test that the repaired model passed."""

    WILDCARD_AS_ONE = auto()
    SAME_NUMBERS = auto()  # the shapes of the inputs, for each run
    ROWS_ALONE = auto()  # each batch size
    LIKE_REFERENCE = auto()  # the shapes of the inputs, for each run


@dataclass(frozen=True)
class Note:
    """One statement about a repair, as values."""

    what: Edit | Doubt | Obstacle | Hint | Verification
    node: str | None = None
    facts: tuple[object, ...] = ()
    # The edit without the parts that it leaves alone. Edits with the same pattern are reported as one.
    pattern: Hashable = field(default=None, compare=False)


class NoRepairError(Exception):
    """The model cannot be repaired. `doubts` are the guesses that may have led to the obstacle."""

    def __init__(self, obstacle: Note, *doubts: Note, hint: Note | None = None) -> None:
        self.obstacle = obstacle
        self.doubts = doubts
        self.hint = hint


@dataclass(frozen=True)
class Repair:
    edits: tuple[Note, ...]
    verified: tuple[Note, ...]
    doubts: tuple[Note, ...]


@dataclass(frozen=True)
class Suggestion:
    """A repair that makes a finding go away, with the model and the flags that `shapefuzz fix` needs to make it."""

    repair: Repair
    model: str
    flags: tuple[str, ...]
    # The sizes of another input that showed the fault, and on which the repaired model still raises.
    still_fails_at: Mapping[str, int] | None = None


@dataclass(frozen=True)
class FixReport:
    """A repair in plain words. Unless it was refused, the file was written."""

    model: str
    output: str
    # A repair is "doubtful" if it has a doubt, or if its fresh search did not pass.
    status: Literal["verified", "doubtful", "refused"]
    edits: tuple[str, ...] = ()
    verified: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    # The fresh search of the written file.
    search: ModelReport | None = None
    # Why it was refused, with the way out.
    error: str | None = None
    # The edits again, but an edit that is made in several places is listed once.
    distinct_edits: tuple[str, ...] = ()
