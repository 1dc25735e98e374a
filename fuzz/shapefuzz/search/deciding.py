"""The cases that decide the verdict: each guard's counter-example, both sides of each limit, and each range's ends.

Each is made from a base, which is a small input that runs. There is one base for each branch of the model.
"""

import itertools
from collections.abc import Iterator

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import ONWARD, Generation, Space
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.shapes.conditions import Condition, Within, equal
from hypothesis_onnx.shapes.overflows import MOST_ELEMENTS
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.sizes import Size, variable, variables
from shapefuzz.core.rules import Limit, joined
from shapefuzz.search.proof import Proof

# Enough to show a list or a period, of which the formula says the rest.
_MOST_EDGES = 6
_MOST_LEADS = 12


def starts(space: Space, bases: list[Recipe]) -> list[Recipe]:
    """Return the bases, and one recipe for each branch in which nothing was found to run."""
    recipes = list(bases)
    for name, role in space.roles.items():
        reached = {base.patterns[name] for base in bases}
        recipes += [bases[0].refilled({name: pattern}) for pattern in role.branches if pattern not in reached]
    return recipes


def smallest_valid(proof: Proof, base: Recipe) -> Recipe:
    """Return the smallest input that runs in the branch of a base, inside the declared ranges if one does."""
    smallest = base.resized(proof.space.least)
    return proof.nearest_intended(smallest) or base


def _is_within_reach(space: Space, recipe: Recipe) -> bool:
    """Whether the proof's terms cover an input. A solver may meet a condition with one that no machine could hold."""
    return space.elements(recipe) <= MOST_ELEMENTS


# Inputs that should fail.


def counter_examples(proof: Proof, bases: list[Recipe]) -> Iterator[Recipe]:
    """Yield inputs that the graph says will fail: one for each guard, and one that breaks each limit alone.

    They are inside the declared ranges wherever there are such inputs.
    """
    space = proof.space
    everywhere = starts(space, bases)
    for guard in proof.analysis.guards:
        if not guard.depends_on_data and (proof.limits or guard.kind == "crash"):
            in_each_branch = (proof.breaking(guard, start) for start in everywhere)
            found = next(filter(None, in_each_branch), None)
            if found and _is_within_reach(space, found):
                yield found
    for limit, start in itertools.product(proof.limits, everywhere):
        others = joined(other for other in proof.limits if other != limit)
        alone = space.nearest_intended(start, others & ~limit.condition)
        if alone and _is_within_reach(space, alone):
            yield alone
    if space.generation:
        yield from filter(None, _past_the_positions(proof, space.generation, bases[0]))


def _past_the_positions(proof: Proof, steps: Generation, base: Recipe) -> Iterator[Recipe | None]:
    """Yield steps of generation whose positions run out of their table.

    The positions are values of an input, so the counter-examples to the guards on sizes do not cover them.
    """
    space = proof.space
    step = base.resized(space.least).refilled({steps.input: ONWARD})
    allowed_step = space.resized(step, step.sizes)
    yield proof.nearest(allowed_step, ~steps.limit, keep=[steps.new])
    # A whole prompt is a case of its own, since the user may have stated the range of only one of the two dims.
    if space.dims[steps.new].stated:
        yield proof.nearest(allowed_step, ~steps.limit, keep=[steps.past])
    yield proof.nearest(step.resized({steps.past: steps.rows}), ~steps.limit)


# Both sides of a limit.


def edges(proof: Proof, bases: list[Recipe]) -> Iterator[Recipe]:
    """Yield both sides of the places where a limit begins to bite, along each of its dims."""
    space, steps = proof.space, proof.space.generation
    limits_with_bases = list(itertools.product(proof.limits, bases))
    if steps:
        limits_with_bases.append((Limit(steps.limit), bases[0].refilled({steps.input: ONWARD})))
    for limit, base in limits_with_bases:
        anchor = base if len(limit.demand.variables) == 1 else smallest_valid(proof, base)
        for place, label in enumerate(sorted(limit.demand.variables & space.dims.keys())):
            # A long list for one quantity, such as an area, has one far end. It is costly, and one dim reaches it.
            with_far_end = place == 0 or not isinstance(limit.demand, Within)
            yield from _across(space, limit.condition, anchor, label, with_far_end)


