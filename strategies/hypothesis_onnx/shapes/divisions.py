"""Restatements that take away a division by a size which varies, as a Reshape with a -1 gives.

Each function returns a condition that holds exactly where its argument does, given the facts.
"""

import functools
import math

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import (
    Condition,
    Junction,
    Within,
    all_of,
    any_of,
    at_least,
    at_most,
    equal,
    one_of,
)
from hypothesis_onnx.shapes.factoring import factorise
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.periodic import grows_evenly, size_set
from hypothesis_onnx.shapes.sizes import Atom, Division, Expr, Size, variable

# A quotient must have settled by this size, since each smaller one is tried.
MOST_UNSETTLED = 2048
# A divisor with no more values than this is tried at each.
MOST_DIVISORS = 8


def with_divisors_multiplied_out(condition: Condition, facts: Facts) -> Condition:
    """Remove divisions by sizes, which no table can hold: `a // b == 4 and a % b == 0` becomes `a == 4 * b`."""
    plain = [part for part in condition.conjuncts if not _divides_by_size(part)]
    dividing = [part for part in condition.conjuncts if _divides_by_size(part)]
    if not dividing:
        return condition
    facts = facts.given(all_of(plain))
    limits = []
    others = []
    remainders: dict[Atom, Size] = {}
    for part in dividing:
        quotient = _quotient_by_positive_size(part, facts)
        if quotient is None or not isinstance(part, Within):
            others.append(part)
            continue
        numerator, divisor = quotient.numerator, quotient.divisor
        remainder = Division("%", numerator, divisor)
        value = part.possible.only
        if value is not None:
            rest = numerator - divisor * value
            limits.append(at_least(rest, 0) & at_most(rest, divisor - 1))
            remainders[remainder] = rest
            continue
        # An exact quotient of a positive number is 1 or more in any case.
        is_exact = equal(remainder.size, 0) in dividing
        goes_without_saying = is_exact and part == at_least(quotient.size, 1) and facts.implies(at_least(numerator, 1))
        if not goes_without_saying:
            others.append(part)
    restated = [part.mapped(lambda size: sizes.replace(size, remainders)) for part in others]
    return all_of([*plain, *limits, *restated])


def with_divisors_listed(condition: Condition) -> Condition:
    """Restate `12 % d == 0` as a list of the values of d, so that a table can hold it."""
    if isinstance(condition, Junction):
        return condition.join(map(with_divisors_listed, condition.parts))
    atom = condition.size.atom if isinstance(condition, Within) else None
    if not isinstance(atom, Division) or atom.sign != "%" or condition != equal(atom.size, 0):
        return condition
    number = atom.numerator
    if not isinstance(number, int) or not 0 < number <= MOST_UNSETTLED or sizes.bounds(atom.divisor)[0] < 0:
        return condition
    divisors = [divisor for divisor in range(1, number + 1) if number % divisor == 0]
    return one_of(atom.divisor, [0, *divisors])  # a divisor of 0 is read as 1


def with_common_factors_cancelled(condition: Condition, facts: Facts) -> Condition:
    """Restate `(b * w) // (2 * w)` as `b // 2`, and `(b * w) % (2 * w)` as `w * (b % 2)`, where w is 1 or more."""
    if not _divides_by_size(condition):
        return condition
    return condition.mapped(functools.partial(_cancelled, facts))


def _cancelled(facts: Facts, size: Size) -> Size:
    inner_first = sizes.map_atoms(size, lambda atom: atom.mapped(functools.partial(_cancelled, facts)))
    return sizes.map_atoms(inner_first, functools.partial(_cancelled_division, facts))


