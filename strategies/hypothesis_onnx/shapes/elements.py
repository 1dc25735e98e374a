"""What is known of one element of a tensor, and of all its elements at once.

A pattern is one formula for all elements, in terms of their position. Range(3, n) has the pattern `position(-1) + 3`,
and a mask of ones has the pattern 1. Where only a range is known, the pattern has a spread, which is some value in that
range. Patterns tell the least and greatest of computed indices, however many there are.

They have nothing to do with a recipe's value patterns, which say how an input is filled.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import Choice, Condition
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.intervals import INFINITY, Bounds
from hypothesis_onnx.shapes.reals import Real, map_number
from hypothesis_onnx.shapes.sizes import NO_NAMES, UNKNOWN, Atom, Division, Expr, Extreme, Names, Size, Symbolic

# A bool is a Condition. None is an element of which nothing is known.
Element: TypeAlias = "Size | float | Real | Condition | None"

_VARIES = f"{UNKNOWN}@"
# The tag of a loop's counter, which reaches its ends on different trips, and not in one tensor.
TRIP = "trip"


class Spread(Atom):
    """Some value from low to high, which may differ from element to element. The tag tells two such apart.

    With `is_reached`, some element is known to have each of the two ends. Only then does an end outside a table prove a
    failure.
    """

    def __init__(self, low: Size, high: Size, is_reached: bool, tag: str = "") -> None:
        super().__init__(f"spread{tag}!" if is_reached else f"spread{tag}", low, high)
        self.low, self.high, self.is_reached, self.tag = low, high, is_reached, tag
        self.variables |= {_VARIES}

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        return spread(change(self.low), change(self.high), self.is_reached, self.tag)

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        return bounds_of(self.low)[0], bounds_of(self.high)[1]

    def text(self, names: Names = NO_NAMES) -> str:
        return f"({sizes.text(self.low, names)}..{sizes.text(self.high, names)})"


class Extent(NamedTuple):
    """Bounds on the elements of a tensor, as sizes."""

    low: Size
    high: Size
    # Whether some element has each of the two values.
    is_reached: bool


def spread(low: Size, high: Size, is_reached: bool = False, tag: str = "") -> Size:
    """Return a pattern for elements of which only the range is known. See `Spread`."""
    return low if low == high else Spread(low, high, is_reached, tag).size


def position(axis: int) -> Expr:
    """Return the index along an axis. Axes are counted back from -1, as broadcasting lines them up."""
    return sizes.variable(f"{_VARIES}{axis}")


def varies(element: "Element | Atom") -> bool:
    """Whether it may differ from element to element, because it has a position or a spread in it."""
    return isinstance(element, Symbolic) and any(name.startswith(_VARIES) for name in element.variables)


def has_spread(element: Element) -> bool:
    return isinstance(element, Symbolic) and _VARIES in element.variables


def counts_trips(size: Size) -> bool:
    """Whether the size has a loop's counter in it."""
    return any(isinstance(atom, Spread) and TRIP in atom.tag for atom in sizes.atoms(size))


def map_element(element: Element, change: Callable[[Size], Size]) -> Element:
    """Return the element with `change` applied to each size in it."""
    if isinstance(element, Condition):
        return element.mapped(change)
    return None if element is None else map_number(element, change)


def moved(pattern: Element, positions: Mapping[int, Size]) -> Element:
    """Return the pattern with these sizes in place of the positions along these axes.

    This is how a rule moves elements. After a slice from 2 on, element i is the old element i + 2, so the rule passes
    `{-1: position(-1) + 2}`.
    """
    if not varies(pattern):
        return pattern
    replacements = {f"{_VARIES}{axis}": size for axis, size in positions.items()}
    return map_element(pattern, lambda size: sizes.substitute(size, replacements))


def loosened(pattern: Element, tag: str = "") -> Element:
    """Return the pattern with no claim that its spreads reach their ends, as is right for a subset of the elements.

    A `tag` renames the spreads, so that those of two tensors are not taken for the same value and cancelled.
    """

    def loosen(size: Size) -> Size:
        spreads = [atom for atom in sizes.atoms(size) if isinstance(atom, Spread)]
        unreached: dict[Atom, Size] = {
            atom: spread(atom.low, atom.high, is_reached=False, tag=tag + atom.tag) for atom in spreads
        }
        return sizes.replace(size, unreached)

    return map_element(pattern, loosen) if has_spread(pattern) else pattern


