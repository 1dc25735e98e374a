"""Why a fault happens, as a value."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto


class Why(Enum):
    """The causes that triage can tell. Beside each are the facts that go with it."""

    STALE_STORED_SHAPE = auto()  # the stored type, the real shape
    FINDS_NOTHING = auto()  # its output
    RETURNS_NOTHING = auto()  # its output
    MAKES_EMPTY = auto()  # its output
    EMPTIES = auto()  # its input, its output
    DROPS_EVERY_AXIS = auto()  # its output, the same under the passing input
    TAKES_OTHER_BRANCH = auto()  # as above
    CHANGES_RANK = auto()  # as above
    CLAMPS_TO_TABLE = auto()  # entries asked for, rows
    READS_PAST_TABLE = auto()  # rows
    SMALLER_THAN_KERNEL = auto()  # its input, the kernel
    FEWER_THAN_K = auto()  # k, the size of the axis
    REFLECTS_TOO_MUCH = auto()  # its input
    DROPS_TRACED_AXIS = auto()  # its input
    CONSTANT_STATE = auto()  # the constant's shape, the shape that it should follow
    CONSTANT_OPERAND = auto()  # as above
    MAKES_CONSTANT = auto()  # as above
    FIXED_WIDTH = auto()  # the width of its weights, its input
    CONSTANT_PARTS = auto()  # the sizes of the parts, the axis, its input
    CONSTANT_TRIP_COUNT = auto()  # turns
    STOPS_FOLLOWING = auto()  # its output, its input, the same under the passing input
    UPSAMPLES_TO_MISFIT = auto()  # its output, the shape that it must fit
    GIVES_MISFIT = auto()  # as above
    MOVES_ROWS = auto()  # its input, its output
    MOVES_BATCH = auto()  # the node that then works along the batch
    IN_TRAINING_MODE = auto()
    DAMAGED_WEIGHT = auto()  # its name
    GROWS_FROM_ONE = auto()  # the result, the dim, a size at which the output keeps to it
    MISNAMED_AXIS = auto()  # the axis, the output, the declared name
    STALE_NUMBER = auto()  # the axis, the output, the declared number
    TWO_WILDCARDS = auto()  # the target
    AMBIGUOUS_WILDCARD = auto()  # the target
    FOLDS_BATCH = auto()  # the target, its input
    CONSTANT_TARGET = auto()  # the target, its input
    BAKED_INTO_TARGET = auto()  # the target, the size
    TARGET_DOES_NOT_FIT = auto()  # the target, its input
    FOLDS_FIRST_AXIS = auto()  # its input and its output under the passing input, then under the failing one
    LOSES_NAME = auto()  # the operator
    MOVES_CHANNELS = auto()
    MOVES_CHANNELS_AND_RESPELLS = auto()  # the name, its new spelling


@dataclass(frozen=True)
class Cause:
    why: Why
    # The node that a person would fix. It may be the one that shows the symptom.
    node: str
    facts: tuple[int | str | Sequence[int] | None, ...] = ()

    @property
    def found_nothing(self) -> bool:
        """The values emptied a tensor, as when a detector finds nothing."""
        return self.why in (Why.FINDS_NOTHING, Why.RETURNS_NOTHING)