def _cancelled_division(facts: Facts, atom: Atom) -> Size:
    """Take one positive factor after another out of both sides of a division."""
    if not isinstance(atom, Division) or isinstance(atom.divisor, int):
        return atom.size
    numerator, divisor = atom.numerator, atom.divisor
    inner = numerator.atom if isinstance(numerator, Expr) else None
    if atom.sign == "//" and isinstance(inner, Division) and inner.sign == "//":
        # Two divisions by positive sizes can change places, so ((b * n) // m) // b is n // m.
        whole, rest = sizes.long_division(inner.numerator, divisor)
        if rest == 0 and facts.implies(at_least(divisor, 1) & at_least(inner.divisor, 1)):
            return _cancelled(facts, whole // inner.divisor)
    for factor in factorise(divisor)[1]:
        upper, rest = sizes.long_division(numerator, factor)
        lower, _ = sizes.long_division(divisor, factor)
        # A divisor of 0 is read as 1, and cancelling would change that.
        if rest == 0 and facts.implies(at_least(factor, 1) & at_least(lower, 1)):
            return _cancelled(facts, upper // lower if atom.sign == "//" else factor * (upper % lower))
    return atom.size


def without_parts_that_each_divisor_meets(condition: Condition, facts: Facts) -> Condition:
    """Beside `d in (1, 16)`, drop `(64 * b) % d == 0`, which holds for each of those values of d."""
    parts = list(condition.conjuncts)
    for known in condition.conjuncts:
        if not isinstance(known, Within) or known.possible.count > MOST_DIVISORS or known not in parts:
            continue
        values = [value for low, high in known.possible.spans for value in range(int(low), int(high) + 1)]
        for part in [part for part in parts if part != known and _divides_by_size(part)]:
            cases = (part.mapped(functools.partial(_with_divisor, known.size, value)) for value in values)
            if 0 not in values and all(map(facts.implies, cases)):
                parts.remove(part)
    return all_of(parts)


def _with_divisor(divisor: Size, value: int, size: Size) -> Size:
    """Put a number in the place of one divisor, at any depth."""

    def changed(atom: Atom) -> Size:
        if not isinstance(atom, Division) or atom.divisor != divisor:
            return atom.mapped(functools.partial(_with_divisor, divisor, value))
        numerator = _with_divisor(divisor, value, atom.numerator)
        return numerator // value if atom.sign == "//" else numerator % value

    return sizes.map_atoms(size, changed)


def with_exact_divisions_multiplied_out(condition: Condition, facts: Facts) -> Condition:
    """Beside `a % d == 0`, restate `a // d == b` as `a == b * d`, where d is a size of 1 or more."""
    parts = list(condition.conjuncts)
    for part in condition.conjuncts:
        if not isinstance(part, Within) or part.possible.only is None:
            continue
        for monomial, factor in part.size.terms:
            quotient = monomial[0] if len(monomial) == 1 and abs(factor) == 1 else None
            if not isinstance(quotient, Division) or quotient.sign != "//" or isinstance(quotient.divisor, int):
                continue
            is_exact = equal(quotient.numerator % quotient.divisor, 0)
            plain = all_of(other for other in parts if not _divides_by_size(other))
            if is_exact in parts and facts.given(plain).implies(at_least(quotient.divisor, 1)):
                value = (part.possible.only - part.size) * factor + quotient.size
                parts = [other for other in parts if other not in (part, is_exact)]
                parts.append(equal(quotient.numerator, value * quotient.divisor))
                break
    return all_of(parts)


def with_settled_quotients(condition: Condition, facts: Facts) -> Condition:
    """Remove a division of two sizes that grow with the same variable, so that a table can hold the condition.

    `(10 * n) // (n // 3)` is 30 at all but a few small sizes, and those are tried one by one.
    """
    if not _divides_by_size(condition):
        return condition
    return all_of(map(_with_settled_quotient, condition.conjuncts))


def _with_settled_quotient(part: Condition) -> Condition:
    """Restate a condition on one variable without its first division by a size. Any other is returned as it is."""
    if len(part.variables) != 1:
        return part
    (name,) = part.variables
    for comparison in part.comparisons:
        for atom in comparison.size.atoms:
            if isinstance(atom, Division) and (restated := _by_quotient(part, atom, name)) is not None:
                return restated
    return part


def _by_quotient(part: Condition, division: Division, name: str) -> Condition | None:
    """Split a condition into a case for each quotient that large sizes give. None if the quotient never settles."""
    numerator, divisor = division.numerator, division.divisor
    if not isinstance(numerator, Expr) or not isinstance(divisor, Expr):
        return None
    if not (grows_evenly(numerator) and grows_evenly(divisor)):
        return None
    ratio = numerator.slope / divisor.slope
    settled, cases = [], []
    for quotient in dict.fromkeys([math.ceil(ratio) - 1, math.floor(ratio)]):
        rest = numerator - divisor * quotient
        values: dict[Atom, Size] = {Division("//", numerator, divisor): quotient}
        values[Division("%", numerator, divisor)] = rest
        is_this_quotient = at_least(rest, 0) & at_most(rest, divisor - 1)
        settled.append(is_this_quotient)
        cases.append(is_this_quotient & part.mapped(functools.partial(_replaced, values)))
    others = size_set(~any_of(settled), 0)
    if others is None or (others and (others.end is None or others.end > MOST_UNSETTLED)):
        return None
    small = [size for size in range((others.end or 0) + 1) if size in others and part.holds({name: size})]
    return any_of([*cases, one_of(variable(name), small)])


def _replaced(values: dict[Atom, Size], size: Size) -> Size:
    return sizes.replace(size, values)


def _divides_by_size(condition: Condition) -> bool:
    """Whether the condition divides by a size that varies, which keeps it from being put into a table."""
    for comparison in condition.comparisons:
        if any(isinstance(atom, Division) and isinstance(atom.divisor, Expr) for atom in comparison.size.atoms):
            return True
    return False


def _quotient_by_positive_size(part: Condition, facts: Facts) -> Division | None:
    """Return a // b, if the part compares just that with numbers and b is known to be 1 or more."""
    atom = part.size.atom if isinstance(part, Within) else None
    if isinstance(atom, Division) and atom.sign == "//" and facts.implies(at_least(atom.divisor, 1)):
        return atom
    return None
