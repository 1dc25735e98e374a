"""Which sizes of each dim passed and which failed, read from the run log in the light of the rules."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from functools import cache

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import EMPTY
from hypothesis_onnx.shapes.conditions import Condition, between
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import is_impossible
from hypothesis_onnx.shapes.sizes import text, variable
from shapefuzz.checks import COMPARING_KINDS, COSTLY_KINDS
from shapefuzz.core.results import DimReport, Grid, Ranges
from shapefuzz.core.rules import Limit, joined
from shapefuzz.core.symptoms import Identity
from shapefuzz.search.accepting import spec_of
from shapefuzz.search.boundaries import grid_dims
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Result, RunLog, showing

# A gap between two sizes is filled only after the rules were evaluated at every size in it.
_WIDEST_GAP = 2**20


class Envelope:
    def __init__(
        self, oracle: Oracle, log: RunLog, observed: Iterable[Limit] = (), of_values: Collection[Identity] = ()
    ) -> None:
        """`of_values` are the faults that values bring on, which say nothing about a size."""
        self._log, self._space, self._proof, self._bases = log, oracle.space, oracle.proof, oracle.bases
        self._limits = [*oracle.proof.limits, *observed]
        self._of_values = of_values
        # Once a check has found a failure, a size passes only if that check was made.
        self._asked = {kind for kind, _ in self._log.failures} & (COSTLY_KINDS | COMPARING_KINDS)
        self._plain = [base.patterns for base in self._bases]
        self._points = {recipe: self._space.point(recipe) for recipe in self._log.results}
        self._passing = [recipe for recipe, result in self._log.results.items() if self._passed(recipe, result)]
        self._failing = [recipe for recipe, result in self._log.results.items() if self._failed(recipe, result)]
        self._nothing_passed = all(map(self._space.empty_dims, self._passing))
        self._cannot = cache(lambda label, low, high: self._is_ruled_out(label, low, high))

    def _passed(self, recipe: Recipe, result: Result) -> bool:
        if result.status != "passed" or self._space.empty_dims(recipe):
            return result.status == "passed"
        # On a blank input, wrong numbers may come out right.
        is_telling = not self._asked or recipe.patterns in self._plain
        return is_telling and all(map(result.clears, self._asked)) and not self._breaks_a_limit(recipe)

    def _breaks_a_limit(self, recipe: Recipe) -> bool:
        return not all(limit.condition.holds(self._points[recipe]) for limit in self._limits)

    def _failed(self, recipe: Recipe, result: Result) -> bool:
        faults = {symptom.identity for symptom in result.symptoms if not symptom.warning}
        if result.status != "failed" or self._space.unusual_input(recipe) not in (None, EMPTY):
            return False
        is_of_values = bool(faults) and all(fault in self._of_values for fault in faults)
        return not is_of_values or bool(self._space.empty_dims(recipe)) or self._breaks_a_limit(recipe)

    def _about(self, label: str) -> Condition:
        return joined(limit for limit in self._limits if label in limit.demand.variables)

    def _is_ruled_out(self, label: str, low: int, high: int) -> bool:
        """Whether no sizes of the other dims, and no flags, make any size in this span work."""
        there = between(variable(label), low, high) & self._proof.analysis.paths[0].always
        return is_impossible(self._about(label), there, self._proof.least)

    def _is_blamed(self, label: str, recipe: Recipe, beside_passing: set[Recipe]) -> bool:
        if empty := self._space.empty_dims(recipe):
            return empty == [label]
        if self._breaks_a_limit(recipe):
            size = recipe.sizes[label]
            return not self._about(label).holds(self._points[recipe]) and self._cannot(label, size, size)
        return recipe.resized({label: -1}) in beside_passing or self._nothing_passed

    def _passed_ranges(self, label: str, recipes: Iterable[Recipe], failed: Collection[int] = ()) -> Ranges:
        rule = self._about(label)
        witnesses = {
            self._points[recipe][label]: self._points[recipe]
            for recipe in sorted(recipes, key=lambda recipe: -sum(recipe.sizes.values()))
            if set(self._space.empty_dims(recipe)) <= {label}
        }

        def joins(low: int, high: int) -> bool:
            if high - low > _WIDEST_GAP or any(low < size < high for size in failed):
                return False
            gap = np.arange(low + 1, high)
            return any(np.all(rule.evaluate({**witnesses[end], label: gap})) for end in (low, high))

        return _ranges(witnesses, joins)

    def _dim(self, label: str) -> DimReport:
        full = [recipe for recipe in self._passing if set(self._space.empty_dims(recipe)) <= {label}]
        passed = {recipe.sizes[label] for recipe in full}
        beside = {recipe.resized({label: -1}) for recipe in full}
        failed = {r.sizes[label] for r in self._failing if self._is_blamed(label, r, beside)} - passed

        def joins(low: int, high: int) -> bool:
            if any(low < size < high for size in passed):
                return False
            is_by_rule = any(self._cannot(label, size, size) for size in (low, high) if size)
            return high == low + 1 or not is_by_rule or self._cannot(label, max(low, 1), high)

        alone = size_set(joined(limit for limit in self._limits if limit.dim == label))
        period = alone.period if alone and alone.period > 1 and 0 in alone.residues else None
        return DimReport(
            self._passed_ranges(label, full, failed | self._failed_on_plain_values(label) - passed),
            _ranges(failed, joins),
            period,
            branches=self._branches(label),
            proved=self._proved(label),
            declared=self._declared(label),
        )

    def _declared(self, label: str) -> tuple[int, int | None] | None:
        sizes = self._space.declared_range(label)
        return (sizes.low, sizes.high) if sizes else None

    def _failed_on_plain_values(self, label: str) -> set[int]:
        """Such a size is not blamed for a fault of the values, but no range of sizes that passed goes across it."""
        shown = (recipe for fault in self._of_values for recipe in showing(self._log.results, fault))
        return {r.sizes[label] for r in shown if r.patterns in self._plain and not self._space.unusual_input(r)}

    def _proved(self, label: str) -> str | None:
        own = [limit for limit in self._proof.limits if label in limit.demand.variables]
        if not self._proof.covers_target or any(limit.dim is None for limit in own):
            return None
        spec = spec_of(joined(own), self._space.least[label])
        dim = self._space.dims[label]
        spec = spec.intersection(dim.sizes) if spec and not dim.stated and dim.sizes.spans[0].step > 1 else spec
        return str(spec) if spec else None

    def _branches(self, label: str) -> dict[str, Ranges]:
        """Where the limits on a dim depend on flags: the sizes that passed under each setting."""
        flags = sorted(
            {n for limit in self._limits if label in limit.demand.variables for n in limit.setting.variables}
        )
        settings: dict[str, list[Recipe]] = {}
        for recipe in self._passing if flags else ():
            settings.setdefault(", ".join(self._flag(name, recipe) for name in flags), []).append(recipe)
        return {setting: self._passed_ranges(label, recipes) for setting, recipes in settings.items()}

    def _flag(self, name: str, recipe: Recipe) -> str:
        port = self._space.ports[self._space.flags[name]]
        value = self._points[recipe][name]
        return f"{port.name}={str(bool(value)).lower() if port.type_name == 'bool' else value}"

    def dims(self) -> dict[str, DimReport]:
        space = self._space
        reports = {label: self._dim(label) for label in space.dims}
        for label, tie in space.ties.items():
            root = space.formula(label)
            like = reports[root] if isinstance(root, str) else DimReport(self._passed_ranges(label, self._passing))
            tied_to = text(tie.size, space.reading_order)
            reports[label] = dataclasses.replace(like, tied_to=tied_to, branches={}, declared=self._declared(label))
        return {label: reports[label] for label in dict.fromkeys([*space.labels.values(), *reports])}

    def grid(self) -> Grid | None:
        if len(pair := grid_dims(self._space)) < 2 or not self._bases:
            return None
        base = self._bases[0]
        cells = {
            (recipe.sizes[pair[1]], recipe.sizes[pair[0]], passed)
            for recipes, passed in ((self._passing, True), (self._failing, False))
            for recipe in recipes
            if recipe.resized({name: base.sizes[name] for name in pair}) == base
        }
        return Grid(pair[1], pair[0], tuple(sorted(cells)))


def _ranges(sizes: Iterable[int], joins: Callable[[int, int], bool]) -> Ranges:
    ranges: list[tuple[int, int]] = []
    for size in sorted(sizes):
        if ranges and joins(ranges[-1][1], size):
            ranges[-1] = (ranges[-1][0], size)
        else:
            ranges.append((size, size))
    return tuple(ranges)
