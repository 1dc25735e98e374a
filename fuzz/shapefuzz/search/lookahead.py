"""Has the next few cases run in the background, while the search concludes from this one."""

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.checks.runner import Observation
from shapefuzz.search.background import Background, Job
from shapefuzz.search.oracle import Oracle

# So many cases are prepared beyond the one whose turn it is. Each holds its inputs and outputs until then.
CASES_AHEAD = 6
# In estimated seconds. A quicker case is mostly Python, which the two threads cannot run at once.
_LEAST_SECONDS = 0.0007
# A case is run ahead only if it takes so little memory that the waiting ones together do not matter.
_MOST_OF_MEMORY = 1 / 64
# A case that takes longer is abandoned, and run again in its turn. The search's own rules on time then hold for it.
_PATIENCE_SECONDS = 0.4


class Lookahead:
    """The cases that have been handed to the background, until the search takes what was observed of each."""

    def __init__(self, oracle: Oracle, background: Background) -> None:
        self._oracle, self._background = oracle, background
        self._jobs: dict[tuple[Recipe, frozenset[str]], Job[Observation]] = {}
        # Where one case was abandoned, more would be, and the time for each would be lost.
        self._has_abandoned_one = False
        self._is_loaded = False

    def prepare(self, recipe: Recipe, kinds: frozenset[str]) -> None:
        """Have a case observed ahead of its turn, if that is worth it."""
        oracle = self._oracle
        if not self._background.is_available or self._has_abandoned_one or (recipe, kinds) in self._jobs:
            return
        work = oracle.workload(recipe)
        is_worth_it = _LEAST_SECONDS <= work.seconds <= _PATIENCE_SECONDS
        if not is_worth_it or work.memory > _MOST_OF_MEMORY * oracle.settings.memory:
            return
        if not self._is_loaded:
            self._is_loaded = True
            self._background.load_model()
        asked = oracle.suitable(recipe, kinds) & oracle.checks.kinds
        timeout = oracle.costs.timeout(recipe)
        self._jobs[recipe, kinds] = self._background.submit(
            lambda own: own.checks.observe(own.space.feed(recipe), asked, timeout, _PATIENCE_SECONDS)
        )

    def take(self, recipe: Recipe, kinds: frozenset[str]) -> Observation | None:
        """Return what was observed of a case. None if it was not prepared, or was abandoned."""
        job = self._jobs.pop((recipe, kinds), None)
        if job is None:
            return None
        observation = self._background.result(job)
        if observation.outcome.status != "abandoned":
            return observation
        self._has_abandoned_one = True
        self.forget()
        return None

    def forget(self) -> None:
        """Drop the cases that were prepared and have not had their turn."""
        for job in self._jobs.values():
            job.drop()
        self._jobs.clear()
