"""What is known about the variables, and what follows from it. Whatever is concluded here is proved."""

import functools
from collections.abc import Iterator, Mapping

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import (
    FALSE,
    TRUE,
    All,
    Choice,
    Condition,
    Junction,
    Within,
    all_of,
    any_of,
    at_least,
    at_most,
    cases,
    choose,
    equal,
    truth,
    within,
)
from hypothesis_onnx.shapes.intervals import EVERYTHING, INFINITY, Bounds, Intervals, overlap, times
from hypothesis_onnx.shapes.periodic import as_one_quotient, exact_bounds, size_set
from hypothesis_onnx.shapes.sizes import Atom, Division, Expr, Extreme, Monomial, Size, TooComplexError, Variable

# How many cases one attempt at a proof may open. Giving up only leaves a formula longer than it could be.
MOST_CASES = 24
# How much is drawn from one new fact. Knowing less is safe.
MOST_CONSEQUENCES = 200
# Each minimum or maximum that is split doubles a comparison.
MOST_EXTREMES = 4


class Effort:
    """Counts steps of reasoning, so that the work is bounded and yet the same on every machine."""

    def __init__(self, steps: float = INFINITY) -> None:
        self.left = steps

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise TooComplexError("the formula is too complex")


class Facts:
    """Immutable, apart from what it remembers. `given` makes a new one."""

    def __init__(self, effort: Effort | None = None) -> None:
        self.effort = effort or Effort()
        self.is_contradictory = False
        self._known: dict[Expr, Intervals] = {}
        # Equalities, each used to replace a product of atoms by something simpler.
        self._rewrites: dict[Monomial, Size] = {}
        self._alternatives: tuple[Condition, ...] = ()
        self._given: dict[Condition, Facts] = {}
        self._reduced: dict[Expr, Size] = {}
        self._bounds: dict[Expr | Atom, Bounds] = {}
        self._simplified: dict[Condition, Condition] = {}
        self._refuted: dict[Condition, bool] = {}

    def given(self, condition: Condition) -> "Facts":
        if condition == TRUE or self.is_contradictory:
            return self
        if condition not in self._given:
            facts = Facts(self.effort)
            facts._known, facts._rewrites = dict(self._known), dict(self._rewrites)
            facts._alternatives = self._alternatives
            facts._learn(condition)
            self._given[condition] = facts
        return self._given[condition]

    def reduce(self, size: Size) -> Size:
        """The same size in simpler terms."""
        if isinstance(size, int):
            return size
        if size not in self._reduced:
            reduced = sizes.map_atoms(size, self._reduce_atom)
            if any(len(monomial) > 1 for monomial in self._rewrites):
                reduced = sum(self._rewrite_term(*term) for term in sizes.terms_of(reduced))
            if _has_rhythm(reduced):
                low, high = self.bounds(reduced)
                reduced = int(low) if low == high else as_one_quotient(reduced)
            self._reduced[size] = reduced
        return self._reduced[size]

    def bounds(self, size: Size) -> Bounds:
        if isinstance(size, int):
            return size, size
        if size not in self._bounds:
            found = self._bounds[size] = size.bounds_from(self._atom_bounds)
            # With a + b <= 9 known, 2 * a + 3 * b is 2 * (a + b) and a rest.
            terms = dict(size.terms)
            for known, allowed in self._known.items():
                if known.atom is None and known.variables & size.variables:
                    for scale in {terms[part] // factor for part, factor in known.terms if part in terms} - {0}:
                        rest = size - known * scale
                        low, high = (rest, rest) if isinstance(rest, int) else rest.bounds_from(self._atom_bounds)
                        least, most = times(allowed.hull, (scale, scale))
                        found = overlap(found, (low + least, high + most))
            if _has_rhythm(size):
                found = overlap(found, exact_bounds(size, self._about(size.variables)) or found)
            elif len(size.terms[0][0]) > 1 and len(size.terms) > 1:
                found = overlap(found, self._product_bounds(size))
            self._bounds[size] = found
        return self._bounds[size]

    def _about(self, names: frozenset[str]) -> Condition:
        """All that is known of these variables alone."""
        known = [Within(size, allowed) for size, allowed in self._known.items() if size.variables == names]
        return all_of([*known, *(part for part in self._alternatives if part.variables == names)])

    def _product_bounds(self, size: Expr) -> Bounds:
        """Count each atom from its least value: a * b - a is 0 or more, as b is 1 and a rest.

        First say what can be said in the coarsest quotient of a variable: h is 4 * (h // 4), if 4 divides it.
        """
        self.effort.spend(size.weight)
        outer = {atom for monomial, _ in size.terms for atom in monomial}
        divisors = {atom: found[1] for atom in outer if (found := sizes.constant_division((atom,)))}
        coarsest = {atom.variables: atom for atom in sorted(divisors, key=lambda atom: (divisors[atom], atom))}

        def in_coarsest(atom: Atom) -> Size:
            if len(atom.variables) > 1 or (base := coarsest.get(atom.variables, atom)) == atom:
                return atom.size
            multiple = base.size * (divisors[base] // divisors.get(atom, 1))
            low, high = self.bounds(atom.size - multiple)
            return multiple + int(low) if low == high else atom.size

        def counted(atom: Atom) -> Size:
            low = self._atom_bounds(atom)[0]
            return atom.size if low == -INFINITY else sizes.variable(f"{sizes.UNKNOWN}{atom.key}") + int(low)

        ends = sizes.bounds(sizes.map_atoms(sizes.map_atoms(size, in_coarsest), counted))
        scale, factors = sizes.factorise(size)
        if len(factors) > 1:
            ends = overlap(ends, functools.reduce(times, map(self.bounds, factors), self.bounds(scale)))
        return ends

    def simplify(self, condition: Condition) -> Condition:
        """An equivalent condition, found without opening cases."""
        if condition not in self._simplified:
            if isinstance(condition, Junction):
                self.effort.spend(condition.weight)
                join = all_of if isinstance(condition, All) else any_of
                simpler = join(map(self.simplify, condition.parts))
            else:
                assert isinstance(condition, Within)
                self.effort.spend(condition.weight + len(self._known))
                reduced = condition.mapped(self.reduce)
                is_same = reduced == condition or not isinstance(reduced, Junction)
                simpler = self._narrow(reduced) if is_same else self.simplify(reduced)
            self._simplified[condition] = simpler
        return self._simplified[condition]

    def implies(self, condition: Condition) -> bool:
        return self.refutes(~condition)

    def refutes(self, condition: Condition) -> bool:
        if condition not in self._refuted:
            simpler = FALSE if self.is_contradictory else self.simplify(condition)
            self._refuted[condition] = simpler != TRUE and self._has_no_case(simpler, iter(range(MOST_CASES)))
        return self._refuted[condition]

    def _has_no_case(self, condition: Condition, allowance: Iterator[int]) -> bool:
        if condition == FALSE:
            return True
        if next(allowance, None) is None:
            return False
        if len(condition.disjuncts) > 1:
            return all(self._has_no_case(part, allowance) for part in condition.disjuncts)
        facts = self.given(condition)
        if facts.is_contradictory:
            return True
        related = [part for part in facts._alternatives if part.variables & condition.variables]
        if not related:
            return False
        return facts._has_no_case(min(related, key=lambda part: (part in self._alternatives, part.weight)), allowance)

    def _learn(self, condition: Condition) -> None:
        pending, noted = list(condition.conjuncts), set[str]()
        for _ in range(len(pending) + MOST_CONSEQUENCES):
            if not pending:
                pending, noted = self._reopen(noted), set()
            if not pending:
                return
            whole = pending.pop(0)
            part = self.simplify(split_extremes(whole))
            if isinstance(whole, Within) and isinstance(whole.size.atom, Extreme):
                # Its cases lose the bounds of the whole, which a float of it needs, as in log(abs(x)).
                self._known[whole.size] = whole.allowed & self._known.get(whole.size, EVERYTHING)
                self._bounds.clear()
            if part == FALSE:
                self.is_contradictory = True
                return
            if isinstance(part, All):
                pending[:0] = part.parts
            elif isinstance(part, Within):
                pending += self._nonzero_factors(part) + self._note(part)
                noted |= part.variables
            elif part not in self._alternatives:
                self._alternatives += (part,)

    def _nonzero_factors(self, fact: Within) -> list[Condition]:
        factors = () if fact.allowed.contains(0) else sizes.factorise(fact.size)[1]
        return [~equal(factor, 0) for factor in factors if len(factors) > 1]

    def _reopen(self, names: set[str]) -> list[Condition]:
        """Take back the alternatives that newer facts on these variables have simplified."""
        changed = [part for part in self._alternatives if part.variables & names and self.simplify(part) != part]
        self._alternatives = tuple(part for part in self._alternatives if part not in changed)
        return changed

    def _note(self, fact: Within) -> list[Condition]:
        """Returns the older facts that have to be learnt again in new terms."""
        allowed = fact.allowed & self._known.get(fact.size, EVERYTHING)
        value = (allowed & Intervals.between(*self.bounds(fact.size))).only
        self._known[fact.size] = allowed
        for remembered in (self._reduced, self._bounds, self._simplified):
            remembered.clear()
        if value is None or not (rewrite := _rewrite_for(fact.size - value)):
            return []
        monomial, replacement = rewrite
        older, self._rewrites = self._rewrites, {monomial: replacement}
        self._rewrites = {key: self.reduce(size) for key, size in older.items()} | self._rewrites
        # The atom's own bounds must outlive it: after a == b - 2, b is 2 or more.
        low, _ = sizes.bounds(sizes.polynomial([(monomial, 1)]))
        again = [at_least(replacement, int(low))] if low > -INFINITY else []
        is_variable = len(monomial) == 1 and isinstance(monomial[0], Variable)
        for size in [size for size in self._known if set(monomial) <= set(size.atoms)]:
            if is_variable or size != fact.size:
                again.append(Within(size, self._known.pop(size) if is_variable else self._known[size]))
        for remembered in (self._reduced, self._bounds, self._simplified):
            remembered.clear()
        return again

    def _rewrite_term(self, monomial: Monomial, factor: int) -> Size:
        for part, replacement in self._rewrites.items():
            if len(part) > 1 and (left := sizes.without(monomial, part)) is not None:
                return sizes.polynomial([(left, factor)]) * replacement
        return sizes.polynomial([(monomial, factor)])

    def _reduce_atom(self, atom: Atom) -> Size:
        if (atom,) in self._rewrites:
            return self._rewrites[atom,]
        if isinstance(atom, Choice):
            test = self.simplify(atom.test)
            return choose(test, self.reduce(atom.then), self.reduce(atom.otherwise))
        size = atom.mapped(self.reduce)
        if isinstance(size, int) or size.atom is None:
            return size
        if isinstance(size.atom, Extreme):
            first, second = size.atom.operands
            low, high = self.bounds(first - second)
            if high <= 0 or low >= 0:
                return first if (high <= 0) == (size.atom.function == "min") else second
        low, high = self._atom_bounds(size.atom)
        return int(low) if low == high else self._rewrites.get((size.atom,), size)

    def _atom_bounds(self, atom: Atom) -> Bounds:
        if (found := self._bounds.get(atom)) is None:
            found = atom.bounds(self.bounds)
            if atom.size in self._known and (allowed := self._known[atom.size] & Intervals.between(*found)):
                found = allowed.hull
            self._bounds[atom] = found
        return found

    def _narrow(self, condition: Condition) -> Condition:
        if not isinstance(condition, Within):
            return condition
        size = condition.size
        reach = self._known.get(size, EVERYTHING) & Intervals.between(*self.bounds(size))
        inside, outside = condition.allowed & reach, ~condition.allowed & reach
        if not inside or not outside:
            return truth(inside)
        if len(size.variables) == 1 and (verdict := self._tabulate(condition)) is not None:
            return verdict
        if (factored := self._by_factors(size, inside, outside)) is not None:
            return self.simplify(factored)
        # Two ways to say the same: `x == 3` reads better than `x <= 3` where x >= 3 is known.
        is_list = inside.only is not None or (len(inside.spans) > 2 and inside.count == len(inside.spans))
        return Within(size, inside.opened(size.bounds)) if is_list else condition

    def _tabulate(self, condition: Within) -> Condition | None:
        related = self._about(condition.variables)
        if all(part.size.atom for part in (condition, *related.comparisons)):
            return None
        for verdict, counter_example in ((FALSE, condition), (TRUE, ~condition)):
            found = size_set(counter_example & related, 0)
            if found is not None and not found:
                return verdict
        return None

    def _by_factors(self, size: Expr, inside: Intervals, outside: Intervals) -> Condition | None:
        """A product's sign follows from its factors' signs, and it is 1 only if they all are."""
        if len(size.terms[0][0]) < 2:
            return None
        for value, is_negated in ((inside.only, False), (outside.only, True)):
            scale, factors = sizes.factorise(size - value + 1) if value is not None else (0, ())
            if scale == 1 and len(factors) > 1 and all(self.bounds(factor)[0] >= 0 for factor in factors):
                found = all_of(equal(factor, 1) for factor in factors)
                return ~found if is_negated else found
        is_above = inside.hull[0] > outside.hull[1]
        if not is_above and inside.hull[1] > outside.hull[0]:
            return None
        edge = int((inside if is_above else outside).hull[0])
        for least in (0, 1):
            scale, factors = sizes.factorise(size - edge + least)
            others = [factor for factor in factors if self.bounds(factor)[0] < 1]
            if len(others) < len(factors):
                found = at_least(sizes.product([scale, *others]), least)
                return found if is_above else ~found
        return None


def _has_rhythm(size: Size) -> bool:
    """Whether it sets quotients of one variable against each other, of which plain bounds say too little."""
    if isinstance(size, int) or len(size.variables) > 1 or len(size.terms) - bool(size.constant) < 2:
        return False
    return len(size.terms[0][0]) == 1


def lower_limits(least: Mapping[str, int]) -> Condition:
    return all_of(at_least(sizes.variable(name), low) for name, low in least.items())


@sizes.remembered
def split_extremes(condition: Condition) -> Condition:
    """Open each minimum and maximum into its two cases."""
    if isinstance(condition, Junction):
        return (all_of if isinstance(condition, All) else any_of)(map(split_extremes, condition.parts))
    assert isinstance(condition, Within)
    extremes = [atom for atom in condition.size.atoms if isinstance(atom, Extreme)]
    if not 0 < len(extremes) <= MOST_EXTREMES:
        return condition
    atom = extremes[-1]
    first, second = atom.operands
    then, otherwise = (within(sizes.replace(condition.size, {atom: pick}), condition.allowed) for pick in atom.operands)
    test = at_most(first, second) if atom.function == "min" else at_least(first, second)
    return split_extremes(cases(test, then, otherwise))


def _rewrite_for(zero: Size) -> tuple[Monomial, Size] | None:
    """Solve `zero == 0` for one of its terms, best for one that is then a plain sum, as total is in past + new."""
    options = []
    for monomial, factor in sizes.terms_of(zero):
        rest = sizes.polynomial([(monomial, 1)]) - zero * factor
        if not monomial or abs(factor) != 1 or set(monomial) & set(sizes.atoms(rest)):
            continue
        subtractions = sum(share < 0 for part, share in sizes.terms_of(rest) if part)
        is_plain = all(isinstance(atom, Variable | Division) for atom in monomial)
        if len(monomial) == 1 or subtractions == 0:
            adds_unknown = sizes.has_unknown(rest)
            options.append(
                ((adds_unknown, subtractions, is_plain, -sum(atom.weight for atom in monomial)), monomial, rest)
            )
    return min(reversed(options), key=lambda option: option[0])[1:] if options else None
