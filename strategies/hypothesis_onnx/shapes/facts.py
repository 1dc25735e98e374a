"""What is known about the variables, and what follows from it.

The reasoning is sound but not complete. Whatever it concludes is proved, and where it gives up it concludes nothing.
So `implies` and `refutes` may both return False, and `bounds` may be wider than the truth, but never narrower.
"""

import functools
from collections.abc import Iterable, Mapping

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
    at_least,
    choose,
    equal,
    split_extremes,
)
from hypothesis_onnx.shapes.factoring import factorise
from hypothesis_onnx.shapes.intervals import EVERYTHING, INFINITY, Bounds, Intervals, overlap, times
from hypothesis_onnx.shapes.periodic import as_one_quotient, exact_bounds, size_set
from hypothesis_onnx.shapes.rewrites import Rewrite, rewrite_for, rewrite_products
from hypothesis_onnx.shapes.sizes import Atom, Expr, Extreme, Monomial, Size, TooComplexError, Variable

# How many cases one attempt at a proof may open. Giving up only leaves a formula longer than it could be.
MOST_CASES = 24
# How many consequences are drawn from one new fact. Knowing less is safe.
MOST_CONSEQUENCES = 200


class Effort:
    """Counts steps of reasoning, so that the work is bounded and yet the same on every machine."""

    def __init__(self, steps: float = INFINITY) -> None:
        self.left = steps

    def spend(self, steps: int) -> None:
        """Use up steps that the work cannot do without. Raises TooComplexError when there are too few."""
        self.left -= steps
        if self.left < 0:
            raise TooComplexError("the formula is too complex")

    def take_one(self) -> bool:
        """Use up one step of optional work, and return whether there was one left."""
        self.left -= 1
        return self.left >= 0


