"""The sizes that avoid a fault. Its headline, its `when`, its `accept` and the contract are all made from these."""

from collections.abc import Iterable
from dataclasses import dataclass

from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of
from shapefuzz.core.results import Basis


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


def limits_of(condition: Condition, setting: Condition = TRUE) -> list[Limit]:
    groups: dict[frozenset[str], list[Condition]] = {}
    for part in condition.conjuncts:
        groups.setdefault(part.variables, []).append(part)
    return [Limit(all_of(parts), setting) for parts in groups.values()]


def joined(limits: Iterable[Limit]) -> Condition:
    return all_of(limit.condition for limit in limits)
