"""The sizes that avoid a fault. Its headline, its `when`, its `accept` and the contract are all made from these."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of
from hypothesis_onnx.shapes.simplify import is_impossible
from hypothesis_onnx.shapes.sizes import TooComplexError, variable

# A formula that is longer than this is offered as multiples of one of the steps, where those are proved to meet it.
_LONGEST_READABLE = 100
_STEPS = (2, 3, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Limit:
    """All that is demanded of one set of free dims, under one setting of the flags."""

    demand: Condition
    setting: Condition = TRUE

    @property
    def condition(self) -> Condition:
        return self.demand if self.setting == TRUE else ~self.setting | self.demand

    @property
    def dim(self) -> str | None:
        """The one dim that it is about, if it is about one, whatever the flags."""
        return min(self.demand.variables) if len(self.demand.variables) == 1 and self.setting == TRUE else None


@dataclass(frozen=True)
class Rule:
    limits: tuple[Limit, ...]
    basis: Basis

    @property
    def condition(self) -> Condition:
        return joined(self.limits)


class Accept(NamedTuple):
    """The sizes for --dim and the formulas for --where under which a fault no longer shows."""

    dims: dict[str, SizeSet]
    where: dict[Limit, str]


def limits_of(condition: Condition, setting: Condition = TRUE) -> list[Limit]:
    groups: dict[frozenset[str], list[Condition]] = {}
    for part in condition.conjuncts:
        groups.setdefault(part.variables, []).append(part)
    return [Limit(all_of(parts), setting) for parts in groups.values()]


def joined(limits: Iterable[Limit]) -> Condition:
    return all_of(limit.condition for limit in limits)


def safe_step(demand: Condition, space: Space) -> tuple[list[str], int] | None:
    """For a tangled demand: its dims but the batch, and the least step whose multiples are all proved to meet it."""
    labels = [label for label in space.dims if label in demand.variables and label != space.batch]
    for step in _STEPS if len(demand.comparisons) > 2 and len(demand.text()) > _LONGEST_READABLE else ():
        with contextlib.suppress(TooComplexError):
            broken = ~demand.substitute({label: step * variable(label) for label in labels})
            if labels and is_impossible(broken, TRUE, space.least | dict.fromkeys(labels, 1)):
                return labels, step
    return None
