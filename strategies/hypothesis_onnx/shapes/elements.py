"""What is known of one element of a tensor, and of all its elements at once.

A pattern is an element in terms of its own position. Range(3, n) has the pattern `position(-1) + 3`, and a mask of
ones has the pattern 1. Patterns tell the least and greatest of computed indices, however many there are.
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
    """Some value from low to high, which may differ from element to element. The tag tells two such apart."""

    def __init__(self, low: Size, high: Size, is_reached: bool, tag: str = "") -> None:
        super().__init__(f"spread{tag}{'!' * is_reached}", low, high)
        self.low, self.high, self.is_reached, self.tag = low, high, is_reached, tag
        self.variables |= {_VARIES}

    def mapped(self, change: Callable[[Size], Size]) -> Size:
        return spread(change(self.low), change(self.high), self.is_reached, self.tag)

    def bounds(self, bounds_of: Callable[[Size], Bounds]) -> Bounds:
        return bounds_of(self.low)[0], bounds_of(self.high)[1]

    def text(self, names: Names = NO_NAMES) -> str:
        return f"({sizes.text(self.low, names)}..{sizes.text(self.high, names)})"


class Extent(NamedTuple):
    low: Size
    high: Size
    # Whether some element has each of the two values.
    is_reached: bool


def spread(low: Size, high: Size, is_reached: bool = False, tag: str = "") -> Size:
    return low if low == high else Spread(low, high, is_reached, tag).size


def position(axis: int) -> Expr:
    """The index along an axis. Axes are counted from the end, from -1, as broadcasting lines them up."""
    return sizes.variable(f"{_VARIES}{axis}")


def varies(element: "Element | Atom") -> bool:
    return isinstance(element, Symbolic) and any(name.startswith(_VARIES) for name in element.variables)


def has_spread(element: Element) -> bool:
    return isinstance(element, Symbolic) and _VARIES in element.variables


def counts_trips(size: Size) -> bool:
    return any(isinstance(atom, Spread) and TRIP in atom.tag for atom in sizes.atoms(size))


def map_element(element: Element, change: Callable[[Size], Size]) -> Element:
    if isinstance(element, Condition):
        return element.mapped(change)
    return None if element is None else map_number(element, change)


def moved(pattern: Element, positions: Mapping[int, Size]) -> Element:
    """The pattern with these sizes in place of the positions along these axes."""
    if not varies(pattern):
        return pattern
    replacements = {f"{_VARIES}{axis}": size for axis, size in positions.items()}
    return map_element(pattern, lambda size: sizes.substitute(size, replacements))


def loosened(pattern: Element, tag: str = "") -> Element:
    """For a part of the elements, among which the ends of a spread need not be."""

    def loosen(size: Size) -> Size:
        spreads = [atom for atom in sizes.atoms(size) if isinstance(atom, Spread)]
        return sizes.replace(size, {atom: spread(atom.low, atom.high, False, tag + atom.tag) for atom in spreads})

    return map_element(pattern, loosen) if has_spread(pattern) else pattern


def extent(pattern: Size, shape: Sequence[Size], facts: Facts) -> Extent | None:
    """The least and greatest element of a tensor that is not empty."""
    lasts: dict[Atom | None, Size] = {position(axis).atom: shape[axis] - 1 for axis in range(-len(shape), 0)}
    seen: list[Atom] = []

    def of_size(size: Size) -> Extent | None:
        low: Size = 0
        high: Size = 0
        is_reached = True
        slopes: dict[Atom, Size] = {}
        for monomial, factor in sizes.terms_of(size):
            varying = [atom for atom in monomial if varies(atom)]
            rest = sizes.product([factor, *(atom.size for atom in monomial if not varies(atom))])
            if len(varying) > 1:
                return None
            if varying:
                slopes[varying[0]] = slopes.get(varying[0], 0) + rest
            else:
                low, high = low + rest, high + rest
        for atom, slope in slopes.items():
            least, most = facts.bounds(slope)
            if least < 0 < most or (ends := of_atom(atom)) is None:
                return None
            first, last = (ends.low, ends.high) if least >= 0 else (ends.high, ends.low)
            low, high, is_reached = low + slope * first, high + slope * last, is_reached and ends.is_reached
        return Extent(low, high, is_reached)

    def of_atom(atom: Atom) -> Extent | None:
        if isinstance(atom, Spread) or atom in lasts:
            seen.append(atom)
            return (
                Extent(atom.low, atom.high, atom.is_reached)
                if isinstance(atom, Spread)
                else Extent(0, lasts[atom], True)
            )
        if isinstance(atom, Choice) and (then := of_size(atom.then)) and (otherwise := of_size(atom.otherwise)):
            return Extent(sizes.minimum(then.low, otherwise.low), sizes.maximum(then.high, otherwise.high), False)
        if isinstance(atom, Division) and atom.sign == "%" and not varies(atom.divisor):
            return Extent(0, atom.divisor - 1, False) if facts.bounds(atom.divisor)[0] >= 0 else None
        rises = isinstance(atom, Division) and not varies(atom.divisor) and facts.bounds(atom.divisor)[0] >= 0
        if rises or isinstance(atom, Extreme):
            ends = {operand: found for operand in atom.operands if (found := of_size(operand))}
            if len(ends) == len(set(atom.operands)):
                is_reached = all(found.is_reached for found in ends.values())
                return Extent(
                    atom.mapped(lambda size: ends[size].low), atom.mapped(lambda size: ends[size].high), is_reached
                )
        return constant_extent(atom.size)

    def constant_extent(size: Size) -> Extent | None:
        low, high = facts.bounds(size)
        return Extent(int(low), int(high), False) if high - low < INFINITY else None

    found = of_size(pattern)
    if found is None:
        return constant_extent(pattern)
    # What occurs twice cannot be at its best in both places.
    return Extent(facts.reduce(found.low), facts.reduce(found.high), found.is_reached and len(set(seen)) == len(seen))
