"""Finds the formula of a size that can be measured, such as `past + new + 1`, `height * width` or `samples // 320`."""

import bisect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.formulas import Formula

# The size under these sizes of the dims, or None where it cannot be told.
Measure = Callable[[Mapping[str, int]], int | None]
# Every usual stride divides it, so a step of this length loses nothing to rounding.
_STEP = 2**8 * 3**2 * 5 * 7
_TRIAL_OFFSETS = (37, 1013)


def start(names: Sequence[str]) -> dict[str, int]:
    """Sizes that differ from each other, and from any that stands in a graph."""
    return {name: _STEP * (place + 1) for place, name in enumerate(names)}


def fit(measure: Measure, names: Sequence[str]) -> Formula | None:
    base = start(names)
    if (size := measure(base)) is None:
        return None
    moved = {name: measure(base | {name: base[name] + _STEP}) for name in names}
    growth = {name: other - size for name, other in moved.items() if other is not None and other != size}
    if not growth or None in moved.values() or min(growth.values()) < 0:
        return None
    trials = [
        {name: base[name] + offset * (place + 1) for place, name in enumerate(names)} for offset in _TRIAL_OFFSETS
    ]
    for shape in _shapes(measure, base, size, growth):
        formula = _plus(shape, size - formulas.evaluate(shape, base))
        if all(formulas.evaluate(formula, sizes) == measure(sizes) for sizes in trials):
            return formula
    return None


def _shapes(measure: Measure, base: dict[str, int], size: int, growth: dict[str, int]) -> Iterator[Formula]:
    """Formulas that are right but for a constant: a sum of the dims, then a product."""

    def strided(name: str, stride: int) -> Formula:
        """`(name + c) // stride`, where c is found from the first size at which the result steps up."""
        if stride <= 1:
            return name
        steps = range(1, stride + 1)
        first = bisect.bisect_left(steps, True, key=lambda step: measure(base | {name: base[name] + step}) != size)
        return ("//", (_plus(name, stride - 1 - first), stride))

    if all(grown % _STEP == 0 or _STEP % grown == 0 for grown in growth.values()) and max(growth.values()) < _STEP * 64:
        yield formulas.total(
            [
                ("*", (grown // _STEP, name)) if grown > _STEP else strided(name, _STEP // grown)
                for name, grown in growth.items()
            ]
        )
    if len(growth) > 1:
        stride = round((math.prod(base[name] for name in growth) / max(1, size)) ** (1 / len(growth)))
        yield ("*", tuple(strided(name, stride) for name in growth))


def _plus(formula: Formula, constant: int) -> Formula:
    if constant > 0 and isinstance(formula, tuple) and formula[0] == "+":
        return ("+", (*formula[1], constant))
    return ("+" if constant > 0 else "-", (formula, abs(constant))) if constant else formula
