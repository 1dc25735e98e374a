"""Turns size arithmetic that overflows into guards, where a node may raise because of it.

The interpreter takes such arithmetic for exact, which keeps the formulas short, and notes each result's `Capacity`.
Few of those can be reached. If some can, the graph is read again with those results as their types hold them.
The guards that only this second reading has are the ways in which an overflow makes a node raise.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.shapes.capacities import Capacity
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, any_of, at_most
from hypothesis_onnx.shapes.edges import LARGE_SIZE
from hypothesis_onnx.shapes.elements import Extent, extent, varies
from hypothesis_onnx.shapes.facts import Effort, Facts, lower_limits
from hypothesis_onnx.shapes.guards import Computed, Guard, Trace
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, has_unknown, product, variable, variables

# A term of the proof: no tensor has more elements. So a count of elements always fits in int32.
MOST_ELEMENTS = 2**31 - 1
# In steps of reasoning, for one result.
MOST_EFFORT = 50_000
_SIZES_AT_ONCE = 2**16


class Overflow(NamedTuple):
    computed: Computed
    fits: Condition


def with_overflow_guards(
    traces: list[Trace],
    least: Mapping[str, int],
    read_again: Callable[[frozenset[Capacity]], list[Trace]],
) -> list[Trace]:
    """Add the guards to each trace. `read_again` interprets the graph, and takes only these results for exact."""
    overflows = [list(_reachable_overflows(trace, least)) for trace in traces]
    reachable = {overflow.computed.capacity for found in overflows for overflow in found}
    if not reachable:
        return traces
    noted = {computed.capacity for trace in traces for computed in trace.computed}
    consequences = _consequences(traces, read_again(frozenset(noted - reachable)))
    return [_guarded(trace, found, consequences) for trace, found in zip(traces, overflows, strict=True)]


def _reachable_overflows(trace: Trace, least: Mapping[str, int]) -> Iterator[Overflow]:
    """Yield the results that may overflow with axes of up to LARGE_SIZE and tensors of up to MOST_ELEMENTS."""
    names = set(least).union(*(computed.capacity.size.variables for computed in trace.computed))
    upper_limits = all_of(at_most(variable(name), LARGE_SIZE) for name in names if not has_unknown(variable(name)))
    bounded = Facts(Effort()).given(upper_limits)
    ordinary = Facts(bounded.effort).given(lower_limits(least))
    for computed in dict.fromkeys(trace.computed):
        bounded.effort.left = MOST_EFFORT
        size, limit = computed.capacity.size, computed.capacity.limit
        ends: Extent | None = Extent(size, size, True)
        if varies(size):
            ends = None
            with contextlib.suppress(TooComplexError):
                ends = extent(size, computed.shape, ordinary)
        if ends is None or has_unknown(ends.low) or has_unknown(ends.high):
            continue  # the values decide it, so no formula of the inputs' sizes could state its limit
        unsafe = [end for end in (ends.high, -ends.low) if not _stays_within(end, limit, trace, bounded, ordinary)]
        if unsafe:
            yield Overflow(computed, all_of(at_most(end, limit) for end in unsafe))


def _stays_within(size: Size, limit: int, trace: Trace, bounded: Facts, ordinary: Facts) -> bool:
    """Whether the longest axes that run keep it within the limit, or some tensor would outgrow MOST_ELEMENTS first."""
    with contextlib.suppress(TooComplexError):
        if bounded.bounds(size)[1] <= limit:
            return True
        running = bounded.given(trace.condition)
        for guard in trace.guards:
            if not guard.depends_on_data and guard.condition.variables <= variables(size):
                running = running.given(guard.condition)
        if running.bounds(size)[1] <= limit:
            return True
        for shape in dict.fromkeys(tensor.shape for tensor in trace.tensors.values() if tensor.shape):
            count = product(shape)
            if variables(size) <= variables(count) and ordinary.bounds(count * limit - size * MOST_ELEMENTS)[0] >= 0:
                return True
    return False


def _consequences(exact: Sequence[Trace], held: Sequence[Trace]) -> list[Guard]:
    """Return the guards that only the second reading has. Its new blind spots are among them, as "unsure" ones."""
    old_checks = {check for trace in exact for check in trace.checks}
    old_spots = {spot for trace in exact for spot in trace.blind_spots}
    found = []
    for trace in held:
        found += [check for check in trace.checks if check not in old_checks and not check.depends_on_data]
        found += [Guard(spot.node, ~spot.where, kind="unsure") for spot in trace.blind_spots if spot not in old_spots]
    return found


def _guarded(trace: Trace, overflows: list[Overflow], consequences: list[Guard]) -> Trace:
    if not consequences:
        return trace
    for overflow in overflows:
        guard = _guard(trace, overflow.fits, consequences)
        if guard is not None and guard not in trace.checks:
            trace = dataclasses.replace(trace, checks=(*trace.checks, guard))
    return trace


def _guard(trace: Trace, fits: Condition, consequences: list[Guard]) -> Guard | None:
    """Limit the sizes to those at which nothing overflows. One dim is limited just before the first size that fails."""
    certain = [check for check in consequences if check.kind != "unsure" and not check.is_guess]
    try:
        raises = any_of(map(_broken, certain))
        may_raise = any_of(map(_broken, consequences))
    except TooComplexError:
        raises, may_raise = FALSE, TRUE
    names = fits.variables | may_raise.variables
    own = all_of(check.condition for check in trace.guards if check.condition.variables <= names)
    first = first_size(own & ~fits & may_raise, LARGE_SIZE if len(names) == 1 else _SIZES_AT_ONCE)
    if len(names) == 1:
        if first is None:
            return None  # every size was tried, and the overflow does no harm
        fits = at_most(variable(min(names)), first - 1)
    culprits = [check for check in certain if first and _broken(check).holds(dict.fromkeys(names, first))]
    culprit = (culprits or certain or consequences)[0]
    return Guard(culprit.node, fits, trace.condition, raises_where=raises)


def _broken(check: Guard) -> Condition:
    return check.path & ~check.condition


def first_size(condition: Condition, most: int) -> int | None:
    """Return the least size from 1 to `most` that meets a condition when every variable has it, by trying them all."""
    for start in range(1, most + 1, _SIZES_AT_ONCE):
        left = np.arange(start, min(start + _SIZES_AT_ONCE, most + 1))
        for part in condition.conjuncts:
            is_met = part.evaluate(dict.fromkeys(part.variables, left))
            left = left[np.broadcast_to(is_met, left.shape)]
        if left.size:
            return int(left[0])
    return None
