"""Questions about sizes, answered for all the sizes at which one path through the graph runs.

A row is all that belongs to one index along the followed axis, usually one sample of the batch. `dim` is the number of
rows.
"""

from collections.abc import Callable

from hypothesis_onnx.axes.flow import Place
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, equal
from hypothesis_onnx.shapes.elements import Element, map_element, varies
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.sizes import UNKNOWN, Atom, Expr, Size, Symbolic, replace, variable, variables
from hypothesis_onnx.shapes.solver import solve
from hypothesis_onnx.shapes.tensors import Shape


class Arithmetic:
    """Compares and divides sizes under the facts of one path. Where a proof is asked for, no means "not proved"."""

    def __init__(self, facts: Facts, dim: Size, resolve: Callable[[Size], Size], runs: Condition = TRUE) -> None:
        """`runs` is the condition from which the facts were drawn."""
        self.facts = facts
        self._runs = runs
        self._examples: dict[Condition, bool] = {}
        self._resolve = resolve
        self._normal: dict[Size, Size] = {}
        self._factored: dict[Atom, Size] = {}
        self._quotients: dict[tuple[Size, Size], Size | None] = {}
        # The number of rows as the caller names it, and in the terms of the guards, which may pin it to a constant.
        self.named_dim = dim
        self.dim = self.normal(dim)
        # Another axis of an input has the same size, so that no formula tells the two apart. Nothing is proved then.
        self.has_namesake = False
        # Sizes that values decide, where those values have nothing to do with the rows.
        self.unrelated: set[str] = set()

    @property
    def is_disguised(self) -> bool:
        """Whether the number of rows can be in a size without showing, as when the graph pins it to a constant."""
        return isinstance(self.dim, int) or self.has_namesake

    def normal(self, size: Size) -> Size:
        """The size in the one form in which sizes are compared here."""
        if isinstance(size, int):
            return size
        if size not in self._normal:
            self._normal[size] = replace(self.facts.reduce(self._resolve(size)), self._factored)
        return self._normal[size]

    def shape(self, shape: Shape) -> Shape:
        return tuple(map(self.normal, shape))

    def element(self, element: Element) -> Element:
        """Return an element with its sizes in normal form. A condition is also simplified by the facts."""
        element = map_element(element, self.normal)
        return self.facts.simplify(element) if isinstance(element, Condition) else element

    def learn_factors(self, size: Size, factored: Size) -> None:
        """Write a quotient such as batch * width // 4 as batch * (width // 4) from now on. The two must be equal."""
        if isinstance(size, Expr) and size.atom and size.atom.operands:
            self._factored[size.atom] = factored
            self._normal.clear()

    def knows(self, condition: Condition) -> bool:
        """Return whether the condition is proved for all sizes at which the path runs."""
        return condition == TRUE or (condition != FALSE and self.facts.implies(condition))

    def has_example(self, condition: Condition) -> bool:
        """Whether sizes are found at which the path runs and the condition holds."""
        if self.knows(~condition):
            return False
        if condition not in self._examples:
            self._examples[condition] = solve(self._runs & condition, least=0) is not None
        return self._examples[condition]

    def are_equal(self, first: Size, second: Size) -> bool:
        return first == second or self.knows(equal(self.normal(first), self.normal(second)))

    def has_dim(self, element: Element) -> bool:
        """Return whether a formula has the number of rows in it. False where another axis has that size too."""
        if self.has_namesake or not isinstance(element, Symbolic):
            return False
        return not element.variables.isdisjoint(variables(self.dim))

    def names_dim(self, test: Condition) -> bool:
        """Whether a condition speaks of the number of rows as it is written, before any guard settles it."""
        return not test.mapped(self._resolve).variables.isdisjoint(variables(self.named_dim))

    def is_related(self, element: Element) -> bool:
        """Whether a size or an element in normal form may change with the rows or with their number."""
        if not isinstance(element, Symbolic):
            return False
        if self.has_dim(element):
            return True
        unknowns = [name for name in element.variables if name.startswith(UNKNOWN) and name not in self.unrelated]
        return not all(varies(variable(name)) for name in unknowns)

    def quotient(self, size: Size, divisor: Size) -> "Size | None":
        """The quotient, if it is whole at every size and does not change with the number of rows."""
        if (size, divisor) not in self._quotients:
            self._quotients[size, divisor] = self._quotient(size, divisor)
        return self._quotients[size, divisor]

    def _quotient(self, size: Size, divisor: Size) -> "Size | None":
        """Do the work of `quotient`, without its cache."""
        if divisor == 0:
            return None
        if size == divisor:
            return 1
        whole = size // divisor
        if whole * divisor != size:
            if self.are_equal(size, divisor):
                return 1
            if not self.knows(equal(size % divisor, 0)):
                return None
        whole = self.normal(whole)
        return None if self.is_related(whole) else whole

    def size_at(self, place: Place) -> Size:
        return self.normal(place.outer * self.dim * place.inner)

    def are_alike(self, first: Place, second: Place) -> bool:
        """Whether both order the elements of their axes in the same way."""
        if self.dim == 1:
            return self.are_equal(self.size_at(first), self.size_at(second))
        return self.are_equal(first.outer, second.outer) and self.are_equal(first.inner, second.inner)

    def fits(self, place: Place, shape: Shape) -> bool:
        """Whether the shape has the rows at this place, and a single row always has the same shape."""
        if place.axis >= len(shape) or not self.are_equal(shape[place.axis], self.size_at(place)):
            return False
        others = (place.outer, place.inner, *shape[: place.axis], *shape[place.axis + 1 :])
        return not any(map(self.is_related, others))

    def leading_place(self, shape: Shape) -> Place | None:
        """Return the place of the rows if just one axis grows with them, taking them for its outermost factor."""
        growing = [axis for axis, size in enumerate(shape) if self.is_related(size)]
        if len(growing) != 1:
            return None
        inner = self.quotient(shape[growing[0]], self.dim)
        return None if inner is None else Place(growing[0], 1, inner)
