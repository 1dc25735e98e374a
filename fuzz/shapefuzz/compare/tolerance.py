"""The one definition of "these two results differ". Every check uses it, as do `fix` and each case's repro.py."""

from collections.abc import Iterable
from enum import Enum, IntEnum, auto
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from hypothesis_onnx.model.graph import Array

# Models hide a logit by adding -1e4 or less to it, and the logit itself may take a part of that back.
LEAST_MASK = 5e3


class Precision(IntEnum):
    """The coarsest number format that takes part in a comparison."""

    FLOAT32 = 0
    FLOAT16 = 1
    BFLOAT16 = 2
    FLOAT8 = 3
    QUANTISED = 4


class Sides(Enum):
    """What differs between the two runs that are compared. The more it is, the more their rounding differs."""

    # One model at one set of shapes, so that the same kernels run.
    SAME_SHAPES = auto()
    # One model at other shapes, for which kernels add up in another order.
    OTHER_SHAPES = auto()
    # One model with its optimisation off and on.
    OTHER_KERNELS = auto()
    # Another runtime, another file or the source, which may also compute in another format.
    OTHER_MODEL = auto()


class StatedTolerance(NamedTuple):
    """The user's --atol and --rtol. None leaves one at its default."""

    absolute: float | None = None
    relative: float | None = None


class Tolerance(NamedTuple):
    """Two floats differ when their gap exceeds `absolute + relative * scale`."""

    absolute: float
    # The scale is the largest magnitude in the expected result, without its masked logits.
    relative: float
    # Gap and scale are root mean squares, since quantisation moves single elements a long way.
    overall: bool = False

    def differ(self, expected: Array, got: Array) -> bool:
        gap, allowed = difference(expected, got, *self)
        return gap > allowed

    def error(self, expected: Array, got: Array) -> float:
        """Return how far apart two results are, on the scale of `relative`.

        It is the gap as a share of the result, with `absolute` allowed for. Unless `relative` is 0, it is above
        `relative` exactly where the two differ.
        """
        gap, allowed = difference(expected, got, *self)
        if not gap:
            return 0.0
        if not allowed:
            return gap if np.isinf(gap) else 1.0
        return gap / allowed * (self.relative or 1)


EXACT = Tolerance(0, 0)
_FLOAT32 = {
    Sides.SAME_SHAPES: Tolerance(1e-5, 1e-4),
    Sides.OTHER_SHAPES: Tolerance(2e-5, 2e-4),
    Sides.OTHER_KERNELS: Tolerance(1e-4, 1e-3),
    Sides.OTHER_MODEL: Tolerance(1e-4, 1e-3),
}
# Where both sides compute in the coarse format, and only round differently.
_COARSE = {
    Precision.FLOAT16: Tolerance(2e-3, 2e-2),
    Precision.BFLOAT16: Tolerance(1e-2, 1e-1),
    Precision.FLOAT8: Tolerance(3e-2, 3e-1),
    Precision.QUANTISED: Tolerance(2e-5, 1e-1),
}
# Where one side may be exact. An honest int8 encoder is off by a quarter overall, and unrelated output by one or more.
_COARSE_AGAINST_EXACT = {
    Precision.FLOAT16: Tolerance(2e-3, 5e-2),
    Precision.BFLOAT16: Tolerance(1e-2, 2e-1),
    Precision.FLOAT8: Tolerance(1e-4, 0.5, overall=True),
    Precision.QUANTISED: Tolerance(1e-4, 0.5, overall=True),
}
_PRECISIONS: dict[int, Precision] = {
    TensorProto.FLOAT16: Precision.FLOAT16,
    TensorProto.BFLOAT16: Precision.BFLOAT16,
    TensorProto.FLOAT8E4M3FN: Precision.FLOAT8,
    TensorProto.FLOAT8E5M2: Precision.FLOAT8,
}


def precision_of(element_types: Iterable[int]) -> Precision:
    """The coarsest float format among some TensorProto types, such as a working model's `element_types`."""
    return max((_PRECISIONS.get(kind, Precision.FLOAT32) for kind in element_types), default=Precision.FLOAT32)


