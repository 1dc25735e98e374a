"""Tells the listener what the test of one model is doing."""

import time

from shapefuzz.core.events import Event, Listener, Progress
from shapefuzz.search.runlog import RunLog

# As often as a person can follow.
_PROGRESS_SECONDS = 0.1


class ProgressReporter:
    """Sends `listener` the events of the model called `model`, and keeps the frequent ones from flooding it."""

    def __init__(self, model: str, listener: Listener) -> None:
        self.model = model
        self._listener = listener
        self._log: RunLog | None = None
        self._activity = ""
        self._said_at = 0.0
        # The failures that have been confirmed so far, counted as the final report counts them.
        self.failures = 0

    def follow(self, log: RunLog) -> None:
        """From now on, give this log's figures with each event."""
        self._log = log

    def emit(self, event: Event) -> None:
        self._listener(event)

    def announce(self, activity: str) -> None:
        self._activity, self._said_at = activity, 0
        self.tick()

    def count_failures(self, failures: int) -> None:
        self.failures, self._said_at = failures, 0
        self.tick()

    def tick(self) -> None:
        """Report the figures, unless that was done a moment ago."""
        now, log = time.monotonic(), self._log
        if now - self._said_at > _PROGRESS_SECONDS:
            self._said_at = now
            cases, seconds = (log.cases, log.seconds) if log else (0, 0)
            has_unconfirmed = log is not None and bool(log.failures) and not self.failures
            self.emit(
                Progress(self.model, self._activity, cases, self.failures, seconds, has_unconfirmed=has_unconfirmed)
            )
