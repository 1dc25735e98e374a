"""Finds a first input that runs, and corrects what the graph suggested by what running shows."""

import contextlib
import dataclasses
import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.inference import infer_space
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph, reads
from hypothesis_onnx.model.signature import fed_inputs
from shapefuzz.checks import raised
from shapefuzz.core.budget import Budget
from shapefuzz.core.stopping import OutOfTime
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search import calibration, guesses, ties
from shapefuzz.search.boundaries import resized
from shapefuzz.search.costs import feed_bytes

_MOST_ATTEMPTS = 1500
_MOST_ATTEMPTS_PER_BRANCH = 150
_MOST_BRANCHES = 8
_MOST_TIMEOUTS = 4
_MOST_GROWN = 4
_MOST_REFUSED = 3
# A base with more elements than this is worth dividing, down to sides that cannot pass by broadcasting alone.
_LARGE_BASE = 200_000
_SMALLEST_SIDE = 12
_MOST_DIVISORS = 8
_LARGEST_GUESS_BYTES = 32 * 2**20
_RANKS = (1, 2, 3, 4, 0, 5)


@dataclass(frozen=True)
class Probed:
    space: Space
    # A small recipe that runs, for each setting of the inputs that select branches. Empty when nothing ran.
    bases: list[Recipe]
    # When nothing ran, a recipe with the commonest error.
    commonest: Recipe | None = None
    # Sizes that failed on the way, so that even the shortest search knows of them.
    refused: tuple[Recipe, ...] = ()


