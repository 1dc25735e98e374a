"""Makes the arrays of the next case while the worker runs this one."""

from concurrent.futures import Future, ThreadPoolExecutor

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed, Space
from shapefuzz.core.faults import Fault

# In elements. A smaller feed is made faster than a thread takes it over, and a larger one should not be held twice.
_WORTH_A_THREAD = range(20_000, 8_000_000)


class Feeds:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._thread = ThreadPoolExecutor(1)
        # For the case that is about to run, and for the one after it.
        self._ahead: dict[Recipe, Future[Feed]] = {}
        self._of_fault: dict[Recipe, Feed] = {}

    def prepare(self, recipe: Recipe) -> None:
        """Start on a feed that will be asked for soon. NumPy fills it without holding up other threads."""
        if self._space.elements(recipe) in _WORTH_A_THREAD:
            self._ahead = dict(list(self._ahead.items())[-1:])
            self._ahead[recipe] = self._thread.submit(self._space.feed, recipe)

    def take(self, recipe: Recipe) -> Feed:
        """Return a recipe's feed, whether or not it was prepared."""
        self._of_fault = {}
        prepared = self._ahead.pop(recipe, None)
        return prepared.result() if prepared else self._space.feed(recipe)

    def of(self, fault: Fault) -> tuple[Feed, Feed | None]:
        """Return the feeds of a fault's failing and passing input.

        Each step that explains or saves a fault asks for them, so they are kept until another case is run.
        """
        recipes = filter(None, (fault.failing, fault.passing))
        self._of_fault = {recipe: self._of_fault.get(recipe) or self._space.feed(recipe) for recipe in recipes}
        return self._of_fault[fault.failing], self._of_fault[fault.passing] if fault.passing else None
