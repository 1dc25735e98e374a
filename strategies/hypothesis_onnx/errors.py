"""The error for anything that a user can put right."""

import difflib
import reprlib
from collections.abc import Iterable

MOST_NAMES_LISTED = 12
_NAMES = reprlib.Repr()
# Longer than any name that an exporter writes.
_NAMES.maxstring = 200


class InputError(ValueError):
    """A file or a setting cannot be used. The message names the place, the value and the way out."""


def listing(names: Iterable[str]) -> str:
    quoted = [_NAMES.repr(name) for name in names]
    if len(quoted) > MOST_NAMES_LISTED:
        quoted[MOST_NAMES_LISTED:] = [f"{len(quoted) - MOST_NAMES_LISTED} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]])) or "none"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """' Did you mean ...?', or nothing when no choice is close."""
    names = list(choices)
    close = difflib.get_close_matches(word, names, n=1) or [name for name in names if word and word in name]
    return f" Did you mean {_NAMES.repr(close[0])}?" if close else ""
