"""Why a fault is only a warning. The words for each reason are in reports/warning_reasons.py."""

from dataclasses import dataclass
from enum import Enum, auto

from hypothesis_onnx.inputs.space import UnusualInput


class Because(Enum):
    """Beside each are the facts that go with it."""

    # The input is out of the ordinary.
    UNUSUAL_INPUT = auto()
    HUGE_INPUT = auto()
    UNDECLARED_SIZE = auto()  # the range, who declared it
    GUESSED_VALUES = auto()  # the input
    SIZES_OF_A_SAMPLE = auto()  # the input
    SPECIAL_ID = auto()  # the input
    ALL_PADDING = auto()  # the input
    COUNTED_ID = auto()  # the input, a dim
    FOLLOWS_MAGNITUDES = auto()
    NEVER_FINITE = auto()
    NOTHING_PASSED = auto()
    # The model may be meant to behave so.
    NO_RESULT = auto()
    NOTHING_FOUND = auto()
    STALE_NUMBER = auto()
    TOO_SMALL_FOR_DECLARED = auto()
    DECLARED_SCALAR = auto()
    RANDOM_OPERATOR = auto()
    QUANTISED = auto()
    NO_FLOAT_COPY = auto()
    PADDING_IN_FRONT = auto()
    OTHER_PAD_ID = auto()
    PADDED_SIGNAL = auto()
    PADDED_TO_NAN = auto()
    TAKES_LAST_POSITION = auto()
    NO_DECODER = auto()
    MAY_READ_ONLY_THE_START = auto()
    MAY_BE_PAIRS = auto()
    BOTH_REFUSE = auto()  # the reference's message
    # It rests on a guess.
    MAY_NOT_BE_PADDING = auto()  # the mask
    MAY_NOT_BE_BATCH = auto()  # an input, its axis
    NOT_CONFIRMED = auto()


@dataclass(frozen=True)
class WarningReason:
    """Why one fault does not count as a failure, with the `facts` that fill the report's sentence."""

    because: Because
    facts: tuple[str | int, ...] = ()
    # For UNUSUAL_INPUT: what is unusual about it.
    unusual: UnusualInput | None = None

    @property
    def is_about_sizes(self) -> bool:
        """Whether the input's sizes alone make it a warning. A proof holds for such sizes too."""
        return self.because in (Because.HUGE_INPUT, Because.UNDECLARED_SIZE)


def for_unusual_input(unusual: UnusualInput) -> WarningReason:
    return WarningReason(Because.UNUSUAL_INPUT, unusual=unusual)