def extent(pattern: Size, shape: Sequence[Size], facts: Facts) -> Extent | None:
    """Return the least and the greatest element of a tensor that is not empty, or None if no bounds are known."""
    finder = _ExtentFinder(shape, facts)
    found = finder.of_size(pattern)
    if found is None:
        return finder.in_numbers(pattern)
    # What occurs twice cannot be at its best in both places.
    has_repeats = len(set(finder.seen)) < len(finder.seen)
    return Extent(facts.reduce(found.low), facts.reduce(found.high), found.is_reached and not has_repeats)


class _ExtentFinder:
    """Bounds a pattern by putting each position and each spread at its ends."""

    def __init__(self, shape: Sequence[Size], facts: Facts) -> None:
        self.facts = facts
        self.last_positions = {position(axis).atom: shape[axis] - 1 for axis in range(-len(shape), 0)}
        # The positions and spreads that were met, as often as they were met.
        self.seen: list[Atom] = []

    def of_size(self, size: Size) -> Extent | None:
        """Return the extent of a sum, by putting each varying atom at the end that makes its term least or greatest.

        Return None if two varying atoms are multiplied, or if the sign of a factor or the extent of an atom is not
        known.
        """
        constant: Size = 0
        slopes: dict[Atom, Size] = {}
        for monomial, factor in sizes.terms_of(size):
            varying = [atom for atom in monomial if varies(atom)]
            rest = sizes.product([factor, *(atom.size for atom in monomial if not varies(atom))])
            if len(varying) > 1:
                return None
            if varying:
                slopes[varying[0]] = slopes.get(varying[0], 0) + rest
            else:
                constant += rest
        low, high, is_reached = constant, constant, True
        for atom, slope in slopes.items():
            least, most = self.facts.bounds(slope)
            if least < 0 < most:
                return None
            ends = self.of_atom(atom)
            if ends is None:
                return None
            first, last = (ends.low, ends.high) if least >= 0 else (ends.high, ends.low)
            low += slope * first
            high += slope * last
            is_reached = is_reached and ends.is_reached
        return Extent(low, high, is_reached)

    def of_atom(self, atom: Atom) -> Extent | None:
        """Return the extent of one varying atom, or None if it has no known bounds."""
        if isinstance(atom, Spread):
            self.seen.append(atom)
            return Extent(atom.low, atom.high, atom.is_reached)
        if atom in self.last_positions:
            self.seen.append(atom)
            return Extent(0, self.last_positions[atom], is_reached=True)
        found = None
        if isinstance(atom, Choice):
            found = self._of_choice(atom)
        elif isinstance(atom, Extreme):
            found = self._of_rising(atom)
        elif isinstance(atom, Division) and not varies(atom.divisor):
            has_positive_divisor = self.facts.bounds(atom.divisor)[0] >= 0
            if atom.sign == "%":
                return Extent(0, atom.divisor - 1, is_reached=False) if has_positive_divisor else None
            if has_positive_divisor:
                found = self._of_rising(atom)
        return found or self.in_numbers(atom.size)

    def _of_choice(self, choice: Choice) -> Extent | None:
        then, otherwise = self.of_size(choice.then), self.of_size(choice.otherwise)
        if then is None or otherwise is None:
            return None
        return Extent(
            sizes.minimum(then.low, otherwise.low), sizes.maximum(then.high, otherwise.high), is_reached=False
        )

    def _of_rising(self, atom: Atom) -> Extent | None:
        """Return the extent of an operation that never falls when an operand rises."""
        ends = {}
        for operand in atom.operands:
            found = self.of_size(operand)
            if found is None:
                return None
            ends[operand] = found
        low, high = atom.mapped(lambda size: ends[size].low), atom.mapped(lambda size: ends[size].high)
        return Extent(low, high, all(found.is_reached for found in ends.values()))

    def in_numbers(self, size: Size) -> Extent | None:
        """Return bounds that do not depend on any size, if there are such."""
        low, high = self.facts.bounds(size)
        return Extent(int(low), int(high), is_reached=False) if high - low < INFINITY else None
