"""Makes the arrays of the next case while the worker runs this one."""

from concurrent.futures import Future, ThreadPoolExecutor

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed, Space

# In elements. A smaller feed is made faster than a thread takes it over, and a larger one should not be held twice.
_WORTH_A_THREAD = range(20_000, 8_000_000)


class Feeds:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._thread = ThreadPoolExecutor(1)
        # For the case that is about to run, and for the one after it.
        self._ahead: dict[Recipe, Future[Feed]] = {}

    def prepare(self, recipe: Recipe) -> None:
        """Start on a feed that will be asked for soon. NumPy fills it without holding up other threads."""
        if self._space.elements(recipe) in _WORTH_A_THREAD:
            self._ahead = dict(list(self._ahead.items())[-1:])
            self._ahead[recipe] = self._thread.submit(self._space.feed, recipe)

    def take(self, recipe: Recipe) -> Feed:
        """Return a recipe's feed, whether or not it was prepared."""
        prepared = self._ahead.pop(recipe, None)
        return prepared.result() if prepared else self._space.feed(recipe)
