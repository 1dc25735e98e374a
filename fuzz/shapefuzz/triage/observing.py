"""Finds the sizes at which a fault shows by running the model, where the graph does not say.

Guesses are tried from the simplest on. One is kept only if it fits every run so far, and then also fresh sizes that
were chosen to refute it.
"""

import itertools
import random
from collections.abc import Iterable, Iterator

from hypothesis_onnx.inputs.landmarks import graph_sizes
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, any_of, at_least, equal
from hypothesis_onnx.shapes.simplify import simplify
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault
from shapefuzz.core.symptoms import Symptom
from shapefuzz.search.runlog import showing
from shapefuzz.triage import fitting
from shapefuzz.triage.hints import Guess, hints
from shapefuzz.triage.inquiry import Inquiry

# Each dim is run at these sizes, and at the first few that stand in the graph.
_FIRST_SIZES = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 96, 128)
_MOST_GRAPH_SIZES = 6
# If the answer changes more often than this along a dim, it is taken to have a period.
_MOST_TURNS = 4
# Every size under this is then run, which is a bit more than twice the longest period.
_DENSE = 2 * fitting.LONGEST_PERIOD + 12
_MOST_DIMS = 6
# So many fresh points are drawn for each side of a guess.
_FRESH = 6
# They reach to twice the failing size, and at least this far. The first of them reaches several times as far.
_LEAST_REACH = 12
_FAR = 6
# A fault may need two dims to be equal, which random sizes seldom are.
_EQUAL_SIZES = (3, 6, 7)
_FEWEST_ANSWERS = 4
# A point may cost this many times the failing input, or else this many estimated seconds.
_GROWTH = 8
_CHEAP_SECONDS = 0.03
_RESEEDINGS = 2
# Where chance set a limit, about every second draw refutes it.
_DRAWS_AT_THE_EDGE = 8


def witness_of_values(inquiry: Inquiry, fault: Fault, budget: Budget) -> Recipe | None:
    """Return an input that shows the fault at sizes where the default values do not, or None if none is known.

    Such an input proves that the values matter.
    """
    space, symptom = inquiry.oracle.space, fault.symptom
    base = inquiry.oracle.base_for(fault.failing)
    if base is None:
        return None
    for recipe in filter(None, (fault.failing, fault.passing)):
        for step in range(1, _RESEEDINGS + 1):
            inquiry.ask(recipe.reseeded(recipe.seed + step), symptom.kind, budget)

    clear_sizes = set()
    for recipe, result in inquiry.results.items():
        if recipe.patterns == base.patterns and result.clears(symptom.kind):
            clear_sizes.add(tuple(recipe.sizes.items()))
    witnesses = []
    for recipe in showing(inquiry.results, symptom.identity):
        is_comparable = not space.unusual_input(recipe) and space.branch(recipe) == space.branch(base)
        if is_comparable and tuple(recipe.sizes.items()) in clear_sizes:
            witnesses.append(recipe)

    def distance_from_base(recipe: Recipe) -> tuple[bool, bool]:
        return recipe.sizes != base.sizes, len(recipe.patterns_unlike(base)) != 1

    return min(witnesses, key=distance_from_base, default=None)


def observe(inquiry: Inquiry, fault: Fault, budget: Budget) -> Condition | None:
    """Return the sizes at which the fault shows with the failing input's values, or None if no guess holds.

    Raises OutOfTime when the budget is spent.
    """
    return _Observer(inquiry, fault, budget).find_condition()


