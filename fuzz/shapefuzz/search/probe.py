"""Finds a first input that runs. The solver proposes it, and guesses take over only where the analysis is blind."""

import contextlib
import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.inference import read_graph
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import fill
from hypothesis_onnx.inputs.space import DimKind, Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import fed_inputs
from hypothesis_onnx.shapes.conditions import all_of, at_least, equal
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.budget import Budget
from shapefuzz.core.stopping import OutOfTime
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search import calibration, hidden_ties
from shapefuzz.search.proof import Proof
from shapefuzz.search.workload import feed_bytes

# The solver starts from the first of these. The others are for when its answer does not run.
_OPENINGS: list[dict[DimKind, int]] = [
    {"batch": 1, "items": 2, "side": 32, "cache": 3, "length": 8, "samples": 512},
    {"batch": 2, "items": 2, "side": 32, "cache": 3, "length": 8, "samples": 512},
    {"batch": 1, "items": 1, "side": 224, "cache": 0, "length": 16, "samples": 16000},
    {"batch": 32, "items": 32, "side": 32, "cache": 32, "length": 32, "samples": 32},
    {"batch": 1, "items": 1, "side": 1, "cache": 1, "length": 1, "samples": 1},
]
_BLIND_SIZES = (*range(1, 65), *range(80, 1025, 16))
_MOST_ATTEMPTS = 600
_MOST_ATTEMPTS_PER_BRANCH = 100
_MOST_BRANCHES = 8
_MOST_TIMEOUTS = 4
_MOST_PROMISES = 8
_LARGEST_GUESS_BYTES = 32 * 2**20
_RANKS = (1, 2, 3, 4, 0, 5)
# People feed sides that are multiples of this, so a base has such sides where it can.
_ROUND_SIDE = 8


@dataclass(frozen=True)
class Probed:
    proof: Proof
    # A small recipe that runs, for each setting of the inputs that select branches. Empty when nothing ran.
    bases: list[Recipe]
    # For each node that refused an input on the way, the first such input; the commonest refusal comes first.
    refused: tuple[Recipe, ...] = ()


def probe(variant: Variant, first: Proof, overrides: Overrides, memory: int, budget: Budget) -> Probed:
    prober = _Prober(variant, budget)
    _require_room(variant, first.space, memory)
    with contextlib.suppress(OutOfTime):
        for proof in itertools.chain([first], _looser_readings(variant, overrides, first.space)):
            if base := prober.climb(proof, _starts(variant, proof), _MOST_ATTEMPTS):
                return prober.refine(proof, base)
    return Probed(first, [], prober.refused(first))


def read_proof(variant: Variant, overrides: Overrides) -> Proof:
    """What the graph says, before anything has run."""
    target = variant.runner.target
    is_cpu = target.runtime == "onnxruntime" and not target.is_accelerated
    return Proof(*read_graph(variant.graph, overrides, str(variant.working.path)), variant.graph, is_cpu)


def declared_proof(variant: Variant, overrides: Overrides) -> Proof:
    """For a model that does not load, and whose nodes may mean nothing."""
    bare = onnx.ModelProto(ir_version=variant.model.ir_version, opset_import=variant.model.opset_import)
    bare.graph.input.extend(fed_inputs(variant.model.graph))
    return Proof(*read_graph(Graph(bare), overrides, str(variant.working.path)), None, is_of_target=False)


def _looser_readings(variant: Variant, overrides: Overrides, space: Space) -> Iterator[Proof]:
    if unranked := [port.name for port in variant.inputs if port.shape is None]:
        for rank in _RANKS:
            yield read_proof(variant, dataclasses.replace(overrides, ranks=dict.fromkeys(unranked, rank)))
    if (loose := read_proof(variant, dataclasses.replace(overrides, distrust_names=True))).space.labels != space.labels:
        yield loose


def valid_input(proof: Proof, like: Recipe, variant: Variant) -> Recipe | None:
    """The input inside the formula that is most like this one, and as ordinary as the formula allows."""
    space, wanted = proof.space, proof.runs
    if not (found := proof.nearest(like)):  # the value of a flag may be to blame
        ranges = [name for name in space.flags.values() if space.roles[name].kind == "range"]
        found = proof.nearest(like := like.refilled(dict.fromkeys(ranges, "lowest")))
    wishes = [
        # A size of 1 can pass by broadcasting alone.
        all_of(at_least(variable(label), 2) for label, size in like.sizes.items() if size > 1),
        *itertools.islice(dict.fromkeys(kept for _, _, kept in proof.promises(variant.outputs)), _MOST_PROMISES),
        all_of(equal(variable(side) % _ROUND_SIDE, 0) for side in space.sides),
    ]
    for wish in wishes if found else ():
        if (better := space.nearest(like, wanted & wish, space.least)) and not space.unusual_input(better):
            found, wanted = better, wanted & wish
    return found


def openings(space: Space) -> list[Recipe]:
    return [space.recipe({name: plan[dim.kind] for name, dim in space.dims.items()}) for plan in _OPENINGS]


def _starts(variant: Variant, proof: Proof) -> Iterator[Recipe]:
    space, relaxed = proof.space, variant.working.relaxed
    first, *others = openings(space)
    first = first.resized({name: size for name, size in relaxed.items() if name in space.dims})
    yield valid_input(proof, first, variant) or space.nearest(first) or first
    yield from space.sample_recipes
    yield from (valid_input(proof, recipe, variant) or recipe for recipe in others)


