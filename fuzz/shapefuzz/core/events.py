"""What the engine says while it works. It prints nothing; the terminal and the reports listen."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shapefuzz.core.results import Finding, ModelReport


@dataclass(frozen=True)
class Progress:
    model: str
    activity: str
    cases: int
    findings: int
    seconds: float
    # The search has seen a failure that is still to be confirmed and explained.
    has_unconfirmed: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class FuzzProgress(Progress):
    cases_per_second: float
    features: int
    branches_reached: int
    branches: int
    seconds_since_new: float


@dataclass(frozen=True)
class Found:
    """A finding has been reduced and saved."""

    model: str
    finding: Finding


@dataclass(frozen=True)
class Finished:
    report: ModelReport


Event = Progress | Found | Finished
Listener = Callable[[Event], None]
