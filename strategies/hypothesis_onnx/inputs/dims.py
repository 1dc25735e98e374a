"""The values that describe sizes: a free dim, a tie, a constraint, and a range that the exporter declared."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.shapes.conditions import Condition, at_most
from hypothesis_onnx.shapes.sizes import Size, variable

DimKind = Literal["batch", "side", "cache", "samples", "length", "items"]


@dataclass(frozen=True)
class Dim:
    """A size that each case chooses freely."""

    sizes: SizeSet
    kind: DimKind = "length"
    # The user stated these sizes, so a 0 among them is ordinary.
    stated: bool = False


@dataclass(frozen=True)
class Tie:
    """A size that follows from the free dims."""

    size: Size
    basis: Basis
    # The node that demands it.
    node: str | None = None


@dataclass(frozen=True)
class Constraint:
    """What every case obeys, where no tie can say it."""

    condition: Condition
    basis: Basis
    node: str | None = None


@dataclass(frozen=True)
class Declaration:
    """The range that the exporter declared for a dim, or for a sum such as past + new.

    Unlike the user's own range it shuts no case out. It says where a search looks, and where a fault is a failure.
    """

    size: Size
    written: SizeSet
    # The sizes in ordinary use: those that were written, and 1 where the lower end does not speak against it.
    ordinary: SizeSet
    # The file beside the model that declares it. None for the model's own metadata.
    config: str | None = None
    # The user has stated a range, which takes its place.
    is_overridden: bool = False

    @property
    def condition(self) -> Condition:
        return self.ordinary.condition(self.size)


class Generation(NamedTuple):
    """An input of positions, the dims of the cache and of the new tokens, and the rows of the positions' table."""

    input: str
    past: str
    new: str
    rows: int

    @property
    def total(self) -> Size:
        return variable(self.past) + variable(self.new)

    @property
    def limit(self) -> Condition:
        return at_most(self.total, self.rows)
