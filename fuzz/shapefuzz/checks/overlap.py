"""Compares a run on a short input with a run on a longer one, which begins or ends with it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from shapefuzz.checks import numbers
from shapefuzz.checks.check import Run
from shapefuzz.core.verdicts import Caveat, NotChecked
from shapefuzz.model.tracing import Trace, Tracer, unfold, walk_back
from shapefuzz.model.variant import Variant

# Other sizes take other kernels, which round differently.
_FLOAT32_TOLERANCE = (2e-5, 2e-4)
# In a quantised model that rounding can move a value by a whole step.
_QUANTISED_SHARE = 0.1


class Incomparable(Exception):
    """The model refuses an input that a check made, or its results are too large to fetch."""


def tolerance(run: Run) -> numbers.Tolerance:
    ops = run.variant.graph.ops
    is_coarse = not numbers.QUANTISED_OPS.isdisjoint(ops) and not quantisation_caveat(run.variant)
    return numbers.tolerance(run, _FLOAT32_TOLERANCE[0], _QUANTISED_SHARE if is_coarse else _FLOAT32_TOLERANCE[1])


def quantisation_caveat(variant: Variant) -> Caveat | None:
    return None if numbers.DYNAMIC_QUANTISERS.isdisjoint(variant.graph.ops) else numbers.Quantised()


class Calls:
    """Runs the feeds that a check makes, and none of them twice."""

    def __init__(self, run: Run) -> None:
        self._variant = run.variant
        self._made = [(run.feed, run.outcome)]

    def __call__(self, feed: Feed) -> dict[str, Array]:
        outcome = next((outcome for known, outcome in self._made if _is_same(known, feed)), None)
        if outcome is None:
            self._made.append((feed, outcome := self._variant.run(feed, data=True)))
        tensors = {name: value for name, value in outcome.outputs.items() if value.shape is not None}
        if not outcome.ok or not all(map(numbers.is_array, tensors.values())):
            raise Incomparable
        return {name: value.data for name, value in tensors.items()}


def _is_same(left: Feed, right: Feed) -> bool:
    return all(
        value is right[name] or (isinstance(value, np.ndarray) and np.array_equal(value, right[name]))
        for name, value in left.items()
    )


def judged(variant: Variant) -> list[str]:
    """The outputs that the inputs' values decide."""
    names = (port.name for port in variant.outputs)
    return [name for name in names if name in variant.data_values and name not in variant.random_values]


def nothing_to_judge(variant: Variant) -> NotChecked | None:
    if judged(variant):
        return None
    return numbers.ALL_RANDOM if variant.is_all_random else NotChecked("no output follows the inputs' values alone")


def corner(long: Array, shape: tuple[int, ...], at_end: bool) -> Array:
    """The part of a result that belongs to the shorter input."""
    ends = zip(long.shape, shape, strict=True)
    return np.asarray(long[tuple(slice(size - part, None) if at_end else slice(part) for size, part in ends)])


class Overlap(NamedTuple):
    at_end: bool
    # How much longer the longer input is.
    extra: int
    limit: numbers.Tolerance

    def fits(self, short: Array, long: Array) -> bool:
        is_alike = short.ndim == long.ndim and short.dtype == long.dtype
        return is_alike and all(part <= size for part, size in zip(short.shape, long.shape, strict=True))

    def differs(self, short: Array, long: Array) -> bool:
        if not self.limit.apart(short, corner(long, short.shape, self.at_end)):
            return False
        # Any other axis may have several folded into it, and then the values stand elsewhere.
        sizes = zip(short.shape, long.shape, strict=True)
        is_plain = all(size - part in (0, self.extra) or (part, size) == (1, 2) for part, size in sizes)
        return is_plain or not holds_values_of(long, short, self.limit)

    def departure(self, variant: Variant, output: str, short: Feed, long: Feed) -> tuple[onnx.NodeProto, Trace] | None:
        """The node that makes different results of inputs that agree, with the short run's trace."""
        ours, theirs = unfold(variant, short), unfold(variant, long)
        near, far = (
            Tracer(way, [output], only_fed=True)(feed, data=True) or {} for way, feed in ((ours, short), (theirs, long))
        )
        arrays = {name: value.data for name, value in far.items() if numbers.is_array(value)}

        def is_bad(name: str) -> bool:
            if name not in near or not numbers.is_array(near[name]):
                return False
            array = near[name].data
            # Another branch has other names.
            others = [other for other in _namesakes(name, arrays, ours is theirs) if self.fits(array, other)]
            is_size = name not in ours.data_values and any(other.shape == array.shape for other in others)
            return bool(others) and not is_size and all(self.differs(array, other) for other in others)

        node = walk_back(ours, output, is_bad) if is_bad(output) else None
        return None if node is None else (node, near)


def _namesakes(name: str, arrays: Mapping[str, Array], is_same_branch: bool) -> list[Array]:
    return [arrays[name]] if name in arrays else [] if is_same_branch else list(arrays.values())


def holds_values_of(whole: Array, part: Array, limit: numbers.Tolerance) -> bool:
    """Whether each value of the part stands somewhere in the whole."""
    if whole.dtype.kind in "biuO":
        return bool(np.isin(part, whole).all())
    values, wanted = np.sort(whole.astype(np.float64), None), part.astype(np.float64).ravel()
    places = np.searchsorted(values, wanted)
    below, above = (values.take(places + step, mode="clip") for step in (-1, 0))
    with np.errstate(invalid="ignore"):
        return not limit.apart(wanted, np.where(wanted - below < above - wanted, below, above))