def _require_room(variant: Variant, space: Space, memory: int) -> None:
    smallest = space.recipe({})
    if (needed := feed_bytes(space, smallest)) > memory:
        shapes = space.shapes(smallest)
        name = max(shapes, key=lambda other: max(shapes[other], default=0))
        raise InputError(
            f"{variant.working.path}: input {name!r} is at least {list(shapes[name])}, so one feed takes "
            f"{needed / 2**30:,.2f} GiB, which is over the memory limit. Raise the limit with --memory."
        )


def _guesses(proof: Proof, recipe: Recipe) -> Iterator[Recipe]:
    """Other values, and then other sizes for the dims of one kind together and for each alone."""
    space = proof.space
    options: dict[str, list[str]] = {}
    for name, role in space.roles.items():
        numbers = (*recipe.sizes.values(), 2, 0, 32, 224, 16000) * (
            role.is_guess or role.kind in ("scalar parameter", "count")
        )
        options[name] = [*role.patterns, *map(fill, numbers)]
    for pattern in dict.fromkeys(pattern for patterns in options.values() for pattern in patterns):
        names = [name for name, patterns in options.items() if pattern in patterns]
        yield from (recipe.refilled(dict.fromkeys(group, pattern)) for group in (names, *zip(names[:4])))
    kinds = dict.fromkeys(tuple(n for n in space.dims if space.dims[n].kind == dim.kind) for dim in space.dims.values())
    groups = dict.fromkeys([*kinds, *zip(space.dims)])
    sums = map(sum, itertools.combinations(recipe.sizes.values(), 2))
    for size in dict.fromkeys((*space.landmarks, *itertools.islice(sums, 6), *_BLIND_SIZES)):
        for group in groups:
            moved = space.resized(recipe, dict.fromkeys(group, size))
            if not proof.broken_by(moved) and feed_bytes(space, moved) <= _LARGEST_GUESS_BYTES:
                yield moved


class _Prober:
    def __init__(self, variant: Variant, budget: Budget) -> None:
        self._variant = variant
        self._budget = budget
        self._outcomes: dict[object, Outcome] = {}
        self._refusals: list[tuple[Proof, Recipe, str]] = []
        self._timeouts = 0
        self._order = {name: place for place, name in enumerate(variant.graph.nodes)}

    def refused(self, proof: Proof) -> tuple[Recipe, ...]:
        own = [(said, recipe) for other, recipe, said in self._refusals if other is proof]
        first = dict(reversed(own))
        return tuple(first[said] for said, _ in Counter(said for said, _ in own).most_common())

    def run(self, space: Space, recipe: Recipe) -> Outcome:
        key = (tuple(space.shapes(recipe).values()), tuple(space.all_sizes(recipe).values()), *recipe.patterns.items())
        if key not in self._outcomes:
            if not space.admits(recipe):
                return Outcome("error")
            if self._timeouts >= _MOST_TIMEOUTS:
                raise OutOfTime
            if self._outcomes:  # one case always runs
                self._budget.check()
            self._outcomes[key] = self._variant.run(space.feed(recipe))
            self._timeouts += self._outcomes[key].status == "hang"
        return self._outcomes[key]

    def climb(self, proof: Proof, starts: Iterable[Recipe], attempts: int) -> Recipe | None:
        """After the starts, guess on from whichever input got furthest into the graph."""
        space, furthest, reached = proof.space, None, -math.inf
        pending, guessed_from = iter(starts), None
        for _ in range(attempts):
            recipe = None if guessed_from and guessed_from != furthest else next(pending, None)
            if recipe is None:
                if furthest is None or guessed_from == furthest:
                    return None
                pending, guessed_from = _guesses(proof, furthest), furthest
            elif (outcome := self.run(space, recipe)).ok:
                return recipe
            elif (depth := self._depth(proof, recipe, outcome)) > reached:
                furthest, reached = recipe, depth
        return None

    def _depth(self, proof: Proof, recipe: Recipe, outcome: Outcome) -> int:
        node = next(iter(outcome.nodes), None)
        if outcome.message:
            self._refusals.append((proof, recipe, node or outcome.said))
        return self._order.get(node or "", -1)

    def _without_failing_samples(self, space: Space, base: Recipe) -> Recipe:
        """One may pass when it is cut short, and would then hide every other fault at larger sizes."""
        if not base.uses_sample or all(self.run(space, sample).ok for sample in space.sample_recipes):
            return base
        plain = base.refilled(space.generated)
        return plain if self.run(space, plain).ok else base

    def refine(self, proof: Proof, base: Recipe) -> Probed:
        """Whatever is learnt before the time runs out is kept."""
        space, bases, refused = proof.space, [base], self.refused(proof)
        is_settled = False
        with contextlib.suppress(OutOfTime):
            space, base = calibration.calibrate(space, base, self.run)
            base = self._without_failing_samples(space, base)
            bases = [base]
            settings = [(name, pattern) for name, role in space.roles.items() for pattern in role.branches]
            for name, pattern in [setting for setting in settings if setting not in base.patterns.items()]:
                now = proof.with_space(space)
                start = base.refilled({name: pattern})
                starts = [valid_input(now, start, self._variant) or start]
                if len(bases) < _MOST_BRANCHES and (found := self.climb(now, starts, _MOST_ATTEMPTS_PER_BRANCH)):
                    bases.append(found)
            for recipe in () if proof.analysis.is_proved else bases:
                space = hidden_ties.discover(proof.with_space(space), recipe, self.run)
            is_settled = True
        if not is_settled and not proof.analysis.is_proved:  # an unseen tie would be a false alarm
            return Probed(proof, [])
        bases = [Recipe(space.recipe(recipe.sizes).sizes, recipe.patterns) for recipe in bases]
        refused = tuple(space.recipe(recipe.sizes, bases[0].patterns) for recipe in refused)
        return Probed(proof.with_space(space), bases, refused)
