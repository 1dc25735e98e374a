"""Follows an input's values through the operators that only move them about, and into subgraphs."""

import bisect
import itertools
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import onnx

from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.model.signature import Declared

Shapes = dict[str, tuple[Declared, ...]]
BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "Where", "PRelu"),
    *("And", "Or", "Xor", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
)
RECURRENT = ("LSTM", "GRU", "RNN")
_MOVES_FIRST_OPERAND = {
    *("Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Transpose", "Tile"),
    *("Slice", "Split", "Pad", "Gather", "GatherElements", "GatherND", "Compress", "ReduceMax", "ReduceMin", "Abs"),
    *("OptionalGetElement", "SequenceAt", "ConcatFromSequence", "SplitToSequence", "Floor", "Ceil", "Round"),
    "ArrayFeatureExtractor",
}
# What comes out of these is a measure of the values: it has lost their sign, or all but one of them.
_MEASURING = frozenset({"Abs", "ReduceMax", "ReduceMin"})


class Use(NamedTuple):
    """A node receives `scale * value + offset` at one of its operands."""

    node: onnx.NodeProto
    position: int
    scale: float
    offset: float
    # Those of _MEASURING that the values went through on their way.
    measured_by: frozenset[str] = frozenset()

    def operand(self, position: int) -> str:
        return self.node.input[position] if 0 <= position < len(self.node.input) else ""

    @property
    def other(self) -> str:
        """The other operand of a binary operator."""
        return self.operand(1 - self.position)

    @property
    def only_moves(self) -> bool:
        op = self.node.op_type
        return (
            (op in _MOVES_FIRST_OPERAND and self.position == 0)
            or op == "Concat"
            or (op == "Where" and self.position > 0)
        )

    def undo(self, received: float) -> float:
        """The input value that makes the node receive this."""
        return (received - self.offset) / self.scale


def dim_at(shapes: list[tuple[Declared, ...] | None], operand: int, axis: int) -> Declared:
    shape = shapes[operand] if operand < len(shapes) else None
    return shape[axis] if shape and -len(shape) <= axis < len(shape) else None


def uses_of(name: str, graph: Graph) -> Iterator[Use]:
    seen = {name}
    pending = deque([(name, 1.0, 0.0, frozenset[str]())])
    while pending:
        value, scale, offset, measured_by = pending.popleft()
        onward = [(alias, scale, offset, measured_by) for alias in graph.aliases.get(value, ())]
        for node, position in graph.consumers.get(value, ()):
            use = Use(node, position, scale, offset, measured_by)
            yield use
            if (step := _step(use, graph)) and not _picks_other_columns(use, name, graph):
                onward += [(output, *step, measured_by | (_MEASURING & {node.op_type})) for output in node.output]
        for reached in onward:
            if reached[0] not in seen:
                seen.add(reached[0])
                pending.append(reached)


def _picks_other_columns(use: Use, name: str, graph: Graph) -> bool:
    """Whether a node reads a table that was joined from inputs, and takes nothing that came from this one."""
    joined = graph.producer.get(use.operand(0))
    if use.node.op_type not in ("Gather", "ArrayFeatureExtractor") or joined is None or joined.op_type != "Concat":
        return False
    picked = graph.constant(use.operand(1))
    axes = {attribute(joined, "axis"), attribute(use.node, "axis", 0 if use.node.op_type == "Gather" else 1)}
    widths = [graph.columns.get(part, 0) for part in joined.input]
    if picked is None or not axes <= {1, -1} or name not in joined.input or not all(widths):
        return False
    ends = list(itertools.accumulate(widths))
    return all(joined.input[bisect.bisect(ends, column % ends[-1])] != name for column in picked.tolist())


def _step(use: Use, graph: Graph) -> tuple[float, float] | None:
    """The scale and offset of a node's outputs, or None when the values do not survive it."""
    op, scale, offset = use.node.op_type, use.scale, use.offset
    if use.only_moves:
        return scale, offset
    constant = graph.scalar(use.other) if op in ("Add", "Sub", "Mul", "Div") else None
    if constant is None or not abs(constant) < 1e9:
        return None
    if op == "Add":
        return scale, offset + constant
    if op == "Sub":
        return (-scale, constant - offset) if use.position else (scale, offset - constant)
    if not constant or (op == "Div" and use.position):
        return None
    factor = constant if op == "Mul" else 1 / constant
    return (scale * factor, offset * factor) if 1e-12 < abs(scale * factor) < 1e12 else None
