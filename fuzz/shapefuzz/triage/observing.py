"""The sizes at which a fault shows, where the graph does not say. Fresh sizes must fail to refute a rule."""

import itertools
import random
from collections.abc import Iterable, Iterator, Mapping

from hypothesis_onnx.inputs.landmarks import graph_sizes
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import Condition, all_of, any_of, at_least, at_most, equal, one_of, within
from hypothesis_onnx.shapes.integer_forms import in_integers
from hypothesis_onnx.shapes.intervals import INFINITY, Intervals
from hypothesis_onnx.shapes.simplify import simplify
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Pair
from shapefuzz.core.symptoms import Misdeclared
from shapefuzz.search.runlog import showing
from shapefuzz.triage.inquiry import Inquiry

_LINE = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 96, 128)
# With more turns than this along a dim, every size is run up to a bit more than twice the longest period.
_MOST_TURNS, _LONGEST_PERIOD, _DENSE = 4, 64, 140
_MOST_DIMS = 6
# So many fresh points are drawn for each side of a rule, and a rule needs a verdict at so many points.
_FRESH, _FEWEST_VERDICTS = 6, 4
# A point may cost this many times the failing input, or else this many estimated seconds.
_GROWTH, _CHEAP_SECONDS = 8, 0.03
_RESEEDINGS = 2


def witness_of_values(inquiry: Inquiry, pair: Pair, budget: Budget) -> Recipe | None:
    """An input that shows the fault at sizes which are clear of it under the plain values, or under another seed."""
    identity, kind, space = pair.symptom.identity, pair.symptom.kind, inquiry.oracle.space
    if (base := inquiry.oracle.base_for(pair.failing)) is None:
        return None
    for recipe, step in itertools.product(filter(None, (pair.failing, pair.passing)), range(1, _RESEEDINGS + 1)):
        inquiry.ask(recipe.reseeded(recipe.seed + step), kind, budget)
    results = inquiry.results.items()
    clear = {tuple(r.sizes.items()) for r, result in results if r.patterns == base.patterns and result.clears(kind)}
    shown = [
        r
        for r in showing(inquiry.results, identity)
        if not space.unusual_input(r) and space.branch(r) == space.branch(base)
    ]
    witnesses = [recipe for recipe in shown if tuple(recipe.sizes.items()) in clear]
    return min(witnesses, key=lambda r: (r.sizes != base.sizes, len(r.patterns_unlike(base)) != 1), default=None)


def observe(inquiry: Inquiry, pair: Pair, budget: Budget) -> Condition | None:
    """Where the fault shows with the failing input's values. Raises OutOfTime when the budget is spent."""
    return _Observer(inquiry, pair, budget).rule()


