"""The sizes that avoid a fault. Its headline, its `when`, its `accept` and the contract are all made from these."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.shapes.conditions import TRUE, Condition, Within, all_of, at_least, at_most
from hypothesis_onnx.shapes.intervals import INFINITY
from hypothesis_onnx.shapes.sizes import variable


@dataclass(frozen=True)
class Limit:
    """All that is demanded of one set of free dims, under one setting of the flags."""

    demand: Condition
    setting: Condition = TRUE

    @property
    def condition(self) -> Condition:
        """The sizes and flags that keep this limit. Another setting of the flags always does."""
        return self.demand if self.setting == TRUE else ~self.setting | self.demand

    @property
    def dim(self) -> str | None:
        """The one dim that it is about, if it is about one, whatever the flags."""
        return min(self.demand.variables) if len(self.demand.variables) == 1 and self.setting == TRUE else None

    @property
    def ceiling(self) -> "Limit | None":
        """The part that says how large its one dim may be, if the dim has a range of sizes with an upper end."""
        span = self._span()
        return None if span is None else Limit(at_most(span.size, int(span.allowed.hull[1])))

    @property
    def parts(self) -> tuple["Limit", ...]:
        """This limit with its ceiling set apart, since the end of a table has nothing to do with a kernel or a stride.

        So `2 <= n <= 33` has the parts `n >= 2` and `n <= 33`. A least size and a multiple stay together.
        """
        span, ceiling = self._span(), self.ceiling
        if span is None or ceiling is None:
            return (self,)
        rest = [part for part in self.demand.conjuncts if part != span]
        low = span.allowed.hull[0]
        if low != -INFINITY:
            rest.append(at_least(span.size, int(low)))
        return (Limit(all_of(rest)), ceiling) if rest else (self,)

    def _span(self) -> Within | None:
        """Return the comparison that keeps the one dim to an unbroken range of several sizes, with an upper end.

        It is the comparison from which the limit's ceiling is split off.
        """
        for part in self.demand.conjuncts:
            if self.dim and isinstance(part, Within) and part.size == variable(self.dim):
                _, high = part.allowed.hull
                is_range = len(part.allowed.spans) == 1 and part.possible.count > 1
                return part if is_range and high != INFINITY else None
        return None


@dataclass(frozen=True)
class Rule:
    """The limits under which one fault does not show, and how they are known."""

    limits: tuple[Limit, ...]
    basis: Basis

    @property
    def condition(self) -> Condition:
        return joined(self.limits)


class Oddity(Enum):
    """What a node does at some sizes that run, and that may give wrong numbers. The source may do the same."""

    WHOLE_PERIOD = auto()
    CONSTANT_ROW_LENGTH = auto()
    NOTHING_TO_REDUCE = auto()


class OddNode(NamedTuple):
    """A node that makes the sizes which break some limit doubtful."""

    oddity: Oddity
    node: str


class Accept(NamedTuple):
    """The sizes for --dim and the formulas for --where under which a fault no longer shows."""

    dims: dict[str, SizeSet]
    where: dict[Limit, str]

    @property
    def labels(self) -> set[str]:
        """The dims that it restricts."""
        return {*self.dims, *(label for limit in self.where for label in limit.demand.variables)}

    def allows(self, sizes: Mapping[str, int]) -> bool:
        """Whether the sizes of some dims keep to all that it says of those dims alone."""
        is_in_ranges = all(sizes[label] in allowed for label, allowed in self.dims.items() if label in sizes)
        formulas = [limit.condition for limit in self.where if limit.condition.variables <= sizes.keys()]
        return is_in_ranges and all(formula.holds(sizes) for formula in formulas)

    def admits(self, point: Mapping[str, int]) -> bool:
        is_in_ranges = all(point[label] in sizes for label, sizes in self.dims.items())
        return is_in_ranges and joined(self.where).holds(point)


def limits_of(condition: Condition, setting: Condition = TRUE) -> list[Limit]:
    """Split a condition into one limit for each set of variables that its parts are about."""
    groups: dict[frozenset[str], list[Condition]] = {}
    for part in condition.conjuncts:
        groups.setdefault(part.variables, []).append(part)
    return [Limit(all_of(parts), setting) for parts in groups.values()]


def joined(limits: Iterable[Limit]) -> Condition:
    """The condition that all these limits are kept."""
    return all_of(limit.condition for limit in limits)


def parts_of(limits: Iterable[Limit]) -> list[Limit]:
    """Split limits into the parts that can have causes of their own."""
    return [part for limit in limits for part in limit.parts]
