"""The one place that says whether a fault is a failure, whether it fails the command, and what a model's status is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple, Protocol

from hypothesis_onnx.inputs.space import UnusualInput
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.warning_reasons import WarningReason, for_unusual_input

Severity = Literal["failure", "warning"]
Status = Literal["passed", "failed", "untested"]
# These are failures on any input.
_NEVER_EXCUSED = ("load_error", "crash")


def warning_for(symptom: Symptom, unusual: UnusualInput | None) -> WarningReason | None:
    """Return why a symptom is only a warning, given what is unusual about its input, or None for a failure."""
    if symptom.warning or unusual is None or symptom.kind in _NEVER_EXCUSED:
        return symptom.warning
    if symptom.kind == "hang" and unusual.is_empty:  # an empty input may be refused, but it must be answered
        return None
    if symptom.kind == "target_mismatch" and unusual.is_left_padding:  # the reference shows what is right for it
        return None
    return for_unusual_input(unusual)


def excuses_undeclared_size(symptom: Symptom, unusual: UnusualInput | None) -> bool:
    """Return whether a symptom is only a warning outside the declared ranges. A process may never die, at any size."""
    is_empty = unusual is not None and unusual.is_empty
    return symptom.kind not in _NEVER_EXCUSED and not is_empty


def severity_of(warning: WarningReason | None) -> Severity:
    return "warning" if warning else "failure"


def counts(severity: Severity, strict: bool) -> bool:
    """Whether a fault of this severity fails the command, unless it is known."""
    return severity == "failure" or strict


class Judged(Protocol):
    """As much of a finding as decides whether it fails the command."""

    @property
    def severity(self) -> Severity: ...

    @property
    def known(self) -> bool: ...


def fails(finding: Judged, strict: bool) -> bool:
    return not finding.known and counts(finding.severity, strict)


class Hindrance(Enum):
    """What keeps a model from getting a verdict. Beside each are the facts that go with it."""

    # These make it untested even if it has a failure.
    CANNOT_TEST = auto()  # the message of an error in the files or the flags
    INTERNAL_ERROR = auto()  # the exception, the places in our code
    NOT_REACHED = auto()
    NOTHING_PASSED = auto()  # whether the time ran out, the inputs with guessed values, a short list
    NOTHING_COMPARED = auto()  # the reference, the verdict on most cases, the shapes of an input that it refused
    # A failure is a verdict in spite of these.
    STOPPED_EARLY = auto()
    NO_CASE_FITS = auto()
    NOTHING_RAN = auto()
    NO_CHECK = auto()  # the verdict of each check
    NEVER_FINITE = auto()
    GAP = auto()  # the case that was needed, and was not run


_OUTRANK_A_FAILURE = frozenset(
    {
        Hindrance.CANNOT_TEST,
        Hindrance.INTERNAL_ERROR,
        Hindrance.NOT_REACHED,
        Hindrance.NOTHING_PASSED,
        Hindrance.NOTHING_COMPARED,
    }
)


@dataclass(frozen=True)
class Untested:
    hindrance: Hindrance
    facts: tuple[object, ...] = ()


class Conclusion(NamedTuple):
    status: Status
    untested: Untested | None = None


def conclude(findings: Iterable[Judged], strict: bool, hindrances: Sequence[Untested]) -> Conclusion:
    """Return a model's status. If it is untested, the reason is the first hindrance that applies."""
    for untested in hindrances:
        if untested.hindrance in _OUTRANK_A_FAILURE:
            return Conclusion("untested", untested)
    if any(fails(finding, strict) for finding in findings):
        return Conclusion("failed")
    return Conclusion("untested", hindrances[0]) if hindrances else Conclusion("passed")