def precision_of_dtypes(names: Iterable[str]) -> Precision:
    """The same among NumPy's names for types, such as "float16"."""
    dtypes = {np.dtype(helper.tensor_dtype_to_np_dtype(kind)).name: kind for kind in _PRECISIONS}
    return precision_of(dtypes[name] for name in names if name in dtypes)


def tolerance_for(sides: Sides, precision: Precision, stated: StatedTolerance) -> Tolerance:
    """The default for this kind of comparison, with the user's --atol and --rtol in place of its parts."""
    if precision is Precision.FLOAT32:
        tolerance = _FLOAT32[sides]
    elif sides is not Sides.OTHER_MODEL:
        tolerance = _COARSE[precision]
    elif stated.relative is None:
        tolerance = _COARSE_AGAINST_EXACT[precision]
    else:  # the user asks how close the two really are, so nothing is allowed for the format
        tolerance = _FLOAT32[sides]
    if stated.absolute is not None:
        tolerance = tolerance._replace(absolute=stated.absolute)
    if stated.relative is not None:
        tolerance = tolerance._replace(relative=stated.relative)
    return tolerance


def difference(
    expected: Array, got: Array, absolute: float, relative: float, overall: bool = False
) -> tuple[float, float]:
    """Return the gap that is most out of line, and the gap that rounding explains there.

    The two results differ if the first number exceeds the second. Whole numbers and strings must be equal.
    The gap is infinite where the shapes differ, or where only one side is finite.
    """
    if expected.shape != got.shape:
        return np.inf, 0.0
    kinds = {expected.dtype.kind, got.dtype.kind}
    if kinds & set("OSU"):  # strings
        return float(not np.array_equal(expected.astype(str), got.astype(str))), 0.0
    if np.array_equal(expected, got):
        return 0.0, 0.0
    if expected.dtype == got.dtype == np.float32 and not overall:
        # The usual case needs no copies in float64: finite numbers, none of which is a masked logit.
        with np.errstate(all="ignore"):
            scale, gap = float(np.abs(expected).max()), float(np.abs(expected - got).max())
        if scale < LEAST_MASK and np.isfinite(gap):
            return gap, absolute + relative * scale
    wide = np.complex128 if "c" in kinds else np.float64
    with np.errstate(all="ignore"):
        expected, got = expected.astype(wide).ravel(), got.astype(wide).ravel()
    if kinds <= set("biu"):  # whole numbers; float64 may round a gap between huge ones to 0
        return max(1.0, float(np.abs(expected - got).max())), 0.0

    finite = np.isfinite(expected)
    if not np.array_equal(finite, np.isfinite(got)):
        return np.inf, 0.0
    if not finite.any():
        return 0.0, 0.0
    expected, got = expected[finite], got[finite]
    gaps, sizes = np.abs(expected - got), np.abs(expected)

    # Small elements inherit the rounding of large ones. A masked logit is no such element: as the scale,
    # it would hide every other difference. So it is judged by its own size, and the rest without it.
    is_masked = (sizes >= LEAST_MASK) & ((expected.real < 0) | (gaps == 0))
    if overall and not is_masked.all():
        gaps = np.append(gaps[is_masked], np.sqrt(np.mean(gaps[~is_masked] ** 2)))
        scales = np.append(sizes[is_masked], np.sqrt(np.mean(sizes[~is_masked] ** 2)))
    else:
        scales = np.maximum(sizes, sizes[~is_masked].max(initial=0))
    allowed = absolute + relative * scales
    with np.errstate(all="ignore"):
        worst = np.argmax(np.where(gaps > 0, gaps / allowed, 0))
    return float(gaps[worst]), float(allowed[worst])


def beyond(expected: Array, got: Array, tolerance: Tolerance) -> Array:
    """Return a mask of the elements at which two arrays of one shape differ by more than the tolerance."""
    if expected.dtype.kind in "biu":
        return np.asarray(expected != got)
    expected, got = expected.astype(np.float64), got.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected) & (expected > -LEAST_MASK)]).max(initial=0)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(expected - got) > tolerance.absolute + tolerance.relative * scale)


def largest_gap(expected: Array, got: Array) -> float:
    """The largest difference between two results, for a message or to weigh against noise."""
    return difference(expected, got, absolute=1, relative=0)[0]
