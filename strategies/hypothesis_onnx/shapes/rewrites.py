"""Turns a known equality into a rule that replaces one of its terms, so that equal sizes come to look the same."""

from collections.abc import Mapping
from typing import NamedTuple

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.sizes import Division, Monomial, Size, Variable


class Rewrite(NamedTuple):
    monomial: Monomial
    replacement: Size


def rewrite_for(zero: Size) -> Rewrite | None:
    """Solve `zero == 0` for the term that is best replaced. Return None if it can be solved for none."""
    options = []
    for monomial, factor in sizes.terms_of(zero):
        if not monomial or abs(factor) != 1:
            continue  # solving for this term would take a fraction
        replacement = sizes.polynomial([(monomial, 1)]) - zero * factor
        if set(monomial) & set(sizes.atoms(replacement)):
            continue  # the rule would apply to its own result without end
        if len(monomial) > 1 and _count_subtractions(replacement) > 0:
            continue  # a product tells more, by its factors and its sign, than a difference does
        options.append(Rewrite(monomial, replacement))
    # Among equals the last term wins, which has the lowest degree and the last name. So a == b replaces b by a.
    return min(reversed(options), key=_cost, default=None)


def _cost(rewrite: Rewrite) -> tuple[bool, int, bool, int]:
    """Rank the ways to solve one equality. All are true, but they leave the later guards more or less useful.

    The lowest wins, and each part counts only where those before it are equal:

    1. Bring in no size that depends on the data. A guard with such a size predicts nothing, so `detections == batch`
       must replace `detections`, and never `batch`.
    2. Subtract as little as possible. `total` becomes `past + new`, which is plainly 0 or more. The other way round,
       `past` would become `total - new`, whose sign takes a proof each time.
    3. Replace a minimum, a maximum or a rounded float before a variable or a quotient. The first two double the cases
       of each comparison that they are in, and nothing can be proved about the third.
    4. Replace the heaviest term, which shortens later formulas the most: `h // 16` goes, and `rows` stays.
    """
    monomial, replacement = rewrite
    is_easy_to_reason_about = all(isinstance(atom, Variable | Division) for atom in monomial)
    weight = sum(atom.weight for atom in monomial)
    return sizes.has_unknown(replacement), _count_subtractions(replacement), is_easy_to_reason_about, -weight


def _count_subtractions(size: Size) -> int:
    """Count the terms that are subtracted, apart from the constant.

    A replacement with fewer is preferred, since the sign of a sum is plain and that of a difference needs a proof.
    """
    return sum(1 for monomial, factor in sizes.terms_of(size) if monomial and factor < 0)


def rewrite_products(size: Size, rewrites: Mapping[Monomial, Size]) -> Size:
    """Apply the rules for products of several atoms: where h * w is 196, 3 * batch * h * w is 588 * batch."""
    products = [Rewrite(monomial, replacement) for monomial, replacement in rewrites.items() if len(monomial) > 1]
    if not products:
        return size
    return sum(_rewrite_term(monomial, factor, products) for monomial, factor in sizes.terms_of(size))


def _rewrite_term(monomial: Monomial, factor: int, products: list[Rewrite]) -> Size:
    """Return the term with the first of these products that it contains replaced, or as it is if it has none."""
    for product, replacement in products:
        other_atoms = sizes.without(monomial, product)
        if other_atoms is not None:
            return sizes.polynomial([(other_atoms, factor)]) * replacement
    return sizes.polynomial([(monomial, factor)])
