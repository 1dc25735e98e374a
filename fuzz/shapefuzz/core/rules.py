"""The sizes that avoid a fault. Its headline, its `when`, its `accept` and the contract are all made from these."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import TRUE, Condition, Within, all_of, at_least, at_most, equal
from hypothesis_onnx.shapes.edges import LARGE_SIZE
from hypothesis_onnx.shapes.intervals import INFINITY
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import TooComplexError, text, variable

# A formula with more operations than this takes over a line of words.
_HEAVIEST_READABLE = 36
# Even a single comparison is too much once it has more characters than this.
_LONGEST_COMPARISON = 120
# The usual sides of windows and strides.
_STEPS = (2, 3, 4, 7, 8, 14, 16, 28, 32, 56, 64)
# No common network needs a longer side than this before every size works.
_LARGEST_START = 512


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


class SafeStep(NamedTuple):
    """A demand is met wherever each of these dims is a multiple of the step, and is at least `start`."""

    labels: list[str]
    step: int
    start: int

    @property
    def condition(self) -> Condition:
        if self.step == 1:
            return all_of(at_least(variable(label), self.start) for label in self.labels)
        return all_of(equal(variable(label) % self.step, 0) for label in self.labels)


def safe_step(demand: Condition, space: Space) -> SafeStep | None:
    """Return simple sizes that are all proved to meet a demand that is too tangled to read, or None.

    A U-Net's demand on its sides may fill a page, while "multiples of 32 work" is all that a user needs. If every size
    from some size on works, the step is 1, since multiples would then send the user the wrong way.
    """
    labels = [label for label in space.dims if label in demand.variables and label != space.batch]
    if not labels or not is_tangled(demand):
        return None
    least = space.least | dict.fromkeys(labels, 1) | dict.fromkeys(space.flags, 0)
    if not demand.variables <= least.keys():
        return None
    # Plain numbers rule out most of the candidates, and far sooner than an attempt at a proof.
    equal_sides = np.arange(1, 2 * _LARGEST_START)
    meets = np.broadcast_to(demand.evaluate(least | dict.fromkeys(labels, equal_sides)), equal_sides.shape)
    start = int(equal_sides[~meets].max(initial=0)) + 1
    if 1 < start <= _LARGEST_START and is_impossible(~demand, TRUE, least | dict.fromkeys(labels, start)):
        return SafeStep(labels, 1, start)
    for step in _STEPS:
        if meets[step - 1] and holds_on_multiples(demand, dict.fromkeys(labels, step), least):
            return SafeStep(labels, step, step)
    return None


def holds_on_multiples(demand: Condition, steps: Mapping[str, int], least: Mapping[str, int]) -> bool:
    """Whether a demand is proved to be met wherever each of these dims is a multiple of its step."""
    least = {**least, **dict.fromkeys(steps, 1)}
    # The proof is of axes up to this size, and a 64-bit overflow lies far beyond it.
    within_reach = all_of(at_most(variable(label), LARGE_SIZE) for label in demand.variables)
    try:
        on_multiples = demand.substitute({label: step * variable(label) for label, step in steps.items()})
        return is_impossible(~simplify(on_multiples, TRUE, least), within_reach, least)
    except TooComplexError:
        return False


def is_tangled(demand: Condition) -> bool:
    """Whether it is too long for a reader to take in."""
    if len(demand.comparisons) > 2 and demand.weight > _HEAVIEST_READABLE:
        return True
    names = dict.fromkeys(demand.variables, "size")
    return any(len(text(comparison.size, names)) > _LONGEST_COMPARISON for comparison in demand.comparisons)
