"""What the names of files, inputs and outputs suggest about how the files of one export are used together.

As in names.py, a name is only a hint. The user can state a link that no name shows, and forbid one that a name does.
"""

import re
from typing import NamedTuple

from hypothesis_onnx.semantics import names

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
# What exporters call a value when the user gave it no name.
_GENERIC = re.compile(r"[a-z]?[\d_.:]*|(?:input|output|in|out|identity|data|tensor)s?[\d_.:]*|onnx::.*", re.IGNORECASE)
# An encoder's output, and the inputs under which decoders take it.
_HABITS = {
    "last_hidden_state": ("encoder_hidden_states", "encoder_outputs"),
    "hidden_states": ("encoder_hidden_states",),
    "encoder_last_hidden_state": ("encoder_hidden_states",),
}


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


def is_generic(port: str) -> bool:
    """Whether unrelated models are likely to share this name of an input or an output."""
    return _GENERIC.fullmatch(port) is not None


def is_taken_as(output: str, port: str) -> bool:
    """Whether exporters give one value these two names, as an encoder's output and as a decoder's input."""
    return port in _HABITS.get(output, ())


def encoder_input_behind(port: str) -> str | None:
    """The encoder's own input that a decoder takes again under this name."""
    return "attention_mask" if port == "encoder_attention_mask" else None


def suggests_cache_input(port: str) -> bool:
    return re.search("past|cache", port, re.IGNORECASE) is not None and not names.suggests_positions(port)


def suggests_own_mask(port: str) -> bool:
    """Whether a decoder's mask is named for its own tokens, and not for what it attends to."""
    return re.search("decoder|target|tgt", port, re.IGNORECASE) is not None


def lengths_stem(output: str) -> str:
    """The name of what a lengths output measures: `encoder_out` for `encoder_out_lens`."""
    return re.sub(r"[._]?len(s|gths?)?$", "", output, flags=re.IGNORECASE)
