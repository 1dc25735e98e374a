"""Replayed cases as the terminal shows them."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from hypothesis_onnx.model.signature import Port
from shapefuzz.core.results import Replayed
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.text import count
from shapefuzz.core.verdicts import NotChecked
from shapefuzz.reports.checks import reason_text
from shapefuzz.reports.filling import Describe
from shapefuzz.reports.plain import replay_lines
from shapefuzz.reports.screen import Screen
from shapefuzz.reports.symptoms import message

_STYLES = {"fixed": "bold green", "skipped": "dim", "unusable": "bold red"}
_INDENT = " " * 12


def show_replayed(screen: Screen, replayed: Replayed) -> None:
    """Show one case's outcome, and under it what it was saved for and what it shows now."""
    style = _STYLES.get(replayed.outcome, "bold red" if replayed.fails else "yellow")
    mark = ""
    if replayed.known:
        mark = "   (known)"
    elif replayed.severity == "warning":
        mark = "   (warning)"
    lines = screen.field(f"{replayed.outcome:12}", replayed.case + mark, style, wrap=False)
    for text in replay_lines(replayed):
        lines += screen.field(_INDENT, text)
    screen.show(lines)


def show_replay_summary(screen: Screen, results: list[Replayed]) -> None:
    tally = Counter(replayed.outcome for replayed in results)
    outcomes = ", ".join(f"{number} {outcome}" for outcome, number in tally.items())
    bad = any(replayed.fails or replayed.outcome == "unusable" for replayed in results)
    screen.show([Text(), Text(f"{count(len(results), 'case')}: {outcomes}", "bold red" if bad else "bold green")])


def not_among_checks(kind: str) -> str:
    return f"{kind} is not among the checks"


def not_checked(kind: str, verdict: NotChecked) -> str:
    return f"{kind} was not checked: {reason_text(verdict)}"


def no_longer_taken(port: Port, shape: Sequence[int]) -> str:
    return f"the model no longer claims to take it: {port.name!r} is {port}, and the case has {list(shape)}"


def shows_now(symptom: Symptom, describe: Describe) -> str:
    place = f" at {describe(symptom.node)}" if symptom.node else ""
    return f"{symptom.kind}{place}: {message(symptom)}"
