"""Compares element counts factor by factor, which keeps what a Reshape demands short."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple, cast

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import Condition, all_of, any_of, at_least, equal
from hypothesis_onnx.shapes.facts import Facts
from hypothesis_onnx.shapes.sizes import Expr, Size, product


class Pair(NamedTuple):
    """Factors of either side that grow alike, scaled so that they grow equally."""

    left: Size
    right: Size


class Comparison:
    """The two products, as what is common to both, pairs that grow alike, and the rest of each."""

    def __init__(self, left: Iterable[Size], right: Iterable[Size], facts: Facts) -> None:
        self.facts = facts
        (left_scale, lefts), (right_scale, rights) = _factors(left), _factors(right)
        self.common: list[Size] = [] if left_scale or right_scale else [0]
        self.pairs: list[Pair] = []
        for factor in list(lefts):
            if factor in rights:
                self.common.append(factor)
                lefts.remove(factor)
                rights.remove(factor)
        for factor in list(lefts):
            for other in rights:
                if ratio := _ratio(factor, other):
                    left_scale, right_scale = left_scale * ratio.numerator, right_scale * ratio.denominator
                    self._pair(Pair(factor * ratio.denominator, other * ratio.numerator))
                    lefts.remove(factor)
                    rights.remove(other)
                    break
        scale = Fraction(left_scale, right_scale) if right_scale else None
        self.left = product([left_scale if scale is None else scale.numerator, *lefts])
        self.right = product([0 if scale is None else scale.denominator, *rights])

    def _pair(self, pair: Pair) -> None:
        if self.facts.implies(equal(*pair)):
            self.common.append(pair.left)
        else:
            self.pairs.append(pair)

    @property
    def reduced(self) -> tuple[Size, Size]:
        """Both products, without what is common."""
        lefts, rights = ([pair[side] for pair in self.pairs] for side in (0, 1))
        return product([self.left, *lefts]), product([self.right, *rights])

    @property
    def is_equal(self) -> Condition:
        is_zero = any_of(equal(factor, 0) for factor in self.common)
        if self.left == self.right and len(self.pairs) > 1:
            # If one side is the larger in every pair, no pair can make up for another.
            for pairs in (self.pairs, [Pair(right, left) for left, right in self.pairs]):
                if all(self.facts.implies(at_least(large, small) & at_least(small, 0)) for large, small in pairs):
                    is_zero |= any_of(equal(size, 0) for size in (self.left, *(large for large, _ in pairs)))
                    return is_zero | all_of(equal(*pair) for pair in pairs)
        return is_zero | equal(*self.reduced)


def _factors(shape: Iterable[Size]) -> tuple[int, list[Expr]]:
    scale, factors = 1, list[Expr]()
    for size in shape:
        constant, parts = sizes.factorise(size)
        scale *= constant
        for part in parts:
            sign = -1 if sum(part.relaxed.terms.values()) < 0 else 1
            scale *= sign
            factors.append(cast(Expr, part * sign))
    return scale, factors


def _ratio(first: Expr, second: Expr) -> Fraction | None:
    """How much faster the first grows, if the two grow alike."""
    ours, theirs = first.relaxed.terms, second.relaxed.terms
    ratios = {ours[term] / theirs[term] for term in ours} if ours.keys() == theirs.keys() else set()
    return min(ratios) if len(ratios) == 1 and min(ratios) > 0 else None
