"""Compares element counts factor by factor, which keeps what a Reshape demands short."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple, cast

from hypothesis_onnx.shapes.conditions import Condition, all_of, any_of, at_least, equal
from hypothesis_onnx.shapes.factoring import factorise
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.sizes import Expr, Size, product


class Pair(NamedTuple):
    """A factor of each side, scaled so that the two grow equally fast, as h and 4 * (h // 4) do."""

    left: Size
    right: Size


class Comparison:
    """Two products of sizes, each split into the factors that both have, pairs that grow alike, and a rest.

    Multiplied out, b * h * w == b * 16 * (h // 4) * (w // 4) says little to a reader or to a proof. Here b is common,
    h pairs with 4 * (h // 4), and w with 4 * (w // 4), which gives h % 4 == 0 and w % 4 == 0.
    """

    def __init__(self, left: Iterable[Size], right: Iterable[Size], facts: Facts) -> None:
        self.facts = facts
        self.common: list[Size] = []
        self.pairs: list[Pair] = []
        left_scale, left_factors = _factors(left)
        right_scale, right_factors = _factors(right)
        if left_scale == 0 and right_scale == 0:
            self.common.append(0)
        self._take_common(left_factors, right_factors)
        for ratio in self._take_pairs(left_factors, right_factors):
            left_scale *= ratio.numerator
            right_scale *= ratio.denominator
        if right_scale != 0:
            left_scale, right_scale = Fraction(left_scale, right_scale).as_integer_ratio()
        self.left = product([left_scale, *left_factors])
        self.right = product([right_scale, *right_factors])

    def _take_common(self, left_factors: list[Expr], right_factors: list[Expr]) -> None:
        """Move the factors that both lists have out of them."""
        for factor in list(left_factors):
            if factor in right_factors:
                self.common.append(factor)
                left_factors.remove(factor)
                right_factors.remove(factor)

    def _take_pairs(self, left_factors: list[Expr], right_factors: list[Expr]) -> list[Fraction]:
        """Move the factors that grow alike out of the lists. Return the ratio by which each pair was scaled."""
        ratios = []
        for factor in list(left_factors):
            for other in right_factors:
                ratio = _growth_ratio(factor, other)
                if ratio is not None:
                    self._add_pair(Pair(factor * ratio.denominator, other * ratio.numerator))
                    ratios.append(ratio)
                    left_factors.remove(factor)
                    right_factors.remove(other)
                    break
        return ratios

    def _add_pair(self, pair: Pair) -> None:
        """Record two factors that grow alike. If they are proved equal, they count as one common factor."""
        if self.facts.implies(equal(pair.left, pair.right)):
            self.common.append(pair.left)
        else:
            self.pairs.append(pair)

    @property
    def reduced(self) -> tuple[Size, Size]:
        """Both products, without what is common."""
        left = product([self.left, *(pair.left for pair in self.pairs)])
        right = product([self.right, *(pair.right for pair in self.pairs)])
        return left, right

    @property
    def is_equal(self) -> Condition:
        """The condition that the two products are equal."""
        both_are_zero = any_of(equal(factor, 0) for factor in self.common)
        larger = self._larger_of_each_pair()
        if larger is None:
            return both_are_zero | equal(*self.reduced)
        # One side is the larger in every pair, so no pair can make up for another.
        both_are_zero |= any_of(equal(size, 0) for size in (self.left, *larger))
        return both_are_zero | all_of(equal(pair.left, pair.right) for pair in self.pairs)

    @property
    def left_is_larger(self) -> bool | None:
        """Whether the left side has the larger factor of every pair, or the right side does. None if neither is proved.

        If neither product is negative, then that side's product is at least the other's.
        """
        larger = self._larger_of_each_pair()
        if larger is None:
            return None
        return larger == [pair.left for pair in self.pairs]

    def _larger_of_each_pair(self) -> list[Size] | None:
        """Return one side's factors, if only the pairs differ and that side is proved to be the larger in each."""
        if self.left != self.right or len(self.pairs) < 2:
            return None
        swapped = [Pair(pair.right, pair.left) for pair in self.pairs]
        for pairs in (self.pairs, swapped):
            if all(self.facts.implies(at_least(large, small) & at_least(small, 0)) for large, small in pairs):
                return [large for large, _ in pairs]
        return None


def _factors(shape: Iterable[Size]) -> tuple[int, list[Expr]]:
    """Return a constant and factors whose product is the shape's. Signs are chosen so that each factor grows."""
    scale = 1
    factors: list[Expr] = []
    for size in shape:
        constant, parts = factorise(size)
        scale *= constant
        for part in parts:
            sign = -1 if part.slope < 0 else 1
            scale *= sign
            factors.append(cast(Expr, part * sign))
    return scale, factors


def _growth_ratio(first: Expr, second: Expr) -> Fraction | None:
    """Return how many times faster the first grows, or None if the two do not grow in proportion.

    Two factors that do, such as `h // 2` and `h`, can be scaled alike and then compared apart from the others.
    """
    ours = first.relaxed.terms
    theirs = second.relaxed.terms
    if ours.keys() != theirs.keys():
        return None
    ratios = {ours[monomial] / theirs[monomial] for monomial in ours}
    if len(ratios) != 1:
        return None
    (ratio,) = ratios
    return ratio if ratio > 0 else None
