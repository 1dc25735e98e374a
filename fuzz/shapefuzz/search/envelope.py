"""Where a model works: the results of the search, read one dim at a time."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import EMPTY
from shapefuzz.checks import COSTLY_KINDS
from shapefuzz.core.results import DimReport, Grid, Ranges
from shapefuzz.core.verdicts import Identity, Symptom
from shapefuzz.search.boundaries import grid_dims
from shapefuzz.search.runlog import Result, RunLog

Sizes = Mapping[str, int]
_LONGEST_PERIOD = 512


@dataclass
class Window:
    """Whether each size that was run passed."""

    verdicts: dict[int, bool]

    @property
    def edges(self) -> list[tuple[int, int]]:
        """Neighbouring sizes of which one passes."""
        pairs = itertools.pairwise(sorted(self.verdicts))
        return [(low, high) for low, high in pairs if self.verdicts[low] != self.verdicts[high]]

    def sizes(self, verdict: bool) -> list[int]:
        return sorted(size for size, passed in self.verdicts.items() if passed == verdict)

    def covers(self, size: int) -> bool:
        """Whether a size passed, or lies between two neighbours that did."""
        if size in self.verdicts:
            return self.verdicts[size]
        return any(low < size < high for low, high in self.ranges(True))

    def period_candidate(self, gaps: int = 1) -> int | None:
        """The least number whose multiples all pass, between the smallest and the largest size that does."""
        passed = [size for size in self.sizes(True) if size]
        holes = [size for size in self.sizes(False) if passed and passed[0] < size < passed[-1]]
        if not holes or sum(passed[0] <= low < passed[-1] and self.verdicts[low] for low, _ in self.edges) < gaps:
            return None
        for period in range(2, _LONGEST_PERIOD + 1):
            if all(size % period for size in holes) and sum(size % period == 0 for size in passed) > gaps:
                return period
        return None

    @property
    def period(self) -> int | None:
        period = self.period_candidate(gaps=3)
        # A few stray holes are no period: sizes must fail in most of the stretches between its multiples.
        if period and len({size // period for size in self.sizes(False)}) >= 3:
            return period
        return None

    def ranges(self, verdict: bool) -> Ranges:
        """Runs of sizes with one result. Under a period, a run never spans sizes that would have had the other."""
        period = self.period
        ranges: list[tuple[int, int]] = []
        for passed, run in itertools.groupby(sorted(self.verdicts), self.verdicts.__getitem__):
            for place, size in enumerate(run if passed == verdict else ()):
                last = ranges[-1][1] if place else None
                if last is not None and (not period or size == last + 1 or self._joins(last, size, period, verdict)):
                    ranges[-1] = (ranges[-1][0], size)
                else:
                    ranges.append((size, size))
        return tuple(ranges)

    def _joins(self, last: int, size: int, period: int, verdict: bool) -> bool:
        return not verdict and (last // period == size // period or last > self.sizes(True)[-1] + period)


def _manner(symptom: Symptom) -> tuple[Identity, str]:
    """A fused node can refuse an input for several reasons."""
    return symptom.identity, str(symptom.manner) if symptom.kind == "error" else ""


class Envelope:
    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._space = log.space
        failures = [suspect for suspect in log.suspects if suspect.caveat is None]
        # Once a costly check has found a failure, a size passes only if that check was asked.
        self.thorough = any(suspect.symptom.kind in COSTLY_KINDS for suspect in failures)
        self.bases = [self._sound(base) for base in log.bases]
        # Faults that values alone bring on say nothing about a size.
        self._of_values = {
            _manner(symptom)
            for recipe, result in log.results.items()
            if result.symptoms and any(self._only_values_differ(recipe, base) for base in self.bases)
            for symptom in result.symptoms
        }

    def _sound(self, base: Recipe) -> Recipe:
        """A base only had to run. Sizes are best varied from one that passes every check as well."""
        results = self._log.results
        if base not in results or results[base].status != "failed":
            return base
        sound = [
            recipe
            for recipe, result in results.items()
            if result.status == "passed" and result.thorough and recipe.patterns == base.patterns
            if 0 not in recipe.sizes.values()
        ]
        return min(sound, key=lambda recipe: len(recipe.sizes_unlike(base)), default=base)

    def _only_values_differ(self, recipe: Recipe, base: Recipe) -> bool:
        branch = self._space.branch
        return recipe.sizes == base.sizes and recipe != base and branch(recipe) == branch(base)

    def verdict(self, label: str, recipe: Recipe, result: Result) -> bool | None:
        """What a case says about one dim's size, if anything."""
        if result.status == "skipped" or set(self._space.empty_dims(recipe)) - {label}:
            return None
        if result.status == "passed":
            was_compared = result.thorough and self._space.oddity(recipe) in (None, EMPTY)
            return True if was_compared or not self.thorough else None
        faults = {symptom.identity for symptom in result.symptoms if not symptom.caveat}
        manners = {_manner(symptom) for symptom in result.symptoms if not symptom.caveat}
        if recipe.sizes[label] and faults and manners <= self._of_values:
            return None
        lenient = self._space.oddity(recipe) not in (None, EMPTY)
        return None if lenient and not faults & self._failures() else False

    def _failures(self) -> set[Identity]:
        return {suspect.symptom.identity for suspect in self._log.suspects if suspect.caveat is None}

    def window(self, label: str, base: Recipe) -> Window:
        """The results along one dim, with everything else as in a base."""
        verdicts = {
            recipe.sizes[label]: self.verdict(label, recipe, result)
            for recipe, result in self._log.results.items()
            if recipe.resized({label: base.sizes[label]}) == base
        }
        return Window({size: verdict for size, verdict in verdicts.items() if verdict is not None})

    def symptoms(self, identity: Identity) -> list[tuple[Recipe, Symptom]]:
        return [(recipe, seen) for recipe, result in self._log.results.items() if (seen := result.shows(identity))]

    def showing(self, identity: Identity) -> list[Recipe]:
        return [recipe for recipe, _ in self.symptoms(identity)]

    def sizes_on_either_side(self, identity: Identity, failing: Recipe) -> tuple[list[Sizes], list[Sizes]]:
        """Of the ordinary cases in a recipe's branch: those that passed, and those that show its fault."""
        base, branch = self.base_for(failing) or failing, self._space.branch
        cases = [
            (recipe.sizes, result)
            for recipe, result in self._log.results.items()
            if recipe.patterns == base.patterns and branch(recipe) == branch(failing)
            if not self._space.empty_dims(recipe)
        ]
        passed = [
            sizes for sizes, result in cases if result.status == "passed" and (result.thorough or not self.thorough)
        ]
        return passed, [failing.sizes, *(sizes for sizes, result in cases if result.shows(identity))]

    def is_at_an_edge(self, identity: Identity) -> bool:
        """Whether a fault is what stops a size right next to one that passes."""
        results = self._log.results
        return any(
            (result := results.get(base.resized({label: size}))) and result.shows(identity)
            for base, label in itertools.product(self.bases, self._space.dims)
            for edge in self.window(label, base).edges[-4:]
            for size in edge
        )

    def base_for(self, recipe: Recipe) -> Recipe | None:
        return next((b for b in self.bases if self._space.branch(b) == self._space.branch(recipe)), None)

    def setting(self, recipe: Recipe) -> str:
        """What sets a recipe's branch apart, as in 'sr=16000'."""
        chosen = []
        for port in self._space.inputs:
            pattern = recipe.patterns[port.name]
            if len({pattern, *(base.patterns[port.name] for base in self.bases)}) > 1:
                value = split(pattern)[1] or ("absent" if pattern == "absent" else "given")
                flag = {"0": "false", "1": "true"} if port.type_name == "bool" else {}
                chosen += [f"{port.name}={flag.get(value, value)}"] * bool(self._space.roles[port.name].branches)
        return ", ".join(chosen)

    def branch_windows(self, label: str) -> dict[str, Window]:
        """Each branch's window, or nothing when they agree."""
        windows = {self.setting(base): self._joined(label, [base]) for base in self.bases}
        pairs = itertools.combinations(windows.values(), 2)
        differ = any(b.verdicts.get(size, passed) != passed for a, b in pairs for size, passed in a.verdicts.items())
        return windows if differ else {}

    def overall(self, label: str) -> Window:
        """A size has passed if it did with any sizes of the other dims, in any branch."""
        return self._joined(label, self.bases)

    def _joined(self, label: str, bases: list[Recipe]) -> Window:
        verdicts: dict[int, bool] = {}
        windows = [self.window(label, base) for base in bases]
        for size in {size for window in windows for size in window.verdicts}:
            verdicts[size] = any(window.covers(size) for window in windows)
        plain = [base.patterns for base in bases]
        for recipe, result in self._log.results.items():
            if recipe.patterns in plain and self.verdict(label, recipe, result):
                verdicts[recipe.sizes[label]] = True
        return Window(verdicts)

    def dims(self) -> dict[str, DimReport]:
        space = self._space
        reports = {}
        for label in space.dims:
            window = self.overall(label)
            branches = {setting: part.ranges(True) for setting, part in self.branch_windows(label).items()}
            reports[label] = DimReport(window.ranges(True), window.ranges(False), window.period, None, branches)
        passing = [space.all_sizes(r) for r, result in self._log.results.items() if result.status == "passed"]
        for label, tie in space.ties.items():
            seen = Window({sizes[label]: True for sizes in passing}).ranges(True)
            same = reports.get(tie.formula) if isinstance(tie.formula, str) else None
            like = same or DimReport(seen)
            reports[label] = DimReport(like.passed, like.failed, like.multiple_of, formulas.show(tie.formula))
        return {label: reports[label] for label in dict.fromkeys([*space.labels.values(), *reports])}

    def grid(self) -> Grid | None:
        if len(pair := grid_dims(self._space)) < 2 or not self.bases:
            return None
        cells = {
            (recipe.sizes[pair[1]], recipe.sizes[pair[0]], result.status == "passed")
            for recipe, result in self._log.results.items()
            if result.status != "skipped" and recipe.resized({n: self.bases[0].sizes[n] for n in pair}) == self.bases[0]
        }
        return Grid(pair[1], pair[0], tuple(sorted(cells)))
