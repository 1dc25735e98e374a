"""What one check concludes about one run: it passed, it failed, or it could not tell."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from shapefuzz.core.symptoms import Symptom


class SkipReason(Enum):
    """Why a check says nothing. Beside each are the facts that go with it. The words are in reports/checks.py."""

    NO_SUITABLE_CASE = auto()
    TOO_LARGE = auto()
    ALL_RANDOM = auto()
    NO_DATA_OUTPUT = auto()
    ILL_CONDITIONED = auto()
    UNSTEADY = auto()
    RUN_FAILED = auto()
    NO_DECLARED_SHAPE = auto()
    FEW_DRAWS = auto()
    # Mixing.
    NO_BATCH = auto()
    LONE_SAMPLE = auto()
    ALIKE_SAMPLES = auto()
    NO_BATCH_IN_OUTPUTS = auto()
    SECOND_LIST = auto()
    FAINT_MIXING = auto()
    REGROUPED = auto()  # the node
    STRAY_INDICES = auto()  # the node
    # The end of the input.
    NO_CUTOFF = auto()
    # Padding.
    NO_MASK = auto()
    UNPLACED_MASK = auto()  # the mask
    NO_ROOM_TO_PAD = auto()
    LIKE_PADDING = auto()
    ONLY_IN_FRONT = auto()
    ONLY_HIDDEN_IDS = auto()
    # Steps.
    NO_STATE = auto()
    SINGLE_STEP = auto()
    ONE_LENGTH = auto()
    ALIKE_STEPS = auto()
    UNCLEAR_INPUT = auto()  # the input
    DECLARED_FOR_ONE_STEP = auto()  # the output
    RUNS_BACKWARDS = auto()
    PIECES_REFUSED = auto()
    # The optimiser.
    NO_OPTIMISER_SWITCH = auto()
    QUANTISED_MODEL = auto()
    NEEDS_OPTIMISER = auto()
    # References.
    NO_REFERENCE = auto()
    NO_CPU_LOAD = auto()  # the runtime's message
    INPUTS_DO_NOT_CONVERT = auto()
    OTHER_FIXED_SIZES = auto()
    REFERENCE_TOO_SLOW = auto()
    REFERENCE_RAISES = auto()  # its message
    REFERENCE_UNSTEADY = auto()
    REFERENCE_NOT_FINITE = auto()
    NO_STORED_ANSWER = auto()
    NO_COMMON_OUTPUT = auto()
    TEXT_AND_NUMBERS = auto()
    ONLY_HIDDEN_POSITIONS = auto()
    COARSE_CHOICE = auto()
    TIE = auto()
    QUANTISATION_LOSS = auto()
    # The user left it out.
    NOT_ASKED = auto()


@dataclass(frozen=True)
class Measurement:
    """How far one run was from the reference."""

    # The worst error of any output, as a share of that output. It is infinite where no number measures it,
    # and None if no element could be compared.
    error: float | None
    # The error from which a difference is a failure.
    limit: float
    # The outputs that both sides gave as tensors.
    outputs: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class _Verdict:
    measurement: Measurement | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Pass(_Verdict):
    """The check was made, and saw nothing."""

    # This input could not have shown the fault, so it does not make up for others that could not be checked.
    is_trivial: bool = False


@dataclass(frozen=True)
class Fail(_Verdict):
    symptoms: tuple[Symptom, ...]


@dataclass(frozen=True)
class NotChecked(_Verdict):
    """Never to be read as a pass."""

    reason: SkipReason
    facts: tuple[str, ...] = ()


class DoesNotApply(NotChecked):
    """The model or the input lacks what the check is about, so there is nothing that could be wrong."""


Verdict = Pass | Fail | NotChecked
# By the kind of check.
Verdicts = Mapping[str, Verdict]


def symptoms_of(verdicts: Verdicts) -> tuple[Symptom, ...]:
    failed = [verdict for verdict in verdicts.values() if isinstance(verdict, Fail)]
    return tuple(symptom for verdict in failed for symptom in verdict.symptoms)
