"""How large a size can get while the inputs are of everyday sizes."""

from hypothesis_onnx.shapes.intervals import INFINITY, Bounds
from hypothesis_onnx.shapes.sizes.expressions import Atom, Expr, Size, Variable

# Every count of elements overflows at some size. An overflow counts only if an axis of this length can cause it.
EVERYDAY_LENGTH = 1024


def bounds_up_to(size: Size, name: str, most: int) -> Bounds:
    """Return the bounds of the size while one variable is at most `most`, and the others are at most 1."""

    def of_atom(atom: Atom) -> Bounds:
        if isinstance(atom, Variable):
            return 0, most if atom.name == name else 1
        return atom.bounds(lambda inner: bounds_up_to(inner, name, most))

    return size.bounds_from(of_atom) if isinstance(size, Expr) else (size, size)


def outgrows(size: Size, limit: int) -> bool:
    """Return whether one axis of an everyday length may take the size out of -limit..limit - 1."""
    if isinstance(size, int):
        return not -limit <= size < limit
    for name in size.variables:
        for end in bounds_up_to(size, name, EVERYDAY_LENGTH):
            if abs(end) != INFINITY and not -limit <= end < limit:
                return True
    return False
