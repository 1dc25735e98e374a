"""Joins the flags that several failures offer into one set, and writes that as briefly as it can."""

from collections.abc import Collection, Mapping

from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, any_of, in_range
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.faults import Fault, Withheld
from shapefuzz.core.rules import Accept, Limit, joined, limits_of
from shapefuzz.core.tangled import holds_on_multiples
from shapefuzz.search.accepting import accept_as_formula, spec_of, written_names
from shapefuzz.search.proof import Proof


def joint_accept(failures: Collection[Fault], warnings: Collection[Fault], proof: Proof) -> Accept | None:
    """Return the flags that keep to every failure's own, and to the sizes at which the graph gives no cause for doubt.

    None if no failure offers any, or if together they leave no size.
    """
    offers = [fault.trigger.accept for fault in failures if fault.trigger.accept]
    if not offers:
        return None
    if proof.sound_ranges:
        stated = {label: proof.space.dims[label].sizes for label in proof.sound_ranges}
        offers += [Accept(proof.sound_ranges, {}), Accept(stated, {})]
    # A doubt is no fault, so it gives way if it would leave no size.
    empty_outputs = [each.trigger.rule for each in warnings if each.symptom.kind == "empty_output"]
    doubts = [*proof.doubts, *(limit for rule in empty_outputs if rule for limit in rule.limits)]
    without_doubts = [accept_as_formula(limit, proof.space) for limit in doubts]
    return _joined_offers(offers + without_doubts, proof.space) or _joined_offers(offers, proof.space)


def may_show_under(accept: Accept, fault: Fault, space: Space) -> bool:
    """Whether a failure is known to show under these flags, or its numbers are still in doubt there."""
    trigger = fault.trigger
    if trigger.traded_dims or trigger.may_show_anywhere or trigger.withheld is Withheld.UNJUDGED:
        return True
    unavoidable = trigger.escapes if trigger.accept else (fault.failing, *trigger.escapes)
    return any(accept.admits(space.point(recipe)) for recipe in unavoidable)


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
    joint = _with_closed_spans_as_ranges(joint, space)
    return _without_repetition(joint, space) if len(offers) > 1 or joint.dims else joint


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
    least = space.least_with_flags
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


def _with_closed_spans_as_ranges(accept: Accept, space: Space) -> Accept:
    """Write `32 <= height <= 35` as a --dim. A span that is open at one end stays, since a range would state more."""
    dims, where = dict(accept.dims), {}
    for limit, formula in accept.where.items():
        label = limit.dim
        sizes = spec_of(limit.demand, 0) if label in space.dims and label not in dims else None
        is_closed = sizes is not None and sizes.low > 1 and sizes.high is not None
        if label and sizes and is_closed and (allowed := sizes.intersection(space.dims[label].sizes)):
            dims[label] = allowed
        else:
            where[limit] = formula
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
    least = space.least_with_flags
    where = dict(accept.where)
    for limit in accept.where:
        if limit.demand.variables & steps.keys() and holds_on_multiples(limit.condition, steps, least):
            del where[limit]
    return Accept(accept.dims, where)


def _without_repetition(accept: Accept, space: Space) -> Accept | None:
    """Drop from the formulas what the ranges or other formulas say already. None if together they leave no size."""
    least = space.least_with_flags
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
