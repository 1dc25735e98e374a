"""Other ways to say a condition, which the facts alone do not find.

Each function returns a condition that holds exactly where its argument does, given the facts. The result need not be
shorter: `simplify` shortens it, and keeps it only if it then reads better. They are too slow to use at every node.
"""

import itertools
from functools import partial

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import (
    FALSE,
    TRUE,
    Condition,
    all_of,
    any_of,
    at_least,
    at_most,
    equal,
)
from hypothesis_onnx.shapes.divisions import with_divisors_listed
from hypothesis_onnx.shapes.enumerating import without_unused_values
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.shortening import shorten
from hypothesis_onnx.shapes.sizes import UNKNOWN, Atom, Extreme, Size, variable

# A variable with at most this many values is tried at each. It is enough for the sides below one window or patch.
MOST_VALUES_TRIED = 32
# Past this number, a minimum keeps a condition from being tabulated in good time.
_FAR_END = 2**16


def with_far_ends_as_limits(condition: Condition, facts: Facts) -> Condition:
    """Restate a minimum with a huge number as a limit, if no size past that number meets the condition.

    `x[5:1000000]` is written for "to the end". It puts `min(n, 1000000)` into a formula, where `n <= 1000000` will do.
    """
    for comparison in condition.comparisons:
        for atom in sizes.atoms(comparison.size):
            if not isinstance(atom, Extreme) or atom.function != "min":
                continue
            for size, end in itertools.permutations(atom.operands):
                if isinstance(end, int) and end >= _FAR_END and facts.refutes(condition & at_least(size, end + 1)):
                    return condition.mapped(partial(sizes.replace, replacements={atom: size})) & at_most(size, end)
    return condition


def without_impossible_cases(condition: Condition, facts: Facts) -> Condition:
    """Drop each case of an `or` that no size needs, where trying the few values of one variable shows that.

    In `w >= 4 or h * w == 128 * (h // 4)` the second case matters only if w is 1, 2 or 3, and then no h meets it.
    """
    parts = list(condition.conjuncts)
    for index, part in enumerate(condition.conjuncts):
        kept = list(part.disjuncts)
        for case in part.disjuncts:
            other_cases = [other for other in kept if other != case]
            if other_cases and (_has_product(case) or len(case.variables) > 1):
                only_this_case = all_of([case, ~any_of(other_cases), *parts[:index], *parts[index + 1 :]])
                if _has_no_solution(only_this_case, case, facts):
                    kept = other_cases
        parts[index] = any_of(kept)
    return all_of(parts)


def _has_no_solution(condition: Condition, case: Condition, facts: Facts) -> bool:
    """Whether trying refutes a condition: all values of one variable of this case, or all combinations of them."""
    if _has_product(case) and _is_refuted_value_by_value(condition, case.variables, facts):
        return True
    return without_unused_values(with_divisors_listed(condition), facts) == FALSE


def without_implied_products(condition: Condition, facts: Facts) -> Condition:
    """Drop each part that products elsewhere imply, where trying the few values of one variable shows that.

    Beside `n == 16 or b * n == 16`, the part `b >= 2 or n >= 16` could be false only where b is 1, and there it is not.
    """
    kept = list(condition.conjuncts)
    for part in condition.conjuncts:
        others = all_of(other for other in kept if other != part)
        is_tied = len(part.variables) > 1 and _has_product(others)
        if is_tied and _is_refuted_value_by_value(others & ~part, part.variables, facts):
            kept.remove(part)
    return all_of(kept)


def _has_product(condition: Condition) -> bool:
    return any(comparison.size.degree > 1 for comparison in condition.comparisons)


def _is_refuted_value_by_value(condition: Condition, names: frozenset[str], facts: Facts) -> bool:
    """Whether one of these variables has few possible values, and the condition is refuted at each of them."""
    assumed = facts.given(condition)
    if assumed.is_contradictory:
        return True
    for name in sorted(names):
        low, high = assumed.bounds(variable(name))
        if high - low < MOST_VALUES_TRIED:
            values = range(int(low), int(high) + 1)
            if all(facts.given(equal(variable(name), value)).refutes(condition) for value in values):
                return True
    return False


def with_floors_joined(condition: Condition, facts: Facts) -> Condition:
    """Restate `max(max(h // 2, 1) // 2, 1)` as `max(h // 4, 1)`. Each pool of a network adds one such level."""
    return condition.mapped(_floors_joined)


def _floors_joined(size: Size) -> Size:
    inner_first = sizes.map_atoms(size, lambda atom: atom.mapped(_floors_joined))
    return sizes.map_atoms(inner_first, _floor_joined)


def _floor_joined(outer: Atom) -> Size:
    """For max(f(max(x, c)), k), where f only adds and divides by numbers, return max(f(x), max(f(c), k))."""
    if not _is_floor(outer):
        return outer.size
    operand, floor = outer.operands
    for atom in sizes.atoms(operand):
        if _is_floor(atom):
            above, at_floor = (sizes.replace(operand, {atom: part}) for part in atom.operands)
            if isinstance(at_floor, int) and _only_rises_with(operand, atom):
                return sizes.maximum(above, sizes.maximum(at_floor, floor))
    return outer.size


def _is_floor(atom: Atom) -> bool:
    """Whether it is the larger of a size and a number."""
    return isinstance(atom, Extreme) and atom.function == "max" and isinstance(atom.operands[1], int)


def _only_rises_with(size: Size, atom: Atom) -> bool:
    """Whether a size is made from this atom by adding numbers, and by multiplying or dividing by positive ones."""
    for monomial, factor in sizes.terms_of(size):
        division = sizes.constant_division(monomial)
        rises = monomial == (atom,) or (division is not None and _only_rises_with(division[0], atom))
        if monomial and not (factor > 0 and rises):
            return False
    return True


def counted_in_strides(condition: Condition, facts: Facts) -> Condition:
    """Shorten the parts with several variables by counting each variable in its own stride.

    Where `n % 8 == 0`, n is 8 * k, and its quotients by 2, 4 and 8 are multiples of k. So
    `b * n >= 16 * b + n // 2 - 8` becomes `(2 * b - 1) * (k - 2) >= 0`, which is `k >= 2`, and so `n >= 16`.
    """
    on_one = all_of(part for part in condition.conjuncts if len(part.variables) == 1)
    on_several = all_of(part for part in condition.conjuncts if len(part.variables) != 1)
    if on_several == TRUE:
        return condition
    facts = facts.given(on_one)
    definitions = []
    counts: dict[str, Size] = {}
    for name in sorted(on_several.variables):
        members = size_set(facts.known_about(frozenset([name])), 0)
        if members and members.stride > 1:
            count = f"{UNKNOWN}strides of {name}"
            residue = members.start % members.stride
            definitions.append(equal(variable(name), variable(count) * members.stride + residue))
            counts[count] = variable(name) // members.stride
    if not counts:
        return condition
    return on_one & shorten(on_several, facts.given(all_of(definitions))).substitute(counts)
