"""Writes sizes and comparisons as Python expressions, in the form that a person would choose.

The normal form suits reasoning and not reading: it has x - 4 * (x // 4) for x % 4, and all its products are multiplied
out. What is made here is only for printing, and must not be reasoned with.
"""

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.factoring import factorise, likely_factors
from hypothesis_onnx.shapes.intervals import INFINITY, Bounds, Intervals
from hypothesis_onnx.shapes.sizes import Division, Expr, Extreme, Monomial, Names, Size

# Up to this many numbers are listed in a tuple where ranges would say the same.
LONGEST_LIST = 8


def size_text(size: Expr, names: Names) -> str:
    """Write a size as a product if it is a long one, and otherwise as a sum."""
    shown = _with_remainders(_with_constant_inside(size))
    if len(shown.terms) > 2:
        constant, factors = factorise(shown)
        if len(factors) > 1:
            operands: list[Size] = [constant, *factors]
            return " * ".join(operand_text(operand, names) for operand in operands if operand != 1)
    return _sum_text(shown, names)


def operand_text(size: Size, names: Names) -> str:
    """Write a size that stands in a product or a division, in brackets if it needs them."""
    if isinstance(size, int):
        return str(size) if size >= 0 else f"({size})"
    shown = _with_constant_inside(size)
    if shown.atom is None or isinstance(shown.atom, Division):
        return f"({shown.text(names)})"
    return shown.text(names)


def _sum_text(size: Expr, names: Names) -> str:
    """Write a size term by term, with the added terms first."""
    places = {name: place for place, name in enumerate(names)}

    def reading_order(term: tuple[Monomial, int]) -> tuple[bool, int, int]:
        """Put added terms before subtracted ones, then products first, and then follow the order of `names`."""
        monomial, factor = term
        own_places = [places.get(name, len(places)) for atom in monomial for name in atom.variables]
        return factor < 0, -len(monomial), min(own_places, default=0)

    text = ""
    for monomial, factor in sorted(size.terms, key=reading_order):
        has_leading_minus = not text and factor < 0
        if text:
            text += " + " if factor > 0 else " - "
        elif has_leading_minus:
            text = "-"
        # A leading minus binds more tightly than //, so a quotient after it needs brackets too.
        if len(monomial) == 1 and abs(factor) == 1 and not has_leading_minus:
            text += monomial[0].text(names)
        else:
            text += _product_text(monomial, abs(factor), names)
    return text


def _product_text(monomial: Monomial, factor: int, names: Names) -> str:
    """Write one term, such as `3 * h * w`. A factor of 1 is left out, unless it is all there is."""
    operands = [operand_text(atom.size, names) for atom in monomial]
    if factor != 1 or not operands:
        operands.insert(0, str(factor))
    return " * ".join(operands)


