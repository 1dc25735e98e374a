"""Writes lines to whatever standard output is: a terminal, a narrow one, a log, or a pipe that has closed."""

import contextlib
import os
import sys
import textwrap
import threading
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from shapefuzz.core.text import printable

_WIDEST = 120
_NARROWEST_TEXT = 24


class _Console(Console):
    """A console that falls silent when its reader has gone, as with `shapefuzz run ... | head`."""

    def on_broken_pipe(self) -> None:
        """Rich would exit here. The run goes on, since its cases, reports and exit status are still wanted."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Screen:
    """Prints lines, and a live status below them, from any thread. With `errors` it writes to standard error."""

    def __init__(self, errors: bool = False) -> None:
        stream = sys.stderr if errors else sys.stdout
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
        self._console = _Console(stderr=errors, highlight=False, markup=False, emoji=False)
        self.is_terminal = self._console.is_terminal and not self._console.is_dumb_terminal
        self._lock = threading.RLock()
        self._live: Live | None = None
        self._spinner = Spinner("line")

    def show(self, lines: Iterable[Text]) -> None:
        with self._lock:
            try:
                self._console.print(Text("\n").join(lines), soft_wrap=True)
            except OSError:  # such as a log on a full disk
                self._console.on_broken_pipe()

    def status(self, lines: Sequence[str]) -> None:
        """Lines that stay at the bottom of a terminal until they are replaced. No lines clear them."""
        with self._lock, contextlib.suppress(OSError):
            if lines and self.is_terminal:
                room = max(1, self._console.width - 3)
                self._spinner.update(text=Text("\n  ".join(printable(line)[:room] for line in lines), "dim"))
                if self._live is None:
                    self._live = Live(self._spinner, console=self._console, transient=True, refresh_per_second=8)
                    self._live.start()
            elif self._live:
                self._live.stop()
                self._live = None

    def field(self, label: str, text: str, style: str = "", wrap: bool = True) -> list[Text]:
        """Return the lines for a label and a text that hangs beside it.

        Logs are not wrapped. Pass `wrap=False` for what a user would paste.
        """
        width = max(_NARROWEST_TEXT, min(self._console.width, _WIDEST) - len(label) - 1)
        text = printable(text)
        parts = []
        if wrap and self.is_terminal:
            parts = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        first, *rest = parts or [text]
        return [Text.assemble((label, style), first), *(Text(" " * len(label) + part) for part in rest)]


def table(rows: Sequence[Sequence[str]], styles: Sequence[str] = ()) -> list[Text]:
    """Indented columns under a dim heading, which is the first row."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(len(row[column]) for row in cells) for column in range(len(cells[0]))]
    lines = []
    for index, row in enumerate(cells):
        line = Text("  ")
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            style = styles[column] if styles else ""
            line.append(cell.ljust(width + 3), "dim" if index == 0 else style)
        line.rstrip()
        lines.append(line)
    return lines
