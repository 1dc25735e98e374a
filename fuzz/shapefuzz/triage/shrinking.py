"""Shrinks a failing recipe, together with the nearest one that passes."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator

from hypothesis_onnx.inputs.landmarks import graph_sizes
from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.core.symptoms import INPUT_INDEPENDENT, RAISED_KINDS
from shapefuzz.search.downgrade import downgrade
from shapefuzz.search.runlog import Result
from shapefuzz.triage.examples import fail_alike, one_step_from
from shapefuzz.triage.inquiry import Inquiry

_MOST_PASSING_CANDIDATES = 12
_SMALL_SIZES = (1, 2, 3, 4, 5, 8, 16, 32, 64)
# A size that passes is most often this near to the one that fails.
_NEAR_STEPS = (-1, 1, -2, 2, -3, 3)


def shrink_by_formula(inquiry: Inquiry, candidate: Fault, budget: Budget) -> Fault | None:
    """Return the fault with the nearest input that runs, or None if it must be shrunk instead.

    A generated input that breaks the formula, the proved condition under which the model runs, needs no shrinking: the
    solver gave the search the smallest such input.
    """
    oracle, failing = inquiry.oracle, candidate.failing
    space, base = oracle.space, oracle.base_for(failing)
    if base is None or failing.uses_sample or not oracle.proof.broken_by(failing):
        return None
    runs = oracle.proof.runs
    if space.generation and space.runs_past_its_positions(failing):
        runs &= space.generation.limit
    nearest = space.nearest(failing, runs, space.least) or base
    # The nearest may be too large to run, as the last size before an overflow is.
    smaller = failing.resized({name: base.sizes[name] for name in failing.sizes_unlike(nearest)})
    passing = None
    with contextlib.suppress(OutOfTime, Interrupted):
        passing = _first_that_runs(inquiry, [nearest, smaller], budget) or base
    return dataclasses.replace(candidate, passing=passing, is_shrunk=True)


def _first_that_runs(inquiry: Inquiry, recipes: list[Recipe], budget: Budget) -> Recipe | None:
    """Return the first of the recipes that is cheap enough to try and that runs without raising, or None."""
    oracle = inquiry.oracle
    for recipe in recipes:
        if oracle.workload.is_affordable(recipe, oracle.settings) and inquiry.ask(recipe, "error", budget).ran:
            return recipe
    return None


def shrink(inquiry: Inquiry, candidate: Fault, budget: Budget) -> Fault:
    """Find the smallest input that shows a fault, and the nearest that does not. If time runs out, the best so far."""
    shrinker = _Shrinker(inquiry, candidate, budget)
    with contextlib.suppress(OutOfTime, Interrupted):
        if candidate.symptom.kind not in INPUT_INDEPENDENT:
            shrinker.run()
    return shrinker.fault


class _Shrinker:
    """Each step proposes a failing and a passing recipe, and `_adopt` keeps each pair that shows the same fault."""

    def __init__(self, inquiry: Inquiry, candidate: Fault, budget: Budget) -> None:
        self.fault = candidate
        self._inquiry, self._oracle, self._space = inquiry, inquiry.oracle, inquiry.oracle.space
        self._budget = budget
        self._results: dict[Recipe, Result] = {}

    def run(self) -> None:
        """Shrink `fault` in place: find a passing recipe, make the two alike, and then make them plain and small."""
        self._make_ordinary()
        passing = next(filter(self._passes, self._passing_candidates()), None)
        self.fault = dataclasses.replace(self.fault, passing=passing)
        self._remove_differences()
        self._make_values_plain()
        for _ in range(2):  # lowering one dim may let an earlier one go lower
            for group in self._dim_groups():
                self._lower(group)
            self._remove_differences()
        for label in self.fault.dims:
            self._bring_passing_size_near(label)
        self._move_to_edge_if_it_differs()
        self.fault = dataclasses.replace(self.fault, is_shrunk=True)

    def _move_to_edge_if_it_differs(self) -> None:
        """Take the failing size next to the passing one, if the node raises there for another reason."""
        smallest = self.fault
        if smallest.symptom.kind != "error" or smallest.warning or smallest.inputs or len(smallest.dims) != 1:
            return
        failing, passing = self._both()
        edge = one_step_from(self._oracle, passing, failing, smallest.dims[0])
        if self._adopt(edge, passing) and fail_alike(self._oracle, smallest, self.fault):
            self.fault = smallest

    def _result(self, recipe: Recipe) -> Result:
        if recipe not in self._results:
            self._results[recipe] = self._inquiry.ask(recipe, self.fault.symptom.kind, self._budget)
        return self._results[recipe]

    def _passes(self, recipe: Recipe) -> bool:
        return self._result(recipe).clears(self.fault.symptom.kind)

    def _adopt(self, failing: Recipe, passing: Recipe | None) -> bool:
        """Make these two recipes the current pair if one shows the same fault and the other passes. Return whether so.

        A failure is never traded for a mere warning, or for an input that is empty.
        """
        fault = self.fault
        is_ordinary_failure = fault.warning is None and 0 not in fault.failing.sizes.values()
        if is_ordinary_failure and self._space.empty_dims(failing):
            return False
        # Outside the formula, a model runs only by the optimiser's luck, and its numbers mean nothing.
        if fault.symptom.kind not in RAISED_KINDS and self._oracle.proof.broken_by(failing):
            return False
        symptom = self._result(failing).shows(fault.symptom.identity)
        if symptom is None:
            return False
        warning = downgrade(self._oracle, failing, symptom)
        if warning and not fault.warning:
            return False
        if passing and not self._passes(passing):
            return False
        self.fault = dataclasses.replace(fault, failing=failing, passing=passing, symptom=symptom, warning=warning)
        return True

    def _make_ordinary(self) -> None:
        """Make the failing recipe less extreme where the fault still shows: no empty axis, and everyday values.

        A fault that shows on such an input is no mere warning. A dim that stays empty is one that the fault needs.
        """
        for label in self._space.empty_dims(self.fault.failing):
            for size in (2, 1):
                filled = self._space.resized(self.fault.failing, {label: size})
                # A dim that a constraint holds to another can be filled only together with that one.
                if self._adopt(self._space.nearest(filled, keep=[label]) or filled, None):
                    break
        base = self._oracle.base_for(self.fault.failing)
        if base is None:
            return
        self._adopt(self.fault.failing.refilled(base.patterns), None)
        for name, role in self._space.roles.items():  # the mildest of the unusual patterns says most
            unusual, pattern = list(role.unusual), self.fault.failing.patterns[name]
            milder = unusual[: unusual.index(pattern)] if pattern in unusual else []
            for other in milder:
                if self._adopt(base.refilled({name: other}), None):
                    break

    def _passing_candidates(self) -> Iterator[Recipe]:
        """Yield recipes that may pass, those most like the failing one first."""
        oracle, space, failing = self._oracle, self._space, self.fault.failing
        base = oracle.base_for(failing)
        if failing.uses_sample and base:  # to crop a sample may just lose a bad value, so values are changed first
            yield failing.refilled(base.patterns)
            yield failing.refilled(space.generated)
        if space.empty_dims(failing) and (near := oracle.proof.nearest(failing)):
            yield near
        known = [
            recipe
            for recipe, result in self._inquiry.results.items()
            # Any model can pass on an empty input, so that shows nothing.
            if result.status == "passed" and result.clears(self.fault.symptom.kind) and not space.empty_dims(recipe)
        ]
        known.sort(key=self._distance)
        plain = [recipe for recipe in known if any(recipe.patterns == each.patterns for each in oracle.bases)]
        yield from plain[:_MOST_PASSING_CANDIDATES]
        yield from oracle.bases
        yield from known[:_MOST_PASSING_CANDIDATES]

    def _distance(self, recipe: Recipe) -> tuple[bool, int, float]:
        """Return a key that sorts first the recipes that are most like the failing one.

        It holds whether the recipe has unusual values or takes another branch, how many things differ, and by what
        factors the sizes do. A different pattern of values counts as two different sizes.
        """
        space, failing = self._space, self.fault.failing
        sizes = failing.sizes_unlike(recipe)
        is_unfit = bool(space.unusual_input(recipe)) or space.branch(recipe) != space.branch(failing)
        differences = len(sizes) + 2 * len(failing.patterns_unlike(recipe))
        log_distance = sum(abs(math.log((size + 1) / (recipe.sizes[name] + 1))) for name, size in sizes.items())
        return is_unfit, differences, log_distance

    def _both(self) -> tuple[Recipe, Recipe]:
        """The failing and the passing recipe as they are now. Each `_adopt` may change them."""
        assert self.fault.passing
        return self.fault.failing, self.fault.passing

    def _remove_differences(self) -> None:
        """Make the failing and the passing recipe differ in as little as possible, so that the rest explains the fault.

        For the seed, each input's values and each size, the failing recipe tries what the passing one has. If the fault
        is then lost, the passing recipe tries what the failing one has.
        """
        if self.fault.passing is None:
            return
        failing, passing = self._both()
        self._adopt(failing.refilled(passing.patterns).reseeded(passing.seed), passing)
        failing, passing = self._both()
        if not self._adopt(failing.reseeded(passing.seed), passing):
            self._adopt(failing, passing.reseeded(failing.seed))
        for name in self.fault.inputs:
            failing, passing = self._both()
            if not self._adopt(failing.refilled({name: passing.patterns[name]}), passing):
                self._adopt(failing, passing.refilled({name: failing.patterns[name]}))
        for label in reversed(self.fault.dims):
            failing, passing = self._both()
            if not self._adopt(failing.resized({label: passing.sizes[label]}), passing):
                self._adopt(failing, passing.resized({label: failing.sizes[label]}))

    def _change_both(self, sizes: dict[str, int], patterns: dict[str, str], seed: int) -> bool:
        """Give both recipes these sizes, value patterns and seed, and return whether the new pair was adopted.

        In the dims where the two differ, the passing recipe keeps its own size, since that is what makes it pass.
        """
        fault = self.fault
        shared = {name: size for name, size in sizes.items() if name not in fault.dims}
        passing = fault.passing and fault.passing.resized(shared).refilled(patterns).reseeded(seed)
        return self._adopt(fault.failing.resized(sizes).refilled(patterns).reseeded(seed), passing)

    def _make_values_plain(self) -> None:
        """Take default patterns where they will do, and generated values in place of the user's samples."""
        for name in self.fault.inputs:  # nothing at all is easier to think about than nearly nothing
            if "blank" in self._space.roles[name].usual:
                self._adopt(self.fault.failing.refilled({name: "blank"}), self.fault.passing)
        plain = {name: pattern for name, pattern in self._space.generated.items() if name not in self.fault.inputs}
        if self._change_both({}, plain, seed=0):
            return
        for name, pattern in plain.items():
            if self.fault.failing.patterns[name] != pattern:
                self._change_both({}, {name: pattern}, self.fault.failing.seed)
        self._change_both({}, {}, seed=0)

    def _dim_groups(self) -> Iterator[list[str]]:
        """Yield the groups of dims to lower: first those of equal size together, and then each dim alone.

        A fault may need two dims to be equal. The dims in which the two recipes differ come last.
        """
        sizes = self.fault.failing.sizes
        for size in dict.fromkeys(sizes.values()):
            equal = [name for name in sizes if sizes[name] == size]
            if len(equal) > 1:
                yield equal
        for name in sorted(sizes, key=lambda name: name in self.fault.dims):
            yield [name]

    def _lowers_to(self, group: list[str], size: int) -> bool:
        """Give these dims a smaller size, and return whether the fault still shows."""
        moved = self._space.resized(self.fault.failing, dict.fromkeys(group, size)).sizes
        return self._change_both({name: moved[name] for name in group}, {}, self.fault.failing.seed)

    def _lower(self, group: list[str]) -> None:
        """Lower a group of equal dims to the first small size at which the fault still shows.

        A single dim that brings the fault on is then bisected to its smallest failing size. No other is worth the runs.
        """
        label = group[0]
        # The largest size that is known to be too small.
        low = 0
        for size in sorted(set(map(self._space.dims[label].sizes.nearest, _SMALL_SIZES))):
            if size >= self.fault.failing.sizes[label] or self._lowers_to(group, size):
                break
            low = size
        causes_the_fault = self.fault.passing is None or label in self.fault.dims
        if len(group) == 1 and causes_the_fault:
            self._bisect(label, self._try_table_ends(label, low))

    def _try_table_ends(self, label: str, low: int) -> int:
        """Try the sizes just past the graph's own numbers, and return the largest size known to be too small to fail.

        `low` is that size so far. A table of 512 positions first fails at 513, so this often spares a large model a
        bisection.
        """
        allowed = self._space.dims[label].sizes
        # The graph's sizes come in threes: one less than a number of the graph, that number, and one more.
        just_past_ends = graph_sizes(self._space, label)[2::3]
        for edge in sorted(just_past_ends):
            high = self.fault.failing.sizes[label]
            if not low < edge <= high or edge not in allowed:
                continue
            if edge == high or self._lowers_to([label], edge):
                is_lower_still = edge - 1 in allowed and self._lowers_to([label], edge - 1)
                return low if is_lower_still else edge - 1
        return low

    def _bisect(self, label: str, low: int) -> None:
        """Find the smallest failing size above `low`, which is known to be too small."""
        allowed = self._space.dims[label].sizes
        while True:
            high = self.fault.failing.sizes[label]
            if self.fault.passing and self.fault.passing.sizes[label] < high:
                low = max(low, self.fault.passing.sizes[label])
            middle = allowed.nearest((low + high) // 2)
            if not low < middle < high:
                return
            if not self._lowers_to([label], middle):
                low = middle

    def _bring_passing_size_near(self, label: str) -> None:
        """Move the passing size towards the failing one: by a few steps from that one, or else by bisection."""
        allowed, bad = self._space.dims[label].sizes, self.fault.failing.sizes[label]

        def good() -> int:
            return self._both()[1].sizes[label]

        def passes_at(size: int) -> bool:
            failing, passing = self._both()
            return self._adopt(failing, passing.resized({label: size}))

        for step in _NEAR_STEPS:
            size = bad + step
            if size > 0 and abs(step) < abs(good() - bad) and size in allowed and passes_at(size):
                break
        while True:
            middle = allowed.nearest((bad + good()) // 2)
            if middle in (0, bad, good()):
                return
            if not passes_at(middle):
                bad = middle
