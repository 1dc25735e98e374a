"""Finds a first input that runs. The solver proposes it, and guesses take over only where the analysis is blind."""

import contextlib
import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.inference import read_graph
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import fill
from hypothesis_onnx.inputs.space import DimKind, Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import fed_inputs
from hypothesis_onnx.shapes.conditions import Condition, all_of, at_least, equal
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.checks import ORDINARY_FILLER
from shapefuzz.core.budget import Budget
from shapefuzz.core.stopping import OutOfTime
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search import calibration, hidden_ties
from shapefuzz.search.other_ways import other_ways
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
# For an integer whose meaning is unknown: a count, a switch, a side of a picture, a sample rate.
_BLIND_VALUES = (2, 0, 32, 224, 16000)
_MOST_SUMS = 6
# Beyond this many inputs, they take a guessed pattern only together.
_FEW_INPUTS = 4
_MOST_ATTEMPTS = 600
_MOST_ATTEMPTS_PER_BRANCH = 100
_MOST_BRANCHES = 8
_MOST_TIMEOUTS = 4
_MOST_PROMISES = 8
_MOST_OTHER_WAYS = 8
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
    """Find the bases of a search: a small input that runs, for each branch of the model.

    If nothing runs under the first reading of the inputs, looser ones are tried.
    """
    prober = _Prober(variant, budget)
    _require_room(variant, first.space, memory)
    with contextlib.suppress(OutOfTime):
        for proof in itertools.chain([first], _looser_readings(variant, overrides, first.space)):
            base = prober.climb(proof, _starts(variant, proof), _MOST_ATTEMPTS)
            if base:
                return prober.refine(proof, base)
    return Probed(first, [], prober.refused(first))


def read_proof(variant: Variant, overrides: Overrides) -> Proof:
    """Return what the graph says, before anything has run."""
    target = variant.runner.target
    is_cpu = target.runtime == "onnxruntime" and not target.is_accelerated
    space, analysis = read_graph(variant.graph, overrides, str(variant.working.path))
    return Proof(space, analysis, variant.graph, is_of_target=is_cpu)


def declared_proof(variant: Variant, overrides: Overrides) -> Proof:
    """Return what the signature alone says, for a model that does not load and whose nodes may mean nothing."""
    bare = onnx.ModelProto(ir_version=variant.model.ir_version, opset_import=variant.model.opset_import)
    bare.graph.input.extend(fed_inputs(variant.model.graph))
    space, analysis = read_graph(Graph(bare), overrides, str(variant.working.path))
    return Proof(space, analysis, None, is_of_target=False)


def _looser_readings(variant: Variant, overrides: Overrides, space: Space) -> Iterator[Proof]:
    """Yield readings with other ranks for inputs that declare none, and then one in which names tie nothing."""
    unranked = [port.name for port in variant.inputs if port.shape is None]
    if unranked:
        for rank in _RANKS:
            yield read_proof(variant, dataclasses.replace(overrides, ranks=dict.fromkeys(unranked, rank)))
    loose = read_proof(variant, dataclasses.replace(overrides, distrust_names=True))
    if loose.space.labels != space.labels:
        yield loose


def _require_room(variant: Variant, space: Space, memory: int) -> None:
    """Raise InputError if even the smallest feed is over the memory limit."""
    smallest = space.recipe({})
    needed = feed_bytes(space, smallest)
    if needed > memory:
        shapes = space.shapes(smallest)
        name = max(shapes, key=lambda other: max(shapes[other], default=0))
        raise InputError(
            f"{variant.working.path}: input {name!r} is at least {list(shapes[name])}, so one feed takes "
            f"{needed / 2**30:,.2f} GiB, which is over the memory limit. Raise the limit with --memory."
        )


# What the solver proposes.


def openings(space: Space) -> list[Recipe]:
    """Return a few inputs of customary sizes, from which the search for one that runs starts."""
    return [space.recipe({label: plan[dim.kind] for label, dim in space.dims.items()}) for plan in _OPENINGS]


def valid_input(proof: Proof, like: Recipe, variant: Variant) -> Recipe | None:
    """Return the input inside the formula that is most like this one, and as ordinary as the formula allows."""
    space = proof.space
    found = proof.nearest(like)
    if found is None:  # the value of a flag may be to blame
        ranges = [name for name in space.flags.values() if space.roles[name].kind == "range"]
        like = like.refilled(dict.fromkeys(ranges, "lowest"))
        found = proof.nearest(like)
    if found is None:
        return None
    granted = proof.runs
    for wish in _wishes(proof, like, variant):
        better = space.nearest(like, granted & wish, space.least)
        if better and not space.unusual_input(better):
            found = better
            granted &= wish
    return found


