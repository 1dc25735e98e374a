"""Limits as a user states them: with --dim where that says them exactly or far more simply, and else with --where."""

from collections.abc import Iterable, Mapping

from hypothesis_onnx.inputs.sizes import SizeSet, Span
from hypothesis_onnx.inputs.space import Space, is_plain_name
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, at_least, at_most
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import variable
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.core.rules import Accept, Limit, joined, limits_of
from shapefuzz.core.tangled import safe_step
from shapefuzz.search.proof import Proof

# With more spans than this, a formula is easier to read.
_MOST_SPANS = 3


def spec_of(condition: Condition, least: int) -> SizeSet | None:
    """Return the sizes that meet a condition on one dim as --dim takes them, if a few spans hold them."""
    members = size_set(condition, least)
    if not members:
        return None
    spans = [Span(low, high) for low, high in members.ranges]
    for first in range(members.start, members.start + members.period):
        if first in members:
            last = None if members.end is None else members.end - (members.end - first) % members.period
            spans.append(Span(first, last, members.period))
    return SizeSet(tuple(spans)) if len(spans) <= _MOST_SPANS else None


def written_names(space: Space) -> dict[str, str]:
    """Return how each label is written in --where. One that Python could not read is written as INPUT:AXIS."""
    names = dict(space.plain_names)
    for axis, name in space.identifiers().items():
        label = space.labels[axis]
        if name != label and is_plain_name(axis.input):
            names[label] = str(axis)
    return names


def without_stretching(proof: Proof, limits: Iterable[Limit]) -> list[Limit]:
    """Return the limits, narrowed to the sizes at which no axis of 1 is stretched. It is empty if no size is left."""
    narrowed = []
    for limit in limits:
        unstretched = proof.unstretched(limit.demand.variables)
        given = limit.setting & limit.demand
        if unstretched == TRUE or is_impossible(~unstretched, given, proof.least):
            narrowed.append(limit)
        elif is_impossible(unstretched, given & proof.runs, proof.least):
            return []
        else:
            narrowed += limits_of(simplify(limit.demand & unstretched, limit.setting, proof.least), limit.setting)
    return narrowed


def accept_for(proof: Proof, limits: Iterable[Limit]) -> Accept | None:
    """Return the flags that keep to these limits, or None if every size that does is stretched or regroups samples."""
    space = proof.space
    sound = _with_whole_rows(proof, without_stretching(proof, limits))
    if not sound:
        return None
    accept = Accept({}, {})
    for limit in sound:
        if limit.dim in space.dims and (sizes := _sizes_of_one_dim(proof, limit)):
            label = str(limit.dim)
            accept.dims[label] = sizes.intersection(SizeSet.of(proof.least_for_windows(label))) or sizes
        elif multiples := _multiples(space, limit, accept.dims):
            accept.dims.update(multiples)
        else:
            fitting = _with_fitting_windows(proof, limit)
            accept.where[fitting] = fitting.condition.text(written_names(space))
    for label, least in _overhanging(proof, accept).items():
        sizes = accept.dims.get(label, space.dims[label].sizes)
        accept.dims[label] = sizes.intersection(SizeSet.of(least)) or sizes
    return accept


def _overhanging(proof: Proof, accept: Accept) -> dict[str, int]:
    """Return the least size for a pool's window, for each dim that a formula on several dims lets be smaller."""
    offered = joined(accept.where) & proof.runs
    coupled = {label for limit in accept.where if limit.dim is None for label in limit.demand.variables}
    least = {label: proof.least_for_windows(label) for label in proof.space.dims if label in coupled}
    fits = all_of(at_least(variable(label), size) for label, size in least.items())
    if solve(offered & fits, least=proof.least) is None:
        return {}
    return {
        label: size
        for label, size in least.items()
        if size > 1 and solve(offered & at_most(variable(label), size - 1), least=proof.least) is not None
    }


def _with_fitting_windows(proof: Proof, limit: Limit) -> Limit:
    """Return a limit on one dim without the sizes at which a pool's window overhangs, if any others are left."""
    least = proof.least_for_windows(limit.dim) if limit.dim else 0
    if limit.dim is None or least <= 1:
        return limit
    narrowed = limit.demand & at_least(variable(limit.dim), least)
    return Limit(simplify(narrowed, TRUE, proof.least)) if size_set(narrowed) else limit


def _with_whole_rows(proof: Proof, limits: list[Limit]) -> list[Limit]:
    """Return the limits, narrowed to the sizes at which no Reshape regroups the samples.

    The model runs at the others, but gives wrong numbers. The list is empty if no size is left.
    """
    whole, demand = proof.whole_rows, joined(limits)
    if whole.variables.isdisjoint(demand.variables) or is_impossible(~whole, demand & proof.runs, proof.least):
        return limits
    if proof.rows and is_impossible(at_least(variable(proof.rows.dim), 2), proof.runs, proof.least):
        return limits  # a single sample has no other to be regrouped with
    if is_impossible(whole, demand & proof.runs, proof.least):
        return []
    # Simplifying takes each dim to be 1 or more, so a limit that says just that is put back.
    narrowed = limits_of(simplify(whole & demand, TRUE, proof.least))
    bounded = {limit.dim for limit in narrowed}
    not_empty = [limit for limit in limits if limit.dim and limit.demand == at_least(variable(limit.dim), 1)]
    return [*narrowed, *(limit for limit in not_empty if limit.dim not in bounded)]


def _sizes_of_one_dim(proof: Proof, limit: Limit) -> SizeSet | None:
    """Return the --dim for a limit on one dim. It keeps to all of the graph's limits on that dim.

    None if the limit is narrower than the graph's own, which it then joins as a --where.
    """
    label = limit.dim or ""
    least = proof.space.least[label]
    proved = proof.demand_on(label)
    if not spec_of(proved, least):
        proved = TRUE
    unstretched = proof.unstretched([label])
    if unstretched.variables == {label}:
        proved &= unstretched
    sizes = spec_of(proved & limit.demand, least if limit.demand.holds({label: 0}) else 1)
    is_the_graphs_own = not proved.variables or sizes == spec_of(proved, least)
    if sizes is None or not is_the_graphs_own:
        return None
    return sizes.intersection(proof.space.dims[label].sizes)


def _multiples(space: Space, limit: Limit, ranges: Mapping[str, SizeSet]) -> dict[str, SizeSet]:
    """For a limit that is too long to read, return for each of its dims the multiples that are sure to meet it.

    Return nothing unless each dim has room for some.
    """
    safe = safe_step(limit.demand, space) if limit.setting == TRUE else None
    if safe is None:
        return {}
    multiples = {}
    for label in safe.labels:
        allowed = ranges.get(label, space.dims[label].sizes)
        shared = allowed.intersection(SizeSet.of(safe.start, safe.end, safe.step))
        if shared is None:
            return {}
        multiples[label] = shared
    return multiples


def raised_for_windows(accept: Accept, proof: Proof) -> dict[str, int]:
    """Return the least size at which each pool's window fits, for each dim whose smaller sizes run and are left out."""
    raised = {}
    for label in proof.space.dims:
        least = proof.least_for_windows(label) if label in accept.labels else 0
        too_small = [{label: size} for size in range(1, least)]
        if any(map(proof.demand_on(label).holds, too_small)) and not any(map(accept.allows, too_small)):
            raised[label] = least
    return raised


def accept_as_formula(limit: Limit, space: Space) -> Accept:
    return Accept({}, {limit: limit.condition.text(written_names(space))})
