"""Splits a size into factors. It finds the products that shapes give, such as (h - 1) * w, and not every one."""

import math
from collections.abc import Iterator

from hypothesis_onnx.shapes.sizes import Expr, Size, long_division, polynomial, remembered, without


@remembered
def factorise(size: Size) -> tuple[int, tuple[Expr, ...]]:
    """Return a constant and factors whose product is the size. Some factors may have factors of their own."""
    if isinstance(size, int):
        return size, ()
    constant, size = primitive(size)
    for candidate in likely_factors(size):
        cofactor, rest = long_division(size, candidate)
        if rest == 0 and isinstance(cofactor, Expr):
            first_constant, first_factors = factorise(candidate)
            second_constant, second_factors = factorise(cofactor)
            return constant * first_constant * second_constant, tuple(sorted(first_factors + second_factors))
    return constant, (size,)


def primitive(size: Expr) -> tuple[int, Expr]:
    """Take out the common constant, with the sign of the first term: -2 * a + 4 is -2 times a - 2."""
    common = math.gcd(*(factor for _, factor in size.terms))
    if size.terms[0][1] < 0:
        common = -common
    if common == 1:
        return 1, size
    return common, Expr(tuple((monomial, factor // common) for monomial, factor in size.terms))


def likely_factors(size: Expr) -> Iterator[Expr]:
    """Yield sizes that may divide this one.

    They are each atom of the first term, and the sum that multiplies that term's other atoms. For h * w - w, the atom
    h gives h itself, and then h - 1, since that is what w is multiplied by.
    """
    if size.degree < 2:
        return
    leading = size.terms[0][0]
    for atom in leading:
        yield atom.size
        other_atoms = without(leading, (atom,)) or ()
        divided = [(without(monomial, other_atoms), factor) for monomial, factor in size.terms]
        multiplier = polynomial((monomial, factor) for monomial, factor in divided if monomial is not None)
        if isinstance(multiplier, Expr):
            yield primitive(multiplier)[1]