class _Observer:
    def __init__(self, inquiry: Inquiry, pair: Pair, budget: Budget) -> None:
        self._inquiry, self._oracle, self._space = inquiry, inquiry.oracle, inquiry.oracle.space
        self._pair, self._budget = pair, budget
        self._most_work = max(_CHEAP_SECONDS, _GROWTH * inquiry.oracle.workload(pair.failing).seconds)
        self._dims = list(dict.fromkeys([*pair.dims, *inquiry.oracle.space.dims]))[:_MOST_DIMS]
        self._seen: dict[Recipe, bool] = {}
        # Another fault came first, which the graph did not foresee.
        self._hidden: set[Recipe] = set()

    def rule(self) -> Condition | None:
        for recipe in list(self._inquiry.results):
            if recipe.patterns == self._pair.failing.patterns and recipe.seed == self._pair.failing.seed:
                self._shows(recipe, run=False)
        for candidate in self._candidates():
            if self._agrees(candidate):
                for recipe in self._fresh(candidate):
                    self._shows(recipe)
                if self._agrees(candidate) and len(self._seen) >= _FEWEST_VERDICTS and not self._is_hidden(candidate):
                    return simplify(candidate, self._oracle.proof.runs, self._oracle.proof.least)
        return None

    def _shows(self, recipe: Recipe, run: bool = True) -> bool | None:
        """None where the question was not answered: the input is too large, or another fault comes first."""
        inquiry, symptom = self._inquiry, self._pair.symptom
        if (
            self._seen.get(recipe) is None
            and not self._space.empty_dims(recipe)
            and not inquiry.oracle.proof.broken_by(recipe)
        ):
            result = inquiry.results.get(recipe)
            if run and inquiry.oracle.workload(recipe).seconds <= self._most_work:
                result = inquiry.ask(recipe, symptom.kind, self._budget)
            if result and (result.shows(symptom.identity) or result.clears(symptom.kind)):
                self._seen[recipe] = not result.clears(symptom.kind)
            elif result and result.status == "failed" and not result.ran:
                self._hidden.add(recipe)
        return self._seen.get(recipe)

    def _agrees(self, candidate: Condition) -> bool:
        return all(candidate.holds(recipe.sizes) == seen for recipe, seen in self._seen.items())

    def _is_hidden(self, candidate: Condition) -> bool:
        """A rule would mislead if the model mostly does something else where it holds."""
        return sum(candidate.holds(recipe.sizes) for recipe in self._hidden) > sum(self._seen.values())

    def _fresh(self, candidate: Condition) -> Iterator[Recipe]:
        """On both sides of the rule, near and far, and with all dims equal."""
        space, failing = self._space, self._pair.failing
        chance = random.Random(len(self._seen))
        for side, index in itertools.product((candidate, ~candidate), range(_FRESH)):
            reach = {name: max(12, 2 * failing.sizes[name]) * (1 + 5 * (index == 0)) for name in self._dims}
            wanted = failing.resized({name: chance.randint(space.least[name], reach[name]) for name in self._dims})
            yield from filter(None, [self._oracle.proof.nearest(wanted, side)])
        yield from (space.resized(failing, dict.fromkeys(self._dims, size)) for size in (3, 6, 7))
        # A long period may only repeat the sizes that it was fitted to.
        for name in sorted(candidate.variables & set(self._dims)):
            far = chance.sample(range(2 * _DENSE, 4 * _DENSE), _FRESH * (len(self._seen) > _DENSE // 2))
            yield from (space.resized(failing, {name: size}) for size in far)

    def _candidates(self) -> Iterator[Condition]:
        """What the graph suggests, and then the simplest shapes of rule first."""
        pair, proof = self._pair, self._oracle.proof
        if isinstance(symptom := pair.symptom, Misdeclared):
            broken = [~kept for name, _, kept in proof.promises(self._oracle.variant.outputs) if name == symptom.output]
            yield in_integers(self._space.local(any_of(broken), pair.failing))
        lines = {label: self._line(pair.failing, label) for label in self._dims}
        known = {label: line for label, line in lines.items() if line is not None}
        if len(known) == len(lines):
            yield all_of(known.values())
        if pair.passing:
            start = pair.failing.resized(pair.passing.sizes)
            around = [self._line(start, label) for label in self._dims]
            yield any_of(line for line in around if line is not None)
        for first, second in itertools.combinations(self._dims, 2):
            rest = all_of(line for label, line in known.items() if label not in (first, second))
            for relation in _relations(first, second, pair.failing.sizes):
                yield relation & rest
                yield relation & rest & at_least(variable(first), 2)
                yield relation & rest & at_least(variable(first), 2) & at_least(variable(second), 2)
        if len(sides := self._space.sides) == 2 and (square := self._line(pair.failing, *sides)) is not None:
            yield ~equal(*map(variable, sides)) | square

    def _line(self, start: Recipe, label: str, *along: str) -> Condition | None:
        """Where it shows as one dim moves, with any others that stay equal to it."""
        verdicts: dict[int, bool] = {}
        tried: set[int] = set()

        def run(sizes: Iterable[int]) -> bool:
            fresh = set(map(self._space.dims[label].sizes.nearest, sizes)) - tried
            tried.update(fresh)
            moved = {size: start.resized(dict.fromkeys((label, *along), size)) for size in sorted(fresh)}
            # Outside the formula a rule may say what it likes, and a period is easiest to see if it fails there.
            answers = {n: bool(along and self._oracle.proof.broken_by(r)) or self._shows(r) for n, r in moved.items()}
            verdicts.update({size: shows for size, shows in answers.items() if shows is not None})
            return bool(fresh)

        size = start.sizes[label]
        known = [recipe.sizes[label] for recipe in self._seen if recipe.resized({label: size}) == start]
        marks = graph_sizes(self._space, label)[:6]
        run([self._space.least[label], size, size + 1, 2 * size, 3 * size, *known, *_LINE, *marks])
        while len(turns := _turns(verdicts)) <= _MOST_TURNS and run((low + high) // 2 for low, high in turns):
            pass
        if len(turns) > _MOST_TURNS:
            run(range(1, _DENSE))
            return _periodic(label, verdicts)
        ends = [-INFINITY, *(high for _, high in turns), INFINITY]
        first = int(not verdicts[min(verdicts)]) if verdicts else len(ends)
        return within(
            variable(label),
            Intervals.of((low, high - 1) for low, high in zip(ends[first::2], ends[first + 1 :: 2], strict=False)),
        )


def _turns(verdicts: Mapping[int, bool]) -> list[tuple[int, int]]:
    return [(low, high) for low, high in itertools.pairwise(sorted(verdicts)) if verdicts[low] != verdicts[high]]


def _periodic(label: str, verdicts: Mapping[int, bool]) -> Condition | None:
    """The shortest period that holds from its own length on. Smaller sizes are listed."""
    size = variable(label)
    for period in range(2, _LONGEST_PERIOD + 1):
        seen = {(n % period, shows) for n, shows in verdicts.items() if n >= period}
        if len(seen) == len(dict(seen)) == period and max(verdicts) > 2 * period:
            early = one_of(size, (n for n, shows in verdicts.items() if shows and n < period))
            return early | (at_least(size, period) & one_of(size % period, (rest for rest, shows in seen if shows)))
    return None


def _relations(first: str, second: str, failing: Mapping[str, int]) -> Iterator[Condition]:
    """The failing input is the smallest, so a limit on a sum or a product lies right below it."""
    one, other = variable(first), variable(second)
    yield from (equal(one, other), ~equal(one, other), ~at_most(one, other), ~at_most(other, one))
    yield at_least(one + other, failing[first] + failing[second])
    yield at_least(one * other, failing[first] * failing[second])
    yield at_most(one * other, failing[first] * failing[second])
