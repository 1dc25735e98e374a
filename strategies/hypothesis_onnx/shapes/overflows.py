"""Turns size arithmetic that overflows into guards, where a node may raise because of it.

The interpreter takes such arithmetic for exact, which keeps the formulas short, and notes each result's `Capacity`.
Few of those can be reached. If some can, the graph is read again with those results as their types hold them.
The guards that only this second reading has are the ways in which an overflow makes a node raise.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from hypothesis_onnx.shapes.capacities import Capacity
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, any_of, at_most
from hypothesis_onnx.shapes.edges import LARGE_SIZE
from hypothesis_onnx.shapes.elements import Extent, extent, varies
from hypothesis_onnx.shapes.facts import Effort, Facts, lower_limits
from hypothesis_onnx.shapes.guards import Explanation, Guard, Route
from hypothesis_onnx.shapes.refusals import Overflow
from hypothesis_onnx.shapes.rounding import MOST_EQUAL_SIZES, first_size
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, has_unknown, product, variable, variables
from hypothesis_onnx.shapes.tensors import Shape

# A term of the proof: no tensor has more elements. So a count of elements always fits in int32.
MOST_ELEMENTS = 2**31 - 1
# In steps of reasoning, for one result.
MOST_EFFORT = 50_000


class _Risk(NamedTuple):
    """An overflow that some input can reach."""

    capacity: Capacity
    fits: Condition
    refusal: Overflow


def with_overflow_guards(
    routes: list[Route],
    least: Mapping[str, int],
    read_again: Callable[[frozenset[Capacity]], list[Route]],
) -> list[Route]:
    """Return the routes with a guard for each overflow that may make a node raise, or the same list if none is reached.

    `least` has the least size of each variable. `read_again` interprets the graph, and takes only the results that it
    is given for exact.
    """
    risks = [list(_risks(route, least)) for route in routes]
    reachable = {risk.capacity for found in risks for risk in found}
    if not reachable:
        return routes
    noted = {computed.capacity for route in routes for computed in route.computed}
    consequences = _consequences(routes, read_again(frozenset(noted - reachable)))
    return [_guarded(route, found, consequences) for route, found in zip(routes, risks, strict=True)]


def _risks(route: Route, least: Mapping[str, int]) -> Iterator[_Risk]:
    """Yield the results that may overflow with axes of up to LARGE_SIZE and tensors of up to MOST_ELEMENTS."""
    reach = _Reach(route, least)
    first_of_each: dict[tuple[Capacity, Shape], str] = {}
    for computed in route.computed:
        first_of_each.setdefault((computed.capacity, computed.shape), computed.node)
    for (capacity, shape), node in first_of_each.items():
        ends = reach.extent_of(capacity.size, shape)
        if ends is None or has_unknown(ends.low) or has_unknown(ends.high):
            continue  # the values decide it, so no formula of the inputs' sizes could state its limit
        unsafe = [end for end in (ends.high, -ends.low) if not reach.stays_within(end, capacity.limit)]
        if unsafe:
            fits = all_of(at_most(end, capacity.limit) for end in unsafe)
            yield _Risk(capacity, fits, Overflow(node, capacity.type_name, unsafe[0], capacity.limit))


class _Reach:
    """Tells how large a number can become on one route, under the terms of the proof."""

    def __init__(self, route: Route, least: Mapping[str, int]) -> None:
        self.route = route
        self.effort = Effort()
        names = set(least).union(*(computed.capacity.size.variables for computed in route.computed))
        given = [size for size in map(variable, sorted(names)) if not has_unknown(size)]
        self.bounded = Facts(self.effort).given(all_of(at_most(size, LARGE_SIZE) for size in given))
        self.ordinary = Facts(self.effort).given(lower_limits(least))

    def extent_of(self, size: Size, shape: Shape) -> Extent | None:
        """Return the least and the greatest value of a number over a result of this shape, or None if unknown."""
        if not varies(size):
            return Extent(size, size, is_reached=True)
        self.effort.left = MOST_EFFORT
        try:
            return extent(size, shape, self.ordinary)
        except TooComplexError:
            return None

    def stays_within(self, size: Size, limit: int) -> bool:
        """Whether the size is proved to be at most the limit, for every input that the terms of the proof allow."""
        self.effort.left = MOST_EFFORT
        try:
            if self.bounded.bounds(size)[1] <= limit:
                return True
            return self._needs_too_large_a_tensor(size, limit) or self._most_that_runs(size) <= limit
        except TooComplexError:
            return False

    def _needs_too_large_a_tensor(self, size: Size, limit: int) -> bool:
        """Whether some tensor would outgrow MOST_ELEMENTS before the size outgrows its limit.

        The proof does not cover such inputs, so the size then counts as staying within its limit.
        """
        related = (count for count in self._counts if variables(size) <= variables(count))
        return any(self.ordinary.bounds(count * limit - size * MOST_ELEMENTS)[0] >= 0 for count in related)

    def _most_that_runs(self, size: Size) -> float:
        """Return an upper bound on the size, among inputs that take this route and meet the guards on its variables."""
        running = self.bounded.given(self.route.condition)
        for guard in self.route.guards:
            if not guard.depends_on_data and guard.condition.variables <= variables(size):
                running = running.given(guard.condition)
        return running.bounds(size)[1]

    @cached_property
    def _counts(self) -> list[Size]:
        """The distinct numbers of elements that the route's tensors have."""
        shapes = dict.fromkeys(tensor.shape for tensor in self.route.tensors.values() if tensor.shape)
        return list(dict.fromkeys(map(product, shapes)))


