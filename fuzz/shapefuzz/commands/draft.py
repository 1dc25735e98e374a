"""A model's report in the making. Whatever is in it survives an interruption."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shapefuzz.core.events import Listener, Progress
from shapefuzz.core.results import Finding
from shapefuzz.core.verdicts import Identity
from shapefuzz.search.phases import Gap
from shapefuzz.search.runlog import RunLog
from shapefuzz.triage.patterns import Pattern

# As often as a person can follow.
_PROGRESS_SECONDS = 0.1


@dataclass
class Draft:
    model: str
    listener: Listener
    # The runtimes and their versions, in words.
    targets: str = ""
    log: RunLog | None = None
    findings: dict[str, Finding] = field(default_factory=dict)
    # For each finding that leads its group: when it shows.
    patterns: dict[str, Pattern] = field(default_factory=dict)
    # The faults that values bring on.
    of_values: set[Identity] = field(default_factory=set)
    # The suspects that have been looked into.
    settled: set[tuple[Identity, bool]] = field(default_factory=set)
    # The findings of NaN or infinity beside which no input was finite.
    never_finite: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    # Why the model is untested.
    error: str | None = None
    # Why it is untested unless it has failed.
    gap: Gap | None = None
    coverage: Mapping[str, Any] | None = None
    _activity: str = ""
    _said_at: float = 0

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def announce(self, activity: str) -> None:
        self._activity, self._said_at = activity, 0
        self.show_progress()

    def show_progress(self) -> None:
        if (now := time.monotonic()) - self._said_at > _PROGRESS_SECONDS:
            self._said_at = now
            figures = (self.log.cases, len(self.log.suspects), self.log.seconds) if self.log else (0, 0, 0)
            self.listener(Progress(self.model, self._activity, *figures))
