"""Why a fault happens, as a value."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import cast

from hypothesis_onnx.semantics.values import Cutoff, Pairing

Fact = int | str | Sequence[int | str] | None


class Why(Enum):
    """The causes that triage can tell. Beside each are the facts that go with it."""

    STALE_STORED_SHAPE = auto()  # the stated type, the real shape, the stated shape in numbers
    STALE_STORED_AXES = auto()  # as above
    SHARED_DIM_NAME = auto()  # the name, an input and the size that it has there, another such pair
    FIXED_WINDOW = auto()  # its output, the same under the passing input
    MORE_WINDOWS = auto()  # as above, and the failing node
    MORE_ROWS = auto()  # its output, the same with one window
    WINDOW_OVERHANGS = auto()  # its input, its window
    FINDS_NOTHING = auto()  # its output
    RETURNS_NOTHING = auto()  # its output
    MAKES_EMPTY = auto()  # its output
    EMPTIES = auto()  # its input, its output
    DROPS_EVERY_AXIS = auto()  # its output, the same under the passing input
    TAKES_OTHER_BRANCH = auto()  # as above
    CHANGES_RANK = auto()  # as above
    CLAMPS_TO_TABLE = auto()  # entries asked for, rows
    READS_PAST_TABLE = auto()  # rows
    CONSTANT_STRIDE = auto()  # the stride, the node that reads by the indices, the entries that it has
    CONSTANT_TRIP_COUNT = auto()  # the trips that it makes, the trips that would fit
    UNROLLED = auto()  # the steps, the entries that they cover, the dim
    FIXED_TRIPS = auto()  # as above
    ONE_WINDOW = auto()  # as above
    FIXED_PICKS = auto()  # as above
    OVERFLOWS = auto()  # the number, its type, the limit of that type
    SMALLER_THAN_KERNEL = auto()  # its input, the kernel
    SMALLER_THAN_KERNEL_IF_PADDED = auto()  # as above, and what the padding adds
    FEWER_THAN_K = auto()  # k, the size of the axis
    ROTATES_TOO_MUCH = auto()  # the entries to rotate, the size of a head
    PER_COLUMN_CONSTANT = auto()  # the constant's name, its length, the number of columns
    FAILS_ONCE_OPTIMISED = auto()
    REFLECTS_TOO_MUCH = auto()  # its input
    DROPS_TRACED_AXIS = auto()  # its input, the axis
    DOES_NOT_DIVIDE = auto()  # the size, the divisor
    CUTS_INTO_BLOCKS = auto()  # the axis, its input, the size of that axis, the constant that it is divided by
    CONSTANT_PARTS = auto()  # the sizes of the parts, the axis, its input
    CONSTANT_STATE = auto()  # the constant's shape, the shape that it should go with
    CONSTANT_OPERAND = auto()  # as above
    FIXED_WIDTH = auto()  # the width of its weights, its input, the width of that input
    FROZEN_WIDTH = auto()  # the same, for a constant that need not be weights
    MAKES_CONSTANT = auto()  # its output, the output that would fit, the failing node
    UPSAMPLES_TO_MISFIT = auto()  # as above
    GIVES_MISFIT = auto()  # as above
    UPSAMPLES_ROUNDED = auto()  # as above, and then an earlier node, its stride and the size that it gets
    ROUNDS_ONE_BRANCH = auto()  # its stride, the size that it gets, the failing node
    SKIPS_ENTRIES = auto()  # as for GIVES_MISFIT, and then its step
    UNEVEN_PHASES = auto()  # the other Slice, the step, the size of the axis, the two lengths
    CONSTANT_BOUNDS = auto()  # its start, its end, the failing node, the operand behind it, the other operand
    BRANCHES_DISAGREE = auto()  # one operand, the node that set its size, the same for the other operand
    PADS_NEEDLESSLY = auto()  # its input, its output, the failing node
    PADDING_STAYS = auto()  # its input, its output, the failing node
    FROZEN_PADDING = auto()  # its input, its output, the output that would fit, the failing node
    IDLE_PADDING = auto()  # its output, the output that would fit, the failing node
    STRETCHES_TO_CONSTANT = auto()  # the constant's shape, the other operand, its output, the failing node
    STRETCHES_OUTPUT = auto()  # the first three of those
    SIZED_BY_CONSTANT = auto()  # the constant's shape, the shape that would fit, the failing node
    REGROUPS_SAMPLES = auto()  # its input, its output
    MOVES_ROWS = auto()  # its input, its output
    GROUPS_OTHER_ROWS = auto()  # its input, its output, the number of copies of the batch
    GROUPS_SAMPLES = auto()  # the size of a group
    PAIRS_SAMPLES = auto()
    ROWS_IN_TWO_ORDERS = auto()
    SHIFTS_ROWS = auto()
    MOVES_BATCH = auto()  # the node that then works along the batch
    WORKS_ALONG_BATCH = auto()  # the axis of its input that is the batch
    RECURS_ALONG_BATCH = auto()
    REDUCES_ALL_AXES = auto()
    SHARES_FILTERS = auto()
    SHARES_INDICES = auto()
    BROADCASTS_SAMPLES = auto()
    WRITES_WRONG_STATE = auto()  # the node that reads the state, the input that holds it
    IGNORES_STATE = auto()
    IGNORES_MASK = auto()  # the mask or the length
    IN_TRAINING_MODE = auto()
    DAMAGED_WEIGHT = auto()  # its name
    MOVES_AXIS = auto()  # the dim, the axis that is declared for it, the output, the axis that has it
    STOPS_FOLLOWING = auto()  # its output, the output that would fit, the declared dim
    ROUNDS_AXIS = auto()  # the axis, the output, the declared name, "up" or "down", the step
    MISNAMED_AXIS = auto()  # the axis, the output, the declared name
    BATCH_NAMED_TWICE = auto()  # as above
    CONSTANT_AXIS = auto()  # as above, and its size
    STALE_NUMBER = auto()  # the axis, the output, the declared number
    TWO_WILDCARDS = auto()  # the target
    AMBIGUOUS_WILDCARD = auto()  # the target
    FOLDS_BATCH = auto()  # the target, its input
    FOLDS_INTO_AXIS = auto()  # its input, its output, the axis that gets the batch, the failing node
    CONSTANT_TARGET = auto()  # the target, its input
    BAKED_INTO_TARGET = auto()  # the target, the size
    BAKED_AT_AXIS = auto()  # as above, and its axis
    BAKED_BATCH = auto()  # the target, the size
    BAKED_SIDES = auto()  # the target, the two sides
    TARGET_DOES_NOT_FIT = auto()  # the target, its input
    LOSES_NAME = auto()  # the operator
    MOVES_CHANNELS = auto()
    MOVES_CHANNELS_AND_RESPELLS = auto()  # the name, its new spelling


@dataclass(frozen=True)
class Cause:
    """The explanation of a fault: its kind, the node to blame, and the `facts` that fill the report's sentence."""

    why: Why
    # The node that a person would fix. It may be the one that shows the symptom.
    node: str
    facts: tuple[Fact, ...] = ()
    # False where nothing shows that following the advice for this kind of cause would gain a size.
    has_advice: bool = True
    # A later node whose weights would refuse the input even if this cause were taken away.
    also_held_by: str | None = None

    @property
    def found_nothing(self) -> bool:
        """The values emptied a tensor, as when a detector finds nothing."""
        return self.why in (Why.FINDS_NOTHING, Why.RETURNS_NOTHING)

    @property
    def is_only_a_name(self) -> bool:
        """The result is right, and only the name of one of its axes is wrong."""
        return self.why is Why.BATCH_NAMED_TWICE

    @property
    def takes_the_wrong_axis(self) -> bool:
        """A node works along the batch, where it may have been meant to work along another axis."""
        return self.why in (Why.WORKS_ALONG_BATCH, Why.RECURS_ALONG_BATCH, Why.PAIRS_SAMPLES, Why.MOVES_BATCH)

    @property
    def is_wrong_at_every_size(self) -> bool:
        """Swapped or misnamed axes go unnoticed where sizes agree by chance, but the model is no better there."""
        return self.why in (Why.MOVES_AXIS, Why.BATCH_NAMED_TWICE)


_OF_CUTOFFS = {"unrolled": Why.UNROLLED, "loop": Why.FIXED_TRIPS, "window": Why.ONE_WINDOW, "picks": Why.FIXED_PICKS}
_OF_PAIRINGS = {"filters": Why.SHARES_FILTERS, "indices": Why.SHARES_INDICES, "broadcast": Why.BROADCASTS_SAMPLES}


def cause_of_cutoff(cutoff: Cutoff) -> Cause:
    return Cause(_OF_CUTOFFS[cutoff.kind], cutoff.node, (cutoff.steps, cutoff.reach, cutoff.dim))


def cause_of_pairing(pairing: Pairing) -> Cause:
    return Cause(_OF_PAIRINGS[pairing.kind], pairing.node)


def facts(*values: object) -> tuple[Fact, ...]:
    """Pass on the facts of a refusal. Their type allows formulas, but for one input they are all numbers."""
    return cast(tuple[Fact, ...], values)
