"""Why a node refuses its operands. A rule gives one of these with a demand, and its facts are sizes."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from hypothesis_onnx.shapes.sizes import Expr, Size, substitute
from hypothesis_onnx.shapes.tensors import Shape


@dataclass(frozen=True)
class Refusal:
    """The base of the reasons. Their fields are the facts that a report needs to explain the failure."""

    def at(self, point: Mapping[str, int]) -> Self:
        """Return the same refusal with these numbers in place of its variables."""

        def filled(fact: Any) -> Any:
            if isinstance(fact, tuple):
                return tuple(map(filled, fact))
            return substitute(fact, point) if isinstance(fact, Expr) else fact

        return dataclasses.replace(self, **{name: filled(fact) for name, fact in vars(self).items()})

    @property
    def is_concrete(self) -> bool:
        """Whether all its sizes are numbers."""

        def has_variables(fact: Any) -> bool:
            return any(map(has_variables, fact)) if isinstance(fact, tuple) else isinstance(fact, Expr)

        return not has_variables(tuple(vars(self).values()))


@dataclass(frozen=True)
class WindowTooLarge(Refusal):
    """A convolution, a pool or an STFT gets an input that is smaller than its window, even with the padding."""

    shape: Shape
    window: Shape
    # How much is added to each side's length, at both ends together.
    padding: Shape = ()


@dataclass(frozen=True)
class FewerThanK(Refusal):
    """TopK is asked for more elements than its axis has."""

    k: Size
    size: Size


@dataclass(frozen=True)
class RotatesTooMuch(Refusal):
    """A rotary embedding is told to rotate more entries than a head has."""

    rotated: Size
    size: Size


@dataclass(frozen=True)
class PartsMisfit(Refusal):
    """The parts of a split do not add up to the size of the axis."""

    parts: Shape
    axis: int
    shape: Shape


@dataclass(frozen=True)
class NotDivisible(Refusal):
    """An axis cannot be cut into equal parts, blocks or heads."""

    size: Size
    divisor: Size


@dataclass(frozen=True)
class WrongWidth(Refusal):
    """An operand has another number of channels or columns than the weight that it meets."""

    size: Size
    wanted: Size


@dataclass(frozen=True)
class NoBroadcast(Refusal):
    """Operands have sizes along some axis that are neither equal nor 1."""

    shapes: tuple[Shape, ...]


@dataclass(frozen=True)
class SidesDiffer(Refusal):
    """The parts of a concatenation differ along another axis than the one along which they are joined."""

    shapes: tuple[Shape, ...]
    axis: int


@dataclass(frozen=True)
class WrongShape(Refusal):
    """An operand, such as a mask or a cache, does not have the shape that the other operands ask for."""

    shape: Shape
    wanted: Shape


@dataclass(frozen=True)
class WrongState(Refusal):
    """The first state of a recurrent layer does not have the shape that its input asks for, mostly in the batch."""

    shape: Shape
    wanted: Shape


@dataclass(frozen=True)
class WrongRank(Refusal):
    shape: Shape
    wanted: int


@dataclass(frozen=True)
class WrongCount(Refusal):
    """The target of a Reshape cannot hold the elements. It is given as written, with any -1 or 0."""

    shape: Shape
    target: Shape


@dataclass(frozen=True)
class SqueezesLongAxis(Refusal):
    """An axis that is to be dropped is not of size 1."""

    shape: Shape
    axes: tuple[int, ...]


@dataclass(frozen=True)
class ReflectsTooMuch(Refusal):
    """An axis is too short to be mirrored as far as its padding asks."""

    shape: Shape
    pads: Shape


@dataclass(frozen=True)
class IndexOutside(Refusal):
    """Some index is not from `low` to `high`. For a table, `high` is its last row."""

    low: Size
    high: Size


@dataclass(frozen=True)
class NegativeSize(Refusal):
    """The node is asked to make a tensor of this shape."""

    shape: Shape


@dataclass(frozen=True)
class EmptyOperand(Refusal):
    shape: Shape


@dataclass(frozen=True)
class DivisionByZero(Refusal):
    divisor: Size


@dataclass(frozen=True)
class StaleShape(Refusal):
    """The file states the same shape for two values, so the runtime puts one in the other's buffer, which is too small.

    `stated` has the names that the file gives the sizes, also those such as "?" that only look like no name.
    """

    value: str
    stated: tuple[int | str | None, ...]
    shape: Shape
    owner: str
    owner_shape: Shape


@dataclass(frozen=True)
class Overflow(Refusal):
    """The node `source`, which may be an earlier one, computes a number whose magnitude is too large for its type."""

    source: str
    type_name: str
    number: Size
    limit: int
