"""What a reference answers at other sizes than the traced ones, and which doubts that settles."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed, Space
from hypothesis_onnx.model.signature import fed_ports
from hypothesis_onnx.shapes.sizes import Size, evaluate
from shapefuzz.core.repairs import Doubt, Remark
from shapefuzz.model.variant import Variant
from shapefuzz.repair.traced import Traced
from shapefuzz.repair.walk import Plan
from shapefuzz.runtime.outcome import Outcome


class Answer(NamedTuple):
    sizes: Mapping[str, int]
    feed: Feed
    outcome: Outcome


def answers_of(variant: Variant, space: Space, base: Recipe, traced: Traced) -> list[Answer]:
    """A second static export is asked at its own sizes."""
    if (reference := variant.executor.reference) is None or not traced.freed:
        return []
    theirs = fed_ports(reference.working.graph.model.graph) if reference.working else ()
    shapes = {port.name: port.shape or () for port in theirs}
    fixed = {
        label: size
        for axis, label in space.labels.items()
        for size in shapes.get(axis.input, ())[axis.position :][:1]
        if isinstance(size, int) and label in space.dims
    }
    answers, said = [], ""
    for recipe in dict.fromkeys(base.resized(sizes | fixed) for sizes in _other_sizes(traced)):
        outcome = reference.run(variant.working.graph, feed := space.feed(recipe))
        if isinstance(outcome, Outcome) and outcome.ok:
            answers.append(Answer(recipe.sizes, feed, outcome))
        said = outcome.message if isinstance(outcome, Outcome) else outcome.reason
    if not answers:
        raise InputError(f"the reference {reference.title} ran at no other size: {said}. Name another with --compare.")
    return answers


def _other_sizes(traced: Traced) -> Iterator[dict[str, int]]:
    """Multiples, which most models take; sizes that no stride divides; and smaller ones, for a model with a limit."""
    sides = [(index, dim, traced.point[dim]) for index, dim in enumerate(sorted(traced.sides))]
    batch = {traced.batch: 2 if traced.point[traced.batch] == 3 else 3} if traced.batch else {}
    yield batch | {dim: size * (2 + index) for index, dim, size in sides}
    yield batch | {dim: size + 9 + 6 * index for index, dim, size in sides}
    yield batch | {dim: max(1, size * (2 + index % 2) // 4) for index, dim, size in sides}


def choices(plan: Plan) -> Iterator[dict[str, int]]:
    """The first readings; then another of all nodes of one operator, as layers repeat; then of each node alone."""
    yield {}
    others = {name: readings for name, readings in plan.others.items() if len(readings) > 1}
    ops = dict.fromkeys(readings[-1].op for readings in others.values())
    groups = [tuple(name for name in others if others[name][-1].op == op) for op in ops]
    for group in dict.fromkeys([*groups, *((name,) for name in reversed(others)), tuple(others)]):
        for index in range(1, max((len(others[name]) for name in group), default=0)):
            yield {name: min(index, len(others[name]) - 1) for name in group}


def unsettled(remarks: Sequence[Remark], plan: Plan, answers: Sequence[Answer]) -> Iterator[Remark]:
    """A reference settles a guess if it agreed at sizes at which each other reading has other numbers."""
    traced = plan.traced
    points = [{**traced.point, **answer.sizes} for answer in answers]
    unmoved = {dim for dim in traced.freed if all(point[dim] == traced.point[dim] for point in points)}

    def is_told_apart(ours: Sequence[Size], theirs: Sequence[Size]) -> bool:
        def differ(at: Mapping[str, int]) -> bool:
            return [evaluate(size, at) for size in ours] != [evaluate(size, at) for size in theirs]

        return not differ(traced.elsewhere) or any(map(differ, points))

    for dim in sorted(unmoved & traced.sides):
        yield Remark(Doubt.UNCONFIRMED, None, (traced.names[dim], traced.point[dim]))
    for remark in (remark for remark in remarks if isinstance(remark.what, Doubt)):
        site = plan.sites.get(remark.node or "")
        if site and site.guess and points:
            is_open = not all(is_told_apart(site.guess, other.guess or ()) for other in plan.others[site.proto.name])
        else:
            is_open = not points or remark.what is Doubt.CUT_TABLE or traced.batch in unmoved
        if is_open:
            yield remark
