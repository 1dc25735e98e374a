"""Names for dims that Python can read, since the formulas in a report are Python expressions."""

import keyword
import re

# The functions that a formula may call.
_RESERVED = ("min", "max")


def is_plain_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name not in _RESERVED


def fresh_identifier(text: str, taken: set[str]) -> str:
    """Make a plain name from any text, and add it to the names that are taken."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    if not is_plain_name(name):
        name = f"_{name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name
