"""Restatements that use some parts of a condition to make a comparison of products simpler.

Each function returns a condition that holds exactly where its argument does, given the facts.
"""

import functools

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import Condition, Junction, Within, all_of, at_least, equal, one_of
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.intervals import INFINITY, Intervals
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.products import Comparison
from hypothesis_onnx.shapes.sizes import Atom, Division, Expr, Size, variable

# A product that may have more values than this is left as it is, since each value costs a proof.
MOST_VALUES = 16


def without_impossible_values(condition: Condition, facts: Facts) -> Condition:
    """Drop the values that a product of sizes cannot have when the other parts hold.

    Broadcasting gives `h * w in (1, 15)`. Beside `h > 1 or w > 1`, that is `h * w == 15`.
    """
    parts = condition.conjuncts
    for index, part in enumerate(parts):
        if not isinstance(part, Within) or part.size.degree < 2 or not 1 < part.possible.count <= MOST_VALUES:
            continue
        others = all_of(parts[:index] + parts[index + 1 :])
        values = list(part.possible.members())
        kept = [value for value in values if not _rules_out(others, equal(part.size, value), facts)]
        if kept != values:
            return _without_implied_parts(others, one_of(part.size, kept), facts)
    return condition


def _without_implied_parts(condition: Condition, claim: Condition, facts: Facts) -> Condition:
    """Join a condition with a claim, and leave out each of its parts that the claim makes needless."""
    needed = [part for part in condition.conjuncts if not facts.given(~part).refutes(claim)]
    return all_of([claim, *needed])


def _rules_out(condition: Condition, claim: Condition, facts: Facts) -> bool:
    """Return whether some part of the condition is proved to contradict the claim, in each of its cases."""
    for part in condition.conjuncts:
        if part.variables <= claim.variables and all(facts.refutes(case & claim) for case in part.disjuncts):
            return True
    return False


def with_products_compared_by_factor(condition: Condition, facts: Facts) -> Condition:
    """Restate an order between two products as an equality of their factors, where one product cannot be the larger.

    `4 * (h // 4)` is at most h, and likewise for w. So `16 * (h // 4) * (w // 4) >= h * w` needs the two products to be
    equal. For positive sizes they are equal only if each pair of factors is, which is `h % 4 == 0 and w % 4 == 0`.
    """
    if isinstance(condition, Junction):
        return condition.join(with_products_compared_by_factor(part, facts) for part in condition.parts)
    assert isinstance(condition, Within)
    if condition.size.degree < 2:
        return condition
    left = sizes.polynomial((monomial, factor) for monomial, factor in condition.size.terms if factor > 0)
    right = left - condition.size
    if right == 0 or facts.bounds(left)[0] < 0 or facts.bounds(right)[0] < 0:
        return condition
    products = Comparison([left], [right], facts)
    left_is_larger = products.left_is_larger
    if left_is_larger is None:
        return condition
    # The size is left - right, so it is either 0 or one of these.
    unequal = Intervals.between(1, INFINITY) if left_is_larger else Intervals.between(-INFINITY, -1)
    if condition.allowed.contains(0) and not condition.allowed & unequal:
        return products.is_equal
    if not condition.allowed.contains(0) and not ~condition.allowed & unequal:
        return ~products.is_equal
    return condition


def with_whole_blocks_cancelled(condition: Condition, facts: Facts) -> Condition:
    """Cancel a division by sizes whose two sides count the same blocks in different units.

    Where `h % 28 <= 3`, `h // 4` is `7 * (h // 28)`. So `(7 * b * (h // 28)) // (h // 4)` is just `b`.
    """
    on_one = all_of(part for part in condition.conjuncts if len(part.variables) == 1)
    on_several = all_of(part for part in condition.conjuncts if len(part.variables) != 1)
    if not any(_is_division_by_size(atom) for each in on_several.comparisons for atom in each.size.atoms):
        return condition
    return on_one & on_several.mapped(functools.partial(_cancelled, facts.given(on_one)))


def _is_division_by_size(atom: Atom) -> bool:
    return isinstance(atom, Division) and isinstance(atom.divisor, Expr)


def _cancelled(facts: Facts, size: Size) -> Size:
    """Replace each division by sizes that is shown to leave no remainder."""
    replacements: dict[Atom, Size] = {}
    for atom in sizes.atoms(size):
        if not isinstance(atom, Division) or not isinstance(atom.divisor, Expr):
            continue
        numerator, divisor = _in_blocks(atom.numerator, facts), _in_blocks(atom.divisor, facts)
        if not isinstance(numerator, Expr) or not isinstance(divisor, Expr):
            continue
        quotient, remainder = sizes.long_division(numerator, divisor)
        if remainder == 0 and facts.implies(at_least(atom.divisor, 1)):
            replacements[atom] = quotient if atom.sign == "//" else 0
    return sizes.replace(size, replacements)


def _in_blocks(size: Size, facts: Facts) -> Size:
    """Write each `x // d` in terms of `x // period`, where the remainders that x may have all give the same result.

    If x is a multiple of 32, `x // 8` becomes `4 * (x // 32)`. Sizes in such common terms can be cancelled.
    """
    replacements: dict[Atom, Size] = {}
    for atom in sizes.atoms(size):
        division = sizes.constant_division((atom,))
        if division is None or len(atom.variables) != 1:
            continue
        (name,) = atom.variables
        numerator, divisor = division
        offset = numerator - variable(name)
        members = size_set(facts.known_about(frozenset([name])), 0)
        if not isinstance(offset, int) or not members or members.ranges or members.period % divisor:
            continue
        rests = {(residue + offset) // divisor for residue in members.residues}
        if len(rests) == 1:
            replacements[atom] = (members.period // divisor) * (variable(name) // members.period) + rests.pop()
    return sizes.replace(size, replacements)