def _consequences(exact: Sequence[Route], held: Sequence[Route]) -> list[Guard]:
    """Return the guards that only the second reading has. Its new blind spots are among them, as "unsure" ones."""
    old_checks = {check for route in exact for check in route.checks}
    old_spots = {spot for route in exact for spot in route.blind_spots}
    found = []
    for route in held:
        found += [check for check in route.checks if check not in old_checks and not check.depends_on_data]
        found += [Guard(spot.node, ~spot.where, kind="unsure") for spot in route.blind_spots if spot not in old_spots]
    return found


def _guarded(route: Route, risks: list[_Risk], consequences: list[Guard]) -> Route:
    """Return the route with the guard of each risk added. `consequences` are the ways in which overflows do harm."""
    if not consequences:
        return route
    for risk in risks:
        guard = _guard(route, risk, consequences)
        if guard is not None and guard not in route.checks:
            route = dataclasses.replace(route, checks=(*route.checks, guard))
    return route


def _guard(route: Route, risk: _Risk, consequences: list[Guard]) -> Guard | None:
    """Return a guard that keeps the sizes below one overflow, or None if trying every size shows it to be harmless.

    With one dim, the limit is just before the first size at which a node may raise. With several, it is that nothing
    overflows. The guard names the node that raises, which may come after the one that overflows.
    """
    fits = risk.fits
    certain = [check for check in consequences if check.is_certain]
    try:
        raises = any_of(map(_broken, certain))
        may_raise = any_of(map(_broken, consequences))
    except TooComplexError:
        raises, may_raise = FALSE, TRUE
    names = fits.variables | may_raise.variables
    own = all_of(check.condition for check in route.guards if check.condition.variables <= names)
    first = first_size(own & ~fits & may_raise, LARGE_SIZE if len(names) == 1 else MOST_EQUAL_SIZES)
    if len(names) == 1:
        if first is None:
            return None  # every size was tried, and the overflow does no harm
        fits = at_most(variable(min(names)), first - 1)
    # Blame a node that is known to raise at the first failing size, or else the best candidate that is left.
    culprits = [check for check in certain if first and _broken(check).holds(dict.fromkeys(names, first))]
    culprit = (culprits or certain or consequences)[0]
    return Guard(
        culprit.node, fits, route.condition, raises_where=raises, explanations=(Explanation(fits, risk.refusal),)
    )


def _broken(check: Guard) -> Condition:
    """Return the sizes that take the guard's path and break its condition."""
    return check.path & ~check.condition
