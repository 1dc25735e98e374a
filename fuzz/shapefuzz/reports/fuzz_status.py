"""The terminal of a long run: a live status, a line for each finding as it is saved, then the usual report."""

import threading
import time

from rich.text import Text

from shapefuzz.core.events import Event, Finished, Found, FuzzProgress, Progress
from shapefuzz.core.results import Finding, ModelReport
from shapefuzz.core.text import count, printable
from shapefuzz.reports import plain
from shapefuzz.reports.screen import Screen
from shapefuzz.reports.terminal import TerminalReport

# In a log the lines come ever more seldom, so that a night's run stays readable.
_FIRST_LOG_SECONDS = 10
_LONGEST_LOG_SECONDS = 300


def clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def status_lines(event: Progress) -> list[str]:
    """Return the live status of one model: one line before fuzzing starts, and three while it runs."""
    head = f"{event.model}: {event.activity}, {clock(event.seconds)}"
    cases = count(event.cases, "case")
    found = f"{count(event.findings, 'failure')} so far" if event.findings else "no failure so far"
    if not isinstance(event, FuzzProgress):
        # The planned cases are looked into only when they have all run, so until then 0 does not mean "no failure".
        return [f"{head}, {cases}, {found}" if event.findings else f"{head}, {cases}"]
    decimals = 1 if event.cases_per_second < 10 else 0
    rate = f"{event.cases_per_second:,.{decimals}f}/s"
    reach = f"last new behaviour {clock(event.seconds_since_new)} ago"
    if event.branches:
        reach += f", {event.branches_reached} of {event.branches} branches reached"
    return [head, f"{cases} ({rate}), {found}", reach]


class FuzzStatus:
    """The listener that shows the events of `fuzz`. Models that are fuzzed at once may call it from their threads."""

    def __init__(self) -> None:
        self._screen = Screen()
        self._terminal = TerminalReport(self._screen)
        self._lock = threading.Lock()
        self._running: dict[str, list[str]] = {}
        self._started = self._logged_at = time.monotonic()

    def __call__(self, event: Event) -> None:
        """Show progress and new findings as they come, and leave every other event to the usual terminal report."""
        with self._lock:
            if isinstance(event, Progress):
                self._running[event.model] = status_lines(event)
                self._show_status()
            elif isinstance(event, Found):
                self._show_found(event.finding)
            else:
                if isinstance(event, Finished):
                    self._running.pop(event.report.model, None)
                self._terminal(event)

    def _show_found(self, finding: Finding) -> None:
        """Show one line for a new finding.

        The warnings about a size of 0 wait for the report, which gives them one line.
        """
        if finding.same_cause_as or (finding.severity == "warning" and finding.empty_dims):
            return
        text = f"{plain.standing(finding)}: {finding.diagnosis.headline}; {finding.case or finding.id}"
        self._screen.show(self._screen.field("found  ", text, "dim", wrap=False))

    def _show_status(self) -> None:
        """Update the live status on a terminal. In a log, write it out if it has been long enough."""
        if self._screen.is_terminal:
            self._screen.status([line for lines in self._running.values() for line in lines])
            return
        now = time.monotonic()
        pause = max(_FIRST_LOG_SECONDS, (now - self._started) / 4)
        if now - self._logged_at > min(pause, _LONGEST_LOG_SECONDS):
            self._logged_at = now
            self._screen.show(Text(printable(", ".join(lines))) for lines in self._running.values())

    def close(self, reports: list[ModelReport]) -> None:
        self._terminal.close(reports)
