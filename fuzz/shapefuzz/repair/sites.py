"""A node with its operands. Each way to mend it is another such value."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import onnx

from hypothesis_onnx.model.graph import Array, attribute
from hypothesis_onnx.shapes.sizes import Expr, Size
from hypothesis_onnx.shapes.tensors import Shape, Tensor, integers
from shapefuzz.core.repairs import Doubt, Edit, Remark
from shapefuzz.repair.traced import Traced

# The factors of each axis, outermost first. It tells batch * heads from heads * batch.
Layout = tuple[tuple[Size, ...], ...]
# How a value is made: it is in the graph under this name, or is a list of sizes, one size, numbers, or a new node's.
Term: TypeAlias = "str | tuple[Size, ...] | Size | Array | Call"
# Where a batch of 1 rather goes: to an axis of size 1, into the next axis, or into the one before.
Leaning = Literal["own", "next", "before"]


@dataclass(frozen=True)
class Call:
    op: str
    arguments: tuple[Term, ...]
    attributes: Mapping[str, Any]


def call(op: str, *arguments: Term, **attributes: Any) -> Call:
    return Call(op, arguments, attributes)


class Operand(NamedTuple):
    term: Term
    tensor: Tensor
    layout: Layout = ()

    @property
    def dims(self) -> Shape:
        return self.tensor.shape or ()


@dataclass(frozen=True)
class Context:
    """What a walk through the graph knows."""

    traced: Traced
    opset: int
    # The numbers of a value that no input changes.
    constant: Callable[[str], Array | None]
    leaning: Leaning
    # The freed sizes other than the batch that values have had so far, the earliest first.
    seen: dict[tuple[int, int], Size] = field(default_factory=dict)
    # How many elements a row of such a value had.
    counts: dict[tuple[int, int], Size] = field(default_factory=dict)
    # Where the parts of a joined axis end.
    joints: dict[tuple[int, int], list[Size]] = field(default_factory=dict)

    def array(self, operand: Operand) -> Array | None:
        """Its numbers, if no input changes them. They may still be computed from a fixed axis of one."""
        if operand.tensor.contents and all(isinstance(item, int) for item in operand.tensor.contents):
            return operand.tensor.array.astype(onnx.helper.tensor_dtype_to_np_dtype(operand.tensor.element_type))
        return self.constant(operand.term) if isinstance(operand.term, str) else None

    def sizes_that_were(self, number: float, or_counts: bool = False) -> list[Size]:
        known = {key: size for key, size in self.counts.items() if or_counts and key not in self.seen} | self.seen
        return [size for (was, _), size in known.items() if was == number]


@dataclass(frozen=True)
class Site:
    context: Context
    proto: onnx.NodeProto
    operands: tuple[Operand | None, ...]
    remarks: tuple[Remark, ...] = ()
    # Of its result, where the operands do not tell it.
    layout: Layout | None = None
    # The sizes that this reading of the node rests on, if there may be other readings.
    guess: tuple[Size, ...] | None = None

    @property
    def traced(self) -> Traced:
        return self.context.traced

    @property
    def op(self) -> str:
        return self.proto.op_type

    @property
    def data(self) -> Operand:
        return self.given[0]

    @property
    def given(self) -> dict[int, Operand]:
        return {slot: operand for slot, operand in enumerate(self.operands) if operand}

    @property
    def is_edited(self) -> bool:
        return any(isinstance(remark.what, Edit) for remark in self.remarks)

    def get(self, name: str, default: Any = None) -> Any:
        return attribute(self.proto, name, default)

    def numbers(self, slot: int, name: str = "") -> list[Size] | None:
        """The sizes in an input, or in the attribute that older opsets have instead."""
        if slot not in self.given:
            return self.get(name)  # type: ignore[no-any-return]
        contents = self.given[slot].tensor.contents or ()
        known = [item for item in contents if isinstance(item, int | Expr) and self.traced.is_known(item)]
        return known if contents and len(known) == len(contents) else None

    def saying(self, what: Edit | Doubt, *facts: object) -> "Site":
        return dataclasses.replace(self, remarks=(*self.remarks, Remark(what, self.proto.name, facts)))

    def guessing(self, sizes: Iterable[Size]) -> "Site":
        return dataclasses.replace(self, guess=tuple(sizes))

    def with_operand(self, slot: int, operand: Operand) -> "Site":
        operands = [*self.operands, *[None] * (slot + 1 - len(self.operands))]
        operands[slot] = operand
        return dataclasses.replace(self, operands=tuple(operands))

    def with_numbers(self, slot: int, new: Sequence[Size]) -> "Site":
        """The same site, if these are its numbers already."""
        if (old := self.numbers(slot)) == list(new):
            return self
        was = self.given[slot].tensor if slot in self.given else integers(new)
        term: Term = tuple(new) if was.shape else new[0]
        tensor = was.holding(term)
        if tensor.element_type != onnx.TensorProto.INT64:
            term = call("Cast", term, to=tensor.element_type)
        site = self.with_operand(slot, Operand(term, tensor))
        return site.saying(Edit.NUMBERS, self.traced.text(old), self.traced.text(new)) if old else site

    def recast(self, op: str, inputs: int, **attributes: Any) -> "Site":
        """With another operator or other attributes, and only its first inputs."""
        proto = onnx.helper.make_node(op, self.proto.input[:inputs], self.proto.output, self.proto.name, **attributes)
        site = dataclasses.replace(self, proto=proto, operands=self.operands[:inputs])
        return site if op == self.op else site.saying(Edit.REPLACED, op)