def _wishes(proof: Proof, like: Recipe, variant: Variant) -> Iterator[Condition]:
    """Yield what an ordinary input should meet, the most important first."""
    space = proof.space
    if space.declarations_in_force:
        yield space.intended
    # A size of 1 can pass by broadcasting alone.
    yield all_of(at_least(variable(label), 2) for label, size in like.sizes.items() if size > 1)
    promises = dict.fromkeys(kept for _, _, kept in proof.promises(variant.outputs))
    yield from itertools.islice(promises, _MOST_PROMISES)
    yield all_of(equal(variable(side) % _ROUND_SIDE, 0) for side in space.sides)


def _starts(variant: Variant, proof: Proof) -> Iterator[Recipe]:
    """Yield the inputs to try before any guess: the solver's answer, the user's samples, and its other answers."""
    space = proof.space
    first, *others = openings(space)
    first = first.resized({label: size for label, size in variant.working.relaxed.items() if label in space.dims})
    yield valid_input(proof, first, variant) or space.nearest(first) or first
    yield from space.sample_recipes
    if space.batch is None:  # a first axis that was only guessed to be the batch may be a length, for which 1 is short
        guessed = [label for label, dim in space.dims.items() if dim.kind == "batch"]
        longer = space.resized(first, dict.fromkeys(guessed, _OPENINGS[0]["length"]))
        yield valid_input(proof, longer, variant) or longer
    for recipe in others:
        yield valid_input(proof, recipe, variant) or recipe


# Guesses.


def _guesses(proof: Proof, recipe: Recipe) -> Iterator[Recipe]:
    yield from _other_values(proof.space, recipe)
    yield from _other_sizes(proof, recipe)


def _other_values(space: Space, recipe: Recipe) -> Iterator[Recipe]:
    """Yield each pattern for all the inputs that take it, and then for the first few of them alone."""
    numbers = [fill(value) for value in (*recipe.sizes.values(), *_BLIND_VALUES)]
    takers: dict[str, list[str]] = {}
    for name, role in space.roles.items():
        patterns = list(role.patterns)
        if role.is_guess or role.kind in ("scalar parameter", "count"):
            patterns += numbers
        for pattern in dict.fromkeys(patterns):
            takers.setdefault(pattern, []).append(name)
    for pattern, names in takers.items():
        yield recipe.refilled(dict.fromkeys(names, pattern))
        for name in names[:_FEW_INPUTS]:
            yield recipe.refilled({name: pattern})


def _other_sizes(proof: Proof, recipe: Recipe) -> Iterator[Recipe]:
    """Yield each size for the dims of one kind together, and then for each dim alone."""
    space = proof.space
    by_kind: dict[DimKind, list[str]] = {}
    for label, dim in space.dims.items():
        by_kind.setdefault(dim.kind, []).append(label)
    groups = dict.fromkeys([*map(tuple, by_kind.values()), *((label,) for label in space.dims)])
    pairs = itertools.islice(itertools.combinations(recipe.sizes.values(), 2), _MOST_SUMS)
    sizes = dict.fromkeys([*space.landmarks, *map(sum, pairs), *_BLIND_SIZES])
    for size, group in itertools.product(sizes, groups):
        moved = space.resized(recipe, dict.fromkeys(group, size))
        if not proof.broken_by(moved) and feed_bytes(space, moved) <= _LARGEST_GUESS_BYTES:
            yield moved


def _in_free_dims(space: Space, recipe: Recipe) -> Recipe:
    """Return a recipe without the dims that new ties have taken away."""
    return Recipe(space.recipe(recipe.sizes).sizes, recipe.patterns)


class _Refusal(NamedTuple):
    proof: Proof
    recipe: Recipe
    # The node that refused, or else what the runtime said.
    place: str


