"""Limits as a user states them: with --dim where that says them exactly or far more simply, and else with --where."""

from collections.abc import Collection, Iterable, Mapping

from hypothesis_onnx.inputs.sizes import SizeSet, Span
from hypothesis_onnx.inputs.space import Space, is_plain_name
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.shapes.conditions import TRUE, Condition, any_of, at_least, in_range
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import substitute, variable
from hypothesis_onnx.shapes.tensors import Shape
from shapefuzz.core.faults import Fault
from shapefuzz.core.rules import Accept, Limit, joined, limits_of, safe_step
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


def only_broadcasts(proof: Proof, outputs: tuple[Port, ...], label: str) -> bool:
    """Whether a size of 1 runs only by broadcasting, and gives an output of another size.

    A dim that must be 1 or 64, with an output of 64 either way, is such a case. Nobody wants that size of 1 offered.
    """
    runs = proof.demand_on(label)
    larger = size_set(runs, 2)
    if not runs.holds({label: 1}) or not larger:
        return False
    if 2 in larger and larger.end != 2:  # 1 is just the start of a range
        return False
    next_size = larger.ranges[0][0] if larger.ranges else larger.start
    if _breaks_a_promise_at_one(proof, outputs, label, next_size):
        return True
    shapes = [shape for port in outputs for shape in _shapes_of(proof, port.name)]
    return larger.end == next_size and any(_has_size_at_one(shape, label, next_size) for shape in shapes)


def _breaks_a_promise_at_one(proof: Proof, outputs: tuple[Port, ...], label: str, size: int) -> bool:
    """Whether an output has its declared shape with the dim at this size, and not with it at 1."""
    for _, _, promise in proof.promises(outputs):
        for part in promise.conjuncts:
            if part.variables == {label} and part.holds({label: size}) and not part.holds({label: 1}):
                return True
    return False


def _shapes_of(proof: Proof, output: str) -> list[Shape]:
    """Return the shape that the graph gives an output, on each path where that is known."""
    tensors = [path.tensors.get(output) for path in proof.analysis.paths]
    return [tensor.shape for tensor in tensors if tensor and tensor.shape is not None]


def _has_size_at_one(shape: Shape, label: str, size: int) -> bool:
    """Whether an output is the same with the dim at 1 as at this size, which is that of one of its axes."""
    at_one = [substitute(axis, {label: 1}) for axis in shape]
    at_size = [substitute(axis, {label: size}) for axis in shape]
    return at_one == at_size and size in at_one


def accept_for(proof: Proof, outputs: tuple[Port, ...], limits: Iterable[Limit]) -> Accept | None:
    """Return the flags that keep to these limits, or None if no size that does leaves the samples whole."""
    space = proof.space
    sound = _with_whole_rows(proof, list(limits))
    if not sound:
        return None
    accept = Accept({}, {})
    for limit in sound:
        if limit.dim in space.dims and (sizes := _sizes_of_one_dim(proof, outputs, limit)):
            accept.dims[str(limit.dim)] = sizes
        elif multiples := _multiples(space, limit, accept.dims):
            accept.dims.update(multiples)
        else:
            accept.where[limit] = limit.condition.text(written_names(space))
    return accept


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
    return limits_of(simplify(whole & demand, TRUE, proof.least))


def _sizes_of_one_dim(proof: Proof, outputs: tuple[Port, ...], limit: Limit) -> SizeSet | None:
    """Return the --dim for a limit on one dim. It keeps to all of the graph's limits on that dim.

    None if the limit is narrower than the graph's own, which it then joins as a --where.
    """
    label = limit.dim or ""
    least = proof.space.least[label]
    proved = proof.demand_on(label)
    if not spec_of(proved, least):
        proved = TRUE
    if only_broadcasts(proof, outputs, label):
        proved &= at_least(variable(label), 2)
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
        shared = allowed.intersection(SizeSet.of(safe.step, step=safe.step))
        if shared is None:
            return {}
        multiples[label] = shared
    return multiples


def agreed_accept(failures: Collection[Fault], proof: Proof) -> Accept | None:
    """Return the one set of flags that all failures offer: no failure is left under it, and no numbers are in doubt.

    None if there is no such set, or if a failure that offers no sizes shows under it.
    """
    offers = [fault.trigger.accept for fault in failures if fault.trigger.accept]
    if not offers:
        return None
    if proof.sound_ranges:
        stated = {label: proof.space.dims[label].sizes for label in proof.sound_ranges}
        offers += [Accept(proof.sound_ranges, {}), Accept(stated, {})]
    joint = _joined_offers(offers, proof.space)
    unavoidable = [fault.failing for fault in failures if not fault.trigger.accept]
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
    joint = _with_formulas_as_ranges(Accept(in_order, joint.where))
    return _without_repetition(joint, space) if len(offers) > 1 else joint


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
        is_shorter = len(shorter.comparisons) < len(limit.condition.comparisons)
        where[limit] = shorter.text(written_names(space)) if is_shorter else accept.where[limit]
    return Accept(accept.dims, where)
