"""What the names of files suggest about how the files of one export are used together.

As in names.py, a name is only a hint. The user can state a link that no name shows, and forbid one that a name does.
"""

import re
from typing import NamedTuple

# The endings with which exporters and quantisers mark another precision of the same file.
_VARIANT = re.compile(
    r"(?:[._-](?:b?fp?(?:16|32)|float(?:16|32)|q?u?int[48](?:_(?:arm64|avx\w+))?|q[248](?:f16)?|bnb4"
    r"|quant(?:i[sz]ed)?|opt(?:imi[sz]ed)?|o[1-4]))+$",
    re.IGNORECASE,
)
# The words that say which part of a model a file is.
_ROLES = {
    "encoder": ("encoder", "enc"),
    "joiner": ("joiner", "joint"),
    "decoder": ("decoder", "dec", "predictor", "past", "merged", "prefill", "cached", "step"),
}
_FILLER_WORDS = ("model", "with", "without", "no", "init", "first", "kv", "cache")


class FileName(NamedTuple):
    """What a file's name says. `tiny-decoder_with_past_fp16` is a decoder of the family `tiny`, in `fp16`."""

    # "encoder", "decoder" or "joiner". It is empty if the name does not say.
    role: str
    # The words that the files of one export have in common.
    family: tuple[str, ...]
    # It is empty for the plain file.
    variant: str


def read_file_name(stem: str) -> FileName:
    """Split a file's name without its suffix into its role, family and variant. Of several roles, the first wins."""
    ending = _VARIANT.search(stem)
    base = stem[: ending.start()] if ending else stem
    variant = "_".join(_words(ending[0])) if ending else ""
    words = _words(base)
    roles = [role for role, marks in _ROLES.items() if not set(marks).isdisjoint(words)]
    not_of_family = set(_FILLER_WORDS).union(*_ROLES.values())
    family = tuple(word for word in words if word not in not_of_family)
    return FileName(roles[0] if roles else "", family, variant)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def are_parts_of_one_export(first: FileName, second: FileName) -> bool:
    """Whether both names say a role and share a family, as `tiny-encoder` and `tiny-decoder` do."""
    return bool(first.role and second.role) and first.family == second.family
