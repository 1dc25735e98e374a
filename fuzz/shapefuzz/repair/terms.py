"""Terms describe how a new operand is computed. They become nodes only once a plan is chosen (see editing.py)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.shapes.sizes import Size

# The name of a value in the graph, a list of sizes, one size, an array of integers, or the result of a new node.
Term: TypeAlias = "str | tuple[Size, ...] | Size | Array | Call"


@dataclass(frozen=True)
class Call:
    op: str
    arguments: tuple[Term, ...]
    attributes: Mapping[str, Any]


def call(op: str, *arguments: Term, **attributes: Any) -> Call:
    return Call(op, arguments, attributes)