class _Observer:
    """The search for the condition of one `fault`. It runs inputs through `inquiry` until `budget` is spent."""

    def __init__(self, inquiry: Inquiry, fault: Fault, budget: Budget) -> None:
        self._inquiry, self._fault, self._budget = inquiry, fault, budget
        self._oracle, self._space, self._proof = inquiry.oracle, inquiry.oracle.space, inquiry.oracle.proof
        self._most_work = max(_CHEAP_SECONDS, _GROWTH * self._oracle.workload(fault.failing).seconds)
        self._dims = list(dict.fromkeys([*fault.dims, *self._space.dims]))[:_MOST_DIMS]
        # Whether the fault showed, for each input that could tell. No guess may leave out the finding's own example.
        self._answers: dict[Recipe, bool] = {fault.failing: True}
        # The inputs at which another fault came first, which the graph did not foresee.
        self._hidden: set[Recipe] = set()
        # Those of them at which the model gave no result at all.
        self._stopped: set[Recipe] = set()

    def find_condition(self) -> Condition | None:
        """Return the first guess that fits all the runs so far, and then also fresh ones."""
        failing = self._fault.failing
        for recipe in list(self._inquiry.results):
            if recipe.patterns == failing.patterns and recipe.seed == failing.seed:
                self._shows(recipe, may_run=False)
        for guess in self._guesses():
            if not self._fits(guess):
                continue
            for recipe in self._fresh_inputs(guess):
                self._shows(recipe)
            if len(self._answers) < _FEWEST_ANSWERS:  # the graph lets so few sizes run that each is asked twice
                for recipe in list(self._answers):
                    self._shows(recipe.reseeded(recipe.seed + 1))
            if self._fits(guess) and self._is_well_founded(guess) and self._holds_for_other_draws(guess):
                return simplify(guess.shows & guess.scope, self._proof.runs, self._proof.least)
        return None

    def _shows(self, recipe: Recipe, may_run: bool = True) -> bool | None:
        """Return whether the fault shows. None if the input is too large, or if another fault comes first."""
        if recipe in self._answers:
            return self._answers[recipe]
        if self._space.empty_dims(recipe) or self._proof.broken_by(recipe):
            return None
        symptom = self._fault.symptom
        result = self._inquiry.results.get(recipe)
        if may_run and self._oracle.workload(recipe).seconds <= self._most_work:
            result = self._inquiry.ask(recipe, symptom.kind, self._budget)
        if result is None:
            return None
        if result.shows(symptom.identity) or result.clears(symptom.kind):
            self._answers[recipe] = not result.clears(symptom.kind)
        elif result.status == "failed" and not result.ran:
            self._hidden.add(recipe)
            self._stopped.add(recipe)
        elif any(self._may_hide(other, symptom) for other in result.symptoms):
            self._hidden.add(recipe)
        return self._answers.get(recipe)

    def _may_hide(self, other: Symptom, symptom: Symptom) -> bool:
        """Whether another fault could hide this one. The first node at fault is blamed, so a later one cannot."""
        if other.kind != symptom.kind:
            return False
        graph = self._inquiry.oracle.variant.graph
        if other.node not in graph.nodes or symptom.node not in graph.nodes:
            return True
        return graph.ancestors(graph.nodes[other.node].input).isdisjoint(graph.nodes[symptom.node].output)

    def _answers_for(self, guess: Guess) -> dict[Recipe, bool]:
        return {recipe: shows for recipe, shows in self._answers.items() if guess.scope.holds(recipe.sizes)}

    def _fits(self, guess: Guess) -> bool:
        """Whether a guess agrees with every run in its scope."""
        return all(guess.shows.holds(recipe.sizes) == shows for recipe, shows in self._answers_for(guess).items())

    def _is_well_founded(self, guess: Guess) -> bool:
        """Whether enough runs bear on a guess, and other faults hide neither its edge nor most of where it holds."""
        answers = self._answers_for(guess)
        stopped = sum((guess.shows & guess.scope).holds(recipe.sizes) for recipe in self._stopped)
        # The headline of an error says only that the model fails, and that is true where another error comes first.
        # But where the graph couples the dims, rare combinations get past those errors, and no run would meet them.
        is_error = self._fault.symptom.kind == "error"
        coupled = [limit.demand.variables for limit in self._proof.limits if len(limit.demand.variables) > 1]
        others_will_do = is_error and all(names.isdisjoint(guess.shows.variables) for names in coupled)
        if len(answers) < _FEWEST_ANSWERS or (stopped > sum(answers.values()) and not others_will_do):
            return False
        called_clear = [recipe for recipe in self._hidden if (~guess.shows & guess.scope).holds(recipe.sizes)]
        if is_error:  # one that another dim brings on says nothing about where this one starts
            failing = self._fault.failing
            called_clear = [each for each in called_clear if each.sizes_unlike(failing).keys() <= guess.shows.variables]
        return not any(self._borders_on_the_fault(recipe, guess) for recipe in called_clear)

    def _holds_for_other_draws(self, guess: Guess) -> bool:
        """Whether other random values are clear of the fault too, at the nearest sizes that a guess calls clear.

        A fault that needs one rare value starts at the first size that happens to hold one. That is no limit.
        """
        failing, symptom = self._fault.failing, self._fault.symptom
        edge = self._proof.nearest(failing, ~guess.shows & guess.scope)
        if edge is None or self._oracle.workload(edge).seconds > self._most_work:
            return True
        draws = (edge.reseeded(failing.seed + step) for step in range(1, _DRAWS_AT_THE_EDGE + 1))
        return not any(self._inquiry.ask(draw, symptom.kind, self._budget).shows(symptom.identity) for draw in draws)

    def _borders_on_the_fault(self, hidden: Recipe, guess: Guess) -> bool:
        """Whether no pass lies between a hidden input and one that shows the fault, along some dim of the guess.

        The fault may then reach as far as that input, so a limit between the two would be made up.
        """
        for label in guess.shows.variables & hidden.sizes.keys():
            own = hidden.sizes[label]
            line = {}
            for recipe, shows in self._answers.items():
                if recipe.resized({label: own}) == hidden:
                    line[recipe.sizes[label]] = shows
            below = max((size for size in line if size < own), default=own)
            above = min((size for size in line if size > own), default=own)
            if line.get(below) or line.get(above):
                return True
        return False

    def _fresh_inputs(self, guess: Guess) -> Iterator[Recipe]:
        """Yield inputs that could refute a guess: on both sides of it, near and far, and with all dims equal."""
        space, failing = self._space, self._fault.failing
        chance = random.Random(len(self._answers))
        for side, index in itertools.product((guess.shows, ~guess.shows), range(_FRESH)):
            sizes = {}
            for name in self._dims:
                reach = max(_LEAST_REACH, 2 * failing.sizes[name])
                sizes[name] = chance.randint(space.least[name], reach * _FAR if index == 0 else reach)
            if nearest := self._proof.nearest(failing.resized(sizes), side & guess.scope):
                yield nearest
        for size in _EQUAL_SIZES:
            yield space.resized(failing, dict.fromkeys(self._dims, size))
        # After a dense run, a long period may only repeat the sizes that it was fitted to.
        for name in sorted(guess.shows.variables & set(self._dims)):
            if len(self._answers) > _DENSE // 2:
                for size in chance.sample(range(2 * _DENSE, 4 * _DENSE), _FRESH):
                    yield space.resized(failing, {name: size})

    def _guesses(self) -> Iterator[Guess]:
        yield from hints(self._oracle, self._fault)
        yield from map(Guess, self._fitted_conditions())

    def _fitted_conditions(self) -> Iterator[Condition]:
        """Yield conditions that are fitted to runs along each dim, with the simplest kinds first."""
        failing, passing = self._fault.failing, self._fault.passing
        # It needs something of each dim.
        along = self._along_each_dim(failing)
        if len(along) == len(self._dims):
            yield all_of(along.values())
        # Any one dim can bring it on.
        if passing:
            yield any_of(self._along_each_dim(failing.resized(passing.sizes)).values())
        # Two dims bring it on together, perhaps only where they do not broadcast.
        for first, second in itertools.combinations(self._dims, 2):
            rest = all_of(condition for label, condition in along.items() if label not in (first, second))
            first_is_over_one, second_is_over_one = at_least(variable(first), 2), at_least(variable(second), 2)
            for relation in fitting.relations(first, second, failing.sizes):
                for extra in (TRUE, first_is_over_one, first_is_over_one & second_is_over_one):
                    yield relation & rest & extra
        # Only some squares are clear of it.
        if len(self._space.sides) == 2:
            height, width = self._space.sides
            on_squares = self._along(failing, height, equal_dims=(width,))
            if on_squares is not None:
                yield ~equal(variable(height), variable(width)) | on_squares

    def _along_each_dim(self, start: Recipe) -> dict[str, Condition]:
        """Return for each dim where the fault shows as it alone moves. One that follows no rule is left out."""
        found = {label: self._along(start, label) for label in self._dims}
        return {label: condition for label, condition in found.items() if condition is not None}

    def _along(self, start: Recipe, label: str, equal_dims: tuple[str, ...] = ()) -> Condition | None:
        """Return where the fault shows as one dim moves, with some others that stay equal to it.

        Each change between showing and not showing is bisected. If there are many, a period is sought, and the answer
        is None if there is none. A size at which another fault hides this one is no pass, so a range of the fault
        reaches over such sizes up to the next real pass.
        """
        line: dict[int, bool] = {}
        hidden: set[int] = set()
        tried: set[int] = set()

        def run(sizes: Iterable[int]) -> bool:
            """Run the sizes that are new, and return whether there were any."""
            new = set(map(self._space.dims[label].sizes.nearest, sizes)) - tried
            tried.update(new)
            for size in sorted(new):
                recipe = start.resized(dict.fromkeys((label, *equal_dims), size))
                # Outside the formula a rule may say what it likes, and a period is easiest to see if it fails there.
                shows = True if equal_dims and self._proof.broken_by(recipe) else self._shows(recipe)
                if shows is not None:
                    line[size] = shows
                elif recipe in self._hidden:
                    hidden.add(size)
            return bool(new)

        own = start.sizes[label]
        answered = [recipe.sizes[label] for recipe in self._answers if recipe.resized({label: own}) == start]
        in_graph = graph_sizes(self._space, label)[:_MOST_GRAPH_SIZES]
        run([self._space.least[label], own, own + 1, 2 * own, 3 * own, *answered, *_FIRST_SIZES, *in_graph])
        # Bisect each turn, until none has a size left inside it.
        while len(fitting.turns(line)) <= _MOST_TURNS:
            widened = fitting.with_hidden_sizes(line, hidden)
            if not run([(low + high) // 2 for low, high in fitting.turns(widened)]):
                return fitting.as_ranges(label, widened)
        run(range(1, _DENSE))
        return fitting.as_period(label, line)