def _with_remainders(size: Expr) -> Expr:
    """Restate x - 4 * (x // 4) as x % 4, wherever that makes the size shorter."""
    for monomial, factor in size.terms:
        division = sizes.constant_division(monomial)
        if division is None:
            continue
        numerator, divisor = division
        if factor % divisor == 0:
            zero = numerator - Division("%", numerator, divisor).size - divisor * monomial[0].size
            restated = size + zero * (factor // divisor)
            if isinstance(restated, Expr) and restated.weight < size.weight:
                return _with_remainders(restated)
    return size


def _with_constant_inside(size: Expr) -> Expr:
    """Restate max(x - 1, 0) + 1 as max(x, 1), and so also n * max(x - 1, 0) + n as n * max(x, 1)."""
    for atom in size.atoms:
        if not isinstance(atom, Extreme):
            continue
        multiplier, rest = sizes.long_division(size, atom.size)
        constant = _constant_ratio(rest, multiplier)
        if constant:
            first, second = atom.operands
            restated = Extreme(atom.function, first + constant, second + constant).size * multiplier
            return _with_constant_inside(restated) if isinstance(restated, Expr) else size
    return size


def _constant_ratio(size: Size, unit: Size) -> int | None:
    """Return the whole number that the unit must be multiplied by to give the size, if there is one."""
    if size == 0 or unit == 0:
        return None
    ratio = sizes.terms_of(size)[0][1] // sizes.terms_of(unit)[0][1]
    return ratio if unit * ratio == size else None


def count_quotients(size: Expr) -> int:
    """Count the distinct quotients that a reader meets in a size. One that is written as a remainder is none."""
    return sum(isinstance(atom, Division) and atom.sign == "//" for atom in _with_remainders(size).atoms)


def comparison_texts(size: Expr, allowed: Intervals, names: Names) -> list[str]:
    """Write "the size is among the allowed values" as one or more comparisons, of which one must hold."""
    sign, shown, offset = subject_of(size)
    allowed = allowed.solved(sign, offset)
    possible = Intervals.between(*size.bounds).solved(sign, offset)
    passing = allowed & possible
    failing = ~allowed & possible
    has_gaps = len(allowed.spans) > 1

    if passing.only is not None:
        return [_comparison_text(shown, "==", passing.only, names)]
    # `x % 4 != 0` reads well, but `x >= 1` reads better than `x != 0`.
    if failing.only is not None and (has_gaps or possible.count < INFINITY):
        return [_comparison_text(shown, "!=", failing.only, names)]
    if has_gaps:
        shorter_first = sorted([("in", passing), ("not in", failing)], key=lambda pair: pair[1].count)
        for word, listed in shorter_first:
            if listed.count <= max(LONGEST_LIST, 2 * len(listed.spans)):
                return [f"{shown.text(names)} {word} {tuple(listed.members())}"]
    singles = tuple(int(low) for low, high in allowed.spans if low == high)
    if len(singles) > 2:
        ranges = [_span_text(shown, (low, high), names) for low, high in allowed.spans if low != high]
        return [f"{shown.text(names)} in {singles}", *ranges]
    return [_span_text(shown, span, names) for span in allowed.spans]


def subject_of(size: Expr) -> tuple[int, Expr, int]:
    """Choose what a comparison is about. Return a sign, a subject and an offset: size == sign * subject + offset."""
    size = _with_remainders(size)
    # A product is best: h * w - 2 * h - 2 * w is (h - 2) * (w - 2), less 4.
    for candidate in likely_factors(size):
        cofactor, rest = sizes.long_division(size, candidate)
        if isinstance(rest, int) and isinstance(cofactor, Expr):
            product = size - rest
            if isinstance(product, Expr):
                return 1, product, rest
    # The added terms will stand on the left. That side should be the shorter one, as in total >= past + new.
    terms = [(monomial, factor) for monomial, factor in size.terms if monomial]
    added = sum(1 for _, factor in terms if factor > 0)
    subtracted = len(terms) - added
    sign = -1 if added == 0 or added > subtracted > 0 else 1
    return sign, Expr(tuple((monomial, factor * sign) for monomial, factor in terms)), size.constant


def sides_of(size: Expr) -> tuple[Size, Size]:
    """Return the added terms and the subtracted ones, so that size == left - right. A product stays whole."""
    _, factors = factorise(size)
    if len(factors) > 1:
        return size, 0
    left = sizes.polynomial((monomial, factor) for monomial, factor in size.terms if factor > 0)
    return left, left - size


def _comparison_text(size: Expr, operator: str, value: int, names: Names) -> str:
    """Write one comparison, with the subtracted terms moved to the right: a - b >= 1 is a > b."""
    left, moved = sides_of(size)
    if moved != 0 and (operator, value) == (">=", 1):
        operator, value = ">", 0
    elif moved != 0 and (operator, value) == ("<=", -1):
        operator, value = "<", 0
    return f"{sizes.text(left, names)} {operator} {sizes.text(moved + value, names)}"


def _span_text(size: Expr, span: Bounds, names: Names) -> str:
    """Write that the size lies in one interval, with as few comparisons as say so."""
    low, high = span
    is_least_value_alone = low == -INFINITY and high == size.bounds[0]
    if low == high or is_least_value_alone:
        return _comparison_text(size, "==", int(high), names)
    if low == -INFINITY:
        return _comparison_text(size, "<=", int(high), names)
    if high == INFINITY:
        return _comparison_text(size, ">=", int(low), names)
    return f"{low} <= {size.text(names)} <= {high}"
