"""Where each file stands in a joined graph. A saved case keeps this for its reduced graph.

A file may be called several times. Each call has a label, which starts the names of its nodes and values:
`decoder.onnx#step1::/layer/Add`. The outputs of a node are named after it, so that a value of one call can be found
in another.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from shapefuzz.core.pipelines import CallerNode

_SEPARATOR = "::"
_TURN = "#"


def call_label(file: str, turn: str = "") -> str:
    """Return the label of one call of a file, as in `decoder.onnx#step1`.

    ONNX Runtime's messages put names in quotes, so a label has none.
    """
    plain = file.replace("'", "_").replace(_SEPARATOR, "_")
    return f"{plain}{_TURN}{turn}" if turn else plain


def joined_name(label: str, name: str) -> str:
    return f"{label}{_SEPARATOR}{name}"


def output_name(node: str, position: int = 0) -> str:
    return f"{node}_output_{position}"


class Name(NamedTuple):
    # It is empty for the caller's own inputs and outputs.
    label: str
    own: str


def split_name(name: str) -> Name:
    label, separator, own = name.partition(_SEPARATOR)
    return Name(label, own) if separator else Name("", name)


@dataclass(frozen=True)
class Generation:
    """The calls of one generation loop."""

    # The labels of the first decoder's calls on all tokens and on all but the last ones, and of the steps on those.
    whole: str
    prefix: str
    steps: list[str]
    # The caller's input of tokens, and its mask for them.
    tokens: str
    mask: str | None
    # The files count positions in the same way, so a row may start with padding.
    may_pad_in_front: bool
    # The caller's masks for what the decoder attends to.
    source_masks: list[str]
    # By the name that it has in each of these calls, the decoder's output that a value stands for.
    results: dict[str, str]


@dataclass(frozen=True)
class Layout:
    # The file of each call, by its label, in the order in which they run.
    calls: dict[str, str] = field(default_factory=dict)
    generations: list[Generation] = field(default_factory=list)
    caller_nodes: dict[str, CallerNode] = field(default_factory=dict)
