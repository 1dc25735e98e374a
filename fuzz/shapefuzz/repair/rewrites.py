"""One way to rewrite one node. The node as it stands is a rewrite too, with no edits."""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from hypothesis_onnx.axes import Place
from hypothesis_onnx.model.graph import Array, attribute
from hypothesis_onnx.shapes.sizes import Expr, Size
from hypothesis_onnx.shapes.tensors import Shape, Tensor, integers
from shapefuzz.core.repairs import Doubt, Edit, Note
from shapefuzz.repair.layouts import Layout, batch_place
from shapefuzz.repair.terms import Term, call
from shapefuzz.repair.traced import Fingerprint, TracedSizes


class BatchPlacement(enum.Enum):
    """Where a Reshape prefers to put a batch that was traced at 1. A plan is tried with each, in this order."""

    OWN_AXIS = enum.auto()
    # As the outermost factor of the axis that follows it.
    NEXT_AXIS = enum.auto()
    # As the innermost factor of the axis before it.
    PREVIOUS_AXIS = enum.auto()


class Operand(NamedTuple):
    """An input of a rewritten node: the `term` that computes it, what is known of it, and the factors of its axes."""

    term: Term
    tensor: Tensor
    layout: Layout = ()

    @property
    def dims(self) -> Shape:
        return self.tensor.shape or ()


@dataclass(frozen=True)
class WalkContext:
    """What all nodes of one walk share. The tables grow as the walk goes on."""

    traced: TracedSizes
    opset: int
    # Returns the numbers of a value that no input changes.
    constant: Callable[[str], Array | None]
    placement: BatchPlacement
    # The Reshapes at which another placement would have changed the order of the candidates. The walk adds to them.
    placed_nodes: set[str]
    # The sides and areas that values have had so far, the earliest first. A baked number may be one of them.
    sides_seen: dict[Fingerprint, Size] = field(default_factory=dict)
    # The numbers of elements in one row of those values.
    counts_seen: dict[Fingerprint, Size] = field(default_factory=dict)
    # For the size of each axis that a Concat made, where its parts end.
    concat_ends: dict[Fingerprint, list[Size]] = field(default_factory=dict)
    # The integer values that are computed from a Range over the batch, and so count the rows already.
    row_counters: set[str] = field(default_factory=set)

    def constant_array(self, operand: Operand) -> Array | None:
        """Return an operand's numbers, if no input changes them. They may be computed from an input's fixed axis."""
        tensor = operand.tensor
        if tensor.contents and all(isinstance(item, int) for item in tensor.contents):
            return tensor.array.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.element_type))
        if isinstance(operand.term, str):
            return self.constant(operand.term)
        return None

    def sides_traced_as(self, number: int) -> list[Size]:
        return [size for fingerprint, size in self.sides_seen.items() if fingerprint.traced == number]

    def counts_traced_as(self, number: int) -> list[Size]:
        """Return the numbers of elements that had this value, without those that are a side or an area as well."""
        return [
            size
            for fingerprint, size in self.counts_seen.items()
            if fingerprint.traced == number and fingerprint not in self.sides_seen
        ]


@dataclass(frozen=True)
class NodeRewrite:
    """A node with its operands. Each `with_` method returns a changed copy."""

    context: WalkContext
    proto: onnx.NodeProto
    # None stands for an optional input that is left out.
    operands: tuple[Operand | None, ...]
    notes: tuple[Note, ...] = ()
    # The layout of the result, where it does not follow from the operands.
    layout: Layout | None = None
    # The sizes that this rewrite assumes, if the node has other candidates. A reference tells them apart by these.
    guess: tuple[Size, ...] | None = None

    @property
    def traced(self) -> TracedSizes:
        return self.context.traced

    @property
    def op(self) -> str:
        return self.proto.op_type

    @property
    def inputs(self) -> dict[int, Operand]:
        """The operands that are present, by slot."""
        return {slot: operand for slot, operand in enumerate(self.operands) if operand}

    @property
    def data(self) -> Operand:
        return self.inputs[0]

    @property
    def is_edited(self) -> bool:
        return any(isinstance(note.what, Edit) for note in self.notes)

    def batch_places(self) -> dict[int, Place]:
        """Return where each operand holds the batch, by slot. Operands without a batch are left out."""
        places = {}
        for slot, operand in self.inputs.items():
            place = batch_place(operand.layout, self.traced)
            if place:
                places[slot] = place
        return places

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.proto, name, default)

    def numbers(self, slot: int, old_attribute: str = "") -> list[Size] | None:
        """Return the sizes that the input at position `slot` holds, or None unless all are known.

        If the node lacks that input, they are read from `old_attribute`, where older opsets keep them.
        """
        if slot not in self.inputs:
            from_attribute: list[Size] | None = self.attribute(old_attribute)
            return from_attribute
        numbers: list[Size] = []
        for item in self.inputs[slot].tensor.contents or ():
            if not isinstance(item, int | Expr) or not self.traced.is_known(item):
                return None
            numbers.append(item)
        return numbers or None

    def with_note(self, what: Edit | Doubt, *facts: object) -> "NodeRewrite":
        return dataclasses.replace(self, notes=(*self.notes, Note(what, self.proto.name, facts)))

    def with_shapes_note(self, what: Edit | Doubt, *shapes: Iterable[Size]) -> "NodeRewrite":
        """Add a note whose facts are lists of sizes."""
        return self.with_note(what, *map(self.traced.text, shapes))

    def with_guess(self, sizes: Iterable[Size]) -> "NodeRewrite":
        return dataclasses.replace(self, guess=tuple(sizes))

    def with_layout(self, layout: Layout) -> "NodeRewrite":
        return dataclasses.replace(self, layout=layout)

    def with_operand(self, slot: int, operand: Operand) -> "NodeRewrite":
        operands = list(self.operands)
        while len(operands) <= slot:
            operands.append(None)
        operands[slot] = operand
        return dataclasses.replace(self, operands=tuple(operands))

    def with_numbers(self, slot: int, new: Sequence[Size]) -> "NodeRewrite":
        """Put these sizes into an input, with its rank and type. Returns `self` if the input holds them already."""
        old = self.numbers(slot)
        if old == list(new):
            return self
        old_tensor = self.inputs[slot].tensor if slot in self.inputs else integers(new)
        term: Term = tuple(new) if old_tensor.shape else new[0]
        tensor = old_tensor.holding(term)
        if tensor.element_type != onnx.TensorProto.INT64:
            term = call("Cast", term, to=tensor.element_type)
        rewrite = self.with_operand(slot, Operand(term, tensor))
        if not old:
            return rewrite
        # Nodes whose edits have one pattern are reported in one line.
        changed = tuple((index, size) for index, size in enumerate(new) if old[index : index + 1] != [size])
        facts = self.traced.text(old), self.traced.text(new)
        note = Note(Edit.NUMBERS, self.proto.name, facts, pattern=(self.op, slot, changed))
        return dataclasses.replace(rewrite, notes=(*rewrite.notes, note))

    def with_operator(self, op: str, **attributes: Any) -> "NodeRewrite":
        """Replace the operator and all attributes, and keep only the first input."""
        proto = onnx.helper.make_node(op, self.proto.input[:1], self.proto.output, self.proto.name, **attributes)
        rewrite = dataclasses.replace(self, proto=proto, operands=self.operands[:1])
        if op == self.op:
            return rewrite
        return rewrite.with_note(Edit.REPLACED, op)
