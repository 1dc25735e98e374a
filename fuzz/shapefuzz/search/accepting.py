"""Limits as a user states them: with --dim where that says them exactly or far more simply, and else with --where."""

from collections.abc import Iterable

from hypothesis_onnx.inputs.sizes import SizeSet, Span
from hypothesis_onnx.inputs.space import Space, is_plain_name
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.shapes.conditions import TRUE, Condition, at_least
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import substitute, variable
from hypothesis_onnx.shapes.tensors import Shape
from shapefuzz.core.rules import Accept, Limit, joined, limits_of, safe_step
from shapefuzz.search.proof import Proof

# With more spans than this, a formula is easier to read.
_MOST_SPANS = 3


def spec_of(condition: Condition, least: int) -> SizeSet | None:
    """The sizes that meet a condition on one dim, if a few spans hold them."""
    if not (members := size_set(condition, least)):
        return None
    firsts = [size for size in range(members.start, members.start + members.period) if size in members]
    lasts = [members.end and members.end - (members.end - first) % members.period for first in firsts]
    spans = [Span(low, high) for low, high in members.ranges]
    spans += [Span(first, last, members.period) for first, last in zip(firsts, lasts, strict=True)]
    return SizeSet(tuple(spans)) if len(spans) <= _MOST_SPANS else None


def written_names(space: Space) -> dict[str, str]:
    """How each label is written in --where."""
    axes = {space.labels[axis]: str(axis) for axis in space.identifiers() if is_plain_name(axis.input)}
    return {label: name if name == label else axes.get(label, name) for label, name in space.plain_names.items()}


def only_broadcasts(proof: Proof, outputs: tuple[Port, ...], label: str) -> bool:
    """A lone size of 1 may run by broadcasting, and give an output of another size. Nobody wants that in a range."""
    runs = proof.demand_on(label)
    if not runs.holds({label: 1}) or not (more := size_set(runs, 2)) or (2 in more and more.end != 2):
        return False
    other = more.ranges[0][0] if more.ranges else more.start
    promises = (kept for _, _, whole in proof.promises(outputs) for kept in whole.conjuncts)
    if any(kept.variables == {label} and kept.holds({label: other}) > kept.holds({label: 1}) for kept in promises):
        return True
    tensors = filter(None, (path.tensors.get(port.name) for path in proof.analysis.paths for port in outputs))
    return more.end == other and any(_has_size_at_one(tensor.shape or (), label, other) for tensor in tensors)


def _has_size_at_one(shape: Shape, label: str, size: int) -> bool:
    """Whether an output is the same with the dim at 1 as at this size, which is that of one of its axes."""
    at_one, at_size = ([substitute(axis, {label: each}) for axis in shape] for each in (1, size))
    return at_one == at_size and size in at_one


def _multiples(space: Space, limit: Limit, found: dict[str, SizeSet]) -> dict[str, SizeSet]:
    """Nothing unless each dim's range has room for them."""
    labels, step = (limit.setting == TRUE and safe_step(limit.demand, space)) or ([], 1)
    ranges = {label: found.get(label, space.dims[label].sizes) for label in labels}
    kept = {label: left for label in labels if (left := ranges[label].intersection(SizeSet.of(step, step=step)))}
    return kept if len(kept) == len(labels) else {}


def accept_for(proof: Proof, outputs: tuple[Port, ...], limits: Iterable[Limit]) -> Accept | None:
    """Return the flags that keep to these limits, or None if no size that does leaves the samples whole."""
    space, accept = proof.space, Accept({}, {})
    sound = with_whole_rows(proof, list(limits))
    for limit in sound:
        if limit.dim and limit.dim in space.dims and (sizes := _sizes_of_one_dim(proof, outputs, limit)):
            accept.dims[limit.dim] = sizes
        elif multiples := _multiples(space, limit, accept.dims):
            accept.dims.update(multiples)
        else:
            accept.where[limit] = limit.condition.text(written_names(space))
    return accept if sound else None


def with_whole_rows(proof: Proof, limits: list[Limit]) -> list[Limit]:
    """Narrow limits to the sizes at which no Reshape regroups the samples. That a model runs there is no comfort."""
    whole, demand = proof.whole_rows, joined(limits)
    if whole.variables.isdisjoint(demand.variables) or is_impossible(~whole, demand & proof.runs, proof.least):
        return limits
    if is_impossible(whole, demand & proof.runs, proof.least):
        return []
    return limits_of(simplify(whole & demand, TRUE, proof.least))


def _sizes_of_one_dim(proof: Proof, outputs: tuple[Port, ...], limit: Limit) -> SizeSet | None:
    """A dim's --dim keeps to all of the graph's limits on it, so that the flags of several findings go together."""
    label = limit.dim or ""
    least = proof.space.least[label]
    proved = proof.demand_on(label)
    if not spec_of(proved, least):
        proved = TRUE
    if only_broadcasts(proof, outputs, label):
        proved &= at_least(variable(label), 2)
    sizes = spec_of(proved & limit.demand, least if limit.demand.holds({label: 0}) else 1)
    is_the_graphs_own = not proved.variables or sizes == spec_of(proved, least)
    return sizes.intersection(proof.space.dims[label].sizes) if sizes and is_the_graphs_own else None