def probe(variant: Variant, overrides: Overrides, memory: int, budget: Budget) -> Probed:
    prober = _Prober(variant, budget)
    spaces = _spaces(variant, overrides)
    first = next(spaces)
    _require_room(variant, first, memory)
    with contextlib.suppress(OutOfTime):
        for space in itertools.chain([first], spaces):
            samples = [space.sample_recipe(index) for index in range(len(space.samples))]
            relaxed = variant.working.relaxed
            as_exported = [
                recipe.resized({name: size for name, size in relaxed.items() if name in space.dims})
                for recipe in guesses.openings(space)
                if relaxed
            ]
            starts = [*as_exported, *itertools.islice(guesses.openings(space), 2), *samples, *guesses.openings(space)]
            if base := prober.climb(space, starts, _MOST_ATTEMPTS if space is first else _MOST_ATTEMPTS // 4):
                probed = prober.refine(space, base)
                first_at = {node: recipe for _, recipe, node in reversed(prober.failures)}
                refused = (probed.space.recipe(recipe.sizes, probed.bases[0].patterns) for recipe in first_at.values())
                return dataclasses.replace(probed, refused=tuple(refused)[-_MOST_REFUSED:])
    errors = Counter(message for space, _, message in prober.failures if space is first)
    wanted = errors.most_common(1)[0][0] if errors else None
    return Probed(first, [], next((recipe for _, recipe, message in prober.failures if message == wanted), None))


def read_space(variant: Variant, overrides: Overrides) -> Space:
    """What the graph suggests, before anything has run."""
    return infer_space(variant.graph, overrides, str(variant.working.path))


def declared_space(variant: Variant, overrides: Overrides) -> Space:
    """For a model that does not load. onnx's shape inference can crash on a graph that is wrong in itself."""
    bare = onnx.ModelProto(ir_version=variant.model.ir_version, opset_import=variant.model.opset_import)
    bare.graph.input.extend(fed_inputs(variant.model.graph))
    return infer_space(Graph(bare), overrides, str(variant.working.path))


def _spaces(variant: Variant, overrides: Overrides) -> Iterator[Space]:
    """What the graph suggests, then looser readings of it."""
    space = read_space(variant, overrides)
    yield space
    if unranked := [port.name for port in variant.inputs if port.shape is None]:
        for rank in _RANKS:
            yield read_space(variant, dataclasses.replace(overrides, ranks=dict.fromkeys(unranked, rank)))
    loose = space
    for axis, label in space.labels.items():
        root = space.formula(label)
        stated = label in space.limits or (label in space.ties and space.ties[label].stated)
        if not stated and not (isinstance(root, str) and (root == space.batch or space.dims[root].stated)):
            loose = loose.detach(axis, SizeSet.of(overrides.min_dim))
    if len(loose.dims) > len(space.dims):
        yield loose


def _require_room(variant: Variant, space: Space, memory: int) -> None:
    smallest = space.recipe({})
    if (needed := feed_bytes(space, smallest)) > memory:
        shapes = space.shapes(smallest)
        name = max(shapes, key=lambda other: max(shapes[other], default=0))
        raise InputError(
            f"{variant.working.path}: input {name!r} is at least {list(shapes[name])}, so one feed takes "
            f"{needed / 2**30:,.2f} GiB, which is over the memory limit. Raise the limit with --memory."
        )


class _Prober:
    def __init__(self, variant: Variant, budget: Budget) -> None:
        self.failures: list[tuple[Space, Recipe, str]] = []
        self._subject = variant
        self._budget = budget
        self._outcomes: dict[object, Outcome] = {}
        self._timeouts = 0
        self._order = {name: place for place, name in enumerate(variant.graph.nodes)}

    def run(self, space: Space, recipe: Recipe) -> Outcome:
        key = (tuple(space.shapes(recipe).values()), tuple(space.all_sizes(recipe).values()), *recipe.patterns.items())
        if key not in self._outcomes:
            limit = max(_LARGEST_GUESS_BYTES, 2 * feed_bytes(space, space.recipe({})))
            if not space.admits(recipe) or (feed_bytes(space, recipe) > limit and not space.samples):
                return Outcome("error")
            if self._timeouts >= _MOST_TIMEOUTS:
                raise OutOfTime
            self._budget.check()
            self._outcomes[key] = self._subject.run(space.feed(recipe))
            self._timeouts += self._outcomes[key].status == "hang"
        return self._outcomes[key]

    def passes(self, space: Space, recipe: Recipe) -> bool:
        return self.run(space, recipe).ok

    def climb(self, space: Space, starts: Iterable[Recipe], attempts: int) -> Recipe | None:
        """Always go on from the input that got furthest into the graph."""
        seen: set[Recipe] = set()
        frontier: list[tuple[int, int, Iterator[Recipe]]] = [(-len(self._order), 0, iter(starts))]
        reached: Counter[int] = Counter()
        while frontier and len(seen) < attempts:
            if (recipe := next(frontier[0][2], None)) is None:
                heapq.heappop(frontier)
            elif recipe not in seen:
                seen.add(recipe)
                if (outcome := self.run(space, recipe)).ok:
                    return recipe
                if not outcome.message:
                    continue
                symptom = raised.as_named(self._subject, space.feed(recipe), outcome)
                node = symptom.node if symptom else None
                said = symptom.message if symptom else messages.essence(outcome.message)
                self.failures.append((space, recipe, node or said))
                depth = self._order.get(node or "", -1)
                reached[depth] += 1
                if reached[depth] <= 3:
                    onward = guesses.neighbours(space, recipe, said, self._inputs_behind(node))
                    heapq.heappush(frontier, (-depth, len(seen), onward))
        return None

    def _inputs_behind(self, node: str | None) -> set[str]:
        graph = self._subject.graph
        names = {port.name for port in self._subject.inputs}
        return names & graph.ancestors(reads(graph.outermost(node))) or names if node else names

    def refine(self, space: Space, base: Recipe) -> Probed:
        """Whatever is learnt before the time runs out is kept."""
        probed = Probed(space, [base])
        self._budget = Budget.of(self._budget.left + 10)  # an unseen tie would be a false alarm, which costs more
        with contextlib.suppress(OutOfTime):
            base = self._divide(space, self._grow(space, base))
            space, base = calibration.calibrate(space, base, self.run)
            probed = Probed(space, [base])
            space, base = ties.discover(space, base, self.passes)
            probed = Probed(space, [self._lean(space, base)])
            settings = [(name, pattern) for name, role in space.roles.items() for pattern in role.branches]
            for name, pattern in [setting for setting in settings if setting not in base.patterns.items()]:
                starts = [recipe.refilled({name: pattern}) for recipe in (base, *probed.bases)]
                if len(probed.bases) < _MOST_BRANCHES and (
                    found := self.climb(space, starts, _MOST_ATTEMPTS_PER_BRANCH)
                ):
                    before = space
                    space, found = ties.discover(space, found, self.passes)
                    bases = [*probed.bases, self._lean(space, found)]
                    base = ties.carry_over(before, space, base)
                    probed = Probed(space, [ties.carry_over(before, space, other) for other in bases[:-1]] + bases[-1:])
        return probed

    def _grow(self, space: Space, base: Recipe) -> Recipe:
        """A size of 1 can pass by broadcasting alone. What the model is meant for is then a size in its graph."""
        tiny = [name for name, dim in space.dims.items() if dim.kind != "batch" and 0 < base.sizes[name] <= 2]
        for group in dict.fromkeys([tuple(tiny), *((name,) for name in tiny[:_MOST_GROWN])]) if tiny else ():
            sizes = (8, *space.dims[group[0]].hints, *space.landmarks) if base.sizes[group[0]] <= 2 else ()
            grown = (resized(space, base, dict.fromkeys(group, size)) for size in sizes)
            base = next((recipe for recipe in grown if self.passes(space, recipe)), base)
        return base

    def _divide(self, space: Space, base: Recipe) -> Recipe:
        """Every case starts from the base, so a large one makes the whole search slow."""
        if len(space.sides) < 2 or space.elements(base) < _LARGE_BASE or base.uses_sample:
            return base
        side = min(base.sizes[name] for name in space.sides)
        divisors = [size for size in range(_SMALLEST_SIDE, side // 2 + 1) if side % size == 0][:_MOST_DIVISORS]
        smaller = (resized(space, base, dict.fromkeys(space.sides, size)) for size in divisors)
        return next((recipe for recipe in smaller if self.passes(space, recipe)), base)

    def _lean(self, space: Space, base: Recipe) -> Recipe:
        """One sample is the cheapest to vary the other dims on."""
        single = base.resized({name: dim.sizes.nearest(1) for name, dim in space.dims.items() if dim.kind == "batch"})
        shapes = [[len(value.shape or ()) for value in self.run(space, r).outputs.values()] for r in (base, single)]
        return single if self.passes(space, single) and shapes[0] == shapes[1] else base
