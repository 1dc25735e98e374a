"""Shrinks a failing recipe, together with the nearest one that passes."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from hypothesis_onnx.inputs.landmarks import graph_sizes
from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.checks import WHATEVER_THE_INPUT
from shapefuzz.core.budget import Budget
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.core.verdicts import RAISED_KINDS, Caveat, Symptom
from shapefuzz.search.phases import is_affordable
from shapefuzz.search.runlog import Result, Suspect
from shapefuzz.search.searching import Search

_MOST_CANDIDATES = 12
_SMALL_SIZES = (1, 2, 3, 4, 5, 8, 16, 32, 64)


@dataclass
class Pair:
    failing: Recipe
    passing: Recipe | None
    symptom: Symptom
    caveat: Caveat | None
    finished: bool = False

    @property
    def dims(self) -> list[str]:
        """The dims whose sizes make the difference."""
        return list(self.failing.sizes_unlike(self.passing)) if self.passing else []

    @property
    def inputs(self) -> list[str]:
        """The inputs whose values make the difference."""
        return list(self.failing.patterns_unlike(self.passing)) if self.passing else []


def solved_pair(search: Search, suspect: Suspect, budget: Budget) -> Pair | None:
    """For a fault that breaks the formula. The solver gave its smallest input, and gives the nearest that runs."""
    space, failing, base = search.space, suspect.recipe, search.log.base_for(suspect.recipe)
    if base is None or failing.uses_sample or not search.proof.broken_by(failing):
        return None
    pair = Pair(failing, None, suspect.symptom, suspect.caveat, finished=True)
    steps = space.generation
    runs = search.proof.runs & steps.limit if steps and space.runs_past_its_positions(failing) else search.proof.runs
    nearest = space.nearest(failing, runs, space.least) or base
    small = failing.resized({name: base.sizes[name] for name in failing.sizes_unlike(nearest)})
    with contextlib.suppress(OutOfTime, Interrupted):
        candidates = (recipe for recipe in (nearest, small) if is_affordable(search, recipe))
        pair.passing = next((recipe for recipe in candidates if search.ask(recipe, "error", budget).ran), base)
    return pair


def shrink(search: Search, suspect: Suspect, budget: Budget) -> Pair:
    shrinker = _Shrinker(search, suspect, budget)
    with contextlib.suppress(OutOfTime, Interrupted):
        if suspect.symptom.kind not in WHATEVER_THE_INPUT:
            shrinker.run()
    return shrinker.pair


class _Shrinker:
    def __init__(self, search: Search, suspect: Suspect, budget: Budget) -> None:
        self.pair = Pair(suspect.recipe, None, suspect.symptom, suspect.caveat)
        self._search = search
        self._space = search.space
        self._budget = budget
        self._results: dict[Recipe, Result] = {}

    def run(self) -> None:
        self._make_ordinary()
        self.pair.passing = next(filter(self._passes, self._passing_candidates()), None)
        self._close_in()
        self._plain_values()
        for _ in range(2):
            for group in self._dim_groups():
                self._lower(group)
            self._close_in()
        self._approach()
        self.pair.finished = True

    def _result(self, recipe: Recipe) -> Result:
        if recipe not in self._results:
            self._results[recipe] = self._search.ask(recipe, self.pair.symptom.kind, self._budget)
        return self._results[recipe]

    def _passes(self, recipe: Recipe) -> bool:
        return self._result(recipe).clears(self.pair.symptom.kind)

    def _adopt(self, failing: Recipe, passing: Recipe | None) -> bool:
        """Take a pair if it shows the same fault. A failure never turns into a warning."""
        pair = self.pair
        if pair.caveat is None and 0 not in pair.failing.sizes.values() and self._space.empty_dims(failing):
            return False
        if pair.symptom.kind not in RAISED_KINDS and self._search.proof.broken_by(failing):
            return False
        if (symptom := self._result(failing).shows(pair.symptom.identity)) is None:
            return False
        caveat = self._search.caveat(failing, symptom)
        if (caveat and not pair.caveat) or (passing and not self._passes(passing)):
            return False
        pair.failing, pair.passing, pair.symptom, pair.caveat = failing, passing, symptom, caveat
        return True

    def _make_ordinary(self) -> None:
        """A warning is one only if nothing ordinary fails at its node."""
        for label in self._space.empty_dims(self.pair.failing) if self.pair.caveat else ():
            any(self._adopt(self._space.resized(self.pair.failing, {label: size}), None) for size in (2, 1))
        if base := self._search.log.base_for(self.pair.failing):
            self._adopt(self.pair.failing.refilled(base.patterns), None)
            for name, role in self._space.roles.items():  # the mildest oddity says most
                if (pattern := self.pair.failing.patterns[name]) in role.unusual:
                    milder = itertools.takewhile(pattern.__ne__, role.unusual)
                    any(self._adopt(base.refilled({name: other}), None) for other in milder)

    def _passing_candidates(self) -> Iterator[Recipe]:
        failing = self.pair.failing

        def distance(recipe: Recipe) -> tuple[bool, int, float]:
            sizes = failing.sizes_unlike(recipe)
            ratio = sum(abs(math.log((size + 1) / (recipe.sizes[name] + 1))) for name, size in sizes.items())
            unfit = bool(self._space.oddity(recipe)) or self._space.branch(recipe) != self._space.branch(failing)
            return unfit, len(sizes) + 2 * len(failing.patterns_unlike(recipe)), ratio

        kind = self.pair.symptom.kind
        results = self._search.log.results.items()
        known = [recipe for recipe, result in results if result.status == "passed" and result.clears(kind)]
        known = [recipe for recipe in known if not self._space.empty_dims(recipe)]  # any model can pass on nothing
        plain = [recipe for recipe in known if any(recipe.patterns == base.patterns for base in self._search.log.bases)]
        if failing.uses_sample and (base := self._search.log.base_for(failing)):  # cropping may just lose a bad value
            yield failing.refilled(base.patterns)
            yield failing.refilled(self._space.generated)
        if self._space.empty_dims(failing) and (near := self._search.proof.nearest(failing)):
            yield near
        yield from sorted(plain, key=distance)[:_MOST_CANDIDATES]
        yield from self._search.log.bases
        yield from sorted(known, key=distance)[:_MOST_CANDIDATES]

    def _close_in(self) -> None:
        """Leave as few differences between the two as will do."""
        pair = self.pair
        if pair.passing is None:
            return
        self._adopt(pair.failing.refilled(pair.passing.patterns).reseeded(pair.passing.seed), pair.passing)
        if not self._adopt(pair.failing.reseeded(pair.passing.seed), pair.passing):
            self._adopt(pair.failing, pair.passing.reseeded(pair.failing.seed))
        for name in pair.inputs:
            if not self._adopt(pair.failing.refilled({name: pair.passing.patterns[name]}), pair.passing):
                self._adopt(pair.failing, pair.passing.refilled({name: pair.failing.patterns[name]}))
        for label in reversed(pair.dims):
            if not self._adopt(pair.failing.resized({label: pair.passing.sizes[label]}), pair.passing):
                self._adopt(pair.failing, pair.passing.resized({label: pair.failing.sizes[label]}))

    def _both(self, sizes: dict[str, int], patterns: dict[str, str], seed: int) -> bool:
        pair = self.pair
        shared = {name: size for name, size in sizes.items() if name not in pair.dims}
        passing = pair.passing and pair.passing.resized(shared).refilled(patterns).reseeded(seed)
        return self._adopt(pair.failing.resized(sizes).refilled(patterns).reseeded(seed), passing)

    def _plain_values(self) -> None:
        """Default patterns where they will do, and generated values in place of the user's samples."""
        pair = self.pair
        for name in pair.inputs:  # nothing at all is easier to think about than nearly nothing
            if "blank" in self._space.roles[name].usual:
                self._adopt(pair.failing.refilled({name: "blank"}), pair.passing)
        plain = {name: pattern for name, pattern in self._space.generated.items() if name not in pair.inputs}
        if not self._both({}, plain, 0):
            for name, pattern in plain.items():
                if pair.failing.patterns[name] != pattern:
                    self._both({}, {name: pattern}, pair.failing.seed)
            self._both({}, {}, 0)

    def _dim_groups(self) -> Iterator[list[str]]:
        sizes = self.pair.failing.sizes
        for size in dict.fromkeys(sizes.values()):  # a fault may need two dims to be equal
            if len(equal := [name for name in sizes if sizes[name] == size]) > 1:
                yield equal
        yield from ([name] for name in sorted(sizes, key=lambda name: name in self.pair.dims))

    def _lower(self, group: list[str]) -> None:
        pair = self.pair
        allowed = self._space.dims[group[0]].sizes

        def lowers_to(size: int) -> bool:
            moved = self._space.resized(pair.failing, dict.fromkeys(group, size)).sizes
            return self._both({name: moved[name] for name in group}, {}, pair.failing.seed)

        low = 0
        for size in sorted({*map(allowed.nearest, _SMALL_SIZES)}):
            if size >= pair.failing.sizes[group[0]] or lowers_to(size):
                break
            low = size
        # Only the dims that cause the fault need their exact edge.
        if len(group) > 1 or (pair.passing and group[0] not in pair.dims):
            return
        # The edge is often one past a table, and then a large model is spared the runs of a bisection.
        for edge in sorted(graph_sizes(self._space, group[0])[2::3]):
            high = pair.failing.sizes[group[0]]
            if low < edge <= high and edge in allowed and (edge == high or lowers_to(edge)):
                low = low if edge - 1 in allowed and lowers_to(edge - 1) else edge - 1
                break
        while True:
            high = pair.failing.sizes[group[0]]
            passing = pair.passing.sizes[group[0]] if pair.passing else 0
            low = max(low, passing if passing < high else 0)
            if not low < (middle := allowed.nearest((low + high) // 2)) < high:
                break
            low = low if lowers_to(middle) else middle

    def _approach(self) -> None:
        """Bring the passing sizes up to the edge of the fault."""
        pair = self.pair
        for label in pair.dims:
            assert pair.passing
            allowed, failing = self._space.dims[label].sizes, pair.failing.sizes[label]
            steps = itertools.chain.from_iterable((failing - step, failing + step) for step in (1, 2, 3))
            for size in steps:
                nearer = size > 0 and abs(size - failing) < abs(pair.passing.sizes[label] - failing)
                if nearer and size in allowed and self._adopt(pair.failing, pair.passing.resized({label: size})):
                    break
            bad = failing
            while (middle := allowed.nearest((bad + pair.passing.sizes[label]) // 2)) not in (
                0,
                bad,
                pair.passing.sizes[label],
            ):
                if not self._adopt(pair.failing, pair.passing.resized({label: middle})):
                    bad = middle
