"""Replayed cases as the terminal shows them."""

from collections import Counter

from rich.text import Text

from shapefuzz.core.results import Replayed
from shapefuzz.core.text import count
from shapefuzz.reports.plain import replay_lines
from shapefuzz.reports.screen import Screen

_STYLES = {"fixed": "bold green", "skipped": "dim", "unusable": "bold red"}
_INDENT = " " * 12


def show_replayed(screen: Screen, replayed: Replayed) -> None:
    style = _STYLES.get(replayed.outcome, "bold red" if replayed.fails else "yellow")
    mark = "   (known)" if replayed.known else "   (warning)" if replayed.severity == "warning" else ""
    lines = screen.field(f"{replayed.outcome:12}", replayed.case + mark, style, wrap=False)
    for text in replay_lines(replayed):
        lines += screen.field(_INDENT, text)
    screen.show(lines)


def show_replay_summary(screen: Screen, results: list[Replayed]) -> None:
    outcomes = ", ".join(f"{number} {outcome}" for outcome, number in Counter(r.outcome for r in results).items())
    bad = any(replayed.fails or replayed.outcome == "unusable" for replayed in results)
    screen.show([Text(), Text(f"{count(len(results), 'case')}: {outcomes}", "bold red" if bad else "bold green")])