class _Prober:
    """Runs inputs within a budget, and none twice."""

    def __init__(self, variant: Variant, budget: Budget) -> None:
        self._variant = variant
        self._budget = budget
        self._outcomes: dict[object, Outcome] = {}
        self._refusals: list[_Refusal] = []
        self._timeouts = 0
        self._order = {name: place for place, name in enumerate(variant.graph.nodes)}

    def refused(self, proof: Proof) -> tuple[Recipe, ...]:
        """Return the first input that each node refused under this reading, the commonest refusal first."""
        first: dict[str, Recipe] = {}
        counts: Counter[str] = Counter()
        for refusal in self._refusals:
            if refusal.proof is proof:
                first.setdefault(refusal.place, refusal.recipe)
                counts[refusal.place] += 1
        return tuple(first[place] for place, _ in counts.most_common())

    def run(self, space: Space, recipe: Recipe) -> Outcome:
        """Return the outcome of a recipe. Raises OutOfTime once the budget is spent, or too many runs have hung."""
        key = (tuple(space.shapes(recipe).values()), tuple(space.all_sizes(recipe).values()), *recipe.patterns.items())
        if key in self._outcomes:
            return self._outcomes[key]
        if not space.admits(recipe):
            return Outcome("error")
        if self._timeouts >= _MOST_TIMEOUTS:
            raise OutOfTime
        if self._outcomes:  # one case always runs
            self._budget.check()
        # Without a filler, a NaN from memory that nothing wrote would be blamed on our values.
        outcome = self._outcomes[key] = self._variant.run(space.feed(recipe), filler=ORDINARY_FILLER)
        if outcome.status == "hang":
            self._timeouts += 1
        return outcome

    def climb(self, proof: Proof, starts: Iterable[Recipe], attempts: int) -> Recipe | None:
        """Return an input that runs, or None if none is found in so many attempts.

        The starts are tried first. Then sizes and values are guessed, always from the input that got furthest into the
        graph before a node refused it.
        """
        pending, is_guessing = iter(starts), False
        furthest, reached = None, -math.inf
        for _ in range(attempts):
            recipe = next(pending, None)
            if recipe is None:
                if is_guessing or furthest is None:
                    return None
                pending, is_guessing = _guesses(proof, furthest), True
                continue
            outcome = self.run(proof.space, recipe)
            if outcome.ok:
                return recipe
            depth = self._note_refusal(proof, recipe, outcome)
            if depth > reached:
                furthest, reached = recipe, depth
                if is_guessing:
                    pending = _guesses(proof, furthest)
        return None

    def _note_refusal(self, proof: Proof, recipe: Recipe, outcome: Outcome) -> int:
        """Remember a run that failed, and return how far into the graph it got."""
        node = next(iter(outcome.nodes), None)
        if outcome.message:
            self._refusals.append(_Refusal(proof, recipe, node or outcome.said))
        return self._order.get(node or "", -1)

    def refine(self, proof: Proof, base: Recipe) -> Probed:
        """Correct the roles, find a base for each branch, and look for hidden ties, as far as the time allows."""
        space, bases, refused = proof.space, [base], self.refused(proof)
        try:
            space, base = calibration.calibrate(space, base, self.run)
            bases = [self._without_failing_samples(space, base)]
            for found in self._in_other_branches(proof.with_space(space), bases[0]):
                bases.append(found)  # one by one, so that those found in time are kept
            if not proof.analysis.is_proved:
                for recipe in bases:
                    space = hidden_ties.discover(proof.with_space(space), _in_free_dims(space, recipe), self.run)
        except OutOfTime:
            if not proof.analysis.is_proved:  # an unseen tie would be a false alarm
                return Probed(proof, [])
        bases = [_in_free_dims(space, recipe) for recipe in bases]
        refused = tuple(space.recipe(recipe.sizes, bases[0].patterns) for recipe in refused)
        return Probed(self._after_other_ways(proof.with_space(space), bases[0]), bases, refused)

    def _without_failing_samples(self, space: Space, base: Recipe) -> Recipe:
        """Prefer generated values to a failing sample. Cut short it may pass, and hide faults at larger sizes."""
        if not base.uses_sample or all(self.run(space, sample).ok for sample in space.sample_recipes):
            return base
        plain = base.refilled(space.generated)
        return plain if self.run(space, plain).ok else base

    def _in_other_branches(self, proof: Proof, base: Recipe) -> Iterator[Recipe]:
        """Yield an input that runs for each other setting of each input that selects a branch."""
        count = 1
        for name, role in proof.space.roles.items():
            for pattern in role.branches:
                if pattern == base.patterns[name] or count == _MOST_BRANCHES:
                    continue
                like = base.refilled({name: pattern})
                start = valid_input(proof, like, self._variant) or like
                found = self.climb(proof, [start], _MOST_ATTEMPTS_PER_BRANCH)
                if found:
                    count += 1
                    yield found

    def _after_other_ways(self, proof: Proof, base: Recipe) -> Proof:
        """Run sizes off the ties that the formula admits. One that fails withdraws the proof, and confirms the tie."""
        if not proof.covers_target or not proof.has_plain_values(base):
            return proof
        with contextlib.suppress(OutOfTime):
            for way in itertools.islice(other_ways(proof, base), _MOST_OTHER_WAYS):
                if self.run(way.space, way.recipe).status in ("error", "crash"):
                    space = proof.space
                    observed = dataclasses.replace(space.ties[way.label], basis=Basis.OBSERVED)
                    proof = proof.with_space(dataclasses.replace(space, ties={**space.ties, way.label: observed}))
                    proof.disputed.append(way.recipe)
                    break
        return proof
