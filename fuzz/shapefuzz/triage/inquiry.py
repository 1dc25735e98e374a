"""Triage's own runs. It starts from what the search knows, and hands back what it has learnt."""

from functools import cached_property

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.checks import COSTLY_KINDS
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault
from shapefuzz.model.variant import Variant
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Result, Results


class Inquiry:
    """Asks the oracle about recipes, and about none twice."""

    def __init__(self, oracle: Oracle, known: Results) -> None:
        self.oracle = oracle
        # What the search knew, joined with what has been learnt since.
        self.results = dict(known)
        self.learnt: dict[Recipe, Result] = {}
        self._confirmed_crash: Fault | None = None

    def expect_crash(self, fault: Fault) -> None:
        """From now on, try each recipe first on the nodes that lead to this crash, which the whole model has shown.

        A crash takes the loaded model with it, and a part is much quicker to load again.
        """
        self._confirmed_crash = fault

    def ask(self, recipe: Recipe, kind: str, budget: Budget) -> Result:
        """Return a result that says whether a recipe shows a fault of one kind. Raises OutOfTime."""
        oracle, known = self.oracle, self.results.get(recipe)
        if known and _answers(known, kind):
            return known
        if not oracle.space.admits(recipe) or oracle.costs.is_too_slow(recipe, budget.left):
            return Result("skipped")
        budget.check()
        kinds = oracle.kinds(with_costly_checks=False) | {kind}
        result = self._crash_in_part(recipe) or oracle.examine(recipe, kinds, budget=budget)
        if oracle.bases and result.status != "skipped":  # where nothing passes, no input is known to be valid
            self.results[recipe] = self.learnt[recipe] = known.joined(result) if known else result
        return result

    def _crash_in_part(self, recipe: Recipe) -> Result | None:
        """Return a failed result if the recipe crashes the part of the model that leads to the known crash.

        None means that the whole model must be run. That is so too where another node is expected to fail first, or
        where the recipe needs too much memory.
        """
        oracle, fault = self.oracle, self._confirmed_crash
        if fault is None or oracle.proof.broken_by(recipe) or oracle.workload(recipe).memory > oracle.settings.memory:
            return None
        if self._crashing_part is None or not self._crashes(self._crashing_part, recipe):
            return None
        return Result("failed", (fault.symptom,), is_deadly=True)

    @cached_property
    def _crashing_part(self) -> Variant | None:
        """The model up to the crashing node, if that tells the failing input from the passing one as the whole does.

        Further inputs are run on this part first, which shows the crash with less work.
        """
        fault, variant = self._confirmed_crash, self.oracle.variant
        if fault is None or fault.passing is None or fault.symptom.node is None:
            return None
        part = variant.ending_at(filter(None, variant.graph.outermost(fault.symptom.node).output))
        return part if not self._crashes(part, fault.passing) and self._crashes(part, fault.failing) else None

    def _crashes(self, part: Variant, recipe: Recipe) -> bool:
        feed = self.oracle.space.feed(recipe, {port.name for port in part.inputs})
        return part.run(feed, timeout=self.oracle.costs.timeout(recipe)).status == "crash"


def _answers(result: Result, kind: str) -> bool:
    """Whether an earlier run has looked for a fault of this kind. Only the costly checks are not made of every run."""
    if result.status == "skipped":
        return False
    if not result.ran or kind not in COSTLY_KINDS:
        return True
    return result.with_costly_checks or kind in result.verdicts
