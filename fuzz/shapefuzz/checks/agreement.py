"""How close must a model come to what it is compared with, and when is a larger difference still no fault?"""

import functools
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.inputs.inference import infer_space
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.roles import Role
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, Graph
from shapefuzz.checks import numbers
from shapefuzz.checks.check import Run, StatedTolerance
from shapefuzz.core.verdicts import NotChecked
from shapefuzz.model.counterpart import Compared
from shapefuzz.runtime.outcome import Value


class Loss(IntEnum):
    """The coarsest number format on either side."""

    NONE = 0
    FLOAT16 = 1
    BFLOAT16 = 2
    QUANTISED = 3


class Line(NamedTuple):
    absolute: float
    # A share of the reference's largest magnitude, or if `overall`, of its root mean square.
    relative: float
    overall: bool = False

    def error(self, expected: Array, got: Array) -> float:
        """It is above `relative` where the two differ. Elements that are not finite on both sides are left out."""
        if expected.dtype.kind in "OSU" or got.dtype.kind in "OSU":
            return float(not np.array_equal(expected.astype(str), got.astype(str)))
        with np.errstate(all="ignore"):
            wide = np.result_type(np.float64, *(side.dtype for side in (expected, got) if side.dtype.kind == "c"))
            gaps, sizes = abs(expected.astype(wide) - got.astype(wide)), abs(expected.astype(wide))
            gap, size = (self._size(part[np.isfinite(gaps)]) for part in (gaps, sizes))
        if expected.dtype.kind in "biu" and got.dtype.kind in "biu":  # whole numbers are right or wrong
            return float(not np.array_equal(expected, got))
        if not self.relative:
            return gap / (size or 1) if gap > self.absolute else 0
        return gap / ((size + self.absolute / self.relative) or 1)

    def _size(self, values: Array) -> float:
        return float(np.sqrt(np.mean(values**2)) if self.overall and values.size else values.max(initial=0))

    def is_crossed(self, expected: Array, got: Array) -> bool:
        error = self.error(expected, got)
        return error > self.relative or (error > 0 and expected.dtype.kind in "biuOSU")


# An honest int8 encoder is off by a quarter overall, and unrelated output by one or more.
_LINES = {
    Loss.NONE: Line(1e-4, 1e-3),
    Loss.FLOAT16: Line(2e-3, 5e-2),
    Loss.BFLOAT16: Line(1e-2, 2e-1),
    Loss.QUANTISED: Line(1e-4, 0.5, overall=True),
}
_FORMATS = {
    "float16": Loss.FLOAT16,
    "bfloat16": Loss.BFLOAT16,
    "float8_e4m3fn": Loss.QUANTISED,
    "float8_e5m2": Loss.QUANTISED,
}
# The rounding of each format, and enough to break a tie in float32.
_NUDGES = {Loss.NONE: 1e-3, Loss.FLOAT16: 1e-3, Loss.BFLOAT16: 8e-3}
# A difference must be this many times what such rounding of the inputs causes.
_MARGIN = 4
# Under quantisation a small probability can double and still be as good as it was.
_LEAST_PROBABILITY_GAP = 0.1
# So few values can be far off by chance.
_FEW = 32
_DRAWS = 3
# These choose by their input's values, so the last digit can decide.
_CHOICES = {"TopK", "ArgMax", "ArgMin", "NonMaxSuppression", "Hardmax", "Round", "Floor", "Ceil", "Sign", "Binarizer"}
_CHOICES |= {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ThresholdedRelu", "TreeEnsemble"}
_CHOICES |= {"TreeEnsembleClassifier", "TreeEnsembleRegressor", "LinearClassifier", "SVMClassifier"}


def loss_of(compared: Compared, theirs: Mapping[str, Value]) -> Loss:
    reference = compared.reference
    models = [model for model in (compared.variant.working, reference and reference.working) if model]
    if compared.description.get("quantised") or any(numbers.QUANTISED_OPS & model.graph.ops for model in models):
        return Loss.QUANTISED
    known = onnx.helper.get_all_tensor_dtypes()
    types = {
        np.dtype(onnx.helper.tensor_dtype_to_np_dtype(kind)).name
        for model in models
        for kind in model.element_types
        if kind in known
    }
    types |= {value.dtype for value in theirs.values()} | set(compared.float_types)
    return max((_FORMATS.get(name, Loss.NONE) for name in types), default=Loss.NONE)


def line_for(loss: Loss, stated: StatedTolerance) -> Line:
    line = _LINES[loss] if stated.relative is None else Line(_LINES[Loss.NONE].absolute, stated.relative)
    return line if stated.absolute is None else line._replace(absolute=stated.absolute)


def follows_a_choice(graph: Graph, output: str) -> bool:
    """Whether a choice among computed floats leads to it. One among sizes, ids or masks is exact."""
    inputs = [value for value in graph.model.graph.input if value.name not in graph.tensors]
    floats = [value.name for value in inputs if "FLOAT" in _type_name(value) or "DOUBLE" in _type_name(value)]
    floats += [name for node in graph.nodes.values() if node.op_type in ("MatMul", "Gemm") for name in node.output]
    computed = graph.descendants(floats, by_value=True)
    choices = [node for node in graph.nodes.values() if node.op_type in _CHOICES and computed.intersection(node.input)]
    return output in graph.descendants(name for node in choices for name in node.output)


def _type_name(value: onnx.ValueInfoProto) -> str:
    return str(onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type))


