"""The cases that decide the verdict: each guard's counter-example, both sides of each edge, and the stated ends."""

import itertools
from collections.abc import Iterator

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import ONWARD, Space
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.shapes.conditions import Condition, equal
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.rules import Limit, joined
from shapefuzz.search.proof import Proof

# Enough to show a list or a period, of which the formula says the rest.
_MOST_EDGES = 6
_MOST_LEADS = 12


def starts(space: Space, bases: list[Recipe]) -> list[Recipe]:
    """The bases, and one recipe for each branch in which nothing was found to run."""
    unreached = [
        bases[0].refilled({name: pattern})
        for name, role in space.roles.items()
        for pattern in role.branches
        if not any(base.patterns[name] == pattern for base in bases)
    ]
    return [*bases, *unreached]


def counter_examples(proof: Proof, bases: list[Recipe]) -> Iterator[Recipe]:
    """Inputs inside the user's ranges that the graph says will fail."""
    space, everywhere = proof.space, starts(proof.space, bases)
    for guard in proof.analysis.guards:
        if not guard.depends_on_data and (proof.limits or guard.kind == "crash"):
            yield from itertools.islice(filter(None, (proof.breaking(guard, start) for start in everywhere)), 1)
    for limit, start in itertools.product(proof.limits, everywhere):
        others = joined(other for other in proof.limits if other != limit)
        if alone := space.nearest(start, others & ~limit.condition, space.least):
            yield alone
    if steps := space.generation:
        step = bases[0].resized(space.least).refilled({steps.input: ONWARD})
        # A whole prompt is a case of its own, since the user may have stated the range of only one of the two dims.
        for held in (steps.new, steps.past) if space.dims[steps.new].stated else (steps.new,):
            if beyond := proof.nearest(space.resized(step, step.sizes), ~steps.limit, [held]):
                yield beyond
        if beyond := proof.nearest(step.resized({steps.past: steps.rows}), ~steps.limit):
            yield beyond


def smallest_valid(proof: Proof, base: Recipe) -> Recipe:
    return proof.nearest(base.resized(proof.space.least)) or base


def edges(proof: Proof, bases: list[Recipe]) -> Iterator[Recipe]:
    """Both sides of the places where a limit begins to bite, along each of its dims."""
    space, steps = proof.space, proof.space.generation
    lines = [(limit, base) for limit in proof.limits for base in bases]
    lines += [(Limit(steps.limit), bases[0].refilled({steps.input: ONWARD}))] if steps else []
    for limit, base in lines:
        anchors = (base,) if len(limit.demand.variables) == 1 else (smallest_valid(proof, base),)
        for anchor, label in itertools.product(anchors, sorted(limit.demand.variables & space.dims.keys())):
            others = {name: size for name, size in space.point(anchor).items() if name != label}
            for size in _turns(limit.condition.substitute(others), space.least[label]):
                if space.admits(recipe := anchor.resized({label: size})):
                    yield recipe


def _turns(line: Condition, least: int) -> list[int]:
    if not line.variables or (members := size_set(line, least)) is None:
        return []
    ends = [end for span in members.ranges for end in span]
    periods = range(members.start, members.start + 2 * members.period + 1) if members.period > 1 else [members.start]
    marks = [*ends, *periods, *filter(None, [members.end])]
    turns = sorted(
        {
            (size - 1, size)
            for mark in marks
            for size in (mark, mark + 1)
            if size > least and (size in members) != (size - 1 in members)
        }
    )
    return [size for turn in (*turns[:_MOST_EDGES], *turns[-1:]) for size in turn]


def stated_ends(proof: Proof, bases: list[Recipe]) -> Iterator[Recipe]:
    """Each end of each range that the user stated, with the other dims as small as they can be."""
    space = proof.space
    stated = {label: dim.sizes for label, dim in space.dims.items() if dim.stated} | dict(space.limits)
    for base in bases if stated else ():
        smallest = smallest_valid(proof, base)
        for label, sizes in stated.items():
            for end in sizes.ends():
                there = equal(variable(label), end)
                least = space.least | dict.fromkeys(there.variables if end == 0 else (), 0)
                if found := space.nearest(smallest, there & proof.runs, least) or space.nearest(smallest, there, least):
                    yield found
    for constraint, base in itertools.product(space.constraints, bases):
        smallest = smallest_valid(proof, base)
        demand = space.local(constraint.condition, base)
        for label in sorted(demand.variables) if constraint.basis is Basis.STATED else ():
            others = {name: size for name, size in smallest.sizes.items() if name != label}
            moved = (smallest.resized({label: size}) for size in _turns(demand.substitute(others), space.least[label]))
            yield from filter(space.admits, moved)


def leads(proof: Proof, bases: list[Recipe], outputs: tuple[Port, ...]) -> Iterator[Recipe]:
    """Where the graph hints at a silent fault: each path, each blind spot, each output that may break its word."""
    space, analysis = proof.space, proof.analysis
    hints = [
        *(path.condition for path in analysis.paths),
        *(~kept for _, _, kept in proof.promises(outputs)),
        *(spot.where for spot in analysis.blind_spots),
    ]
    for hint, base in itertools.product(itertools.islice(dict.fromkeys(hints), _MOST_LEADS), bases):
        if found := proof.nearest(base, hint):
            yield found
    tops = {label: dim.sizes.high for label, dim in space.dims.items() if dim.stated and dim.sizes.high}
    if len(tops) > 1 and (corner := proof.nearest(bases[0].resized(tops))):
        yield corner