def _across(
    space: Space, condition: Condition, anchor: Recipe, label: str, with_far_end: bool = True
) -> Iterator[Recipe]:
    """Yield the admitted inputs on both sides of the first places where a condition turns, as one dim moves."""
    others = {name: size for name, size in space.point(anchor).items() if name != label}
    turns = _turns(condition.substitute(others), space.least[label])
    far_end = turns[-1:] if with_far_end else []
    for turn in (*turns[:_MOST_EDGES], *far_end):
        both_sides = [anchor.resized({label: size}) for size in (turn - 1, turn)]
        yield from filter(space.admits, both_sides)


def _turns(line: Condition, least: int) -> list[int]:
    """Return the sizes at which a condition on one dim changes: `length <= 64` gives [65].

    A condition with a period is followed through two periods.
    """
    members = size_set(line, least) if line.variables else None
    if members is None:
        return []
    marks = [members.start, *itertools.chain.from_iterable(members.ranges)]
    if members.period > 1:
        marks += range(members.start, members.start + 2 * members.period + 1)
    if members.end:
        marks.append(members.end)
    candidates = sorted({*marks, *(mark + 1 for mark in marks)})
    return [size for size in candidates if size > least and (size in members) != (size - 1 in members)]


# The ends of ranges.


def stated_ends(proof: Proof, bases: list[Recipe]) -> Iterator[Recipe]:
    """Yield each end of each range and condition that the user stated, with the other dims as small as they can be."""
    space = proof.space
    ranges = {label: dim.sizes for label, dim in space.dims.items() if dim.stated} | dict(space.limits)
    conditions = [constraint.condition for constraint in space.constraints if constraint.basis is Basis.STATED]
    if not ranges and not conditions:
        return
    for base in bases:
        smallest = smallest_valid(proof, base)
        for label, sizes in ranges.items():
            yield from filter(None, (_at_end(proof, smallest, variable(label), end) for end in sizes.ends()))
        for condition in conditions:
            demand = space.local(condition, base)
            for label in sorted(demand.variables):
                yield from _across(space, demand, smallest, label)


def declared_ends(proof: Proof, bases: list[Recipe]) -> Iterator[Recipe]:
    """Yield each end of each range that the exporter declared, with the other dims as small as they can be."""
    space = proof.space
    if not space.declarations_in_force:
        return
    for base in bases:
        smallest = smallest_valid(proof, base)
        for declaration in space.declarations_in_force:
            size = space.free(declaration.size)
            ends = [end for end in declaration.ordinary.ends() if end > 0]  # an end of 0 only says that none was given
            for end in ends:
                found = _at_end(proof, _with_long_cache(space, smallest, size, end), size, end)
                if found:
                    yield found


def _with_long_cache(space: Space, recipe: Recipe, size: Size, end: int) -> Recipe:
    """Reach the end of a sum by its cache, since one step after a long past costs far less than a long prompt."""
    caches = [label for label in variables(size) if space.dims[label].kind == "cache"]
    return space.resized(recipe, dict.fromkeys(caches, end - 1))


def _at_end(proof: Proof, like: Recipe, size: Size, end: int) -> Recipe | None:
    """Return the nearest input at which a size has this value. It is one that should run, if there is such a one."""
    space, there = proof.space, equal(size, end)
    if end == 0:
        least = space.least | dict.fromkeys(there.variables, 0)
        return space.nearest(like, there & proof.runs, least) or space.nearest(like, there, least)
    return space.nearest_intended(like, there & proof.runs) or space.nearest_intended(like, there)


# Hints.


def leads(proof: Proof, bases: list[Recipe], outputs: tuple[Port, ...]) -> Iterator[Recipe]:
    """Yield inputs at which the graph hints at a silent fault, and the one at which every dim is at its upper end."""
    space, analysis = proof.space, proof.analysis
    # The sizes that take each path, that break an output's declared shape, and at which the analysis is blind.
    hints = [path.condition for path in analysis.paths]
    hints += [~kept for _, _, kept in proof.promises(outputs)]
    hints += [spot.where for spot in analysis.blind_spots]
    for hint, base in itertools.product(list(dict.fromkeys(hints))[:_MOST_LEADS], bases):
        found = proof.nearest_intended(base, hint)
        if found and _is_within_reach(space, found):
            yield found
    tops = {label: sizes.high for label, sizes in space.intended_sizes.items() if sizes.high}
    corner = proof.nearest_intended(bases[0].resized(tops)) if len(tops) > 1 else None
    if corner:
        yield corner
