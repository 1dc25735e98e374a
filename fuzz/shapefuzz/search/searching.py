"""The driver of a search: it asks the oracle, and keeps the log and the proof up to date."""

from collections.abc import Callable, Collection

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault
from shapefuzz.core.symptoms import INPUT_INDEPENDENT, Symptom
from shapefuzz.search.background import Background
from shapefuzz.search.downgrade import downgrade, ordinary_relatives
from shapefuzz.search.lookahead import Lookahead
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Result, Results, RunLog


class Search:
    """Runs cases through `oracle` and records them in `log`, so that no phase runs what another has answered.

    `on_case` is called for each case that is run, so that progress can be shown.
    """

    def __init__(
        self, oracle: Oracle, log: RunLog, refused: tuple[Recipe, ...] = (), on_case: Callable[[], None] = lambda: None
    ) -> None:
        self.oracle = oracle
        self.log = log
        # What failed on the way to the bases, so that even the shortest search knows of it.
        self.refused = refused
        self._on_case = on_case
        # Whoever gives it jobs must close it.
        self.background = Background(oracle)
        self.lookahead = Lookahead(oracle, self.background)

    def prepare(self, recipe: Recipe, with_costly_checks: bool, also: Collection[str] = ()) -> None:
        """Say that `attempt` will soon be called with these arguments, so that the case may be run ahead."""
        if not self._is_answered(recipe, with_costly_checks, also) and self.oracle.space.admits(recipe):
            self.lookahead.prepare(recipe, self._kinds(with_costly_checks, also))

    def attempt(
        self, recipe: Recipe, budget: Budget, with_costly_checks: bool = False, also: Collection[str] = ()
    ) -> Result:
        """Run a recipe as a case of the search, and log it. Raises OutOfTime when the budget is spent.

        `also` names costly checks to ask of a case that does not get them all.
        """
        oracle, known = self.oracle, self.log.results.get(recipe)
        if known and self._is_answered(recipe, with_costly_checks, also):
            return known
        if not oracle.space.admits(recipe):
            return Result("skipped")
        budget.check(self.log.cases)
        kinds = self._kinds(with_costly_checks, also)
        result = oracle.examine(recipe, kinds, budget=budget, observation=self.lookahead.take(recipe, kinds))
        result = result._replace(with_costly_checks=with_costly_checks and not result.limit)
        if known and result.ran and not result.limit:
            result = known.joined(result)
        result = self.log.record(recipe, result)
        self._learn(recipe, result, is_new=known is None)
        self._on_case()
        return result

    def _is_answered(self, recipe: Recipe, with_costly_checks: bool, also: Collection[str]) -> bool:
        """Whether a recipe has been run, and another run with these checks could show nothing more."""
        known = self.log.results.get(recipe)
        if known is None:
            return False
        return known.with_costly_checks or not known.ran or not (with_costly_checks or also)

    def _kinds(self, with_costly_checks: bool, also: Collection[str]) -> frozenset[str]:
        """The checks to ask of a case: the usual ones, and those of `also` that the user has not turned off."""
        kinds = self.oracle.kinds(with_costly_checks)
        if also:
            kinds |= self.oracle.kinds(with_costly_checks=True).intersection(also)
        return kinds

    def confirm(self, recipe: Recipe) -> Result:
        """Run a recipe with all checks, though not as a case of its own: some worker has counted it already."""
        known = self.log.results.get(recipe)
        if known and (known.with_costly_checks or not known.ran):
            return known
        if not self.oracle.space.admits(recipe):
            return Result("skipped")
        result = self.oracle.examine(recipe, self.oracle.kinds(with_costly_checks=True))
        self.absorb({recipe: result._replace(with_costly_checks=True)})
        return result

    def absorb(self, results: Results) -> None:
        """Take in runs that are no cases of the search, such as those that triage made."""
        for recipe, result in results.items():
            is_new = recipe not in self.log.results
            self.log.remember(recipe, result)
            self._learn(recipe, result, is_new)

    def ask_input_independent_checks(self) -> None:
        oracle = self.oracle
        if kinds := oracle.checks.kinds & INPUT_INDEPENDENT:
            for symptom in oracle.examine(oracle.bases[0], kinds, exact=True).symptoms:
                self.consider(oracle.bases[0], symptom)

    def consider(self, recipe: Recipe, symptom: Symptom) -> None:
        """Make a symptom a candidate. It is a warning for its unusual input only if no ordinary relative shows it."""
        if not self.log.is_news(recipe, symptom):
            return
        if symptom.kind == "error" and self.oracle.proof.fails_beside_empty_dims(recipe):
            return  # the empty dim only moves that error to another node
        warning = downgrade(self.oracle, recipe, symptom)
        self.log.add_candidate(recipe, symptom, warning)
        if warning is None or symptom.warning or symptom.identity in self.log.failures:
            return
        for relative in ordinary_relatives(self.oracle, recipe):
            if relative not in self.log.results:
                self.absorb({relative: self.oracle.examine(relative, self.oracle.kinds(False) | {symptom.kind})})

    def discard(self, candidate: Fault) -> None:
        self.log.discard(candidate)
        proof = self.oracle.proof
        proof.disputed = [recipe for recipe in proof.disputed if recipe in self.log.results]

    def _learn(self, recipe: Recipe, result: Result, is_new: bool) -> None:
        """Take each symptom as a candidate fault, and note it in the proof if a new case contradicts the formula."""
        for symptom in result.symptoms:
            self.consider(recipe, symptom)
        if not is_new or result.status == "skipped":
            return
        proof = self.oracle.proof
        runs_as_written = not any(symptom.STOPS_A_TRACE for symptom in result.symptoms)
        if proof.disagrees(recipe, result.ran, runs_as_written) and not self._is_outside_the_terms(recipe, result):
            proof.disputed.append(recipe)

    def _is_outside_the_terms(self, recipe: Recipe, result: Result) -> bool:
        """The proof holds for ordinary values, and for indices inside their tables. The user may have stated others."""
        oracle = self.oracle
        tables = {node for name in oracle.settings.values for node in oracle.space.roles[name].users}
        errors = () if result.ran else result.symptoms
        for symptom in errors:
            if symptom.node in tables:
                return True
            warning = downgrade(oracle, recipe, symptom)
            if warning and not warning.is_about_sizes:
                return True
        return False
