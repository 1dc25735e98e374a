"""Asks a reference (--compare) at other sizes than the traced ones, and works out which doubts its answers settle."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed, Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import fed_ports
from hypothesis_onnx.shapes.sizes import Size, evaluate
from shapefuzz.compare.references import Reference
from shapefuzz.core.repairs import Doubt, Note
from shapefuzz.model.variant import Variant
from shapefuzz.repair.plans import Plan
from shapefuzz.repair.traced import TracedSizes
from shapefuzz.reports.checks import reason_text
from shapefuzz.runtime.outcome import Outcome


class Answer(NamedTuple):
    """What the reference returned for one input."""

    sizes: Mapping[str, int]
    feed: Feed
    outcome: Outcome


def ask_reference(
    reference: Reference | None, variant: Variant, space: Space, base: Recipe, traced: TracedSizes
) -> list[Answer]:
    """Run the reference, if there is one, at a few other sizes. A second static export is run at its own sizes."""
    if reference is None or not traced.freed:
        return []
    fixed = _sizes_fixed_by(reference.working.graph, space) if reference.working else {}
    recipes = [base.resized(sizes | fixed) for sizes in _other_sizes(traced)]
    answers = []
    why_not = ""
    for recipe in dict.fromkeys(recipes):
        feed = space.feed(recipe)
        outcome = reference.run(variant, feed)
        if not isinstance(outcome, Outcome):
            why_not = reason_text(outcome)
        elif not outcome.ok:
            why_not = outcome.message
        else:
            answers.append(Answer(recipe.sizes, feed, outcome))
    if not answers:
        raise InputError(
            f"the reference {reference.title} ran at no other size: {why_not}. Name another with --compare."
        )
    return answers


def _sizes_fixed_by(export: Graph, space: Space) -> dict[str, int]:
    """Return the size of each of our dims that another export of the model declares as a fixed number.

    A static reference runs only at those sizes, so it is asked at them.
    """
    shapes = {port.name: port.shape or () for port in fed_ports(export.model.graph)}
    fixed = {}
    for axis, label in space.labels.items():
        shape = shapes.get(axis.input, ())
        size = shape[axis.position] if 0 <= axis.position < len(shape) else None
        if isinstance(size, int) and label in space.dims:
            fixed[label] = size
    return fixed


def _other_sizes(traced: TracedSizes) -> list[dict[str, int]]:
    """Return three sets of sizes for the freed dims. Each side changes by another amount, to tell the sides apart."""
    multiples = {}  # 2, 3, 4... times the traced size, which most models take
    uneven = {}  # 9, 15, 21... more, an odd step, so that an even stride no longer divides the size
    smaller = {}  # a half and three quarters in turn, for a model with a limit
    for index, dim in enumerate(sorted(traced.sides)):
        size = traced.point[dim]
        multiples[dim] = size * (2 + index)
        uneven[dim] = size + 9 + 6 * index
        smaller[dim] = max(1, size * (2 + index % 2) // 4)
    batch = {}
    if traced.batch:
        batch[traced.batch] = 2 if traced.point[traced.batch] == 3 else 3
    return [batch | sides for sides in (multiples, uneven, smaller)]


def other_choices(plan: Plan) -> Iterator[dict[str, int]]:
    """Yield other choices of candidates for the guessed nodes, the likeliest first.

    Layers repeat, so all nodes of one operator change together first. Then each node changes alone, from the last
    one back, and finally all of them change.
    """
    counts = {name: len(candidates) for name, candidates in plan.candidates.items() if len(candidates) > 1}
    by_operator: dict[str, list[str]] = {}
    for name in counts:
        by_operator.setdefault(plan.candidates[name][-1].op, []).append(name)
    groups = [tuple(names) for names in by_operator.values()]
    groups += [(name,) for name in reversed(counts)]
    groups.append(tuple(counts))
    for group in dict.fromkeys(groups):
        most = max((counts[name] for name in group), default=0)
        for index in range(1, most):
            yield {name: min(index, counts[name] - 1) for name in group}


def remaining_doubts(doubts: Sequence[Note], plan: Plan, agreed: Sequence[Answer]) -> list[Note]:
    """Return the doubts that are left once the repaired model has agreed with these answers."""
    traced = plan.traced
    points = [{**traced.point, **answer.sizes} for answer in agreed]
    never_changed = {dim for dim in traced.freed if all(point[dim] == traced.point[dim] for point in points)}

    def is_settled(doubt: Note) -> bool:
        """Whether the answers remove a doubt. For a guess, they must rule out every other guess at its node."""
        if not points:
            return False
        chosen = plan.rewrites.get(doubt.node or "")
        if chosen and chosen.guess:
            rivals = plan.candidates[chosen.proto.name]
            return all(_rules_out(points, chosen.guess, rival.guess or (), traced) for rival in rivals)
        # A table that was cut cannot grow, whatever the reference says.
        return doubt.what is not Doubt.CUT_TABLE and traced.batch not in never_changed

    unconfirmed = [
        Note(Doubt.UNCONFIRMED, None, (traced.names[dim], traced.point[dim]))
        for dim in sorted(never_changed & traced.sides)
    ]
    return unconfirmed + [doubt for doubt in doubts if not is_settled(doubt)]


def _rules_out(
    points: Sequence[Mapping[str, int]], chosen: Sequence[Size], rival: Sequence[Size], traced: TracedSizes
) -> bool:
    """Whether agreement at these points rules out a rival guess. A rival that means the same needs no ruling out."""

    def differ_at(point: Mapping[str, int]) -> bool:
        return [evaluate(size, point) for size in chosen] != [evaluate(size, point) for size in rival]

    return not differ_at(traced.scaled_point) or any(differ_at(point) for point in points)
