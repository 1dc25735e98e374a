"""Triage's own runs. It starts from what the search knows, and hands back what it has learnt."""

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.checks import COSTLY_KINDS
from shapefuzz.core.budget import Budget
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Result, Results


class Inquiry:
    """Asks the oracle about recipes, and about none twice."""

    def __init__(self, oracle: Oracle, known: Results) -> None:
        self.oracle = oracle
        # What the search knew, joined with what has been learnt since.
        self.results = dict(known)
        self.learnt: dict[Recipe, Result] = {}

    def ask(self, recipe: Recipe, kind: str, budget: Budget) -> Result:
        """Return a result that says whether a recipe shows a fault of one kind. Raises OutOfTime."""
        oracle, known = self.oracle, self.results.get(recipe)
        if known and _answers(known, kind):
            return known
        if not oracle.space.admits(recipe) or oracle.costs.is_too_slow(recipe, budget.left):
            return Result("skipped")
        budget.check()
        result = oracle.examine(recipe, oracle.kinds(with_costly_checks=False) | {kind}, budget=budget)
        if oracle.bases and result.status != "skipped":  # where nothing passes, no input is known to be valid
            self.results[recipe] = self.learnt[recipe] = known.joined(result) if known else result
        return result


def _answers(result: Result, kind: str) -> bool:
    """Whether an earlier run has looked for a fault of this kind. Only the costly checks are not made of every run."""
    if result.status == "skipped":
        return False
    if not result.ran or kind not in COSTLY_KINDS:
        return True
    return result.with_costly_checks or kind in result.verdicts
