"""What a repair changed, what verified it, and what remains in doubt."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from shapefuzz.core.results import ModelReport


class Edit(Enum):
    """Beside each are the facts that go with it."""

    NUMBERS = auto()  # the old ones, the new ones
    REPLACED = auto()  # the new operator
    NAMES_AXES = auto()  # the axes
    MOVES_BATCH = auto()  # its input before, and after
    REPEATS_CONSTANT = auto()  # the constant's shape before, and after
    COUNTS_ROWS = auto()
    DROPS_STORED_SHAPES = auto()
    DECLARES = auto()  # an input or output, its new type


class Doubt(Enum):
    UNCONFIRMED = auto()  # the dim, its traced size
    GUESSED = auto()  # the old numbers, the new ones
    MAY_BE_A_SIZE = auto()  # the number, the size
    MAY_FOLLOW = auto()  # the numbers, the size of the axis
    CUT_TABLE = auto()  # the dim, its traced size
    WILDCARDS = auto()  # the old target, the new one
    BATCH_AXIS = auto()  # the output, its shape
    OTHER_RANK = auto()  # the output, its old shape, its new one
    OVERRULES = auto()  # the batch
    ROWS_ALIKE = auto()
    RANDOM = auto()  # the output
    QUANTISED = auto()  # the output
    NOT_COMPARED = auto()  # the output


class Obstacle(Enum):
    PINS = auto()  # the dim, the shapes of the node's inputs
    FOLDED_TABLE = auto()  # the dim, the constant's shape
    MIXES_ROWS = auto()  # as for PINS
    NOT_COMPUTABLE = auto()
    FAILS = auto()  # the sizes, the runtime's message
    CHANGES_NUMBERS = auto()  # the output, the shapes of the inputs
    ROWS_DIFFER = auto()  # as above
    UNLIKE_REFERENCE = auto()  # as above
    NO_INPUT = auto()
    NOTHING_TO_MEND = auto()  # an axis to relax


class Proof(Enum):
    READ_AS_ONE = auto()
    SAME_NUMBERS = auto()  # the sizes
    ROWS_ALONE = auto()  # the batches
    LIKE_REFERENCE = auto()  # the sizes


@dataclass(frozen=True)
class Remark:
    what: Edit | Doubt | Obstacle | Proof
    node: str | None = None
    facts: tuple[object, ...] = ()


class NoRepairError(Exception):
    def __init__(self, obstacle: Remark, *suspects: Remark) -> None:
        self.obstacle, self.suspects = obstacle, suspects


@dataclass(frozen=True)
class Repair:
    edits: tuple[Remark, ...]
    proofs: tuple[Remark, ...]
    doubts: tuple[Remark, ...]


@dataclass(frozen=True)
class Suggestion:
    """A repair under which a finding's input no longer shows it, and what `shapefuzz fix` needs to make it."""

    repair: Repair
    model: str
    flags: tuple[str, ...]


@dataclass(frozen=True)
class FixReport:
    """A repair in plain words. Unless it was refused, the file was written."""

    model: str
    output: str
    # "doubtful" is with a doubt, or with a fresh search that did not pass.
    status: Literal["verified", "doubtful", "refused"]
    edits: tuple[str, ...] = ()
    verified: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    # The fresh search of the written file.
    search: ModelReport | None = None
    # Why it was refused, with the way out.
    error: str | None = None
    # The edits, with one that several nodes get said once.
    distinct_edits: tuple[str, ...] = ()
