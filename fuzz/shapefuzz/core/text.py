"""Small helpers for words that people read."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence

# Exporters write names of over a hundred characters, and those are shown whole.
_LONGEST_NAME = 200
_PLAIN_ON_WINDOWS = re.compile(r"[\w./\\:=+-]+")


def printable(text: str) -> str:
    """Escape what cannot be printed. Names come from the model, and must not break a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    """Cut the middle out of a long name. Either end may be what tells it from its neighbours."""
    kept = (longest - len("...")) // 2
    return name if len(name) <= longest else f"{name[:kept]}...{name[-kept:]}"


def shell_word(word: str, windows: bool = os.name == "nt") -> str:
    """One word of a command, as it can be pasted into a POSIX shell, or on Windows into cmd.exe."""
    if windows:
        # A doubled quote keeps cmd.exe inside the quotes, where < and & are text.
        inside = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
        return word if _PLAIN_ON_WINDOWS.fullmatch(word) else f'"{inside}"'
    if word.isprintable():
        return shlex.quote(word)
    escaped = word.encode(errors="surrogateescape").decode("latin-1").encode("unicode_escape").decode()
    return "$'" + escaped.replace("'", r"\'") + "'"


def count(number: int, noun: str) -> str:
    """A number with its noun, as in "1 case" and "1,200 cases"."""
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def byte_size(size: int) -> str:
    """The size of a file, in kB, MB or GB."""
    if size < 999_500:
        return f"{max(1, round(size / 1000))} kB"
    return f"{size / 1e6:.1f} MB" if size < 1e9 else f"{size / 1e9:.1f} GB"


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    """Join one or more words, as in "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def first_of(items: Sequence[str], most: int) -> str:
    """List the first items, and count the rest, as in "a, b and 3 more"."""
    shown = ", ".join(items[:most])
    if len(items) <= most:
        return shown
    return f"{shown} and {len(items) - most} more"
