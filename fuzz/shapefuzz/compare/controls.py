"""The control runs that may put a difference down to rounding. Without one, a difference is never excused."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.ops import has_trait
from shapefuzz.compare.tolerance import EXACT, Tolerance
from shapefuzz.model.tracing import arrays_of, run_alone
from shapefuzz.model.variant import Variant

# About ten times the rounding of float32.
LAST_DIGITS = 1e-6
# A difference is a fault only if it is this many times what noise in the last digits causes.
_NOISE_MARGIN = 10


def perturb(feed: Feed, signals: Collection[str], size: float = LAST_DIGITS) -> Feed:
    """Return the feed with noise of this relative size on its floats. `signals` are the inputs that take any floats."""
    random = np.random.default_rng(0)
    noisy = dict(feed)
    for name, array in feed.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
            continue
        is_mask_or_count = name not in signals and array.ndim < 3 and np.array_equal(array, np.round(array))
        if is_mask_or_count:
            continue
        step = max(size, float(np.finfo(array.dtype).eps))
        with np.errstate(all="ignore"):
            noise = step * np.maximum(1, abs(array)) * random.uniform(-1, 1, array.shape)
            moved = np.asarray(array + noise, array.dtype)
        noisy[name] = np.where(np.isfinite(moved), moved, array)
    return noisy


class NoiseBaseline:
    """How far a model's outputs move under noise in its inputs. The run is made once, and only if it is needed."""

    def __init__(self, variant: Variant, feed: Feed, size: float = LAST_DIGITS, margin: float = _NOISE_MARGIN) -> None:
        self._variant, self._feed, self._size, self._margin = variant, feed, size, margin
        self._outputs: dict[str, Array] | None = None

    @property
    def outputs(self) -> dict[str, Array]:
        """The outputs for the noisy feed. There are none if no input takes noise, or if the model refuses it."""
        if self._outputs is None:
            noisy = perturb(self._feed, self._variant.semantics.signals, self._size)
            has_noise = any(noisy[name] is not value for name, value in self._feed.items())
            self._outputs = arrays_of(self._variant.run(noisy, data=True).outputs) if has_noise else {}
        return self._outputs

    def explains(self, output: str, clean: Array, error: float, tolerance: Tolerance) -> bool:
        """Whether the noise moves an output about as far as the error that was seen in it."""
        return output in self.outputs and self.is_comparable(tolerance.error(clean, self.outputs[output]), error)

    def is_comparable(self, noise_error: float, error: float) -> bool:
        """Whether an error is within the margin of the one that the noise causes."""
        return noise_error > 0 and noise_error * self._margin >= error


def is_sensitive(node: onnx.NodeProto) -> bool:
    """Whether a node can turn a difference in the last digit of its operands into a large one."""
    return has_trait(node, "discontinuous") or has_trait(node, "amplifies")


def fed_operands(variant: Variant, node: onnx.NodeProto) -> list[str]:
    """Return the operands of a node that depend on an input, each once."""
    return [name for name in dict.fromkeys(node.input) if name in variant.fed_values]


def rounding_explains(
    variant: Variant,
    node: onnx.NodeProto,
    expected: Mapping[str, Array],
    got: Mapping[str, Array],
    tolerance: Tolerance,
) -> bool:
    """Whether the difference at a node vanishes once both sides give it the very same operands.

    `expected` and `got` hold the node's operands and results on the two sides, aligned with each other. The node is
    run alone on the operands that were got. If that gives the results that were got, the node treats both sides
    alike, and only the rounding of its operands tipped it, as at a near tie in a TopK.
    """
    operands = fed_operands(variant, node)
    if not is_sensitive(node) or any(name not in expected or name not in got for name in operands):
        return False
    are_close = not any(tolerance.differ(expected[name], got[name]) for name in operands)
    are_equal = not any(EXACT.differ(expected[name], got[name]) for name in operands)
    if are_equal or not are_close:
        return False
    results = run_alone(variant, node, {name: got[name] for name in operands})
    compared = results.keys() & got.keys()
    return bool(compared) and not any(tolerance.differ(results[name], got[name]) for name in compared)
