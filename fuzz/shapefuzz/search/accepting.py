"""Limits as a user states them: with --dim where that says them exactly or far more simply, and else with --where."""

from collections.abc import Collection, Iterable, Mapping

from hypothesis_onnx.inputs.sizes import SizeSet, Span
from hypothesis_onnx.inputs.space import Space, is_plain_name
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, any_of, at_least, at_most, in_range
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import variable
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.core.faults import Fault, Withheld
from shapefuzz.core.rules import Accept, Limit, joined, limits_of
from shapefuzz.core.tangled import holds_on_multiples, safe_step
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


def accept_for_periods(proof: Proof) -> Accept:
    """Return the flags that leave out the sizes which are padded by a whole period."""
    names = written_names(proof.space)
    return Accept({}, {limit: limit.condition.text(names) for limit in proof.period_limits})


def agreed_accept(failures: Collection[Fault], proof: Proof) -> Accept | None:
    """Return the one set of flags that all failures offer: no failure is left under it, and no numbers are in doubt.

    None if there is no such set, or if a failure is known to show under it.
    """
    offers = [fault.trigger.accept for fault in failures if fault.trigger.accept]
    if not offers or any(fault.trigger.traded_dims or fault.trigger.may_show_anywhere for fault in failures):
        return None
    if any(fault.trigger.withheld is Withheld.UNJUDGED for fault in failures):
        return None
    if proof.sound_ranges:
        stated = {label: proof.space.dims[label].sizes for label in proof.sound_ranges}
        offers += [Accept(proof.sound_ranges, {}), Accept(stated, {})]
    if proof.period_limits:
        offers.append(accept_for_periods(proof))
    joint = _joined_offers(offers, proof.space)
    unavoidable = [fault.failing for fault in failures if not fault.trigger.accept]
    unavoidable += [recipe for fault in failures for recipe in fault.trigger.escapes]
    if joint and any(joint.admits(proof.space.point(recipe)) for recipe in unavoidable):
        return None
    return joint


def _joined_offers(offers: list[Accept], space: Space) -> Accept | None:
    """Return the flags that keep to all these, or None if they leave some dim no size."""
    joint = Accept({}, {})
    for offer in offers:
        joint.where.update(offer.where)
        for label, sizes in offer.dims.items():
            earlier = joint.dims.get(label, sizes)
            shared = sizes if earlier == sizes else earlier.intersection(sizes)
            if shared is None:
                return None
            joint.dims[label] = shared
    in_order = {label: joint.dims[label] for label in space.dims if label in joint.dims}
    joint = _with_formulas_as_ranges(Accept(in_order, _simplified_together(joint.where, space)))
    joint = _without_formulas_that_multiples_meet(joint, space)
    joint = _with_areas_as_ranges(joint, space)
    return _without_repetition(joint, space) if len(offers) > 1 else joint


def _simplified_together(where: dict[Limit, str], space: Space) -> dict[Limit, str]:
    """Return the formulas without a dim that no longer matters, since one rules out the cases of another."""
    if len(where) < 2 or any(limit.setting != TRUE for limit in where):
        return where
    together = simplify(joined(where), TRUE, space.least)
    if not together.variables or together.variables == joined(where).variables:
        return where
    return {limit: limit.condition.text(written_names(space)) for limit in limits_of(together)}


def _with_areas_as_ranges(accept: Accept, space: Space) -> Accept:
    """Where one side's range fixes its factor of an area, give the other side a range in place of the formulas."""
    least = space.least | dict.fromkeys(space.flags, 0)
    ranges = all_of(sizes.condition(variable(label)) for label, sizes in accept.dims.items())
    dims, where = dict(accept.dims), dict(accept.where)
    for limit in accept.where:
        free = limit.demand.variables - accept.dims.keys()
        if limit.setting != TRUE or len(free) != 1 or free == limit.demand.variables or limit not in where:
            continue
        (label,) = free
        on_its_own = simplify(limit.demand, ranges, least)
        own = [other for other in where if other.dim == label]
        sizes = spec_of(on_its_own & joined(own), least[label]) if on_its_own.variables == free else None
        if sizes and label in space.dims and (allowed := sizes.intersection(dims.get(label, space.dims[label].sizes))):
            dims[label] = allowed
            where = {other: formula for other, formula in where.items() if other != limit and other not in own}
    return Accept({label: dims[label] for label in space.dims if label in dims}, where)


def _with_formulas_as_ranges(accept: Accept) -> Accept:
    """Move each formula on one dim into that dim's range, so that the range has no end which the formula forbids."""
    dims, where = dict(accept.dims), {}
    for limit, formula in accept.where.items():
        label, narrowed = limit.dim, None
        if label in dims:
            narrowed = spec_of(dims[label].condition(variable(label)) & limit.demand, dims[label].low)
        if label and narrowed:
            dims[label] = narrowed
        else:
            where[limit] = formula
    return Accept(dims, where)


def _without_formulas_that_multiples_meet(accept: Accept, space: Space) -> Accept:
    """Drop each formula that holds anyway, where the ranges allow only the multiples of a step."""
    steps = {}
    for label, sizes in accept.dims.items():
        first, *others = sizes.spans
        if not others and first.step > 1 and first.low > 0 and first.low % first.step == 0:
            steps[label] = first.step
    least = space.least | dict.fromkeys(space.flags, 0)
    where = dict(accept.where)
    for limit in accept.where:
        if limit.demand.variables & steps.keys() and holds_on_multiples(limit.condition, steps, least):
            del where[limit]
    return Accept(accept.dims, where)


def _without_repetition(accept: Accept, space: Space) -> Accept | None:
    """Drop from the formulas what the ranges or other formulas say already. None if together they leave no size."""
    least = space.least | dict.fromkeys(space.flags, 0)
    ranges = TRUE
    for label, sizes in accept.dims.items():
        ranges &= any_of(in_range(variable(label), *span) for span in sizes.spans)
    if is_impossible(joined(accept.where), ranges, least):
        return None
    needed = list(accept.where)
    for limit in accept.where:
        others = joined(other for other in needed if other != limit)
        if is_impossible(~limit.condition, ranges & others, least):
            needed.remove(limit)
    where = {}
    for limit in needed:
        # A formula stays as its finding gave it, unless the ranges make some of its comparisons needless.
        shorter = simplify(limit.condition, ranges, least)
        if len(shorter.comparisons) < len(limit.condition.comparisons):
            where[Limit(shorter)] = shorter.text(written_names(space))
        else:
            where[limit] = accept.where[limit]
    dims = {label: _without_idle_spans(label, sizes, joined(where), least) for label, sizes in accept.dims.items()}
    return _with_formulas_as_ranges(Accept(dims, where))


def _without_idle_spans(label: str, sizes: SizeSet, formulas: Condition, least: Mapping[str, int]) -> SizeSet:
    """Drop the spans of a range that the formulas rule out. A run would report their ends as stated but not run."""
    spans = [span for span in sizes.spans if not is_impossible(in_range(variable(label), *span), formulas, least)]
    return SizeSet(tuple(spans)) if spans else sizes
