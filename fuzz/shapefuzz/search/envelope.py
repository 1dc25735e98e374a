"""Which sizes of each dim passed and which failed, read from the run log in the light of the rules."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import EMPTY
from hypothesis_onnx.shapes.conditions import Condition, between
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import is_impossible
from hypothesis_onnx.shapes.sizes import text, variable
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.checks import COMPARING_KINDS, COSTLY_KINDS
from shapefuzz.core.results import DimReport, Grid, Ranges
from shapefuzz.core.rules import Limit, joined
from shapefuzz.core.symptoms import Identity
from shapefuzz.core.tangled import is_tangled
from shapefuzz.search.accepting import spec_of
from shapefuzz.search.boundaries import grid_dims
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Result, RunLog, showing

# A gap between two sizes is filled only after the rules were evaluated at every size in it.
_WIDEST_GAP = 2**20


class Envelope:
    """Makes the table of sizes in a report. A base is a small input that runs, and "plain" values are a base's."""

    def __init__(
        self,
        oracle: Oracle,
        log: RunLog,
        observed: Iterable[Limit] = (),
        of_values: Collection[Identity] = (),
        unruly: Collection[str] = (),
        of_other_dims: Collection[Identity] = (),
        of_guesses: Collection[Identity] = (),
    ) -> None:
        """`observed` are limits that only running showed. `of_values` are the faults that say nothing about a size.

        The `unruly` dims bring on a failure by no known rule, so nothing is known between two sizes that passed.
        `of_other_dims` are the faults of mixing for which the size of the batch is not to blame. `of_guesses` are
        the errors for which values that we guessed may be.
        """
        self._of_guesses = of_guesses
        self._of_other_dims = of_other_dims
        self._unruly = unruly
        self._log = log
        self._space = oracle.space
        self._proof = oracle.proof
        self._bases = oracle.bases
        self._limits = [*oracle.proof.limits, *observed]
        self._of_values = of_values
        # Once one of these checks has found a failure, a size passes only if that check was made.
        self._needed_checks = {kind for kind, _ in log.failures} & (COSTLY_KINDS | COMPARING_KINDS)
        self._plain_patterns = [base.patterns for base in self._bases]
        self._points = {recipe: self._space.point(recipe) for recipe in log.results}
        self._passing = [recipe for recipe, result in log.results.items() if self._counts_as_passed(recipe, result)]
        self._failing = [recipe for recipe, result in log.results.items() if self._counts_as_failed(recipe, result)]
        self._nothing_passed = all(map(self._space.empty_dims, self._passing))
        self._ruled_out: dict[tuple[str, int, int], bool] = {}

    def dims(self) -> dict[str, DimReport]:
        """Return a report on each label, in the order of the signature."""
        reports = {label: self._free_dim(label) for label in self._space.dims}
        for label in self._space.ties:
            reports[label] = self._tied_dim(label, reports)
        return {label: reports[label] for label in dict.fromkeys([*self._space.labels.values(), *reports])}

    def grid(self) -> Grid | None:
        """Return the cases that differ from the first base only in the two dims that say most together."""
        pair = grid_dims(self._space)
        if len(pair) < 2 or not self._bases:
            return None
        (down, across), base = pair, self._bases[0]
        cells = set()
        for recipes, has_passed in ((self._passing, True), (self._failing, False)):
            for recipe in recipes:
                if recipe.resized({label: base.sizes[label] for label in pair}) == base:
                    cells.add((recipe.sizes[across], recipe.sizes[down], has_passed))
        return Grid(across, down, tuple(sorted(cells)))

    # What one case says about its sizes.

    def _counts_as_passed(self, recipe: Recipe, result: Result) -> bool:
        """Whether a case is evidence that its sizes work: it passed the checks that matter, within the limits."""
        if result.status != "passed":
            return False
        if self._space.empty_dims(recipe):
            return True
        if self._needed_checks and recipe.patterns not in self._plain_patterns:
            return False  # on a blank input, wrong numbers may come out right
        return all(map(result.clears, self._needed_checks)) and not self._breaks_a_limit(recipe)

    def _counts_as_failed(self, recipe: Recipe, result: Result) -> bool:
        """Whether a case is evidence that its sizes do not work. A fault that only its values bring on is not."""
        if result.status == "failed" and self._space.runs_past_its_positions(recipe):
            return self._breaks_a_limit(recipe)
        if result.status != "failed" or self._space.unusual_input(recipe) not in (None, EMPTY):
            return False
        faults = [symptom.identity for symptom in result.symptoms if not symptom.warning]
        if faults and all(fault in self._of_guesses for fault in faults):
            return self._breaks_a_limit(recipe) and not self._space.empty_dims(recipe)
        is_of_values = bool(faults) and all(fault in self._of_values for fault in faults)
        return not is_of_values or bool(self._space.empty_dims(recipe)) or self._breaks_a_limit(recipe)

    def _breaks_a_limit(self, recipe: Recipe) -> bool:
        return not all(limit.condition.holds(self._points[recipe]) for limit in self._limits)

    # What the limits say about one dim.

    def _limits_on(self, label: str) -> list[Limit]:
        return [limit for limit in self._limits if label in limit.demand.variables]

    def _rule_for(self, label: str) -> Condition:
        return joined(self._limits_on(label))

    def _is_ruled_out(self, label: str, low: int, high: int) -> bool:
        """Return whether no sizes of the other dims, and no flags, make any size in this span work."""
        key = label, low, high
        if key not in self._ruled_out:
            there = between(variable(label), low, high) & self._proof.analysis.paths[0].always
            rule, least = self._rule_for(label), self._proof.least
            # Little can be proved of a tangled rule, so there it is enough that the solver finds no way out.
            has_no_solution = is_tangled(rule) and solve(rule & there, least=least) is None
            self._ruled_out[key] = has_no_solution or is_impossible(rule, there, least)
        return self._ruled_out[key]

    def _period(self, label: str) -> int | None:
        """Return the number whose multiples all pass, where other sizes fail."""
        members = size_set(joined(limit for limit in self._limits if limit.dim == label))
        return members.period if members and members.period > 1 and 0 in members.residues else None

    def _proved_sizes(self, label: str) -> str | None:
        """Return the sizes at which the graph is proved to run, unless other dims or flags have a say in that."""
        own = [limit for limit in self._proof.limits if label in limit.demand.variables]
        if not self._proof.covers_target or any(limit.dim is None for limit in own):
            return None
        sizes, dim = spec_of(joined(own), self._space.least[label]), self._space.dims[label]
        has_step_in_its_name = not dim.stated and dim.sizes.spans[0].step > 1
        if sizes and has_step_in_its_name:
            sizes = sizes.intersection(dim.sizes)
        return str(sizes) if sizes else None

    def _declared(self, label: str) -> tuple[int, int | None] | None:
        sizes = self._space.declared_range(label)
        return (sizes.low, sizes.high) if sizes else None

    # The report on one dim.

    def _free_dim(self, label: str) -> DimReport:
        """Return the sizes of one dim that passed and failed.

        A size that ever passed is not listed as failed, unless it is a batch whose samples were seen to mix. No larger
        batch is then listed as passed, since more samples only make the mixing harder to see.
        """
        mixed = self._mixed_sizes if self._is_batch(label) else set()
        passing = [each for each in self._with_no_other_empty(label, self._passing) if not self._has_mixed_batch(each)]
        if any(self._space.empty_dims(recipe) == [label] for recipe in self._crashes):
            passing = [recipe for recipe in passing if recipe.sizes[label]]  # that 0 passed elsewhere does not clear it
        passed = {recipe.sizes[label] for recipe in passing}
        neighbours = {_without(recipe, label) for recipe in passing}
        blamed = [recipe for recipe in self._failing if self._is_blamed(label, recipe, neighbours)]
        on_plain_values = self._failing_on_plain_values(label)
        blamed += [recipe for recipe in on_plain_values if _without(recipe, label) in neighbours]
        failed = {recipe.sizes[label] for recipe in blamed} - passed
        failed |= mixed
        not_clear = (failed | {recipe.sizes[label] for recipe in on_plain_values}) - passed
        if mixed:
            mixes_every_batch = self._mixes_every_batch()
            first_in_doubt = 2 if mixes_every_batch else min(mixed)
            passing = [recipe for recipe in passing if recipe.sizes[label] < first_in_doubt]
            if mixes_every_batch:
                passed = {size for size in passed if size < first_in_doubt}
        return DimReport(
            passed=self._passed_ranges(label, passing, not_clear),
            failed=self._failed_ranges(label, failed, passed),
            multiple_of=self._period(label),
            branches=self._branches(label),
            proved=self._proved_sizes(label),
            declared=self._declared(label),
            depends_on=self._partners(label),
        )

    def _partners(self, label: str) -> tuple[str, ...]:
        """Return the other dims of each limit on this dim that some run has broken. They decide if a size works."""
        names = joined(limit for limit in self._broken_couplings if label in limit.demand.variables).variables
        return tuple(other for other in self._space.dims if other in names and other != label)

    @cached_property
    def _broken_couplings(self) -> set[Limit]:
        """The limits on several dims that a run has broken, where no one dim was to blame by itself."""
        couplings: set[Limit] = set()
        for recipe in self._failing:
            broken = [limit for limit in self._limits if not limit.condition.holds(self._points[recipe])]
            if not self._space.empty_dims(recipe) and not any(limit.dim for limit in broken):
                couplings.update(broken)
        return couplings

    @cached_property
    def _crashes(self) -> list[Recipe]:
        """The cases that crashed, but for those with an empty dim that break a limit on their other dims too."""
        results = self._log.results
        failing = [recipe for recipe in self._failing if not self._proof.fails_beside_empty_dims(recipe)]
        return [recipe for recipe in failing if any(symptom.kind == "crash" for symptom in results[recipe].symptoms)]

    def _has_mixed_batch(self, recipe: Recipe) -> bool:
        """Whether samples were seen to mix at a case's batch. That it passed then says nothing of its other sizes."""
        rows = self._proof.rows
        return rows is not None and recipe.sizes.get(rows.dim) in self._mixed_sizes

    def _mixes_every_batch(self) -> bool:
        """Whether samples were seen to mix at a node that works along every batch. Only a batch of 1 is then safe."""
        return any(map(self._is_along_every_batch, self._log.failures))

    @cached_property
    def _mixed_sizes(self) -> set[int]:
        """The sizes of the batch at which samples mixed with no rule to explain it.

        Other values may hide the mixing, so a case that passed at such a size does not clear it.
        """
        rows = self._proof.rows
        if rows is None or rows.dim not in self._space.dims:
            return set()
        sizes = set()
        for recipe, result in self._log.results.items():
            mixing = [symptom for symptom in result.symptoms if symptom.kind == "batch_mixing" and not symptom.warning]
            has_mixed = any(symptom.identity not in self._of_other_dims for symptom in mixing)
            is_ordinary = has_mixed and result.status == "failed" and not self._space.unusual_input(recipe)
            if is_ordinary and not self._breaks_a_limit(recipe):
                sizes.add(recipe.sizes[rows.dim])
        return sizes

    def _tied_dim(self, label: str, free_dims: dict[str, DimReport]) -> DimReport:
        """Return the report on a dim that follows from others. One that equals a free dim shares its ranges."""
        root = self._space.formula(label)
        report = free_dims[root] if isinstance(root, str) else DimReport(self._passed_ranges(label, self._passing))
        tied_to = text(self._space.ties[label].size, self._space.reading_order)
        return dataclasses.replace(report, tied_to=tied_to, branches={}, declared=self._declared(label))

    def _with_no_other_empty(self, label: str, recipes: Iterable[Recipe]) -> list[Recipe]:
        """Leave out the cases in which another dim is empty, since nearly anything passes beside that."""
        return [recipe for recipe in recipes if set(self._space.empty_dims(recipe)) <= {label}]

    def _is_blamed(self, label: str, recipe: Recipe, passing_neighbours: set[Recipe]) -> bool:
        """Return whether a case failed for the size of this dim, and not on account of another."""
        empty = self._space.empty_dims(recipe)
        if empty:
            return empty == [label]
        if self._breaks_a_limit(recipe):
            size = recipe.sizes[label]
            return not self._rule_for(label).holds(self._points[recipe]) and self._is_ruled_out(label, size, size)
        faults = [symptom.identity for symptom in self._log.results[recipe].symptoms if not symptom.warning]
        if faults and not any(self._may_follow(fault, label) for fault in faults):
            return False
        return _without(recipe, label) in passing_neighbours or self._nothing_passed

    def _may_follow(self, fault: Identity, label: str) -> bool:
        """Whether the size of a dim may be what brings a fault on."""
        if self._is_along_every_batch(fault):
            return self._is_batch(label)
        return fault not in self._of_values and not (self._is_batch(label) and fault in self._of_other_dims)

    def _is_along_every_batch(self, fault: Identity) -> bool:
        """Whether it is mixing at a node that works along the batch, whatever the other dims are."""
        kind, node = fault
        return kind == "batch_mixing" and self._proof.works_along_every_batch(node)

    def _is_batch(self, label: str) -> bool:
        return self._proof.rows is not None and label == self._proof.rows.dim

    def _failing_on_plain_values(self, label: str) -> list[Recipe]:
        """Return the cases in which a fault of the values showed with plain ones. No passed range may span them."""
        recipes = []
        for fault in self._of_values:
            if self._is_along_every_batch(fault) and not self._is_batch(label):
                continue
            for recipe in showing(self._log.results, fault):
                if recipe.patterns in self._plain_patterns and not self._space.unusual_input(recipe):
                    recipes.append(recipe)
        return recipes

    def _passed_ranges(self, label: str, recipes: Iterable[Recipe], not_clear: Collection[int] = ()) -> Ranges:
        """Join the sizes that passed into ranges, across gaps in which nothing failed and the rules hold throughout."""
        rule = self._rule_for(label)
        # For each size, the smallest case that had it. The largest come first, and are overwritten.
        witnesses = {}
        for recipe in sorted(self._with_no_other_empty(label, recipes), key=lambda each: -sum(each.sizes.values())):
            point = self._points[recipe]
            witnesses[point[label]] = point

        def joins(low: int, high: int) -> bool:
            widest = 1 if label in self._unruly else _WIDEST_GAP
            if high - low > widest or any(low < size < high for size in not_clear):
                return False
            gap = np.arange(low + 1, high)
            return any(np.all(rule.evaluate({**witnesses[end], label: gap})) for end in (low, high))

        return _ranges(witnesses, joins)

    def _failed_ranges(self, label: str, failed: set[int], passed: set[int]) -> Ranges:
        """Join the sizes that failed into ranges. Where a rule explains them, it must rule out the gap too."""

        def joins(low: int, high: int) -> bool:
            if any(low < size < high for size in passed):
                return False
            is_by_rule = any(self._is_ruled_out(label, size, size) for size in (low, high) if size)
            return high == low + 1 or not is_by_rule or self._is_ruled_out(label, max(low, 1), high)

        return _ranges(failed, joins)

    def _branches(self, label: str) -> dict[str, Ranges]:
        """Return the sizes that passed under each setting, where the limits on a dim depend on flags."""
        flags: set[str] = set()
        for limit in self._limits_on(label):
            flags |= limit.setting.variables
        if not flags:
            return {}
        by_setting: dict[str, list[Recipe]] = {}
        for recipe in self._passing:
            setting = ", ".join(self._flag_text(flag, recipe) for flag in sorted(flags))
            by_setting.setdefault(setting, []).append(recipe)
        return {setting: self._passed_ranges(label, recipes) for setting, recipes in by_setting.items()}

    def _flag_text(self, flag: str, recipe: Recipe) -> str:
        port, value = self._space.ports[self._space.flags[flag]], self._points[recipe][flag]
        if port.type_name == "bool":
            return f"{port.name}={'true' if value else 'false'}"
        return f"{port.name}={value}"


def _without(recipe: Recipe, label: str) -> Recipe:
    """Blank out one size, so that cases which differ only in that dim are equal."""
    return recipe.resized({label: -1})


def _ranges(sizes: Iterable[int], joins: Callable[[int, int], bool]) -> Ranges:
    """Join sorted sizes into ranges, across each gap that `joins` allows."""
    ranges: list[tuple[int, int]] = []
    for size in sorted(sizes):
        if ranges and joins(ranges[-1][1], size):
            ranges[-1] = (ranges[-1][0], size)
        else:
            ranges.append((size, size))
    return tuple(ranges)
