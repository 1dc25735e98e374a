"""Small helpers for words that people read."""

import os
import re
import shlex
from collections.abc import Sequence

# Exporters write names of over a hundred characters, and those are shown whole.
_LONGEST_NAME = 200
_PLAIN_ON_WINDOWS = re.compile(r"[\w./\\:=+-]+")


def printable(text: str) -> str:
    """Names come from the model, and must not break a line or steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    """Both ends stay, since either may be what tells a name from its neighbours."""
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
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: int) -> str:
    if size < 999_500:
        return f"{max(1, round(size / 1000))} kB"
    return f"{size / 1e6:.1f} MB" if size < 1e9 else f"{size / 1e9:.1f} GB"


def first_of(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)
