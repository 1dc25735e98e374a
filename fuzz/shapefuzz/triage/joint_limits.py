"""Limits on the sum or the product of two dims, such as cached plus new tokens, or the area of an image."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.space import Space
from shapefuzz.search.envelope import Sizes

_COMBINE: dict[str, Callable[[Iterable[int]], int]] = {"+": sum, "*": math.prod}


@dataclass(frozen=True)
class JointLimit:
    formula: str
    is_upper: bool
    # The values of the formula on either side of the edge.
    passes: int
    fails: int
    # A dim of the signature that is this formula, if there is one.
    label: str | None

    def __str__(self) -> str:
        if self.is_upper:
            exact = self.fails == self.passes + 1
            return f"{self.formula} works up to {self.passes}" + f", and fails from {self.fails}" * (not exact)
        exact = self.fails == self.passes - 1
        return (
            f"{self.formula} needs to be at least {self.passes}"
            if exact
            else f"{self.formula} must be over {self.fails}"
        )

    @property
    def sizes(self) -> str:
        return f"1..{self.passes}" if self.is_upper else f"{self.passes}.."


def joint_limit(space: Space, label: str, passing: list[Sizes], failing: list[Sizes]) -> JointLimit | None:
    """The formula whose values part the passing cases from the failing ones, where neither dim's own do."""
    if not passing or _parted([sizes[label] for sizes in passing], [sizes[label] for sizes in failing]):
        return None
    return next(_limits(space, label, passing, failing), None)


def _limits(space: Space, label: str, passing: list[Sizes], failing: list[Sizes]) -> Iterator[JointLimit]:
    for other in (name for name in space.dims if name != label):
        names = sorted(
            (label, other), key=lambda name: (space.dims[name].kind != "cache", list(space.dims).index(name))
        )
        if _parted([sizes[other] for sizes in passing], [sizes[other] for sizes in failing]):
            continue
        for sign, combine in _COMBINE.items():
            good, bad = ([combine(sizes[name] for name in names) for sizes in cases] for cases in (passing, failing))
            if (sign == "*" or space.dims[label].kind != "side") and (edge := _parted(good, bad)):
                yield JointLimit(f" {sign} ".join(names), edge[0] < edge[1], *edge, _label_of(space, sign, names))


def _parted(good: list[int], bad: list[int]) -> tuple[int, int] | None:
    """The nearest good and bad value, if all the good ones lie on one side."""
    if max(good) < min(bad):
        return max(good), min(bad)
    return (min(good), max(bad)) if max(bad) < min(good) else None


def _label_of(space: Space, sign: str, names: list[str]) -> str | None:
    spellings = {formulas.show((sign, tuple(order))) for order in (names, names[::-1])}
    return next((label for label, tie in space.ties.items() if formulas.show(tie.formula) in spellings), None)
