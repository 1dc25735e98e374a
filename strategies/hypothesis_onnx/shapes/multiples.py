"""Restatements for a condition in which some size must be a multiple of a number, as a Reshape with a -1 demands.

Each function returns a condition that holds exactly where its argument does, given the facts.
"""

import functools

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import (
    Condition,
    Junction,
    Within,
    all_of,
    at_least,
    equal,
    one_of,
)
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.products import Comparison
from hypothesis_onnx.shapes.sizes import Division, Expr, Size


def without_implied_multiples(condition: Condition, facts: Facts) -> Condition:
    """Drop `(b * n) % 8 == 0` beside `n % 16 == 0`: a product is a multiple of whatever one of its factors is."""
    multiples = {part: found for part in condition.conjuncts if (found := _as_multiple(part))}
    kept = list(condition.conjuncts)
    for part, (size, divisor) in multiples.items():
        for other, (factor, its_divisor) in multiples.items():
            is_stronger = its_divisor % divisor == 0 and sizes.long_division(size, factor)[1] == 0
            if other != part and other in kept and is_stronger:
                kept.remove(part)
                break
    return all_of(kept)


def with_exact_quotients_undone(condition: Condition, facts: Facts) -> Condition:
    """Beside `n % 16 == 0`, restate `16 * (n // 16)` as `n`. Two Reshapes with a -1 give such a size."""
    original_parts = condition.conjuncts
    for part in original_parts:
        multiple = _as_multiple(part)
        if multiple and part in condition.conjuncts:  # an earlier round may have restated it
            others = all_of(other for other in condition.conjuncts if other != part)
            condition = part & others.mapped(functools.partial(_undone, *multiple))
    return condition


def with_exact_quotients_scaled_away(condition: Condition, facts: Facts) -> Condition:
    """Where `(b * n) % 24 == 0`, restate `((b * n) // 24) % b == 0` as `n % 24 == 0`.

    A Reshape to [-1, 24] and a second one back to the batch give these. Both sides are multiplied by 24, which takes
    the quotient away, and what they then have in common is cancelled.
    """
    for part in condition.conjuncts:
        if multiple := _as_multiple(part):
            others = all_of(other for other in condition.conjuncts if other != part)
            restated = _scaled(others, *multiple, facts)
            if restated != others:
                return part & restated
    return condition


def scaled_by_given_multiples(condition: Condition, given: Condition, facts: Facts) -> Condition:
    """Do the same for the multiples that are given. The facts no longer have those in the form that they came in."""
    for part in given.conjuncts:
        if multiple := _as_multiple(part):
            condition = _scaled(condition, *multiple, facts)
    return condition


def _scaled(condition: Condition, numerator: Expr, divisor: int, facts: Facts) -> Condition:
    """Restate each equality that holds the exact quotient of these two, or that says it is a multiple of a size."""
    if isinstance(condition, Junction):
        return condition.join(_scaled(part, numerator, divisor, facts) for part in condition.parts)
    assert isinstance(condition, Within)
    size, exact = condition.size, Division("//", numerator, divisor)
    value = condition.possible.only
    if exact not in size.atoms or value is None:
        return condition
    atom = size.atom
    if not (isinstance(atom, Division) and atom.sign == "%"):
        return equal(_undone(numerator, divisor, size * divisor), value * divisor)
    if value != 0 or not facts.implies(at_least(atom.divisor, 1)):
        return condition
    whole = _undone(numerator, divisor, atom.numerator * divisor)
    count, block = Comparison([whole], [atom.divisor, divisor], facts).reduced
    return equal(count % block, 0)


def with_ranges_kept_to_multiples(condition: Condition, facts: Facts) -> Condition:
    """Beside `(b * n) % 16 == 0`, restate `16 <= b * n <= 31` as `b * n == 16`, also inside an `or`."""
    for part in condition.conjuncts:
        multiple = _as_multiple(part)
        if multiple and part in condition.conjuncts:  # an earlier round may have restated it
            others = all_of(other for other in condition.conjuncts if other != part)
            condition = part & _kept_to_multiples(others, *multiple)
    return condition


def _kept_to_multiples(condition: Condition, size: Expr, divisor: int) -> Condition:
    """Restate each short range of this size as the multiples of the divisor that are in it."""
    if isinstance(condition, Junction):
        return condition.join(_kept_to_multiples(part, size, divisor) for part in condition.parts)
    assert isinstance(condition, Within)
    if condition.size != size or condition.possible.count > 2 * divisor:
        return condition
    return one_of(size, [value for value in condition.possible.members() if value % divisor == 0])


def _undone(numerator: Expr, divisor: int, size: Size) -> Size:
    """Replace divisor * (numerator // divisor) by the numerator, at any depth."""
    inner_first = sizes.map_atoms(size, lambda atom: atom.mapped(functools.partial(_undone, numerator, divisor)))
    exact = Division("//", numerator, divisor)
    total: Size = 0
    for monomial, factor in sizes.terms_of(inner_first):
        other_atoms = sizes.without(monomial, (exact,))
        if other_atoms is None or factor % divisor:
            total = total + sizes.polynomial([(monomial, factor)])
        else:
            total = total + sizes.polynomial([(other_atoms, factor // divisor)]) * numerator
    return total


def _as_multiple(part: Condition) -> tuple[Expr, int] | None:
    """Return the size and the divisor, if the part says just that the size is a multiple of that number."""
    for comparison in part.comparisons:
        for atom in comparison.size.atoms:
            division = sizes.constant_division((atom,))
            if division and part == equal(division[0] % division[1], 0):
                return division
    return None