def excuse(
    run: Run, name: str, expected: Value, loss: Loss, differs: Callable[[Feed], bool | None]
) -> NotChecked | None:
    """Why a difference in an output says nothing. `differs` compares on another feed, and gives None if it cannot."""
    variant, feed, value = run.variant, run.feed, run.outcome.outputs[name]
    gap = numbers.gap(expected.data, value.data) if expected.shape == value.shape else np.inf
    is_in_kind = expected.shape != value.shape or value.has_nan or value.has_inf or expected.has_nan or expected.has_inf
    gap = np.inf if is_in_kind else gap
    if numbers.Control(variant, feed).explains(name, value, gap):
        return numbers.ILL_CONDITIONED
    if follows_a_choice(variant.graph, name):
        if loss and run.stated.relative is None:
            return NotChecked("the output follows a choice that coarse numbers can turn")
        if differs(_nudged(feed, _NUDGES[Loss.NONE])) is False:
            return NotChecked("the two break a tie differently")
    if not loss or is_in_kind or run.stated.relative is not None:
        return None
    if loss is Loss.QUANTISED:
        return _quantisation(run, expected.data, value.data, differs)
    again = variant.run(_nudged(feed, _NUDGES[loss]), data=True).outputs.get(name)
    if again and again.shape == value.shape and _MARGIN * numbers.gap(value.data, again.data) >= gap:
        return numbers.ILL_CONDITIONED
    return None


def _quantisation(run: Run, expected: Array, got: Array, differs: Callable[[Feed], bool | None]) -> NotChecked | None:
    """Quantisation loses much on some values. Output is unrelated only if it is so on others too."""
    are_probabilities = all(side.min() >= 0 and side.max() <= 1 for side in (expected, got))
    draws = list(_redrawn(run.variant.working.graph, run.feed))
    if (
        (are_probabilities and numbers.gap(expected, got) < _LEAST_PROBABILITY_GAP)
        or (not draws and got.size < _FEW)
        or any(differs(draw) is False for draw in draws)
    ):
        return NotChecked("quantisation loses much on some values, and little on others")
    return None


def _nudged(feed: Feed, step: float) -> Feed:
    random = np.random.default_rng(0)

    def nudge(array: Array) -> Array:
        is_setting = array.ndim < 2 and np.array_equal(array, np.round(array))
        noise = step * np.maximum(1, abs(array)) * random.uniform(0, 1, array.shape)
        return array if is_setting else np.asarray(array + noise, array.dtype)

    return {
        name: nudge(value) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value
        for name, value in feed.items()
    }


@functools.lru_cache(maxsize=1)
def _roles(graph: Graph) -> Mapping[str, Role]:
    return infer_space(graph, Overrides(), "the model").roles


def _redrawn(graph: Graph, feed: Feed) -> Iterator[Feed]:
    """Feeds of the same shapes with other data. Fixed scales suit one range of data, and nothing says which."""
    random = np.random.default_rng(0)
    roles = {
        name: role
        for name, role in _roles(graph).items()
        if role.kind in ("real", "index") and not (role.dim or role.columns) and isinstance(feed.get(name), np.ndarray)
    }
    is_calibrated = "QuantizeLinear" in graph.ops
    spans = [(-2.0, 2.0), (0, 1), (-0.1, 0.1), (0, 255)] if is_calibrated else [(-2.0, 2.0)] * _DRAWS
    for span in spans if roles else ():
        yield feed | {
            name: np.asarray(
                random.uniform(*(span if role.kind == "real" else (role.low, role.high + 1)), feed[name].shape),
                feed[name].dtype,
            )
            for name, role in roles.items()
        }