class Facts:
    """A set of conditions that are taken to be true. It never changes: `given` makes a new one."""

    def __init__(self, effort: Effort | None = None) -> None:
        self.effort = effort or Effort()
        self.is_contradictory = False
        # Each comparison that is known, as the values that its size may have.
        self._known: dict[Expr, Intervals] = {}
        # Each equality that is known, as a product of atoms and the simpler size that replaces it.
        self._rewrites: dict[Monomial, Size] = {}
        # Each `or` that is known. A proof takes them apart case by case.
        self._disjunctions: tuple[Condition, ...] = ()
        # The rest are caches. The layers of a graph repeat, and so do their questions.
        self._given: dict[Condition, Facts] = {}
        self._reduced: dict[Expr, Size] = {}
        self._bounds: dict[Expr | Atom, Bounds] = {}
        self._simplified: dict[Condition, Condition] = {}
        self._refuted: dict[Condition, bool] = {}

    def given(self, condition: Condition) -> "Facts":
        """Return these facts together with one more."""
        if condition == TRUE or self.is_contradictory:
            return self
        if condition not in self._given:
            facts = Facts(self.effort)
            facts._known = dict(self._known)
            facts._rewrites = dict(self._rewrites)
            facts._disjunctions = self._disjunctions
            facts._learn(condition)
            self._given[condition] = facts
        return self._given[condition]

    # Proofs

    def implies(self, condition: Condition) -> bool:
        """Return True if the condition is proved to hold wherever the facts do."""
        return self.refutes(~condition)

    def refutes(self, condition: Condition) -> bool:
        """Return True if the condition is proved to hold nowhere that the facts do."""
        if condition not in self._refuted:
            simpler = FALSE if self.is_contradictory else self.simplify(condition)
            self._refuted[condition] = simpler != TRUE and self._refutes_each_case(simpler, Effort(MOST_CASES))
        return self._refuted[condition]

    def _refutes_each_case(self, condition: Condition, cases_left: Effort) -> bool:
        """Assume the condition, and look for a contradiction in each case of it and of the known disjunctions."""
        if condition == FALSE:
            return True
        if not cases_left.take_one():
            return False
        if len(condition.disjuncts) > 1:
            return all(self._refutes_each_case(part, cases_left) for part in condition.disjuncts)
        assumed = self.given(condition)
        if assumed.is_contradictory:
            return True
        related = [part for part in assumed._disjunctions if part.variables & condition.variables]
        if not related:
            return False
        # A disjunction that the assumption has just added or changed is the likeliest to end in a contradiction.
        # Among equals, the smallest has the fewest cases.
        next_split = min(related, key=lambda part: (part in self._disjunctions, part.weight))
        return assumed._refutes_each_case(next_split, cases_left)

    # Sizes

    def reduce(self, size: Size) -> Size:
        """Return the same size in the simplest terms that the facts allow."""
        if isinstance(size, int):
            return size
        if size not in self._reduced:
            reduced = sizes.map_atoms(size, self._reduce_atom)
            reduced = rewrite_products(reduced, self._rewrites)
            if _may_be_periodic(reduced):
                low, high = self.bounds(reduced)
                reduced = int(low) if low == high else as_one_quotient(reduced)
            self._reduced[size] = reduced
        return self._reduced[size]

    def _reduce_atom(self, atom: Atom) -> Size:
        """Return the atom with its operands reduced, or in its place a rewrite, the side that wins, or a number."""
        if (atom,) in self._rewrites:
            return self._rewrites[(atom,)]
        if isinstance(atom, Choice):
            return choose(self.simplify(atom.test), self.reduce(atom.then), self.reduce(atom.otherwise))
        size = atom.mapped(self.reduce)
        if isinstance(size, int) or size.atom is None:
            return size
        if isinstance(size.atom, Extreme):
            first, second = size.atom.operands
            winner = sizes.decided_extreme(size.atom.function, first, second, self.bounds(first - second))
            if winner is not None:
                return winner
        low, high = self._atom_bounds(size.atom)
        if low == high:
            return int(low)
        return self._rewrites.get((size.atom,), size)

    def bounds(self, size: Size) -> Bounds:
        """Return a least and a greatest value that the size stays within. Each method below can only tighten them."""
        if isinstance(size, int):
            return size, size
        if size not in self._bounds:
            # Stored at once, so that a method which asks for this very size again gets an answer.
            found = self._bounds[size] = size.bounds_from(self._atom_bounds)
            found = self._tightened_by_known_sums(size, found)
            if _may_be_periodic(size):
                exact = exact_bounds(size, self.known_about(size.variables))
                if exact is not None:
                    found = overlap(found, exact)
            elif size.degree > 1 and len(size.terms) > 1:
                found = overlap(found, self._product_bounds(size))
            self._bounds[size] = found
        return self._bounds[size]

    def _atom_bounds(self, atom: Atom) -> Bounds:
        """Return the bounds that follow from the atom's operands, narrowed by any fact about the atom itself."""
        found = self._bounds.get(atom)
        if found is None:
            found = atom.bounds(self.bounds)
            if atom.size in self._known:
                allowed = self._known[atom.size] & Intervals.between(*found)
                if allowed:
                    found = allowed.hull
            self._bounds[atom] = found
        return found

    def _tightened_by_known_sums(self, size: Expr, found: Bounds) -> Bounds:
        """Bound the size as a multiple of a known sum and a rest: with a + b <= 9, 2 * a + 3 * b is at most 18 + b."""
        factor_of = dict(size.terms)
        for known, allowed in self._known.items():
            if known.atom is not None or not known.variables & size.variables:
                continue
            multiples = {factor_of[monomial] // factor for monomial, factor in known.terms if monomial in factor_of}
            for multiple in multiples - {0}:
                rest = size - known * multiple
                low, high = (rest, rest) if isinstance(rest, int) else rest.bounds_from(self._atom_bounds)
                least, most = times(allowed.hull, (multiple, multiple))
                found = overlap(found, (low + least, high + most))
        return found

    def _product_bounds(self, size: Expr) -> Bounds:
        """Bound a sum of products, whose terms are not independent.

        Term by term, a * b - a has no bounds at all. But if b >= 1, then b is 1 + r for some r >= 0, and the size is
        a * r, which is 0 or more. So each atom is written as its least value plus a rest, and the sum is multiplied
        out. Where the size has factors, the product of their bounds holds too.
        """
        self.effort.spend(size.weight)
        shifted = sizes.map_atoms(self._in_coarsest_quotients(size), self._as_least_plus_rest)
        found = sizes.bounds(shifted)
        scale, factors = factorise(size)
        if len(factors) > 1:
            by_factors = functools.reduce(times, map(self.bounds, factors), self.bounds(scale))
            found = overlap(found, by_factors)
        return found

    def _as_least_plus_rest(self, atom: Atom) -> Size:
        """Write the atom as its least value plus a new variable, which like every variable is 0 or more.

        Multiplied out, that shows bounds which the terms hide: if b >= 1, then a * b - a becomes a * rest.
        """
        least, _ = self._atom_bounds(atom)
        if least == -INFINITY:
            return atom.size
        return sizes.variable(f"{sizes.UNKNOWN}{atom.key}") + int(least)

    def _in_coarsest_quotients(self, size: Expr) -> Size:
        """Restate atoms by the quotient with the largest divisor, so that terms cancel.

        If 4 is known to divide h, and the size has h // 4 in it, then h becomes 4 * (h // 4).
        """
        divisors: dict[Atom, int] = {}
        for monomial, _ in size.terms:
            for atom in monomial:
                if division := sizes.constant_division((atom,)):
                    divisors[atom] = division[1]
        finest_first = sorted(divisors, key=lambda atom: (divisors[atom], atom))
        coarsest = {atom.variables: atom for atom in finest_first}

        def restated(atom: Atom) -> Size:
            base = coarsest.get(atom.variables, atom)
            if len(atom.variables) > 1 or base == atom:
                return atom.size
            multiple = base.size * (divisors[base] // divisors.get(atom, 1))
            low, high = self.bounds(atom.size - multiple)
            return multiple + int(low) if low == high else atom.size

        return sizes.map_atoms(size, restated)

    def known_about(self, names: frozenset[str]) -> Condition:
        """Return the facts that have exactly these variables."""
        comparisons = [Within(size, allowed) for size, allowed in self._known.items() if size.variables == names]
        disjunctions = [part for part in self._disjunctions if part.variables == names]
        return all_of([*comparisons, *disjunctions])

    # Conditions

    def simplify(self, condition: Condition) -> Condition:
        """Return a condition that means the same wherever the facts hold. No case is opened, so this is quick."""
        if condition not in self._simplified:
            self._simplified[condition] = self._simplify_anew(condition)
        return self._simplified[condition]

    def _simplify_anew(self, condition: Condition) -> Condition:
        """Do the work of `simplify`, without its cache."""
        if isinstance(condition, Junction):
            self.effort.spend(condition.weight)
            return condition.join(map(self.simplify, condition.parts))
        self.effort.spend(condition.weight + len(self._known))
        reduced = condition.mapped(self.reduce)
        if isinstance(reduced, Within):
            return self._simplify_comparison(reduced)
        return self.simplify(reduced)

    def _simplify_comparison(self, comparison: Within) -> Condition:
        """Return TRUE or FALSE if the facts decide the comparison, and otherwise its simplest form under them."""
        size = comparison.size
        possible = self._known.get(size, EVERYTHING) & Intervals.between(*self.bounds(size))
        passing = comparison.allowed & possible
        failing = ~comparison.allowed & possible
        if not passing:
            return FALSE
        if not failing:
            return TRUE
        verdict = self._decide_by_table(comparison)
        if verdict is not None:
            return verdict
        if size.degree > 1:
            on_factors = self._as_factors_of_one(size, passing, failing)
            if on_factors is None:
                on_factors = self._as_sign_of_factors(size, passing, failing)
            if on_factors is not None:
                return self.simplify(on_factors)
        # Where x >= 3 is known, `x == 3` reads better than `x <= 3`. So does a list of single numbers.
        is_list = len(passing.spans) > 2 and passing.count == len(passing.spans)
        if is_list or passing.only is not None:
            return Within(size, passing.opened(size.bounds))
        return comparison

    def _decide_by_table(self, comparison: Within) -> Condition | None:
        """Decide a comparison on one variable by trying every size over a period: x % 8 == 0 implies x % 4 == 0."""
        if len(comparison.variables) != 1:
            return None
        known = self.known_about(comparison.variables)
        if all(part.size.atom for part in (comparison, *known.comparisons)):
            return None  # the bounds have already said all there is to say of single atoms
        for verdict, counter_example in ((FALSE, comparison), (TRUE, ~comparison)):
            members = size_set(counter_example & known, 0)
            if members is not None and not members:
                return verdict
        return None

    def _as_factors_of_one(self, size: Expr, passing: Intervals, failing: Intervals) -> Condition | None:
        """Restate a * b == 1 as a == 1 and b == 1, and likewise its negation, where no factor is negative."""
        for value, is_negated in ((passing.only, False), (failing.only, True)):
            if value is None:
                continue
            scale, factors = factorise(size - value + 1)
            if scale == 1 and len(factors) > 1 and all(self.bounds(factor)[0] >= 0 for factor in factors):
                all_are_one = all_of(equal(factor, 1) for factor in factors)
                return ~all_are_one if is_negated else all_are_one
        return None

    def _as_sign_of_factors(self, size: Expr, passing: Intervals, failing: Intervals) -> Condition | None:
        """Drop the positive factors from a test of a product's sign: if a >= 1, then a * (b - 2) >= 0 is b >= 2."""
        passes_above = passing.hull[0] > failing.hull[1]
        if not passes_above and passing.hull[1] > failing.hull[0]:
            return None  # no single threshold parts the passing values from the failing ones
        upper_side = passing if passes_above else failing
        threshold = int(upper_side.hull[0])
        # size >= threshold says that one polynomial is >= 0, and that the next is >= 1. Either may have factors.
        for least in (0, 1):
            scale, factors = factorise(size - threshold + least)
            undecided = [factor for factor in factors if self.bounds(factor)[0] < 1]
            if len(undecided) < len(factors):
                is_above = at_least(sizes.product([scale, *undecided]), least)
                return is_above if passes_above else ~is_above
        return None

    # Learning. Only `given` starts it, on facts that nobody else has seen yet.

    def _learn(self, condition: Condition) -> None:
        """Take in a condition, and then its consequences, until there are no more."""
        pending = list(condition.conjuncts)
        narrowed: set[str] = set()
        for _ in range(len(pending) + MOST_CONSEQUENCES):
            if not pending:
                pending = self._take_back_disjunctions(narrowed)
                narrowed = set()
            if not pending:
                return
            stated = pending.pop(0)
            fact = self.simplify(split_extremes(stated))
            if isinstance(stated, Within) and isinstance(stated.size.atom, Extreme):
                # Its two cases do not bound the minimum or maximum itself, which log(abs(x)) needs, for example.
                self._known[stated.size] = stated.allowed & self._known.get(stated.size, EVERYTHING)
                self._bounds.clear()
            if fact == FALSE:
                self.is_contradictory = True
                return
            if isinstance(fact, All):
                pending = [*fact.parts, *pending]
            elif isinstance(fact, Within):
                pending += _nonzero_factors(fact)
                pending += self._learn_comparison(fact)
                narrowed |= fact.variables
            elif fact not in self._disjunctions:
                self._disjunctions += (fact,)

    def _take_back_disjunctions(self, names: set[str]) -> list[Condition]:
        """Remove and return the disjunctions that new facts on these variables simplify, to be learnt again."""
        changed = [part for part in self._disjunctions if part.variables & names and self.simplify(part) != part]
        self._disjunctions = tuple(part for part in self._disjunctions if part not in changed)
        return changed

    def _learn_comparison(self, fact: Within) -> list[Condition]:
        """Record a comparison. If it is an equality, return the older facts that must be restated in its terms."""
        allowed = fact.allowed & self._known.get(fact.size, EVERYTHING)
        value = (allowed & Intervals.between(*self.bounds(fact.size))).only
        self._known[fact.size] = allowed
        self._clear_caches()
        if value is None:
            return []
        rewrite = rewrite_for(fact.size - value)
        if rewrite is None:
            return []
        return self._adopt_rewrite(rewrite, fact.size)

    def _adopt_rewrite(self, rewrite: Rewrite, source: Expr) -> list[Condition]:
        """Use a rewrite from now on, and return the facts that must be learnt again without what it replaces."""
        monomial, replacement = rewrite
        # The older replacements may hold the monomial. They are reduced under the new rewrite alone.
        older = self._rewrites
        self._rewrites = {monomial: replacement}
        self._rewrites = {key: self.reduce(size) for key, size in older.items()} | self._rewrites

        to_relearn: list[Condition] = []
        # The monomial's own bound must outlive it: a is 0 or more, so after a == b - 2, b is 2 or more.
        least, _ = sizes.bounds(sizes.polynomial([(monomial, 1)]))
        if least > -INFINITY:
            to_relearn.append(at_least(replacement, int(least)))
        # A replaced variable never shows again, so its facts can go. A quotient or a product can be formed anew.
        is_variable = len(monomial) == 1 and isinstance(monomial[0], Variable)
        affected = [size for size in self._known if set(monomial) <= set(size.atoms)]
        for size in affected:
            if is_variable:
                to_relearn.append(Within(size, self._known.pop(size)))
            elif size != source:
                to_relearn.append(Within(size, self._known[size]))
        self._clear_caches()
        return to_relearn

    def _clear_caches(self) -> None:
        self._reduced.clear()
        self._bounds.clear()
        self._simplified.clear()


def least_values(names: Iterable[str], least: int | Mapping[str, int]) -> dict[str, int]:
    """Return the least value of each variable. A mapping gives 1 to those that it leaves out."""
    if isinstance(least, int):
        return dict.fromkeys(sorted(names), least)
    return {name: least.get(name, 1) for name in sorted(names)}


def lower_limits(least: Mapping[str, int]) -> Condition:
    """Return the condition that each of these variables has at least its value."""
    return all_of(at_least(sizes.variable(name), low) for name, low in least.items())


def _nonzero_factors(fact: Within) -> list[Condition]:
    """If the fact keeps a product from 0, return the same fact for each factor.

    Later questions are mostly about one factor: `a * b >= 1` then settles that a division by `a` is safe.
    """
    if fact.allowed.contains(0):
        return []
    _, factors = factorise(fact.size)
    if len(factors) < 2:
        return []
    return [~equal(factor, 0) for factor in factors]


def _may_be_periodic(size: Size) -> bool:
    """Return whether the size is a sum of several atoms of one variable, as x - 4 * (x // 4) is.

    Such terms cancel each other. Adding up their bounds says little, where a table over one period is exact.
    """
    if isinstance(size, int) or len(size.variables) > 1:
        return False
    varying_terms = len(size.terms) - 1 if size.constant else len(size.terms)
    return varying_terms > 1 and size.degree == 1
