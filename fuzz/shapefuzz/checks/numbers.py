"""When are two results different, and not just differently rounded?"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.inputs.space import Feed, Space
from hypothesis_onnx.model.graph import Array, Graph
from shapefuzz.checks.check import Run
from shapefuzz.core.verdicts import Caveat, NotChecked
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome, Value

# The relative tolerance of a graph that computes in a narrow type anywhere.
_NARROW_RTOL = {onnx.TensorProto.FLOAT16: 2e-2, onnx.TensorProto.BFLOAT16: 1e-1}
_NARROW_RTOL |= dict.fromkeys((onnx.TensorProto.FLOAT8E4M3FN, onnx.TensorProto.FLOAT8E5M2), 0.3)
# Models hide a logit with -1e4 or less.
LEAST_MASK = 5e3
_CONTROL_NOISE = 1e-6
# A difference must be this many times what the control's noise causes.
_CONTROL_MARGIN = 10
# These turn a difference in the last digit into any difference at all.
_JUMPING_OPS = {"TopK", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Unique", "Hardmax", "Compress"}
_JUMPING_OPS |= {"Round", "Floor", "Ceil", "Sign", "Mod", "Cast", "CastLike", "QuantizeLinear", "Atan", "Tan"}
_JUMPING_OPS |= {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ThresholdedRelu", "Shrink"}
_JUMPING_OPS |= {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "Binarizer"}
# These can make it as large as their result: with a tiny divisor, a huge angle or a row that is all alike.
AMPLIFYING_OPS = {"Div", "Mul", "Reciprocal", "Sqrt", "Pow", "Log", "Exp", "Sin", "Cos", "LpNormalization"}
AMPLIFYING_OPS |= {"LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization"}
# The values decide how many results these give.
SELECTING_OPS = {"NonZero", "NonMaxSuppression", "Compress", "Unique"}
DYNAMIC_QUANTISERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
QUANTISED_OPS = {"QuantizeLinear", "MatMulInteger", "ConvInteger", "QLinearConv", "QLinearMatMul", "MatMulNBits"}
QUANTISED_OPS |= {"DequantizeLinear", *DYNAMIC_QUANTISERS}


TOO_LARGE = NotChecked("the outputs are too large to be compared")
ALL_RANDOM = NotChecked("every output depends on a random operator")
ILL_CONDITIONED = NotChecked("rounding alone moves the output as much")


class Quantised(Caveat):
    TEMPLATE = "dynamic quantisation takes one scale from the whole tensor, by design"


def exceeds(left: Array, right: Array, absolute: float, relative: float) -> bool:
    """Whether two results of one shape differ by more than rounding. NaN and infinity are left aside."""
    if left.dtype.kind in "biuO":
        return not np.array_equal(left, right)
    with np.errstate(all="ignore"):
        left, right = left.astype(np.float64), right.astype(np.float64)
        gaps, sizes = np.abs(left - right), np.abs(left)
    # Small elements inherit the rounding of large ones, but not of a logit that was masked.
    is_mask = (sizes >= LEAST_MASK) & ((left < 0) | (gaps == 0))
    scale = np.maximum(sizes, sizes[np.isfinite(sizes) & ~is_mask].max(initial=0))
    return bool((np.isfinite(gaps) & (gaps > absolute + relative * scale)).any())


class Tolerance(NamedTuple):
    absolute: float
    # A share of the largest magnitude in the tensor.
    relative: float

    def exceeded(self, left: Array, right: Array) -> bool:
        return not np.array_equal(left, right) and exceeds(left, right, *self)

    def apart(self, left: Array, right: Array) -> bool:
        """Here a NaN or an infinity on one side alone counts too."""
        is_float = left.dtype.kind not in "biuO"
        return self.exceeded(left, right) or (is_float and not np.array_equal(np.isfinite(left), np.isfinite(right)))

    def differ(self, left: Value, right: Value) -> bool:
        if left.shape != right.shape:
            return True
        return is_array(left) and is_array(right) and self.exceeded(left.data, right.data)


def is_array(value: Value) -> bool:
    return isinstance(value.data, np.ndarray)


def has_values(outcome: Outcome) -> bool:
    return all(value.shape is None or is_array(value) for value in outcome.outputs.values())


def is_alike_along(value: object, axis: int) -> bool:
    return isinstance(value, np.ndarray) and (not value.size or bool((value == value.take([0], axis)).all()))


def gap(left: Array, right: Array) -> float:
    """The largest difference. NaN and infinity are left to the check that is about them."""
    if left.dtype.kind == "O":
        return float(np.any(left != right))
    with np.errstate(all="ignore"):
        gaps = np.abs(left.astype(np.float64) - right.astype(np.float64))
    return float(gaps[np.isfinite(gaps)].max(initial=0))


def tolerance(run: Run, absolute: float, relative: float) -> Tolerance:
    """The float32 tolerance given, widened for the graph's narrowest float type, unless the user set one."""
    types, stated = run.variant.working.element_types, run.stated
    narrow = max((rtol for kind, rtol in _NARROW_RTOL.items() if kind in types), default=0)
    return Tolerance(
        max(absolute, narrow / 10) if stated.absolute is None else stated.absolute,
        max(relative, narrow) if stated.relative is None else stated.relative,
    )


@dataclass(frozen=True)
class Signals:
    # The inputs that take any floats.
    names: list[str]

    @classmethod
    def of(cls, graph: Graph, space: Space, analysis: Analysis) -> "Signals":
        return cls([name for name, role in space.roles.items() if role.kind == "real"])


def jiggled(feed: Feed, signals: Collection[str] = ()) -> Feed:
    """The feed with noise in its last digits: a control for models that amplify rounding."""
    random = np.random.default_rng(0)

    def jiggle(name: str, array: Array) -> Array:
        size = max(_CONTROL_NOISE, float(np.finfo(array.dtype).eps))
        # An array of whole numbers is a mask, a count or a flat signal, and only the last may move.
        if name not in signals and array.ndim < 3 and np.array_equal(array, np.round(array)):
            return array
        with np.errstate(all="ignore"):
            moved = np.asarray(
                array + size * np.maximum(1, abs(array)) * random.uniform(-1, 1, array.shape), array.dtype
            )
        return np.where(np.isfinite(moved), moved, array)

    return {
        name: jiggle(name, value) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value
        for name, value in feed.items()
    }


class Control:
    """A second run, with noise in the inputs' last digits. It is made once, and only if it is needed."""

    def __init__(self, variant: Variant, feed: Feed) -> None:
        self._variant, self._feed = variant, feed

    @cached_property
    def _outputs(self) -> Mapping[str, Value]:
        return self._variant.run(jiggled(self._feed, self._variant.reading(Signals).names), data=True).outputs

    def explains(self, output: str, value: Value, difference: float) -> bool:
        """Whether it moves an output about as much."""
        again = self._outputs.get(output)
        if again is None or again.shape != value.shape or not is_array(again):
            return True
        moved = gap(value.data, again.data)
        return moved > 0 and moved * _CONTROL_MARGIN >= difference


def jumps(node: onnx.NodeProto, trace: Mapping[str, Value]) -> bool:
    """Whether rounding in a node's float inputs is enough to change its result."""
    return node.op_type in _JUMPING_OPS and any(name in trace and trace[name].is_float for name in node.input)
