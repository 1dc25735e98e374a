"""Keeps the arrays of the fault in hand."""

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed, Space
from shapefuzz.core.faults import Fault


class Feeds:
    """Makes the feeds of recipes in `space`, and keeps those of one fault so that they are not made again and again."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._of_fault: dict[Recipe, Feed] = {}

    def make(self, recipe: Recipe) -> Feed:
        """Return the feed of a case. Those of the last fault are let go first, since they may be large."""
        self._of_fault = {}
        return self._space.feed(recipe)

    def of(self, fault: Fault) -> tuple[Feed, Feed | None]:
        """Return the feeds of a fault's failing and passing input.

        Each step that explains or saves a fault asks for them, so they are kept until another case is run.
        """
        recipes = filter(None, (fault.failing, fault.passing))
        self._of_fault = {recipe: self._of_fault.get(recipe) or self._space.feed(recipe) for recipe in recipes}
        return self._of_fault[fault.failing], self._of_fault[fault.passing] if fault.passing else None
