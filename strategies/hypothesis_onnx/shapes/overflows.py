"""Turns size arithmetic that overflows into guards, where a node may raise because of it.

The interpreter takes such arithmetic for exact, which keeps the formulas short, and notes each result's `Capacity`.
Few of those can be reached. If some can, the graph is read again with those results as their types hold them.
The guards that only this second reading has are the ways in which an overflow makes a node raise.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    """Add the guards to each route. `read_again` interprets the graph, and takes only these results for exact."""
    risks = [list(_risks(route, least)) for route in routes]
    reachable = {risk.capacity for found in risks for risk in found}
    if not reachable:
        return routes
    noted = {computed.capacity for route in routes for computed in route.computed}
    consequences = _consequences(routes, read_again(frozenset(noted - reachable)))
    return [_guarded(route, found, consequences) for route, found in zip(routes, risks, strict=True)]


def _risks(route: Route, least: Mapping[str, int]) -> Iterator[_Risk]:
    """Yield the results that may overflow with axes of up to LARGE_SIZE and tensors of up to MOST_ELEMENTS."""
    names = set(least).union(*(computed.capacity.size.variables for computed in route.computed))
    upper_limits = all_of(at_most(variable(name), LARGE_SIZE) for name in names if not has_unknown(variable(name)))
    bounded = Facts(Effort()).given(upper_limits)
    ordinary = Facts(bounded.effort).given(lower_limits(least))
    for computed in dict.fromkeys(route.computed):
        bounded.effort.left = MOST_EFFORT
        size, limit = computed.capacity.size, computed.capacity.limit
        ends: Extent | None = Extent(size, size, True)
        if varies(size):
            ends = None
            with contextlib.suppress(TooComplexError):
                ends = extent(size, computed.shape, ordinary)
        if ends is None or has_unknown(ends.low) or has_unknown(ends.high):
            continue  # the values decide it, so no formula of the inputs' sizes could state its limit
        unsafe = [end for end in (ends.high, -ends.low) if not _stays_within(end, limit, route, bounded, ordinary)]
        if unsafe:
            refusal = Overflow(computed.node, computed.capacity.type_name, unsafe[0], limit)
            yield _Risk(computed.capacity, all_of(at_most(end, limit) for end in unsafe), refusal)


def _stays_within(size: Size, limit: int, route: Route, bounded: Facts, ordinary: Facts) -> bool:
    """Whether the longest axes that run keep it within the limit, or some tensor would outgrow MOST_ELEMENTS first."""
    with contextlib.suppress(TooComplexError):
        if bounded.bounds(size)[1] <= limit:
            return True
        running = bounded.given(route.condition)
        for guard in route.guards:
            if not guard.depends_on_data and guard.condition.variables <= variables(size):
                running = running.given(guard.condition)
        if running.bounds(size)[1] <= limit:
            return True
        for shape in dict.fromkeys(tensor.shape for tensor in route.tensors.values() if tensor.shape):
            count = product(shape)
            if variables(size) <= variables(count) and ordinary.bounds(count * limit - size * MOST_ELEMENTS)[0] >= 0:
                return True
    return False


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
    if not consequences:
        return route
    for risk in risks:
        guard = _guard(route, risk, consequences)
        if guard is not None and guard not in route.checks:
            route = dataclasses.replace(route, checks=(*route.checks, guard))
    return route


def _guard(route: Route, risk: _Risk, consequences: list[Guard]) -> Guard | None:
    """Limit the sizes to those at which nothing overflows. One dim is limited just before the first size that fails."""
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
    culprits = [check for check in certain if first and _broken(check).holds(dict.fromkeys(names, first))]
    culprit = (culprits or certain or consequences)[0]
    return Guard(
        culprit.node, fits, route.condition, raises_where=raises, explanations=(Explanation(fits, risk.refusal),)
    )


def _broken(check: Guard) -> Condition:
    return check.path & ~check.condition
